//! The norm, the gate and the sums around each product kernel; and the tiled kernel against the mat-vec.

use geist_vk::feature::Feature::{self, Coopmat, IntDot};
use geist_vk::op::Op::*;
use geist_vk::quant::Type::{self, *};

use super::device::{FLOOR, NARROWED, ROUNDING, assert_close, assert_fuses, caps, run};
use super::graph::{Graph, Value, view};

/// Small, because a software driver takes seconds to compile a kernel with large tiles.
const ROWS: u64 = 13;
const LEN: u64 = 64;
const EXPERTS: u64 = 4;

fn choices(graph: &mut Graph, tokens: u64) -> Option<(u64, Value)> {
    Some((EXPERTS, graph.indexes(&[2, tokens], |slot| (slot / 2 * 3 + slot % 2) % EXPERTS)))
}

/// Checks a norm with a gate; and without experts, a product with a bias and a residual.
#[track_caller]
fn check(ty: Type, tokens: u64, has_experts: bool, disabled: &[Feature], kernels: &str) {
    let exact = !ty.is_quantised() && !kernels.contains("gemm");
    for is_gated in [true, false].into_iter().filter(|&is_gated| is_gated || !has_experts) {
        let mut graph = Graph::default();
        let experts = if has_experts { choices(&mut graph, tokens) } else { None };
        let x = graph.input(&if has_experts { [LEN, 1, tokens] } else { [LEN, tokens, 1] });
        let result = if is_gated {
            let normal = graph.norm(x);
            graph.gated(ty, ROWS, normal, experts)
        } else {
            let product = graph.linear(ty, ROWS, x, experts);
            let (bias, residual) = (graph.input(&[ROWS]), graph.input(&product.tensor.ne));
            let biased = graph.in_place(Add, &[], &[product, bias]);
            graph.map(Add, &[], &[residual, biased])
        };
        graph.keep(result);
        assert_fuses(&graph, disabled, kernels, if exact || !is_gated { ROUNDING } else { NARROWED });
    }
}

/// The kernels for many columns of quantised weights on this device.
fn wide_kernels(disabled: &[Feature], has_experts: bool) -> &'static str {
    match (caps(disabled).has(Feature::Gemm), caps(disabled).has(IntDot), has_experts) {
        (true, _, false) => "halves | gemm",
        (true, _, true) => "halves sort | gemm",
        (false, true, false) => "bytes | tiled",
        (false, true, true) => "sort bytes | tiled",
        (false, false, false) => "tiled",
        (false, false, true) => "sort | tiled",
    }
}

#[test]
fn the_mat_vec_takes_a_norm_a_gate_and_sums() {
    check(Q4_0, 1, false, &[], "matvec");
    check(Q4_0, 1, true, &[], "matvec");
    check(F16, 2, false, FLOOR, "matvec");
}

#[test]
fn the_matrix_kernel_takes_a_norm_a_gate_and_sums() {
    for has_experts in [false, true] {
        check(Q8_0, 19, has_experts, &[], wide_kernels(&[], has_experts));
    }
}

#[test]
fn the_tiled_kernel_takes_a_norm_a_gate_and_sums() {
    for has_experts in [false, true] {
        check(Q8_0, 19, has_experts, &[Coopmat], wide_kernels(&[Coopmat], has_experts));
    }
    check(F16, 19, false, FLOOR, "tiled");
}

#[test]
fn the_tiled_kernel_agrees_with_the_mat_vec_on_ragged_batches() {
    /// What rounding the input to bytes may cost.
    const BYTES: f32 = 1e-2;
    let (several_tiles, one_tile) = ([133, 70], [13, 17]);
    let cases = [(F32, 37, several_tiles, FLOOR), (Q4_K, 256, one_tile, FLOOR), (Q4_0, 96, [133, 17], &[Coopmat])];
    // Those whose runs are summed in pairs, which a change to a decoder could break; and two of the rest.
    let types = [Q4_1, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, IQ4_NL, IQ4_XS, MXFP4, Q6_K, Q2_K];
    let cases = cases.into_iter().chain(types.map(|ty| (ty, 256, one_tile, &[Coopmat][..])));
    for (ty, len, [rows, columns], disabled) in cases {
        // With the columns as batches of one, the results have the same order.
        let [whole, singly] = [([0, 1, 2, 3], [0, 2, 1, 3]), ([0, 1, 3, 2], [0, 3, 2, 1])].map(|(of_weights, of_x)| {
            let mut graph = Graph::default();
            let weights = view(graph.typed(ty, &[len, rows, 2]), |tensor| tensor.permuted(of_weights));
            let x = view(graph.input(&[len, 4, columns]), |tensor| tensor.permuted(of_x));
            let product = graph.product(weights, x, None);
            graph.keep(product);
            graph
        });
        let plan = whole.outline(&caps(disabled));
        assert!(plan.ends_with("tiled") && singly.outline(&caps(FLOOR)) == "matvec", "{plan}");
        let [found, expected] = [(whole, disabled), (singly, FLOOR)]
            .map(|(graph, off)| run(&graph, off.iter().copied().collect()).concat());
        assert_close(&found, &expected, if plan.contains("bytes") { BYTES } else { ROUNDING }, ty.name());
    }
}
