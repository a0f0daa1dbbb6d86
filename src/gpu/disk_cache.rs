//! Small files under the user's cache folder. A missing, read-only or damaged cache only costs time.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::config;

const CHECKSUM_BYTES: usize = size_of::<u128>();

fn path(key: u128) -> Option<PathBuf> {
    Some(config::get().cache_dir.as_ref()?.join("kernels").join(format!("{key:032x}")))
}

/// Seeded by the key, so that a whole file under the wrong name fails too.
fn checksum(key: u128, contents: &[u8]) -> [u8; CHECKSUM_BYTES] {
    xxh3_128_with_seed(contents, (key >> 64).try_into().unwrap_or(0)).to_le_bytes()
}

pub fn load(key: u128) -> Option<Vec<u8>> {
    let mut file = fs::read(path(key)?).ok()?;
    let stored = file.split_off(file.len().checked_sub(CHECKSUM_BYTES)?);
    (stored == checksum(key, &file)).then_some(file)
}

/// Writes beside the file and renames, so that another process sees all of it or none.
pub fn store(key: u128, contents: &[u8]) {
    static WRITES: AtomicU64 = AtomicU64::new(0);
    let Some(path) = path(key) else { return };
    let partial = path.with_extension(format!("{}-{}", std::process::id(), WRITES.fetch_add(1, Ordering::Relaxed)));
    let written = path
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(&partial, [contents, &checksum(key, contents)].concat()))
        .and_then(|()| fs::rename(&partial, &path));
    if let Err(cause) = written {
        log::debug!("{} was not written: {cause}", path.display());
        // There may be nothing to remove.
        let _ = fs::remove_file(&partial);
    }
}
