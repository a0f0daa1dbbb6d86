//! GPU architectures, and the facts about their cores that Vulkan does not report.

/// As far as it matters to the choice of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// Maxwell and later.
    Nvidia,
    /// GCN and RDNA.
    Amd,
    /// Intel from Gen9 to Arc A.
    Xe,
    Xe2,
    Apple,
    Other,
}

/// Counts of 32-bit registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    /// What the resident threads of one core divide.
    pub per_core: u64,
    /// The most that one thread can have.
    pub per_thread: u64,
    /// The most with which a core holds enough subgroups to hide the waits of ordinary arithmetic.
    pub uncrowded: u64,
    /// What each thread holds of a 16x16 matrix of f16.
    pub per_fragment: u64,
}

impl Architecture {
    /// From the PCI vendor, and the narrowest subgroup that the device offers.
    pub fn of(vendor_id: u32, narrowest_subgroup: u32) -> Self {
        match vendor_id {
            0x10de => Self::Nvidia,
            0x1002 => Self::Amd,
            0x8086 if narrowest_subgroup >= 16 => Self::Xe2,
            0x8086 => Self::Xe,
            0x106b => Self::Apple,
            _ => Self::Other,
        }
    }

    /// The subgroup width to ask for where there is a choice.
    pub fn best_subgroup(self) -> u32 {
        match self {
            // A wider one has no more registers, so each of its threads has fewer.
            Self::Xe => 8,
            Self::Xe2 => 16,
            _ => 32,
        }
    }

    /// Whether each subgroup is known to be a run of a workgroup's threads, as CUDA documents for its warps.
    pub fn has_ordered_subgroups(self) -> bool {
        self == Self::Nvidia
    }

    /// Whether a wide load from shared memory is faster when the threads that read the same bytes are neighbours.
    pub fn merges_neighbouring_loads(self) -> bool {
        self == Self::Nvidia
    }

    pub fn registers(self, subgroup: u64) -> Registers {
        // Where nothing is known, tiles are those that were measured.
        let nvidia = Registers { per_core: 64 << 10, per_thread: 255, uncrowded: 255, per_fragment: 4 };
        // A subgroup has 128 registers of 32 or 64 bytes, whatever its width. Values that all its threads share take
        // some of those.
        let intel = |words: u64, shared: u64| Registers {
            per_core: 128 << 10,
            per_thread: (128 - shared) * words / subgroup,
            per_fragment: 128 / subgroup,
            ..nvidia
        };
        match self {
            Self::Nvidia | Self::Other => nvidia,
            // On RDNA3 both halves of a subgroup hold all of an operand. GCN, whose subgroups are twice as wide, has room
            // for only one of them in a SIMD from 129 registers on.
            Self::Amd => Registers {
                per_thread: 256,
                uncrowded: if subgroup > 32 { 128 } else { 144 },
                per_fragment: 8,
                ..nvidia
            },
            Self::Xe => intel(8, 16),
            Self::Xe2 => intel(16, 40),
            Self::Apple => Registers { per_core: 52 << 10, per_thread: 128, ..nvidia },
        }
    }
}

/// Xe cores, or dual subslices, by PCI device. Where several products share a number, those of the largest.
const INTEL_CORES: &[(u64, &[u32])] = &[
    // A770 and A770M.
    (32, &[0x56a0, 0x5690]),
    // A750.
    (28, &[0x56a1]),
    // A580 and A730M.
    (24, &[0x56a2, 0x5691]),
    // B580.
    (20, &[0xe20b]),
    // B570.
    (18, &[0xe20c]),
    // A550M.
    (16, &[0x5692]),
    // A380 and A370M; the Arc graphics of Meteor Lake, Arrow Lake and Lunar Lake.
    (8, &[0x56a5, 0x5693, 0x7d55, 0x7d51, 0x64a0]),
    // A310 and A350M; Iris Xe MAX, and the Iris Xe of Tiger Lake, Alder Lake and Raptor Lake.
    (6, &[0x56a6, 0x5694, 0x4905, 0x9a40, 0x9a49, 0x46a6, 0x46a8, 0xa7a0, 0xa7a1]),
];

/// For a driver that does not count its cores.
pub fn estimate_cores(architecture: Architecture, device_id: u32, is_discrete: bool) -> u64 {
    const DISCRETE: u64 = 32;
    /// An M1's.
    const APPLE: u64 = 8;
    const OTHER: u64 = 4;
    let listed = INTEL_CORES.iter().find(|(_, devices)| devices.contains(&device_id));
    match (architecture, listed) {
        (Architecture::Xe | Architecture::Xe2, Some(&(cores, _))) => cores,
        _ if is_discrete => DISCRETE,
        (Architecture::Apple, _) => APPLE,
        _ => OTHER,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_number_counts_only_with_its_vendor() {
        let cores = |vendor, device| estimate_cores(Architecture::of(vendor, 8), device, true);
        assert_eq!([cores(0x8086, 0x56a5), cores(0x1002, 0x56a5), cores(0x8086, 0xffff)], [8, 32, 32]);
    }
}
