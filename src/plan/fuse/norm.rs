//! A norm followed by MUL, which kernels can do to their input.

use super::flow::Flow;
use crate::op::Op;
use crate::ops::matmul::Norm;
use crate::quant::Type;
use crate::tensor::Tensor;

pub struct WeightedNorm {
    /// The norm and the MUL.
    pub members: [usize; 2],
    pub input: Tensor,
    pub norm: Norm,
}

/// Whether `operand` is one packed row of f32, as long as those of `input`.
pub fn is_one_row(operand: &Tensor, input: &Tensor) -> bool {
    operand.ty == Type::F32 && operand.ne == [input.ne[0], 1, 1, 1] && operand.is_packed()
}

/// The RMS_NORM and its MUL, which is node `index`.
pub fn ending_at(flow: &Flow, index: usize) -> Option<WeightedNorm> {
    of_kind(flow, index, Op::RmsNorm)
}

/// As [`ending_at`], for the norm whose op is `kind`.
pub fn of_kind(flow: &Flow, index: usize, kind: Op) -> Option<WeightedNorm> {
    let product = &flow.nodes[index];
    if product.op != Op::Mul || !flow.is_free(index) {
        return None;
    }
    let first = flow.previous(index, 0).filter(|&first| flow.nodes[first].op == kind)?;
    let (input, weight, shape) = (*flow.nodes[first].optional_src(0)?, *product.optional_src(1)?, product.dst.ne);
    let fits = input.ty.is_float() && input.ne == shape && flow.nodes[first].dst.ne == shape;
    let norm = Norm { eps: flow.nodes[first].float(0), weight };
    (fits && norm.eps >= 0.0 && is_one_row(&weight, &input)).then_some(WeightedNorm {
        members: [first, index],
        input,
        norm,
    })
}
