//! RMS_NORM followed by MUL, which kernels can do to their input.

use super::flow::Flow;
use crate::op::Op;
use crate::ops::product::Norm;
use crate::quant::Type;
use crate::tensor::Tensor;

pub struct WeightedNorm {
    /// The RMS_NORM and the MUL.
    pub members: [usize; 2],
    pub input: Tensor,
    pub norm: Norm,
}

/// The pair whose MUL is node `index`.
pub fn ending_at(flow: &Flow, index: usize) -> Option<WeightedNorm> {
    let product = &flow.nodes[index];
    if product.op != Op::Mul || !flow.is_free(index) {
        return None;
    }
    let first = flow.previous(index, 0).filter(|&first| flow.nodes[first].op == Op::RmsNorm)?;
    let (input, weight, shape) = (*flow.nodes[first].optional_src(0)?, *product.optional_src(1)?, product.dst.ne);
    let fits = input.ty.is_float() && input.ne == shape && flow.nodes[first].dst.ne == shape;
    let is_one_row = weight.ty == Type::F32 && weight.ne == [shape[0], 1, 1, 1] && weight.is_packed();
    let norm = Norm { eps: flow.nodes[first].float(0), weight };
    (fits && is_one_row).then_some(WeightedNorm { members: [first, index], input, norm })
}
