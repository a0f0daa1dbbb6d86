//! A lost device runs nothing more, so the real one must finish before the library hears of the loss.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ash::vk;

use crate::calls::pass;

#[derive(Clone, Copy, Default)]
pub struct Device {
    pub handle: usize,
    pub is_lost: bool,
    /// The semaphores and values of the latest submission's signal, and of the latest wait in one.
    signal: Option<(vk::Semaphore, u64)>,
    wait: Option<(vk::Semaphore, u64)>,
}

pub type Devices = BTreeMap<usize, Device>;

/// The same for a device and its queues: the loader's table, which each starts with.
pub unsafe fn key(handle: usize) -> usize {
    // SAFETY: callers pass a device or a queue.
    unsafe { *(handle as *const usize) }
}

impl Device {
    pub unsafe fn note(&mut self, info: *const vk::SubmitInfo) {
        // SAFETY: the library submits with timeline values alone in the chain, one signal and at most one wait.
        unsafe {
            let (info, values) = (&*info, &*(*info).p_next.cast::<vk::TimelineSemaphoreSubmitInfo>());
            self.signal = Some((*info.p_signal_semaphores, *values.p_signal_semaphore_values));
            if info.wait_semaphore_count > 0 {
                self.wait = Some((*info.p_wait_semaphores, *values.p_wait_semaphore_values));
            }
        }
    }

    pub unsafe fn finish(&self) {
        // SAFETY: devices and these semaphores are never destroyed.
        unsafe {
            if let Some((semaphore, value)) = self.wait {
                _ = signal(self.handle, &vk::SemaphoreSignalInfo::default().semaphore(semaphore).value(value));
            }
            if let Some((semaphore, value)) = self.signal {
                let (semaphores, values) = ([semaphore], [value]);
                let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
                _ = pass("vkWaitSemaphores", [self.handle, &raw const info as usize, usize::MAX]);
            }
        }
    }
}

/// Unless [`Device::finish`] has already gone that far.
pub unsafe fn signal(device: usize, info: &vk::SemaphoreSignalInfo) -> vk::Result {
    static HIGHEST: Mutex<BTreeMap<vk::Semaphore, u64>> = Mutex::new(BTreeMap::new());
    let mut all = HIGHEST.lock().unwrap();
    let highest = all.entry(info.semaphore).or_default();
    if *highest >= info.value {
        return vk::Result::SUCCESS;
    }
    *highest = info.value;
    // SAFETY: these are the arguments of vkSignalSemaphore.
    unsafe { pass("vkSignalSemaphore", [device, std::ptr::from_ref(info) as usize]) }
}
