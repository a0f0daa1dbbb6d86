//! Undoes `install`, by the traces that it leaves: the host itself may have changed or gone since.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, iter};

use crate::binary::is_ours;
use crate::host::search;
use crate::originals::{self, Changes, is_from_us};
use crate::paths::{about, entries, file_name, is_taken};
use crate::{Result, system};

enum Step {
    Restore { original: PathBuf, path: PathBuf },
    Remove(PathBuf),
    Leave(PathBuf),
}

/// What to do with the originals of `path`. The newest goes back, unless the host has a file of its own there again.
fn restore(path: PathBuf) -> Vec<Step> {
    let older = originals::older_originals(&path).take_while(|older| is_taken(older));
    let all = older.chain(iter::once(originals::original_of(&path)).filter(|original| is_taken(original)));
    // Installs that overlapped could take each other's copies for the host's, before they took turns.
    let (copies, mut own): (Vec<_>, Vec<_>) = all.partition(|original| is_from_us(original));
    let newest = (!is_taken(&path) || is_from_us(&path)).then(|| own.pop()).flatten();
    let current = newest.as_ref().unwrap_or(&path).clone();
    let spare =
        |file: PathBuf| if originals::is_duplicate(&file, &current) { Step::Remove(file) } else { Step::Leave(file) };
    let restored = newest.map(|original| Step::Restore { original, path });
    restored.into_iter().chain(own.into_iter().map(spare)).chain(copies.into_iter().map(Step::Remove)).collect()
}

fn is_backend_name(path: &Path) -> bool {
    file_name(path).contains("ggml-vulkan")
}

/// The host's files go back first, so that none is left in need of ours.
fn steps(folder: &Path) -> Vec<Step> {
    let plain_name = |path: &PathBuf| file_name(path).split('~').next().map(str::to_owned);
    let names: BTreeSet<_> = entries(&folder.join(originals::FOLDER)).iter().filter_map(plain_name).collect();
    let is_added = |path: &PathBuf| {
        let name = file_name(path);
        name == system::HOOK_NAME || name.contains("ggml-vulkan-") && !names.contains(&name) && is_ours(path)
    };
    let added = entries(folder).into_iter().filter(|path| is_added(path) || originals::is_part(path)).map(Step::Remove);
    names.iter().flat_map(|name| restore(folder.join(name))).chain(added).collect()
}

fn take(step: &Step, dry_run: bool) -> Result<String> {
    let (done, planned, path) = match step {
        Step::Restore { path, .. } => ("Restored", "Would restore", path),
        Step::Remove(path) => ("Removed", "Would remove", path),
        Step::Leave(path) => {
            return Ok(format!("Left {}: the host has been updated since, so you may delete it", path.display()));
        }
    };
    match step {
        _ if dry_run => Ok(()),
        Step::Restore { original, .. } => system::replace(original, path),
        _ => system::remove(path),
    }
    .map_err(about(path))?;
    Ok(format!("{} {}", if dry_run { planned } else { done }, path.display()))
}

/// Gives whether there was anything to undo.
fn clear(folder: &Path, dry_run: bool, out: &mut dyn Write) -> Result<bool> {
    let originals = folder.join(originals::FOLDER);
    let has_traces = originals.is_dir() || !steps(folder).is_empty();
    let _changes = (has_traces && !dry_run).then(|| Changes::begin(folder)).transpose()?;
    let steps = if has_traces { steps(folder) } else { Vec::new() };
    let lines: Result<Vec<_>> = steps.iter().map(|step| take(step, dry_run)).collect();
    if has_traces && !dry_run {
        // It stays if anything is left in it.
        _ = fs::remove_dir(originals);
    }
    lines?.iter().try_for_each(|line| writeln!(out, "{line}"))?;

    let is_settled = |path: &PathBuf| {
        steps.iter().any(|step| matches!(step, Step::Restore { path: file, .. } | Step::Remove(file) if file == path))
    };
    let mut copies =
        entries(folder).into_iter().filter(|path| is_backend_name(path) && !path.is_symlink() && is_ours(path));
    match copies.find(|path| !is_settled(path)) {
        Some(path) => Err(format!(
            "{} is geist-vk, but there is no original to put back and the host may need the file: reinstall the host",
            path.display()
        )
        .into()),
        None => Ok(has_traces),
    }
}

pub fn run(given: &Path, dry_run: bool, out: &mut dyn Write) -> Result<()> {
    // A failure in one folder is no reason to leave the others.
    let outcomes: Vec<_> = search::folders(given)?.iter().map(|folder| clear(folder, dry_run, out)).collect();
    if !outcomes.into_iter().collect::<Result<Vec<_>>>()?.contains(&true) {
        writeln!(out, "geist-vk is not installed in {}", given.display())?;
    }
    Ok(())
}
