//! What the planner fuses, and what it must leave apart. Needs no device.

use geist_vk::graph::Node;
use geist_vk::op::Op::*;
use geist_vk::plan::dataflow;
use geist_vk::quant::Type::{self, F32, Q4_K};
use geist_vk::tensor::{BufferId, Region};

use crate::harness::models::{EPSILON, QWEN_ROUTER};
use crate::harness::profiles::hopper;
use crate::harness::{Graph, Value, built, outline, reshaped, view};

fn planned(build: impl FnOnce(&mut Graph) -> Value) -> String {
    built(build).outline(&hopper())
}

/// With the last node's result moved to `shift` bytes after the start of the first node's source number `slot`.
fn planned_onto_source(slot: usize, shift: u64, build: impl FnOnce(&mut Graph) -> Value) -> String {
    let mut nodes: Vec<Node> = built(build).lay_out(BufferId(1)).nodes;
    nodes.last_mut().unwrap().dst.offset = nodes[0].src(slot).unwrap().offset + shift;
    outline(&nodes, &hopper())
}

/// Three layers, so that later ones reuse the memory of earlier ones.
fn layers(width: u64, tokens: u64, layer: impl Fn(&mut Graph, Value) -> Value) -> String {
    let plan = planned(|graph| (0..3).fold(graph.input(&[width, tokens]), |x, _| layer(graph, x)));
    // How attention is split is its own affair.
    plan.replace("decode | merge", "decode")
}

#[test]
fn a_speech_layer_takes_six_phases_for_a_token() {
    let plan = layers(768, 1, |graph, x| graph.speech_layer(Type::F16, 1500, x));
    assert_eq!(plan, ["matvec matvec | matvec | matvec | matvec | matvec | matvec"; 3].join(" | "));
}

#[test]
fn a_llama_layer_takes_five_phases_for_a_token() {
    let plan = layers(4096, 1, |graph, x| {
        let x = graph.attention(Q4_K, x, false);
        graph.feed_forward(Q4_K, 14336, x)
    });
    let layer = "matvec matvec matvec | decode | matvec | matvec | matvec";
    assert_eq!(plan, [layer; 3].join(" | "));
}

#[test]
fn a_layer_of_experts_takes_six_phases_for_a_token() {
    let plan = layers(2048, 1, |graph, x| {
        let x = graph.attention(Q4_K, x, true);
        graph.experts(Q4_K, 128, 768, x)
    });
    let layer = "matvec matvec matvec | decode | matvec | dots | matvec | matvec";
    assert_eq!(plan, [layer; 3].join(" | "));
}

#[test]
fn a_prompt_leaves_no_element_wise_node_on_its_own() {
    let dense = layers(4096, 512, |graph, x| graph.feed_forward(Q4_K, 14336, x));
    let sparse = layers(2048, 512, |graph, x| graph.experts(Q4_K, 128, 768, x));
    for (plan, fused) in [(dense, &[("gemm", 6)][..]), (sparse, &[("router", 3), ("group_tokens", 3), ("combine", 3)])]
    {
        let count = |kernel: &str| plan.split(' ').filter(|name| *name == kernel).count();
        assert_eq!(["norm", "map", "map", "map", "soft_max", "copy"].map(count), [0; 6], "{plan}");
        assert!(fused.iter().all(|&(kernel, times)| count(kernel) == times), "{plan}");
    }
}

#[test]
fn a_result_that_is_kept_or_read_elsewhere_is_stored() {
    for (kept, read, kernels) in [(false, false, "map"), (true, false, "map | map"), (false, true, "map | map copy")] {
        let plan = planned(|graph| {
            let [x, y] = [(); 2].map(|()| graph.input(&[64]));
            let activated = graph.map(Silu, &[], &[x]);
            let scaled = graph.map(Mul, &[], &[activated, y]);
            let other = read.then(|| graph.map(Cont, &[], &[activated]));
            other.into_iter().chain(kept.then_some(activated)).for_each(|value| graph.keep(value));
            scaled
        });
        assert_eq!(plan, kernels);
    }
}

#[test]
fn a_result_that_nothing_overwrites_is_stored() {
    let graph = built(|graph| {
        let x = graph.input(&[64, 16]);
        let normal = graph.norm(x);
        graph.linear(Type::F16, 64, normal, None)
    });
    let mut nodes = graph.lay_out(BufferId(1)).nodes;
    assert_eq!(outline(&nodes, &hopper()), "convert_f16 | gemm");
    dataflow::link(&mut nodes);
    assert_eq!(outline(&nodes, &hopper()), "norm convert_f16 | gemm");
}

#[test]
fn a_group_that_its_kernel_cannot_do_runs_as_its_nodes() {
    let mut nodes = built(|graph| {
        let x = graph.input(&[8, 2]);
        let copy = graph.map(Cont, &[], &[x]);
        graph.map(Relu, &[], &[copy])
    })
    .lay_out(BufferId(1))
    .nodes;
    assert_eq!(outline(&nodes, &hopper()), "map");
    let source = &mut nodes[0].sources[0].as_mut().unwrap().tensor;
    (source.region, source.nb[1]) = (Region::Buffer(BufferId(2)), 1 << 32);
    assert_eq!(outline(&nodes, &hopper()), "copy copy | map");
}

#[test]
fn a_norm_that_more_than_matmuls_read_is_stored() {
    let plan = planned(|graph| {
        let x = graph.input(&[256]);
        let normal = graph.norm(x);
        let matmul = graph.linear(Q4_K, 256, normal, None);
        graph.map(Add, &[], &[matmul, normal])
    });
    assert_eq!(plan, "norm | matvec");
}

#[test]
fn a_node_does_not_wait_past_a_write_to_its_input() {
    let disturbed = |head: fn(&mut Graph, Value) -> Value, last: fn(&mut Graph, Value) -> Value| {
        planned(|graph| {
            let x = graph.input(&[256]);
            let first = head(graph, x);
            graph.in_place(Fill, &[1.0], &[x]);
            last(graph, first)
        })
    };
    let add = |graph: &mut Graph, x| {
        let bias = graph.input(&[256]);
        graph.map(Add, &[], &[x, bias])
    };
    let matmul = |graph: &mut Graph, x| graph.linear(Q4_K, 256, x, None);
    assert_eq!(disturbed(|graph, x| graph.map(Silu, &[], &[x]), add), "map | ramp map");
    assert_eq!(disturbed(matmul, add), "matvec | ramp map");
    assert_eq!(disturbed(Graph::norm, matmul), "norm | ramp matvec");
    assert_eq!(disturbed(Graph::norm, |graph, x| graph.rotated(x, 0)), "norm | ramp rope");
}

#[test]
fn a_result_may_replace_an_input_only_exactly() {
    let chain = |graph: &mut Graph| {
        let [x, y] = [(); 2].map(|()| graph.input(&[64, 4]));
        let activated = graph.map(Silu, &[], &[view(x, |tensor| tensor.sliced(1, 0..2))]);
        graph.map(Mul, &[], &[activated, view(y, |tensor| tensor.sliced(1, 0..2))])
    };
    assert_eq!(planned_onto_source(0, 0, chain), "map");
    assert_eq!(planned_onto_source(0, 16, chain), "map | map");
}

#[test]
fn a_matmul_does_not_store_over_its_weights() {
    let plan = planned_onto_source(0, 0, |graph| {
        let x = graph.input(&[256]);
        let matmul = graph.linear(F32, 256, x, None);
        graph.map(Add, &[], &[matmul, x])
    });
    assert_eq!(plan, "matvec | map");
}

#[test]
fn a_weighted_sum_over_its_own_input_goes_through_working_memory() {
    let plan = planned_onto_source(0, 0, |graph| {
        let (results, weights) = (graph.input(&[64, 4, 3]), graph.input(&[1, 4, 3]));
        graph.combine(results, weights)
    });
    assert_eq!(plan, "combine | copy");
}

#[test]
fn a_value_that_is_read_before_it_is_overwritten_in_place_is_stored() {
    let plan = planned(|graph| {
        let x = graph.input(&[64]);
        let normal = graph.map(Norm, &[EPSILON], &[x]);
        let seen = graph.map(Cont, &[], &[normal]);
        graph.keep(seen);
        graph.in_place(Mul, &[], &[normal, x])
    });
    assert_eq!(plan, "layer_norm | copy map");
}

#[test]
fn probabilities_that_are_kept_are_stored_beside_the_router() {
    let plan = planned(|graph| {
        let logits = graph.input(&[32, 2]);
        let choice = graph.choose(QWEN_ROUTER, logits);
        graph.keep(choice[0]);
        graph.weigh(QWEN_ROUTER, choice)
    });
    assert_eq!(plan, "soft_max router");
}

#[test]
fn the_router_does_not_store_early_over_what_is_still_read() {
    let mut nodes = built(|graph| {
        let (logits, other) = (graph.input(&[32, 2]), graph.input(&[8, 2]));
        let choice = graph.choose(QWEN_ROUTER, logits);
        let bystander = graph.map(Cont, &[], &[other]);
        [bystander, choice[1]].into_iter().for_each(|value| graph.keep(value));
        reshaped(graph.weigh(QWEN_ROUTER, choice), &[8, 2])
    })
    .lay_out(BufferId(1))
    .nodes;
    assert_eq!(outline(&nodes, &hopper()), "router copy");
    nodes.last_mut().unwrap().dst.offset = nodes[2].src(0).unwrap().offset;
    let plan = outline(&nodes, &hopper());
    assert!(plan.starts_with("router") && plan.ends_with("| map"), "{plan}");
}

#[test]
fn a_long_prompt_decodes_a_quantised_cache_once_unless_that_takes_too_much_memory() {
    for (tokens, keys, is_decoded) in [(512, 16384, true), (64, 16384, false), (512, 512, false), (512, 65536, false)] {
        let plan = planned(|graph| {
            let [k, v] = [(); 2].map(|()| graph.typed(Type::Q8_0, &[128, keys, 8]));
            let sources = [graph.input(&[128, tokens, 32]), k, v];
            graph.node(FlashAttnExt, &[1f32.to_bits()], &sources, F32, &[128, 32, tokens])
        });
        assert_eq!(plan.starts_with("to_f16 to_f16 | prefill"), is_decoded, "{plan}");
    }
}
