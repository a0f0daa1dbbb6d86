//! Who reads what in a graph, and whether a group of nodes may run as one.

use super::Step;
use crate::graph::Node;
use crate::quant::Type;

/// A group spans no more nodes than this, which bounds the checks.
pub const REACH: usize = 64;

pub struct Flow<'a> {
    pub nodes: &'a [Node],
    pub steps: Vec<Step>,
    /// For each node, the node and the source number of every use.
    uses: Vec<Vec<(usize, usize)>>,
}

impl<'a> Flow<'a> {
    pub fn new(nodes: &'a [Node]) -> Self {
        let mut uses = vec![Vec::new(); nodes.len()];
        for (index, node) in nodes.iter().enumerate() {
            for (slot, source) in node.sources.iter().enumerate() {
                if let Some(producer) = source.and_then(|source| source.producer).filter(|&producer| producer < index) {
                    uses[producer].push((index, slot));
                }
            }
        }
        Self { nodes, steps: nodes.iter().map(|_| Step::Alone).collect(), uses }
    }

    /// Whether no group has the node yet, and there is something to compute.
    pub fn is_free(&self, index: usize) -> bool {
        let node = &self.nodes[index];
        matches!(self.steps[index], Step::Alone) && !node.inputs().chain([&node.dst]).any(|tensor| tensor.is_empty())
    }

    /// The uses of a result that need not be stored. Skipping a store in a narrower type would skip its rounding.
    pub fn uses_of_temporary(&self, index: usize) -> Option<&[(usize, usize)]> {
        let (node, uses) = (&self.nodes[index], &self.uses[index]);
        let last = uses.last()?.0;
        let intact = || !self.nodes[index + 1..last].iter().any(|between| between.dst.overlaps(&node.dst));
        (node.temporary && node.dst.ty == Type::F32 && last - index <= REACH && intact()).then_some(uses)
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
        self.nodes[index].sources.get(slot)?.as_ref()?.producer.filter(|&producer| producer < index)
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
            let disturbs = |between: usize| {
                let other = &self.nodes[between];
                let stores = !members.contains(&between) && !matches!(self.steps[between], Step::Folded(_));
                stores && (other.op.writes_sources() || inputs().any(|input| input.overlaps(&other.dst)))
            };
            until - member <= REACH && !(member + 1..until).any(disturbs)
        })
    }

    /// Makes the members a group, which `step` does at the last of them.
    pub fn commit(&mut self, members: &[usize], step: Step) {
        let Some(&last) = members.iter().max() else { return };
        for &member in members {
            self.steps[member] = Step::Folded(last);
        }
        self.steps[last] = step;
    }

    /// Where the work of a node is done.
    pub fn position(&self, index: usize) -> usize {
        if let Step::Folded(last) = self.steps[index] { last } else { index }
    }
}
