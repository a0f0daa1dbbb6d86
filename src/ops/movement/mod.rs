//! Ops that copy, convert, gather and scatter.

use super::Entry;

pub const OPS: &[Entry] = &[];
