//! Launches `product/tiled.comp`, the kernel for many columns without cooperative matrices, and chooses its tiles.

use super::{Input, MAX_UNIT, Product, RUN, gemm};
use crate::caps::Caps;
use crate::config::tune;
use crate::error::Result;
use crate::feature::Feature;
use crate::kernel::{Launch, sources};
use crate::ops::Lowering;
use crate::ops::movement::detached;
use crate::quant::Type;
use crate::tensor::Tensor;

/// Threads along a tile's rows, whose stores are neighbours.
const ROW_THREADS: u64 = 16;
/// What the shader adds to the rows and the columns of a slice in shared memory.
const PADDING: u64 = 2;
/// The most threads on a row of `product/bytes.comp`.
const QUANTISING_THREADS: u64 = 256;

/// Split-K: the most workgroups that share a tile, and the shortest stretch of a row that one takes.
const MAX_PARTS: u64 = 16;
const MIN_PART_LEN: u64 = 128;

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
    down: u64,
    across: u64,
    /// None where the product is done in f32.
    bytes: Option<Slice>,
    /// Workgroups that share a tile.
    parts: u64,
}

/// Two for the types whose factors serve 32 elements, and whose units cover each 64 elements by themselves.
fn piece_runs(ty: Type) -> u64 {
    use Type::*;
    if matches!(ty, Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | Q4_K | Q5_K | IQ4_NL | IQ4_XS | MXFP4) { 2 } else { 1 }
}

impl Tiling {
    fn rows(&self) -> u64 {
        self.down * ROW_THREADS
    }

    fn columns(&self) -> u64 {
        self.across * self.threads / ROW_THREADS
    }

    fn shared_bytes(&self) -> u64 {
        let factors = size_of::<[f32; 2]>() as u64;
        let each = |slice: Slice| slice.runs * RUN + slice.runs / slice.piece * factors;
        (self.rows() + self.columns() + 2 * PADDING) * self.bytes.map_or(Type::F32.row_bytes(RUN), each)
    }

    /// For experts, the most that any choice can need.
    fn column_tiles(&self, product: &Product) -> u64 {
        match product.ids {
            Some(ids) => gemm::most_jobs(&ids, product.weights.ne[2], self.columns()),
            None => product.dst.ne[1].div_ceil(self.columns()),
        }
    }

    fn tiles(&self, product: &Product) -> u64 {
        let [rows, _, planes, volumes] = product.dst.ne;
        let batches = if product.ids.is_some() { 1 } else { planes * volumes };
        rows.div_ceil(self.rows() / product.matrices()) * self.column_tiles(product) * batches
    }

    /// The tile with its longer side halved, if it can be.
    fn halved(self, product: &Product) -> Option<Self> {
        let shorter = (self.down > product.matrices()).then_some(Self { down: self.down / 2, ..self });
        let narrower = (self.across > 1).then_some(Self { across: self.across / 2, ..self });
        if self.rows() > self.columns() { shorter.or(narrower) } else { narrower.or(shorter) }
    }

    /// None where sweeps of the mat-vec do better.
    pub fn choose(product: &Product, caps: &Caps) -> Option<Self> {
        let ty = product.weights.ty;
        let columns = if product.ids.is_some() {
            let can_sort = caps.has(Feature::MatVec) && product.weights.ne[2] <= gemm::MAX_EXPERTS;
            let average = product.columns_per_matrix();
            (can_sort && average >= tune("tiled.expert_columns", 4)).then_some(average)?
        } else {
            Some(product.dst.ne[1]).filter(|&columns| columns >= tune("tiled.columns", 16))?
        };
        let in_bytes = caps.has(Feature::IntDot) && ty.is_quantised() && product.may_use_bytes();
        let work = product.dst.elements().saturating_mul(product.weights.ne[0]);
        if !ty.is_quantised() && caps.has(Feature::MatVec) && work <= caps.cores * tune("tiled.core_work", 1 << 16) {
            return None;
        }
        let power = |name, default| tune(name, default).next_power_of_two();
        let mut tiling = Self {
            threads: power("tiled.threads", 256).clamp(2 * ROW_THREADS, 1 << caps.max_workgroup.ilog2()),
            down: power("tiled.down", 8).max(product.matrices()),
            across: power("tiled.across", 8),
            bytes: in_bytes
                .then(|| Slice { runs: power("tiled.slice", 64).max(MAX_UNIT) / RUN, piece: piece_runs(ty) }),
            parts: 1,
        };
        while tiling.across > 1 && tiling.columns() / 2 >= columns {
            tiling.across /= 2;
        }
        while tiling.down > product.matrices() && tiling.rows() / 2 >= product.dst.ne[0] * product.matrices() {
            tiling.down /= 2;
        }
        while tiling.shared_bytes() + ty.table_bytes() > caps.max_shared_bytes || tiling.rows() > tiling.threads {
            tiling = tiling.halved(product)?;
        }
        // Smaller tiles do less with each load, which is better than leaving cores idle. Where sums can be split, that
        // is better still.
        let wanted = product.share_of(caps.cores * tune("tiled.core_percent", 75) / 100);
        let most_parts = (product.weights.ne[0] / tune("tiled.part", MIN_PART_LEN)).clamp(1, MAX_PARTS);
        let may_split = !in_bytes && product.ids.is_none() && most_parts >= 4;
        let fewest_sums = |tiling: &Self| match may_split && tiling.tiles(product) * most_parts >= wanted {
            true => tune("tiled.split_sums", 16),
            false => tune("tiled.fewest_sums", 4),
        };
        while tiling.tiles(product) < wanted
            && tiling.down * tiling.across > fewest_sums(&tiling)
            && let Some(smaller) = tiling.halved(product)
        {
            tiling = smaller;
        }
        if may_split && tiling.tiles(product) < wanted {
            let parts = (tune("tiled.split_fill", 2) * wanted).div_ceil(tiling.tiles(product));
            tiling.parts = parts.next_power_of_two().min(1 << most_parts.ilog2());
        }
        Some(tiling)
    }
}

/// The input's bytes, the factors of its runs and those of its norm. Products that share an input share the result.
fn quantise(input: &Input, out: &mut Lowering) -> Result<[Tensor; 3]> {
    let (len, rows) = (input.x.ne[0], input.x.rows());
    let inputs: Vec<_> = input.tensors().copied().collect();
    out.shared("bytes", &inputs, &[input.norm.map_or(0, |norm| norm.eps.to_bits().into())], |out| {
        let results = [(Type::I8, len), (Type::F32, 2 * len / RUN), (Type::F32, 1)]
            .map(|(ty, len)| out.scratch(ty, [len, rows, 1, 1]));
        let threads = (len / RUN).min(QUANTISING_THREADS).min(out.caps.max_workgroup);
        let launch = out.launch("product/bytes").tuned(Feature::IntDot);
        let launch = input.bind(launch.workgroup(threads.next_multiple_of(out.caps.subgroup)));
        let launch = ["bytes", "factors", "norms"]
            .into_iter()
            .zip(&results)
            .fold(launch, |launch, (name, result)| launch.write_address(name, result));
        out.push(launch.headroom("the number of runs", len / RUN * rows + threads).groups(rows))?;
        Ok(results)
    })
}

fn bind_input(launch: Launch, product: &Product, tiling: Tiling, out: &mut Lowering) -> Result<Launch> {
    let input = &product.input;
    let launch = launch.define("INT_DOT", tiling.bytes.is_some());
    let Some(slice) = tiling.bytes else {
        // Some workgroups would store before others have read.
        return Ok(Input { x: detached(out, &input.x, &product.dst)?, ..*input }.bind(launch));
    };
    let [bytes, factors, norms] = quantise(input, out)?;
    Ok(launch
        .tuned(Feature::IntDot)
        .define("SLICE_RUNS", slice.runs)
        .define("PIECE_RUNS", slice.piece)
        .define("EQUAL_FACTORS", true)
        .read_address("bytes", &bytes)
        .read_address("factors", &factors)
        .uint("input_planes", input.x.ne[2])
        .optional("NORMALISED", input.norm, |launch, _| launch.read_address("norms", &norms)))
}

pub fn lower(product: &Product, tiling: Tiling, out: &mut Lowering) -> Result<()> {
    let (weights, column_tiles) = (&product.weights, tiling.column_tiles(product));
    let sort = |ids| gemm::sort(&ids, weights.ne[2], tiling.columns(), column_tiles, Feature::MatVec, out);
    let lists = product.ids.map(sort).transpose()?;
    let launch = bind_input(out.launch("product/tiled").workgroup(tiling.threads), product, tiling, out)?;
    let launch = product
        .bind(launch)
        .define("ROW_THREADS", ROW_THREADS)
        .define("DOWN", tiling.down)
        .define("ACROSS", tiling.across)
        .uint("column_tiles", column_tiles)
        .headroom("the number of rows", weights.ne[1] + tiling.rows())
        .headroom("the row length", weights.ne[0] + tiling.bytes.map_or(MAX_UNIT, |slice| slice.runs * RUN))
        .optional("EXPERTS", lists, |launch, [slots, jobs]| {
            launch.read_address("slots", &slots).read_address("jobs", &jobs)
        });
    let traffic = product.weight_bytes() + product.input.x.bytes() + product.dst.bytes();
    // Each part of a column: its sums, the gate's, and the input's squares.
    let shape = [product.matrices() * product.dst.ne[0] + 1, tiling.parts, product.dst.rows(), 1];
    let partials = (tiling.parts > 1).then(|| out.scratch(Type::F32, shape));
    let bind_parts = |launch: Launch, partials: &Tensor| {
        launch.define("PARTS", tiling.parts).uint("partial_len", shape[0]).headroom("a column's parts", partials.nb[2])
    };
    let launch = launch.optional("SPLITS", partials, |launch, partials| {
        let part_units = weights.ne[0].div_ceil(sources::unit_len(weights.ty)).div_ceil(tiling.parts);
        bind_parts(launch, &partials).write_address("partials", &partials).uint("part_units", part_units)
    });
    out.push(launch.groups(tiling.tiles(product) * tiling.parts).traffic(traffic))?;

    let Some(partials) = partials else { return Ok(()) };
    let launch = product.bind(product.input.bind(out.launch("product/split_k"))).define("EXPERTS", false);
    let launch = bind_parts(launch, &partials).read_address("partials", &partials);
    out.push(launch.threads(product.dst.elements()).flops(0).traffic(partials.bytes() + product.dst.bytes()))
}
