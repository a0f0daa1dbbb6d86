//! Keeps this process's [`Usage`], and a copy of it where `GEIST_VK_USAGE_DIR` asks for one.

use std::fs::File;
use std::sync::LazyLock;

use parking_lot::Mutex;

use crate::backend::fallback::{self, Site};
use crate::error::{Error, Result};
use crate::usage::Usage;
use crate::{config, logging};

static USAGE: LazyLock<Mutex<Usage>> = LazyLock::new(Mutex::default);

static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
    // One process may hold two copies of the library, so its number is no name.
    let made = tempfile::NamedTempFile::new_in(config::get().usage_dir.as_ref()?).and_then(|file| Ok(file.keep()?.0));
    made.inspect_err(|error| log::warn!("GEIST_VK_USAGE_DIR: {error}")).ok()
});

/// Every change is written at once: hosts such as Ollama kill their servers.
pub fn update(change: impl FnOnce(&mut Usage)) {
    let mut usage = USAGE.lock();
    change(&mut usage);
    if let Some(file) = &*FILE {
        let counts = Site::ALL.into_iter().map(|site| (site.name(), fallback::count(site)));
        usage.fallbacks = counts.filter(|row| row.1 > 0).map(|(site, count)| (site.to_owned(), count)).collect();
        // A full disk is no reason to fail a graph.
        _ = usage.write(file);
    }
}

/// Counts a graph, and passes its outcome on.
pub fn graph(outcome: Result<()>) -> Result<()> {
    outcome.inspect(|()| update(|usage| usage.graphs += 1)).inspect_err(failure)
}

pub fn failure(error: &Error) {
    update(|usage| _ = usage.failure.get_or_insert_with(|| error.to_string()));
}

/// Completes the record, and prints what `GEIST_VK_VERBOSE` asks for.
pub fn at_exit() {
    // A thread that the exit stopped may hold the lock.
    let Some(graphs) = USAGE.try_lock().map(|usage| usage.graphs) else { return };
    update(|_| {});
    if !config::get().verbose {
        return;
    }
    logging::print(&format!("graphs computed: {graphs}"));
    // Having no fallbacks is no news from a library that did no work.
    if graphs > 0 || Site::ALL.into_iter().any(|site| fallback::count(site) > 0) {
        fallback::report();
    }
}
