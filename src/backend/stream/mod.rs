//! A sequence of graphs on one device, with the plans that it has made.

mod novelty;
mod prepare;

use std::any::Any;
use std::num::NonZeroU64;
use std::sync::Arc;

use parking_lot::Mutex;

use self::novelty::Novelty;
use self::prepare::Runs;
use super::budget::Stopwatch;
use super::plans::{Cached, Plans, Witness};
use super::profile::Profile;
use super::program::{Program, Stretch};
use super::{Buffer, Device, Ticket};
use crate::error::Result;
use crate::feature::{Feature, Features};
use crate::graph::Node;
use crate::plan::segments::{self, MIN_SEGMENT_NODES};
use crate::tuning::Tuning;
use crate::{config, room};

/// The most host memory that a node takes on its way to a recorded plan, the driver's share included.
const PLANNING_BYTES: usize = 6 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub strict: bool,
    /// Turned off on top of what the environment turns off.
    pub disabled: Features,
    /// In place of the device's own.
    pub tuning: Option<Tuning>,
}

impl Default for Options {
    fn default() -> Self {
        Self { strict: config::get().strict, disabled: Features::default(), tuning: None }
    }
}

pub struct Stream {
    device: Arc<Device>,
    options: Options,
    /// Shared with the device, which drops the plans of a freed buffer. So no buffer may be freed under this lock.
    plans: Arc<Mutex<Plans>>,
    novelty: Novelty,
    last: Ticket,
    stopwatch: Stopwatch,
    profile: Option<Profile>,
    /// Whether tuned kernels must give their known answers before they run.
    self_tests: bool,
}

impl Device {
    pub fn stream(self: &Arc<Self>, options: Options) -> Result<Stream> {
        let mut stream = self.untested_stream(options)?;
        (stream.profile, stream.self_tests) = (Profile::if_wanted(), true);
        Ok(stream)
    }

    pub(super) fn untested_stream(self: &Arc<Self>, options: Options) -> Result<Stream> {
        self.opened()?;
        let (novelty, last, stopwatch, profile) = Default::default();
        let (device, plans) = (Arc::clone(self), self.new_plans());
        Ok(Stream { device, options, plans, novelty, last, stopwatch, profile, self_tests: false })
    }
}

impl Stream {
    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    pub fn options(&self) -> Options {
        self.options
    }

    /// How many plans are kept for replay.
    pub fn cached_plans(&self) -> usize {
        self.plans.lock().len()
    }

    /// Queues a graph. An error other than a failed device means that none of it runs.
    /// A `uid` promises that [`Self::replay`] with it means the same nodes.
    pub fn compute(&mut self, nodes: Vec<Node>, uid: Option<NonZeroU64>) -> Result<()> {
        self.queue(nodes, uid, false)
    }

    /// As [`Self::compute`], but where graphs keep changing, the device starts on one while the rest is planned.
    /// So some of a graph may have run when an error comes.
    pub fn compute_eagerly(&mut self, nodes: Vec<Node>, uid: Option<NonZeroU64>) -> Result<()> {
        self.queue(nodes, uid, self.profile.is_none())
    }

    /// Queues the graph that last had this `uid` again. None if it is not kept.
    pub fn replay(&mut self, uid: NonZeroU64) -> Option<Result<()>> {
        self.take_plan(|cached| cached.uid == Some(uid)).map(|cached| self.run_and_keep(cached))
    }

    /// For a `uid` that promises nothing: keeps two witnesses with its plan, if the plan is kept. One is for as many
    /// leading nodes as `witnesses` is told, and one for the rest.
    pub fn attest<W: Any + Send>(&mut self, uid: NonZeroU64, witnesses: impl FnOnce(usize) -> [W; 2]) {
        let found = self.plans.lock().take(|cached| cached.uid == Some(uid));
        if let Some(cached) = found {
            let witness: Witness = Box::new(witnesses(cached.program.head_nodes));
            self.plans.lock().keep(Cached { witness: Some(witness), ..cached });
        }
    }

    /// As [`Self::replay`], if the plan has witnesses and each still `holds`. The device starts on the plan's head
    /// while the second is heard.
    pub fn replay_attested<W: Any>(&mut self, uid: NonZeroU64, holds: impl Fn(&W) -> bool) -> Option<Result<()>> {
        let attests = |cached: &Cached, nth: usize| {
            cached.witness.as_ref().and_then(|any| any.downcast_ref::<[W; 2]>()).is_some_and(|both| holds(&both[nth]))
        };
        let cached = self.take_plan(|cached| cached.uid == Some(uid) && attests(cached, 0))?;
        let started = if cached.program.head_nodes > 0 { self.run(&cached.program, Stretch::Head) } else { Ok(()) };
        let outcome = match started {
            Ok(()) => attests(&cached, 1).then(|| self.run(&cached.program, Stretch::Rest)),
            failed => Some(failed),
        };
        self.plans.lock().keep(cached);
        outcome
    }

    /// Says that the graph with this `uid` will not run again. If it is large, its memory is freed.
    pub fn release(&mut self, uid: NonZeroU64) {
        self.plans.lock().release_graph(uid);
        self.device.collect();
    }

    /// Starts a copy at once: for transfers to and from pinned memory.
    pub fn copy(&mut self, to: &Buffer, offset: u64, from: &Buffer, from_offset: u64, len: u64) -> Result<()> {
        ensure!(Arc::ptr_eq(to.device(), &self.device), "the buffer belongs to another device");
        to.copy_from(offset, from, from_offset, len)?;
        self.last = self.device.opened()?.queue.flush()?;
        Ok(())
    }

    /// Done when this stream's work so far is.
    pub fn ticket(&self) -> Ticket {
        self.last
    }

    pub fn synchronize(&mut self) -> Result<()> {
        self.waiter()()
    }

    /// [`Self::synchronize`] for later, so that a shared stream need not stay locked while it waits.
    pub fn waiter(&mut self) -> impl FnOnce() -> Result<()> + use<> {
        let (device, ticket, stopwatch) = (Arc::clone(&self.device), self.last, std::mem::take(&mut self.stopwatch));
        move || stopwatch.stop(&device.budget, || device.wait(ticket))
    }

    fn take_plan(&mut self, is_wanted: impl Fn(&Cached) -> bool) -> Option<Cached> {
        let cached =
            self.plans.lock().take(|cached| is_wanted(cached) && cached.program.slicer.suit(&self.device.budget))?;
        self.novelty.note_replay();
        Some(cached)
    }

    fn queue(&mut self, mut nodes: Vec<Node>, uid: Option<NonZeroU64>, is_eager: bool) -> Result<()> {
        uid.into_iter().for_each(|uid| self.plans.lock().disown(uid));
        self.device.check()?;
        if let Some(cached) = self.take_plan(|cached| cached.nodes == nodes) {
            return self.run_and_keep(Cached { uid, witness: None, ..cached });
        }
        room::ensure("the graph's plan", nodes.len().saturating_mul(PLANNING_BYTES))?;
        let outcome = if self.novelty.is_one_off(&nodes, is_eager && nodes.len() >= 2 * MIN_SEGMENT_NODES) {
            self.run_in_segments(&mut nodes)
        } else {
            let program = self
                .prepare(&mut nodes.clone(), if is_eager && uid.is_some() { Runs::Attested } else { Runs::Repeated })?;
            self.run_and_keep(Cached { nodes, uid, witness: None, program })
        };
        let replays = self.device.caps_under(self.options).has(Feature::Replay);
        self.plans.lock().trim(&self.device, replays);
        outcome
    }

    fn run_in_segments(&mut self, nodes: &mut [Node]) -> Result<()> {
        segments::split(nodes).try_for_each(|segment| {
            let program = self.prepare(segment, Runs::Once)?;
            self.run(&program, Stretch::Whole)
        })
    }

    fn run_and_keep(&mut self, cached: Cached) -> Result<()> {
        let outcome = self.run(&cached.program, Stretch::Whole);
        self.plans.lock().keep(cached);
        outcome
    }

    fn run(&mut self, program: &Program, stretch: Stretch) -> Result<()> {
        if stretch != Stretch::Head {
            self.stopwatch.add(&program.slicer);
        }
        self.last = program.run(&self.device, stretch)?;
        if let Some(profile) = &mut self.profile {
            self.device.wait(self.last)?;
            profile.add(program.phases(), &program.timestamps()?);
        }
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(profile) = &self.profile {
            profile.report();
        }
        // So that the workspace, and what only queued transfers hold, is freed now.
        // A failure is in the device's flag, where the next use finds it.
        let _ = self.device.opened().and_then(|open| open.queue.wait(open.queue.flush()?));
        self.device.collect();
    }
}
