//! The grid of a kernel that summarises rows: the host's side of `base/rows.glsl` and `base/row_passes.glsl`.

use super::layout::QUAD;
use crate::caps::Caps;
use crate::error::Result;
use crate::feature::Feature;
use crate::kernel::Launch;
use crate::narrow;
use crate::ops::Lowering;
use crate::quant::Type;
use crate::tensor::DIMS;

/// Quads that a thread keeps in registers, where rows are long or many.
const PER_THREAD: u64 = 4;
/// The most quads in a thread where the time is all latency. There is then one round, and room for an epilogue's
/// operands.
const HURRIED_PER_THREAD: u64 = 2;
const NARROW_GROUP: u64 = 256;
const WIDE_GROUP: u64 = 1024;
/// Threads that keep a core busy.
const THREADS_PER_CORE: u64 = 1024;
/// A lane group narrower than this reads less than a cache line at a time.
const FEWEST_LANES: u64 = 8;
/// Up to this many rounds cost less than a second dispatch.
const CHEAP_ROUNDS: u64 = 2;
/// No workgroup loops longer, so that the last to finish does not hold up the rest.
const MOST_ROUNDS: u64 = 16;
const SUMMARY_WORDS: u64 = 4;

/// What a kernel does with a row's summary.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Stores one result for the row.
    Report,
    /// Stores a result for each column.
    Rewrite,
    /// Stores a result for each column from those before it, and so needs the summary of each segment.
    Scan,
}

/// The `PASS_` constants.
#[derive(Clone, Copy)]
enum Pass {
    Whole,
    Measure,
    Merge,
    Apply,
}

#[derive(Clone, Copy, Debug)]
struct Grid {
    workgroup: u64,
    /// Threads in a lane group.
    lanes: u64,
    per_thread: u64,
    rounds: u64,
    /// Lane groups on each row.
    segments: u64,
}

impl Grid {
    fn new(columns: u64, rows: u64, caps: &Caps) -> Self {
        let fit = |threads: u64| 1 << threads.min(caps.max_workgroup).ilog2();
        let narrow = fit(NARROW_GROUP);
        // Without subgroups, each thread needs a summary's worth of shared memory.
        let wide = if caps.has(Feature::Subgroups) { fit(WIDE_GROUP) } else { narrow };
        let quads = columns.div_ceil(QUAD).max(1);
        let busy = caps.cores * THREADS_PER_CORE;

        // With threads to spare, the shortest chain of instructions wins.
        let spread = quads.next_power_of_two();
        if spread <= FEWEST_LANES * 2 || spread <= narrow && rows * spread <= busy {
            return Self { workgroup: narrow, lanes: spread, per_thread: 1, rounds: 1, segments: 1 };
        }
        let lanes = spread.min(wide);
        if rows <= caps.cores && spread <= lanes * HURRIED_PER_THREAD {
            return Self { workgroup: lanes.max(narrow), lanes, per_thread: spread / lanes, rounds: 1, segments: 1 };
        }
        let lanes = (spread / PER_THREAD).min(wide);
        let rounds = quads.div_ceil(lanes * PER_THREAD);
        if rounds <= CHEAP_ROUNDS || rounds <= MOST_ROUNDS && rows * lanes >= busy {
            return Self { workgroup: lanes.max(narrow), lanes, per_thread: PER_THREAD, rounds, segments: 1 };
        }
        let steps = quads.div_ceil(narrow * PER_THREAD);
        let rounds = steps.div_ceil(narrow).min(MOST_ROUNDS);
        Self { workgroup: narrow, lanes: narrow, per_thread: PER_THREAD, rounds, segments: steps.div_ceil(rounds) }
    }
}

/// Runs `launch`, which has its tensors and `QUADS`, over the rows of `shape`.
pub fn push(out: &mut Lowering, launch: Launch, shape: [u64; DIMS], outcome: Outcome) -> Result<()> {
    let rows = shape[1] * shape[2] * shape[3];
    let grid = Grid::new(shape[0], rows, &out.caps);
    let lane_groups_per_group = grid.workgroup / grid.lanes;
    narrow::to_u32("the row length", grid.segments * grid.rounds * grid.per_thread * QUAD * grid.lanes)?;
    narrow::to_u32("the number of rows", (rows * grid.segments).next_multiple_of(lane_groups_per_group))?;
    let launch = launch
        .workgroup(grid.workgroup)
        .define("PER_THREAD", grid.per_thread)
        .define("HURRIED", grid.per_thread <= HURRIED_PER_THREAD)
        .define("REWRITES", outcome == Outcome::Rewrite)
        .uvec4("shape", shape)
        .uint("lane_bits", grid.lanes.ilog2().into())
        .uint("rounds", grid.rounds);
    let as_pass = |launch: Launch, pass: Pass, lane_groups: u64| {
        launch.define("PASS", pass as u64).groups(lane_groups.div_ceil(lane_groups_per_group))
    };
    if grid.segments == 1 {
        return out.push(as_pass(launch, Pass::Whole, rows));
    }

    let pass = |pass: Pass, lane_groups: u64| as_pass(launch.clone(), pass, lane_groups);
    let segmented = |which| pass(which, rows * grid.segments).uint("segments", grid.segments);
    let mut summaries = out.scratch(Type::I32, [SUMMARY_WORDS, grid.segments, rows, 1]);
    out.push(segmented(Pass::Measure).write_address("summaries_out", &summaries))?;
    let merge = pass(Pass::Merge, rows).read_address("summaries_in", &summaries).uint("parts", grid.segments);
    let merge = merge.traffic(summaries.bytes());
    if outcome == Outcome::Report {
        return out.push(merge);
    }
    // Each lane group merges its row's summaries for itself, unless that would take it a loop.
    if outcome == Outcome::Rewrite && grid.segments > grid.lanes {
        summaries = out.scratch(Type::I32, [SUMMARY_WORDS, 1, rows, 1]);
        out.push(merge.write_address("summaries_out", &summaries))?;
    }
    out.push(segmented(Pass::Apply).read_address("summaries_in", &summaries).uint("parts", summaries.ne[1]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_grid_covers_its_row_and_has_no_idle_segment() {
        for caps in [Caps::floor(), Caps::large()] {
            for columns in (0..31).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]) {
                for rows in [1, 100, 100_000] {
                    let grid = Grid::new(columns, rows, &caps);
                    let segment = grid.rounds * grid.per_thread * QUAD * grid.lanes;
                    assert_eq!(grid.segments, columns.div_ceil(segment).max(1), "{columns} columns: {grid:?}");
                    assert!(grid.lanes.is_power_of_two() && grid.workgroup.is_multiple_of(grid.lanes), "{grid:?}");
                    assert!(grid.per_thread > HURRIED_PER_THREAD || grid.rounds * grid.segments == 1, "{grid:?}");
                    assert!(grid.workgroup <= caps.max_workgroup && grid.rounds <= MOST_ROUNDS, "{grid:?}");
                }
            }
        }
    }
}
