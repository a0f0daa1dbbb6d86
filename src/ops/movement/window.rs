//! SET and ACC: the first source, with the second put into or added to a window of it.

use super::copy::{copy, detached};
use crate::error::Result;
use crate::graph::Node;
use crate::op::Op;
use crate::ops::{Lowering, ensure_shape, require_floats, require_type};
use crate::quant::Type;
use crate::tensor::{DIMS, Region, Tensor};

pub fn lower(node: &Node, out: &mut Lowering) -> Result<()> {
    let [base, patch] = node.srcs()?;
    let (dst, adds) = (&node.dst, node.op == Op::Acc);
    require_type(dst.ty, [base, patch])?;
    if adds {
        require_floats([dst])?;
    }
    ensure_shape("the result", dst, base.ne)?;

    // The parameters place the window as if the result were packed.
    let nb = [dst.ty.block_bytes(), node.count(0)?, node.count(1)?, node.count(2)?];
    let window = Tensor { ty: dst.ty, ne: patch.ne, nb, region: Region::Nowhere, offset: node.count(3)? };
    window.validate()?;
    ensure!(
        window.is_empty() || window.span().bytes.end <= dst.bytes(),
        "a window of {patch} with strides {nb:?} at offset {} reaches outside {dst}",
        window.offset
    );
    let patch = &detached(out, patch, dst)?;
    if dst.is_packed() {
        return fill(out, adds, base, patch, &window, dst);
    }
    let packed = out.scratch(dst.ty, dst.ne);
    fill(out, adds, base, patch, &window, &packed)?;
    copy(out, &packed, dst)
}

/// Whether each stride clears all that the smaller dimensions span, so that an address gives the indexes by division.
fn is_nested(window: &Tensor) -> bool {
    let mut spanned = window.nb[0];
    (0..DIMS).filter(|&dim| window.ne[dim] > 1).all(|dim| {
        let clears = window.nb[dim] >= spanned;
        spanned += (window.ne[dim] - 1) * window.nb[dim];
        clears
    })
}

fn fill(out: &mut Lowering, adds: bool, base: &Tensor, patch: &Tensor, window: &Tensor, dst: &Tensor) -> Result<()> {
    let one_pass = matches!(dst.ty, Type::F32 | Type::I32) && base.is_packed() && !base.overlaps(dst);
    if one_pass && !patch.is_empty() && is_nested(window) && u32::try_from(dst.bytes()).is_ok() {
        let size = dst.ty.block_bytes();
        let steps = std::array::from_fn(|dim| if window.ne[dim] > 1 { window.nb[dim] / size } else { dst.elements() });
        let launch = out
            .launch("movement/window")
            .define("ADDS", adds)
            .read_address("base", base)
            .read("piece", patch)
            .write_address("dst", dst)
            .uvec4("window_steps", steps)
            .uint("window_start", window.offset / size);
        return out.push(launch.threads(dst.elements()));
    }
    copy(out, base, dst)?;
    if patch.is_empty() {
        return Ok(());
    }
    let window = &Tensor { region: dst.region, offset: dst.offset + window.offset, ..*window };
    if !adds {
        return copy(out, patch, window);
    }
    out.push(out.launch("movement/accumulate").read("piece", patch).write("dst", window).elements(patch.ne))
}
