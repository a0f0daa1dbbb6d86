//! Sorting and selection.

mod mask;
mod select;
pub mod sort;

use super::Entry;
use crate::op::Op;

pub const OPS: &[Entry] = &[
    Entry::new(Op::Argsort, 1, 1, sort::lower),
    Entry::new(Op::Argmax, 1, 0, select::argmax),
    Entry::new(Op::TopK, 1, 0, select::top_k),
    Entry::new(Op::TopKMask, 5, 0, mask::lower),
];
