//! Reads everything that a host may: each byte that a node wrote and no later node overwrote.

use std::collections::HashMap;

use super::array::written;
use crate::harness::Tensor;
use crate::harness::ggml::{self, Handle};

/// The elements that a node wrote, where they were still there.
pub type Sighting = Vec<Option<f32>>;

/// The bytes of each buffer that nodes have written.
#[derive(Default)]
struct Taken(HashMap<Handle, Vec<bool>>);

impl Taken {
    fn of(&mut self, root: Tensor) -> &mut [bool] {
        let ((buffer, start), len) = (root.location(), ggml::nbytes(root));
        let bytes = self.0.entry(buffer).or_default();
        bytes.resize(bytes.len().max(start + len), false);
        &mut bytes[start..][..len]
    }
}

#[derive(Default)]
pub struct Sightings(HashMap<Tensor, Vec<Sighting>>);

impl Sightings {
    /// Reads the results of the nodes that have run, which come in the order in which they ran. What they did not
    /// write of the leaves must be intact.
    pub fn look(&mut self, ran: &[Tensor], leaves: &[(Tensor, Vec<u8>)]) {
        let mut taken = Taken::default();
        for &node in ran.iter().rev() {
            let (root, places) = (node.root().0, written(node));
            if places.is_empty() {
                continue;
            }
            let (values, size, taken) = (root.ty().decode(&root.bytes()), root.ty().block_bytes(), taken.of(root));
            let sighting = places.into_iter().map(|place| {
                let bytes = &mut taken[place * size..][..size];
                let is_there = !bytes.contains(&true);
                bytes.fill(true);
                is_there.then_some(values[place])
            });
            self.0.entry(node).or_default().push(sighting.collect());
        }
        for (nth, (leaf, before)) in leaves.iter().enumerate() {
            let (now, taken) = (leaf.bytes(), taken.of(*leaf));
            assert!((0..now.len()).all(|at| taken[at] || now[at] == before[at]), "leaf {nth} was overwritten");
        }
    }

    pub fn of(&self, node: Tensor) -> &[Sighting] {
        self.0.get(&node).map_or(&[], Vec::as_slice)
    }
}
