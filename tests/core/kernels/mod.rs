//! Plans each model family under each device profile, with no GPU, and checks every kernel that results.
//!
//! It prints a digest of each profile's plans and code. A change that leaves it alone cannot change speed or results
//! on that device. `target/tmp/kernels.txt` has each plan's own digest and kernels, for `diff`.

mod compilers;
mod families;
mod forecast;
mod spirv;

use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;

use geist_vk::caps::Caps;
use geist_vk::kernel::Kernel;
use geist_vk::plan::Plan;
use geist_vk::tensor::BufferId;
use spirv_tools::TargetEnv;
use spirv_tools::val::{self, Validator};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::harness::{Graph, outline, profiles};

struct Compiled {
    digest: u64,
    shared_bytes: u64,
}

fn compile(kernel: &Kernel) -> Compiled {
    let code = geist_vk::gpu::compile(kernel).unwrap_or_else(|error| panic!("{error}"));
    if let Err(error) = val::create(Some(TargetEnv::Vulkan_1_2)).validate(&code, None) {
        panic!("{} is not valid, or spirv-val is missing: {error:?}\n{}", kernel.label(), kernel.source());
    }
    assert!(!spirv::may_read_stale_sums(&code), "{} may read stale sums", kernel.label());
    Compiled { digest: xxh3_64(&spirv::stripped(&code)), shared_bytes: spirv::shared_bytes(&code) }
}

fn compile_all<'a>(kernels: &[&'a Kernel]) -> HashMap<&'a Kernel, Compiled> {
    let threads = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        let work = |first| kernels.iter().skip(first).step_by(threads).map(|&kernel| (kernel, compile(kernel)));
        let workers: Vec<_> = (0..threads).map(|first| scope.spawn(move || Vec::from_iter(work(first)))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    })
}

fn digest(plan: &Plan, compiled: &HashMap<&Kernel, Compiled>) -> u64 {
    let mut hash = Xxh3::new();
    for (phase, dispatches) in (0..).zip(&plan.phases) {
        for dispatch in dispatches {
            let numbers = [phase, compiled[&*dispatch.kernel].digest, dispatch.groups.into()].into_iter();
            let words = dispatch.words.iter().map(|&word| word.into());
            let addresses = dispatch.pointers.iter().map(|to| plan.offset_of(to.region).unwrap_or(0) + to.offset);
            numbers.chain(words).chain(addresses).for_each(|number| hash.update(&number.to_le_bytes()));
        }
    }
    hash.digest()
}

fn plan(graph: &Graph, caps: &Caps) -> (Plan, String) {
    let nodes = graph.lay_out(BufferId(1)).nodes;
    (Plan::new(&nodes, caps).unwrap(), outline(&nodes, caps))
}

#[test]
#[ignore = "needs a recent spirv-val: run scripts/test.sh kernels"]
fn every_family_gets_valid_kernels_that_fit_under_every_profile() {
    let (profiles, graphs) = (profiles::all(), families::all());
    let plans = profiles.map(|(_, caps)| Vec::from_iter(graphs.iter().map(|(_, graph)| plan(graph, &caps))));
    let dispatches = plans.iter().flatten().flat_map(|(plan, _)| plan.dispatches());
    let kernels: std::collections::HashSet<_> = dispatches.map(|dispatch| &*dispatch.kernel).collect();
    let compiled = compile_all(&Vec::from_iter(kernels));

    let (mut listing, mut too_large) = (String::new(), Vec::new());
    for ((profile, caps), plans) in profiles.iter().zip(&plans) {
        let mut hash = Xxh3::new();
        for ((family, _), (plan, outline)) in graphs.iter().zip(plans) {
            for kernel in plan.kernels() {
                let bytes = compiled[kernel].shared_bytes;
                if bytes > caps.max_shared_bytes {
                    too_large.push(format!("{profile}, {family}: {} has {bytes} bytes", kernel.label()));
                }
            }
            let digest = digest(plan, &compiled);
            hash.update(&digest.to_le_bytes());
            writeln!(listing, "{profile} {family} {digest:016x} {outline}").unwrap();
        }
        println!("{profile:8} {:016x}", hash.digest());
    }
    println!("{} kernels in {} plans", compiled.len(), profiles.len() * graphs.len());
    std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join("kernels.txt"), listing).unwrap();
    assert!(too_large.is_empty(), "too much shared memory: {too_large:#?}");
}

#[test]
fn a_token_takes_the_phases_that_the_docs_give() {
    let graphs = families::all();
    let layers = [
        ("Llama, Qwen3", "llama3-8b-q4_k_m"),
        ("Llama, Qwen3", "qwen3-0.6b-q8_0"),
        ("Llama with a quantised cache", "llama3-8b-kv-q8_0"),
        ("Qwen3 with experts", "qwen3-30b-a3b"),
        ("Qwen3.5, recurrent", "qwen3.5-9b"),
        ("Qwen3.5, attention", "qwen3.5-9b-attention"),
        ("Gemma 4 with experts", "gemma4-26b-a4b"),
        ("GLM 4.7 Flash", "glm4.7-flash"),
    ];
    for (layer, model) in layers {
        let (_, graph) = graphs.iter().find(|(name, _)| *name == format!("{model}/1@256")).unwrap();
        let (plan, outline) = plan(graph, &profiles::hopper());
        let row = format!("| {layer} | {} |", plan.phases.len());
        assert!(include_str!("../../../docs/fusion.md").contains(&row), "{row} for {outline}");
    }
}
