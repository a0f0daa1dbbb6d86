//! Threads that last as long as the process. They work only while a caller waits for them, so none is busy at an
//! orderly exit, and the library is never unloaded under them.

use std::sync::OnceLock;

use parking_lot::Mutex;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::room;

pub(super) struct Workers {
    name: &'static str,
    most: usize,
    stack_bytes: usize,
    pool: OnceLock<ThreadPool>,
    starting: Mutex<()>,
}

impl Workers {
    /// One thread for each core, up to `most`. They start at first use.
    pub const fn new(name: &'static str, most: usize, stack_bytes: usize) -> Self {
        Self { name, most, stack_bytes, pool: OnceLock::new(), starting: Mutex::new(()) }
    }

    /// None if the threads cannot start now. The caller then does the work itself.
    pub fn get(&'static self) -> Option<&'static ThreadPool> {
        let _alone = self.starting.lock();
        if let Some(pool) = self.pool.get() {
            return Some(pool);
        }
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(self.most);
        // A thread that gets its stack and nothing more aborts as it starts.
        room::ensure("threads", 2 * threads * self.stack_bytes).ok()?;
        let builder = ThreadPoolBuilder::new().num_threads(threads).stack_size(self.stack_bytes);
        let pool = builder.thread_name(|_| self.name.into()).build().ok()?;
        Some(self.pool.get_or_init(|| pool))
    }
}
