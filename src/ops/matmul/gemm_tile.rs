//! Chooses the tiles of the kernel on cooperative matrices.

use super::{Matmul, RUN, gemm};
use crate::caps::Caps;
use crate::config::tune;
use crate::feature::Feature;
use crate::kernel::{Launch, sources};
use crate::quant::Type;

/// Threads that share a row of weights, each taking a unit.
pub const THREADS_PER_ROW: u64 = 4;
/// A row of a K-block in shared memory: 32 halves, and padding.
pub const K_BLOCK_ROW_BYTES: u64 = 80;
/// What shared memory holds for each column besides its K-blocks.
const COLUMN_BYTES: u64 = 32;
/// The most workgroups that share a tile that is not narrow.
const MAX_WIDE_K_SPLITS: u64 = 4;
/// The layout probe, the arrival count and the matrices' addresses.
pub const SPARE_SHARED_BYTES: u64 = 1056;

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

impl Tiling {
    /// None where this kernel cannot do the matmul.
    pub fn choose(matmul: &Matmul, caps: &Caps) -> Option<Self> {
        let too_many_experts = matmul.ids.is_some() && matmul.weights.ne[2] > gemm::MAX_EXPERTS;
        if !caps.has(Feature::Gemm) || !matmul.may_use_f16() || too_many_experts {
            return None;
        }
        if matmul.columns_per_matrix() <= direct_columns(matmul, caps) && caps.has(Feature::KnownLayout) {
            Some(Self::direct(matmul, caps))
        } else {
            Self::staged(matmul, caps)
        }
    }

    /// Has the decoder use this tiling's units.
    pub fn ask_for_units(&self, launch: Launch, ty: Type) -> Launch {
        if self.unit_len > sources::unit_len(ty) { launch.define("LONG_UNITS", true) } else { launch }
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
            sources::long_unit_len(ty)
        } else {
            sources::unit_len(ty)
        };
        // With more than an expert's few columns, half a matrix would leave too little work for each load of the input.
        let least = if matmul.ids.is_some() { least_tiles_m(matmul, caps) } else { matmul.matrices() };
        let tiles_m = tune("direct.tiles_m", 1).next_multiple_of(least);
        let mut tiling =
            Self { is_direct: true, ..Self::plain(tune("direct.subgroups", 8), tiles_m, columns, unit_len) };

        // Larger teams, until there are enough subgroups to fill the device or too few steps to share out.
        let row_steps = matmul.weights.ne[0].div_ceil(THREADS_PER_ROW * unit_len);
        let enough = matmul.share_of(caps.cores * tune("direct.fill", 12));
        while tiling.k_subgroups < tiling.subgroups
            && 2 * tiling.k_subgroups <= row_steps
            && tiling.tiles(matmul, caps) * tiling.subgroups < enough
        {
            tiling.k_subgroups *= 2;
        }
        // Each step holds two rows of each matrix, and the input that they meet.
        let step_bytes = 2 * tiles_m * unit_bytes(ty, unit_len) + 2 * unit_len * columns / half_dim;
        tiling.steps = (tune("direct.bytes", 200) / step_bytes).clamp(1, 4).min(row_steps.div_ceil(tiling.k_subgroups));
        tiling
    }

    fn staged(matmul: &Matmul, caps: &Caps) -> Option<Self> {
        let (mma_dim, ty, wanted) = (caps.mma_dim, matmul.weights.ty, matmul.columns_per_matrix());
        // A few widths only: each is a pipeline of its own, and a slow one to build.
        let fitted = |tiles_n: u64| match wanted.div_ceil(wanted.div_ceil(tiles_n * mma_dim)).div_ceil(mma_dim) {
            needed @ 1..=4 => mma_dim * needed,
            needed => mma_dim * needed.next_multiple_of(2),
        };
        // Large or misaligned units take the registers that the widest tile needs.
        let is_heavy =
            unit_bytes(ty, sources::unit_len(ty)) > 32 || ty.is_quantised() && !ty.block_bytes().is_multiple_of(16);
        let is_roomy = caps.has(Feature::KnownLayout) && matmul.ids.is_none() && wanted > 4 * mma_dim;
        // Q6_K takes so long to decode that it does better with half the rows. Q4_0 just fits, which pays with a gate.
        let halves_rows = is_roomy && ty == Type::Q6_K;
        let is_wide = !is_heavy || halves_rows || is_roomy && ty == Type::Q4_0 && matmul.gate.is_some();
        let columns = fitted(if is_wide { tune("gemm.tiles_n", 8) } else { tune("gemm.heavy_tiles_n", 4) });
        let is_narrow = columns <= 2 * mma_dim || matmul.ids.is_some();
        // Two small workgroups on a core hide each other's start, which is much of the time where rows are short.
        let is_small = is_narrow || !is_wide && matmul.weights.ne[0] <= tune("gemm.short_row", 1024);
        let subgroups = if is_small { tune("gemm.narrow_subgroups", 4) } else { tune("gemm.subgroups", 8) };
        let tiles_m = if is_narrow && matmul.ids.is_none() || halves_rows {
            tune("gemm.narrow_tiles_m", 1)
        } else {
            tune("gemm.tiles_m", 2)
        };
        let subgroups = subgroups.min(caps.max_workgroup / caps.subgroup);
        let mut tiling = Self::plain(
            subgroups,
            tiles_m.next_multiple_of(least_tiles_m(matmul, caps)),
            columns,
            sources::unit_len(ty),
        );

        // Too few tiles leave cores idle. Smaller ones cost less than splitting short rows.
        let cores = matmul.share_of(caps.cores);
        let k_splits = if matmul.weights.ne[0] < tune("gemm.long_row", 8192) { 1 } else { MAX_WIDE_K_SPLITS };
        for (tiles_n, subgroups, tiles_m) in [(4, 8, 2), (4, 8, 1), (4, 4, 1)].into_iter().filter(|_| !is_narrow) {
            let is_sparse = tiling.tiles(matmul, caps) * k_splits * 100 < cores * tune("gemm.fill_percent", 70);
            if is_sparse || tiling.rows(matmul, caps) / 2 >= matmul.dst.ne[0] {
                tiling.columns = tiling.columns.min(fitted(tiles_n));
                tiling.subgroups = tiling.subgroups.min(subgroups);
                tiling.tiles_m = least_tiles_m(matmul, caps).max(tiles_m);
            }
        }
        tiling.fetch_width = tune("gemm.fetch", if halves_rows && tiling.columns > 4 * mma_dim { 8 } else { 16 });
        if caps.emulates_matrices {
            (tiling.tiles_m, tiling.columns) = (matmul.matrices(), mma_dim);
        }
        while tiling.shared_bytes(ty, caps) > caps.max_shared_bytes {
            match tiling {
                Self { subgroups: 5.., .. } => tiling.subgroups /= 2,
                Self { buffers: 2, .. } => tiling.buffers = 1,
                _ if tiling.columns > mma_dim => tiling.columns = (tiling.columns / 2).next_multiple_of(mma_dim),
                _ => return None,
            }
        }
        // Fewer barriers take more registers, which gated experts cannot spare.
        let batched = Self { batch: tune("gemm.batch", 2).clamp(1, 2).min(tiling.unit_len / RUN), ..tiling };
        if batched.shared_bytes(ty, caps) <= caps.max_shared_bytes && matmul.ids.and(matmul.gate).is_none() {
            tiling = batched;
        }
        tiling.split_last_wave(matmul, caps, is_narrow);
        // The kernel reaches a subgroup's rows by 32-bit offsets.
        let reach = (tiling.tiles_m * mma_dim).min(matmul.weights.ne[1]).saturating_sub(1) * matmul.weights.nb[1];
        u32::try_from(reach).is_ok().then_some(tiling)
    }

    fn shared_bytes(&self, ty: Type, caps: &Caps) -> u64 {
        let weight_rows = if caps.has(Feature::KnownLayout) { 0 } else { self.subgroups * self.tiles_m * caps.mma_dim };
        (2 * self.buffers * self.batch * self.columns + weight_rows) * K_BLOCK_ROW_BYTES
            + self.columns * COLUMN_BYTES
            + SPARE_SHARED_BYTES
            + ty.table_bytes()
    }

    /// Shares the tiles that would leave cores idle at the end among several workgroups each.
    fn split_last_wave(&mut self, matmul: &Matmul, caps: &Caps, is_narrow: bool) {
        let (per_core, shortest_split, waves, most_k_splits) = if is_narrow {
            (tune("gemm.narrow_groups", 4), tune("gemm.narrow_split", 256), 1, 16)
        } else {
            let per_core = (tune("gemm.core_subgroups", 8) / self.subgroups).max(1);
            (per_core, tune("gemm.k_split", 1024), tune("gemm.split_waves", 6), MAX_WIDE_K_SPLITS)
        };
        let (at_once, tiles) = (matmul.share_of(caps.cores * per_core), self.tiles(matmul, caps));
        if tiles < at_once * waves {
            self.split_tiles = tiles % at_once;
            self.k_splits =
                (at_once / self.split_tiles.max(1)).min(matmul.weights.ne[0] / shortest_split).clamp(1, most_k_splits);
        }
    }
}
