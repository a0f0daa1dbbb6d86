//! Fences.

use std::sync::Arc;

use super::arguments::{call, give, on_device, out, required};
use super::context::geist_vk_context;
use super::library::geist_vk_status;
use crate::backend::{Device, Ticket};

/// A point in a device's work.
pub struct geist_vk_fence {
    device: Arc<Device>,
    ticket: Ticket,
}

/// Makes a fence behind all that has been queued on the context's device, and starts that work. It does not wait.
///
/// You own `*fence`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_fence_init(
    context: Option<&geist_vk_context>,
    fence: *mut *mut geist_vk_fence,
) -> geist_vk_status {
    call("fence_init", || {
        let device = required("context", context)?.0.device();
        // SAFETY: the header's contract.
        let fence = unsafe { out("fence", fence) }?;
        fence.write(give(geist_vk_fence { device: device.clone(), ticket: on_device(device, || device.flush())? }));
        Ok(())
    })
}

/// Sets `*reached` to 1 if the work before the fence is done, and to 0 if not yet, or on any error. It does not wait.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn geist_vk_fence_poll(fence: Option<&geist_vk_fence>, reached: *mut u32) -> geist_vk_status {
    call("fence_poll", || {
        // SAFETY: the header's contract.
        let reached = unsafe { out("reached", reached) }?.write(0);
        let geist_vk_fence { device, ticket } = required("fence", fence)?;
        *reached = on_device(device, || device.has_finished(*ticket))?.into();
        Ok(())
    })
}

/// Waits for the work before the fence, and for none after it.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_fence_wait(fence: Option<&geist_vk_fence>) -> geist_vk_status {
    call("fence_wait", || {
        let geist_vk_fence { device, ticket } = required("fence", fence)?;
        on_device(device, || device.wait(*ticket))
    })
}

/// Frees a fence, reached or not. NULL is ignored.
///
/// Threads: any, once no other uses the handle.
#[unsafe(no_mangle)]
pub extern "C" fn geist_vk_fence_free(fence: Option<Box<geist_vk_fence>>) {
    drop(fence);
}
