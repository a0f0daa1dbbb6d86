//! The registry: the root of everything that the host holds.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::abi::{Object, Word, slot};
use super::device::Gpu;
use super::host::{self, Host};
use crate::backend::{self, fallback};
use crate::ffi::guard::{guard, guard_at_exit};
use crate::os;

/// Hosts and their users know the backend by this name, and its devices by this name and a number.
pub const NAME: &CStr = c"Vulkan";

#[repr(C)]
pub struct RawRegistry {
    api_version: c_int,
    vtable: [Word; 4],
    context: Word,
}

pub struct Registry {
    pub raw: &'static RawRegistry,
    pub gpus: Vec<&'static Gpu>,
}

static REGISTRY: OnceLock<Registry> = OnceLock::new();

/// The registry, or None, with one line that says why, if the caller's ggml cannot be served.
pub fn open(caller: *const c_void) -> Option<&'static Registry> {
    static LAST_REFUSAL: Mutex<String> = Mutex::new(String::new());
    let opened = guard(|| host::attach(caller).map(|host| REGISTRY.get_or_init(|| Registry::new(host))));
    if let Err(error) = &opened {
        let refusal = error.to_string();
        if std::mem::replace(&mut *LAST_REFUSAL.lock(), refusal.clone()) != refusal {
            log::error!("not loaded: {refusal}");
        }
    }
    opened.ok()
}

pub fn gpus() -> &'static [&'static Gpu] {
    REGISTRY.get().map_or(&[], |registry| &registry.gpus)
}

impl Registry {
    fn new(host: &Host) -> Self {
        let raw = Box::leak(Box::new(RawRegistry {
            api_version: host.layout.api_version(),
            vtable: [slot!(name), slot!(device_count), slot!(device), slot!(extension)],
            context: 0,
        }));
        let devices = backend::devices().unwrap_or_else(|error| {
            log::warn!("{error}");
            &[]
        });
        let mut gpus = Vec::new();
        for device in devices {
            let gpu = Gpu::new(host, raw, device, &gpus);
            let identity = device.identity();
            log::info!("{} is {} ({})", gpu.name.to_string_lossy(), identity.name, identity.driver);
            gpus.push(gpu);
        }
        log::debug!("version {} in ggml {}, layout {:?}", env!("CARGO_PKG_VERSION"), host.version, host.layout);
        os::at_exit(report);
        Self { raw, gpus }
    }
}

extern "C" fn report() {
    guard_at_exit(fallback::report);
}

extern "C" fn name(_: &RawRegistry) -> *const c_char {
    NAME.as_ptr()
}

extern "C" fn device_count(_: &RawRegistry) -> usize {
    gpus().len()
}

extern "C" fn device(_: &RawRegistry, index: usize) -> Option<Object> {
    gpus().get(index).map(|gpu| gpu.object)
}

extern "C" fn extension(_: &RawRegistry, _name: *const c_char) -> *const c_void {
    std::ptr::null()
}
