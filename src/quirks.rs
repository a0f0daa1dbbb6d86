//! What is turned off on which driver, and why. `GEIST_VK_IGNORE_QUIRKS=1` takes every driver at its word.

use std::ops::Range;

use crate::caps::Identity;
use crate::feature::Feature;

/// `VkDriverId` values.
pub mod driver {
    pub const AMD_PROPRIETARY: i32 = 1;
    pub const AMD_OPEN_SOURCE: i32 = 2;
    pub const MESA_RADV: i32 = 3;
    pub const NVIDIA_PROPRIETARY: i32 = 4;
    pub const INTEL_WINDOWS: i32 = 5;
    pub const MESA_ANV: i32 = 6;
    pub const IMAGINATION: i32 = 7;
    pub const QUALCOMM: i32 = 8;
    pub const SWIFTSHADER: i32 = 10;
    pub const MESA_LAVAPIPE: i32 = 13;
    pub const MOLTENVK: i32 = 14;
    pub const MESA_TURNIP: i32 = 18;
    pub const MESA_DOZEN: i32 = 23;
    pub const MESA_NVK: i32 = 24;
}

use driver::*;

const AMD: u32 = 0x1002;
const EVERY_VERSION: Range<u64> = 0..1 << 32;

pub struct Quirk {
    drivers: &'static [i32],
    /// None for every vendor that the drivers serve.
    vendor: Option<u32>,
    /// Packed as the driver reports them.
    versions: Range<u64>,
    pub turns_off: Feature,
    pub evidence: &'static str,
}

/// The drivers whose subgroup operations are known to be right, unless a row below says otherwise.
const KNOWN: &[i32] = &[
    AMD_PROPRIETARY,
    AMD_OPEN_SOURCE,
    MESA_RADV,
    NVIDIA_PROPRIETARY,
    INTEL_WINDOWS,
    MESA_ANV,
    MESA_LAVAPIPE,
    MOLTENVK,
    MESA_NVK,
];

const TABLE: &[Quirk] = &[
    Quirk {
        drivers: &[AMD_PROPRIETARY, AMD_OPEN_SOURCE],
        vendor: None,
        versions: EVERY_VERSION,
        turns_off: Feature::Coopmat,
        evidence: "it offers cooperative matrices on chips without them, and its compiler has crashed on arrays of them \
                   (ggml works around both)",
    },
    Quirk {
        drivers: &[INTEL_WINDOWS, MESA_ANV],
        vendor: None,
        versions: EVERY_VERSION,
        turns_off: Feature::Coopmat,
        evidence: "cooperative matrices have given garbage or lost the device (llama.cpp 22034, koboldcpp 1108)",
    },
    Quirk {
        drivers: &[MOLTENVK],
        vendor: Some(AMD),
        versions: EVERY_VERSION,
        turns_off: Feature::Subgroups,
        evidence: "subgroup sums and shuffles are wrong (llama.cpp 20029)",
    },
    Quirk {
        drivers: &[MOLTENVK],
        vendor: None,
        versions: EVERY_VERSION,
        turns_off: Feature::HostImport,
        evidence: "it offers to import host memory, which does not work (ggml turns it off too)",
    },
    Quirk {
        drivers: &[QUALCOMM],
        vendor: None,
        versions: EVERY_VERSION,
        turns_off: Feature::Subgroups,
        evidence: "subgroup sums are wrong after divergent code, and valid kernels are rejected (llama.cpp 12421)",
    },
    Quirk {
        drivers: &[SWIFTSHADER],
        vendor: None,
        versions: EVERY_VERSION,
        turns_off: Feature::Unroll,
        evidence: "its compiler takes minutes and gigabytes for a norm whose loops are unrolled",
    },
    Quirk {
        drivers: &[IMAGINATION],
        vendor: None,
        versions: EVERY_VERSION,
        turns_off: Feature::Subgroups,
        evidence: "results were wrong until optional features were turned off (llama.cpp 28502)",
    },
];

impl Quirk {
    fn holds(&self, driver: i32, vendor: u32, version: u32) -> bool {
        self.drivers.contains(&driver)
            && self.vendor.is_none_or(|only| only == vendor)
            && self.versions.contains(&version.into())
    }
}

fn matching(driver: i32, vendor: u32, version: u32) -> Vec<&'static Quirk> {
    TABLE.iter().filter(|row| row.holds(driver, vendor, version)).collect()
}

/// The quirks that are in force for a device.
pub fn of(identity: &Identity) -> Vec<&'static Quirk> {
    if crate::config::get().ignore_quirks {
        return Vec::new();
    }
    matching(identity.driver_id, identity.vendor_id, identity.driver_version)
}

/// AMD's kernel driver faults in every page of imported memory at each submission, so only little is worth importing.
pub fn has_slow_imports(identity: &Identity) -> bool {
    identity.vendor_id == AMD && !crate::config::get().ignore_quirks
}

/// Whether the device's driver must first show that its subgroup operations are right.
pub fn is_untried(identity: &Identity) -> bool {
    !KNOWN.contains(&identity.driver_id)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turned_off(driver: i32, vendor: u32) -> Vec<Feature> {
        matching(driver, vendor, u32::MAX).iter().map(|quirk| quirk.turns_off).collect()
    }

    #[test]
    fn a_row_needs_its_driver_vendor_and_version() {
        assert_eq!(turned_off(MESA_RADV, AMD), []);
        assert_eq!(turned_off(AMD_PROPRIETARY, AMD), [Feature::Coopmat]);
        assert_eq!(turned_off(MOLTENVK, AMD), [Feature::Subgroups, Feature::HostImport]);
        assert_eq!(turned_off(MOLTENVK, 0x106B), [Feature::HostImport]);
        let fixed_in_9 = Quirk { drivers: &[MESA_ANV], versions: 5..9, ..TABLE[0] };
        assert_eq!([4, 5, 9].map(|version| fixed_in_9.holds(MESA_ANV, 0, version)), [false, true, false]);
    }
}
