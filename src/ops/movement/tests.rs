//! Refusals and kernel choices, without a GPU.

use super::axes;
use crate::caps::Caps;
use crate::error::{Error, Result};
use crate::graph::Node;
use crate::kernel::Dispatch;
use crate::op::Op;
use crate::ops::{Lowering, lower};
use crate::quant::Type::{self, F16, F32, I32, I64, IQ2_XS, Q4_0, Q8_0};
use crate::tensor::{BufferId, DIMS, Region, Tensor};

fn input(ty: Type, ne: [u64; DIMS]) -> Tensor {
    Tensor::packed(ty, ne, Region::Buffer(BufferId(1)))
}

fn result(ty: Type, ne: [u64; DIMS]) -> Tensor {
    Tensor::packed(ty, ne, Region::Buffer(BufferId(2)))
}

fn lowered(op: Op, params: &[u32], sources: &[Tensor], dst: Tensor) -> Result<Vec<Dispatch>> {
    let mut node = Node::new(op, sources, dst);
    node.params[..params.len()].copy_from_slice(params);
    let mut out = Lowering::new(&Caps::large());
    lower(&node, &mut out).map(|()| out.dispatches)
}

fn copied(src: Tensor, dst: Tensor) -> Vec<&'static str> {
    lowered(Op::Cpy, &[], &[src], dst).unwrap().iter().map(|dispatch| dispatch.kernel.shader).collect()
}

#[track_caller]
fn assert_invalid(outcome: Result<Vec<Dispatch>>, cause: &str) {
    assert!(matches!(&outcome, Err(Error::Invalid(text)) if text.contains(cause)), "{:?}", outcome.err());
}

/// The offsets of a tensor's elements, in order.
fn offsets(lens: &[u64], strides: &[u64]) -> Vec<u64> {
    lens.iter().zip(strides).fold(vec![0], |inner, (&len, &stride)| {
        (0..len).flat_map(|step| inner.iter().map(move |offset| offset + step * stride)).collect()
    })
}

#[test]
fn loops_pair_every_element_with_its_namesake() {
    let shapes = [[4, 3, 2, 2], [2, 6, 4, 1], [48, 1, 1, 1], [3, 1, 8, 2]];
    let orders = [[0, 1, 2, 3], [1, 0, 2, 3], [0, 2, 1, 3], [3, 1, 0, 2]];
    let views: Vec<Tensor> = shapes
        .into_iter()
        .flat_map(|ne| [input(F32, ne), input(F32, [ne[0] + 1, ne[1], ne[2], ne[3]]).sliced(0, 0..ne[0])])
        .flat_map(|view| orders.map(|order| view.permuted(order)))
        .collect();
    for (src, dst) in views.iter().flat_map(|src| views.iter().map(move |dst| (src, dst))) {
        let Some(loops) = axes::paired(src, dst) else {
            assert!(!src.is_packed() && !dst.is_packed() && src.ne != dst.ne);
            continue;
        };
        let lens: Vec<u64> = loops.iter().map(|axis| axis.len).collect();
        let side = |side: usize| offsets(&lens, &loops.iter().map(|axis| axis.strides[side]).collect::<Vec<_>>());
        let mut found: Vec<_> = side(0).into_iter().zip(side(1)).collect();
        let mut expected: Vec<_> = offsets(&src.ne, &src.nb).into_iter().zip(offsets(&dst.ne, &dst.nb)).collect();
        found.sort_unstable();
        expected.sort_unstable();
        assert_eq!(found, expected, "{src:?} to {dst:?}");
    }
}

#[test]
fn a_copy_takes_the_path_that_its_layout_calls_for() {
    let (square, ne) = (input(F32, [64, 64, 1, 1]), [64, 64, 1, 1]);
    assert_eq!(copied(square, result(F16, [16, 4, 8, 8])), ["movement/copy"]);
    assert_eq!(copied(square.permuted([1, 0, 2, 3]), result(F32, ne)), ["movement/transpose"]);
    assert_eq!(copied(square, result(Q8_0, [32, 128, 1, 1])), ["movement/encode"]);
    assert_eq!(copied(input(Q4_0, ne), result(F32, ne)), ["movement/decode"]);
    assert!(copied(square, square).is_empty());
}

#[test]
fn overlapping_views_go_through_working_memory() {
    let row = input(F32, [100, 1, 1, 1]);
    let dispatches = lowered(Op::Cpy, &[], &[row.sliced(0, 0..99)], row.sliced(0, 1..100)).unwrap();
    assert_eq!(dispatches.len(), 2);
    assert!(dispatches.iter().all(|dispatch| !dispatch.reads[0].overlaps(&dispatch.writes[0])));
}

#[test]
fn a_copy_past_32_bits_is_cut_and_covers_everything() {
    let ne = [1 << 18, 1 << 16, 1, 1];
    let dispatches = lowered(Op::Cpy, &[], &[input(F32, ne)], result(F32, ne)).unwrap();
    let spans: Vec<_> = dispatches.iter().map(|dispatch| dispatch.writes[0].bytes.clone()).collect();
    assert_eq!(spans, (0..4).map(|piece| piece << 34..(piece + 1) << 34).collect::<Vec<_>>());

    let far_rows = Tensor { nb: [4, 1 << 33, 0, 0], ..input(F32, [8, 3, 1, 1]) };
    assert_eq!(copied(far_rows, result(F32, far_rows.ne)).len(), 3);
}

#[test]
fn support_does_not_depend_on_offsets() {
    for &ty in Type::ALL {
        let ne = [ty.block_len() * 2, 3, 5, 7];
        let view = Tensor { nb: input(ty, ne).nb.map(|stride| 3 * stride), ..input(ty, ne) };
        for offset in [0, ty.alignment(), ty.block_bytes()] {
            assert!(!copied(Tensor { offset, ..view }, result(ty, ne)).is_empty(), "{ty} at {offset}");
        }
    }
}

#[test]
fn copies_that_cannot_be_are_refused() {
    let ne = [256, 2, 1, 1];
    assert_invalid(lowered(Op::Cpy, &[], &[input(F32, ne)], result(F32, [256, 3, 1, 1])), "number of elements");
    for (from, to) in [(F32, IQ2_XS), (Q4_0, Q8_0), (I64, F32)] {
        assert!(matches!(lowered(Op::Cpy, &[], &[input(from, ne)], result(to, ne)), Err(Error::Unsupported(_))));
    }
}

#[test]
fn rows_and_indexes_must_agree() {
    let (table, rows) = ([32, 10, 2, 1], [32, 4, 2, 1]);
    let get = |indexes, ne| lowered(Op::GetRows, &[], &[input(Q4_0, table), input(I32, indexes)], result(F32, ne));
    assert!(get([4, 2, 1, 1], rows).is_ok());
    assert_invalid(get([4, 3, 1, 1], [32, 4, 3, 1]), "each plane");
    assert_invalid(get([4, 2, 1, 1], [32, 3, 2, 1]), "the result");

    let set = |indexes, ne| lowered(Op::SetRows, &[], &[input(F32, rows), input(I64, indexes)], result(F16, ne));
    assert_eq!(set([4, 1, 1, 1], table).unwrap()[0].bytes, 32 * 4 * 2 * (4 + 2));
    assert_invalid(set([3, 1, 1, 1], table), "do not repeat");
    assert_invalid(set([4, 0, 1, 1], table), "do not repeat");
    assert_invalid(set([4, 1, 1, 1], [16, 10, 2, 1]), "the result");
}

#[test]
fn tiled_results_must_be_whole() {
    let (a, b) = (input(F32, [3, 8, 1, 1]), input(F32, [1, 8, 1, 1]));
    assert_eq!(lowered(Op::Concat, &[0], &[a, b], result(F32, [4, 8, 1, 1])).unwrap().len(), 1);
    assert_invalid(lowered(Op::Concat, &[1], &[a, b], result(F32, [3, 16, 1, 1])), "the second source");
    assert_invalid(lowered(Op::Concat, &[4], &[a, b], result(F32, [4, 8, 1, 1])), "no dimension 4");
    assert_invalid(lowered(Op::Repeat, &[], &[a], result(F32, [4, 8, 1, 1])), "does not repeat");
}

#[test]
fn a_window_stays_inside_its_tensor() {
    let sources = [input(F32, [8, 4, 1, 1]), input(F32, [2, 2, 1, 1])];
    for op in [Op::Set, Op::Acc] {
        let at = |offset| lowered(op, &[32, 128, 128, offset], &sources, result(F32, [8, 4, 1, 1]));
        assert!(at(88).is_ok());
        assert_invalid(at(92), "reaches outside");
        assert_invalid(at(2), "would split");
        assert_invalid(at(u32::MAX), "negative");
    }
}
