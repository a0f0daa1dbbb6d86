//! Profiles of real devices, as their drivers report them and after the quirks, so that planning for one needs none.

use geist_vk::architecture::Architecture;
use geist_vk::caps::{Caps, FloatModes};
use geist_vk::feature::Feature::{self, *};
use geist_vk::feature::Features;

fn without(lacking: &[Feature]) -> Features {
    Feature::all().collect::<Features>().without(lacking.iter().copied().collect())
}

/// An H100 under NVIDIA's driver.
pub fn hopper() -> Caps {
    Caps {
        architecture: Architecture::Nvidia,
        features: without(&[]),
        float_modes: FloatModes::ALL,
        subgroup: 32,
        mma_dim: 16,
        mma_shape: [16; 3],
        emulates_matrices: false,
        cores: 132,
        max_workgroup: 1024,
        max_shared_bytes: 48 << 10,
        max_push_bytes: 256,
        max_groups: (1 << 31) - 1,
        ..Caps::floor()
    }
}

pub fn all() -> [(&'static str, Caps); 11] {
    let no_matrices = Caps { features: without(&[Coopmat, Clock]), mma_dim: 0, ..hopper() };
    let amd = Caps { architecture: Architecture::Amd, max_shared_bytes: 64 << 10, max_groups: 65_535, ..no_matrices };
    let no_dot_products = without(&[Coopmat, IntDot, Clock]);
    [
        ("hopper", hopper()),
        // RTX 4070.
        ("ada", Caps { cores: 46, ..hopper() }),
        // GTX 1080, which has no f16 arithmetic.
        (
            "pascal",
            Caps { features: without(&[F16, Clock]), float_modes: FloatModes::default(), cores: 20, ..no_matrices },
        ),
        // RX 6800 under AMD's Windows driver.
        ("rdna2", Caps { cores: 60, max_shared_bytes: 32 << 10, max_push_bytes: 128, ..amd }),
        // RX 7900 XTX under RADV.
        ("rdna3", Caps { features: without(&[Bf16, KnownLayout, Clock]), mma_dim: 16, cores: 96, ..amd }),
        // RX 9070 XT under AMD's Windows driver.
        (
            "rdna4",
            Caps {
                features: without(&[KnownLayout, MatrixArrays, Clock]),
                mma_dim: 16,
                cores: 64,
                max_shared_bytes: 32 << 10,
                max_push_bytes: 128,
                ..amd
            },
        ),
        // RX Vega 64 under RADV.
        ("vega", Caps { features: no_dot_products, subgroup: 64, cores: 64, ..amd }),
        // Arc A770 under ANV.
        (
            "arc-a",
            Caps {
                architecture: Architecture::Xe,
                subgroup: 8,
                max_workgroup: 512,
                cores: 32,
                max_push_bytes: 128,
                ..amd
            },
        ),
        // Arc B580 under Intel's Windows driver.
        (
            "xe2",
            Caps {
                architecture: Architecture::Xe2,
                features: without(&[KnownLayout, Clock]),
                subgroup: 16,
                mma_dim: 16,
                mma_shape: [8, 16, 16],
                cores: 20,
                max_shared_bytes: 48 << 10,
                ..amd
            },
        ),
        // M2 under MoltenVK.
        (
            "apple",
            Caps {
                architecture: Architecture::Apple,
                features: no_dot_products,
                cores: 10,
                max_shared_bytes: 32 << 10,
                ..no_matrices
            },
        ),
        ("floor", Caps::floor()),
    ]
}
