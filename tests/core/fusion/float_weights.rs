//! The matmul kernels' paths for weights that are not quantised.

use geist_vk::feature::Feature::{Gemm, KnownLayout, MatVec};
use geist_vk::op::Op::Add;
use geist_vk::quant::Type::{BF16, F16, F32};

use crate::harness::{FLOOR, Graph, ROUNDING, assert_close, assert_fuses, built, caps, index, results};

#[test]
fn the_mat_vec_holds_a_normalised_input_for_many_rows() {
    // Fewer rows for each core get a workgroup each, and hold nothing.
    let rows = 5 * caps(&[]).cores + 3;
    for (ty, len, is_gated) in [(F16, 1040, true), (BF16, 301, false), (F32, 5001, false)] {
        let mut graph = Graph::default();
        let x = graph.input(&[len]);
        let normal = graph.norm(x);
        let result = if is_gated { graph.gated(ty, rows, normal, None) } else { graph.linear(ty, rows, normal, None) };
        graph.keep(result);
        assert_fuses(&graph, &[], "matvec", ROUNDING);
    }
}

#[test]
fn a_small_matmul_of_f32_takes_a_norm_and_an_epilogue() {
    for [len, rows, columns] in [[512, 1, 1], [2816, 13, 1], [516, 7, 2], [5000, 5, 3], [2048, 9, 7]] {
        let graph = built(|graph| {
            let (x, bias) = (graph.input(&[len, columns]), graph.input(&[rows]));
            let normal = graph.norm(x);
            let sums = graph.linear(F32, rows, normal, None);
            graph.map(Add, &[], &[sums, bias])
        });
        assert_fuses(&graph, &[], "dots", ROUNDING);
        assert_close(&results(&graph, &[]), &results(&graph, &[MatVec]), ROUNDING, "against the plain kernel");
    }
}

#[test]
fn few_columns_meet_rows_of_bf16_far_outside_the_range_of_f16() {
    const ROWS: u64 = 37;
    const COLUMNS: u64 = 5;
    /// What rounding the input to f16 may cost.
    const HALVES: f32 = 2e-3;
    let row_size = |row: u64| [1e-20, 1.0, 1e20][index(row % 3)];
    // A ragged row, and one that workgroups share.
    for len in [300, 4352] {
        let mut graph = Graph::default();
        let mut pattern = Vec::new();
        for at in 0..ROWS * len {
            // Odd rows peak in the second value of each word, and even rows in the first.
            let damping = if at % 2 == at / len % 2 { 1.0 } else { 1e-6 };
            let value = (graph.below(2001) as f32 / 1000.0 - 1.0) * damping * row_size(at / len);
            pattern.extend(half::bf16::from_f32(value).to_le_bytes());
        }
        let (weights, x) = (graph.given(BF16, &[len, ROWS], pattern), graph.input(&[len, COLUMNS]));
        let matmul = graph.matmul(weights, x, None);
        graph.keep(matmul);
        assert_eq!(graph.outline(&caps(&[])) == "small_n", caps(&[]).has(Gemm));
        let [known, unknown, expected] = [&[], &[KnownLayout][..], FLOOR].map(|off| {
            let results = results(&graph, off);
            results.iter().zip(0..).map(|(result, at)| result / row_size(at % ROWS)).collect::<Vec<_>>()
        });
        assert_close(&known, &expected, HALVES, "the driver's layout");
        assert_close(&unknown, &expected, HALVES, "any layout");
    }
}
