//! Cuts a graph into parts that are planned one after the other, so that the device can start on the first meanwhile.

use std::ops::Range;

use crate::graph::{self, Node};
use crate::op::Op;

/// With fewer nodes, a part's own submission costs more than it gains.
pub const MIN_PART_NODES: usize = 64;

/// A graph, with who reads each result last.
pub struct Parts<'a> {
    nodes: &'a [Node],
    /// How often each result is read, and by which node last.
    uses: Vec<(usize, usize)>,
}

impl<'a> Parts<'a> {
    pub fn new(nodes: &'a [Node]) -> Self {
        let mut uses = vec![(0, 0); nodes.len()];
        for (producer, reader, _) in graph::uses(nodes) {
            uses[producer] = (uses[producer].0 + 1, reader);
        }
        Self { nodes, uses }
    }

    /// Whether the node may be folded into several readers: a norm's MUL, or a layer norm's ADD for one token.
    fn may_end_norm(&self, node: &Node) -> bool {
        let before = |node: &Node, op: Op| {
            self.nodes.get(node.sources.first()?.as_ref()?.producer?).filter(|earlier| earlier.op == op)
        };
        let follows_norm = || before(node, Op::Mul).and_then(|scaled| before(scaled, Op::Norm)).is_some();
        node.op == Op::Mul || node.op == Op::Add && node.dst.ne[1] == 1 && follows_norm()
    }

    /// A part ends at a residual sum, and only results that are stored anyway outlive it, so no fusion is lost.
    pub fn ranges(&self) -> Vec<Range<usize>> {
        let (mut ranges, mut start, mut open_until) = (Vec::new(), 0, 0);
        for (index, (node, &(count, last))) in self.nodes.iter().zip(&self.uses).enumerate() {
            if count < 2 || self.may_end_norm(node) {
                open_until = open_until.max(last);
            }
            let end = index + 1;
            if node.op == Op::Add && count >= 2 && open_until < end && end - start >= MIN_PART_NODES {
                ranges.push(start..end);
                start = end;
            }
        }
        ranges.push(start..self.nodes.len());
        ranges
    }

    /// These nodes as a graph of their own.
    pub fn graph(&self, range: Range<usize>) -> Vec<Node> {
        let mut part = self.nodes[range.clone()].to_vec();
        for (node, &(_, last)) in part.iter_mut().zip(&self.uses[range.clone()]) {
            node.temporary &= last < range.end;
            for source in node.sources.iter_mut().flatten() {
                source.producer = source.producer.and_then(|producer| producer.checked_sub(range.start));
            }
        }
        part
    }
}
