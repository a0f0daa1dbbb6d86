//! The tile choices that `geist-vk tune` found to be fastest on a device.

use std::fmt;

/// Names, as passed to `Caps::tune`, with their values. Those that a process makes are few, and last as long as it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning(&'static [(&'static str, u64)]);

impl Tuning {
    pub fn get(self, name: &str) -> Option<u64> {
        self.0.iter().find(|pair| pair.0 == name).map(|pair| pair.1)
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[must_use]
    pub fn with(self, name: &'static str, value: u64) -> Self {
        let others = self.0.iter().copied().filter(|pair| pair.0 != name);
        Self(Vec::leak(others.chain([(name, value)]).collect()))
    }

    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        String::leak(text.into()).split_terminator(',').try_fold(Self::default(), |tuning, pair| {
            let (name, value) = pair.split_once('=')?;
            Some(tuning.with(name, value.parse().ok()?))
        })
    }
}

/// As `GEIST_VK_TUNE` takes it.
impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|(name, value)| format!("{name}={value}"))).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_value_of_a_name_survives_as_text() {
        let tuning = Tuning::default().with("cores", 8).with("gemm.tiles_m", 1).with("cores", 12);
        assert_eq!(tuning.to_string(), "gemm.tiles_m=1,cores=12");
        assert_eq!(
            ["gemm.tiles_m=1,cores=12", "", "cores", "cores=x"].map(Tuning::parse),
            [Some(tuning), Some(Tuning::default()), None, None]
        );
    }
}
