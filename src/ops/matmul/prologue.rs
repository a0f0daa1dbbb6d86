//! A layer norm or a soft-max that the mat-vec does to its input: the host's side of `matmul/prologue.glsl`.

use super::{Matmul, Norm};
use crate::kernel::Launch;
use crate::op::Op;
use crate::tensor::Tensor;

/// Each workgroup repeats a row's work. With more rows than this, that costs more than a dispatch saves.
const MAX_ROWS: u64 = 128;

#[derive(Clone, Copy, Debug)]
pub enum Prologue {
    /// NORM and MUL, then ADD of `bias`, a packed row of f32.
    LayerNorm { norm: Norm, bias: Tensor },
    /// SOFT_MAX without slopes or sinks.
    SoftMax { scale: f32, mask: Option<Tensor> },
}

impl Prologue {
    pub fn operands(&self) -> impl Iterator<Item = Tensor> {
        match *self {
            Self::LayerNorm { norm, bias } => [Some(norm.weight), Some(bias)],
            Self::SoftMax { mask, .. } => [mask, None],
        }
        .into_iter()
        .flatten()
    }

    pub(super) fn bind(self, launch: Launch) -> Launch {
        match self {
            Self::LayerNorm { norm, bias } => Norm::bind(launch, norm)
                .define("PROLOGUE", Op::Norm)
                .define("WIDE_OPERANDS", self.operands().all(|row| super::is_whole_quads(&row)))
                .read_address("norm_bias", &bias),
            Self::SoftMax { scale, mask } => launch.define("PROLOGUE", Op::SoftMax).float("scale", scale).optional(
                "HAS_MASK",
                mask,
                |launch, mask| launch.read("mask", &mask),
            ),
        }
    }
}

/// Whether each matrix meets one column at a time, and so no other kernel would do better.
pub(super) fn suits(matmul: &Matmul) -> bool {
    let Matmul { weights, dst, ids, .. } = matmul;
    let has_batches_as_columns = weights.rows() == weights.ne[1] && dst.rows() > 1;
    ids.is_none() && matmul.input.norm.is_none() && dst.ne[1] == 1 && dst.rows() <= MAX_ROWS && !has_batches_as_columns
}
