//! macOS, where Vulkan is MoltenVK.

use std::ffi::{CStr, CString};

use mach2::dyld::{_dyld_get_image_name, _dyld_image_count};

pub use super::unix::*;

/// `dlopen` searches neither the Vulkan SDK's folder nor Homebrew's. MoltenVK also works without a loader.
pub const VULKAN_LOADERS: &[&str] = &[
    "libvulkan.1.dylib",
    "/usr/local/lib/libvulkan.1.dylib",
    "/opt/homebrew/lib/libvulkan.1.dylib",
    "libMoltenVK.dylib",
    "/usr/local/lib/libMoltenVK.dylib",
    "/opt/homebrew/lib/libMoltenVK.dylib",
];
pub const LOADER_ADVICE: &str = DRIVER_ADVICE;
pub const DRIVER_ADVICE: &str = "install MoltenVK (with Homebrew, molten-vk and vulkan-loader)";

pub(super) fn loaded_names() -> Vec<CString> {
    // SAFETY: an index past the last image gives null, and any other a C string.
    unsafe {
        let names = (0.._dyld_image_count()).map(|index| _dyld_get_image_name(index));
        names.filter(|name| !name.is_null()).map(|name| CStr::from_ptr(name).into()).collect()
    }
}

/// Makes the calling thread give way to others.
pub fn lower_thread_priority() {
    // SAFETY: it takes only numbers. A failure leaves the priority as it was.
    unsafe { libc::pthread_set_qos_class_self_np(libc::qos_class_t::QOS_CLASS_UTILITY, 0) };
}
