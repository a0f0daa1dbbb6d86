//! What a driver's own compiler makes of the kernels. It runs nothing, so the driver needs no hardware.

use std::collections::BTreeMap;

use geist_vk::caps::Caps;
use geist_vk::gpu::{self, Context, Pipelines};
use geist_vk::kernel::Kernel;
use geist_vk::plan::Plan;
use geist_vk::tensor::BufferId;
use geist_vk::tuning::Tuning;

use super::{families, plan};

/// A dense model, a mixture of experts, a hybrid model and Gemma; at one token, a few, and a prompt.
const MODELS: &str = "llama3-8b-q4_k_m,qwen3-30b-a3b,qwen3.5-9b,qwen3.5-9b-attention,gemma4-12b";
const BATCHES: [&str; 4] = ["1@256", "1@16384", "8@256", "512@512"];

/// Each figure's names in RADV and ANV.
const REGISTERS: [&str; 1] = ["VGPRs"];
const WAVES: [&str; 1] = ["Subgroups per SIMD"];
const INSTRUCTIONS: [&str; 2] = ["Instructions", "Instruction Count"];
const SPILLS: [&str; 2] = ["Spilled VGPRs", "Spill Count"];
const SCRATCH: [&str; 2] = ["Scratch size", "Scratch Memory Size"];

fn kernels(caps: &Caps) -> Vec<(String, Kernel)> {
    let models = std::env::var("GEIST_VK_TEST_MODELS").unwrap_or(MODELS.into());
    let is_wanted = |name: &str| {
        let (model, batch) = name.split_once('/').unwrap_or((name, BATCHES[0]));
        models.split(',').any(|wanted| wanted == model) && BATCHES.contains(&batch)
    };
    let only = std::env::var("GEIST_VK_TEST_KERNELS").unwrap_or_default();
    let mut kernels: Vec<(String, Kernel)> = Vec::new();
    for (name, graph) in families::all().into_iter().filter(|(name, _)| is_wanted(name)) {
        for kernel in plan(&graph, caps).0.kernels() {
            let is_named = only.split(',').any(|start| kernel.label().starts_with(start));
            if is_named && kernels.iter().all(|(_, known)| known != kernel) {
                kernels.push((name.clone(), kernel.clone()));
            }
        }
    }
    kernels
}

#[test]
#[ignore = "needs AMD's or Intel's compiler: run scripts/test-compilers.sh"]
fn no_kernel_spills() {
    let adapter = gpu::survey().unwrap().adapters.remove(0);
    let caps = adapter.caps;
    assert!(caps.max_workgroup.is_power_of_two());
    println!("{} with {}, in subgroups of {}", adapter.identity.name, adapter.identity.driver, caps.subgroup);
    let pipelines = Pipelines::new(Context::open(&adapter, Box::leak(Box::default())).unwrap());
    let kernels = kernels(&caps);
    let built = pipelines.get(&Vec::from_iter(kernels.iter().map(|(_, kernel)| kernel)));

    let mut spilling = Vec::new();
    println!("kernel                   graph                    threads registers waves instructions spills scratch");
    for ((graph, kernel), pipeline) in kernels.iter().zip(built) {
        let figures = BTreeMap::from_iter(pipelines.statistics(pipeline.unwrap()));
        let figure = |names: &[&str]| names.iter().find_map(|&name| figures.get(name).copied());
        let (label, threads, spills) = (kernel.label(), kernel.workgroup, figure(&SPILLS).expect("no count of spills"));
        let [registers, waves, instructions, scratch] =
            [&REGISTERS[..], &WAVES, &INSTRUCTIONS, &SCRATCH].map(|names| figure(names).unwrap_or(0));
        println!("{label:24} {graph:24} {threads:7} {registers:9} {waves:5} {instructions:12} {spills:6} {scratch:7}");
        spilling.extend((spills > 0).then_some(label));
    }
    assert!(!kernels.is_empty() && spilling.is_empty(), "{} of {} kernels spill", spilling.len(), kernels.len());
}

#[test]
#[ignore = "needs Intel's compiler: run scripts/test-compilers.sh dg2"]
fn tiles_that_spill_give_way() {
    let adapter = gpu::survey().unwrap().adapters.remove(0);
    let caps = adapter.caps.tuned(Tuning::default().with("registers", 2 * adapter.caps.registers().per_thread));
    let pipelines = Pipelines::new(Context::open(&adapter, Box::leak(Box::default())).unwrap());
    let (_, graph) = families::all().into_iter().find(|(name, _)| name == "llama3-8b-q4_k_m/1@16384").unwrap();
    let mut counts = Vec::new();
    loop {
        let known = pipelines.spilling();
        let plan = Plan::in_place(&mut graph.lay_out(BufferId(1)).nodes, &caps, &known).unwrap();
        let kernels = Vec::from_iter(plan.kernels());
        assert!(pipelines.get(&kernels).iter().all(Result::is_ok));
        let spilling = pipelines.spilling();
        counts.push(kernels.iter().filter(|kernel| spilling.contains(kernel)).count());
        if spilling == known {
            break;
        }
    }
    assert!(counts.len() > 1 && counts.ends_with(&[0]), "dispatches that spill in each round: {counts:?}");
}
