//! The layer norm and the soft-max that a mat-vec does to its input.

use geist_vk::feature::Feature::{self, IntDot};
use geist_vk::feature::Features;
use geist_vk::op::Op::*;
use geist_vk::quant::Type::{self, *};

use crate::harness::profiles::hopper;
use crate::harness::{Graph, NARROWED, ROUNDING, Value, assert_agrees, assert_fuses, built, reshaped, run, view};

const ROWS: u64 = 37;

fn floats(graph: &mut Graph, lens: &[u64], values: impl IntoIterator<Item = f32>) -> Value {
    graph.given(F32, lens, values.into_iter().flat_map(f32::to_le_bytes).collect())
}

fn normalised_matmul(graph: &mut Graph, ty: Type, x: Value) -> Value {
    let normal = graph.layer_norm(x);
    graph.linear(ty, ROWS, normal, None)
}

/// The soft-max of `sources`, times values that each pair of heads shares.
fn mixed(graph: &mut Graph, params: &[f32], sources: &[Value]) -> Value {
    let [keys, _, heads, sequences] = sources[0].tensor.ne;
    let shares = graph.map(SoftMax, params, sources);
    let cache = graph.typed(F16, &[keys + 9, ROWS, heads / 2, sequences]);
    graph.matmul(view(cache, |tensor| tensor.sliced(0, 0..keys)), shares, None)
}

#[test]
fn a_layer_norm_folds_into_the_mat_vec_of_any_type() {
    let cases: [(Type, u64, &[Feature]); 7] = [
        (F16, 768, &[]),
        (F32, 3, &[]),
        (BF16, 1301, &[]),
        (Q5_0, 1056, &[]),
        (Q4_K, 1280, &[]),
        (IQ2_XS, 512, &[]),
        (Q6_K, 512, &[IntDot]),
    ];
    for (ty, len, disabled) in cases {
        let graph = built(|graph| {
            let x = graph.input(&[len]);
            normalised_matmul(graph, ty, x)
        });
        let is_rounded = ty.is_quantised() && disabled.is_empty();
        assert_fuses(&graph, disabled, "matvec", if is_rounded { NARROWED } else { ROUNDING });
    }
}

#[test]
fn a_layer_norm_keeps_small_differences_beside_a_large_mean() {
    // Sums of these are exact, so both ways find the same mean. Their squares are not.
    let graph = built(|graph| {
        let x = floats(graph, &[256], (0..256u16).map(|at| 4096.0 + f32::from(at % 16) / 4.0));
        normalised_matmul(graph, F16, x)
    });
    assert_fuses(&graph, &[], "matvec", ROUNDING);
}

#[test]
fn a_soft_max_folds_into_the_mat_vec() {
    for (keys, mask) in [(1, None), (21, None), (256, Some(F16)), (1500, None), (2050, Some(F32))] {
        let graph = built(|graph| {
            let scores = graph.input(&[keys, 1, 4, 2]);
            let mask = mask.map(|ty| graph.typed(ty, &[keys, 3, 1, 2]));
            // Large enough to overflow an exponential that does not start from the peak.
            mixed(graph, &[100.0], &[Some(scores), mask].into_iter().flatten().collect::<Vec<_>>())
        });
        assert_fuses(&graph, &[], "matvec", ROUNDING);
    }
}

#[test]
fn a_large_soft_max_that_is_kept_is_stored_on_the_way() {
    // The mat-vec's workgroups each read the scores, so none may replace them.
    for (lens, is_in_place, kernels) in [
        ([300, 120, 2], true, "convert_f16 | gemm"),
        ([300, 120, 2], false, "convert_f16 | gemm"),
        ([2000, 1, 40], false, "matvec"),
        ([2000, 1, 40], true, "soft_max | matvec"),
    ] {
        let mut graph = Graph::default();
        let (scores, values) = (graph.input(&lens), graph.typed(F16, &[lens[0], ROWS, lens[2]]));
        let shares = if is_in_place { Graph::in_place } else { Graph::map }(&mut graph, SoftMax, &[3.0], &[scores]);
        let mixed = graph.matmul(values, shares, None);
        [shares, mixed].into_iter().for_each(|value| graph.keep(value));
        assert_eq!(graph.outline(&hopper()), kernels);
        assert_agrees(&graph, &[], NARROWED);
    }
}

#[test]
fn masked_keys_count_for_nothing_and_a_nan_spoils_only_its_head() {
    const KEYS: u64 = 40;
    let graph = built(|graph| {
        let scores = floats(graph, &[KEYS, 1, 4], (0..4 * KEYS).map(|at| if at == KEYS + 2 { f32::NAN } else { 1.0 }));
        let mask = floats(graph, &[KEYS], (0..KEYS).map(|key| if key % 3 == 2 { 0.0 } else { f32::NEG_INFINITY }));
        mixed(graph, &[1.0], &[scores, mask])
    });
    let [fused, apart] = [Features::default(), Features::default().with(Feature::Fusion)].map(|off| run(&graph, off));
    for ((fused, apart), at) in fused[0].iter().zip(&apart[0]).zip(0..) {
        assert!(if at / ROWS == 1 { fused.is_nan() } else { (fused - apart).abs() < ROUNDING }, "{at}: {fused}");
    }
}

#[test]
fn speech_layers_agree_with_their_nodes() {
    /// Rounding errors grow through the layers, and the keys are rounded to f16.
    const TOLERANCE: f32 = 1e-3;
    let graph = built(|graph| (0..2).fold(graph.input(&[128]), |x, _| graph.speech_layer(F16, 21, x)));
    assert_agrees(&graph, &[], TOLERANCE);
}

#[test]
fn what_a_mat_vec_cannot_do_stays_apart() {
    let of_norm = |lens: &[u64], also: fn(&mut Graph, Value)| {
        let graph = built(|graph| {
            let x = graph.input(lens);
            let normal = graph.layer_norm(x);
            also(graph, normal);
            graph.linear(F16, ROWS, normal, None)
        });
        graph.outline(&hopper())
    };
    assert_eq!(of_norm(&[64], |_, _| {}), "matvec");
    for lens in [&[64, 2][..], &[64, 1, 2], &[1 << 14]] {
        assert!(of_norm(lens, |_, _| {}).starts_with("layer_norm"), "{lens:?}");
    }
    assert_eq!(of_norm(&[64], Graph::keep), "layer_norm | matvec");

    let of_soft_max = |max_bias: f32, has_sinks: bool| {
        let graph = built(|graph| {
            let sources = [graph.input(&[64, 1, 4]), graph.input(&[64]), graph.input(&[4])];
            mixed(graph, &[1.0, max_bias], &sources[..2 + usize::from(has_sinks)])
        });
        graph.outline(&hopper())
    };
    assert_eq!(of_soft_max(0.0, false), "matvec");
    assert_eq!([of_soft_max(8.0, false), of_soft_max(0.0, true)], ["soft_max | matvec"; 2]);
}

#[test]
fn a_layer_norm_stays_where_its_input_changes_before_the_matmul() {
    let graph = built(|graph| {
        let x = graph.input(&[64]);
        let normal = graph.layer_norm(x);
        graph.in_place(Tanh, &[], &[x]);
        graph.linear(F16, ROWS, normal, None)
    });
    assert!(graph.outline(&hopper()).starts_with("layer_norm"));
    assert_agrees(&graph, &[], ROUNDING);
}

#[test]
fn the_norms_of_a_tokens_heads_fold_into_the_mat_vec() {
    for (op, [head, heads], ty, kernels) in [
        (RmsNorm, [128, 5], F16, "matvec"),
        (Norm, [4, 70], F32, "matvec"),
        (L2Norm, [16, 3], BF16, "matvec"),
        (RmsNorm, [512, 3], Q4_K, "matvec"),
        (RmsNorm, [24, 4], F16, "norm | matvec"),
        (SoftMax, [32, 4], F16, "soft_max | matvec"),
    ] {
        let graph = built(|graph| {
            // Each head has a size of its own.
            let x = floats(graph, &[head, heads], (0..head * heads).map(|at| (at % 7 * (1 + at / head)) as f32 - 2.0));
            let (weights, gate) = (graph.input(&[head]), graph.input(&[head, heads]));
            let normal = graph.map(op, &[0.01], &[x]);
            let gated = [weights, gate].into_iter().fold(normal, |x, factor| graph.map(Mul, &[], &[x, factor]));
            graph.linear(ty, ROWS, reshaped(gated, &[head * heads]), None)
        });
        assert_fuses(&graph, &[], kernels, if ty.is_quantised() { NARROWED } else { ROUNDING });
    }
}
