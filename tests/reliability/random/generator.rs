//! Builds a random graph. Its shape follows from the graph's own seed alone, and its numbers from the draws.

use super::draws::Draws;
use crate::harness::{Graph, Tensor, Type, ggml, int};

pub const EPSILON: f32 = 1e-5;

/// An f32 tensor without gaps inside its rows.
#[derive(Clone, Copy)]
pub struct Value {
    pub tensor: Tensor,
    /// Roughly its peak, by which the sizes of its partners are chosen.
    pub size: f32,
}

impl Value {
    pub fn new(tensor: Tensor, size: f32) -> Self {
        Self { tensor, size: size.clamp(1e-30, 1e30) }
    }

    fn root(self) -> Tensor {
        self.tensor.root().0
    }
}

pub struct Generator<'a> {
    pub g: &'a Graph,
    pub draws: &'a Draws,
    /// Of the layers that this graph has.
    pub width: usize,
    pub tokens: usize,
    /// What later nodes may read.
    values: Vec<Value>,
}

impl Generator<'_> {
    /// Now and then a step in the middle of a pattern is wanted later, which a fusion must notice.
    pub fn step(&mut self, tensor: Tensor, size: f32) -> Value {
        let value = Value::new(tensor, size);
        match self.g.below(32) {
            0 => self.values.push(value),
            1 => ggml::set_output(tensor),
            _ => {}
        }
        value
    }

    pub fn data(&self, ty: Type, ne: &[usize], size: f32) -> Tensor {
        self.g.leaf(ty, ne, self.draws.bytes(ty, ne, size))
    }

    /// A new leaf, at times as a view that starts some elements in.
    pub fn leaf(&self, ne: [usize; 4], size: f32) -> Value {
        let tensor = match self.g.pick(&[0, 0, 0, 0, 0, 0, 1, 3]) {
            0 => self.data(Type::F32, &ne, size),
            skipped => {
                let root = self.data(Type::F32, &[ne[0], ne[1] * ne[2] * ne[3] + skipped], size);
                self.g.packed_view(root, &ne, 4 * skipped)
            }
        };
        Value::new(tensor, size)
    }

    /// Any value that `fits`, more often the latest.
    fn find(&self, fits: impl Fn(&Value) -> bool) -> Option<Value> {
        let found: Vec<_> = self.values.iter().copied().filter(fits).collect();
        let latest = found.last().copied()?;
        Some(if self.g.one_in(2) { latest } else { self.g.pick(&found) })
    }

    pub fn packed(&self, value: Value) -> Tensor {
        if ggml::is_contiguous(value.tensor) { value.tensor } else { self.g.cont(value.tensor) }
    }

    fn cut(&self, from: Value, ne: [usize; 4]) -> Value {
        let start: [usize; 4] = std::array::from_fn(|dim| self.g.below(from.tensor.ne()[dim] - ne[dim] + 1));
        Value { tensor: self.g.part(from.tensor, &ne, &start), ..from }
    }

    /// A value of shape `ne` that shares no memory with `apart`: a part of an earlier one, or a leaf of this size.
    pub fn shaped(&self, ne: [usize; 4], apart: Tensor, size: f32) -> Value {
        let holds = |value: &Value| value.root() != apart && (0..4).all(|dim| value.tensor.ne()[dim] >= ne[dim]);
        match if self.g.one_in(2) { None } else { self.find(holds) } {
            Some(value) if value.tensor.ne() == ne => value,
            Some(value) => self.cut(value, ne),
            None => self.leaf(ne, size),
        }
    }

    /// A second operand that repeats to the shape of `a`.
    fn partner(&self, a: Value, apart: Tensor, size: f32) -> Value {
        let whole = self.g.one_in(2);
        self.shaped(a.tensor.ne().map(|len| if whole || self.g.one_in(2) { len } else { 1 }), apart, size)
    }

    /// The size of an f32 factor for `a`.
    pub fn factor_for(&self, a: Value) -> f32 {
        self.draws.factor_size(Type::F32, a.size, a.size.recip())
    }

    pub fn scaled(&mut self, a: Value) -> Value {
        let factor = self.factor_for(a) * 0.75;
        self.step(self.g.scale(self.packed(a), factor), a.size * factor)
    }

    pub fn element_wise(&mut self, a: Value) -> Value {
        let (g, x) = (self.g, a.tensor);
        let (tensor, size) = match g.below(16) {
            0..=3 => {
                let b = self.partner(a, Tensor::NONE, a.size);
                (if g.one_in(4) { g.sub(x, b.tensor) } else { g.add(x, b.tensor) }, a.size + b.size)
            }
            4..=6 => {
                let b = self.partner(a, Tensor::NONE, self.factor_for(a));
                (g.mul(x, b.tensor), a.size * b.size)
            }
            7 => {
                let b = self.leaf([x.ne()[0], 1, 1, 1], self.factor_for(a).recip());
                (g.div(x, b.tensor), a.size / b.size)
            }
            8 => return self.scaled(a),
            9 => (g.silu(x), a.size),
            10 => (g.gelu(x), a.size),
            11 => (g.relu(x), a.size),
            12 => (g.neg(x), a.size),
            13 => (g.softplus(x), a.size.max(1.0)),
            14 => (g.tanh(x), a.size.min(1.0)),
            _ => (g.sigmoid(x), 1.0),
        };
        self.step(tensor, size)
    }

    fn view(&self, a: Value) -> Value {
        let (g, ne) = (self.g, a.tensor.ne());
        let tensor = match g.below(4) {
            0 => g.permute(a.tensor, 0, 2, 1, 3),
            1 if ggml::is_contiguous(a.tensor) => g.reshape(a.tensor, &[ne[0], ne[1] * ne[2], ne[3]]),
            _ => self.cut(a, ne.map(|len| if g.one_in(2) { len } else { 1 + g.below(len) })).tensor,
        };
        Value { tensor, ..a }
    }

    fn movement(&self, a: Value) -> Value {
        let (g, x, ne) = (self.g, a.tensor, a.tensor.ne());
        let small = ne.iter().product::<usize>() < 4096;
        let tensor = match g.below(5) {
            0 => g.cont(g.transpose(x)),
            1 if small => g.concat(x, self.shaped(ne, Tensor::NONE, a.size).tensor, int(g.below(4))),
            2 if small => g.repeat_4d(x, ne[0], ne[1] * 2, ne[2], ne[3]),
            3 => {
                let count = 1 + g.below(5);
                let rows: Vec<_> = (0..count * ne[2] * ne[3]).map(|_| self.draws.below(ne[1])).collect();
                g.get_rows(x, g.indexes(Type::I32, &[count, ne[2], ne[3]], &rows))
            }
            _ => g.cast(g.cast(x, g.pick(&[Type::F16, Type::BF16])), Type::F32),
        };
        Value { tensor, ..a }
    }

    /// Writes into memory that earlier values name too.
    fn overwrite(&self, a: Value) -> Value {
        let (g, x, ne) = (self.g, a.tensor, a.tensor.ne());
        let tensor = match g.below(7) {
            0 if ggml::is_contiguous(x) => g.scale_inplace(x, 0.75),
            1 => return Value::new(g.rms_norm_inplace(x, EPSILON), 1.0),
            2 => g.mul_inplace(x, g.tanh(self.partner(a, Tensor::NONE, 1.0).tensor)),
            3 => g.add_inplace(x, self.partner(a, a.root(), a.size).tensor),
            4 | 5 => g.cpy(self.shaped(ne, a.root(), a.size).tensor, x),
            _ => {
                let count = 1 + g.below(ne[1]);
                let from = self.shaped([ne[0], count, ne[2], ne[3]], a.root(), a.size);
                g.set_rows(x, from.tensor, g.indexes(Type::I64, &[count], &self.draws.shuffled(ne[1])[..count]))
            }
        };
        Value { tensor, ..a }
    }

    /// A part of a layer. Its result is mostly an output, or the intervals of unread matmuls would feed each other.
    fn block(&mut self) -> Value {
        let x = self.shaped([self.width, self.tokens, 1, 1], Tensor::NONE, self.draws.size());
        let result = match self.g.below(8) {
            0..=1 => self.attention(),
            2 => self.experts(x),
            _ => self.matmuls(x),
        };
        if !self.g.one_in(4) {
            ggml::set_output(result.tensor);
        }
        result
    }

    /// A step may go unstored only if the graph overwrites it. Later layers do that in a model, and this does here.
    fn overwrite_steps(&self) {
        for node in self.g.nodes() {
            if node.root().0 == node && node.ty() == Type::F32 && self.values.iter().all(|value| value.root() != node) {
                self.g.cpy(self.data(Type::F32, &node.ne(), 1.0), node);
            }
        }
    }
}

pub fn generate(g: &Graph, draws: &Draws) {
    let (width, tokens) = (g.pick(&[64, 96, 256, 256, 256]), g.pick(&[1, 1, 1, 2, 5, 8, 9, 17, 32, 40, 70]));
    let mut generator = Generator { g, draws, width, tokens, values: Vec::new() };
    let ne = [g.pick(&[3, 33, 64, 300]), g.pick(&[1, 2, 9]), g.pick(&[1, 1, 3]), g.pick(&[1, 1, 2])];
    generator.values.push(generator.leaf(ne, draws.size()));
    for nth in 0..3 + g.below(6) {
        let a = generator.find(|_| true).unwrap();
        let result = match g.below(12) {
            _ if nth == 1 => generator.block(),
            0..=1 => generator.block(),
            2..=3 => generator.view(a),
            4..=5 => generator.movement(a),
            6..=7 => generator.overwrite(a),
            _ => generator.chain(a),
        };
        generator.values.push(result);
    }
    if g.one_in(3) {
        generator.overwrite_steps();
    }
}
