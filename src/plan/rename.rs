//! Moves small intermediate results out of memory that later nodes reuse.
//!
//! Hosts reuse a dead tensor's memory at once, which orders nodes that have nothing to do with each other and stops
//! fusions. Only a result that the graph itself overwrites is moved, so what a host can read afterwards is the same.

use crate::graph::Node;
use crate::tensor::{Region, Span};

/// Larger results stay where they are: their kernels dwarf a barrier, and moving them would cost memory.
const MAX_BYTES: u64 = 1 << 20;

/// Disjoint spans, in order. Hosts reuse memory, so they are few.
#[derive(Default)]
struct Written(Vec<Span>);

impl Written {
    /// Adds a span, and says whether any of it was there already.
    fn add(&mut self, mut span: Span) -> bool {
        let first = self.0.partition_point(|old| (old.region, old.bytes.end) <= (span.region, span.bytes.start));
        let met = first..first + self.0[first..].iter().take_while(|old| old.overlaps(&span)).count();
        if met.is_empty() {
            self.0.insert(first, span);
            return false;
        }
        span.bytes = span.bytes.start.min(self.0[first].bytes.start)..span.bytes.end.max(self.0[met.end - 1].bytes.end);
        self.0[first] = span;
        self.0.drain(first + 1..met.end);
        true
    }
}

pub fn free_reused_memory(nodes: &mut [Node]) {
    let mut written_later = Written::default();
    let mut moved: Vec<Option<Span>> = vec![None; nodes.len()];
    for (index, node) in nodes.iter().enumerate().rev().filter(|(_, node)| !node.dst.is_empty()) {
        let span = node.dst.span();
        let movable = node.temporary && matches!(span.region, Region::Buffer(_)) && node.dst.extent() <= MAX_BYTES;
        if written_later.add(span.clone()) && movable {
            moved[index] = Some(span);
        }
    }

    // A result must stay if a view reaches outside it, or its memory is written before a reader comes.
    for (index, node) in nodes.iter().enumerate() {
        for source in node.sources.iter().flatten() {
            let Some(producer) = source.producer.filter(|&producer| producer < index) else { continue };
            let read = source.tensor.span();
            moved[producer].take_if(|home| {
                node.op.writes_sources()
                    || read.region != home.region
                    || read.bytes.start < home.bytes.start
                    || read.bytes.end > home.bytes.end
                    || nodes[producer + 1..index].iter().any(|between| between.dst.overlaps(&source.tensor))
            });
        }
    }

    for (index, node) in nodes.iter_mut().enumerate() {
        let sources =
            node.sources.iter_mut().flatten().filter_map(|source| Some((source.producer?, &mut source.tensor)));
        for (owner, tensor) in sources.filter(|source| source.0 < index).chain([(index, &mut node.dst)]) {
            if let Some(home) = &moved[owner] {
                tensor.region = Region::Temporary(owner);
                tensor.offset -= home.bytes.start;
            }
        }
    }
}
