//! A list of nodes that grows one checked node at a time, and runs any number of times.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::value::{Home, Intermediate};
use super::{Context, Request, Storage, Value};
use crate::backend::{LARGE_GRAPH_NODES, Needs};
use crate::error::{Error, Result};
use crate::graph::Node;
use crate::op::Op;
use crate::os::resources;
use crate::plan::dataflow;
use crate::room;
use crate::tensor::{BufferId, Region, Tensor};

pub const MAX_NODES: usize = 65_536;

fn unique() -> NonZeroU64 {
    static ISSUED: AtomicU64 = AtomicU64::new(0);
    NonZeroU64::MIN.saturating_add(ISSUED.fetch_add(1, Ordering::Relaxed))
}

pub struct Graph {
    context: Arc<Context>,
    id: NonZeroU64,
    /// Changes with every edit, so that an unchanged graph replays its plan.
    uid: NonZeroU64,
    /// The `uid` under which it last ran or was compiled.
    planned_as: Option<NonZeroU64>,
    /// Intermediate results are in the temporary region of their node, even when they are kept.
    nodes: Vec<Node>,
    kept: FxHashMap<usize, Arc<Intermediate>>,
    /// Keeps alive what the nodes use, whatever the caller frees.
    storages: FxHashMap<BufferId, Arc<Storage>>,
}

impl Graph {
    pub fn new(context: Arc<Context>) -> Self {
        let id = unique();
        let (planned_as, nodes, kept, storages) = Default::default();
        Self { context, id, uid: id, planned_as, nodes, kept, storages }
    }

    /// Refuses a tensor of another device or another graph.
    pub fn ensure_usable(&self, name: &str, value: &Value) -> Result<()> {
        value.ensure_on(self.context.device()).map_err(|error| error.within(name))?;
        if let Home::Intermediate(result) = &value.home {
            ensure!(result.graph == self.id, "{name} is a result of another graph: copy it to a tensor there");
        }
        Ok(())
    }

    fn check(&self, request: &Request) -> Result<()> {
        ensure!(self.nodes.len() < MAX_NODES, "graph has {MAX_NODES} nodes, which is the limit");
        for (name, value) in request.operands() {
            self.ensure_usable(name, value)?;
        }
        for (name, value) in request.inputs() {
            ensure!(!matches!(value.home, Home::Nowhere), "{name} is a placeholder, which has no memory");
        }
        let op = request.op;
        let stored = request.inputs().filter(|_| op.writes_sources()).chain(request.destination());
        for (name, value) in stored {
            value.ensure_writable().map_err(|error| error.within(name))?;
        }
        let destination = request.destination().map(|(_, target)| &target.tensor);
        ensure!(op != Op::SetRows || destination.is_some(), "the destination of {op} must have memory");
        if op.writes_sources() {
            let (name, first) = request.source(0)?;
            ensure!(destination.is_some_and(|dst| dst.is_same_view(first)), "the result of {op} must be {name}");
        }
        Ok(())
    }

    /// Adds a node, which will run after all that are there, and returns its result.
    pub fn append(&mut self, request: &Request) -> Result<Value> {
        self.check(request)?;
        room::grow("the graph's nodes", &mut self.nodes)?;
        let index = self.nodes.len();
        let node = self.context.admit(request, Region::Temporary(index))?;
        for (_, value) in request.operands() {
            if let Home::Stored(storage) = &value.home {
                self.storages.entry(storage.buffer().id()).or_insert_with(|| storage.clone());
            }
        }

        let home = request.destination().map_or_else(|| self.intermediate(index), |(_, target)| target.home.clone());
        let result = Value { tensor: node.dst, home };
        self.nodes.push(node);
        self.uid = unique();
        Ok(result)
    }

    fn intermediate(&self, node: usize) -> Home {
        let device = self.context.device().clone();
        let (kept, computed) = (OnceLock::new(), AtomicBool::new(false));
        Home::Intermediate(Arc::new(Intermediate { graph: self.id, node, device, kept, computed }))
    }

    /// Gives an intermediate result memory of its own, so that it can be read after the graph has run.
    pub fn keep(&mut self, value: &Value) -> Result<()> {
        self.ensure_usable("tensor", value)?;
        match &value.home {
            Home::Nowhere => return Err(Error::Invalid("tensor is a placeholder, which has no value".into())),
            Home::Intermediate(result) if result.kept.get().is_none() => {
                let storage = self.context.room_for(&self.nodes[result.node].dst)?;
                result.kept.get_or_init(|| storage);
                self.kept.insert(result.node, result.clone());
                self.uid = unique();
            }
            Home::Intermediate(_) | Home::Stored(_) => {}
        }
        Ok(())
    }

    /// The nodes as the planner sees them: with kept results in their buffers.
    fn resolved(&self) -> Result<Vec<Node>> {
        /// For a copy of the node and its sources, and for linking it.
        const NODE_BYTES: usize = 1 << 10;
        room::ensure("the graph's nodes", self.nodes.len() * NODE_BYTES)?;
        let settle = |tensor: &mut Tensor| {
            if let Region::Temporary(node) = tensor.region
                && let Some(storage) = self.kept.get(&node).and_then(|result| result.kept.get())
            {
                tensor.region = Region::Buffer(storage.buffer().id());
            }
        };
        let mut nodes = self.nodes.clone();
        nodes.iter_mut().flat_map(Node::tensors_mut).for_each(settle);
        dataflow::link(&mut nodes);
        Ok(nodes)
    }

    fn note_plan(&mut self) {
        if let Some(outgrown) = self.planned_as.replace(self.uid).filter(|&uid| uid != self.uid) {
            self.context.release(outgrown);
        }
    }

    pub fn needs(&self) -> Result<Needs> {
        self.context.needs(&mut self.resolved()?)
    }

    /// Does all that the first run would, but for the run.
    pub fn compile(&mut self) -> Result<()> {
        let outcome = self.context.compile(self.uid, self.resolved()?);
        self.note_plan();
        outcome
    }

    /// Queues the graph, and returns without waiting for it.
    pub fn compute(&mut self) -> Result<()> {
        for storage in self.storages.values() {
            ensure!(!storage.is_mapped(), "graph uses a buffer that is mapped: unmap it first");
        }
        let outcome = self.context.run(self.uid, || self.resolved());
        self.note_plan();
        for result in self.kept.values() {
            result.computed.store(outcome.is_ok(), Ordering::Release);
        }
        outcome
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.planned_as.into_iter().for_each(|uid| self.context.release(uid));
        let is_large = self.nodes.len() >= LARGE_GRAPH_NODES;
        self.nodes = Vec::new();
        if is_large {
            resources::return_free_memory();
        }
    }
}
