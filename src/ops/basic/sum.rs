//! SUM_ROWS, MEAN, SUM, CUMSUM and COUNT_EQUAL.

use super::layout::{in_quads, merged};
use super::rows::{self, Outcome};
use crate::error::Result;
use crate::graph::Node;
use crate::narrow;
use crate::op::Op;
use crate::ops::{Lowering, ensure_shape, require_floats, require_type};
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

pub fn running(node: &Node, out: &mut Lowering) -> Result<()> {
    let (src, dst) = (node.src(0)?, &node.dst);
    require_floats([src, dst])?;
    ensure_shape("the result", dst, src.ne)?;
    let launch = out.launch("basic/cumsum").define("QUADS", in_quads([src, dst])).read("src", src).write("dst", dst);
    rows::push(out, launch, src.ne, Outcome::Scan)
}

pub fn count_equal(node: &Node, out: &mut Lowering) -> Result<()> {
    let [a, b] = node.srcs()?;
    require_type(Type::I32, [a, b])?;
    require_type(Type::I64, [&node.dst])?;
    ensure_shape("the second source", b, a.ne)?;
    ensure_shape("the result", &node.dst, [1; 4])?;
    narrow::to_u32("the number of elements", a.elements())?;
    let count = |a: &Tensor, b: Option<&Tensor>, dst: &Tensor, out: &mut Lowering| {
        let launch = out.launch("basic/count_equal").optional("COMPARES", b, |launch, b| launch.read("b", b));
        rows::push(out, launch.read("a", a).write("dst", dst), a.ne, Outcome::Report)
    };
    if a.is_empty() {
        return count(&a.reshaped([0, 1, 1, 1]), None, &node.dst, out);
    }
    let [a, b] = &merged([a, b]);
    if a.rows() == 1 {
        return count(a, Some(b), &node.dst, out);
    }
    let counts = out.scratch(Type::I64, [1, a.ne[1], a.ne[2], a.ne[3]]);
    count(a, Some(b), &counts, out)?;
    count(&counts.reshaped([a.rows(), 1, 1, 1]), None, &node.dst, out)
}
