//! Copies between numbers and quantised blocks.

use super::chunk::is_number;
use super::copy::copy;
use crate::error::Result;
use crate::kernel::sources::unit_len;
use crate::ops::{Lowering, require_floats};
use crate::quant::Type;
use crate::tensor::Tensor;

/// Threads that share a unit in `movement/decode`.
const THREADS_PER_UNIT: u64 = 4;
/// Elements that a thread of `movement/encode` takes.
const ENCODED_PER_THREAD: u64 = 8;

/// The formats whose blocks follow from their elements by a formula. The others are found by a search, offline.
const ENCODABLE: &[Type] = &[
    Type::Q1_0,
    Type::Q2_0,
    Type::Q4_0,
    Type::Q4_1,
    Type::Q5_0,
    Type::Q5_1,
    Type::Q8_0,
    Type::IQ4_NL,
    Type::MXFP4,
    Type::NVFP4,
    Type::TQ1_0,
    Type::TQ2_0,
];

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
        .threads(dst.elements() / unit_len(src.ty) * THREADS_PER_UNIT);
    out.push(launch.traffic(dst.bytes() + src.ty.row_bytes(dst.elements())))
}

/// Quantises each row of `src` into the row of `dst` that `indexes` names, or into the same row.
pub fn encode(out: &mut Lowering, src: &Tensor, indexes: Option<&Tensor>, dst: &Tensor) -> Result<()> {
    require_floats([src])?;
    require!(ENCODABLE.contains(&dst.ty), "no kernel quantises to {}", dst.ty);
    let launch = out
        .launch("movement/encode")
        .define("QUADS", has_aligned_quads(src))
        .define("FORMAT", dst.ty.shader_name())
        .define("TEAM", dst.ty.block_len() / ENCODED_PER_THREAD)
        .read("src", src)
        .write("dst", dst)
        .optional("INDEXED", indexes, |launch, indexes| launch.read("indexes", indexes))
        .threads(src.elements() / ENCODED_PER_THREAD);
    out.push(launch.traffic(src.bytes() + dst.ty.row_bytes(src.elements())))
}
