//! Buffers and the memory behind them.

use std::ops::Range;
use std::ptr::NonNull;

use ash::vk;
use vk_mem::Alloc as _;

use super::import::Imported;
use super::{Adapter, Context};
use crate::config;
use crate::error::{Error, Result};
use crate::feature::Feature;
use crate::narrow;
use crate::tensor::REGION_ALIGNMENT;

/// Buffers under half of this share a block; larger ones get memory of their own.
pub(super) const BLOCK_BYTES: u64 = 32 << 20;

/// After every buffer: kernels load whole aligned words, which may reach past the last block.
pub(super) const SLACK_BYTES: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The device's own memory.
    Device,
    /// System memory that the host reads quickly, mapped.
    Host,
}

/// A buffer and its memory, which are freed together.
pub(super) struct Backing {
    pub context: &'static Context,
    pub buffer: vk::Buffer,
    pub parts: Vec<vk_mem::Allocation>,
    pub imported: Option<Imported>,
}

impl Backing {
    pub fn new(context: &'static Context, buffer: vk::Buffer) -> Self {
        Self { context, buffer, parts: Vec::new(), imported: None }
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        // SAFETY: queued work holds the allocation, so none is using it now.
        unsafe {
            self.context.device.destroy_buffer(self.buffer, None);
            self.parts.iter_mut().for_each(|part| self.context.allocator.free_memory(part));
        }
    }
}

/// Freed when dropped, so whatever queues work on it holds an `Arc` until that work is done.
pub struct Allocation {
    pub(super) buffer: vk::Buffer,
    _backing: Backing,
    size: u64,
    address: u64,
    mapped: Option<NonNull<u8>>,
    /// Whether the host reads the mapping at the speed of its own memory.
    pub(super) is_cached: bool,
}

// SAFETY: the handles and the mapping belong to no thread, and the allocator locks for itself.
unsafe impl Send for Allocation {}
// SAFETY: shared use only reads the fields.
unsafe impl Sync for Allocation {}

/// The largest size that leaves room for the slack within `limit`, and within the user's own limit.
fn usable(limit: u64) -> u64 {
    let limit = limit.min(config::get().max_buffer.unwrap_or(u64::MAX));
    limit.saturating_sub(SLACK_BYTES) / REGION_ALIGNMENT * REGION_ALIGNMENT
}

impl Adapter {
    /// The largest buffer that is one allocation.
    pub fn max_block_size(&self) -> u64 {
        usable(self.max_allocation.min(config::get().max_allocation.unwrap_or(u64::MAX)))
    }

    pub fn max_buffer_size(&self) -> u64 {
        self.max_block_size().max(self.sparse.map_or(0, |sparse| usable(sparse.max_size)))
    }
}

pub(super) fn buffer_info(size: u64) -> vk::BufferCreateInfo<'static> {
    type Usage = vk::BufferUsageFlags;
    vk::BufferCreateInfo::default()
        .size(size + SLACK_BYTES)
        .usage(Usage::STORAGE_BUFFER | Usage::SHADER_DEVICE_ADDRESS | Usage::TRANSFER_SRC | Usage::TRANSFER_DST)
}

impl Context {
    /// A buffer in one piece. `Queue::allocate` checks sizes that come from outside.
    pub(super) fn allocate(&'static self, size: u64, placement: Placement) -> Result<Allocation> {
        self.allocate_with(size, placement, vk_mem::AllocationCreateFlags::empty())
    }

    /// A buffer in a block of the device's memory that is already held, if one has room.
    pub fn allocate_in_held_block(&'static self, size: u64) -> Option<Allocation> {
        let may_share = size < (BLOCK_BYTES / 2).min(self.adapter.max_block_size());
        may_share
            .then(|| self.allocate_with(size, Placement::Device, vk_mem::AllocationCreateFlags::NEVER_ALLOCATE).ok())?
    }

    fn allocate_with(
        &'static self,
        size: u64,
        placement: Placement,
        flags: vk_mem::AllocationCreateFlags,
    ) -> Result<Allocation> {
        let outcome = self.in_best_heap(placement, size, |mut creation| {
            creation.flags |= flags;
            // SAFETY: the device is alive, and the size is within its limit.
            unsafe { self.allocator.create_buffer_with_alignment(&buffer_info(size), &creation, REGION_ALIGNMENT) }
        });
        let (buffer, memory) = outcome.map_err(|cause| self.refused(&format!("allocating {size} bytes"), cause))?;
        let place = self.allocator.get_allocation_info(&memory);
        let flags = self.memory.memory_types[place.memory_type as usize].property_flags;
        let is_mappable = (placement == Placement::Host || self.adapter.caps.has(Feature::UnifiedMemory))
            && flags.contains(vk::MemoryPropertyFlags::HOST_COHERENT);
        let mut backing = Backing::new(self, buffer);
        backing.parts.push(memory);
        Ok(Allocation {
            is_cached: flags.contains(vk::MemoryPropertyFlags::HOST_CACHED),
            ..Allocation::new(backing, size, NonNull::new(place.mapped_data.cast()).filter(|_| is_mappable))
        })
    }
}

impl Allocation {
    pub(super) fn new(backing: Backing, size: u64, mapped: Option<NonNull<u8>>) -> Self {
        let info = vk::BufferDeviceAddressInfo::default().buffer(backing.buffer);
        // SAFETY: the buffer is bound, and was made for device addresses.
        let address = unsafe { backing.context.device.get_buffer_device_address(&info) };
        Self { buffer: backing.buffer, _backing: backing, size, address, mapped, is_cached: true }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn mapped(&self) -> Option<NonNull<u8>> {
        self.mapped
    }

    /// The host's view of a range, for staging memory that one owner and no queued work is using.
    pub(super) fn bytes(&mut self, range: Range<u64>) -> Result<&mut [u8]> {
        let base = self.mapped.ok_or_else(|| Error::Invalid("the buffer is not mapped".into()))?;
        let all = narrow::to_usize("the buffer's size", self.size)?;
        // SAFETY: the mapping covers `size` bytes while `self` lives, and `self` is borrowed exclusively.
        let bytes = unsafe { std::slice::from_raw_parts_mut(base.as_ptr(), all) };
        Ok(&mut bytes[narrow::to_usize("an offset", range.start)?..narrow::to_usize("an offset", range.end)?])
    }
}
