//! Runs a program on geist-vk with no file changed, and says what geist-vk did in it.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{self, ExitCode};

use geist_vk::logging;
use geist_vk::usage::Usage;

use crate::binary::Binary;
use crate::host::{Host, OLD_OLLAMA, STATIC_CURE};
use crate::paths::{self, about};
use crate::{Result, system};

/// Why no process of `program` loaded the library.
fn why_not_loaded(program: &OsStr) -> String {
    let binary = which::which(program).ok().and_then(|path| Binary::read(&path));
    let has_ggml_text =
        |binary: &&Binary| binary.find_constant(|text| text.contains("GGML_ASSERT").then_some(())).is_some();
    let is_static = |binary: &&Binary| !binary.needed.iter().any(|name| name.contains("ggml"));
    match binary.as_ref().filter(is_static).filter(has_ggml_text) {
        Some(binary) if Host::all_at(&binary.path).is_ok_and(|hosts| hosts.iter().any(is_old_ollama)) => {
            OLD_OLLAMA.into()
        }
        Some(_) => format!("the program has no shared ggml. {STATIC_CURE}"),
        None => format!(
            "no shared ggml looked for a device. The program loaded no model, left the work to a server that was \
             already running, or has ggml built in: `geist-vk doctor HOST_DIR` examines it{}",
            system::RUN_LIMIT
        ),
    }
}

fn is_old_ollama(host: &Host) -> bool {
    host.is_ollama() && host.registry.is_none()
}

pub fn why_no_graph(usage: Usage) -> String {
    let failure = usage.failure.map(|cause| format!("it failed: {cause}"));
    usage.refusal.or(usage.no_device).or(failure).unwrap_or_else(|| {
        "the program was offered a device, but gave it no work: it stopped first, or needs an option such as -ngl 99".into()
    })
}

pub fn fallbacks(usage: &Usage) -> String {
    let counts: Vec<_> = usage.fallbacks.iter().map(|(site, count)| format!("{count} {site}")).collect();
    if counts.is_empty() { "no fallbacks".into() } else { format!("fallbacks: {}", counts.join(", ")) }
}

fn summary(usage: &Usage) -> String {
    let graphs = if usage.graphs == 1 { "graph" } else { "graphs" };
    let failure = usage.failure.as_ref().map(|cause| format!("; but not all went well: {cause}")).unwrap_or_default();
    format!("{} {graphs} ran on geist-vk, {}{failure}", usage.graphs, fallbacks(usage))
}

/// The program's own status, unless that would hide that geist-vk did no work, or failed at it.
pub fn run(program: &OsStr, arguments: &[OsString], library: Option<&Path>) -> Result<ExitCode> {
    let (library, records) = (paths::library(library)?, tempfile::tempdir()?);
    let mut command = system::command(program);
    command.args(arguments).env("GEIST_VK_USAGE_DIR", records.path()).env_remove("GEIST_VK_OFF");
    let status = system::run_with(&mut command, &library).map_err(about(program.as_ref()))?;

    let (line, is_good) = match Usage::total(records.path()) {
        Some(usage) if usage.graphs > 0 => (summary(&usage), usage.failure.is_none()),
        usage => {
            let why = usage.map_or_else(|| why_not_loaded(command.get_program()), why_no_graph);
            let ending = if status == 0 { String::new() } else { format!(" (the program ended with status {status})") };
            (format!("no graph ran on geist-vk{ending}: {why}"), false)
        }
    };
    logging::print(&line);
    drop(records);
    match u8::try_from(status) {
        Ok(0) if !is_good => Ok(ExitCode::FAILURE),
        Ok(status) => Ok(status.into()),
        // Windows has statuses of 32 bits, which an `ExitCode` cannot hold.
        Err(_) => process::exit(status),
    }
}
