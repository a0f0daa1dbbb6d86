//! OUT_PROD and SOLVE_TRI.

use crate::error::Result;
use crate::graph::Node;
use crate::narrow;
use crate::ops::movement::copy;
use crate::ops::{Lowering, ensure_shape, require_floats, require_type};
use crate::quant::Type;

const PRODUCT_GROUP: u64 = 128;
const PRODUCT_TILE: u64 = 64;
/// Columns that a workgroup solves for; also a bound on the rows that it takes at once.
const SOLVER_GROUP: u64 = 64;

pub fn outer_product(node: &Node, out: &mut Lowering) -> Result<()> {
    let ([given, b], dst) = (node.srcs()?, &node.dst);
    require_floats([b, dst])?;
    ensure!(given.ne[1] == b.ne[1], "{given} and {b} differ in their number of rows");
    ensure!(
        (2..4).all(|dim| b.ne[dim].is_multiple_of(given.ne[dim])),
        "the matrices of {given} do not divide those of {b}"
    );
    ensure_shape("the result", dst, [given.ne[0], b.ne[0], b.ne[2], b.ne[3]])?;
    let mut a = *given;
    if a.ty.is_quantised() {
        a = out.scratch(Type::F32, a.ne);
        copy(out, given, &a)?;
    } else if a.ty != Type::F8_E4M3 {
        require_floats([&a])?;
    }
    let tiles = dst.ne[0].div_ceil(PRODUCT_TILE) * dst.ne[1].div_ceil(PRODUCT_TILE) * dst.ne[2] * dst.ne[3];
    let launch = out.launch("basic/outer_product").workgroup(PRODUCT_GROUP).define("TILE", PRODUCT_TILE);
    let flops = dst.elements().saturating_mul(2 * b.ne[1]);
    out.push(launch.read("a", &a).read("b", b).write("dst", dst).groups(tiles).flops(flops))
}

pub fn solve_triangle(node: &Node, out: &mut Lowering) -> Result<()> {
    let ([a, b], dst) = (node.srcs()?, &node.dst);
    require_type(Type::F32, [a, b, dst])?;
    let [columns, size, inner, outer] = b.ne;
    ensure_shape("the triangle", a, [size, size, inner, outer])?;
    ensure_shape("the result", dst, b.ne)?;
    narrow::to_u32("the number of rows", size + SOLVER_GROUP)?;
    let launch = out.launch("basic/solve_triangle").workgroup(SOLVER_GROUP).read("a", a).read("b", b).write("dst", dst);
    out.push(launch.groups(columns.div_ceil(SOLVER_GROUP) * inner * outer).flops(dst.elements().saturating_mul(size)))
}
