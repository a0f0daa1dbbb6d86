//! The one panic guard: every call from C runs inside it, so that no panic unwinds into the host.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::error::{Error, Result};
use crate::{logging, os};

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
    /// Where the panic that is unwinding this thread began.
    static ORIGIN: Cell<Option<String>> = const { Cell::new(None) };
}

fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // Hosts open, score and close each candidate, and what we hand out, like the driver's threads, outlives that.
        os::pin();
        logging::init();
        // Guarded panics stay quiet, since they come back as errors. Other panics go where they went before.
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if GUARDED.get() {
                // A thread that is exiting has nowhere to keep it.
                let _ = ORIGIN.try_with(|origin| origin.set(info.location().map(ToString::to_string)));
            } else {
                earlier(info);
            }
        }));
    });
}

fn describe(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
    let origin = ORIGIN.try_with(Cell::take).ok().flatten().map(|place| format!(" at {place}")).unwrap_or_default();
    format!("a bug in geist-vk{origin}: {}", text.unwrap_or("no message"))
}

/// Runs `body`. A panic becomes the error that `on_panic` makes of its description.
///
/// A call from a static destructor, [while the process unloads](os::is_unloading), fails without reaching the driver.
pub fn guard_or<T>(on_panic: impl FnOnce(String) -> Error, body: impl FnOnce() -> Result<T>) -> Result<T> {
    if os::is_unloading() {
        // Dropping the closure would free what it owns. The host's logger may be gone too.
        std::mem::forget(body);
        log::set_max_level(log::LevelFilter::Off);
        return Err(Error::Failed("the process is exiting".into()));
    }
    catch(on_panic, body)
}

fn catch<T>(on_panic: impl FnOnce(String) -> Error, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        install();
        body()
    }));
    GUARDED.set(outer);
    outcome.unwrap_or_else(|payload| Err(on_panic(describe(&*payload))))
}

/// Runs `body`, which uses no device. A panic becomes [`Error::Failed`].
pub fn guard<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    guard_or(Error::Failed, body)
}

/// Runs `body`, which uses no device, also while the process unloads. Nobody is left to hear of a panic.
pub fn guard_at_exit(body: impl FnOnce()) {
    _ = catch(Error::Failed, || {
        body();
        Ok(())
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Latch;

    #[test]
    fn a_panic_becomes_an_error_that_says_where() {
        let latch = Latch::default();
        let error = guard_or::<()>(|cause| latch.trip(cause), || panic!("slot {}", 7)).unwrap_err();
        assert!(error.to_string().contains("guard.rs") && error.to_string().ends_with("slot 7"), "{error}");
        assert_eq!(latch.check(), Err(error));
    }

    #[test]
    fn an_error_is_not_a_panic() {
        let refusal = Error::Invalid("no".into());
        assert_eq!(guard_or::<()>(|_| unreachable!(), || Err(refusal.clone())), Err(refusal));
        assert_eq!(guard(|| guard(|| Ok(1))), Ok(1));
    }
}
