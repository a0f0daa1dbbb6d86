//! Moves intermediate results out of memory that later nodes reuse.
//!
//! Hosts reuse a dead tensor's memory at once, which orders nodes that have nothing to do with each other and stops
//! fusions. Only a temporary result is moved, so what a host can read afterwards is the same.

use crate::graph::Node;
use crate::op::Op;
use crate::tensor::Region;

/// Larger results stay where they are: their kernels dwarf a barrier, and moving them would cost memory.
const MAX_BYTES: u64 = 8 << 20;
/// The limit for a CONCAT and its sources. Where they lie apart from all else, it needs no pass through memory.
pub const MAX_CONCAT_BYTES: u64 = 32 << 20;

pub fn free_reused_memory(nodes: &mut [Node]) {
    let mut limits = vec![MAX_BYTES; nodes.len()];
    for (index, node) in nodes.iter().enumerate().filter(|(_, node)| node.op == Op::Concat) {
        let producers = node.sources.iter().flatten().filter_map(|source| source.producer);
        producers.chain([index]).for_each(|index| limits[index] = MAX_CONCAT_BYTES);
    }
    let old_offset = |(node, limit): (&Node, u64)| {
        let moves = node.temporary && matches!(node.dst.region, Region::Buffer(_)) && node.dst.extent() <= limit;
        moves.then_some(node.dst.offset)
    };
    let old_offsets: Vec<_> = nodes.iter().zip(limits).map(old_offset).collect();
    for (index, node) in nodes.iter_mut().enumerate() {
        let sources =
            node.sources.iter_mut().flatten().filter_map(|source| Some((source.producer?, &mut source.tensor)));
        for (owner, tensor) in sources.chain([(index, &mut node.dst)]) {
            if let Some(old_offset) = old_offsets[owner] {
                tensor.region = Region::Temporary(owner);
                tensor.offset -= old_offset;
            }
        }
    }
}
