//! A guess at a graph's recurrent layers for another batch, whose sequences each have their own state.

use super::resize::token_dim;
use crate::graph::{Node, Source, uses};
use crate::op::Op;
use crate::tensor::{DIMS, Tensor};

/// The same number of tokens in each of some sequences.
#[derive(Clone, Copy)]
pub struct Batch {
    pub each: u64,
    pub sequences: u64,
}

impl Batch {
    pub fn tokens(self) -> u64 {
        self.each * self.sequences
    }
}

/// What the result of a node in a recurrent layer holds for each sequence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Tokens,
    State,
    /// A convolution's state and then the tokens, along each row.
    Window,
    /// The results for all sequences' tokens, which are shaped as this source is, and then all the states.
    Scan(usize),
}

/// The tokens of a graph that convolves one sequence.
pub fn tokens(nodes: &[Node]) -> Option<u64> {
    let conv = nodes.iter().find(|node| node.op == Op::SsmConv)?;
    (conv.dst.ne[2] == 1).then_some(conv.dst.ne[1])
}

/// The nodes that a convolution or a scan reaches without passing a matmul. None, if the graph has several sequences.
pub fn parts(nodes: &[Node]) -> Vec<Option<Holds>> {
    let mut parts = vec![None; nodes.len()];
    if tokens(nodes).is_none() {
        return parts;
    }
    let producer = |index: usize, slot: usize| nodes[index].sources.get(slot)?.as_ref()?.producer;
    for (index, node) in nodes.iter().enumerate() {
        parts[index] = match node.op {
            Op::SsmConv => Some(Holds::Tokens),
            Op::GatedDeltaNet => Some(Holds::Scan(2)),
            Op::SsmScan => Some(Holds::Scan(1)),
            _ => None,
        };
        if let Some(window) = producer(index, 0).filter(|&at| node.op == Op::SsmConv && nodes[at].op == Op::Concat) {
            parts[window] = Some(Holds::Window);
        }
    }
    // A state is cleared in its cache, picked from it, and copied back.
    let part = |index: usize| match nodes[index].op {
        Op::MulMat | Op::MulMatId | Op::Fill => None,
        Op::GetRows | Op::Cpy => Some(Holds::State),
        _ => Some(Holds::Tokens),
    };
    let mut neighbours = vec![Vec::new(); nodes.len()];
    for (producer, reader, _) in uses(nodes) {
        neighbours[producer].push(reader);
        neighbours[reader].push(producer);
    }
    let mut reached: Vec<_> = (0..nodes.len()).filter(|&index| parts[index].is_some()).collect();
    while let Some(index) = reached.pop() {
        for &next in &neighbours[index] {
            if parts[next].is_none() && part(next).is_some() {
                parts[next] = part(next);
                reached.push(next);
            }
        }
    }
    parts
}

/// The sequences that the caches of states have room for.
pub fn most_sequences(nodes: &[Node], parts: &[Option<Holds>]) -> u64 {
    let picks = nodes.iter().zip(parts).filter(|(node, part)| node.op == Op::GetRows && part.is_some());
    picks.filter_map(|(node, _)| Some(node.optional_src(0)?.rows())).min().unwrap_or(1)
}

/// Puts the sequences after dimension `last`, and after all that are longer than one.
fn add_sequences(tensor: &mut Tensor, last: usize, stride: u64, sequences: u64) {
    let dim = tensor.ne.iter().rposition(|&len| len > 1).unwrap_or(0).max(last) + 1;
    if dim < DIMS {
        (tensor.ne[dim], tensor.nb[dim]) = (sequences, stride);
    }
}

fn of_tokens(mut tensor: Tensor, from: u64, to: Batch) -> Tensor {
    if let Some(dim) = token_dim(&tensor, from) {
        let stride = tensor.nb[dim].saturating_mul(to.each);
        tensor.ne[dim] = to.each;
        add_sequences(&mut tensor, dim, stride, to.sequences);
    }
    tensor
}

fn of_states(mut tensor: Tensor, to: Batch) -> Tensor {
    let bytes = tensor.bytes();
    add_sequences(&mut tensor, 0, bytes, to.sequences);
    tensor
}

/// The elements of a scan's result that belong to one token.
fn token_len(scan: &Node, slot: usize, from: u64) -> u64 {
    scan.optional_src(slot).map_or(0, Tensor::elements) / from
}

fn result(node: &Node, part: Holds, from: u64, to: Batch) -> Tensor {
    let dst = node.dst;
    match part {
        Holds::Tokens => of_tokens(dst, from, to),
        Holds::State => of_states(dst, to),
        Holds::Window => dst.reshaped([dst.ne[0].saturating_sub(from) + to.each, dst.ne[1], to.sequences, 1]),
        Holds::Scan(slot) => {
            let len = token_len(node, slot, from);
            let all = (dst.elements().saturating_sub(len * from) + len * to.each).saturating_mul(to.sequences);
            dst.reshaped(if dst.rows() > 1 { [dst.ne[0], all / dst.ne[0].max(1), 1, 1] } else { [all, 1, 1, 1] })
        }
    }
}

/// A view of what `producer` made.
fn view(tensor: Tensor, producer: &Node, part: Holds, from: u64, to: Batch) -> Tensor {
    let start = producer.dst.offset;
    match part {
        Holds::State => of_states(tensor, to),
        Holds::Window => {
            let whole = result(producer, part, from, to);
            let kept = if tensor.offset == start { whole.ne[0] } else { tensor.ne[0].min(whole.ne[0]) };
            whole.sliced(0, whole.ne[0] - kept..whole.ne[0])
        }
        Holds::Scan(slot) if tensor.offset > start => {
            let results = tensor.ty.row_bytes(token_len(producer, slot, from).saturating_mul(to.tokens()));
            Tensor { offset: start.saturating_add(results), ..of_states(tensor, to) }
        }
        _ => of_tokens(tensor, from, to),
    }
}

/// Node `index`, which is part of a recurrent layer, for another batch than one sequence of `from` tokens.
pub fn resized(nodes: &[Node], parts: &[Option<Holds>], index: usize, from: u64, to: Batch) -> Node {
    let mut node = nodes[index].clone();
    node.dst = result(&node, parts[index].unwrap_or(Holds::Tokens), from, to);
    for Source { tensor, producer } in node.sources.iter_mut().flatten() {
        match producer.filter(|&producer| nodes[producer].op != Op::Fill) {
            Some(at) => *tensor = view(*tensor, &nodes[at], parts[at].unwrap_or(Holds::Tokens), from, to),
            // Which state each sequence has.
            None if !tensor.ty.is_float() => *tensor = tensor.reshaped([to.sequences, 1, 1, 1]),
            None => {}
        }
    }
    node
}
