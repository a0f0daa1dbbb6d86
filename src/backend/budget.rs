//! How long work takes on a device, so that no submission runs into a driver's watchdog.
//!
//! An estimate assumes slow cores, so a device's first graph is cut small. Each wait then shows how the estimate
//! compares with the clock, and plans are cut again when that ratio, the slowness, has moved.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::caps::DeviceKind;
use crate::config;
use crate::kernel::Dispatch;

/// A tenth of the shortest watchdog, which is 2 s on Windows and with AMD's Linux driver.
const SUBMISSION_SECONDS: f64 = 0.2;

/// What one slow core does in a second.
const BYTES: f64 = 2e9;
const TUNED_OPERATIONS: f64 = 30e9;
const PLAIN_OPERATIONS: f64 = 3e9;

const SOFTWARE_SLOWNESS: u32 = 32;
const MAX_SLOWNESS: u32 = 4096;
/// The slowness rises at once, but falls by at most this factor at a time.
const MAX_FALL: u32 = 4;

/// The time of less work than this is mostly overhead.
const MIN_MEASURED_SECONDS: f64 = 250e-6;
/// After a shorter wait, the work may have been over long before the host came to look.
const MIN_WAIT: Duration = Duration::from_millis(10);
/// A slice of fewer workgroups than this for each core takes no less time.
const MIN_GROUPS_PER_CORE: u64 = 2;

pub struct Budget {
    cores: u64,
    /// Real time over estimated time, as a power of two. At least 1: more trust would gain no speed.
    slowness: AtomicU32,
}

impl Budget {
    pub fn new(kind: DeviceKind, cores: u64) -> Self {
        Self { cores, slowness: if kind == DeviceKind::Cpu { SOFTWARE_SLOWNESS } else { 1 }.into() }
    }

    fn slowness(&self) -> u32 {
        self.slowness.load(Ordering::Relaxed)
    }

    pub fn slicer(&self) -> Slicer {
        Slicer { cores: self.cores, slowness: self.slowness(), estimate: 0.0, filled: 0.0, dispatches: 0 }
    }

    fn observe(&self, estimate: f64, took: Duration, waited: Duration) {
        let ratio = took.as_secs_f64() / estimate;
        let seen = (0..MAX_SLOWNESS.ilog2()).map(|bits| 1 << bits).find(|&slowness| f64::from(slowness) >= ratio);
        let (seen, known) = (seen.unwrap_or(MAX_SLOWNESS), self.slowness());
        if estimate >= MIN_MEASURED_SECONDS && (seen < known || seen > known && waited >= MIN_WAIT) {
            self.slowness.store(seen.max(known / MAX_FALL), Ordering::Relaxed);
        }
    }
}

/// Decides where one plan's submissions end.
#[derive(Clone, Copy)]
pub struct Slicer {
    cores: u64,
    slowness: u32,
    /// The seconds of all dispatches so far, at a slowness of 1.
    estimate: f64,
    /// The expected seconds of the open submission.
    filled: f64,
    dispatches: u64,
}

impl Slicer {
    /// Splits a dispatch into slices. Each is a first workgroup, a count, and whether a new submission starts before
    /// it.
    pub fn slices(&mut self, dispatch: &Dispatch, max_groups: u32) -> impl Iterator<Item = (u32, u32, bool)> {
        let speed = if dispatch.kernel.family.is_some() { TUNED_OPERATIONS } else { PLAIN_OPERATIONS };
        let estimate = (dispatch.bytes as f64 / BYTES + dispatch.flops as f64 / speed) / self.cores as f64;
        self.estimate += estimate;
        let (groups, least) = (dispatch.groups, self.cores * MIN_GROUPS_PER_CORE);
        let each = estimate * f64::from(self.slowness) / f64::from(groups);
        let mut size = groups.clamp(1, max_groups);
        while f64::from(size) * each > SUBMISSION_SECONDS && u64::from(size / 2) >= least {
            size = size.div_ceil(2);
        }
        (0..groups).step_by(size as usize).map(move |first| {
            let count = size.min(groups - first);
            let seconds = f64::from(count) * each;
            let is_full = config::get().max_submission_dispatches.is_some_and(|most| self.dispatches >= most.max(1));
            let cut = is_full || self.filled > 0.0 && self.filled + seconds > SUBMISSION_SECONDS;
            (self.filled, self.dispatches) =
                if cut { (seconds, 1) } else { (self.filled + seconds, self.dispatches + 1) };
            (first, count, cut)
        })
    }

    /// Whether the cuts are still safe, and not far more than are needed.
    pub fn suit(&self, budget: &Budget) -> bool {
        let now = budget.slowness();
        self.estimate * f64::from(now.max(self.slowness)) <= SUBMISSION_SECONDS
            || (self.slowness / MAX_FALL..=self.slowness).contains(&now)
    }
}

/// Times a stream's graphs, from the first since its last wait to the end of the next.
#[derive(Default)]
pub struct Stopwatch(Option<(Instant, f64)>);

impl Stopwatch {
    pub fn add(&mut self, slicer: &Slicer) {
        self.0.get_or_insert_with(|| (Instant::now(), 0.0)).1 += slicer.estimate;
    }

    /// `wait` waits for all the graphs.
    pub fn stop<T>(self, budget: &Budget, wait: impl FnOnce() -> T) -> T {
        let Some((start, estimate)) = self.0 else { return wait() };
        let arrival = Instant::now();
        let outcome = wait();
        budget.observe(estimate, start.elapsed(), arrival.elapsed());
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caps::Caps;
    use crate::kernel::Launch;

    const SECOND: Duration = Duration::from_secs(1);

    /// A dispatch that one core is expected to take `millis` over.
    fn dispatch(groups: u64, millis: u64) -> Dispatch {
        Launch::new("expr/map", &Caps::floor()).groups(groups).traffic(millis * 2_000_000).finish().unwrap()
    }

    #[test]
    fn a_long_dispatch_is_sliced_and_covers_each_workgroup_once() {
        let slices: Vec<_> =
            Budget::new(DeviceKind::Discrete, 1).slicer().slices(&dispatch(1001, 700), 65_535).collect();
        assert_eq!(slices, [(0, 251, false), (251, 251, true), (502, 251, true), (753, 248, true)]);
    }

    #[test]
    fn short_dispatches_share_a_submission_and_keep_to_the_grid_limit() {
        let mut slicer = Budget::new(DeviceKind::Discrete, 1).slicer();
        assert_eq!(slicer.slices(&dispatch(100, 90), 64).collect::<Vec<_>>(), [(0, 64, false), (64, 36, false)]);
        assert_eq!([(); 2].map(|()| slicer.slices(&dispatch(1, 90), 64).any(|slice| slice.2)), [false, true]);
    }

    #[test]
    fn slices_follow_the_clock() {
        let budget = Budget::new(DeviceKind::Discrete, 1);
        let mut slicer = budget.slicer();
        assert_eq!(slicer.slices(&dispatch(1000, 100), 65_535).count(), 1);
        budget.observe(0.1, 5 * SECOND, Duration::ZERO);
        assert!(slicer.suit(&budget), "a host that came late proves nothing");
        budget.observe(0.1, 5 * SECOND, SECOND);
        assert_eq!((budget.slowness(), slicer.suit(&budget)), (64, false));
        let fallen = [(); 4].map(|()| {
            budget.observe(1.0, SECOND / 100, Duration::ZERO);
            budget.slowness()
        });
        assert_eq!(fallen, [16, 4, 1, 1]);
    }
}
