//! ggml's structures, as far as they are the same in every version, and the layouts of those that are not.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{self, NonNull};

use crate::graph::{MAX_SOURCES, PARAM_WORDS};
use crate::tensor::DIMS;

pub const STATUS_ALLOC_FAILED: c_int = -2;
pub const STATUS_FAILED: c_int = -1;
pub const STATUS_SUCCESS: c_int = 0;

pub const FLAG_OUTPUT: i32 = 2;
pub const FLAG_COMPUTE: i32 = 16;

pub const DEVICE_GPU: c_int = 1;
pub const DEVICE_INTEGRATED_GPU: c_int = 2;

/// A pointer-sized field: a function, another object, or zero for an optional function that is left out.
pub type Word = usize;

/// A function as a vtable holds it.
macro_rules! slot {
    ($function:expr) => {
        $function as *const () as $crate::ffi::ggml::abi::Word
    };
}
pub(super) use slot;

/// ggml embeds vtables by value, so each slot that it adds moves the fields behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layout {
    /// 0.9.4 to 0.9.11.
    A,
    /// From 0.10.0: two-dimensional transfers.
    B,
    /// From 0.26.0: allocation of tensor lists.
    C,
    /// From 1.0.0: batched transfers.
    D,
}

impl Layout {
    pub const ALL: [Self; 4] = [Self::A, Self::B, Self::C, Self::D];

    pub fn api_version(self) -> c_int {
        if self < Self::C { 2 } else { 3 }
    }

    pub fn buffer_type_slots(self) -> usize {
        if self < Self::C { 6 } else { 8 }
    }

    pub fn buffer_slots(self) -> usize {
        match self {
            Self::A => 9,
            Self::B | Self::C => 11,
            Self::D => 14,
        }
    }

    pub fn backend_slots(self) -> usize {
        if self == Self::A { 14 } else { 16 }
    }

    /// This layout's fields, from rows that name the first layout to have each.
    pub fn fields(self, rows: &[(Self, Word)]) -> Box<[Word]> {
        rows.iter().filter(|row| row.0 <= self).map(|row| row.1).collect()
    }
}

/// One of ggml's objects that starts with a vtable, or with a pointer and a vtable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Object(NonNull<Word>);

// SAFETY: it is only an address; every access is unsafe and states its own reason.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    pub fn new(fields: Box<[Word]>) -> Self {
        Self(NonNull::from(Box::leak(fields)).cast())
    }

    /// # Safety
    /// [`Self::new`] made the object from `len` fields, and nothing uses it again.
    pub unsafe fn free(self, len: usize) {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(self.0.as_ptr(), len)) });
    }

    pub fn address(self) -> Word {
        self.0.as_ptr().expose_provenance()
    }

    /// # Safety
    /// The object is alive and has this field.
    pub unsafe fn get(self, field: usize) -> Word {
        // SAFETY: the caller's promise.
        unsafe { self.0.add(field).read() }
    }

    /// # Safety
    /// The object is alive, has this field, and no other thread uses it.
    pub unsafe fn set(self, field: usize, value: Word) {
        // SAFETY: the caller's promise.
        unsafe { self.0.add(field).write(value) }
    }

    /// # Safety
    /// The object is alive, and this field points to a `T` that outlives `'a`.
    pub unsafe fn context<'a, T>(self, field: usize) -> &'a T {
        // SAFETY: the caller's promise.
        unsafe { &*ptr::with_exposed_provenance(self.get(field)) }
    }
}

/// The address of `value`, for a context field.
pub fn word_of<T>(value: *const T) -> Word {
    value.expose_provenance()
}

/// Room for the longest buffer vtable. Every ABI passes a structure this large in memory, and the host reads its part.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct BufferVtable(pub [Word; 32]);

/// The start of a `ggml_tensor`. The rest depends on how the host was built, so this is never copied.
#[repr(C)]
pub struct RawTensor<'a> {
    pub ty: u32,
    pub buffer: Option<Object>,
    pub ne: [i64; DIMS],
    pub nb: [usize; DIMS],
    pub op: u32,
    pub params: [u32; PARAM_WORDS],
    pub flags: i32,
    pub src: [Option<&'a RawTensor<'a>>; MAX_SOURCES],
    pub view_src: Option<&'a RawTensor<'a>>,
    pub view_offs: usize,
    pub data: *mut u8,
    name: [u8; 64],
}

impl RawTensor<'_> {
    /// What tells this tensor from others.
    pub fn key(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    /// The tensor that owns the memory.
    pub fn root(&self) -> &Self {
        self.view_src.unwrap_or(self)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Self> {
        self.src.iter().flatten().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.ne.contains(&0)
    }

    pub fn name(&self) -> String {
        let bytes = CStr::from_bytes_until_nul(&self.name).map_or(&self.name[..], CStr::to_bytes);
        String::from_utf8_lossy(bytes).into_owned()
    }
}

/// A `ggml_cgraph`, without the `uid` that later versions append.
#[repr(C)]
pub struct RawGraph<'a> {
    capacity: c_int,
    node_count: c_int,
    leaf_count: c_int,
    pub nodes: *mut &'a RawTensor<'a>,
    gradients_and_leaves: [*const c_void; 3],
    use_counts: *const i32,
    table_size: usize,
    table_used: *const u32,
    table_keys: *const usize,
    order: c_int,
}

impl<'a> RawGraph<'a> {
    pub fn nodes(&self) -> &[&'a RawTensor<'a>] {
        match usize::try_from(self.node_count) {
            // SAFETY: only the host makes graphs, and it keeps this many tensors here.
            Ok(count @ 1..) => unsafe { std::slice::from_raw_parts(self.nodes, count) },
            _ => &[],
        }
    }

    /// Puts the same nodes in another order.
    pub fn reorder(&mut self, nodes: &[&'a RawTensor<'a>]) {
        assert_eq!(nodes.len(), self.nodes().len());
        for (index, &node) in nodes.iter().enumerate() {
            // SAFETY: the index is inside the host's array.
            unsafe { self.nodes.add(index).write(node) };
        }
    }

    /// How often the whole graph, of which this may be a part, names `tensor` as a source.
    pub fn use_count(&self, tensor: &RawTensor) -> Option<i32> {
        if self.use_counts.is_null() || self.table_used.is_null() || self.table_keys.is_null() {
            return None;
        }
        let first = (tensor.key() >> 4).checked_rem(self.table_size)?;
        for slot in (first..self.table_size).chain(0..first) {
            // SAFETY: the three arrays have `table_size` slots, and a used slot has a key and a count.
            unsafe {
                if self.table_used.add(slot / 32).read() >> (slot % 32) & 1 == 0 {
                    return None;
                }
                if self.table_keys.add(slot).read() == tensor.key() {
                    return Some(self.use_counts.add(slot).read());
                }
            }
        }
        None
    }
}

#[repr(C)]
pub struct DeviceProperties {
    pub name: *const c_char,
    pub description: *const c_char,
    pub memory_free: usize,
    pub memory_total: usize,
    pub kind: c_int,
    pub device_id: *const c_char,
    pub asynchronous: bool,
    pub host_buffer: bool,
    pub buffer_from_host_pointer: bool,
    pub events: bool,
    /// Padding before 0.20.0.
    pub mmap: bool,
}

/// The slots of a device's vtable, which its registry and its context follow.
pub const DEVICE_SLOTS: usize = 15;
