//! Races tiles on each device, and keeps the winners in the kernel cache.

mod search;
mod workload;

use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use geist_vk::backend::{self, Device, Options};
use geist_vk::caps::DeviceKind;
use geist_vk::tuning::Tuning;
use geist_vk::{config, kernel_cache};

use self::search::{CHOICES, Values};
use self::workload::{Workload, signature};
use crate::Result;
use crate::selftest::graph::Graph;
use crate::selftest::{checks, strict};

fn under(tuning: Tuning) -> Options {
    Options { tuning: Some(tuning), ..strict() }
}

/// The second's speed-up in each workload that the two run differently.
fn race(workloads: &[Workload], rivals: [Tuning; 2]) -> Result<Vec<(&str, f64)>> {
    let (rivals, mut speedups) = (rivals.map(under), Vec::new());
    for workload in workloads {
        if workload.signature(rivals[0])? != workload.signature(rivals[1])? {
            speedups.push((workload.name.as_str(), workload.speedup(rivals)?));
        }
    }
    Ok(speedups)
}

/// Runs the checks of `selftest` that `tuning` changes, as the race has met only a few types and shapes.
fn check_more(device: &Arc<Device>, tuning: Tuning) -> Result<()> {
    let is_software = device.identity().kind == DeviceKind::Cpu;
    for check in checks::all().iter().filter(|check| !(is_software && check.is_slow_to_build)) {
        let mut graph = Graph::new(device);
        (check.build)(&mut graph);
        let loaded = graph.load(device)?;
        let plan = |tuning| signature(&loaded.nodes, &device.caps_under(under(tuning)));
        if plan(tuning)? != plan(Tuning::default())? {
            let failed = |error| format!("nothing was stored, as '{}' fails with {tuning}: {error}", check.name);
            graph.check(device, &loaded, under(tuning)).map_err(failed)?;
        }
    }
    Ok(())
}

fn tune(device: &Arc<Device>, choices: &[&(&'static str, Values)], out: &mut dyn Write) -> Result<()> {
    let workloads = Workload::all(device)?;
    for workload in &workloads {
        let failed = |error| format!("{error}\nthe kernels are wrong as they are: run 'geist-vk selftest'");
        workload.start(under(Tuning::default())).map_err(failed)?;
    }
    let start = if choices.len() < CHOICES.len() { device.caps().tuning } else { Tuning::default() };
    let best = search::search(choices, start, device.caps_under(under(start)).cores, |best, name, value| {
        let (has_won, verdict) = match race(&workloads, [best, best.with(name, value)]) {
            Ok(results) if results.is_empty() => return Ok(false),
            Ok(results) => {
                let speedups = Vec::from_iter(results.iter().map(|result| result.1));
                let has_won = search::wins(&speedups);
                (
                    has_won,
                    format!("{:.2} times as fast{}", search::mean(&speedups), if has_won { ", kept" } else { "" }),
                )
            }
            Err(error) => device.check().map(|()| (false, format!("FAILED {error}")))?,
        };
        let done = choices.iter().take_while(|choice| choice.0 != name).count();
        writeln!(out, "  [{:2}/{}] {:24} {verdict}", done + 1, choices.len(), format!("{name}={value}"))?;
        Ok(has_won)
    })?;

    if !best.is_empty() {
        writeln!(out, "Checking the winners on other weight types and shapes")?;
        check_more(device, best)?;
    }
    for (name, speedup) in race(&workloads, [Tuning::default(), best])? {
        writeln!(out, "  {name}: {speedup:.2} times as fast")?;
    }
    if !device.store_tuning(best) {
        return Err(format!("the kernel cache cannot keep the result. GEIST_VK_TUNE={best} has its effect").into());
    }
    match best.is_empty() {
        true => Ok(writeln!(out, "Stored: the defaults, which nothing beat")?),
        false => Ok(writeln!(out, "Stored: {best}")?),
    }
}

/// Races the choices whose names hold `filter`. The others stay as they are stored.
pub fn run(filter: &str, out: &mut dyn Write) -> Result<()> {
    let choices = Vec::from_iter(CHOICES.iter().filter(|choice| choice.0.contains(&filter.to_lowercase())));
    if choices.is_empty() {
        let names = Vec::from_iter(CHOICES.iter().map(|choice| choice.0));
        return Err(format!("no choice has '{filter}' in its name: they are {}", names.join(", ")).into());
    }
    kernel_cache::folder().ok_or("this user has no cache folder: name one in GEIST_VK_CACHE_DIR")?;
    if config::get().profile != config::Profile::Off {
        return Err("a profile would spoil the timings: unset GEIST_VK_PROFILE".into());
    }
    for device in backend::devices()? {
        let (started, who) = (Instant::now(), device.identity());
        writeln!(out, "Tuning Vulkan{}: {}; {}", device.index(), who.name, who.driver)?;
        tune(device, &choices, out)?;
        writeln!(out, "Done in {} s", started.elapsed().as_secs())?;
    }
    Ok(())
}
