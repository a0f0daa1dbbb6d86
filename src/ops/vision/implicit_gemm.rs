//! How a convolution's implicit GEMM is cut into workgroups.

use crate::caps::Caps;
use crate::config;
use crate::feature::Feature;
use crate::ops::candidate::{Candidate, cheapest};

/// The taps that a workgroup takes between barriers.
pub const STEP: u64 = 32;

/// A split of fewer steps saves less than the dispatch that adds the splits up.
const MIN_SPLIT_STEPS: u64 = 6;

/// The weights are `rows` by `depth`, and the patches `depth` by `pixels`.
#[derive(Clone, Copy, Debug)]
pub struct ImplicitGemm {
    pub rows: u64,
    pub pixels: u64,
    pub depth: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub coopmat: bool,
    pub workgroup: u64,
    pub rows: u64,
    pub pixels: u64,
}

impl Tile {
    /// The arrays of `vision/conv_coopmat.comp`.
    fn coopmat_shared_bytes(&self) -> u64 {
        let (line, amax, tap, flag) = (2 * STEP + 16, 4, 12, 16);
        (self.rows + self.pixels) * (2 * line + amax) + 2 * self.workgroup * tap + flag
    }
}

impl ImplicitGemm {
    pub fn tiles(&self, tile: &Tile) -> u64 {
        self.rows.div_ceil(tile.rows) * self.pixels.div_ceil(tile.pixels)
    }

    fn most_splits(&self) -> u64 {
        let steps = self.depth / STEP;
        if steps < 3 * MIN_SPLIT_STEPS { 1 } else { steps / MIN_SPLIT_STEPS }
    }

    /// The taps for each workgroup: all of them, unless there are too few tiles to fill the device.
    pub fn split_depth(&self, tile: &Tile, caps: &Caps) -> u64 {
        let resident = caps.cores * config::tune("conv_resident_threads", 512) / tile.workgroup;
        let splits = (resident / self.tiles(tile)).clamp(1, self.most_splits());
        self.depth.div_ceil(splits).next_multiple_of(STEP).max(STEP)
    }

    /// `exact` keeps the factors in f32.
    pub fn tile(&self, exact: bool, caps: &Caps) -> Tile {
        let tuned = !exact && self.depth > STEP && caps.has(Feature::Coopmat) && !caps.has_few_registers();
        tuned.then(|| self.coopmat_tile(caps)).flatten().unwrap_or_else(|| self.plain_tile())
    }

    fn plain_tile(&self) -> Tile {
        Tile { coopmat: false, workgroup: 128, rows: if self.rows <= 16 { 8 } else { 32 }, pixels: 256 }
    }

    fn coopmat_tile(&self, caps: &Caps) -> Option<Tile> {
        let (mma_dim, subgroup) = (caps.mma_dim, caps.subgroup);
        if ![8, 16].contains(&mma_dim) || subgroup < mma_dim {
            return None;
        }
        let largest = (8 * subgroup).min(config::tune("conv_workgroup", 256)).min(caps.max_workgroup);
        let suits = |tile: &Tile| {
            tile.workgroup.is_power_of_two() && tile.workgroup >= (2 * STEP).max(2 * subgroup).max(tile.rows)
        };
        // Gathering a tile's patches takes about as long as multiplying them by this many rows.
        let gather_rows = 6 * mma_dim;
        let candidate = |tile: Tile| Candidate {
            tile,
            threads: tile.workgroup,
            shared_bytes: tile.coopmat_shared_bytes(),
            registers: 0,
            cost: (self.tiles(&tile) * self.most_splits()).max(caps.cores) as f32 * (tile.rows + gather_rows) as f32,
        };
        [largest, largest / 2].into_iter().find_map(|workgroup| {
            let tiles =
                [2, 4, 8].map(|tall| Tile { coopmat: true, workgroup, rows: tall * mma_dim, pixels: workgroup / 2 });
            cheapest(caps, tiles.into_iter().filter(suits).map(candidate))
        })
    }
}
