//! Who reads what in a graph, and whether a group of nodes may run as one.

use std::ops::Range;

use smallvec::SmallVec;

use super::Step;
use crate::graph::{self, Node};
use crate::op::Op;
use crate::quant::Type;
use crate::tensor::Tensor;

/// A group spans no more nodes than this, which bounds the checks.
pub const REACH: usize = 64;

pub struct Flow<'a> {
    pub nodes: &'a [Node],
    pub steps: Vec<Step>,
    /// The nodes that must run by themselves.
    barred: &'a [bool],
    /// For each node, the node and the source number of every use.
    uses: Vec<SmallVec<[(usize, usize); 3]>>,
}

impl<'a> Flow<'a> {
    pub fn new(nodes: &'a [Node], barred: &'a [bool]) -> Self {
        let mut uses = vec![SmallVec::new(); nodes.len()];
        for (producer, reader, slot) in graph::uses(nodes) {
            uses[producer].push((reader, slot));
        }
        Self { nodes, steps: nodes.iter().map(|_| Step::Alone).collect(), barred, uses }
    }

    /// Whether no group has the node yet, and there is something to compute.
    pub fn is_free(&self, index: usize) -> bool {
        let node = &self.nodes[index];
        matches!(self.steps[index], Step::Alone)
            && !self.barred[index]
            && !node.inputs().chain([&node.dst]).any(|tensor| tensor.is_empty())
    }

    pub fn uses(&self, index: usize) -> &[(usize, usize)] {
        &self.uses[index]
    }

    /// Whether the node, as the graph has it, reads or writes any of the bytes of `tensor`.
    pub fn touches(&self, index: usize, tensor: &Tensor) -> bool {
        let node = &self.nodes[index];
        node.inputs().chain([&node.dst]).any(|own| own.overlaps(tensor))
    }

    /// Whether any of these nodes, as the graph has them, may change `tensor`.
    pub fn is_written(&self, tensor: &Tensor, nodes: Range<usize>) -> bool {
        self.nodes[nodes].iter().any(|node| node.op.writes_sources() || node.dst.overlaps(tensor))
    }

    /// Whether the step at `index` may change `tensor`.
    fn stores_over(&self, index: usize, tensor: &Tensor) -> bool {
        match &self.steps[index] {
            Step::Folded(_) => false,
            Step::Router(router) => router.results().any(|result| result.overlaps(tensor)),
            Step::RopeAppend(token) => {
                [&token.attention.dst, &token.key.dst, &token.value.dst].iter().any(|result| result.overlaps(tensor))
            }
            _ => self.is_written(tensor, index..index + 1),
        }
    }

    /// The uses of a result that need not be stored. Skipping a store in a narrower type would skip its rounding.
    pub fn uses_of_temporary(&self, index: usize) -> Option<&[(usize, usize)]> {
        let (node, uses) = (&self.nodes[index], &self.uses[index]);
        (node.temporary && node.dst.ty == Type::F32 && uses.last()?.0 - index <= REACH).then_some(uses)
    }

    /// The only reader of a result that need not be stored, if it is free, and the number of its source.
    pub fn sole_reader(&self, index: usize) -> Option<(usize, usize)> {
        let &[only] = self.uses_of_temporary(index)? else { return None };
        self.is_free(only.0).then_some(only)
    }

    /// As [`Self::sole_reader`], where it reads the result as it is, and not through another view.
    pub fn next(&self, index: usize) -> Option<(usize, usize)> {
        let (reader, slot) = self.sole_reader(index)?;
        self.nodes[reader].optional_src(slot)?.is_same_view(&self.nodes[index].dst).then_some((reader, slot))
    }

    /// The SCALE that only multiplies the result: its number, its result and its factor.
    pub fn scaling(&self, index: usize) -> Option<(usize, Tensor, f32)> {
        let (reader, 0) = self.next(index)? else { return None };
        let node = &self.nodes[reader];
        let matches = node.op == Op::Scale
            && node.float(1) == 0.0
            && node.dst.ty.is_float()
            && node.dst.ne == self.nodes[index].dst.ne;
        matches.then_some((reader, node.dst, node.float(0)))
    }

    pub fn producer(&self, index: usize, slot: usize) -> Option<usize> {
        self.nodes[index].sources.get(slot)?.as_ref()?.producer
    }

    /// The free node whose [`Self::next`] is this source.
    pub fn previous(&self, index: usize, slot: usize) -> Option<usize> {
        self.producer(index, slot)
            .filter(|&producer| self.is_free(producer) && self.next(producer) == Some((index, slot)))
    }

    /// Whether the members read the same values at node `until` as where they stand, given that none of them stores.
    pub fn can_wait(&self, members: &[usize], until: usize) -> bool {
        members.iter().all(|&member| {
            let node = &self.nodes[member];
            let from_outside =
                |slot: &usize| self.producer(member, *slot).is_none_or(|producer| !members.contains(&producer));
            let inputs = || (0..node.sources.len()).filter(from_outside).filter_map(|slot| node.optional_src(slot));
            let disturbs =
                |between: usize| !members.contains(&between) && inputs().any(|input| self.stores_over(between, input));
            until - member <= REACH && !(member + 1..until).any(disturbs)
        })
    }

    /// Makes the members a group, which `step` does at the last of them.
    pub fn commit(&mut self, members: &[usize], step: Step) {
        if let Some(&last) = members.iter().max() {
            self.commit_at(last, members, step);
        }
    }

    pub fn commit_at(&mut self, position: usize, members: &[usize], step: Step) {
        for &member in members {
            self.steps[member] = Step::Folded(position);
        }
        self.steps[position] = step;
    }

    /// Where the work of a node is done.
    pub fn position(&self, index: usize) -> usize {
        if let Step::Folded(last) = self.steps[index] { last } else { index }
    }
}
