//! Launches `product/matvec.comp`: the kernel for few columns, and the plain kernel for any number.

use super::{Product, Prologue, RUN};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::feature::Feature;
use crate::kernel::sources;
use crate::ops::Lowering;
use crate::ops::movement::detached;
use crate::quant::Type;

/// More columns than this are done in several sweeps over the weights.
const MAX_COLUMNS: u64 = 4;
/// Row lengths are rounded up to this when shared memory is sized, so that like lengths share a pipeline.
const CAPACITY_STEP: u64 = 1024;
/// Shared memory for the reduction of the norm, and for padding.
const SPARE_SHARED_BYTES: u64 = 2048;
/// Threads on a row where there are no subgroups.
const PLAIN_LANES: u64 = 16;
/// A thread takes no more rows than this, so that a dispatch can be sliced and no loop runs very long.
const MAX_ROUNDS: u64 = 64;
/// With no more rows of floats than this for each core, the time is all latency.
const FEW_ROWS: u64 = 4;
/// What a thread's registers hold of a prologue's rows, beside its weights.
const MAX_PROLOGUE_FLOATS: u64 = 24;
const SHORT_PROLOGUE_THREADS: u64 = 256;

fn capacity(product: &Product) -> u64 {
    let capacity = (product.weights.ne[0] * blended_choices(product)).next_multiple_of(CAPACITY_STEP);
    // The rows of a soft-max grow with the context.
    if matches!(product.prologue, Some(Prologue::SoftMax { .. })) { capacity.next_power_of_two() } else { capacity }
}

/// The shared memory that a prologue leaves its result in.
fn prepared_bytes(product: &Product) -> u64 {
    product.prologue.map_or(0, |_| capacity(product) * size_of::<f32>() as u64)
}

/// Whether a workgroup has room for the prologue, and can then hold its result in the best form.
pub fn can_prepare(product: &Product, prologue: &Prologue, caps: &Caps) -> bool {
    let prepared = Product { prologue: Some(*prologue), ..product.clone() };
    let operands = if matches!(prologue, Prologue::LayerNorm { .. }) { 3 } else { 1 };
    caps.has(Feature::MatVec)
        && caps.has(Feature::Subgroups)
        && capacity(&prepared).div_ceil(holding_threads(&prepared, caps)) * operands <= MAX_PROLOGUE_FLOATS
        && prepared_bytes(&prepared) + SPARE_SHARED_BYTES + product.weights.ty.table_bytes() <= caps.max_shared_bytes
        && bytes_fit(&prepared, 1, caps) == bytes_fit(product, 1, caps)
}

fn blended_choices(product: &Product) -> u64 {
    product.blend.map_or(1, |weights| weights.ne[1])
}

/// Whether a workgroup can take all of one token's choices, with teams for each and all of their inputs.
pub fn can_blend(product: &Product, caps: &Caps) -> bool {
    let (x, subgroups) = (&product.input.x, holding_threads(product, caps) / caps.subgroup);
    product.ids.is_some_and(|ids| ids.ne[1] == 1 && x.ne[1] == ids.ne[0])
        && x.is_packed()
        && x.ne[1] <= subgroups
        && bytes_fit(&Product { blend: Some(*x), ..product.clone() }, 1, caps)
}

/// Every thread takes part in a prologue's sums, so short rows do better with two small workgroups on each core.
fn has_short_prologue(product: &Product) -> bool {
    product.prologue.is_some() && capacity(product) <= tune("matvec.short_prologue", 2048)
}

/// Threads in a workgroup that holds one column.
fn holding_threads(product: &Product, caps: &Caps) -> u64 {
    if has_short_prologue(product) {
        return SHORT_PROLOGUE_THREADS.min(caps.max_workgroup);
    }
    // These types' units come in many misaligned pieces: two of them need the registers of two threads.
    let is_heavy = product.gate.is_some() && matches!(product.weights.ty, Type::Q3_K | Type::Q6_K);
    let subgroups = if is_heavy { tune("matvec.heavy_subgroups", 16) } else { tune("matvec.subgroups", 32) };
    (subgroups * caps.subgroup).min(caps.max_workgroup)
}

/// Half of the threads bring the input in while the rest fetch weights, unless that would take them many passes.
fn holders(product: &Product, threads: u64) -> u64 {
    let passes = (capacity(product) / RUN).div_ceil(threads / 2);
    if passes <= tune("matvec.half_passes", 2) { threads / 2 } else { threads }
}

/// Whether this many columns of the input can be held as bytes in shared memory.
fn bytes_fit(product: &Product, columns: u64, caps: &Caps) -> bool {
    let ty = product.weights.ty;
    let run_bytes = RUN + size_of::<[f32; 2]>() as u64;
    let held = columns * capacity(product) / RUN * run_bytes + prepared_bytes(product);
    let shared = held + SPARE_SHARED_BYTES + ty.table_bytes();
    caps.has(Feature::MatVec)
        && caps.has(Feature::IntDot)
        && ty.is_quantised()
        && product.may_use_bytes()
        && shared <= caps.max_shared_bytes
}

/// Whether a normalised column is best held as floats in shared memory.
fn holds_floats(product: &Product, caps: &Caps) -> bool {
    let shared = capacity(product) * size_of::<f32>() as u64 + SPARE_SHARED_BYTES;
    caps.has(Feature::MatVec)
        && caps.has(Feature::Subgroups)
        && !product.weights.ty.is_quantised()
        && product.input.norm.is_some()
        && product.dst.rows() == 1
        && product.dst.ne[0] > FEW_ROWS * caps.cores
        && shared <= caps.max_shared_bytes
}

/// Whether this kernel beats the matrix kernel.
pub fn is_better(product: &Product, caps: &Caps) -> bool {
    /// A product this small takes less time than the matrix kernel's extra barrier.
    const TINY_WORK: u64 = 1 << 21;
    let columns = product.dst.ne[1];
    if let Some(ids) = &product.ids {
        // Each choice reads its expert again, so this pays until choices start to meet in the same experts.
        return ids.ne[1] == 1 || ids.elements() * 100 <= product.weights.ne[2] * tune("matvec.expert_percent", 50);
    }
    let is_tiny = product.dst.elements().saturating_mul(product.weights.ne[0]) <= TINY_WORK;
    columns == 1
        || columns <= 2 * MAX_COLUMNS && is_tiny
        || columns <= tune("matvec.columns", 3)
            && (bytes_fit(product, columns, caps) || !product.weights.ty.is_quantised())
}

/// Units that a thread's registers hold.
fn most_units(product: &Product) -> u64 {
    let ty = product.weights.ty;
    let unit_bytes = super::tiling::unit_bytes(ty, sources::long_unit_len(ty)) * product.matrices();
    let bytes = if has_short_prologue(product) { tune("matvec.short_bytes", 128) } else { tune("matvec.bytes", 72) };
    (bytes / unit_bytes).clamp(1, tune("matvec.unroll", 4))
}

/// Units that a thread keeps in flight: as many as it can, without a mostly empty last round.
fn unroll(product: &Product, steps: u64) -> u64 {
    steps.div_ceil(steps.div_ceil(most_units(product)))
}

/// Elements that a thread loads at a time. Each such round waits for memory once.
pub fn round_len(product: &Product) -> u64 {
    sources::long_unit_len(product.weights.ty) * most_units(product)
}

pub fn lower(mut product: Product, out: &mut Lowering) -> Result<()> {
    // Some workgroups would store before others have read.
    product.input.x = detached(out, &product.input.x, &product.dst)?;
    let choices = blended_choices(&product);
    if product.blend.is_some() {
        product.input.x = product.input.x.reshaped([product.input.x.elements(), 1, 1, 1]);
    }
    let caps = out.caps;
    let tuned = caps.has(Feature::MatVec);
    let [rows, all_columns, ..] = product.dst.ne;
    let most_columns = all_columns.div_ceil(all_columns.div_ceil(MAX_COLUMNS));
    let byte_columns = (1..=most_columns).rfind(|&columns| bytes_fit(&product, columns, &caps));
    let columns = byte_columns.unwrap_or(most_columns);
    let sweeps = all_columns.div_ceil(columns) * product.dst.ne[2] * product.dst.ne[3];
    let held_columns = byte_columns.or((product.prologue.is_some() || holds_floats(&product, &caps)).then_some(1));

    // Workgroups that each hold the whole input are few and large, and all run at once.
    let (threads, per_core) = match held_columns {
        Some(1) => (holding_threads(&product, &caps), if has_short_prologue(&product) { 2 } else { 1 }),
        Some(_) => (tune("matvec.wide_subgroups", 16) * caps.subgroup, 1),
        None => (tune("matvec.float_threads", 128), tune("matvec.float_groups", 16)),
    };
    let threads = threads.min(caps.max_workgroup);
    let bands = (product.share_of(caps.cores * per_core) / sweeps).max(1);
    let units = product.weights.ne[0].div_ceil(sources::long_unit_len(product.weights.ty));
    // A whole workgroup takes each of few rows; or of long ones, if all of those workgroups run at once.
    let few_rows = if units >= threads { per_core.max(FEW_ROWS) } else { FEW_ROWS };
    let has_few_rows = tuned && held_columns.is_none() && rows * sweeps <= few_rows * caps.cores;
    let widest = if has_few_rows {
        threads
    } else if caps.has(Feature::Subgroups) {
        caps.subgroup
    } else {
        PLAIN_LANES
    };
    let mut lanes = units.next_power_of_two().min(widest);
    // Narrower teams keep more loads in flight, as long as there are rows for all of them.
    let has_spare_rows = |lanes| rows.div_ceil(bands) * choices * lanes > threads;
    while lanes > tune("matvec.min_lanes", 8)
        && units.div_ceil(lanes) < most_units(&product)
        && has_spare_rows(lanes)
        && !has_few_rows
    {
        lanes /= 2;
    }
    let teams = threads / lanes / choices;
    let band_rows = rows.div_ceil(bands).min(MAX_ROUNDS * teams).max(if held_columns.is_some() { 1 } else { teams });

    let mut launch = out.launch("product/matvec").workgroup(threads);
    if tuned {
        launch = launch.tuned(Feature::MatVec).define(
            "FETCH_WIDTH",
            tune("matvec.fetch", if sources::unit_len(product.weights.ty) == super::MAX_UNIT { 8 } else { 4 }),
        );
    }
    let traffic = product.weight_bytes() + product.input.x.bytes() + product.dst.bytes();
    let launch = product.bind(product.input.bind(launch));
    let launch = (product.prologue.into_iter().fold(launch, |launch, prologue| prologue.bind(launch)))
        .define("INT_DOT", byte_columns.is_some())
        .optional("HELD", held_columns, |launch, _| {
            launch.define("CAPACITY", capacity(&product)).define("HOLDERS", holders(&product, threads))
        })
        .optional("EXPERTS", product.ids, |launch, ids| launch.read("ids", &ids))
        .define("BATCHED", product.blend.is_none() && (sweeps > 1 || product.ids.is_some()))
        .define("CHOICES", choices)
        .optional("BLEND", product.blend, |launch, weights| {
            launch.fixed(|launch| launch.read("blend_weights", &weights))
        })
        .define("LONG_UNITS", true)
        .define("COLUMNS", columns)
        .define("LANES", lanes)
        .define("UNROLL", if tuned { unroll(&product, units.div_ceil(lanes)) } else { 1 })
        .headroom("the number of rows", rows + band_rows + teams)
        .headroom("the row length", capacity(&product) + CAPACITY_STEP)
        .uint("bands", rows.div_ceil(band_rows))
        .uint("band_rows", band_rows);
    out.push(launch.groups(rows.div_ceil(band_rows) * sweeps).traffic(traffic))
}
