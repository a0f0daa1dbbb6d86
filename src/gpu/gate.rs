//! Holds a queue back until another device has reached a ticket, without the caller waiting.
//!
//! The queue waits for a semaphore that a thread of ours signals. A semaphore shared by the two devices would save that
//! hop, but Vulkan promises none between different GPUs; and it would let work go on from a source that was reset, or
//! wait for ever for one that is lost. The thread sees the source's marks, and fails the destination first.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};

use ash::vk;

use super::{Queue, Ticket};
use crate::error::Result;
use crate::room;

const STACK_BYTES: usize = 1 << 20;
/// The queue stays blocked for good if the signal is not given.
const SIGNAL_TRIES: usize = 3;

type Request = (&'static Queue, Ticket);

#[derive(Default)]
pub(super) struct Gate {
    /// None if the thread could not start.
    relay: OnceLock<Option<(vk::Semaphore, Sender<Request>)>>,
    /// How often it was closed, and opened again, which is the semaphore's value.
    closed: AtomicU64,
    opened: AtomicU64,
}

impl Gate {
    /// Rises with each opening, and is None while the queue may be held back.
    pub fn progress(&self) -> Option<u64> {
        Some(self.opened.load(Ordering::Acquire)).filter(|&opened| opened >= self.closed.load(Ordering::Acquire))
    }
}

impl Queue {
    /// Makes all later work of this queue follow `ticket` of `source`. If the source fails, so does this device.
    pub fn follow(&'static self, source: &'static Self, ticket: Ticket) -> Result<()> {
        if std::ptr::eq(self, source) {
            return Ok(());
        }
        if !source.has_finished(ticket)
            && let Some((semaphore, relay)) = self.gate.relay.get_or_init(|| self.start_relay())
        {
            // The lock keeps the requests in the order of their numbers.
            let mut state = self.state.lock();
            if relay.send((source, ticket)).is_ok() {
                state.awaited = Some((*semaphore, self.gate.closed.fetch_add(1, Ordering::AcqRel) + 1));
                return Ok(());
            }
        }
        self.wait_for_source(source, ticket)
    }

    fn wait_for_source(&self, source: &Self, ticket: Ticket) -> Result<()> {
        let failed = |cause| self.context.latch.trip(format_args!("a device that it waited for has failed: {cause}"));
        source.wait_eagerly(ticket).map_err(failed)
    }

    fn start_relay(&'static self) -> Option<(vk::Semaphore, Sender<Request>)> {
        room::ensure("a thread", 2 * STACK_BYTES).ok()?;
        let (semaphore, (sender, requests)) = (self.context.timeline().ok()?, mpsc::channel());
        let relay = move || {
            for (value, (source, ticket)) in (1..).zip(requests) {
                // A failure is in this device's flag, where the wait for its work finds it.
                _ = self.wait_for_source(source, ticket);
                self.signal(semaphore, value);
                self.gate.opened.store(value, Ordering::Release);
            }
        };
        std::thread::Builder::new().name("geist-vk relay".into()).stack_size(STACK_BYTES).spawn(relay).ok()?;
        Some((semaphore, sender))
    }

    fn signal(&self, semaphore: vk::Semaphore, value: u64) {
        let info = vk::SemaphoreSignalInfo::default().semaphore(semaphore).value(value);
        for _ in 0..SIGNAL_TRIES {
            // SAFETY: the semaphore is never destroyed, and only this thread signals it, with rising values.
            match unsafe { self.context.device.signal_semaphore(&info) } {
                Ok(()) => return,
                Err(cause) => drop(self.context.lost("vkSignalSemaphore", cause)),
            }
        }
    }
}
