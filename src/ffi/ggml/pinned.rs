//! Host buffers that the GPU can copy to and from directly. To the host they are CPU buffers.

use std::collections::BTreeMap;
use std::ffi::c_char;

use parking_lot::Mutex;

use super::abi::{Layout, Object, Word, slot};
use super::buffer::{self, TypeHandle};
use super::device::Gpu;
use super::host;
use crate::backend::fallback::{self, Site};
use crate::backend::{Buffer, Memory};
use crate::config;
use crate::error::{Error, Result};
use crate::ffi::guard::guard;

/// The memory behind each live buffer, by the buffer's address: the context field belongs to the CPU's functions.
static OWNERS: Mutex<BTreeMap<Word, Buffer>> = Mutex::new(BTreeMap::new());

pub fn new_type(layout: Layout, device: Object, gpu: Word) -> Object {
    buffer::type_with(layout, device, gpu, [slot!(name), slot!(allocate), slot!(is_host)])
}

fn pinned(gpu: &Gpu, size: usize) -> Result<Object> {
    let host = host::get();
    let buffer = gpu.device.allocate(size as u64, Memory::Pinned, config::get().strict)?;
    // The host aborts on memory that is not aligned for its vector loads.
    let pointer = buffer.host_pointer().filter(|pointer| pointer.addr().get().is_multiple_of(64));
    // SAFETY: the memory lives until `free`. The new buffer is not shared yet, and its type follows its vtable.
    unsafe {
        let object = pointer.and_then(|pointer| (host.call.ggml_backend_cpu_buffer_from_ptr)(pointer.as_ptr(), size));
        let object = object.ok_or_else(|| Error::OutOfMemory("the host cannot use the mapped memory".into()))?;
        object.set(0, slot!(free));
        object.set(host.layout.buffer_slots(), gpu.pinned_type.address());
        OWNERS.lock().insert(object.address(), buffer);
        Ok(object)
    }
}

extern "C" fn name(_: TypeHandle) -> *const c_char {
    c"Vulkan_Host".as_ptr()
}

extern "C" fn is_host(_: TypeHandle) -> bool {
    true
}

extern "C" fn allocate(ty: TypeHandle, size: usize) -> Option<Object> {
    let gpu = ty.gpu();
    let made = gpu.attempt(|| {
        pinned(gpu, size).map(Some).or_else(|cause| {
            log::debug!("pinning {size} bytes: {cause}");
            let reason = "pinned memory was refused, so transfers use ordinary memory and are slower";
            fallback::note(Site::PinnedMemory, reason, size as u64, config::get().strict)?;
            let call = &host::get().call;
            // SAFETY: ordinary use of ggml.
            Ok(unsafe { (call.ggml_backend_buft_alloc_buffer)((call.ggml_backend_cpu_buffer_type)(), size) })
        })
    });
    made.ok().flatten()
}

extern "C" fn free(object: Object) {
    _ = guard(|| {
        let buffer = OWNERS.lock().remove(&object.address());
        drop(buffer);
        Ok(())
    });
}
