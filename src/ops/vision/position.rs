//! Embeddings of time and place: TIMESTEP_EMBEDDING, GET_REL_POS and ADD_REL_POS.

use super::pad::remap;
use super::resample::to_f32;
use super::window::positive;
use crate::error::Result;
use crate::graph::Node;
use crate::ops::basic::layout::{QUAD, in_quads};
use crate::ops::{Lowering, ensure_shape, require_floats};

pub fn lower_timestep(node: &Node, out: &mut Lowering) -> Result<()> {
    let [timesteps] = node.srcs()?;
    require_floats([timesteps, &node.dst])?;
    let (width, period) = (node.count(0)?, positive(node, 1, "the longest period")?);
    ensure_shape("the result", &node.dst, [width, timesteps.ne[0], 1, 1])?;
    let launch = out
        .launch("vision/timestep")
        .define("QUADS", in_quads([&node.dst]) && width.is_multiple_of(2 * QUAD))
        .read("timesteps", timesteps)
        .write("dst", &node.dst)
        .float("octaves_per_column", -to_f32(period).log2() / to_f32((width / 2).max(1)));
    out.push(launch.elements([width.div_ceil(2), timesteps.ne[0], 1, 1]))
}

pub fn lower_get_rel_pos(node: &Node, out: &mut Lowering) -> Result<()> {
    let [table] = node.srcs()?;
    let [width, side, ..] = node.dst.ne;
    ensure_shape("the result", &node.dst, [width, side, side, 1])?;
    ensure_shape("the table", table, [width, 2 * side - 1, 1, 1])?;
    remap(out.launch("vision/get_rel_pos"), table, &node.dst, out)
}

/// Parameter 0 says whether the result is a view of the scores, which makes no difference here.
pub fn lower_add_rel_pos(node: &Node, out: &mut Lowering) -> Result<()> {
    let [scores, by_column, by_row] = node.srcs()?;
    require_floats([scores, by_column, by_row, &node.dst])?;
    let [side, width, height, heads] = by_column.ne;
    ensure_shape("the second bias", by_row, by_column.ne)?;
    ensure_shape("the matrix of scores", scores, [side.saturating_mul(side), width * height, heads, 1])?;
    ensure_shape("the result", &node.dst, scores.ne)?;
    let launch = out.launch("vision/add_rel_pos").read("scores", scores).read("by_column", by_column);
    out.push(launch.read("by_row", by_row).write("dst", &node.dst).elements(scores.ne))
}
