//! SSM_SCAN, RWKV_WKV6, RWKV_WKV7 and GATED_LINEAR_ATTN, each as a [`Recurrence`].

use super::Extras;
use super::recurrence::{Recurrence, operand};
use crate::error::{Error, Result};
use crate::graph::Node;
use crate::kernel::Launch;
use crate::ops::movement::copy;
use crate::ops::{Lowering, ensure_shape, require_type};
use crate::quant::Type;
use crate::tensor::{DIMS, Tensor};

/// The heads of a group share their vectors, so the recurrence sees a group as one head with the rows of them all.
pub fn ssm(node: &Node, extras: &Extras, out: &mut Lowering) -> Result<()> {
    let [initial, x, dt, a, b, c, ids] = node.srcs()?;
    require_type(Type::F32, [x, dt, a])?;
    require_type(Type::I32, [ids])?;
    let [head_rows, heads, tokens, sequences] = x.ne;
    let [len, groups, ..] = b.ne;
    ensure!(groups > 0 && heads.is_multiple_of(groups), "{heads} heads do not divide into {groups} groups");
    ensure_shape("the state", initial, [len, head_rows, heads, initial.ne[3]])?;
    ensure_shape("dt", dt, [heads, tokens, sequences, 1])?;
    ensure_shape("A", a, [if a.ne[0] == 1 { 1 } else { len }, heads, 1, 1])?;
    ensure_shape("B", b, [len, groups, tokens, sequences])?;
    ensure_shape("C", c, b.ne)?;
    ensure_shape("the list of states", ids, [sequences, 1, 1, 1])?;
    crate::narrow::to_u32("the number of rows", head_rows * heads)?;
    let launch = out.launch("recurrent/ssm_scan").define("DECAY_VARIES", a.ne[0] != 1).uint("head_rows", head_rows);
    let recurrence = Recurrence {
        len,
        shape: [head_rows * heads / groups, groups, tokens, sequences],
        snapshots: node.count(0)?,
        transposed: false,
        initial: *initial,
        ids: Some(*ids),
        own_vectors: 0,
        vectors: &[operand!(b), operand!(c)],
        others: &[operand!(x), operand!(dt), operand!(a)],
    };
    recurrence.lower(out, launch.epilogue(&extras.epilogue, x.ne), &node.dst, extras)
}

/// The same elements under another shape.
fn reshaped(out: &mut Lowering, what: &str, tensor: &Tensor, ne: [u64; DIMS]) -> Result<Tensor> {
    let count = ne.iter().try_fold(1u64, |count, &len| count.checked_mul(len));
    ensure!(count == Some(tensor.elements()), "{what} has shape {:?}, which does not hold {ne:?}", tensor.ne);
    if tensor.is_packed() {
        return Ok(tensor.reshaped(ne));
    }
    let packed = out.scratch(tensor.ty, ne);
    copy(out, tensor, &packed)?;
    Ok(packed)
}

/// RWKV's ops lay the tokens of all sequences end to end, and flatten each sequence's state. This undoes both.
fn by_sequence<const N: usize>(
    out: &mut Lowering,
    inputs: [&Tensor; N],
    state: &Tensor,
) -> Result<([Tensor; N], Tensor)> {
    require_type(Type::F32, inputs)?;
    let [len, heads, all_tokens, _] = inputs[0].ne;
    let sequences = state.ne[1];
    ensure!(
        sequences > 0 && all_tokens.is_multiple_of(sequences),
        "{all_tokens} tokens do not divide into {sequences} sequences"
    );
    for input in inputs {
        ensure_shape("an input", input, [len, heads, all_tokens, 1])?;
    }
    let tokens = all_tokens / sequences;
    let views = inputs.map(|input| {
        let mut nb = input.nb;
        nb[3] = nb[2].saturating_mul(tokens);
        Tensor { ne: [len, heads, tokens, sequences], nb, ..*input }
    });
    Ok((views, reshaped(out, "the state", state, [len, len, heads, sequences])?))
}

fn by_sequence_epilogue(launch: Launch, extras: &Extras, node: &Node, v: &Tensor) -> Result<Launch> {
    let reshaped = extras.epilogue.reshaped(node.src(0)?.ne, v.ne);
    Ok(launch.epilogue(&reshaped.ok_or_else(|| Error::Unsupported("an operand repeats unevenly".into()))?, v.ne))
}

/// A square state that is kept once, in the order that `state` is stored in.
fn square<'a>(v: &Tensor, state: &Tensor, transposed: bool) -> Recurrence<'a> {
    Recurrence {
        len: v.ne[0],
        shape: v.ne,
        snapshots: 1,
        transposed,
        initial: *state,
        ids: None,
        own_vectors: 0,
        vectors: &[],
        others: &[],
    }
}

pub fn wkv6(node: &Node, extras: &Extras, out: &mut Lowering) -> Result<()> {
    let [k, v, r, bonus, w, state] = node.srcs()?;
    require_type(Type::F32, [bonus])?;
    let ([k, v, r, w], state) = by_sequence(out, [k, v, r, w], state)?;
    let bonus = reshaped(out, "the bonus of the current token", bonus, [v.ne[0], v.ne[1], 1, 1])?;
    let launch = out.launch("recurrent/linear_attention").define("BONUS", true).float("scale", 1.0);
    let (vectors, others) = (&[operand!(k), operand!(r), operand!(w)], &[operand!(v), operand!(bonus)]);
    Recurrence { vectors, others, ..square(&v, &state, true) }.lower(
        out,
        by_sequence_epilogue(launch, extras, node, &v)?,
        &node.dst,
        extras,
    )
}

pub fn gated_linear(node: &Node, extras: &Extras, out: &mut Lowering) -> Result<()> {
    let [k, v, q, g, state] = node.srcs()?;
    let ([k, v, r, w], state) = by_sequence(out, [k, v, q, g], state)?;
    let launch = out.launch("recurrent/linear_attention").define("BONUS", false).float("scale", node.float(0));
    let (vectors, others) = (&[operand!(k), operand!(r), operand!(w)], &[operand!(v)]);
    Recurrence { vectors, others, ..square(&v, &state, true) }.lower(
        out,
        by_sequence_epilogue(launch, extras, node, &v)?,
        &node.dst,
        extras,
    )
}

pub fn wkv7(node: &Node, extras: &Extras, out: &mut Lowering) -> Result<()> {
    let [r, w, k, v, a, b, state] = node.srcs()?;
    let ([r, w, k, v, a, b], state) = by_sequence(out, [r, w, k, v, a, b], state)?;
    let launch = out.launch("recurrent/wkv7");
    let (vectors, others) = (&[operand!(r), operand!(w), operand!(k), operand!(a), operand!(b)], &[operand!(v)]);
    Recurrence { vectors, others, ..square(&v, &state, false) }.lower(
        out,
        by_sequence_epilogue(launch, extras, node, &v)?,
        &node.dst,
        extras,
    )
}
