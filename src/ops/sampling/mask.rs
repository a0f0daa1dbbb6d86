//! TOP_K_MASK: a mask that hides every column but those that each row picks.

use crate::error::Result;
use crate::graph::Node;
use crate::narrow;
use crate::ops::basic::fill::fill;
use crate::ops::{Lowering, ensure_shape, require_floats, require_type};
use crate::quant::Type;

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let ([mask, picks], dst) = (node.srcs()?, &node.dst);
    let [scores, blocks, extra] = [2, 3, 4].map(|index| node.optional_src(index));
    require_floats([mask, dst].into_iter().chain(scores))?;
    require_type(Type::I32, [picks].into_iter().chain(blocks).chain(extra))?;
    let rows_of = |len| [len, picks.ne[1], picks.ne[2], picks.ne[3]];
    ensure_shape("the result", dst, rows_of(mask.ne[0]))?;
    ensure!(mask.repeats_to(dst.ne), "the mask {mask} does not repeat to the shape of {dst}");
    for (what, tensor) in [("the scores", scores), ("the extra columns", extra)] {
        tensor.map_or(Ok(()), |tensor| ensure_shape(what, tensor, rows_of(tensor.ne[0])))?;
    }
    if let Some(blocks) = blocks {
        ensure_shape("the blocks", blocks, [blocks.ne[0], scores.map_or(blocks.ne[1], |scores| scores.ne[0]), 1, 1])?;
    }

    let picked = picks.ne[0].saturating_mul(blocks.map_or(1, |blocks| blocks.ne[0]));
    let slots = narrow::to_u32("the columns of a row", picked.saturating_add(extra.map_or(0, |extra| extra.ne[0])))?;
    let rows = narrow::to_u32("the number of rows", dst.rows())?;
    let threads = u64::from(slots) * u64::from(rows);
    let launch = out
        .launch("sampling/unmask")
        .read("mask", mask)
        .read("picks", picks)
        .optional("HAS_SCORES", scores, |launch, scores| launch.read("scores", scores))
        .optional("HAS_BLOCKS", blocks, |launch, blocks| launch.read("blocks", blocks))
        .optional("HAS_EXTRA", extra, |launch, extra| launch.read("extra", extra).uint("picked", picked))
        .write("dst", dst)
        .uint("slots", slots.into())
        .threads(threads);
    fill(dst, f32::NEG_INFINITY, out)?;
    out.push(launch)
}
