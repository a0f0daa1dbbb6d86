//! Builds in the background the kernels that a model's later graphs will need, so that no request waits for a compiler.

use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Instant;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::{Options, PLANNING_BYTES};
use crate::backend::Device;
use crate::caps::DeviceKind;
use crate::config::tune;
use crate::feature::Feature;
use crate::graph::Node;
use crate::leash::{self, Leash};
use crate::plan::forecast::Forecast;
use crate::{idle, room};

/// llama.cpp's default for the largest batch.
const MOST_TOKENS: u64 = 512;
/// A smaller graph is a test, or a layer of a model that keeps the processor busy with the rest.
const MIN_NODES: usize = 100;
/// Graphs that may wait for their turn. A model that is split between devices has several kinds.
const MAX_WAITING: usize = 4;
/// Threads that plan the graphs of other batch sizes.
const PLANNERS: usize = 4;
const STACK_BYTES: usize = 2 << 20;

/// Its thread starts with the first graph of a model, and is out of the driver once this is dropped.
#[derive(Default)]
pub struct Prebuilder {
    jobs: Option<SyncSender<Forecast>>,
    leash: Arc<Leash>,
}

/// A software driver compiles slowly, and on the cores that do its work.
fn most_tokens(device: &Device) -> u64 {
    tune("prebuild.tokens", if device.identity().kind == DeviceKind::Cpu { 0 } else { MOST_TOKENS })
}

impl Prebuilder {
    /// Takes note of a graph that was just planned. A later one matters only if it was not foreseen.
    pub fn learn(
        &mut self,
        nodes: &[Node],
        empty_tail: &[Node],
        had_new_kernels: bool,
        device: &Arc<Device>,
        options: Options,
    ) {
        let is_wanted = device.caps_under(options).has(Feature::Prebuild) && most_tokens(device) > 0;
        if is_wanted
            && nodes.len() >= MIN_NODES
            && (had_new_kernels || self.jobs.is_none())
            && let Some(forecast) = Forecast::of(nodes, empty_tail)
        {
            self.jobs = self.jobs.take().or_else(|| self.start(device, options));
            // If too many are waiting, the next graph that needs a kernel comes here again.
            _ = self.jobs.as_ref().map(|jobs| jobs.try_send(forecast));
        }
    }

    fn start(&self, device: &Arc<Device>, options: Options) -> Option<SyncSender<Forecast>> {
        room::ensure("a thread", 2 * STACK_BYTES).ok()?;
        let (device, leash) = (Arc::clone(device), Arc::clone(&self.leash));
        let (sender, jobs) = mpsc::sync_channel(MAX_WAITING);
        let work = move || {
            for forecast in jobs {
                prebuild(&forecast, &device, options, &leash);
            }
        };
        leash::stop_at_exit();
        std::thread::Builder::new().name("geist-vk forecast".into()).stack_size(STACK_BYTES).spawn(work).ok()?;
        Some(sender)
    }
}

/// Gives up at any trouble: the graph that needs a kernel will meet it again, and report it.
fn prebuild(forecast: &Forecast, device: &Device, options: Options, leash: &Leash) -> Option<()> {
    let (start, mut count) = (Instant::now(), 0);
    let sizes = Forecast::sizes(most_tokens(device));
    // Two rounds only, as each ends with all threads but one waiting for the slowest kernel.
    for sizes in sizes.chunk_by(|a, b| a.is_power_of_two() == b.is_power_of_two()) {
        loop {
            room::ensure("forecasts", PLANNERS * forecast.nodes().len() * PLANNING_BYTES).ok()?;
            let (pipelines, caps) = (&device.opened().ok()?.pipelines, device.caps_under(options));
            let spilling = pipelines.spilling();
            let foreseen = Mutex::new(FxHashSet::default());
            idle::each(sizes, PLANNERS, STACK_BYTES, leash, |&size| {
                let kernels = forecast.kernels(size, &caps, &spilling);
                foreseen.lock().extend(kernels);
            })?;
            let kernels = foreseen.into_inner();
            let missing: Vec<_> = kernels.iter().filter(|kernel| !pipelines.knows(kernel)).collect();
            pipelines.prebuild(&missing, leash)?;
            count += missing.len();
            if pipelines.spilling().len() == spilling.len() {
                break;
            }
        }
    }
    leash.step(|| log::debug!("prebuilt {count} kernels in {:.1?}", start.elapsed()))
}

impl Drop for Prebuilder {
    fn drop(&mut self) {
        self.leash.stop();
    }
}
