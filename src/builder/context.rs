//! A device, and the options under which work runs on it.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::{Request, Storage, Value};
use crate::backend::peers::{self, Transfer};
use crate::backend::{self, Device, HostMemory, Memory, Needs, Options, Stream};
use crate::error::Result;
use crate::graph::Node;
use crate::tensor::{Region, Tensor};

static LIVING: AtomicUsize = AtomicUsize::new(0);

pub struct Context {
    device: Arc<Device>,
    strict: bool,
    stream: Mutex<Stream>,
}

impl Context {
    /// `strict` adds to the environment's setting, and cannot turn it off.
    pub fn new(device: &Arc<Device>, strict: bool) -> Result<Arc<Self>> {
        let mut options = Options::default();
        options.strict |= strict;
        let strict = options.strict;
        let stream = Mutex::new(device.stream(options)?);
        LIVING.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(Self { device: device.clone(), strict, stream }))
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }

    /// A buffer of zeros.
    pub fn allocate(&self, size: u64, memory: Memory) -> Result<Arc<Storage>> {
        ensure!(size > 0, "size is 0");
        let buffer = self.device.allocate(size, memory, self.strict).map_err(|e| e.within(format!("size {size}")))?;
        buffer.fill(0, size, 0)?;
        Ok(Storage::new(buffer, false))
    }

    pub fn import(&self, host: HostMemory, is_read_only: bool) -> Result<Arc<Storage>> {
        Ok(Storage::new(self.device.import(host)?, is_read_only))
    }

    /// Queues a copy of all of `source`, which may be on any device.
    pub fn copy(&self, source: &Value, destination: &Value) -> Result<()> {
        let (from, to) = (source.tensor(), destination.tensor());
        ensure!(from.ty == to.ty && from.elements() == to.elements(), "source is {from}, but destination is {to}");
        destination.ensure_on(&self.device).and(destination.ensure_writable()).map_err(|e| e.within("destination"))?;
        let len = from.bytes();
        let (from, to) = (source.locate("source", 0, len)?, destination.locate("destination", 0, len)?);
        peers::copy_all(&[Transfer { to, from, len }], self.strict)
    }

    pub(super) fn room_for(&self, layout: &Tensor) -> Result<Arc<Storage>> {
        self.allocate(layout.extent().max(1), Memory::Device)
    }

    /// A tensor of zeros in a buffer of its own.
    pub fn tensor(&self, layout: Tensor) -> Result<Value> {
        Value::stored(self.room_for(&layout)?, 0, layout)
    }

    /// The node that `request` asks for, if this device runs it. A result without memory goes to `region`.
    pub(super) fn admit(&self, request: &Request, region: Region) -> Result<Node> {
        for (name, value) in request.operands() {
            value.ensure_on(&self.device).map_err(|error| error.within(name))?;
        }
        let node = request.node(region)?;
        self.device.supports(&node).map_err(|error| error.within(request))?;
        Ok(node)
    }

    /// Whether a graph would take `request`, once its placeholders had memory.
    pub fn supports(&self, request: &Request) -> Result<()> {
        self.admit(request, Region::Nowhere).map(drop)
    }

    pub(super) fn run(&self, uid: NonZeroU64, nodes: impl FnOnce() -> Result<Vec<Node>>) -> Result<()> {
        let mut stream = self.stream.lock();
        stream.replay(uid).unwrap_or_else(|| stream.compute(nodes()?, Some(uid)))
    }

    pub(super) fn compile(&self, uid: NonZeroU64, nodes: Vec<Node>) -> Result<()> {
        self.stream.lock().compile(nodes, uid)
    }

    pub(super) fn needs(&self, nodes: &mut [Node]) -> Result<Needs> {
        self.stream.lock().needs(nodes)
    }

    pub(super) fn release(&self, uid: NonZeroU64) {
        self.stream.lock().release(uid);
    }

    /// Waits for everything queued on the device so far, transfers included.
    pub fn synchronize(&self) -> Result<()> {
        // The stream times its graphs by its own wait.
        let wait = self.stream.lock().waiter();
        wait()?;
        self.device.wait_idle()?;
        self.device.check()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if LIVING.fetch_sub(1, Ordering::Relaxed) == 1 {
            backend::fallback::report();
        }
    }
}
