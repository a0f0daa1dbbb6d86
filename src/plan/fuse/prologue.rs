//! A layer norm or a soft-max, which the mat-vecs that read it can do to their input.

use super::flow::Flow;
use super::{Step, norm};
use crate::caps::Caps;
use crate::op::Op;
use crate::ops::basic::soft_max;
use crate::ops::product::Prologue;
use crate::tensor::Tensor;

struct Found {
    /// The last one is the last in the graph.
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

/// Where the products that read the result of node `index` run, if each can do the work and nothing else reads it.
fn takers(flow: &Flow, index: usize, found: &Found, caps: &Caps) -> Option<Vec<usize>> {
    let taker = |&(reader, slot): &(usize, usize)| {
        let position = flow.position(reader);
        let Step::Product(product) = &flow.steps[position] else { return None };
        let is_input = flow.nodes[reader].op == Op::MulMat && slot == 1;
        let safe = is_input
            && product.input.x.is_same_view(&flow.nodes[index].dst)
            && product.can_prepare(&found.prologue, caps)
            && !found.prologue.operands().any(|operand| product.dst.overlaps(&operand))
            && flow.can_wait(&found.members, position);
        safe.then_some(position)
    };
    flow.uses_of_temporary(index)?.iter().map(taker).collect()
}

pub fn fold(flow: &mut Flow, caps: &Caps) {
    for (index, node) in flow.nodes.iter().enumerate().filter(|(_, node)| node.dst.ne[1] == 1) {
        let found = match node.op {
            Op::Add if flow.is_free(index) => layer_norm(flow, index),
            Op::SoftMax if flow.is_free(index) => plain_soft_max(flow, index),
            _ => None,
        };
        let Some(found) = found else { continue };
        for position in takers(flow, index, &found, caps).unwrap_or_default() {
            if let Step::Product(product) = &mut flow.steps[position] {
                (product.input.x, product.prologue) = (found.input, Some(found.prologue));
            }
            for &member in &found.members {
                flow.steps[member] = Step::Folded(position);
            }
        }
    }
}
