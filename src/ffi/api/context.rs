//! Devices and contexts.

use std::ffi::{CString, c_char};
use std::sync::{Arc, OnceLock};

use super::arguments::{self, Growing, call, give, on_device, out, required};
use super::library::{c_string, geist_vk_status};
use crate::backend::{self, Device};
use crate::builder::Context;
use crate::caps::DeviceKind;
use crate::error::{Error, Result};
use crate::narrow;

/// What sort of hardware a device is.
pub type geist_vk_device_kind = u32;

pub const GEIST_VK_DEVICE_OTHER: geist_vk_device_kind = 0;
pub const GEIST_VK_DEVICE_DISCRETE: geist_vk_device_kind = 1;
pub const GEIST_VK_DEVICE_INTEGRATED: geist_vk_device_kind = 2;
/// A software driver. It is listed only when GGML_VK_VISIBLE_DEVICES names it.
pub const GEIST_VK_DEVICE_CPU: geist_vk_device_kind = 3;

/// Facts about a device. The library owns the strings, which live as long as the process.
#[repr(C)]
pub struct geist_vk_device_info {
    pub struct_size: u32,
    pub kind: geist_vk_device_kind,
    pub name: *const c_char,
    /// The driver's name and version.
    pub driver: *const c_char,
    /// As "0000:01:00.0", or "" where the driver does not say.
    pub pci_address: *const c_char,
    /// Bytes that could be allocated at the time of the call.
    pub memory_free: u64,
    pub memory_total: u64,
    pub max_buffer_size: u64,
    /// The size of the pages that geist_vk_buffer_init_host takes, or 0 where the device takes none.
    pub host_alignment: u64,
}

// SAFETY: `repr(C)` numbers and raw pointers after the size, without padding.
unsafe impl Growing for geist_vk_device_info {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, max_buffer_size) + size_of::<u64>();
}

#[repr(C)]
pub struct geist_vk_context_options {
    pub struct_size: u32,
    /// 1 makes every fallback of this context an error, as GEIST_VK_STRICT=1 does for all. 0 follows that variable.
    pub strict: u32,
}

// SAFETY: `repr(C)` numbers after the size, without padding.
unsafe impl Growing for geist_vk_context_options {
    const FIRST_SIZE: usize = 8;
}

/// A device, the options under which work runs on it, and the plans of the graphs that have run.
pub struct geist_vk_context(pub(super) Arc<Context>);

fn find(index: u32) -> Result<&'static Arc<Device>> {
    let devices = backend::devices()?;
    let missing = || Error::Invalid(format!("device is {index}, and must be under {}", devices.len()));
    devices.get(index as usize).ok_or_else(missing)
}

/// The number of usable devices. With none, `*count` is 0 and the status is GEIST_VK_ERROR_NO_DEVICE, whose message
/// gives the cause and the cure. The list is made once, and GGML_VK_VISIBLE_DEVICES selects and orders it.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_device_count(count: *mut u32) -> geist_vk_status {
    call("device_count", || {
        // SAFETY: the header's contract.
        let count = unsafe { out("count", count) }?.write(0);
        *count = narrow::to_u32("count", backend::devices()?.len() as u64)?;
        Ok(())
    })
}

/// Describes a device, and says how much of its memory is free.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_device_get_info(device: u32, info: *mut geist_vk_device_info) -> geist_vk_status {
    static TEXTS: OnceLock<Vec<[CString; 3]>> = OnceLock::new();
    let texts = |device: &Arc<Device>| {
        let who = device.identity();
        [&who.name, &who.driver, who.pci_address.as_deref().unwrap_or_default()].map(c_string)
    };
    call("device_get_info", || {
        let (found, all) = (find(device)?, backend::devices()?);
        let [name, driver, pci_address] = &TEXTS.get_or_init(|| all.iter().map(texts).collect())[device as usize];
        let (memory_free, memory_total) = found.memory();
        let ours = geist_vk_device_info {
            struct_size: 0,
            kind: match found.identity().kind {
                DeviceKind::Discrete => GEIST_VK_DEVICE_DISCRETE,
                DeviceKind::Integrated => GEIST_VK_DEVICE_INTEGRATED,
                DeviceKind::Cpu => GEIST_VK_DEVICE_CPU,
                DeviceKind::Other => GEIST_VK_DEVICE_OTHER,
            },
            name: name.as_ptr(),
            driver: driver.as_ptr(),
            pci_address: pci_address.as_ptr(),
            memory_free,
            memory_total,
            max_buffer_size: found.max_buffer_size(),
            host_alignment: found.import_alignment().unwrap_or(0),
        };
        // SAFETY: the header's contract.
        unsafe { arguments::write("info", info, &ours) }
    })
}

/// Makes a context on a device. `options` may be NULL. Contexts of one device can use each other's buffers.
///
/// You own `*context`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_context_init(
    device: u32,
    options: *const geist_vk_context_options,
    context: *mut *mut geist_vk_context,
) -> geist_vk_status {
    call("context_init", || {
        // SAFETY: the header's contract.
        let (options, context) = unsafe { (arguments::options(options)?, out("context", context)?) };
        ensure!(options.strict <= 1, "options->strict is {}, and must be 0 or 1", options.strict);
        let device = find(device)?;
        context.write(give(geist_vk_context(on_device(device, || Context::new(device, options.strict == 1))?)));
        Ok(())
    })
}

/// Frees a context. Its buffers, tensors and graphs stay usable. It may wait for queued work. NULL is ignored.
///
/// Threads: any, once no other uses the handle.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_context_free(context: Option<Box<geist_vk_context>>) {
    call("context_free", || {
        drop(context);
        Ok(())
    });
}

/// Waits for all that was queued on the context's device before the call, and reports whether any of it failed.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_synchronize(context: Option<&geist_vk_context>) -> geist_vk_status {
    call("synchronize", || {
        let context = &required("context", context)?.0;
        on_device(context.device(), || context.synchronize())
    })
}
