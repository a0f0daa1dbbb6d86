//! Has the two nodes that make the sources of a CONCAT store straight into its result, where that is private.

use std::borrow::Cow;

use super::rename::MAX_CONCAT_BYTES;
use crate::graph::{self, Node};
use crate::op::Op;
use crate::ops::matmul::hadamard;
use crate::tensor::{DIMS, ROW_ORDERS, Region, Tensor};

/// How many nodes earlier a source may be made.
const REACH: usize = 64;

/// Where `result` must go, so that its view `source` becomes `part`.
fn redirected(result: &Tensor, source: &Tensor, part: &Tensor) -> Option<Tensor> {
    match ROW_ORDERS.into_iter().find(|&order| source.permuted(order).is_same_view(result)) {
        Some(order) => Some(part.permuted(order)),
        None if source.is_reshape_of(result) && source.ne[0] == result.ne[0] => {
            part.broadcast_reshaped(part.ne, result.ne)
        }
        None => None,
    }
}

/// For each source of node `index`: the node that makes it, that one's new result, and the source's new place.
fn moves(nodes: &[Node], index: usize, use_counts: &[usize]) -> Option<[(usize, Tensor, Tensor); 2]> {
    let (node, dst) = (&nodes[index], nodes[index].dst);
    let ([a, b], dim) = (node.srcs().ok()?, usize::try_from(node.int(0)).ok().filter(|&dim| dim < DIMS)?);
    if !matches!(dst.region, Region::Temporary(_))
        || dst.extent() > MAX_CONCAT_BYTES
        || a.ne[dim] + b.ne[dim] != dst.ne[dim]
    {
        return None;
    }
    let moved = |slot: usize, source: &Tensor, part: Tensor| {
        let producer = node.sources[slot]?.producer.filter(|&producer| index - producer <= REACH)?;
        let maker = &nodes[producer];
        let takes_gaps = maker.op.form().is_some()
            || maker.op == Op::Rope
            || maker.op == Op::MulMat && !hadamard::is_transform(maker);
        let mut touched = nodes[producer..index].iter().flat_map(|other| other.inputs().chain([&other.dst]));
        let is_unseen =
            maker.temporary && use_counts[producer] == 1 && touched.all(|tensor| tensor.region != dst.region);
        let fits = takes_gaps && is_unseen && dst.ty.is_float() && (source.ty, source.ne) == (part.ty, part.ne);
        Some((producer, fits.then(|| redirected(&maker.dst, source, &part))??, part))
    };
    Some([moved(0, a, dst.sliced(dim, 0..a.ne[dim]))?, moved(1, b, dst.sliced(dim, a.ne[dim]..dst.ne[dim]))?])
}

/// Each such CONCAT stays, with nothing left to do.
pub fn with_parts_in_place(mut nodes: Cow<'_, [Node]>) -> Cow<'_, [Node]> {
    let concats = Vec::from_iter((0..nodes.len()).filter(|&index| nodes[index].op == Op::Concat));
    if concats.is_empty() {
        return nodes;
    }
    let mut use_counts = vec![0; nodes.len()];
    graph::uses(&nodes).for_each(|(producer, ..)| use_counts[producer] += 1);
    for index in concats {
        for (slot, (producer, dst, part)) in moves(&nodes, index, &use_counts).into_iter().flatten().enumerate() {
            let nodes = nodes.to_mut();
            (nodes[producer].dst, nodes[producer].temporary) = (dst, false);
            nodes[index].sources[slot].iter_mut().for_each(|source| source.tensor = part);
        }
    }
    nodes
}
