//! A token's attention together with its rotations and cache writes.

use geist_vk::feature::Feature;
use geist_vk::op::Op::*;
use geist_vk::quant::Type;

use crate::harness::models::NEOX;
use crate::harness::profiles::hopper;
use crate::harness::{FLOOR, Graph, NARROWED, ROUNDING, assert_agrees, assert_fuses, caps, outline, view};

/// Four heads of queries on two of keys. Keeps the result, and both caches.
fn token(head: u64, keys: u64, norms_heads: bool, mode: u32) -> Graph {
    let mut graph = Graph::default();
    let heads = [4, 2, 2].map(|count| graph.input(&[head, count, 1]));
    let [result, caches @ ..] = graph.attend(heads, norms_heads, mode, keys);
    graph.keep(result);
    caches.into_iter().for_each(|cache| graph.keep(cache));
    graph
}

#[test]
fn the_new_key_and_value_are_attended_to_and_stored() {
    // With two keys, half of the result comes from the new one. Keys are rounded to f16 either way.
    for (graph, kernels) in [
        (token(32, 2, false, 0), "decode"),
        (token(40, 70, true, NEOX), "decode"),
        (token(256, 9, true, NEOX), "decode"),
        (token(16, 600, true, NEOX), "decode | merge"),
    ] {
        if caps(&[]).has(Feature::Attention) {
            assert_fuses(&graph, &[], kernels, NARROWED);
        } else {
            assert_agrees(&graph, &[], NARROWED);
        }
    }
}

#[test]
fn a_factor_on_the_queries_joins_the_attention_unless_it_also_shifts_them() {
    for (shift, is_in_place) in [(0.0, false), (0.0, true), (0.25, false), (0.25, true)] {
        let mut graph = Graph::default();
        let heads = [4, 2, 2].map(|count| graph.input(&[32, count, 1]));
        let scale = if is_in_place { Graph::in_place } else { Graph::map };
        let results = graph.attend_with(heads, true, NEOX, 9, |graph, q| scale(graph, Scale, &[-0.3, shift], &[q]));
        results.into_iter().for_each(|result| graph.keep(result));
        assert_eq!(graph.outline(&hopper()) == "decode", shift == 0.0);
        assert_agrees(&graph, &[], NARROWED);
    }
}

#[test]
fn a_rotation_takes_the_factor_after_it() {
    for disabled in [&[], FLOOR] {
        let mut graph = Graph::default();
        let heads = graph.input(&[40, 3, 5]);
        let rotated = graph.rotated(heads, NEOX);
        let scaled = graph.map(Scale, &[0.3], &[rotated]);
        graph.keep(scaled);
        assert_fuses(&graph, disabled, "rope", ROUNDING);
    }
}

#[test]
fn a_cache_that_is_read_before_the_attention_is_written_in_its_place() {
    let mut graph = Graph::default();
    let [q, k, v] = [4, 2, 2].map(|count| graph.input(&[32, count, 1]));
    let [result, keys, _] = graph.attend([q, k, v], false, 0, 8);
    let copy = graph.node(Cont, &[], &[keys], Type::F16, &keys.tensor.ne);
    [result, copy].into_iter().for_each(|value| graph.keep(value));
    let mut nodes = graph.lay_out(geist_vk::tensor::BufferId(1)).nodes;
    assert!(outline(&nodes, &hopper()).starts_with("decode | "));
    let last = nodes.len() - 1;
    nodes.swap(last - 1, last);
    assert!(outline(&nodes, &hopper()).contains("rope"));
}

#[test]
fn queries_may_have_gaps_and_the_value_a_norm() {
    for (head, norms_heads) in [(40, true), (256, true), (32, false)] {
        let mut graph = Graph::default();
        let [both, k, v] = [(2 * head, 4), (head, 2), (head, 2)].map(|(len, count)| graph.input(&[len, count, 1]));
        let (q, v) = (view(both, |tensor| tensor.sliced(0, head..2 * head)), graph.map(RmsNorm, &[0.3], &[v]));
        let results = graph.attend([q, k, v], norms_heads, NEOX, 2);
        results.into_iter().for_each(|result| graph.keep(result));
        assert_eq!(graph.outline(&hopper()), if norms_heads { "decode" } else { "norm | decode" });
        assert_agrees(&graph, &[], NARROWED);
    }
}
