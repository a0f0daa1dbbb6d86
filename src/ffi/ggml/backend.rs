//! What ggml calls a backend: a stream of graphs and transfers on one device.

use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;

use super::abi::Layout::{A, B};
use super::abi::{Object, RawGraph, RawTensor, STATUS_ALLOC_FAILED, STATUS_FAILED, STATUS_SUCCESS, slot, word_of};
use super::buffer;
use super::device::Gpu;
use super::event::{Event, Mark};
use super::reads::{self, Pending};
use super::snapshot::Snapshot;
use super::{decode, host, optimize, record};
use crate::backend::fallback::{self, Site};
use crate::backend::peers::Transfer;
use crate::backend::{Options, Stream};
use crate::error::{Error, Result};
use crate::{config, narrow, room};

static GUID: [u8; 16] = *b"geist-vk backend";

struct Context {
    gpu: &'static Gpu,
    /// Never contended, since a backend has one user at a time.
    stream: Mutex<Stream>,
    reads: Arc<Pending>,
}

/// One of our backends, as the first argument of a function in its own vtable.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Handle(Object);

impl Handle {
    /// The last field, behind the identifier, the vtable and the device.
    fn context_field() -> usize {
        host::get().layout.backend_slots() + 2
    }

    fn context<'a>(self) -> &'a Context {
        // SAFETY: a backend with our vtable has our context, until the host frees it.
        unsafe { self.0.context(Self::context_field()) }
    }
}

pub fn new(gpu: &'static Gpu) -> Option<Object> {
    let made = gpu.attempt(|| {
        let stream = Mutex::new(gpu.device.stream(Options::default())?);
        let context = Box::new(Context { gpu, stream, reads: Arc::default() });
        let if_async = |function| if config::get().no_async { 0 } else { function };
        Ok(Object::new(host::get().layout.fields(&[
            (A, word_of(&raw const GUID)),
            (A, slot!(name)),
            (A, slot!(free)),
            (A, if_async(slot!(set_tensor))),
            (A, if_async(slot!(get_tensor))),
            (B, 0), // set_tensor_2d_async
            (B, 0), // get_tensor_2d_async
            (A, if_async(slot!(copy_tensor))),
            (A, slot!(synchronize)),
            (A, 0), // graph_plan_create
            (A, 0), // graph_plan_free
            (A, 0), // graph_plan_update
            (A, 0), // graph_plan_compute
            (A, slot!(compute)),
            (A, slot!(record_event)),
            (A, slot!(await_event)),
            (A, if config::get().no_graph_optimize { 0 } else { slot!(optimize) }),
            (A, gpu.object.address()),
            (A, word_of(Box::into_raw(context))),
        ])))
    });
    made.ok()
}

/// # Safety
/// `backend` is alive.
pub unsafe fn is_ours(backend: Object) -> bool {
    // SAFETY: every backend starts with the address of its identifier.
    unsafe { backend.get(0) == word_of(&raw const GUID) }
}

/// The device and the stream of one of our backends.
///
/// # Safety
/// `backend` is alive for `'a`.
pub unsafe fn parts<'a>(backend: Object) -> Option<(&'static Gpu, &'a Mutex<Stream>)> {
    // SAFETY: the caller's promise.
    unsafe { is_ours(backend) }.then(|| Handle(backend).context()).map(|context| (context.gpu, &context.stream))
}

/// For decoding a graph, reordering it or taking its snapshot.
fn ensure_room(graph: &RawGraph) -> Result<()> {
    const NODE_BYTES: usize = 2 << 10;
    room::ensure("the graph's nodes", graph.nodes().len().saturating_mul(NODE_BYTES))
}

impl Context {
    fn synchronize(&self) {
        let outcome = self.gpu.must("waiting for the GPU", || self.stream.lock().synchronize());
        _ = self.gpu.guard(|| {
            self.reads.settle(self.reads.started(), &outcome);
            Ok(())
        });
    }

    /// Starts an upload. Gives true if the GPU will fetch the bytes later, and false if they were taken at once.
    fn upload(&self, tensor: &RawTensor, offset: usize, data: &[u8]) -> Result<bool> {
        let (to, offset) = buffer::byte_of(self.gpu, tensor, offset)?;
        if to.write_in_place(offset, data)? {
            return Ok(false);
        }
        let Some((from, from_offset)) = self.gpu.device.find_fetchable(data) else {
            return to.stage(offset, data).map(|()| false);
        };
        let transfer = Transfer { to: (to, offset), from: (&from, from_offset), len: data.len() as u64 };
        self.stream.lock().copy(transfer).map(|()| true)
    }

    /// # Safety
    /// The pointer is to a whole graph of the host.
    unsafe fn compute(&self, graph: *const RawGraph) -> Result<()> {
        let host = host::get();
        self.gpu.device.check()?;
        let mut stream = self.stream.lock();
        // SAFETY: the caller's promise.
        let (uid, graph) = unsafe { (host.uid(graph), &*graph) };
        let replayed = uid.and_then(|uid| stream.replay_attested(uid, |before: &Snapshot| before.matches(graph)));
        let started = replayed.unwrap_or_else(|| {
            ensure_room(graph)?;
            let nodes = decode::graph(host, self.gpu, graph)?;
            stream.compute_eagerly(nodes, &decode::empty_tail(host, self.gpu, graph), uid)?;
            if let Some(uid) = uid.filter(|_| ensure_room(graph).is_ok()) {
                stream.attest(uid, |head_nodes| Snapshot::of_head_and_rest(host, graph, head_nodes));
            }
            Ok(())
        });
        match started {
            // Strict mode accepted the node only so that it could fail here.
            Err(Error::Unsupported(cause)) if config::get().strict => fallback::note(Site::Op, &cause, 0, true),
            Ok(()) if config::get().no_async => stream.synchronize(),
            other => other,
        }
    }
}

extern "C" fn name(handle: Handle) -> *const c_char {
    handle.context().gpu.name.as_ptr()
}

unsafe extern "C" fn free(handle: Handle) {
    handle.context().synchronize();
    let field = Handle::context_field();
    // SAFETY: `new` made both, and the host frees a backend once.
    let context = unsafe {
        let context = Box::<Context>::from_raw(ptr::with_exposed_provenance_mut(handle.0.get(field)));
        handle.0.free(field + 1);
        context
    };
    _ = context.gpu.attempt(move || {
        drop(context);
        Ok(())
    });
}

unsafe extern "C" fn set_tensor(handle: Handle, tensor: &RawTensor, data: *const u8, offset: usize, len: usize) {
    let context = handle.context();
    if len > 0 {
        // SAFETY: the host passes `len` bytes.
        let data = unsafe { buffer::bytes(data, len) };
        _ = context.gpu.must("writing a tensor", || context.upload(tensor, offset, data).map(drop));
    }
}

unsafe extern "C" fn get_tensor(handle: Handle, tensor: &RawTensor, data: *mut u8, offset: usize, len: usize) {
    let Context { gpu, stream, reads, .. } = handle.context();
    let pinned = gpu.guard(|| Ok(gpu.device.find_pinned(data.addr(), len as u64)));
    let (Ok(Some((to, to_offset))), 1..) = (pinned, len) else {
        // SAFETY: the host passes room for `len` bytes.
        return unsafe { buffer::read_now(gpu, tensor, data, offset, len) };
    };
    let started = gpu.must("reading a tensor", || {
        let from = buffer::byte_of(gpu, tensor, offset)?;
        stream.lock().copy(Transfer { to: (&to, to_offset), from, len: len as u64 })?;
        reads.add(to, narrow::to_usize("the offset", to_offset)?, len);
        Ok(())
    });
    if let Err(cause) = started {
        // SAFETY: the host passes room for `len` bytes.
        unsafe { reads::poison(data, len, &cause) };
    }
}

/// Gives false for a copy that the host must make itself.
extern "C" fn copy_tensor(source_backend: Object, handle: Handle, source: &RawTensor, target: &RawTensor) -> bool {
    let (host, context) = (host::get(), handle.context());
    let gpu = context.gpu;
    let Some((_, to, offset)) = buffer::locate(target).filter(|found| ptr::eq(found.0, gpu)) else { return false };
    let len = host.extent(source);
    if let Some((_, from, from_offset)) = buffer::locate(source) {
        let transfer = Transfer { to: (to, offset), from: (from, from_offset), len: len as u64 };
        _ = gpu.must("copying a tensor", || context.stream.lock().copy(transfer));
        return true;
    }
    // SAFETY: the tensor's buffer is alive.
    if !source.root().buffer.is_some_and(|buffer| unsafe { (host.call.ggml_backend_buffer_is_host)(buffer) }) {
        return false;
    }
    // SAFETY: the backend is alive, and once it has finished, its tensor has `len` bytes of host memory.
    let data = unsafe {
        (host.call.ggml_backend_synchronize)(source_backend);
        buffer::bytes(source.data, len)
    };
    // The source's backend may overwrite it as soon as this returns.
    _ = gpu.must("writing a tensor", || match context.upload(target, 0, data)? {
        true => context.stream.lock().synchronize(),
        false => Ok(()),
    });
    true
}

extern "C" fn synchronize(handle: Handle) {
    handle.context().synchronize();
}

unsafe extern "C" fn compute(handle: Handle, graph: *const RawGraph) -> c_int {
    let context = handle.context();
    // SAFETY: the host passes one of its graphs.
    match context.gpu.attempt(|| record::graph(unsafe { context.compute(graph) })) {
        Ok(()) => STATUS_SUCCESS,
        Err(Error::OutOfMemory(_)) => STATUS_ALLOC_FAILED,
        Err(_) => STATUS_FAILED,
    }
}

extern "C" fn record_event(handle: Handle, event: &Event) {
    let Context { gpu, stream, reads, .. } = handle.context();
    _ = gpu.must("recording an event", || {
        event.record(Mark {
            gpu,
            ticket: stream.lock().ticket(),
            reads: Arc::clone(reads),
            reads_started: reads.started(),
        });
        Ok(())
    });
}

extern "C" fn await_event(handle: Handle, event: &Event) {
    let Context { gpu, stream, .. } = handle.context();
    event.order_before(gpu, stream);
}

/// Later hosts pass a third argument, which this does not need.
extern "C" fn optimize(handle: Handle, graph: &mut RawGraph) {
    _ = handle.context().gpu.attempt(|| {
        ensure_room(graph)?;
        optimize::gather_matmuls(host::get(), graph);
        Ok(())
    });
}
