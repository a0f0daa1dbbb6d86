//! Compiles a graph to phases of dispatches, with one barrier between phases. Needs no GPU.

mod balance;
mod concat;
pub mod dataflow;
pub mod forecast;
mod fuse;
pub mod head;
mod placement;
mod recompute;
mod rename;
mod schedule;
pub mod segments;
pub mod templates;
#[cfg(test)]
mod tests;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::caps::Caps;
use crate::error::Result;
use crate::feature::Feature;
use crate::graph::Node;
use crate::kernel::{Dispatch, Kernel};
use crate::ops::{self, Lowering};
use crate::tensor::Region;

pub struct Plan {
    /// The dispatches of a phase do not depend on each other.
    pub phases: Vec<Vec<Dispatch>>,
    pub scratch_bytes: u64,
    pub counter_bytes: u64,
    offsets: FxHashMap<Region, u64>,
}

impl Plan {
    pub fn new(nodes: &[Node], caps: &Caps) -> Result<Self> {
        Self::in_place(&mut nodes.to_vec(), caps, &FxHashSet::default())
    }

    /// The nodes are as [`dataflow::link`] leaves them, or have no links at all.
    /// May move results of `nodes` to other memory. They keep their meaning, and can be planned again.
    /// Kernels that are known to be `spilling` give way to smaller tiles.
    pub fn in_place(nodes: &mut [Node], caps: &Caps, spilling: &FxHashSet<Kernel>) -> Result<Self> {
        for node in &*nodes {
            ops::admit(node).map_err(|error| error.within(node))?;
        }
        let (mut out, fillers) = if caps.has(Feature::Fusion) {
            rename::free_reused_memory(nodes);
            fuse::lower(&concat::with_parts_in_place(recompute::with_twins(nodes)), caps, spilling)?
        } else {
            let mut out = Lowering::new(caps);
            nodes.iter().try_for_each(|node| out.avoiding(spilling, |out| ops::lower(node, out)))?;
            (out, Vec::new())
        };

        let numbers = schedule::phase_numbers(&out.dispatches);
        balance::share_phases(fillers, &numbers, &mut out, spilling)?;
        let phases = schedule::phases(out.dispatches, &numbers);
        let mut offsets = FxHashMap::default();
        let scratch_bytes = placement::place(
            &phases,
            |region| matches!(region, Region::Temporary(_) | Region::Scratch(_)),
            &mut offsets,
        );
        let counter_bytes = placement::place(&phases, |region| matches!(region, Region::Counters(_)), &mut offsets);
        Ok(Self { phases, scratch_bytes, counter_bytes, offsets })
    }

    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.phases.iter().flatten()
    }

    /// Of each dispatch.
    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.dispatches().map(|dispatch| &*dispatch.kernel)
    }

    /// Where a temporary, scratch or counter region lies in the working memory of its kind.
    pub fn offset_of(&self, region: Region) -> Option<u64> {
        self.offsets.get(&region).copied()
    }
}
