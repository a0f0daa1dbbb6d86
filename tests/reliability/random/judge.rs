//! Judges each node from what the backend itself had for its sources, so that errors do not compound. Only where a
//! source was overwritten before it could be read, or may be recomputed, does its interval stand in for it.

use std::collections::HashMap;

use super::array::{Array, places, written};
use super::interval::Interval;
use super::meaning::result_of;
use super::readable::Sightings;
use crate::harness::Tensor;

/// A fused reader may work these out again for itself, with other last bits than those that are stored.
const RECOMPUTED: [&str; 8] = ["RMS_NORM", "MUL", "ROPE", "SOFT_MAX", "SIGMOID", "GET_ROWS", "SUM_ROWS", "CLAMP"];

/// Whose shortcuts are allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judged {
    Device,
    /// It ignores a matmul's precision, rounds without scaling, and takes GELU from a table of f16.
    Cpu,
}

/// Guards against a test that passes because its intervals are wide.
#[derive(Debug, Default)]
pub struct Tally {
    pub compared: usize,
    /// Those whose interval is narrow beside the values of their row.
    pub sharp: usize,
}

impl Tally {
    fn count(&mut self, wanted: &[Interval], found: &[Option<f32>]) {
        const SHARP: f64 = 0.02;
        let peak = found.iter().flatten().fold(0f32, |peak, value| peak.max(value.abs()));
        let limit = SHARP * f64::from(peak.clamp(1e-30, f32::MAX));
        for (wanted, _) in wanted.iter().zip(found).filter(|pair| pair.1.is_some()) {
            self.compared += 1;
            self.sharp += usize::from(wanted.is_nan() || wanted.radius() <= limit);
        }
    }
}

/// `nodes` are in the order in which they were built, whatever order the backend chose.
pub fn judge(
    nodes: &[Tensor],
    leaves: &[(Tensor, Vec<u8>)],
    sightings: &Sightings,
    judged: Judged,
    tally: &mut Tally,
) -> Result<(), String> {
    let exact = |tensor: Tensor, bytes| tensor.ty().decode(bytes).into_iter().map(Interval::from).collect();
    let mut memory: HashMap<_, Vec<_>> = leaves.iter().map(|(leaf, bytes)| (*leaf, exact(*leaf, bytes))).collect();
    for (nth, &node) in nodes.iter().enumerate() {
        let targets = written(node);
        if targets.is_empty() {
            continue;
        }
        let read = |source: Tensor| {
            let root = &memory[&source.root().0];
            Array { ne: source.ne(), values: places(source).into_iter().map(|place| root[place]).collect() }
        };
        let wanted: Vec<_> = result_of(node, &read, judged).iter().map(|value| value.stored_as(node.ty())).collect();
        assert_eq!(wanted.len(), targets.len(), "node {nth}");

        let (mut known, may_be_recomputed) = (wanted.clone(), RECOMPUTED.contains(&node.op().as_str()));
        for sighting in sightings.of(node) {
            for (at, found) in sighting.iter().enumerate().filter_map(|(at, found)| Some((at, (*found)?))) {
                let Interval { low, high } = wanted[at];
                if !wanted[at].admits(found.into()) {
                    return Err(format!("node {nth}, {}: [{at}] is {found:e}, not {low:e} to {high:e}", node.op()));
                }
                if !may_be_recomputed {
                    known[at] = found.into();
                }
            }
            let len = node.ne()[0];
            wanted.chunks(len).zip(sighting.chunks(len)).for_each(|(wanted, found)| tally.count(wanted, found));
        }
        let root = node.root().0;
        let root = memory.entry(root).or_insert_with(|| vec![Interval::ANY; root.ne().iter().product()]);
        targets.into_iter().zip(known).for_each(|(place, value)| root[place] = value);
    }
    Ok(())
}
