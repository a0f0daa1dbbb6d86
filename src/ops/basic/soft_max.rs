//! SOFT_MAX, with a mask, ALiBi slopes and sinks.

use super::layout::in_quads;
use super::rows::{self, Outcome};
use crate::error::Result;
use crate::expr::Expr;
use crate::graph::Node;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::tensor::Tensor;

/// The input, the mask and the sinks, checked.
pub fn operands(node: &Node) -> Result<(&Tensor, Option<&Tensor>, Option<&Tensor>)> {
    let (src, mask, sinks, dst) = (node.src(0)?, node.optional_src(1), node.optional_src(2), &node.dst);
    require_floats(node.inputs().chain([dst]))?;
    ensure_shape("the result", dst, src.ne)?;
    if let Some(mask) = mask {
        let covers = mask.ne[0] == src.ne[0] && mask.ne[1] >= src.ne[1];
        let repeats = (2..4).all(|dim| src.ne[dim].is_multiple_of(mask.ne[dim]));
        ensure!(covers && repeats, "the mask {mask} does not cover {src}");
    }
    if let Some(sinks) = sinks {
        ensure_shape("the sinks", sinks, [src.ne[2], 1, 1, 1])?;
    }
    Ok((src, mask, sinks))
}

pub fn lower(node: &Node, epilogue: &Expr, out: &mut Lowering) -> Result<()> {
    let ((src, mask, sinks), dst) = (operands(node)?, &node.dst);
    let launch = out
        .launch("basic/soft_max")
        .quad_epilogue(epilogue, src.ne, in_quads([src, dst]) && in_quads(mask))
        .read("src", src)
        .write("dst", dst)
        .float("scale", node.float(0))
        .optional("HAS_MASK", mask, |launch, mask| launch.read("mask", mask).float("max_bias", node.float(1)))
        .optional("HAS_SINKS", sinks, |launch, sinks| launch.read("sinks", sinks));
    rows::push(out, launch, src.ne, Outcome::Rewrite)
}
