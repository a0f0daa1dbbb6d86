//! Ops that copy, convert, gather and scatter.

mod axes;
mod blocks;
mod chunk;
mod concat;
mod copy;
mod rows;
mod sleep;
#[cfg(test)]
mod tests;
mod window;

pub use blocks::{FORMULA_ELEMENTS, bind_format};
pub use copy::{copy, detached, staged};

use super::Entry;
use crate::op::Op;

pub const OPS: &[Entry] = &[
    Entry::new(Op::Cpy, 1, 0, copy::lower).updating(),
    Entry::new(Op::Dup, 1, 0, copy::lower),
    Entry::new(Op::Cont, 1, 0, copy::lower),
    Entry::new(Op::GetRows, 2, 0, rows::get),
    Entry::new(Op::SetRows, 2, 0, rows::set),
    Entry::new(Op::Concat, 2, 1, concat::concat),
    Entry::new(Op::Repeat, 1, 0, concat::repeat),
    Entry::new(Op::Set, 2, 5, window::lower).updating(),
    Entry::new(Op::Acc, 2, 5, window::lower).updating(),
    Entry::new(Op::Sleep, 1, 1, sleep::lower),
];
