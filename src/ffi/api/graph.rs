//! Graphs, the general node, and views.

use std::sync::Arc;

use parking_lot::Mutex;

use super::arguments::{self, Growing, call, give, on_device, out, per_dimension, required};
use super::context::geist_vk_context;
use super::library::geist_vk_status;
use super::tensor::{geist_vk_tensor, optional, value};
use crate::builder::{Context, Graph, MAX_NODES, Request, Value, layout};
use crate::error::Result;
use crate::graph::{MAX_SOURCES, PARAM_WORDS};
use crate::{narrow, room};

/// The most nodes in a graph. Views are not nodes.
pub const GEIST_VK_MAX_NODES: usize = 65536;
pub const GEIST_VK_MAX_SOURCES: usize = 10;
pub const GEIST_VK_MAX_PARAMS: usize = 16;

const _: () = assert!(GEIST_VK_MAX_NODES == MAX_NODES);
const _: () = assert!(GEIST_VK_MAX_SOURCES == MAX_SOURCES && GEIST_VK_MAX_PARAMS == PARAM_WORDS);

/// A GEIST_VK_OP_ value.
pub type geist_vk_op = u32;

/// A parameter word.
#[repr(C)]
#[derive(Clone, Copy)]
pub union geist_vk_param {
    pub i: i32,
    pub f: f32,
}

/// Any op, spelled out. docs/ops.md lists the sources and parameters of each.
#[repr(C)]
pub struct geist_vk_node {
    pub struct_size: u32,
    pub op: geist_vk_op,
    /// NULL where unused.
    pub sources: [*const geist_vk_tensor; GEIST_VK_MAX_SOURCES],
    /// Zero where unused.
    pub params: [geist_vk_param; GEIST_VK_MAX_PARAMS],
    /// NULL, to infer the type and shape of the result; a placeholder, to state them; or the tensor to write to.
    pub result: *const geist_vk_tensor,
}

// SAFETY: `repr(C)` numbers and raw pointers after the size, without padding.
unsafe impl Growing for geist_vk_node {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, result) + size_of::<usize>();
}

#[repr(C)]
pub struct geist_vk_graph_info {
    pub struct_size: u32,
    /// Kernel launches in a run, after fusion.
    pub dispatches: u32,
    /// Bytes of device memory for the results that are not kept. The graphs of a context share theirs, so it holds about
    /// the most that any of them needs.
    pub working_memory: u64,
}

// SAFETY: `repr(C)` numbers after the size, without padding.
unsafe impl Growing for geist_vk_graph_info {
    const FIRST_SIZE: usize = 16;
}

struct State {
    /// The handles that callers have, each at an address that does not move. First, so that they are freed before the
    /// graph returns free memory to the system.
    lent: Vec<Arc<geist_vk_tensor>>,
    graph: Graph,
}

/// Nodes that run in the order in which they were added.
pub struct geist_vk_graph {
    context: Arc<Context>,
    state: Mutex<State>,
}

fn with_state<T>(graph: Option<&geist_vk_graph>, body: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
    let graph = required("graph", graph)?;
    on_device(graph.context.device(), || body(&mut graph.state.lock()))
}

/// Makes a tensor that the graph owns.
///
/// # Safety
/// `result` is NULL or writable.
unsafe fn lend(
    graph: Option<&geist_vk_graph>,
    result: *mut *mut geist_vk_tensor,
    make: impl FnOnce(&mut Graph) -> Result<Value>,
) -> Result<()> {
    with_state(graph, |state| {
        // SAFETY: the caller's promise.
        let result = unsafe { out("result", result) }?;
        room::grow("the graph's tensors", &mut state.lent)?;
        let handle = Arc::new(geist_vk_tensor { value: make(&mut state.graph)?, lent: true });
        result.write(Arc::as_ptr(&handle).cast_mut());
        state.lent.push(handle);
        Ok(())
    })
}

/// The body of `geist_vk_{function}`, which adds a node and gives its result.
///
/// # Safety
/// `result` is NULL or writable.
pub(super) unsafe fn append<'a>(
    function: &str,
    graph: Option<&geist_vk_graph>,
    result: *mut *mut geist_vk_tensor,
    request: impl FnOnce() -> Result<Request<'a>>,
) -> geist_vk_status {
    // SAFETY: the caller's promise.
    call(function, || unsafe { lend(graph, result, |graph| graph.append(&request()?)) })
}

/// The body of `geist_vk_{function}`, which adds a node that writes to a tensor that the caller has.
pub(super) fn store<'a>(
    function: &str,
    graph: Option<&geist_vk_graph>,
    destination: Option<&'a geist_vk_tensor>,
    request: impl FnOnce() -> Result<Request<'a>>,
) -> geist_vk_status {
    call(function, || {
        with_state(graph, |state| {
            let destination = value("destination", destination)?;
            ensure!(destination.device().is_some(), "destination is a placeholder, which has no memory");
            state.graph.append(&request()?.writing("destination", destination)).map(drop)
        })
    })
}

/// The body of `geist_vk_{function}`, which gives a view of `a`.
///
/// # Safety
/// `result` is NULL or writable.
unsafe fn view(
    function: &str,
    (graph, a): (Option<&geist_vk_graph>, Option<&geist_vk_tensor>),
    result: *mut *mut geist_vk_tensor,
    change: impl FnOnce(&Value) -> Result<Value>,
) -> geist_vk_status {
    let make = |graph: &mut Graph| {
        let a = value("a", a)?;
        graph.ensure_usable("a", a)?;
        change(a)
    };
    // SAFETY: the caller's promise.
    call(function, || unsafe { lend(graph, result, make) })
}

/// # Safety
/// `node` follows the header's contract, and its tensors live for `'a`.
unsafe fn request<'a>(node: *const geist_vk_node) -> Result<Request<'a>> {
    #[rustfmt::skip]
    const NAMES: [&str; MAX_SOURCES] = [
        "sources[0]", "sources[1]", "sources[2]", "sources[3]", "sources[4]",
        "sources[5]", "sources[6]", "sources[7]", "sources[8]", "sources[9]",
    ];
    // SAFETY: the caller's promise. Any bits of a parameter are an integer.
    let (op, sources, params, result) = unsafe {
        let node = arguments::read("node", node)?;
        let sources = node.sources.map(|source| source.as_ref());
        (node.op, sources, node.params.map(|param| param.i.cast_unsigned()), node.result.as_ref())
    };
    let request = Request::new(arguments::op(op)?).words(0, &params).writing("result", optional(result));
    Ok(NAMES.into_iter().zip(sources).fold(request, |request, (name, source)| request.with(name, optional(source))))
}

/// Says whether the context's device runs `node`, whose tensors may be placeholders. GEIST_VK_OK is a yes. For a no,
/// the status is GEIST_VK_ERROR_UNSUPPORTED, or GEIST_VK_ERROR_INVALID_ARGUMENT where the node is malformed, and
/// geist_vk_last_error gives the reason. Strict mode does not change the answer, and a no is not a fallback.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_supports_op(
    context: Option<&geist_vk_context>,
    node: *const geist_vk_node,
) -> geist_vk_status {
    // SAFETY: the header's contract.
    call("supports_op", || required("context", context)?.0.supports(&unsafe { request(node) }?))
}

/// Makes an empty graph that will run in `context`.
///
/// You own `*graph`, which keeps alive the context and all memory that its nodes use. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_graph_init(
    context: Option<&geist_vk_context>,
    graph: *mut *mut geist_vk_graph,
) -> geist_vk_status {
    call("graph_init", || {
        let context = required("context", context)?.0.clone();
        let state = Mutex::new(State { graph: Graph::new(context.clone()), lent: Vec::new() });
        // SAFETY: the header's contract.
        unsafe { out("graph", graph) }?.write(give(geist_vk_graph { context, state }));
        Ok(())
    })
}

/// Frees a graph, and the tensors that it owns. Queued runs of it still finish. NULL is ignored.
///
/// Threads: any, once no other uses the handle or those tensors.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_graph_free(graph: Option<Box<geist_vk_graph>>) {
    call("graph_free", || {
        drop(graph);
        Ok(())
    });
}

/// Adds a node of any op. The common ones have functions of their own, below.
///
/// A result that is written to a tensor must not overlap a source, except that element-wise ops, norms, SOFT_MAX and
/// ROPE may write to the very tensor that they read.
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_graph_append(
    graph: Option<&geist_vk_graph>,
    node: *const geist_vk_node,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    // SAFETY: the header's contract.
    unsafe { append("graph_append", graph, result, || request(node)) }
}

/// Gives one of the graph's results memory of its own, so that geist_vk_tensor_get can read it and its views after a
/// run. Other results share working memory, or are fused away. A tensor that has memory is left as it is.
///
/// The graph owns the memory. Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_graph_keep(
    graph: Option<&geist_vk_graph>,
    tensor: Option<&geist_vk_tensor>,
) -> geist_vk_status {
    call("graph_keep", || with_state(graph, |state| state.graph.keep(value("tensor", tensor)?)))
}

/// Says what the graph needs as it now is, without building or allocating any of it.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_graph_get_info(
    graph: Option<&geist_vk_graph>,
    info: *mut geist_vk_graph_info,
) -> geist_vk_status {
    call("graph_get_info", || {
        let needs = with_state(graph, |state| state.graph.needs())?;
        let dispatches = narrow::to_u32("dispatches", needs.dispatches)?;
        let ours = geist_vk_graph_info { struct_size: 0, dispatches, working_memory: needs.working_bytes };
        // SAFETY: the header's contract.
        unsafe { arguments::write("info", info, &ours) }
    })
}

/// Builds the graph's kernels, working memory and plan, and runs none of it, so that its first run starts at once.
///
/// Threads: any; calls on the graphs of one context take turns.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_graph_compile(graph: Option<&geist_vk_graph>) -> geist_vk_status {
    call("graph_compile", || with_state(graph, |state| state.graph.compile()))
}

/// Queues one run of every node, and returns without waiting for it. The first run builds the kernels and a plan;
/// later runs of the unchanged graph replay it on whatever its tensors then hold. Nodes may be added between runs.
///
/// A failure on the device is reported by the next call that waits.
/// Threads: any; calls on the graphs of one context take turns.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_graph_compute(graph: Option<&geist_vk_graph>) -> geist_vk_status {
    call("graph_compute", || with_state(graph, |state| state.graph.compute()))
}

/// A view of `a`, which has no gaps, under another shape with as many elements. `shape` has `dims` entries.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_reshape(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    dims: u32,
    shape: *const u64,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    // SAFETY: the header's contract.
    unsafe { view("reshape", (graph, a), result, |a| a.reshape(per_dimension("shape", dims, shape)?)) }
}

/// A view of `a` with two dimensions swapped.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_transpose(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    dim_a: u32,
    dim_b: u32,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    // SAFETY: the header's contract.
    unsafe { view("transpose", (graph, a), result, |a| a.transpose(dim_a as usize, dim_b as usize)) }
}

/// A view of `length` elements of `a` from `start`, along dimension `dim`.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_slice(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    dim: u32,
    start: u64,
    length: u64,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    // SAFETY: the header's contract.
    unsafe { view("slice", (graph, a), result, |a| a.slice(dim as usize, start, length)) }
}

/// A view of `a`, which has no gaps, from its byte `offset`: the way to take Q, K and V from one joined product.
/// `shape` has `dims` entries. So has `strides`, in bytes, or it is NULL for a view without gaps.
///
/// The graph owns `*result`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_view(
    graph: Option<&geist_vk_graph>,
    a: Option<&geist_vk_tensor>,
    offset: u64,
    dims: u32,
    shape: *const u64,
    strides: *const u64,
    result: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    // SAFETY: the header's contract.
    unsafe {
        view("view", (graph, a), result, |a| {
            let (shape, strides) = (per_dimension("shape", dims, shape)?, per_dimension("strides", dims, strides).ok());
            a.window(offset, layout(a.tensor().ty, shape, strides)?)
        })
    }
}
