//! The layer's settings, and what it has seen. It serves one driver, so one table of next functions will do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex, MutexGuard};

#[derive(Default)]
pub struct State {
    next: BTreeMap<String, usize>,
    figures: BTreeMap<String, usize>,
    pub devices: crate::loss::Devices,
    /// The thread that made the instance.
    pub caller: Option<std::thread::ThreadId>,
    /// The shader modules and pipelines of tuned kernels, and the command buffers that have one bound.
    pub tuned: BTreeSet<usize>,
    /// The heap and size of each allocation.
    pub allocations: BTreeMap<usize, (usize, usize)>,
    /// The buffers that are not of a size that the device keeps for itself.
    pub own_buffers: BTreeSet<usize>,
    /// The driver's own memory types for video and for system memory.
    pub real_types: [u32; 2],
}

impl State {
    pub fn figure(&mut self, name: &str) -> &mut usize {
        self.figures.entry(name.into()).or_default()
    }
}

pub fn lock() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock().unwrap()
}

pub fn next(name: &str) -> usize {
    lock().next[name]
}

pub fn set_next(name: &str, function: usize) {
    lock().next.insert(name.into(), function);
}

pub fn setting(name: &str) -> Option<&'static str> {
    static SETTINGS: LazyLock<String> = LazyLock::new(|| std::env::var("GEIST_VK_TEST_LAYER").unwrap_or_default());
    SETTINGS.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

pub fn number<T: std::str::FromStr>(name: &str) -> Option<T> {
    setting(name).map(|text| text.parse().ok().expect("a number"))
}
