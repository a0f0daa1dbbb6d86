//! Ends the work of threads that no caller waits for, so that none is inside a driver when its owner or the process goes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use crate::config::tune;
use crate::os;

/// Longer than any step, but a forked process has the lock without the threads.
const PATIENCE: Duration = Duration::from_secs(20);

/// Between two looks for a spare core.
const PAUSE: Duration = Duration::from_millis(50);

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
        let _working = [&PROCESS, self].map(|leash| leash.working.read());
        self.may_go_on().then(work)
    }

    /// As [`Self::step`], once a thread that [gives way](give_way) has a core to itself. On a busy one its step would
    /// crawl, and hold up whoever stops it.
    pub fn idle_step<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        while gives_way() && self.may_go_on() && !has_core_to_itself() {
            std::thread::sleep(PAUSE);
        }
        self.step(work)
    }

    fn may_go_on(&self) -> bool {
        [&PROCESS, self].iter().all(|leash| !leash.is_stopped.load(Ordering::Acquire))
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

/// Tests that wait for background work on a busy machine turn this off.
fn gives_way() -> bool {
    tune("prebuild.idle", 1) == 1
}

/// Leaves the calling thread only the time that no other wants.
pub fn give_way() {
    if gives_way() {
        os::lower_thread_priority();
    }
}

fn has_core_to_itself() -> bool {
    /// Less than any scheduler lets another thread run for.
    const MOMENT: Duration = Duration::from_micros(500);
    const OFFERS: usize = 8;
    (0..OFFERS).all(|_| {
        let start = Instant::now();
        std::thread::yield_now();
        start.elapsed() < MOMENT
    })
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
    #[cfg(target_os = "linux")]
    fn a_thread_that_gives_way_leaves_its_core_idle_to_the_scheduler() {
        const POLICY_FIELD: usize = 38;
        let status = std::thread::spawn(|| {
            give_way();
            std::fs::read_to_string("/proc/thread-self/stat").unwrap()
        });
        let status = status.join().unwrap();
        let after_name = status.rsplit_once(") ").unwrap().1;
        assert_eq!(after_name.split(' ').nth(POLICY_FIELD), Some(libc::SCHED_IDLE.to_string().as_str()));
    }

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
