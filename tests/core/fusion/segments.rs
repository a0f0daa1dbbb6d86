//! Graphs that keep changing run in segments, which must give the same kernels and bits as the whole.

use std::sync::Arc;

use geist_vk::backend::{Options, Stream};
use geist_vk::feature::Features;
use geist_vk::graph::Node;
use geist_vk::kernel::Kernel;
use geist_vk::op::Op::*;
use geist_vk::plan::templates::Templates;
use geist_vk::plan::{Plan, segments};
use geist_vk::quant::Type::{F16, Q4_K};
use geist_vk::tensor::BufferId;

use crate::harness::profiles::hopper;
use crate::harness::{Graph, Value, device, run, run_with};

/// For twelve layers. The host's allocator lays out a kind of block in a few ways.
const MOST_TEMPLATES: usize = 8;

fn plans_of_segments(mut nodes: Vec<Node>, templates: &mut Templates) -> Vec<Plan> {
    let plan = |mut blocks: Vec<_>| templates.plan(&mut blocks, &hopper(), &Default::default()).unwrap();
    segments::split(&mut nodes).map(plan).collect()
}

fn kernels(plans: &[Plan]) -> Vec<Vec<Arc<Kernel>>> {
    let phases = plans.iter().flat_map(|plan| &plan.phases);
    phases.map(|phase| phase.iter().map(|dispatch| dispatch.kernel.clone()).collect()).collect()
}

#[track_caller]
fn assert_segments_fuse_alike(tokens: u64, layer: impl Fn(&mut Graph, Value) -> Value) {
    let mut graph = Graph::default();
    let result = (0..12).fold(graph.input(&[2048, tokens]), |x, _| layer(&mut graph, x));
    graph.keep(result);
    let nodes = graph.lay_out(BufferId(1)).nodes;
    let mut templates = Templates::default();
    let plans = plans_of_segments(nodes.clone(), &mut templates);
    assert!(plans.len() >= 3 && templates.count() <= MOST_TEMPLATES, "{} and {}", plans.len(), templates.count());
    assert_eq!(kernels(&plans), kernels(&[Plan::new(&nodes, &hopper()).unwrap()]));
}

#[test]
fn segments_lose_no_fusion() {
    for (tokens, has_experts) in [(1, false), (8, false), (1, true), (8, true)] {
        assert_segments_fuse_alike(tokens, |graph, x| {
            let x = graph.attention(Q4_K, x, true);
            if has_experts { graph.experts(Q4_K, 16, 256, x) } else { graph.feed_forward(Q4_K, 4096, x) }
        });
    }
    // Layers of other lengths move the cuts.
    for extra in 0..4 {
        assert_segments_fuse_alike(1, |graph, x| {
            let x = (0..extra).fold(x, |x, _| graph.linear(F16, 2048, x, None));
            graph.speech_layer(F16, 100, x)
        });
    }
}

/// Every layer reads one early result, whose memory later ones would otherwise take.
fn deep_graph() -> Graph {
    let mut graph = Graph::default();
    let first = graph.input(&[64]);
    let shared = graph.map(Tanh, &[], &[first]);
    let result = (0..30).fold(first, |x, _| {
        let x = graph.map(Mul, &[], &[x, shared]);
        let x = graph.map(Add, &[], &[x, first]);
        graph.feed_forward(F16, 32, x)
    });
    graph.keep(result);
    graph
}

/// Queues three small graphs that the stream has not seen.
fn unsettle(stream: &mut Stream, nodes: &[Node]) {
    (1..=3).for_each(|count| stream.compute_eagerly(nodes[..count].to_vec(), &[], None).unwrap());
}

#[test]
fn a_passing_graph_runs_in_segments_and_is_planned_whole_when_it_returns() {
    let graph = deep_graph();
    assert!(segments::split(&mut graph.lay_out(BufferId(1)).nodes).count() >= 3);
    let whole = run(&graph, Features::default());
    assert!(whole[0].iter().all(|value| value.is_finite()));
    for (times, plans) in [(1, 3), (2, 3), (3, 4), (4, 4)] {
        let found = run_with(&graph, Features::default(), |stream, nodes| {
            unsettle(stream, &nodes);
            (0..times).for_each(|_| stream.compute_eagerly(nodes.clone(), &[], None).unwrap());
            assert_eq!(stream.cached_plans(), plans);
        });
        assert_eq!(found, whole);
    }
}

/// As a decoder's steps do, the graphs share some of their blocks, and each lies in another buffer.
#[test]
fn blocks_that_share_a_template_keep_their_own_tensors() {
    let mut stream = device().stream(Options { strict: true, ..Options::default() }).unwrap();
    for keys in [20, 21, 40] {
        let mut graph = Graph::default();
        let result = (0..6).fold(graph.input(&[256, 1]), |x, _| {
            let x = graph.speech_layer(F16, keys, x);
            graph.experts(Q4_K, 16, 256, x)
        });
        graph.keep(result);
        let found = run_with(&graph, Features::default(), |_, nodes| {
            unsettle(&mut stream, &nodes);
            let plans = stream.cached_plans();
            stream.compute_eagerly(nodes, &[], None).unwrap();
            stream.synchronize().unwrap();
            assert_eq!(stream.cached_plans(), plans);
        });
        assert!(found[0].iter().all(|value| value.is_finite()));
        assert_eq!(found, run(&graph, Features::default()));
    }
}
