//! A kernel's own work with the expression that follows it; and expressions that are kernels by themselves.

use super::Step;
use super::flow::Flow;
use super::grow::{Budget, Group};
use crate::caps::Caps;
use crate::error::Result;
use crate::expr::Expr;
use crate::graph::Node;
use crate::op::Form;
use crate::ops::basic::elementwise;
use crate::ops::moe::Combine;
use crate::ops::{self, Anchor, Lowering};
use crate::tensor::Tensor;

pub enum Head {
    /// As the graph has it, or with the sources that its kernel reads in place of the nodes before it.
    Node(Box<Node>, &'static Anchor),
    Combine(Box<Combine>),
    /// The expression is all that there is, and this is its input.
    Load(Tensor),
}

pub struct Fused {
    head: Head,
    expr: Expr,
    dst: Tensor,
}

impl Fused {
    /// The node, its epilogue and the result, where a node's own kernel does the group.
    pub fn as_node(&self) -> Option<(&Node, &Expr, &Tensor)> {
        if let Head::Node(node, _) = &self.head { Some((node, &self.expr, &self.dst)) } else { None }
    }

    pub fn lower(&self, out: &mut Lowering) -> Result<()> {
        let Self { head, expr, dst } = self;
        match head {
            Head::Node(node, anchor) => (anchor.lower)(&Node { dst: *dst, ..Node::clone(node) }, expr, out),
            Head::Combine(combine) => combine.lower(expr, dst, out),
            Head::Load(src) if expr.row_ops() > 0 => elementwise::map_rows(src, expr, dst, out),
            Head::Load(src) => elementwise::map(src, expr, dst, out),
        }
    }
}

fn commit(flow: &mut Flow, head: Head, group: Group) {
    let position = group.last();
    let Group { members, expr, dst, .. } = group;
    flow.note_stores(position, expr.stored().chain([&dst]));
    flow.commit_at(position, &members, Step::Fused(Box::new(Fused { head, expr, dst })));
}

/// The weighted sum saves so much that it is worth going through working memory, so any result will do.
pub fn commit_combine(flow: &mut Flow, combine: Combine, members: &[usize], result: Tensor) {
    let start = Group::after(members, result, Expr::default());
    if let Some(group) = start.largest(flow, Budget { is_light: false, ..Budget::LIGHT }, Some) {
        commit(flow, Head::Combine(Box::new(combine)), group);
    }
}

/// Commits `node` with the nodes `before` it that its kernel does too, and with its epilogue. It stands for node `index`.
pub fn commit_anchor(flow: &mut Flow, (index, node): (usize, &Node), before: &[usize]) -> Option<()> {
    let entry = ops::entry(node.op)?;
    let anchor = entry.anchor().filter(|_| flow.is_free(index))?;
    let budget = Budget { is_light: node.op.form().is_some(), ..Budget::epilogue(anchor.operands) };
    let start = Group::after(&[before, &[index]].concat(), node.dst, Expr::default());
    let group = start.largest(flow, budget, |group| {
        let slots = 0..node.sources.len();
        let inputs = slots.filter_map(|slot| Some((node.optional_src(slot)?, entry.works_in_place(slot))));
        let is_safe =
            group.members.len() > 1 && group.is_alias_free(inputs, true) && (anchor.takes)(&group.expr, &group.dst);
        is_safe.then_some(group)
    })?;
    commit(flow, Head::Node(Box::new(node.clone()), anchor), group);
    Some(())
}

/// The norms and soft-maxes, or all other kernels that take an epilogue.
pub fn find_anchors(flow: &mut Flow, row_wise: bool) {
    for (index, node) in flow.nodes.iter().enumerate() {
        if node.op.form().is_some() == row_wise {
            commit_anchor(flow, (index, node), &[]);
        }
    }
}

fn alone(flow: &mut Flow, index: usize, budget: Budget, pays: impl Fn(&Tensor, &Group) -> bool) -> Option<()> {
    let (input, start) = Group::at(flow, index)?;
    let group = start.largest(flow, budget, |group| {
        let is_safe = pays(&input, &group)
            && group.is_alias_free([(&input, true)], true)
            && group.can_store_at(flow, group.last());
        is_safe.then_some(group)
    })?;
    commit(flow, Head::Load(input), group);
    Some(())
}

/// Several norms of one row. A single one has a kernel of its own, which takes rows of any length.
pub fn find_row_wise(flow: &mut Flow, caps: &Caps) {
    let pays = |input: &Tensor, group: &Group| {
        group.expr.row_ops() > 1 && elementwise::row_lanes(input, &group.expr, caps).is_some()
    };
    for index in 0..flow.nodes.len() {
        if flow.nodes[index].op.form() == Some(Form::RowWise) {
            alone(flow, index, Budget::ROWS, pays);
        }
    }
}

pub fn find_elementwise(flow: &mut Flow) {
    for index in 0..flow.nodes.len() {
        if flow.nodes[index].op.form().is_some_and(|form| form != Form::RowWise) {
            alone(flow, index, Budget::LIGHT, |_, group| group.members.len() > 1);
        }
    }
}
