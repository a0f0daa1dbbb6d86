//! Works out who reads each result, and which results nobody can see after the graph.
//!
//! It goes by bytes alone, and trusts no flag of the caller's: whatever running the nodes one by one would leave in a
//! buffer may be read afterwards, by an eval callback, another graph, or a program that never said so.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::graph::Node;
use crate::tensor::{Region, Span};

/// Bytes that hold the result of a node, or what is left of it.
#[derive(Clone, Copy)]
struct Piece {
    start: u64,
    end: u64,
    node: usize,
}

/// Disjoint pieces, by region and start.
#[derive(Default)]
struct Contents(FxHashMap<Region, BTreeMap<u64, Piece>>);

impl Contents {
    fn within(&self, span: &Span) -> SmallVec<[Piece; 4]> {
        let Some(pieces) = self.0.get(&span.region) else { return SmallVec::new() };
        let before_end = pieces.range(..span.bytes.end).rev().map(|(_, &piece)| piece);
        before_end.take_while(|piece| piece.end > span.bytes.start).collect()
    }

    /// Gives the span to `node`, or to nobody. `covered` is what was [`Self::within`] it.
    fn assign(&mut self, span: &Span, covered: &[Piece], node: Option<usize>) {
        let (pieces, Range { start, end }) = (self.0.entry(span.region).or_default(), span.bytes.clone());
        for &old in covered {
            pieces.remove(&old.start);
            let rests = [Piece { end: start, ..old }, Piece { start: end, ..old }];
            pieces.extend(rests.into_iter().filter(|rest| rest.start < rest.end).map(|rest| (rest.start, rest)));
        }
        pieces.extend(node.map(|node| (start, Piece { start, end, node })));
    }

    /// The nodes of whose results something is in a buffer.
    fn in_buffers(&self) -> impl Iterator<Item = usize> {
        let buffers = self.0.iter().filter(|(region, _)| !matches!(region, Region::Temporary(_)));
        buffers.flat_map(|(_, pieces)| pieces.values().map(|piece| piece.node))
    }
}

fn keep(nodes: &mut [Node], pieces: &[Piece]) {
    pieces.iter().for_each(|piece| nodes[piece.node].temporary = false);
}

/// The node whose result holds all of a source. Results that are read in any other way must be stored.
fn producer(nodes: &mut [Node], contents: &Contents, reader: usize, slot: usize) -> Option<usize> {
    let source = *nodes[reader].optional_src(slot).filter(|source| !source.is_empty())?;
    let span = source.span();
    let pieces = contents.within(&span);
    let holds_source = |piece: &Piece| {
        let result = &nodes[piece.node].dst;
        piece.start <= span.bytes.start
            && span.bytes.end <= piece.end
            && (result.is_packed() || result.is_same_view(&source))
    };
    match pieces[..] {
        [piece] if holds_source(&piece) && !nodes[reader].op.writes_sources() => Some(piece.node),
        _ => {
            keep(nodes, &pieces);
            None
        }
    }
}

fn store(nodes: &mut [Node], contents: &mut Contents, index: usize) {
    let (dst, is_whole) = (nodes[index].dst, nodes[index].writes_whole_result());
    nodes[index].temporary = is_whole && !dst.is_empty();
    if dst.is_empty() {
        return;
    }
    let span = dst.span();
    let covered = contents.within(&span);
    // What lies in the gaps of this result stays readable.
    if !(is_whole && (dst.is_packed() || covered.iter().all(|piece| nodes[piece.node].dst.is_same_view(&dst)))) {
        keep(nodes, &covered);
    }
    contents.assign(&span, &covered, is_whole.then_some(index));
}

/// Sets the producer of every source, and [`Node::temporary`] and [`Node::reads_only_results`].
pub fn link(nodes: &mut [Node]) {
    let mut contents = Contents::default();
    for index in 0..nodes.len() {
        let mut reads_only_results = true;
        for slot in 0..nodes[index].sources.len() {
            let found = producer(nodes, &contents, index, slot);
            if let Some(source) = &mut nodes[index].sources[slot] {
                source.producer = found;
                reads_only_results &= found.is_some();
            }
        }
        nodes[index].reads_only_results = reads_only_results;
        store(nodes, &mut contents, index);
    }
    contents.in_buffers().for_each(|index| nodes[index].temporary = false);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::Op;
    use crate::quant::Type;
    use crate::tensor::{BufferId, Tensor};

    /// The floats of one buffer from `range.start` to `range.end`.
    fn floats(range: Range<u64>) -> Tensor {
        Tensor::packed(Type::F32, [64, 1, 1, 1], Region::Buffer(BufferId(1))).sliced(0, range)
    }

    /// Links nodes given as source and result. Gives whether each is temporary, and its source's producer.
    fn linked(op: Op, steps: &[(Tensor, Tensor)]) -> Vec<(bool, Option<usize>)> {
        let mut nodes: Vec<_> = steps.iter().map(|&(source, dst)| Node::new(Op::Relu, &[source], dst)).collect();
        nodes.last_mut().unwrap().op = op;
        link(&mut nodes);
        nodes.iter().map(|node| (node.temporary, node.sources[0].unwrap().producer)).collect()
    }

    #[test]
    fn a_result_is_temporary_only_if_later_nodes_overwrite_all_of_it() {
        let (input, first, second) = (floats(0..8), floats(8..16), floats(16..24));
        let first_is_temporary = |later: &[Tensor]| {
            let later = later.iter().map(|&dst| (second, dst));
            linked(Op::Relu, &[(input, first), (first, second)].into_iter().chain(later).collect::<Vec<_>>())[0].0
        };
        assert!(first_is_temporary(&[first]) && first_is_temporary(&[floats(4..12), floats(12..16)]));
        assert!(!first_is_temporary(&[]) && !first_is_temporary(&[floats(8..15)]));
        assert!(!first_is_temporary(&[floats(8..10), floats(11..16)]));
        assert!(!first_is_temporary(&[Tensor { nb: [8, 0, 0, 0], ..floats(4..12) }]), "gaps overwrite nothing");
        assert!(!linked(Op::SetRows, &[(input, first), (input, first)])[0].0, "rows may be left as they are");
    }

    #[test]
    fn a_source_has_a_producer_only_inside_one_intact_result() {
        let (input, both) = (floats(0..8), floats(8..24));
        let reading = |source| linked(Op::Relu, &[(input, floats(8..16)), (input, floats(14..24)), (source, both)]);
        assert_eq!(reading(floats(8..14)), [(true, None), (true, None), (false, Some(0))]);
        assert_eq!(reading(floats(8..16)), [(false, None), (false, None), (false, None)]);
        assert_eq!(reading(floats(20..28)), [(true, None), (false, None), (false, None)]);
    }

    #[test]
    fn work_in_place_on_a_view_with_gaps_hides_its_input() {
        let spread = Tensor { nb: [8, 0, 0, 0], ..floats(8..16) };
        assert_eq!(linked(Op::Relu, &[(floats(0..8), spread), (spread, spread)]), [(true, None), (false, Some(0))]);
    }
}
