//! The plans that a stream keeps for replay, and the working memory that they share.

use std::any::Any;
use std::num::NonZeroU64;

use super::Device;
use super::program::{Program, Workspace};
use crate::graph::Node;
use crate::tensor::BufferId;

/// The cache's bounds. A model split between the CPU and the GPU has many small graphs for each token.
const MAX_PLANS: usize = 256;
const MAX_NODES: usize = 1 << 15;

/// From this size on, a graph's memory matters more than the chance that an equal graph comes again.
pub const LARGE_GRAPH_NODES: usize = 4096;
const LARGE_SCRATCH_BYTES: u64 = 16 << 20;

/// Whatever a caller needs to tell that its graph is still the one that was planned.
pub type Witness = Box<dyn Any + Send>;

pub struct Cached {
    pub nodes: Vec<Node>,
    pub uid: Option<NonZeroU64>,
    pub witness: Option<Witness>,
    pub program: Program,
}

#[derive(Default)]
pub struct Plans {
    pub workspace: Workspace,
    /// The least recently used comes first.
    cache: Vec<Cached>,
}

impl Plans {
    pub fn len(&self) -> usize {
        self.cache.len()
    }

    pub fn take(&mut self, is_wanted: impl Fn(&Cached) -> bool) -> Option<Cached> {
        self.cache.iter().rposition(is_wanted).map(|index| self.cache.remove(index))
    }

    pub fn keep(&mut self, cached: Cached) {
        self.cache.push(cached);
    }

    /// Keeps the plan that has this `uid`, but only for an equal graph.
    pub fn disown(&mut self, uid: NonZeroU64) {
        for cached in self.cache.iter_mut().filter(|cached| cached.uid == Some(uid)) {
            (cached.uid, cached.witness) = (None, None);
        }
    }

    /// Drops what can no longer run as it is, and then the oldest of what is too much.
    pub fn trim(&mut self, device: &Device, replays: bool) {
        self.cache.retain(|cached| replays && cached.program.is_current(device, &self.workspace));
        let mut nodes: usize = self.cache.iter().map(|cached| cached.nodes.len()).sum();
        while self.cache.len() > MAX_PLANS || self.cache.len() > 1 && nodes > MAX_NODES {
            nodes -= self.cache.remove(0).nodes.len();
        }
    }

    /// For a graph that will not run again.
    pub fn release_graph(&mut self, uid: NonZeroU64) {
        let is_large = |cached: &Cached| {
            cached.nodes.len() >= LARGE_GRAPH_NODES || cached.program.scratch_bytes >= LARGE_SCRATCH_BYTES
        };
        self.release(|cached| cached.uid == Some(uid) && is_large(cached));
    }

    /// For a buffer that was freed. Gives how many nodes went with it.
    pub fn release_buffer(&mut self, id: BufferId) -> usize {
        self.release(|cached| cached.program.uses(id))
    }

    /// Drops some plans, and the workspace too if it is large and the rest need little of it.
    fn release(&mut self, is_dead: impl Fn(&Cached) -> bool) -> usize {
        let nodes = self.cache.extract_if(.., |cached| is_dead(cached)).map(|cached| cached.nodes.len()).sum();
        let needed = self.cache.iter().map(|cached| cached.program.scratch_bytes).max().unwrap_or(0);
        if self.workspace.scratch_bytes() >= LARGE_SCRATCH_BYTES.max(2 * needed) {
            self.workspace.free_scratch();
            self.cache.retain(|cached| cached.program.scratch_bytes == 0);
        }
        nodes
    }
}
