//! Cuts a graph into segments that are planned one after the other, so that the device can start on the first
//! meanwhile. A segment is a run of blocks, each of which ends at a residual sum.

use crate::graph::{self, Node};
use crate::op::{Form, Op};

/// With fewer nodes, a segment's own submission costs more than it gains.
pub const MIN_SEGMENT_NODES: usize = 64;
/// A sum that is last read sooner than this is no residual, and may be part of an expression.
const MIN_BLOCK_NODES: usize = 5;

/// How often a result is read, and by which node last.
#[derive(Clone, Copy, Default)]
struct Reads {
    count: usize,
    last: usize,
}

/// For each node, whether it may be part of a prologue, which is folded into all of its readers.
fn may_be_prologue(nodes: &[Node]) -> Vec<bool> {
    let mut found: Vec<_> = nodes.iter().map(|node| node.op.form() == Some(Form::RowWise)).collect();
    for (producer, reader, _) in graph::uses(nodes) {
        found[reader] |= found[producer] && nodes[reader].op.form().is_some();
    }
    found
}

/// Only results that are stored anyway outlive a block, so no fusion is lost.
fn ends(nodes: &[Node], reads: &[Reads]) -> Vec<usize> {
    let (mut ends, mut open_until) = (Vec::new(), 0);
    let may_be_prologue = may_be_prologue(nodes);
    for (index, (node, reads)) in nodes.iter().zip(reads).enumerate() {
        if reads.count < 2 || may_be_prologue[index] {
            open_until = open_until.max(reads.last);
        }
        if node.op == Op::Add && reads.count >= 2 && open_until <= index && reads.last >= index + MIN_BLOCK_NODES {
            ends.push(index + 1);
        }
    }
    ends.push(nodes.len());
    ends
}

/// Makes each block a graph of its own, as it is asked for.
fn blocks(mut nodes: &mut [Node]) -> impl Iterator<Item = &mut [Node]> {
    let mut reads = vec![Reads::default(); nodes.len()];
    for (producer, reader, _) in graph::uses(nodes) {
        reads[producer] = Reads { count: reads[producer].count + 1, last: reader };
    }
    let mut start = 0;
    ends(nodes, &reads).into_iter().map_while(move |end| {
        let block = nodes.split_off_mut(..end - start)?;
        for (node, reads) in block.iter_mut().zip(&reads[start..]) {
            node.temporary &= reads.last < end;
            for source in node.sources.iter_mut().flatten() {
                source.producer = source.producer.and_then(|producer| producer.checked_sub(start));
            }
        }
        start = end;
        Some(block)
    })
}

/// The blocks of each segment. The host soon gets ahead of the device, so each is as long as all before it.
pub fn split(nodes: &mut [Node]) -> impl Iterator<Item = Vec<&mut [Node]>> {
    let (mut blocks, mut taken) = (blocks(nodes), 0);
    std::iter::from_fn(move || {
        let (mut segment, end) = (Vec::new(), taken + taken.max(MIN_SEGMENT_NODES));
        while taken < end
            && let Some(block) = blocks.next()
        {
            taken += block.len();
            segment.push(block);
        }
        (!segment.is_empty()).then_some(segment)
    })
}
