//! CONV_2D_DW: each channel convolved with a kernel of its own.

use super::window::Window;
use crate::error::Result;
use crate::expr::Expr;
use crate::graph::Node;
use crate::ops::{Lowering, ensure_shape, require_floats};

/// The pixels of one thread.
const STRIP: u64 = 4;

pub fn lower(node: &Node, epilogue: &Expr, out: &mut Lowering) -> Result<()> {
    let ([weights, image], dst) = (node.srcs()?, &node.dst);
    require_floats([weights, image, dst])?;
    let [.., channels, batches] = image.ne;
    let window = Window::of(node, 2, 2, image.ne, weights.ne)?;
    let [x, y, _] = window.0;
    ensure_shape("the kernel", weights, [x.taps, y.taps, 1, channels])?;
    ensure_shape("the result", dst, [x.output, y.output, channels, batches])?;

    // The kernels that networks use are unrolled.
    let unrolled =
        x.taps == y.taps && [3, 5, 7].contains(&x.taps) && [x.dilation, y.dilation] == [1, 1] && y.stride <= 2;
    let launch = out
        .launch("vision/depthwise")
        .workgroup(128)
        .define("STRIP", STRIP)
        .define("KERNEL_SIZE", if unrolled { x.taps } else { 0 })
        .define("STRIDE_Y", if unrolled { y.stride } else { 0 })
        .read("weights", weights)
        .read("image", image)
        .write("dst", dst)
        .epilogue(epilogue, dst.ne)
        .uint("channels_first", (dst.nb[2] < dst.nb[0]).into())
        .flops(window.depth(2).saturating_mul(dst.elements()));
    out.push(window.slide(launch).threads(x.output * y.output.div_ceil(STRIP) * channels * batches))
}
