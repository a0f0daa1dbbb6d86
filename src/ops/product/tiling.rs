//! Chooses the tiles of the kernel on cooperative matrices.

use super::{Product, RUN, gemm};
use crate::caps::Caps;
use crate::config::tune;
use crate::feature::Feature;
use crate::kernel::{Launch, sources};
use crate::quant::Type;

/// Threads that share a row of weights, each taking a unit.
pub const SHARERS: u64 = 4;
/// A row of a band in shared memory: 32 halves, and padding.
pub const BAND_ROW_BYTES: u64 = 80;
/// What shared memory holds for each column besides its bands.
const COLUMN_BYTES: u64 = 32;
/// The most workgroups that share a tile that is not narrow.
const MAX_WIDE_PARTS: u64 = 4;
/// The layout probe, the arrival count and the matrices' addresses.
pub const SPARE_SHARED_BYTES: u64 = 1056;

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub subgroups: u64,
    /// Matrices of weight rows in each subgroup.
    pub down: u64,
    pub columns: u64,
    pub unit_len: u64,
    pub fetch_width: u64,
    /// Whether the input goes straight to registers, rather than through `buffers` in shared memory.
    pub is_direct: bool,
    pub buffers: u64,
    /// Slices of the input in each buffer, and so between two barriers.
    pub batch: u64,
    /// Subgroups that share their rows, and the units that each thread has in flight for each row.
    pub team: u64,
    pub steps: u64,
    /// How many workgroups share each of the last `split_tiles`, each summing a stretch of the row length.
    pub parts: u64,
    pub split_tiles: u64,
}

pub fn unit_bytes(ty: Type, unit_len: u64) -> u64 {
    (ty.block_bytes() * unit_len).div_ceil(ty.block_len())
}

/// The fewest matrices of rows in a subgroup. Where the layout is known, a gate may take half of one.
fn least_down(product: &Product, caps: &Caps) -> u64 {
    if caps.has(Feature::KnownLayout) { 1 } else { product.matrices() }
}

/// The most columns for which reading the input straight from memory pays. Every subgroup then reads all of it.
fn direct_columns(product: &Product, caps: &Caps) -> u64 {
    let many_rows = product.share_of(caps.cores * tune("direct.core_rows", 128));
    match product {
        Product { ids: Some(_), .. } => tune("direct.expert_columns", 8),
        Product { gate: None, .. } if product.dst.ne[0] < many_rows => tune("direct.light_columns", 32),
        _ => tune("direct.columns", 16),
    }
}

impl Tiling {
    /// None where this kernel cannot do the product.
    pub fn choose(product: &Product, caps: &Caps) -> Option<Self> {
        let too_many_experts = product.ids.is_some() && product.weights.ne[2] > gemm::MAX_EXPERTS;
        if !caps.has(Feature::Gemm) || !product.may_use_halves() || too_many_experts {
            return None;
        }
        if product.columns_per_matrix() <= direct_columns(product, caps) && caps.has(Feature::KnownLayout) {
            Some(Self::direct(product, caps))
        } else {
            Self::staged(product, caps)
        }
    }

    /// Has the decoder use this tiling's units.
    pub fn ask_for_units(&self, launch: Launch, ty: Type) -> Launch {
        if self.unit_len > sources::unit_len(ty) { launch.define("LONG_UNITS", true) } else { launch }
    }

    pub fn rows(&self, product: &Product, caps: &Caps) -> u64 {
        self.subgroups / self.team * self.down * caps.matrix_side / product.matrices()
    }

    /// Tiles along the columns, over all matrices. For experts, the most that any choice can need.
    pub fn jobs(&self, product: &Product) -> u64 {
        let matrices = product.weights.ne[2] * product.weights.ne[3];
        match &product.ids {
            Some(ids) => gemm::most_jobs(ids, matrices, self.columns),
            None => product.columns_per_matrix().div_ceil(self.columns) * matrices,
        }
    }

    pub fn tiles(&self, product: &Product, caps: &Caps) -> u64 {
        product.dst.ne[0].div_ceil(self.rows(product, caps)) * self.jobs(product)
    }

    fn plain(subgroups: u64, down: u64, columns: u64, unit_len: u64) -> Self {
        let fetch_width = tune("direct.fetch", 8);
        Self {
            subgroups,
            down,
            columns,
            unit_len,
            fetch_width,
            is_direct: false,
            buffers: 2,
            batch: 1,
            team: 1,
            steps: 1,
            parts: 1,
            split_tiles: 0,
        }
    }

    fn direct(product: &Product, caps: &Caps) -> Self {
        let (ty, half_side) = (product.weights.ty, caps.matrix_side / 2);
        let wanted = product.columns_per_matrix() * if product.ids.is_some() { 2 } else { 1 };
        let columns = wanted.div_ceil(half_side).next_power_of_two().min(4) * half_side;
        let unit_len = if tune("direct.long", 1) == 1 && columns == half_side {
            sources::long_unit_len(ty)
        } else {
            sources::unit_len(ty)
        };
        // With more than an expert's few columns, half a matrix would leave too little work for each load of the input.
        let least = if product.ids.is_some() { least_down(product, caps) } else { product.matrices() };
        let down = tune("direct.down", 1).next_multiple_of(least);
        let mut tiling = Self { is_direct: true, ..Self::plain(tune("direct.subgroups", 8), down, columns, unit_len) };

        // Larger teams, until there are enough subgroups to fill the device or too few steps to share out.
        let row_steps = product.weights.ne[0].div_ceil(SHARERS * unit_len);
        let enough = product.share_of(caps.cores * tune("direct.fill", 12));
        while tiling.team < tiling.subgroups
            && 2 * tiling.team <= row_steps
            && tiling.tiles(product, caps) * tiling.subgroups < enough
        {
            tiling.team *= 2;
        }
        // Each step holds two rows of each matrix, and the input that they meet.
        let step_bytes = 2 * down * unit_bytes(ty, unit_len) + 2 * unit_len * columns / half_side;
        tiling.steps = (tune("direct.bytes", 200) / step_bytes).clamp(1, 4).min(row_steps.div_ceil(tiling.team));
        tiling
    }

    fn staged(product: &Product, caps: &Caps) -> Option<Self> {
        let (side, ty, wanted) = (caps.matrix_side, product.weights.ty, product.columns_per_matrix());
        // A few widths only: each is a pipeline of its own, and a slow one to build.
        let fitted = |across: u64| match wanted.div_ceil(wanted.div_ceil(across * side)).div_ceil(side) {
            needed @ 1..=4 => side * needed,
            needed => side * needed.next_multiple_of(2),
        };
        // Large or misaligned units take the registers that the widest tile needs.
        let is_heavy =
            unit_bytes(ty, sources::unit_len(ty)) > 32 || ty.is_quantised() && !ty.block_bytes().is_multiple_of(16);
        let is_roomy = caps.has(Feature::KnownLayout) && product.ids.is_none() && wanted > 4 * side;
        // Q6_K takes so long to decode that it does better with half the rows. Q4_0 just fits, which pays with a gate.
        let halves_rows = is_roomy && ty == Type::Q6_K;
        let is_wide = !is_heavy || halves_rows || is_roomy && ty == Type::Q4_0 && product.gate.is_some();
        let columns = fitted(if is_wide { tune("gemm.across", 8) } else { tune("gemm.heavy_across", 4) });
        let is_narrow = columns <= 2 * side || product.ids.is_some();
        // Two small workgroups on a core hide each other's start, which is much of the time where rows are short.
        let is_small = is_narrow || !is_wide && product.weights.ne[0] <= tune("gemm.short_row", 1024);
        let subgroups = if is_small { tune("gemm.narrow_subgroups", 4) } else { tune("gemm.subgroups", 8) };
        let down = if is_narrow && product.ids.is_none() || halves_rows {
            tune("gemm.narrow_down", 1)
        } else {
            tune("gemm.down", 2)
        };
        let subgroups = subgroups.min(caps.max_workgroup / caps.subgroup);
        let mut tiling =
            Self::plain(subgroups, down.next_multiple_of(least_down(product, caps)), columns, sources::unit_len(ty));

        // Too few tiles leave cores idle. Smaller ones cost less than splitting short rows.
        let cores = product.share_of(caps.cores);
        let parts = if product.weights.ne[0] < tune("gemm.long_row", 8192) { 1 } else { MAX_WIDE_PARTS };
        for (across, subgroups, down) in [(4, 8, 2), (4, 8, 1), (4, 4, 1)].into_iter().filter(|_| !is_narrow) {
            let is_sparse = tiling.tiles(product, caps) * parts * 100 < cores * tune("gemm.fill_percent", 70);
            if is_sparse || tiling.rows(product, caps) / 2 >= product.dst.ne[0] {
                tiling.columns = tiling.columns.min(fitted(across));
                tiling.subgroups = tiling.subgroups.min(subgroups);
                tiling.down = least_down(product, caps).max(down);
            }
        }
        tiling.fetch_width = tune("gemm.fetch", if halves_rows && tiling.columns > 4 * side { 8 } else { 16 });
        if caps.emulates_matrices {
            (tiling.down, tiling.columns) = (product.matrices(), side);
        }
        while tiling.shared_bytes(ty, caps) > caps.max_shared_bytes {
            match tiling {
                Self { subgroups: 5.., .. } => tiling.subgroups /= 2,
                Self { buffers: 2, .. } => tiling.buffers = 1,
                _ if tiling.columns > side => tiling.columns = (tiling.columns / 2).next_multiple_of(side),
                _ => return None,
            }
        }
        // Fewer barriers take more registers, which gated experts cannot spare.
        let batched = Self { batch: tune("gemm.batch", 2).clamp(1, 2).min(tiling.unit_len / RUN), ..tiling };
        if batched.shared_bytes(ty, caps) <= caps.max_shared_bytes && product.ids.and(product.gate).is_none() {
            tiling = batched;
        }
        tiling.split_last_wave(product, caps, is_narrow);
        // The kernel reaches a subgroup's rows by 32-bit offsets.
        let reach = (tiling.down * side).min(product.weights.ne[1]).saturating_sub(1) * product.weights.nb[1];
        u32::try_from(reach).is_ok().then_some(tiling)
    }

    fn shared_bytes(&self, ty: Type, caps: &Caps) -> u64 {
        let weight_rows =
            if caps.has(Feature::KnownLayout) { 0 } else { self.subgroups * self.down * caps.matrix_side };
        (2 * self.buffers * self.batch * self.columns + weight_rows) * BAND_ROW_BYTES
            + self.columns * COLUMN_BYTES
            + SPARE_SHARED_BYTES
            + ty.table_bytes()
    }

    /// Shares the tiles that would leave cores idle at the end among several workgroups each.
    fn split_last_wave(&mut self, product: &Product, caps: &Caps, is_narrow: bool) {
        let (per_core, shortest_part, waves, most_parts) = if is_narrow {
            (tune("gemm.narrow_groups", 4), tune("gemm.narrow_part", 256), 1, 16)
        } else {
            let per_core = (tune("gemm.core_subgroups", 8) / self.subgroups).max(1);
            (per_core, tune("gemm.part", 1024), tune("gemm.split_waves", 6), MAX_WIDE_PARTS)
        };
        let (at_once, tiles) = (product.share_of(caps.cores * per_core), self.tiles(product, caps));
        if tiles < at_once * waves {
            self.split_tiles = tiles % at_once;
            self.parts =
                (at_once / self.split_tiles.max(1)).min(product.weights.ne[0] / shortest_part).clamp(1, most_parts);
        }
    }
}
