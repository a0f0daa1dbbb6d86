//! An expression that starts with a norm, a soft-max or a Hadamard transform, which the matmuls that read it can do to
//! their input.

use smallvec::SmallVec;

use super::Step;
use super::flow::{Flow, REACH};
use super::grow::{Budget, Group};
use crate::caps::Caps;
use crate::expr::{Expr, Norm, Term};
use crate::op::{Form, Op};
use crate::ops::matmul::{Input, Matmul, Reads, hadamard};
use crate::quant::Type;
use crate::tensor::Tensor;

/// A matmul's position, what it then reads, and what it does to that first.
type Taker = (usize, Input, Option<Expr>);

/// The view of a prologue's `input` that stands for `view` of its `result`, if that is made of whole rows.
fn same_rows(view: &Tensor, result: &Tensor, input: &Tensor) -> Option<Tensor> {
    if view.is_same_view(result) {
        return Some(*input);
    }
    let is_reshape =
        result.is_packed() && view.is_same_view(&result.reshaped(view.ne)) && view.elements() <= result.elements();
    (is_reshape && input.is_packed() && view.ne[0].is_multiple_of(result.ne[0])).then(|| input.reshaped(view.ne))
}

/// `expr` of `input`, for a kernel that sees the same elements as `x`, whose rows may be several of the input's.
fn for_rows(expr: &Expr, input: &Tensor, x: &Tensor) -> Option<Expr> {
    let (len, is_joined) = (input.ne[0], x.ne[0] > input.ne[0] || expr.terms.contains(&Term::TRANSFORM));
    if x.elements() != input.elements() || is_joined && expr.has(Op::SoftMax) {
        return None;
    }
    // One row that serves all of the input's repeats along a longer one.
    let view = |tensor: &Tensor| {
        if is_joined && tensor.ne == [len, 1, 1, 1] { Some(*tensor) } else { tensor.broadcast_reshaped(input.ne, x.ne) }
    };
    Some(Expr { segment: is_joined.then_some(len), ..expr.with_views(view)? })
}

/// How `matmul` would do the group. Where it is the only one to, it may store over what it has read.
fn intake(
    matmul: &Matmul,
    input: &Tensor,
    group: &Group,
    is_alone: bool,
    caps: &Caps,
) -> Option<(Input, Option<Expr>)> {
    let x = same_rows(&matmul.input.x, &group.dst, input).filter(|_| matmul.combine.is_none())?;
    if let Some(norm) = group.expr.as_norm(x.ne[0]).filter(|_| x.ne[0] == input.ne[0]) {
        return (!matmul.dst.overlaps(&norm.weight)).then_some((Input { x, norm: Some(norm) }, None));
    }
    let expr = for_rows(&group.expr, input, &x)?;
    let is_read_once = matmul.reads_through(&x, &expr, caps)? == Reads::Once;
    let loads = || expr.operands.iter().chain([&x]);
    let spares =
        |store: &Tensor, load: &Tensor| !store.overlaps(load) || is_alone && is_read_once && store.is_same_view(load);
    let is_safe = (is_read_once || !expr.operands.iter().any(|operand| operand.overlaps(&matmul.dst)))
        && expr.stored().all(|store| loads().all(|load| spares(store, load)))
        && Tensor::are_apart(expr.stored());
    is_safe.then_some((Input { x, norm: None }, Some(expr)))
}

/// The matmuls whose input is the group's result, in their order, if nothing else reads that and each can do the group.
fn takers(flow: &Flow, input: &Tensor, group: &Group, uses: &[(usize, usize)], caps: &Caps) -> Option<Vec<Taker>> {
    let position = |&(reader, slot): &(usize, usize)| {
        (matches!(flow.nodes[reader].op, Op::MulMat | Op::MulMatId) && slot == 1).then(|| flow.position(reader))
    };
    let mut positions: SmallVec<[_; 4]> = uses.iter().map(position).collect::<Option<_>>()?;
    positions.sort_unstable();
    positions.dedup();
    let taker = |&position: &usize| {
        let Step::Matmul(matmul) = &flow.steps[position] else { return None };
        let (input, expr) = intake(matmul, input, group, positions.len() == 1, caps)?;
        flow.can_wait(&group.members, position).then_some((position, input, expr))
    };
    group.can_store_at(flow, positions[0]).then(|| positions.iter().map(taker).collect())?
}

/// The group with its takers. A soft-max that may be read afterwards is stored on the way: scores are large.
fn taken(flow: &Flow, input: &Tensor, group: Group, caps: &Caps) -> Option<(Vec<Taker>, Group)> {
    let last = group.last();
    if let Some(uses) = flow.uses_of_temporary(last) {
        return Some((takers(flow, input, &group, uses, caps)?, group));
    }
    let uses @ &[(reader, _)] = flow.uses(last) else { return None };
    let (position, members) = (flow.position(reader), [&group.members[..], &[reader]].concat());
    let Step::Matmul(matmul) = &flow.steps[position] else { return None };
    let is_safe = flow.nodes[last].op == Op::SoftMax
        && group.dst.ty == Type::F32
        && !matmul.tables().chain([matmul.dst]).any(|other| other.overlaps(&group.dst))
        && position - last < REACH
        && flow.can_store_late(last, &members, position);
    let group = is_safe.then(|| group.with_last_stored(Budget::ROWS))??;
    Some((takers(flow, input, &group, uses, caps)?, group))
}

/// A Hadamard transform as an expression of its input.
fn transform_at(flow: &Flow, index: usize) -> Option<(Tensor, Group)> {
    let node = Some(&flow.nodes[index]).filter(|node| hadamard::is_transform(node) && flow.is_free(index))?;
    let input = node.optional_src(1).filter(|input| input.ty.is_float() && input.ne == node.dst.ne)?;
    let mut expr = Expr::default();
    expr.push(Term::TRANSFORM);
    Some((*input, Group::after(&[index], node.dst, expr)))
}

fn hand_over(flow: &mut Flow, index: usize, caps: &Caps) -> Option<()> {
    let (input, start) = Group::at(flow, index).or_else(|| transform_at(flow, index))?;
    let (takers, group) = start.largest(flow, Budget::ROWS, |group| taken(flow, &input, group, caps))?;
    flow.note_stores(takers[0].0, group.expr.stored());
    for (nth, (position, input, mut expr)) in takers.into_iter().enumerate() {
        // The first one stores for all.
        expr.iter_mut().filter(|_| nth > 0).for_each(|expr| expr.stores.clear());
        if let Step::Matmul(matmul) = &mut flow.steps[position] {
            (matmul.input, matmul.prologue) = (input, expr);
        }
        group.members.iter().for_each(|&member| flow.steps[member] = Step::Folded(position));
    }
    Some(())
}

pub fn find(flow: &mut Flow, caps: &Caps) {
    for index in 0..flow.nodes.len() {
        if flow.nodes[index].op.form() == Some(Form::RowWise) || hadamard::is_transform(&flow.nodes[index]) {
            hand_over(flow, index, caps);
        }
    }
}

/// The nodes, the input and the norm of an RMS_NORM and its MUL, which is node `last`.
pub fn norm_ending_at(flow: &Flow, last: usize) -> Option<(Vec<usize>, Tensor, Norm)> {
    let (input, start) = Group::at(flow, flow.previous(last, 0)?)?;
    start.largest(flow, Budget::ROWS, |group| {
        let norm =
            group.expr.as_norm(input.ne[0]).filter(|_| group.last() == last && group.dst == flow.nodes[last].dst)?;
        Some((group.members.to_vec(), input, norm))
    })
}
