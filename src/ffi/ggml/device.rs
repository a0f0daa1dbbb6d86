//! A device, and what happens to the calls on it that fail.

use std::ffi::CString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::abi::{DEVICE_SLOTS, Object};
use super::{host, record};
use crate::backend::Device;
use crate::config;
use crate::error::{Error, Result};
use crate::ffi::guard::guard_or;

/// Those that the host is offered, once it has been accepted.
pub static GPUS: OnceLock<Vec<&'static Gpu>> = OnceLock::new();

pub fn gpus() -> &'static [&'static Gpu] {
    GPUS.get().map_or(&[], Vec::as_slice)
}

pub struct Gpu {
    pub device: Arc<Device>,
    pub object: Object,
    pub buffer_type: Object,
    pub pinned_type: Object,
    pub name: CString,
    pub description: CString,
    pub id: Option<CString>,
    pub loss_reported: AtomicBool,
}

impl Gpu {
    /// # Safety
    /// `device` is one of our devices.
    pub unsafe fn of(device: Object) -> &'static Self {
        // SAFETY: the caller's promise; a `Gpu` lives for ever.
        unsafe { device.context(DEVICE_SLOTS + 1) }
    }

    /// # Safety
    /// `buffer_type` is one of our buffer types.
    pub unsafe fn of_buffer_type(buffer_type: Object) -> &'static Self {
        // SAFETY: the caller's promise; a `Gpu` lives for ever.
        unsafe { buffer_type.context(host::get().layout.buffer_type_slots() + 1) }
    }

    /// Runs `body` in the panic guard. A panic fails the device.
    pub fn guard<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        guard_or(|cause| self.device.fail(cause), body).inspect_err(|_| self.notice_failure())
    }

    fn notice_failure(&self) {
        let Err(error) = self.device.check() else { return };
        record::failure(&error);
        if config::get().exit_on_failure {
            host::end_process(&format!(
                "GEIST_VK_EXIT_ON_FAILURE: {} has failed: {error}",
                self.name.to_string_lossy()
            ));
        }
    }

    /// Runs a call that tells the host of failure by its result, and logs the cause, which that result cannot carry.
    pub fn attempt<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.guard(body).inspect_err(|error| log::error!("{}: {error}", self.name.to_string_lossy()))
    }

    /// Runs a call that has no way to tell the host of failure. The host will go on as if the work were done, so
    /// any error fails the device.
    pub fn must(&self, what: &str, body: impl FnOnce() -> Result<()>) -> Result<()> {
        self.guard(body).map_err(|cause| self.lose(what, &cause))
    }

    fn lose(&self, what: &str, cause: &Error) -> Error {
        let error = self.device.fail(format_args!("{what} failed: {cause}"));
        self.notice_failure();
        if !self.loss_reported.swap(true, Ordering::Relaxed) {
            let name = self.name.to_string_lossy();
            log::error!("{name}: {error}. From now on its graphs fail, and its tensors read as NaN or -1");
        }
        error
    }

    /// Free and total bytes.
    pub fn memory(&self) -> (usize, usize) {
        let (free, total) = self.attempt(|| Ok(self.device.memory())).unwrap_or_default();
        (usize::try_from(free).unwrap_or(usize::MAX), usize::try_from(total).unwrap_or(usize::MAX))
    }
}

/// One of our devices, as the first argument of a function in its own vtable.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(Object);

impl Handle {
    pub fn gpu(self) -> &'static Gpu {
        // SAFETY: only the host makes handles, by calling a device's function with that device.
        unsafe { Gpu::of(self.0) }
    }
}
