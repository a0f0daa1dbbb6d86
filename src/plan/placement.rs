//! Gives working regions their offsets. Two share memory only if a barrier lies between their uses.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::kernel::Dispatch;
use crate::tensor::{REGION_ALIGNMENT, Region};

struct Need {
    region: Region,
    bytes: u64,
    first_phase: usize,
    last_phase: usize,
}

/// The wanted regions, in the order of their first use.
fn needs(phases: &[Vec<Dispatch>], wanted: impl Fn(Region) -> bool) -> Vec<Need> {
    let mut needs: Vec<Need> = Vec::new();
    let mut positions = FxHashMap::default();
    for (phase, dispatches) in phases.iter().enumerate() {
        let spans = dispatches.iter().flat_map(|dispatch| dispatch.reads.iter().chain(&dispatch.writes));
        for span in spans.filter(|span| wanted(span.region)) {
            let position = *positions.entry(span.region).or_insert_with(|| {
                needs.push(Need { region: span.region, bytes: 0, first_phase: phase, last_phase: phase });
                needs.len() - 1
            });
            let need = &mut needs[position];
            need.bytes = need.bytes.max(span.bytes.end.next_multiple_of(REGION_ALIGNMENT));
            need.last_phase = phase;
        }
    }
    needs
}

/// Adds each wanted region to `offsets`, in the first gap that holds it. Returns the bytes that they need in all.
pub fn place(phases: &[Vec<Dispatch>], wanted: impl Fn(Region) -> bool, offsets: &mut FxHashMap<Region, u64>) -> u64 {
    // By offset, each with its last phase.
    let mut live: Vec<(Range<u64>, usize)> = Vec::new();
    let mut total = 0;
    for need in needs(phases, wanted) {
        live.retain(|(_, last_phase)| *last_phase >= need.first_phase);
        let start_of_gap = |gap: usize| gap.checked_sub(1).map_or(0, |before| live[before].0.end);
        let gap =
            (0..live.len()).find(|&gap| live[gap].0.start - start_of_gap(gap) >= need.bytes).unwrap_or(live.len());
        let start = start_of_gap(gap);
        let end = start.saturating_add(need.bytes);
        live.insert(gap, (start..end, need.last_phase));
        offsets.insert(need.region, start);
        total = total.max(end);
    }
    total
}
