//! Launches `product/gemm.comp`, the kernel on cooperative matrices.

use super::tiling::{SHARERS, Tiling};
use super::{Product, halves};
use crate::error::Result;
use crate::feature::Feature;
use crate::ops::Lowering;
use crate::quant::Type;
use crate::tensor::Tensor;

/// This many units are whole blocks of any type.
const PERIOD_UNITS: u64 = 8;
/// The sort has buckets for unknown experts and for skipped choices.
const SPARE_BUCKETS: u64 = 2;
/// The sort counts in shared memory.
pub const MAX_EXPERTS: u64 = 2048 - SPARE_BUCKETS;

/// The most jobs of up to `columns` slots that any choice of experts can need.
pub fn most_jobs(ids: &Tensor, experts: u64, columns: u64) -> u64 {
    (ids.elements() / columns + experts + SPARE_BUCKETS).min(ids.elements())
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
        let launch = launch.define("BUCKETS", experts + SPARE_BUCKETS).define("TILE_COLUMNS", columns).read("ids", ids);
        out.push(
            launch.write_address("slots", &lists[0]).write_address("jobs", &lists[1]).uint("job_count", jobs).groups(1),
        )?;
        Ok(lists)
    })
}

pub fn lower(product: &Product, tiling: Tiling, out: &mut Lowering) -> Result<()> {
    let (caps, weights) = (out.caps, &product.weights);
    let input = halves::convert(&product.input, weights, &tiling, out)?;
    let matrices: Vec<_> = std::iter::once(*weights).chain(product.gate.map(|gate| gate.weights)).collect();
    let row_scales = product.has_wide_weights().then(|| halves::row_scales(&matrices, out)).transpose()?;
    let lists = product
        .ids
        .map(|ids| sort(&ids, weights.ne[2], tiling.columns, tiling.jobs(product), Feature::Gemm, out))
        .transpose()?;

    let units = weights.ne[0].div_ceil(tiling.unit_len);
    let part_steps = units.div_ceil(SHARERS * tiling.parts);
    let (parts, tiles) = (units.div_ceil(SHARERS * part_steps), tiling.tiles(product, &caps));
    let tile_sums = tiling.subgroups * tiling.down * caps.matrix_side * tiling.columns;
    let split_tiles = if parts > 1 { tiling.split_tiles } else { 0 };
    let relay = (split_tiles > 0)
        .then(|| (out.scratch(Type::F32, [tile_sums, parts, split_tiles, 1]), out.counters(split_tiles)));

    let launch = out.launch("product/gemm").tuned(Feature::Gemm).workgroup(tiling.subgroups * caps.subgroup);
    let launch = product
        .bind(tiling.ask_for_units(product.bind_range(launch.matrices()), weights.ty))
        .define("FETCH_WIDTH", tiling.fetch_width)
        .define("DIRECT", tiling.is_direct)
        .define("TEAM", tiling.team)
        .define("STEPS", tiling.steps)
        .define("WHOLE_STEPS", units.is_multiple_of(SHARERS))
        .define("PERIOD_UNITS", PERIOD_UNITS)
        .define("PERIOD_BYTES", weights.ty.row_bytes(PERIOD_UNITS * tiling.unit_len))
        .define("DOWN", tiling.down)
        .define("TILE_COLUMNS", tiling.columns)
        .define("BATCH", tiling.batch)
        .define("BUFFERS", tiling.buffers)
        .read_address("halves", &input.values)
        .read_address("scales", &input.scales)
        .write_address("discarded", &out.scratch(Type::F32, [1; 4]))
        .uint("band_bytes", input.values.nb[2])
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
