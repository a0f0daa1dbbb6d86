//! Chooses the tiles of the kernel on cooperative matrices.

use std::ops::RangeInclusive;

use super::{Matmul, RUN, Share, gemm};
use crate::caps::Caps;
use crate::config::tune;
use crate::feature::Feature;
use crate::kernel::{Launch, MINOR_SHARE};
use crate::ops::candidate::{Candidate, cheapest, choices, even_part};
use crate::quant::Type;

/// Threads that share a row of weights, each taking a unit.
pub const THREADS_PER_ROW: u64 = 4;
/// A row of a K-block in shared memory: 32 halves, and padding.
pub const K_BLOCK_ROW_BYTES: u64 = 80;
/// What shared memory holds for each column besides its K-blocks.
const COLUMN_BYTES: u64 = 32;
/// An address and a factor.
const LEAN_ROW_BYTES: u64 = 12;
/// The most workgroups that share a tile.
const MAX_NARROW_K_SPLITS: u64 = 16;
const MAX_WIDE_K_SPLITS: u64 = 4;
/// The layout probe, the arrival count and the matrices' addresses.
pub const SPARE_SHARED_BYTES: u64 = 1056;

/// Rows from this length on are worth splitting, rather than taking smaller tiles.
const LONG_ROW: u64 = 4096;
/// With fewer rows for each core, a matmul of one tile across fills the device only with the lowest tiles.
const MEDIUM_CORE_ROWS: u64 = 128;
/// The subgroups of this kernel that keep a core busy.
const BUSY_SUBGROUPS: u64 = 8;
/// What a thread needs besides its sums, weights and operands; and more for each matrix of results, as it stores them.
const BASE_REGISTERS: u64 = 31;
const STORING_REGISTERS: u64 = 4;
const LEAN_BASE_REGISTERS: u64 = 12;
/// Where the layout is known, a block decoder with so many registers counts as the fewest of these. NVIDIA's compiler
/// moves the rest to shared memory, which costs less than a smaller tile would.
const SQUEEZED_DECODERS: RangeInclusive<u64> = 12..=20;

/// The costs of [`Tiling::cost`], where a multiplication on the matrix units takes 1. They are fitted to the tiles that
/// win on an H100.
mod cost {
    /// Of bringing an element of the input into shared memory, and of reading it from there for each subgroup's sum.
    pub const STAGE_INPUT: f32 = 24.0;
    pub const LOAD_INPUT: f32 = 0.19;
    /// Of passing a weight through shared memory, where the fragments' layout is not known.
    pub const STAGE_WEIGHT: f32 = 30.0;
    /// Of decoding a weight, where matmuls of several types choose as one.
    pub const MIXED_DECODING: u64 = 18;
    /// Of starting and ending a tile, and of joining its K-splits: as more elements of the row length.
    pub const START: f32 = 150.0;
    pub const JOIN: f32 = 71.0;
    /// Factors: for a core with half of its subgroups, and for a second barrier in each step.
    pub const HALF_BUSY: f32 = 0.21;
    pub const SINGLE_BUFFER: f32 = 1.05;
    /// A factor for tiles so small that a core holds three.
    pub const THIRD_WORKGROUP: f32 = 0.94;
    /// A factor for subgroups that all stage their weights at the same time, with no other workgroup to multiply meanwhile.
    pub const LOCKSTEP: f32 = 1.3;
    /// A factor, not measured, for a tile whose shared memory leaves a core too few subgroups.
    pub const CROWDED: f32 = 2.0;
    /// With this share of the cores at work, more of them gain nothing.
    pub const ENOUGH_CORES: f32 = 0.77;
}

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub subgroups: u64,
    /// Matrices of weight rows in each subgroup.
    pub tiles_m: u64,
    pub columns: u64,
    pub unit_len: u64,
    pub fetch_width: u64,
    /// Whether the input goes straight to registers, rather than through `buffers` in shared memory.
    pub is_direct: bool,
    pub buffers: u64,
    /// Whether the weights pass through there too, with nothing loaded ahead.
    pub is_lean: bool,
    /// Slices of the input in each buffer, and so between two barriers.
    pub batch: u64,
    /// Subgroups that share their rows, and the units that each thread has in flight for each row.
    pub k_subgroups: u64,
    pub steps: u64,
    /// How many workgroups share each of the last `split_tiles`, each summing a stretch of the row length.
    pub k_splits: u64,
    pub split_tiles: u64,
}

pub fn unit_bytes(ty: Type, unit_len: u64) -> u64 {
    (ty.block_bytes() * unit_len).div_ceil(ty.block_len())
}

/// The fewest matrices of rows in a subgroup. Where the layout is known, a gate may take half of one.
fn least_tiles_m(matmul: &Matmul, caps: &Caps) -> u64 {
    if caps.has(Feature::KnownLayout) { 1 } else { matmul.matrices() }
}

/// The most columns for which reading the input straight from memory pays. Every subgroup then reads all of it.
fn direct_columns(matmul: &Matmul, caps: &Caps) -> u64 {
    let many_rows = matmul.share_of(caps.cores * tune("direct.core_rows", 128));
    match matmul {
        Matmul { ids: Some(_), .. } => tune("direct.expert_columns", 8),
        Matmul { gate: None, .. } if matmul.dst.ne[0] < many_rows => tune("direct.light_columns", 32),
        _ => tune("direct.columns", 16),
    }
}

/// The columns of a tile of up to `tiles_n` matrices. A few widths only: each is a pipeline of its own, and a slow one
/// to build.
fn fitted_columns(matmul: &Matmul, tiles_n: u64, caps: &Caps) -> u64 {
    let (mma_dim, wanted) = (caps.mma_dim, matmul.columns_per_matrix());
    // Chance gives an expert up to two deviations more than the average, and a second tile would decode it again.
    // Where fragments take more registers, that many would leave a core too few subgroups.
    let wanted = match matmul.ids.filter(|_| wanted > mma_dim / 2) {
        Some(_) if caps.has(Feature::KnownLayout) => wanted + 2 * wanted.isqrt() + 2,
        Some(_) => wanted.max(mma_dim + 1),
        None => wanted,
    };
    match even_part(wanted, tiles_n * mma_dim).div_ceil(mma_dim) {
        needed @ 1..=4 => mma_dim * needed,
        needed => mma_dim * needed.next_multiple_of(2),
    }
}

/// These wait for memory, and so want many small workgroups.
fn is_narrow(matmul: &Matmul, caps: &Caps) -> bool {
    matmul.columns_per_matrix() <= 2 * caps.mma_dim || matmul.ids.is_some()
}

/// These have one tile across, and so too few unless those are small.
fn is_medium(matmul: &Matmul, caps: &Caps) -> bool {
    matmul.columns_per_matrix() <= 4 * caps.mma_dim && !caps.can_be_crowded()
}

/// These start last among the matmuls beside them, and so want small tiles, split.
fn is_minor(matmul: &Matmul) -> bool {
    matmul.device_share.own.saturating_mul(MINOR_SHARE) <= matmul.device_share.whole
}

fn subgroup_choices(matmul: &Matmul, caps: &Caps) -> impl Iterator<Item = u64> + use<> {
    let wants_small =
        is_narrow(matmul, caps) || is_medium(matmul, caps) || (is_minor(matmul) && !caps.can_be_crowded());
    choices(caps, "gemm.subgroups", if wants_small { &[4] } else { &[8, 4] })
}

impl Tiling {
    /// None where this kernel cannot do the matmul.
    pub fn choose(matmul: &Matmul, caps: &Caps) -> Option<Self> {
        let too_many_experts = matmul.ids.is_some() && matmul.weights.ne[2] > gemm::MAX_EXPERTS;
        if !caps.has(Feature::Gemm) || caps.tune("gemm", 1) == 0 || !matmul.precision.allows_f16() || too_many_experts {
            return None;
        }
        if matmul.columns_per_matrix() <= direct_columns(matmul, caps) && caps.has(Feature::KnownLayout) {
            return Some(Self::direct(matmul, caps));
        }
        let tiling = if caps.has_few_registers() { Self::lean(matmul, caps) } else { Self::staged(matmul, caps) }?;
        // The kernel reaches a subgroup's rows by 32-bit offsets.
        let reach = (tiling.tiles_m * caps.mma_dim).min(matmul.weights.ne[1]).saturating_sub(1) * matmul.weights.nb[1];
        u32::try_from(reach).is_ok().then_some(tiling)
    }

    /// Has the decoder use this tiling's units.
    pub fn ask_for_units(&self, launch: Launch, ty: Type) -> Launch {
        if self.unit_len > ty.decoder().unit_len { launch.define("LONG_UNITS", true) } else { launch }
    }

    pub fn rows(&self, matmul: &Matmul, caps: &Caps) -> u64 {
        self.subgroups / self.k_subgroups * self.tiles_m * caps.mma_dim / matmul.matrices()
    }

    /// Tiles along the columns, over all matrices. For experts, the most that any choice can need.
    pub fn jobs(&self, matmul: &Matmul) -> u64 {
        let matrices = matmul.weights.ne[2] * matmul.weights.ne[3];
        match &matmul.ids {
            Some(ids) => gemm::most_jobs(ids, matrices, self.columns),
            None => matmul.columns_per_matrix().div_ceil(self.columns) * matrices,
        }
    }

    pub fn tiles(&self, matmul: &Matmul, caps: &Caps) -> u64 {
        matmul.dst.ne[0].div_ceil(self.rows(matmul, caps)) * self.jobs(matmul)
    }

    fn plain(subgroups: u64, tiles_m: u64, columns: u64, unit_len: u64) -> Self {
        let fetch_width = tune("direct.fetch", 8);
        Self {
            subgroups,
            tiles_m,
            columns,
            unit_len,
            fetch_width,
            is_direct: false,
            is_lean: false,
            buffers: 2,
            batch: 1,
            k_subgroups: 1,
            steps: 1,
            k_splits: 1,
            split_tiles: 0,
        }
    }

    fn direct(matmul: &Matmul, caps: &Caps) -> Self {
        let (ty, half_dim) = (matmul.weights.ty, caps.mma_dim / 2);
        let wanted = matmul.columns_per_matrix() * if matmul.ids.is_some() { 2 } else { 1 };
        let columns = wanted.div_ceil(half_dim).next_power_of_two().min(4) * half_dim;
        let unit_len = if tune("direct.long", 1) == 1 && columns == half_dim {
            ty.decoder().long_unit_len
        } else {
            ty.decoder().unit_len
        };
        // With more than an expert's few columns, half a matrix would leave too little work for each load of the input.
        let least = if matmul.ids.is_some() { least_tiles_m(matmul, caps) } else { matmul.matrices() };
        let tiles_m = tune("direct.tiles_m", 1).next_multiple_of(least);
        let mut tiling =
            Self { is_direct: true, ..Self::plain(tune("direct.subgroups", 8), tiles_m, columns, unit_len) };

        // More subgroups on a row, until there are enough subgroups to fill the device or too few steps to share out.
        let row_steps = matmul.weights.ne[0].div_ceil(THREADS_PER_ROW * unit_len);
        // A core holds more of those with few sums. Even the least share gets a workgroup for each matrix of rows.
        let per_core = tune("direct.fill", if tiles_m * columns <= caps.mma_dim { 12 } else { 8 });
        let enough = matmul.share_of(caps.cores * per_core).max(tiling.subgroups.pow(2) / 2);
        while tiling.k_subgroups < tiling.subgroups
            && 2 * tiling.k_subgroups <= row_steps
            && tiling.tiles(matmul, caps) * tiling.subgroups <= enough
        {
            tiling.k_subgroups *= 2;
        }
        // Each step holds two rows of each matrix, and the input that they meet.
        let step_bytes = 2 * tiles_m * unit_bytes(ty, unit_len) + 2 * unit_len * columns / half_dim;
        tiling.steps = (tune("direct.bytes", 200) / step_bytes).clamp(1, 4).min(row_steps.div_ceil(tiling.k_subgroups));
        tiling
    }

    fn lean(matmul: &Matmul, caps: &Caps) -> Option<Self> {
        // Decoding into shared memory takes as long as many columns of dot products.
        if matmul.columns_per_matrix() <= tune("gemm.lean_columns", caps.mma_dim) {
            return None;
        }
        let (unit_len, fetch_width) = (matmul.weights.ty.decoder().unit_len, caps.tune("gemm.fetch", 4));
        let mut candidates = Vec::new();
        for subgroups in subgroup_choices(matmul, caps) {
            for tiles_n in choices(caps, "gemm.tiles_n", &[2, 1]) {
                let plain = Self::plain(subgroups, 1, fitted_columns(matmul, tiles_n, caps), unit_len);
                candidates.push(Self { is_lean: true, buffers: 1, fetch_width, ..plain }.candidate(matmul, caps));
            }
        }
        cheapest(caps, candidates)
    }

    fn staged(matmul: &Matmul, caps: &Caps) -> Option<Self> {
        let (ty, is_narrow) = (matmul.weights.ty, is_narrow(matmul, caps));
        let has_few_rows = matmul.dst.ne[0] * matmul.matrices() < caps.cores * MEDIUM_CORE_ROWS;
        let has_one_tile_m =
            caps.emulates_matrices || matmul.ids.is_none() && (is_narrow || is_medium(matmul, caps) && has_few_rows);
        let least_m = if caps.emulates_matrices { matmul.matrices() } else { least_tiles_m(matmul, caps) };
        let mut candidates = Vec::new();
        for subgroups in subgroup_choices(matmul, caps) {
            for tiles_m in choices(caps, "gemm.tiles_m", if has_one_tile_m { &[1] } else { &[2, 1] }) {
                for tiles_n in choices(caps, "gemm.tiles_n", if caps.emulates_matrices { &[1] } else { &[8, 4] }) {
                    let columns = fitted_columns(matmul, tiles_n, caps);
                    let plain = Self::plain(subgroups, tiles_m.max(least_m), columns, ty.decoder().unit_len);
                    // Only a second workgroup on the core hides the wait for a single buffer.
                    let has_company = subgroups < BUSY_SUBGROUPS || caps.can_be_crowded();
                    let buffers = choices(caps, "gemm.buffers", if has_company { &[2, 1] } else { &[2] });
                    candidates.extend(buffers.map(|buffers| Self { buffers, ..plain }.candidate(matmul, caps)));
                }
            }
        }
        let mut tiling = cheapest(caps, candidates)?;
        // Loads of 16 bytes are fewer, but a larger decoder has no room for them in a wide tile.
        let is_crowded = ty.decoder().registers > *SQUEEZED_DECODERS.end() && tiling.columns > 4 * caps.mma_dim;
        tiling.fetch_width = caps.tune("gemm.fetch", if is_crowded { 8 } else { 16 });
        // Fewer barriers take more registers, which experts cannot spare if that costs a core its third workgroup.
        let batched = Self { batch: caps.tune("gemm.batch", 2).clamp(1, 2).min(tiling.unit_len / RUN), ..tiling };
        let room = caps.uncrowded_shared_bytes(tiling.subgroups * caps.subgroup);
        let is_light = matmul.gate.is_some() || ty.decoder().registers <= *SQUEEZED_DECODERS.start();
        if batched.shared_bytes(ty, caps) <= room && !(matmul.ids.is_some() && is_light) {
            tiling = batched;
        }
        if is_narrow {
            tiling.split_few_tiles(matmul, caps);
        } else {
            tiling.split_last_wave(matmul, caps);
        }
        Some(tiling)
    }

    fn candidate(self, matmul: &Matmul, caps: &Caps) -> Candidate<Self> {
        let (ty, weight_rows) = (matmul.weights.ty, self.tiles_m * caps.mma_dim);
        let sums = weight_rows * self.columns / caps.subgroup;
        let (mut decoder, fragment) = (ty.decoder().registers, caps.registers().per_fragment);
        if caps.has(Feature::KnownLayout) && ty.is_quantised() && SQUEEZED_DECODERS.contains(&decoder) {
            decoder = *SQUEEZED_DECODERS.start();
        }
        let others = if self.is_lean {
            LEAN_BASE_REGISTERS + decoder + 2 * fragment
        } else {
            let weights = weight_rows * THREADS_PER_ROW / caps.subgroup * decoder;
            let fragments = (self.tiles_m + self.columns / caps.mma_dim) * fragment;
            BASE_REGISTERS + weights + fragments + STORING_REGISTERS * self.tiles_m / matmul.matrices()
        };
        Candidate {
            tile: self,
            threads: self.subgroups * caps.subgroup,
            shared_bytes: self.shared_bytes(ty, caps),
            registers: sums + others,
            cost: self.cost(matmul, caps),
        }
    }

    /// Larger tiles decode and stage less for each multiplication, but too few of them leave cores idle.
    fn cost(&self, matmul: &Matmul, caps: &Caps) -> f32 {
        let Matmul { weights, dst, .. } = matmul;
        let jobs = matmul.columns_per_matrix().div_ceil(self.columns) * weights.ne[2] * weights.ne[3];
        // Matmuls side by side choose as one, as a large tile cannot start on a core that has a small one.
        let (rows, cores, decoding) = if matmul.has_siblings() && !is_minor(matmul) && !is_narrow(matmul, caps) {
            let Share { own, whole, .. } = matmul.device_share;
            (dst.ne[0].saturating_mul(whole) / own, caps.cores, cost::MIXED_DECODING)
        } else {
            (dst.ne[0], matmul.share_of(caps.cores), weights.ty.decoder().cost)
        };
        let tiles = rows.div_ceil(self.rows(matmul, caps)) * jobs;
        let k_splits = if weights.ne[0] < LONG_ROW { 1 } else { (cores / tiles).clamp(1, MAX_WIDE_K_SPLITS) };
        let [groups, cores, rows, columns, subgroups] =
            [tiles * k_splits, cores, self.subgroups * self.tiles_m * caps.mma_dim, self.columns, self.subgroups]
                .map(|count| count as f32);

        let staging = if caps.has(Feature::KnownLayout) { 0.0 } else { cost::STAGE_WEIGHT };
        let each = 1.0
            + (decoding as f32 + staging) / columns
            + cost::STAGE_INPUT / rows
            + cost::LOAD_INPUT / self.tiles_m as f32;
        // Two small workgroups on a core hide each other's start.
        let start = cost::START * subgroups / BUSY_SUBGROUPS as f32 + if k_splits > 1 { cost::JOIN } else { 0.0 };
        let busy = (subgroups * (groups / cores).max(1.0) / BUSY_SUBGROUPS as f32).min(1.0);
        let waiting =
            (1.0 + cost::HALF_BUSY * (1.0 / busy - 1.0)) * if self.buffers == 1 { cost::SINGLE_BUFFER } else { 1.0 };
        let is_alone = self.subgroups == BUSY_SUBGROUPS && !caps.can_be_crowded();
        let lockstep = if staging > 0.0 && is_alone { cost::LOCKSTEP } else { 1.0 };
        let is_small = self.subgroups < BUSY_SUBGROUPS && self.columns <= 4 * caps.mma_dim && staging == 0.0;
        let company = if is_small { cost::THIRD_WORKGROUP } else { 1.0 };
        let room = caps.uncrowded_shared_bytes(self.subgroups * caps.subgroup);
        let crowding = if self.shared_bytes(weights.ty, caps) > room { cost::CROWDED } else { 1.0 };
        groups.max(cores * cost::ENOUGH_CORES)
            * lockstep
            * company
            * crowding
            * rows
            * columns
            * (weights.ne[0] as f32 / k_splits as f32 + start)
            * each
            * waiting
    }

    fn shared_bytes(&self, ty: Type, caps: &Caps) -> u64 {
        let weight_k_blocks = if self.is_lean { 2 } else { u64::from(!caps.has(Feature::KnownLayout)) };
        let weight_rows = weight_k_blocks * self.subgroups * self.tiles_m * caps.mma_dim;
        (2 * self.buffers * self.batch * self.columns + weight_rows) * K_BLOCK_ROW_BYTES
            + self.columns * COLUMN_BYTES
            + if self.is_lean { weight_rows / 2 * LEAN_ROW_BYTES } else { 0 }
            + SPARE_SHARED_BYTES
            + ty.decoder().table_bytes
    }

    /// Shares each narrow tile among several workgroups, where they are too few to fill the device.
    fn split_few_tiles(&mut self, matmul: &Matmul, caps: &Caps) {
        let (at_once, tiles) = (matmul.share_of(caps.cores * tune("gemm.narrow_groups", 4)), self.tiles(matmul, caps));
        let most = matmul.weights.ne[0] / tune("gemm.narrow_split", 256);
        (self.split_tiles, self.k_splits) = (tiles, (at_once / tiles).min(most).clamp(1, MAX_NARROW_K_SPLITS));
    }

    /// Shares the tiles that would leave cores idle at the end among several workgroups each. Matmuls that run side by
    /// side have one last wave.
    fn split_last_wave(&mut self, matmul: &Matmul, caps: &Caps) {
        let (at_once, tiles) = (caps.cores * (BUSY_SUBGROUPS / self.subgroups).max(1), self.tiles(matmul, caps));
        let Share { before, own, whole } = matmul.device_share;
        // Tiles are counted as if all were like these.
        let [later, all] = [whole - before - own, whole].map(|effort| tiles.saturating_mul(effort) / own);
        let (last_wave, later) = if is_minor(matmul) { (tiles, 0) } else { (all % at_once, later) };
        self.split_tiles = last_wave.saturating_sub(later).min(tiles);
        if self.split_tiles > 0 && tiles < at_once * tune("gemm.split_waves", 6) {
            let len = matmul.weights.ne[0];
            self.k_splits = (at_once / last_wave).min(len / tune("gemm.k_split", 1024)).clamp(1, MAX_WIDE_K_SPLITS);
        }
    }
}
