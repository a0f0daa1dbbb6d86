//! Changes a host's folder so that nothing of the host's is lost, and a command may be stopped at any point.
//!
//! No file is written to: a new one takes its name, once it is whole and the host's own is safe in [`FOLDER`]. That
//! also spares running programs, and package caches that share the file by a hard link.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

use crate::paths::{about, entries, file_name, folder_of, have_same_bytes, is_taken};
use crate::{Result, binary, system};

/// Where replaced files wait. In a folder of their own, neither ldconfig nor ggml's search sees them.
pub const FOLDER: &str = "geist-vk-originals";

/// What a file that is not yet whole is called.
pub const PART: (&str, &str) = (".geist-vk-", ".part");

/// Whether `install` wrote this file.
pub fn is_from_us(path: &Path) -> bool {
    binary::is_ours(path) || system::is_hooked(path)
}

pub fn is_part(path: &Path) -> bool {
    file_name(path).strip_prefix(PART.0).is_some_and(|rest| rest.ends_with(PART.1))
}

pub fn original_of(path: &Path) -> PathBuf {
    path.with_file_name(FOLDER).join(path.file_name().unwrap_or_default())
}

/// The host's own file of this name, wherever it is now.
pub fn hosts_own(path: &Path) -> PathBuf {
    if is_from_us(path) { original_of(path) } else { path.to_owned() }
}

/// The names under which originals from before the host was updated are kept, oldest first.
pub fn older_originals(path: &Path) -> impl Iterator<Item = PathBuf> {
    let (folder, name) = (path.with_file_name(FOLDER), file_name(path));
    (1..=u32::MAX).map(move |number| folder.join(format!("{name}~{number}")))
}

/// The sole right to change a folder, against other commands.
pub struct Changes {
    _lock: system::FolderLock,
}

impl Changes {
    /// Also removes what a command that was killed left half done.
    pub fn begin(folder: &Path) -> Result<Self> {
        let lock = system::FolderLock::take(folder).map_err(about(folder))?;
        for part in entries(folder).into_iter().filter(|path| is_part(path)) {
            system::remove(&part).map_err(about(&part))?;
        }
        Ok(Self { _lock: lock })
    }

    /// Makes `bytes` the content of `target`, with the permissions and the age of `like`, so that a build tool sees
    /// no change. Gives where the host's own file has gone, if there was one.
    pub fn put(&self, target: &Path, bytes: &[u8], like: &Path) -> Result<Option<PathBuf>> {
        let staged = stage(folder_of(target), bytes, like).map_err(about(target))?;
        let is_hosts = is_taken(target) && !is_from_us(target) && file_name(target) != system::HOOK_NAME;
        let original = is_hosts.then(|| keep(target)).transpose()?;
        system::replace(&staged, target).map_err(about(target))?;
        Ok(original)
    }
}

fn stage(folder: &Path, bytes: &[u8], like: &Path) -> io::Result<tempfile::TempPath> {
    let (like, mut staged) =
        (like.metadata()?, tempfile::Builder::new().prefix(PART.0).suffix(PART.1).tempfile_in(folder)?);
    let file: &mut File = staged.as_file_mut();
    file.write_all(bytes)?;
    file.set_modified(like.modified()?)?;
    file.set_permissions(like.permissions())?;
    file.sync_all()?;
    Ok(staged.into_temp_path())
}

/// Gives the host's file a second name among the originals, so that its first is never without a file.
fn keep(path: &Path) -> Result<PathBuf> {
    let original = original_of(path);
    fs::create_dir_all(folder_of(&original)).map_err(about(folder_of(&original)))?;
    if is_duplicate(&original, path) {
        return Ok(original);
    }
    if is_taken(&original) {
        let free = older_originals(path).find(|older| !is_taken(older)).ok_or("there are too many originals")?;
        fs::rename(&original, free).map_err(about(&original))?;
    }
    // Some file systems have no hard links.
    let copy = |_| fs::rename(stage(folder_of(path), &fs::read(path)?, path)?, &original);
    fs::hard_link(path, &original).or_else(copy).map_err(about(&original))?;
    Ok(original)
}

/// Whether an original is the same as the file that the host has now.
pub fn is_duplicate(original: &Path, path: &Path) -> bool {
    match (fs::read_link(original), fs::read_link(path)) {
        (Ok(a), Ok(b)) => a == b,
        _ => have_same_bytes(original, path),
    }
}
