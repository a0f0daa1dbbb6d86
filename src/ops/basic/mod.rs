//! Element-wise arithmetic, norms and reductions.

mod binary;

use super::Entry;
use crate::op::Op;

pub const OPS: &[Entry] = &[
    Entry::new(Op::Add, 2, 0, binary::lower),
    Entry::new(Op::Sub, 2, 0, binary::lower),
    Entry::new(Op::Mul, 2, 0, binary::lower),
    Entry::new(Op::Div, 2, 0, binary::lower),
];
