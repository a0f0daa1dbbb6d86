//! ggml 1.0.0, loaded at run time. The functions look safe so that tests read plainly, but ggml's rules hold.
#![allow(clippy::too_many_arguments)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use super::Type;
use super::process::built;

/// Any of ggml's objects but a tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Handle(pub usize);

pub const NULL: Handle = Handle(0);

#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    ty: Type,
    buffer: Handle,
    ne: [usize; 4],
    nb: [usize; 4],
    op: i32,
    params: [f32; 16],
    flags: i32,
    sources: [Tensor; 10],
    viewed: Tensor,
    view_offset: usize,
    address: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Tensor(*mut Header);

// SAFETY: ggml lets threads transfer to and from one tensor at once.
unsafe impl Sync for Tensor {}

impl Tensor {
    pub const NONE: Self = Self(std::ptr::null_mut());

    fn header(self) -> Header {
        // SAFETY: tests use a tensor only while its graph lives.
        unsafe { self.0.read() }
    }

    pub fn ty(self) -> Type {
        self.header().ty
    }

    pub fn ne(self) -> [usize; 4] {
        self.header().ne
    }

    pub fn nb(self) -> [usize; 4] {
        self.header().nb
    }

    /// The name of the op, or of its unary function or GLU. A leaf's is `NONE`.
    pub fn op(self) -> String {
        text(op_desc(self))
    }

    /// [`Self::NONE`] where it is absent.
    pub fn source(self, slot: usize) -> Self {
        self.header().sources[slot]
    }

    /// The tensor that owns the memory, and how many bytes into it this one starts.
    pub fn root(self) -> (Self, usize) {
        let header = self.header();
        if header.viewed == Self::NONE { (self, 0) } else { (header.viewed, header.view_offset) }
    }

    /// The buffer, and how many bytes into it this tensor starts.
    pub fn location(self) -> (Handle, usize) {
        let header = self.header();
        (header.buffer, header.address - backend_buffer_get_base(header.buffer).addr())
    }

    /// `to_bits` gives a word that is an integer.
    pub fn param(self, word: usize) -> f32 {
        self.header().params[word]
    }

    pub fn set_param(self, word: usize, value: f32) {
        // SAFETY: as in `header`.
        unsafe { (*self.0).params[word] = value };
    }

    /// Whether the host wants this node computed.
    pub fn set_computed(self, is_computed: bool) {
        const COMPUTE: i32 = 16;
        // SAFETY: as in `header`.
        unsafe { (*self.0).flags = self.header().flags & !COMPUTE | if is_computed { COMPUTE } else { 0 } };
    }

    pub fn write(self, offset: usize, bytes: &[u8]) {
        backend_tensor_set(self, bytes.as_ptr(), offset, bytes.len());
    }

    pub fn read(self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0x55; len];
        backend_tensor_get(self, bytes.as_mut_ptr(), offset, len);
        bytes
    }

    pub fn bytes(self) -> Vec<u8> {
        self.read(0, nbytes(self))
    }
}

#[repr(C)]
pub struct ContextOptions {
    pub size: usize,
    pub memory: usize,
    pub no_alloc: bool,
}

#[repr(C)]
pub struct TypeTraits {
    name_and_sizes: [usize; 4],
    is_quantised: bool,
    pub to_float: Option<extern "C" fn(*const u8, *mut f32, usize)>,
}

#[derive(Default)]
#[repr(C)]
pub struct DeviceProperties {
    texts_and_sizes: [usize; 6],
    other_capabilities: [bool; 4],
    pub mmap: bool,
}

/// `ggml_backend_comm_*`, which only a backend's registry hands out.
pub struct Communicator {
    registry: Handle,
    handle: Handle,
}

impl Communicator {
    fn function<F>(registry: Handle, name: &CStr) -> F {
        let address = backend_reg_get_proc_address(registry, name.as_ptr());
        assert_ne!(address, 0);
        // SAFETY: callers name the function's own type.
        unsafe { std::mem::transmute_copy(&address) }
    }

    pub fn new(backends: &[Handle]) -> Option<Self> {
        let registry = backend_dev_backend_reg(backend_get_device(backends[0]));
        let new: extern "C" fn(*const Handle, usize) -> Handle = Self::function(registry, c"ggml_backend_comm_init");
        let handle = new(backends.as_ptr(), backends.len());
        (handle != NULL).then(|| Self { registry, handle })
    }

    pub fn all_reduce(&self, tensors: &[Tensor]) -> bool {
        let name = c"ggml_backend_comm_allreduce_tensor";
        Self::function::<extern "C" fn(Handle, *const Tensor) -> bool>(self.registry, name)(
            self.handle,
            tensors.as_ptr(),
        )
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        Self::function::<extern "C" fn(Handle)>(self.registry, c"ggml_backend_comm_free")(self.handle);
    }
}

/// `GGML_PREC_F32`.
pub const PRECISION_F32: u32 = 10;

pub fn c_path(path: &Path) -> CString {
    CString::new(path.to_str().unwrap()).unwrap()
}

pub fn host_folder() -> PathBuf {
    std::env::var_os("GEIST_VK_LLAMA_BIN")
        .expect("GEIST_VK_LLAMA_BIN must name ggml's folder: scripts/test.sh sets it")
        .into()
}

/// The address of a function in a library, which is loaded for good.
pub fn symbol(library: &Path, name: &str) -> usize {
    // SAFETY: these are libraries that the tests are meant to load, and both strings are C strings.
    unsafe {
        let handle = libc::dlopen(c_path(library).as_ptr(), libc::RTLD_NOW);
        assert!(!handle.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
        let symbol = libc::dlsym(handle, CString::new(name).unwrap().as_ptr());
        assert!(!symbol.is_null(), "{} has no {name}", library.display());
        symbol.expose_provenance()
    }
}

pub static GGML: LazyLock<PathBuf> = LazyLock::new(|| host_folder().join("libggml.so"));
pub static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| built("deps", "libgeist_vk.so"));
pub static LAYER: LazyLock<PathBuf> = LazyLock::new(|| built("examples", "libtest_layer.so"));

/// Declares functions of a library, each without the prefix of its name.
macro_rules! functions {
    ($library:ident, $prefix:literal: $($name:ident($($argument:ident: $ty:ty),*) $(-> $result:ty)?;)+) => {$(
        pub fn $name($($argument: $ty),*) $(-> $result)? {
            static ADDRESS: OnceLock<usize> = OnceLock::new();
            let address = *ADDRESS.get_or_init(|| symbol(&$library, concat!($prefix, stringify!($name))));
            // SAFETY: the signature is the one in the library's header.
            let function = unsafe { std::mem::transmute::<usize, extern "C" fn($($ty),*) $(-> $result)?>(address) };
            function($($argument),*)
        }
    )+};
}

/// Declares ops, as functions of ggml and as methods that add their node to a graph at once.
macro_rules! ops {
    ($($name:ident($($argument:ident: $ty:ty),*);)+) => {
        functions!(GGML, "ggml_": $($name(context: Handle $(, $argument: $ty)*) -> Tensor;)+);

        impl super::Graph {$(
            pub fn $name(&self $(, $argument: $ty)*) -> Tensor {
                let node = $name(self.context $(, $argument)*);
                build_forward_expand(self.raw, node);
                node
            }
        )+}
    };
}

pub type Custom = extern "C" fn(Tensor, Tensor, i32, i32, *mut c_void);
pub type EvalCallback = extern "C" fn(Tensor, bool, &mut Watcher) -> bool;

/// What an eval callback does: it picks nodes, and `look` is called once each of them has run.
pub struct Watcher<'a> {
    pub wants: &'a dyn Fn(Tensor) -> bool,
    pub look: &'a mut dyn FnMut(Tensor),
}

ops! {
    add_id(a: Tensor, rows: Tensor, ids: Tensor);
    sub(a: Tensor, b: Tensor);
    div(a: Tensor, b: Tensor);
    neg(a: Tensor);
    relu(a: Tensor);
    gelu(a: Tensor);
    softplus(a: Tensor);
    sqr(a: Tensor);
    sqrt(a: Tensor);
    log(a: Tensor);
    sin(a: Tensor);
    cos(a: Tensor);
    unary(a: Tensor, op: i32);
    clamp(a: Tensor, min: f32, max: f32);
    glu(a: Tensor, op: i32, swapped: bool);
    glu_split(gate: Tensor, up: Tensor, op: i32);
    l2_norm(a: Tensor, epsilon: f32);
    argsort(a: Tensor, order: i32);
    ssm_conv(signal: Tensor, kernel: Tensor);
    add(a: Tensor, b: Tensor);
    add_inplace(a: Tensor, b: Tensor);
    mul(a: Tensor, b: Tensor);
    mul_inplace(a: Tensor, b: Tensor);
    scale(a: Tensor, factor: f32);
    scale_inplace(a: Tensor, factor: f32);
    tanh(a: Tensor);
    silu(a: Tensor);
    sigmoid(a: Tensor);
    swiglu_split(gate: Tensor, up: Tensor);
    norm(a: Tensor, epsilon: f32);
    rms_norm(a: Tensor, epsilon: f32);
    rms_norm_inplace(a: Tensor, epsilon: f32);
    group_norm(a: Tensor, groups: i32, epsilon: f32);
    soft_max(a: Tensor);
    soft_max_ext(a: Tensor, mask: Tensor, scale: f32, max_bias: f32);
    argmax(a: Tensor);
    mean(a: Tensor);
    sum_rows(a: Tensor);
    conv_2d_direct(kernels: Tensor, image: Tensor, s0: i32, s1: i32, p0: i32, p1: i32, d0: i32, d1: i32);
    fill(a: Tensor, value: f32);
    arange(start: f32, stop: f32, step: f32);
    repeat_4d(a: Tensor, ne0: usize, ne1: usize, ne2: usize, ne3: usize);
    concat(a: Tensor, b: Tensor, dim: i32);
    cont(a: Tensor);
    cpy(from: Tensor, to: Tensor);
    cast(a: Tensor, ty: Type);
    get_rows(a: Tensor, rows: Tensor);
    set_rows(to: Tensor, from: Tensor, rows: Tensor);
    mul_mat(weights: Tensor, b: Tensor);
    mul_mat_id(weights: Tensor, b: Tensor, experts: Tensor);
    rope(a: Tensor, positions: Tensor, dims: i32, mode: i32);
    flash_attn_ext(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: f32, max_bias: f32, cap: f32);
    map_custom1(a: Tensor, function: Custom, tasks: i32, data: usize);
    view_4d(a: Tensor, ne0: usize, ne1: usize, ne2: usize, ne3: usize, nb1: usize, nb2: usize, nb3: usize, offset: usize);
    reshape_4d(a: Tensor, ne0: usize, ne1: usize, ne2: usize, ne3: usize);
    permute(a: Tensor, axis0: i32, axis1: i32, axis2: i32, axis3: i32);
    transpose(a: Tensor);
}

functions! { GGML, "ggml_":
    init(options: ContextOptions) -> Handle;
    free(context: Handle);
    new_tensor(context: Handle, ty: Type, dims: i32, ne: *const usize) -> Tensor;
    new_graph(context: Handle) -> Handle;
    build_forward_expand(graph: Handle, node: Tensor);
    graph_n_nodes(graph: Handle) -> i32;
    graph_node(graph: Handle, index: i32) -> Tensor;
    op_desc(node: Tensor) -> *const c_char;
    set_output(tensor: Tensor);
    flash_attn_ext_add_sinks(node: Tensor, sinks: Tensor);
    prec_set_acc(node: Tensor, precision: u32) -> bool;
    prec_set_src(node: Tensor, precision: u32, slot: i32) -> bool;
    blck_size(ty: Type) -> usize;
    get_type_traits(ty: Type) -> &'static TypeTraits;
    nbytes(tensor: Tensor) -> usize;
    row_size(ty: Type, len: usize) -> usize;
    is_contiguous(tensor: Tensor) -> bool;
    quantize_chunk(ty: Type, from: *const f32, to: *mut u8, start: usize, rows: usize, len: usize, weights: usize) -> usize;
    backend_load(path: *const c_char) -> Handle;
    backend_unload(registry: Handle);
    backend_reg_dev_get(registry: Handle, index: usize) -> Handle;
    backend_dev_init(device: Handle, options: usize) -> Handle;
    backend_dev_memory(device: Handle, free: &mut usize, total: &mut usize);
    backend_dev_host_buffer_type(device: Handle) -> Handle;
    backend_get_device(backend: Handle) -> Handle;
    backend_get_default_buffer_type(backend: Handle) -> Handle;
    backend_free(backend: Handle);
    backend_supports_op(backend: Handle, node: Tensor) -> bool;
    backend_graph_compute_async(backend: Handle, graph: Handle) -> i32;
    backend_synchronize(backend: Handle);
    backend_buft_alloc_buffer(ty: Handle, size: usize) -> Handle;
    backend_alloc_ctx_tensors(context: Handle, backend: Handle) -> Handle;
    backend_buffer_get_base(buffer: Handle) -> *mut u8;
    backend_buffer_name(buffer: Handle) -> *const c_char;
    backend_buffer_clear(buffer: Handle, byte: u8);
    backend_buffer_free(buffer: Handle);
    backend_tensor_alloc(buffer: Handle, tensor: Tensor, address: *mut u8) -> i32;
    backend_tensor_set(tensor: Tensor, data: *const u8, offset: usize, len: usize);
    backend_tensor_get(tensor: Tensor, data: *mut u8, offset: usize, len: usize);
    backend_tensor_get_async(backend: Handle, tensor: Tensor, data: *mut u8, offset: usize, len: usize);
    backend_tensor_memset(tensor: Tensor, byte: u8, offset: usize, len: usize);
    backend_tensor_copy(from: Tensor, to: Tensor);
    backend_tensor_copy_async(from_backend: Handle, to_backend: Handle, from: Tensor, to: Tensor);
    backend_dev_backend_reg(device: Handle) -> Handle;
    backend_dev_get_props(device: Handle, properties: &mut DeviceProperties);
    backend_reg_get_proc_address(registry: Handle, name: *const c_char) -> usize;
    backend_event_wait(backend: Handle, event: Handle);
    backend_event_new(device: Handle) -> Handle;
    backend_event_record(event: Handle, backend: Handle);
    backend_event_synchronize(event: Handle);
    backend_event_free(event: Handle);
    gallocr_new(ty: Handle) -> Handle;
    gallocr_alloc_graph(allocator: Handle, graph: Handle) -> bool;
    gallocr_free(allocator: Handle);
    backend_sched_new(backends: *const Handle, types: usize, count: i32, size: usize, parallel: bool, offload: bool) -> Handle;
    backend_sched_alloc_graph(scheduler: Handle, graph: Handle) -> bool;
    backend_sched_graph_compute_async(scheduler: Handle, graph: Handle) -> i32;
    backend_sched_set_eval_callback(scheduler: Handle, callback: Option<EvalCallback>, data: Option<&mut Watcher>);
    backend_sched_synchronize(scheduler: Handle);
    backend_sched_free(scheduler: Handle);
}

functions! { LIBRARY, "ggml_backend_":
    is_vk(backend: Handle) -> bool;
    vk_init(device: usize) -> Handle;
    vk_buffer_type(device: usize) -> Handle;
    vk_host_buffer_type() -> Handle;
    vk_get_device_count() -> i32;
    vk_get_device_description(device: i32, text: *mut u8, size: usize);
    vk_get_device_memory(device: i32, free: &mut usize, total: &mut usize);
}

/// The library's own interface.
pub mod own {
    use super::*;

    functions! { LIBRARY, "geist_vk_":
        last_error() -> *const c_char;
        context_init(device: u32, options: usize, context: &mut Handle) -> u32;
        context_free(context: Handle);
        buffer_init(context: Handle, size: usize, memory: u32, buffer: &mut Handle) -> u32;
        buffer_map(buffer: Handle, offset: usize, size: usize, access: u32, data: &mut *mut u8) -> u32;
        buffer_unmap(buffer: Handle) -> u32;
        buffer_free(buffer: Handle);
        tensor_init(context: Handle, ty: u32, dims: u32, shape: *const usize, tensor: &mut Handle) -> u32;
        tensor_init_in(buffer: Handle, at: usize, ty: u32, dims: u32, ne: &usize, nb: *const usize, tensor: &mut Handle) -> u32;
        tensor_set(tensor: Handle, offset: usize, size: usize, data: *const u8) -> u32;
        tensor_get(tensor: Handle, offset: usize, size: usize, data: *mut u8) -> u32;
        tensor_free(tensor: Handle);
        graph_init(context: Handle, graph: &mut Handle) -> u32;
        mul_mat(graph: Handle, weights: Handle, x: Handle, result: &mut Handle) -> u32;
        graph_keep(graph: Handle, tensor: Handle) -> u32;
        graph_compute(graph: Handle) -> u32;
        graph_free(graph: Handle);
    }
}

/// The host that `strange_host.c` makes.
pub mod strange {
    use super::*;

    static HOST: LazyLock<PathBuf> = LazyLock::new(|| std::env::var_os("GEIST_VK_TEST_HOST").unwrap().into());

    functions! { HOST, "strange_":
        host(library: *const c_char);
    }
}

functions! { LAYER, "test_":
    layer_figure(name: *const c_char) -> usize;
}

/// One of the figures that the test layer keeps.
pub fn figure(name: &str) -> usize {
    layer_figure(CString::new(name).unwrap().as_ptr())
}

pub fn text(pointer: *const c_char) -> String {
    // SAFETY: tests pass only what ggml returned as a C string.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

pub fn bytes_at(data: *const u8, len: usize) -> Vec<u8> {
    // SAFETY: tests pass only host memory of at least this size.
    unsafe { std::slice::from_raw_parts(data, len) }.to_vec()
}

/// The start of a buffer in host memory.
pub fn host_bytes(buffer: Handle, len: usize) -> Vec<u8> {
    bytes_at(backend_buffer_get_base(buffer), len)
}

/// Puts a tensor in a buffer without giving it memory, as llama.cpp does to ask where a weight may go.
pub fn pretend_in(tensor: Tensor, buffer: Handle) {
    // SAFETY: as in `Tensor::header`.
    unsafe { (*tensor.0).buffer = buffer };
}
