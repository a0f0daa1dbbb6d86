//! Uploads, downloads, copies and fills. They gather in a batch, which goes out with the next submission, so that a
//! token's inputs and its graph make one trip.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use parking_lot::MutexGuard;

use super::queue::State;
use super::recording::{Pool, Stage};
use super::workers::Workers;
use super::{Allocation, Context, Placement, Queue, Ticket};
use crate::error::Result;
use crate::narrow;

/// Staging memory in a batch, and the most that one download moves at a time.
const STAGING_BYTES: usize = 4 << 20;
/// Uploads wait while this many batches are in flight.
const MAX_BUSY_BATCHES: usize = 8;
/// A batch goes out at this many commands, which bounds the search for hazards.
const MAX_COMMANDS: usize = 256;
/// The most that one command copies or fills, and so one submission, give or take a command.
const MAX_MOVED_BYTES: u64 = 1 << 30;
/// A thread's share of a large upload.
const PART_BYTES: usize = 256 << 10;
const MAX_SPARE_READBACKS: usize = 4;
const STAGING_ALIGNMENT: u64 = 64;
/// `vkCmdFillBuffer` writes whole words.
const WORD: u64 = 4;

/// Bytes of an allocation that a command in the batch uses.
type Touch<'a> = (&'a Arc<Allocation>, Range<u64>);

pub(super) struct Batch {
    context: &'static Context,
    pool: Pool,
    commands: vk::CommandBuffer,
    staging: Allocation,
    staged: u64,
    /// The bytes that its commands write.
    moved: u64,
    held: Vec<Arc<Allocation>>,
    /// What commands since the last barrier use.
    touched: Vec<(vk::Buffer, Range<u64>)>,
}

impl Batch {
    fn new(context: &'static Context) -> Result<Self> {
        let staging = context.allocate(STAGING_BYTES as u64, Placement::Host)?;
        let pool = Pool::new(context)?;
        let commands = pool.command_buffer()?;
        Ok(Self { context, pool, commands, staging, staged: 0, moved: 0, held: Vec::new(), touched: Vec::new() })
    }

    pub fn cleared(mut self) -> Self {
        (self.staged, self.moved) = (0, 0);
        self.held.clear();
        self.touched.clear();
        self
    }

    pub fn holds_buffers(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn holds(&self, allocation: &Arc<Allocation>) -> bool {
        self.held.iter().any(|held| Arc::ptr_eq(held, allocation))
    }

    fn has_room(&self, staged: u64) -> bool {
        self.staged + staged <= STAGING_BYTES as u64 && self.held.len() < MAX_COMMANDS && self.moved < MAX_MOVED_BYTES
    }

    fn begin(&self, follows_barrier: bool) -> Result<()> {
        self.pool.reset()?;
        self.context.begin(self.commands, vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT)?;
        if !follows_barrier {
            self.context.barrier(self.commands, Stage::ANY, Stage::TRANSFER);
        }
        Ok(())
    }

    pub fn uses_mapped_memory(&self) -> bool {
        self.held.iter().any(|held| held.mapped().is_some())
    }

    pub fn commands(&self) -> vk::CommandBuffer {
        self.commands
    }

    /// Sends on the `len` bytes that were just put in the staging memory.
    fn send_staged(&mut self, to: &Arc<Allocation>, at: u64, len: u64) {
        self.touch(&[(to, at..at + len)]);
        self.copy(to, at, &self.staging, self.staged, len);
        self.staged = (self.staged + len).next_multiple_of(STAGING_ALIGNMENT);
    }

    /// Keeps the allocations alive, and orders the next command after those that use the same bytes.
    /// The bytes that it writes come first.
    fn touch(&mut self, touches: &[Touch]) {
        self.moved += touches.first().map_or(0, |(_, written)| written.end - written.start);
        let clashes = |(allocation, range): &Touch| {
            self.touched.iter().any(|earlier| earlier.0 == allocation.buffer && narrow::overlap(&earlier.1, range))
        };
        if touches.iter().any(clashes) {
            self.context.barrier(self.commands, Stage::TRANSFER, Stage::TRANSFER);
            self.touched.clear();
        }
        for (allocation, range) in touches {
            self.touched.push((allocation.buffer, range.clone()));
            self.held.push(Arc::clone(allocation));
        }
    }

    fn copy(&self, to: &Allocation, dst_offset: u64, from: &Allocation, src_offset: u64, size: u64) {
        let region = [vk::BufferCopy { src_offset, dst_offset, size }];
        // SAFETY: the command buffer is recording, and callers have checked both ranges.
        unsafe { self.context.device.cmd_copy_buffer(self.commands, from.buffer, to.buffer, &region) };
    }
}

/// Splits a range into those of single commands.
fn commands(all: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let starts = std::iter::successors(Some(all.start), |start| Some(start + MAX_MOVED_BYTES));
    starts.take_while(move |&start| start < all.end).map(move |start| start..all.end.min(start + MAX_MOVED_BYTES))
}

/// One thread copies from a mapped model file at a fraction of the bus's speed, because of its page faults.
pub(super) fn copy_in_parts(to: &mut [u8], from: &[u8]) {
    static COPIERS: Workers = Workers::new("geist-vk copy", 15, 1 << 20);
    let wanted = (from.len() / PART_BYTES).saturating_sub(1);
    let Some(pool) = (wanted > 0).then(|| COPIERS.get()).flatten() else { return to.copy_from_slice(from) };
    let helpers = pool.current_num_threads().min(wanted);
    let parts = parking_lot::Mutex::new(to.chunks_mut(PART_BYTES).zip(from.chunks(PART_BYTES)));
    let next = || parts.lock().next();
    let work = || std::iter::from_fn(next).for_each(|(to, from)| to.copy_from_slice(from));
    pool.in_place_scope(|scope| {
        (0..helpers).for_each(|_| scope.spawn(|_| work()));
        work();
    });
}

impl Queue {
    /// Calls `record` on an open batch with room for `staged` bytes.
    fn with_batch<T>(&self, staged: u64, record: impl FnOnce(&mut Batch) -> Result<T>) -> Result<T> {
        let mut state = self.state.lock();
        loop {
            self.context.latch.check()?;
            match &mut state.open {
                Some(batch) if batch.has_room(staged) => {
                    return record(batch);
                }
                Some(_) => drop(self.submit(&mut state, None)?),
                None => {
                    if let Some(batch) = self.spare_batch(&mut state)? {
                        batch.begin(state.ended_with_barrier)?;
                        state.open = Some(batch);
                    }
                }
            }
        }
    }

    /// An empty batch, or None after waiting without the lock until it is worth trying again.
    fn spare_batch(&self, state: &mut MutexGuard<State>) -> Result<Option<Batch>> {
        if state.idle.is_empty() {
            self.retire(state);
        }
        let oldest = state.busy_batches().next();
        match (state.idle.pop(), oldest) {
            (Some(batch), _) => Ok(Some(batch)),
            (None, Some(oldest)) if state.busy_batches().count() >= MAX_BUSY_BATCHES => {
                MutexGuard::unlocked(state, || self.wait(oldest)).map(|()| None)
            }
            _ => Batch::new(self.context).map(Some),
        }
    }

    /// Fills a batch of its own outside the lock, so that other threads can submit meanwhile, and then opens it.
    fn upload_large(&self, to: &Arc<Allocation>, at: u64, chunk: &[u8]) -> Result<()> {
        let (mut state, len) = (self.state.lock(), chunk.len() as u64);
        // The device works on what is open during the copy.
        self.submit(&mut state, None)?;
        let mut batch = loop {
            if let Some(batch) = self.spare_batch(&mut state)? {
                break batch;
            }
        };
        let staging = batch.staging.bytes(0..len)?;
        MutexGuard::unlocked(&mut state, || copy_in_parts(staging, chunk));
        while state.open.is_some() {
            self.submit(&mut state, None)?;
        }
        batch.begin(state.ended_with_barrier)?;
        batch.send_staged(to, at, len);
        state.open = Some(batch);
        Ok(())
    }

    /// Takes the bytes at once; they reach `to` before any later work runs.
    pub fn upload(&self, to: &Arc<Allocation>, offset: u64, data: &[u8]) -> Result<()> {
        narrow::range_within(offset, data.len() as u64, to.size())?;
        for (at, chunk) in (offset..).step_by(STAGING_BYTES).zip(data.chunks(STAGING_BYTES)) {
            let len = chunk.len() as u64;
            if chunk.len() >= 2 * PART_BYTES {
                self.upload_large(to, at, chunk)?;
                continue;
            }
            self.with_batch(len, |batch| {
                batch.staging.bytes(batch.staged..batch.staged + len)?.copy_from_slice(chunk);
                batch.send_staged(to, at, len);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Waits for all earlier work, and reads.
    pub fn download(&self, from: &Arc<Allocation>, offset: u64, data: &mut [u8]) -> Result<()> {
        narrow::range_within(offset, data.len() as u64, from.size())?;
        let spare = self.state.lock().readbacks.pop();
        let mut readback = spare.map_or_else(|| self.context.allocate(STAGING_BYTES as u64, Placement::Host), Ok)?;
        for (at, chunk) in (offset..).step_by(STAGING_BYTES).zip(data.chunks_mut(STAGING_BYTES)) {
            let len = chunk.len() as u64;
            // Shared with the batch, which outlives this call if the wait fails.
            let shared = Arc::new(readback);
            self.copy(&shared, 0, from, at, len)?;
            self.wait(self.flush()?)?;
            self.retire(&mut self.state.lock());
            readback =
                Arc::into_inner(shared).ok_or_else(|| self.context.lost("reading", "the copy did not finish"))?;
            chunk.copy_from_slice(readback.bytes(0..len)?);
        }
        let mut state = self.state.lock();
        if state.readbacks.len() < MAX_SPARE_READBACKS {
            state.readbacks.push(readback);
        }
        Ok(())
    }

    pub fn copy(
        &self,
        to: &Arc<Allocation>,
        offset: u64,
        from: &Arc<Allocation>,
        from_offset: u64,
        len: u64,
    ) -> Result<()> {
        let written = narrow::range_within(offset, len, to.size())?;
        let read = narrow::range_within(from_offset, len, from.size())?;
        let same_buffer = Arc::ptr_eq(to, from);
        if len == 0 || same_buffer && written == read {
            return Ok(());
        }
        if same_buffer && narrow::overlap(&written, &read) {
            let between = Arc::new(self.allocate(len, Placement::Device)?);
            self.copy(&between, 0, from, from_offset, len)?;
            return self.copy(to, offset, &between, 0, len);
        }
        commands(0..len).try_for_each(|part| {
            let (offset, from_offset, len) = (offset + part.start, from_offset + part.start, part.end - part.start);
            self.with_batch(0, |batch| {
                batch.touch(&[(to, offset..offset + len), (from, from_offset..from_offset + len)]);
                batch.copy(to, offset, from, from_offset, len);
                Ok(())
            })
        })
    }

    pub fn fill(&self, to: &Arc<Allocation>, offset: u64, len: u64, byte: u8) -> Result<()> {
        let all = narrow::range_within(offset, len, to.size())?;
        let start = all.start.next_multiple_of(WORD).min(all.end);
        let end = (all.end / WORD * WORD).max(start);
        let word = [byte; 4];
        for ragged in [all.start..start, end..all.end] {
            self.upload(to, ragged.start, &word[..narrow::to_usize("a length", ragged.end - ragged.start)?])?;
        }
        commands(start..end).try_for_each(|Range { start, end }| {
            self.with_batch(0, |batch| {
                batch.touch(&[(to, start..end)]);
                let (device, word) = (&self.context.device, u32::from_ne_bytes(word));
                // SAFETY: the command buffer is recording, and the range is whole words inside the buffer.
                unsafe { device.cmd_fill_buffer(batch.commands, to.buffer, start, end - start, word) };
                Ok(())
            })
        })
    }

    /// Makes a submission that does nothing, unless transfers are waiting for one.
    pub fn nudge(&self) -> Result<Ticket> {
        self.with_batch(0, |_| Ok(()))?;
        self.flush()
    }

    /// Waits for everything queued so far.
    pub fn drain(&self) -> Result<()> {
        self.wait(self.flush()?)?;
        self.collect();
        Ok(())
    }
}
