//! SSM_CONV: a short filter along each channel's tokens. Channels are rows in the source, and columns in the result.

use crate::error::Result;
use crate::expr::Expr;
use crate::graph::Node;
use crate::ops::movement::staged;
use crate::ops::{Lowering, ensure_shape, require_floats};

/// A tile's channels and tokens.
const TILE: [u64; 2] = [64, 32];
/// A tile pays from this many tokens, and holds the overlap of filters up to this long in the least shared memory.
const MIN_TILED_TOKENS: u64 = 8;
const MAX_TILED_TAPS: u64 = 16;

pub fn lower(node: &Node, epilogue: &Expr, out: &mut Lowering) -> Result<()> {
    let [x, taps] = node.srcs()?;
    require_floats([x, taps, &node.dst])?;
    let [span, channels, sequences, _] = x.ne;
    let count = taps.ne[0];
    ensure!((1..=span).contains(&count), "a filter of {count} taps does not fit in rows of {span}");
    let tokens = span - count + 1;
    ensure_shape("the input", x, [span, channels, sequences, 1])?;
    ensure_shape("the filter", taps, [count, channels, 1, 1])?;
    ensure_shape("the result", &node.dst, [channels, tokens, sequences, 1])?;
    staged(out, [x, taps], &node.dst, |out, dst| {
        let short = count <= MAX_TILED_TAPS;
        let tiled = short && tokens >= MIN_TILED_TOKENS;
        let launch = out
            .launch(if tiled { "recurrent/conv_tiled" } else { "recurrent/conv" })
            .define("TAPS", if short { count } else { 0 })
            .read("x", x)
            .read("taps", taps)
            .write("dst", dst)
            .epilogue(epilogue, dst.ne);
        if !tiled {
            return out.push(launch.threads(dst.elements()));
        }
        let tiles = channels.div_ceil(TILE[0]) * tokens.div_ceil(TILE[1]) * sequences;
        out.push(launch.define("TILE_CHANNELS", TILE[0]).define("TILE_TOKENS", TILE[1]).groups(tiles))
    })
}
