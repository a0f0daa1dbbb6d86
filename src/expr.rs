//! The one form of everything that is fused around a kernel: a small graph of element-wise and row-wise ops.
//!
//! As an epilogue it turns a kernel's own result into what is stored. As a prologue it turns a kernel's input into what
//! the kernel works on. Its terms are part of the kernel's key, and are printed as GLSL; its numbers stay arguments.

use smallvec::SmallVec;

use crate::graph::Node;
use crate::op::{Form, Op};
use crate::quant::Type;
use crate::tensor::{DIMS, Tensor};

/// Shaders hold the operands in a vector, or in the columns of a matrix.
pub const MAX_OPERANDS: usize = 4;
pub const MAX_TERMS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// The kernel's result, or in a prologue its input.
    Own,
    /// The result of a matmul's second matrix.
    Gate,
    Operand(u8),
    Term(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// An op that has a [`Form`]. It takes the next [`Op::parameter_words`] of the parameters.
    Unary(Op, Value),
    Binary(Op, Value, Value),
    /// What a node of a narrower type does by storing its result.
    Round(Type, Value),
}

pub type Terms = SmallVec<[Term; 4]>;

/// Its result is the last term. Without terms it changes nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expr {
    /// Each uses only earlier ones.
    pub terms: Terms,
    /// Each repeats to the kernel's shape.
    pub operands: SmallVec<[Tensor; 2]>,
    pub parameters: SmallVec<[f32; 4]>,
    /// Values that are stored on the way, in the kernel's shape.
    pub stores: Vec<(Value, Tensor)>,
    /// Where the kernel's row is several of the graph's, such as a token's heads: the length of those.
    pub segment: Option<u64>,
}

/// An RMS norm times one row of weights. Its factor is a scalar, which a kernel can apply after a linear step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    pub eps: f32,
    /// Packed f32.
    pub weight: Tensor,
}

/// Lists are far shorter than this saturates at: the planner keeps to the limits above.
fn number(index: usize) -> u8 {
    u8::try_from(index).unwrap_or(u8::MAX)
}

impl Term {
    /// The Hadamard transform of each segment of a prologue's input.
    pub const TRANSFORM: Self = Self::Unary(Op::MulMat, Value::Own);

    pub fn is_row_wise(self) -> bool {
        self == Self::TRANSFORM || matches!(self, Self::Unary(op, _) if op.form() == Some(Form::RowWise))
    }
}

impl Expr {
    pub fn result(&self) -> Value {
        self.terms.len().checked_sub(1).map_or(Value::Own, |last| Value::Term(number(last)))
    }

    pub fn push(&mut self, term: Term) -> Value {
        self.terms.push(term);
        self.result()
    }

    pub fn load(&mut self, tensor: Tensor) -> Value {
        let known = self.operands.iter().position(|operand| operand.is_same_view(&tensor));
        self.operands.extend(known.is_none().then_some(tensor));
        Value::Operand(number(known.unwrap_or(self.operands.len() - 1)))
    }

    /// Adds what `node` does to the values of its one or two sources. A copy does nothing.
    pub fn apply(&mut self, node: &Node, first: Value, second: Option<Value>) -> Value {
        self.parameters.extend(node.op.parameter_words().map(|word| node.float(word)));
        match (node.op, second) {
            (Op::Cont, _) => first,
            (Op::SoftMax, mask) => {
                self.parameters.extend([node.float(0), 0.0]);
                let scaled = self.push(Term::Unary(Op::Scale, first));
                let masked = mask.map_or(scaled, |mask| self.push(Term::Binary(Op::Add, scaled, mask)));
                self.push(Term::Unary(Op::SoftMax, masked))
            }
            (op, Some(second)) => self.push(Term::Binary(if op == Op::Add1 { Op::Add } else { op }, first, second)),
            (op, None) => self.push(Term::Unary(op, first)),
        }
    }

    pub fn row_ops(&self) -> usize {
        self.terms.iter().filter(|term| term.is_row_wise()).count()
    }

    pub fn has(&self, wanted: Op) -> bool {
        self.terms.iter().any(|term| matches!(*term, Term::Unary(op, _) | Term::Binary(op, ..) if op == wanted))
    }

    pub fn stored(&self) -> impl Iterator<Item = &Tensor> + Clone {
        self.stores.iter().map(|(_, tensor)| tensor)
    }

    /// The terms and the parameters, as numbers that are equal only for equal ones.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        let code = |value: Value| match value {
            Value::Own => 0,
            Value::Gate => 1,
            Value::Operand(nth) => 0x100 | u64::from(nth),
            Value::Term(nth) => 0x200 | u64::from(nth),
        };
        let terms = self.terms.iter().flat_map(move |term| match *term {
            Term::Unary(op, x) => [op as u64, code(x), u64::MAX],
            Term::Binary(op, x, y) => [op as u64, code(x), code(y)],
            Term::Round(ty, x) => [u64::MAX, code(x), ty as u64],
        });
        terms.chain(self.parameters.iter().map(|parameter| parameter.to_bits().into()))
    }

    /// The same over other views of its tensors, if each has one.
    pub fn with_views(&self, mut view: impl FnMut(&Tensor) -> Option<Tensor>) -> Option<Self> {
        let mut changed = self.clone();
        for tensor in changed.operands.iter_mut().chain(changed.stores.iter_mut().map(|(_, tensor)| tensor)) {
            *tensor = view(tensor)?;
        }
        Some(changed)
    }

    /// For a kernel that sees the same elements, in the same order, under another shape.
    pub fn reshaped(&self, from: [u64; DIMS], to: [u64; DIMS]) -> Option<Self> {
        self.with_views(|tensor| tensor.broadcast_reshaped(from, to))
    }

    #[must_use]
    pub fn permuted(&self, order: [usize; DIMS]) -> Self {
        self.with_views(|tensor| Some(tensor.permuted(order))).unwrap_or_default()
    }

    /// The rewrite that moves a row's factor past a matmul or a rotation, for rows of `len`.
    pub fn as_norm(&self, len: u64) -> Option<Norm> {
        use Value::{Operand, Own, Term as Earlier};
        let (&[Term::Unary(Op::RmsNorm, Own), Term::Binary(Op::Mul, left, right)], &[weight]) =
            (&self.terms[..], &self.operands[..])
        else {
            return None;
        };
        let scales = matches!((left, right), (Earlier(0), Operand(0)) | (Operand(0), Earlier(0)));
        (scales && self.stores.is_empty() && weight.is_f32_row(len)).then(|| Norm { eps: self.parameters[0], weight })
    }

    /// The rewrite that moves a constant factor past anything linear.
    pub fn as_factor(&self) -> Option<f32> {
        match (&self.terms[..], &self.parameters[..]) {
            ([], _) => Some(1.0),
            ([Term::Unary(Op::Scale, Value::Own)], &[factor, 0.0]) => Some(factor),
            _ => None,
        }
    }
}
