//! Launches `rope/transform.comp`: a Hadamard transform with the rotation before it and the cache write after it.

use super::Lowering;
use super::movement::{FORMULA_ELEMENTS, bind_format};
use super::rope::Rotation;
use crate::caps::Caps;
use crate::error::Result;
use crate::kernel::Launch;
use crate::quant::{Encoder, Type};
use crate::tensor::Tensor;

/// Of the types that attention reads. Their encoders need nothing but the values in a thread.
const CACHE_BLOCK: u64 = 32;
/// The shader counts the bits of no more.
const MAX_HEAD_SIZE: u64 = 1024;

#[derive(Clone)]
pub struct HeadTransform {
    /// Head size, heads and tokens.
    pub input: Tensor,
    /// Of `input`, without an epilogue.
    pub rotation: Option<Rotation>,
    pub transform_len: u64,
    pub dst: Tensor,
    /// Where along the result's dimension 2 each token goes.
    pub row_list: Option<Tensor>,
}

impl HeadTransform {
    /// Whether the kernel can do it, with its result apart from all that it reads.
    pub fn fits(&self, caps: &Caps) -> bool {
        let ([len, .., batches], ty) = (self.input.ne, self.dst.ty);
        let angles = self.rotation.iter().flat_map(|rotation| rotation.node.inputs().skip(1));
        let weights = self.rotation.iter().filter_map(|rotation| Some(&rotation.norm.as_ref()?.weight));
        let encodes = ty.block_len() == CACHE_BLOCK && ty.encoder() == Encoder::Formula;
        len.is_power_of_two()
            && (self.transform_len.max(ty.block_len())..=MAX_HEAD_SIZE.min(2 * caps.max_workgroup)).contains(&len)
            && batches == 1
            && self.input.ty == Type::F32
            && (ty.is_float() || encodes && self.row_list.is_some())
            && !angles.chain(weights).chain(&self.row_list).chain([&self.input]).any(|read| read.overlaps(&self.dst))
    }

    pub fn lower(&self, out: &mut Lowering) -> Result<()> {
        let (input, ty) = (&self.input, self.dst.ty);
        let angles = self.rotation.as_ref().map(Rotation::angles).transpose()?;
        let launch = out
            .launch("rope/transform")
            .workgroup(input.ne[0] / 2)
            .define("TRANSFORM_LEN", self.transform_len)
            .read("src", input)
            .write("dst", &self.dst)
            .optional("ROTATES", angles, |launch, angles| angles(launch))
            .optional("NORM", self.rotation.as_ref().and_then(|rotation| rotation.norm), Launch::norm)
            .optional("ROW_LIST", self.row_list, |launch, list| launch.read("row_list", &list))
            .optional("QUANTISES", ty.is_quantised().then_some(ty), |launch, ty| {
                bind_format(launch, ty, FORMULA_ELEMENTS)
            });
        out.push(launch.threads(input.elements() / 2).traffic(2 * input.bytes()))
    }
}
