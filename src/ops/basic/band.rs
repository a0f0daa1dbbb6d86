//! Ops that keep a band of a matrix: TRI, DIAG and the causal masks.

use std::ops::RangeInclusive;

use super::layout::in_quads;
use crate::error::{Error, Result};
use crate::graph::Node;
use crate::op::Op;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::tensor::Tensor;

/// Farther from the diagonal than any column.
const EDGE: u64 = u32::MAX as u64;

/// Which elements are copied, by how far to the right of the diagonal they lie.
enum Keep {
    Only(RangeInclusive<u64>),
    AllBut(RangeInclusive<u64>),
}

pub fn triangle(node: &Node, out: &mut Lowering) -> Result<()> {
    let keep = match node.int(0) {
        0 => Keep::Only(0..=EDGE),
        1 => Keep::Only(1..=EDGE),
        2 => Keep::AllBut(1..=EDGE),
        3 => Keep::AllBut(0..=EDGE),
        kind => return Err(Error::Invalid(format!("there is no triangle of kind {kind}"))),
    };
    band(node.src(0)?, &node.dst, keep, 0.0, out)
}

pub fn diagonal(node: &Node, out: &mut Lowering) -> Result<()> {
    let mut src = *node.src(0)?;
    ensure!(src.ne[1] == 1, "{src} is not one row for each matrix");
    (src.ne[1], src.nb[1]) = (src.ne[0], 0);
    band(&src, &node.dst, Keep::Only(0..=0), 0.0, out)
}

pub fn causal_mask(node: &Node, out: &mut Lowering) -> Result<()> {
    let filler = if node.op == Op::DiagMaskInf { f32::NEG_INFINITY } else { 0.0 };
    band(node.src(0)?, &node.dst, Keep::AllBut(node.count(0)? + 1..=EDGE), filler, out)
}

fn band(src: &Tensor, dst: &Tensor, keep: Keep, filler: f32, out: &mut Lowering) -> Result<()> {
    require_floats([src, dst])?;
    ensure_shape("the result", dst, src.ne)?;
    let (Keep::Only(band) | Keep::AllBut(band)) = &keep;
    let launch = out
        .launch("basic/band")
        .define("QUADS", in_quads([src, dst]))
        .read("src", src)
        .write("dst", dst)
        .uint("nearest", *band.start())
        .uint("farthest", *band.end())
        .uint("keeps_band", matches!(keep, Keep::Only(_)).into());
    out.push(launch.float("filler", filler).elements(dst.ne))
}
