//! POOL_1D, POOL_2D and POOL_2D_BACK.

use super::window::{Axis, Window, positive};
use crate::error::{Error, Result};
use crate::graph::Node;
use crate::kernel::Launch;
use crate::narrow;
use crate::ops::{Lowering, ensure_shape, require_floats};
use crate::tensor::Tensor;

const WORKGROUP: u64 = 256;

/// The loads that a thread has in flight.
const BURST: u64 = 8;

/// The window of a node whose parameters are the kind, and then `axes` sizes, strides and paddings.
fn window_of(node: &Node, axes: usize, image: &Tensor, pooled: &Tensor) -> Result<Window> {
    require_floats([image, pooled])?;
    let mut window = [Axis::FLAT; 3];
    let mut shape = image.ne;
    for dim in 0..axes {
        let (taps, stride) = (positive(node, 1 + dim, "a window size")?, positive(node, 1 + axes + dim, "a stride")?);
        let padding = node.int(1 + 2 * axes + dim);
        window[dim] = Axis::new(image.ne[dim], taps, stride, padding, 1)?;
        // ggml sizes the result of POOL_2D with a padding that may have a fraction, and records only the whole part.
        let most = Axis::new(image.ne[dim] + u64::from(axes == 2), taps, stride, padding, 1)?.output;
        shape[dim] = pooled.ne[dim].clamp(window[dim].output, most);
    }
    ensure_shape("the pooled image", pooled, shape)?;
    Ok(Window(window))
}

fn is_average(node: &Node) -> Result<bool> {
    match node.int(0) {
        0 => Ok(false),
        1 => Ok(true),
        kind => Err(Error::Unsupported(format!("pooling of kind {kind} has no known meaning"))),
    }
}

fn start(shader: &'static str, node: &Node, window: &Window, out: &Lowering) -> Result<Launch> {
    let launch = out.launch(shader).define("AVERAGE", is_average(node)?);
    Ok(window.slide(launch).uvec4("window", window.each(|axis| axis.taps, 0)))
}

fn lower(node: &Node, axes: usize, out: &mut Lowering) -> Result<()> {
    let [src] = node.srcs()?;
    let window = window_of(node, axes, src, &node.dst)?;
    let workgroup = WORKGROUP.min(out.caps.max_workgroup);
    let lanes = window.0[0].taps.div_ceil(BURST).next_power_of_two().min(workgroup);
    let results = node.dst.elements();
    narrow::to_u32("the number of windows", results.next_multiple_of(workgroup))?;
    let launch = start("vision/pool", node, &window, out)?
        .workgroup(workgroup)
        .define("BURST", BURST)
        .read("src", src)
        .write("dst", &node.dst)
        .uint("lane_bits", lanes.ilog2().into())
        // An average in one dimension leaves the padding out.
        .uint("counts_padding", (axes == 2).into());
    out.push(launch.groups(results.div_ceil(workgroup / lanes)))
}

pub fn lower_1d(node: &Node, out: &mut Lowering) -> Result<()> {
    lower(node, 1, out)
}

pub fn lower_2d(node: &Node, out: &mut Lowering) -> Result<()> {
    lower(node, 2, out)
}

pub fn lower_back(node: &Node, out: &mut Lowering) -> Result<()> {
    let [gradients, image] = node.srcs()?;
    require_floats([&node.dst])?;
    ensure_shape("the result", &node.dst, image.ne)?;
    let window = window_of(node, 2, image, gradients)?;
    let launch = start("vision/pool_back", node, &window, out)?.read("gradients", gradients).read("image", image);
    out.push(launch.write("dst", &node.dst).elements(image.ne))
}
