//! Reorders a graph before the host allocates it.
//!
//! The planner reorders by itself, but cannot once the allocator has given two results the same memory. So matmuls
//! that share their activations (Q, K and V; gate and up) are brought together here, which gives each its own.

use rustc_hash::FxHashSet;

use super::abi::{RawGraph, RawTensor};
use super::host::Host;
use super::names::Action;
use crate::op::Op;

/// How far a matmul may move, and how many may gather: each one keeps its result alive for longer.
const REACH: usize = 64;
const GROUP: usize = 4;

/// The tensor whose memory a node changes, if that is not its own.
fn overwritten(host: &Host, node: &RawTensor) -> Option<usize> {
    let computes = !matches!(host.names.action(node), Action::Leaf | Action::View);
    node.view_src.filter(|_| computes).map(RawTensor::key)
}

pub fn gather_matmuls(host: &Host, graph: &mut RawGraph) {
    let mut nodes = graph.nodes().to_vec();
    let written: FxHashSet<_> = nodes.iter().filter_map(|node| overwritten(host, node)).collect();
    let is_constant = |weights: &RawTensor| {
        host.names.action(weights) == Action::Leaf && weights.view_src.is_none() && !written.contains(&weights.key())
    };
    // A result that already has memory may share it with anything.
    let is_matmul = |node: &RawTensor| {
        matches!(host.names.action(node), Action::Compute(Op::MulMat | Op::MulMatId))
            && node.view_src.is_none()
            && node.data.is_null()
            && node.src[0].is_some_and(is_constant)
    };
    let shared = |node: &RawTensor| [node.src[1], node.src[2]].map(|source| source.map(RawTensor::key));

    let mut first = 0;
    while first < nodes.len() {
        let leader = nodes[first];
        let mut end = first + 1;
        if is_matmul(leader) {
            for later in first + 1..nodes.len().min(first + REACH) {
                let node = nodes[later];
                let changes_inputs = overwritten(host, node)
                    .is_some_and(|changed| leader.sources().any(|source| source.root().key() == changed));
                if changes_inputs || end - first == GROUP {
                    break;
                }
                if shared(node) == shared(leader) && is_matmul(node) {
                    nodes[end..=later].rotate_right(1);
                    end += 1;
                }
            }
        }
        first = end;
    }
    graph.reorder(&nodes);
}
