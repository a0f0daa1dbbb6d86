//! usage: transcribe MODEL SPEECH.f32

use whisper_rs::{FullParams, SamplingStrategy, WhisperContext, WhisperContextParameters};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().collect();
    let bytes = std::fs::read(&arguments[2])?;
    let speech: Vec<_> = bytes.as_chunks().0.iter().map(|&word| f32::from_ne_bytes(word)).collect();

    let on_gpu = WhisperContextParameters { use_gpu: true, ..Default::default() };
    let mut state = WhisperContext::new_with_params(&arguments[1], on_gpu)?.create_state()?;
    let mut options = FullParams::new(SamplingStrategy::Greedy { best_of: 1 });
    options.set_audio_ctx(384);
    options.set_no_timestamps(true);
    state.full(options, &speech)?;
    state.as_iter().for_each(|segment| println!("{segment}"));
    Ok(())
}
