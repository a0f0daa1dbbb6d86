//! What each op means, on intervals. Moves are exact, and element-wise ops are right to a few ulps.

use super::array::{Array, rows_of};
use super::interval::{Interval, ULP};
use super::judge::Judged;
use super::matmuls;
use crate::harness::Tensor;

/// Where the functions that dip below zero turn.
const SILU_TURN: f64 = -1.278_464_542_761;
const GELU_TURN: f64 = -0.752_461_422;

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn unary(op: &str, x: Interval, judged: Judged) -> Interval {
    const ULPS: f64 = 8.0;
    const F16_ULP: f64 = 1.0 / 1024.0;
    let gelu = |x: f64| x * sigmoid((8.0 / std::f64::consts::PI).sqrt() * x * (1.0 + 0.044715 * x * x));
    let softplus = |x: f64| x.max(0.0) + (-x.abs()).exp().ln_1p();
    match (op, judged) {
        ("NEG", _) => (-x).widened(0.0),
        ("SQRT", _) => x.root(),
        ("RELU" | "REGLU", _) => x.through(1.0, 0.0, |x| x.max(0.0)),
        ("TANH", _) => x.through(ULPS, 0.0, f64::tanh),
        ("SIGMOID", _) => x.through(ULPS, 0.0, sigmoid),
        ("SILU" | "SWIGLU", _) => x.through(ULPS, SILU_TURN, |x| x * sigmoid(x)),
        ("GELU" | "GEGLU", Judged::Device) => x.through(ULPS, GELU_TURN, gelu),
        ("GELU" | "GEGLU", Judged::Cpu) => x.through(F16_ULP / ULP, GELU_TURN, gelu).widened(ULPS * ULP),
        ("SOFTPLUS", Judged::Device) => x.through(ULPS, 0.0, softplus),
        ("SOFTPLUS", Judged::Cpu) => x.through(ULPS, 0.0, softplus).widened(ULP),
        _ => panic!("{op} has no meaning here"),
    }
}

fn each(row: &[Interval], function: impl Fn(Interval) -> Interval) -> Vec<Interval> {
    row.iter().copied().map(function).collect()
}

fn rms_norm(row: &[Interval], epsilon: f32) -> Vec<Interval> {
    let size = (Interval::mean(&each(row, Interval::squared)) + epsilon.into()).root();
    each(row, |x| x / size)
}

fn norm(row: &[Interval], epsilon: f32) -> Vec<Interval> {
    let mean = Interval::mean(row);
    let centred = each(row, |x| x - mean);
    // The CPU backend adds these squares up in f32.
    let overflows = !Interval::sum(&each(&centred, Interval::squared)).is_finite();
    if overflows { vec![Interval::ANY; row.len()] } else { rms_norm(&centred, epsilon) }
}

/// A score of None is masked.
pub fn soft_max(scores: &[Option<Interval>]) -> Vec<Interval> {
    if !scores.iter().flatten().all(|score| score.is_finite()) {
        return vec![Interval::ANY; scores.len()];
    }
    let top = scores.iter().flatten().fold(f64::MIN, |top, score| top.max(score.low));
    let power = |score: Interval| (score - Interval::exact(top)).through(4.0, 0.0, f64::exp);
    let powers: Vec<_> = scores.iter().map(|score| score.map_or(Interval::exact(0.0), power)).collect();
    let total = Interval::sum(&powers);
    each(&powers, |power| {
        let share = power / total;
        Interval { low: share.low.max(0.0), high: share.high.min(1.0 + 4.0 * ULP) }
    })
}

/// A score with its mask added, or None if that hides it.
pub fn masked(score: Interval, mask: Interval) -> Option<Interval> {
    (mask.high > f64::NEG_INFINITY).then(|| score + mask)
}

/// The indexes from the largest value down. A place is open if its value may change places with another.
fn descending(row: &[Interval]) -> Vec<Interval> {
    let mut order: Vec<_> = (0..row.len()).collect();
    order.sort_by(|&a, &b| row[b].low.total_cmp(&row[a].low));
    let is_apart = |a: usize, b: usize| a == b || row[a].low > row[b].high || row[a].high < row[b].low;
    let any = Interval { low: 0.0, high: (row.len() - 1) as f64 };
    let place = |&a: &usize| if (0..row.len()).all(|b| is_apart(a, b)) { Interval::exact(a as f64) } else { any };
    order.iter().map(place).collect()
}

/// Modes 0 and 2, over whole heads.
fn rope(node: Tensor, head: &[Interval], position: f64) -> Vec<Interval> {
    const ANGLE_ULPS: f64 = 32.0;
    const SINE_ERROR: f64 = 1.0 / 65536.0;
    let (pairs, is_split, base) = (head.len() / 2, node.param(2).to_bits() == 2, f64::from(node.param(5)));
    let mut turned = head.to_vec();
    for pair in 0..pairs {
        let angle = position * base.powf(-(pair as f64) / pairs as f64);
        let error = SINE_ERROR + ANGLE_ULPS * ULP * angle;
        let [cos, sin] = [angle.cos(), angle.sin()].map(|value| Interval::exact(value).widened(error));
        let (a, b) = if is_split { (pair, pair + pairs) } else { (2 * pair, 2 * pair + 1) };
        (turned[a], turned[b]) = (head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos);
    }
    turned
}

/// The elements that the node writes, in order.
pub fn result_of(node: Tensor, read: &impl Fn(Tensor) -> Array, judged: Judged) -> Vec<Interval> {
    let source = |slot| Some(node.source(slot)).filter(|&source| source != Tensor::NONE).map(read);
    let (op, ne, a) = (node.op(), node.ne(), read(node.source(0)));
    let (needed, first) = (|slot| read(node.source(slot)), node.param(0));
    let by_row = |row: &dyn Fn([usize; 3]) -> Vec<Interval>| rows_of(ne).flat_map(row).collect();
    let binary = |function: fn(Interval, Interval) -> Interval| {
        a.values.iter().zip(needed(1).repeated_to(ne)).map(|(&a, b)| function(a, b)).collect()
    };
    let unknown = || vec![Interval::ANY; ne[0]];
    match op.as_str() {
        "CONT" | "CPY" | "SET_ROWS" => a.values,
        "REPEAT" => a.repeated_to(ne),
        "CONCAT" => {
            let (b, dims) = (needed(1), ..=first.to_bits() as usize);
            let [a, b] = [&a, &b].map(|part| part.values.chunks(part.ne[dims].iter().product()));
            a.zip(b).flat_map(|(a, b)| [a, b].concat()).collect()
        }
        "GET_ROWS" => {
            let rows = needed(1);
            by_row(&|[i1, i2, i3]| rows.index(i1, [i2, i3, 0]).map_or_else(unknown, |row| a.row([row, i2, i3]).into()))
        }
        "ADD" => binary(|a, b| a + b),
        "SUB" => binary(|a, b| a - b),
        "MUL" => binary(|a, b| a * b),
        "DIV" => binary(|a, b| a / b),
        "ADD_ID" => {
            let (biases, ids) = (needed(1), needed(2));
            by_row(&|at| {
                let add = |id| a.row(at).iter().zip(biases.row([id, 0, 0])).map(|(&a, &b)| a + b).collect();
                ids.index(at[0], [at[1], 0, 0]).map_or_else(unknown, add)
            })
        }
        "SCALE" => each(&a.values, |x| x * first.into()),
        "CLAMP" => each(&a.values, |x| x.through(1.0, 0.0, |x| x.clamp(first.into(), node.param(1).into()))),
        "REGLU" | "GEGLU" | "SWIGLU" => {
            let up = source(1);
            by_row(&|at| {
                let (gate, up) = up.as_ref().map_or_else(|| a.row(at).split_at(ne[0]), |up| (a.row(at), up.row(at)));
                let gated = |(&gate, &up): (_, &Interval)| {
                    // A shut REGLU gives zero whatever it gates.
                    if up.is_finite() { unary(&op, gate, judged) * up } else { Interval::ANY }
                };
                gate.iter().zip(up).map(gated).collect()
            })
        }
        "SUM_ROWS" => a.rows().map(Interval::sum).collect(),
        "MEAN" => a.rows().map(Interval::mean).collect(),
        "RMS_NORM" => by_row(&|at| rms_norm(a.row(at), first)),
        "NORM" => by_row(&|at| norm(a.row(at), first)),
        "GROUP_NORM" => {
            let len = ne[0] * ne[1] * ne[2] / first.to_bits() as usize;
            a.values.chunks(len).flat_map(|group| norm(group, node.param(1))).collect()
        }
        "L2_NORM" => by_row(&|at| {
            let squares = Interval::sum(&each(a.row(at), Interval::squared));
            let size = squares.root().through(1.0, 0.0, |size| size.max(first.into()));
            each(a.row(at), |x| x / size)
        }),
        "SOFT_MAX" => {
            let mask = source(1).map_or_else(|| vec![0.0.into(); a.values.len()], |mask| mask.repeated_to(ne));
            // This op adds its mask, so a hidden score that is not finite spoils its row.
            let score =
                |(&x, mask): (&Interval, _)| if x.is_finite() { masked(x * first.into(), mask) } else { Some(x) };
            a.values.iter().zip(mask).map(score).collect::<Vec<_>>().chunks(ne[0]).flat_map(soft_max).collect()
        }
        "ARGSORT" => a.rows().flat_map(descending).collect(),
        "ROPE" => {
            let positions = needed(1).values;
            by_row(&|at| rope(node, a.row(at), positions[at[1]].low))
        }
        "SSM_CONV" => {
            let kernel = needed(1);
            by_row(&|[token, sequence, _]| {
                let channel = |channel| {
                    let taps = a.row([channel, sequence, 0])[token..].iter().zip(kernel.row([channel, 0, 0]));
                    Interval::sum(&taps.map(|(&x, &weight)| x * weight).collect::<Vec<_>>())
                };
                (0..ne[0]).map(channel).collect()
            })
        }
        "MUL_MAT" | "MUL_MAT_ID" => matmuls::matmul(node, &a, &needed(1), source(2), judged),
        "FLASH_ATTN_EXT" => matmuls::attention(node, [&a, &needed(1), &needed(2), &needed(3)], judged),
        op => each(&a.values, |x| unary(op, x, judged)),
    }
}
