//! Computes a small result twice where it must be stored only because the host may read it.
//!
//! Its readers get a private twin, which can fuse with them, and the store happens beside them with no barrier of its
//! own.
//! A model's last layers need this: nothing overwrites their results.

use std::borrow::Cow;

use crate::graph::{self, Node};
use crate::op::Op;
use crate::tensor::Region;

/// Larger results take longer to compute again than a barrier does.
const MAX_BYTES: u64 = 256 << 10;

/// The ops that fold into their readers. A sort is not among them: its twin could order near ties in another way.
fn is_cheap(node: &Node) -> bool {
    use Op::*;
    matches!(node.op, RmsNorm | Mul | Rope | SoftMax | Sigmoid | GetRows | SumRows | Clamp)
        && node.dst.extent() <= MAX_BYTES
}

/// A cheap result that is read gets a twin if it is stored, or if it only leads to results that have twins.
fn find_twinned(nodes: &[Node]) -> Vec<bool> {
    let (mut is_read, mut twinned) = (vec![false; nodes.len()], vec![false; nodes.len()]);
    let mut has_untwinned_reader = is_read.clone();
    graph::uses(nodes).for_each(|(producer, ..)| is_read[producer] = true);
    for (index, node) in nodes.iter().enumerate().rev() {
        twinned[index] = is_read[index] && is_cheap(node) && !(node.temporary && has_untwinned_reader[index]);
        for producer in node.sources.iter().flatten().filter_map(|source| source.producer) {
            has_untwinned_reader[producer] |= !twinned[index];
        }
    }
    twinned
}

pub fn with_twins(nodes: &[Node]) -> Cow<'_, [Node]> {
    let twinned = find_twinned(nodes);
    if !twinned.contains(&true) {
        return nodes.into();
    }
    // Each node's new position. Its twin comes just before it, so as to read what it may overwrite.
    let mut positions = Vec::with_capacity(nodes.len());
    let mut all: Vec<Node> = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let copy = |reads_twins: bool, all: &[Node]| {
            let mut copy = node.clone();
            for source in copy.sources.iter_mut().flatten() {
                let Some(producer) = source.producer else { continue };
                let is_twin = reads_twins && twinned[producer];
                let position = positions[producer] - usize::from(is_twin);
                source.producer = Some(position);
                source.tensor.region = all[position].dst.region;
                source.tensor.offset = source.tensor.offset - nodes[producer].dst.offset + all[position].dst.offset;
            }
            copy
        };
        if twinned[index] {
            let mut twin = copy(true, &all);
            (twin.dst.region, twin.dst.offset, twin.temporary) = (Region::Temporary(nodes.len() + index), 0, true);
            all.push(twin);
        }
        all.push(copy(!twinned[index], &all));
        positions.push(all.len() - 1);
    }
    all.into()
}
