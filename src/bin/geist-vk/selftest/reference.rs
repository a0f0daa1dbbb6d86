//! What the ops compute, in the plainest way, on the host. Every value is an f32, whatever its type.

use std::collections::HashMap;

use geist_vk::graph::Node;
use geist_vk::op::Op::*;
use geist_vk::tensor::{Region, Tensor};

use super::index;
use crate::Result;

/// A tensor's values without gaps.
struct Array {
    ne: [usize; 4],
    values: Vec<f32>,
}

type Place = [usize; 3];

fn places([_, rows, planes, volumes]: [usize; 4]) -> impl Iterator<Item = Place> {
    (0..rows * planes * volumes).map(move |row| [row % rows, row / rows % planes, row / rows / planes])
}

impl Array {
    /// The array repeats along every dimension.
    fn row(&self, [i1, i2, i3]: Place) -> &[f32] {
        let [len, rows, planes, volumes] = self.ne;
        &self.values[((i3 % volumes * planes + i2 % planes) * rows + i1 % rows) * len..][..len]
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "indexes are small whole numbers")]
    fn index(&self, i0: usize, i1: usize) -> usize {
        self.row([i1, 0, 0])[i0] as usize
    }

    /// Zero outside the plane.
    fn pixel(&self, [x, y]: [usize; 2], padding: usize, plane: usize) -> f32 {
        let inside = |at: usize, len| at.checked_sub(padding).filter(|&at| at < len);
        inside(x, self.ne[0]).zip(inside(y, self.ne[1])).map_or(0.0, |(x, y)| self.row([y, plane, 0])[x])
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    // Sums that do not wait for each other let the compiler use vectors.
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<8>(), b.as_chunks::<8>(), [0.0; 8]);
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

fn soft_max(scores: Vec<f32>) -> Vec<f32> {
    let top = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f32 = scores.iter().map(|score| (score - top).exp()).sum();
    scores.iter().map(|score| (score - top).exp() / total).collect()
}

/// What standardises one of `values`.
fn standardiser(values: &[f32], centres: bool, epsilon: f32) -> impl Fn(f32) -> f32 {
    let mean = if centres { values.iter().sum::<f32>() / values.len() as f32 } else { 0.0 };
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / values.len() as f32;
    move |value| (value - mean) / (variance + epsilon).sqrt()
}

fn descending(row: &[f32]) -> Vec<f32> {
    let mut order: Vec<_> = (0..row.len()).collect();
    order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
    order.into_iter().map(|at| at as f32).collect()
}

/// The results of all tokens, and then the state. The checks have one sequence, and one gate for each head.
fn gated_delta_net([q, k, v, gate, beta, state]: &[Array; 6]) -> Vec<f32> {
    let (size, mut state, mut results) = (v.ne[0], state.values.clone(), Vec::new());
    for at @ [head, ..] in places(v.ne) {
        for (column, value) in state[head * size * size..].chunks_mut(size).zip(v.row(at)) {
            column.iter_mut().for_each(|cell| *cell *= gate.row(at)[0].exp());
            let change = (value - dot(column, k.row(at))) * beta.row(at)[0];
            column.iter_mut().zip(k.row(at)).for_each(|(cell, key)| *cell += key * change);
            results.push(dot(column, q.row(at)) / (size as f32).sqrt());
        }
    }
    [results, state].concat()
}

/// One row of a node's result, with the options that the checks use.
fn row(node: &Node, sources: &[Array], at @ [i1, i2, i3]: Place) -> Result<Vec<f32>> {
    let (a, b, last) = (&sources[0], &sources[1.min(sources.len() - 1)], &sources[sources.len() - 1]);
    let (ne, word) = (node.dst.ne.map(index), |nth: usize| node.params[nth] as usize);
    let each = |value: &dyn Fn(usize) -> f32| (0..ne[0]).map(value).collect();
    let map = |change: &dyn Fn(f32) -> f32| each(&|i| change(a.row(at)[i % a.ne[0]]));
    let zip = |join: &dyn Fn(f32, f32) -> f32| each(&|i| join(a.row(at)[i], b.row(at)[i % b.ne[0]]));
    Ok(match node.op {
        Cpy | Cont | Repeat => map(&|x| x),
        Scale => map(&|x| x * node.float(0) + node.float(1)),
        Clamp => map(&|x| x.clamp(node.float(0), node.float(1))),
        Sigmoid => map(&sigmoid),
        Silu => map(&|x| x * sigmoid(x)),
        Gelu => map(&|x| x * sigmoid((8.0 / std::f32::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3)))),
        Add => zip(&|x, y| x + y),
        Mul => zip(&|x, y| x * y),
        Div => zip(&|x, y| x / y),
        Swiglu => zip(&|gate, up| gate * sigmoid(gate) * up),
        SiluBack => zip(&|gradient, x| gradient * sigmoid(x) * (1.0 + x * (1.0 - sigmoid(x)))),
        AddId => each(&|i| a.row(at)[i] + b.row([last.index(i1, i2), 0, 0])[i]),
        Norm | RmsNorm => map(&standardiser(a.row(at), node.op == Norm, node.float(0))),
        GroupNorm => {
            let planes = ne[2] / word(0);
            let group = a.values.chunks(ne[0] * ne[1] * planes).nth(i2 / planes).unwrap_or_default();
            map(&standardiser(group, true, node.float(1)))
        }
        SoftMax if sources.len() == 1 => soft_max(map(&|x| x * node.float(0))),
        SoftMax => soft_max(zip(&|x, mask| x * node.float(0) + mask)),
        SumRows => vec![a.row(at).iter().sum()],
        Cumsum => each(&|i| a.row(at)[..=i].iter().sum()),
        Argsort => descending(a.row(at)),
        Argmax => each(&|i| descending(a.row([i, 0, 0]))[0]),
        Concat => [a.row(at), b.row(at)].concat(),
        GetRows => a.row([b.index(i1, i2), i2, i3]).to_vec(),
        MulMat => each(&|i| dot(a.row([i, i2 / (ne[2] / a.ne[2]), i3]), b.row(at))),
        MulMatId => each(&|i| dot(a.row([i, last.index(i1, i2), 0]), b.row(at))),
        Rope => each(&|i| {
            let (x, half, is_neox) = (a.row(at), ne[0] / 2, word(2) == 2);
            let (pair, first, step) = if is_neox { (i % half, i % half, half) } else { (i / 2, i / 2 * 2, 1) };
            let (sin, cos) = (b.values[i2] * node.float(5).powf(-(pair as f32) / half as f32)).sin_cos();
            if i == first { x[i] * cos - x[i + step] * sin } else { x[first] * sin + x[i] * cos }
        }),
        FlashAttnExt => {
            let (query, mask, head) = (a.row([i2, i1, 0]), last.row([i2, 0, 0]), i1 / (ne[1] / b.ne[2]));
            let score = |key| dot(query, b.row([key, head, 0])) * node.float(0) + mask[key];
            let shares = soft_max((0..b.ne[1]).map(score).collect());
            each(&|i| shares.iter().enumerate().map(|(key, share)| share * sources[2].row([key, head, 0])[i]).sum())
        }
        LightningIndexer => each(&|key| {
            let score = |(head, weight): (usize, &f32)| weight * dot(a.row([head, i1, 0]), b.row([0, key, 0])).max(0.0);
            last.row(at)[key] + sources[2].row(at).iter().enumerate().map(score).sum::<f32>()
        }),
        Dsv4HcPre => {
            each(&|i| b.row(at).iter().zip(0..).map(|(weight, stream)| weight * a.row([stream, i1, 0])[i]).sum())
        }
        SsmConv => each(&|i| dot(&a.row([i, i2, 0])[i1..][..b.ne[0]], b.row([i, 0, 0]))),
        // Windows move one pixel at a time, over an image that has the same padding all round.
        Conv2d => each(&|x| {
            let terms =
                places(a.ne).skip(i2 * a.ne[1] * a.ne[2]).take(a.ne[1] * a.ne[2]).flat_map(|at @ [y, plane, _]| {
                    a.row(at).iter().zip(x..).map(move |(weight, x)| weight * b.pixel([x, i1 + y], word(2), plane))
                });
            terms.sum()
        }),
        Im2col => each(&|i| b.pixel([i1 + i % a.ne[0], i2 + i / a.ne[0] % a.ne[1]], word(2), i / a.ne[0] / a.ne[1])),
        Pad => each(&|x| a.pixel([x, i1], word(0), i2)),
        Upscale => each(&|x| a.pixel([x * a.ne[0] / ne[0], i1 * a.ne[1] / ne[1]], 0, i2)),
        op => return Err(format!("the host has no answer for {op}").into()),
    })
}

/// The values in each buffer.
#[derive(Default)]
pub struct Memory(pub HashMap<Region, Vec<f32>>);

/// Where the elements of a row are among its buffer's values.
fn positions(tensor: &Tensor, at: Place) -> impl Iterator<Item = usize> {
    let (size, len, nb) = (index(tensor.ty.block_bytes()), index(tensor.ty.block_len()), tensor.nb.map(index));
    let start = index(tensor.offset) + at[0] * nb[1] + at[1] * nb[2] + at[2] * nb[3];
    (0..index(tensor.ne[0])).map(move |i| (start + i / len * nb[0]) / size * len + i % len)
}

impl Memory {
    fn load(&self, tensor: &Tensor) -> Array {
        let (ne, values) = (tensor.ne.map(index), &self.0[&tensor.region]);
        Array { ne, values: places(ne).flat_map(|at| positions(tensor, at)).map(|at| values[at]).collect() }
    }

    /// Every result but that of SET_ROWS is a whole buffer.
    pub fn compute(&mut self, node: &Node) -> Result<()> {
        let sources: Vec<_> = node.inputs().map(|tensor| self.load(tensor)).collect();
        let values = self.0.entry(node.dst.region).or_default();
        match node.op {
            SetRows => {
                for at in places(sources[0].ne) {
                    let target = positions(&node.dst, [sources[1].index(at[0], 0), 0, 0]);
                    target.zip(sources[0].row(at)).for_each(|(position, &value)| values[position] = value);
                }
            }
            GatedDeltaNet => *values = gated_delta_net(sources[..].try_into()?),
            _ => {
                let rows = places(node.dst.ne.map(index)).map(|at| row(node, &sources, at));
                *values = rows.collect::<Result<Vec<_>>>()?.concat();
            }
        }
        Ok(())
    }
}
