//! Matmuls and attention on intervals, with the roundings of their operands that are allowed.

use super::array::{Array, rows_of};
use super::interval::{Interval, ULP};
use super::judge::Judged;
use super::meaning::{masked, soft_max};
use crate::harness::{Tensor, Type, ggml};

/// Half a unit in the last of 11 bits.
const F16_ERROR: f64 = 1.0 / 2048.0;

/// How far an operand may move before it is multiplied.
#[derive(Clone, Copy)]
struct Rounding {
    of_itself: f64,
    /// Times the peak of its `block` neighbours.
    of_block: f64,
    block: usize,
    absolute: f64,
}

impl Rounding {
    const NONE: Self = Self { of_itself: 0.0, of_block: 0.0, block: 32, absolute: 0.0 };
    /// To f16, with the row's peak scaled to the top of its range.
    const HALVES: Self =
        Self { of_itself: F16_ERROR, of_block: 1.0 / (1 << 28) as f64, block: usize::MAX, ..Self::NONE };
    /// A block's scale, its minimum and their sum may each be rounded to f16.
    const BLOCKS_AS_HALVES: Self = Self { of_block: 4.0 * F16_ERROR, ..Self::NONE };
    const BLOCKS_AS_F32: Self = Self { of_block: 8.0 * ULP, ..Self::NONE };

    /// Of activations that meet weights of this type.
    fn against(weights: Type, judged: Judged) -> Self {
        const F16_STEP: f64 = 1.0 / (1 << 24) as f64;
        let absolute = if judged == Judged::Cpu { 128.0 * F16_STEP } else { 0.0 };
        let block = if weights.block_len() == 256 { 256 } else { 32 };
        match weights {
            Type::F32 => Self::NONE,
            Type::F16 | Type::F8_E4M3 => Self { absolute, ..Self::HALVES },
            Type::BF16 => Self { of_itself: 1.0 / 256.0, ..Self::HALVES },
            _ => Self { of_itself: F16_ERROR, of_block: 1.0 / 254.0, block, absolute },
        }
    }

    fn of_row(self, row: &[Interval]) -> Vec<Factor> {
        let of_block = |block: &[Interval]| {
            let peak = block.iter().fold(0.0, |peak, value| value.size().max(peak));
            let shared = self.of_block * peak + self.absolute;
            block
                .iter()
                .map(|&value| Factor { value, error: self.of_itself * value.size() + shared })
                .collect::<Vec<_>>()
        };
        row.chunks(self.block).flat_map(of_block).collect()
    }

    fn of_rows(self, array: &Array) -> Vec<Vec<Factor>> {
        array.rows().map(|row| self.of_row(row)).collect()
    }
}

#[derive(Clone, Copy)]
struct Factor {
    value: Interval,
    /// The most that rounding adds, independently of the other operand.
    error: f64,
}

/// Roundings mostly cancel. Their sum gets what they would make if all leant one way, and several times their root
/// sum of squares, which is about nine standard deviations; but never more than the worst case.
fn dot(a: &[Factor], b: &[Factor]) -> Interval {
    const SPREAD: f64 = 5.0;
    /// Kernels apply scales last, so their partial sums need room at both ends of f32.
    const RANGE: std::ops::Range<f64> = 1e-32..1e36;
    let (mut size, mut worst, mut squares, mut leanings) = (0.0, 0.0, 0.0, [0.0; 2]);
    for (a, b) in a.iter().zip(b) {
        let error = a.error * (b.value.size() + b.error) + b.error * a.value.size();
        size += a.value.size() * b.value.size();
        worst += error;
        squares += error * error;
        leanings = [leanings[0] + a.error * b.value.middle(), leanings[1] + b.error * a.value.middle()];
    }
    if size.is_nan() || size > RANGE.end {
        return Interval::ANY;
    }
    let (total, error) = Interval::total(a.iter().zip(b).map(|(a, b)| a.value.times(b.value)));
    let likely = SPREAD * squares.sqrt() + leanings[0].abs() + leanings[1].abs() + 4.0 * F16_ERROR * total.size();
    total.widened(error + likely.min(worst) + RANGE.start)
}

pub fn asks_for_f32(matmul: Tensor) -> bool {
    [0, 3].iter().any(|&word| matmul.param(word).to_bits() == ggml::PRECISION_F32)
}

/// Of the weights and of the input.
fn roundings(node: Tensor, judged: Judged) -> [Rounding; 2] {
    let weights = node.source(0);
    let is_exact = asks_for_f32(node) && judged == Judged::Device;
    let is_computed = weights.root().0.op() != "NONE";
    match weights.ty() {
        _ if is_exact && weights.ty().is_quantised() => [Rounding::BLOCKS_AS_F32, Rounding::NONE],
        _ if is_exact => [Rounding::NONE; 2],
        Type::F32 if is_computed => [Rounding::HALVES; 2],
        ty if ty.is_quantised() => [Rounding::BLOCKS_AS_HALVES, Rounding::against(ty, judged)],
        ty => [Rounding::NONE, Rounding::against(ty, judged)],
    }
}

/// MUL_MAT, or with `ids` MUL_MAT_ID.
pub fn matmul(node: Tensor, weights: &Array, x: &Array, ids: Option<Array>, judged: Judged) -> Vec<Interval> {
    let [weight_rounding, input_rounding] = roundings(node, judged);
    let (rows, [_, count, planes, batches]) = (weight_rounding.of_rows(weights), weights.ne);
    let result_row = |at @ [i1, i2, i3]: [usize; 3]| {
        let repeated = || Some(i2 / (x.ne[2] / planes) + i3 / (x.ne[3] / batches) * planes);
        let matrix = ids.as_ref().map_or_else(repeated, |ids| ids.index(i1, [i2, 0, 0]));
        let input = input_rounding.of_row(x.row(at));
        let with = |matrix| rows[matrix * count..][..count].iter().map(|row| dot(row, &input)).collect();
        matrix.map_or_else(|| vec![Interval::ANY; count], with)
    };
    rows_of(node.ne()).flat_map(result_row).collect()
}

/// Of keys or values.
fn cache_rounding(cache: Tensor, numbers: &Array) -> Rounding {
    // Unless all are tiny, they are not scaled on their way to f16: see docs/numerics.md.
    const UNSCALED_FROM: f64 = 1.0 / (1 << 15) as f64;
    let is_unscaled = || numbers.rows().flatten().any(|number| number.size() >= UNSCALED_FROM);
    match cache.ty() {
        Type::F32 | Type::BF16 if is_unscaled() => Rounding { absolute: 1.0 / (1 << 25) as f64, ..Rounding::HALVES },
        ty if ty.is_quantised() => Rounding::BLOCKS_AS_HALVES,
        _ => Rounding::HALVES,
    }
}

/// FLASH_ATTN_EXT of one batch. Nothing about a masked key enters a row's intervals.
pub fn attention(node: Tensor, [q, k, v, mask]: [&Array; 4], judged: Judged) -> Vec<Interval> {
    let query_rounding = match judged {
        Judged::Device => Rounding::HALVES,
        Judged::Cpu => Rounding::against(node.source(1).ty(), judged),
    };
    let (keys, values) = (cache_rounding(node.source(1), k).of_rows(k), cache_rounding(node.source(2), v).of_rows(v));
    let ([len, count, ..], scale) = (v.ne, Interval::from(node.param(0)));
    let result_row = |[head, token, _]: [usize; 3]| -> Vec<Interval> {
        let (first, mask) = (head / (q.ne[2] / k.ne[2]) * count, mask.row([token, 0, 0]));
        let seen: Vec<_> = (0..count).filter(|&key| masked(0.0.into(), mask[key]).is_some()).collect();
        let is_nan = |rows: &[Vec<Factor>], at: usize| seen.iter().any(|key| rows[first + key][at].value.is_nan());
        if (0..k.ne[0]).any(|at| is_nan(&keys, at)) {
            return vec![Interval::NOT_FINITE; len];
        }
        let query = query_rounding.of_row(q.row([token, head, 0]));
        let scores: Vec<_> =
            seen.iter().map(|&key| masked(dot(&keys[first + key], &query) * scale, mask[key])).collect();
        // The errors of the shares come from the keys, so they too are independent of the values.
        let share = |share: Factor| Factor {
            value: Interval::exact(share.value.middle()),
            error: 2.0 * share.error + share.value.radius(),
        };
        let shares: Vec<_> = Rounding::HALVES.of_row(&soft_max(&scores)).into_iter().map(share).collect();
        let mixed = |at: usize| dot(&shares, &seen.iter().map(|key| values[first + key][at]).collect::<Vec<_>>());
        (0..len).map(|at| if is_nan(&values, at) { Interval::NOT_FINITE } else { mixed(at) }).collect()
    };
    rows_of(node.ne()).flat_map(result_row).collect()
}
