//! Vulkan structures that are newer than ash.

use std::ffi::{CStr, c_void};

use ash::vk;

pub const COOPMAT2_NAME: &CStr = c"VK_NV_cooperative_matrix2";

/// `VkPhysicalDeviceCooperativeMatrix2FeaturesNV`.
#[repr(C)]
pub struct Coopmat2Features {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    /// Workgroup scope, flexible dimensions, reductions, conversions, per-element operations, tensor addressing and
    /// block loads. Kernels need them all.
    pub flags: [vk::Bool32; 7],
}

impl Coopmat2Features {
    pub fn new(value: vk::Bool32) -> Self {
        Self { s_type: vk::StructureType::from_raw(1_000_593_000), p_next: std::ptr::null_mut(), flags: [value; 7] }
    }
}

// SAFETY: the structure starts with sType and pNext, and the specification lets it extend this one.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Coopmat2Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsDeviceCreateInfo for Coopmat2Features {}
