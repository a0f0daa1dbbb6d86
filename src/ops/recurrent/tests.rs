//! Refusals and kernel choices, without a GPU.

use crate::caps::Caps;
use crate::error::{Error, Result};
use crate::graph::Node;
use crate::kernel::Dispatch;
use crate::op::Op;
use crate::ops::{Lowering, lower};
use crate::quant::Type;
use crate::tensor::{BufferId, DIMS, Region, Tensor};

type Shape = [u64; DIMS];

/// Each tensor is f32, in a buffer of its own. The last shape is the result's.
fn node(op: Op, params: &[u32], shapes: &[Shape]) -> Node {
    let mut tensors: Vec<_> =
        (0..).zip(shapes).map(|(id, &ne)| Tensor::packed(Type::F32, ne, Region::Buffer(BufferId(id)))).collect();
    if op == Op::SsmScan {
        tensors[6].ty = Type::I32;
    }
    let dst = tensors.pop().unwrap();
    let mut node = Node::new(op, &tensors, dst);
    node.params[..params.len()].copy_from_slice(params);
    node
}

fn lowered(node: &Node, caps: &Caps) -> Result<Vec<Dispatch>> {
    let mut out = Lowering::new(caps);
    lower(node, &mut out).map(|()| out.dispatches)
}

/// A valid node of every op: its parameters and shapes.
fn examples() -> Vec<(Op, Vec<u32>, Vec<Shape>)> {
    let (tokens, flat_state, rwkv_result) = ([64, 2, 6, 1], [64 * 64 * 2, 3, 1, 1], [128, 6 + 64 * 3, 1, 1]);
    let (values, gates, groups) = ([128, 4, 5, 2], [1, 4, 5, 2], [128, 2, 5, 2]);
    let ssm_inputs = [[128, 8, 4, 3], [8, 4, 5, 2], [4, 5, 2, 1], [1, 4, 1, 1], groups, groups, [2, 1, 1, 1]];
    let (streams, gains) = ([32, 4, 7, 1], [4, 7, 1, 1]);
    vec![
        (Op::SsmConv, vec![], vec![[35, 70, 2, 1], [4, 70, 1, 1], [70, 32, 2, 1]]),
        (Op::SsmScan, vec![2], [&ssm_inputs[..], &[[64 * (5 + 2 * 128), 1, 1, 1]]].concat()),
        (Op::GatedDeltaNet, vec![1], vec![groups, groups, values, gates, gates, [128, 128, 4, 2], [512, 266, 1, 1]]),
        (Op::RwkvWkv6, vec![], vec![tokens, tokens, tokens, [64, 2, 1, 1], tokens, flat_state, rwkv_result]),
        (Op::RwkvWkv7, vec![], [&[tokens; 6][..], &[flat_state, rwkv_result]].concat()),
        (Op::GatedLinearAttn, vec![], [&[tokens; 4][..], &[flat_state, rwkv_result]].concat()),
        (Op::LightningIndexer, vec![], vec![values, [128, 1, 9, 2], [4, 5, 1, 2], [9, 5, 1, 1], [9, 5, 1, 2]]),
        (Op::Dsv4HcPre, vec![], vec![streams, gains, [32, 7, 1, 1]]),
        (Op::Dsv4HcPost, vec![], vec![[32, 7, 1, 1], streams, gains, [4, 4, 7, 1], streams]),
        (Op::Dsv4HcComb, vec![0, 20], vec![[24, 7, 1, 1], [3, 1, 1, 1], [24, 1, 1, 1], [4, 4, 7, 1]]),
    ]
}

#[test]
fn every_op_is_one_dispatch_on_any_device() {
    for (op, params, shapes) in examples() {
        assert_eq!(lowered(&node(op, &params, &shapes), &Caps::floor()).unwrap().len(), 1, "{op}");
        let dispatches = lowered(&node(op, &params, &shapes), &Caps::large()).unwrap();
        assert!(dispatches.len() == 1 && !dispatches[0].kernel.is_indirect, "{op}");
    }
}

#[test]
fn every_op_is_supported_before_its_tensors_have_memory() {
    for (op, params, shapes) in examples() {
        let mut unplaced = node(op, &params, &shapes);
        unplaced.sources.iter_mut().flatten().for_each(|source| source.tensor.region = Region::Nowhere);
        unplaced.dst.region = Region::Nowhere;
        assert!(lowered(&unplaced, &Caps::large()).is_ok(), "{op}");
    }
}

#[test]
fn a_tensor_one_short_is_refused() {
    for (op, params, shapes) in examples() {
        for (index, dim) in (0..shapes.len()).flat_map(|index| (0..DIMS).map(move |dim| (index, dim))) {
            // Heads and sequences that repeat, and the states that ids choose from, may be of any number.
            let free = matches!((op, index, dim), (Op::GatedDeltaNet, 0 | 1, 1 | 3) | (Op::SsmScan, 0, 3));
            let mut short = shapes.clone();
            short[index][dim] -= 1;
            if !free && short[index][dim] > 0 {
                let outcome = lowered(&node(op, &params, &short), &Caps::large());
                assert!(matches!(outcome, Err(Error::Invalid(_))), "{op}: tensor {index}, dimension {dim}");
            }
        }
    }
}

#[test]
fn no_empty_source_panics() {
    for (op, params, shapes) in examples() {
        for (index, dim) in (0..shapes.len() - 1).flat_map(|index| (0..DIMS).map(move |dim| (index, dim))) {
            let mut empty = shapes.clone();
            empty[index][dim] = 0;
            let accepted = lowered(&node(op, &params, &empty), &Caps::large()).is_ok();
            assert_eq!(accepted, (op, index, dim) == (Op::SsmScan, 0, 3), "{op}: tensor {index}, dimension {dim}");
        }
    }
}

#[test]
fn no_kernel_reads_what_it_writes_over() {
    for (op, params, shapes) in examples() {
        let mut in_place = node(op, &params, &shapes);
        in_place.dst.region = in_place.src(0).unwrap().region;
        for dispatch in lowered(&in_place, &Caps::large()).unwrap() {
            assert!(
                dispatch.reads.iter().all(|read| dispatch.writes.iter().all(|write| !write.overlaps(read))),
                "{op}"
            );
        }
    }
}

#[test]
fn a_large_indexer_takes_matrices_where_there_are_any() {
    let scores = [4096, 512, 1, 1];
    let large =
        node(Op::LightningIndexer, &[], &[[128, 64, 512, 1], [128, 1, 4096, 1], [64, 512, 1, 1], scores, scores]);
    let last = |caps| lowered(&large, &caps).unwrap().pop().unwrap().kernel.shader;
    assert_eq!([last(Caps::large()), last(Caps::floor())], ["indexer/indexer_matrices", "indexer/indexer"]);
}
