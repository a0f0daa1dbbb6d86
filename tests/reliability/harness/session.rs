//! Backends, and graphs placed in their memory.

use std::sync::LazyLock;

use super::close::{Tolerance, assert_close};
use super::ggml::{self, Handle, NULL, Watcher};
use super::{Graph, Tensor, Type};

static CPU: LazyLock<Handle> = LazyLock::new(|| load(&ggml::host_folder().join("libggml-cpu.so")));
static VULKAN: LazyLock<Handle> = LazyLock::new(|| {
    // ggml's list of backends is not safe to add to from two threads.
    LazyLock::force(&CPU);
    let registry = load(&ggml::LIBRARY);
    super::process::assert_layers_loaded();
    registry
});

fn load(path: &std::path::Path) -> Handle {
    let registry = ggml::backend_load(ggml::c_path(path).as_ptr());
    assert_ne!(registry, NULL, "{} did not load", path.display());
    registry
}

pub struct Backend(pub Handle);

impl Backend {
    fn open(registry: Handle, index: usize) -> Option<Self> {
        let backend = ggml::backend_dev_init(ggml::backend_reg_dev_get(registry, index), 0);
        (backend != NULL).then(|| Self(backend))
    }

    pub fn cpu() -> Self {
        Self::open(*CPU, 0).unwrap()
    }

    pub fn try_vulkan(index: usize) -> Option<Self> {
        Self::open(*VULKAN, index)
    }

    pub fn vulkan() -> Self {
        Self::try_vulkan(0).expect("the device opens")
    }

    pub fn device(&self) -> Handle {
        ggml::backend_get_device(self.0)
    }

    /// Null if it is refused.
    pub fn allocate(&self, size: usize) -> Handle {
        ggml::backend_buft_alloc_buffer(ggml::backend_get_default_buffer_type(self.0), size)
    }

    pub fn allocate_pinned(&self, size: usize) -> Handle {
        ggml::backend_buft_alloc_buffer(ggml::backend_dev_host_buffer_type(self.device()), size)
    }

    /// Free and total bytes.
    pub fn memory(&self) -> (usize, usize) {
        let (mut free, mut total) = (0, 0);
        ggml::backend_dev_memory(self.device(), &mut free, &mut total);
        (free, total)
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        ggml::backend_free(self.0);
    }
}

/// How the nodes get their memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Each has its own.
    Separate,
    /// From ggml's allocator, which reuses memory and works in place.
    Reusing,
    /// From the scheduler, which also lets the backend reorder nodes, and gives the graph a `uid`.
    Scheduled,
}

pub struct Session<'a> {
    pub graph: Graph,
    backend: &'a Backend,
    buffers: Vec<Handle>,
    allocator: Handle,
    /// With the CPU backend, which it insists on.
    scheduler: Option<(Handle, Backend)>,
}

impl<'a> Session<'a> {
    /// None if memory is refused.
    pub fn try_new(backend: &'a Backend, graph: Graph, placement: Placement) -> Option<Self> {
        let (raw, context, has_leaves) = (graph.raw, graph.context, !graph.data.borrow().is_empty());
        let leaves = ggml::backend_alloc_ctx_tensors(graph.leaf_context, backend.0);
        let mut session = Self { graph, backend, buffers: vec![leaves], allocator: NULL, scheduler: None };
        if leaves == NULL && has_leaves {
            return None;
        }
        let placed = match placement {
            Placement::Separate => {
                session.buffers.push(ggml::backend_alloc_ctx_tensors(context, backend.0));
                session.buffers[1] != NULL || session.graph.nodes().is_empty()
            }
            Placement::Reusing => {
                session.allocator = ggml::gallocr_new(ggml::backend_get_default_buffer_type(backend.0));
                ggml::gallocr_alloc_graph(session.allocator, raw)
            }
            Placement::Scheduled => {
                let cpu = Backend::cpu();
                let scheduler = ggml::backend_sched_new([backend.0, cpu.0].as_ptr(), 0, 2, 2048, false, true);
                session.scheduler = Some((scheduler, cpu));
                ggml::backend_sched_alloc_graph(scheduler, raw)
            }
        };
        session.graph.data.borrow().iter().for_each(|(tensor, bytes)| tensor.write(0, bytes));
        placed.then_some(session)
    }

    pub fn new(backend: &'a Backend, placement: Placement, seed: usize, build: impl FnOnce(&Graph)) -> Self {
        let graph = Graph::new(seed);
        build(&graph);
        Self::try_new(backend, graph, placement).expect("there is memory for the graph")
    }

    /// Gives ggml's status, without waiting.
    pub fn start(&self) -> i32 {
        match self.scheduler {
            Some((scheduler, _)) => ggml::backend_sched_graph_compute_async(scheduler, self.graph.raw),
            None => ggml::backend_graph_compute_async(self.backend.0, self.graph.raw),
        }
    }

    pub fn wait(&self) {
        match self.scheduler {
            Some((scheduler, _)) => ggml::backend_sched_synchronize(scheduler),
            None => ggml::backend_synchronize(self.backend.0),
        }
    }

    pub fn results(&self) -> Vec<Vec<f32>> {
        self.graph.checked.borrow().iter().map(|&tensor| floats(tensor.ty(), &tensor.bytes())).collect()
    }

    pub fn run(&self) -> Vec<Vec<f32>> {
        assert_eq!(self.start(), 0, "the graph failed:\n{}", self.graph.listing());
        self.wait();
        self.results()
    }

    /// Runs a scheduled graph with an eval callback.
    pub fn run_watched(&self, mut watcher: Watcher) {
        extern "C" fn callback(node: Tensor, is_question: bool, watcher: &mut Watcher) -> bool {
            if is_question {
                return (watcher.wants)(node);
            }
            (watcher.look)(node);
            true
        }
        let scheduler = self.scheduler.as_ref().expect("the graph is scheduled").0;
        ggml::backend_sched_set_eval_callback(scheduler, Some(callback), Some(&mut watcher));
        self.run();
        ggml::backend_sched_set_eval_callback(scheduler, None, None);
    }

    pub fn leaf(&self, index: usize) -> Tensor {
        self.graph.data.borrow()[index].0
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if let Some((scheduler, _)) = self.scheduler {
            ggml::backend_sched_free(scheduler);
        }
        ggml::gallocr_free(self.allocator);
        self.buffers.iter().copied().for_each(ggml::backend_buffer_free);
    }
}

/// The elements of a plain type; of any other type, the bytes.
pub fn floats(ty: Type, bytes: &[u8]) -> Vec<f32> {
    match ty {
        Type::F32 | Type::I32 | Type::F16 => ty.decode(bytes),
        _ => bytes.iter().map(|&byte| byte.into()).collect(),
    }
}

/// Every element must be within `tolerance` times the largest wanted value of its tensor, or times 1 if that is more.
#[track_caller]
pub fn assert_all_close(found: &[Vec<f32>], wanted: &[Vec<f32>], tolerance: f32, context: impl Fn() -> String) {
    assert!(!wanted.is_empty() && found.len() == wanted.len());
    for (tensor, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        let tolerance = Tolerance { least_amax: 1.0, ..tolerance.into() };
        assert_close(found, wanted, tolerance, &format!("*{tensor} of {}", context()));
    }
}

/// Runs the graph on the device, wholly, and on the CPU. Gives the device's results.
#[track_caller]
pub fn assert_like_cpu(placement: Placement, tolerance: f32, build: impl Fn(&Graph)) -> Vec<Vec<f32>> {
    let (cpu, vulkan) = (Backend::cpu(), Backend::vulkan());
    let wanted = Session::new(&cpu, Placement::Separate, 1, &build).run();
    let session = Session::new(&vulkan, placement, 1, &build);
    assert!(session.graph.nodes().iter().all(|&node| ggml::backend_supports_op(vulkan.0, node)));
    let found = session.run();
    assert_all_close(&found, &wanted, tolerance, || session.graph.listing());
    found
}
