//! From nodes to a recorded program, with the best kernels that build and pass their self-test.

use std::time::Instant;

use rustc_hash::FxHashSet;

use super::Stream;
use crate::backend::fallback::{self, Site};
use crate::backend::known_answer;
use crate::backend::program::Program;
use crate::caps::Caps;
use crate::error::{Error, Result};
use crate::gpu::Pipeline;
use crate::graph::Node;
use crate::kernel::Kernel;
use crate::plan::Plan;
use crate::plan::head::Head;

/// A plan, and the pipelines of its dispatches.
struct Built {
    plan: Plan,
    pipelines: Vec<Pipeline>,
    start: Instant,
}

impl Stream {
    /// For any number of runs. One that `is_attested` may run through [`Stream::replay_attested`].
    pub(super) fn prepare(&mut self, nodes: &mut [Node], is_attested: bool) -> Result<Program> {
        let built = self.build(|caps, spilling| Plan::in_place(nodes, caps, spilling))?;
        let head = is_attested.then(|| Head::of(nodes, &built.plan)).flatten();
        self.record(built, head, true)
    }

    /// For one run.
    pub(super) fn prepare_segment(&mut self, blocks: &mut [&mut [Node]]) -> Result<Program> {
        let mut templates = std::mem::take(&mut self.templates);
        let built = self.build(|caps, spilling| templates.plan(blocks, caps, spilling));
        self.templates = templates;
        self.record(built?, None, false)
    }

    fn record(
        &mut self,
        Built { plan, pipelines, start }: Built,
        head: Option<Head>,
        may_repeat: bool,
    ) -> Result<Program> {
        let planning = start.elapsed();
        let mut workspace = self.plans.lock().workspace.clone();
        workspace.fit(&self.device, &plan, self.options.strict)?;
        let program =
            Program::record(&self.device, &plan, head, &pipelines, &workspace, [self.profile.is_some(), may_repeat])?;
        self.plans.lock().workspace = workspace;
        log::debug!(
            "planned {} dispatches in {} phases, with {head:?}, in {planning:.0?}, and recorded them in {:.0?}",
            pipelines.len(),
            plan.phases.len(),
            start.elapsed() - planning
        );
        Ok(program)
    }

    /// Plans with the best kernels that build. Each round that fails gives up a family or a kernel, so it ends.
    fn build(&self, mut plan_for: impl FnMut(&Caps, &FxHashSet<Kernel>) -> Result<Plan>) -> Result<Built> {
        let (start, pipelines) = (Instant::now(), &self.device.opened()?.pipelines);
        if self.self_tests {
            known_answer::test_subgroups(&self.device, self.options)?;
        }
        loop {
            let (caps, spilling) = (self.device.caps_under(self.options), pipelines.spilling());
            let plan = plan_for(&caps, &spilling)?;
            if self.self_tests {
                known_answer::self_test(&self.device, self.options, &caps, &plan)?;
                if self.device.caps_under(self.options) != caps {
                    continue;
                }
            }
            let kernels: Vec<_> = plan.kernels().collect();
            let built = pipelines.get(&kernels);
            if pipelines.spilling().len() > spilling.len() {
                continue;
            }
            let failure =
                kernels.iter().zip(&built).find_map(|(kernel, built)| Some((kernel.family, built.as_ref().err()?)));
            match failure {
                Some((Some(family), Error::Kernel(cause))) if caps.has(family) => {
                    fallback::note(Site::PlainKernel, cause, 0, self.options.strict)?;
                    self.device.give_up_on(family);
                }
                _ => return Ok(Built { plan, pipelines: built.into_iter().collect::<Result<_>>()?, start }),
            }
        }
    }
}
