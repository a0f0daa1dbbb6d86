//! Statuses, the version, the log and the fallback counts: what belongs to the whole process.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::sync::Arc;

use log::Level;

use super::arguments::{call, out};
use crate::backend::fallback::{self, Site};
use crate::error::Error;
use crate::logging;

/// What a call came to. Later versions may add values: treat any that you do not know as an error.
pub type geist_vk_status = u32;

pub const GEIST_VK_OK: geist_vk_status = 0;
/// The request is malformed. Nothing was changed.
pub const GEIST_VK_ERROR_INVALID_ARGUMENT: geist_vk_status = 1;
/// The request is well formed, but this device or this version cannot do it. Nothing was changed.
pub const GEIST_VK_ERROR_UNSUPPORTED: geist_vk_status = 2;
/// An allocation was refused. The device stays usable.
pub const GEIST_VK_ERROR_OUT_OF_MEMORY: geist_vk_status = 3;
/// There is no Vulkan loader, no driver or no usable device.
pub const GEIST_VK_ERROR_NO_DEVICE: geist_vk_status = 4;
/// A kernel could not be built. The device stays usable.
pub const GEIST_VK_ERROR_KERNEL: geist_vk_status = 5;
/// Strict mode refused a fallback.
pub const GEIST_VK_ERROR_FALLBACK: geist_vk_status = 6;
/// Work was lost. Every later transfer, map or computation on the device fails the same way. Freeing still works.
pub const GEIST_VK_ERROR_DEVICE_FAILED: geist_vk_status = 7;

/// How much a log message matters.
pub type geist_vk_log_level = u32;

pub const GEIST_VK_LOG_ERROR: geist_vk_log_level = 1;
pub const GEIST_VK_LOG_WARNING: geist_vk_log_level = 2;
pub const GEIST_VK_LOG_INFO: geist_vk_log_level = 3;
pub const GEIST_VK_LOG_DEBUG: geist_vk_log_level = 4;

/// Takes one message, without a final newline. `message` lives until it returns.
pub type geist_vk_log_callback =
    Option<unsafe extern "C" fn(level: geist_vk_log_level, message: *const c_char, user_data: *mut c_void)>;

/// A way in which work leaves the fast path without anyone asking.
pub type geist_vk_fallback = u32;

/// An op was left to a ggml host's CPU backend.
pub const GEIST_VK_FALLBACK_OP: geist_vk_fallback = 1;
/// A weight was left in a ggml host's memory.
pub const GEIST_VK_FALLBACK_WEIGHT: geist_vk_fallback = 2;
/// System memory stood in for video memory.
pub const GEIST_VK_FALLBACK_SYSTEM_MEMORY: geist_vk_fallback = 3;
/// A ggml host was refused pinned memory.
pub const GEIST_VK_FALLBACK_PINNED_MEMORY: geist_vk_fallback = 4;
/// A plain kernel stood in for a tuned one that failed.
pub const GEIST_VK_FALLBACK_PLAIN_KERNEL: geist_vk_fallback = 5;
/// A copy between devices went through the host.
pub const GEIST_VK_FALLBACK_HOST_COPY: geist_vk_fallback = 6;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub(super) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Keeps the text of an error of `geist_vk_{function}` for this thread, and returns its status.
pub(super) fn remember(function: &str, error: Error) -> geist_vk_status {
    // A thread that is exiting has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&format!("geist_vk_{function}: {error}"))));
    match error {
        Error::Invalid(_) => GEIST_VK_ERROR_INVALID_ARGUMENT,
        Error::Unsupported(_) => GEIST_VK_ERROR_UNSUPPORTED,
        Error::OutOfMemory(_) => GEIST_VK_ERROR_OUT_OF_MEMORY,
        Error::NoDevice(_) => GEIST_VK_ERROR_NO_DEVICE,
        Error::Kernel(_) => GEIST_VK_ERROR_KERNEL,
        Error::Fallback(_) => GEIST_VK_ERROR_FALLBACK,
        Error::Failed(_) => GEIST_VK_ERROR_DEVICE_FAILED,
    }
}

/// The version of the loaded library, in the form of GEIST_VK_VERSION.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_version() -> u32 {
    const fn number(text: &str) -> u32 {
        match u32::from_str_radix(text, 10) {
            Ok(number) => number,
            Err(_) => panic!("a part of the crate's version is not a number"),
        }
    }
    const {
        number(env!("CARGO_PKG_VERSION_MAJOR")) * 1_000_000
            + number(env!("CARGO_PKG_VERSION_MINOR")) * 1_000
            + number(env!("CARGO_PKG_VERSION_PATCH"))
    }
}

/// Why the last call that failed on this thread did, or "" if none has. It is for people: the wording may change.
///
/// The library owns the text, which lives until the next call fails on this thread.
/// Threads: any; each has its own.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Sends the log of the whole process to `callback`, or with NULL to standard error again. GEIST_VK_LOG filters it.
///
/// The callback runs on any thread, perhaps on several at once, and must not call this library.
/// `user_data` stays yours, and must live until every call that began before its callback was replaced has returned.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_set_log_callback(
    callback: geist_vk_log_callback,
    user_data: *mut c_void,
) -> geist_vk_status {
    let user_data = user_data.expose_provenance();
    call("set_log_callback", || {
        logging::set_sink(callback.map(|callback| -> logging::Sink {
            Arc::new(move |level, text| {
                let level = match level {
                    Level::Error => GEIST_VK_LOG_ERROR,
                    Level::Warn => GEIST_VK_LOG_WARNING,
                    Level::Info => GEIST_VK_LOG_INFO,
                    Level::Debug | Level::Trace => GEIST_VK_LOG_DEBUG,
                };
                // SAFETY: the caller promised a callback that any thread may call with this pointer.
                unsafe { callback(level, c_string(text).as_ptr(), std::ptr::with_exposed_provenance_mut(user_data)) }
            })
        }));
        Ok(())
    })
}

/// How often the process has met a fallback, whether strict mode refused it or not.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_fallback_count(fallback: geist_vk_fallback, count: *mut u64) -> geist_vk_status {
    let number = |site: Site| match site {
        Site::Op => GEIST_VK_FALLBACK_OP,
        Site::Weight => GEIST_VK_FALLBACK_WEIGHT,
        Site::SystemMemory => GEIST_VK_FALLBACK_SYSTEM_MEMORY,
        Site::PinnedMemory => GEIST_VK_FALLBACK_PINNED_MEMORY,
        Site::PlainKernel => GEIST_VK_FALLBACK_PLAIN_KERNEL,
        Site::HostCopy => GEIST_VK_FALLBACK_HOST_COPY,
    };
    call("fallback_count", || {
        let site = Site::ALL
            .into_iter()
            .find(|&site| number(site) == fallback)
            .ok_or_else(|| Error::Invalid(format!("fallback is {fallback}, which is no GEIST_VK_FALLBACK_ value")))?;
        // SAFETY: the header's contract.
        unsafe { out("count", count) }?.write(fallback::count(site));
        Ok(())
    })
}
