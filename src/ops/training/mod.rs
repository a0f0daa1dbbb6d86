//! Backward passes and optimisers.

use super::Entry;

pub const OPS: &[Entry] = &[];
