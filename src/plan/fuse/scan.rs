//! A recurrence with the epilogue of its results, the GET_ROWS that fetches its states from a cache, and the copy that
//! puts them back. Either part of its result is often read at once, so the group runs where the recurrence stood.

use super::Step;
use super::flow::Flow;
use super::grow::{Budget, Group};
use crate::expr::{Expr, MAX_OPERANDS};
use crate::graph::Node;
use crate::op::Op;
use crate::ops::recurrent::{Extras, Gather, Inputs, Scan};
use crate::quant::Type;
use crate::tensor::Tensor;

/// The GET_ROWS that makes source `slot` of node `index`, and nothing else.
fn gather_before(flow: &Flow, index: usize, slot: usize) -> Option<(usize, Gather)> {
    let rows = flow.producer(index, slot).filter(|&rows| flow.nodes[rows].op == Op::GetRows && flow.is_free(rows))?;
    let (node, reader) = (&flow.nodes[rows], &flow.nodes[index]);
    let ([&table, &ids], [len, sequences, ..]) = (node.srcs().ok()?, node.dst.ne);
    let fits = reader.op != Op::SsmScan
        && flow.sole_reader(rows) == Some((index, slot))
        && reader.optional_src(slot)?.is_reshape_of(&node.dst)
        && (table.ty, table.ne) == (Type::F32, [len, table.ne[1], 1, 1])
        && (ids.ty, ids.ne) == (Type::I32, [sequences, 1, 1, 1])
        && [table, ids].iter().all(|tensor| tensor.is_packed() && !tensor.overlaps(&reader.dst));
    (fits && flow.can_wait(&[rows], index)).then_some((rows, Gather { table, ids }))
}

/// The copy that is all that reads the `states` of node `index`, if they may be stored where it puts them at once.
/// `others` are the nodes that the kernel does before `index`.
fn copy_after(flow: &Flow, index: usize, states: &Tensor, others: &[usize]) -> Option<usize> {
    flow.uses_of_temporary(index)?;
    let [(copy, 0)] = Vec::from_iter(flow.uses_of_part(index, *states))[..] else { return None };
    let node = Some(&flow.nodes[copy]).filter(|node| node.op == Op::Cpy && flow.is_free(copy))?;
    let fits = node.optional_src(0)?.is_reshape_of(states)
        && (node.dst.ty, node.dst.elements()) == (Type::F32, states.elements())
        && node.dst.is_packed();
    (fits && flow.can_store_early(&node.dst, &[others, &[index, copy]].concat(), index)).then_some(copy)
}

/// Commits `node` with the nodes `before` it that make its `inputs`, and all else that it can take. It stands for node
/// `index`.
pub fn commit(flow: &mut Flow, (index, node): (usize, &Node), before: &[usize], inputs: Inputs) -> Option<()> {
    let scan = Scan::of(node.op).filter(|_| flow.is_free(index))?;
    let ([results, states], gather) = (scan.parts(node)?, gather_before(flow, index, scan.initial));
    let before = Vec::from_iter(before.iter().copied().chain(gather.map(|(rows, _)| rows)));
    let extras = Extras { inputs, gather: gather.map(|(_, gather)| gather), ..Extras::default() };
    let initial = extras.gather.map_or(*node.optional_src(scan.initial)?, |gather| gather.table);
    let slots = (0..node.sources.len()).filter(|&slot| slot != scan.initial || gather.is_none());
    let reads = Vec::from_iter(slots.filter_map(|slot| node.optional_src(slot)).chain(extras.tensors()).copied());

    let budget = Budget { runs_early: true, ..Budget::epilogue(MAX_OPERANDS) };
    let start = Group::after(&[&before[..], &[index]].concat(), results, Expr::default());
    let Group { mut members, expr, dst, .. } = start.largest(flow, budget, |group| {
        let spares_states = |tensor: &Tensor| !tensor.overlaps(&node.dst) || tensor.is_same_view(&results);
        let is_safe = group.is_alias_free(reads.iter().map(|read| (read, false)), true)
            && group.dst.ty == Type::F32
            && group.dst.is_packed()
            && group.expr.operands.iter().chain([&group.dst]).all(spares_states)
            && flow.can_store_early(&group.dst, &group.members, index);
        is_safe.then_some(group)
    })?;

    // The kernel sees to states that replace the initial ones.
    let copy = copy_after(flow, index, &states, &before).filter(|&copy| {
        let touched = reads.iter().chain(&expr.operands).chain([&dst, &node.dst]);
        let mut replaced = touched.filter(|tensor| tensor.overlaps(&flow.nodes[copy].dst));
        replaced.next().is_none_or(|tensor| *tensor == initial) && replaced.next().is_none()
    });
    members.extend(copy);
    let next = copy.map(|copy| flow.nodes[copy].dst);
    let extras = Extras { epilogue: expr, results: Some(dst), states: next, ..extras };
    (members.len() > 1).then(|| {
        flow.note_stores(index, next.iter().chain([&dst]));
        flow.commit_at(index, &members, Step::Scan(Box::new(node.clone()), Box::new(extras)));
    })
}

pub fn find(flow: &mut Flow) {
    for (index, node) in flow.nodes.iter().enumerate() {
        commit(flow, (index, node), &[], Inputs::default());
    }
}
