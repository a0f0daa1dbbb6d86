//! Gates whose rows share a matrix with the values', and experts with biases.

use geist_vk::feature::Feature::{self, Coopmat, Fusion};
use geist_vk::op::Op::*;
use geist_vk::quant::Type::{self, *};

use super::matmuls::wide_kernels;
use crate::harness::profiles::hopper;
use crate::harness::{FLOOR, Graph, ROUNDING, Value, assert_agrees, assert_fuses, run, view};

const ROWS: u64 = 13;
const LEN: u64 = 64;
const EXPERTS: u64 = 4;
const SKIPPED: u64 = u32::MAX as u64;

/// A weight type, tokens, what is turned off, and the kernels: one case for each that can take experts.
fn kernels() -> [(Type, u64, &'static [Feature], &'static str); 4] {
    [
        (Q4_0, 1, &[], "matvec"),
        (F16, 1, FLOOR, "matvec"),
        (Q8_0, 19, &[], wide_kernels(&[], true)),
        (Q8_0, 19, &[Coopmat], wide_kernels(&[Coopmat], true)),
    ]
}

/// An input, and two experts for each of its tokens. The second choice of all is `odd_one`.
fn tokens(graph: &mut Graph, count: u64, odd_one: u64) -> (Value, (u64, Value)) {
    let ids = graph.indexes(&[2, count], |slot| if slot == 1 { odd_one } else { (slot * 3 + 1) % EXPERTS });
    (graph.input(&[LEN, 1, count]), (EXPERTS, ids))
}

fn columns(matmul: Value, first: u64) -> Value {
    view(matmul, |tensor| tensor.sliced(0, first..first + ROWS))
}

fn glu(graph: &mut Graph, is_swapped: bool, sources: &[Value]) {
    let [_, rest @ ..] = sources[0].tensor.ne;
    let result = graph.node(Swiglu, &[0, is_swapped.into()], sources, F32, &[&[ROWS], &rest[..]].concat());
    graph.keep(result);
}

#[test]
fn a_matmul_takes_the_glu_of_its_halves() {
    for (is_swapped, count, kernels) in
        [(false, 1, "matvec"), (true, 1, "matvec"), (true, 19, wide_kernels(&[], false))]
    {
        let mut graph = Graph::default();
        let x = graph.input(&[LEN, count]);
        let both = graph.linear(Q8_0, 2 * ROWS, x, None);
        glu(&mut graph, is_swapped, &[both]);
        assert_fuses(&graph, &[], kernels, ROUNDING);
    }
}

#[test]
fn experts_take_the_glu_of_views_of_their_halves() {
    for (ty, count, disabled, kernels) in kernels() {
        let mut graph = Graph::default();
        let (x, experts) = tokens(&mut graph, count, 2);
        let both = graph.linear(ty, 2 * ROWS, x, Some(experts));
        glu(&mut graph, false, &[columns(both, 0), columns(both, ROWS)]);
        assert_fuses(&graph, disabled, kernels, ROUNDING);
    }
}

#[test]
fn a_glu_of_anything_but_the_halves_stays_apart() {
    let sources: [fn(&mut Graph, Value) -> [Value; 2]; 3] = [
        |_, both| [columns(both, 0), columns(both, 1)],
        |graph, both| [columns(both, 0), graph.input(&[ROWS])],
        |graph, both| {
            graph.keep(both);
            [columns(both, 0), columns(both, ROWS)]
        },
    ];
    for sources in sources {
        let mut graph = Graph::default();
        let x = graph.input(&[LEN]);
        let both = graph.linear(Q8_0, 2 * ROWS, x, None);
        let sources = sources(&mut graph, both);
        glu(&mut graph, false, &sources);
        assert_eq!(graph.outline(&hopper()), "matvec | map");
    }
}

#[test]
fn gated_experts_take_their_biases() {
    for (ty, count, disabled, kernels) in kernels() {
        let mut graph = Graph::default();
        let (x, experts) = tokens(&mut graph, count, SKIPPED);
        let [up, gate] = [(); 2].map(|()| {
            let matmul = graph.linear(ty, ROWS, x, Some(experts));
            graph.biased(matmul, experts)
        });
        glu(&mut graph, false, &[gate, up]);
        assert_fuses(&graph, disabled, kernels, ROUNDING);
    }
}

#[test]
fn a_sum_follows_the_biases_and_a_gate_without_them_has_its_own_matmul() {
    for (is_gated, kernels) in [(false, "matvec"), (true, "matvec | matvec")] {
        let mut graph = Graph::default();
        let (x, experts) = tokens(&mut graph, 1, 2);
        let matmul = graph.linear(F16, ROWS, x, Some(experts));
        let biased = graph.biased(matmul, experts);
        let other = if is_gated { graph.linear(F16, ROWS, x, Some(experts)) } else { graph.input(&[ROWS, 2]) };
        let result = graph.map(if is_gated { Swiglu } else { Add }, &[], &[other, biased]);
        graph.keep(result);
        assert_fuses(&graph, &[], kernels, ROUNDING);
    }
}

#[test]
fn biases_that_other_ids_choose_stay_apart() {
    let mut graph = Graph::default();
    let [(x, experts), (_, others)] = [2, 3].map(|second| tokens(&mut graph, 1, second));
    let matmul = graph.linear(F16, ROWS, x, Some(experts));
    let biased = graph.biased(matmul, others);
    graph.keep(biased);
    assert_eq!(graph.outline(&hopper()), "matvec | add_id");
    assert_agrees(&graph, &[], ROUNDING);
}

#[test]
fn an_unknown_expert_is_nan_with_its_bias_too() {
    let mut graph = Graph::default();
    let (x, experts) = tokens(&mut graph, 1, 1 << 30);
    let matmul = graph.linear(F16, ROWS, x, Some(experts));
    let biased = graph.biased(matmul, experts);
    graph.keep(biased);
    assert_eq!(graph.outline(&hopper()), "matvec");
    for disabled in [None, Some(Fusion)] {
        let results = run(&graph, disabled.into_iter().collect()).concat();
        assert!((0..).zip(results).all(|(at, value)| value.is_nan() == (at >= ROWS)));
    }
}
