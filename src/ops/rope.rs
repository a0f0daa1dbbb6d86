//! Rotary position embedding.

use super::Entry;

pub const OPS: &[Entry] = &[];
