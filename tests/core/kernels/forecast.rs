//! The kernels that are built ahead from one graph are those that the model's other graphs need.

use geist_vk::caps::Caps;
use geist_vk::graph::Node;
use geist_vk::kernel::Kernel;
use geist_vk::op::Op;
use geist_vk::plan::forecast::Forecast;
use geist_vk::plan::{Plan, dataflow};
use geist_vk::quant::Type::{F32, Q4_K, Q6_K};
use geist_vk::tensor::{BufferId, Region, Tensor};
use rustc_hash::FxHashSet;

use super::families::{language_models, recurrent};
use crate::harness::{built, profiles};

const CAPACITY: u64 = 16384;
const MOST_KERNELS: usize = 150;
/// Tokens and keys, most of which no forecast plans for itself.
const BATCHES: [(u64, u64); 10] =
    [(1, 256), (1, 5120), (3, 256), (4, 1280), (16, 512), (29, 256), (64, 3072), (107, 256), (301, 768), (512, 9216)];

fn foreseen(forecast: &Forecast, caps: &Caps) -> FxHashSet<Kernel> {
    Forecast::sizes(512).into_iter().flat_map(|size| forecast.kernels(size, caps, &FxHashSet::default())).collect()
}

#[test]
fn one_batch_foretells_the_kernels_of_all_others() {
    let laid_out = |tokens, keys| {
        // How a recurrent layer's results overlap follows from no one size, so that has a test of its own.
        let models = language_models(tokens, keys).into_iter().filter(|(name, _)| *name != "qwen3.5-9b");
        Vec::from_iter(models.map(|(name, graph)| (name, graph.lay_out(BufferId(1)).nodes)))
    };
    let later = BATCHES.map(|(tokens, keys)| laid_out(tokens, keys));
    let mut missed = Vec::new();
    for (profile, caps) in profiles::all().into_iter().filter(|(name, _)| ["hopper", "rdna2", "rdna3"].contains(name)) {
        for first in [2, 16] {
            for (model, (name, nodes)) in laid_out(first, CAPACITY).into_iter().enumerate() {
                let foreseen = foreseen(&Forecast::of(&nodes, &[]).unwrap(), &caps);
                assert!(foreseen.len() <= MOST_KERNELS, "{} kernels for {name} on {profile}", foreseen.len());
                for (batch, graphs) in BATCHES.iter().zip(&later) {
                    let plan = Plan::new(&graphs[model].1, &caps).unwrap();
                    let needed = plan.kernels();
                    let late: Vec<_> = needed.filter(|kernel| !foreseen.contains(kernel)).map(Kernel::label).collect();
                    missed
                        .extend((!late.is_empty()).then(|| format!("{profile} {name} {first} to {batch:?}: {late:?}")));
                }
            }
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}

#[test]
fn one_sequence_foretells_a_recurrent_layers_kernels_for_other_batches() {
    let alone = |each, sequences| built(|graph| recurrent(graph, each, sequences)).lay_out(BufferId(1)).nodes;
    let nodes = |each, sequences| placed_as(alone(each, sequences), alone(8, 64));
    let caps = profiles::hopper();
    for first in [2, 16, 128] {
        let foreseen = foreseen(&Forecast::of(&nodes(first, 1), &[]).unwrap(), &caps);
        for (each, sequences) in [(1, 1), (7, 1), (301, 1), (1, 2), (1, 5), (1, 16), (1, 64), (3, 4), (37, 3), (128, 4)]
        {
            let plan = Plan::new(&nodes(each, sequences), &caps).unwrap();
            let needed = plan.kernels();
            let late = Vec::from_iter(needed.filter(|kernel| !foreseen.contains(kernel)).map(Kernel::label));
            assert_eq!(late, [""; 0], "from {first} tokens to {sequences} times {each}");
        }
    }
}

/// Two layers, of which the second's feed-forward block works only on the tokens whose logits are wanted.
fn picking(tokens: u64, picked: u64) -> Vec<Node> {
    let graph = built(|graph| {
        let x = graph.input(&[4096, tokens]);
        let x = graph.attention(Q4_K, x, false);
        let x = graph.feed_forward(Q4_K, 14336, x);
        let sources = [graph.attention(Q4_K, x, false), graph.indexes(&[picked], |nth| nth)];
        let x = graph.node(Op::GetRows, &[], &sources, F32, &[4096, picked]);
        let x = graph.feed_forward(Q4_K, 14336, x);
        let normal = graph.norm(x);
        graph.linear(Q6_K, 32000, normal, None)
    });
    graph.lay_out(BufferId(1)).nodes
}

/// As llama.cpp, which keeps each result where it lies in the largest batch.
fn placed_as(mut nodes: Vec<Node>, largest: Vec<Node>) -> Vec<Node> {
    let starts = Vec::from_iter(nodes.iter().map(|node| node.dst.offset));
    for (node, large) in nodes.iter_mut().zip(&largest) {
        node.dst.offset = large.dst.offset;
        for (source, place) in node.sources.iter_mut().flatten().zip(large.inputs()) {
            let moved = |at: usize| source.tensor.offset - starts[at] + largest[at].dst.offset;
            source.tensor.offset = source.producer.map_or(place.offset, moved);
        }
    }
    dataflow::link(&mut nodes);
    nodes
}

#[test]
fn a_warm_up_without_logits_foretells_the_kernels_that_make_them() {
    const PLACEHOLDER: u64 = 7;
    let reserved = |tokens, picked| placed_as(picking(tokens, picked), picking(512, 512));
    let mut warm_up = reserved(16, PLACEHOLDER);
    let mut tail = warm_up.split_off(warm_up.iter().position(|node| node.op == Op::GetRows).unwrap());
    for tensor in tail.iter_mut().flat_map(Node::tensors_mut).filter(|tensor| tensor.ne.contains(&PLACEHOLDER)) {
        let empty =
            Tensor::packed(tensor.ty, tensor.ne.map(|len| if len == PLACEHOLDER { 0 } else { len }), Region::Nowhere);
        *tensor = Tensor { offset: tensor.offset, ..empty };
    }
    dataflow::link(&mut warm_up);
    tail.iter_mut().flat_map(|node| node.sources.iter_mut().flatten()).for_each(|source| source.producer = None);

    let caps = profiles::hopper();
    let late = |tail: &[Node]| {
        let foreseen = foreseen(&Forecast::of(&warm_up, tail).unwrap(), &caps);
        let plans = [(512, 1), (512, 4), (4, 4), (64, 64)]
            .map(|(all, picked)| Plan::new(&reserved(all, picked), &caps).unwrap());
        let needed = plans.iter().flat_map(Plan::kernels);
        Vec::from_iter(needed.filter(|kernel| !foreseen.contains(kernel)).map(Kernel::label))
    };
    assert_eq!(late(&tail), [""; 0]);
    assert!(late(&[]).contains(&"gemm.q6_K".to_owned()));
}
