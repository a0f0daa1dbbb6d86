//! Buffers and the memory behind them.

use std::ops::Range;
use std::ptr::NonNull;

use ash::vk;
use vk_mem::Alloc as _;

use super::{Adapter, Context};
use crate::caps::DeviceKind;
use crate::config;
use crate::error::{Error, Result};
use crate::narrow;
use crate::tensor::REGION_ALIGNMENT;

/// Buffers under half of this share a block; larger ones get memory of their own.
pub(super) const BLOCK_BYTES: u64 = 32 << 20;

/// After every buffer: kernels load whole aligned words, which may reach past the last block.
const SLACK_BYTES: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The device's own memory.
    Device,
    /// System memory that the host reads quickly, mapped.
    Host,
}

/// Where more of a discrete GPU's own memory would really be. Some drivers never refuse it: RADV and those of Windows
/// move what does not fit to system memory, which is many times slower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Free,
    /// It is more than the driver says is free, although other programs may yet give way.
    OverBudget,
    /// With what this process already holds, it is more than the heap.
    OverHeap,
}

/// The heaps that buffers belong in. A discrete GPU's small mappable heap is not one of them.
pub(super) fn main_heaps(heaps: &[vk::MemoryHeap], kind: DeviceKind) -> Vec<usize> {
    let all = 0..heaps.len();
    if kind == DeviceKind::Integrated {
        return all.collect();
    }
    let rank = |&heap: &usize| (heaps[heap].flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL), heaps[heap].size);
    all.max_by_key(rank).into_iter().collect()
}

pub(super) fn creation(context: &Context, placement: Placement) -> vk_mem::AllocationCreateInfo {
    type Flags = vk::MemoryPropertyFlags;
    let heaps = main_heaps(context.memory.memory_heaps_as_slice(), context.adapter.identity.kind);
    let types = |keep: &dyn Fn(&vk::MemoryType) -> bool| {
        (0..)
            .zip(context.memory.memory_types_as_slice())
            .fold(0, |bits, (index, ty)| bits | u32::from(keep(ty)) << index)
    };
    match placement {
        Placement::Device => vk_mem::AllocationCreateInfo {
            preferred_flags: Flags::DEVICE_LOCAL,
            memory_type_bits: types(&|ty| heaps.contains(&(ty.heap_index as usize))),
            ..Default::default()
        },
        Placement::Host => vk_mem::AllocationCreateInfo {
            flags: vk_mem::AllocationCreateFlags::MAPPED,
            required_flags: Flags::HOST_VISIBLE | Flags::HOST_COHERENT,
            preferred_flags: Flags::HOST_CACHED,
            // Where all memory is the device's, no bit is set, which allows every type.
            memory_type_bits: types(&|ty| {
                context.adapter.identity.kind == DeviceKind::Discrete
                    && !ty.property_flags.contains(Flags::DEVICE_LOCAL)
            }),
            ..Default::default()
        },
    }
}

/// A buffer and its memory, which are freed together.
pub(super) struct Backing {
    pub context: &'static Context,
    pub buffer: vk::Buffer,
    pub parts: Vec<vk_mem::Allocation>,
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

    /// Asks the driver, which can be slow.
    pub fn fit(&self, size: u64) -> Fit {
        let (free, total) = self.adapter.memory();
        let budgets = self.allocator.get_heap_budgets().unwrap_or_default();
        let heaps = main_heaps(self.memory.memory_heaps_as_slice(), self.adapter.identity.kind);
        let held: u64 = heaps.iter().filter_map(|&heap| budgets.get(heap)).map(|heap| heap.statistics.blockBytes).sum();
        if held.saturating_add(size) > total {
            Fit::OverHeap
        } else if size > free {
            Fit::OverBudget
        } else {
            Fit::Free
        }
    }

    fn allocate_with(
        &'static self,
        size: u64,
        placement: Placement,
        flags: vk_mem::AllocationCreateFlags,
    ) -> Result<Allocation> {
        let (info, mut creation) = (buffer_info(size), creation(self, placement));
        creation.flags |= flags;
        // SAFETY: the device is alive, and the size is within its limit.
        let (buffer, memory) =
            unsafe { self.allocator.create_buffer_with_alignment(&info, &creation, REGION_ALIGNMENT) }
                .map_err(|cause| self.refused(&format!("allocating {size} bytes"), cause))?;
        let mapped = NonNull::new(self.allocator.get_allocation_info(&memory).mapped_data.cast());
        let backing = Backing { context: self, buffer, parts: vec![memory] };
        Ok(Allocation::new(backing, size, mapped.filter(|_| placement == Placement::Host)))
    }
}

impl Allocation {
    pub(super) fn new(backing: Backing, size: u64, mapped: Option<NonNull<u8>>) -> Self {
        let info = vk::BufferDeviceAddressInfo::default().buffer(backing.buffer);
        // SAFETY: the buffer is bound, and was made for device addresses.
        let address = unsafe { backing.context.device.get_buffer_device_address(&info) };
        Self { buffer: backing.buffer, _backing: backing, size, address, mapped }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_stay_out_of_a_small_mappable_heap() {
        let local = |size| vk::MemoryHeap { size, flags: vk::MemoryHeapFlags::DEVICE_LOCAL };
        let heaps = [local(257_949_696), vk::MemoryHeap { size: 64 << 30, ..Default::default() }, local(24 << 30)];
        assert_eq!(main_heaps(&heaps, DeviceKind::Discrete), [2]);
        assert_eq!(main_heaps(&heaps, DeviceKind::Integrated), [0, 1, 2]);
    }
}
