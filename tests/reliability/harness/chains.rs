//! Graphs of tens of thousands of nodes, through either interface, and the limits of the process that runs them.

use std::sync::OnceLock;

use super::ggml::{self, ContextOptions, GGML, Handle, LIBRARY, NULL, own, symbol};
use super::{Backend, Tensor, Type, floats};

functions! { GGML, "ggml_":
    new_graph_custom(context: Handle, size: usize, gradients: bool) -> Handle;
}

functions! { LIBRARY, "geist_vk_":
    scale(graph: Handle, a: Handle, factor: f32, bias: f32, result: &mut Handle) -> u32;
    graph_append(graph: Handle, node: &Node, result: &mut Handle) -> u32;
    synchronize(context: Handle) -> u32;
}

/// `geist_vk_node`.
#[repr(C)]
pub struct Node {
    size: u32,
    op: u32,
    sources: [Handle; 10],
    params: [u32; 16],
    result: Handle,
}

/// A graph of the library's own interface, whose input is `len` ones.
pub struct Own {
    pub graph: Handle,
    pub input: Handle,
}

impl Own {
    pub fn context() -> Handle {
        let mut context = NULL;
        assert_eq!(own::context_init(0, 0, &mut context), 0);
        context
    }

    pub fn new(context: Handle, len: usize) -> Self {
        let (mut graph, mut input) = (NULL, NULL);
        assert_eq!(own::tensor_init(context, geist_vk::quant::Type::F32 as u32, 1, &len, &mut input), 0);
        assert_eq!(own::tensor_set(input, 0, 4 * len, 1f32.to_le_bytes().repeat(len).as_ptr()), 0);
        assert_eq!(own::graph_init(context, &mut graph), 0);
        Self { graph, input }
    }

    pub fn plus_one(&self, a: Handle) -> Result<Handle, u32> {
        let mut result = NULL;
        Some(scale(self.graph, a, 1.0, 1.0, &mut result)).filter(|&status| status != 0).map_or(Ok(result), Err)
    }

    pub fn apply(&self, op: geist_vk::op::Op, given: &[Handle]) -> Handle {
        let sources = std::array::from_fn(|index| given.get(index).copied().unwrap_or(NULL));
        let node = Node { size: super::int(size_of::<Node>()), op: op as u32, sources, params: [0; 16], result: NULL };
        let mut result = NULL;
        assert_eq!(graph_append(self.graph, &node, &mut result), 0);
        result
    }

    /// Adds 1 to the input, `nodes` times over.
    pub fn chain(&self, nodes: usize) -> Handle {
        self.keep((0..nodes).fold(self.input, |last, _| self.plus_one(last).unwrap()))
    }

    pub fn keep(&self, result: Handle) -> Handle {
        assert_eq!(own::graph_keep(self.graph, result), 0);
        result
    }

    pub fn first_of(result: Handle) -> f32 {
        let mut bytes = [0; 4];
        assert_eq!(own::tensor_get(result, 0, 4, bytes.as_mut_ptr()), 0);
        f32::from_le_bytes(bytes)
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        own::graph_free(self.graph);
        own::tensor_free(self.input);
    }
}

/// A ggml graph that adds ones to ones, `nodes` times over.
pub struct Chain {
    context: Handle,
    pub graph: Handle,
    buffer: Handle,
    last: Tensor,
}

impl Chain {
    pub fn new(backend: &Backend, nodes: usize) -> Self {
        let context = ggml::init(ContextOptions { size: (nodes + 16) << 9, memory: 0, no_alloc: true });
        let (graph, ones) = (new_graph_custom(context, nodes + 1, false), ggml::new_tensor(context, Type::F32, 1, &4));
        let last = (0..nodes).fold(ones, |last, _| {
            let sum = ggml::add(context, last, ones);
            ggml::build_forward_expand(graph, sum);
            sum
        });
        let buffer = ggml::backend_alloc_ctx_tensors(context, backend.0);
        ones.write(0, &1f32.to_le_bytes().repeat(4));
        Self { context, graph, buffer, last }
    }

    pub fn result(&self) -> f32 {
        floats(Type::F32, &self.last.bytes())[0]
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        ggml::backend_buffer_free(self.buffer);
        ggml::free(self.context);
    }
}

/// A size in `/proc/self/status`, such as `VmRSS`.
pub fn status_bytes(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

/// Runs `body` under a lower limit of the process.
pub fn limited<T>(resource: libc::__rlimit_resource_t, limit: usize, body: impl FnOnce() -> T) -> T {
    let mut before = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the calls only read or write their structure.
    unsafe {
        libc::getrlimit(resource, &raw mut before);
        assert_eq!(libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit as u64, ..before }), 0);
        let outcome = body();
        libc::setrlimit(resource, &raw const before);
        outcome
    }
}

/// The seconds for which `body` kept this thread busy, which other work on the machine hardly changes.
pub fn busy_seconds(body: impl FnOnce()) -> f64 {
    let now = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call only writes the structure.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let start = now();
    body();
    now() - start
}
