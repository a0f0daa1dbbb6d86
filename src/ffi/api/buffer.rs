//! Buffers.

use std::ffi::c_void;
use std::sync::Arc;

use super::arguments::{bytes, call, give, on_device, out, required};
use super::context::geist_vk_context;
use super::library::geist_vk_status;
use crate::backend::{HostMemory, Memory};
use crate::builder::Storage;
use crate::error::{Error, Result};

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

fn is_writable(access: geist_vk_access) -> Result<bool> {
    let is_known = [GEIST_VK_ACCESS_READ, GEIST_VK_ACCESS_READ_WRITE].contains(&access);
    ensure!(is_known, "access is {access}, which is no GEIST_VK_ACCESS_ value");
    Ok(access == GEIST_VK_ACCESS_READ_WRITE)
}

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

/// Makes a pinned buffer over `size` bytes of your own at `data`, such as a mapped file, without copying them. `data` is
/// a multiple of the device's `host_alignment`. With GEIST_VK_ACCESS_READ, whatever would write to it is refused.
/// A device or a driver that cannot use this memory gives GEIST_VK_ERROR_UNSUPPORTED: upload the bytes instead.
///
/// Kernels load up to 64 bytes past a tensor, so the buffer ends at least that far before the end of its last page.
/// Touch the bytes only while no queued work uses them. They must stay until the buffer, its tensors and their graphs
/// are freed, and geist_vk_synchronize has returned.
///
/// You own `*buffer`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_buffer_init_host(
    context: Option<&geist_vk_context>,
    data: *const c_void,
    size: u64,
    access: geist_vk_access,
    buffer: *mut *mut geist_vk_buffer,
) -> geist_vk_status {
    call("buffer_init_host", || {
        let (context, is_writable) = (&required("context", context)?.0, is_writable(access)?);
        ensure!(size > 0, "size is 0");
        // SAFETY: the header's contract, and this function's.
        let (buffer, host) = unsafe { (out("buffer", buffer)?, HostMemory::lent(bytes(data, size)?.cast(), size)) };
        buffer.write(give(geist_vk_buffer(on_device(context.device(), || context.import(host, !is_writable))?)));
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

/// Gives the address of `size` bytes from `offset`, in memory of either kind. It waits for the queued work that uses
/// the buffer; for device memory, that is all of the device's.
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
        let writable = is_writable(access)?;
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
