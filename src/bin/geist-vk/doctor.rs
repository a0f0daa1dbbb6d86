//! Checks each thing that geist-vk depends on, and says how to cure what is wrong.

use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use geist_vk::backend::{self, Adapter, Device};
use geist_vk::caps::DeviceKind;
use geist_vk::config;
use geist_vk::error::Error;

use crate::host::{Host, Route};
use crate::{Result, install, known_answer};

struct Report<'a> {
    out: &'a mut dyn Write,
    problems: usize,
}

impl Report<'_> {
    fn heading(&mut self, text: impl Display) -> Result<()> {
        Ok(writeln!(self.out, "{text}")?)
    }

    fn line(&mut self, mark: &str, text: impl Display) -> Result<()> {
        Ok(writeln!(self.out, "  {mark:<8} {text}")?)
    }

    /// `text` gives the cause, and after it the cure.
    fn problem(&mut self, text: impl Display) -> Result<()> {
        self.problems += 1;
        self.line("PROBLEM", text)
    }

    fn adapter(&mut self, adapter: &Adapter, offered: Option<&Device>) -> Result<()> {
        let who = &adapter.identity;
        let index = who.vulkan_index;
        let name =
            format!("index {index}: {}; {}; Vulkan {}.{}", who.name, who.driver, who.api_version.0, who.api_version.1);
        let why = match (offered, &adapter.rejected) {
            (Some(device), _) => return self.line("ok", format!("{name}; offered as Vulkan{}", device.index())),
            (None, Some(reason)) => format!("rejected: {reason}. A newer driver may cure that"),
            (None, None) if config::get().visible_devices.is_some() => {
                format!("left out by GGML_VK_VISIBLE_DEVICES: add {index} to use it")
            }
            (None, None) if who.kind == DeviceKind::Cpu => {
                format!("hidden, as a software driver: set GGML_VK_VISIBLE_DEVICES={index} to use it")
            }
            (None, None) => {
                format!("hidden, as a second driver of one GPU: set GGML_VK_VISIBLE_DEVICES={index} to use it")
            }
        };
        self.line("note", name)?;
        self.line("", why)
    }

    fn vulkan(&mut self) -> Result<()> {
        self.heading("Loader and drivers")?;
        let survey = match backend::survey() {
            Ok(survey) => survey,
            Err(error) => return self.problem(error),
        };
        self.line("ok", format!("Vulkan loader {}.{}", survey.loader_version.0, survey.loader_version.1))?;
        if !survey.layers.is_empty() {
            self.line("note", format!("installed layers: {}", survey.layers.join(", ")))?;
        }
        let devices = backend::devices();
        for adapter in &survey.adapters {
            let mut all = devices.iter().copied().flatten();
            let offered = all.find(|device| device.identity().vulkan_index == adapter.identity.vulkan_index);
            self.adapter(adapter, offered.map(|device| &**device))?;
        }
        match devices {
            Ok(devices) => {
                self.heading("Known-answer test")?;
                devices.iter().try_for_each(|device| self.results(device.index(), known_answer::check(device)))
            }
            Err(error) => self.problem(error),
        }
    }

    fn results(&mut self, index: usize, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else { return self.line("ok", format!("Vulkan{index} gives the right results")) };
        self.problem(format!("Vulkan{index}: {error}"))?;
        let cure = match error.downcast_ref() {
            Some(Error::OutOfMemory(_)) => "Close the other programs that use this GPU",
            _ => {
                "Try again with GEIST_VK_DISABLE=tuned, and with VK_LOADER_LAYERS_DISABLE=~implicit~; update the driver"
            }
        };
        self.line("", cure)
    }

    fn host(&mut self, folder: &Path) -> Result<()> {
        self.heading(format!("Host in {}", folder.display()))?;
        let host = match Host::inspect(folder) {
            Ok(host) => host,
            Err(error) => return self.problem(error),
        };
        self.line("ok", host.describe())?;
        if let Err(error) = host.check_version() {
            return self.problem(error);
        }
        if !host.is_known() {
            self.line("note", "this ggml has not been tested: geist-vk will check it when it is loaded")?;
        }
        let library = install::own_library().ok();
        let (how, target) = match &host.route {
            Route::Replace(target) => ("it links to its Vulkan backend, which geist-vk can replace", target),
            Route::SideBySide(target) => ("it searches for backends, so geist-vk can go beside its own", target),
            Route::Explicit => {
                self.line("note", "it neither links to a Vulkan backend nor searches for one")?;
                return self.line("", install::explicit_cure(library.as_deref().unwrap_or("libgeist_vk.so".as_ref())));
            }
        };
        self.line("ok", how)?;
        let cure = format!("run `geist-vk install {}`", folder.display());
        if !install::is_ours(target) {
            return self.line("note", format!("geist-vk is not installed there: {cure}"));
        }
        self.line("ok", format!("geist-vk is installed, as {}", target.display()))?;
        if library.is_some_and(|library| std::fs::read(library).ok() != std::fs::read(target).ok()) {
            self.line("note", format!("that is another build than this one: {cure}"))?;
        }
        Ok(())
    }
}

pub fn run(host: Option<&Path>, out: &mut dyn Write) -> Result<()> {
    let mut report = Report { out, problems: 0 };
    report.heading(format!("geist-vk {}", env!("CARGO_PKG_VERSION")))?;
    // First, so that it is on the screen whatever a driver does.
    host.map(|folder| report.host(folder)).transpose()?;
    report.vulkan()?;
    match report.problems {
        0 => report.heading("No problems found"),
        1 => Err("1 problem found".into()),
        count => Err(format!("{count} problems found").into()),
    }
}
