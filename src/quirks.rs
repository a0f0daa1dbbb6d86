//! What is turned off on which driver, and why. `GEIST_VK_IGNORE_QUIRKS=1` takes every driver at its word.

use crate::architecture::Architecture;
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

pub struct Quirk {
    drivers: &'static [i32],
    /// Which of the devices that they serve.
    devices: fn(&Identity) -> bool,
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
        devices: |device| !device.has_mixed_sign_dot,
        turns_off: Feature::Coopmat,
        evidence: "it offers cooperative matrices on chips before RDNA3, which have none",
    },
    Quirk {
        drivers: &[AMD_PROPRIETARY, AMD_OPEN_SOURCE],
        devices: |device| device.has_mixed_sign_dot,
        turns_off: Feature::MatrixArrays,
        evidence: "its compiler has crashed on arrays of cooperative matrices that a loop indexes (ggml avoids them too)",
    },
    Quirk {
        drivers: &[INTEL_WINDOWS, MESA_ANV],
        devices: |device| Architecture::of(device.vendor_id, device.narrowest_subgroup) != Architecture::Xe2,
        turns_off: Feature::Coopmat,
        evidence: "before Xe2, cooperative matrices are slower, and have given garbage or lost the device \
                   (llama.cpp 22034, koboldcpp 1108)",
    },
    Quirk {
        drivers: &[MOLTENVK],
        devices: |device| device.vendor_id == AMD,
        turns_off: Feature::Subgroups,
        evidence: "subgroup sums and shuffles are wrong (llama.cpp 20029)",
    },
    Quirk {
        drivers: &[MOLTENVK],
        devices: |_| true,
        turns_off: Feature::HostImport,
        evidence: "it offers to import host memory, which does not work (ggml turns it off too)",
    },
    Quirk {
        drivers: &[QUALCOMM],
        devices: |_| true,
        turns_off: Feature::Subgroups,
        evidence: "subgroup sums are wrong after divergent code, and valid kernels are rejected (llama.cpp 12421)",
    },
    Quirk {
        drivers: &[SWIFTSHADER],
        devices: |_| true,
        turns_off: Feature::Unroll,
        evidence: "its compiler takes minutes and gigabytes for a norm whose loops are unrolled",
    },
    Quirk {
        drivers: &[IMAGINATION],
        devices: |_| true,
        turns_off: Feature::Subgroups,
        evidence: "results were wrong until optional features were turned off (llama.cpp 28502)",
    },
];

/// The quirks that are in force for a device.
pub fn of(identity: &Identity) -> Vec<&'static Quirk> {
    if crate::config::get().ignore_quirks {
        return Vec::new();
    }
    TABLE.iter().filter(|row| row.drivers.contains(&identity.driver_id) && (row.devices)(identity)).collect()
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

    #[test]
    fn a_row_needs_its_driver_and_its_device() {
        let turned_off = |driver_id, vendor_id, has_mixed_sign_dot| {
            let device = Identity { driver_id, vendor_id, has_mixed_sign_dot, ..Identity::default() };
            Vec::from_iter(of(&device).iter().map(|quirk| quirk.turns_off))
        };
        assert_eq!(turned_off(MESA_RADV, AMD, true), []);
        assert_eq!(turned_off(AMD_PROPRIETARY, AMD, false), [Feature::Coopmat]);
        assert_eq!(turned_off(AMD_PROPRIETARY, AMD, true), [Feature::MatrixArrays]);
        assert_eq!(turned_off(MOLTENVK, AMD, false), [Feature::Subgroups, Feature::HostImport]);
        assert_eq!(turned_off(MOLTENVK, 0x106B, false), [Feature::HostImport]);
    }

    #[test]
    fn intel_has_matrices_from_xe2_on() {
        for driver_id in [INTEL_WINDOWS, MESA_ANV] {
            let intel =
                |narrowest_subgroup| Identity { driver_id, vendor_id: 0x8086, narrowest_subgroup, ..<_>::default() };
            assert_eq!([8, 16].map(|width| of(&intel(width)).len()), [1, 0]);
        }
    }
}
