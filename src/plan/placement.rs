//! Gives working regions their offsets. Two share memory only if a barrier lies between their uses.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::kernel::Dispatch;
use crate::tensor::{REGION_ALIGNMENT, Region};

/// How many gaps a region tries before it goes to the end, which bounds the search.
const MAX_GAPS: usize = 64;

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

/// The free bytes: gaps that do not touch, from start to end, and all from `top` on.
#[derive(Default)]
struct Free {
    gaps: BTreeMap<u64, u64>,
    top: u64,
}

impl Free {
    fn take(&mut self, bytes: u64) -> Range<u64> {
        let Some((&start, &end)) = self.gaps.iter().take(MAX_GAPS).find(|&(start, end)| end - start >= bytes) else {
            let start = self.top;
            self.top = start.saturating_add(bytes);
            return start..self.top;
        };
        self.gaps.remove(&start);
        if start + bytes < end {
            self.gaps.insert(start + bytes, end);
        }
        start..start + bytes
    }

    fn give_back(&mut self, Range { start, end }: Range<u64>) {
        let before = self.gaps.range(..start).next_back().filter(|&(_, &gap_end)| gap_end == start);
        let start = before.map_or(start, |(&gap_start, _)| gap_start);
        let end = self.gaps.remove(&end).unwrap_or(end);
        if end == self.top {
            self.gaps.remove(&start);
            self.top = start;
        } else {
            self.gaps.insert(start, end);
        }
    }
}

/// Adds each wanted region to `offsets`, in the first gap that holds it. Returns the bytes that they need in all.
pub fn place(phases: &[Vec<Dispatch>], wanted: impl Fn(Region) -> bool, offsets: &mut FxHashMap<Region, u64>) -> u64 {
    let (mut free, mut live, mut total) = (Free::default(), BinaryHeap::new(), 0);
    for need in needs(phases, wanted) {
        while let Some(&Reverse((last_phase, start, end))) = live.peek()
            && last_phase < need.first_phase
        {
            live.pop();
            free.give_back(start..end);
        }
        let Range { start, end } = free.take(need.bytes);
        if start < end {
            live.push(Reverse((need.last_phase, start, end)));
        }
        offsets.insert(need.region, start);
        total = total.max(end);
    }
    total
}
