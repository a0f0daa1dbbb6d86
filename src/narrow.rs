//! Checked narrowing and range arithmetic: sizes are 64-bit on the host, and 32-bit in shaders.

use std::ops::Range;

use crate::error::{Error, Result};

/// `value` as a shader's integer, or a refusal that names it.
pub fn to_u32(what: &str, value: u64) -> Result<u32> {
    u32::try_from(value).map_err(|_| Error::Unsupported(format!("{what} is {value}, which does not fit in 32 bits")))
}

/// `value` as a length in host memory.
pub fn to_usize(what: &str, value: u64) -> Result<usize> {
    usize::try_from(value).map_err(|_| Error::Invalid(format!("{what} is {value}, which is past the address space")))
}

/// The bytes `offset..offset + len`, if they lie inside `size` bytes.
pub fn range_within(offset: u64, len: u64, size: u64) -> Result<Range<u64>> {
    match offset.checked_add(len) {
        Some(end) if end <= size => Ok(offset..end),
        _ => Err(Error::Invalid(format!("offset {offset} and size {len} reach outside a buffer of {size} bytes"))),
    }
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_value_is_refused_by_name() {
        assert_eq!(to_u32("rows", u64::from(u32::MAX)), Ok(u32::MAX));
        assert!(to_u32("rows", 1 << 32).unwrap_err().to_string().contains("rows is 4294967296"));
    }

    #[test]
    fn a_range_cannot_wrap() {
        assert_eq!(range_within(4, 4, 8), Ok(4..8));
        assert!(range_within(5, 4, 8).is_err());
        assert!(range_within(u64::MAX, 2, 8).is_err());
    }

    #[test]
    fn empty_and_adjacent_ranges_do_not_overlap() {
        assert!(overlap(&(0..4), &(3..5)));
        assert!(!overlap(&(0..4), &(4..5)));
        assert!(!overlap(&(0..4), &(2..2)));
    }
}
