//! Finds how much of a plan may start before anyone knows whether the rest of its graph is still the same.
//!
//! Checking a large graph of the host takes as long as the device needs for a layer or two, so the two overlap.

use super::Plan;
use crate::graph::Node;
use crate::kernel::Dispatch;
use crate::tensor::{Region, Span, Tensor};

/// A smaller graph is checked in less time than a second submission costs.
const MIN_NODES: usize = 400;
/// The device takes longer for this share of a graph than the host does to check the rest.
const SHARE: usize = 9;
/// Bounds the search.
const MAX_NODES: usize = 512;

/// The first `phases` of a plan store nothing but results of the first `nodes`, and overwrite nothing that those read
/// from outside. So after them, any graph that starts with the same nodes can still be run from its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub nodes: usize,
    pub phases: usize,
}

fn stored(node: &Node) -> Option<&Tensor> {
    matches!(node.dst.region, Region::Buffer(_)).then_some(&node.dst)
}

impl Head {
    /// `nodes` are as planning has left them.
    pub fn of(nodes: &[Node], plan: &Plan) -> Option<Self> {
        if nodes.len() < MIN_NODES {
            return None;
        }
        let overwrites_input = |&index: &usize| {
            let sources = nodes[..=index].iter().flat_map(|node| node.sources.iter().flatten());
            let mut inputs = sources.filter(|source| source.producer.is_none());
            nodes[index].op.writes_sources()
                || stored(&nodes[index]).is_some_and(|dst| inputs.any(|input| input.tensor.overlaps(dst)))
        };
        let most = (nodes.len() / SHARE).min(MAX_NODES);
        let count = (0..most).find(overwrites_input).unwrap_or(most);

        let (head, rest) = nodes.split_at(count);
        let is_stored_by =
            |nodes: &[Node], span: &Span| nodes.iter().filter_map(stored).any(|dst| dst.span().overlaps(span));
        let is_harmless = |span: &Span| {
            !matches!(span.region, Region::Buffer(_)) || is_stored_by(head, span) && !is_stored_by(rest, span)
        };
        let may_start = |phase: &&Vec<Dispatch>| phase.iter().flat_map(|dispatch| &dispatch.writes).all(is_harmless);
        let phases = plan.phases.iter().take(plan.phases.len() / SHARE).take_while(may_start).count();
        // A much shorter head would only leave the device waiting later.
        (phases > plan.phases.len() / SHARE / 2).then_some(Self { nodes: count, phases })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caps::Caps;
    use crate::op::Op;
    use crate::plan::dataflow;
    use crate::quant::Type;
    use crate::tensor::BufferId;

    /// A chain from slot 0 in which the n-th node stores to slot `slot(n)`.
    fn head_of(slot: impl Fn(u64) -> u64) -> Option<Head> {
        let memory = Tensor::packed(Type::F32, [64, 2000, 1, 1], Region::Buffer(BufferId(1)));
        let at = |slot: u64| memory.sliced(1, slot..slot + 1);
        let source = |nth: u64| at(nth.checked_sub(1).map_or(0, &slot));
        let mut nodes: Vec<_> = (0..900).map(|nth| Node::new(Op::Cumsum, &[source(nth)], at(slot(nth)))).collect();
        dataflow::link(&mut nodes);
        let plan = Plan::in_place(&mut nodes, &Caps::large(), &Default::default()).unwrap();
        Head::of(&nodes, &plan)
    }

    #[test]
    fn a_head_ends_before_it_overwrites_an_input() {
        assert_eq!(head_of(|nth| nth + 1), Some(Head { nodes: 100, phases: 100 }));
        assert_eq!(head_of(|nth| if nth == 70 { 0 } else { nth + 1 }), Some(Head { nodes: 70, phases: 70 }));
        assert_eq!(head_of(|nth| if nth == 7 { 0 } else { nth + 1 }), None);
        // Results that are overwritten later live in private memory.
        assert_eq!(head_of(|nth| (nth + 1) % 3), Some(Head { nodes: 100, phases: 100 }));
    }
}
