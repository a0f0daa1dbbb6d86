//! Checks each thing that geist-vk depends on, and says how to cure what is wrong.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use geist_vk::backend::{self, Adapter, Device};
use geist_vk::caps::DeviceKind;
use geist_vk::config;
use geist_vk::error::Error;
use serde::Serialize;
use serde_json::{Value, json};

use crate::host::Host;
use crate::{Result, paths, selftest, system};

#[derive(Serialize)]
struct Finding {
    section: String,
    status: &'static str,
    text: String,
}

struct Report<'a> {
    /// Where each line goes as soon as it is known, since a driver may end the process.
    out: &'a mut dyn Write,
    section: String,
    findings: Vec<Finding>,
    hosts: Vec<Value>,
}

const PROBLEM: &str = "problem";

impl Report<'_> {
    fn heading(&mut self, text: impl Display) -> Result<()> {
        self.section = text.to_string();
        Ok(writeln!(self.out, "{text}")?)
    }

    /// Without a status, the text continues the line before.
    fn line(&mut self, status: &'static str, text: impl Display) -> Result<()> {
        match self.findings.last_mut().filter(|_| status.is_empty()) {
            Some(last) => last.text += &format!("\n{text}"),
            None => self.findings.push(Finding { section: self.section.clone(), status, text: text.to_string() }),
        }
        let mark = if status == PROBLEM { "PROBLEM" } else { status };
        Ok(writeln!(self.out, "  {mark:<8} {text}")?)
    }

    /// `text` gives the cause, and after it the cure.
    fn problem(&mut self, text: impl Display) -> Result<()> {
        self.line(PROBLEM, text)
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
        if let Some(notice) = survey.layer_notice() {
            self.line("note", notice)?;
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
                devices.iter().try_for_each(|device| self.results(device.index(), selftest::glance(device)))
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

    fn record(&mut self, host: &Host) {
        let route = host.route();
        self.hosts.push(json!({
            "folder": host.folder().to_string_lossy(),
            "ggml": host.version(),
            "installed": route.as_ref().is_ok_and(|route| route.is_installed()),
            "route": route.as_ref().ok(),
            "obstacle": route.as_ref().err(),
        }));
    }

    fn host(&mut self, host: &Host, given: &Path) -> Result<()> {
        self.record(host);
        self.line("ok", host.describe())?;
        let route = match host.route() {
            Ok(route) => route,
            Err(obstacle) => return self.problem(obstacle),
        };
        self.line("ok", format!("route: {}", route.describe()))?;
        let cure = format!("run `geist-vk install {}`", system::quoted(given));
        if !route.is_installed() {
            return self.line("note", format!("it uses geist-vk only under `geist-vk run`, until you {cure}"));
        }
        self.line("ok", format!("geist-vk is installed, as {}", route.library().display()))?;
        if paths::library(None).is_ok_and(|library| !paths::have_same_bytes(&library, &route.library())) {
            self.line("note", format!("that is another build than this one: {cure}"))?;
        }
        Ok(())
    }

    fn hosts(&mut self, given: Option<&Path>) -> Result<()> {
        let Some(given) = given else {
            self.heading("Hosts in the usual places")?;
            let hosts = Host::in_usual_places();
            if hosts.is_empty() {
                self.line("note", "none: `geist-vk doctor HOST_DIR` examines one elsewhere")?;
            }
            hosts.iter().for_each(|host| self.record(host));
            return hosts.iter().try_for_each(|host| self.line("note", host.summary()));
        };
        self.heading(format!("Host in {}", given.display()))?;
        match Host::all_at(given) {
            Ok(hosts) => hosts.iter().try_for_each(|host| self.host(host, given)),
            Err(error) => self.problem(error),
        }
    }
}

pub fn run(host: Option<&Path>, json: bool, out: &mut dyn Write) -> Result<()> {
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    let lines: &mut dyn Write = if json { &mut io::sink() } else { out };
    let mut report = Report { out: lines, section: String::new(), findings: Vec::new(), hosts: Vec::new() };
    report.heading(format!("geist-vk {VERSION}"))?;
    // First, so that it is on the screen whatever a driver does.
    report.hosts(host)?;
    report.vulkan()?;
    let Report { findings, hosts, .. } = report;
    let problems = findings.iter().filter(|finding| finding.status == PROBLEM).count();
    if json {
        writeln!(
            out,
            "{:#}",
            json!({ "version": VERSION, "hosts": hosts, "findings": findings, "problems": problems })
        )?;
    }
    match problems {
        0 if json => Ok(()),
        0 => Ok(writeln!(out, "No problems found")?),
        1 => Err("1 problem found".into()),
        count => Err(format!("{count} problems found").into()),
    }
}
