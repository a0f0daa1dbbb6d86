//! Seeded random numbers that are the same everywhere.

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub struct Rng {
    seed: u64,
    drawn: u64,
}

impl Rng {
    pub fn new(seed: usize) -> Self {
        Self { seed: seed as u64, drawn: 0 }
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.drawn += 1;
        usize::try_from(xxh3_64_with_seed(&self.drawn.to_le_bytes(), self.seed) % limit as u64).unwrap()
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Values between `-size` and `size`.
    pub fn floats(&mut self, count: usize, size: f32) -> Vec<f32> {
        const STEPS: usize = 1 << 20;
        (0..count).map(|_| (self.below(2 * STEPS) as f32 / STEPS as f32 - 1.0) * size).collect()
    }

    /// `count` different numbers below `limit`.
    pub fn distinct(&mut self, count: usize, limit: usize) -> Vec<usize> {
        let mut left: Vec<_> = (0..limit).collect();
        (0..count).map(|_| left.swap_remove(self.below(left.len()))).collect()
    }
}
