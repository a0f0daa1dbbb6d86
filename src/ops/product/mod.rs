//! Matrix products.

use super::Entry;

pub const OPS: &[Entry] = &[];
