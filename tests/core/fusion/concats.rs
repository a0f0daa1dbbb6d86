//! The nodes before a CONCAT store straight into its result.

use geist_vk::op::Op::*;
use geist_vk::quant::Type::F32;

use crate::harness::{FLOOR, Graph, ROUNDING, Value, assert_agrees, assert_fuses, built, caps, reshaped, view};

const HEADS: u64 = 3;

fn by_head(value: Value) -> Value {
    view(value, |tensor| tensor.permuted([0, 2, 1, 3]))
}

/// As latent attention makes its queries: a matmul for each head, and a rotation.
fn queries(tokens: u64, also: fn(&mut Graph, Value)) -> Graph {
    built(|graph| {
        let (heads, weights) = (graph.input(&[24, HEADS, tokens]), graph.typed(F32, &[16, 21, HEADS]));
        let turned = graph.rotated(view(heads, |tensor| tensor.sliced(0, 16..24)), 0);
        let absorbed = graph.matmul(weights, by_head(view(heads, |tensor| tensor.sliced(0, 0..16))), None);
        also(graph, absorbed);
        let joined = graph.node(Concat, &[0], &[by_head(absorbed), turned], F32, &[29, HEADS, tokens]);
        graph.node(SumRows, &[], &[joined], F32, &[1, HEADS, tokens])
    })
}

#[test]
fn both_parts_of_each_row_are_stored_in_one_phase() {
    for (tokens, disabled) in [(1, &[][..]), (3, &[]), (2, FLOOR)] {
        assert_fuses(&queries(tokens, |_, _| {}), disabled, "rope matvec | sum_rows", ROUNDING);
    }
}

#[test]
fn a_part_that_is_kept_is_copied() {
    assert_eq!(queries(1, Graph::keep).outline(&caps(&[])), "rope matvec | concat | sum_rows");
}

#[test]
fn parts_keep_their_fusions_along_any_dimension() {
    for dim in 0..3 {
        let graph = built(|graph| {
            let (x, y) = (graph.input(&[20, 6]), graph.input(&[20, 2, 3]));
            let (normal, gate) = (graph.norm(x), graph.map(Sigmoid, &[], &[y]));
            let (gated, mut lens) = (graph.map(Mul, &[], &[gate, y]), [20, 2, 3]);
            lens[dim as usize] *= 2;
            let joined = graph.node(Concat, &[dim], &[reshaped(normal, &[20, 2, 3]), gated], F32, &lens);
            graph.node(Cumsum, &[], &[joined], F32, &lens)
        });
        let outline = graph.outline(&caps(&[]));
        // No strides put the norm's rows in pairs.
        assert_eq!(outline.contains("concat"), dim == 1, "{outline}");
        assert_agrees(&graph, &[], ROUNDING);
    }
}
