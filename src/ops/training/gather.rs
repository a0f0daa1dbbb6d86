//! REPEAT_BACK and GET_ROWS_BACK: gradients that sum many elements into one, in a fixed order.

use crate::error::Result;
use crate::graph::Node;
use crate::narrow;
use crate::ops::basic::fill::fill;
use crate::ops::basic::layout::in_quads;
use crate::ops::sampling::sort;
use crate::ops::{Lowering, ensure_shape, require_floats, require_type};
use crate::quant::Type;

/// Copies that one thread sums. More are summed in batches, and then the batches are.
const BATCH: u64 = 64;

pub fn repeat_back(node: &Node, out: &mut Lowering) -> Result<()> {
    let (mut src, dst) = (*node.src(0)?, &node.dst);
    require_floats([&src, dst])?;
    ensure!(dst.repeats_to(src.ne), "{dst} does not repeat to the shape of {src}");
    if src.is_empty() {
        return fill(dst, 0.0, out);
    }
    loop {
        let copies = narrow::to_u32("the number of copies", src.elements() / dst.elements())?;
        let batches = u64::from(copies).div_ceil(BATCH);
        let [ne0, ne1, ne2, ne3] = dst.ne;
        let sums = if batches == 1 { *dst } else { out.scratch(Type::F32, [ne0, ne1, ne2, ne3 * batches]) };
        let launch = out.launch("training/repeat_back").read("src", &src).write("dst", &sums);
        out.push(launch.uvec4("tile", dst.ne).uint("batch", BATCH).threads(sums.elements()))?;
        if batches == 1 {
            return Ok(());
        }
        src = sums;
    }
}

pub fn get_rows_back(node: &Node, out: &mut Lowering) -> Result<()> {
    let ([gradient, ids], dst) = (node.srcs()?, &node.dst);
    require_floats([gradient, dst])?;
    require_type(Type::I32, [ids])?;
    let ([width, height, ..], count) = (dst.ne, ids.ne[0]);
    ensure_shape("the result", dst, [width, height, 1, 1])?;
    ensure_shape("the ids", ids, [count, 1, 1, 1])?;
    ensure_shape("the gradient", gradient, [width, gradient.ne[1].max(count), 1, 1])?;
    require!(i32::try_from(count.max(height)).is_ok(), "an i32 cannot count the rows of {gradient} and {dst}");
    fill(dst, 0.0, out)?;
    if count == 0 {
        return Ok(());
    }
    let order = out.scratch(Type::I32, ids.ne);
    sort::push(ids, &order, false, out)?;
    let launch = out.launch("training/get_rows_back").define("QUADS", in_quads([gradient, dst]));
    let launch = launch.read("gradient", gradient).read("ids", ids).read_address("order", &order).write("dst", dst);
    out.push(launch.traffic(2 * gradient.bytes()).elements([width, count, 1, 1]))
}
