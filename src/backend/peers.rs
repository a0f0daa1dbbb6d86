//! Copies and events between devices.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fallback::{self, Site};
use super::{Buffer, Device, Ticket};
use crate::error::{Error, Result};
use crate::gpu::{Bridge, Parcel};
use crate::{narrow, room};

/// The most that a blocking copy holds in host memory.
const HOST_CHUNK: usize = 32 << 20;

/// From one device, by the index of the other. An error where the two share no memory.
pub(super) type Bridges = Mutex<BTreeMap<usize, Result<Arc<Mutex<Bridge>>>>>;

/// A buffer, and an offset in it.
pub type Place<'a> = (&'a Buffer, u64);

#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    pub to: Place<'a>,
    pub from: Place<'a>,
    pub len: u64,
}

impl Device {
    /// Makes all later work of this device follow `ticket` of `source`. The caller does not wait.
    pub fn follow(&self, source: &Self, ticket: Ticket) -> Result<()> {
        self.opened()?.queue.follow(source.opened()?.queue, ticket)
    }

    fn bridge_to(&self, other: &Self) -> Result<Arc<Mutex<Bridge>>> {
        let (from, to) = (self.opened()?.queue, other.opened()?.queue);
        let mut bridges = self.bridges.lock();
        let known = bridges.remove(&other.index()).filter(|known| !matches!(known, Err(Error::OutOfMemory(_))));
        let bridge = known.unwrap_or_else(|| Bridge::new(from, to).map(|bridge| Arc::new(Mutex::new(bridge))));
        bridges.insert(other.index(), bridge.clone());
        bridge
    }
}

impl Transfer<'_> {
    fn devices(&self) -> (usize, usize) {
        (self.from.0.device().index(), self.to.0.device().index())
    }

    /// Waits for the source.
    fn through_host(&self, why: &Error, strict: bool) -> Result<()> {
        let (Self { to, from, .. }, len) = (self, narrow::to_usize("a length", self.len)?);
        fallback::note(Site::HostCopy, &format!("the host copies between devices, as {why}"), self.len, strict)?;
        room::ensure("a copy between devices", len.min(HOST_CHUNK))?;
        let mut chunk = vec![0; len.min(HOST_CHUNK)];
        for start in (0..len).step_by(HOST_CHUNK) {
            let chunk = &mut chunk[..HOST_CHUNK.min(len - start)];
            from.0.read(from.1 + start as u64, chunk)?;
            to.0.write(to.1 + start as u64, chunk)?;
        }
        Ok(())
    }
}

/// Queues copies, each after the earlier work of both its devices and before their later work. No two may have the same
/// two devices, in the same direction. All are sent before any is received, so that devices that swap do so at once.
pub fn copy_all(transfers: &[Transfer], strict: bool) -> Result<()> {
    for Transfer { to, from, len } in transfers {
        narrow::range_within(to.1, *len, to.0.size())?;
        narrow::range_within(from.1, *len, from.0.size())?;
    }
    let mut bridged = Vec::new();
    for transfer @ Transfer { to, from, len } in transfers.iter().filter(|transfer| transfer.len > 0) {
        if Arc::ptr_eq(to.0.device(), from.0.device()) {
            to.0.copy_from(to.1, from.0, from.1, *len)?;
            continue;
        }
        match from.0.device().bridge_to(to.0.device()) {
            Ok(bridge) => bridged.push((transfer, bridge)),
            Err(error @ Error::Failed(_)) => return Err(error),
            Err(why) => transfer.through_host(&why, strict)?,
        }
    }
    // One order of locking, for all threads.
    bridged.sort_by_key(|(transfer, _)| transfer.devices());
    ensure!(bridged.windows(2).all(|pair| pair[0].0.devices() != pair[1].0.devices()), "two copies share a bridge");
    let mut bridged = Vec::from_iter(bridged.iter().map(|(transfer, bridge)| (transfer, bridge.lock())));

    let mut start = 0;
    while !bridged.is_empty() {
        let mut parcels: Vec<Parcel> = Vec::new();
        for (Transfer { from, len, .. }, bridge) in &mut bridged {
            parcels.push(bridge.send(
                from.0.allocation(),
                from.1 + start,
                (len - start).min(Bridge::MAX_PARCEL_BYTES),
            )?);
        }
        for ((Transfer { to, .. }, bridge), parcel) in bridged.iter_mut().zip(parcels) {
            bridge.receive(parcel, to.0.allocation(), to.1 + start)?;
        }
        start += Bridge::MAX_PARCEL_BYTES;
        bridged.retain(|(transfer, _)| transfer.len > start);
    }
    Ok(())
}
