//! What to launch for each op: a node and a device's facts in, dispatches or a reason out.
//!
//! Nothing checks bounds on the GPU, so a lowering checks every shape that its shader relies on. Whether a node is
//! supported must not depend on offsets: hosts ask before they allocate.

pub mod attention;
pub mod basic;
mod candidate;
mod entry;
mod fused;
pub mod head_transform;
mod hyper_connections;
mod indexer;
mod lowering;
pub mod matmul;
pub mod moe;
pub mod movement;
pub mod recurrent;
pub mod rope;
pub mod sampling;
pub mod training;
pub mod vision;

pub use entry::{Anchor, Entry};
pub use lowering::Lowering;

use crate::error::{Error, Result};
use crate::graph::Node;
use crate::op::Op;
use crate::quant::Type;
use crate::tensor::Tensor;

const FAMILIES: &[&[Entry]] = &[
    attention::OPS,
    basic::OPS,
    hyper_connections::OPS,
    indexer::OPS,
    movement::OPS,
    matmul::OPS,
    recurrent::OPS,
    rope::OPS,
    sampling::OPS,
    training::OPS,
    vision::OPS,
];

pub fn entry(op: Op) -> Option<&'static Entry> {
    FAMILIES.iter().copied().flatten().find(|entry| entry.op == op)
}

/// The checks that every node passes before its op looks at it.
pub fn admit(node: &Node) -> Result<&'static Entry> {
    let entry = entry(node.op).ok_or_else(|| Error::Unsupported("there is no kernel for this op".into()))?;
    for tensor in node.inputs().chain([&node.dst]) {
        tensor.validate()?;
    }
    if let Some(index) = (entry.sources..node.sources.len()).find(|&index| node.sources[index].is_some()) {
        return Err(Error::Unsupported(format!("source {index} has no known meaning")));
    }
    if let Some(word) = (entry.params..node.params.len()).find(|&word| node.params[word] != 0) {
        return Err(Error::Unsupported(format!("parameter word {word} has no known meaning")));
    }
    Ok(entry)
}

/// Adds the dispatches of one node. Asking for support and computing both come here, so they cannot disagree.
pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    admit(node)
        .and_then(|entry| if node.dst.is_empty() { Ok(()) } else { entry.apply(node, out) })
        .map_err(|error| error.within(node))
}

/// Declines unless every tensor is f32, f16 or bf16.
pub fn require_floats<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
    for tensor in tensors {
        require!(tensor.ty.is_float(), "{} is not f32, f16 or bf16", tensor.ty);
    }
    Ok(())
}

/// Declines unless every tensor has type `ty`.
pub fn require_type<'a>(ty: Type, tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
    for tensor in tensors {
        require!(tensor.ty == ty, "{tensor} is not {ty}");
    }
    Ok(())
}

/// Rejects a tensor whose shape is not `ne`.
pub fn ensure_shape(what: &str, tensor: &Tensor, ne: [u64; 4]) -> Result<()> {
    ensure!(tensor.ne == ne, "{what} has shape {:?}, where {ne:?} is needed", tensor.ne);
    Ok(())
}
