//! What comes before a recurrent layer's kernels, for a few tokens: the CONCAT that joins the convolution's state with
//! the new tokens, the norms of a delta net's queries and keys, and for one token that convolution itself.

use super::flow::{Flow, REACH};
use super::{Step, epilogue, scan};
use crate::caps::Caps;
use crate::expr::Expr;
use crate::graph::{Node, Source};
use crate::op::Op;
use crate::ops::recurrent::{Filter, Filters, HeadNorm, Inputs, most_joined_tokens, takes_norms};
use crate::quant::Type;
use crate::tensor::Tensor;

fn with_sources(node: &Node, changed: &[(usize, Tensor)]) -> Node {
    let mut node = node.clone();
    for &(slot, tensor) in changed {
        node.sources.resize(node.sources.len().max(slot + 1), None);
        node.sources[slot] = Some(Source { tensor, producer: None });
    }
    node
}

/// A copy of the last columns of a CONCAT along its rows, as a node that reads the two sources.
fn copy_of_tail(copy: &Node, joined: &Tensor, [older, newest]: [Tensor; 2]) -> Option<Node> {
    let tail =
        copy.optional_src(0).filter(|_| copy.op == Op::Cpy && copy.dst.ty == joined.ty && copy.dst.is_packed())?;
    let first = joined.ne[0].checked_sub(tail.ne[0]).filter(|_| copy.dst.elements() == tail.elements())?;
    let dst = copy.dst.reshaped(tail.ne);
    tail.is_same_view(&joined.sliced(0, first..joined.ne[0])).then(|| match first.checked_sub(older.ne[0]) {
        Some(first) => Node::new(Op::Cpy, &[newest.sliced(0, first..newest.ne[0])], dst),
        None => Node::new(Op::Concat, &[older.sliced(0, first..older.ne[0]), newest], dst),
    })
}

/// SSM_CONV of a CONCAT that nothing else reads but copies of its last columns, which are the next state.
fn window(flow: &mut Flow, index: usize) -> Option<()> {
    let (nodes, concat) = (flow.nodes, flow.producer(index, 0).filter(|&concat| flow.is_free(concat))?);
    let (conv, node) = (&nodes[index], &nodes[concat]);
    let parts @ [older, newest] =
        node.srcs().ok().filter(|_| node.op == Op::Concat && node.int(0) == 0)?.map(|&part| part);
    let are_whole = parts.iter().all(|part| part.ty == Type::F32 && part.ne[1..] == node.dst.ne[1..])
        && older.ne[0] + newest.ne[0] == node.dst.ne[0];
    if !are_whole || conv.dst.ne[1] > most_joined_tokens(&newest) || !conv.optional_src(0)?.is_same_view(&node.dst) {
        return None;
    }
    let copy = |&(reader, slot): &(usize, usize)| {
        let is_ready = slot == 0 && flow.is_free(reader) && flow.can_wait(&[concat], reader);
        Some((reader, copy_of_tail(&nodes[reader], &node.dst, parts).filter(|_| is_ready)?))
    };
    let others = flow.uses_of_temporary(concat)?.iter().filter(|&&read| read != (index, 0));
    let copies: Vec<_> = others.map(copy).collect::<Option<_>>()?;
    // The CONCAT counts as done where the convolution is, so nothing after that may need its sources.
    if copies.iter().any(|&(reader, _)| reader > index) {
        return None;
    }
    epilogue::commit_anchor(flow, (index, &with_sources(conv, &[(0, older), (2, newest)])), &[concat])?;
    for (reader, node) in copies {
        flow.steps[reader] = Step::Replaced(Box::new(node));
    }
    Some(())
}

/// The norm that makes a source of node `index`, with the SCALE after it: their nodes, and their input.
fn norm_before(flow: &Flow, index: usize, slot: usize) -> Option<(Vec<usize>, Tensor, HeadNorm)> {
    let last = flow.previous(index, slot)?;
    let is_scale = flow.nodes[last].op == Op::Scale && flow.nodes[last].float(1) == 0.0;
    let (first, factor) = if is_scale { (flow.previous(last, 0)?, flow.nodes[last].float(0)) } else { (last, 1.0) };
    let node = Some(&flow.nodes[first]).filter(|node| matches!(node.op, Op::RmsNorm | Op::L2Norm))?;
    let input = node.optional_src(0).filter(|input| input.ty == Type::F32 && input.ne == flow.nodes[last].dst.ne)?;
    let members = if is_scale { vec![first, last] } else { vec![first] };
    Some((members, *input, HeadNorm { op: node.op, eps: node.float(0), factor }))
}

/// The group that makes source `slot` of node `reader` by a convolution, if only `readers` need its result: its nodes,
/// the part of it that the source is, and its epilogue.
fn filter_before(flow: &Flow, (reader, slot): (usize, usize), readers: &[usize]) -> Option<(Vec<usize>, Filter, Expr)> {
    let last = flow.producer(reader, slot)?;
    let Step::Fused(fused) = &flow.steps[last] else { return None };
    let (conv, epilogue, dst) = fused.as_node()?;
    let is_ours = flow.uses_of_temporary(last)?.iter().all(|(user, _)| readers.contains(user));
    let filter = Filter::of(conv, dst, flow.nodes[reader].optional_src(slot)?)?;
    let members = (last.saturating_sub(REACH)..=last).filter(|&member| flow.position(member) == last);
    (is_ours && epilogue.operands.is_empty()).then(|| (members.collect(), filter, epilogue.clone()))
}

/// The convolutions that make these sources, which may be parts of one.
fn filters_before(flow: &Flow, reads: [(usize, usize); 3]) -> Option<(Vec<usize>, Filters)> {
    let [q, k, v] = reads.map(|read| filter_before(flow, read, &reads.map(|(reader, _)| reader)));
    let (q, k, v) = (q?, k?, v?);
    let mut members = [q.0, k.0, v.0].concat();
    members.sort_unstable();
    members.dedup();
    (q.2 == k.2 && k.2 == v.2).then_some((members, Filters { of: [q.1, k.1, v.1], epilogue: q.2 }))
}

fn delta_net(flow: &mut Flow, index: usize, caps: &Caps) -> Option<()> {
    let node = Some(&flow.nodes[index]).filter(|node| node.optional_src(2).is_some_and(|v| takes_norms(v.ne, caps)))?;
    let (query, key) = (norm_before(flow, index, 0)?, norm_before(flow, index, 1)?);
    let reads = [(query.0[0], 0), (key.0[0], 0), (index, 2)];
    // The gates and the state are read as they are, so no convolution that is left out may have made them.
    let is_filtered =
        |slot| reads.iter().any(|&(reader, own)| flow.producer(reader, own) == flow.producer(index, slot));
    let filters = filters_before(flow, reads).filter(|_| !(3..node.sources.len()).any(is_filtered));
    let (node, before) = (with_sources(node, &[(0, query.1), (1, key.1)]), [query.0, key.0].concat());
    let mut commit = |before: &[usize], filters| {
        scan::commit(flow, (index, &node), before, Inputs { norms: Some([query.2, key.2]), filters })
    };
    let filtered = filters.and_then(|(members, filters)| commit(&[&members[..], &before].concat(), Some(filters)));
    filtered.or_else(|| commit(&before, None))
}

pub fn find(flow: &mut Flow, caps: &Caps) {
    for index in 0..flow.nodes.len() {
        match flow.nodes[index].op {
            Op::SsmConv => window(flow, index),
            Op::GatedDeltaNet => delta_net(flow, index, caps),
            _ => None,
        };
    }
}
