//! One side of the comparison: the process that loads the host and times it.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use geist_vk::logging;
use serde::{Deserialize, Serialize};

use super::llama::{Engine, Session};
use crate::Result;

/// The best of this many rounds counts. Before them comes one in which kernels are built and logits are kept.
const ROUNDS: usize = 3;
/// No further round starts after this long.
const PATIENCE: Duration = Duration::from_secs(20);
/// How many positions' logits are compared.
const COMPARED: usize = 17;

/// Both sides get the same tokens, whatever they predict. Prose keeps the model's numbers in their usual range.
const TEXT: &str = "The ferry left the harbour at dawn, and by noon the island had come into view. Its lighthouse was \
    built in 1874 from granite that the keepers had cut themselves. Nobody lives there now, but every spring a few \
    students return to count the seabirds, repair the roof and write down what the winter storms have changed. ";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub label: String,
    pub base: PathBuf,
    pub registry: PathBuf,
    pub llama: PathBuf,
    /// Where the host's loadable backends are.
    pub search: Option<PathBuf>,
    /// A Vulkan backend that the host would not find by itself.
    pub backend: Option<PathBuf>,
    pub model: PathBuf,
    pub prompt: usize,
    pub generated: usize,
    pub result: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub devices: String,
    pub model: String,
    pub prompt_rate: f64,
    pub generation_rate: f64,
    /// As bits, since JSON has no NaN.
    logits: Vec<Vec<u32>>,
}

impl Measured {
    pub fn logits(&self) -> impl Iterator<Item = Vec<f32>> {
        self.logits.iter().map(|row| row.iter().copied().map(f32::from_bits).collect())
    }
}

/// Tokens per second for the prompt and for what follows it. `each` sees the logits of every step.
fn round(session: &mut Session, tokens: &[i32], prompt: usize, mut each: impl FnMut(&[f32])) -> Result<[f64; 2]> {
    session.clear()?;
    let (prompt, rest) = tokens.split_at(prompt);
    let started = Instant::now();
    each(session.decode(prompt)?);
    let middle = Instant::now();
    for token in rest.chunks(1) {
        each(session.decode(token)?);
    }
    Ok([prompt.len() as f64 / (middle - started).as_secs_f64(), rest.len() as f64 / middle.elapsed().as_secs_f64()])
}

pub fn measure(job: &str) -> Result<()> {
    let job: &Job = &serde_json::from_str(job)?;
    let progress = |text: &str| logging::print(&format!("{}: {text}", job.label));
    progress("loading the model");
    let engine = Engine::load([&job.base, &job.registry, &job.llama], job.search.as_deref(), job.backend.as_deref())?;
    let count = job.prompt + job.generated;
    let mut session = engine.open(&job.model, count)?;
    let tokens: Vec<_> = session.tokenize(TEXT)?.into_iter().cycle().take(count).collect();

    progress("warming up");
    let mut logits = Vec::new();
    round(&mut session, &tokens, job.prompt, |row| {
        logits.extend((logits.len() < COMPARED).then(|| row.iter().map(|logit| logit.to_bits()).collect()));
    })?;
    let (started, mut best) = (Instant::now(), [0.0_f64; 2]);
    for number in (1..=ROUNDS).take_while(|_| started.elapsed() < PATIENCE) {
        let rates = round(&mut session, &tokens, job.prompt, |_| {})?;
        progress(&format!("round {number} of {ROUNDS}: {:.1} and {:.1} tokens/s", rates[0], rates[1]));
        best = [best[0].max(rates[0]), best[1].max(rates[1])];
    }
    let [prompt_rate, generation_rate] = best;
    let measured =
        Measured { devices: engine.devices()?, model: session.describe()?, prompt_rate, generation_rate, logits };
    fs::write(&job.result, serde_json::to_vec(&measured)?)?;
    session.close()
}
