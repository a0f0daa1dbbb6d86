//! Events: points in a backend's work that the host can wait for.

use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;

use super::abi::Object;
use super::device::{self, Gpu};
use super::host;
use super::reads::Pending;
use crate::backend::{Stream, Ticket};

#[derive(Clone)]
pub struct Mark {
    pub gpu: &'static Gpu,
    pub ticket: Ticket,
    pub reads: Arc<Pending>,
    pub reads_started: u64,
}

impl Mark {
    pub fn wait(&self) {
        let outcome = self.gpu.must("waiting for an event", || self.gpu.device.wait(self.ticket));
        _ = self.gpu.guard(|| {
            self.reads.settle(self.reads_started, &outcome);
            Ok(())
        });
    }

    fn hold_back(&self, gpu: &Gpu, stream: &Mutex<Stream>) {
        // What the event's backend is reading into host memory may be uploaded next, and an upload takes it at once.
        if self.reads.any_before(self.reads_started) {
            self.wait();
        }
        _ = gpu.must("waiting for an event", || stream.lock().follow(&self.gpu.device, self.ticket));
    }
}

/// A `ggml_backend_event`. The context is ours only if the device is.
#[repr(C)]
pub struct Event {
    device: Object,
    context: *mut Mutex<Option<Mark>>,
}

impl Event {
    fn mark(&self) -> Option<&Mutex<Option<Mark>>> {
        let ours = device::gpus().iter().any(|gpu| gpu.object == self.device);
        // SAFETY: `new` made every event of our devices, and its context lives as long as it does.
        ours.then(|| unsafe { &*self.context })
    }

    pub fn record(&self, mark: Mark) {
        if let Some(slot) = self.mark() {
            *slot.lock() = Some(mark);
        }
    }

    /// Makes later work of `stream`, which is on `gpu`, follow the event.
    pub fn order_before(&self, gpu: &Gpu, stream: &Mutex<Stream>) {
        match self.mark().map(|slot| slot.lock().clone()) {
            // A device has one queue, so its own work is in order already.
            Some(mark) => {
                mark.iter().filter(|mark| !ptr::eq(mark.gpu, gpu)).for_each(|mark| mark.hold_back(gpu, stream))
            }
            // SAFETY: the event is alive, and the host knows whose it is.
            None => unsafe { (host::get().call.ggml_backend_event_synchronize)(ptr::from_ref(self).cast()) },
        }
    }
}

pub extern "C" fn new(device: device::Handle) -> Box<Event> {
    Box::new(Event { device: device.gpu().object, context: Box::into_raw(Box::default()) })
}

pub unsafe extern "C" fn free(device: device::Handle, event: Box<Event>) {
    // SAFETY: `new` boxed the context, and the host frees an event once.
    let mark = unsafe { Box::from_raw(event.context) };
    _ = device.gpu().attempt(move || {
        drop(mark);
        Ok(())
    });
}

pub extern "C" fn synchronize(_: device::Handle, event: &Event) {
    if let Some(mark) = event.mark().and_then(|slot| slot.lock().clone()) {
        mark.wait();
    }
}
