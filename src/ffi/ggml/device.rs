//! A device as the host sees it.

use std::ffi::{CString, c_char, c_int};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::abi::{
    DEVICE_GPU, DEVICE_INTEGRATED_GPU, DEVICE_SLOTS, DeviceProperties, Object, RawTensor, Word, slot, word_of,
};
use super::host::{self, Host, c_string};
use super::names::Action;
use super::registry::{self, RawRegistry};
use super::{backend, buffer, declines, event, pinned, record};
use crate::backend::Device;
use crate::caps::DeviceKind;
use crate::config;
use crate::error::{Error, Result};
use crate::ffi::guard::guard_or;
use crate::op::Op;

/// Below this many tokens, uploading a weight costs more than the CPU takes to use it.
const OFFLOAD_MIN_BATCH: u64 = 32;

pub struct Gpu {
    pub device: Arc<Device>,
    pub object: Object,
    pub buffer_type: Object,
    pub pinned_type: Object,
    pub name: CString,
    pub description: CString,
    id: Option<CString>,
    loss_reported: AtomicBool,
}

impl Gpu {
    pub fn new(host: &Host, registry: &'static RawRegistry, device: &Arc<Device>, earlier: &[&Self]) -> &'static Self {
        let home = Box::leak(Box::<Self>::new_uninit());
        let context = word_of(home.as_ptr());
        let fields: [Word; DEVICE_SLOTS + 2] = [
            slot!(name),
            slot!(description),
            slot!(memory),
            slot!(kind),
            slot!(properties),
            slot!(new_backend),
            slot!(buffer_type),
            slot!(pinned_type),
            0, // buffer_from_host_ptr
            slot!(supports_op),
            slot!(supports_buffer_type),
            slot!(offloads),
            slot!(event::new),
            slot!(event::free),
            slot!(event::synchronize),
            word_of(registry),
            context,
        ];
        let object = Object::new(fields.into());
        // llama.cpp drops a device whose id it has seen, which would undo listing one GPU twice.
        let id = device.identity().pci_address.as_deref().map(c_string);
        home.write(Self {
            device: Arc::clone(device),
            object,
            buffer_type: buffer::new_type(host.layout, object, context),
            pinned_type: pinned::new_type(host.layout, object, context),
            name: c_string(&format!("{}{}", registry::NAME.to_string_lossy(), earlier.len())),
            // Ollama matches GPUs across backends by their descriptions, without what is in parentheses.
            description: c_string(&format!("{} (geist-vk {})", device.identity().name, env!("CARGO_PKG_VERSION"))),
            id: id.filter(|id| earlier.iter().all(|gpu| gpu.id.as_ref() != Some(id))),
            loss_reported: AtomicBool::new(false),
        })
    }

    /// # Safety
    /// `device` is one of our devices.
    pub unsafe fn of(device: Object) -> &'static Self {
        // SAFETY: the caller's promise; a `Gpu` lives for ever.
        unsafe { device.context(DEVICE_SLOTS + 1) }
    }

    /// # Safety
    /// `buffer_type` is one of our buffer types.
    pub unsafe fn of_buffer_type(buffer_type: Object) -> &'static Self {
        // SAFETY: the caller's promise; a `Gpu` lives for ever.
        unsafe { buffer_type.context(host::get().layout.buffer_type_slots() + 1) }
    }

    /// Runs `body` in the panic guard. A panic fails the device.
    pub fn guard<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        guard_or(|cause| self.device.fail(cause), body).inspect_err(|_| self.notice_failure())
    }

    fn notice_failure(&self) {
        let Err(error) = self.device.check() else { return };
        record::failure(&error);
        if config::get().exit_on_failure {
            host::end_process(&format!(
                "GEIST_VK_EXIT_ON_FAILURE: {} has failed: {error}",
                self.name.to_string_lossy()
            ));
        }
    }

    /// Runs a call that tells the host of failure by its result, and logs the cause, which that result cannot carry.
    pub fn attempt<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.guard(body).inspect_err(|error| log::error!("{}: {error}", self.name.to_string_lossy()))
    }

    /// Runs a call that has no way to tell the host of failure. The host will go on as if the work were done, so
    /// any error fails the device.
    pub fn must(&self, what: &str, body: impl FnOnce() -> Result<()>) -> Result<()> {
        self.guard(body).map_err(|cause| self.lose(what, &cause))
    }

    fn lose(&self, what: &str, cause: &Error) -> Error {
        let error = self.device.fail(format_args!("{what} failed: {cause}"));
        self.notice_failure();
        if !self.loss_reported.swap(true, Ordering::Relaxed) {
            let name = self.name.to_string_lossy();
            log::error!("{name}: {error}. From now on its graphs fail, and its tensors read as NaN or -1");
        }
        error
    }

    /// Free and total bytes.
    pub fn memory(&self) -> (usize, usize) {
        let (free, total) = self.attempt(|| Ok(self.device.memory())).unwrap_or_default();
        (usize::try_from(free).unwrap_or(usize::MAX), usize::try_from(total).unwrap_or(usize::MAX))
    }

    fn kind(&self) -> c_int {
        if self.device.identity().kind == DeviceKind::Integrated { DEVICE_INTEGRATED_GPU } else { DEVICE_GPU }
    }
}

/// One of our devices, as the first argument of a function in its own vtable.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(Object);

impl Handle {
    pub fn gpu(self) -> &'static Gpu {
        // SAFETY: only the host makes handles, by calling a device's function with that device.
        unsafe { Gpu::of(self.0) }
    }
}

extern "C" fn name(device: Handle) -> *const c_char {
    device.gpu().name.as_ptr()
}

extern "C" fn description(device: Handle) -> *const c_char {
    device.gpu().description.as_ptr()
}

unsafe extern "C" fn memory(device: Handle, free: *mut usize, total: *mut usize) {
    let bytes = device.gpu().memory();
    // SAFETY: the host passes room for both.
    unsafe {
        free.write(bytes.0);
        total.write(bytes.1);
    }
}

extern "C" fn kind(device: Handle) -> c_int {
    device.gpu().kind()
}

extern "C" fn properties(device: Handle, properties: &mut DeviceProperties) {
    let gpu = device.gpu();
    let (memory_free, memory_total) = gpu.memory();
    *properties = DeviceProperties {
        name: gpu.name.as_ptr(),
        description: gpu.description.as_ptr(),
        memory_free,
        memory_total,
        kind: gpu.kind(),
        device_id: gpu.id.as_ref().map_or(ptr::null(), |id| id.as_ptr()),
        asynchronous: !config::get().no_async,
        host_buffer: true,
        buffer_from_host_pointer: false,
        events: true,
        mmap: true,
    };
}

extern "C" fn new_backend(device: Handle, _options: *const c_char) -> Option<Object> {
    backend::new(device.gpu())
}

extern "C" fn buffer_type(device: Handle) -> Object {
    device.gpu().buffer_type
}

extern "C" fn pinned_type(device: Handle) -> Object {
    device.gpu().pinned_type
}

extern "C" fn supports_op(device: Handle, node: &RawTensor) -> bool {
    let gpu = device.gpu();
    // A failed device says yes: a no would move work in silence, or abort the host. `graph_compute` gives the error.
    gpu.guard(|| declines::accepts(gpu, node)).unwrap_or(true)
}

extern "C" fn supports_buffer_type(device: Handle, buffer_type: Option<Object>) -> bool {
    buffer_type == Some(device.gpu().buffer_type)
}

/// Whether a node whose weights are in host memory is worth their upload.
extern "C" fn offloads(device: Handle, node: &RawTensor) -> bool {
    let worth_it = || {
        let [_, rows, planes, batches] = node.ne.map(i64::unsigned_abs);
        let batch = match host::get().names.action(node) {
            Action::Compute(Op::GetRows) => return Ok(false),
            Action::Compute(Op::MulMat) => rows,
            Action::Compute(Op::MulMatId | Op::Rope | Op::RopeBack) => planes,
            _ => rows.saturating_mul(planes).saturating_mul(batches),
        };
        Ok(batch >= config::get().offload_min_batch.unwrap_or(OFFLOAD_MIN_BATCH))
    };
    device.gpu().guard(worth_it).unwrap_or(false)
}
