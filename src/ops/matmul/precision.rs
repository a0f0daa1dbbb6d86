//! How far a matmul's operands may be rounded.

use crate::graph::Node;
use crate::quant::Type;
use crate::tensor::Tensor;

/// The parameters that name the coarsest form that the sums and the input may take. Zero leaves it to us.
const SUMS_WORD: usize = 0;
const COARSEST_WORD: usize = 3;
const PRECISION_F32: u32 = 10;
const PRECISION_BF16: u32 = 15;
const PRECISION_F16: u32 = 20;
const PRECISION_Q8: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Precision(u32);

impl Precision {
    pub const DEFAULT: Self = Self(0);
    pub const F16: Self = Self(PRECISION_F16);
    pub const F32: Self = Self(PRECISION_F32);

    /// The first parameter words of a node that asks for this.
    pub fn words(self) -> [u32; COARSEST_WORD + 1] {
        std::array::from_fn(|word| if word == COARSEST_WORD { self.0 } else { 0 })
    }

    /// Sums are always f32, so whoever asks for that wants the operands left alone too. So does whoever stores weights
    /// as f32. Two computed tensors, as in a diffusion model's attention, may round to f16's 11 bits.
    pub fn of(node: &Node, weights: &Tensor) -> Self {
        let is_exact = node.params[SUMS_WORD] == PRECISION_F32 || weights.ty == Type::F32 && !node.reads_only_results;
        Self(if is_exact { PRECISION_F32 } else { node.params[COARSEST_WORD] })
    }

    pub fn allows_q8(self) -> bool {
        self.0 == 0 || self.0 >= PRECISION_Q8
    }

    /// Scaled f16 has the range of bf16, and more precision.
    pub fn allows_f16(self) -> bool {
        self.0 == 0 || self.0 >= PRECISION_BF16
    }
}
