//! Turns what a physical device reports into plain facts, or into the reason why it cannot be used.

use std::ffi::{CStr, CString};

use ash::vk;

use super::bfloat16;
use super::instance::Instance;
use crate::architecture::{Architecture, estimate_cores};
use crate::caps::{Caps, DeviceKind, FloatModes, Identity};
use crate::feature::{Feature, Features};
use crate::tensor::REGION_ALIGNMENT;
use crate::{config, quirks};

/// More would not be used, and some drivers offer kilobytes.
const MAX_PUSH_BYTES: u32 = 256;
const MATRIX_SIDES: [u64; 2] = [8, 16];
const TUNED_NEEDS: [(Feature, &str); 4] = [
    (Feature::Int64, "64-bit integers"),
    (Feature::SmallStorage, "8-bit and 16-bit storage"),
    (Feature::Subgroups, "subgroup arithmetic at a known width"),
    (Feature::Tuned, "the Vulkan memory model"),
];

/// How a device binds several allocations to one buffer.
#[derive(Clone, Copy)]
pub(super) struct Sparse {
    pub queue_family: u32,
    pub max_size: u64,
}

#[derive(Clone)]
pub struct Adapter {
    pub identity: Identity,
    /// Without what the environment and the driver's quirks turn off.
    pub caps: Caps,
    pub rejected: Option<String>,
    /// The first thing that tuned kernels need and the device does not offer.
    pub tuned_lacks: Option<&'static str>,
    pub max_allocation: u64,
    /// What the address and size of imported host memory are multiples of.
    pub import_alignment: u64,
    pub(super) instance: &'static Instance,
    pub(super) raw: vk::PhysicalDevice,
    pub(super) version: u32,
    pub(super) queue_family: u32,
    pub(super) sparse: Option<Sparse>,
    /// Nanoseconds in a timestamp's tick, if the queue has timestamps.
    pub(super) tick: Option<f32>,
    pub(super) tick_bits: u32,
    /// Whether pipelines can and must ask for their subgroup width.
    pub(super) pins_subgroup: bool,
    extensions: Vec<CString>,
}

fn text(name: Result<&CStr, std::ffi::FromBytesUntilNulError>) -> String {
    name.unwrap_or_default().to_string_lossy().into_owned()
}

impl Adapter {
    pub(super) fn inspect(instance: &'static Instance, raw: vk::PhysicalDevice, vulkan_index: usize) -> Self {
        // SAFETY: `raw` came from this instance.
        let (properties, extensions) = unsafe {
            let extensions = instance.raw.enumerate_device_extension_properties(raw).unwrap_or_default();
            (instance.raw.get_physical_device_properties(raw), extensions)
        };
        let kind = match properties.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => DeviceKind::Discrete,
            vk::PhysicalDeviceType::INTEGRATED_GPU => DeviceKind::Integrated,
            vk::PhysicalDeviceType::CPU => DeviceKind::Cpu,
            _ => DeviceKind::Other,
        };
        let api_version =
            (vk::api_version_major(properties.api_version), vk::api_version_minor(properties.api_version));
        let mut adapter = Self {
            identity: Identity {
                vulkan_index,
                name: text(properties.device_name_as_c_str()),
                kind,
                vendor_id: properties.vendor_id,
                device_id: properties.device_id,
                driver_version: properties.driver_version,
                api_version,
                ..Identity::default()
            },
            caps: Caps::floor(),
            rejected: None,
            tuned_lacks: None,
            max_allocation: 0,
            import_alignment: 0,
            instance,
            raw,
            version: properties.api_version.min(instance.version),
            queue_family: 0,
            sparse: None,
            tick: None,
            tick_bits: 0,
            pins_subgroup: false,
            extensions: extensions
                .iter()
                .filter_map(|found| Some(found.extension_name_as_c_str().ok()?.into()))
                .collect(),
        };
        adapter.rejected = adapter.examine(&properties.limits).err();
        adapter
    }

    pub(super) fn offers(&self, extension: &CStr) -> bool {
        self.extensions.iter().any(|name| name.as_c_str() == extension)
    }

    /// For an extension that became part of Vulkan 1.3.
    fn offers_or_includes(&self, extension: &CStr) -> bool {
        self.version >= vk::API_VERSION_1_3 || self.offers(extension)
    }

    fn examine(&mut self, limits: &vk::PhysicalDeviceLimits) -> Result<(), String> {
        if self.version < vk::API_VERSION_1_2 {
            let (major, minor) = self.identity.api_version;
            return Err(format!("its driver has Vulkan {major}.{minor}, and 1.2 is needed: update the driver"));
        }
        self.choose_queues(limits)?;
        self.caps.max_workgroup =
            limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]).into();
        self.caps.max_shared_bytes = limits.max_compute_shared_memory_size.into();
        self.caps.max_push_bytes = limits.max_push_constants_size.min(MAX_PUSH_BYTES).into();
        self.caps.max_groups = limits.max_compute_work_group_count[0].into();
        let lacking = self.read_properties().union(self.read_features()?);
        // Intel has limits such as 448 and 896.
        self.caps.max_workgroup = 1 << self.caps.max_workgroup.max(1).ilog2();
        self.tuned_lacks = TUNED_NEEDS.iter().find(|need| lacking.has(need.0)).map(|need| need.1);
        let lacking = lacking.union(quirks::of(&self.identity).iter().map(|quirk| quirk.turns_off).collect());
        self.caps.features = Feature::all().collect::<Features>().without(lacking.union(config::get().disabled));
        Ok(())
    }

    /// Prefers a queue without graphics, which a desktop does not compete for.
    fn choose_queues(&mut self, limits: &vk::PhysicalDeviceLimits) -> Result<(), String> {
        // SAFETY: `raw` came from this instance.
        let families = unsafe { self.instance.raw.get_physical_device_queue_family_properties(self.raw) };
        let graphics = config::get().allow_graphics_queue;
        let (index, family) = (0u32..)
            .zip(&families)
            .filter(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
            .min_by_key(|(_, family)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS) != graphics)
            .ok_or("it has no compute queue")?;
        self.queue_family = index;
        self.tick = (family.timestamp_valid_bits > 0).then_some(limits.timestamp_period);
        self.tick_bits = family.timestamp_valid_bits;
        let binding =
            (0u32..).zip(&families).filter(|pair| pair.1.queue_flags.contains(vk::QueueFlags::SPARSE_BINDING));
        let max_size = limits.sparse_address_space_size;
        self.sparse = binding.min_by_key(|pair| pair.0 != index).map(|pair| Sparse { queue_family: pair.0, max_size });
        Ok(())
    }

    /// Fills in identity and limits, and returns the features that the properties rule out.
    fn read_properties(&mut self) -> Features {
        let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut v12 = vk::PhysicalDeviceVulkan12Properties::default();
        let mut widths = vk::PhysicalDeviceSubgroupSizeControlProperties::default();
        let mut dot = vk::PhysicalDeviceShaderIntegerDotProductProperties::default();
        let mut buffers = vk::PhysicalDeviceMaintenance4Properties::default();
        let mut pci = vk::PhysicalDevicePCIBusInfoPropertiesEXT::default();
        let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let mut amd = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
        let mut import = vk::PhysicalDeviceExternalMemoryHostPropertiesEXT::default();
        let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut v11).push_next(&mut v12);
        if self.offers_or_includes(ash::ext::subgroup_size_control::NAME) {
            all = all.push_next(&mut widths);
        }
        if self.offers_or_includes(ash::khr::shader_integer_dot_product::NAME) {
            all = all.push_next(&mut dot);
        }
        if self.offers_or_includes(ash::khr::maintenance4::NAME) {
            all = all.push_next(&mut buffers);
        }
        let has_pci = self.offers(ash::ext::pci_bus_info::NAME);
        if has_pci {
            all = all.push_next(&mut pci);
        }
        if self.offers(ash::nv::shader_sm_builtins::NAME) {
            all = all.push_next(&mut nvidia);
        }
        if self.offers(ash::amd::shader_core_properties2::NAME) {
            all = all.push_next(&mut amd);
        }
        if self.offers(ash::ext::external_memory_host::NAME) {
            all = all.push_next(&mut import);
        }
        // SAFETY: the chain holds only structures that this device knows.
        unsafe { self.instance.raw.get_physical_device_properties2(self.raw, &mut all) };

        self.identity.driver_id = v12.driver_id.as_raw();
        self.identity.driver = format!("{} {}", text(v12.driver_name_as_c_str()), text(v12.driver_info_as_c_str()));
        self.identity.uuid = v11.device_uuid;
        self.identity.narrowest_subgroup = widths.min_subgroup_size;
        self.identity.has_mixed_sign_dot =
            dot.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated == vk::TRUE;
        self.identity.pci_address = has_pci.then(|| {
            format!("{:04x}:{:02x}:{:02x}.{:x}", pci.pci_domain, pci.pci_bus, pci.pci_device, pci.pci_function)
        });
        self.caps.float_modes = FloatModes {
            rounds_f16_to_even: v12.shader_rounding_mode_rte_float16 == vk::TRUE,
            keeps_f16_subnormals: v12.shader_denorm_preserve_float16 == vk::TRUE,
            keeps_f16_specials: v12.shader_signed_zero_inf_nan_preserve_float16 == vk::TRUE,
            keeps_f32_specials: v12.shader_signed_zero_inf_nan_preserve_float32 == vk::TRUE,
        };
        self.import_alignment = import.min_imported_host_pointer_alignment;
        self.max_allocation = v11.max_memory_allocation_size;
        if buffers.max_buffer_size > 0 {
            self.max_allocation = self.max_allocation.min(buffers.max_buffer_size);
            self.sparse.iter_mut().for_each(|sparse| sparse.max_size = sparse.max_size.min(buffers.max_buffer_size));
        }
        let vendor_id = config::tune("profile.vendor", self.identity.vendor_id.into()).try_into().unwrap_or(0);
        self.caps.architecture = Architecture::of(vendor_id, widths.min_subgroup_size);
        let counted = nvidia.shader_sm_count.max(amd.active_compute_unit_count);
        let Identity { device_id, kind, .. } = self.identity;
        let is_discrete = kind == DeviceKind::Discrete;
        let cores =
            if counted > 0 { counted.into() } else { estimate_cores(self.caps.architecture, device_id, is_discrete) };
        self.caps.cores = config::tune("profile.cores", cores).max(1);

        let has_known_width = self.choose_subgroup(&widths);
        let needed = vk::SubgroupFeatureFlags::ARITHMETIC
            | vk::SubgroupFeatureFlags::BALLOT
            | vk::SubgroupFeatureFlags::SHUFFLE
            | vk::SubgroupFeatureFlags::VOTE;
        let subgroups = has_known_width && v11.subgroup_supported_operations.contains(needed);
        // A software driver accelerates nothing, and is where these kernels are tested.
        let dot = dot.integer_dot_product4x8_bit_packed_signed_accelerated == vk::TRUE
            || self.identity.kind == DeviceKind::Cpu;
        // The matrix kernels find an overflow by its infinity. The known-answer check sees to their subnormals.
        let overflows = FloatModes { keeps_f16_subnormals: true, ..self.caps.float_modes } == FloatModes::ALL;
        lacking([(Feature::Subgroups, subgroups), (Feature::IntDot, dot), (Feature::Coopmat, overflows)])
    }

    /// False where the width cannot be trusted: there are several, and a pipeline cannot ask for one.
    fn choose_subgroup(&mut self, widths: &vk::PhysicalDeviceSubgroupSizeControlProperties) -> bool {
        let (narrowest, widest) = (widths.min_subgroup_size, widths.max_subgroup_size);
        let architecture = self.caps.architecture;
        self.pins_subgroup = widths.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE);
        self.caps.subgroup = architecture.best_subgroup().max(narrowest).min(widest.max(1)).into();
        if self.pins_subgroup {
            let largest = u64::from(widths.max_compute_workgroup_subgroups) * self.caps.subgroup;
            self.caps.max_workgroup = self.caps.max_workgroup.min(largest.max(Caps::floor().max_workgroup));
        }
        // MoltenVK gives a range for every GPU, but Apple's own have one width.
        let is_apples = architecture == Architecture::Apple && widest == architecture.best_subgroup();
        self.pins_subgroup || narrowest == widest && narrowest > 0 || is_apples
    }

    /// Returns the features that the device lacks, or why it is of no use.
    fn read_features(&mut self) -> Result<Features, String> {
        let mut v11 = vk::PhysicalDeviceVulkan11Features::default();
        let mut v12 = vk::PhysicalDeviceVulkan12Features::default();
        let mut widths = vk::PhysicalDeviceSubgroupSizeControlFeatures::default();
        let mut dot = vk::PhysicalDeviceShaderIntegerDotProductFeatures::default();
        let mut coopmat = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default();
        let mut clock = vk::PhysicalDeviceShaderClockFeaturesKHR::default();
        let mut bf16 = bfloat16::Features::new(false);
        let mut all = vk::PhysicalDeviceFeatures2::default().push_next(&mut v11).push_next(&mut v12);
        if self.offers_or_includes(ash::ext::subgroup_size_control::NAME) {
            all = all.push_next(&mut widths);
        }
        if self.offers_or_includes(ash::khr::shader_integer_dot_product::NAME) {
            all = all.push_next(&mut dot);
        }
        if self.offers(ash::khr::cooperative_matrix::NAME) {
            all = all.push_next(&mut coopmat);
        }
        if self.offers(ash::khr::shader_clock::NAME) {
            all = all.push_next(&mut clock);
        }
        if self.offers(bfloat16::NAME) {
            all = all.push_next(&mut bf16);
        }
        // SAFETY: the chain holds only structures that this device knows.
        unsafe { self.instance.raw.get_physical_device_features2(self.raw, &mut all) };
        let int64 = all.features.shader_int64;
        let total = self.memory(&[]).1;
        let sparse = self.sparse.filter(|_| all.features.sparse_binding == vk::TRUE);
        self.sparse = sparse.map(|sparse| Sparse { max_size: sparse.max_size.min(total), ..sparse });

        let on = |flags: &[vk::Bool32]| flags.iter().all(|&flag| flag == vk::TRUE);
        if !on(&[v12.buffer_device_address, v12.timeline_semaphore]) {
            return Err("its driver lacks buffer device addresses or timeline semaphores: update the driver".into());
        }
        if on(&[coopmat.cooperative_matrix]) {
            self.choose_matrices();
            self.caps.emulates_matrices = self.identity.kind == DeviceKind::Cpu;
        }
        Ok(lacking([
            (Feature::MemoryBudget, self.offers(ash::ext::memory_budget::NAME)),
            (Feature::UnifiedMemory, self.identity.shares_system_memory()),
            (Feature::HostImport, self.import_alignment.is_multiple_of(REGION_ALIGNMENT) && self.import_alignment > 0),
            (Feature::Int64, on(&[int64])),
            (Feature::SmallStorage, on(&[v11.storage_buffer16_bit_access, v12.storage_buffer8_bit_access])),
            (
                Feature::Subgroups,
                on(&[widths.compute_full_subgroups]) && (on(&[widths.subgroup_size_control]) || !self.pins_subgroup),
            ),
            (Feature::F16, on(&[v12.shader_float16])),
            (Feature::Tuned, on(&[v12.vulkan_memory_model, v12.vulkan_memory_model_device_scope])),
            (Feature::IntDot, on(&[dot.shader_integer_dot_product])),
            // Vulkan does not give this clock's unit, but drivers count it as they do timestamps.
            (Feature::Clock, on(&[clock.shader_device_clock]) && self.tick == Some(1.0)),
            (Feature::Coopmat, self.caps.mma_dim > 0),
            (
                Feature::Bf16,
                on(&[coopmat.cooperative_matrix, bf16.scalars, bf16.cooperative_matrix])
                    && self.matrix_shapes(bfloat16::COMPONENT_TYPE).contains(&self.caps.mma_shape),
            ),
            (
                Feature::KnownLayout,
                self.identity.driver_id == vk::DriverId::NVIDIA_PROPRIETARY.as_raw() && self.caps.mma_shape == [16; 3],
            ),
        ]))
    }

    /// M, N and K of the matrices of this type that sum in f32.
    fn matrix_shapes(&self, operands: vk::ComponentTypeKHR) -> Vec<[u64; 3]> {
        let functions = ash::khr::cooperative_matrix::Instance::new(&self.instance.entry, &self.instance.raw);
        // SAFETY: the device offers the extension.
        let shapes =
            unsafe { functions.get_physical_device_cooperative_matrix_properties(self.raw) }.unwrap_or_default();
        let float = vk::ComponentTypeKHR::FLOAT32;
        let is_wanted = |shape: &&vk::CooperativeMatrixPropertiesKHR| {
            [shape.a_type, shape.b_type, shape.c_type, shape.result_type] == [operands, operands, float, float]
                && shape.scope == vk::ScopeKHR::SUBGROUP
        };
        shapes.iter().filter(is_wanted).map(|shape| [shape.m_size, shape.n_size, shape.k_size].map(u64::from)).collect()
    }

    /// The largest f16 matrices, of those that kernels can make their squares of.
    fn choose_matrices(&mut self) {
        let shapes = self.matrix_shapes(vk::ComponentTypeKHR::FLOAT16);
        let usable = shapes.into_iter().filter(|sides| sides.iter().all(|side| MATRIX_SIDES.contains(side)));
        if let Some(shape @ [m, n, k]) = usable.max_by_key(|sides| sides.iter().product::<u64>()) {
            let wanted = Some(config::tune("profile.mma_dim", 0)).filter(|side| MATRIX_SIDES.contains(side));
            (self.caps.mma_shape, self.caps.mma_dim) = (shape, m.max(n).max(k).max(wanted.unwrap_or(0)));
        }
    }
}

fn lacking<const N: usize>(features: [(Feature, bool); N]) -> Features {
    features.into_iter().filter(|(_, present)| !present).map(|(feature, _)| feature).collect()
}
