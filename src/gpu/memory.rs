//! Buffers and the memory behind them.

use std::ops::Range;
use std::ptr::NonNull;

use ash::vk;
use vk_mem::Alloc as _;

use super::Context;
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

/// The heaps that buffers belong in. A discrete GPU's small mappable heap is not one of them.
pub(super) fn main_heaps(heaps: &[vk::MemoryHeap], kind: DeviceKind) -> Vec<usize> {
    let all = 0..heaps.len();
    if kind == DeviceKind::Integrated {
        return all.collect();
    }
    let rank = |&heap: &usize| (heaps[heap].flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL), heaps[heap].size);
    all.max_by_key(rank).into_iter().collect()
}

fn creation(context: &Context, placement: Placement) -> vk_mem::AllocationCreateInfo {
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

/// Freed when dropped, so whatever queues work on it holds an `Arc` until that work is done.
pub struct Allocation {
    context: &'static Context,
    pub(super) buffer: vk::Buffer,
    memory: vk_mem::Allocation,
    size: u64,
    address: u64,
    mapped: Option<NonNull<u8>>,
}

// SAFETY: the handles and the mapping belong to no thread, and the allocator locks for itself.
unsafe impl Send for Allocation {}
// SAFETY: shared use only reads the fields.
unsafe impl Sync for Allocation {}

impl Context {
    pub fn max_buffer_size(adapter: &super::Adapter) -> u64 {
        let config = config::get();
        let limit =
            [config.max_allocation, config.max_buffer].into_iter().flatten().fold(adapter.max_allocation, u64::min);
        limit.saturating_sub(SLACK_BYTES) / REGION_ALIGNMENT * REGION_ALIGNMENT
    }

    pub fn allocate(&'static self, size: u64, placement: Placement) -> Result<Allocation> {
        let (name, limit) = (&self.adapter.identity.name, Self::max_buffer_size(&self.adapter));
        if size > limit {
            return Err(Error::OutOfMemory(format!("{size} bytes are more than one buffer on {name} holds ({limit})")));
        }
        type Usage = vk::BufferUsageFlags;
        let info = vk::BufferCreateInfo::default()
            .size(size + SLACK_BYTES)
            .usage(Usage::STORAGE_BUFFER | Usage::SHADER_DEVICE_ADDRESS | Usage::TRANSFER_SRC | Usage::TRANSFER_DST);
        let creation = creation(self, placement);
        // SAFETY: the device is alive, and the size is within its limit.
        let (buffer, memory) =
            unsafe { self.allocator.create_buffer_with_alignment(&info, &creation, REGION_ALIGNMENT) }
                .map_err(|cause| self.refused(&format!("allocating {size} bytes"), cause))?;
        // SAFETY: the buffer is bound, and was made for device addresses.
        let address =
            unsafe { self.device.get_buffer_device_address(&vk::BufferDeviceAddressInfo::default().buffer(buffer)) };
        let mapped = NonNull::new(self.allocator.get_allocation_info(&memory).mapped_data.cast());
        let mapped = mapped.filter(|_| placement == Placement::Host);
        Ok(Allocation { context: self, buffer, memory, size, address, mapped })
    }
}

impl Allocation {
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

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: queued work holds the allocation, so none is using it now.
        unsafe { self.context.allocator.destroy_buffer(self.buffer, &mut self.memory) };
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
