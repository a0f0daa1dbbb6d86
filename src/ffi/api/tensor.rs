//! Element types and tensors.

use std::ffi::{CString, c_char, c_void};
use std::sync::LazyLock;

use super::arguments::{self, Growing, call, element_type, give, on_device, out, per_dimension, required};
use super::buffer::geist_vk_buffer;
use super::context::geist_vk_context;
use super::library::{c_string, geist_vk_status};
use crate::builder::{Value, layout};
use crate::error::{Error, Result};
use crate::quant::Type;
use crate::tensor::{DIMS, Tensor};

/// The most dimensions that a tensor has.
pub const GEIST_VK_MAX_DIMS: usize = 4;

/// A GEIST_VK_TYPE_ value. Quantised types have the block layouts of GGUF files.
pub type geist_vk_type = u32;

#[repr(C)]
pub struct geist_vk_type_info {
    pub struct_size: u32,
    /// What a tensor's offset and strides must be multiples of. Offsets that are multiples of 16 are fastest.
    pub alignment: u32,
    /// As GGUF tools spell it. The library owns it, and it lives as long as the process.
    pub name: *const c_char,
    /// Elements in a block: 1 unless the type is quantised. A row is whole blocks.
    pub block_length: u64,
    /// Bytes in a block.
    pub block_size: u64,
}

// SAFETY: `repr(C)` numbers and a raw pointer after the size, without padding.
unsafe impl Growing for geist_vk_type_info {
    const FIRST_SIZE: usize = std::mem::offset_of!(Self, block_size) + size_of::<u64>();
}

#[repr(C)]
pub struct geist_vk_tensor_info {
    pub struct_size: u32,
    pub r#type: geist_vk_type,
    /// Elements along each dimension; 1 past the last.
    pub shape: [u64; GEIST_VK_MAX_DIMS],
    /// Bytes between neighbours along each dimension; along dimension 0, between blocks.
    pub strides: [u64; GEIST_VK_MAX_DIMS],
    /// Bytes of the elements, without gaps.
    pub size: u64,
}

// SAFETY: `repr(C)` numbers after the size, without padding.
unsafe impl Growing for geist_vk_tensor_info {
    const FIRST_SIZE: usize = 80;
}

const _: () = assert!(GEIST_VK_MAX_DIMS == DIMS);

/// A type and a shape over a part of a buffer, or over a result in a graph. Dimension 0 varies fastest.
pub struct geist_vk_tensor {
    pub(super) value: Value,
    /// Whether a graph owns this handle. Otherwise it is a `Box` that the caller owns.
    pub(super) lent: bool,
}

pub(super) fn value<'a>(name: &str, tensor: Option<&'a geist_vk_tensor>) -> Result<&'a Value> {
    required(name, tensor).map(|tensor| &tensor.value)
}

pub(super) fn optional(tensor: Option<&geist_vk_tensor>) -> Option<&Value> {
    tensor.map(|tensor| &tensor.value)
}

/// # Safety
/// The header's contract.
unsafe fn make(
    (ty, dims, shape, strides): (geist_vk_type, u32, *const u64, *const u64),
    tensor: *mut *mut geist_vk_tensor,
    place: impl FnOnce(Tensor) -> Result<Value>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let (tensor, shape, strides) = unsafe {
        (out("tensor", tensor)?, per_dimension("shape", dims, shape)?, per_dimension("strides", dims, strides).ok())
    };
    let value = place(layout(element_type(ty)?, shape, strides)?)?;
    tensor.write(give(geist_vk_tensor { value, lent: false }));
    Ok(())
}

fn transfer(tensor: &Value, body: impl FnOnce() -> Result<()>) -> Result<()> {
    match tensor.device() {
        Some(device) => on_device(device, body),
        None => body(),
    }
}

/// Describes an element type.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_type_get_info(
    r#type: geist_vk_type,
    info: *mut geist_vk_type_info,
) -> geist_vk_status {
    static NAMES: LazyLock<Vec<(Type, CString)>> =
        LazyLock::new(|| Type::ALL.iter().map(|&ty| (ty, c_string(ty.name()))).collect());
    call("type_get_info", || {
        let ty = element_type(r#type)?;
        let ours = geist_vk_type_info {
            struct_size: 0,
            alignment: crate::narrow::to_u32("alignment", ty.alignment())?,
            name: NAMES.iter().find(|row| row.0 == ty).map_or(c"", |row| &row.1).as_ptr(),
            block_length: ty.block_len(),
            block_size: ty.block_bytes(),
        };
        // SAFETY: the header's contract.
        unsafe { arguments::write("info", info, &ours) }
    })
}

/// The type that a GGUF file, or ggml, calls `number`. Their numbers are not ours.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_type_from_gguf(number: u32, r#type: *mut geist_vk_type) -> geist_vk_status {
    call("type_from_gguf", || {
        let unknown = || Error::Unsupported(format!("number is {number}, which is no type that this version knows"));
        // SAFETY: the header's contract.
        unsafe { out("type", r#type) }?.write(Type::from_gguf(number).ok_or_else(unknown)? as u32);
        Ok(())
    })
}

/// Makes a tensor of zeros, without gaps, in device memory of its own. `shape` has `dims` entries.
///
/// You own `*tensor`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_tensor_init(
    context: Option<&geist_vk_context>,
    r#type: geist_vk_type,
    dims: u32,
    shape: *const u64,
    tensor: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    call("tensor_init", || {
        let context = &required("context", context)?.0;
        let place = |layout| on_device(context.device(), || context.tensor(layout));
        // SAFETY: the header's contract.
        unsafe { make((r#type, dims, shape, std::ptr::null()), tensor, place) }
    })
}

/// Makes a tensor over the bytes of `buffer` from `offset`. `shape` has `dims` entries. So has `strides`, in bytes,
/// or it is NULL for a tensor without gaps. Tensors may overlap.
///
/// You own `*tensor`, which keeps the buffer's memory alive. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_tensor_init_in(
    buffer: Option<&geist_vk_buffer>,
    offset: u64,
    r#type: geist_vk_type,
    dims: u32,
    shape: *const u64,
    strides: *const u64,
    tensor: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    call("tensor_init_in", || {
        let storage = required("buffer", buffer)?.0.clone();
        // SAFETY: the header's contract.
        unsafe { make((r#type, dims, shape, strides), tensor, |layout| Value::stored(storage, offset, layout)) }
    })
}

/// Makes a tensor without memory: to ask geist_vk_supports_op before allocating, to learn a size, or to give the type
/// and shape of a geist_vk_node's result.
///
/// You own `*tensor`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_tensor_init_placeholder(
    r#type: geist_vk_type,
    dims: u32,
    shape: *const u64,
    tensor: *mut *mut geist_vk_tensor,
) -> geist_vk_status {
    call("tensor_init_placeholder", || {
        // SAFETY: the header's contract.
        unsafe { make((r#type, dims, shape, std::ptr::null()), tensor, |layout| Ok(Value::placeholder(layout))) }
    })
}

/// Frees a tensor. Graphs and queued work that use it are not affected. NULL is ignored, and so is a tensor that a
/// living graph owns.
///
/// Threads: any, once no other uses the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_tensor_free(tensor: *mut geist_vk_tensor) {
    call("tensor_free", || {
        // SAFETY: the header's contract. A handle that is not lent came from `give`.
        unsafe {
            if tensor.as_ref().is_some_and(|tensor| !tensor.lent) {
                drop(Box::from_raw(tensor));
            }
        }
        Ok(())
    });
}

/// Describes a tensor.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_tensor_get_info(
    tensor: Option<&geist_vk_tensor>,
    info: *mut geist_vk_tensor_info,
) -> geist_vk_status {
    call("tensor_get_info", || {
        let tensor = value("tensor", tensor)?.tensor();
        let (shape, strides, size) = (tensor.ne, tensor.nb, tensor.bytes());
        let ours = geist_vk_tensor_info { struct_size: 0, r#type: tensor.ty as u32, shape, strides, size };
        // SAFETY: the header's contract.
        unsafe { arguments::write("info", info, &ours) }
    })
}

/// Writes `size` bytes into a tensor without gaps, from its byte `offset`. Work queued earlier sees the old bytes,
/// and work queued later sees the new ones.
///
/// `data` is yours again as soon as the call returns. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_tensor_set(
    tensor: Option<&geist_vk_tensor>,
    offset: u64,
    size: u64,
    data: *const c_void,
) -> geist_vk_status {
    call("tensor_set", || {
        let tensor = value("tensor", tensor)?;
        tensor.ensure_holds(offset, size)?;
        // SAFETY: the header's contract: `data` has `size` bytes.
        let data = unsafe { arguments::bytes(data, size)?.as_ref() };
        transfer(tensor, || tensor.write(offset, data))
    })
}

/// Waits for the device's pending work, and reads `size` bytes of a tensor without gaps, from its byte `offset`.
/// A graph's result can be read once it is kept (geist_vk_graph_keep) and computed.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_tensor_get(
    tensor: Option<&geist_vk_tensor>,
    offset: u64,
    size: u64,
    data: *mut c_void,
) -> geist_vk_status {
    call("tensor_get", || {
        let tensor = value("tensor", tensor)?;
        tensor.ensure_holds(offset, size)?;
        // SAFETY: the header's contract: `data` has room for `size` bytes, which are only written.
        let data = unsafe { arguments::bytes(data, size)?.as_mut() };
        transfer(tensor, || tensor.read(offset, data))
    })
}

/// Queues a copy of `source`, which may be of any context or device, to `destination`, which is on the device of
/// `context`. Both are without gaps, and have one type and as many elements. The copy comes after the earlier work of
/// both devices and before their later work. It does not wait, unless the two devices can share no memory: that is the
/// fallback GEIST_VK_FALLBACK_HOST_COPY.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_tensor_copy(
    context: Option<&geist_vk_context>,
    source: Option<&geist_vk_tensor>,
    destination: Option<&geist_vk_tensor>,
) -> geist_vk_status {
    call("tensor_copy", || {
        let context = &required("context", context)?.0;
        let (source, destination) = (value("source", source)?, value("destination", destination)?);
        on_device(context.device(), || context.copy(source, destination))
    })
}
