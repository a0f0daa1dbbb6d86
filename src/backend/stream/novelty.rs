//! Tells when a host's graphs keep changing, so that a new one is not worth planning whole and keeping.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::graph::Node;

/// After this many new graphs in a row, the next new one is not expected to come again.
const ONE_OFF_AFTER: usize = 3;
/// How many such graphs are remembered.
const MAX_ONE_OFFS: usize = 8;

#[derive(Default)]
pub struct Novelty {
    /// The hashes of the latest. Two graphs with one hash only cost a plan that is never used again.
    one_offs: VecDeque<u64>,
    new_in_a_row: usize,
}

impl Novelty {
    pub fn note_replay(&mut self) {
        self.new_in_a_row = 0;
    }

    /// Takes note of a graph that has no plan, and says whether it is likely not to come again.
    pub fn expects_one_off(&mut self) -> bool {
        self.new_in_a_row += 1;
        self.new_in_a_row > ONE_OFF_AFTER
    }

    /// Takes note of a graph that was taken for a one-off. If it has come before, the next graphs are kept.
    pub fn note_one_off(&mut self, nodes: &[Node]) {
        let hash = FxBuildHasher.hash_one(nodes);
        if self.one_offs.contains(&hash) {
            self.note_replay();
        }
        self.one_offs.truncate(MAX_ONE_OFFS - 1);
        self.one_offs.push_front(hash);
    }
}
