//! CONCAT and REPEAT: results that are whole tensors side by side.

use super::chunk::Chunk;
use super::copy::{copy, staged};
use crate::error::Result;
use crate::graph::Node;
use crate::ops::{Lowering, ensure_shape, require_type};
use crate::tensor::{DIMS, Tensor};

/// From this size, a source whose rows have gaps gains more from a copy of its own than the extra barrier costs.
const OWN_COPY_BYTES: u64 = 1 << 20;

pub fn concat(node: &Node, out: &mut Lowering) -> Result<()> {
    let [a, b] = node.srcs()?;
    require_type(node.dst.ty, [a, b])?;
    let dim = usize::try_from(node.int(0)).unwrap_or(DIMS);
    ensure!(dim < DIMS, "there is no dimension {}", node.int(0));
    let along = |len| std::array::from_fn(|other| if other == dim { len } else { a.ne[other] });
    ensure_shape("the second source", b, along(b.ne[dim]))?;
    ensure_shape("the result", &node.dst, along(a.ne[dim] + b.ne[dim]))?;
    let parts = |dst: &Tensor| [0..a.ne[dim], a.ne[dim]..dst.ne[dim]].map(|part| dst.sliced(dim, part));
    let [first, second] = parts(&node.dst);
    if a.is_same_view(&first) && b.is_same_view(&second) {
        return Ok(());
    }

    staged(out, [a, b], &node.dst, |out, dst| {
        let apart = |src: &Tensor| src.is_empty() || !src.has_packed_rows() && src.bytes() >= OWN_COPY_BYTES;
        if let Some(chunk) = Chunk::for_rows(&[a, b], dst).ok().filter(|_| !apart(a) && !apart(b)) {
            let start = std::array::from_fn(|other| if other == dim { chunk.shape(a)[dim] } else { 0 });
            let launch = chunk
                .bind(out.launch("movement/concat"), a, dst)
                .read_address("second", b)
                .uvec4("second_strides", chunk.strides(b))
                .uvec4("second_start", start);
            // Plain copies cut up what is too wide for one dispatch.
            if out.push(launch.elements(chunk.shape(dst))).is_ok() {
                return Ok(());
            }
        }
        let [first, second] = parts(dst);
        copy(out, a, &first)?;
        if b.is_empty() { Ok(()) } else { copy(out, b, &second) }
    })
}

pub fn repeat(node: &Node, out: &mut Lowering) -> Result<()> {
    let src = node.src(0)?;
    require_type(node.dst.ty, [src])?;
    ensure!(src.repeats_to(node.dst.ne), "{src} does not repeat to the shape of {}", node.dst);
    staged(out, [src], &node.dst, |out, dst| {
        let chunk = Chunk::for_rows(&[src], dst)?;
        let launch = chunk.bind(out.launch("movement/repeat"), src, dst).uvec4("src_shape", chunk.shape(src));
        out.push(launch.elements(chunk.shape(dst)))
    })
}
