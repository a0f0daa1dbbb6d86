//! The router and the weighted sum of a mixture of experts.

use geist_vk::feature::Feature;
use geist_vk::op::Op::*;
use geist_vk::plan::Plan;
use geist_vk::quant::Type;
use geist_vk::tensor::BufferId;

use crate::harness::models::{Guard, QWEN_ROUTER, Router};
use crate::harness::profiles::hopper;
use crate::harness::{
    FLOOR, Graph, ROUNDING, Value, assert_agrees, assert_close, assert_fuses, built, caps, results, view,
};

const ROUTERS: [Router; 7] = [
    QWEN_ROUTER,
    Router { normaliser: Some(Guard::ClampInPlace), ..QWEN_ROUTER },
    Router { normaliser: None, sort: TopK, chosen: 1, ..QWEN_ROUTER },
    Router { normaliser: Some(Guard::Nothing), chosen: 11, ..QWEN_ROUTER },
    Router { gating: &[Sigmoid], biased: true, scale: Some(2.5), ..QWEN_ROUTER },
    Router { gating: &[Softplus, Sqrt], biased: true, normaliser: Some(Guard::Shift), ..QWEN_ROUTER },
    Router { gating: &[], late_soft_max: true, normaliser: None, chosen: 4, ..QWEN_ROUTER },
];

/// Reads the ids as an expert matmul does, and keeps them.
fn use_ids(graph: &mut Graph, ids: Value) {
    let copy = graph.node(Cont, &[], &[ids], Type::I32, &ids.tensor.ne);
    graph.keep(copy);
}

#[test]
fn every_router_is_one_kernel_and_breaks_ties_as_the_sort_does() {
    for (router, experts) in ROUTERS.into_iter().zip([128, 60, 13, 11, 64, 37, 32]) {
        let mut graph = Graph::default();
        // With so few levels, most choices are between equals.
        let logits = graph.noise(Type::F32, &[experts, 5], 7);
        let choice = graph.choose(router, logits);
        let weights = graph.weigh(router, choice);
        graph.keep(weights);
        use_ids(&mut graph, choice[1]);
        assert_fuses(&graph, &[], "router | copy", ROUNDING);
    }
}

#[test]
fn the_matmul_of_a_few_tokens_chooses_their_experts() {
    let shapes = [(128, 1), (60, 2), (13, 1), (11, 3), (64, 1), (37, 1), (17, 8)];
    let cases = [(48, "matvec"), (512, "dots")].map(|form| ROUTERS.into_iter().zip(shapes).zip([form; 7]));
    for ((router, (experts, tokens)), (len, kernel)) in cases.into_iter().flatten() {
        let mut graph = Graph::default();
        // A device with few cores leaves many long rows to the mat-vec.
        let (x, experts) = (graph.input(&[len, tokens]), if kernel == "dots" { experts.min(16) } else { experts });
        let logits = graph.linear(Type::F32, experts, x, None);
        let choice = graph.choose(router, logits);
        let weights = graph.weigh(router, choice);
        graph.keep(weights);
        use_ids(&mut graph, choice[1]);
        assert_fuses(&graph, &[], &format!("{kernel} | copy"), ROUNDING);
    }
}

#[test]
fn a_choice_passes_other_matmuls_unless_one_makes_its_bias() {
    for (is_bias, kernels) in [(false, "matvec matvec"), (true, "matvec matvec | router")] {
        let mut graph = Graph::default();
        let x = graph.input(&[48]);
        let [logits, other] = [Type::F32, Type::F16].map(|ty| graph.linear(ty, 40, x, None));
        graph.keep(other);
        let probabilities = graph.map(Sigmoid, &[], &[logits]);
        let bias = if is_bias { other } else { graph.input(&[40]) };
        let scores = graph.map(Add, &[], &[probabilities, bias]);
        let router = Router { gating: &[], ..QWEN_ROUTER };
        let [_, ids] = graph.choose(router, scores);
        let weights = graph.weigh(router, [probabilities, ids]);
        graph.keep(weights);
        assert_fuses(&graph, &[], kernels, ROUNDING);
    }
}

#[test]
fn a_choice_that_reads_a_later_result_stays_apart() {
    let router = Router { gating: &[], ..QWEN_ROUTER };
    let mut graph = Graph::default();
    let x = graph.input(&[48]);
    let logits = graph.linear(Type::F32, 40, x, None);
    let scores = graph.map(Neg, &[], &[logits]);
    let [_, ids] = graph.choose(router, scores);
    let weights = graph.weigh(router, [logits, ids]);
    graph.keep(weights);
    assert_fuses(&graph, &[], "matvec | map | router", ROUNDING);
}

#[test]
fn ids_may_be_read_before_the_weights_are_made() {
    let mut graph = Graph::default();
    let logits = graph.input(&[128, 5]);
    let choice = graph.choose(QWEN_ROUTER, logits);
    use_ids(&mut graph, choice[1]);
    let weights = graph.weigh(QWEN_ROUTER, choice);
    graph.keep(weights);
    assert_fuses(&graph, &[], "router | copy", ROUNDING);
}

#[test]
fn a_sort_that_is_kept_is_stored_whole() {
    let mut graph = Graph::default();
    let logits = graph.noise(Type::F32, &[128, 3], 7);
    let choice = graph.choose(QWEN_ROUTER, logits);
    let weights = graph.weigh(QWEN_ROUTER, choice);
    [weights, choice[1]].into_iter().for_each(|value| graph.keep(value));
    assert_fuses(&graph, &[], "router", ROUNDING);
}

#[test]
fn experts_may_be_ranked_by_scores_of_their_own() {
    let router = Router { gating: &[], ..QWEN_ROUTER };
    let mut graph = Graph::default();
    let (scores, logits) = (graph.input(&[40, 3]), graph.input(&[40, 3]));
    let probabilities = graph.map(Sigmoid, &[], &[logits]);
    let [_, ids] = graph.choose(router, scores);
    let weights = graph.weigh(router, [probabilities, ids]);
    graph.keep(weights);
    use_ids(&mut graph, ids);
    assert_fuses(&graph, &[], "router | copy", ROUNDING);
}

#[test]
fn the_weighted_sum_takes_the_shared_expert_and_the_residual() {
    for (columns, choices, tokens, disabled) in [(64, 8, 1, &[][..]), (1030, 2, 7, &[]), (37, 3, 5, FLOOR)] {
        let mut graph = Graph::default();
        let results = view(graph.input(&[columns + 4, choices, tokens]), |tensor| tensor.sliced(0, 4..columns + 4));
        let weights = graph.input(&[1, choices, tokens]);
        let [shared, residual] = [(); 2].map(|()| graph.input(&[columns, tokens]));
        let sum = graph.combine(results, weights);
        let sum = graph.map(Add, &[], &[sum, shared]);
        let sum = graph.map(Add, &[], &[residual, sum]);
        graph.keep(sum);
        assert_fuses(&graph, disabled, "combine", ROUNDING);
    }
}

#[test]
fn the_weighted_sum_takes_the_biases_of_the_experts() {
    const NO_BIAS: u64 = u32::MAX as u64;
    let mut graph = Graph::default();
    let (results, biases, weights) = (graph.input(&[40, 4, 3]), graph.input(&[40, 7]), graph.input(&[1, 4, 3]));
    let ids = graph.indexes(&[4, 3], |slot| if slot == 5 { NO_BIAS } else { slot * 3 % 7 });
    let biased = graph.map(AddId, &[], &[results, biases, ids]);
    let sum = graph.combine(biased, weights);
    graph.keep(sum);
    assert_fuses(&graph, &[], "combine", ROUNDING);
}

#[test]
fn layers_of_experts_that_reuse_memory_agree_with_their_nodes() {
    let mut graph = Graph::default();
    let result = (0..2).fold(graph.input(&[32, 1]), |x, _| graph.experts(Type::F32, 16, 32, x));
    graph.keep(result);
    assert_fuses(&graph, &[], &["matvec | matvec | matvec | combine"; 2].join(" | "), ROUNDING);
    assert_agrees(&graph, FLOOR, ROUNDING);
}

#[test]
fn few_tokens_sum_their_experts_inside_their_matmul() {
    // Three choices do not divide a workgroup's lane groups, and -1 is a choice that adds nothing.
    for (choices, tokens, skipped, has_biases) in [(4, 1, 9, false), (3, 1, 1, false), (3, 1, 1, true), (3, 5, 7, true)]
    {
        let mut graph = Graph::default();
        let ids =
            graph.indexes(&[choices, tokens], |slot| if slot == skipped { u32::MAX.into() } else { 7 * slot % 11 });
        let (x, weights) = (graph.input(&[256, choices, tokens]), graph.input(&[1, choices, tokens]));
        let results = graph.linear(Type::Q4_K, 70, x, Some((30, ids)));
        let results = if has_biases { graph.biased(results, (30, ids)) } else { results };
        let (combined, residual) = (graph.combine(results, weights), graph.input(&[70, tokens]));
        let sum = graph.map(Add, &[], &[combined, residual]);
        graph.keep(sum);
        if caps(&[]).has(Feature::IntDot) {
            assert_fuses(&graph, &[], "matvec", ROUNDING);
        } else {
            assert_fuses(&graph, &[], "matvec | combine", ROUNDING);
        }
    }
}

#[test]
fn each_expert_may_have_a_factor_of_its_own() {
    for (tokens, disabled) in [(1, &[][..]), (2, &[]), (3, &[]), (1, FLOOR)] {
        let mut graph = Graph::default();
        let (ids, x) = (graph.indexes(&[3, tokens], |slot| 5 - slot % 6), graph.input(&[256, 3, tokens]));
        let [scales, weights] = [(); 2].map(|()| graph.input(&[1, 3, tokens]));
        let results = graph.linear(Type::Q4_K, 70, x, Some((12, ids)));
        let scaled = graph.map(Mul, &[], &[results, scales]);
        let sum = graph.combine(scaled, weights);
        graph.keep(sum);
        assert!(graph.outline(&hopper()).ends_with(if tokens < 3 { "matvec" } else { "| combine" }));
        assert_agrees(&graph, disabled, ROUNDING);
    }
}

#[test]
fn a_gated_shared_expert_leaves_room_for_the_residual() {
    let mut graph = Graph::default();
    let (ids, [x, weights]) = (graph.indexes(&[2, 1], |choice| choice), [256, 1].map(|len| graph.input(&[len, 2, 1])));
    let [hidden, gate, residual] = [256, 1, 64].map(|len| graph.input(&[len]));
    let results = graph.linear(Type::Q4_K, 64, x, Some((2, ids)));
    let (routed, shared) = (graph.combine(results, weights), graph.linear(Type::Q4_K, 64, hidden, None));
    let gate = graph.map(Sigmoid, &[], &[gate]);
    let shared = graph.map(Mul, &[], &[shared, gate]);
    let sum = [shared, residual].into_iter().fold(routed, |sum, term| graph.map(Add, &[], &[sum, term]));
    graph.keep(sum);
    assert_eq!(graph.outline(&hopper()), "matvec | matvec");
    assert_agrees(&graph, &[], ROUNDING);
}

#[test]
fn a_shared_expert_and_the_chosen_ones_divide_the_cores() {
    let graph = built(|graph| {
        let (ids, [x, hidden]) = (graph.indexes(&[4, 1], |choice| choice), [512, 256].map(|len| graph.input(&[len])));
        let shared = graph.linear(Type::Q6_K, 600, hidden, None);
        graph.keep(shared);
        graph.gated(Type::Q4_K, 150, x, Some((4, ids)))
    });
    let plan = Plan::new(&graph.lay_out(BufferId(1)).nodes, &hopper()).unwrap();
    let [shared, chosen] = &plan.phases.concat()[..] else { panic!("there are not two dispatches") };
    let groups = u64::from(shared.groups + chosen.groups);
    assert!(plan.phases.len() == 1 && shared.groups < chosen.groups && groups <= hopper().cores, "{groups} workgroups");
    assert_close(&results(&graph, &[]), &results(&graph, &[Feature::Fusion]), ROUNDING, "against the nodes");
}
