//! The symbols that ggml hosts look for: two for loading at run time, and the eight of `ggml-vulkan.h`.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use super::abi::Object;
use super::device::Gpu;
use super::loader::export_with_caller;
use super::registry::{self, RawRegistry};
use super::{backend, takeover};
use crate::ffi::guard::guard;

/// Any positive score beats a library that gives none, as ggml's own Vulkan backend does.
const SCORE: c_int = 100;

extern "C" fn registry_for(caller: *const c_void) -> Option<&'static RawRegistry> {
    registry::open(caller).map(|registry| registry.raw)
}

extern "C" fn registry_for_loading(caller: *const c_void) -> Option<&'static RawRegistry> {
    let registry = registry::open(caller)?;
    _ = guard(|| takeover::displace_others(caller, registry));
    Some(registry.raw)
}

extern "C" fn score_for(caller: *const c_void) -> c_int {
    if registry::open(caller).is_some_and(|registry| !registry.gpus.is_empty()) { SCORE } else { 0 }
}

export_with_caller! {
    /// The registry, or null in a ggml that cannot be served.
    ggml_backend_init -> Option<&'static RawRegistry> = registry_for_loading
}

export_with_caller! {
    /// The same, for a host that links to its Vulkan backend.
    ggml_backend_vk_reg -> Option<&'static RawRegistry> = registry_for
}

export_with_caller! {
    /// Zero unless the host can be served and there is a device, so that the host can choose another library.
    ggml_backend_score -> c_int = score_for
}

fn gpus() -> &'static [&'static Gpu] {
    registry::open(ptr::null()).map_or(&[], |registry| registry.gpus)
}

fn gpu(index: impl TryInto<usize> + Copy + std::fmt::Display) -> Option<&'static Gpu> {
    let gpus = gpus();
    let found = index.try_into().ok().and_then(|index| gpus.get(index).copied());
    if found.is_none() {
        log::error!("there is no device {index}: the count of devices is {}", gpus.len());
    }
    found
}

#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_vk_init(device: usize) -> Option<Object> {
    backend::new(gpu(device)?)
}

/// # Safety
/// `backend` is null or alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_is_vk(backend: Option<Object>) -> bool {
    // SAFETY: the caller's promise.
    backend.is_some_and(|backend| unsafe { backend::is_ours(backend) })
}

#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_vk_get_device_count() -> c_int {
    c_int::try_from(gpus().len()).unwrap_or(c_int::MAX)
}

/// # Safety
/// `description` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_vk_get_device_description(device: c_int, description: *mut c_char, size: usize) {
    let text = gpu(device).map_or(&[][..], |gpu| gpu.description.as_bytes());
    if let (Some(room), false) = (size.checked_sub(1), description.is_null()) {
        let len = text.len().min(room);
        // SAFETY: the text and its terminator fit in the caller's room.
        unsafe {
            description.copy_from_nonoverlapping(text.as_ptr().cast(), len);
            description.add(len).write(0);
        }
    }
}

/// # Safety
/// `free` and `total` are each null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_backend_vk_get_device_memory(device: c_int, free: *mut usize, total: *mut usize) {
    let bytes = gpu(device).map(Gpu::memory).unwrap_or_default();
    for (target, value) in [(free, bytes.0), (total, bytes.1)] {
        if !target.is_null() {
            // SAFETY: the caller's promise.
            unsafe { target.write(value) };
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_vk_buffer_type(device: usize) -> Option<Object> {
    gpu(device).map(|gpu| gpu.buffer_type)
}

#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_vk_host_buffer_type() -> Option<Object> {
    gpu(0usize).map(|gpu| gpu.pinned_type)
}
