//! SUM_ROWS, MEAN and SUM.

use super::layout::{in_quads, merged};
use super::rows::{self, Outcome};
use crate::error::Result;
use crate::graph::Node;
use crate::op::Op;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::quant::Type;
use crate::tensor::Tensor;

pub fn of_rows(node: &Node, out: &mut Lowering) -> Result<()> {
    let src = node.src(0)?;
    require_floats([src, &node.dst])?;
    ensure_shape("the result", &node.dst, [1, src.ne[1], src.ne[2], src.ne[3]])?;
    let factor = if node.op == Op::Mean { 1.0 / src.ne[0] as f32 } else { 1.0 };
    push(src, &node.dst, factor, out)
}

pub fn of_all(node: &Node, out: &mut Lowering) -> Result<()> {
    let src = node.src(0)?;
    require_floats([src, &node.dst])?;
    ensure_shape("the result", &node.dst, [1; 4])?;
    total(src, &node.dst, 1.0, out)
}

/// Stores `factor` times the sum of all of `src` in the single element of `dst`.
pub fn total(src: &Tensor, dst: &Tensor, factor: f32, out: &mut Lowering) -> Result<()> {
    if src.is_empty() {
        return push(&src.reshaped([0, 1, 1, 1]), dst, factor, out);
    }
    let mut order = [0, 1, 2, 3];
    order.sort_by_key(|&dim| src.nb[dim]);
    let [src] = merged([&src.permuted(order)]);
    if src.rows() == 1 {
        return push(&src, dst, factor, out);
    }
    let sums = out.scratch(Type::F32, [1, src.ne[1], src.ne[2], src.ne[3]]);
    push(&src, &sums, 1.0, out)?;
    push(&sums.reshaped([src.rows(), 1, 1, 1]), dst, factor, out)
}

fn push(src: &Tensor, dst: &Tensor, factor: f32, out: &mut Lowering) -> Result<()> {
    let launch = out.launch("basic/sum_rows").define("QUADS", in_quads([src])).read("src", src).write("dst", dst);
    rows::push(out, launch.float("factor", factor), src.ne, Outcome::Report)
}
