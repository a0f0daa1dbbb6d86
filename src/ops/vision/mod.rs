//! Audio and vision: convolutions, pooling, padding and resampling.

use super::Entry;

pub const OPS: &[Entry] = &[];
