//! The `geist-vk` command. docs/command.md describes it.

mod binary;
mod doctor;
mod host;
mod install;
mod known_answer;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use geist_vk::backend;
use geist_vk::caps::DeviceKind;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
usage: geist-vk devices                            list the devices that geist-vk will use
       geist-vk doctor [HOST_DIR]                  check the loader, the drivers, the results and a ggml host
       geist-vk install HOST_DIR [--library FILE]  make the ggml host in HOST_DIR use geist-vk
       geist-vk uninstall HOST_DIR                 put the host back as it was
       geist-vk --version";

#[derive(Debug, PartialEq, Eq)]
enum Command {
    Help,
    Version,
    Devices,
    Doctor(Option<PathBuf>),
    Install { host: PathBuf, library: Option<PathBuf> },
    Uninstall(PathBuf),
}

fn parse(arguments: impl IntoIterator<Item = OsString>) -> std::result::Result<Command, String> {
    let (mut arguments, mut words, mut library) = (arguments.into_iter(), Vec::new(), None);
    while let Some(argument) = arguments.next() {
        match argument.to_str() {
            Some("-h" | "--help") => return Ok(Command::Help),
            Some("-V" | "--version") => return Ok(Command::Version),
            Some("--library") => library = Some(arguments.next().ok_or("--library needs a file")?.into()),
            Some("--") => words.extend(arguments.by_ref().map(PathBuf::from)),
            Some(option) if option.starts_with('-') => return Err(format!("there is no option {option}")),
            _ => words.push(PathBuf::from(argument)),
        }
    }
    let (name, rest) = words.split_first().ok_or("a command is needed")?;
    match (&*name.to_string_lossy(), rest, library) {
        ("install", [host], library) => Ok(Command::Install { host: host.clone(), library }),
        ("uninstall", [host], None) => Ok(Command::Uninstall(host.clone())),
        ("doctor", [] | [_], None) => Ok(Command::Doctor(rest.first().cloned())),
        ("devices", [], None) => Ok(Command::Devices),
        ("help", ..) => Ok(Command::Help),
        (name @ ("install" | "uninstall"), [], _) => Err(format!("{name} needs the host's folder")),
        (name @ ("install" | "uninstall" | "doctor" | "devices"), ..) => Err(format!("too many arguments for {name}")),
        (name, ..) => Err(format!("there is no command {name}")),
    }
}

/// Says which file an error is about.
fn about(path: &Path) -> impl FnOnce(io::Error) -> String {
    move |error| match error.kind() {
        io::ErrorKind::PermissionDenied => format!("{}: {error}. Run this as the folder's owner", path.display()),
        _ => format!("{}: {error}", path.display()),
    }
}

fn devices(out: &mut dyn Write) -> Result<()> {
    for device in backend::devices()? {
        let (who, (free, total)) = (device.identity(), device.memory());
        let kind = match who.kind {
            DeviceKind::Discrete => "discrete GPU",
            DeviceKind::Integrated => "integrated GPU",
            DeviceKind::Cpu => "software driver",
            DeviceKind::Other => "other",
        };
        let features: Vec<_> = device.caps().features.iter().map(|feature| feature.name()).collect();
        writeln!(out, "Vulkan{}: {} ({kind})", device.index(), who.name)?;
        writeln!(out, "  driver:   {}, Vulkan {}.{}", who.driver, who.api_version.0, who.api_version.1)?;
        writeln!(out, "  index:    {}, for GGML_VK_VISIBLE_DEVICES", who.vulkan_index)?;
        if let Some(address) = &who.pci_address {
            writeln!(out, "  PCI:      {address}")?;
        }
        writeln!(out, "  memory:   {} MiB free of {} MiB", free >> 20, total >> 20)?;
        writeln!(out, "  features: {}", features.join(", "))?;
    }
    Ok(())
}

fn run(command: Command, out: &mut dyn Write) -> Result<()> {
    match command {
        Command::Help => Ok(writeln!(out, "{USAGE}")?),
        Command::Version => Ok(writeln!(out, "geist-vk {}", env!("CARGO_PKG_VERSION"))?),
        Command::Devices => devices(out),
        Command::Doctor(host) => doctor::run(host.as_deref(), out),
        Command::Install { host, library } => install::install(&host, library, out),
        Command::Uninstall(host) => install::uninstall(&host, out),
    }
}

fn main() -> ExitCode {
    geist_vk::logging::init();
    let (message, code) = match parse(std::env::args_os().skip(1)) {
        Err(mistake) => (format!("{mistake}\n{USAGE}"), 2),
        Ok(command) => match run(command, &mut io::stdout()) {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) => (error.to_string(), 1),
        },
    };
    geist_vk::logging::print(&message);
    ExitCode::from(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> std::result::Result<Command, String> {
        parse(line.split_whitespace().map(OsString::from))
    }

    #[test]
    fn options_may_come_anywhere() {
        let install = Ok(Command::Install { host: "-h".into(), library: Some("a.so".into()) });
        assert_eq!(parsed("--library a.so install -- -h"), install);
        assert_eq!(parsed("install --help"), Ok(Command::Help));
    }

    #[test]
    fn mistakes_are_named() {
        for (line, word) in [("", "needed"), ("instal x", "instal"), ("install", "folder"), ("doctor a b", "too many")]
        {
            assert!(parsed(line).unwrap_err().contains(word), "{line}");
        }
    }
}
