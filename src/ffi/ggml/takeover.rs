//! Takes other backends' listings of our GPUs out of the host's registry.
//!
//! Hosts use the first listing of a GPU, and ggml loads the backend that the user names last.

use std::ffi::{c_char, c_void};

use super::abi::{DeviceProperties, Object, word_of};
use super::device::Gpu;
use super::loader::Library;
use super::registry::{NAME, Registry};
use super::symbols::{functions, text};
use crate::error::Result;

functions!(Listing {
    ggml_backend_reg_count: unsafe extern "C" fn() -> usize,
    ggml_backend_reg_get: unsafe extern "C" fn(usize) -> Object,
    ggml_backend_reg_name: unsafe extern "C" fn(Object) -> *const c_char,
    ggml_backend_reg_dev_count: unsafe extern "C" fn(Object) -> usize,
    ggml_backend_reg_dev_get: unsafe extern "C" fn(Object, usize) -> Object,
    ggml_backend_dev_get_props: unsafe extern "C" fn(Object, *mut DeviceProperties),
    ggml_backend_device_register: unsafe extern "C" fn(Object),
    ggml_backend_unload: unsafe extern "C" fn(Object),
});

/// The backends that drive a GPU of this machine through another interface than Vulkan.
const GPU_BACKENDS: [&str; 5] = ["CUDA", "ROCm", "MUSA", "SYCL", "OpenCL"];

impl Listing {
    /// # Safety
    /// `device` is alive.
    unsafe fn is_one_of(&self, device: Object, gpus: &[&Gpu]) -> bool {
        // SAFETY: measuring confirmed the structure, zeros are a valid one, and a device keeps its strings.
        let (id, description) = unsafe {
            let mut properties: DeviceProperties = std::mem::zeroed();
            (self.ggml_backend_dev_get_props)(device, &raw mut properties);
            (text(properties.device_id), text(properties.description))
        };
        gpus.iter().map(|gpu| gpu.device.identity()).any(|ours| match &ours.pci_address {
            Some(address) if !id.is_empty() => address.eq_ignore_ascii_case(id),
            _ => ours.name == description,
        })
    }

    /// # Safety
    /// `backend` is registered, and no other thread uses the host's registry.
    unsafe fn displace(&self, backend: Object, gpus: &[&Gpu]) {
        // SAFETY: the caller's promise. A backend starts with a number and then its first function.
        unsafe {
            let name = text((self.ggml_backend_reg_name)(backend));
            let mut kept = Vec::new();
            if GPU_BACKENDS.contains(&name) {
                let count = (self.ggml_backend_reg_dev_count)(backend);
                let devices = (0..count).map(|index| (self.ggml_backend_reg_dev_get)(backend, index));
                kept.extend(devices.filter(|&device| !self.is_one_of(device, gpus)));
                if kept.len() == count {
                    return;
                }
            } else if name.as_bytes() != NAME.to_bytes() {
                return;
            }
            // The host closes what it unloads, but the application may hold that backend's devices.
            std::mem::forget(Library::containing(std::ptr::without_provenance(backend.get(1))));
            (self.ggml_backend_unload)(backend);
            kept.into_iter().for_each(|device| (self.ggml_backend_device_register)(device));
            log::info!("taking the place of the host's {name} backend");
        }
    }
}

/// For a host that is about to register us. One that links to us is still building its registry, and must not be asked.
pub fn displace_others(caller: *const c_void, ours: &Registry) -> Result<()> {
    // An application may call the entry point itself, and have no registry.
    let Some(Ok(call)) = Library::calling(caller).map(|library| Listing::find(&library)) else { return Ok(()) };
    if ours.gpus.is_empty() {
        return Ok(());
    }
    // SAFETY: the host is changing its registry on this thread, so no other may use it. Going backwards, removing a
    // backend moves none that is still to come.
    unsafe {
        for index in (0..(call.ggml_backend_reg_count)()).rev() {
            let backend = (call.ggml_backend_reg_get)(index);
            if backend.address() != word_of(ours.raw) {
                call.displace(backend, ours.gpus);
            }
        }
    }
    Ok(())
}
