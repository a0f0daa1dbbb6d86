//! Launches `product/few.comp`, the matrix kernel for up to eight columns, which converts its own input.

use super::tiling::{BAND_ROW_BYTES, SHARERS, SPARE_SHARED_BYTES, unit_bytes};
use super::{Input, Product};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::feature::Feature;
use crate::ops::Lowering;
use crate::ops::movement::detached;
use crate::quant::Type;

pub const COLUMNS: u64 = 8;
/// The elements of a row that one subgroup takes: a step of the longest units.
const SPAN: u64 = 256;
/// Longer rows than this many workgroups' spans take the kernel for many columns.
const MAX_PARTS: u64 = 16;
/// A workgroup takes no more tiles than this, so that a dispatch can be sliced and no loop runs very long. The
/// shader has a bit for each.
const MAX_TILES: u64 = 64;

/// Of one lane in every subgroup. The more subgroups a workgroup has, the fewer registers each gets.
const LIGHT_BYTES: u64 = 820;

/// How a row is divided: into `parts` workgroups of `subgroups` spans.
#[derive(Clone, Copy, Debug)]
pub struct Division {
    parts: u64,
    subgroups: u64,
}

/// What the shader declares for each subgroup.
fn subgroup_shared_bytes(product: &Product, caps: &Caps) -> u64 {
    let (side, quad_bytes) = (caps.matrix_side, 8);
    let (input, weights) = if caps.has(Feature::KnownLayout) {
        (COLUMNS * (caps.subgroup + 8), 0)
    } else {
        (side * (caps.subgroup + 2), side * BAND_ROW_BYTES)
    };
    let row_scales = if product.has_wide_weights() { side * size_of::<[f32; 2]>() as u64 } else { 0 };
    quad_bytes * (input.max(side * (side + 4)) + COLUMNS) + weights + row_scales
}

impl Division {
    /// None where this kernel cannot do the product.
    pub fn choose(product: &Product, caps: &Caps) -> Option<Self> {
        let (weights, columns) = (&product.weights, product.dst.ne[1]);
        let usable = caps.has(Feature::Gemm)
            && product.may_use_halves()
            && product.ids.is_none()
            // A span of f32 does not fit in registers.
            && weights.ty != Type::F32
            && product.dst.rows() == columns
            && (tune("few.columns", 2)..=COLUMNS).contains(&columns)
            && weights.ne[0] >= SPAN
            // A gate takes half of a matrix, which must be whole rounds of a subgroup's rows.
            && (caps.matrix_side / 2).is_multiple_of(caps.subgroup / SHARERS);
        let room = caps.max_shared_bytes.saturating_sub(SPARE_SHARED_BYTES + weights.ty.table_bytes());
        let wanted = tune("few.subgroups", 16).min(caps.max_workgroup / caps.subgroup);
        let most = usable.then(|| wanted.min(room / subgroup_shared_bytes(product, caps)));
        let spans = weights.ne[0].div_ceil(SPAN);
        let parts = spans.div_ceil(most.filter(|&most| most > 0)?);
        (parts <= MAX_PARTS).then(|| Self { parts, subgroups: spans.div_ceil(parts) })
    }
}

pub fn lower(product: &Product, division: Division, out: &mut Lowering) -> Result<()> {
    let (caps, ty, rows) = (out.caps, product.weights.ty, product.dst.ne[0]);
    let Division { parts, subgroups } = division;
    // Some workgroups would store before others have read.
    let input = Input { x: detached(out, &product.input.x, &product.dst)?, ..product.input };

    // Each workgroup converts its whole input, so they are few, and all run at once.
    let per_core = (tune("few.fill", 16) / subgroups).max(1);
    let (tile_rows, most_bands) =
        (caps.matrix_side / product.matrices(), product.share_of(caps.cores * per_core) / parts);
    let band_rows = tile_rows * rows.div_ceil(tile_rows).div_ceil(most_bands.max(1)).min(MAX_TILES);
    let bands = rows.div_ceil(band_rows);
    let relay = (parts > 1).then(|| (out.scratch(Type::F32, [rows, COLUMNS, parts, 3]), out.counters(bands)));

    let launch = out.launch("product/few").tuned(Feature::Gemm).workgroup(subgroups * caps.subgroup).matrices();
    let launch = product
        .bind(product.bind_range(input.bind(launch)))
        .define("LONG_UNITS", true)
        .define("SPAN", SPAN)
        .define("FETCH_WIDTH", tune("few.fetch", 8))
        .define("ROW_SCALES", product.has_wide_weights())
        .define("WHOLE_STEPS", product.weights.ne[0] == parts * subgroups * SPAN)
        .define("LIGHT", subgroups * unit_bytes(ty, SPAN / SHARERS) <= tune("few.light_bytes", LIGHT_BYTES))
        .define("EMULATED", caps.emulates_matrices)
        .define("EXPERTS", false)
        .define("PARTS", parts)
        .uint("band_rows", band_rows)
        .headroom("the number of rows", 4 * (rows + band_rows + caps.matrix_side))
        .optional("SPLITS", relay, |launch, (partials, counters)| {
            launch.write_address("partials", &partials).write_address("counters", &counters)
        });
    out.push(launch.groups(bands * parts).traffic(product.weight_bytes() + input.x.bytes() + product.dst.bytes()))
}
