//! Buffers over memory that the host already has.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::Arc;

use ash::vk;

use super::memory::{self, Backing, SLACK_BYTES};
use super::{Allocation, Context};
use crate::error::{Error, Result};
use crate::feature::Feature;
use crate::narrow;

/// Bytes of the host, which stay where they are for as long as this lives.
pub struct HostMemory {
    start: NonNull<u8>,
    len: u64,
    /// Where they are this value's own.
    layout: Option<Layout>,
}

// SAFETY: it is an address that this never reads or writes through, and any thread may free it.
unsafe impl Send for HostMemory {}
// SAFETY: as above.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    /// `len` bytes of zeros, as each device sees them.
    pub fn shared_by(contexts: &[&'static Context], len: u64) -> Result<Vec<Arc<Allocation>>> {
        let alignment = contexts.iter().map(|context| context.adapter.import_alignment).fold(1, u64::max);
        let memory = Arc::new(Self::new((len + SLACK_BYTES).next_multiple_of(alignment), alignment)?);
        contexts.iter().map(|context| context.import(Arc::clone(&memory)).map(Arc::new)).collect()
    }

    /// `len` is a multiple of `alignment`.
    fn new(len: u64, alignment: u64) -> Result<Self> {
        let layout = Layout::from_size_align(narrow::to_usize("a size", len)?, narrow::to_usize("a size", alignment)?);
        let layout = layout.ok().filter(|layout| layout.size() > 0);
        // SAFETY: the size is not zero.
        let start = layout.and_then(|layout| NonNull::new(unsafe { alloc::alloc_zeroed(layout) }));
        let start = start.ok_or_else(|| Error::OutOfMemory(format!("the host has no room for {len} bytes")))?;
        Ok(Self { start, len, layout })
    }

    /// # Safety
    /// The pages that hold the bytes stay mapped for as long as this lives, and any buffer over it.
    pub unsafe fn lent(start: NonNull<u8>, len: u64) -> Self {
        Self { start, len, layout: None }
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if let Some(layout) = self.layout {
            // SAFETY: `new` allocated it so, and every buffer over it is gone.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}

pub(super) struct Imported {
    context: &'static Context,
    memory: vk::DeviceMemory,
    _host: Arc<HostMemory>,
}

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: its buffer has been destroyed.
        unsafe { self.context.device.free_memory(self.memory, None) };
    }
}

impl Context {
    /// The buffer is shorter than `host` where the last page has no room for the slack.
    pub fn import(&'static self, host: Arc<HostMemory>) -> Result<Allocation> {
        const HANDLE: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;
        let (adapter, device, start) = (&self.adapter, &self.device, host.start);
        let (name, alignment, limit) = (&adapter.identity.name, adapter.import_alignment, adapter.max_block_size());
        require!(adapter.caps.has(Feature::HostImport), "{name} cannot use the host's memory");
        ensure!((start.addr().get() as u64).is_multiple_of(alignment), "data is not a multiple of {alignment}");
        let whole = host.len.checked_next_multiple_of(alignment).filter(|&whole| whole <= limit);
        let whole = whole.ok_or_else(|| Error::OutOfMemory(format!("one buffer on {name} holds {limit} bytes")))?;
        let refused = |cause| match cause {
            vk::Result::ERROR_INVALID_EXTERNAL_HANDLE => Error::Unsupported(format!("{name} refuses this memory")),
            _ => self.refused("importing host memory", cause),
        };

        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(HANDLE);
        let info = memory::buffer_info(whole - SLACK_BYTES).push_next(&mut external);
        let functions = ash::ext::external_memory_host::Device::new(&adapter.instance.raw, device);
        let (mut properties, pointer) = (vk::MemoryHostPointerPropertiesEXT::default(), start.as_ptr().cast());
        // SAFETY: the extension is on, the pointer and the size are aligned as it needs, and the buffer keeps `host`.
        unsafe {
            (functions.fp().get_memory_host_pointer_properties_ext)(
                device.handle(),
                HANDLE,
                pointer,
                &raw mut properties,
            )
            .result()
            .map_err(refused)?;
            let mut backing = Backing::new(self, device.create_buffer(&info, None).map_err(refused)?);
            let needs = device.get_buffer_memory_requirements(backing.buffer);
            let coherent = self.memory_types(|ty| ty.property_flags.contains(vk::MemoryPropertyFlags::HOST_COHERENT));
            let types = properties.memory_type_bits & needs.memory_type_bits & coherent;
            require!(types != 0 && needs.size <= whole, "{name} has no coherent memory type for this memory");

            let mut import = vk::ImportMemoryHostPointerInfoEXT::default().handle_type(HANDLE).host_pointer(pointer);
            let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
            let info =
                vk::MemoryAllocateInfo::default().allocation_size(whole).memory_type_index(types.trailing_zeros());
            let memory = device.allocate_memory(&info.push_next(&mut import).push_next(&mut flags), None);
            let (memory, size) = (memory.map_err(refused)?, host.len.min(whole - SLACK_BYTES));
            backing.imported = Some(Imported { context: self, memory, _host: host });
            device.bind_buffer_memory(backing.buffer, memory, 0).map_err(refused)?;
            Ok(Allocation::new(backing, size, Some(start)))
        }
    }
}
