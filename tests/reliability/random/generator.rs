//! Builds a random graph in which every value stays near 1 in size, so that one tolerance fits all of them.

use crate::harness::{Graph, Tensor, Type, ggml, int};
use crate::model::{self, Layer};

/// For graphs that are f32 throughout.
const EXACT: f32 = 1e-4;
/// Large, so that a norm does not blow up the rounding errors of a row that is nearly zero.
const EPSILON: f32 = 0.25;
/// A value that may be larger than this is scaled down.
const MAX_SIZE: f32 = 4.0;

/// What may change between runs, and how far the results may be from the CPU's.
#[derive(Default)]
pub struct Edits {
    pub leaves: Vec<Tensor>,
    pub matrices: Vec<Tensor>,
    pub scales: Vec<Tensor>,
    pub tolerance: f32,
}

/// An f32 tensor without gaps inside its rows.
#[derive(Clone, Copy)]
struct Value {
    tensor: Tensor,
    /// The tensor that owns the memory.
    root: Tensor,
    size: f32,
    used: bool,
}

struct Generator<'a> {
    g: &'a Graph,
    values: Vec<Value>,
    edits: Edits,
}

impl Generator<'_> {
    fn keep(&mut self, tensor: Tensor, root: Tensor, size: f32) -> Value {
        self.values.push(Value { tensor, root, size, used: false });
        self.values[self.values.len() - 1]
    }

    fn result(&mut self, tensor: Tensor, size: f32) -> Value {
        if size <= MAX_SIZE {
            return self.keep(tensor, tensor, size);
        }
        let scaled = self.g.scale(tensor, size.recip());
        self.keep(scaled, scaled, 1.0)
    }

    /// A new leaf, at times as a view that starts some elements in.
    fn leaf(&mut self, ne: [usize; 4]) -> Value {
        let g = self.g;
        let skipped = g.pick(&[0, 0, 1, 3]);
        let root = g.check(if skipped == 0 { g.input(&ne) } else { g.input(&[ne.iter().product::<usize>() + 4]) });
        self.edits.leaves.push(root);
        self.keep(if skipped == 0 { root } else { g.packed_view(root, &ne, 4 * skipped) }, root, 1.0)
    }

    /// Any value that `fits`, more often a recent one.
    fn find(&mut self, fits: impl Fn(&Value) -> bool) -> Option<Value> {
        let found: Vec<_> = (0..self.values.len()).filter(|&index| fits(&self.values[index])).collect();
        let recent = found.last().copied()?;
        let value = &mut self.values[if self.g.one_in(2) { recent } else { self.g.pick(&found) }];
        value.used = true;
        Some(*value)
    }

    fn any(&mut self) -> Value {
        self.find(|_| true).unwrap()
    }

    fn packed(&self, value: Value) -> Tensor {
        if ggml::is_contiguous(value.tensor) { value.tensor } else { self.g.cont(value.tensor) }
    }

    fn cut(&self, from: Value, ne: [usize; 4]) -> Value {
        let start: [usize; 4] = std::array::from_fn(|dim| self.g.below(from.tensor.ne()[dim] - ne[dim] + 1));
        Value { tensor: self.g.part(from.tensor, &ne, &start), ..from }
    }

    /// A value of shape `ne` that shares no memory with `apart`: a part of an earlier one, or a leaf.
    fn shaped(&mut self, ne: [usize; 4], apart: Tensor) -> Value {
        let holds = |value: &Value| value.root != apart && (0..4).all(|dim| value.tensor.ne()[dim] >= ne[dim]);
        match if self.g.one_in(4) { None } else { self.find(holds) } {
            Some(value) if value.tensor.ne() == ne => value,
            Some(value) => self.cut(value, ne),
            None => self.leaf(ne),
        }
    }

    fn broadcast(&self, a: Value) -> [usize; 4] {
        let whole = self.g.one_in(2);
        a.tensor.ne().map(|len| if whole || self.g.one_in(2) { len } else { 1 })
    }

    fn view(&mut self, a: Value) {
        let (g, ne) = (self.g, a.tensor.ne());
        let tensor = match g.below(4) {
            0 => g.permute(a.tensor, 0, 2, 1, 3),
            1 if ggml::is_contiguous(a.tensor) => g.reshape(a.tensor, &[ne[0], ne[1] * ne[2], ne[3]]),
            _ => self.cut(a, ne.map(|len| if g.one_in(2) { len } else { 1 + g.below(len) })).tensor,
        };
        self.keep(tensor, a.root, a.size);
    }

    fn arithmetic(&mut self, a: Value) {
        let (g, x) = (self.g, a.tensor);
        let (tensor, size) = match g.below(12) {
            0..=4 => {
                let b = self.shaped(self.broadcast(a), Tensor::NONE);
                if g.one_in(2) { (g.add(x, b.tensor), a.size + b.size) } else { (g.mul(x, b.tensor), a.size * b.size) }
            }
            5 => {
                let scaled = g.scale(self.packed(a), 0.5);
                self.edits.scales.push(scaled);
                (scaled, a.size)
            }
            6 => (g.silu(x), a.size),
            7 => (g.sigmoid(x), 1.0),
            8 => (g.soft_max(self.packed(a)), 1.0),
            9 => (g.mean(x), a.size),
            _ => {
                let normed = if g.one_in(3) { g.norm(x, EPSILON) } else { g.rms_norm(x, EPSILON) };
                self.keep(normed, normed, 2.0);
                self.values.last_mut().unwrap().used = true;
                (g.mul(normed, self.leaf([x.ne()[0], 1, 1, 1]).tensor), 2.0)
            }
        };
        self.result(tensor, size);
    }

    fn movement(&mut self, a: Value) {
        let (g, x, ne) = (self.g, a.tensor, a.tensor.ne());
        let small = ne.iter().product::<usize>() < 4096;
        let tensor = match g.below(5) {
            0 => g.cont(g.transpose(x)),
            1 if small => {
                let b = self.shaped(ne, Tensor::NONE);
                self.result(g.concat(x, b.tensor, int(g.below(4))), a.size.max(b.size));
                return;
            }
            2 if small => g.repeat_4d(x, ne[0], ne[1] * 2, ne[2], ne[3]),
            3 => {
                let count = 1 + g.below(5);
                let rows: Vec<_> = (0..count * ne[2] * ne[3]).map(|_| g.below(ne[1])).collect();
                g.get_rows(x, g.indexes(Type::I32, &[count, ne[2], ne[3]], &rows))
            }
            _ => g.cont(x),
        };
        self.result(tensor, a.size);
    }

    /// Writes into memory that earlier values name too. Nothing grows, so their sizes stay true enough.
    fn overwrite(&mut self, a: Value) {
        let (g, x, ne) = (self.g, a.tensor, a.tensor.ne());
        let tensor = match g.below(7) {
            0 if ggml::is_contiguous(x) => g.scale_inplace(x, 0.75),
            1 => g.rms_norm_inplace(x, 1.0),
            2 => g.mul_inplace(x, g.tanh(self.shaped(self.broadcast(a), Tensor::NONE).tensor)),
            3 => g.tanh_inplace(g.add_inplace(x, self.shaped(self.broadcast(a), a.root).tensor)),
            4 | 5 => {
                let from = self.shaped(ne, a.root);
                g.cpy(if from.size > a.size { g.tanh(from.tensor) } else { from.tensor }, x)
            }
            _ => {
                let count = 1 + g.below(ne[1]);
                let rows = g.distinct(count, ne[1]);
                let from = g.tanh(self.shaped([ne[0], count, ne[2], ne[3]], Tensor::NONE).tensor);
                g.set_rows(x, from, g.indexes(Type::I64, &[count], &rows))
            }
        };
        self.keep(tensor, a.root, a.size);
    }

    fn weight_type(&self, len: usize) -> Type {
        let types = [Type::F32, Type::F16, Type::BF16, Type::Q8_0, Type::Q4_0, Type::Q4_K, Type::Q6_K];
        self.g.pick(&types[..[(256, 7), (32, 5), (1, 3)].iter().find(|row| len.is_multiple_of(row.0)).unwrap().1])
    }

    fn product(&mut self, a: Value) {
        let (g, len) = (self.g, a.tensor.ne()[0]);
        let tensor = if g.one_in(5) {
            g.cast(g.cast(a.tensor, Type::F16), Type::F32)
        } else {
            let rows = g.pick(&[1, 7, 32, 64, 96]);
            let all = g.weights(self.weight_type(len), &[len, rows + 2]);
            self.edits.matrices.push(all);
            g.mul_mat(g.packed_view(all, &[len, rows], g.pick(&[0, 0, all.nb()[0], all.nb()[1]])), a.tensor)
        };
        self.result(tensor, a.size);
    }

    fn layer(&mut self) {
        let g = self.g;
        let width = g.pick(&[64, 128, 256]);
        let x = self.leaf([width, g.pick(&[1, 1, 1, 2, 5, 17, 40]), 1, 1]);
        let layer = Layer {
            weights: self.weight_type(width),
            flash: !g.one_in(4),
            head_norm: g.one_in(2),
            bias: g.one_in(4),
            experts: g.one_in(4),
            rope_mode: g.pick(&[0, 2]),
            skipped_blocks: g.pick(&[0, 0, 0, 1]),
        };
        let mut steps = Vec::new();
        let result = layer.build(g, x.tensor, &mut steps);
        // Now and then a step is wanted later, which a fusion must notice.
        for step in steps.into_iter().filter(|&step| step != result && g.one_in(12)) {
            self.keep(step, step, 2.0);
        }
        self.keep(result, result, 2.0);
    }
}

pub fn generate(g: &Graph) -> Edits {
    let rounds = g.one_in(2);
    let tolerance = if rounds { model::TOLERANCE } else { EXACT };
    let mut generator = Generator { g, values: Vec::new(), edits: Edits { tolerance, ..Edits::default() } };
    if rounds && g.one_in(2) {
        generator.layer();
    } else {
        let len = g.pick(if rounds { &[32, 64, 96, 256] } else { &[3, 33, 64, 300] });
        generator.leaf([len, g.pick(&[1, 2, 9, 40]), g.pick(&[1, 1, 3]), g.pick(&[1, 1, 2])]);
    }
    for _ in 0..2 + g.below(16) {
        let a = generator.any();
        match g.below(12) {
            0..=1 => generator.view(a),
            2..=3 => generator.movement(a),
            4..=5 => generator.overwrite(a),
            6..=7 if rounds => generator.product(a),
            _ => generator.arithmetic(a),
        }
    }
    for value in generator.values.iter().filter(|value| !value.used || g.one_in(8)) {
        g.check(if ggml::is_contiguous(value.tensor) { value.tensor } else { g.cont(value.tensor) });
    }
    // So that there is always a node with memory of its own.
    g.check(g.cont(generator.any().tensor));
    generator.edits
}
