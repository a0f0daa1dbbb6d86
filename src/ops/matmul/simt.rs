//! Launches `matmul/simt.comp`, the kernel for many columns without cooperative matrices, and chooses its tiles.

use super::{Input, MAX_UNIT, Matmul, RUN, gemm};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::feature::Feature;
use crate::kernel::Launch;
use crate::ops::Lowering;
use crate::ops::candidate::{Candidate, cheapest};
use crate::ops::movement::detached;
use crate::quant::Type;
use crate::tensor::Tensor;

/// Threads along a tile's rows, whose stores are neighbours.
const ROW_THREADS: u64 = 16;
/// What the shader adds to the rows and the columns of a slice in shared memory.
const PADDING: u64 = 2;
/// The most threads on a row of `matmul/quantize_q8.comp`.
const QUANTISING_THREADS: u64 = 256;

/// Starting and storing a tile of such rows takes much of its time.
const SHORT_ROW: u64 = 128;

/// Split-K: the most workgroups that share a tile, and the shortest stretch of a row that one takes.
const MAX_K_SPLITS: u64 = 16;
const MIN_SPLIT_LEN: u64 = 128;

/// What a thread needs besides its tile.
const BASE_REGISTERS: u64 = 40;
/// The same for a sparing tile, besides the input that it moves.
const SPARING_BASE_REGISTERS: u64 = 18;
/// The most with which a SIMD holds three subgroups of 64.
const SPARING_REGISTERS: u64 = 84;
/// A thread takes no fewer sums than these to fill the device, without split-K and with it.
const FEWEST_SUMS: u64 = 4;
const FEWEST_SPLIT_SUMS: u64 = 16;
/// Of leaving cores idle: more than any tile's loads for each sum.
const IDLE_COST: f32 = 2.0;
/// Of a tile whose registers leave a core too few subgroups.
const CROWDED_COST: f32 = 1.0;

/// How a slice of bytes is divided, counted in runs.
#[derive(Clone, Copy, Debug)]
struct Slice {
    runs: u64,
    /// Runs that share a scale and a bias.
    piece: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    threads: u64,
    /// The results that a thread sums, along the rows and the columns.
    thread_m: u64,
    thread_n: u64,
    /// None where the matmul is done in f32.
    bytes: Option<Slice>,
    /// Whether operands of f32 are loaded in pairs, for a core that wide subgroups crowd.
    is_sparing: bool,
    /// Workgroups that share a tile.
    k_splits: u64,
}

impl Tiling {
    fn rows(&self) -> u64 {
        self.thread_m * ROW_THREADS
    }

    fn columns(&self) -> u64 {
        self.thread_n * self.threads / ROW_THREADS
    }

    fn shared_bytes(&self) -> u64 {
        let factors = size_of::<[f32; 2]>() as u64;
        let each = |slice: Slice| slice.runs * RUN + slice.runs / slice.piece * factors;
        (self.rows() + self.columns() + 2 * PADDING) * self.bytes.map_or(Type::F32.row_bytes(RUN), each)
    }

    /// The sums, their operands, and the next slice on its way.
    fn registers(&self, ty: Type) -> u64 {
        let (base, floats) =
            if self.is_sparing { (SPARING_BASE_REGISTERS + 2 * self.thread_n, 2) } else { (BASE_REGISTERS, 4) };
        let operand = self.bytes.map_or(floats, |slice| 4 * slice.piece + 2);
        base + self.thread_m * self.thread_n + operand * (self.thread_m + 1) + ty.decoder().registers
    }

    /// For experts, the most that any choice can need.
    fn column_tiles(&self, matmul: &Matmul) -> u64 {
        match matmul.ids {
            Some(ids) => gemm::most_jobs(&ids, matmul.weights.ne[2], self.columns()),
            None => matmul.dst.ne[1].div_ceil(self.columns()),
        }
    }

    fn tiles(&self, matmul: &Matmul) -> u64 {
        let [rows, _, planes, volumes] = matmul.dst.ne;
        let batches = if matmul.ids.is_some() { 1 } else { planes * volumes };
        rows.div_ceil(self.rows() / matmul.matrices()) * self.column_tiles(matmul) * batches
    }

    /// The tile with its longer side halved, if it can be.
    fn halved(self, matmul: &Matmul) -> Option<Self> {
        let shorter = (self.thread_m > matmul.matrices()).then_some(Self { thread_m: self.thread_m / 2, ..self });
        let narrower = (self.thread_n > 1).then_some(Self { thread_n: self.thread_n / 2, ..self });
        if self.rows() > self.columns() { shorter.or(narrower) } else { narrower.or(shorter) }
    }

    /// None where sweeps of the mat-vec do better.
    pub fn choose(matmul: &Matmul, caps: &Caps) -> Option<Self> {
        let ty = matmul.weights.ty;
        let columns = if matmul.ids.is_some() {
            let can_sort = caps.has(Feature::MatVec) && matmul.weights.ne[2] <= gemm::MAX_EXPERTS;
            let average = matmul.columns_per_matrix();
            (can_sort && average >= tune("simt.expert_columns", 4)).then_some(average)?
        } else {
            Some(matmul.dst.ne[1]).filter(|&columns| columns >= caps.tune("simt.columns", 16))?
        };
        let in_bytes = caps.has(Feature::IntDot) && ty.is_quantised() && matmul.precision.allows_q8();
        let work = matmul.dst.elements().saturating_mul(matmul.weights.ne[0]);
        if !ty.is_quantised() && caps.has(Feature::MatVec) && work <= caps.cores * tune("simt.core_work", 1 << 16) {
            return None;
        }
        let power = |name, default| caps.tune(name, default).next_power_of_two();
        // Smaller workgroups fill the gaps that matmuls of different sizes leave, and hide each other's starts and ends.
        let wants_small = if in_bytes {
            matmul.ids.is_none() && matmul.has_siblings()
        } else {
            matmul.weights.ne[0] <= SHORT_ROW && !caps.can_be_crowded()
        };
        let mut tiling = Self {
            threads: power("simt.threads", if wants_small { 128 } else { 256 })
                .clamp(2 * ROW_THREADS, caps.max_workgroup),
            thread_m: power("simt.thread_m", 8).max(matmul.matrices()),
            thread_n: power("simt.thread_n", 8),
            bytes: in_bytes
                .then(|| Slice { runs: power("simt.slice", 64).max(MAX_UNIT) / RUN, piece: ty.decoder().factor_runs }),
            is_sparing: !in_bytes
                && caps.tune("simt.sparing", (caps.can_be_crowded() && caps.subgroup > 32).into()) == 1,
            k_splits: 1,
        };
        while tiling.thread_n > 1 && tiling.columns() / 2 >= columns {
            tiling.thread_n /= 2;
        }
        while tiling.thread_m > matmul.matrices() && tiling.rows() / 2 >= matmul.dst.ne[0] * matmul.matrices() {
            tiling.thread_m /= 2;
        }
        // Smaller tiles do less with each load, which is better than leaving cores idle. Where sums can be split, that
        // is better still.
        let wanted = matmul.share_of(caps.cores * tune("simt.core_percent", 75) / 100);
        let most_k_splits = (matmul.weights.ne[0] / tune("simt.k_split", MIN_SPLIT_LEN)).clamp(1, MAX_K_SPLITS);
        let may_split = !in_bytes && matmul.ids.is_none() && most_k_splits >= 4;
        let candidate = |tile: Self| {
            let (tiles, sums) = (tile.tiles(matmul), tile.thread_m * tile.thread_n);
            let fewest_sums =
                if may_split && tiles * most_k_splits >= wanted { FEWEST_SPLIT_SUMS } else { FEWEST_SUMS };
            let loads = (tile.thread_m + tile.thread_n) as f32 / sums as f32;
            let uncrowded = if tile.is_sparing { SPARING_REGISTERS } else { caps.registers().uncrowded };
            let crowding = if tile.registers(ty) > uncrowded { CROWDED_COST } else { 0.0 };
            Candidate {
                tile,
                threads: tile.threads,
                shared_bytes: tile.shared_bytes() + ty.decoder().table_bytes,
                registers: tile.registers(ty),
                cost: loads + crowding + if tiles < wanted && sums > fewest_sums { IDLE_COST } else { 0.0 },
            }
        };
        let tiles = std::iter::successors(Some(tiling), |tile| tile.halved(matmul));
        // A thread holds the operands of all its rows, so the same sums with fewer rows take fewer registers.
        let turned = |tile: Self| Self { thread_m: tile.thread_n, thread_n: tile.thread_m, ..tile };
        let is_inside = |tile: &Self| {
            (matmul.matrices()..=tiling.thread_m).contains(&tile.thread_m) && tile.thread_n <= tiling.thread_n
        };
        let tiles = tiles.clone().chain(tiles.map(turned).filter(is_inside));
        tiling = cheapest(caps, tiles.filter(|tile| tile.rows() <= tile.threads).map(candidate))?;
        if may_split && tiling.tiles(matmul) < wanted {
            let k_splits = (tune("simt.split_fill", 2) * wanted).div_ceil(tiling.tiles(matmul));
            tiling.k_splits = k_splits.next_power_of_two().min(1 << most_k_splits.ilog2());
        }
        Some(tiling)
    }
}

/// The input's bytes, the factors of its runs and those of its norm. Matmuls that share an input share the result.
fn quantise(input: &Input, out: &mut Lowering) -> Result<[Tensor; 3]> {
    let (len, rows) = (input.x.ne[0], input.x.rows());
    let inputs: Vec<_> = input.tensors().copied().collect();
    out.shared("quantize_q8", &inputs, &[input.norm.map_or(0, |norm| norm.eps.to_bits().into())], |out| {
        let results = [(Type::I8, len), (Type::F32, 2 * len / RUN), (Type::F32, 1)]
            .map(|(ty, len)| out.scratch(ty, [len, rows, 1, 1]));
        let threads = (len / RUN).min(QUANTISING_THREADS).min(out.caps.max_workgroup);
        let launch = out.launch("matmul/quantize_q8").tuned(Feature::IntDot);
        let launch = input.bind(launch.workgroup(threads.next_multiple_of(out.caps.subgroup)));
        let launch = ["bytes", "factors", "norms"]
            .into_iter()
            .zip(&results)
            .fold(launch, |launch, (name, result)| launch.write_address(name, result));
        out.push(launch.headroom("the number of runs", len / RUN * rows + threads).groups(rows))?;
        Ok(results)
    })
}

fn bind_input(launch: Launch, matmul: &Matmul, tiling: Tiling, out: &mut Lowering) -> Result<Launch> {
    let input = &matmul.input;
    let launch = launch.define("INT_DOT", tiling.bytes.is_some());
    let Some(slice) = tiling.bytes else {
        let launch = launch.define("SPARING", tiling.is_sparing);
        // Some workgroups would store before others have read.
        return Ok(Input { x: detached(out, &input.x, &matmul.dst)?, ..*input }.bind(launch));
    };
    let [bytes, factors, norms] = quantise(input, out)?;
    Ok(launch
        .tuned(Feature::IntDot)
        .define("SLICE_RUNS", slice.runs)
        .define("PIECE_RUNS", slice.piece)
        .define("EQUAL_FACTORS", true)
        .define("SKIPS_COLUMNS", out.caps.can_be_crowded())
        .read_address("bytes", &bytes)
        .read_address("factors", &factors)
        .uint("input_planes", input.x.ne[2])
        .optional("NORMALISED", input.norm, |launch, _| launch.read_address("norms", &norms)))
}

pub fn lower(matmul: &Matmul, tiling: Tiling, out: &mut Lowering) -> Result<()> {
    let (weights, column_tiles) = (&matmul.weights, tiling.column_tiles(matmul));
    let sort = |ids| gemm::group_tokens(&ids, weights.ne[2], tiling.columns(), column_tiles, Feature::MatVec, out);
    let lists = matmul.ids.map(sort).transpose()?;
    let launch = bind_input(out.launch("matmul/simt").workgroup(tiling.threads), matmul, tiling, out)?;
    let launch = matmul
        .bind(launch)
        .define("ROW_THREADS", ROW_THREADS)
        .define("THREAD_M", tiling.thread_m)
        .define("THREAD_N", tiling.thread_n)
        .uint("column_tiles", column_tiles)
        .headroom("the number of rows", weights.ne[1] + tiling.rows())
        .headroom("the row length", weights.ne[0] + tiling.bytes.map_or(MAX_UNIT, |slice| slice.runs * RUN))
        .optional("EXPERTS", lists, |launch, [slots, jobs]| {
            launch.read_address("slots", &slots).read_address("jobs", &jobs)
        });
    let traffic = matmul.weight_bytes() + matmul.input.x.bytes() + matmul.dst.bytes();
    // Each K-split of a column: its sums, the gate's, and the input's squares.
    let shape = [matmul.matrices() * matmul.dst.ne[0] + 1, tiling.k_splits, matmul.dst.rows(), 1];
    let partials = (tiling.k_splits > 1).then(|| out.scratch(Type::F32, shape));
    let bind_split_k = |launch: Launch, partials: &Tensor| {
        launch
            .define("K_SPLITS", tiling.k_splits)
            .uint("partial_len", shape[0])
            .headroom("a column's k_splits", partials.nb[2])
    };
    let launch = launch.optional("SPLIT_K", partials, |launch, partials| {
        let split_units = weights.ne[0].div_ceil(weights.ty.decoder().unit_len).div_ceil(tiling.k_splits);
        bind_split_k(launch, &partials).write_address("partials", &partials).uint("split_units", split_units)
    });
    out.push(launch.groups(tiling.tiles(matmul) * tiling.k_splits).traffic(traffic))?;

    let Some(partials) = partials else { return Ok(()) };
    let launch = matmul.bind(matmul.input.bind(out.launch("matmul/split_k"))).define("EXPERTS", false);
    let launch = bind_split_k(launch, &partials).read_address("partials", &partials);
    out.push(launch.threads(matmul.dst.elements()).flops(0).traffic(partials.bytes() + matmul.dst.bytes()))
}
