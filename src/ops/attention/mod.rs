//! Flash attention.

use super::Entry;

pub const OPS: &[Entry] = &[];
