//! Copies from one device to another, through a ring of host memory that both have imported. The host touches no byte.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::{Allocation, HostMemory, Queue, Ticket};
use crate::error::Result;
use crate::narrow;

/// Small, as AMD's driver goes through all of its pages at each submission.
const RING_BYTES: u64 = 16 << 20;
/// So that no two parcels share a cache line.
const PARCEL_ALIGNMENT: u64 = 256;

/// Bytes on their way.
pub struct Parcel {
    place: Range<u64>,
    sent: Ticket,
}

struct End {
    queue: &'static Queue,
    ring: Arc<Allocation>,
}

pub struct Bridge {
    from: End,
    to: End,
    next: u64,
    /// The parts of the ring that the destination may still be reading, each with the ticket that ends that.
    unread: VecDeque<(Range<u64>, Ticket)>,
}

impl Bridge {
    /// One device fills a parcel while the other empties those before it.
    pub const MAX_PARCEL_BYTES: u64 = RING_BYTES / 4;

    pub fn new(from: &'static Queue, to: &'static Queue) -> Result<Self> {
        let rings = HostMemory::shared_by(&[from.context, to.context], RING_BYTES)?;
        let end = |queue, nth: usize| End { queue, ring: Arc::clone(&rings[nth]) };
        Ok(Self { from: end(from, 0), to: end(to, 1), next: 0, unread: VecDeque::new() })
    }

    /// Queues the source's half of a copy. The parcel must be received before the next is sent.
    pub fn send(&mut self, from: &Arc<Allocation>, offset: u64, len: u64) -> Result<Parcel> {
        ensure!(len <= Self::MAX_PARCEL_BYTES, "{len} bytes are too many for one parcel");
        self.unread.retain(|(_, read)| !self.to.queue.is_known_finished(*read));
        let start = if self.next + len > RING_BYTES { 0 } else { self.next };
        let place = start..start + len;
        if let Some((_, read)) = self.unread.iter().rfind(|(earlier, _)| narrow::overlap(earlier, &place)) {
            self.to.queue.flush()?;
            self.from.queue.follow(self.to.queue, *read)?;
        }
        self.from.queue.copy(&self.from.ring, start, from, offset, len)?;
        self.next = place.end.next_multiple_of(PARCEL_ALIGNMENT);
        Ok(Parcel { place, sent: self.from.queue.flush()? })
    }

    /// Queues the destination's half, which goes out with its next submission. That shows it all that is in host memory.
    pub fn receive(&mut self, Parcel { place, sent }: Parcel, to: &Arc<Allocation>, offset: u64) -> Result<()> {
        let End { queue, ring } = &self.to;
        queue.follow(self.from.queue, sent)?;
        queue.copy(to, offset, ring, place.start, place.end - place.start)?;
        self.unread.push_back((place, queue.coming_ticket()));
        Ok(())
    }
}
