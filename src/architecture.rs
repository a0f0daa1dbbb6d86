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

    pub fn registers(self, subgroup: u64) -> Registers {
        let (per_core, per_thread) = match self {
            // Where nothing is known, tiles are those that were measured.
            Self::Nvidia | Self::Other => (64 << 10, 255),
            Self::Amd => (64 << 10, 256),
            // A subgroup has 128 registers of 32 or 64 bytes, whatever its width.
            Self::Xe => (128 << 10, 1024 / subgroup),
            Self::Xe2 => (128 << 10, 2048 / subgroup),
            Self::Apple => (52 << 10, 128),
        };
        Registers { per_core, per_thread }
    }
}
