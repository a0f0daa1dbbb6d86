//! Buffers in video memory, and the transfers that wait.

use std::ffi::c_char;
use std::ptr;
use std::sync::LazyLock;

use super::abi::Layout::{A, B, C};
use super::abi::{BufferVtable, Layout, Object, RawTensor, Word, slot, word_of};
use super::device::{Gpu, gpus};
use super::{host, reads};
use crate::backend::peers::{self, Transfer};
use crate::backend::{Buffer, Memory};
use crate::error::{Error, Result};
use crate::tensor::REGION_ALIGNMENT;
use crate::{config, narrow};

/// The address of every buffer's first byte. The host only adds offsets to it.
const BASE: usize = 0x1000;

/// The size at which the host starts a new buffer, unless one tensor needs more.
const BLOCK_SIZE: u64 = 1 << 30;

struct Context {
    gpu: &'static Gpu,
    buffer: Buffer,
}

static VTABLE: LazyLock<BufferVtable> = LazyLock::new(|| {
    let slots = host::get().layout.fields(&[
        (A, slot!(free)),
        (A, slot!(base)),
        (A, 0), // init_tensor
        (A, slot!(fill_tensor)),
        (A, slot!(set_tensor)),
        (A, slot!(get_tensor)),
        (B, 0), // set_tensor_2d
        (B, 0), // get_tensor_2d
        (A, slot!(copy_tensor)),
        (A, slot!(clear)),
    ]);
    BufferVtable(std::array::from_fn(|index| slots.get(index).copied().unwrap_or(0)))
});

/// One of our buffers, as the first argument of a function in its own vtable.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Handle(Object);

impl Handle {
    fn context_field() -> usize {
        host::get().layout.buffer_slots() + 1
    }

    fn context<'a>(self) -> &'a Context {
        // SAFETY: a buffer with our vtable has our context, until the host frees it.
        unsafe { self.0.context(Self::context_field()) }
    }
}

/// A buffer type, as the first argument of a function in its own vtable.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct TypeHandle(Object);

impl TypeHandle {
    pub fn gpu(self) -> &'static Gpu {
        // SAFETY: only the host makes handles, by calling a buffer type's function with that type.
        unsafe { Gpu::of_buffer_type(self.0) }
    }
}

/// A buffer type, from the three functions in which ours differ.
pub fn type_with(layout: Layout, device: Object, gpu: Word, [name, allocate, is_host]: [Word; 3]) -> Object {
    Object::new(layout.fields(&[
        (A, name),
        (A, allocate),
        (C, 0), // alloc_buffer_n
        (A, slot!(alignment)),
        (A, slot!(block_size)),
        (A, 0), // get_alloc_size
        (C, 0), // get_alloc_size_n
        (A, is_host),
        (A, device.address()),
        (A, gpu),
    ]))
}

pub fn new_type(layout: Layout, device: Object, gpu: Word) -> Object {
    type_with(layout, device, gpu, [slot!(type_name), slot!(allocate), 0])
}

/// The device, buffer and offset of a tensor, if it is in one of our buffers.
pub fn locate<'a>(tensor: &'a RawTensor) -> Option<(&'static Gpu, &'a Buffer, u64)> {
    // SAFETY: the tensor's buffer is alive, and its first field is a function in every layout.
    let object = tensor.root().buffer.filter(|object| unsafe { object.get(0) } == VTABLE.0[0])?;
    let Context { gpu, buffer } = Handle(object).context();
    Some((gpu, buffer, tensor.data.addr().checked_sub(BASE)? as u64))
}

pub fn locate_on<'a>(gpu: &Gpu, tensor: &'a RawTensor) -> Result<(&'a Buffer, u64)> {
    match locate(tensor) {
        Some((owner, buffer, offset)) if ptr::eq(owner, gpu) => Ok((buffer, offset)),
        _ => Err(Error::Invalid(format!(
            "tensor '{}' is not in a buffer of {}",
            tensor.name(),
            gpu.name.to_string_lossy()
        ))),
    }
}

/// Whether the tensor is in a buffer that the host made for us, without memory.
pub fn is_placeholder(tensor: &RawTensor) -> bool {
    let slots = host::get().layout.buffer_slots();
    tensor.buffer.is_some_and(|buffer| {
        // SAFETY: the tensor's buffer is alive; its type, context and size follow its vtable.
        let (ty, size) = unsafe { (buffer.get(slots), buffer.get(slots + 2)) };
        size == 0 && gpus().iter().any(|gpu| gpu.buffer_type.address() == ty)
    })
}

/// The buffer and offset of the byte that is `offset` into a tensor.
pub fn byte_of<'a>(gpu: &Gpu, tensor: &'a RawTensor, offset: usize) -> Result<(&'a Buffer, u64)> {
    locate_on(gpu, tensor).map(|(buffer, start)| (buffer, start.saturating_add(offset as u64)))
}

/// # Safety
/// `data` has room for `len` bytes.
pub unsafe fn read_now(gpu: &Gpu, tensor: &RawTensor, data: *mut u8, offset: usize, len: usize) {
    if len == 0 {
        return;
    }
    let read = gpu.must("reading a tensor", || {
        let (buffer, offset) = byte_of(gpu, tensor, offset)?;
        // SAFETY: the caller's promise.
        buffer.read(offset, unsafe { std::slice::from_raw_parts_mut(data, len) })
    });
    if let Err(cause) = read {
        // SAFETY: the caller's promise.
        unsafe { reads::poison(data, len, &cause) };
    }
}

extern "C" fn type_name(ty: TypeHandle) -> *const c_char {
    ty.gpu().name.as_ptr()
}

extern "C" fn alignment(_: TypeHandle) -> u64 {
    REGION_ALIGNMENT
}

extern "C" fn block_size(ty: TypeHandle) -> usize {
    let gpu = ty.gpu();
    let wanted = config::get().block_size.unwrap_or(BLOCK_SIZE);
    gpu.guard(|| narrow::to_usize("the block size", wanted.min(gpu.device.max_block_size()))).unwrap_or(usize::MAX)
}

extern "C" fn allocate(ty: TypeHandle, size: usize) -> Option<Object> {
    let gpu = ty.gpu();
    let made = gpu.attempt(|| {
        let buffer = gpu.device.allocate(size as u64, Memory::Device, config::get().strict)?;
        let context = word_of(Box::into_raw(Box::new(Context { gpu, buffer })));
        // SAFETY: the host stores the arguments in an object that it frees itself, after calling `free`.
        Ok(unsafe { (host::get().call.ggml_backend_buffer_init)(ty.0.address(), *VTABLE, context, size) })
    });
    made.ok().flatten()
}

unsafe extern "C" fn free(handle: Handle) {
    // SAFETY: `allocate` boxed the context, and the host frees a buffer once.
    let context =
        unsafe { Box::<Context>::from_raw(ptr::with_exposed_provenance_mut(handle.0.get(Handle::context_field()))) };
    _ = context.gpu.attempt(move || {
        drop(context);
        Ok(())
    });
}

extern "C" fn base(_: Handle) -> usize {
    BASE
}

extern "C" fn clear(handle: Handle, byte: u8) {
    let Context { gpu, buffer } = handle.context();
    _ = gpu.must("clearing a buffer", || buffer.fill(0, buffer.size(), byte));
}

extern "C" fn fill_tensor(handle: Handle, tensor: &RawTensor, byte: u8, offset: usize, len: usize) {
    let gpu = handle.context().gpu;
    _ = gpu.must("filling a tensor", || {
        let (buffer, offset) = byte_of(gpu, tensor, offset)?;
        buffer.fill(offset, len as u64, byte)
    });
}

unsafe extern "C" fn set_tensor(handle: Handle, tensor: &RawTensor, data: *const u8, offset: usize, len: usize) {
    let gpu = handle.context().gpu;
    _ = gpu.must("writing a tensor", || {
        let (buffer, offset) = byte_of(gpu, tensor, offset)?;
        // SAFETY: the host passes `len` bytes.
        buffer.write(offset, unsafe { bytes(data, len) })
    });
}

unsafe extern "C" fn get_tensor(handle: Handle, tensor: &RawTensor, data: *mut u8, offset: usize, len: usize) {
    // SAFETY: the host passes room for `len` bytes.
    unsafe { read_now(handle.context().gpu, tensor, data, offset, len) };
}

extern "C" fn copy_tensor(handle: Handle, source: &RawTensor, target: &RawTensor) -> bool {
    let gpu = handle.context().gpu;
    let Some((_, from, from_offset)) = locate(source) else { return false };
    _ = gpu.must("copying a tensor", || {
        let (to, len) = (locate_on(gpu, target)?, host::get().extent(source) as u64);
        peers::copy_all(&[Transfer { to, from: (from, from_offset), len }], config::get().strict)
    });
    true
}

/// # Safety
/// `data` points to `len` bytes that last for `'a`. With no bytes, it may be null.
pub unsafe fn bytes<'a>(data: *const u8, len: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(data, len) } }
}
