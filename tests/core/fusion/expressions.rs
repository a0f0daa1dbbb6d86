//! Patterns that no code names: each kernel takes whatever expression the data allows.

use geist_vk::feature::Feature::{self, Coopmat, Gemm};
use geist_vk::op::Op::*;
use geist_vk::quant::Type::{self, *};

use super::matmuls::wide_kernels;
use crate::harness::models::{EPSILON, NEOX};
use crate::harness::profiles::hopper;
use crate::harness::{
    FLOOR, Graph, NARROWED, ROUNDING, Value, assert_agrees, assert_fuses, built, caps, reshaped, view,
};

const ROWS: u64 = 13;

/// Times a new tensor of the same shape.
fn times_other(graph: &mut Graph, value: Value) -> Value {
    let other = graph.input(&value.tensor.ne);
    graph.map(Mul, &[], &[value, other])
}

/// Plus a new tensor of this shape.
fn plus(graph: &mut Graph, value: Value, lens: &[u64]) -> Value {
    let other = graph.input(lens);
    graph.map(Add, &[], &[value, other])
}

#[test]
fn every_matmul_kernel_takes_a_sigmoid_and_a_mul() {
    let small_n = if caps(&[]).has(Gemm) { "small_n" } else { "matvec" };
    let cases: [(Type, [u64; 2], &[Feature], &str); 6] = [
        (Q4_0, [64, 1], &[], "matvec"),
        (Q8_0, [256, 5], &[], small_n),
        (Q8_0, [64, 19], &[], wide_kernels(&[], false)),
        (Q8_0, [64, 19], &[Coopmat], wide_kernels(&[Coopmat], false)),
        (F16, [64, 19], FLOOR, "simt"),
        (F32, [1100, 19], FLOOR, "simt | split_k"),
    ];
    for (ty, lens, disabled, kernels) in cases {
        let graph = built(|graph| {
            let x = graph.input(&lens);
            let sums = graph.linear(ty, ROWS, x, None);
            let gate = graph.map(Sigmoid, &[], &[sums]);
            times_other(graph, gate)
        });
        assert_fuses(&graph, disabled, kernels, ROUNDING);
    }
}

#[test]
fn a_matmul_takes_a_value_twice_a_short_operand_and_a_gate_that_is_spelt_out() {
    let graph = built(|graph| {
        let x = graph.input(&[64, 4]);
        let [gate, up] = [(); 2].map(|()| graph.linear(F16, 12, x, None));
        let squashed = graph.map(Sigmoid, &[], &[gate]);
        let activated = graph.map(Mul, &[], &[gate, squashed]);
        let gated = graph.map(Mul, &[], &[up, activated]);
        plus(graph, gated, &[4, 2])
    });
    assert_fuses(&graph, FLOOR, "matvec", ROUNDING);
}

#[test]
fn a_matmul_does_not_wait_for_an_operand_that_comes_phases_later() {
    let graph = built(|graph| {
        let x = graph.input(&[64]);
        let gate = graph.linear(F16, 32, x, None);
        let deep = (0..2).fold(x, |x, _| graph.linear(F16, 32, x, None));
        let normal = graph.map(RmsNorm, &[EPSILON], &[deep]);
        let gate = graph.map(Silu, &[], &[gate]);
        graph.map(Mul, &[], &[normal, gate])
    });
    assert_fuses(&graph, &[], "matvec matvec | matvec | norm", ROUNDING);
}

/// As Qwen3.5: the gate lies between the queries, and meets the heads as one row.
fn gated_attention(graph: &mut Graph, mixed: Value) -> Value {
    let [head, heads, tokens, _] = mixed.tensor.ne;
    let gate = view(graph.input(&[2 * head, heads, tokens]), |tensor| tensor.sliced(0, head..2 * head));
    let gate = graph.node(Cont, &[], &[gate], F32, &[head * heads, tokens]);
    let gate = graph.map(Sigmoid, &[], &[gate]);
    graph.map(Mul, &[], &[reshaped(mixed, &gate.tensor.ne), gate])
}

#[test]
fn attention_takes_its_gate() {
    let prefill = if caps(&[]).has(Coopmat) { "block_mask | prefill" } else { "block_mask | tiled" };
    let cases: [(u64, u64, u64, &[Feature], &str); 4] = [
        (32, 1, 9, &[], "decode"),
        (21, 3, 9, FLOOR, "decode"),
        (16, 1, 600, &[], "decode | merge"),
        (40, 19, 40, &[], prefill),
    ];
    for (head, tokens, keys, disabled, kernels) in cases {
        let graph = built(|graph| {
            let [k, v] = [(); 2].map(|()| graph.typed(F16, &[head, keys, 2]));
            let sources = [graph.input(&[head, tokens, 4]), k, v, graph.typed(F16, &[keys, tokens])];
            let mixed = graph.node(FlashAttnExt, &[1f32.to_bits()], &sources, F32, &[head, 4, tokens]);
            gated_attention(graph, mixed)
        });
        assert_fuses(&graph, disabled, kernels, ROUNDING);
    }
}

#[test]
fn a_new_token_takes_its_gate_too() {
    let graph = built(|graph| {
        let heads = [4, 2, 2].map(|count| graph.input(&[32, count, 1]));
        let [mixed, ..] = graph.attend(heads, true, NEOX, 9);
        gated_attention(graph, mixed)
    });
    assert_eq!(graph.outline(&hopper()), "decode");
    assert_agrees(&graph, &[], NARROWED);
}

/// Gemma's end of a block, and the start of the next. Keeps the residual stream.
fn between_blocks(graph: &mut Graph, ty: Type, width: u64, tokens: u64) -> Value {
    let x = graph.input(&[64, tokens]);
    let change = graph.linear(ty, width, x, None);
    let change = graph.norm(change);
    let stream = plus(graph, change, &[width, tokens]);
    graph.keep(stream);
    graph.norm(stream)
}

#[test]
fn a_post_norm_a_residual_and_a_pre_norm_are_one_kernel() {
    for (width, tokens) in [(96, 1), (1030, 3), (40, 300)] {
        let graph = built(|graph| between_blocks(graph, F32, width, tokens));
        assert!(graph.outline(&hopper()).ends_with("| map_rows") && !graph.outline(&hopper()).contains("norm"));
        assert_agrees(&graph, &[], ROUNDING);
    }
}

#[test]
fn the_next_matmuls_take_a_post_norm_a_residual_and_a_pre_norm() {
    let wide = "convert_f16 | gemm | convert_f16 | gemm gemm";
    for (ty, tokens, kernels) in
        [(F16, 1, "matvec | matvec matvec"), (Q8_0, 1, "matvec | matvec matvec"), (Q8_0, 70, wide)]
    {
        let graph = built(|graph| {
            let normal = between_blocks(graph, ty, 96, tokens);
            let [first, second] = [ROWS, 2 * ROWS].map(|rows| graph.linear(ty, rows, normal, None));
            graph.keep(first);
            second
        });
        assert_eq!(graph.outline(&hopper()), kernels);
        assert_agrees(&graph, &[], if ty == F16 { ROUNDING } else { NARROWED });
    }
}

#[test]
fn a_prologue_does_not_store_late_what_is_read_early() {
    let graph = built(|graph| {
        let x = graph.input(&[64]);
        let normal = graph.norm(x);
        let stream = plus(graph, normal, &[64]);
        let normal = graph.norm(stream);
        let seen = graph.map(Cont, &[], &[stream]);
        graph.keep(seen);
        graph.linear(F16, ROWS, normal, None)
    });
    assert_fuses(&graph, &[], "norm | copy matvec", ROUNDING);
}

#[test]
fn a_soft_max_and_a_glu_take_what_follows() {
    for (op, len, kernel) in [(SoftMax, 37, "soft_max"), (Swiglu, 40, "map")] {
        let graph = built(|graph| {
            let x = graph.input(&[if op == Swiglu { 2 * len } else { len }, 3]);
            let result = graph.node(op, &[if op == Swiglu { 0 } else { 1f32.to_bits() }], &[x], F32, &[len, 3]);
            let scaled = times_other(graph, result);
            graph.map(Tanh, &[], &[scaled])
        });
        assert_fuses(&graph, &[], kernel, ROUNDING);
    }
}

#[test]
fn a_narrow_result_keeps_its_rounding() {
    for ty in [F16, BF16] {
        let graph = built(|graph| {
            let x = graph.input(&[64]);
            let wide = graph.map(Exp, &[], &[x]);
            let narrow = graph.node(Neg, &[], &[wide], ty, &[64]);
            graph.map(Add, &[], &[wide, narrow])
        });
        // What is left is the rounding error alone.
        assert_fuses(&graph, &[], "map", 0.0);
    }
}

#[test]
fn convolutions_take_a_bias_a_residual_and_an_activation() {
    let (planar, solid) = (&[1; 6][..], &[1, 1, 1, 0, 0, 0, 1, 1, 1, 2, 2, 3][..]);
    let cases = [
        (Conv2d, planar, F16, [[3, 3, 8, 5], [7, 6, 8, 2], [7, 6, 5, 2]], [1, 1, 5, 1]),
        (Conv2d, planar, F32, [[3, 3, 70, 3], [3, 2, 70, 1], [3, 2, 3, 1]], [1, 1, 3, 1]),
        (Conv3d, solid, F32, [[2, 2, 2, 6], [4, 3, 3, 4], [3, 2, 2, 6]], [1, 1, 1, 3]),
        (ConvTranspose2d, &[2], F32, [[3, 3, 5, 2], [4, 3, 2, 1], [9, 7, 5, 1]], [1, 1, 5, 1]),
        (ConvTranspose1d, &[2, 0, 1], F32, [[3, 5, 2, 1], [6, 2, 1, 1], [13, 5, 1, 1]], [1, 5, 1, 1]),
        (Conv2dDw, planar, F32, [[3, 3, 1, 5], [7, 6, 5, 1], [7, 6, 5, 1]], [1, 1, 5, 1]),
    ];
    for (op, params, ty, [weights, image, result], bias) in cases {
        let graph = built(|graph| {
            let sources = [graph.typed(ty, &weights), graph.input(&image)];
            let filtered = graph.node(op, params, &sources, F32, &result);
            let biased = plus(graph, filtered, &bias);
            let sum = plus(graph, biased, &result);
            graph.map(Silu, &[], &[sum])
        });
        assert!(!graph.outline(&caps(&[])).contains("map"), "{op}");
        assert_agrees(&graph, &[], ROUNDING);
    }
}

#[test]
fn a_scan_takes_what_follows_its_results_and_the_copy_of_its_state() {
    for tokens in [1, 19] {
        // As Mamba 2.
        let graph = built(|graph| {
            let (lens, groups) = ([3, 4, tokens, 2], [8, 2, tokens, 2]);
            let shapes = [[8, 3, 4, 2], lens, [4, tokens, 2, 1], [1, 4, 1, 1], groups, groups];
            let mut sources = Vec::from(shapes.map(|lens| graph.input(&lens)));
            sources.push(graph.indexes(&[2], |sequence| 1 - sequence));
            let results = 24 * tokens;
            let both = graph.node(SsmScan, &[1], &sources, F32, &[results + 192]);
            let states = graph.input(&[192]);
            graph.onto(Cpy, &[], &[view(both, |tensor| tensor.sliced(0, results..results + 192))], states.tensor);
            let (skip, gate) = (graph.input(&[1, 4]), graph.input(&lens));
            let skipped = graph.map(Mul, &[], &[sources[1], skip]);
            let sum = graph.map(Add, &[], &[reshaped(both, &lens), skipped]);
            graph.map(Swiglu, &[], &[gate, sum])
        });
        assert_fuses(&graph, &[], "ssm_scan", ROUNDING);
    }
}

#[test]
fn linear_attention_takes_a_gate_over_several_sequences() {
    let graph = built(|graph| {
        let lens = [12, 2, 10];
        let sources = [lens, lens, lens, lens, [288, 2, 1]].map(|lens| graph.input(&lens));
        let both = graph.node(GatedLinearAttn, &[1f32.to_bits()], &sources, F32, &[24, 10 + 24]);
        times_other(graph, reshaped(both, &[24, 10]))
    });
    assert_fuses(&graph, &[], "linear_attention", ROUNDING);
}

#[test]
fn a_scan_does_not_read_an_operand_before_it_is_made() {
    let graph = built(|graph| {
        let sources = [[8, 2, 3], [8, 2, 3], [8, 2, 3], [1, 2, 3], [1, 2, 3], [8, 8, 2]].map(|lens| graph.input(&lens));
        let both = graph.node(GatedDeltaNet, &[1], &sources, F32, &[16, 3 + 8]);
        let x = graph.input(&[64, 3]);
        let gate = graph.linear(F16, 16, x, None);
        graph.keep(gate);
        graph.map(Mul, &[], &[reshaped(both, &[16, 3]), gate])
    });
    assert_eq!(graph.outline(&hopper()), "delta_net matvec | map");
    assert_agrees(&graph, &[], ROUNDING);
}
