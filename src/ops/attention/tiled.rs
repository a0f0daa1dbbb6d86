//! Launches `attention/tiled.comp`, the kernel for many tokens where there are no cooperative matrices.

use super::block_mask::{MAX_SPLIT_KEYS, WORD_KEYS};
use super::{Attention, OCTET, padded_len};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::feature::Feature;
use crate::ops::Lowering;
use crate::ops::basic::layout::QUAD;
use crate::ops::candidate::{Candidate, cheapest, choices};
use crate::tensor::Tensor;

const TILE_KEYS: u64 = WORD_KEYS / 2;
/// What a thread needs besides its rows and the next tile; and for each row, besides its query and its result.
const BASE_REGISTERS: u64 = 36;
const ROW_REGISTERS: u64 = 8;

/// Where a multiplication takes 1.
mod cost {
    /// Of loading an element from shared memory, and of a row's shuffles and sums for a key.
    pub const LOAD: f32 = 1.0;
    pub const SHUFFLES: f32 = 5.0;
    /// A factor for a core that holds too few subgroups to hide their waits.
    pub const CROWDED: f32 = 1.5;
}

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    threads: u64,
    /// Threads that share their `rows`.
    lanes: u64,
    rows: u64,
}

impl Tiling {
    fn tile_rows(&self) -> u64 {
        self.threads / self.lanes * self.rows
    }

    fn candidate(self, attention: &Attention, caps: &Caps) -> Candidate<Self> {
        let caches = [attention.k, attention.v];
        let held = |cache: &Tensor| padded_len(cache).div_ceil(QUAD * self.lanes) * QUAD;
        let in_flight = |cache: &Tensor| {
            let octet = if cache.ty.is_float() { 2 * cache.ty.block_bytes() } else { cache.ty.decoder().registers };
            (TILE_KEYS * held(cache) * self.lanes / OCTET).div_ceil(self.threads) * octet
        };
        let elements: u64 = caches.map(held).iter().sum();
        let registers =
            BASE_REGISTERS + self.rows * (elements + ROW_REGISTERS) + caches.map(in_flight).iter().sum::<u64>();
        let row = self.lanes as f32 * (elements as f32 * (1.0 + cost::LOAD / self.rows as f32) + cost::SHUFFLES);
        let excess = registers as f32 / caps.registers().uncrowded as f32;
        let crowding = if excess > 1.0 { cost::CROWDED * excess } else { 1.0 };
        Candidate {
            tile: self,
            threads: self.threads,
            shared_bytes: TILE_KEYS * elements * self.lanes * size_of::<f32>() as u64 + attention.table_bytes(),
            registers,
            cost: attention.group_rows().next_multiple_of(self.tile_rows()) as f32 * row * crowding,
        }
    }

    /// None where the kernel for one token is better, or this one cannot do it.
    pub fn choose(attention: &Attention, caps: &Caps) -> Option<Self> {
        let usable = caps.has(Feature::Attention) && attention.can_walk_tiles() && caps.tune("tiled", 1) != 0;
        if !usable || attention.is_small_batch(false, caps) || attention.group_rows() < tune("tiled.least_rows", 33) {
            return None;
        }
        let mut candidates = Vec::new();
        for threads in choices(caps, "tiled.threads", &[128, 256]) {
            for lanes in choices(caps, "tiled.lanes", &[8, 16, 4]).filter(|&lanes| lanes <= caps.subgroup) {
                // With one row, no load from shared memory would serve twice.
                let tilings = choices(caps, "tiled.rows", &[4, 2]).map(|rows| Self { threads, lanes, rows });
                candidates.extend(tilings.map(|tiling| tiling.candidate(attention, caps)));
            }
        }
        // The other kernel needs fewer registers than any of these.
        candidates.retain(|candidate| candidate.registers <= caps.thread_registers(candidate.threads));
        cheapest(caps, candidates)
    }
}

pub fn lower(attention: &Attention, tiling: Tiling, out: &mut Lowering) -> Result<()> {
    let (caps, groups) = (out.caps, attention.row_tiles(tiling.tile_rows()));
    let kv_splits = (caps.cores * tune("tiled.groups", 2) / groups).max(1);
    let split_keys = attention.key_count().div_ceil(kv_splits).max(tune("tiled.kv_split", 64));

    let mut launch = out.launch("attention/tiled").tuned(Feature::Attention).workgroup(tiling.threads);
    if caps.strides_lanes() {
        launch = launch.define("STRIDED_LANES", true);
    }
    let launch = attention
        .walk_tiles(launch, [tiling.tile_rows(), TILE_KEYS], 1, out)?
        .define("LANES", tiling.lanes)
        .define("ROWS", tiling.rows);
    attention.push(launch, groups, split_keys.min(MAX_SPLIT_KEYS).next_multiple_of(TILE_KEYS), out)
}
