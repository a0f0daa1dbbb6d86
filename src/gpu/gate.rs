//! Holds a queue's submissions back until another device has reached a ticket, without the caller waiting.
//!
//! A thread of ours waits for that ticket, and only then gives them to the driver. Vulkan promises no semaphore that two
//! different GPUs can share; and one would let work go on from a source that was reset, or wait for ever for one that is
//! lost. The thread sees the source's marks, and fails the destination in place of running its work.

use std::sync::OnceLock;
use std::sync::mpsc::{self, Sender};

use ash::vk;
use parking_lot::Condvar;

use super::queue::State;
use super::{Queue, Ticket};
use crate::error::Result;
use crate::room;

const STACK_BYTES: usize = 1 << 20;

enum Step {
    Await(&'static Queue, Ticket),
    Send(Vec<vk::CommandBuffer>, Ticket),
}

#[derive(Default)]
pub(super) struct Gate {
    /// None if the thread could not start.
    relay: OnceLock<Option<Sender<Step>>>,
    /// Of the queue's state, when the thread has done a step.
    moved: Condvar,
}

impl Queue {
    /// Makes all later work of this queue follow `ticket` of `source`. If the source fails, so does this device.
    pub fn follow(&'static self, source: &'static Self, ticket: Ticket) -> Result<()> {
        if std::ptr::eq(self, source) {
            return Ok(());
        }
        if !source.has_finished(ticket) && self.gate.relay.get_or_init(|| self.start_relay()).is_some() {
            return self.hold(&mut self.state.lock(), Step::Await(source, ticket));
        }
        self.wait_for_source(source, ticket)
    }

    /// Gives the commands to the driver, now or once nothing holds them back.
    pub(super) fn pass(&self, state: &mut State, commands: Vec<vk::CommandBuffer>, ticket: Ticket) -> Result<()> {
        match state.held_steps {
            0 => self.send(state, &commands, ticket),
            _ => self.hold(state, Step::Send(commands, ticket)),
        }
    }

    /// Waits until the driver has the work up to `ticket`, or never will. Meanwhile it is the source's progress that is judged.
    pub(super) fn await_passing(&self, ticket: Ticket) {
        if self.gate.relay.get().is_some() {
            self.gate.moved.wait_while(&mut self.state.lock(), |state| state.held_steps > 0 && state.sent < ticket);
        }
    }

    /// The lock on the state keeps the steps in order.
    fn hold(&self, state: &mut State, step: Step) -> Result<()> {
        let relay = self.gate.relay.get().and_then(Option::as_ref);
        relay.and_then(|relay| relay.send(step).ok()).ok_or_else(|| self.context.lost("waiting", "no relay thread"))?;
        state.held_steps += 1;
        Ok(())
    }

    fn wait_for_source(&self, source: &Self, ticket: Ticket) -> Result<()> {
        let failed = |cause| self.context.latch.trip(format_args!("a device that it waited for has failed: {cause}"));
        source.wait_eagerly(ticket).map_err(failed)
    }

    fn start_relay(&'static self) -> Option<Sender<Step>> {
        room::ensure("a thread", 2 * STACK_BYTES).ok()?;
        let (sender, steps) = mpsc::channel();
        let relay = move || steps.into_iter().for_each(|step| self.take(step));
        std::thread::Builder::new().name("geist-vk relay".into()).stack_size(STACK_BYTES).spawn(relay).ok()?;
        Some(sender)
    }

    /// A failure is in this device's flag, where the wait for its work finds it.
    fn take(&self, step: Step) {
        if let Step::Await(source, ticket) = step {
            _ = self.wait_for_source(source, ticket);
        }
        let mut state = self.state.lock();
        if let Step::Send(commands, ticket) = step
            && self.context.latch.check().and_then(|()| self.send(&mut state, &commands, ticket)).is_err()
        {
            state.abandon(ticket);
        }
        state.held_steps -= 1;
        self.gate.moved.notify_all();
    }
}
