//! From nodes to a recorded program, with the best kernels that build and pass their self-test.

use std::time::Instant;

use super::Stream;
use crate::backend::fallback::{self, Site};
use crate::backend::known_answer;
use crate::backend::program::Program;
use crate::error::{Error, Result};
use crate::gpu::Pipeline;
use crate::graph::Node;
use crate::plan::Plan;
use crate::plan::head::Head;

/// How a program will be used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runs {
    Once,
    Repeated,
    /// Through [`Stream::replay_attested`].
    Attested,
}

impl Stream {
    pub(super) fn prepare(&mut self, nodes: &mut [Node], runs: Runs) -> Result<Program> {
        let start = Instant::now();
        let (plan, pipelines) = self.plan(nodes)?;
        let (head, planning) = ((runs == Runs::Attested).then(|| Head::of(nodes, &plan)).flatten(), start.elapsed());
        let mut workspace = self.plans.lock().workspace.clone();
        workspace.fit(&self.device, &plan, self.options.strict)?;
        let program = Program::record(
            &self.device,
            &plan,
            head,
            &pipelines,
            &workspace,
            [self.profile.is_some(), runs != Runs::Once],
        )?;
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
    fn plan(&self, nodes: &mut [Node]) -> Result<(Plan, Vec<Pipeline>)> {
        let pipelines = &self.device.opened()?.pipelines;
        if self.self_tests {
            known_answer::test_subgroups(&self.device, self.options)?;
        }
        loop {
            let (caps, spilling) = (self.device.caps_under(self.options), pipelines.spilling());
            let plan = Plan::in_place(nodes, &caps, &spilling)?;
            if self.self_tests {
                known_answer::self_test(&self.device, self.options, &caps, &plan)?;
                if self.device.caps_under(self.options) != caps {
                    continue;
                }
            }
            let kernels: Vec<_> = plan.dispatches().map(|dispatch| &dispatch.kernel).collect();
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
                _ => return Ok((plan, built.into_iter().collect::<Result<_>>()?)),
            }
        }
    }
}
