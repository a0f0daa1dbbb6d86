//! A norm or a soft-max, which the matmuls that read it can do to their input.

use super::flow::Flow;
use super::{Step, norm};
use crate::caps::Caps;
use crate::op::Op;
use crate::ops::basic::soft_max;
use crate::ops::matmul::{Input, Matmul, Prologue};
use crate::tensor::Tensor;

/// What a matmul reads, and what it does to that first.
type Intake = (Input, Option<Prologue>);

/// Leaves the work of the `members` to the matmuls whose input is the last one's result, if nothing else reads that
/// and `intake` has an answer for each.
fn hand_over(flow: &mut Flow, members: &[usize], intake: impl Fn(&Matmul) -> Option<Intake>) {
    let taker = |&(reader, slot): &(usize, usize)| {
        let position = flow.position(reader);
        let Step::Matmul(matmul) = &flow.steps[position] else { return None };
        let is_input = matches!(flow.nodes[reader].op, Op::MulMat | Op::MulMatId) && slot == 1;
        let intake = intake(matmul).filter(|_| is_input && flow.can_wait(members, position))?;
        Some((position, intake))
    };
    let uses = members.last().and_then(|&last| flow.uses_of_temporary(last));
    let takers: Option<Vec<_>> = uses.and_then(|uses| uses.iter().map(taker).collect());
    for (position, intake) in takers.unwrap_or_default() {
        if let Step::Matmul(matmul) = &mut flow.steps[position] {
            (matmul.input, matmul.prologue) = intake;
        }
        for &member in members {
            flow.steps[member] = Step::Folded(position);
        }
    }
}

/// The view of a norm's `input` that stands for `view` of its `result`, if that is made of whole rows.
fn same_rows(view: &Tensor, result: &Tensor, input: &Tensor) -> Option<Tensor> {
    if view.is_same_view(result) {
        return Some(*input);
    }
    let is_reshape =
        result.is_packed() && view.is_same_view(&result.reshaped(view.ne)) && view.elements() <= result.elements();
    (is_reshape && input.is_packed() && view.ne[0] == result.ne[0]).then(|| input.reshaped(view.ne))
}

/// Every kind of matmul can do an RMS_NORM and its MUL.
pub fn fold_rms_norms(flow: &mut Flow) {
    for (index, node) in flow.nodes.iter().enumerate() {
        let Some(norm::WeightedNorm { members, input, norm }) = norm::ending_at(flow, index) else { continue };
        hand_over(flow, &members, |matmul| {
            let x = same_rows(&matmul.input.x, &node.dst, &input)?;
            let is_safe = matmul.combine.is_none() && !matmul.dst.overlaps(&norm.weight);
            is_safe.then_some((Input { x, norm: Some(norm) }, None))
        });
    }
}

struct Found {
    /// In the graph's order.
    members: Vec<usize>,
    input: Tensor,
    prologue: Prologue,
}

/// The NORM and the MUL before the ADD at `index`.
fn layer_norm(flow: &Flow, index: usize) -> Option<Found> {
    let scaled = flow.previous(index, 0)?;
    let norm::WeightedNorm { members: [first, _], input, norm } = norm::of_kind(flow, scaled, Op::Norm)?;
    let bias = *flow.nodes[index].optional_src(1)?;
    let prologue = Prologue::LayerNorm { norm, bias };
    let fits = norm::is_one_row(&bias, &input) && flow.nodes[index].dst.ne == input.ne;
    fits.then(|| Found { members: vec![first, scaled, index], input, prologue })
}

fn plain_soft_max(flow: &Flow, index: usize) -> Option<Found> {
    let node = &flow.nodes[index];
    let (&input, mask, sinks) = soft_max::operands(node).ok()?;
    let prologue = Prologue::SoftMax { scale: node.float(0), mask: mask.copied() };
    let has_slopes = node.float(1) != 0.0;
    (sinks.is_none() && !has_slopes).then(|| Found { members: vec![index], input, prologue })
}

/// Only a mat-vec can do a layer norm or a soft-max.
pub fn fold_for_one_token(flow: &mut Flow, caps: &Caps) {
    for (index, node) in flow.nodes.iter().enumerate().filter(|(_, node)| node.dst.ne[1] == 1) {
        let found = match node.op {
            Op::Add if flow.is_free(index) => layer_norm(flow, index),
            Op::SoftMax if flow.is_free(index) => plain_soft_max(flow, index),
            _ => None,
        };
        let Some(Found { members, input, prologue }) = found else { continue };
        hand_over(flow, &members, |matmul| {
            let is_safe = matmul.input.x.is_same_view(&node.dst)
                && matmul.can_prepare(&prologue, caps)
                && !prologue.operands().any(|operand| matmul.dst.overlaps(&operand));
            is_safe.then_some((Input { x: input, norm: None }, Some(prologue)))
        });
    }
}
