//! A lost device runs nothing more, so the real one must finish before the library hears of the loss.

use std::collections::BTreeMap;

use ash::vk;

use crate::calls::pass;

#[derive(Clone, Copy, Default)]
pub struct Device {
    pub handle: usize,
    pub is_lost: bool,
    /// The semaphore and the value that the latest submission signals.
    signal: Option<(vk::Semaphore, u64)>,
}

pub type Devices = BTreeMap<usize, Device>;

/// The same for a device and its queues: the loader's table, which each starts with.
pub unsafe fn key(handle: usize) -> usize {
    // SAFETY: callers pass a device or a queue.
    unsafe { *(handle as *const usize) }
}

impl Device {
    pub unsafe fn note(&mut self, info: *const vk::SubmitInfo) {
        // SAFETY: the library submits with timeline values alone in the chain, and one signal.
        unsafe {
            let (info, values) = (&*info, &*(*info).p_next.cast::<vk::TimelineSemaphoreSubmitInfo>());
            self.signal = Some((*info.p_signal_semaphores, *values.p_signal_semaphore_values));
        }
    }

    pub unsafe fn finish(&self) {
        // SAFETY: devices and these semaphores are never destroyed.
        unsafe {
            if let Some((semaphore, value)) = self.signal {
                let (semaphores, values) = ([semaphore], [value]);
                let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
                _ = pass("vkWaitSemaphores", [self.handle, &raw const info as usize, usize::MAX]);
            }
        }
    }
}
