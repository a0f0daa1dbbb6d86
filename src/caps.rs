//! Plain facts about a device.

use crate::architecture::{Architecture, Registers};
use crate::config;
use crate::feature::{Feature, Features};
use crate::tuning::Tuning;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceKind {
    Discrete,
    Integrated,
    /// A software driver, such as lavapipe.
    Cpu,
    #[default]
    Other,
}

/// Who a device is.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// The position in Vulkan's own list, which `GGML_VK_VISIBLE_DEVICES` uses.
    pub vulkan_index: usize,
    pub name: String,
    pub kind: DeviceKind,
    pub vendor_id: u32,
    pub device_id: u32,
    /// A `VkDriverId`.
    pub driver_id: i32,
    /// The driver's name and version, in words.
    pub driver: String,
    /// Packed as the driver sees fit.
    pub driver_version: u32,
    /// Major and minor.
    pub api_version: (u32, u32),
    pub uuid: [u8; 16],
    /// As `0000:01:00.0`.
    pub pci_address: Option<String>,
    /// Accelerated dot products of signed with unsigned bytes. AMD's chips got them together with their matrix units.
    pub has_mixed_sign_dot: bool,
    pub narrowest_subgroup: u32,
}

impl Identity {
    pub fn shares_system_memory(&self) -> bool {
        matches!(self.kind, DeviceKind::Integrated | DeviceKind::Cpu)
    }

    /// Tells apart all that may turn one shader into different code.
    pub fn compiler(&self) -> String {
        format!("{:?}", (env!("CARGO_PKG_VERSION"), self.vendor_id, self.device_id, self.driver_version, &self.driver))
    }
}

/// What a driver promises to a kernel that declares it. Otherwise it may truncate, flush, and assume finite numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FloatModes {
    pub rounds_f16_to_even: bool,
    pub keeps_f16_subnormals: bool,
    /// Infinities, NaNs and the sign of zero.
    pub keeps_f16_specials: bool,
    pub keeps_f32_specials: bool,
}

impl FloatModes {
    pub const ALL: Self = Self {
        rounds_f16_to_even: true,
        keeps_f16_subnormals: true,
        keeps_f16_specials: true,
        keeps_f32_specials: true,
    };
}

/// The profile of a device: what kernels may rely on, and what their tiles are chosen from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caps {
    pub architecture: Architecture,
    pub features: Features,
    pub float_modes: FloatModes,
    /// The subgroup width, if [`Feature::Subgroups`] is there.
    pub subgroup: u64,
    /// The side of the square f16 matrices that kernels multiply, if [`Feature::Coopmat`] is there.
    pub mma_dim: u64,
    /// M, N and K of the driver's own, which those are made of.
    pub mma_shape: [u64; 3],
    /// The driver spells out each matmul, and takes minutes to build a kernel that has many.
    pub emulates_matrices: bool,
    /// Multiprocessors or compute units; an estimate where the driver does not say.
    pub cores: u64,
    /// A power of two.
    pub max_workgroup: u64,
    pub max_shared_bytes: u64,
    pub max_push_bytes: u64,
    /// Workgroups in one dispatch.
    pub max_groups: u64,
    pub tuning: Tuning,
    /// The share of a thread's registers that tiles count on. Less than all where the first choice has spilled.
    pub register_percent: u64,
}

impl Caps {
    pub fn has(&self, feature: Feature) -> bool {
        self.features.has(feature)
    }

    /// A tile choice: `default`, unless `GEIST_VK_TUNE` or the device's tuning names it.
    pub fn tune(&self, name: &str, default: u64) -> u64 {
        config::tune(name, self.tuning.get(name).unwrap_or(default))
    }

    #[must_use]
    pub fn tuned(self, tuning: Tuning) -> Self {
        Self { tuning, cores: Self { tuning, ..self }.tune("cores", self.cores).max(1), ..self }
    }

    pub fn registers(&self) -> Registers {
        let known = self.architecture.registers(self.subgroup);
        let share = |count: u64| (count * self.register_percent / 100).max(1);
        Registers {
            per_core: share(known.per_core),
            per_thread: share(self.tune("registers", known.per_thread)),
            uncrowded: self.tune("registers.uncrowded", known.uncrowded),
            per_fragment: self.tune("registers.fragment", known.per_fragment),
        }
    }

    /// Whether a kernel that takes all that a core offers would leave it too few subgroups.
    pub fn can_be_crowded(&self) -> bool {
        let registers = self.registers();
        registers.uncrowded < registers.per_thread
    }

    /// The most shared memory with which a workgroup of this size leaves a core the subgroups that `uncrowded` registers do.
    pub fn uncrowded_shared_bytes(&self, threads: u64) -> u64 {
        let Registers { per_core, uncrowded, .. } = self.registers();
        let share = if self.can_be_crowded() { (threads * uncrowded).min(per_core) } else { per_core };
        self.max_shared_bytes * share / per_core
    }

    /// Whether a subgroup has room for only a few cooperative matrices, and for nothing that is loaded ahead of them.
    pub fn has_few_registers(&self) -> bool {
        const FEW: u64 = 128;
        self.registers().per_thread <= FEW && !self.has(Feature::KnownLayout)
    }

    /// Whether kernels whose lane groups read the same shared memory should interleave them.
    pub fn strides_lanes(&self) -> bool {
        crate::config::tune("strided_lanes", self.architecture.merges_neighbouring_loads().into()) == 1
    }

    /// What each thread of a workgroup of this size can have.
    pub fn thread_registers(&self, threads: u64) -> u64 {
        let registers = self.registers();
        registers.per_thread.min(registers.per_core / threads)
    }

    /// How many workgroups of this size a core holds at once, if each takes all the registers that it can.
    pub fn resident_workgroups(&self, threads: u64) -> u64 {
        self.registers().per_core / (threads * self.thread_registers(threads))
    }

    #[must_use]
    pub fn without(mut self, removed: Features) -> Self {
        self.features = self.features.without(removed);
        self
    }

    /// The least that Vulkan 1.2 promises.
    pub fn floor() -> Self {
        Self {
            architecture: Architecture::Other,
            features: [Feature::Unroll, Feature::Fusion, Feature::Replay, Feature::Prebuild].into_iter().collect(),
            float_modes: FloatModes::default(),
            subgroup: 1,
            mma_dim: 0,
            mma_shape: [0; 3],
            emulates_matrices: false,
            cores: 1,
            max_workgroup: 128,
            max_shared_bytes: 16 << 10,
            max_push_bytes: 128,
            max_groups: 65_535,
            tuning: Tuning::default(),
            register_percent: 100,
        }
    }

    /// A large discrete GPU, for planning without a device.
    #[cfg(test)]
    pub fn large() -> Self {
        Self {
            architecture: Architecture::Nvidia,
            features: Feature::all().collect(),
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
            ..Self::floor()
        }
    }
}
