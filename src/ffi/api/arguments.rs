//! Turns what C passes into checked Rust values, and results into what C gets back.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use super::library::{geist_vk_status, remember};
use crate::backend::Device;
use crate::error::{Error, Result};
use crate::ffi::guard::{guard, guard_or};
use crate::narrow;
use crate::op::Op;
use crate::quant::Type;
use crate::tensor::DIMS;

/// A `struct_size` past this is junk rather than a later version.
const MAX_STRUCT_SIZE: usize = 4096;

/// Runs the body of the exported function `geist_vk_{name}`.
pub fn call(name: &str, body: impl FnOnce() -> Result<()>) -> geist_vk_status {
    guard(body).map_or_else(|error| remember(name, error), |()| super::library::GEIST_VK_OK)
}

/// Runs a part of a call after whose panic the device could not be trusted.
pub fn on_device<T>(device: &Arc<Device>, body: impl FnOnce() -> Result<T>) -> Result<T> {
    guard_or(|cause| device.fail(cause), body)
}

pub fn required<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| Error::Invalid(format!("{name} is NULL")))
}

/// Where a function puts what it makes. C need not have initialised it.
pub type Out<'a, T> = &'a mut MaybeUninit<T>;

/// # Safety
/// `pointer` is NULL or writable for `'a`.
pub unsafe fn out<'a, T>(name: &str, pointer: *mut T) -> Result<Out<'a, T>> {
    // SAFETY: the caller's promise; `MaybeUninit` has the layout of its content.
    required(name, unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() })
}

/// A handle that the caller now owns, and gives back as an `Option<Box<T>>`.
pub fn give<T>(handle: T) -> *mut T {
    Box::into_raw(Box::new(handle))
}

pub fn op(number: u32) -> Result<Op> {
    Op::from_number(number).ok_or_else(|| Error::Invalid(format!("op is {number}, which is no GEIST_VK_OP_ value")))
}

pub fn element_type(number: u32) -> Result<Type> {
    Type::from_number(number)
        .ok_or_else(|| Error::Invalid(format!("type is {number}, which is no GEIST_VK_TYPE_ value")))
}

/// # Safety
/// `pointer` is NULL or has `dims` entries.
pub unsafe fn per_dimension<'a>(name: &str, dims: u32, pointer: *const u64) -> Result<&'a [u64]> {
    let dims = dims as usize;
    ensure!((1..=DIMS).contains(&dims), "dims is {dims}, and must be 1 to {DIMS}");
    ensure!(!pointer.is_null(), "{name} is NULL");
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(pointer, dims) })
}

/// `size` bytes at `data`, which may be NULL if there are none.
pub fn bytes(data: *const c_void, size: u64) -> Result<NonNull<[u8]>> {
    let start = if size == 0 { Some(NonNull::dangling()) } else { NonNull::new(data.cast_mut().cast()) };
    Ok(NonNull::slice_from_raw_parts(required("data", start)?, narrow::to_usize("size", size)?))
}

/// A struct that may grow at its end from one release to the next.
///
/// # Safety
/// It is `repr(C)` without padding, starts with a `u32` that holds its size, and is valid when all zero.
pub unsafe trait Growing: Sized {
    /// The size that it was first released with.
    const FIRST_SIZE: usize;
}

/// # Safety
/// `pointer` is NULL or starts with its size.
unsafe fn stated_size<T: Growing>(name: &str, pointer: *const T) -> Result<usize> {
    const { assert!(T::FIRST_SIZE <= size_of::<T>()) };
    // SAFETY: the caller's promise.
    let size = *required(name, unsafe { pointer.cast::<u32>().as_ref() })? as usize;
    ensure!((T::FIRST_SIZE..=MAX_STRUCT_SIZE).contains(&size), "{name}->struct_size is {size}: set it with sizeof");
    Ok(size)
}

/// The caller's struct as ours: fields that it lacks are zero, and fields that we lack must be.
///
/// # Safety
/// `pointer` is NULL, or readable for as many bytes as its first field says.
pub unsafe fn read<T: Growing>(name: &str, pointer: *const T) -> Result<T> {
    // SAFETY: the caller's promise.
    let theirs = unsafe { std::slice::from_raw_parts(pointer.cast::<u8>(), stated_size(name, pointer)?) };
    let (known, unknown) = theirs.split_at(theirs.len().min(size_of::<T>()));
    require!(unknown.iter().all(|&byte| byte == 0), "{name} sets a field that this version of the library lacks");
    let mut ours = MaybeUninit::<T>::zeroed();
    // SAFETY: `known` is no longer than a `T`, whose other bytes are valid as zeros.
    unsafe {
        ours.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(known.as_ptr(), known.len());
        Ok(ours.assume_init())
    }
}

/// Like [`read`], where NULL asks for the defaults.
///
/// # Safety
/// As for [`read`].
pub unsafe fn options<T: Growing>(pointer: *const T) -> Result<T> {
    // SAFETY: the caller's promise, and a `Growing` is valid when all zero.
    unsafe { if pointer.is_null() { Ok(std::mem::zeroed()) } else { read("options", pointer) } }
}

/// Fills the fields after the size that the caller's struct has. Those that we lack become zero.
///
/// # Safety
/// `pointer` is NULL, or writable for as many bytes as its first field says.
pub unsafe fn write<T: Growing>(name: &str, pointer: *mut T, ours: &T) -> Result<()> {
    const HEAD: usize = size_of::<u32>();
    // SAFETY: the caller's promise. Both sizes are past `HEAD`, and `ours` has no padding.
    unsafe {
        let size = stated_size(name, pointer)?;
        let (theirs, ours) = (pointer.cast::<u8>().add(HEAD), std::ptr::from_ref(ours).cast::<u8>().add(HEAD));
        theirs.write_bytes(0, size - HEAD);
        theirs.copy_from_nonoverlapping(ours, size.min(size_of::<T>()) - HEAD);
    }
    Ok(())
}
