//! Proof that a submission ran: its last command writes a word that the host has cleared.
//!
//! A semaphore is no proof. After a reset, or when the kernel cancels a request, it advances although nothing ran, and
//! Mesa's drivers say so only at a later submission, if at all.

use std::sync::atomic::{AtomicU32, Ordering};

use ash::vk;
use parking_lot::Mutex;

use super::recording::{Pool, Stage};
use super::{Allocation, Context, Placement};
use crate::error::Result;

/// The words are used in turn, so no more submissions than this may be unconfirmed.
pub(super) const MAX_FLIGHTS: u64 = 64;
/// Each word has a cache line to itself.
const STRIDE: usize = 64;
const WRITTEN: u32 = 1;

fn slot(ticket: u64) -> usize {
    (ticket % MAX_FLIGHTS) as usize
}

pub(super) struct Marks {
    context: &'static Context,
    words: Allocation,
    /// For each word, a command buffer that only writes it, once one has been needed.
    recorded: Mutex<(Pool, Vec<Option<vk::CommandBuffer>>)>,
    confirmed: Mutex<u64>,
}

impl Marks {
    pub fn new(context: &'static Context) -> Result<Self> {
        let words = context.allocate(MAX_FLIGHTS * STRIDE as u64, Placement::Host)?;
        let recorded = Mutex::new((Pool::new(context)?, (0..MAX_FLIGHTS).map(|_| None).collect()));
        Ok(Self { context, words, recorded, confirmed: Mutex::new(0) })
    }

    fn word(&self, ticket: u64) -> &AtomicU32 {
        let start = self.words.mapped().expect("host memory is mapped");
        // SAFETY: the word is aligned and inside the mapping, which lives as long as `self`.
        unsafe { start.add(slot(ticket) * STRIDE).cast().as_ref() }
    }

    /// Comes before the submission, and after the confirmation of the one that had the word last.
    pub fn clear(&self, ticket: u64) {
        self.word(ticket).store(0, Ordering::SeqCst);
    }

    /// Records a submission's end: its mark, and a barrier that shows the host all that was written.
    pub fn record(&self, commands: vk::CommandBuffer, ticket: u64) {
        let offset = (slot(ticket) * STRIDE) as u64;
        // SAFETY: the caller owns the command buffer, which is recording, and the word is inside the buffer.
        unsafe { self.context.device.cmd_fill_buffer(commands, self.words.buffer, offset, 4, WRITTEN) };
        self.context.barrier(commands, Stage::ANY, Stage::HOST);
    }

    /// [`Self::record`] as a command buffer of its own, to follow one that is replayed.
    pub fn commands(&self, ticket: u64) -> Result<vk::CommandBuffer> {
        let (pool, recorded) = &mut *self.recorded.lock();
        if let Some(commands) = recorded[slot(ticket)] {
            return Ok(commands);
        }
        let commands = pool.command_buffer()?;
        self.context.begin(commands, vk::CommandBufferUsageFlags::SIMULTANEOUS_USE)?;
        self.record(commands, ticket);
        self.context.end(commands)?;
        Ok(*recorded[slot(ticket)].insert(commands))
    }

    /// Fails the device unless every submission up to `finished` left its mark.
    pub fn confirm(&self, finished: u64) {
        let mut confirmed = self.confirmed.lock();
        if (*confirmed + 1..=finished).any(|ticket| self.word(ticket).load(Ordering::Acquire) != WRITTEN) {
            let cause = "the driver reported work as done that the GPU did not finish, as happens after a reset";
            self.context.lost("waiting", format_args!("{cause}"));
        }
        *confirmed = finished.max(*confirmed);
    }
}
