//! Ends the work of threads that no caller waits for, so that none is inside a driver when its owner or the process goes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::RwLock;

use crate::os;

/// Longer than any step, but a forked process has the lock without the threads.
const PATIENCE: Duration = Duration::from_secs(20);

static PROCESS: Leash = Leash::new();

pub struct Leash {
    is_stopped: AtomicBool,
    working: RwLock<()>,
}

impl Leash {
    pub const fn new() -> Self {
        Self { is_stopped: AtomicBool::new(false), working: RwLock::new(()) }
    }

    /// None, and nothing is done, once this leash is stopped or the process is exiting.
    pub fn step<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let both = [&PROCESS, self];
        let _working = both.map(|leash| leash.working.read());
        both.iter().all(|leash| !leash.is_stopped.load(Ordering::Acquire)).then(work)
    }

    /// Waits for the steps that have begun.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
        // Windows has ended the threads by then, perhaps with the lock.
        if !os::is_unloading() {
            drop(self.working.try_write_for(PATIENCE));
        }
    }
}

impl Default for Leash {
    fn default() -> Self {
        Self::new()
    }
}

/// Makes the process's exit stop every leash, before it destroys any static object that exists by now.
pub fn stop_at_exit() {
    extern "C" fn stop() {
        PROCESS.stop();
    }
    os::at_exit(stop);
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn stopping_waits_for_a_step_and_allows_no_other() {
        let (leash, has_ended, (begun, has_begun)) = (Leash::new(), AtomicBool::new(false), mpsc::channel());
        let work = || {
            begun.send(()).unwrap();
            while !leash.is_stopped.load(Ordering::Acquire) {
                std::thread::yield_now();
            }
            std::thread::sleep(Duration::from_millis(20));
            has_ended.store(true, Ordering::Release);
        };
        std::thread::scope(|scope| {
            scope.spawn(|| leash.step(work));
            has_begun.recv().unwrap();
            leash.stop();
            assert!(has_ended.load(Ordering::Acquire));
        });
        assert_eq!((leash.step(|| 1), Leash::new().step(|| 1)), (None, Some(1)));
    }
}
