//! Tells whether a graph is as it was when it was decoded, in a fraction of the time that decoding takes.
//!
//! A graph's `uid` does not: hosts edit tensors in place, and `ggml_graph_clear` keeps it.

use std::mem::offset_of;
use std::ops::Range;
use std::ptr;

use rustc_hash::{FxHashMap, FxHashSet};

use super::abi::{RawGraph, RawTensor};
use super::host::Host;
use super::names::Action;
use super::{buffer, decode};
use crate::graph::MAX_SOURCES;
use crate::tensor::BufferId;

/// A `ggml_tensor` from `buffer` to `data`, which has no padding, as words.
#[repr(C)]
struct Fields {
    /// The buffer, shape, strides, op and first parameter.
    layout: [u64; 10],
    /// The other parameters, and the flags.
    settings: [u64; 8],
    first_sources: [u64; 2],
    later_sources: [u64; MAX_SOURCES - 2],
    /// `view_src`, `view_offs` and `data`.
    place: [u64; 3],
}

const _: () =
    assert!(offset_of!(RawTensor, buffer) + size_of::<Fields>() == offset_of!(RawTensor, data) + size_of::<usize>());

impl Fields {
    fn of<'a>(tensor: &'a RawTensor) -> &'a Self {
        // SAFETY: the bytes lie inside the tensor, are aligned as pointers, and all belong to fields.
        unsafe { &*ptr::from_ref(tensor).byte_add(offset_of!(RawTensor, buffer)).cast() }
    }
}

/// What the same tensor of every layer has in common. It is stored once, because comparing is bound by memory.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Pattern {
    ty: u32,
    layout: [u64; 10],
    settings: [u64; 8],
    later_sources: [u64; MAX_SOURCES - 2],
}

struct Saved {
    address: usize,
    pattern: usize,
    first_sources: [u64; 2],
    place: [u64; 3],
}

/// A copy of everything that decoding reads of a stretch of nodes.
pub struct Snapshot {
    patterns: Vec<Pattern>,
    /// How many nodes the graph has; where among them these start, and their addresses.
    node_count: usize,
    first: usize,
    order: Vec<usize>,
    /// The nodes that have an op to compute.
    ops: Vec<Saved>,
    /// Tensors of which only the layout and the place are read: other nodes and sources, and then the owners of views.
    operands: [Vec<Saved>; 2],
    /// The address of one tensor in each buffer. A new buffer may have a freed one's address, but never its id.
    buffers: Vec<(usize, Option<BufferId>)>,
}

/// Zero where both are the same. Without branches, the loads of many tensors are in flight at once.
fn difference<const N: usize>(left: &[u64; N], right: &[u64; N]) -> u64 {
    left.iter().zip(right).fold(0, |bits, (left, right)| bits | (left ^ right))
}

fn buffer_id(tensor: &RawTensor) -> Option<BufferId> {
    buffer::locate(tensor).map(|(_, buffer, _)| buffer.id())
}

impl Snapshot {
    /// The first ends with the last of the graph's first `head_nodes` computed nodes.
    pub fn of_head_and_rest(host: &Host, graph: &RawGraph, head_nodes: usize) -> [Self; 2] {
        let all = graph.nodes();
        let computed = (0..all.len()).filter(|&index| decode::is_computed(host, all[index]));
        let cut = computed.take(head_nodes).last().map_or(0, |last| last + 1);
        [0..cut, cut..all.len()].map(|range| Self::of(host, all, range))
    }

    fn of(host: &Host, all: &[&RawTensor], range: Range<usize>) -> Self {
        let (mut patterns, mut known) = (Vec::new(), FxHashMap::default());
        let mut save = |tensor: &RawTensor| {
            let &Fields { layout, settings, first_sources, later_sources, place } = Fields::of(tensor);
            let pattern = Pattern { ty: tensor.ty, layout, settings, later_sources };
            let pattern = *known.entry(pattern).or_insert_with_key(|new| {
                patterns.push(new.clone());
                patterns.len() - 1
            });
            Saved { address: ptr::from_ref(tensor).expose_provenance(), pattern, first_sources, place }
        };
        let nodes = &all[range.clone()];
        let (ops, views): (Vec<&RawTensor>, Vec<_>) =
            nodes.iter().partition(|node| !matches!(host.names.action(node), Action::Leaf | Action::View));
        let mut seen: FxHashSet<_> = ops.iter().map(|node| node.key()).collect();
        let sources = || ops.iter().flat_map(|node| node.sources());
        let named =
            views.into_iter().chain(sources()).filter(|tensor| seen.insert(tensor.key())).map(&mut save).collect();
        let owners = ops.iter().copied().chain(sources()).map(RawTensor::root);
        let operands = [named, owners.filter(|tensor| seen.insert(tensor.key())).map(&mut save).collect()];

        let used = ops.iter().filter(|node| host.wants(node)).flat_map(|&node| node.sources().chain([node]));
        let mut seen = FxHashSet::default();
        let buffers = used
            .filter(|tensor| !tensor.is_empty() && seen.insert(tensor.root().buffer.map(|buffer| buffer.address())))
            .map(|tensor| (ptr::from_ref(tensor).expose_provenance(), buffer_id(tensor)))
            .collect();
        let (order, ops) = (nodes.iter().map(|node| node.key()).collect(), ops.into_iter().map(save).collect());
        Self { patterns, node_count: all.len(), first: range.start, order, ops, operands, buffers }
    }

    #[inline]
    fn operand_difference(&self, saved: &Saved, tensor: &RawTensor) -> u64 {
        let (pattern, now) = (&self.patterns[saved.pattern], Fields::of(tensor));
        u64::from(pattern.ty ^ tensor.ty)
            | difference(&pattern.layout, &now.layout)
            | difference(&saved.place, &now.place)
    }

    #[inline]
    fn op_difference(&self, saved: &Saved, tensor: &RawTensor) -> u64 {
        let (pattern, now) = (&self.patterns[saved.pattern], Fields::of(tensor));
        self.operand_difference(saved, tensor)
            | difference(&pattern.settings, &now.settings)
            | difference(&saved.first_sources, &now.first_sources)
            | difference(&pattern.later_sources, &now.later_sources)
    }

    pub fn matches(&self, graph: &RawGraph) -> bool {
        // SAFETY: each step below follows only addresses that the steps before it have seen the graph still point to.
        let at = |address| unsafe { &*ptr::with_exposed_provenance::<RawTensor>(address) };
        let are_as_saved = |operands: &Vec<Saved>| {
            operands.iter().fold(0, |bits, saved| bits | self.operand_difference(saved, at(saved.address))) == 0
        };
        graph.nodes().len() == self.node_count
            && graph.nodes()[self.first..].iter().zip(&self.order).all(|(node, &address)| node.key() == address)
            && self.ops.iter().fold(0, |bits, saved| bits | self.op_difference(saved, at(saved.address))) == 0
            && self.operands.iter().all(are_as_saved)
            && self.buffers.iter().all(|&(address, id)| buffer_id(at(address)) == id)
    }
}
