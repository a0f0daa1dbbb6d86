//! ROPE, with the norm of each head before it, and an epilogue or the write to the cache after it.

use super::flow::Flow;
use super::grow::{Budget, Group};
use super::{Step, prologue};
use crate::caps::Caps;
use crate::expr::Expr;
use crate::op::Op;
use crate::ops::rope::Rotation;
use crate::quant::Type;
use crate::tensor::Tensor;

const EPILOGUE_OPERANDS: usize = 2;

/// The SET_ROWS that takes each token's heads as one row, where node `index` makes those as `rotated`: its number, its
/// result as heads, and its row list.
pub fn cache_write(flow: &Flow, index: usize, rotated: &Tensor) -> Option<(usize, Tensor, Tensor)> {
    let (reader, 0) = flow.sole_reader(index)? else { return None };
    let node = &flow.nodes[reader];
    let ([rows, list], cache, [len, heads, tokens, batches]) = (node.srcs().ok()?, node.dst, rotated.ne);
    let matches = node.op == Op::SetRows
        && batches == 1
        && rotated.is_packed()
        && rows.is_same_view(&rotated.reshaped([len * heads, tokens, 1, 1]))
        && matches!(list.ty, Type::I32 | Type::I64)
        && list.ne == [tokens, 1, 1, 1]
        && len.is_multiple_of(cache.ty.block_len())
        && cache.ne == [len * heads, cache.ne[1], 1, 1];
    let nb = [cache.nb[0], cache.ty.blocks(len).checked_mul(cache.nb[0])?, cache.nb[1], 0];
    matches.then_some((reader, Tensor { ne: [len, heads, cache.ne[1], 1], nb, ..cache }, *list))
}

/// A thread reads its pairs before it writes them, so only that way of working in place is safe.
fn is_safe(rotation: &Rotation) -> bool {
    let Rotation { node, input, norm, epilogue, dst, row_list } = rotation;
    let operands = epilogue.operands.iter().filter(|operand| !operand.is_same_view(dst));
    let mut others =
        node.inputs().skip(1).chain(operands).chain(row_list).chain(norm.as_ref().map(|norm| &norm.weight));
    (!dst.overlaps(input) || row_list.is_none() && dst.is_same_view(input)) && !others.any(|other| dst.overlaps(other))
}

/// The ROPE at `index` with all that can join it.
pub fn grow(flow: &Flow, index: usize, caps: &Caps) -> Option<(Vec<usize>, Rotation)> {
    let (mut members, mut rotation) = (vec![index], Rotation::of(&flow.nodes[index]).ok()?);
    let mut offer = |more: &[usize], change: &dyn Fn(&mut Rotation)| {
        let (larger, mut changed) = ([&members, more].concat(), rotation.clone());
        change(&mut changed);
        if is_safe(&changed) && larger.iter().max().is_some_and(|&last| flow.can_wait(&larger, last)) {
            (members, rotation) = (larger, changed);
        }
    };
    let write = cache_write(flow, index, &flow.nodes[index].dst);
    if let Some((reader, cache, list)) = write.filter(|(_, cache, _)| cache.ty.is_float()) {
        offer(&[reader], &|rotation| (rotation.dst, rotation.row_list) = (cache, Some(list)));
    } else {
        let start = Group::after(&[index], flow.nodes[index].dst, Expr::default());
        if let Some(Group { members, expr, dst, .. }) = start.largest(flow, Budget::epilogue(EPILOGUE_OPERANDS), Some) {
            let more: Vec<_> = members.into_iter().filter(|&member| member != index).collect();
            offer(&more, &|rotation| (rotation.dst, rotation.epilogue) = (dst, expr.clone()));
        }
    }
    let before = flow.previous(index, 0).and_then(|previous| prologue::norm_ending_at(flow, previous));
    if let Some((more, input, norm)) = before.filter(|(_, input, _)| Rotation::can_normalise(input, caps)) {
        offer(&more, &|rotation| (rotation.input, rotation.norm) = (input, Some(norm)));
    }
    Some((members, rotation))
}

pub fn find(flow: &mut Flow, caps: &Caps) {
    for index in 0..flow.nodes.len() {
        if flow.nodes[index].op == Op::Rope
            && flow.is_free(index)
            && let Some((members, rotation)) = grow(flow, index, caps)
            && members.len() > 1
        {
            flow.commit(&members, Step::Rotation(Box::new(rotation)));
        }
    }
}
