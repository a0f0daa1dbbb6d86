//! `GGML_VK_KEEPALIVE`: some drivers move an idle card's memory to the system's, and the next token then takes seconds.

use super::devices;
use crate::config;
use crate::gpu::Queue;
use crate::leash::{self, Leash};

/// Makes an empty submission now and then, while the device with this `index` has buffers.
pub fn start(queue: &'static Queue, index: usize) {
    let Some(period) = config::get().keepalive else { return };
    let nudge = move || {
        let has_buffers = devices().is_ok_and(|all| !all[index].buffers.read().is_empty());
        if has_buffers && !queue.is_computing() { queue.wait(queue.nudge()?) } else { Ok(()) }
    };
    let keep_nudging = move || {
        loop {
            std::thread::sleep(period);
            match Leash::new().step(nudge) {
                Some(Ok(())) => {}
                Some(Err(error)) => return log::warn!("GGML_VK_KEEPALIVE has stopped: {error}"),
                None => return,
            }
        }
    };
    leash::stop_at_exit();
    if let Err(cause) = std::thread::Builder::new().name("geist-vk keepalive".into()).spawn(keep_nudging) {
        log::warn!("GGML_VK_KEEPALIVE has no effect, as its thread did not start: {cause}");
    }
}
