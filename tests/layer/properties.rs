//! Changes what the device says of itself.

use std::ffi::CStr;

use ash::vk::{self, TaggedStructure};

use crate::calls::Arguments;
use crate::memory;
use crate::state::{number, setting};

/// The loader also calls these itself.
pub const QUERIES: [&CStr; 2] = [c"vkGetPhysicalDeviceProperties", c"vkGetPhysicalDeviceMemoryProperties"];

/// The structure of type `T` in the chain that starts at `start`.
pub unsafe fn find<'a, T: TaggedStructure>(start: usize) -> Option<&'a mut T> {
    let mut link = start as *mut vk::BaseOutStructure;
    // SAFETY: callers pass a chain of output structures.
    unsafe {
        while !link.is_null() && (*link).s_type != T::STRUCTURE_TYPE {
            link = (*link).p_next;
        }
        link.cast::<T>().as_mut()
    }
}

fn replace<T: std::str::FromStr>(field: &mut T, name: &str) {
    if let Some(value) = number(name) {
        *field = value;
    }
}

fn alter_limits(properties: &mut vk::PhysicalDeviceProperties) {
    let limits = &mut properties.limits;
    limits.max_compute_work_group_count.iter_mut().for_each(|count| replace(count, "groups"));
    if setting("floor").is_some() {
        properties.api_version = vk::API_VERSION_1_2;
        limits.max_compute_work_group_count = [65_535; 3];
        limits.max_compute_work_group_size = [128, 128, 64];
        limits.max_compute_work_group_invocations = 128;
        limits.max_compute_shared_memory_size = 16 << 10;
        limits.max_push_constants_size = 128;
    }
    if setting("video").is_some() {
        properties.device_type = vk::PhysicalDeviceType::DISCRETE_GPU;
    }
    if setting("integrated").is_some() {
        properties.device_type = vk::PhysicalDeviceType::INTEGRATED_GPU;
    }
}

unsafe fn alter_properties(chain: usize) {
    // SAFETY: callers pass the output of vkGetPhysicalDeviceProperties2.
    unsafe {
        alter_limits(&mut find::<vk::PhysicalDeviceProperties2>(chain).unwrap().properties);
        if let Some(v11) = find::<vk::PhysicalDeviceVulkan11Properties>(chain) {
            replace(&mut v11.max_memory_allocation_size, "allocation");
        }
        if let (Some(v12), Some(id)) = (find::<vk::PhysicalDeviceVulkan12Properties>(chain), number("driver")) {
            v12.driver_id = vk::DriverId::from_raw(id);
        }
    }
}

unsafe fn remove_features(chain: usize) {
    // SAFETY: callers pass the output of vkGetPhysicalDeviceFeatures2.
    unsafe {
        find::<vk::PhysicalDeviceFeatures2>(chain).unwrap().features = Default::default();
        if let Some(v11) = find::<vk::PhysicalDeviceVulkan11Features>(chain) {
            v11.storage_buffer16_bit_access = vk::FALSE;
        }
        if let Some(v12) = find::<vk::PhysicalDeviceVulkan12Features>(chain) {
            (v12.storage_buffer8_bit_access, v12.shader_float16, v12.vulkan_memory_model) = Default::default();
        }
    }
}

/// Changes the answer that the driver has just given.
pub unsafe fn alter(name: &str, [_, answer, requirements, ..]: Arguments) {
    let has_heaps = setting("video").is_some();
    // SAFETY: each arm reads the arguments of the function that it names.
    unsafe {
        match name {
            "vkGetPhysicalDeviceProperties" => alter_limits(&mut *(answer as *mut _)),
            "vkGetPhysicalDeviceProperties2" => alter_properties(answer),
            "vkGetPhysicalDeviceFeatures2" if setting("floor").is_some() => remove_features(answer),
            "vkGetPhysicalDeviceMemoryProperties" => memory::replace_heaps(&mut *(answer as *mut _)),
            "vkGetPhysicalDeviceMemoryProperties2" => {
                memory::replace_heaps(
                    &mut find::<vk::PhysicalDeviceMemoryProperties2>(answer).unwrap().memory_properties,
                );
                find(answer).into_iter().for_each(memory::replace_budget);
            }
            "vkGetBufferMemoryRequirements" if has_heaps => {
                (*(requirements as *mut vk::MemoryRequirements)).memory_type_bits = memory::ALL_TYPES;
            }
            "vkGetBufferMemoryRequirements2" if has_heaps => {
                find::<vk::MemoryRequirements2>(requirements).unwrap().memory_requirements.memory_type_bits =
                    memory::ALL_TYPES;
            }
            _ => {}
        }
    }
}
