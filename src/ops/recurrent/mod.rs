//! Recurrent and hybrid layers.

use super::Entry;

pub const OPS: &[Entry] = &[];
