//! Checks each device's kernels against answers worked out on the host.

pub mod checks;
pub mod graph;
mod reference;
mod weights;

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use geist_vk::backend::{self, Device, Options};
use geist_vk::caps::DeviceKind;
use geist_vk::plan::Plan;

use self::checks::Check;
use self::graph::Graph;
use crate::Result;

/// The sizes here are small.
fn index(size: u64) -> usize {
    usize::try_from(size).unwrap_or(usize::MAX)
}

/// So that no kernel stands in for another.
pub fn strict() -> Options {
    Options { strict: true, ..Options::default() }
}

/// Adds the names of the graph's kernels to `kernels`.
fn check(device: &Arc<Device>, build: &dyn Fn(&mut Graph), kernels: &mut BTreeSet<&'static str>) -> Result<()> {
    let mut graph = Graph::new(device);
    build(&mut graph);
    let loaded = graph.load(device)?;
    kernels.extend(Plan::new(&loaded.nodes, &device.caps())?.dispatches().map(|dispatch| dispatch.kernel.shader));
    graph.check(device, &loaded, strict())
}

/// One small graph.
pub fn glance(device: &Arc<Device>) -> Result<()> {
    check(device, &checks::glance, &mut BTreeSet::new())
}

/// Runs the checks whose names hold `filter`.
pub fn run(filter: &str, out: &mut dyn Write) -> Result<()> {
    let mut checks = checks::all();
    checks.retain(|check| check.name.to_lowercase().contains(&filter.to_lowercase()));
    if checks.is_empty() {
        return Err(format!("no check has '{filter}' in its name").into());
    }
    let (started, mut passes, mut failures) = (Instant::now(), 0, 0);
    for device in backend::devices()? {
        let (who, version) = (device.identity(), env!("CARGO_PKG_VERSION"));
        writeln!(out, "geist-vk {version} on Vulkan{}: {}; {}", device.index(), who.name, who.driver)?;
        for Check { name, is_slow_to_build, build } in &checks {
            if *is_slow_to_build && who.kind == DeviceKind::Cpu && filter.is_empty() {
                writeln!(out, "  skipped {name}: a software driver needs minutes for it, so it runs only when named")?;
                continue;
            }
            let mut kernels = BTreeSet::new();
            let outcome = check(device, build, &mut kernels);
            let (mark, count) = if outcome.is_ok() { ("ok", &mut passes) } else { ("FAILED", &mut failures) };
            *count += 1;
            writeln!(out, "  {mark:<7} {name} [{}]", Vec::from_iter(kernels).join(" "))?;
            if let Err(error) = outcome {
                writeln!(out, "          {error}")?;
                // Every later check would fail for the same reason.
                device.check()?;
            }
        }
    }
    writeln!(out, "{passes} passed and {failures} failed, in {} s", started.elapsed().as_secs())?;
    if failures > 0 {
        return Err(
            "update the driver, and please report this output. GEIST_VK_DISABLE=tuned may get round the fault: \
                    run the test again with it"
                .into(),
        );
    }
    Ok(())
}
