//! Plans a graph that will not come again from the plans of blocks that have.
//!
//! A model's layers differ only in where their tensors lie, and most blocks of a decoder's next step are those of its
//! last. So a block is planned apart from its addresses, and that template serves every block that equals it there.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Plan, rename};
use crate::caps::Caps;
use crate::error::Result;
use crate::feature::Feature;
use crate::graph::Node;
use crate::kernel::{Dispatch, Kernel};
use crate::tensor::{BufferId, REGION_ALIGNMENT, Region, Tensor};

/// The cache's bounds. A longer block is planned each time.
const MAX_TEMPLATES: usize = 32;
const MAX_NODES: usize = 256;

/// The blocks of a plan take turns in its working memory, which is one region of each kind.
const SCRATCH: Region = Region::Scratch(0);
const COUNTERS: Region = Region::Counters(0);

/// What offset zero of one of a template's buffers stands for.
#[derive(Clone, Copy)]
struct Origin {
    region: Region,
    offset: u64,
}

struct Template {
    nodes: Vec<Node>,
    plan: Plan,
}

#[derive(Default)]
pub struct Templates {
    /// The device's profile that they were planned for, and how many kernels were then known to spill.
    basis: Option<(Caps, usize)>,
    /// The most recently used comes first.
    known: VecDeque<Template>,
}

fn in_buffers(nodes: &mut [Node]) -> impl Iterator<Item = &mut Tensor> {
    nodes.iter_mut().flat_map(Node::tensors_mut).filter(|tensor| matches!(tensor.region, Region::Buffer(_)))
}

/// Gives each set of overlapping tensors a buffer of its own, numbered by first use. That keeps all that a plan
/// depends on: which bytes are shared, and how they are aligned.
fn make_relative(nodes: &mut [Node]) -> Vec<Origin> {
    let mut areas: Vec<(Region, Range<u64>)> = in_buffers(nodes).map(|own| (own.region, own.span().bytes)).collect();
    areas.sort_unstable_by_key(|(region, bytes)| (*region, bytes.start));
    areas.dedup_by(|(region, bytes), (earlier_region, earlier)| {
        let overlaps = region == earlier_region && bytes.start < earlier.end;
        earlier.end = earlier.end.max(if overlaps { bytes.end } else { 0 });
        overlaps
    });
    let (mut numbers, mut origins) = (vec![None; areas.len()], Vec::with_capacity(areas.len()));
    for tensor in in_buffers(nodes) {
        let area =
            areas.partition_point(|(region, bytes)| (*region, bytes.start) <= (tensor.region, tensor.offset)) - 1;
        let offset = areas[area].1.start / REGION_ALIGNMENT * REGION_ALIGNMENT;
        let number = *numbers[area].get_or_insert_with(|| {
            origins.push(Origin { region: tensor.region, offset });
            origins.len() as u64 - 1
        });
        (tensor.region, tensor.offset) = (Region::Buffer(BufferId(number)), tensor.offset - offset);
    }
    origins
}

impl Template {
    fn origin_of(&self, region: Region, origins: &[Origin]) -> Origin {
        let within = |memory| Origin { region: memory, offset: self.plan.offset_of(region).unwrap_or(0) };
        match region {
            Region::Buffer(BufferId(number)) => origins[usize::try_from(number).unwrap_or(usize::MAX)],
            Region::Temporary(_) | Region::Scratch(_) => within(SCRATCH),
            Region::Counters(_) => within(COUNTERS),
            Region::Nowhere => Origin { region, offset: 0 },
        }
    }

    fn placed(&self, dispatch: &Dispatch, origins: &[Origin]) -> Dispatch {
        let mut dispatch = dispatch.clone();
        for pointer in &mut dispatch.pointers {
            let Origin { region, offset } = self.origin_of(pointer.region, origins);
            (pointer.region, pointer.offset) = (region, pointer.offset.saturating_add(offset));
        }
        for span in dispatch.reads.iter_mut().chain(&mut dispatch.writes) {
            let Origin { region, offset } = self.origin_of(span.region, origins);
            span.region = region;
            span.bytes = span.bytes.start.saturating_add(offset)..span.bytes.end.saturating_add(offset);
        }
        dispatch
    }

    fn append_to(&self, plan: &mut Plan, origins: &[Origin]) {
        let placed = |phase: &Vec<Dispatch>| phase.iter().map(|dispatch| self.placed(dispatch, origins)).collect();
        plan.phases.extend(self.plan.phases.iter().map(placed));
        plan.scratch_bytes = plan.scratch_bytes.max(self.plan.scratch_bytes);
        plan.counter_bytes = plan.counter_bytes.max(self.plan.counter_bytes);
    }
}

impl Templates {
    /// Runs the blocks one after the other. Otherwise as [`Plan::in_place`].
    pub fn plan(&mut self, blocks: &mut [&mut [Node]], caps: &Caps, spilling: &FxHashSet<Kernel>) -> Result<Plan> {
        let basis = Some((*caps, spilling.len()));
        if self.basis != basis {
            *self = Self { basis, known: VecDeque::new() };
        }
        let offsets = FxHashMap::from_iter([(SCRATCH, 0), (COUNTERS, 0)]);
        let mut plan = Plan { phases: Vec::new(), scratch_bytes: 0, counter_bytes: 0, offsets };
        for block in blocks {
            if caps.has(Feature::Fusion) {
                // Where the host put a temporary result would otherwise tell like blocks apart.
                rename::free_reused_memory(block);
            }
            let mut nodes = block.to_vec();
            let origins = make_relative(&mut nodes);
            let found = self.known.iter().position(|template| template.nodes == nodes);
            let template = match found.and_then(|index| self.known.remove(index)) {
                Some(template) => template,
                None => Template { plan: Plan::in_place(&mut nodes, caps, spilling)?, nodes },
            };
            template.append_to(&mut plan, &origins);
            if template.nodes.len() <= MAX_NODES {
                self.known.truncate(MAX_TEMPLATES - 1);
                self.known.push_front(template);
            }
        }
        Ok(plan)
    }

    pub fn count(&self) -> usize {
        self.known.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::Op;
    use crate::quant::Type;

    #[test]
    fn relative_tensors_overlap_and_are_aligned_as_before() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut tensor = || {
                let region = Region::Buffer(BufferId(random.u64(7..9)));
                Tensor { offset: random.u64(..2000), ..Tensor::packed(Type::I8, [random.u64(..300), 1, 1, 1], region) }
            };
            let mut before: Vec<_> = (0..6).map(|_| Node::new(Op::Cont, &[tensor()], tensor())).collect();
            let mut after = before.clone();
            let origins = make_relative(&mut after);
            let pairs: Vec<_> = in_buffers(&mut before).zip(in_buffers(&mut after)).collect();
            for (old, new) in &pairs {
                let origin =
                    origins.iter().zip(0..).find(|(_, id)| new.region == Region::Buffer(BufferId(*id))).unwrap().0;
                assert_eq!((origin.region, origin.offset + new.offset), (old.region, old.offset));
                assert_eq!(old.offset % REGION_ALIGNMENT, new.offset % REGION_ALIGNMENT);
                assert!(pairs.iter().all(|other| old.overlaps(other.0) == new.overlaps(other.1)), "{pairs:?}");
            }
        }
    }
}
