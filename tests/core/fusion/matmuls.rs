//! What is fused around each matmul kernel; and the tuned kernels against the plain one.

use geist_vk::feature::Feature::{self, Coopmat, IntDot, KnownLayout};
use geist_vk::op::Op::*;
use geist_vk::quant::Type::{self, *};

use crate::harness::{
    FLOOR, Graph, NARROWED, ROUNDING, Value, assert_agrees, assert_close, assert_fuses, caps, index, reshaped, results,
    view,
};

/// Small, because a software driver takes seconds to compile a kernel with large tiles.
const ROWS: u64 = 13;
const LEN: u64 = 64;
const EXPERTS: u64 = 4;
/// What rounding the input to bytes may cost.
const BYTES: f32 = 1e-2;
/// What rounding both operands to f16 may cost.
const HALVES: f32 = 2e-3;

fn choices(graph: &mut Graph, tokens: u64) -> Option<(u64, Value)> {
    Some((EXPERTS, graph.indexes(&[2, tokens], |slot| (slot / 2 * 3 + slot % 2) % EXPERTS)))
}

/// Checks a norm with a gate; and without experts, a matmul with a bias, a residual and an activation or a gain.
#[track_caller]
fn check(ty: Type, [len, tokens]: [u64; 2], has_experts: bool, disabled: &[Feature], kernels: &str) {
    let exact = !ty.is_quantised() && !kernels.contains("gemm") && kernels != "small_n";
    // An activation flattens negative sums, so those are checked without one too.
    let forms = [(true, None), (false, None), (false, Some(Gelu))];
    for (is_gated, activation) in forms.into_iter().filter(|&(is_gated, _)| is_gated || !has_experts) {
        let mut graph = Graph::default();
        let experts = if has_experts { choices(&mut graph, tokens) } else { None };
        let x = graph.input(&if has_experts { [len, 1, tokens] } else { [len, tokens, 1] });
        let result = if is_gated {
            let normal = graph.norm(x);
            graph.gated(ty, ROWS, normal, experts)
        } else {
            let matmul = graph.linear(ty, ROWS, x, experts);
            let (bias, residual) = (graph.input(&[ROWS]), graph.input(&matmul.tensor.ne));
            let biased = graph.in_place(Add, &[], &[matmul, bias]);
            let sum = graph.map(Add, &[], &[residual, biased]);
            match activation {
                Some(op) => graph.map(op, &[], &[sum]),
                None => graph.in_place(Scale, &[0.75], &[sum]),
            }
        };
        graph.keep(result);
        assert_fuses(&graph, disabled, kernels, if exact || !is_gated { ROUNDING } else { NARROWED });
    }
}

/// The kernels for many columns of quantised weights on this device.
pub fn wide_kernels(disabled: &[Feature], has_experts: bool) -> &'static str {
    match (caps(disabled).has(Feature::Gemm), caps(disabled).has(IntDot), has_experts) {
        (true, _, false) => "convert_f16 | gemm",
        (true, _, true) => "convert_f16 group_tokens | gemm",
        (false, true, false) => "quantize_q8 | simt",
        (false, true, true) => "group_tokens quantize_q8 | simt",
        (false, false, false) => "simt",
        (false, false, true) => "group_tokens | simt",
    }
}

#[test]
fn the_mat_vec_takes_a_norm_a_gate_and_sums() {
    check(Q4_0, [LEN, 1], false, &[], "matvec");
    check(Q4_0, [LEN, 1], true, &[], "matvec");
    check(Q6_K, [512, 1], false, &[], "matvec");
    check(F16, [LEN, 2], false, FLOOR, "matvec");
}

#[test]
fn a_matmul_stores_straight_into_a_cache() {
    const CAPACITY: u64 = 5;
    /// The two forms may round a result to neighbouring f16 numbers.
    const HALF_STEP: f32 = 1e-3;
    for (tokens, transposed, kernels) in
        [(1, false, "matvec"), (1, true, "matvec"), (3, false, "matvec"), (3, true, "matvec | copy")]
    {
        let mut graph = Graph::default();
        let x = graph.input(&[LEN, tokens]);
        let matmul = graph.linear(F16, ROWS, x, None);
        let (source, slots) = if transposed {
            let cache = graph.typed(F16, &[CAPACITY, ROWS]);
            (view(matmul, |tensor| tensor.permuted([1, 0, 2, 3])), cache.tensor.sliced(0, 1..1 + tokens))
        } else {
            let cache = graph.typed(F16, &[ROWS * CAPACITY]);
            (matmul, cache.tensor.sliced(0, ROWS..ROWS * (1 + tokens)))
        };
        graph.onto(Cpy, &[], &[source], slots);
        assert_eq!(graph.outline(&caps(&[])), kernels);
        assert_agrees(&graph, &[], HALF_STEP);
    }
}

#[test]
fn a_matmul_puts_its_heads_side_by_side() {
    const HEADS: u64 = 3;
    let cases = [(1, &[][..], "matvec"), (19, &[], wide_kernels(&[], false)), (19, FLOOR, "simt")];
    for ((tokens, disabled, kernels), order) in cases.into_iter().zip([[0, 2, 1, 3], [0, 2, 1, 3], [0, 2, 3, 1]]) {
        let mut graph = Graph::default();
        let (values, scores) = (graph.typed(Q8_0, &[LEN, ROWS, HEADS]), graph.input(&[LEN, tokens, HEADS, 2]));
        let mixed = view(graph.matmul(values, scores, None), |tensor| tensor.permuted(order));
        let merged = graph.node(Cont, &[], &[mixed], F32, &[ROWS * HEADS, 2 * tokens]);
        graph.keep(merged);
        assert_fuses(&graph, disabled, kernels, ROUNDING);
    }
}

#[test]
fn a_copy_of_part_of_a_matmul_stays_apart() {
    let mut graph = Graph::default();
    let x = graph.input(&[LEN]);
    let matmul = reshaped(graph.linear(F16, 2 * ROWS, x, None), &[ROWS, 2]);
    let half = graph.node(Cpy, &[], &[view(matmul, |tensor| tensor.sliced(1, 1..2))], F32, &[ROWS]);
    graph.keep(half);
    assert_eq!(graph.outline(&caps(&[])), "matvec | copy");
}

#[test]
fn the_matrix_kernel_takes_a_norm_a_gate_and_sums() {
    // On a GPU these sizes have different tiles, and in some a gate takes half of a matrix.
    for (tokens, has_experts) in [(9, false), (9, true), (19, false), (19, true)] {
        let is_narrow = tokens < 16 && !has_experts && !caps(&[]).has(Feature::Gemm);
        check(Q8_0, [LEN, tokens], has_experts, &[], if is_narrow { "matvec" } else { wide_kernels(&[], has_experts) });
    }
}

#[test]
fn the_kernel_for_few_columns_takes_a_norm_a_gate_and_sums() {
    let kernel = if caps(&[]).has(Feature::Gemm) { "small_n" } else { "matvec" };
    // One workgroup on a row, and several.
    check(Q4_K, [512, 8], false, &[], kernel);
    check(Q8_0, [4128, 3], false, &[], kernel);
    check(BF16, [512, 3], false, &[], kernel);
}

#[test]
fn the_kernel_for_few_columns_agrees_with_the_plain_one() {
    // Batches that share their matrix count as columns.
    let cases = [(F16, 300, [301, 5, 1]), (Q6_K, 4352, [90, 1, 7]), (Q4_0, 256, [1000, 2, 4]), (IQ2_S, 768, [9, 4, 1])];
    for (ty, len, [rows, columns, batches]) in cases {
        let mut graph = Graph::default();
        let x = graph.input(&[len, columns, batches]);
        let matmul = graph.linear(ty, rows, x, None);
        graph.keep(matmul);
        assert_eq!(graph.outline(&caps(&[])) == "small_n", caps(&[]).has(Feature::Gemm));
        let [found, expected] = [&[], FLOOR].map(|off| results(&graph, off));
        assert_close(&found, &expected, if caps(&[]).has(Feature::Gemm) { HALVES } else { BYTES }, ty.name());
    }
}

#[test]
fn rows_that_workgroups_share_agree_with_the_plain_kernel_in_either_layout() {
    for columns in [3, 130] {
        let mut graph = Graph::default();
        let x = graph.input(&[8192, columns]);
        let matmul = graph.linear(Q4_K, ROWS, x, None);
        graph.keep(matmul);
        let [known, unknown, expected] = [&[], &[KnownLayout][..], FLOOR].map(|off| results(&graph, off));
        let tolerance = if caps(&[]).has(Feature::Gemm) { HALVES } else { BYTES };
        assert_close(&known, &expected, tolerance, "the driver's layout");
        assert_close(&unknown, &expected, tolerance, "any layout");
    }
}

#[test]
fn the_simt_kernel_takes_a_norm_a_gate_and_sums() {
    for has_experts in [false, true] {
        check(Q8_0, [LEN, 19], has_experts, &[Coopmat], wide_kernels(&[Coopmat], has_experts));
    }
    check(F16, [LEN, 19], false, FLOOR, "simt");
}

#[test]
fn split_sums_take_a_norm_a_gate_and_sums() {
    check(F32, [1100, 19], false, FLOOR, "simt | split_k");
}

#[test]
fn the_simt_kernel_agrees_with_the_mat_vec_on_ragged_batches() {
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
            let matmul = graph.matmul(weights, x, None);
            graph.keep(matmul);
            graph
        });
        let plan = whole.outline(&caps(disabled));
        assert!(plan.ends_with("simt") && singly.outline(&caps(FLOOR)) == "matvec", "{plan}");
        let [found, expected] = [(whole, disabled), (singly, FLOOR)].map(|(graph, off)| results(&graph, off));
        assert_close(&found, &expected, if plan.contains("quantize_q8") { BYTES } else { ROUNDING }, ty.name());
    }
}

#[test]
fn the_matrix_kernels_keep_subnormal_factors() {
    const FACTORS: [u8; 4] = [0x00, 0x03, 0x80, 0x02];
    for (ty, columns) in [(Q4_K, 5), (Q4_K, 70), (Q5_K, 70)] {
        let mut graph = Graph::default();
        let random = |graph: &mut Graph| u8::try_from(graph.below(256)).unwrap();
        let mut blocks: Vec<_> = (0..ROWS * ty.block_bytes()).map(|_| random(&mut graph)).collect();
        blocks.chunks_mut(index(ty.block_bytes())).for_each(|block| block[..4].copy_from_slice(&FACTORS));
        let (weights, x) = (graph.given(ty, &[256, ROWS], blocks), graph.input(&[256, columns]));
        let matmul = graph.matmul(weights, x, None);
        graph.keep(matmul);
        let [found, expected] = [&[], FLOOR].map(|off| results(&graph, off));
        assert!(expected.iter().any(|&value| value != 0.0));
        let is_in_halves = ["gemm", "small_n"].iter().any(|kernel| graph.outline(&caps(&[])).ends_with(kernel));
        assert_close(&found, &expected, if is_in_halves { HALVES } else { BYTES }, ty.name());
    }
}

#[test]
fn the_widest_tiles_agree_with_the_plain_kernel_on_ragged_shapes() {
    // Only a real GPU takes these tiles, and only where they fill it.
    let [rows, columns] = if caps(&[]).emulates_matrices { [ROWS, 19] } else { [6007, 501] };
    for (ty, len, is_gated) in [(Q6_K, 768, false), (Q6_K, 256, true), (Q4_0, 352, true), (Q4_K, 768, true)] {
        let mut graph = Graph::default();
        let x = graph.input(&[len, columns]);
        let result = if is_gated { graph.gated(ty, rows, x, None) } else { graph.linear(ty, rows, x, None) };
        graph.keep(result);
        let [found, expected] = [&[], FLOOR].map(|off| results(&graph, off));
        assert_close(
            &found,
            &expected,
            if caps(&[]).has(Feature::Gemm) { 2.0 * HALVES } else { 2.0 * BYTES },
            ty.name(),
        );
    }
}
