//! Guesses at a graph's attention over other numbers of keys and of sequences.

use super::first_append;
use crate::graph::Node;
use crate::op::Op;
use crate::tensor::{Region, Tensor};

/// llama.cpp attends to multiples of the first. Further on, kernels change only as the keys double.
const KEYS: [u64; 9] = [256, 512, 768, 1024, 2048, 4096, 8192, 16384, 65536];
/// How many nodes before an attention, and after it, may be fused with it.
const BEFORE: usize = 48;
const AFTER: usize = 16;

/// Gives FLASH_ATTN_EXT `tokens` in each of `sequences`, and perhaps other `keys`.
pub fn reshape_attention(node: &mut Node, [tokens, sequences]: [u64; 2], keys: Option<u64>) {
    let [Some(q), Some(k), Some(v), others @ ..] = &mut node.sources[..] else { return };
    let (q, keys) = (&mut q.tensor, keys.unwrap_or(k.tensor.ne[1]));
    let token_stride = q.nb[if q.ne[1] == 1 && q.ne[3] > 1 { 3 } else { 1 }];
    (q.ne[1], q.nb[1], q.ne[3], q.nb[3]) = (tokens, token_stride, sequences, token_stride.saturating_mul(tokens));
    for cache in [k, v] {
        (cache.tensor.ne[1], cache.tensor.ne[3]) = (keys, sequences);
    }
    if let Some(Some(mask)) = others.first_mut() {
        // Elsewhere, so that it cannot grow over its neighbours.
        mask.tensor = Tensor::packed(mask.tensor.ty, [keys, tokens, mask.tensor.ne[2], sequences], Region::Nowhere);
        mask.producer = None;
    }
    node.dst = node.dst.reshaped([node.dst.ne[0], node.dst.ne[1], tokens, sequences]);
}

/// The keys that a sequence has room for: each has its own stretch of the cache.
fn capacity(attention: &Node) -> u64 {
    attention.optional_src(1).map_or(0, |k| (k.nb[3] / k.nb[1].max(1)).max(k.ne[1]))
}

/// The nodes around one, as a graph of their own, and its place in that.
fn surroundings(nodes: &[Node], index: usize) -> (Vec<Node>, usize) {
    let start = index.saturating_sub(BEFORE);
    let mut near = nodes[start..nodes.len().min(index + AFTER)].to_vec();
    for source in near.iter_mut().flat_map(|node| node.sources.iter_mut().flatten()) {
        source.producer = source.producer.and_then(|producer| producer.checked_sub(start));
    }
    (near, index - start)
}

/// Small graphs around each kind of attention, and around the last layer's, whose results nothing overwrites.
pub fn variants(nodes: &[Node], tokens: u64) -> impl Iterator<Item = Vec<Node>> {
    let all: Vec<_> = (0..nodes.len()).filter(|&index| nodes[index].op == Op::FlashAttnExt).collect();
    let kind = |index: usize| (nodes[index].params, Vec::from_iter(nodes[index].inputs().map(|x| (x.ty, x.ne, x.nb))));
    let mut chosen: Vec<usize> = Vec::new();
    for &index in &all {
        if all.last() == Some(&index) || chosen.iter().all(|&other| kind(other) != kind(index)) {
            chosen.push(index);
        }
    }
    chosen.into_iter().flat_map(move |index| {
        let ((near, at), room) = (surroundings(nodes, index), capacity(&nodes[index]));
        let most_sequences = first_append(&near[..at]).map_or(1, |append| append.dst.rows() / room.max(1)).max(1);
        let sequences = (1..=most_sequences.min(tokens)).filter(move |&count| tokens.is_multiple_of(count));
        let depths = KEYS.into_iter().filter(move |&keys| keys < room).chain([room]);
        let shapes = depths.flat_map(move |keys| sequences.clone().map(move |count| ([tokens / count, count], keys)));
        shapes.map(move |(batch, keys)| {
            let mut variant = near.clone();
            reshape_attention(&mut variant[at], batch, Some(keys));
            variant
        })
    })
}
