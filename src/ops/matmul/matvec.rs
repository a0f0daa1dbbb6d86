//! Launches `matmul/matvec.comp`: the kernel for few columns, and the plain kernel for any number.

use super::{Matmul, RUN};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::expr::{Expr, Term};
use crate::feature::Feature;
use crate::kernel::Launch;
use crate::op::Op;
use crate::ops::Lowering;
use crate::ops::basic::layout::QUAD;
use crate::ops::candidate::{Candidate, cheapest, choices, even_part};
use crate::ops::movement::detached;
use crate::quant::Type;

pub const SHADER: &str = "matmul/matvec";
/// More columns than this are done in several sweeps over the weights.
const MAX_COLUMNS: u64 = 4;
/// Row lengths are rounded up to this when shared memory is sized, so that like lengths share a pipeline.
const CAPACITY_STEP: u64 = 1024;
/// Shared memory for the reduction of the norm, and for padding.
const SPARE_SHARED_BYTES: u64 = 2048;
/// The results of single choices that a workgroup holds until it sums them.
const CHOICE_RESULTS: u64 = 2048;
/// Threads on a row where there are no subgroups.
const PLAIN_LANES: u64 = 16;
/// A thread takes no more rows than this, so that a dispatch can be sliced and no loop runs very long.
const MAX_ROUNDS: u64 = 64;
/// With no more rows of floats than this for each core, the time is all latency.
const FEW_ROWS: u64 = 4;
/// The most of a prologue's rows that a thread holds, and what each matrix's first weights take beside them.
const MAX_PROLOGUE_FLOATS: u64 = 48;
const FIRST_WEIGHTS_REGISTERS: u64 = 20;
/// In a large workgroup, weights that take more than this beside a prologue are spilled.
const BESIDE_PROLOGUE_REGISTERS: u64 = 16;
/// Each workgroup repeats a row's prologue. With more rows than this, that costs more than a dispatch saves.
const MAX_PROLOGUE_ROWS: u64 = 128;
/// What a thread needs besides its weights.
const BASE_REGISTERS: u64 = 20;
/// With several columns: for each of them and each matrix, and besides.
const COLUMN_REGISTERS: u64 = 11;
const BESIDE_COLUMNS_REGISTERS: u64 = 40;
/// More sums than this leave no registers for the next row's weights.
const MAX_SUMS_AHEAD: u64 = 4;
const SHORT_PROLOGUE_THREADS: u64 = 256;

fn capacity(matmul: &Matmul) -> u64 {
    let capacity = (matmul.weights.ne[0] * combined_choices(matmul)).next_multiple_of(CAPACITY_STEP);
    // The rows of a soft-max grow with the context.
    if matmul.prologue.as_ref().is_some_and(|prologue| prologue.has(Op::SoftMax)) {
        capacity.next_power_of_two()
    } else {
        capacity
    }
}

/// The shared memory that a prologue leaves its result in.
fn prepared_bytes(matmul: &Matmul) -> u64 {
    matmul.prologue.as_ref().map_or(0, |_| capacity(matmul) * size_of::<f32>() as u64)
}

/// What each of this many threads holds of the prologue's rows, and all the registers that it then needs.
fn prologue_registers(matmul: &Matmul, threads: u64, caps: &Caps) -> (u64, u64) {
    let Some(prologue) = &matmul.prologue else { return (0, 0) };
    let floats = capacity(matmul).div_ceil(threads) * (1 + prologue.operands.len() as u64);
    let decoded = if matmul.weights.ty.is_quantised() && !caps.has(Feature::IntDot) { RUN } else { 0 };
    (floats, floats + decoded + BASE_REGISTERS + matmul.matrices() * FIRST_WEIGHTS_REGISTERS)
}

fn holds_prologue(matmul: &Matmul, threads: u64, caps: &Caps) -> bool {
    let (floats, registers) = prologue_registers(matmul, threads, caps);
    floats <= MAX_PROLOGUE_FLOATS && registers <= caps.thread_registers(threads)
}

/// A segment must be one quad in each of some neighbouring threads. For a transform, those are of one subgroup.
fn holds_segments(matmul: &Matmul, caps: &Caps) -> bool {
    let Some(Expr { segment: Some(len), terms, .. }) = &matmul.prologue else { return true };
    let threads = if terms.contains(&Term::TRANSFORM) { caps.subgroup } else { staging_threads(matmul, caps) };
    len.is_power_of_two() && (QUAD..=QUAD * threads).contains(len)
}

/// Whether a workgroup has room for its one column's prologue, and can then hold the result in the best form.
pub fn has_room_for_prologue(matmul: &Matmul, caps: &Caps) -> bool {
    let shared = prepared_bytes(matmul) + SPARE_SHARED_BYTES + matmul.weights.ty.decoder().table_bytes;
    caps.has(Feature::MatVec)
        && caps.has(Feature::Subgroups)
        && holds_segments(matmul, caps)
        && matmul.dst.ne[1] == 1
        && matmul.dst.rows() <= MAX_PROLOGUE_ROWS
        && holds_prologue(matmul, staging_threads(matmul, caps), caps)
        && shared <= caps.max_shared_bytes
        && bytes_fit(matmul, 1, caps) == bytes_fit(&Matmul { prologue: None, ..matmul.clone() }, 1, caps)
}

fn combined_choices(matmul: &Matmul) -> u64 {
    matmul.combine.map_or(1, |weights| weights.ne[1])
}

/// Whether this kernel is the best, and a workgroup can take all of a token's choices, with lane groups for each and
/// all of their inputs.
pub fn can_combine(matmul: &Matmul, caps: &Caps) -> bool {
    let (x, subgroups) = (&matmul.input.x, staging_threads(matmul, caps) / caps.subgroup);
    matmul.ids.is_some_and(|ids| x.ne[1] == ids.ne[0])
        && is_better(matmul, caps)
        && x.is_packed()
        && x.ne[1] <= subgroups
        && bytes_fit(&Matmul { combine: Some(*x), ..matmul.clone() }, 1, caps)
}

/// Every thread takes part in a prologue's sums, so short rows do better with two small workgroups on each core.
fn has_short_prologue(matmul: &Matmul) -> bool {
    matmul.prologue.is_some() && capacity(matmul) <= tune("matvec.short_prologue", 2048)
}

/// Threads in a workgroup that stages one column: as many as have the registers, to keep the most loads in flight.
fn staging_threads(matmul: &Matmul, caps: &Caps) -> u64 {
    if has_short_prologue(matmul) {
        return SHORT_PROLOGUE_THREADS.min(caps.max_workgroup);
    }
    let registers = BASE_REGISTERS + matmul.matrices() * matmul.weights.ty.decoder().registers;
    let candidates = choices(caps, "matvec.subgroups", &[64, 32, 16, 8]).map(|subgroups| {
        let threads = (subgroups * caps.subgroup).min(caps.max_workgroup);
        let registers = registers.max(prologue_registers(matmul, threads, caps).1);
        Candidate { tile: threads, threads, shared_bytes: 0, registers, cost: (threads as f32).recip() }
    });
    cheapest(caps, candidates).unwrap_or(caps.max_workgroup)
}

/// Half of the threads bring the input in while the rest fetch weights, unless that would take them many passes.
fn stagers(matmul: &Matmul, threads: u64) -> u64 {
    let passes = (capacity(matmul) / RUN).div_ceil(threads / 2);
    if passes <= tune("matvec.half_passes", 2) { threads / 2 } else { threads }
}

/// Whether this many columns of the input can be held as bytes in shared memory.
fn bytes_fit(matmul: &Matmul, columns: u64, caps: &Caps) -> bool {
    let ty = matmul.weights.ty;
    let run_bytes = RUN + size_of::<[f32; 2]>() as u64;
    let staged = columns * capacity(matmul) / RUN * run_bytes + prepared_bytes(matmul);
    let results = matmul.combine.map_or(0, |_| Type::F32.row_bytes(CHOICE_RESULTS));
    let shared = staged + results + SPARE_SHARED_BYTES + ty.decoder().table_bytes;
    caps.has(Feature::MatVec)
        && caps.has(Feature::IntDot)
        && ty.is_quantised()
        && matmul.precision.allows_q8()
        && shared <= caps.max_shared_bytes
}

/// Whether the column is best held as floats in shared memory.
fn stages_floats(matmul: &Matmul, caps: &Caps) -> bool {
    let shared = capacity(matmul) * size_of::<f32>() as u64 + SPARE_SHARED_BYTES;
    caps.has(Feature::MatVec)
        && caps.has(Feature::Subgroups)
        && !matmul.weights.ty.is_quantised()
        && matmul.dst.rows() == 1
        && matmul.dst.ne[0] > FEW_ROWS * caps.cores
        && shared <= caps.max_shared_bytes
}

/// Whether this kernel beats the matrix kernel.
pub fn is_better(matmul: &Matmul, caps: &Caps) -> bool {
    /// A matmul this small takes less time than the matrix kernel's extra barrier.
    const TINY_WORK: u64 = 1 << 21;
    let columns = matmul.dst.ne[1];
    if let Some(ids) = &matmul.ids {
        // Each choice reads its expert again, so this pays until choices start to meet in the same experts.
        return ids.ne[1] == 1 || ids.elements() * 100 <= matmul.weights.ne[2] * tune("matvec.expert_percent", 50);
    }
    let is_tiny = matmul.dst.elements().saturating_mul(matmul.weights.ne[0]) <= TINY_WORK;
    columns == 1
        || columns <= 2 * MAX_COLUMNS && is_tiny
        || columns <= caps.tune("matvec.columns", 3)
            && (bytes_fit(matmul, columns, caps) || !matmul.weights.ty.is_quantised())
}

/// Units that a thread's registers hold.
fn most_units(matmul: &Matmul) -> u64 {
    let ty = matmul.weights.ty;
    let unit_bytes = super::gemm_tile::unit_bytes(ty, ty.decoder().long_unit_len) * matmul.matrices();
    let bytes = if has_short_prologue(matmul) { tune("matvec.short_bytes", 128) } else { tune("matvec.bytes", 72) };
    let is_crowded = matmul.prologue.is_some() && !has_short_prologue(matmul);
    let room = if is_crowded { BESIDE_PROLOGUE_REGISTERS / ty.decoder().registers } else { u64::MAX };
    (bytes / unit_bytes).min(room).clamp(1, tune("matvec.unroll", 4))
}

/// Weights that a thread loads at a time. Each such round waits for memory once.
pub fn round_len(matmul: &Matmul) -> u64 {
    matmul.weights.ty.decoder().long_unit_len * most_units(matmul) * matmul.matrices()
}

pub fn lower(mut matmul: Matmul, out: &mut Lowering) -> Result<()> {
    // Some workgroups would store before others have read.
    matmul.input.x = detached(out, &matmul.input.x, &matmul.dst)?;
    let experts = combined_choices(&matmul);
    if matmul.combine.is_some() {
        matmul.input.x = matmul.input.x.reshaped([matmul.input.x.ne[0] * experts, 1, matmul.dst.ne[2], 1]);
    }
    let caps = out.caps;
    let tuned = caps.has(Feature::MatVec);
    let [rows, all_columns, ..] = matmul.dst.ne;
    let room = caps.registers().per_thread.saturating_sub(BESIDE_COLUMNS_REGISTERS) / matmul.matrices();
    let most_columns = even_part(all_columns, (room / COLUMN_REGISTERS).clamp(1, MAX_COLUMNS));
    let byte_columns = (1..=most_columns).rfind(|&columns| bytes_fit(&matmul, columns, &caps));
    let columns = byte_columns.unwrap_or(most_columns);
    let sweeps = all_columns.div_ceil(columns) * matmul.dst.ne[2] * matmul.dst.ne[3];
    let staged_columns = byte_columns.or((matmul.prologue.is_some() || stages_floats(&matmul, &caps)).then_some(1));

    // Workgroups that each hold the whole input are few and large, and all run at once.
    let (threads, per_core) = match staged_columns {
        Some(1) => (staging_threads(&matmul, &caps), if has_short_prologue(&matmul) { 2 } else { 1 }),
        Some(_) => (tune("matvec.wide_threads", 512), 1),
        None => (tune("matvec.float_threads", 128), tune("matvec.float_groups", 16)),
    };
    let threads = threads.min(caps.max_workgroup);
    let per_core = per_core.max(caps.resident_workgroups(threads));
    let row_blocks = (matmul.share_of(caps.cores * per_core) / sweeps).max(1);
    let units = matmul.weights.ne[0].div_ceil(matmul.weights.ty.decoder().long_unit_len);
    // A whole workgroup takes each of few rows; or of long ones, if all of those workgroups run at once.
    let few_rows = if units >= threads { per_core.max(FEW_ROWS) } else { FEW_ROWS };
    let has_few_rows = tuned && byte_columns.is_none() && rows * sweeps <= few_rows * caps.cores;
    let widest = if has_few_rows {
        threads
    } else if caps.has(Feature::Subgroups) {
        caps.subgroup
    } else {
        PLAIN_LANES
    };
    let mut lanes = units.next_power_of_two().min(widest);
    // Narrower lane groups keep more loads in flight, as long as there are rows for all of them.
    let has_spare_rows = |lanes| rows.div_ceil(row_blocks) * experts * lanes > threads;
    while lanes > caps.tune("matvec.min_lanes", 8)
        && units.div_ceil(lanes) < most_units(&matmul)
        && has_spare_rows(lanes)
        && !has_few_rows
    {
        lanes /= 2;
    }
    require!(experts <= (threads / caps.subgroup).max(1), "a workgroup has too few subgroups for {experts} experts");
    let lane_groups = threads / lanes / experts;
    let combined_rows = (CHOICE_RESULTS / experts).min(threads);
    let most_rows = (MAX_ROUNDS * lane_groups).min(matmul.combine.map_or(u64::MAX, |_| combined_rows));
    let block_rows =
        rows.div_ceil(row_blocks).min(most_rows).max(if staged_columns.is_some() { 1 } else { lane_groups });

    let mut launch = out.launch(SHADER).workgroup(threads);
    if tuned {
        launch = launch.tuned(Feature::MatVec).define(
            "FETCH_WIDTH",
            tune("matvec.fetch", if matmul.weights.ty.decoder().unit_len == super::MAX_UNIT { 8 } else { 4 }),
        );
    }
    let groups = rows.div_ceil(block_rows) * sweeps;
    let launch = matmul.bind_router(launch, groups, out);
    let traffic = matmul.weight_bytes() + matmul.input.x.bytes() + matmul.dst.bytes();
    let launch = matmul.bind(matmul.input.bind(launch));
    let launch = (matmul.prologue.iter().fold(launch, |launch, prologue| launch.prologue(prologue, &matmul.input.x)))
        .define("INT_DOT", byte_columns.is_some())
        .optional("STAGED", staged_columns, |launch, _| {
            launch.define("CAPACITY", capacity(&matmul)).define("STAGERS", stagers(&matmul, threads))
        })
        .optional("EXPERTS", matmul.ids, |launch, ids| launch.read("ids", &ids))
        .define("BATCHED", sweeps > 1 || matmul.ids.is_some() && matmul.combine.is_none())
        .define("CHOICES", experts)
        .optional("COMBINE", matmul.combine, |launch, weights| {
            launch.define("COMBINED_ROWS", combined_rows).fixed(|launch| {
                let scaled = |launch: Launch, scales| launch.read_strides("choice_scales", &scales);
                launch.read_strides("combine_weights", &weights).optional("CHOICE_SCALES", matmul.choice_scales, scaled)
            })
        })
        .define("LONG_UNITS", true)
        .define("COLUMNS", columns)
        .define("FETCHES_AHEAD", columns * matmul.matrices() <= MAX_SUMS_AHEAD && !caps.has_few_registers())
        .define("LANES", lanes)
        .define("UNROLL", if tuned { even_part(units.div_ceil(lanes), most_units(&matmul)) } else { 1 })
        .headroom("the number of rows", rows + block_rows + lane_groups)
        .headroom("the row length", capacity(&matmul) + CAPACITY_STEP)
        .uint("row_blocks", rows.div_ceil(block_rows))
        .uint("block_rows", block_rows);
    out.push(launch.groups(groups).traffic(traffic))
}
