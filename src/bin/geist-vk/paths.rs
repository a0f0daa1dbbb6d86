//! Small questions about files, and where our own library is.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::{Result, system};

/// Says which file an error is about.
pub fn about(path: &Path) -> impl FnOnce(io::Error) -> String {
    move |error| match system::advice(&error) {
        Some(advice) => format!("{}: {error}. {advice}", path.display()),
        None => format!("{}: {error}", path.display()),
    }
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// The absolute path without links, in the form that people write.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let path = system::meant(path);
    Ok(dunce::canonicalize(&path).map_err(about(&path))?)
}

/// Whether the name is taken, if only by a dangling link.
pub fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub fn have_same_bytes(a: &Path, b: &Path) -> bool {
    a.is_file() && b.is_file() && matches!((fs::read(a), fs::read(b)), (Ok(a), Ok(b)) if a == b)
}

/// The entries of a folder in order, or none if it cannot be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let paths: BTreeSet<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.into_iter().collect()
}

/// The entry that `path` leads to without leaving its folder, which all the folder's names for a library share.
pub fn last_link_in_folder(mut path: PathBuf) -> PathBuf {
    const MOST_LINKS: usize = 40;
    for _ in 0..MOST_LINKS {
        match fs::read_link(&path).map(|target| path.with_file_name(target)) {
            Ok(target) if target.parent() == path.parent() => path = target,
            _ => break,
        }
    }
    path
}

/// The library that the user named, or else the one that was built or installed with this command.
pub fn library(named: Option<&Path>) -> Result<PathBuf> {
    let path = resolve(&named.map_or_else(library_near_command, |path| Ok(path.to_owned()))?)?;
    if !crate::binary::is_ours(&path) {
        return Err(format!("{} is not {}", path.display(), system::LIBRARY_NAMES[0]).into());
    }
    Ok(path)
}

fn library_near_command() -> Result<PathBuf> {
    let command = std::env::current_exe()?;
    let (beside, prefix) = (folder_of(&command), folder_of(folder_of(&command)));
    let multiarch = entries(&prefix.join("lib")).into_iter().filter(|path| file_name(path).contains("-linux-"));
    let folders = [beside.to_owned(), prefix.join("lib"), prefix.join("lib64")].into_iter().chain(multiarch);
    let mut files = folders.flat_map(|folder| system::LIBRARY_NAMES.iter().map(move |name| folder.join(name)));
    let missing = || format!("{} is not near {}: name it with --library", system::LIBRARY_NAMES[0], command.display());
    Ok(files.find(|path| path.is_file()).ok_or_else(missing)?)
}
