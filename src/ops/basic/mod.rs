//! Element-wise arithmetic, norms and reductions.

pub mod add_id;
mod band;
pub mod elementwise;
pub mod fill;
pub mod layout;
mod matrix;
pub mod norm;
pub mod rows;
pub mod soft_max;
pub mod sum;
#[cfg(test)]
mod tests;

use super::{Anchor, Entry};
use crate::expr::MAX_OPERANDS;
use crate::op::Op;

pub const OPS: &[Entry] = &[
    Entry::new(Op::Add, 2, 0, elementwise::lower).in_place_on(2),
    Entry::new(Op::Add1, 2, 0, elementwise::lower).in_place_on(2),
    Entry::new(Op::Sub, 2, 0, elementwise::lower).in_place_on(2),
    Entry::new(Op::Mul, 2, 0, elementwise::lower).in_place_on(2),
    Entry::new(Op::Div, 2, 0, elementwise::lower).in_place_on(2),
    Entry::new(Op::Abs, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Sgn, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Neg, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Step, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Tanh, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Elu, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Relu, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Sigmoid, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Gelu, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::GeluQuick, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::GeluErf, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Silu, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Hardswish, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Hardsigmoid, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Exp, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Expm1, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Softplus, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Floor, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Ceil, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Round, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Trunc, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Sqr, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Sqrt, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Log, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Sin, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Cos, 1, 0, elementwise::lower).in_place_on(1),
    Entry::new(Op::Xielu, 1, 5, elementwise::lower).in_place_on(1),
    Entry::new(Op::LeakyRelu, 1, 1, elementwise::lower).in_place_on(1),
    Entry::new(Op::Scale, 1, 2, elementwise::lower).in_place_on(1),
    Entry::new(Op::Clamp, 1, 2, elementwise::lower).in_place_on(1),
    Entry::new(Op::Reglu, 2, 2, elementwise::lower).in_place_on(2),
    Entry::new(Op::Geglu, 2, 2, elementwise::lower).in_place_on(2),
    Entry::new(Op::GegluErf, 2, 2, elementwise::lower).in_place_on(2),
    Entry::new(Op::GegluQuick, 2, 2, elementwise::lower).in_place_on(2),
    Entry::new(Op::Swiglu, 2, 2, elementwise::lower).in_place_on(2),
    Entry::new(Op::SwigluOai, 2, 4, elementwise::lower).in_place_on(2),
    Entry::new(Op::SwigluClamp, 2, 4, elementwise::lower).in_place_on(2),
    Entry::anchored(Op::RmsNorm, 1, 1, Anchor::new(norm::lower, MAX_OPERANDS)).in_place_on(1),
    Entry::anchored(Op::L2Norm, 1, 1, Anchor::new(norm::lower, MAX_OPERANDS)).in_place_on(1),
    Entry::anchored(Op::Norm, 1, 1, Anchor::new(norm::lower, MAX_OPERANDS)).in_place_on(1),
    Entry::anchored(Op::GroupNorm, 1, 2, norm::GROUP).in_place_on(1),
    Entry::anchored(Op::SoftMax, 3, 2, Anchor::new(soft_max::lower, MAX_OPERANDS)).in_place_on(2),
    Entry::new(Op::SumRows, 1, 0, sum::of_rows).in_place_on(0),
    Entry::new(Op::Mean, 1, 0, sum::of_rows).in_place_on(0),
    Entry::new(Op::Sum, 1, 0, sum::of_all).in_place_on(0),
    Entry::new(Op::Cumsum, 1, 0, sum::running).in_place_on(1),
    Entry::new(Op::CountEqual, 2, 0, sum::count_equal).in_place_on(0),
    Entry::new(Op::AddId, 3, 0, add_id::lower).in_place_on(1),
    Entry::new(Op::Fill, 1, 1, fill::lower).updating(),
    Entry::new(Op::Arange, 0, 3, fill::arange),
    Entry::new(Op::Tri, 1, 1, band::triangle).in_place_on(1),
    Entry::new(Op::Diag, 1, 0, band::diagonal).in_place_on(0),
    Entry::new(Op::DiagMaskInf, 1, 1, band::causal_mask).in_place_on(1),
    Entry::new(Op::DiagMaskZero, 1, 1, band::causal_mask).in_place_on(1),
    Entry::new(Op::OutProd, 2, 0, matrix::outer_product).in_place_on(0),
    Entry::new(Op::SolveTri, 2, 0, matrix::solve_triangle).in_place_on(0),
];
