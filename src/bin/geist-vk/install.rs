//! Puts the library into a host, and takes it out again.
//!
//! No file is ever written to or deleted unless it is a copy of geist-vk: a host's own file is only renamed. That also
//! spares running programs, and package caches that share the file by a hard link.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::binary::Binary;
use crate::host::{self, Host, Route, VULKAN_PREFIX, entries, file_name};
use crate::{Result, about};

/// Where replaced files wait. In a folder of their own, neither ldconfig nor ggml's search sees them.
const ORIGINALS: &str = "geist-vk-originals";

/// Whether the name is taken, if only by a dangling link.
fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub fn is_ours(path: &Path) -> bool {
    Binary::read(path).is_some_and(|binary| binary.is_ours())
}

fn original_of(path: &Path) -> PathBuf {
    path.with_file_name(ORIGINALS).join(file_name(path))
}

/// The library that was built or installed with this command.
pub fn own_library() -> Result<PathBuf> {
    let command = std::env::current_exe()?;
    let beside = command.parent().unwrap_or(&command);
    let folders = [beside.to_owned()].into_iter().chain(host::library_folders(beside.parent().unwrap_or(beside)));
    let mut files = folders.flat_map(|folder| ["libgeist_vk.so", "libgeist_vk.so.0"].map(|name| folder.join(name)));
    let missing = || format!("libgeist_vk.so is not near {}: name it with --library", command.display()).into();
    files.find(|path| path.is_file()).ok_or_else(missing)
}

/// Moves the host's file out of the way. An original from before the host was updated gets a number.
fn set_aside(path: &Path) -> Result<PathBuf> {
    let (folder, original) = (path.with_file_name(ORIGINALS), original_of(path));
    fs::create_dir_all(&folder).map_err(about(&folder))?;
    if is_taken(&original) {
        let mut numbered = (1..=u32::MAX).map(|number| folder.join(format!("{}~{number}", file_name(path))));
        let free = numbered.find(|older| !is_taken(older)).ok_or("there are too many originals")?;
        fs::rename(&original, free).map_err(about(&original))?;
    }
    fs::rename(path, &original).map_err(about(path))?;
    Ok(original)
}

/// Copies `library` to `target`, and returns where the file that was there has gone.
fn place(library: &Path, target: &Path, staged: &Path) -> Result<Option<PathBuf>> {
    fs::copy(library, staged).and_then(|_| File::open(staged)?.sync_all()).map_err(about(target))?;
    let original = (is_taken(target) && !is_ours(target)).then(|| set_aside(target)).transpose()?;
    if let Err(error) = fs::rename(staged, target) {
        if let Some(original) = &original {
            fs::rename(original, target).map_err(about(original))?;
        }
        return Err(about(target)(error).into());
    }
    Ok(original)
}

pub fn explicit_cure(library: &Path) -> String {
    format!("have the application call ggml_backend_load(\"{}\") before it loads a model", library.display())
}

pub fn install(given: &Path, library: Option<PathBuf>, out: &mut dyn Write) -> Result<()> {
    let host = Host::inspect(given)?;
    host.check_version()?;
    let library = library.map_or_else(own_library, Ok)?;
    let library = library.canonicalize().map_err(about(&library))?;
    let ours = Binary::read(&library).filter(Binary::is_ours);
    if ours.ok_or_else(|| format!("{} is not libgeist_vk.so", library.display()))?.machine != host.base.machine {
        return Err(format!("{} and the host are built for different processors", library.display()).into());
    }
    let (target, why) = match &host.route {
        Route::Replace(target) => (target, "replace, because the host links to its Vulkan backend"),
        Route::SideBySide(target) => (target, "side by side, because the host searches for backends"),
        Route::Explicit => {
            let cure = explicit_cure(&library);
            return Err(format!("this host neither links to a Vulkan backend nor searches for one: {cure}").into());
        }
    };

    let verb = if is_ours(target) { "Updated" } else { "Added" };
    // The copy takes its name only when it is whole.
    let staged = target.with_file_name(format!(".geist-vk-{}.part", std::process::id()));
    let original = place(&library, target, &staged).inspect_err(|_| drop(fs::remove_file(&staged)))?;

    writeln!(out, "Host: {}\nRoute: {why}", host.describe())?;
    if let Some(original) = original {
        writeln!(out, "Moved the host's own file to {}", original.display())?;
    }
    writeln!(out, "{verb} {}, a copy of {}", target.display(), library.display())?;
    if !host.is_known() {
        writeln!(out, "This ggml has not been tested: geist-vk will check it when it is loaded")?;
    }
    Ok(writeln!(out, "To undo this: geist-vk uninstall {}", given.display())?)
}

/// Undoes what `install` did in one folder, and adds a line for each file to `report`.
fn clear(folder: &Path, report: &mut Vec<String>) -> Result<()> {
    let originals = folder.join(ORIGINALS);
    for original in entries(&originals) {
        let path = folder.join(file_name(&original));
        if file_name(&original).contains('~') || is_taken(&path) && !is_ours(&path) {
            report.push(format!("Left {}: the host has been updated since, so you may delete it", original.display()));
        } else {
            fs::rename(&original, &path).map_err(about(&path))?;
            report.push(format!("Restored {}", path.display()));
        }
    }
    // It stays if anything is left in it.
    let _ = fs::remove_dir(&originals);

    let copies = entries(folder).into_iter().filter(|path| file_name(path).starts_with(VULKAN_PREFIX) && is_ours(path));
    let (added, linked): (Vec<_>, Vec<_>) =
        copies.partition(|path| file_name(path)[VULKAN_PREFIX.len()..].starts_with('-'));
    for path in added {
        fs::remove_file(&path).map_err(about(&path))?;
        report.push(format!("Removed {}", path.display()));
    }
    match linked.first() {
        Some(path) => Err(format!(
            "{} is geist-vk, but there is no original to put back and the host may need the file: reinstall the host",
            path.display()
        )
        .into()),
        None => Ok(()),
    }
}

pub fn uninstall(given: &Path, out: &mut dyn Write) -> Result<()> {
    let mut report = Vec::new();
    let outcome = host::folders(given)?.iter().try_for_each(|folder| clear(folder, &mut report));
    if report.is_empty() && outcome.is_ok() {
        report.push(format!("geist-vk is not installed in {}", given.display()));
    }
    for line in report {
        writeln!(out, "{line}")?;
    }
    outcome
}
