//! The version that a ggml's file claims. Only measuring it, which the library does, tells for sure what it is.

use std::fmt;

use crate::binary::Binary;
use crate::paths::file_name;

/// The releases of ggml that have been examined.
pub const OLDEST: Version = Version([0, 9, 4]);
pub const NEWEST: Version = Version([1, 0, 0]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version([u32; 3]);

impl Version {
    fn parse(text: &str) -> Option<Self> {
        let parts: Option<Vec<_>> = text.trim_end_matches("-dirty").split('.').map(|part| part.parse().ok()).collect();
        parts?.try_into().ok().map(Self)
    }

    pub fn of(base: &Binary) -> Option<Self> {
        // The numbers in a library that holds more than ggml's base may be anything's.
        if base.exports("ggml_backend_reg_count") {
            return None;
        }
        let named = || Self::parse(file_name(&base.path).split_once(".so.")?.1);
        named().or_else(|| base.find_constant(Self::parse))
    }

    pub fn major(self) -> u32 {
        self.0[0]
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0[0], self.0[1], self.0[2])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        assert!(Version::parse("0.12.0-dirty").unwrap() > Version::parse("0.9.11").unwrap());
        assert!(["1.0", "1.0.0.0", "%d.%d.%d", ""].iter().all(|text| Version::parse(text).is_none()));
    }
}
