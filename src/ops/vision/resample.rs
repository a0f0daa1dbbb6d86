//! UPSCALE: resizing to any shape, by the nearest element or with a filter.

use super::pad::remap;
use crate::error::{Error, Result};
use crate::graph::Node;
use crate::ops::{Lowering, require_floats};
use crate::tensor::DIMS;

const NEAREST: u32 = 0;
const BILINEAR: u32 = 1;
const BICUBIC: u32 = 2;
const ALIGN_CORNERS: u32 = 1 << 8;
const ANTIALIAS: u32 = 1 << 9;

/// The op is defined by f32 coordinates. Up to these lengths they tell pixels apart, in `vision/nearest.glsl` too.
const MAX_SOURCE_LEN: u64 = 1 << 22;
const MAX_RESULT_LEN: u64 = (1 << 24) - 1;

/// Rounds to the nearest.
pub fn to_f32(count: u64) -> f32 {
    count as f32
}

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let ([src], dst) = (node.srcs()?, &node.dst);
    require_floats([src, dst])?;
    ensure!(!src.is_empty(), "{src} has nothing to resize");
    require!(
        src.ne.iter().all(|&len| len <= MAX_SOURCE_LEN) && dst.ne.iter().all(|&len| len <= MAX_RESULT_LEN),
        "a dimension can be at most {MAX_SOURCE_LEN} long before resizing, and {MAX_RESULT_LEN} after"
    );
    let align_corners = node.params[0] & ALIGN_CORNERS != 0;
    let filter = match node.params[0] & !ALIGN_CORNERS {
        NEAREST => None,
        BILINEAR => Some("BILINEAR"),
        BICUBIC => Some("BICUBIC"),
        mode if mode == BILINEAR | ANTIALIAS => Some("ANTIALIASED"),
        mode => return Err(Error::Unsupported(format!("scaling mode {mode:#x} has no known meaning"))),
    };
    let scales: [f32; DIMS] = std::array::from_fn(|dim| {
        let corners = u64::from(align_corners && dim < 2 && src.ne[dim] > 1 && dst.ne[dim] > 1);
        to_f32(dst.ne[dim] - corners) / to_f32(src.ne[dim] - corners)
    });
    let launch = out
        .launch(if filter.is_some() { "vision/interpolate" } else { "vision/nearest" })
        .uvec4("scales", scales.map(|scale| scale.to_bits().into()))
        .uvec4("inverse_scales", scales.map(|scale| scale.recip().to_bits().into()));
    match filter {
        None => remap(launch, src, dst, out),
        Some(filter) => {
            let launch = launch.define("FILTER", filter).float("centre", if align_corners { 0.0 } else { 0.5 });
            out.push(launch.read("src", src).write("dst", dst).elements(dst.ne))
        }
    }
}
