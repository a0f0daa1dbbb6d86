//! Reads of tensors. The host has no way to hear that one failed, so a failed read must not look like a result.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::host;
use crate::backend::Buffer;
use crate::config;
use crate::error::{Error, Result};

/// NaN in every float type, and -1 in every integer.
const POISON: u8 = 0xFF;

/// # Safety
/// `data` has room for `len` bytes.
pub unsafe fn poison(data: *mut u8, len: usize, cause: &Error) {
    if len > 0 {
        // SAFETY: the caller's promise.
        unsafe { data.write_bytes(POISON, len) };
    }
    if config::get().strict {
        host::get().abort(cause);
    }
}

struct Read {
    number: u64,
    /// Keeps the memory alive, should the host free it before it waits.
    target: Buffer,
    offset: usize,
    len: usize,
}

/// The reads into pinned memory that a backend has started, and that the host has not waited for.
#[derive(Default)]
pub struct Pending(Mutex<(u64, VecDeque<Read>)>);

impl Pending {
    /// Adds a read into bytes that lie inside the pinned buffer `target`.
    pub fn add(&self, target: Buffer, offset: usize, len: usize) {
        let (started, reads) = &mut *self.0.lock();
        reads.push_back(Read { number: *started, target, offset, len });
        *started += 1;
    }

    /// How many reads were ever started.
    pub fn started(&self) -> u64 {
        self.0.lock().0
    }

    /// Whether one of the first `count` reads has not been waited for.
    pub fn any_before(&self, count: u64) -> bool {
        self.0.lock().1.front().is_some_and(|read| read.number < count)
    }

    /// Ends the first `count` reads with the outcome of a wait for them.
    pub fn settle(&self, count: u64, outcome: &Result<()>) {
        while let Some(read) = self.take_before(count) {
            if let (Err(cause), Some(start)) = (outcome, read.target.host_pointer()) {
                // SAFETY: the bytes are inside the buffer, and the host leaves them alone until its wait returns.
                unsafe { poison(start.as_ptr().add(read.offset), read.len, cause) };
            }
        }
    }

    fn take_before(&self, count: u64) -> Option<Read> {
        let reads = &mut self.0.lock().1;
        if reads.front()?.number < count { reads.pop_front() } else { None }
    }
}
