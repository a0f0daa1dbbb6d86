//! The choices that are raced, and the way through them: one at a time, each with the winners so far.

use geist_vk::tuning::Tuning;

use crate::Result;

/// Timings repeat to about this, so a smaller gain is none.
const LEAST_GAIN: f64 = 1.02;
/// A gain in one workload may cost another no more than this.
const MOST_LOSS: f64 = 0.95;
/// A gain in one workload alone, where it costs the others nothing.
const LONE_GAIN: f64 = 1.03;
const NO_LOSS: f64 = 0.99;

/// How far above the best count of cores each even one is tried.
const NEARBY_PERCENT: u64 = 125;

pub enum Values {
    Listed(&'static [u64]),
    /// Each a share of the best count of cores so far. Then come the even counts just above it, one by one: speed is
    /// uneven below the real count, so larger steps can stop short.
    CorePercents(&'static [u64]),
}

use Values::{CorePercents, Listed};

/// The profile comes first, as the tiles follow from it. Every value here is one that some device or shape has anyway.
pub const CHOICES: &[(&str, Values)] = &[
    ("cores", CorePercents(&[200, 200, 50, 140, 70, 118, 85, 92, 96])),
    ("registers", Listed(&[255, 168, 112])),
    ("registers.fragment", Listed(&[4, 8])),
    ("registers.uncrowded", Listed(&[256, 144, 96])),
    ("matvec.subgroups", Listed(&[64, 32, 16, 8])),
    ("matvec.min_lanes", Listed(&[8, 16, 32])),
    ("small_n.subgroups", Listed(&[16, 8])),
    ("gemm.subgroups", Listed(&[8, 4])),
    ("gemm.tiles_m", Listed(&[2, 1])),
    ("gemm.tiles_n", Listed(&[8, 4])),
    ("gemm.buffers", Listed(&[2, 1])),
    ("gemm.batch", Listed(&[2, 1])),
    ("gemm.fetch", Listed(&[16, 8])),
    ("decode.heads", Listed(&[4, 2, 1])),
    ("decode.keys", Listed(&[4, 2, 1])),
    ("decode.groups", Listed(&[2, 4, 8])),
    ("prefill.subgroups", Listed(&[8, 4])),
    ("prefill.words", Listed(&[2, 1])),
    ("tiled.threads", Listed(&[128, 256])),
    ("tiled.lanes", Listed(&[8, 16])),
    ("tiled.rows", Listed(&[4, 2])),
    // Whether the kernels on cooperative matrices pay at all, and from how many columns each kernel does.
    ("prefill", Listed(&[0])),
    ("tiled", Listed(&[0])),
    ("gemm", Listed(&[0])),
    ("small_n.columns", Listed(&[9])),
    ("matvec.columns", Listed(&[8])),
    ("simt.columns", Listed(&[8, 48])),
    ("simt.sparing", Listed(&[0])),
    ("simt.threads", Listed(&[256, 128])),
    ("simt.thread_m", Listed(&[8, 4])),
    ("simt.thread_n", Listed(&[8, 4])),
];

/// The geometric mean of a challenger's speed-ups.
pub fn mean(speedups: &[f64]) -> f64 {
    (speedups.iter().map(|speedup| speedup.ln()).sum::<f64>() / speedups.len().max(1) as f64).exp()
}

pub fn wins(speedups: &[f64]) -> bool {
    let (least, most) = speedups.iter().fold((f64::MAX, 0.0), |(least, most), &one| (one.min(least), one.max(most)));
    // Workloads that stay as they were do not count against a gain in another.
    mean(speedups) >= LEAST_GAIN && least >= MOST_LOSS || most >= LONE_GAIN && least >= NO_LOSS
}

/// `challenge` gets the winners so far, and a name with its next value. It says whether that wins.
pub fn search(
    choices: &[&(&'static str, Values)],
    start: Tuning,
    cores: u64,
    mut challenge: impl FnMut(Tuning, &'static str, u64) -> Result<bool>,
) -> Result<Tuning> {
    let mut best = start;
    for (name, values) in choices {
        let mut tried = Vec::new();
        let mut try_value = |best: &mut Tuning, value| -> Result<()> {
            if !tried.contains(&value) && challenge(*best, name, value)? {
                *best = best.with(name, value);
            }
            tried.push(value);
            Ok(())
        };
        match values {
            Listed(values) => values.iter().try_for_each(|&value| try_value(&mut best, value))?,
            CorePercents(percents) => {
                let share =
                    |best: Tuning, percent: u64| ((best.get(name).unwrap_or(cores) * percent + 50) / 100).max(1);
                for &percent in *percents {
                    let count = share(best, percent);
                    try_value(&mut best, count)?;
                }
                let nearby = (share(best, 100) + 1).next_multiple_of(2)..=share(best, NEARBY_PERCENT);
                nearby.step_by(2).try_for_each(|count| try_value(&mut best, count))?;
            }
        }
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gain_must_be_clear_and_cost_little() {
        let verdicts = [&[1.03][..], &[1.01, 1.02], &[1.5, 0.9], &[1.2, 0.97], &[]].map(wins);
        assert_eq!(verdicts, [true, false, false, true, false]);
        assert_eq!([&[1.04, 1.0, 1.0], &[1.04, 1.0, 0.98]].map(|speedups| wins(speedups)), [true, false]);
    }

    /// Just under the real count, small steps gain nothing: tiles do not divide evenly among the cores.
    #[test]
    fn the_real_count_of_cores_is_found_past_a_plateau() {
        let speed = |tuning: Tuning| match tuning.get("cores").unwrap_or(96) {
            132 => 1.1,
            116..132 => 1.049,
            110..116 => 1.03,
            133..140 => 1.015,
            96..110 => 1.0,
            _ => 0.8,
        };
        let challenge = |best: Tuning, name, value| Ok(wins(&[speed(best.with(name, value)) / speed(best)]));
        assert_eq!(search(&[&CHOICES[0]], Tuning::default(), 96, challenge).unwrap().get("cores"), Some(132));
    }

    /// Work that is cut for `cores` cores takes whole waves on the real ones.
    #[test]
    fn a_wrong_count_of_cores_is_mended() {
        for (real, told) in [(132, 96), (132, 32), (20, 32), (46, 96), (8, 4), (60, 60)] {
            let time = |tuning: Tuning| {
                let cores = tuning.get("cores").unwrap_or(told);
                cores.div_ceil(real) as f64 / cores as f64
            };
            let challenge = |best: Tuning, name, value| Ok(wins(&[time(best) / time(best.with(name, value))]));
            let best = search(&[&CHOICES[0]], Tuning::default(), told, challenge).unwrap();
            assert!(time(best) * real as f64 <= 1.05, "{best} for {real} cores");
        }
    }
}
