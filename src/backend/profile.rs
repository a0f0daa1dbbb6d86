//! `GEIST_VK_PROFILE`: where the GPU's time goes. Kernels between two barriers run together, so they are timed
//! together.

use std::fmt::Write as _;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::kernel::Dispatch;
use crate::os::resources;
use crate::{config, logging};

/// A phase's time is the median of its latest runs: drivers keep optimising a new pipeline for a while.
const RECENT_RUNS: usize = 256;
/// Phases whose size follows the context would each make a row.
const MAX_ROWS: usize = 40;
const MAX_TRACE_EVENTS: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Phase {
    kernels: Arc<str>,
    bytes: u64,
    flops: u64,
}

impl Phase {
    pub fn of(dispatches: &[Dispatch]) -> Self {
        let labels: Vec<_> = dispatches.iter().map(|dispatch| dispatch.kernel.label()).collect();
        let counted =
            |same: &[String]| if same.len() > 1 { format!("{}x {}", same.len(), same[0]) } else { same[0].clone() };
        Self {
            kernels: labels.chunk_by(|a, b| a == b).map(counted).collect::<Vec<_>>().join(" + ").into(),
            bytes: dispatches.iter().map(|dispatch| dispatch.bytes).sum(),
            flops: dispatches.iter().map(|dispatch| dispatch.flops).sum(),
        }
    }
}

#[derive(Default)]
struct Runs {
    count: usize,
    recent_nanos: Vec<f64>,
}

/// Phases of all streams, back to back, with their start and length in nanoseconds.
static TRACE: Mutex<Vec<(Arc<str>, f64, f64)>> = Mutex::new(Vec::new());

#[derive(Default)]
pub struct Profile {
    graphs: u64,
    runs: FxHashMap<Phase, Runs>,
}

impl Profile {
    pub fn if_wanted() -> Option<Self> {
        (config::get().profile != config::Profile::Off).then(Self::default)
    }

    pub fn add(&mut self, phases: &[Phase], timestamps: &[f64]) {
        self.graphs += 1;
        let traces = matches!(config::get().profile, config::Profile::Trace(_));
        let mut trace = TRACE.lock();
        for (phase, times) in phases.iter().zip(timestamps.windows(2)) {
            let nanos = times[1] - times[0];
            let runs = self.runs.entry(phase.clone()).or_default();
            match runs.recent_nanos.get_mut(runs.count % RECENT_RUNS) {
                Some(oldest) => *oldest = nanos,
                None => runs.recent_nanos.push(nanos),
            }
            runs.count += 1;
            if traces && trace.len() < MAX_TRACE_EVENTS {
                let start = trace.last().map_or(0.0, |last| last.1 + last.2);
                trace.push((Arc::clone(&phase.kernels), start, nanos));
            }
        }
    }

    fn table(&self) -> String {
        let median = |runs: &Runs| {
            let mut sorted = runs.recent_nanos.clone();
            sorted.sort_by(f64::total_cmp);
            sorted[sorted.len() / 2]
        };
        let per_graph = |runs: &Runs| runs.count as f64 / self.graphs as f64;
        let mut rows: Vec<_> = self.runs.iter().map(|(phase, runs)| (phase, per_graph(runs), median(runs))).collect();
        rows.sort_by(|a, b| (b.1 * b.2).total_cmp(&(a.1 * a.2)));
        let sums = |rows: &[(&Phase, f64, f64)]| {
            rows.iter().fold((0.0, 0.0), |sum, row| (sum.0 + row.1, sum.1 + row.1 * row.2))
        };
        let (phases, total) = sums(&rows);

        let mut text = format!("profile of {} graphs: {:.1} us and {phases:.1} phases each", self.graphs, total / 1e3);
        text += "\n share  per graph        us       MB    GB/s  TFLOP/s  kernels";
        let rest = rows.split_off(rows.len().min(MAX_ROWS));
        for (phase, count, nanos) in rows {
            let (share, bytes) = (100.0 * count * nanos / total, phase.bytes as f64);
            let (micros, megabytes, bandwidth, speed) =
                (nanos / 1e3, bytes / 1e6, bytes / nanos, phase.flops as f64 / nanos / 1e3);
            // Writing to a string cannot fail.
            let _ = write!(
                text,
                "\n{share:5.1}% {count:10.1} {micros:9.1} {megabytes:8.2} {bandwidth:7.0} {speed:8.1}  {}",
                phase.kernels
            );
        }
        if !rest.is_empty() {
            let (count, nanos) = sums(&rest);
            let _ = write!(text, "\n{:5.1}% {count:10.1}  in {} more rows", 100.0 * nanos / total, rest.len());
        }
        text
    }

    pub fn report(&self) {
        if self.runs.is_empty() {
            return;
        }
        logging::print(&self.table());
        if let config::Profile::Trace(path) = &config::get().profile {
            // Chrome's trace format, in microseconds. Kernel names need no escaping.
            let event = |(name, start, nanos): &(Arc<str>, f64, f64)| {
                format!(
                    r#"{{"name":"{name}","ph":"X","pid":0,"tid":0,"ts":{:.3},"dur":{:.3}}}"#,
                    start / 1e3,
                    nanos / 1e3
                )
            };
            let events: Vec<_> = TRACE.lock().iter().map(event).collect();
            let text = format!("[{}]\n", events.join(",\n"));
            if let Err(cause) = resources::check_file_size(text.len()).and_then(|()| std::fs::write(path, text)) {
                log::warn!("GEIST_VK_PROFILE: {} was not written: {cause}", path.display());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_gives_medians_and_rates() {
        let phases = [Phase { kernels: "matvec.q4_0".into(), bytes: 6_000_000, flops: 12_000_000 }];
        let mut profile = Profile::default();
        for nanos in [9000.0, 2000.0, 3000.0] {
            profile.add(&phases, &[0.0, nanos]);
        }
        let table = profile.table();
        let row: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
        assert_eq!(row, ["100.0%", "1.0", "3.0", "6.00", "2000", "4.0", "matvec.q4_0"]);
    }

    #[test]
    fn the_smallest_rows_are_summed() {
        let mut profile = Profile::default();
        for bytes in 0..50 {
            profile.add(&[Phase { kernels: "decode.f16".into(), bytes, flops: 0 }], &[0.0, 1000.0]);
        }
        assert_eq!(profile.table().lines().last(), Some(" 20.0%        0.2  in 10 more rows"));
    }
}
