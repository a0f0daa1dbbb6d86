//! A device's one queue. All work runs in the order of its submission, and one rising counter tells how far it is.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ash::vk;
use parking_lot::{Mutex, MutexGuard};

use super::gate::Gate;
use super::marks::{MAX_FLIGHTS, Marks};
use super::recording::{Stage, Submission};
use super::transfer::Batch;
use super::{Allocation, Context, Recording};
use crate::caps::DeviceKind;
use crate::error::Result;

/// Waking from a blocked wait costs a few percent of a token, so the end of a wait polls for up to this long.
const SPIN: Duration = Duration::from_millis(10);
/// A wait gives the device up after this long without any submission finishing.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
const SOFTWARE_PATIENCE: Duration = Duration::from_secs(1800);
/// How long a failed device gets to finish what it had started.
const GRACE: Duration = Duration::from_secs(10);

/// A point in the queue's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Kernels to submit, with the recording and the buffers that must outlive them.
type Work<'a> = (&'a Submission, Arc<Recording>, Vec<Arc<Allocation>>);

/// A submission, with what must outlive it.
struct Flight {
    ticket: Ticket,
    batch: Option<Batch>,
    kernels: Option<(Arc<Recording>, Vec<Arc<Allocation>>)>,
}

impl Flight {
    fn holds(&self, allocation: &Arc<Allocation>) -> bool {
        self.batch.as_ref().is_some_and(|batch| batch.holds(allocation))
            || self.kernels.iter().flat_map(|(_, held)| held).any(|held| Arc::ptr_eq(held, allocation))
    }
}

#[derive(Default)]
pub(super) struct State {
    /// The latest submission, and the latest that the driver has. The gate's thread has `held_steps` to do between them.
    submitted: Ticket,
    pub sent: Ticket,
    pub held_steps: usize,
    flights: VecDeque<Flight>,
    /// Transfers that go out with the next submission.
    pub open: Option<Batch>,
    /// Whether the latest submission had kernels, and so ended with a barrier towards transfers.
    pub ended_with_barrier: bool,
    pub idle: Vec<Batch>,
    pub readbacks: Vec<Allocation>,
}

impl State {
    /// The tickets of the batches in flight, oldest first.
    pub fn busy_batches(&self) -> impl Iterator<Item = Ticket> {
        self.flights.iter().filter(|flight| flight.batch.is_some()).map(|flight| flight.ticket)
    }

    /// Lets go of what a submission holds that the driver never got.
    pub fn abandon(&mut self, ticket: Ticket) {
        self.flights.retain(|flight| flight.ticket != ticket);
    }
}

pub struct Queue {
    pub(super) context: &'static Context,
    raw: vk::Queue,
    timeline: vk::Semaphore,
    marks: Marks,
    pub(super) gate: Gate,
    /// Never held while waiting for the device.
    pub(super) state: Mutex<State>,
    /// The last counter value seen and confirmed, which saves asking the driver.
    finished: AtomicU64,
    /// The ticket of the latest submission that has kernels.
    last_run: AtomicU64,
    /// The microseconds of the last wait for transfers alone, and for kernels: the next of its kind is likely as long.
    last_waits: [AtomicU64; 2],
    /// Whether the device, having failed, has had its time to finish.
    settled: AtomicBool,
}

impl Queue {
    /// Lasts as long as the process, like its device.
    pub fn new(context: &'static Context) -> Result<&'static Self> {
        // SAFETY: the device was created with one queue of this family.
        let raw = unsafe { context.device.get_device_queue(context.adapter.queue_family, 0) };
        let (timeline, marks) = (context.timeline()?, Marks::new(context)?);
        let (gate, state, finished, last_run, last_waits, settled) = Default::default();
        let queue = Self { context, raw, timeline, marks, gate, state, finished, last_run, last_waits, settled };
        Ok(Box::leak(Box::new(queue)))
    }

    /// Queues some submissions of a recording, after the open transfers. `buffers` are those that it uses.
    pub fn run(
        &self,
        recording: &Arc<Recording>,
        submissions: Range<usize>,
        buffers: Vec<Arc<Allocation>>,
    ) -> Result<Ticket> {
        let mut state = self.state.lock();
        let mut ticket = state.submitted;
        for submission in &recording.submissions[submissions] {
            ticket = self.submit(&mut state, Some((submission, Arc::clone(recording), buffers.clone())))?;
        }
        self.last_run.store(ticket.0, Ordering::Relaxed);
        Ok(ticket)
    }

    /// Whether any kernels have yet to finish.
    pub fn is_computing(&self) -> bool {
        self.poll() < self.last_run.load(Ordering::Relaxed)
    }

    /// Without asking the driver.
    pub(super) fn is_known_finished(&self, ticket: Ticket) -> bool {
        self.finished.load(Ordering::Acquire) >= ticket.0
    }

    /// On a failed device this means nothing.
    pub fn has_finished(&self, ticket: Ticket) -> bool {
        self.is_known_finished(ticket) || self.poll() >= ticket.0
    }

    /// Whether any work that has yet to finish uses the allocation.
    pub fn is_using(&self, allocation: &Arc<Allocation>) -> bool {
        let state = self.state.lock();
        let last = state.flights.iter().rfind(|flight| flight.holds(allocation));
        state.open.as_ref().is_some_and(|batch| batch.holds(allocation))
            || last.is_some_and(|flight| !self.has_finished(flight.ticket))
    }

    /// Waits only as far as the last work that uses the allocation.
    pub fn wait_for_users(&self, allocation: &Arc<Allocation>) -> Result<()> {
        let mut state = self.state.lock();
        if state.open.as_ref().is_some_and(|batch| batch.holds(allocation)) {
            self.submit(&mut state, None)?;
        }
        let last = state.flights.iter().rfind(|flight| flight.holds(allocation)).map(|flight| flight.ticket);
        drop(state);
        self.wait(last.unwrap_or_default())
    }

    /// The ticket that covers everything queued so far. It may be waited for only after a [`Self::flush`].
    pub(super) fn coming_ticket(&self) -> Ticket {
        let state = self.state.lock();
        Ticket(state.submitted.0 + u64::from(state.open.is_some()))
    }

    /// Submits the open transfers. The ticket covers everything queued so far.
    pub fn flush(&self) -> Result<Ticket> {
        self.submit(&mut self.state.lock(), None)
    }

    pub(super) fn submit(&self, state: &mut MutexGuard<State>, work: Option<Work>) -> Result<Ticket> {
        // A submission that is queued again before it has run is held up once, and then does without its own mark.
        if let Some(own) = work.as_ref().and_then(|work| work.0.mark.as_ref())
            && let Some(pending) = own.pending()
            && self.finished.load(Ordering::Acquire) < pending
            && self.poll() < pending
        {
            MutexGuard::unlocked(state, || self.await_counter(pending, Duration::ZERO))?;
            own.retire();
        }
        // A caller that never waits is held up here, so that what is in flight stays bounded.
        while (work.is_some() || state.open.is_some())
            && self.context.latch.check().is_ok()
            && let Some(oldest) = (state.submitted.0 + 1).checked_sub(MAX_FLIGHTS)
            && self.finished.load(Ordering::Acquire) < oldest
        {
            MutexGuard::unlocked(state, || self.await_counter(oldest, Duration::ZERO))?;
        }
        let batch = state.open.take();
        self.context.latch.check()?;
        if batch.is_none() && work.is_none() {
            return Ok(state.submitted);
        }
        let ticket = Ticket(state.submitted.0 + 1);
        let commands = (self.finish(batch.as_ref(), work.as_ref().map(|work| work.0), ticket))
            .map_err(|cause| self.context.latch.trip(cause))?;
        self.pass(state, commands, ticket)?;
        (state.submitted, state.ended_with_barrier) = (ticket, work.is_some());
        state.flights.push_back(Flight { ticket, batch, kernels: work.map(|work| (work.1, work.2)) });
        // Here the device is busy, so tidying up delays nothing.
        self.retire(state);
        Ok(ticket)
    }

    pub(super) fn send(&self, state: &mut State, commands: &[vk::CommandBuffer], ticket: Ticket) -> Result<()> {
        let (values, semaphores) = ([ticket.0], [self.timeline]);
        let mut counters = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&values);
        let info =
            vk::SubmitInfo::default().command_buffers(commands).signal_semaphores(&semaphores).push_next(&mut counters);
        // SAFETY: the lock on the state makes this the queue's only user, and the flight keeps all that the commands use.
        unsafe { self.context.device.queue_submit(self.raw, &[info], vk::Fence::null()) }
            .map_err(|cause| self.context.lost("vkQueueSubmit", cause))?;
        state.sent = ticket;
        Ok(())
    }

    /// A submission's command buffers, of which the last writes its mark.
    fn finish(
        &self,
        batch: Option<&Batch>,
        kernels: Option<&Submission>,
        ticket: Ticket,
    ) -> Result<Vec<vk::CommandBuffer>> {
        let has_own_mark = self.marks.clear(ticket.0, kernels.and_then(|submission| submission.mark.as_ref()))?;
        let mut all = Vec::with_capacity(3);
        if let Some(transfers) = batch.map(Batch::commands) {
            if kernels.is_none() {
                self.marks.record(transfers, ticket.0);
            } else if batch.is_some_and(Batch::uses_mapped_memory) {
                self.context.barrier(transfers, Stage::TRANSFER, Stage::HOST);
            }
            self.context.end(transfers)?;
            all.push(transfers);
        }
        if let Some(kernels) = kernels {
            all.push(kernels.commands);
            all.extend((!has_own_mark).then(|| self.marks.commands(ticket.0)).transpose()?);
        }
        Ok(all)
    }

    /// Asks the driver how far the work is. A lost device runs nothing, so then all of it counts as over.
    fn poll(&self) -> u64 {
        // SAFETY: the semaphore is never destroyed.
        let value = match unsafe { self.context.device.get_semaphore_counter_value(self.timeline) } {
            // Some drivers report a lost device as this value.
            Ok(u64::MAX) | Err(vk::Result::ERROR_DEVICE_LOST) => {
                self.context.lost("waiting", vk::Result::ERROR_DEVICE_LOST);
                u64::MAX
            }
            Ok(value) => {
                self.marks.confirm(value);
                value
            }
            Err(cause) => {
                self.context.lost("waiting", cause);
                0
            }
        };
        self.finished.fetch_max(value, Ordering::AcqRel).max(value)
    }

    /// Lets go of what finished submissions held.
    pub(super) fn retire(&self, state: &mut State) {
        let finished = if state.flights.is_empty() { 0 } else { self.poll() };
        while state.flights.front().is_some_and(|flight| flight.ticket.0 <= finished) {
            state.idle.extend(state.flights.pop_front().and_then(|flight| flight.batch).map(Batch::cleared));
        }
    }

    /// A failed device may still be running. No wait covers that work any more, yet it holds memory, and would write
    /// over what the host has been told is a failed read.
    fn settle(&self) {
        if self.context.latch.check().is_err() && !self.settled.load(Ordering::Acquire) {
            let sent = self.state.lock().sent;
            // The device has failed already, so another error adds nothing.
            let _ = self.sleep_until(sent.0, GRACE);
            self.settled.store(true, Ordering::Release);
        }
    }

    /// Frees what only finished work still holds. It works on a failed device too.
    pub fn collect(&self) {
        self.settle();
        let mut state = self.state.lock();
        if state.open.as_ref().is_some_and(Batch::holds_buffers) {
            // A failure is in the latch, where the next use finds it.
            let _ = self.submit(&mut state, None);
        }
        self.retire(&mut state);
    }

    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        let finished = self.finished.load(Ordering::Acquire);
        if finished < ticket.0 {
            let last_wait = &self.last_waits[usize::from(finished < self.last_run.load(Ordering::Relaxed))];
            let start = Instant::now();
            self.await_counter(ticket.0, Duration::from_micros(last_wait.load(Ordering::Relaxed)).min(PATIENCE))?;
            last_wait.store(start.elapsed().as_micros().try_into().unwrap_or(0), Ordering::Relaxed);
        }
        self.context.latch.check()
    }

    /// For a wait that holds up another device, and whose length says nothing of the next.
    pub(super) fn wait_eagerly(&self, ticket: Ticket) -> Result<()> {
        if !self.is_known_finished(ticket) {
            self.await_counter(ticket.0, Duration::ZERO)?;
        }
        self.context.latch.check()
    }

    fn await_counter(&self, target: u64, expected: Duration) -> Result<()> {
        let start = Instant::now();
        self.await_passing(Ticket(target));
        let software = self.context.adapter.identity.kind == DeviceKind::Cpu;
        if !software {
            self.block(target, expected.saturating_sub(start.elapsed() + SPIN / 2))?;
            let start = Instant::now();
            while self.poll() < target && start.elapsed() < SPIN {
                self.context.latch.check()?;
                std::hint::spin_loop();
            }
        }
        let patience = if software { SOFTWARE_PATIENCE } else { PATIENCE };
        let mut seen = self.poll();
        while seen < target {
            self.block(target, patience)?;
            let before = std::mem::replace(&mut seen, self.poll());
            if seen == before {
                return Err(self.context.lost("waiting", format_args!("no progress in {patience:?}")));
            }
        }
        Ok(())
    }

    /// Sleeps until the counter reaches `target`, or `limit` has passed, unless the device has failed.
    fn block(&self, target: u64, limit: Duration) -> Result<()> {
        self.context.latch.check()?;
        if limit.is_zero() {
            return Ok(());
        }
        self.sleep_until(target, limit)
    }

    fn sleep_until(&self, target: u64, limit: Duration) -> Result<()> {
        let (semaphores, values) = ([self.timeline], [target]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is never destroyed.
        match unsafe { self.context.device.wait_semaphores(&info, limit.as_nanos().try_into().unwrap_or(0)) } {
            Ok(()) | Err(vk::Result::TIMEOUT) => Ok(()),
            Err(cause) => Err(self.context.lost("vkWaitSemaphores", cause)),
        }
    }
}
