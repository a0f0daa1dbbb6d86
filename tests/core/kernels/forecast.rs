//! The kernels that are built ahead from one graph are those that the model's other graphs need.

use geist_vk::kernel::Kernel;
use geist_vk::plan::Plan;
use geist_vk::plan::forecast::Forecast;
use geist_vk::tensor::BufferId;
use rustc_hash::FxHashSet;

use super::families::language_models;
use crate::harness::profiles;

const CAPACITY: u64 = 16384;
const MOST_KERNELS: usize = 150;
/// Tokens and keys, most of which no forecast plans for itself.
const BATCHES: [(u64, u64); 10] =
    [(1, 256), (1, 5120), (3, 256), (4, 1280), (16, 512), (29, 256), (64, 3072), (107, 256), (301, 768), (512, 9216)];

#[test]
fn one_batch_foretells_the_kernels_of_all_others() {
    let laid_out = |tokens, keys| {
        let models = language_models(tokens, keys).into_iter();
        Vec::from_iter(models.map(|(name, graph)| (name, graph.lay_out(BufferId(1)).nodes)))
    };
    let later = BATCHES.map(|(tokens, keys)| laid_out(tokens, keys));
    let mut missed = Vec::new();
    for (profile, caps) in profiles::all().into_iter().filter(|(name, _)| ["hopper", "rdna2", "rdna3"].contains(name)) {
        for first in [2, 16] {
            for (model, (name, nodes)) in laid_out(first, CAPACITY).into_iter().enumerate() {
                let Some(forecast) = Forecast::of(&nodes) else {
                    assert_eq!(name, "qwen3.5-9b", "only a recurrent layer has no cache");
                    continue;
                };
                let foreseen = forecast.kernels(&Forecast::sizes(512), &caps, &FxHashSet::default());
                assert!(foreseen.len() <= MOST_KERNELS, "{} kernels for {name} on {profile}", foreseen.len());
                for (batch, graphs) in BATCHES.iter().zip(&later) {
                    let plan = Plan::new(&graphs[model].1, &caps).unwrap();
                    let needed = plan.dispatches().map(|dispatch| &dispatch.kernel);
                    let late: Vec<_> = needed.filter(|kernel| !foreseen.contains(kernel)).map(Kernel::label).collect();
                    missed
                        .extend((!late.is_empty()).then(|| format!("{profile} {name} {first} to {batch:?}: {late:?}")));
                }
            }
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}
