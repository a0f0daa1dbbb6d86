//! `GGML_VK_KEEPALIVE`: some drivers move an idle card's memory to the system's, and the next token then takes seconds.

use std::time::Duration;

use parking_lot::Mutex;

use super::devices;
use crate::gpu::Queue;
use crate::{config, os};

/// Held during a submission. No thread may be inside the driver while the process exits.
static IS_EXITING: Mutex<bool> = Mutex::new(false);

extern "C" fn stop() {
    // Windows has ended the thread by now, perhaps with the lock.
    if let Some(mut is_exiting) = IS_EXITING.try_lock_for(Duration::from_secs(1)) {
        *is_exiting = true;
    }
}

/// Makes an empty submission now and then, while the device with this `index` has buffers.
pub fn start(queue: &'static Queue, index: usize) {
    let Some(period) = config::get().keepalive else { return };
    let nudge = move || {
        loop {
            std::thread::sleep(period);
            let is_exiting = IS_EXITING.lock();
            let has_buffers = devices().is_ok_and(|all| !all[index].buffers.read().is_empty());
            if *is_exiting {
                return;
            }
            if has_buffers
                && !queue.is_computing()
                && let Err(error) = queue.nudge().and_then(|done| queue.wait(done))
            {
                return log::warn!("GGML_VK_KEEPALIVE has stopped: {error}");
            }
        }
    };
    os::at_exit(stop);
    if let Err(cause) = std::thread::Builder::new().name("geist-vk keepalive".into()).spawn(nudge) {
        log::warn!("GGML_VK_KEEPALIVE has no effect, as its thread did not start: {cause}");
    }
}
