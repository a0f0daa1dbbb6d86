//! Counts work that leaves the fast path without the user asking. The counts are the process's.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::{config, logging};

/// Reasons name shapes, so there could be any number; later ones are counted together.
const MAX_REASONS: usize = 256;
const OTHER_REASONS: &str = "other reasons";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site {
    /// An op was declined, and so runs on the CPU.
    Op,
    /// A weight was declined, and so stays in host memory.
    Weight,
    /// A buffer went to system memory for lack of video memory.
    SystemMemory,
    /// Pinned memory was refused, so transfers go through staging.
    PinnedMemory,
    /// A plain kernel stands in for a tuned one that failed.
    PlainKernel,
    /// A copy between devices went through the host.
    HostCopy,
}

impl Site {
    pub const ALL: [Self; 6] =
        [Self::Op, Self::Weight, Self::SystemMemory, Self::PinnedMemory, Self::PlainKernel, Self::HostCopy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Op => "op",
            Self::Weight => "weight",
            Self::SystemMemory => "system-memory",
            Self::PinnedMemory => "pinned-memory",
            Self::PlainKernel => "plain-kernel",
            Self::HostCopy => "host-copy",
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    count: u64,
    bytes: u64,
}

static TALLIES: Mutex<BTreeMap<(Site, String), Tally>> = Mutex::new(BTreeMap::new());

/// Counts a fallback, and warns the first time. Under strict mode it is an error, and the caller must not fall back.
pub fn note(site: Site, reason: &str, bytes: u64, strict: bool) -> Result<()> {
    let mut tallies = TALLIES.lock();
    let mut key = (site, reason.to_owned());
    if tallies.len() >= MAX_REASONS && !tallies.contains_key(&key) {
        key.1 = OTHER_REASONS.to_owned();
    }
    let tally = tallies.entry(key).or_default();
    tally.count += 1;
    tally.bytes = tally.bytes.saturating_add(bytes);
    let is_first = tally.count == 1;
    drop(tallies);

    if strict {
        return Err(Error::Fallback(format!("strict mode refuses fallback '{}': {reason}", site.name())));
    }
    if is_first {
        log::warn!("fallback '{}': {reason}", site.name());
    }
    Ok(())
}

pub fn count(site: Site) -> u64 {
    TALLIES.lock().iter().filter(|(key, _)| key.0 == site).map(|(_, tally)| tally.count).sum()
}

/// Prints the counts, if `GEIST_VK_VERBOSE` asks for them.
pub fn report() {
    if !config::get().verbose {
        return;
    }
    let tallies = TALLIES.lock().clone();
    if tallies.is_empty() {
        logging::print("no fallbacks");
    }
    for site in Site::ALL {
        let reasons: Vec<_> = tallies.iter().filter(|(key, _)| key.0 == site).collect();
        let (count, bytes) =
            reasons.iter().fold((0, 0.0), |sum, (_, tally)| (sum.0 + tally.count, sum.1 + tally.bytes as f64));
        if count > 0 {
            logging::print(&format!(
                "fallback '{}': {count} in all, {:.1} MiB",
                site.name(),
                bytes / f64::from(1 << 20)
            ));
        }
        for ((_, reason), tally) in reasons {
            logging::print(&format!("  {} x {reason}", tally.count));
        }
    }
}
