//! A small graph that knows its own answer: each node is worked out on the host too, when that is first asked for.

use std::cell::LazyCell;
use std::rc::Rc;

use half::{bf16, f16};

use crate::graph::Node;
use crate::op::Op;
use crate::plan::dataflow;
use crate::quant::Type;
use crate::tensor::{DIMS, REGION_ALIGNMENT, Region, Tensor};

/// Of the largest answer. Tuned kernels round their inputs to 8 bits at the coarsest.
const TOLERANCE: f32 = 0.03;
const EPSILON: f32 = 1e-5;
/// Inputs are whole multiples of a step, which each type holds exactly. That of blocks is subnormal in f16, as their
/// scales often are.
const STEP: f32 = 1.0 / 64.0;
const BLOCK_STEP: f32 = 1.0 / 1_048_576.0;

type Numbers = LazyCell<Vec<f32>, Box<dyn FnOnce() -> Vec<f32>>>;

/// A packed tensor, and what it should hold.
#[derive(Clone)]
pub struct Value {
    pub tensor: Tensor,
    numbers: Rc<Numbers>,
}

impl Value {
    fn new(tensor: Tensor, numbers: impl FnOnce() -> Vec<f32> + 'static) -> Self {
        Self { tensor, numbers: Rc::new(LazyCell::new(Box::new(numbers))) }
    }

    fn shape(&self) -> [usize; DIMS] {
        self.tensor.ne.map(|len| usize::try_from(len).unwrap_or(usize::MAX))
    }

    fn rows(&self) -> impl Iterator<Item = &[f32]> {
        self.numbers.chunks(self.shape()[0])
    }

    fn reshaped(&self, ne: [usize; DIMS]) -> Self {
        Self { tensor: self.tensor.reshaped(ne.map(|len| len as u64)), numbers: Rc::clone(&self.numbers) }
    }

    #[expect(clippy::cast_possible_truncation, reason = "the inputs of these types are small whole numbers")]
    pub fn bytes(&self) -> Vec<u8> {
        let numbers = self.numbers.iter();
        match self.tensor.ty {
            Type::F16 => numbers.flat_map(|&number| f16::from_f32(number).to_le_bytes()).collect(),
            Type::BF16 => numbers.flat_map(|&number| bf16::from_f32(number).to_le_bytes()).collect(),
            Type::I32 => numbers.flat_map(|&number| (number as i32).to_le_bytes()).collect(),
            Type::Q8_0 => {
                let steps: Vec<_> = numbers.map(|number| ((number / BLOCK_STEP) as i8).cast_unsigned()).collect();
                steps.chunks(32).flat_map(|block| [&f16::from_f32(BLOCK_STEP).to_le_bytes(), block].concat()).collect()
            }
            _ => numbers.flat_map(|number| number.to_le_bytes()).collect(),
        }
    }

    pub fn is_matched_by(&self, result: &[u8]) -> bool {
        let limit = TOLERANCE * self.numbers.iter().fold(0.0, |peak: f32, number| peak.max(number.abs()));
        let found = result.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word));
        found.zip(self.numbers.iter()).all(|(found, wanted)| (found - wanted).abs() <= limit)
    }
}

fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn soft_max(scores: impl Iterator<Item = f32>) -> Vec<f32> {
    let weights: Vec<_> = scores.map(f32::exp).collect();
    let total: f32 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

/// Inputs and the answer lie in `Region::Nowhere` until the case is placed. Other results are temporary, so they fuse.
#[derive(Default)]
pub struct Case {
    pub nodes: Vec<Node>,
    pub inputs: Vec<Value>,
    pub bytes: u64,
}

impl Case {
    fn room(&mut self, ty: Type, ne: [usize; DIMS]) -> Tensor {
        let tensor = Tensor { offset: self.bytes, ..Tensor::packed(ty, ne.map(|len| len as u64), Region::Nowhere) };
        self.bytes += tensor.bytes().next_multiple_of(REGION_ALIGNMENT);
        tensor
    }

    fn given(&mut self, ty: Type, ne: [usize; DIMS], nth: impl Fn(usize) -> f32 + 'static) -> Value {
        let value = Value::new(self.room(ty, ne), move || (0..ne.iter().product()).map(nth).collect());
        self.inputs.push(value.clone());
        value
    }

    /// Element `index` of the next input, with no short period.
    fn noise(&self, ty: Type) -> impl Fn(usize) -> f32 + use<> {
        let (source, step) = (self.inputs.len() + 1, if ty.is_quantised() { BLOCK_STEP } else { STEP });
        move |index| {
            let mixed = (index + 1).wrapping_mul(index + 7919 * source).wrapping_mul(0x9E37_79B1);
            f32::from(mixed.to_le_bytes()[3].cast_signed() / 2) * step
        }
    }

    pub fn input(&mut self, ty: Type, [len, rows]: [usize; 2]) -> Value {
        self.given(ty, [len, rows, 1, 1], self.noise(ty))
    }

    fn push(&mut self, op: Op, params: &[u32], sources: &[&Value], dst: Tensor) {
        let sources: Vec<_> = sources.iter().map(|source| source.tensor).collect();
        let mut node = Node::new(op, &sources, dst);
        node.params[..params.len()].copy_from_slice(params);
        self.nodes.push(node);
    }

    fn node<const N: usize>(
        &mut self,
        (op, params): (Op, &[u32]),
        sources: [&Value; N],
        ne: [usize; DIMS],
        numbers: impl FnOnce([Value; N]) -> Vec<f32> + 'static,
    ) -> Value {
        let dst = Tensor::packed(Type::F32, ne.map(|len| len as u64), Region::Temporary(self.nodes.len()));
        self.push(op, params, &sources, dst);
        let sources = sources.map(Value::clone);
        Value::new(dst, move || numbers(sources))
    }

    /// Ends the graph: `last` is the result of its last node.
    pub fn finish(mut self, last: &Value) -> (Self, Value) {
        let answer = Value { tensor: self.room(Type::F32, last.shape()), numbers: Rc::clone(&last.numbers) };
        self.nodes.iter_mut().rev().take(1).for_each(|node| node.dst = answer.tensor);
        dataflow::link(&mut self.nodes);
        (self, answer)
    }

    /// MUL or ADD of a new row.
    fn with_row(&mut self, op: Op, x: &Value) -> Value {
        let row = self.input(Type::F32, [x.shape()[0], 1]);
        self.node((op, &[]), [x, &row], x.shape(), move |[x, row]| {
            let pairs = x.numbers.iter().zip(row.numbers.iter().cycle());
            pairs.map(|(x, row)| if op == Op::Mul { x * row } else { x + row }).collect()
        })
    }

    /// RMS_NORM and MUL; or NORM, MUL and ADD.
    pub fn norm(&mut self, op: Op, x: &Value) -> Value {
        let normal = self.node((op, &[EPSILON.to_bits()]), [x], x.shape(), move |[x]| {
            let normalised = |row: &[f32]| {
                let mean = if op == Op::Norm { row.iter().sum::<f32>() / row.len() as f32 } else { 0.0 };
                let centred: Vec<_> = row.iter().map(|number| number - mean).collect();
                let size = (dot(&centred, &centred) / row.len() as f32 + EPSILON).sqrt();
                centred.into_iter().map(move |number| number / size)
            };
            x.rows().flat_map(normalised).collect()
        });
        let scaled = self.with_row(Op::Mul, &normal);
        if op == Op::Norm { self.with_row(Op::Add, &scaled) } else { scaled }
    }

    /// Each token sees its own two thirds of the keys, and none sees those that [`Self::cache`] spoils.
    fn mask(&mut self, keys: usize, tokens: usize) -> Value {
        let is_hidden = move |key, token| is_spoilt(key) || (key + token) % 3 == 2;
        let bias = move |at| if is_hidden(at % keys, at / keys) { f32::NEG_INFINITY } else { 0.0 };
        self.given(Type::F16, [keys, tokens, 1, 1], bias)
    }

    pub fn masked_soft_max(&mut self, x: &Value) -> Value {
        let mask = self.mask(x.shape()[0], 1);
        self.node((Op::SoftMax, &[1f32.to_bits()]), [x, &mask], x.shape(), |[x, mask]| {
            soft_max(x.numbers.iter().zip(mask.numbers.iter()).map(|(score, bias)| score + bias))
        })
    }

    pub fn matmul(&mut self, ty: Type, rows: usize, x: &Value) -> Value {
        let [len, columns, ..] = x.shape();
        let weights = self.input(ty, [len, rows]);
        self.node((Op::MulMat, &[]), [&weights, x], [rows, columns, 1, 1], |[weights, x]| {
            x.rows().flat_map(|column| weights.rows().map(|row| dot(row, column))).collect()
        })
    }

    /// The image is a line of pixels in each plane, and each kernel is one pixel.
    pub fn convolution(&mut self, [pixels, planes, kernels]: [usize; 3]) -> Value {
        let weights = self.input(Type::F16, [planes, kernels]).reshaped([1, 1, planes, kernels]);
        let image = self.input(Type::F32, [pixels, planes]).reshaped([pixels, 1, planes, 1]);
        self.node((Op::Conv2d, &[1, 1, 0, 0, 1, 1]), [&weights, &image], [pixels, 1, kernels, 1], move |[w, image]| {
            let term = |at: usize, plane| {
                w.numbers[at / pixels * planes + plane] * image.numbers[plane * pixels + at % pixels]
            };
            (0..pixels * kernels).map(|at| (0..planes).map(|plane| term(at, plane)).sum()).collect()
        })
    }

    /// Keys or values, with NaN in some that are masked.
    pub fn cache(&mut self, [head, keys]: [usize; 2]) -> Value {
        let noise = self.noise(Type::F16);
        self.given(Type::F16, [head, keys, 1, 1], move |at| if is_spoilt(at / head) { f32::NAN } else { noise(at) })
    }

    /// ROPE of one token's query and key at position 1.
    pub fn rotated(&mut self, heads: [Value; 2]) -> [Value; 2] {
        let position = self.given(Type::I32, [1; DIMS], |_| 1.0);
        heads.map(|head| self.rope(&head, &position))
    }

    fn rope(&mut self, x: &Value, position: &Value) -> Value {
        const BASE: f32 = 100.0;
        let len = x.shape()[0];
        let params = [[0, u32::try_from(len).unwrap_or(0), 0, 0, 0], [BASE, 1.0, 0.0, 1.0, 1.0].map(f32::to_bits)];
        self.node((Op::Rope, params.as_flattened()), [x, position], x.shape(), move |[x, _]| {
            let turned = |(nth, &[x, y]): (usize, &[f32; 2])| {
                let (sin, cos) = BASE.powf(-2.0 * nth as f32 / len as f32).sin_cos();
                [x * cos - y * sin, x * sin + y * cos]
            };
            x.numbers.as_chunks().0.iter().enumerate().flat_map(turned).collect()
        })
    }

    /// The cache, with `row` in place of its first.
    pub fn appended(&mut self, cache: &Value, row: &Value) -> Value {
        let place = self.given(Type::I32, [1; DIMS], |_| 0.0);
        self.push(Op::SetRows, &[], &[row, &place], cache.tensor);
        let (old, row) = (cache.clone(), row.clone());
        Value::new(cache.tensor, move || [&row.numbers[..], &old.numbers[row.numbers.len()..]].concat())
    }

    /// With one head.
    pub fn attention(&mut self, q: &Value, k: &Value, v: &Value) -> Value {
        const SCALE: f32 = 0.5;
        let [head, tokens, ..] = q.shape();
        let mask = self.mask(k.shape()[1], tokens);
        self.node(
            (Op::FlashAttnExt, &[SCALE.to_bits()]),
            [q, k, v, &mask],
            [head, 1, tokens, 1],
            move |[q, k, v, mask]| {
                let attend = |(query, biases): (&[f32], &[f32])| {
                    let seen =
                        || k.rows().zip(v.rows()).zip(biases).filter(|(_, bias)| bias.is_finite()).map(|key| key.0);
                    let weights = soft_max(seen().map(|(key, _)| SCALE * dot(query, key)));
                    let mean =
                        |at: usize| seen().zip(&weights).map(|((_, value), weight)| value[at] * weight).sum::<f32>();
                    (0..head).map(mean).collect::<Vec<_>>()
                };
                q.rows().zip(mask.rows()).flat_map(attend).collect()
            },
        )
    }
}

fn is_spoilt(key: usize) -> bool {
    key % 16 == 7
}
