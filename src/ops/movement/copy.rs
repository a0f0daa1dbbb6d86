//! CPY, DUP and CONT: the n-th element of the source becomes the n-th of the result, whatever their shapes.

use super::axes::{self, Axis};
use super::blocks;
use super::chunk::Chunk;
use crate::error::Result;
use crate::graph::Node;
use crate::ops::Lowering;
use crate::quant::Type;
use crate::tensor::{DIMS, Region, Tensor};

/// Longer loops are cut, so that indexes stay far inside 32 bits.
const MAX_STEPS: u64 = 1 << 30;
/// The most dispatches that one loop is cut into: more than any block has bytes.
const MAX_PIECES: u64 = 512;

/// Shorter sides would leave most of a transposed tile empty.
const MIN_TILE_FILL: u64 = 16;
const SMALL_TILE: u64 = 32;
const LARGE_TILE: u64 = 64;

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    copy(out, node.src(0)?, &node.dst)
}

/// Copies and converts. The views may overlap.
pub fn copy(out: &mut Lowering, src: &Tensor, dst: &Tensor) -> Result<()> {
    ensure!(src.elements() == dst.elements(), "{src} and {dst} differ in their number of elements");
    if src.is_empty() || clash(src, dst) && src.is_same_view(dst) {
        return Ok(());
    }
    let src = &detached(out, src, dst)?;
    if src.ty != dst.ty && (src.ty.is_quantised() || dst.ty.is_quantised()) {
        return blocks::convert(out, src, dst);
    }
    let Some(mut loops) = axes::paired(src, dst) else {
        // A packed tensor pairs with every view.
        let packed = out.scratch(dst.ty, dst.ne);
        copy(out, src, &packed)?;
        return copy(out, &packed, dst);
    };
    let mut chunk = Chunk::narrowest(src.ty, dst.ty)?;
    if src.ty == dst.ty {
        loops = axes::merged([Axis { len: src.ty.block_bytes(), strides: [1, 1] }].into_iter().chain(loops));
    }
    if let [inner, outer @ ..] = &mut loops[..]
        && inner.strides == [chunk.src_bytes(), chunk.dst_bytes()]
    {
        let starts = [src.offset, dst.offset];
        let addresses = [0, 1].map(|side| outer.iter().fold(starts[side], |bits, axis| bits | axis.strides[side]));
        chunk = chunk.widened(inner.len, addresses);
        *inner = Axis { len: inner.len / chunk.len, strides: [chunk.src_bytes(), chunk.dst_bytes()] };
    }
    run(out, chunk, loops, [*src, *dst])
}

fn clash(a: &Tensor, b: &Tensor) -> bool {
    a.region != Region::Nowhere && a.overlaps(b)
}

/// `src`, or a copy of it if writing `dst` could change it.
pub fn detached(out: &mut Lowering, src: &Tensor, dst: &Tensor) -> Result<Tensor> {
    if !clash(src, dst) {
        return Ok(*src);
    }
    let spare = out.scratch(src.ty, src.ne);
    copy(out, src, &spare)?;
    Ok(spare)
}

/// Has `write` fill all of `dst`, by way of working memory if `dst` overlaps any of `inputs`.
pub fn staged<'a>(
    out: &mut Lowering,
    inputs: impl IntoIterator<Item = &'a Tensor>,
    dst: &Tensor,
    write: impl FnOnce(&mut Lowering, &Tensor) -> Result<()>,
) -> Result<()> {
    if !inputs.into_iter().any(|input| clash(input, dst)) {
        return write(out, dst);
    }
    let spare = out.scratch(dst.ty, dst.ne);
    write(out, &spare)?;
    copy(out, &spare, dst)
}

/// Runs the loops from the start of each of `ends`, in several dispatches if they are too many or too wide for one.
fn run(out: &mut Lowering, chunk: Chunk, mut loops: Vec<Axis>, ends: [Tensor; 2]) -> Result<()> {
    loops.retain(|axis| axis.len > 1);
    let far = loops.iter().position(|axis| axis.strides.iter().any(|&stride| u32::try_from(stride).is_err()));
    let surplus = (0..loops.len()).min_by_key(|&index| loops[index].len).filter(|_| loops.len() > DIMS);
    let long = loops.iter().position(|axis| axis.len > MAX_STEPS);
    let Some((index, step)) = far.or(surplus).map(|index| (index, 1)).or(long.map(|index| (index, MAX_STEPS))) else {
        return dispatch(out, chunk, &loops, ends);
    };
    let Axis { len, strides } = loops[index];
    require!(len.div_ceil(step) <= MAX_PIECES, "{len} steps with strides {strides:?} do not fit in 32 bits");
    for first in (0..len.div_ceil(step)).map(|piece| piece * step) {
        loops[index].len = step.min(len - first);
        let moved = [0, 1].map(|side| Tensor { offset: ends[side].offset + first * strides[side], ..ends[side] });
        run(out, chunk, loops.clone(), moved)?;
    }
    Ok(())
}

fn dispatch(out: &mut Lowering, chunk: Chunk, loops: &[Axis], ends: [Tensor; 2]) -> Result<()> {
    let sizes = [chunk.src_bytes(), chunk.dst_bytes()];
    let mut loops: [Axis; DIMS] =
        std::array::from_fn(|dim| loops.get(dim).copied().unwrap_or(Axis { len: 1, strides: [0; 2] }));
    let across =
        (1..DIMS).find(|&dim| loops[dim].strides[0] == sizes[0] && loops[dim].len >= MIN_TILE_FILL).filter(|_| {
            loops[0].strides[0] > sizes[0] && loops[0].len >= MIN_TILE_FILL && sizes[1] <= size_of::<u32>() as u64
        });
    if let Some(dim) = across {
        loops.swap(1, dim);
    }
    let shape = loops.map(|axis| axis.len);
    let [src, dst] = [0, 1].map(|side| {
        let extent = loops.iter().fold(sizes[side], |bytes, axis| bytes + (axis.len - 1) * axis.strides[side]);
        Tensor { offset: ends[side].offset, ..Tensor::packed(Type::I8, [extent, 1, 1, 1], ends[side].region) }
    });
    let launch = chunk
        .define(out.launch(if across.is_some() { "movement/transpose" } else { "movement/copy" }))
        .read_address("src", &src)
        .uvec4("src_strides", loops.map(|axis| axis.strides[0]))
        .write_address("dst", &dst)
        .uvec4("dst_strides", loops.map(|axis| axis.strides[1]))
        .traffic(shape.iter().product::<u64>() * (sizes[0] + sizes[1]));
    if across.is_none() {
        return out.push(launch.elements(shape));
    }
    let tiles = |side: u64| shape[0].div_ceil(side) * shape[1].div_ceil(side) * shape[2] * shape[3];
    // Large tiles keep more loads in flight, once there are enough of them for every core.
    let large = shape[0].min(shape[1]) > SMALL_TILE
        && tiles(LARGE_TILE) >= 2 * out.caps.cores
        && LARGE_TILE * (LARGE_TILE + 1) * size_of::<u32>() as u64 <= out.caps.max_shared_bytes;
    let side = if large { LARGE_TILE } else { SMALL_TILE };
    out.push(launch.define("TILE", side).uvec4("shape", shape).groups(tiles(side)))
}
