//! One token's attention, with the rotations and the cache writes before it, and its epilogue.

use super::flow::{Flow, REACH};
use super::grow::{Budget, Group, Members};
use super::{Step, rotation};
use crate::caps::Caps;
use crate::expr::Expr;
use crate::op::Op;
use crate::ops::attention::{EPILOGUE_OPERANDS, RopeAppend};
use crate::tensor::Tensor;

/// The RMS_NORM whose whole result is the rows that `write` stores, with its input and its epsilon.
fn norm_before(flow: &Flow, write: usize) -> Option<(usize, (Tensor, f32))> {
    let index = flow.producer(write, 0).filter(|&index| flow.is_free(index))?;
    let norm = Some(&flow.nodes[index]).filter(|node| node.op == Op::RmsNorm)?;
    let is_whole =
        flow.sole_reader(index) == Some((write, 0)) && flow.nodes[write].optional_src(0)?.is_reshape_of(&norm.dst);
    is_whole.then_some((index, (*norm.optional_src(0)?, norm.float(0))))
}

fn ending_at(flow: &Flow, index: usize, takes_norm: bool, caps: &Caps) -> Option<(Members, RopeAppend)> {
    let attention = &flow.nodes[index];
    let [queries, keys, values] = attention.srcs().ok()?;
    let rope = |found: &usize| flow.nodes[*found].op == Op::Rope && flow.is_free(*found);
    let last =
        flow.producer(index, 0).filter(|&last| queries.ne[1] == 1 && flow.sole_reader(last) == Some((index, 0)))?;
    // A SCALE may stand between the rotation and the attention.
    let query = Some(last).filter(rope).or_else(|| flow.previous(last, 0).filter(rope))?;
    let before = || index.saturating_sub(REACH)..index;
    let last_write =
        |cache| before().rfind(|&other| flow.nodes[other].dst.overlaps(cache)).filter(|&other| flow.is_free(other));
    let (key_write, value_write) = (last_write(keys)?, last_write(values)?);

    let (query_members, query) = rotation::grow(flow, query, caps)?;
    let (key_members, key) = rotation::grow(flow, flow.producer(key_write, 0).filter(rope)?, caps)?;
    let (norm, value_norm) = if takes_norm { Some(norm_before(flow, value_write)?) } else { None }.unzip();
    let members = [&query_members[..], &key_members, norm.as_slice(), &[value_write, index]].concat();
    // The value must exist in memory, and so cannot be something that the group leaves unstored.
    let has_value = flow.producer(norm.unwrap_or(value_write), 0).is_none_or(|producer| !members.contains(&producer));
    if !(has_value && query_members.contains(&last) && key_members.contains(&key_write)) {
        return None;
    }
    let value = flow.nodes[value_write].clone();
    let token = RopeAppend { attention: attention.clone(), epilogue: Expr::default(), query, key, value, value_norm };
    Group::after(&members, attention.dst, Expr::default()).largest(flow, Budget::epilogue(EPILOGUE_OPERANDS), |group| {
        // The writes move down to the last node, past nothing that would notice.
        let is_unseen = |write: &usize| flow.can_store_late(*write, &group.members, group.last());
        let mut token = RopeAppend { epilogue: group.expr.clone(), ..token.clone() };
        token.attention.dst = group.dst;
        ([key_write, value_write].iter().all(is_unseen) && token.fits(caps)).then_some((group.members, token))
    })
}

pub fn find(flow: &mut Flow, caps: &Caps) {
    for index in 0..flow.nodes.len() {
        if flow.nodes[index].op == Op::FlashAttnExt
            && flow.is_free(index)
            && let Some((members, token)) =
                [true, false].into_iter().find_map(|norm| ending_at(flow, index, norm, caps))
        {
            flow.note_stores(members[members.len() - 1], [&token.key_cache(), &token.value.dst]);
            flow.commit(&members, Step::RopeAppend(Box::new(token)));
        }
    }
}
