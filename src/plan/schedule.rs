//! Puts each dispatch in the earliest phase that its byte ranges allow.

use smallvec::SmallVec;

use crate::kernel::{Dispatch, MINOR_SHARE};
use crate::tensor::Span;

/// How many phases a dispatch may move back. It bounds the search, and how long working memory stays in use.
const WINDOW: usize = 8;
/// A phase takes no more dispatches than this, which bounds the search too.
const MAX_PHASE: usize = 64;

fn any_overlap(some: &[Span], others: &[Span]) -> bool {
    some.iter().any(|span| others.iter().any(|other| span.overlaps(other)))
}

fn must_follow(later: &Dispatch, earlier: &Dispatch) -> bool {
    any_overlap(&later.reads, &earlier.writes)
        || any_overlap(&later.writes, &earlier.writes)
        || any_overlap(&later.writes, &earlier.reads)
}

/// The phase of each dispatch.
pub fn phase_numbers(dispatches: &[Dispatch]) -> Vec<usize> {
    let mut phases: Vec<SmallVec<[&Dispatch; 4]>> = Vec::new();
    let place = |dispatch| {
        let floor = phases.len().saturating_sub(WINDOW);
        let blocks = |&index: &usize| {
            phases[index].len() >= MAX_PHASE || phases[index].iter().any(|earlier| must_follow(dispatch, earlier))
        };
        let earliest = (floor..phases.len()).rfind(blocks).map_or(floor, |blocker| blocker + 1);
        phases.resize_with(phases.len().max(earliest + 1), SmallVec::new);
        phases[earliest].push(dispatch);
        earliest
    };
    dispatches.iter().map(place).collect()
}

pub fn phases(dispatches: Vec<Dispatch>, numbers: &[usize]) -> Vec<Vec<Dispatch>> {
    let mut phases: Vec<Vec<Dispatch>> = Vec::new();
    for (dispatch, &number) in dispatches.into_iter().zip(numbers) {
        phases.resize_with(phases.len().max(number + 1), Vec::new);
        phases[number].push(dispatch);
    }
    phases.iter_mut().filter(|phase| phase.len() > 2).for_each(arrange);
    phases
}

/// Each change of pipeline costs the device time, so like kernels go together. Minor ones go last, where they fill gaps
/// and hold up nothing.
fn arrange(phase: &mut Vec<Dispatch>) {
    let place = |dispatch: &Dispatch| {
        let peers = phase.iter().filter(|other| other.kernel.shader == dispatch.kernel.shader);
        let all_flops = peers.fold(0, |sum: u64, peer| sum.saturating_add(peer.flops));
        (dispatch.flops < all_flops / MINOR_SHARE, phase.iter().position(|other| other.kernel == dispatch.kernel))
    };
    let places: Vec<_> = phase.iter().map(place).collect();
    let mut placed: Vec<_> = places.into_iter().zip(phase.drain(..)).collect();
    placed.sort_by_key(|pair| pair.0);
    phase.extend(placed.into_iter().map(|pair| pair.1));
}
