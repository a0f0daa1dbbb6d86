//! Sorting and selection.

mod mask;
mod select;
pub mod sort;

use super::Entry;
use crate::op::Op;

pub const OPS: &[Entry] = &[
    Entry::new(Op::Argsort, 1, 1, sort::lower).in_place_on(0),
    Entry::new(Op::Argmax, 1, 0, select::argmax).in_place_on(0),
    Entry::new(Op::TopK, 1, 0, select::top_k).in_place_on(0),
    Entry::new(Op::TopKMask, 5, 0, mask::lower).in_place_on(0),
];
