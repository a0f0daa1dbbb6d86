//! Copies between numbers and quantised blocks.

use super::chunk::is_number;
use super::copy::copy;
use crate::error::{Error, Result};
use crate::kernel::Launch;
use crate::ops::{Lowering, require_floats};
use crate::quant::{Encoder, Type};
use crate::tensor::Tensor;

/// Threads that share a unit in `movement/decode`.
const THREADS_PER_UNIT: u64 = 4;
/// Elements that each thread of `movement/encode` takes.
pub const FORMULA_ELEMENTS: u64 = 8;
/// `movement/fit` tries about twenty scales on each element.
const FIT_FLOPS_PER_ELEMENT: u64 = 400;

/// A copy between different types, at least one of them quantised.
pub fn convert(out: &mut Lowering, src: &Tensor, dst: &Tensor) -> Result<()> {
    let decodes = src.ty.is_quantised();
    let (blocks, numbers) = if decodes { (src, dst) } else { (dst, src) };
    require!(is_number(numbers.ty), "no kernel converts {} to {}", src.ty, dst.ty);
    if numbers.ty.is_float() && (numbers.ne == blocks.ne || numbers.is_packed()) {
        let numbers = if numbers.ne == blocks.ne { *numbers } else { numbers.reshaped(blocks.ne) };
        return if decodes { decode(out, src, None, &numbers) } else { encode(out, &numbers, None, dst) };
    }
    let packed = out.scratch(Type::F32, blocks.ne);
    copy(out, src, &packed)?;
    copy(out, &packed, dst)
}

/// Whether four neighbouring elements make one aligned load or store.
fn has_aligned_quads(tensor: &Tensor) -> bool {
    tensor.has_packed_rows() && tensor.row_alignment() >= tensor.ty.row_bytes(4)
}

/// Fills each row of `dst` from the row of `src` that `indexes` names, or from the same row.
pub fn decode(out: &mut Lowering, src: &Tensor, indexes: Option<&Tensor>, dst: &Tensor) -> Result<()> {
    require_floats([dst])?;
    let launch = out
        .launch("movement/decode")
        .define("QUADS", has_aligned_quads(dst))
        .define("THREADS_PER_UNIT", THREADS_PER_UNIT)
        .decoder("src", src)
        .read("src", src)
        .write("dst", dst)
        .optional("INDEXED", indexes, |launch, indexes| launch.read("indexes", indexes))
        .threads(dst.elements() / src.ty.decoder().unit_len * THREADS_PER_UNIT);
    out.push(launch.traffic(dst.bytes() + src.ty.row_bytes(dst.elements())))
}

/// What `movement/quantiser.glsl` needs, where a thread takes this many elements.
pub fn bind_format(launch: Launch, ty: Type, per_thread: u64) -> Launch {
    let launch = launch.define("FORMAT", ty.shader_name()).define("BLOCK_LEN", ty.block_len());
    launch.define("LANE_GROUP", ty.block_len() / per_thread)
}

/// Quantises each row of `src` into the row of `dst` that `indexes` names, or into the same row.
pub fn encode(out: &mut Lowering, src: &Tensor, indexes: Option<&Tensor>, dst: &Tensor) -> Result<()> {
    require_floats([src])?;
    let (shader, per_thread, flops_per_element) = match dst.ty.encoder() {
        Encoder::Formula => ("movement/encode", FORMULA_ELEMENTS, 0),
        Encoder::Search(part_len) => ("movement/fit", part_len, FIT_FLOPS_PER_ELEMENT),
        Encoder::Lacking => return Err(Error::Unsupported(format!("no kernel quantises to {}", dst.ty))),
    };
    let launch = bind_format(out.launch(shader), dst.ty, per_thread)
        .define("QUADS", has_aligned_quads(src))
        .read("src", src)
        .write("dst", dst)
        .optional("INDEXED", indexes, |launch, indexes| launch.read("indexes", indexes))
        .threads(src.elements() / per_thread);
    let flops = src.elements() * flops_per_element;
    out.push(launch.traffic(src.bytes() + dst.ty.row_bytes(src.elements())).flops(flops))
}
