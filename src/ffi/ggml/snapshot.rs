//! Tells whether a graph is as it was when it was decoded, in a fraction of the time that decoding takes.
//!
//! A graph's `uid` does not: hosts edit tensors in place, and `ggml_graph_clear` keeps it.

use std::mem::offset_of;
use std::ptr;

use rustc_hash::{FxHashMap, FxHashSet};

use super::abi::{RawGraph, RawTensor};
use super::buffer;
use super::host::Host;
use super::names::Action;
use crate::graph::MAX_SOURCES;
use crate::tensor::BufferId;

const DESCRIPTION_BYTES: usize = offset_of!(RawTensor, src) - offset_of!(RawTensor, buffer);

/// A `ggml_tensor` from `buffer` to `data`, which has no padding, as runs of bytes.
#[repr(C)]
struct Fields {
    /// The buffer, shape, strides, op, parameters and flags.
    description: [u8; DESCRIPTION_BYTES],
    first_sources: [usize; 2],
    later_sources: [usize; MAX_SOURCES - 2],
    /// `view_src`, `view_offs` and `data`.
    place: [usize; 3],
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
    description: [u8; DESCRIPTION_BYTES],
    later_sources: [usize; MAX_SOURCES - 2],
}

struct Saved {
    address: usize,
    pattern: usize,
    first_sources: [usize; 2],
    place: [usize; 3],
}

/// A copy of everything that decoding reads.
pub struct Snapshot {
    patterns: Vec<Pattern>,
    nodes: Vec<Saved>,
    /// Sources that are not nodes, and the owners of views. Each comes after a tensor that points to it.
    others: Vec<Saved>,
    /// The address of one tensor in each buffer. A new buffer may have a freed one's address, but never its id.
    buffers: Vec<(usize, Option<BufferId>)>,
}

fn buffer_id(tensor: &RawTensor) -> Option<BufferId> {
    buffer::locate(tensor).map(|(_, buffer, _)| buffer.id())
}

impl Snapshot {
    pub fn of(host: &Host, graph: &RawGraph) -> Self {
        let (mut patterns, mut known) = (Vec::new(), FxHashMap::default());
        let mut save = |tensor: &RawTensor| {
            let &Fields { description, first_sources, later_sources, place } = Fields::of(tensor);
            let pattern =
                *known.entry(Pattern { ty: tensor.ty, description, later_sources }).or_insert_with_key(|new| {
                    patterns.push(new.clone());
                    patterns.len() - 1
                });
            Saved { address: ptr::from_ref(tensor).expose_provenance(), pattern, first_sources, place }
        };
        let nodes = graph.nodes();
        let mut seen: FxHashSet<_> = nodes.iter().map(|node| node.key()).collect();
        let named = nodes.iter().flat_map(|&node| node.sources().chain([node]));
        let others = named.flat_map(|tensor| [tensor, tensor.root()]).filter(|tensor| seen.insert(tensor.key()));
        let others = others.map(&mut save).collect();

        let is_computed = |node| host.wants(node) && !matches!(host.names.action(node), Action::Leaf | Action::View);
        let used = nodes.iter().filter(|node| is_computed(node)).flat_map(|&node| node.sources().chain([node]));
        let mut seen = FxHashSet::default();
        let buffers = used
            .filter(|tensor| !tensor.is_empty() && seen.insert(tensor.root().buffer.map(|buffer| buffer.address())))
            .map(|tensor| (ptr::from_ref(tensor).expose_provenance(), buffer_id(tensor)))
            .collect();
        let nodes = nodes.iter().map(|node| save(node)).collect();
        Self { patterns, nodes, others, buffers }
    }

    #[inline]
    fn is_as_saved(&self, saved: &Saved, tensor: &RawTensor) -> bool {
        let (pattern, now) = (&self.patterns[saved.pattern], Fields::of(tensor));
        (saved.address, pattern.ty) == (tensor.key(), tensor.ty)
            && pattern.description == now.description
            && saved.first_sources == now.first_sources
            && pattern.later_sources == now.later_sources
            && saved.place == now.place
    }

    pub fn matches(&self, graph: &RawGraph) -> bool {
        // SAFETY: each address is followed only after a tensor of the graph has been seen to still point to it.
        let at = |address| unsafe { &*ptr::with_exposed_provenance::<RawTensor>(address) };
        graph.nodes().len() == self.nodes.len()
            && self.nodes.iter().zip(graph.nodes()).all(|(saved, node)| self.is_as_saved(saved, node))
            && self.others.iter().all(|saved| self.is_as_saved(saved, at(saved.address)))
            && self.buffers.iter().all(|&(address, id)| buffer_id(at(address)) == id)
    }
}
