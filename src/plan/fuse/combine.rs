//! The end of a mixture of experts: MUL by the weights, then an ADD for the view of each choice after the first.

use super::flow::Flow;
use super::{epilogue, matmul};
use crate::caps::Caps;
use crate::op::Op;
use crate::ops::basic::add_id;
use crate::ops::moe::Combine;

/// The kernel keeps a quad of each choice in registers.
const MAX_CHOICES: u64 = 32;

/// The sum that starts with the MUL at `index`, and its nodes.
fn starting_at(flow: &Flow, index: usize) -> Option<(Combine, Vec<usize>)> {
    let node = &flow.nodes[index];
    let ([&results, &weights], [columns, choices @ 2..=MAX_CHOICES, tokens, 1]) = (node.srcs().ok()?, node.dst.ne)
    else {
        return None;
    };
    let fits = (results.ne, weights.ne) == (node.dst.ne, [1, choices, tokens, 1])
        && node.inputs().all(|input| input.ty.is_float());
    let uses = flow.uses_of_temporary(index).filter(|uses| fits && uses.len() as u64 == choices)?;
    let mut members = vec![index];
    for (choice, &(reader, slot)) in (0..).zip(uses) {
        let (sum, last) = (&flow.nodes[reader], *members.last()?);
        let is_in_turn = match choice {
            0 => slot == 0 && flow.is_free(reader),
            1 => (reader, slot) == (last, 1),
            _ => slot == 1 && flow.next(last) == Some((reader, 0)),
        };
        let view = node.dst.sliced(1, choice..choice + 1).permuted([0, 2, 1, 3]);
        let adds = sum.op == Op::Add && sum.dst.ty.is_float() && sum.dst.ne == [columns, tokens, 1, 1];
        if !(is_in_turn && adds && sum.optional_src(slot)?.is_same_view(&view)) {
            return None;
        }
        members.extend((reader != last).then_some(reader));
    }
    Some((Combine { results, weights, scales: None, biases: None }, members))
}

/// The same sum, with the MUL before it that gives each expert a factor of its own.
fn with_scales(flow: &Flow, combine: Combine, members: &[usize]) -> Option<(Combine, Vec<usize>)> {
    let first = flow.previous(members[0], 0).filter(|&first| flow.nodes[first].op == Op::Mul)?;
    let ([&results, &scales], larger) = (flow.nodes[first].srcs().ok()?, [&[first], members].concat());
    let fits = (results.ne, scales.ne) == (combine.results.ne, combine.weights.ne)
        && results.ty.is_float()
        && scales.ty.is_float();
    (fits && flow.can_wait(&larger, *members.last()?))
        .then_some((Combine { results, scales: Some(scales), ..combine }, larger))
}

/// The same sum, with the ADD_ID before it.
fn with_biases(flow: &Flow, combine: Combine, members: &[usize]) -> Option<(Combine, Vec<usize>)> {
    let first = flow.previous(members[0], 0).filter(|&first| flow.nodes[first].op == Op::AddId)?;
    let [&results, &rows, &ids] = add_id::operands(&flow.nodes[first]).ok()?;
    let larger = [&[first], members].concat();
    flow.can_wait(&larger, *members.last()?)
        .then_some((Combine { results, biases: Some([rows, ids]), ..combine }, larger))
}

pub fn find(flow: &mut Flow, caps: &Caps) {
    for index in 0..flow.nodes.len() {
        if flow.nodes[index].op == Op::Mul
            && flow.is_free(index)
            && let Some((combine, members)) = starting_at(flow, index)
            && let (combine, members) = with_scales(flow, combine, &members).unwrap_or((combine, members))
            && !matmul::take_combine(flow, &combine, &members, caps)
        {
            let (combine, members) = with_biases(flow, combine, &members).unwrap_or((combine, members));
            let result = flow.nodes[members[members.len() - 1]].dst;
            epilogue::commit_combine(flow, combine, &members, result);
        }
    }
}
