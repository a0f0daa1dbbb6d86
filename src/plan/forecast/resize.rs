//! A guess at the same graph for another number of tokens.

use super::depth;
use super::recurrent::{self, Batch, Holds};
use crate::caps::Caps;
use crate::graph::{Node, Source};
use crate::op::Op;
use crate::ops::matmul::hadamard;
use crate::ops::{self, Lowering};
use crate::plan::dataflow;
use crate::tensor::{DIMS, Region, Tensor};

/// Where the results of the new graph lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Further apart, so that they overlap just as before.
    Spread,
    /// Where they were, as with a host that has reserved memory for its largest batch. Which of them later ones
    /// overwrite then changes with their sizes, and the last layers fuse by that.
    Reserved,
}

/// For each node, the tokens that it works on: all, or those that the host picked for their logits.
fn token_counts(nodes: &[Node], parts: &[Option<Holds>], tokens: u64) -> Vec<u64> {
    let mut counts: Vec<u64> = Vec::with_capacity(nodes.len());
    for (node, part) in nodes.iter().zip(parts) {
        let inherited = node.sources.iter().flatten().filter_map(|source| Some(counts[source.producer?])).min();
        counts.push(match (node.op, &node.sources[..]) {
            _ if node.dst.is_empty() => 0,
            _ if part.is_some() => tokens,
            (Op::GetRows, [Some(Source { producer: Some(_), .. }), Some(Source { producer: None, tensor })]) => {
                tensor.elements()
            }
            _ => inherited.unwrap_or(tokens),
        });
    }
    counts
}

/// The node from which none works on all the `tokens`.
pub fn tail_start(nodes: &[Node], parts: &[Option<Holds>], tokens: u64) -> usize {
    let counts = token_counts(nodes, parts, tokens);
    counts.iter().rposition(|&count| count == tokens).map_or(0, |last| last + 1)
}

/// Of the dimensions that are as long, tokens are nearly always the outermost.
pub fn token_dim(tensor: &Tensor, tokens: u64) -> Option<usize> {
    if tokens == 1 {
        return Some(tensor.ne.iter().rposition(|&len| len > 1).unwrap_or(0) + 1).filter(|&dim| dim < DIMS);
    }
    (0..DIMS).filter(|&dim| tensor.ne[dim] == tokens).max_by_key(|&dim| tensor.nb[dim])
}

fn resize_result(tensor: &mut Tensor, from: u64, to: u64) {
    let Some(dim) = token_dim(tensor, from) else { return };
    let stride = tensor.nb[dim];
    tensor.nb.iter_mut().filter(|outer| **outer > stride).for_each(|outer| *outer = *outer / from * to);
    tensor.ne[dim] = to;
}

/// Gives a tensor of no tokens some, and the region that it lacked.
fn fill_out(tensor: &mut Tensor, to: u64, region: Region) {
    let Some(dim) = tensor.ne.iter().position(|&len| len == 0) else { return };
    (tensor.ne[dim], tensor.region) = (to, region);
    (dim + 1..DIMS).for_each(|outer| tensor.nb[outer] = tensor.nb[outer - 1].saturating_mul(tensor.ne[outer - 1]));
}

/// A list of integers has an entry for each token. One row of floats is a weight.
fn resize_input(tensor: &mut Tensor, from: u64, to: u64) {
    if tensor.rows() > 1 && from > 1 {
        resize_result(tensor, from, to);
    } else if tensor.rows() == 1 && !tensor.ty.is_float() && tensor.ne[0].is_multiple_of(from) {
        *tensor = tensor.reshaped([tensor.ne[0] / from * to, 1, 1, 1]);
    }
}

/// Whether a source that the graph does not compute is a matrix of weights or a cache.
fn is_table(op: Op, slot: usize) -> bool {
    matches!(
        (op, slot),
        (Op::MulMat | Op::MulMatId | Op::GetRows, 0) | (Op::FlashAttnExt | Op::AddId, 1) | (Op::FlashAttnExt, 2)
    )
}

/// Nodes whose new shapes do not fit together are left empty, so that the others keep their numbers.
/// There are none if the layout has no room for them.
pub fn resized(
    nodes: &[Node],
    parts: &[Option<Holds>],
    from: u64,
    batch: Batch,
    layout: Layout,
    caps: &Caps,
) -> Vec<Node> {
    let to = batch.tokens();
    let counts = token_counts(nodes, parts, from);
    // Spreading all tensors out keeps apart those that were. An odd factor keeps their alignment too.
    let spread = counts.iter().filter(|&&count| count > 0).map(|&count| to.div_ceil(count)).max().unwrap_or(1);
    let spread = if layout == Layout::Spread { spread.max(batch.sequences) | 1 } else { 1 };
    let results = nodes.iter().rfind(|node| !node.dst.is_empty()).map_or(Region::Nowhere, |node| node.dst.region);
    let mut all: Vec<Node> = Vec::with_capacity(nodes.len());
    for (index, (old, &count)) in nodes.iter().zip(&counts).enumerate() {
        let mut node = old.clone();
        if parts[index].is_some() {
            node = recurrent::resized(nodes, parts, index, from, batch);
        } else if count > 0 && hadamard::is_transform(old) {
            // Its rows are those of all heads and tokens.
            for tensor in
                node.sources.iter_mut().skip(1).flatten().map(|source| &mut source.tensor).chain([&mut node.dst])
            {
                *tensor = tensor.reshaped([tensor.ne[0], tensor.rows() / count * to, 1, 1]);
            }
        } else if count > 0 && node.op != Op::FlashAttnExt {
            for (slot, source) in node.sources.iter_mut().enumerate() {
                match source {
                    Some(Source { tensor, producer: Some(producer) }) => resize_result(tensor, counts[*producer], to),
                    Some(Source { tensor, .. }) if !is_table(old.op, slot) => resize_input(tensor, count, to),
                    _ => {}
                }
            }
            if node.op != Op::SetRows {
                resize_result(&mut node.dst, count, to);
            }
        } else if count > 0 {
            depth::reshape_attention(&mut node, [batch.each, batch.sequences], None);
        } else if layout == Layout::Reserved {
            for (slot, source) in node.sources.iter_mut().flatten().enumerate() {
                if (old.op, slot) == (Op::GetRows, 0) && !source.tensor.is_empty() {
                    // All the tokens, of which none was picked.
                    resize_result(&mut source.tensor, from, to);
                }
                fill_out(&mut source.tensor, to, results);
            }
            fill_out(&mut node.dst, to, results);
        }
        node.dst.offset = node.dst.offset.saturating_mul(spread);
        node.sources.iter_mut().flatten().for_each(|source| relocate(source, nodes, &all, spread));
        if ops::lower(&node, &mut Lowering::new(caps)).is_err() {
            node = Node::new(Op::Fill, &[], Tensor::packed(node.dst.ty, [0, 1, 1, 1], Region::Nowhere));
        }
        all.push(node);
    }
    if layout == Layout::Reserved {
        dataflow::link(&mut all);
        if nodes.iter().zip(&all).any(|(old, new)| has_lost_a_source(old, new, &all)) {
            return Vec::new();
        }
    }
    all
}

/// Whether a result has grown over one that this node still reads: the host had not reserved that much.
fn has_lost_a_source(old: &Node, new: &Node, all: &[Node]) -> bool {
    old.sources.iter().flatten().zip(new.sources.iter().flatten()).any(|(old, new)| {
        old.producer.is_some_and(|producer| all[producer].dst == new.tensor && new.producer != old.producer)
    })
}

/// Keeps a view where it was in its producer's result. One that no longer lies there counts as an input.
fn relocate(source: &mut Source, old: &[Node], new: &[Node], spread: u64) {
    let tensor = &mut source.tensor;
    let start = source.producer.map_or(tensor.offset, |producer| old[producer].dst.offset);
    tensor.offset = start.saturating_mul(spread).saturating_add(tensor.offset - start);
    source.producer = source.producer.filter(|&producer| {
        let result = new[producer].dst.span();
        result.region == tensor.region && tensor.span().bytes.end <= result.bytes.end
    });
}
