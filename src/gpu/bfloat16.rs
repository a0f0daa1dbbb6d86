//! The parts of `VK_KHR_shader_bfloat16` that are used, which ash does not have yet.

use std::ffi::{CStr, c_void};

use ash::vk;

pub const NAME: &CStr = c"VK_KHR_shader_bfloat16";
pub const COMPONENT_TYPE: vk::ComponentTypeKHR = vk::ComponentTypeKHR::from_raw(1_000_141_000);
const STRUCTURE_TYPE: vk::StructureType = vk::StructureType::from_raw(1_000_141_000);

/// `VkPhysicalDeviceShaderBfloat16FeaturesKHR`.
#[repr(C)]
pub struct Features {
    s_type: vk::StructureType,
    p_next: *mut c_void,
    pub scalars: vk::Bool32,
    dot_product: vk::Bool32,
    pub cooperative_matrix: vk::Bool32,
}

impl Features {
    pub fn new(are_wanted: bool) -> Self {
        let (scalars, cooperative_matrix) = (are_wanted.into(), are_wanted.into());
        Self { s_type: STRUCTURE_TYPE, p_next: std::ptr::null_mut(), scalars, dot_product: 0, cooperative_matrix }
    }
}

// SAFETY: it starts with a type and a link, and the extension lets it extend both.
unsafe impl vk::ExtendsPhysicalDeviceFeatures2 for Features {}
// SAFETY: as above.
unsafe impl vk::ExtendsDeviceCreateInfo for Features {}
