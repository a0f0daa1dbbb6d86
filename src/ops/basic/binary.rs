//! ADD, SUB, MUL and DIV, with the second operand repeated to the shape of the first; and ADD_ID.

use super::layout::in_quads;
use super::tail::Tail;
use crate::error::Result;
use crate::graph::Node;
use crate::op::Op;
use crate::ops::movement::copy;
use crate::ops::{Lowering, ensure_shape, require_floats, require_type};
use crate::quant::Type;
use crate::tensor::Tensor;

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    lower_with(node, &Tail::default(), out)
}

pub fn lower_with(node: &Node, tail: &Tail, out: &mut Lowering) -> Result<()> {
    let [a, b] = node.srcs()?;
    ensure_shape("the result", &node.dst, a.ne)?;
    if a.ty.is_quantised() || a.ty == Type::F8_E4M3 {
        let wide = out.scratch(Type::F32, a.ne);
        copy(out, a, &wide)?;
        lower_with(&Node::new(node.op, &[wide, *b], wide), tail, out)?;
        return copy(out, &wide, &node.dst);
    }
    require_floats([a, b, &node.dst])?;
    ensure!(b.repeats_to(a.ne), "{b} does not repeat to the shape of {a}");
    ensure!(node.op != Op::Add1 || b.elements() == 1, "{b} is not a single value");
    let operator = match node.op {
        Op::Add | Op::Add1 => "+",
        Op::Sub => "-",
        Op::Mul => "*",
        _ => "/",
    };
    let ([a, b, dst], tail) = &tail.merged([a, b, &node.dst]);
    let repeats_in_row = a.ne[0] != b.ne[0];
    let launch = out.launch("basic/binary").define("OPERATOR", operator).define("REPEATS_IN_ROW", repeats_in_row);
    let launch = tail.bind(launch, a.ne[0], in_quads([a, dst]) && (repeats_in_row || in_quads([b])));
    out.push(launch.read("a", a).read("b", b).write("dst", dst).elements(a.ne))
}

/// The sources of an ADD_ID, checked.
pub fn add_id_operands(node: &Node) -> Result<[&Tensor; 3]> {
    let ([src, biases, ids], dst) = (node.srcs()?, &node.dst);
    require_floats([src, biases, dst])?;
    require_type(Type::I32, [ids])?;
    ensure_shape("the result", dst, src.ne)?;
    ensure_shape("the biases", biases, [src.ne[0], biases.ne[1], 1, 1])?;
    ensure_shape("the ids", ids, [src.ne[1], src.ne[2], 1, 1])?;
    Ok([src, biases, ids])
}

pub fn add_id(node: &Node, out: &mut Lowering) -> Result<()> {
    let ([src, biases, ids], dst) = (add_id_operands(node)?, &node.dst);
    let launch = out.launch("basic/add_id").define("QUADS", in_quads([src, biases, dst]));
    let launch = launch.read("src", src).read("biases", biases).read("ids", ids).write("dst", dst);
    out.push(launch.traffic(3 * dst.bytes()).elements(dst.ne))
}
