//! ADD, SUB, MUL and DIV, with the second operand repeated to the shape of the first.

use crate::error::Result;
use crate::graph::Node;
use crate::op::Op;
use crate::ops::{Lowering, ensure_shape, require_floats};

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let [a, b] = node.srcs()?;
    require_floats([a, b, &node.dst])?;
    ensure_shape("the result", &node.dst, a.ne)?;
    ensure!(b.repeats_to(a.ne), "{b} does not repeat to the shape of {a}");
    let operator = match node.op {
        Op::Add => "+",
        Op::Sub => "-",
        Op::Mul => "*",
        _ => "/",
    };
    let launch = out.launch("basic/binary").define("OPERATOR", operator).define("REPEATS", a.ne != b.ne);
    out.push(launch.read("a", a).read("b", b).write("dst", &node.dst).elements(a.ne))
}
