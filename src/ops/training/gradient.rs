//! The loss, and gradients that have the shape of their op's source.

use crate::error::Result;
use crate::graph::Node;
use crate::ops::basic::layout::{in_quads, merged};
use crate::ops::basic::rows::{self, Outcome};
use crate::ops::basic::sum;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::quant::Type;
use crate::tensor::Tensor;

/// The incoming gradient, the forward op's tensor and the result, which are floats of one shape.
fn operands(node: &Node) -> Result<[&Tensor; 3]> {
    let [gradient, src] = node.srcs()?;
    require_floats([gradient, src, &node.dst])?;
    ensure_shape("the gradient", gradient, src.ne)?;
    ensure_shape("the result", &node.dst, src.ne)?;
    Ok([gradient, src, &node.dst])
}

pub fn of_activation(node: &Node, out: &mut Lowering) -> Result<()> {
    let [gradient, src, dst] = &merged(operands(node)?);
    let launch =
        out.launch("training/activation_back").define("OP", node.op).define("QUADS", in_quads([gradient, src, dst]));
    out.push(launch.read("gradient", gradient).read("src", src).write("dst", dst).elements(dst.ne))
}

pub fn of_rows(node: &Node, out: &mut Lowering) -> Result<()> {
    let [gradient, src, dst] = operands(node)?;
    let launch = out.launch("training/row_back").define("OP", node.op).define("QUADS", in_quads([gradient, src, dst]));
    let launch = launch.read("gradient", gradient).read("src", src).write("dst", dst);
    rows::push(out, launch.float("setting", node.float(0)), dst.ne, Outcome::Rewrite)
}

pub fn cross_entropy(node: &Node, out: &mut Lowering) -> Result<()> {
    let [logits, labels] = node.srcs()?;
    require_floats([logits, labels, &node.dst])?;
    ensure_shape("the labels", labels, logits.ne)?;
    ensure_shape("the result", &node.dst, [1; 4])?;
    ensure!(!logits.is_empty(), "there are no logits");
    let losses = out.scratch(Type::F32, [1, logits.ne[1], logits.ne[2], logits.ne[3]]);
    let launch = out.launch("training/cross_entropy").define("QUADS", in_quads([logits, labels]));
    let launch = launch.read("logits", logits).read("labels", labels).write("dst", &losses);
    rows::push(out, launch, logits.ne, Outcome::Report)?;
    sum::total(&losses, &node.dst, 1.0 / logits.rows() as f32, out)
}

pub fn of_cross_entropy(node: &Node, out: &mut Lowering) -> Result<()> {
    let ([gradient, logits, labels], dst) = (node.srcs()?, &node.dst);
    require_floats([gradient, logits, labels, dst])?;
    ensure_shape("the gradient", gradient, [1; 4])?;
    ensure_shape("the labels", labels, logits.ne)?;
    ensure_shape("the result", dst, logits.ne)?;
    let launch = out.launch("training/cross_entropy_back").define("QUADS", in_quads([logits, labels, dst]));
    let launch = launch.read("gradient", gradient).read("logits", logits).read("labels", labels).write("dst", dst);
    rows::push(out, launch, dst.ne, Outcome::Rewrite)
}
