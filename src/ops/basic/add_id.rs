//! ADD_ID: adds to each row the row of biases that its id names.

use super::layout::in_quads;
use crate::error::Result;
use crate::graph::Node;
use crate::ops::{Lowering, ensure_shape, require_floats, require_type};
use crate::quant::Type;
use crate::tensor::Tensor;

/// The sources of an ADD_ID, checked.
pub fn operands(node: &Node) -> Result<[&Tensor; 3]> {
    let ([src, biases, ids], dst) = (node.srcs()?, &node.dst);
    require_floats([src, biases, dst])?;
    require_type(Type::I32, [ids])?;
    ensure_shape("the result", dst, src.ne)?;
    ensure_shape("the biases", biases, [src.ne[0], biases.ne[1], 1, 1])?;
    ensure_shape("the ids", ids, [src.ne[1], src.ne[2], 1, 1])?;
    Ok([src, biases, ids])
}

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let ([src, biases, ids], dst) = (operands(node)?, &node.dst);
    let launch = out.launch("basic/add_id").define("QUADS", in_quads([src, biases, dst]));
    let launch = launch.read("src", src).read("biases", biases).read("ids", ids).write("dst", dst);
    out.push(launch.traffic(3 * dst.bytes()).elements(dst.ne))
}
