//! Measures a model on geist-vk and on the host's own backend, each in a process of its own, through the host's
//! libllama.

mod llama;
mod measure;
mod model;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use geist_vk::backend;
use geist_vk::caps::DeviceKind;
use geist_vk::usage::Usage;

pub use self::measure::measure;
use self::measure::{Job, Measured};
use crate::host::{Host, Route};
use crate::paths::{self, file_name};
use crate::{Result, originals, run};

/// The tokens of the prompt, and those generated after it. A software driver would need many minutes for a GPU's share.
const ON_GPU: (usize, usize) = (512, 128);
const ON_CPU: (usize, usize) = (16, 4);

/// The mean KL divergence, in nats, past which two backends do not compute the same model. Their rounding gives a few
/// thousandths on a small quantised model.
const MOST_DIVERGENCE: f64 = 0.1;

/// Runs one side. The library stays out of the other's process, even where it is installed.
fn side(job: &Job, is_ours: bool) -> Result<(Measured, Usage)> {
    let records = tempfile::tempdir()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("measure").arg(serde_json::to_string(job)?).env_remove("GGML_BACKEND_PATH");
    command.env("GEIST_VK_OFF", if is_ours { "0" } else { "1" }).env("GEIST_VK_USAGE_DIR", records.path());
    let status = command.status()?;
    if !status.success() {
        return Err(format!("{} did not finish ({status}): the lines above say why", job.label).into());
    }
    Ok((serde_json::from_slice(&fs::read(&job.result)?)?, Usage::total(records.path()).unwrap_or_default()))
}

fn log_probabilities(logits: &[f32]) -> Vec<f64> {
    let top = f64::from(logits.iter().copied().fold(f32::NEG_INFINITY, f32::max));
    let total = logits.iter().map(|&logit| (f64::from(logit) - top).exp()).sum::<f64>().ln();
    logits.iter().map(|&logit| f64::from(logit) - top - total).collect()
}

fn divergence(reference: &[f32], other: &[f32]) -> f64 {
    let pairs = log_probabilities(reference).into_iter().zip(log_probabilities(other));
    pairs.map(|(p, q)| if p == f64::NEG_INFINITY { 0.0 } else { p.exp() * (p - q) }).sum()
}

fn likeliest(logits: &[f32]) -> Option<usize> {
    (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]))
}

fn agreement(theirs: &Measured, ours: &Measured, out: &mut dyn Write) -> Result<()> {
    let rows: Vec<_> = theirs.logits().zip(ours.logits()).collect();
    let same = rows.iter().filter(|(a, b)| likeliest(a) == likeliest(b)).count();
    let mean = rows.iter().map(|(a, b)| divergence(a, b)).sum::<f64>() / rows.len() as f64;
    let count = rows.len();
    writeln!(out, "Agreement: the same likeliest token at {same} of {count} positions; mean KL divergence {mean:.5}")?;
    if mean > MOST_DIVERGENCE || mean.is_nan() {
        return Err("the backends disagree: `geist-vk selftest` checks geist-vk on this device".into());
    }
    Ok(())
}

fn table(job: &Job, theirs: Option<&Measured>, ours: &Measured, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "| Backend | Prompt of {}, tokens/s | Generating {}, tokens/s |", job.prompt, job.generated)?;
    writeln!(out, "|---|---:|---:|")?;
    for side in theirs.into_iter().chain([ours]) {
        writeln!(out, "| {} | {:.1} | {:.1} |", side.devices, side.prompt_rate, side.generation_rate)?;
    }
    if let Some(theirs) = theirs {
        let ratios = (ours.prompt_rate / theirs.prompt_rate, ours.generation_rate / theirs.generation_rate);
        writeln!(out, "| Speed-up | {:.2}x | {:.2}x |", ratios.0, ratios.1)?;
    }
    Ok(writeln!(out)?)
}

pub fn run(given: &Path, model: &Path, library: Option<&Path>, out: &mut dyn Write) -> Result<()> {
    let hosts = Host::all_at(given)?;
    let llama_of = |host: &Host| {
        let has_llama = host.members.iter().filter(|member| !member.is_program() && member.exports("llama_decode"));
        Some((has_llama.map(|llama| llama.path.clone()).next()?, host.registry.as_ref()?.path.clone()))
    };
    let Some((host, (llama, registry))) = hosts.iter().find_map(|host| Some((host, llama_of(host)?))) else {
        hosts[0].route()?;
        return Err(
            format!("{} has no libllama: time its program with and without `geist-vk run`", given.display()).into()
        );
    };
    let (model, library, devices) = (model::find(model)?, paths::library(library)?, backend::devices()?);
    let (prompt, generated) = if devices[0].identity().kind == DeviceKind::Cpu { ON_CPU } else { ON_GPU };
    let results = tempfile::tempdir()?;
    let mut job = Job {
        label: "our backend".into(),
        base: host.base.path.clone(),
        registry,
        llama,
        search: host.backend_folder().map(Path::to_owned),
        backend: Some(library),
        model: model.file,
        prompt,
        generated,
        result: results.path().join("result"),
    };
    let (ours, usage) = side(&job, true)?;
    if usage.graphs == 0 {
        return Err(run::why_no_graph(usage).into());
    }
    job.label = "the host's own backend".into();
    job.backend = match host.route() {
        Ok(Route::Replace(file)) => Some(originals::hosts_own(&file)),
        _ => None,
    };
    let theirs = side(&job, false).map(|side| side.0);

    writeln!(
        out,
        "Host: ggml {}, {}",
        host.version().as_deref().unwrap_or("of unknown version"),
        file_name(&job.llama)
    )?;
    writeln!(out, "Model: {}, {}", model.name, ours.model)?;
    writeln!(out, "Driver: {}, on {}\n", devices[0].identity().driver, std::env::consts::OS)?;
    table(&job, theirs.as_ref().ok(), &ours, out)?;
    writeln!(out, "On geist-vk: {}", run::fallbacks(&usage))?;
    agreement(&theirs?, &ours, out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divergence_is_of_probabilities() {
        assert!(divergence(&[1.0, 2.0, f32::NEG_INFINITY], &[11.0, 12.0, f32::NEG_INFINITY]).abs() < 1e-12);
        let expected = 0.5 * (0.5_f64 / 0.25).ln() + 0.5 * (0.5_f64 / 0.75).ln();
        assert!((divergence(&[0.0, 0.0], &[0.0, 3_f32.ln()]) - expected).abs() < 1e-6);
        assert!(divergence(&[0.0, 0.0], &[0.0, f32::NAN]).is_nan());
    }
}
