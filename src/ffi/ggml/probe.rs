//! Measures the host's structures, since neither its version nor its API number says what they are.
//!
//! The host's thin wrappers get a fake object whose fields are numbered stubs. Which stub they call, or return,
//! shows where a slot is, or where the vtable ends.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;

use super::abi::{
    BufferVtable, DEVICE_SLOTS, DeviceProperties, FLAG_COMPUTE, FLAG_OUTPUT, Layout, Object, RawGraph, RawTensor, Word,
    slot,
};
use super::loader::Library;
use super::symbols::{Functions, functions};
use crate::error::{Error, Result};

#[repr(C)]
pub struct ContextOptions {
    size: usize,
    memory: *mut c_void,
    no_alloc: bool,
}

type Tensor = *mut RawTensor<'static>;

functions!(Wrappers {
    ggml_backend_buft_get_device: unsafe extern "C" fn(*const Word) -> Word,
    ggml_backend_buft_get_alignment: unsafe extern "C" fn(*const Word) -> usize,
    ggml_backend_buft_is_host: unsafe extern "C" fn(*const Word) -> u8,
    ggml_backend_get_device: unsafe extern "C" fn(*const Word) -> Word,
    ggml_backend_synchronize: unsafe extern "C" fn(*const Word),
    ggml_backend_graph_compute_async: unsafe extern "C" fn(*const Word, *const c_void) -> c_int,
    ggml_backend_dev_backend_reg: unsafe extern "C" fn(*const Word) -> Word,
    ggml_backend_dev_get_props: unsafe extern "C" fn(*const Word, *mut u64),
    ggml_backend_buffer_free: unsafe extern "C" fn(Object),
    ggml_init: unsafe extern "C" fn(ContextOptions) -> *mut c_void,
    ggml_free: unsafe extern "C" fn(*mut c_void),
    ggml_new_tensor_2d: unsafe extern "C" fn(*mut c_void, c_int, i64, i64) -> Tensor,
    ggml_view_1d: unsafe extern "C" fn(*mut c_void, Tensor, i64, usize) -> Tensor,
    ggml_scale: unsafe extern "C" fn(*mut c_void, Tensor, f32) -> Tensor,
    ggml_set_output: unsafe extern "C" fn(Tensor),
    ggml_new_graph_custom: unsafe extern "C" fn(*mut c_void, usize, bool) -> *mut RawGraph<'static>,
    ggml_build_forward_expand: unsafe extern "C" fn(*mut RawGraph<'static>, Tensor),
});

pub struct Measured {
    pub layout: Layout,
    pub flags_compute: bool,
    pub has_uid: bool,
}

/// Counts of slots, and positions in vtables.
#[derive(Debug, PartialEq, Eq)]
struct Slots {
    /// The count, `get_alignment` and `is_host`.
    buffer_type: [usize; 3],
    /// The count, `synchronize` and `graph_compute`.
    backend: [usize; 3],
    buffer: usize,
    /// The count, and the size of the properties in bytes.
    device: [usize; 2],
}

impl Slots {
    fn of(layout: Layout) -> Self {
        Self {
            buffer_type: if layout < Layout::C { [6, 2, 5] } else { [8, 3, 7] },
            backend: if layout == Layout::A { [14, 5, 10] } else { [16, 7, 12] },
            buffer: layout.buffer_slots(),
            device: [DEVICE_SLOTS, size_of::<DeviceProperties>()],
        }
    }

    fn layout(&self) -> Result<Layout> {
        let known = Layout::ALL.into_iter().find(|&layout| Self::of(layout) == *self);
        known.ok_or_else(|| {
            log::debug!("the host's backend interface measures {self:?}");
            Error::Unsupported("its backend interface has been changed".into())
        })
    }
}

/// Stands for a slot that was not found.
const MISSING: usize = 99;

thread_local! {
    static CALLED: Cell<usize> = const { Cell::new(MISSING) };
}

extern "C" fn stub<const FIELD: usize>() -> usize {
    CALLED.set(FIELD);
    0
}

macro_rules! stubs {
    ($($field:literal)+) => { [$(slot!(stub::<$field>)),+] };
}

fn buffer_slots(call: &Functions, wrappers: &Wrappers) -> usize {
    const MARKERS: [Word; 3] = [0x1110, 0x2220, 0x3330];
    let empty = BufferVtable([0; 32]);
    // SAFETY: the host only stores the arguments. The search stops at the first field behind the vtable, and freeing
    // a buffer with an empty vtable follows no pointer.
    unsafe {
        let Some(buffer) = (call.ggml_backend_buffer_init)(MARKERS[0], empty, MARKERS[1], MARKERS[2]) else {
            return MISSING;
        };
        let end = (0..empty.0.len()).find(|&field| buffer.get(field) != 0);
        let end =
            end.filter(|end| MARKERS.iter().enumerate().all(|(index, &marker)| buffer.get(end + index) == marker));
        (wrappers.ggml_backend_buffer_free)(buffer);
        end.unwrap_or(MISSING)
    }
}

fn slots(call: &Functions, wrappers: &Wrappers) -> Slots {
    let fields = stubs!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    let fake = fields.as_ptr();
    let returned = |word: Word| fields.iter().position(|&field| field == word).unwrap_or(MISSING);
    let called = || CALLED.replace(MISSING);
    let mut properties = [u64::MAX; 64];
    // SAFETY: each wrapper reads one field of the fake, and returns or calls it. A stub ignores its arguments.
    unsafe {
        (wrappers.ggml_backend_buft_get_alignment)(fake);
        let alignment = called();
        (wrappers.ggml_backend_buft_is_host)(fake);
        let is_host = called();
        (wrappers.ggml_backend_synchronize)(fake);
        let synchronize = called();
        (wrappers.ggml_backend_graph_compute_async)(fake, ptr::null());
        let compute = called();
        (wrappers.ggml_backend_dev_get_props)(fake, properties.as_mut_ptr());
        let cleared = properties.iter().take_while(|&&word| word == 0).count() * size_of::<u64>();
        Slots {
            buffer_type: [returned((wrappers.ggml_backend_buft_get_device)(fake)), alignment, is_host],
            // A backend's vtable follows its identifier.
            backend: [returned((wrappers.ggml_backend_get_device)(fake)), synchronize, compute]
                .map(|at| at.wrapping_sub(1)),
            buffer: buffer_slots(call, wrappers),
            device: [returned((wrappers.ggml_backend_dev_backend_reg)(fake)), cleared],
        }
    }
}

/// Builds a small graph, and checks that each field is where we would read it.
///
/// # Safety
/// `context` is an empty context of the host.
unsafe fn graph_fields(wrappers: &Wrappers, context: *mut c_void, layout: Layout) -> Result<Measured> {
    const F32: c_int = 0;
    // SAFETY: ordinary use of ggml. No pointer inside a tensor or the graph is followed before its place is confirmed.
    unsafe {
        let leaf = (wrappers.ggml_new_tensor_2d)(context, F32, 3, 5);
        let view = (wrappers.ggml_view_1d)(context, leaf, 2, 8);
        let node = (wrappers.ggml_scale)(context, view, 1.5);
        (wrappers.ggml_set_output)(node);
        let graph = (wrappers.ggml_new_graph_custom)(context, 8, false);
        (wrappers.ggml_build_forward_expand)(graph, node);

        let (leaf, view, node) = (&*leaf, &*view, &*node);
        let is = |found: Option<&RawTensor>, wanted| found.is_some_and(|found| ptr::eq(found, wanted));
        require!(
            (leaf.ne, leaf.nb, view.view_offs) == ([3, 5, 1, 1], [4, 12, 60, 60], 8)
                && is(view.view_src, leaf)
                && is(node.src[0], view)
                && node.params[0] == 1.5f32.to_bits()
                && node.flags & !FLAG_COMPUTE == FLAG_OUTPUT,
            "its tensors have other fields"
        );

        // The nodes follow the graph, so their address gives its size.
        let appended = (*graph).nodes.addr().wrapping_sub(graph.addr() + size_of::<RawGraph>());
        require!(
            [0, size_of::<u64>()].contains(&appended)
                && (*graph).nodes().len() == 2
                && (*graph).use_count(view) == Some(1)
                && (*graph).use_count(node) == Some(0),
            "its graphs have other fields"
        );
        Ok(Measured { layout, flags_compute: node.flags & FLAG_COMPUTE != 0, has_uid: appended != 0 })
    }
}

pub fn measure(library: &Library, call: &Functions) -> Result<Measured> {
    let wrappers = Wrappers::find(library)?;
    let layout = slots(call, &wrappers).layout()?;
    // SAFETY: ordinary use of ggml; the context is freed once, after its last use.
    unsafe {
        let context = (wrappers.ggml_init)(ContextOptions { size: 1 << 16, memory: ptr::null_mut(), no_alloc: true });
        require!(!context.is_null(), "it could not make a context");
        let measured = graph_fields(&wrappers, context, layout);
        (wrappers.ggml_free)(context);
        measured
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exact_match_is_a_layout() {
        for layout in Layout::ALL {
            let slots = Slots::of(layout);
            assert_eq!(slots.layout(), Ok(layout));
            assert_eq!([slots.buffer_type[0], slots.backend[0]], [layout.buffer_type_slots(), layout.backend_slots()]);
            assert!(Slots { buffer: 15, ..slots }.layout().is_err());
        }
    }
}
