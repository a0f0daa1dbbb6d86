//! Launches `matmul/small_n.comp`, the matrix kernel for up to eight columns, which converts its own input.

use super::gemm_tile::{K_BLOCK_ROW_BYTES, SPARE_SHARED_BYTES, THREADS_PER_ROW, unit_bytes};
use super::{Input, Matmul};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::feature::Feature;
use crate::ops::Lowering;
use crate::ops::movement::detached;

pub const COLUMNS: u64 = 8;
/// The elements of a row that one subgroup takes: a step of the longest units.
const SPAN: u64 = 256;
/// Longer rows than this many workgroups' spans take the kernel for many columns.
const MAX_K_SPLITS: u64 = 16;
/// A workgroup takes no more tiles than this, so that a dispatch can be sliced and no loop runs very long. The
/// shader has a bit for each.
const MAX_TILES: u64 = 64;
/// Workgroups on a core.
const MAX_CORE_GROUPS: u64 = 2;

/// The most of a row's span that a thread has registers for.
const MAX_ROW_BYTES: u64 = 128;
/// Of one lane in every subgroup. The more subgroups a workgroup has, the fewer registers each gets.
const LIGHT_BYTES: u64 = 820;
/// The same for matmuls side by side: a kernel that takes more than its share of registers makes the others wait.
const SIBLING_LIGHT_BYTES: u64 = 640;

/// How a row is divided: into `k_splits` workgroups of `subgroups` spans.
#[derive(Clone, Copy, Debug)]
pub struct Division {
    k_splits: u64,
    subgroups: u64,
}

/// What the shader declares for each subgroup.
fn subgroup_shared_bytes(matmul: &Matmul, caps: &Caps) -> u64 {
    let (mma_dim, quad_bytes) = (caps.mma_dim, 8);
    let sums = mma_dim * (mma_dim + 4);
    let (region, weights) = if caps.has(Feature::KnownLayout) {
        (sums.max(COLUMNS * (caps.subgroup + 8)), 0)
    } else {
        let column = caps.subgroup + 2;
        ((mma_dim * column).max(COLUMNS * column + sums), mma_dim * K_BLOCK_ROW_BYTES)
    };
    let row_scales = if matmul.has_wide_weights() { mma_dim * size_of::<[f32; 2]>() as u64 } else { 0 };
    quad_bytes * (region + COLUMNS) + weights + row_scales
}

impl Division {
    /// None where this kernel cannot do the matmul.
    pub fn choose(matmul: &Matmul, caps: &Caps) -> Option<Self> {
        let (weights, columns) = (&matmul.weights, matmul.dst.ne[1]);
        let usable = caps.has(Feature::Gemm)
            && matmul.precision.allows_f16()
            && matmul.ids.is_none()
            && !caps.has_few_registers()
            && unit_bytes(weights.ty, SPAN / THREADS_PER_ROW) <= MAX_ROW_BYTES
            && matmul.dst.rows() == columns
            && (caps.tune("small_n.columns", 2)..=COLUMNS).contains(&columns)
            && weights.ne[0] >= SPAN
            // A gate takes half of a matrix, which must be whole rounds of a subgroup's rows.
            && (caps.mma_dim / 2).is_multiple_of(caps.subgroup / THREADS_PER_ROW);
        let room = caps.max_shared_bytes.saturating_sub(SPARE_SHARED_BYTES + weights.ty.decoder().table_bytes);
        let wanted = caps.tune("small_n.subgroups", 16).min(caps.max_workgroup / caps.subgroup);
        let most = usable.then(|| wanted.min(room / subgroup_shared_bytes(matmul, caps)));
        let spans = weights.ne[0].div_ceil(SPAN);
        let k_splits = spans.div_ceil(most.filter(|&most| most > 0)?);
        (k_splits <= MAX_K_SPLITS).then(|| Self { k_splits, subgroups: spans.div_ceil(k_splits) })
    }
}

pub fn lower(matmul: &Matmul, division: Division, out: &mut Lowering) -> Result<()> {
    let (caps, ty, rows) = (out.caps, matmul.weights.ty, matmul.dst.ne[0]);
    let Division { k_splits, subgroups } = division;
    // Some workgroups would store before others have read.
    let input = Input { x: detached(out, &matmul.input.x, &matmul.dst)?, ..matmul.input };

    // Each workgroup converts its whole input, so they are few, and all run at once.
    let per_core = (tune("small_n.fill", 16) / subgroups).clamp(1, MAX_CORE_GROUPS);
    let (tile_rows, most_row_blocks) =
        (caps.mma_dim / matmul.matrices(), matmul.share_of(caps.cores * per_core) / k_splits);
    let block_rows = tile_rows * rows.div_ceil(tile_rows).div_ceil(most_row_blocks.max(1)).min(MAX_TILES);
    let row_blocks = rows.div_ceil(block_rows);
    let slots = rows * COLUMNS * k_splits * (matmul.matrices() + u64::from(input.norm.is_some()));
    let split_k = (k_splits > 1).then(|| (out.counters(slots), out.counters(row_blocks)));

    let (resident, light_bytes) =
        if matmul.has_siblings() { (subgroups * per_core, SIBLING_LIGHT_BYTES) } else { (subgroups, LIGHT_BYTES) };

    let launch = out.launch("matmul/small_n").tuned(Feature::Gemm).workgroup(subgroups * caps.subgroup).matrices();
    let launch = matmul
        .bind(matmul.bind_range(input.bind(launch), false))
        .define("LONG_UNITS", true)
        .define("SPAN", SPAN)
        .define("FETCH_WIDTH", tune("small_n.fetch", 8))
        .define("ROW_SCALES", matmul.has_wide_weights())
        .define("WHOLE_STEPS", matmul.weights.ne[0] == k_splits * subgroups * SPAN)
        .define("LIGHT", resident * unit_bytes(ty, SPAN / THREADS_PER_ROW) <= tune("small_n.light_bytes", light_bytes))
        .define("EMULATED", caps.emulates_matrices)
        .define("EXPERTS", false)
        .define("K_SPLITS", k_splits)
        .uint("block_rows", block_rows)
        .headroom("the number of rows", 4 * (rows + block_rows + caps.mma_dim))
        .optional("SPLIT_K", split_k, |launch, (mailbox, counters)| {
            launch.write_address("mailbox", &mailbox).write_address("counters", &counters)
        });
    out.push(launch.groups(row_blocks * k_splits).traffic(matmul.weight_bytes() + input.x.bytes() + matmul.dst.bytes()))
}
