//! A line of an op table: all that the planner and the C API know of an op's kernels.

use super::{Lowering, movement};
use crate::error::Result;
use crate::expr::Expr;
use crate::graph::Node;
use crate::op::Op;
use crate::tensor::Tensor;

/// A lowering that takes an epilogue. The node's result is then where the epilogue's goes.
pub struct Anchor {
    pub lower: fn(&Node, &Expr, &mut Lowering) -> Result<()>,
    /// How many operands its kernels have room for.
    pub operands: usize,
    /// Whether they can read the epilogue's operands, and store its result.
    pub takes: fn(&Expr, &Tensor) -> bool,
}

impl Anchor {
    pub const fn new(lower: fn(&Node, &Expr, &mut Lowering) -> Result<()>, operands: usize) -> Self {
        Self { lower, operands, takes: |_, _| true }
    }
}

/// None of them sees an empty result, but each may see empty sources.
enum Lower {
    Plain(fn(&Node, &mut Lowering) -> Result<()>),
    Anchor(Anchor),
}

pub struct Entry {
    pub op: Op,
    /// How many sources the lowering understands.
    pub sources: usize,
    /// How many parameter words it understands. A later word that is not zero may change the meaning, so it declines.
    pub params: usize,
    lower: Lower,
    /// How many of the first sources the result may be the same view as.
    in_place: usize,
    /// Whether a result that overlaps a source in any other way goes through working memory.
    is_staged: bool,
}

impl Entry {
    pub const fn new(op: Op, sources: usize, params: usize, lower: fn(&Node, &mut Lowering) -> Result<()>) -> Self {
        Self { op, sources, params, lower: Lower::Plain(lower), in_place: 0, is_staged: false }
    }

    pub const fn anchored(op: Op, sources: usize, params: usize, anchor: Anchor) -> Self {
        Self { op, sources, params, lower: Lower::Anchor(anchor), in_place: 0, is_staged: false }
    }

    /// For a lowering that writes all of its result, which may be the same view as any of the first `sources`.
    #[must_use]
    pub const fn in_place_on(self, sources: usize) -> Self {
        Self { in_place: sources, is_staged: true, ..self }
    }

    /// For a lowering that sees to overlaps itself, and whose result may be the same view as its first source.
    #[must_use]
    pub const fn updating(self) -> Self {
        Self { in_place: 1, ..self }
    }

    pub fn works_in_place(&self, source: usize) -> bool {
        source < self.in_place
    }

    pub fn anchor(&self) -> Option<&Anchor> {
        if let Lower::Anchor(anchor) = &self.lower { Some(anchor) } else { None }
    }

    pub(super) fn apply(&self, node: &Node, out: &mut Lowering) -> Result<()> {
        let lower = |node: &Node, out: &mut Lowering| match &self.lower {
            Lower::Plain(lower) => lower(node, out),
            Lower::Anchor(anchor) => (anchor.lower)(node, &Expr::default(), out),
        };
        let at_risk = (0..node.sources.len()).filter(|_| self.is_staged).filter_map(|index| {
            node.optional_src(index).filter(|src| !self.works_in_place(index) || !src.is_same_view(&node.dst))
        });
        movement::staged(out, at_risk, &node.dst, |out, &dst| {
            if dst == node.dst { lower(node, out) } else { lower(&Node { dst, ..node.clone() }, out) }
        })
    }
}
