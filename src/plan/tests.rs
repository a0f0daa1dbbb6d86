//! Properties of the schedule and of the placement, on seeded dispatches. `tests/core` has whole graphs.

use rustc_hash::FxHashMap;

use super::{placement, schedule};
use crate::caps::Caps;
use crate::kernel::{Dispatch, Launch};
use crate::tensor::{REGION_ALIGNMENT, Region, Span};

const SEEDS: u64 = 200;
const DISPATCHES: u32 = 60;

fn dispatch(number: u32, reads: Vec<Span>, writes: Vec<Span>) -> Dispatch {
    Dispatch { groups: number, reads, writes: writes.into(), ..Launch::new("test", &Caps::floor()).finish().unwrap() }
}

/// Numbered in `groups`. Each uses regions near its own number, so that regions come and go.
fn random_dispatches(mut state: u64) -> Vec<Dispatch> {
    let mut below = |limit: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % limit
    };
    let mut span = |number: u32| {
        let (region, start) = (usize::try_from(u64::from(number / 3) + below(5)).unwrap(), below(1000));
        Span::new(Region::Scratch(region), start..start + 1 + below(1000))
    };
    (0..DISPATCHES).map(|number| dispatch(number, vec![span(number), span(number)], vec![span(number)])).collect()
}

fn scheduled(dispatches: Vec<Dispatch>) -> Vec<Vec<Dispatch>> {
    let numbers = schedule::phase_numbers(&dispatches);
    schedule::phases(dispatches, &numbers)
}

fn spans(dispatch: &Dispatch) -> impl Iterator<Item = &Span> {
    dispatch.reads.iter().chain(&dispatch.writes)
}

#[test]
fn dispatches_that_conflict_keep_their_order_across_a_barrier() {
    let disturbs = |a: &Dispatch, b: &Dispatch| a.writes.iter().any(|write| spans(b).any(|span| span.overlaps(write)));
    for seed in 0..SEEDS {
        let phases = scheduled(random_dispatches(seed));
        let mut placed: Vec<_> =
            phases.iter().enumerate().flat_map(|(phase, all)| all.iter().map(move |one| (phase, one))).collect();
        placed.sort_by_key(|(_, dispatch)| dispatch.groups);
        assert!(placed.iter().map(|(_, dispatch)| dispatch.groups).eq(0..DISPATCHES), "seed {seed}");
        for (index, &(phase, later)) in placed.iter().enumerate() {
            let conflicts =
                placed[..index].iter().filter(|(_, earlier)| disturbs(earlier, later) || disturbs(later, earlier));
            assert!(conflicts.into_iter().all(|&(earlier, _)| earlier < phase), "seed {seed}, dispatch {index}");
        }
    }
}

#[test]
fn independent_chains_share_their_barriers() {
    let span = |region| vec![Span::new(Region::Scratch(region), 0..4)];
    let steps = [0, 1, 2, 10, 11, 12].map(|region| dispatch(1, span(region), span(region + 1)));
    assert_eq!(scheduled(steps.to_vec()).iter().map(Vec::len).collect::<Vec<_>>(), [2, 2, 2]);
}

#[test]
fn minor_dispatches_start_last() {
    let sized = |(number, flops)| Dispatch { flops, ..dispatch(number, Vec::new(), Vec::new()) };
    let phases = scheduled((0..).zip([800, 10, 10, 400]).map(sized).collect());
    assert_eq!(Vec::from_iter(phases[0].iter().map(|dispatch| dispatch.groups)), [0, 3, 1, 2]);
}

#[test]
fn regions_share_memory_only_when_their_lives_do_not_meet() {
    for seed in 0..SEEDS {
        let phases = scheduled(random_dispatches(seed));
        let mut offsets = FxHashMap::default();
        let total = placement::place(&phases, |_| true, &mut offsets);
        // The first phase, the last, and the end of the bytes in use.
        let mut lives = FxHashMap::default();
        for (phase, dispatches) in phases.iter().enumerate() {
            for span in dispatches.iter().flat_map(spans) {
                let life = lives.entry(span.region).or_insert((phase, phase, 0));
                *life = (life.0, phase, life.2.max(offsets[&span.region] + span.bytes.end));
            }
        }
        for (region, &(first, last, end)) in &lives {
            let start = offsets[region];
            assert!(start.is_multiple_of(REGION_ALIGNMENT) && end <= total, "seed {seed}: {region:?}");
            for (other, life) in lives.iter().filter(|(other, _)| *other != region) {
                let is_apart = last < life.0 || life.1 < first || end <= offsets[other] || life.2 <= start;
                assert!(is_apart, "seed {seed}: {region:?} and {other:?}");
            }
        }
        assert!(total < lives.iter().map(|(region, life)| life.2 - offsets[region]).sum(), "seed {seed}: no reuse");
    }
}
