//! IM2COL and IM2COL_3D, which write an image's patches out, and IM2COL_BACK and COL2IM_1D, which add them up again.

use super::patches::{Patches, Volume};
use super::window::{Window, positive, require_index};
use crate::error::Result;
use crate::graph::Node;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::tensor::Tensor;

/// The widest store.
const CHUNK_BYTES: u64 = 16;

/// The piece of each patch that one workgroup writes.
const TILE_BYTES: u64 = 256;

/// The patches that `node` takes from `image`, and `matrix`, which must have their shape, as [tap, x, y, batch].
fn planar_patches(node: &Node, kernel: &Tensor, image: &Tensor, matrix: &Tensor) -> Result<(Patches, Tensor)> {
    require_floats([image, matrix])?;
    let (axes, image, matrix) = match node.int(6) {
        0 => {
            ensure!(image.ne[3] == 1, "the signal {image} has four dimensions");
            (1, image.permuted([0, 3, 1, 2]), matrix.permuted([0, 1, 3, 2]))
        }
        flag => {
            ensure!(flag == 1, "the flag for two dimensions is {flag}");
            (2, *image, *matrix)
        }
    };
    let [.., channels, batches] = image.ne;
    ensure!(kernel.ne[axes] == channels, "the kernel {kernel} does not have the image's {channels} channels");
    let window = Window::of(node, axes, 2, image.ne, kernel.ne)?;
    let [x, y, _] = window.0;
    ensure_shape("the matrix of patches", &matrix, [window.depth(channels), x.output, y.output, batches])?;
    Ok((Patches { image: Volume::planar(&image), window, channels, batches }, matrix))
}

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let [kernel, image] = node.srcs()?;
    let (patches, matrix) = planar_patches(node, kernel, image, &node.dst)?;
    write_out(&patches, &Volume::channels_first(&matrix, 1), out)
}

pub fn lower_3d(node: &Node, out: &mut Lowering) -> Result<()> {
    let [kernel, image] = node.srcs()?;
    require_floats([image, &node.dst])?;
    let channels = positive(node, 9, "the number of channels")?;
    let batches = image.ne[3] / channels;
    let window = Window::of(node, 3, 3, image.ne, kernel.ne)?;
    let [x, y, z] = window.0.map(|axis| axis.output);
    ensure_shape("the result", &node.dst, [window.depth(channels), x, y, z.saturating_mul(batches)])?;
    let patches = Patches { image: Volume::solid(image, channels), window, channels, batches };
    write_out(&patches, &Volume::channels_first(&node.dst, z), out)
}

fn write_out(patches: &Patches, result: &Volume, out: &mut Lowering) -> Result<()> {
    let matrix = &result.tensor;
    let roomy = out.caps.max_workgroup >= 256 && out.caps.max_shared_bytes >= 32 << 10;
    let (workgroup, tile_pixels) = if roomy { (256, 64) } else { (128, 32) };
    let tile_taps = TILE_BYTES / matrix.ty.block_bytes();
    let whole_chunks = matrix.has_packed_rows()
        && matrix.row_alignment() == CHUNK_BYTES
        && matrix.ty.row_bytes(matrix.ne[0]).is_multiple_of(CHUNK_BYTES);
    let launch = out
        .launch("vision/im2col")
        .workgroup(workgroup)
        .define("TILE_PIXELS", tile_pixels)
        .define("TILE_TAPS", tile_taps)
        .define("WHOLE_CHUNKS", whole_chunks);
    let launch = result.write(patches.read(launch)?);
    out.push(launch.groups(patches.pixels().div_ceil(tile_pixels) * patches.depth().div_ceil(tile_taps)))
}

pub fn lower_back(node: &Node, out: &mut Lowering) -> Result<()> {
    let [gradients, kernel] = node.srcs()?;
    let (Patches { image, window, .. }, matrix) = planar_patches(node, kernel, &node.dst, gradients)?;
    let launch = window.slide(out.launch("vision/im2col_back")).uvec4("window", window.each(|axis| axis.taps, 0));
    out.push(launch.read("patches", &matrix).write("dst", &image.tensor).elements(image.tensor.ne))
}

pub fn lower_col2im(node: &Node, out: &mut Lowering) -> Result<()> {
    const WORKGROUP: u64 = 128;
    /// Samples that neighbouring threads take.
    const RUN: u64 = 8;
    /// Samples of one thread.
    const SAMPLES: u64 = 4;

    let [src] = node.srcs()?;
    require_floats([src, &node.dst])?;
    let stride = positive(node, 0, "the stride")?;
    let channels = positive(node, 1, "the number of channels")?;
    let crop = node.count(2)?;
    let (taps, columns) = (src.ne[0] / channels, src.ne[1]);
    ensure!(!src.is_empty(), "there are no columns in {src}");
    ensure_shape("the matrix of columns", src, [taps * channels, columns, 1, 1])?;
    require_index("the length before cropping", columns.saturating_mul(stride).saturating_add(taps))?;
    let length = ((columns - 1) * stride + taps).saturating_sub(2 * crop);
    ensure_shape("the result", &node.dst, [length, channels, 1, 1])?;

    let channel_lanes = channels.next_power_of_two().min(WORKGROUP / RUN);
    let launch = out
        .launch("vision/col2im")
        .workgroup(WORKGROUP)
        .define("RUN", RUN)
        .define("SAMPLES", SAMPLES)
        .read("src", src)
        .write("dst", &node.dst)
        .uint("taps", taps)
        .uint("stride", stride)
        .uint("crop", crop)
        .uint("channel_bits", channel_lanes.ilog2().into());
    out.push(launch.groups(channels.div_ceil(channel_lanes) * length.div_ceil(WORKGROUP / channel_lanes * SAMPLES)))
}
