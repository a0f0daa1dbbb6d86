//! Buffers, and transfers to and from them.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Device;
use super::fallback::{self, Site};
use crate::caps::DeviceKind;
use crate::error::{Error, Result};
use crate::gpu::{Allocation, Fit, HostMemory, Placement, Queue};
use crate::tensor::BufferId;
use crate::{config, idle};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Device,
    /// Host memory that the device reads and writes directly.
    Pinned,
}

/// Takes the buffer off its device's list. A field of its own, so that it runs after the allocation is let go.
struct Listing {
    device: Arc<Device>,
    id: BufferId,
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.device.buffers.write().remove(&self.id);
        self.device.release_plans(self.id);
    }
}

pub(super) struct Shared {
    pub allocation: Arc<Allocation>,
    listing: Listing,
    memory: Memory,
}

/// A shared handle. Queued work keeps the memory alive after the last handle is gone.
#[derive(Clone)]
pub struct Buffer(Arc<Shared>);

impl Device {
    /// A buffer of junk. A refusal leaves the device usable.
    pub fn allocate(self: &Arc<Self>, size: u64, memory: Memory, strict: bool) -> Result<Buffer> {
        let allocation = match memory {
            Memory::Pinned => self.reserve(size, Placement::Host)?,
            Memory::Device => self.reserve_for_kernels(size, strict)?,
        };
        Ok(self.list(allocation, memory))
    }

    /// A pinned buffer over the host's own memory. It may be a little shorter, as kernels load past a tensor's end.
    pub fn import(self: &Arc<Self>, host: HostMemory) -> Result<Buffer> {
        let name = &self.identity().name;
        require!(self.import_alignment().is_some(), "{name} cannot use the host's memory, or only slowly");
        Ok(self.list(Arc::new(self.opened()?.context.import(Arc::new(host))?), Memory::Pinned))
    }

    fn list(self: &Arc<Self>, allocation: Arc<Allocation>, memory: Memory) -> Buffer {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = BufferId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let shared = Arc::new(Shared { allocation, listing: Listing { device: Arc::clone(self), id }, memory });
        self.buffers.write().insert(id, Arc::downgrade(&shared));
        Buffer(shared)
    }

    /// Video memory, or system memory where the user prefers or allows that.
    pub(super) fn reserve_for_kernels(&self, size: u64, strict: bool) -> Result<Arc<Allocation>> {
        let config = config::get();
        if config.prefer_host_memory {
            return self.reserve(size, Placement::Host).or_else(|_| self.reserve(size, Placement::Device));
        }
        match self.reserve_video(size, strict) {
            Err(Error::OutOfMemory(_)) if config.allow_system_memory => {
                let in_host_memory = self.reserve(size, Placement::Host)?;
                fallback::note(Site::SystemMemory, "video memory is full", size, strict)?;
                Ok(in_host_memory)
            }
            other => other,
        }
    }

    /// Treats memory that the driver would quietly take from the system as if it had been refused, or counts it.
    fn reserve_video(&self, size: u64, strict: bool) -> Result<Arc<Allocation>> {
        if self.identity().kind != DeviceKind::Discrete || size > self.max_buffer_size() {
            return self.reserve(size, Placement::Device);
        }
        let open = self.opened()?;
        if let Some(allocation) = open.context.allocate_in_held_block(size) {
            return Ok(Arc::new(allocation));
        }
        let mut fit = open.context.fit(size);
        if fit != Fit::Free {
            // Queued work may hold buffers that their owners have freed.
            open.queue.drain()?;
            fit = open.context.fit(size);
        }
        if fit == Fit::OverHeap {
            return Err(Error::OutOfMemory(format!(
                "{size} bytes do not fit in the video memory of {}: use less, or set GGML_VK_ALLOW_SYSMEM_FALLBACK=1",
                self.identity().name
            )));
        }
        let allocation = self.reserve(size, Placement::Device)?;
        if fit == Fit::OverBudget {
            let reason = "video memory is over its budget, so the driver moves some of it to system memory";
            fallback::note(Site::SystemMemory, reason, size, strict)?;
        }
        Ok(allocation)
    }

    fn reserve(&self, size: u64, placement: Placement) -> Result<Arc<Allocation>> {
        let open = self.opened()?;
        let allocation = match open.queue.allocate(size, placement) {
            // Queued work may hold buffers that their owners have freed.
            Err(Error::OutOfMemory(_)) if size <= self.max_buffer_size() => {
                open.queue.drain()?;
                open.queue.allocate(size, placement)
            }
            other => other,
        };
        allocation.map(Arc::new)
    }

    pub(super) fn find(&self, id: BufferId) -> Option<Arc<Allocation>> {
        // Cloned first: dropping the last handle takes the lock.
        let listed = self.buffers.read().get(&id)?.clone();
        Some(Arc::clone(&listed.upgrade()?.allocation))
    }

    /// As [`Self::find_pinned`], for an upload that is large enough for the device to fetch it.
    pub fn find_fetchable(&self, data: &[u8]) -> Option<(Buffer, u64)> {
        /// Below this, taking a copy is quicker.
        const LEAST_BYTES: usize = 256 << 10;
        (data.len() >= LEAST_BYTES).then(|| self.find_pinned(data.as_ptr().addr(), data.len() as u64))?
    }

    /// The pinned buffer that holds `len` host bytes from `address`, and their offset in it.
    pub fn find_pinned(&self, address: usize, len: u64) -> Option<(Buffer, u64)> {
        let listed: Vec<_> = self.buffers.read().values().cloned().collect();
        listed.iter().filter_map(|shared| shared.upgrade().map(Buffer)).find_map(|buffer| {
            let offset = address.checked_sub(buffer.host_pointer()?.addr().get())? as u64;
            (offset.checked_add(len)? <= buffer.size()).then_some((buffer, offset))
        })
    }
}

impl Buffer {
    /// For each device, a pinned buffer over the same `size` bytes of host memory.
    pub(super) fn shared_by(devices: &[Arc<Device>], size: u64) -> Result<Vec<Self>> {
        let contexts = devices.iter().map(|device| Ok(device.opened()?.context)).collect::<Result<Vec<_>>>()?;
        let views = HostMemory::shared_by(&contexts, size)?.into_iter().zip(devices);
        Ok(views.map(|(view, device)| device.list(view, Memory::Pinned)).collect())
    }

    pub fn id(&self) -> BufferId {
        self.0.listing.id
    }

    pub fn size(&self) -> u64 {
        self.0.allocation.size()
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.0.listing.device
    }

    /// A pinned buffer's memory. It shows the results of the work that has been waited for.
    pub fn host_pointer(&self) -> Option<NonNull<u8>> {
        self.0.allocation.mapped().filter(|_| self.0.memory == Memory::Pinned)
    }

    pub(super) fn allocation(&self) -> &Arc<Allocation> {
        &self.0.allocation
    }

    fn queue(&self) -> Result<&Queue> {
        idle::note_work();
        Ok(self.device().opened()?.queue)
    }

    /// Waits for the work that uses this buffer, and no other.
    pub fn wait_until_unused(&self) -> Result<()> {
        self.queue()?.wait_for_users(&self.0.allocation).inspect_err(|_| self.device().collect())
    }

    /// As [`Self::write`], if the device's memory is the host's and no work uses this buffer or the one that `data` is
    /// in. Otherwise it does nothing, and gives false.
    pub fn write_in_place(&self, offset: u64, data: &[u8]) -> Result<bool> {
        let queue = self.queue()?;
        let is_pending =
            || self.device().find_fetchable(data).is_some_and(|(from, _)| queue.is_using(from.allocation()));
        Ok(self.0.allocation.mapped().is_some()
            && !is_pending()
            && queue.write_in_place(&self.0.allocation, offset, data)?)
    }

    /// Takes the bytes at once. They arrive after all earlier work of the device, and before all later work.
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        if self.write_in_place(offset, data)? {
            return Ok(());
        }
        let queue = self.queue()?;
        // The device fetches pinned bytes several times faster than the host copies them, but that means waiting.
        if let Some((source, source_offset)) = self.device().find_fetchable(data).filter(|_| !queue.is_computing()) {
            self.copy_from(offset, &source, source_offset, data.len() as u64)?;
            return queue.wait(queue.flush()?);
        }
        self.stage(offset, data)
    }

    /// As [`Self::write`], always through staging memory.
    pub fn stage(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.queue()?.upload(&self.0.allocation, offset, data)
    }

    /// Waits for all earlier work of the device.
    pub fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        let (queue, from) = (self.queue()?, &self.0.allocation);
        if queue.read_in_place(from, offset, data)? { Ok(()) } else { queue.download(from, offset, data) }
    }

    pub fn fill(&self, offset: u64, len: u64, byte: u8) -> Result<()> {
        let (queue, to) = (self.queue()?, &self.0.allocation);
        if queue.fill_in_place(to, offset, len, byte)? { Ok(()) } else { queue.fill(to, offset, len, byte) }
    }

    /// Queues a copy, in order with the device's other work. The ranges may overlap.
    pub fn copy_from(&self, offset: u64, source: &Self, source_offset: u64, len: u64) -> Result<()> {
        ensure!(Arc::ptr_eq(self.device(), source.device()), "the two buffers belong to different devices");
        self.queue()?.copy(&self.0.allocation, offset, &source.0.allocation, source_offset, len)
    }
}
