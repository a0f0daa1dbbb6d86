//! A Hadamard transform, with the ROPE before it and the write to the cache after it, as hosts have for quantised caches.

use super::flow::Flow;
use super::{Step, rotation};
use crate::caps::Caps;
use crate::op::Op;
use crate::ops::head_transform::HeadTransform;
use crate::ops::matmul::hadamard;
use crate::ops::rope::Rotation;
use crate::tensor::Tensor;

fn rotation_before(flow: &Flow, index: usize, caps: &Caps) -> Option<(Vec<usize>, Rotation)> {
    let rope = flow.producer(index, 1).filter(|&rope| flow.is_free(rope) && flow.nodes[rope].op == Op::Rope)?;
    let is_whole = flow.sole_reader(rope) == Some((index, 1))
        && flow.nodes[index].optional_src(1)?.is_reshape_of(&flow.nodes[rope].dst);
    is_whole.then(|| rotation::grow(flow, rope, caps))?
}

/// The transform's result as heads, where the rows of a SET_ROWS say how many each token has.
fn as_heads(flow: &Flow, index: usize) -> Option<Tensor> {
    let (result, (reader, _)) = (flow.nodes[index].dst, flow.sole_reader(index)?);
    let [width, tokens, ..] = flow.nodes[reader].optional_src(0)?.ne;
    Some(result.reshaped([result.ne[0], width / result.ne[0], tokens, 1])).filter(|heads| heads.is_reshape_of(&result))
}

fn group(
    flow: &Flow,
    index: usize,
    before: Option<(Vec<usize>, Rotation)>,
    caps: &Caps,
) -> Option<(Vec<usize>, HeadTransform)> {
    let (node, (members, rotation)) = (&flow.nodes[index], before.unzip());
    let (x, result) = (node.optional_src(1)?, &node.dst);
    if !(x.is_packed() && result.is_packed() && x.ne == result.ne) {
        return None;
    }
    let input = match &rotation {
        Some(rotation) => rotation.input,
        None => x.reshaped(as_heads(flow, index)?.ne),
    };
    let members = [members.unwrap_or_default(), vec![index]].concat();
    let alone =
        HeadTransform { input, rotation, transform_len: x.ne[0], dst: result.reshaped(input.ne), row_list: None };
    let cached = rotation::cache_write(flow, index, &alone.dst).map(|(write, dst, list)| {
        ([&members[..], &[write]].concat(), HeadTransform { dst, row_list: Some(list), ..alone.clone() })
    });
    cached.into_iter().chain([(members, alone)]).find(|(members, transform)| {
        members.len() > 1 && transform.fits(caps) && flow.can_wait(members, members[members.len() - 1])
    })
}

pub fn find(flow: &mut Flow, caps: &Caps) {
    for index in 0..flow.nodes.len() {
        if hadamard::is_transform(&flow.nodes[index])
            && flow.is_free(index)
            && let Some((members, transform)) =
                group(flow, index, rotation_before(flow, index, caps), caps).or_else(|| group(flow, index, None, caps))
        {
            flow.commit(&members, Step::Transform(Box::new(transform)));
        }
    }
}
