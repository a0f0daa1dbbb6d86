//! An opened device, and the one place where a failed Vulkan call becomes an error.

use std::ffi::CStr;

use ash::vk;
use parking_lot::Mutex;

use super::{Adapter, bfloat16};
use crate::error::{Error, Latch, Result};
use crate::feature::Feature;
use crate::quirks::driver::NVIDIA_PROPRIETARY;
use crate::{config, narrow};

pub struct Context {
    pub adapter: Adapter,
    pub(super) latch: &'static Latch,
    pub(super) device: ash::Device,
    pub(super) allocator: vk_mem::Allocator,
    pub(super) memory: vk::PhysicalDeviceMemoryProperties,
    /// Every kernel's layout: push constants, and no descriptors.
    pub(super) layout: vk::PipelineLayout,
    /// Reads counts of spills, registers and the like.
    pub(super) statistics: Option<ash::khr::pipeline_executable_properties::Device>,
    /// Command pools that finished recordings gave back.
    pub(super) spare_pools: Mutex<Vec<vk::CommandPool>>,
}

/// Turns on what the caps promise, and no more.
fn create_device(adapter: &Adapter, statistics: bool, priorities: bool) -> ash::prelude::VkResult<ash::Device> {
    let has = |feature| adapter.caps.has(feature);
    let features = vk::PhysicalDeviceFeatures::default()
        .sparse_binding(adapter.sparse.is_some())
        .shader_int64(has(Feature::Int64));
    let mut v11 = vk::PhysicalDeviceVulkan11Features::default().storage_buffer16_bit_access(has(Feature::SmallStorage));
    let mut v12 = vk::PhysicalDeviceVulkan12Features::default()
        .buffer_device_address(true)
        .timeline_semaphore(true)
        .storage_buffer8_bit_access(has(Feature::SmallStorage))
        .shader_float16(has(Feature::F16))
        .vulkan_memory_model(has(Feature::Tuned))
        .vulkan_memory_model_device_scope(has(Feature::Tuned));
    let mut widths = vk::PhysicalDeviceSubgroupSizeControlFeatures::default()
        .subgroup_size_control(adapter.pins_subgroup)
        .compute_full_subgroups(true);
    let mut dot = vk::PhysicalDeviceShaderIntegerDotProductFeatures::default().shader_integer_dot_product(true);
    let mut coopmat = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
    let mut bf16 = bfloat16::Features::new(true);
    let mut clock = vk::PhysicalDeviceShaderClockFeaturesKHR::default().shader_device_clock(true);
    let mut executables =
        vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default().pipeline_executable_info(true);
    let mut priority = vk::PhysicalDeviceMemoryPriorityFeaturesEXT::default().memory_priority(true);

    let mut extensions: Vec<&CStr> = vec![ash::khr::portability_subset::NAME];
    extensions.retain(|name| adapter.offers(name));
    extensions.extend(has(Feature::MemoryBudget).then_some(ash::ext::memory_budget::NAME));
    extensions.extend(has(Feature::HostImport).then_some(ash::ext::external_memory_host::NAME));
    let mut info = vk::DeviceCreateInfo::default().enabled_features(&features).push_next(&mut v11).push_next(&mut v12);
    let is_before_1_3 = adapter.version < vk::API_VERSION_1_3;
    if has(Feature::Subgroups) {
        extensions.extend(is_before_1_3.then_some(ash::ext::subgroup_size_control::NAME));
        info = info.push_next(&mut widths);
    }
    if has(Feature::IntDot) {
        extensions.extend(is_before_1_3.then_some(ash::khr::shader_integer_dot_product::NAME));
        info = info.push_next(&mut dot);
    }
    if has(Feature::Coopmat) {
        extensions.push(ash::khr::cooperative_matrix::NAME);
        info = info.push_next(&mut coopmat);
    }
    if has(Feature::Bf16) {
        extensions.push(bfloat16::NAME);
        info = info.push_next(&mut bf16);
    }
    if has(Feature::Clock) {
        extensions.push(ash::khr::shader_clock::NAME);
        info = info.push_next(&mut clock);
    }
    if statistics {
        extensions.push(ash::khr::pipeline_executable_properties::NAME);
        info = info.push_next(&mut executables);
    }
    if priorities {
        extensions.push(ash::ext::memory_priority::NAME);
        info = info.push_next(&mut priority);
    }
    let names: Vec<_> = extensions.iter().map(|name| name.as_ptr()).collect();
    let binding = adapter.sparse.map(|sparse| sparse.queue_family).filter(|&family| family != adapter.queue_family);
    let queue = |family| vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0]);
    let queues: Vec<_> = [adapter.queue_family].into_iter().chain(binding).map(queue).collect();
    let info = info.enabled_extension_names(&names).queue_create_infos(&queues);
    // SAFETY: the adapter offers everything that is asked for, and all that `info` points to outlives the call.
    unsafe { adapter.instance.raw.create_device(adapter.raw, &info, None) }
}

impl Context {
    /// Opens the device for the life of the process. Its failures trip `latch`.
    pub fn open(adapter: &Adapter, latch: &'static Latch) -> Result<&'static Self> {
        let refused = |cause| Error::NoDevice(format!("{} could not be opened: {cause:?}", adapter.identity.name));
        let instance = &adapter.instance.raw;
        // NVIDIA's driver counts no spills, so only the log would use its figures.
        let is_wanted = adapter.identity.driver_id != NVIDIA_PROPRIETARY || log::max_level() >= log::Level::Debug;
        let statistics = is_wanted && adapter.offers(ash::khr::pipeline_executable_properties::NAME);
        let priorities = config::get().memory_priority && adapter.offers(ash::ext::memory_priority::NAME);
        if config::get().memory_priority && !priorities {
            log::warn!("GGML_VK_ENABLE_MEMORY_PRIORITY: {} has no memory priorities", adapter.identity.driver);
        }
        let device = create_device(adapter, statistics, priorities).map_err(refused)?;

        let mut info = vk_mem::AllocatorCreateInfo::new(instance, &device, adapter.raw);
        info.vulkan_api_version = vk::API_VERSION_1_2;
        info.flags = vk_mem::AllocatorCreateFlags::BUFFER_DEVICE_ADDRESS;
        info.preferred_large_heap_block_size = super::memory::BLOCK_BYTES;
        if adapter.caps.has(Feature::MemoryBudget) {
            info.flags |= vk_mem::AllocatorCreateFlags::EXT_MEMORY_BUDGET;
        }
        info.flags.set(vk_mem::AllocatorCreateFlags::EXT_MEMORY_PRIORITY, priorities);
        let push = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(narrow::to_u32("the push constant size", adapter.caps.max_push_bytes)?)];
        let layout = vk::PipelineLayoutCreateInfo::default().push_constant_ranges(&push);
        // SAFETY: neither the instance nor the device is ever destroyed.
        let (allocator, layout, memory) = unsafe {
            (
                vk_mem::Allocator::new(info).map_err(refused)?,
                device.create_pipeline_layout(&layout, None).map_err(refused)?,
                instance.get_physical_device_memory_properties(adapter.raw),
            )
        };
        let statistics = statistics.then(|| ash::khr::pipeline_executable_properties::Device::new(instance, &device));
        let spare_pools = Mutex::default();
        let context =
            Self { adapter: adapter.clone(), latch, device, allocator, memory, layout, statistics, spare_pools };
        Ok(Box::leak(Box::new(context)))
    }

    pub(super) fn timeline(&self) -> Result<vk::Semaphore> {
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        // SAFETY: the device is alive.
        unsafe { self.device.create_semaphore(&vk::SemaphoreCreateInfo::default().push_next(&mut kind), None) }
            .map_err(|cause| self.refused("vkCreateSemaphore", cause))
    }

    /// A call failed and work was lost: nothing on this device can be trusted again.
    pub(super) fn lost(&self, call: &str, cause: impl std::fmt::Debug) -> Error {
        self.latch.trip(format_args!("{call} failed on {}: {cause:?}", self.adapter.identity.name))
    }

    /// A call that creates something failed. Only a lost device outlasts the call.
    pub(super) fn refused(&self, call: &str, cause: vk::Result) -> Error {
        if cause == vk::Result::ERROR_DEVICE_LOST {
            return self.lost(call, cause);
        }
        Error::OutOfMemory(format!("{call} failed on {}: {cause:?}", self.adapter.identity.name))
    }
}
