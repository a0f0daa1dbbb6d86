//! Puts each dispatch in the earliest phase that its byte ranges allow.

use crate::kernel::Dispatch;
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

pub fn phases(dispatches: Vec<Dispatch>) -> Vec<Vec<Dispatch>> {
    let mut phases: Vec<Vec<Dispatch>> = Vec::new();
    for dispatch in dispatches {
        let floor = phases.len().saturating_sub(WINDOW);
        let blocks = |&index: &usize| {
            phases[index].len() >= MAX_PHASE || phases[index].iter().any(|earlier| must_follow(&dispatch, earlier))
        };
        let earliest = (floor..phases.len()).rfind(blocks).map_or(floor, |blocker| blocker + 1);
        match phases.get_mut(earliest) {
            Some(phase) => phase.push(dispatch),
            None => phases.push(vec![dispatch]),
        }
    }
    // Each change of pipeline costs the device time, so like kernels go together.
    for phase in phases.iter_mut().filter(|phase| phase.len() > 2) {
        let first_like = |dispatch: &Dispatch| phase.iter().position(|other| other.kernel == dispatch.kernel);
        let places: Vec<_> = phase.iter().map(first_like).collect();
        let mut placed: Vec<_> = places.into_iter().zip(phase.drain(..)).collect();
        placed.sort_by_key(|pair| pair.0);
        phase.extend(placed.into_iter().map(|pair| pair.1));
    }
    phases
}
