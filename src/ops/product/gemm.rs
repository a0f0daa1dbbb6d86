//! Launches `product/gemm.comp`, the kernel for many columns, and chooses its tiles.

use super::{Product, halves};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::feature::Feature;
use crate::kernel::sources;
use crate::ops::Lowering;
use crate::quant::Type;
use crate::tensor::Tensor;

/// Threads that share a row of weights, each taking a unit.
const SHARERS: u64 = 4;
/// A row of a slice in shared memory: 64 halves, and padding.
const SLICE_ROW_BYTES: u64 = 144;
/// What shared memory holds for each column besides its slices.
const COLUMN_BYTES: u64 = 32;
/// The layout probe and the arrival count.
const SPARE_SHARED_BYTES: u64 = 1040;
/// The sort counts in shared memory.
pub const MAX_EXPERTS: u64 = 2047;

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    subgroups: u64,
    /// Matrices of weight rows in each subgroup.
    down: u64,
    columns: u64,
    buffers: u64,
    /// How many workgroups share each of the last `split_tiles`, each summing a stretch of the row length.
    parts: u64,
    split_tiles: u64,
}

impl Tiling {
    fn shared_bytes(&self, ty: Type, caps: &Caps) -> u64 {
        let weight_rows =
            if caps.has(Feature::KnownLayout) { 0 } else { self.subgroups * self.down * caps.matrix_side };
        (self.buffers * self.columns + weight_rows) * SLICE_ROW_BYTES
            + self.columns * COLUMN_BYTES
            + SPARE_SHARED_BYTES
            + ty.table_bytes()
    }

    fn rows(&self, product: &Product, caps: &Caps) -> u64 {
        self.subgroups * self.down * caps.matrix_side / product.matrices()
    }

    /// Tiles along the columns, over all matrices. For experts, the most that any choice can need.
    fn jobs(&self, product: &Product) -> u64 {
        let matrices = product.weights.ne[2] * product.weights.ne[3];
        match product.ids {
            Some(ids) => (ids.elements() / self.columns + matrices + 1).min(ids.elements()),
            None => product.columns_per_matrix().div_ceil(self.columns) * matrices,
        }
    }

    fn tiles(&self, product: &Product, caps: &Caps) -> u64 {
        product.dst.ne[0].div_ceil(self.rows(product, caps)) * self.jobs(product)
    }

    /// None where this kernel cannot do the product.
    pub fn choose(product: &Product, caps: &Caps) -> Option<Self> {
        let too_many_experts = product.ids.is_some() && product.weights.ne[2] > MAX_EXPERTS;
        if !caps.has(Feature::Gemm) || !product.may_use_halves() || too_many_experts {
            return None;
        }
        let (side, ty) = (caps.matrix_side, product.weights.ty);
        // Experts get uneven shares, so their tiles are wider than the average one.
        let percent = if product.ids.is_some() { tune("gemm.expert_percent", 150) } else { 100 };
        let wanted = product.columns_per_matrix() * percent / 100;
        // A few widths only: each is a pipeline of its own, and a slow one to build.
        let fitted = |across: u64| match wanted.div_ceil(wanted.div_ceil(across * side)).div_ceil(side) {
            needed @ 1..=4 => side * needed,
            needed => side * needed.next_multiple_of(2),
        };
        // Long units take the registers that the widest tile needs.
        let heavy = ty.row_bytes(256) * sources::unit_len(ty) / 256 > tune("gemm.light_bytes", 32);
        let columns = fitted(if heavy { tune("gemm.heavy_across", 4) } else { tune("gemm.across", 8) });
        let narrow = columns <= 2 * side || product.ids.is_some();
        let subgroups = if narrow { tune("gemm.narrow_subgroups", 4) } else { tune("gemm.subgroups", 8) };
        let down = if narrow { tune("gemm.narrow_down", 2) } else { tune("gemm.down", 2) };
        let (subgroups, down) =
            (subgroups.min(caps.max_workgroup / caps.subgroup), down.next_multiple_of(product.matrices()));
        let mut tiling = Self { subgroups, down, columns, buffers: 2, parts: 1, split_tiles: 0 };

        // Too few tiles leave cores idle. Smaller ones cost less than splitting them, down to a point.
        let cores = product.share_of(caps.cores);
        let is_sparse = |tiling: &Self| tiling.tiles(product, caps) * 100 < cores * tune("gemm.fill_percent", 70);
        let is_short = product.weights.ne[0] < tune("gemm.long_row", 1 << 20);
        for (across, subgroups) in [(4, 8), (4, 4), (2, 4)] {
            if !narrow
                && (is_short && is_sparse(&tiling)
                    || tiling.rows(product, caps) / 2 >= product.dst.ne[0] && across == 4)
            {
                (tiling.columns, tiling.subgroups) =
                    (tiling.columns.min(fitted(across)), tiling.subgroups.min(subgroups));
            }
        }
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

        let per_core = if narrow { tune("gemm.narrow_groups", 4) } else { tune("gemm.groups", 1) };
        let longest =
            product.weights.ne[0] / if narrow { tune("gemm.narrow_part", 256) } else { tune("gemm.part", 1024) };
        let (at_once, tiles) = (product.share_of(caps.cores * per_core), tiling.tiles(product, caps));
        if tiles < at_once * if narrow { 1 } else { tune("gemm.split_waves", 6) } {
            tiling.split_tiles = tiles % at_once;
            tiling.parts = (at_once / tiling.split_tiles.max(1)).min(longest).clamp(1, if narrow { 16 } else { 4 });
        }
        Some(tiling)
    }
}

/// Each expert's slots, and the jobs that cover them. Products with the same choices share the result.
pub fn sort(
    ids: &Tensor,
    experts: u64,
    columns: u64,
    jobs: u64,
    family: Feature,
    out: &mut Lowering,
) -> Result<[Tensor; 2]> {
    out.shared("sort", &[*ids], &[experts, columns], |out| {
        let lists = [out.scratch(Type::I32, [ids.elements(), 1, 1, 1]), out.scratch(Type::I32, [4, jobs, 1, 1])];
        let launch = out.launch("product/sort").tuned(family).workgroup(out.caps.max_workgroup.min(1024));
        let launch = launch.define("BUCKETS", experts + 1).define("TILE_COLUMNS", columns).read("ids", ids);
        out.push(
            launch.write_address("slots", &lists[0]).write_address("jobs", &lists[1]).uint("job_count", jobs).groups(1),
        )?;
        Ok(lists)
    })
}

pub fn lower(product: &Product, tiling: Tiling, out: &mut Lowering) -> Result<()> {
    let (caps, weights) = (out.caps, &product.weights);
    let input = halves::convert(&product.input, out)?;
    let matrices: Vec<_> = std::iter::once(*weights).chain(product.gate.map(|gate| gate.weights)).collect();
    let row_scales =
        matches!(weights.ty, Type::F32 | Type::BF16).then(|| halves::row_scales(&matrices, out)).transpose()?;
    let lists = product
        .ids
        .map(|ids| sort(&ids, weights.ne[2], tiling.columns, tiling.jobs(product), Feature::Gemm, out))
        .transpose()?;

    let units = weights.ne[0].div_ceil(sources::unit_len(weights.ty));
    let part_steps = units.div_ceil(SHARERS * tiling.parts);
    let (parts, tiles) = (units.div_ceil(SHARERS * part_steps), tiling.tiles(product, &caps));
    let tile_sums = tiling.subgroups * tiling.down * caps.matrix_side * tiling.columns;
    let split_tiles = if parts > 1 { tiling.split_tiles } else { 0 };
    let relay = (split_tiles > 0)
        .then(|| (out.scratch(Type::F32, [tile_sums, parts, split_tiles, 1]), out.counters(split_tiles)));

    let launch = out.launch("product/gemm").tuned(Feature::Gemm).workgroup(tiling.subgroups * caps.subgroup);
    let launch = product
        .bind(launch.matrices())
        .define(
            "FETCH_WIDTH",
            if sources::unit_len(weights.ty) == super::MAX_UNIT || tiling.columns <= 64 {
                tune("gemm.wide_fetch", 16)
            } else {
                tune("gemm.fetch", 4)
            },
        )
        .define("FLOAT_WEIGHTS", !weights.ty.is_quantised())
        .define("HALF_SCALES", true)
        .define("WHOLE_STEPS", units.is_multiple_of(SHARERS))
        .define("DOWN", tiling.down)
        .define("TILE_COLUMNS", tiling.columns)
        .define("BUFFERS", tiling.buffers)
        .read_address("halves", &input.values)
        .read_address("scales", &input.scales)
        .uint("padded_len", input.values.ne[0])
        .uint("input_planes", product.input.x.ne[2])
        .headroom("the number of rows", weights.ne[1] + tiling.rows(product, &caps))
        .headroom("the number of columns", product.dst.rows() + tiling.columns)
        .optional("ROW_SCALES", row_scales, |launch, scales| launch.read_address("row_scales", &scales))
        .optional("EXPERTS", lists, |launch, [slots, jobs]| {
            launch.read_address("slots", &slots).read_address("jobs", &jobs)
        })
        .optional("SPLITS", relay, |launch, (partials, counters)| {
            let launch =
                launch.uint("whole_tiles", tiles - split_tiles).uint("parts", parts).uint("part_steps", part_steps);
            launch.write_address("partials", &partials).write_address("counters", &counters)
        });
    out.push(
        launch
            .groups(tiles + split_tiles * (parts - 1))
            .traffic(product.weight_bytes() + input.values.bytes() + product.dst.bytes()),
    )
}
