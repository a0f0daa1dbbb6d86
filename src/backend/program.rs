//! A plan placed in memory and recorded, ready to run any number of times.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::budget::Slicer;
use super::profile::Phase;
use super::{Device, Ticket};
use crate::error::{Error, Result};
use crate::gpu::{Allocation, Pipeline, Recorder, Recording};
use crate::kernel::{Dispatch, PUSH_HEADER_WORDS};
use crate::narrow;
use crate::plan::Plan;
use crate::plan::head::Head;
use crate::tensor::{BufferId, Region};

/// Small graphs never make the workspace grow.
const MIN_SCRATCH_BYTES: u64 = 1 << 20;
const MIN_COUNTER_BYTES: u64 = 64 << 10;
/// Spilled arguments start at multiples of this many words.
const INDIRECT_ALIGNMENT_WORDS: usize = 4;

/// A stream's working memory, which all its plans share.
#[derive(Clone, Default)]
pub struct Workspace {
    scratch: Option<Arc<Allocation>>,
    counters: Option<Arc<Allocation>>,
}

fn size(memory: &Option<Arc<Allocation>>) -> u64 {
    memory.as_ref().map_or(0, |memory| memory.size())
}

impl Workspace {
    /// The scratch memory and the counters that are allocated for a plan that has outgrown them.
    fn sizes(plan: &Plan) -> [u64; 2] {
        let at_least = |bytes: u64, least| if bytes > 0 { bytes.max(least) } else { 0 };
        // Some room to spare, as attention's needs rise with every few hundred tokens.
        let scratch = plan.scratch_bytes + plan.scratch_bytes / 8;
        [at_least(scratch, MIN_SCRATCH_BYTES), at_least(plan.counter_bytes, MIN_COUNTER_BYTES)]
    }

    pub fn bytes_for(plan: &Plan) -> u64 {
        Self::sizes(plan).iter().sum()
    }

    /// Grows to hold the plan. Programs recorded before keep the memory that they had.
    pub fn fit(&mut self, device: &Device, plan: &Plan, strict: bool) -> Result<()> {
        let [scratch_bytes, counter_bytes] = Self::sizes(plan);
        if size(&self.scratch) < plan.scratch_bytes {
            let bytes = scratch_bytes.min(device.max_buffer_size()).max(plan.scratch_bytes);
            self.scratch = Some(device.reserve_for_kernels(bytes, strict)?);
        }
        if size(&self.counters) < plan.counter_bytes {
            let counters = device.reserve_for_kernels(counter_bytes, strict)?;
            device.opened()?.queue.fill(&counters, 0, counters.size(), 0)?;
            self.counters = Some(counters);
        }
        Ok(())
    }

    pub fn scratch_bytes(&self) -> u64 {
        size(&self.scratch)
    }

    pub fn free_scratch(&mut self) {
        self.scratch = None;
    }

    fn parts(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        self.scratch.iter().chain(&self.counters)
    }
}

/// The address of every region that a plan uses.
struct Addresses<'a> {
    plan: &'a Plan,
    workspace: &'a Workspace,
    buffers: FxHashMap<BufferId, Arc<Allocation>>,
}

fn find(device: &Device, id: BufferId) -> Result<Arc<Allocation>> {
    device.find(id).ok_or_else(|| Error::Invalid("a tensor's buffer was freed, or belongs to another device".into()))
}

impl<'a> Addresses<'a> {
    /// Checks every range against its buffer: nothing does on the GPU.
    fn new(device: &Device, plan: &'a Plan, workspace: &'a Workspace) -> Result<Self> {
        let mut buffers = FxHashMap::default();
        for span in plan.dispatches().flat_map(|dispatch| dispatch.reads.iter().chain(&dispatch.writes)) {
            ensure!(span.region != Region::Nowhere || span.bytes.is_empty(), "a tensor has no buffer");
            if let (Region::Buffer(id), false) = (span.region, span.bytes.is_empty()) {
                let buffer = match buffers.entry(id) {
                    std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
                    std::collections::hash_map::Entry::Vacant(new) => new.insert(find(device, id)?),
                };
                narrow::range_within(span.bytes.start, span.bytes.end - span.bytes.start, buffer.size())?;
            }
        }
        Ok(Self { plan, workspace, buffers })
    }

    /// Zero for the region of an empty tensor, which no kernel looks into.
    fn of(&self, region: Region) -> u64 {
        let within = |memory: &Option<Arc<Allocation>>| Some(memory.as_ref()?.address() + self.plan.offset_of(region)?);
        match region {
            Region::Buffer(id) => self.buffers.get(&id).map(|buffer| buffer.address()),
            Region::Temporary(_) | Region::Scratch(_) => within(&self.workspace.scratch),
            Region::Counters(_) => within(&self.workspace.counters),
            Region::Nowhere => None,
        }
        .unwrap_or(0)
    }

    /// Appends a dispatch's arguments to `words`.
    fn arguments(&self, dispatch: &Dispatch, words: &mut Vec<u32>) {
        let first = words.len();
        words.extend_from_slice(&dispatch.words);
        for pointer in &dispatch.pointers {
            words[first + pointer.word..][..2].copy_from_slice(&halves(self.of(pointer.region) + pointer.offset));
        }
    }
}

fn halves(address: u64) -> [u32; 2] {
    let [a, b, c, d, e, f, g, h] = address.to_le_bytes();
    [u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, g, h])]
}

/// A buffer with the arguments that do not fit in push constants, and the address of each such dispatch's.
fn write_indirect_arguments(device: &Device, addresses: &Addresses) -> Result<(Option<Arc<Allocation>>, Vec<u64>)> {
    let (mut words, mut offsets) = (Vec::new(), Vec::new());
    for dispatch in addresses.plan.dispatches().filter(|dispatch| dispatch.kernel.is_indirect) {
        offsets.push(size_of_val(words.as_slice()) as u64);
        addresses.arguments(dispatch, &mut words);
        words.resize(words.len().next_multiple_of(INDIRECT_ALIGNMENT_WORDS), 0);
    }
    if offsets.is_empty() {
        return Ok((None, offsets));
    }
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let buffer = device.reserve_for_kernels(bytes.len() as u64, false)?;
    device.opened()?.queue.upload(&buffer, 0, &bytes)?;
    let places = offsets.iter().map(|offset| buffer.address() + offset).collect();
    Ok((Some(buffer), places))
}

/// What of a program to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stretch {
    /// Nothing, where it has no [`Head`].
    Head,
    Rest,
    Whole,
}

pub struct Program {
    recording: Arc<Recording>,
    /// The recording's submissions after those of the head.
    rest: Range<usize>,
    pub head_nodes: usize,
    /// Held by name only, so that a kept plan keeps nobody's memory. In order.
    buffers: Vec<BufferId>,
    workspace: Workspace,
    indirect_arguments: Option<Arc<Allocation>>,
    pub scratch_bytes: u64,
    pub slicer: Slicer,
    /// Empty unless profiled.
    phases: Vec<Phase>,
}

impl Program {
    /// `pipelines` are those of the plan's dispatches, in order.
    pub fn record(
        device: &Device,
        plan: &Plan,
        head: Option<Head>,
        pipelines: &[Pipeline],
        workspace: &Workspace,
        [profiled, may_repeat]: [bool; 2],
    ) -> Result<Self> {
        let addresses = Addresses::new(device, plan, workspace)?;
        let (indirect_arguments, indirect_addresses) = write_indirect_arguments(device, &addresses)?;

        let max_groups = narrow::to_u32("the grid limit", device.caps().max_groups)?;
        let stamps = if profiled { plan.phases.len() as u64 + 1 } else { 0 };
        let is_mapped = addresses.buffers.values().any(|buffer| buffer.mapped().is_some());
        let mut recorder = Recorder::new(device.opened()?.context, stamps, may_repeat, is_mapped)?;
        let (mut pipelines, mut indirect_addresses) = (pipelines.iter(), indirect_addresses.into_iter());
        let (mut push, mut head_submissions) = (Vec::new(), 0);
        let mut slicer = device.budget.slicer();
        recorder.stamp();
        for (index, phase) in plan.phases.iter().enumerate() {
            if head.is_some_and(|head| head.phases == index) {
                head_submissions = recorder.submissions();
                recorder.cut()?;
            } else if index > 0 {
                recorder.barrier();
            }
            for (dispatch, &pipeline) in phase.iter().zip(&mut pipelines) {
                push.resize(PUSH_HEADER_WORDS, 0);
                if dispatch.kernel.is_indirect {
                    push.extend(indirect_addresses.next().into_iter().flat_map(halves));
                } else {
                    addresses.arguments(dispatch, &mut push);
                }
                for (first, count, cut) in slicer.slices(dispatch, max_groups) {
                    if cut {
                        recorder.cut()?;
                    }
                    push[0] = first;
                    recorder.dispatch(pipeline, &push, count);
                }
            }
            recorder.stamp();
        }
        let mut buffers: Vec<_> = addresses.buffers.into_keys().collect();
        buffers.sort_unstable();
        let scratch = workspace.scratch.clone().filter(|_| plan.scratch_bytes > 0);
        Ok(Self {
            rest: head_submissions..recorder.submissions(),
            head_nodes: head.map_or(0, |head| head.nodes),
            recording: Arc::new(recorder.finish()?),
            buffers,
            workspace: Workspace { scratch, counters: workspace.counters.clone() },
            indirect_arguments,
            scratch_bytes: plan.scratch_bytes,
            slicer,
            phases: plan.phases.iter().filter(|_| profiled).map(|phase| Phase::of(phase)).collect(),
        })
    }

    pub fn run(&self, device: &Device, stretch: Stretch) -> Result<Ticket> {
        let submissions = match stretch {
            Stretch::Head => 0..self.rest.start,
            Stretch::Rest => self.rest.clone(),
            Stretch::Whole => 0..self.rest.end,
        };
        let own = self.workspace.parts().chain(&self.indirect_arguments).cloned().map(Ok);
        let held = self.buffers.iter().map(|&id| find(device, id)).chain(own).collect::<Result<_>>()?;
        device.opened()?.queue.run(&self.recording, submissions, held)
    }

    pub fn uses(&self, buffer: BufferId) -> bool {
        self.buffers.binary_search(&buffer).is_ok()
    }

    /// Whether its buffers still exist, its cuts suit the device, and it keeps no outgrown workspace alive.
    pub fn is_current(&self, device: &Device, workspace: &Workspace) -> bool {
        self.workspace.parts().all(|mine| workspace.parts().any(|current| Arc::ptr_eq(mine, current)))
            && self.slicer.suit(&device.budget)
            && self.buffers.iter().all(|id| device.buffers.read().contains_key(id))
    }

    pub fn phases(&self) -> &[Phase] {
        &self.phases
    }

    /// When the last run started and each of its phases ended, in nanoseconds.
    pub fn timestamps(&self) -> Result<Vec<f64>> {
        self.recording.timestamps()
    }
}
