//! Buffers larger than one allocation: sparse binding lays several under one range of addresses.

use ash::vk;
use vk_mem::Alloc as _;

use super::memory::{self, Backing};
use super::queue::PATIENCE;
use super::{Allocation, Placement, Queue};
use crate::error::{Error, Result};
use crate::tensor::REGION_ALIGNMENT;

/// Drivers have refused allocations near their stated limit, and smaller ones fit a fragmented heap.
const PART_BYTES: u64 = 1 << 30;

impl Queue {
    /// A buffer of junk. Only the device's own memory can be in several parts.
    pub fn allocate(&self, size: u64, placement: Placement) -> Result<Allocation> {
        let adapter = &self.context.adapter;
        let limit = if placement == Placement::Device { adapter.max_buffer_size() } else { adapter.max_block_size() };
        if size > limit {
            let name = &adapter.identity.name;
            return Err(Error::OutOfMemory(format!("{size} bytes are more than one buffer on {name} holds ({limit})")));
        }
        match adapter.sparse.filter(|_| size > adapter.max_block_size()) {
            Some(sparse) => self.allocate_in_parts(size, sparse.queue_family),
            None => self.context.allocate(size, placement),
        }
    }

    fn allocate_in_parts(&self, size: u64, queue_family: u32) -> Result<Allocation> {
        let context = self.context;
        let refused = |cause| context.refused(&format!("allocating {size} bytes"), cause);
        let info = memory::buffer_info(size).flags(vk::BufferCreateFlags::SPARSE_BINDING);
        // SAFETY: the device has sparse binding on, and the size is within its limit.
        let buffer = unsafe { context.device.create_buffer(&info, None) }.map_err(refused)?;
        // Made first, so that an error frees the buffer and the parts so far.
        let mut backing = Backing::new(context, buffer);

        // SAFETY: the buffer is alive.
        let needs = unsafe { context.device.get_buffer_memory_requirements(buffer) };
        let alignment = needs.alignment.max(REGION_ALIGNMENT);
        let part_bytes = (PART_BYTES.min(context.adapter.max_block_size()) / alignment).max(1) * alignment;
        let mut binds = Vec::new();
        for resource_offset in (0..needs.size.div_ceil(part_bytes)).map(|index| index * part_bytes) {
            let size = part_bytes.min(needs.size - resource_offset);
            let part = context.in_best_heap(Placement::Device, size, |mut creation| {
                creation.flags = vk_mem::AllocationCreateFlags::DEDICATED_MEMORY;
                // SAFETY: the requirements are the buffer's own, for a part of it.
                unsafe { context.allocator.allocate_memory(&needs.size(size), &creation) }
            });
            let part = part.map_err(refused)?;
            let place = context.allocator.get_allocation_info(&part);
            backing.parts.push(part);
            let (memory, memory_offset) = (place.device_memory, place.offset);
            binds.push(vk::SparseMemoryBind { resource_offset, size, memory, memory_offset, ..Default::default() });
        }
        self.bind(backing, &binds, queue_family).map(|backing| Allocation::new(backing, size, None))
    }

    /// Binds, and waits: binding is not ordered with the queue's other work.
    fn bind(&self, backing: Backing, binds: &[vk::SparseMemoryBind], queue_family: u32) -> Result<Backing> {
        let (context, device) = (self.context, &self.context.device);
        let buffers = [vk::SparseBufferMemoryBindInfo::default().buffer(backing.buffer).binds(binds)];
        let info = [vk::BindSparseInfo::default().buffer_binds(&buffers)];
        // Some drivers bind only after earlier work, whose progress the queue's own wait knows how to judge.
        self.wait(self.flush()?)?;
        // SAFETY: the device has a queue of this family, and the lock makes this the only user of any queue. The fence
        // and the memory are freed only once the binding is known to be over.
        unsafe {
            let fence = device.create_fence(&Default::default(), None);
            let fence = fence.map_err(|cause| context.refused("vkCreateFence", cause))?;
            let state = self.state.lock();
            let started = device.queue_bind_sparse(device.get_device_queue(queue_family, 0), &info, fence);
            drop(state);
            let patience = PATIENCE.as_nanos().try_into().unwrap_or(0);
            if let Ok(Err(cause)) = started.map(|()| device.wait_for_fences(&[fence], true, patience)) {
                std::mem::forget(backing);
                return Err(context.lost("waiting for a buffer's memory", cause));
            }
            device.destroy_fence(fence, None);
            started.map(|()| backing).map_err(|cause| context.refused("vkQueueBindSparse", cause))
        }
    }
}
