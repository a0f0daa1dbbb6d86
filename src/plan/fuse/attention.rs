//! One token's attention, with the rotations and the cache writes before it.

use super::flow::{Flow, REACH};
use super::{Step, rotation};
use crate::caps::Caps;
use crate::op::Op;
use crate::ops::attention::RopeAppend;

fn ending_at(flow: &Flow, index: usize, caps: &Caps) -> Option<(Vec<usize>, RopeAppend)> {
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
    let members = [&query_members[..], &key_members, &[value_write, index]].concat();
    // The writes move down to the attention, past nothing that would notice.
    let is_unseen = |write: usize| {
        (write + 1..index).all(|other| members.contains(&other) || !flow.touches(other, &flow.nodes[write].dst))
    };
    let safe = query_members.contains(&last)
        && key_members.contains(&key_write)
        && is_unseen(key_write)
        && is_unseen(value_write)
        && flow.can_wait(&members, index);
    // The value must exist in memory, and so cannot be something that the group leaves unstored.
    let has_value = flow.producer(value_write, 0).is_none_or(|producer| !members.contains(&producer));
    let token = RopeAppend { attention: attention.clone(), query, key, value: flow.nodes[value_write].clone() };
    (safe && has_value && token.fits(caps)).then_some((members, token))
}

pub fn find(flow: &mut Flow, caps: &Caps) {
    for index in 0..flow.nodes.len() {
        if flow.nodes[index].op == Op::FlashAttnExt
            && flow.is_free(index)
            && let Some((members, token)) = ending_at(flow, index, caps)
        {
            flow.commit(&members, Step::RopeAppend(Box::new(token)));
        }
    }
}
