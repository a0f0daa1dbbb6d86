//! A device as the host sees it: its properties, and the way to its backends, buffers and events.

use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::abi::{
    DEVICE_GPU, DEVICE_INTEGRATED_GPU, DEVICE_SLOTS, DeviceProperties, Object, RawTensor, Word, slot, word_of,
};
use super::device::{Gpu, Handle};
use super::host::{self, Host};
use super::names::Action;
use super::symbols::c_string;
use super::{backend, buffer, declines, event, pinned};
use crate::backend::Device;
use crate::caps::DeviceKind;
use crate::config;
use crate::op::Op;

/// Below this many tokens, uploading a weight costs more than the CPU takes to use it.
const OFFLOAD_MIN_BATCH: u64 = 32;

pub fn new(host: &Host, registry: Word, label: &str, device: &Arc<Device>, earlier: &[&Gpu]) -> &'static Gpu {
    let home = Box::leak(Box::<Gpu>::new_uninit());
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
        registry,
        context,
    ];
    let object = Object::new(fields.into());
    // llama.cpp drops a device whose id it has seen, which would undo listing one GPU twice.
    let id = device.identity().pci_address.as_deref().map(c_string);
    home.write(Gpu {
        device: Arc::clone(device),
        object,
        buffer_type: buffer::new_type(host.layout, object, context),
        pinned_type: pinned::new_type(host.layout, object, context),
        name: c_string(label),
        // Ollama matches GPUs across backends by their descriptions, without what is in parentheses.
        description: c_string(&format!("{} (geist-vk {})", device.identity().name, env!("CARGO_PKG_VERSION"))),
        id: id.filter(|id| earlier.iter().all(|gpu| gpu.id.as_ref() != Some(id))),
        loss_reported: AtomicBool::new(false),
    })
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
    if device.gpu().device.identity().kind == DeviceKind::Integrated { DEVICE_INTEGRATED_GPU } else { DEVICE_GPU }
}

extern "C" fn properties(device: Handle, properties: &mut DeviceProperties) {
    let gpu = device.gpu();
    let (memory_free, memory_total) = gpu.memory();
    *properties = DeviceProperties {
        name: gpu.name.as_ptr(),
        description: gpu.description.as_ptr(),
        memory_free,
        memory_total,
        kind: kind(device),
        device_id: gpu.id.as_ref().map_or(ptr::null(), |id| id.as_ptr()),
        asynchronous: !config::get().no_async,
        host_buffer: true,
        buffer_from_host_pointer: false,
        events: true,
        // A mapped file's pages would stay beside the copy of them, in the same memory.
        mmap: !gpu.device.identity().shares_system_memory(),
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
