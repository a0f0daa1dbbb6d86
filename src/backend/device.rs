//! A device: listed cheaply, opened at first use, and kept for the life of the process.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::Budget;
use super::keepalive;
use super::peers::Bridges;
use super::plans::{LARGE_GRAPH_NODES, Plans};
use super::{Options, Ticket, selection};
use crate::caps::{Caps, Identity};
use crate::error::{Error, Latch, Result};
use crate::feature::{Feature, Features};
use crate::gpu::{self, Adapter, Context, Pipelines, Queue};
use crate::graph::Node;
use crate::kernel::sources;
use crate::os::resources;
use crate::tensor::{BufferId, Region};
use crate::tuning::Tuning;
use crate::{config, kernel_cache, logging, ops, quirks};

/// Past this many remembered answers about support, all are forgotten.
const MAX_ANSWERS: usize = 4096;

pub(super) struct Open {
    pub context: &'static Context,
    pub queue: &'static Queue,
    pub pipelines: Pipelines,
}

pub struct Device {
    index: usize,
    adapter: Adapter,
    tuning: Tuning,
    latch: &'static Latch,
    open: OnceLock<Result<Open>>,
    /// Kernel families that failed here.
    broken: Mutex<Features>,
    /// Kernel families that gave their known answers, each with the features that were on.
    pub(super) self_tested: Mutex<FxHashSet<(Features, Feature)>>,
    pub(super) budget: Budget,
    answers: Mutex<FxHashMap<Node, Result<()>>>,
    pub(super) buffers: RwLock<FxHashMap<BufferId, Weak<super::buffer::Shared>>>,
    pub(super) bridges: Bridges,
    /// Those of each stream.
    plans: Mutex<Vec<Weak<Mutex<Plans>>>>,
}

/// The devices on offer. The error is one line, with the cause and the cure.
pub fn devices() -> Result<&'static [Arc<Device>]> {
    static DEVICES: OnceLock<Result<Vec<Arc<Device>>>> = OnceLock::new();
    DEVICES.get_or_init(list).as_deref().map_err(Error::clone)
}

fn list() -> Result<Vec<Arc<Device>>> {
    logging::init();
    let wanted = config::get().visible_devices.clone().transpose().map_err(|text| {
        Error::NoDevice(format!("GGML_VK_VISIBLE_DEVICES={text} is not a list of device numbers, such as 0,1"))
    })?;
    let survey = gpu::survey()?;
    if let Some(notice) = survey.layer_notice() {
        // Overlays are a trouble of Windows. Elsewhere the drivers' own layers would make this a line in every log.
        log::log!(if cfg!(windows) { log::Level::Info } else { log::Level::Debug }, "{notice}");
    }
    let adapters = survey.adapters;
    let found: Vec<_> = adapters.iter().map(|adapter| (&adapter.identity, adapter.rejected.as_deref())).collect();
    let chosen = selection::choose(&found, wanted.as_deref())?;
    Ok(chosen.into_iter().enumerate().map(|(index, raw)| Arc::new(Device::new(index, adapters[raw].clone()))).collect())
}

/// What was fastest holds for these kernels on this profile and driver only.
fn tuning_key(Adapter { identity, caps, .. }: &Adapter) -> u128 {
    sources::fingerprint(&format!("tuning\n{}{caps:?}", identity.compiler()))
}

impl Device {
    fn new(index: usize, adapter: Adapter) -> Self {
        let (open, broken, self_tested, answers, buffers, bridges, plans) = Default::default();
        let budget = Budget::new(adapter.identity.kind, adapter.caps.cores);
        let stored = kernel_cache::load(tuning_key(&adapter));
        let tuning = stored.and_then(|text| Tuning::parse(str::from_utf8(&text).ok()?)).unwrap_or_default();
        Self {
            index,
            adapter,
            tuning,
            latch: Box::leak(Box::default()),
            open,
            broken,
            self_tested,
            budget,
            answers,
            buffers,
            bridges,
            plans,
        }
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn identity(&self) -> &Identity {
        &self.adapter.identity
    }

    pub fn caps(&self) -> Caps {
        self.caps_under(Options::default())
    }

    pub fn caps_under(&self, options: Options) -> Caps {
        let off = self.broken.lock().union(options.disabled);
        self.adapter.caps.without(off).tuned(options.tuning.unwrap_or(self.tuning))
    }

    /// Keeps `tuning` for later processes. False if the kernel cache cannot.
    pub fn store_tuning(&self, tuning: Tuning) -> bool {
        let (key, text) = (tuning_key(&self.adapter), tuning.to_string().into_bytes());
        kernel_cache::store(key, &text);
        kernel_cache::load(key) == Some(text)
    }

    /// Free and total bytes.
    pub fn memory(&self) -> (u64, u64) {
        self.collect();
        let open = self.open.get().and_then(|open| open.as_ref().ok());
        self.adapter.memory(&open.map(|open| open.context.held()).unwrap_or_default())
    }

    pub fn max_buffer_size(&self) -> u64 {
        self.adapter.max_buffer_size()
    }

    /// The largest buffer that is one allocation, as pinned ones must be.
    pub fn max_block_size(&self) -> u64 {
        self.adapter.max_block_size()
    }

    /// Whether the node can be computed, and if not, why. Its tensors need no memory.
    pub fn supports(&self, node: &Node) -> Result<()> {
        // Hosts ask about every node of every graph, and layers repeat: the answer does not depend on the place.
        let mut shape = Node { temporary: false, ..node.clone() };
        shape.sources.iter_mut().flatten().for_each(|source| source.producer = None);
        for tensor in shape.tensors_mut() {
            tensor.validate().map_err(|error| error.within(node))?;
            (tensor.region, tensor.offset) = (Region::Nowhere, 0);
        }
        if let Some(answer) = self.answers.lock().get(&shape) {
            return answer.clone();
        }
        let answer = ops::lower(&shape, &mut ops::Lowering::new(&self.adapter.caps));
        let mut answers = self.answers.lock();
        if answers.len() >= MAX_ANSWERS {
            answers.clear();
        }
        answers.insert(shape, answer.clone());
        answer
    }

    /// The sticky failure flag.
    pub fn check(&self) -> Result<()> {
        self.latch.check()
    }

    /// Sets the sticky failure flag, and returns the error that it holds.
    pub fn fail(&self, cause: impl std::fmt::Display) -> Error {
        self.latch.trip(cause)
    }

    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        self.opened().and_then(|open| open.queue.wait(ticket)).inspect_err(|_| self.collect())
    }

    /// Submits what is waiting. The ticket covers everything queued so far.
    pub fn flush(&self) -> Result<Ticket> {
        self.opened()?.queue.flush()
    }

    pub fn has_finished(&self, ticket: Ticket) -> Result<bool> {
        let has_finished = self.opened()?.queue.has_finished(ticket);
        self.check().map(|()| has_finished)
    }

    /// What imported host memory must be aligned to. None where that is impossible, or would slow all work down.
    pub fn import_alignment(&self) -> Option<u64> {
        let is_usable = self.adapter.caps.has(Feature::HostImport) && !quirks::has_slow_imports(self.identity());
        is_usable.then_some(self.adapter.import_alignment)
    }

    /// Waits for everything queued so far. Pinned buffers then show its results.
    pub fn wait_idle(&self) -> Result<()> {
        self.opened().and_then(|open| open.queue.drain()).inspect_err(|_| self.collect())
    }

    pub(super) fn opened(&self) -> Result<&Open> {
        self.check()?;
        let open = || {
            for quirk in quirks::of(self.identity()) {
                let (name, feature) = (&self.identity().name, quirk.turns_off.name());
                log::warn!(
                    "{name} runs without {feature}: {}. GEIST_VK_IGNORE_QUIRKS=1 overrides this",
                    quirk.evidence
                );
            }
            if let Some(lack) = self.adapter.tuned_lacks {
                let Identity { name, driver, .. } = self.identity();
                log::warn!("{name} runs on plain kernels, which are much slower: {driver} does not offer {lack}");
            }
            if quirks::is_untried(self.identity()) {
                let Identity { name, driver, .. } = self.identity();
                log::warn!("little is known of {driver} on {name}: check it with 'geist-vk selftest'");
            }
            let context = Context::open(&self.adapter, self.latch)?;
            let queue = Queue::new(context)?;
            keepalive::start(queue, self.index);
            Ok(Open { context, queue, pipelines: Pipelines::new(context) })
        };
        self.open.get_or_init(open).as_ref().map_err(Error::clone)
    }

    /// Frees memory that only finished work still holds.
    pub(super) fn collect(&self) {
        if let Some(Ok(open)) = self.open.get() {
            open.queue.collect();
        }
    }

    pub(super) fn new_plans(&self) -> Arc<Mutex<Plans>> {
        let (new, mut all) = (Arc::default(), self.plans.lock());
        all.retain(|plans| plans.strong_count() > 0);
        all.push(Arc::downgrade(&new));
        new
    }

    /// Frees what was kept for the graphs that used a buffer. ggml never says that a graph is gone, except in this way.
    pub(super) fn release_plans(&self, freed: BufferId) {
        let all: Vec<_> = self.plans.lock().iter().filter_map(Weak::upgrade).collect();
        let nodes: usize = all.iter().map(|plans| plans.lock().release_buffer(freed)).sum();
        self.collect();
        if nodes >= LARGE_GRAPH_NODES {
            resources::return_free_memory();
        }
    }

    pub(super) fn give_up_on(&self, family: Feature) {
        let mut broken = self.broken.lock();
        *broken = broken.with(family);
    }
}
