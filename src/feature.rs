//! The things that a device may lack and that `GEIST_VK_DISABLE` can turn off.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Feature {
    /// 64-bit integers in shaders.
    Int64,
    /// 8-bit and 16-bit loads and stores.
    SmallStorage,
    /// Arithmetic, shuffles and votes in subgroups of a known width.
    Subgroups,
    /// Every kernel that is not a plain one. Needs the above and the Vulkan memory model.
    Tuned,
    /// Arithmetic on f16.
    F16,
    /// Accelerated dot products of four bytes.
    IntDot,
    /// KHR cooperative matrices.
    Coopmat,
    /// Those of bf16, in the same shape.
    Bf16,
    /// Cooperative matrices whose elements lie in the threads as `base/matrix.glsl` describes.
    KnownLayout,
    /// Indexing an array of cooperative matrices by a variable.
    MatrixArrays,
    /// The tuned matmuls with few columns.
    MatVec,
    /// The tuned matmuls with many columns.
    Gemm,
    /// The tuned attention kernels.
    Attention,
    /// Asking the driver to unroll loops.
    Unroll,
    Fusion,
    Replay,
    /// Building the kernels for other batch sizes and depths in the background.
    Prebuild,
    /// A clock in shaders that counts nanoseconds.
    Clock,
    /// The driver's word on how much memory is free.
    MemoryBudget,
    /// The device's memory is the system's, so the host writes and reads it in place.
    UnifiedMemory,
    /// The device can use memory that the host already has.
    HostImport,
}

use Feature::*;

/// Name and prerequisites; a feature comes after all that it needs.
const TABLE: &[(Feature, &str, &[Feature])] = &[
    (Int64, "int64", &[]),
    (SmallStorage, "small-storage", &[]),
    (Subgroups, "subgroups", &[]),
    (Tuned, "tuned", &[Int64, SmallStorage, Subgroups]),
    (F16, "f16", &[Tuned]),
    (IntDot, "int-dot", &[Tuned]),
    (Coopmat, "coopmat", &[F16]),
    (Bf16, "bf16", &[Coopmat]),
    (KnownLayout, "known-layout", &[Coopmat]),
    (MatrixArrays, "matrix-arrays", &[Coopmat]),
    (MatVec, "matvec", &[Tuned]),
    (Gemm, "gemm", &[Coopmat]),
    (Attention, "attention", &[Tuned]),
    (Unroll, "unroll", &[]),
    (Fusion, "fusion", &[]),
    (Replay, "replay", &[]),
    (Prebuild, "prebuild", &[]),
    (Clock, "clock", &[]),
    (MemoryBudget, "memory-budget", &[]),
    (UnifiedMemory, "unified-memory", &[]),
    (HostImport, "host-import", &[]),
];

impl Feature {
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|row| row.0)
    }

    pub fn name(self) -> &'static str {
        TABLE[self as usize].1
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|feature| feature.name() == name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Features(u32);

impl Features {
    pub fn has(self, feature: Feature) -> bool {
        self.0 & (1 << feature as u32) != 0
    }

    #[must_use]
    pub fn with(self, feature: Feature) -> Self {
        Self(self.0 | 1 << feature as u32)
    }

    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// What is left without `removed` and everything that then misses a prerequisite.
    #[must_use]
    pub fn without(self, removed: Self) -> Self {
        TABLE.iter().fold(Self::default(), |kept, &(feature, _, needs)| {
            let usable = self.has(feature) && !removed.has(feature) && needs.iter().all(|&need| kept.has(need));
            if usable { kept.with(feature) } else { kept }
        })
    }

    pub fn iter(self) -> impl Iterator<Item = Feature> {
        Feature::all().filter(move |&feature| self.has(feature))
    }
}

impl FromIterator<Feature> for Features {
    fn from_iter<I: IntoIterator<Item = Feature>>(features: I) -> Self {
        features.into_iter().fold(Self::default(), Self::with)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip() {
        for (feature, name, _) in TABLE {
            assert_eq!(Feature::from_name(name), Some(*feature));
        }
    }

    #[test]
    fn dependants_go_with_their_prerequisite() {
        let left = Feature::all().collect::<Features>().without(Features::default().with(Subgroups));
        assert_eq!(
            left.iter().collect::<Vec<_>>(),
            [Int64, SmallStorage, Unroll, Fusion, Replay, Prebuild, Clock, MemoryBudget, UnifiedMemory, HostImport]
        );
    }
}
