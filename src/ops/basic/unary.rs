//! Functions of one element, and gated linear units.

use super::layout::{in_quads, merged};
use crate::error::Result;
use crate::graph::Node;
use crate::op::Op;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::tensor::Tensor;

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let first = usize::from(node.op == Op::Xielu);
    let settings = std::array::from_fn(|word| node.params[first + word].into());
    let (src, dst) = (node.src(0)?, &node.dst);
    require_floats([src, dst])?;
    ensure_shape("the result", dst, src.ne)?;
    let [src, dst] = &merged([src, dst]);
    let launch = out.launch("basic/unary").define("OP", node.op).define("QUADS", in_quads([src, dst]));
    out.push(launch.read("src", src).write("dst", dst).uvec4("settings", settings).elements(dst.ne))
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
