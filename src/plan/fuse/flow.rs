//! Who reads what in a graph, and whether a group of nodes may run as one.

use std::ops::Range;

use smallvec::SmallVec;

use super::Step;
use crate::graph::{self, Node};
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
    /// For each node, about how many kernels lie one after the other before its result.
    depths: Vec<usize>,
    /// For each position, what its group stores for nodes that stood elsewhere.
    moved_stores: Vec<Vec<Tensor>>,
}

impl<'a> Flow<'a> {
    pub fn new(nodes: &'a [Node], barred: &'a [bool]) -> Self {
        let mut uses = vec![SmallVec::new(); nodes.len()];
        let own_depth = |index: usize| usize::from(nodes[index].op.form().is_none());
        let mut depths: Vec<_> = (0..nodes.len()).map(own_depth).collect();
        for (producer, reader, slot) in graph::uses(nodes) {
            uses[producer].push((reader, slot));
            depths[reader] = depths[reader].max(depths[producer] + own_depth(reader));
        }
        let (steps, moved_stores) = (nodes.iter().map(|_| Step::Alone).collect(), vec![Vec::new(); nodes.len()]);
        Self { nodes, steps, barred, uses, depths, moved_stores }
    }

    pub fn depth(&self, index: usize) -> usize {
        self.depths[index]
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

    /// The uses of a node's result that read some of `part`.
    pub fn uses_of_part(&self, index: usize, part: Tensor) -> impl Iterator<Item = (usize, usize)> {
        self.uses[index].iter().copied().filter(move |&(reader, slot)| {
            self.nodes[reader].optional_src(slot).is_some_and(|view| view.overlaps(&part))
        })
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
        self.moved_stores[index].iter().any(|store| store.overlaps(tensor))
            || !matches!(self.steps[index], Step::Folded(_)) && self.is_written(tensor, index..index + 1)
    }

    /// Tells later groups what the group at `position` stores.
    pub fn note_stores<'t>(&mut self, position: usize, stores: impl IntoIterator<Item = &'t Tensor>) {
        self.moved_stores[position].extend(stores);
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

    pub fn producer(&self, index: usize, slot: usize) -> Option<usize> {
        self.nodes[index].sources.get(slot)?.as_ref()?.producer
    }

    /// The free node whose [`Self::next`] is this source.
    pub fn previous(&self, index: usize, slot: usize) -> Option<usize> {
        self.producer(index, slot)
            .filter(|&producer| self.is_free(producer) && self.next(producer) == Some((index, slot)))
    }

    /// Whether no step but the members' may change what `member` reads from outside them, at any of these positions.
    fn is_undisturbed(&self, member: usize, members: &[usize], mut positions: Range<usize>) -> bool {
        let node = &self.nodes[member];
        let from_outside =
            |slot: &usize| self.producer(member, *slot).is_none_or(|producer| !members.contains(&producer));
        let inputs = || (0..node.sources.len()).filter(from_outside).filter_map(|slot| node.optional_src(slot));
        positions.len() < REACH
            && !positions.any(|other| !members.contains(&other) && inputs().any(|input| self.stores_over(other, input)))
    }

    /// Whether the members read the same values at node `until` as where they stand, given that none of them stores.
    pub fn can_wait(&self, members: &[usize], until: usize) -> bool {
        members.iter().all(|&member| self.is_undisturbed(member, members, member + 1..until))
    }

    /// The same at `position`, which some of them come after.
    pub fn can_hurry(&self, members: &[usize], position: usize) -> bool {
        members
            .iter()
            .all(|&member| self.is_undisturbed(member, members, member.min(position) + 1..member.max(position)))
    }

    /// Whether any node near `stretch` but the members uses the bytes of `store`, and stands or runs within it.
    pub fn is_noticed(&self, store: &Tensor, members: &[usize], stretch: Range<usize>) -> bool {
        let mut near = stretch.start.saturating_sub(REACH)..(stretch.end + REACH).min(self.nodes.len());
        near.any(|other| {
            let (first, last) = (other.min(self.position(other)), other.max(self.position(other)));
            let is_within = first < stretch.end && last >= stretch.start;
            is_within && !members.contains(&other) && (self.touches(other, store) || self.stores_over(other, store))
        })
    }

    /// Whether the result of `member` may be stored only at `position`.
    pub fn can_store_late(&self, member: usize, members: &[usize], position: usize) -> bool {
        !self.is_noticed(&self.nodes[member].dst, members, member + 1..position + 1)
    }

    /// Whether `store`, the last member's result, may be stored at `position` already.
    pub fn can_store_early(&self, store: &Tensor, members: &[usize], position: usize) -> bool {
        members.last().is_some_and(|&last| !self.is_noticed(store, members, position + 1..last))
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
