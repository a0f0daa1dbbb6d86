//! The ops that move an image's elements, with zeros where there is none: padding, rolling and cutting into windows.

use std::array::from_fn;

use super::window::{positive, require_index, wrapping};
use crate::error::Result;
use crate::graph::Node;
use crate::kernel::Launch;
use crate::ops::{Lowering, ensure_shape, require_floats, require_type};
use crate::tensor::{DIMS, Tensor};

/// Runs a shader that is built on `vision/remap.glsl`.
pub fn remap(launch: Launch, src: &Tensor, dst: &Tensor, out: &mut Lowering) -> Result<()> {
    require_floats([src])?;
    require_type(src.ty, [dst])?;
    for len in src.ne.into_iter().chain(dst.ne) {
        require_index("a dimension", len)?;
    }
    out.push(launch.read("src", src).write("dst", dst).elements(dst.ne))
}

/// Puts the source's first element at `shifts`, and repeats the source on all sides.
fn wrap(src: &Tensor, shifts: [i32; DIMS], dst: &Tensor, out: &mut Lowering) -> Result<()> {
    ensure!(!src.is_empty(), "{src} has nothing to repeat");
    let start = from_fn(|dim| (-i64::from(shifts[dim])).rem_euclid(src.ne[dim].cast_signed()).cast_unsigned());
    remap(out.launch("vision/wrap").uvec4("start", start), src, dst, out)
}

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let [src] = node.srcs()?;
    let before: [i32; DIMS] = from_fn(|dim| node.int(2 * dim));
    let added = |dim: usize| i64::from(before[dim]) + i64::from(node.int(2 * dim + 1));
    ensure_shape("the result", &node.dst, from_fn(|dim| src.ne[dim].saturating_add_signed(added(dim))))?;
    match node.int(8) {
        0 => remap(out.launch("vision/pad").uvec4("before", before.map(wrapping)), src, &node.dst, out),
        kind => {
            require!(kind == 1, "padding of kind {kind} has no known meaning");
            wrap(src, before, &node.dst, out)
        }
    }
}

pub fn lower_reflect(node: &Node, out: &mut Lowering) -> Result<()> {
    let [src] = node.srcs()?;
    let (before, after, [width, y, z, w]) = (node.count(0)?, node.count(1)?, src.ne);
    ensure!(before.max(after) < width, "a row of {width} is too short to reflect {before} and {after} elements");
    ensure_shape("the result", &node.dst, [before + width + after, y, z, w])?;
    remap(out.launch("vision/reflect").uint("before", before), src, &node.dst, out)
}

pub fn lower_roll(node: &Node, out: &mut Lowering) -> Result<()> {
    let [src] = node.srcs()?;
    ensure_shape("the result", &node.dst, src.ne)?;
    wrap(src, from_fn(|dim| node.int(dim)), &node.dst, out)
}

/// Checks that `windows` is `image` cut into squares of `side`, and says how many lie across and down.
fn count_windows(image: &Tensor, windows: &Tensor, side: u64) -> Result<[u64; 2]> {
    let [channels, width, height, batches] = image.ne;
    ensure!(batches == 1, "the image {image} has four dimensions");
    let [across, down] = [width, height].map(|len| len.div_ceil(side));
    ensure_shape("the stack of windows", windows, [channels, side, side, across * down])?;
    Ok([across, down])
}

fn start_windows(join: bool, side: u64, across: u64, out: &Lowering) -> Launch {
    out.launch("vision/windows").define("JOIN", join).uint("side", side).uint("across", across)
}

pub fn lower_win_part(node: &Node, out: &mut Lowering) -> Result<()> {
    let [image] = node.srcs()?;
    let side = positive(node, 2, "the window size")?;
    let counts = count_windows(image, &node.dst, side)?;
    ensure!([node.count(0)?, node.count(1)?] == counts, "parameters 0 and 1 must count the windows, {counts:?}");
    remap(start_windows(false, side, counts[0], out), image, &node.dst, out)
}

pub fn lower_win_unpart(node: &Node, out: &mut Lowering) -> Result<()> {
    let [windows] = node.srcs()?;
    let side = positive(node, 0, "the window size")?;
    let [across, _] = count_windows(&node.dst, windows, side)?;
    remap(start_windows(true, side, across, out), windows, &node.dst, out)
}
