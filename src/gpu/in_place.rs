//! Transfers that are plain copies: the memory is mapped, and no queued work uses it.

use std::ops::Range;
use std::sync::Arc;

use super::transfer::copy_in_parts;
use super::{Allocation, Queue};
use crate::error::Result;
use crate::feature::Feature;
use crate::narrow;

impl Queue {
    /// Where the host may use `range` now. None if it must go through the queue.
    fn free_bytes(&self, of: &Arc<Allocation>, range: Range<u64>) -> Result<Option<*mut [u8]>> {
        let Some(start) = of.mapped().filter(|_| self.context.adapter.caps.has(Feature::UnifiedMemory)) else {
            return Ok(None);
        };
        let is_free = !self.is_using(of);
        self.context.latch.check()?;
        let (offset, end) = (narrow::to_usize("an offset", range.start)?, narrow::to_usize("an offset", range.end)?);
        Ok(is_free.then(|| std::ptr::slice_from_raw_parts_mut(start.as_ptr().wrapping_add(offset), end - offset)))
    }

    /// False if it has done nothing.
    pub fn write_in_place(&self, to: &Arc<Allocation>, offset: u64, data: &[u8]) -> Result<bool> {
        let bytes = self.free_bytes(to, narrow::range_within(offset, data.len() as u64, to.size())?)?;
        let span = |bytes: *const [u8]| bytes.addr() as u64..(bytes.addr() + bytes.len()) as u64;
        let Some(bytes) = bytes.filter(|&bytes| !narrow::overlap(&span(bytes), &span(data))) else { return Ok(false) };
        // SAFETY: they are mapped and apart from `data`, and no queued work uses them. Callers order their own uses.
        copy_in_parts(unsafe { &mut *bytes }, data);
        Ok(true)
    }

    /// False if it has done nothing.
    pub fn fill_in_place(&self, to: &Arc<Allocation>, offset: u64, len: u64, byte: u8) -> Result<bool> {
        let Some(bytes) = self.free_bytes(to, narrow::range_within(offset, len, to.size())?)? else { return Ok(false) };
        // SAFETY: they are mapped, and no queued work uses them. Callers order their own uses.
        unsafe { bytes.cast::<u8>().write_bytes(byte, bytes.len()) };
        Ok(true)
    }

    /// Waits for all earlier work, and reads. False if it has read nothing.
    pub fn read_in_place(&self, from: &Arc<Allocation>, offset: u64, data: &mut [u8]) -> Result<bool> {
        let range = narrow::range_within(offset, data.len() as u64, from.size())?;
        if from.mapped().is_none() || !from.is_cached || !self.context.adapter.caps.has(Feature::UnifiedMemory) {
            return Ok(false);
        }
        self.wait(self.flush()?)?;
        let Some(bytes) = self.free_bytes(from, range)? else { return Ok(false) };
        // SAFETY: they are mapped, no queued work uses them, and `data` is as long.
        unsafe { data.as_mut_ptr().copy_from(bytes.cast::<u8>(), data.len()) };
        Ok(true)
    }
}
