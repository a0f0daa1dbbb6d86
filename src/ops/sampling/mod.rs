//! Sorting and selection.

mod sort;

use super::Entry;
use crate::op::Op;

pub const OPS: &[Entry] = &[Entry::new(Op::Argsort, 1, 1, sort::lower)];
