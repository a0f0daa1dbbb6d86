//! Linux.

use std::ffi::{CStr, CString, c_int, c_void};

pub use super::unix::*;

pub const VULKAN_LOADERS: &[&str] = &["libvulkan.so.1"];
pub const LOADER_ADVICE: &str = "install it (on Debian, libvulkan1)";
pub const DRIVER_ADVICE: &str =
    "install your GPU's Vulkan driver (on Debian, mesa-vulkan-drivers or nvidia-vulkan-icd)";

pub(super) fn loaded_names() -> Vec<CString> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and the vector below.
        unsafe {
            if !(*info).dlpi_name.is_null() {
                (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into());
            }
        }
        0
    }
    let mut names = Vec::<CString>::new();
    // SAFETY: the callback only adds to the vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut names).cast()) };
    names
}

/// Makes the calling thread give way to others. Niceness would not do: its core would count as busy, so that two of a
/// host's spinning threads would share another, and wait 16 ms and more for each other in every batch.
pub fn lower_thread_priority() {
    // SAFETY: zeros are a valid priority for this policy, and zero names the calling thread. A failure changes nothing.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
}
