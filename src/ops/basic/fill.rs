//! FILL and ARANGE.

use super::layout::{in_quads, merged};
use crate::error::Result;
use crate::graph::Node;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::tensor::Tensor;

/// The source only lends its shape.
pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    if let Some(src) = node.optional_src(0) {
        ensure_shape("the result", &node.dst, src.ne)?;
    }
    fill(&node.dst, node.float(0), out)
}

pub fn fill(dst: &Tensor, value: f32, out: &mut Lowering) -> Result<()> {
    require_floats([dst])?;
    ramp(&merged([dst])[0], value, 0.0, out)
}

/// The length of the result says where the range stops.
pub fn arange(node: &Node, out: &mut Lowering) -> Result<()> {
    require_floats([&node.dst])?;
    ensure_shape("the result", &node.dst, [node.dst.ne[0], 1, 1, 1])?;
    ramp(&node.dst, node.float(0), node.float(2), out)
}

fn ramp(dst: &Tensor, start: f32, slope: f32, out: &mut Lowering) -> Result<()> {
    let launch = out.launch("basic/ramp").define("QUADS", in_quads([dst])).write("dst", dst);
    out.push(launch.float("start", start).float("slope", slope).elements(dst.ne))
}
