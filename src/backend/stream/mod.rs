//! A sequence of graphs on one device, with the plans that it has made.

mod novelty;
mod prebuild;
mod prepare;

use std::any::Any;
use std::num::NonZeroU64;
use std::sync::Arc;

use parking_lot::Mutex;

use self::novelty::Novelty;
use self::prebuild::Prebuilder;
use super::budget::Stopwatch;
use super::peers::{self, Transfer};
use super::plans::{Cached, Plans, Witness};
use super::profile::Profile;
use super::program::{Program, Stretch, Workspace};
use super::{Device, Ticket};
use crate::error::Result;
use crate::feature::{Feature, Features};
use crate::graph::Node;
use crate::plan::Plan;
use crate::plan::segments::{self, MIN_SEGMENT_NODES};
use crate::plan::templates::Templates;
use crate::tuning::Tuning;
use crate::{config, idle, room};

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

/// What a graph takes besides its tensors.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub working_bytes: u64,
    pub dispatches: u64,
}

pub struct Stream {
    device: Arc<Device>,
    options: Options,
    /// Shared with the device, which drops the plans of a freed buffer. So no buffer may be freed under this lock.
    plans: Arc<Mutex<Plans>>,
    novelty: Novelty,
    templates: Templates,
    prebuilder: Prebuilder,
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
        let (novelty, templates, prebuilder, last, stopwatch, profile) = Default::default();
        let (device, plans) = (Arc::clone(self), self.new_plans());
        Ok(Stream {
            device,
            options,
            plans,
            novelty,
            templates,
            prebuilder,
            last,
            stopwatch,
            profile,
            self_tests: false,
        })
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
        self.queue(nodes, &[], uid, false)
    }

    /// As [`Self::compute`], but where graphs keep changing, the device starts on one while the rest is planned.
    /// So some of a graph may have run when an error comes. The nodes of `empty_tail` do nothing, but may in a later graph.
    pub fn compute_eagerly(&mut self, nodes: Vec<Node>, empty_tail: &[Node], uid: Option<NonZeroU64>) -> Result<()> {
        self.queue(nodes, empty_tail, uid, self.profile.is_none())
    }

    /// Builds and keeps all that [`Self::compute`] would, and runs nothing.
    pub fn compile(&mut self, nodes: Vec<Node>, uid: NonZeroU64) -> Result<()> {
        self.plans.lock().disown(uid);
        let program = match self.take_plan(|cached| cached.nodes == nodes) {
            Some(cached) => cached.program,
            None => self.prepare(&mut Self::room_for_plan(&nodes).map(|()| nodes.clone())?, false)?,
        };
        self.plans.lock().keep(Cached { nodes, uid: Some(uid), witness: None, program });
        self.trim();
        Ok(())
    }

    /// Builds and allocates nothing.
    pub fn needs(&self, nodes: &mut [Node]) -> Result<Needs> {
        Self::room_for_plan(nodes)?;
        let spilling = self.device.opened()?.pipelines.spilling();
        let plan = Plan::in_place(nodes, &self.device.caps_under(self.options), &spilling)?;
        Ok(Needs { working_bytes: Workspace::bytes_for(&plan), dispatches: plan.dispatches().count() as u64 })
    }

    fn room_for_plan(nodes: &[Node]) -> Result<()> {
        room::ensure("the graph's plan", nodes.len().saturating_mul(PLANNING_BYTES))
    }

    fn trim(&self) {
        self.plans.lock().trim(&self.device, self.device.caps_under(self.options).has(Feature::Replay));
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

    /// Starts a copy at once: to or from pinned memory, or from another device.
    pub fn copy(&mut self, transfer: Transfer) -> Result<()> {
        ensure!(Arc::ptr_eq(transfer.to.0.device(), &self.device), "the buffer belongs to another device");
        peers::copy_all(&[transfer], self.options.strict)?;
        self.last = self.device.flush()?;
        Ok(())
    }

    /// Makes the device's later work, and this stream's ticket, follow `ticket` of another device.
    pub fn follow(&mut self, source: &Device, ticket: Ticket) -> Result<()> {
        self.device.follow(source, ticket)?;
        self.last = self.device.opened()?.queue.nudge()?;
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

    fn queue(
        &mut self,
        mut nodes: Vec<Node>,
        empty_tail: &[Node],
        uid: Option<NonZeroU64>,
        is_eager: bool,
    ) -> Result<()> {
        uid.into_iter().for_each(|uid| self.plans.lock().disown(uid));
        self.device.check()?;
        if let Some(cached) = self.take_plan(|cached| cached.nodes == nodes) {
            return self.run_and_keep(Cached { uid, witness: None, ..cached });
        }
        Self::room_for_plan(&nodes)?;
        let outcome = if self.novelty.expects_one_off() && is_eager && nodes.len() >= 2 * MIN_SEGMENT_NODES {
            self.run_in_segments(&mut nodes)
        } else {
            let misses = self.device.opened()?.pipelines.misses();
            let program = self.prepare(&mut nodes.clone(), is_eager && uid.is_some())?;
            let had_new_kernels = self.device.opened()?.pipelines.misses() > misses;
            self.prebuilder.learn(&nodes, empty_tail, had_new_kernels, &self.device, self.options);
            self.run_and_keep(Cached { nodes, uid, witness: None, program })
        };
        self.trim();
        outcome
    }

    fn run_in_segments(&mut self, nodes: &mut [Node]) -> Result<()> {
        segments::split(nodes).try_for_each(|mut blocks| {
            let program = self.prepare_segment(&mut blocks)?;
            self.run(&program, Stretch::Whole)
        })?;
        // Only now, as the device is waiting for its first segment.
        self.novelty.note_one_off(nodes);
        Ok(())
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
        idle::note_work();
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
