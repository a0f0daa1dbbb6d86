//! The registry: the root of everything that the host holds.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::abi::{Object, Word, slot, word_of};
use super::device::{GPUS, Gpu, gpus};
use super::host::{self, Host};
use super::{communicator, device_vtable, record, symbols};
use crate::ffi::guard::{guard, guard_at_exit};
use crate::{backend, config, logging, os};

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
    pub gpus: &'static [&'static Gpu],
}

static REGISTRY: OnceLock<Registry> = OnceLock::new();

/// The registry, or None, with one line that says why, if the caller's ggml cannot be served.
pub fn open(caller: *const c_void) -> Option<&'static Registry> {
    static LAST_REFUSAL: Mutex<String> = Mutex::new(String::new());
    let attach = || host::attach(caller).map(|host| REGISTRY.get_or_init(|| Registry::new(host)));
    let opened = guard(|| (!config::get().off).then(attach).transpose());
    if let Err(error) = &opened {
        let refusal = error.to_string();
        if std::mem::replace(&mut *LAST_REFUSAL.lock(), refusal.clone()) != refusal {
            record::update(|usage| usage.refusal = Some(refusal.clone()));
            end_if_strict(&refusal);
            log::error!("not loaded: {refusal}");
        }
    }
    opened.ok()?
}

/// A host that gets no device goes on with another backend, and no call of its could be failed.
fn end_if_strict(cause: &str) {
    if config::get().strict {
        host::end_process(&format!("GEIST_VK_STRICT: the host would run without geist-vk: {cause}"));
    }
}

impl Registry {
    fn new(host: &'static Host) -> Self {
        logging::set_sink(Some(Arc::new(|level, text| {
            // A host's log may hide a problem found while loading, or lose it in an early exit.
            if level > log::Level::Warn || !gpus().is_empty() { host.log(level, text) } else { logging::print(text) }
        })));
        let raw = Box::leak(Box::new(RawRegistry {
            api_version: host.layout.api_version(),
            vtable: [slot!(name), slot!(device_count), slot!(device), slot!(extension)],
            context: 0,
        }));
        let devices = backend::devices();
        record::update(|usage| usage.no_device = devices.as_ref().err().map(ToString::to_string));
        let devices = devices.unwrap_or_else(|error| {
            end_if_strict(&error.to_string());
            log::warn!("{error}");
            &[]
        });
        let mut gpus = Vec::new();
        for device in devices {
            let gpu = device_vtable::new(
                host,
                word_of(raw),
                &format!("{}{}", NAME.to_string_lossy(), gpus.len()),
                device,
                &gpus,
            );
            let identity = device.identity();
            log::info!("{} is {} ({})", gpu.name.to_string_lossy(), identity.name, identity.driver);
            gpus.push(gpu);
        }
        log::debug!("version {} in ggml {}, layout {:?}", env!("CARGO_PKG_VERSION"), host.version, host.layout);
        os::at_exit(report);
        Self { raw, gpus: GPUS.get_or_init(|| gpus) }
    }
}

extern "C" fn report() {
    guard_at_exit(record::at_exit);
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

unsafe extern "C" fn extension(_: &RawRegistry, name: *const c_char) -> Word {
    // SAFETY: the host passes a C string, and its text is not kept.
    match unsafe { symbols::text(name) } {
        "ggml_backend_get_features" => slot!(features),
        "ggml_backend_comm_init" => slot!(communicator::new),
        "ggml_backend_comm_free" => slot!(communicator::free),
        "ggml_backend_comm_allreduce_tensor" => slot!(communicator::all_reduce),
        _ => 0,
    }
}

/// Pairs of a name and a value, up to a null name. llama.cpp and whisper.cpp print them in their system information.
extern "C" fn features(_: &RawRegistry) -> *const [*const c_char; 2] {
    const FEATURES: &[[*const c_char; 2]] =
        &[[c"GEIST_VK".as_ptr(), concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()], [std::ptr::null(); 2]];
    FEATURES.as_ptr()
}
