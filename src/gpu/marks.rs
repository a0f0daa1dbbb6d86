//! Proof that a submission ran: its last command writes a word, or sets an event, that the host has cleared.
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

/// An event that a replayed command buffer sets by itself. A word takes a command buffer more: 14 us on an H100.
pub(super) struct OwnMark {
    context: &'static Context,
    event: vk::Event,
    runs: Mutex<Runs>,
}

/// One event cannot tell runs apart, so it is the proof only of those that do not overlap.
#[derive(Default)]
struct Runs {
    /// The ticket of the latest, and whether the event is its proof.
    latest: Option<(u64, bool)>,
    is_retired: bool,
}

impl OwnMark {
    /// Ends `commands` with a new mark. None where events may be missing.
    pub fn record(context: &'static Context, commands: vk::CommandBuffer) -> Result<Option<Self>> {
        if context.adapter.offers(ash::khr::portability_subset::NAME) {
            return Ok(None);
        }
        // SAFETY: the device is alive, and the caller owns the command buffer, which is recording.
        unsafe {
            let event = context.device.create_event(&Default::default(), None);
            let event = event.map_err(|cause| context.refused("vkCreateEvent", cause))?;
            context.device.cmd_set_event(commands, event, vk::PipelineStageFlags::ALL_COMMANDS);
            Ok(Some(Self { context, event, runs: Mutex::default() }))
        }
    }

    /// The run that must be confirmed before another starts, which would set the event too.
    pub fn pending(&self) -> Option<u64> {
        self.runs.lock().latest.and_then(|(ticket, is_proof)| is_proof.then_some(ticket))
    }

    pub fn retire(&self) {
        self.runs.lock().is_retired = true;
    }

    /// Notes a run, and says whether the event will be its proof: only where the run before it is `confirmed`.
    fn start(&self, ticket: u64, confirmed: u64) -> bool {
        let runs = &mut *self.runs.lock();
        let is_proof = !runs.is_retired && runs.latest.is_some_and(|(latest, _)| latest <= confirmed);
        runs.latest = Some((ticket, is_proof));
        is_proof
    }
}

impl Drop for OwnMark {
    fn drop(&mut self) {
        // SAFETY: queued work holds its recording until it is confirmed, so nothing uses the event.
        unsafe { self.context.device.destroy_event(self.event, None) };
    }
}

pub(super) struct Marks {
    context: &'static Context,
    words: Allocation,
    /// For each word, a command buffer that only writes it, once one has been needed.
    recorded: Mutex<(Pool, Vec<Option<vk::CommandBuffer>>)>,
    /// The last ticket that is confirmed, and for each word the event that stands in for it, if any.
    proofs: Mutex<(u64, Vec<Option<vk::Event>>)>,
}

impl Marks {
    pub fn new(context: &'static Context) -> Result<Self> {
        let words = context.allocate(MAX_FLIGHTS * STRIDE as u64, Placement::Host)?;
        let recorded = Mutex::new((Pool::new(context)?, (0..MAX_FLIGHTS).map(|_| None).collect()));
        Ok(Self { context, words, recorded, proofs: Mutex::new((0, (0..MAX_FLIGHTS).map(|_| None).collect())) })
    }

    fn word(&self, ticket: u64) -> &AtomicU32 {
        let start = self.words.mapped().expect("host memory is mapped");
        // SAFETY: the word is aligned and inside the mapping, which lives as long as `self`.
        unsafe { start.add(slot(ticket) * STRIDE).cast().as_ref() }
    }

    /// Comes before the submission, and after the confirmation of the one that had the word last.
    /// True if `own`, whose pending run is confirmed too, will be the proof.
    pub fn clear(&self, ticket: u64, own: Option<&OwnMark>) -> Result<bool> {
        let (confirmed, events) = &mut *self.proofs.lock();
        let own = own.filter(|own| own.start(ticket, *confirmed));
        if let Some(own) = own {
            // SAFETY: no queued work sets the event, and the queue's lock makes this its only other user.
            unsafe { self.context.device.reset_event(own.event) }
                .map_err(|cause| self.context.lost("vkResetEvent", cause))?;
        }
        self.word(ticket).store(0, Ordering::SeqCst);
        events[slot(ticket)] = own.map(|own| own.event);
        Ok(own.is_some())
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
        let (confirmed, events) = &mut *self.proofs.lock();
        let has_run = |ticket| match events[slot(ticket)] {
            // SAFETY: the event's recording is held until this has confirmed its run, or the device has failed.
            Some(event) => (unsafe { self.context.device.get_event_status(event) }) == Ok(true),
            None => self.word(ticket).load(Ordering::Acquire) == WRITTEN,
        };
        if self.context.latch.check().is_ok() && !(*confirmed + 1..=finished).all(has_run) {
            let cause = "the driver reported work as done that the GPU did not finish, as happens after a reset";
            self.context.lost("waiting", format_args!("{cause}"));
        }
        *confirmed = finished.max(*confirmed);
    }
}
