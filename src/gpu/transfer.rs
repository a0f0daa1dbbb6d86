//! Uploads, downloads, copies and fills. They gather in a batch, which goes out with the next submission, so that a
//! token's inputs and its graph make one trip.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use parking_lot::MutexGuard;

use super::queue::State;
use super::recording::{Pool, Stage};
use super::{Allocation, Context, Placement, Queue};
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

    fn has_room(&self, staged: u64) -> bool {
        self.staged + staged <= STAGING_BYTES as u64 && self.held.len() < MAX_COMMANDS && self.moved < MAX_MOVED_BYTES
    }

    fn begin(&self) -> Result<()> {
        self.pool.reset()?;
        self.context.begin(self.commands, vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT)?;
        self.context.barrier(self.commands, Stage::ANY, Stage::TRANSFER);
        Ok(())
    }

    pub fn end(&self) -> Result<vk::CommandBuffer> {
        self.context.barrier(self.commands, Stage::ANY, Stage::HOST);
        // SAFETY: the command buffer is recording, and the queue's lock makes this its only user.
        unsafe { self.context.device.end_command_buffer(self.commands) }
            .map_err(|cause| self.context.lost("recording transfers", cause))?;
        Ok(self.commands)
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
fn copy_in_parts(to: &mut [u8], from: &[u8]) {
    const PART_BYTES: usize = 512 << 10;
    const MAX_THREADS: usize = 4;
    let threads = (from.len() / PART_BYTES).min(MAX_THREADS);
    if threads < 2 {
        return to.copy_from_slice(from);
    }
    let parts = parking_lot::Mutex::new(to.chunks_mut(PART_BYTES).zip(from.chunks(PART_BYTES)));
    let next = || parts.lock().next();
    let work = || std::iter::from_fn(next).for_each(|(to, from)| to.copy_from_slice(from));
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // Without more threads, this one copies it all.
            let _ = std::thread::Builder::new().spawn_scoped(scope, work);
        }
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
                None => self.open_batch(&mut state)?,
            }
        }
    }

    /// Opens a batch, or waits without the lock until that is worth trying again.
    fn open_batch(&self, state: &mut MutexGuard<State>) -> Result<()> {
        if state.idle.is_empty() {
            self.retire(state);
        }
        let oldest = state.busy_batches().next();
        let batch = match (state.idle.pop(), oldest) {
            (Some(batch), _) => batch,
            (None, Some(oldest)) if state.busy_batches().count() >= MAX_BUSY_BATCHES => {
                return MutexGuard::unlocked(state, || self.wait(oldest));
            }
            _ => Batch::new(self.context)?,
        };
        batch.begin()?;
        state.open = Some(batch);
        Ok(())
    }

    /// Takes the bytes at once; they reach `to` before any later work runs.
    pub fn upload(&self, to: &Arc<Allocation>, offset: u64, data: &[u8]) -> Result<()> {
        narrow::range_within(offset, data.len() as u64, to.size())?;
        for (at, chunk) in (offset..).step_by(STAGING_BYTES).zip(data.chunks(STAGING_BYTES)) {
            let len = chunk.len() as u64;
            self.with_batch(len, |batch| {
                copy_in_parts(batch.staging.bytes(batch.staged..batch.staged + len)?, chunk);
                batch.touch(&[(to, at..at + len)]);
                batch.copy(to, at, &batch.staging, batch.staged, len);
                batch.staged = (batch.staged + len).next_multiple_of(STAGING_ALIGNMENT);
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

    /// Waits for everything queued so far, and makes its results visible in mapped memory.
    pub fn drain(&self) -> Result<()> {
        // Every batch ends with a barrier towards the host.
        self.with_batch(0, |_| Ok(()))?;
        self.wait(self.flush()?)?;
        self.collect();
        Ok(())
    }
}
