//! Sorting and selection.

use super::Entry;

pub const OPS: &[Entry] = &[];
