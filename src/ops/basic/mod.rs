//! Element-wise arithmetic, norms and reductions.

mod binary;
pub mod layout;
mod matrix;
mod norm;
pub mod pattern;
pub mod rows;
mod soft_max;
pub mod sum;
#[cfg(test)]
mod tests;
pub mod unary;

use super::Entry;
use crate::op::Op;

pub const OPS: &[Entry] = &[
    Entry::new(Op::Add, 2, 0, binary::lower),
    Entry::new(Op::Add1, 2, 0, binary::lower),
    Entry::new(Op::Sub, 2, 0, binary::lower),
    Entry::new(Op::Mul, 2, 0, binary::lower),
    Entry::new(Op::Div, 2, 0, binary::lower),
    Entry::new(Op::Abs, 1, 0, unary::lower),
    Entry::new(Op::Sgn, 1, 0, unary::lower),
    Entry::new(Op::Neg, 1, 0, unary::lower),
    Entry::new(Op::Step, 1, 0, unary::lower),
    Entry::new(Op::Tanh, 1, 0, unary::lower),
    Entry::new(Op::Elu, 1, 0, unary::lower),
    Entry::new(Op::Relu, 1, 0, unary::lower),
    Entry::new(Op::Sigmoid, 1, 0, unary::lower),
    Entry::new(Op::Gelu, 1, 0, unary::lower),
    Entry::new(Op::GeluQuick, 1, 0, unary::lower),
    Entry::new(Op::GeluErf, 1, 0, unary::lower),
    Entry::new(Op::Silu, 1, 0, unary::lower),
    Entry::new(Op::Hardswish, 1, 0, unary::lower),
    Entry::new(Op::Hardsigmoid, 1, 0, unary::lower),
    Entry::new(Op::Exp, 1, 0, unary::lower),
    Entry::new(Op::Expm1, 1, 0, unary::lower),
    Entry::new(Op::Softplus, 1, 0, unary::lower),
    Entry::new(Op::Floor, 1, 0, unary::lower),
    Entry::new(Op::Ceil, 1, 0, unary::lower),
    Entry::new(Op::Round, 1, 0, unary::lower),
    Entry::new(Op::Trunc, 1, 0, unary::lower),
    Entry::new(Op::Sqr, 1, 0, unary::lower),
    Entry::new(Op::Sqrt, 1, 0, unary::lower),
    Entry::new(Op::Log, 1, 0, unary::lower),
    Entry::new(Op::Sin, 1, 0, unary::lower),
    Entry::new(Op::Cos, 1, 0, unary::lower),
    Entry::new(Op::Xielu, 1, 5, unary::lower),
    Entry::new(Op::LeakyRelu, 1, 1, unary::lower),
    Entry::new(Op::Scale, 1, 2, unary::lower),
    Entry::new(Op::Clamp, 1, 2, unary::lower),
    Entry::new(Op::Reglu, 2, 2, unary::glu),
    Entry::new(Op::Geglu, 2, 2, unary::glu),
    Entry::new(Op::GegluErf, 2, 2, unary::glu),
    Entry::new(Op::GegluQuick, 2, 2, unary::glu),
    Entry::new(Op::Swiglu, 2, 2, unary::glu),
    Entry::new(Op::SwigluOai, 2, 4, unary::glu),
    Entry::new(Op::SwigluClamp, 2, 4, unary::glu),
    Entry::new(Op::RmsNorm, 1, 1, norm::lower),
    Entry::new(Op::L2Norm, 1, 1, norm::lower),
    Entry::new(Op::Norm, 1, 1, norm::lower),
    Entry::new(Op::GroupNorm, 1, 2, norm::group),
    Entry::new(Op::SoftMax, 3, 2, soft_max::lower),
    Entry::new(Op::SumRows, 1, 0, sum::of_rows),
    Entry::new(Op::Mean, 1, 0, sum::of_rows),
    Entry::new(Op::Sum, 1, 0, sum::of_all),
    Entry::new(Op::Cumsum, 1, 0, sum::running),
    Entry::new(Op::CountEqual, 2, 0, sum::count_equal),
    Entry::new(Op::AddId, 3, 0, binary::add_id),
    Entry::new(Op::Fill, 1, 1, pattern::lower_fill),
    Entry::new(Op::Arange, 0, 3, pattern::arange),
    Entry::new(Op::Tri, 1, 1, pattern::triangle),
    Entry::new(Op::Diag, 1, 0, pattern::diagonal),
    Entry::new(Op::DiagMaskInf, 1, 1, pattern::causal_mask),
    Entry::new(Op::DiagMaskZero, 1, 1, pattern::causal_mask),
    Entry::new(Op::OutProd, 2, 0, matrix::outer_product),
    Entry::new(Op::SolveTri, 2, 0, matrix::solve_triangle),
];
