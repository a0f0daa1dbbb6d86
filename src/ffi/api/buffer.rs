//! Buffers.

use std::ffi::c_void;
use std::sync::Arc;

use super::arguments::{call, give, on_device, out, required};
use super::context::geist_vk_context;
use super::library::geist_vk_status;
use crate::backend::Memory;
use crate::builder::Storage;
use crate::error::Error;

/// Where a buffer's bytes are.
pub type geist_vk_memory = u32;

/// The device's own memory, where kernels are fastest. Mapping it copies.
pub const GEIST_VK_MEMORY_DEVICE: geist_vk_memory = 0;
/// Host memory that kernels can reach. Mapping it copies nothing.
pub const GEIST_VK_MEMORY_PINNED: geist_vk_memory = 1;

/// What the host will do with mapped bytes.
pub type geist_vk_access = u32;

pub const GEIST_VK_ACCESS_READ: geist_vk_access = 1;
pub const GEIST_VK_ACCESS_READ_WRITE: geist_vk_access = 3;

/// Memory on one device.
pub struct geist_vk_buffer(pub(super) Arc<Storage>);

/// Allocates `size` bytes, all zero, on the context's device. `size` must not be 0.
///
/// You own `*buffer`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_buffer_init(
    context: Option<&geist_vk_context>,
    size: u64,
    memory: geist_vk_memory,
    buffer: *mut *mut geist_vk_buffer,
) -> geist_vk_status {
    call("buffer_init", || {
        let context = &required("context", context)?.0;
        // SAFETY: the header's contract.
        let buffer = unsafe { out("buffer", buffer) }?;
        let memory = match memory {
            GEIST_VK_MEMORY_DEVICE => Memory::Device,
            GEIST_VK_MEMORY_PINNED => Memory::Pinned,
            _ => return Err(Error::Invalid(format!("memory is {memory}, which is no GEIST_VK_MEMORY_ value"))),
        };
        buffer.write(give(geist_vk_buffer(on_device(context.device(), || context.allocate(size, memory))?)));
        Ok(())
    })
}

/// Frees a buffer, unmapping it first if it is mapped. The memory lives on while a tensor, a graph or queued work
/// uses it. NULL is ignored.
///
/// Threads: any, once no other uses the handle.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_buffer_free(buffer: Option<Box<geist_vk_buffer>>) {
    call("buffer_free", || {
        let Some(storage) = buffer.map(|buffer| buffer.0) else { return Ok(()) };
        on_device(&storage.buffer().device().clone(), move || {
            storage.abandon_mapping();
            Ok(())
        })
    });
}

/// Waits for the device's pending work, and gives the address of `size` bytes from `offset`, in memory of either kind.
/// The address is as aligned as `offset` is, up to 64. On any error, a failed device included, `*data` is NULL.
///
/// A buffer has one mapping at a time. Until it ends, transfers and graphs that use the buffer are refused.
/// The library owns the bytes, which live until geist_vk_buffer_unmap.
/// Threads: any, while no other transfers to the buffer or computes a graph that uses it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_buffer_map(
    buffer: Option<&geist_vk_buffer>,
    offset: u64,
    size: u64,
    access: geist_vk_access,
    data: *mut *mut c_void,
) -> geist_vk_status {
    call("buffer_map", || {
        // SAFETY: the header's contract.
        let data = unsafe { out("data", data) }?.write(std::ptr::null_mut());
        let storage = &required("buffer", buffer)?.0;
        let writable = access == GEIST_VK_ACCESS_READ_WRITE;
        ensure!(writable || access == GEIST_VK_ACCESS_READ, "access is {access}, which is no GEIST_VK_ACCESS_ value");
        *data = on_device(storage.buffer().device(), || storage.map(offset, size, writable))?.cast();
        Ok(())
    })
}

/// Ends the mapping. Later work sees what the host wrote. If memory runs out, the mapping stays for another try.
///
/// Threads: any, once no other uses the mapped bytes.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_buffer_unmap(buffer: Option<&geist_vk_buffer>) -> geist_vk_status {
    call("buffer_unmap", || {
        let storage = &required("buffer", buffer)?.0;
        on_device(storage.buffer().device(), || storage.unmap())
    })
}
