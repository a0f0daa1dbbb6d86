//! SSM_CONV: a short filter along each channel's tokens. Channels are rows in the source, and columns in the result.

use crate::error::Result;
use crate::expr::Expr;
use crate::graph::Node;
use crate::ops::movement::staged;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::tensor::Tensor;

/// A tile's channels and tokens.
const TILE: [u64; 2] = [64, 32];
/// A tile pays from this many tokens, and holds the overlap of filters up to this long in the least shared memory.
const MIN_TILED_TOKENS: u64 = 8;
const MAX_TILED_TAPS: u64 = 16;
/// With more tokens than these, a thread takes several, which share their samples.
const MAX_SINGLE_TOKENS: u64 = 32;
const THREAD_TOKENS: u64 = 8;

/// Up to how many tokens it pays to read `newest` where it is. Neighbouring threads take neighbouring channels.
pub fn most_joined_tokens(newest: &Tensor) -> u64 {
    if newest.nb[1] == newest.ty.block_bytes() { u64::MAX } else { MIN_TILED_TOKENS - 1 }
}

pub fn lower(node: &Node, epilogue: &Expr, out: &mut Lowering) -> Result<()> {
    let [x, taps] = node.srcs()?;
    // Only the planner gives this source: the rest of each row of `x`, in place of a CONCAT.
    let newest = node.optional_src(2);
    require_floats([x, taps, &node.dst].into_iter().chain(newest))?;
    let [older, channels, sequences, _] = x.ne;
    let span = older + newest.map_or(0, |newest| newest.ne[0]);
    let count = taps.ne[0];
    ensure!((1..=span).contains(&count), "a filter of {count} taps does not fit in rows of {span}");
    let tokens = span - count + 1;
    ensure_shape("the input", x, [older, channels, sequences, 1])?;
    newest.map(|newest| ensure_shape("the input", newest, [span - older, channels, sequences, 1])).transpose()?;
    ensure_shape("the filter", taps, [count, channels, 1, 1])?;
    ensure_shape("the result", &node.dst, [channels, tokens, sequences, 1])?;
    staged(out, [x, taps].into_iter().chain(newest), &node.dst, |out, dst| {
        let short = count <= MAX_TILED_TAPS;
        let tiled = short && tokens >= MIN_TILED_TOKENS && newest.is_none();
        let launch = out
            .launch(if tiled { "recurrent/conv_tiled" } else { "recurrent/conv" })
            .define("TAPS", if short { count } else { 0 })
            .read("x", x)
            .read("taps", taps)
            .write("dst", dst)
            .epilogue(epilogue, dst.ne);
        if !tiled {
            let launch = launch.optional("JOINED", newest, |launch, newest| launch.read("newest", newest));
            let each = if short && tokens > MAX_SINGLE_TOKENS { THREAD_TOKENS } else { 1 };
            return out
                .push(launch.define("THREAD_TOKENS", each).threads(channels * tokens.div_ceil(each) * sequences));
        }
        let tiles = channels.div_ceil(TILE[0]) * tokens.div_ceil(TILE[1]) * sequences;
        out.push(launch.define("TILE_CHANNELS", TILE[0]).define("TILE_TOKENS", TILE[1]).groups(tiles))
    })
}
