//! Functions of one element, and gated linear units.

use super::layout::{in_quads, merged};
use super::tail::Tail;
use crate::error::Result;
use crate::graph::Node;
use crate::op::Op;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::tensor::Tensor;

/// Whether [`lower`] does this op.
pub fn is_unary(op: Op) -> bool {
    (Op::Abs as u32..=Op::Trunc as u32).contains(&(op as u32))
        || matches!(op, Op::Sqr | Op::Sqrt | Op::Log | Op::Sin | Op::Cos | Op::LeakyRelu | Op::Scale | Op::Clamp)
}

/// The parameters, as `activate` in the shader takes them.
pub fn settings(node: &Node) -> [u64; 4] {
    let first = usize::from(node.op == Op::Xielu);
    std::array::from_fn(|word| node.params[first + word].into())
}

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    lower_with(node, &Tail::default(), out)
}

pub fn lower_with(node: &Node, tail: &Tail, out: &mut Lowering) -> Result<()> {
    let (src, dst) = (node.src(0)?, &node.dst);
    require_floats([src, dst])?;
    ensure_shape("the result", dst, src.ne)?;
    let ([src, dst, _], tail) = &tail.merged([src, dst, dst]);
    let launch = tail.bind(out.launch("basic/unary").define("OP", node.op), dst.ne[0], in_quads([src, dst]));
    out.push(launch.read("src", src).write("dst", dst).uvec4("settings", settings(node)).elements(dst.ne))
}

/// The gate and the values that it scales: two sources, or the halves of one.
pub fn glu_operands(node: &Node) -> Result<[Tensor; 2]> {
    let src = node.src(0)?;
    require_floats(node.inputs().chain([&node.dst]))?;
    let half = src.ne[0] / 2;
    let [gate, up] = match node.optional_src(1) {
        Some(up) => [*src, *up],
        None if node.int(1) == 0 => [src.sliced(0, 0..half), src.sliced(0, half..2 * half)],
        None => [src.sliced(0, half..2 * half), src.sliced(0, 0..half)],
    };
    ensure_shape("the second source", &up, gate.ne)?;
    ensure_shape("the result", &node.dst, gate.ne)?;
    Ok([gate, up])
}

pub fn glu(node: &Node, out: &mut Lowering) -> Result<()> {
    let [gate, up] = &glu_operands(node)?;
    let [gate, up, dst] = &merged([gate, up, &node.dst]);
    let launch = out.launch("basic/glu").define("OP", node.op).define("QUADS", in_quads([gate, up, dst]));
    let launch = launch.read("gate", gate).read("up", up).write("dst", dst);
    out.push(launch.float("alpha", node.float(2)).float("limit", node.float(3)).elements(dst.ne))
}
