//! The Hadamard transforms that hosts put around attention when its cache is quantised.

use geist_vk::op::Op::*;
use geist_vk::quant::Type::*;

use crate::harness::models::NEOX;
use crate::harness::{FLOOR, ROUNDING, assert_agrees, assert_fuses, built, caps, reshaped, view};

#[test]
fn a_transform_takes_the_norm_and_the_rotation_before_it() {
    for (head, len, mode) in [(128, 128, NEOX), (64, 16, 0), (8, 4, 0)] {
        let graph = built(|graph| {
            let heads = view(graph.input(&[head + 2, 3, 5]), |tensor| tensor.sliced(0, 2..head + 2));
            let normal = graph.norm(heads);
            let turned = graph.rotated(normal, mode);
            graph.transformed(turned, len)
        });
        assert_fuses(&graph, &[], "transform", ROUNDING);
    }
}

#[test]
fn a_transform_stores_into_a_cache_of_any_type() {
    for (ty, disabled) in
        [(Q8_0, &[][..]), (Q4_0, FLOOR), (Q4_1, &[]), (Q5_0, &[]), (Q5_1, &[]), (IQ4_NL, &[]), (F16, &[])]
    {
        let graph = built(|graph| {
            // Whole numbers, whose sums are exact and so round to the same codes.
            let values = (0..3 * 2 * 128u16).flat_map(|at| (f32::from(at * 37 % 23) - 11.0).to_le_bytes());
            let heads = graph.given(F32, &[128, 2, 3], values.collect());
            let transformed = graph.transformed(heads, 64);
            let cache = graph.cached_as(ty, transformed, 5);
            graph.node(Cpy, &[], &[view(cache, |cache| cache.sliced(1, 1..4))], F32, &[128, 3, 2])
        });
        assert_fuses(&graph, disabled, if ty == F16 { "transform | copy" } else { "transform | decode" }, ROUNDING);
    }
}

#[test]
fn a_key_goes_from_its_matmul_to_the_cache_in_one_kernel() {
    /// One step of q8_0, should a value lie between two.
    const ONE_CODE: f32 = 1.0 / 127.0;
    let graph = built(|graph| {
        let heads = graph.input(&[64, 2, 3]);
        let turned = graph.rotated(heads, NEOX);
        let transformed = graph.transformed(turned, 64);
        let cache = graph.cached_as(Q8_0, transformed, 5);
        graph.node(Cpy, &[], &[view(cache, |cache| cache.sliced(1, 1..4))], F32, &[64, 3, 2])
    });
    assert_fuses(&graph, &[], "transform | decode", ONE_CODE);
}

#[test]
fn a_mat_vec_takes_the_transform_of_its_input() {
    for (len, heads, tokens, kernels) in
        [(16, 9, 1, "matvec"), (16, 1, 1, "matvec"), (1024, 2, 1, "hadamard | dots"), (16, 3, 2, "hadamard | matvec")]
    {
        let graph = built(|graph| {
            let x = graph.input(&[len, heads, tokens]);
            let transformed = graph.transformed(x, len);
            graph.linear(F32, 21, reshaped(transformed, &[len * heads, tokens]), None)
        });
        assert_eq!(graph.outline(&caps(&[])), kernels);
        assert_agrees(&graph, &[], ROUNDING);
    }
}
