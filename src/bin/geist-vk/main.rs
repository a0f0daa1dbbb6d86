//! The `geist-vk` command. docs/command.md describes it.

mod bench;
mod binary;
mod cache;
mod devices;
mod doctor;
mod host;
mod install;
mod originals;
mod paths;
mod run;
mod selftest;
mod system;
mod trial;
mod tune;
mod uninstall;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use geist_vk::logging;

use crate::host::Host;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The status that clap gives for a mistake in the arguments.
const MISTAKE: u8 = 2;

/// Try, measure and install geist-vk, a Vulkan backend for llama.cpp, Ollama and other ggml programs
#[derive(Parser)]
#[command(version, propagate_version = true)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The library for run, bench and install, in place of the one that came with this command
    #[arg(long, value_name = "FILE", global = true)]
    library: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a program on geist-vk, with no file changed
    Run {
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
        line: Vec<OsString>,
    },
    /// Measure a model on geist-vk and on the host's own backend
    Bench {
        host_dir: PathBuf,
        /// A GGUF file, or the name of one of Ollama's models
        model: PathBuf,
    },
    /// Make the host in a folder use geist-vk
    Install {
        /// Without it, the hosts in the usual places are listed
        host_dir: Option<PathBuf>,
        /// Only say what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// Put a host back as it was
    Uninstall {
        /// Without it, the hosts in the usual places are listed
        host_dir: Option<PathBuf>,
        /// Only say what would change
        #[arg(long)]
        dry_run: bool,
    },
    /// List the devices that geist-vk will use
    Devices {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check the loader, the drivers and a host
    Doctor {
        /// Without it, the hosts in the usual places are listed
        host_dir: Option<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check this machine's GPU and driver against answers worked out on the CPU
    Selftest {
        /// Run only the checks that have this in their names
        #[arg(default_value = "", hide_default_value = true)]
        name: String,
    },
    /// Find the tiles that are fastest on this machine's GPU, and keep them in the kernel cache
    Tune {
        /// Race only the choices that have this in their names
        #[arg(default_value = "", hide_default_value = true)]
        name: String,
    },
    /// Show or clear the kernel cache
    Cache {
        #[arg(value_enum, default_value_t)]
        action: cache::Action,
    },
    /// The process in which `install` has the library measure a ggml
    #[command(hide = true)]
    Trial { base: PathBuf, ours: PathBuf },
    /// The process in which `bench` runs one backend
    #[command(hide = true)]
    Measure { job: String },
}

fn ask_for_host(out: &mut dyn Write) -> Result<ExitCode> {
    let hosts = Host::in_usual_places();
    hosts.iter().try_for_each(|host| writeln!(out, "{}", host.summary()))?;
    logging::print(match hosts.is_empty() {
        true => "nothing was changed: name the host's folder. There is none in the usual places",
        false => "nothing was changed: name the host's folder, such as one of those above",
    });
    Ok(MISTAKE.into())
}

fn execute(Arguments { command, library }: Arguments, out: &mut dyn Write) -> Result<ExitCode> {
    let library = library.as_deref();
    match command {
        Command::Run { line } => return run::run(&line[0], &line[1..], library),
        Command::Bench { host_dir, model } => bench::run(&host_dir, &model, library, out),
        Command::Install { host_dir: Some(host), dry_run } => install::run(&host, library, dry_run, out),
        Command::Uninstall { host_dir: Some(host), dry_run } => uninstall::run(&host, dry_run, out),
        Command::Install { .. } | Command::Uninstall { .. } => return ask_for_host(out),
        Command::Devices { json } => devices::run(json, out),
        Command::Doctor { host_dir, json } => doctor::run(host_dir.as_deref(), json, out),
        Command::Selftest { name } => selftest::run(&name, out),
        Command::Tune { name } => tune::run(&name, out),
        Command::Cache { action } => cache::run(action, out),
        Command::Trial { base, ours } => trial::measure(&base, &ours),
        Command::Measure { job } => bench::measure(&job),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    logging::init();
    execute(Arguments::parse(), &mut io::stdout()).unwrap_or_else(|error| {
        error.to_string().lines().for_each(logging::print);
        ExitCode::FAILURE
    })
}
