//! Work for the cores that nothing else wants.
//!
//! Its threads get next to no time on a busy core, where a step of theirs would hold up whoever stops it. So would the end
//! of the process, whose last thread frees its memory. They therefore exist only while a core is spare.
//!
//! Nor do they work beside a running model. In each large batch its host wakes a thread on every core, and those wait for
//! each other. With even one of ours compiling for NVIDIA's driver, such a batch took up to 20 ms longer.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config::tune;
use crate::leash::Leash;
use crate::{os, room};

/// A busy machine has short lulls, and an idle one short bursts. So it takes this many looks to tell, a pause apart.
const LOOKS: u32 = 4;
const PAUSE: Duration = Duration::from_millis(25);
/// A model counts as running for this long after its last graph or transfer. Hosts pause for less between their steps.
const LULL: Duration = Duration::from_secs(1);

static LAST_WORK: Mutex<Option<Instant>> = Mutex::new(None);

thread_local! {
    static LAST_DONE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Tests that wait for such work on a busy machine turn this off.
fn gives_way() -> bool {
    tune("prebuild.idle", 1) == 1
}

pub fn note_work() {
    *LAST_WORK.lock() = Some(Instant::now());
}

fn may_start() -> bool {
    !gives_way() || LAST_WORK.lock().is_none_or(|work| work.elapsed() >= LULL)
}

/// The `nth` look at whether this thread has its core to itself.
fn is_spare(nth: u32) -> bool {
    /// Less than any scheduler lets another thread run for.
    const MOMENT: Duration = Duration::from_micros(500);
    const OFFERS: usize = 8;
    let nobody_takes_it = |_| {
        let start = Instant::now();
        thread::yield_now();
        start.elapsed() < MOMENT
    };
    if nth > 0 {
        thread::sleep(PAUSE);
    }
    !gives_way() || (0..OFFERS).all(nobody_takes_it)
}

/// Does each job as a step of the leash, on up to `threads` threads. None if it is stopped, or they cannot start.
pub fn each<T: Sync>(
    jobs: &[T],
    threads: usize,
    stack_bytes: usize,
    leash: &Leash,
    work: impl Fn(&T) + Sync,
) -> Option<()> {
    let next = AtomicUsize::new(0);
    let worker = || {
        if gives_way() {
            os::lower_thread_priority();
        }
        while may_start()
            && (0..LOOKS).any(is_spare)
            && let Some(job) = jobs.get(next.fetch_add(1, Ordering::Relaxed))
            && leash.step(|| work(job)).is_some()
        {}
    };
    let threads = threads.min(jobs.len()).min(thread::available_parallelism().map_or(1, usize::from));
    let mut looks = if LAST_DONE.get().is_some_and(|done| done.elapsed() < PAUSE) { 1 } else { LOOKS };
    while next.load(Ordering::Relaxed) < jobs.len() {
        leash.step(|| ())?;
        if may_start() && (0..looks).all(is_spare) {
            room::ensure("threads", 2 * threads * stack_bytes).ok()?;
            let builder = || thread::Builder::new().name("geist-vk idle".into()).stack_size(stack_bytes);
            thread::scope(|scope| (0..threads).try_for_each(|_| builder().spawn_scoped(scope, worker).map(drop)))
                .ok()?;
        } else {
            thread::sleep(PAUSE);
        }
        looks = LOOKS;
    }
    leash.step(|| LAST_DONE.set(Some(Instant::now())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stopped_leash_ends_the_work() {
        let leash = Leash::new();
        leash.stop();
        assert_eq!(each(&[()], 1, 1 << 20, &leash, |()| panic!("it ran")), None);
    }

    #[test]
    fn no_work_starts_beside_a_running_model() {
        let (leash, start) = (Leash::new(), Instant::now());
        note_work();
        thread::scope(|scope| {
            scope.spawn(|| each(&[()], 1, 1 << 20, &leash, |()| assert!(start.elapsed() >= LULL)));
            thread::sleep(LULL);
            leash.stop();
        });
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_thread_of_low_priority_leaves_its_core_idle_to_the_scheduler() {
        const POLICY_FIELD: usize = 38;
        let status = thread::spawn(|| {
            os::lower_thread_priority();
            std::fs::read_to_string("/proc/thread-self/stat").unwrap()
        });
        let status = status.join().unwrap();
        let after_name = status.rsplit_once(") ").unwrap().1;
        assert_eq!(after_name.split(' ').nth(POLICY_FIELD), Some(libc::SCHED_IDLE.to_string().as_str()));
    }
}
