//! Puts the library into the hosts at a place.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::binary::{Binary, is_ours};
use crate::host::{Host, Route};
use crate::originals::{self, Changes};
use crate::paths::{self, about, folder_of, is_taken};
use crate::{Result, system, trial};

/// A file to write.
struct Step {
    target: PathBuf,
    bytes: Vec<u8>,
    /// The file that it is made from.
    source: PathBuf,
    what: String,
}

/// In an order in which each step leaves a working host.
fn steps(route: &Route, library: &Path) -> Result<Vec<Step>> {
    let read = |path: &Path| fs::read(path).map_err(about(path));
    let step = |target, bytes, source: &Path, what| Step { target, bytes, source: source.to_owned(), what };
    let mut steps = vec![step(route.library(), read(library)?, library, format!("a copy of {}", library.display()))];
    if let Route::Hook(ggml) = route {
        steps.push(step(ggml.with_file_name(system::HOOK_NAME), system::HOOK.into(), library, "the hook".into()));
        if !system::is_hooked(ggml) {
            let hooked = system::hooked(read(ggml)?).map_err(|why| format!("{}: {why}", ggml.display()))?;
            steps.push(step(ggml.clone(), hooked, ggml, "a copy of the host's own that loads the hook".into()));
        }
    }
    Ok(steps)
}

fn take(step: &Step, changes: Option<&Changes>, out: &mut dyn Write) -> Result<()> {
    let Step { target, bytes, source, what } = step;
    let Some(changes) = changes else {
        if is_taken(target) && !originals::is_from_us(target) && *bytes != system::HOOK {
            writeln!(out, "Would keep the host's own file as {}", originals::original_of(target).display())?;
        }
        return Ok(writeln!(out, "Would write {}, {what}", target.display())?);
    };
    let verb = if is_ours(target) { "Updated" } else { "Wrote" };
    if let Some(original) = changes.put(target, bytes, source)? {
        writeln!(out, "Kept the host's own file as {}", original.display())?;
    }
    Ok(writeln!(out, "{verb} {}, {what}", target.display())?)
}

fn install_into(host: &Host, library: &Path, dry_run: bool, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "Host: {}", host.describe())?;
    let route = host.route()?;
    if Binary::read(library).is_none_or(|ours| ours.platform != host.base.platform) {
        return Err(format!("{} and the host are built for different systems or processors", library.display()).into());
    }
    let caveat = trial::run(host, library)?;
    writeln!(out, "Route: {}", route.describe())?;

    let changes = (!dry_run).then(|| Changes::begin(folder_of(&route.library()))).transpose()?;
    let mut added = Vec::new();
    for step in steps(&route, library)? {
        added.extend((!is_taken(&step.target)).then(|| step.target.clone()));
        take(&step, changes.as_ref(), out)
            .inspect_err(|_| added.iter().for_each(|path| drop(fs::remove_file(path))))?;
    }

    if let Some(caveat) = caveat {
        writeln!(out, "Warning: {caveat}")?;
    }
    if host.is_ollama() {
        writeln!(out, "Restart Ollama: `ollama serve` then logs a device whose description names geist-vk")?;
        if host.has_vendor_backend() {
            writeln!(
                out,
                "On a GPU that CUDA or ROCm drives, Ollama uses those unless OLLAMA_LLM_LIBRARY=vulkan is set"
            )?;
        }
    }
    Ok(())
}

pub fn run(given: &Path, library: Option<&Path>, dry_run: bool, out: &mut dyn Write) -> Result<()> {
    let (hosts, library) = (Host::all_at(given)?, paths::library(library)?);
    let mut failures = Vec::new();
    for host in &hosts {
        if let Err(error) = install_into(host, &library, dry_run, out) {
            failures.push(format!("not installed in {}: {error}", host.folder().display()));
        }
    }
    if !dry_run && failures.len() < hosts.len() {
        writeln!(out, "To undo this: geist-vk uninstall {}", system::quoted(given))?;
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
}
