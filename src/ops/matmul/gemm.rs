//! Launches `matmul/gemm.comp`, the kernel on cooperative matrices.

use super::gemm_tile::{THREADS_PER_ROW, Tiling};
use super::{Matmul, convert_f16, is_whole_quads};
use crate::caps::Caps;
use crate::error::Result;
use crate::feature::Feature;
use crate::ops::Lowering;
use crate::ops::basic::layout::QUAD;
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

/// Each expert's slots, and the jobs that cover them. Matmuls with the same choices share the result.
pub fn group_tokens(
    ids: &Tensor,
    experts: u64,
    columns: u64,
    jobs: u64,
    family: Feature,
    out: &mut Lowering,
) -> Result<[Tensor; 2]> {
    out.shared("group_tokens", &[*ids], &[experts, columns], |out| {
        let lists = [out.scratch(Type::I32, [ids.elements(), 1, 1, 1]), out.scratch(Type::I32, [4, jobs, 1, 1])];
        let launch = out.launch("moe/group_tokens").tuned(family).workgroup(out.caps.max_workgroup.min(1024));
        let launch = launch.define("BUCKETS", experts + SPARE_BUCKETS).define("TILE_COLUMNS", columns).read("ids", ids);
        out.push(
            launch.write_address("slots", &lists[0]).write_address("jobs", &lists[1]).uint("job_count", jobs).groups(1),
        )?;
        Ok(lists)
    })
}

/// The neighbouring results that a thread stores at once: all of its rows, where the layout is known.
fn stored_rows(matmul: &Matmul, tiling: &Tiling, caps: &Caps) -> u64 {
    let is_whole = |tensor: &Tensor| is_whole_quads(tensor) && tensor.ne[0] == matmul.dst.ne[0];
    let rows = tiling.tiles_m * caps.mma_dim * THREADS_PER_ROW / caps.subgroup / matmul.matrices();
    let fits = caps.has(Feature::KnownLayout) && matmul.epilogue.operands.iter().chain([&matmul.dst]).all(is_whole);
    if fits && rows <= QUAD { rows } else { 1 }
}

pub fn lower(matmul: &Matmul, tiling: Tiling, out: &mut Lowering) -> Result<()> {
    let (caps, weights) = (out.caps, &matmul.weights);
    let input = convert_f16::convert(matmul, &tiling, out)?;
    let matrices: Vec<_> = std::iter::once(*weights).chain(matmul.gate.map(|gate| gate.weights)).collect();
    let is_bf16 = matmul.multiplies_bf16(&caps);
    let row_scales =
        (matmul.has_wide_weights() && !is_bf16).then(|| convert_f16::row_scales(&matrices, out)).transpose()?;
    let lists = matmul
        .ids
        .map(|ids| group_tokens(&ids, weights.ne[2], tiling.columns, tiling.jobs(matmul), Feature::Gemm, out))
        .transpose()?;

    let units = weights.ne[0].div_ceil(tiling.unit_len);
    let split_steps = units.div_ceil(THREADS_PER_ROW * tiling.k_splits);
    let (k_splits, tiles) = (units.div_ceil(THREADS_PER_ROW * split_steps), tiling.tiles(matmul, &caps));
    let tile_sums = tiling.subgroups * tiling.tiles_m * caps.mma_dim * tiling.columns;
    let split_tiles = if k_splits > 1 { tiling.split_tiles } else { 0 };
    let split_k = (split_tiles > 0)
        .then(|| (out.scratch(Type::F32, [tile_sums, k_splits, split_tiles, 1]), out.counters(split_tiles)));

    let family = if is_bf16 { Feature::Bf16 } else { Feature::Gemm };
    let launch = out.launch("matmul/gemm").tuned(family).workgroup(tiling.subgroups * caps.subgroup);
    let launch = if tiling.is_lean { launch.define("LEAN", true) } else { launch };
    let launch = matmul
        .bind(tiling.ask_for_units(matmul.bind_range(launch.matrices(), is_bf16), weights.ty))
        .define("FETCH_WIDTH", tiling.fetch_width)
        .define("DIRECT", tiling.is_direct)
        .define("K_SUBGROUPS", tiling.k_subgroups)
        .define("STEPS", tiling.steps)
        .define("WHOLE_STEPS", units.is_multiple_of(THREADS_PER_ROW))
        .define("PERIOD_UNITS", PERIOD_UNITS)
        .define("PERIOD_BYTES", weights.ty.row_bytes(PERIOD_UNITS * tiling.unit_len))
        .define("TILES_M", tiling.tiles_m)
        .define("TILE_COLUMNS", tiling.columns)
        .define("BATCH", tiling.batch)
        .define("BUFFERS", tiling.buffers)
        .define("STORED_ROWS", stored_rows(matmul, &tiling, &caps))
        .read_address("input_f16", &input.values)
        .read_address("scales", &input.scales)
        .write_address("discarded", &out.scratch(Type::F32, [QUAD, 1, 1, 1]))
        .uint("k_block_bytes", input.values.nb[2])
        .uint("input_planes", matmul.input.x.ne[2])
        .headroom("the number of rows", weights.ne[1] + tiling.rows(matmul, &caps))
        .headroom("the number of columns", matmul.dst.rows() + tiling.columns)
        .optional("ROW_SCALES", row_scales, |launch, scales| launch.read_address("row_scales", &scales))
        .optional("EXPERTS", lists, |launch, [slots, jobs]| {
            launch.read_address("slots", &slots).read_address("jobs", &jobs)
        })
        .optional("SPLIT_K", split_k, |launch, (partials, counters)| {
            let launch = launch
                .uint("whole_tiles", tiles - split_tiles)
                .uint("k_splits", k_splits)
                .uint("split_steps", split_steps);
            launch.write_address("partials", &partials).write_address("counters", &counters)
        });
    out.push(
        launch
            .groups(tiles + split_tiles * (k_splits - 1))
            .traffic(matmul.weight_bytes() + input.values.bytes() + matmul.dst.bytes()),
    )
}
