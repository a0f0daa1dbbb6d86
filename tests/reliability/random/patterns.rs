//! Chains, matmuls and experts, in the forms that docs/fusion.md lists and in near misses of them.

use super::generator::{EPSILON, Generator, Value};
use crate::harness::{Tensor, Type, ggml, int};

const DESCENDING: i32 = 1;
/// REGLU, GEGLU and SWIGLU.
const GLUS: [i32; 3] = [0, 1, 2];

impl Generator<'_> {
    fn normalised(&mut self, tensor: Tensor, of: Value) -> Value {
        self.step(tensor, (of.size / EPSILON.sqrt()).min(1.0))
    }

    /// A norm and its gain, of this size.
    pub fn with_gain(&mut self, norm: Tensor, of: Value, size: f32) -> Value {
        let normed = self.normalised(norm, of);
        let gain = self.data(Type::F32, &[norm.ne()[0]], size / normed.size);
        self.step(self.g.mul(norm, gain), size)
    }

    fn with_bias(&mut self, a: Value) -> Value {
        self.step(self.g.add(a.tensor, self.data(Type::F32, &[a.tensor.ne()[0]], a.size)), a.size)
    }

    fn tail(&mut self, head: Value) -> Value {
        (0..self.g.pick(&[0, 1, 1, 2, 3, 5])).fold(head, |value, _| self.element_wise(value))
    }

    pub fn chain(&mut self, a: Value) -> Value {
        const TAPS: usize = 4;
        let (g, x, [len, rows, planes, batches]) = (self.g, a.tensor, a.tensor.ne());
        let head = match g.below(12) {
            0..=1 => self.normalised(g.rms_norm(x, EPSILON), a),
            2 => self.normalised(g.norm(x, EPSILON), a),
            3 => self.normalised(g.l2_norm(x, EPSILON), a),
            4 => self.normalised(g.group_norm(x, int(g.pick(&[1, planes])), EPSILON), a),
            5 => self.step(g.soft_max(self.packed(a)), 1.0),
            6 => self.step(if g.one_in(2) { g.mean(x) } else { g.sum_rows(x) }, a.size),
            7 => self.step(g.cont(x), a.size),
            8 if len >= TAPS && batches == 1 => {
                let size = self.factor_for(a);
                self.step(g.ssm_conv(self.packed(a), self.data(Type::F32, &[TAPS, rows], size)), a.size * size)
            }
            _ => self.element_wise(a),
        };
        self.tail(head)
    }

    fn weight_type(&self) -> Type {
        let every = [&Type::FLOATS[..], &Type::ENCODABLE, &Type::CODEBOOKS].concat();
        let common = [Type::F32, Type::F32, Type::F16, Type::BF16, Type::Q8_0, Type::Q4_0, Type::Q4_K, Type::Q6_K];
        let mut types = if self.g.one_in(2) { every } else { common.into() };
        types.retain(|ty| self.width.is_multiple_of(ty.block_len()));
        self.g.pick(&types)
    }

    /// Weights for `x`, at times as a view that starts a block in, and the size of their matmul with it.
    fn weights(&self, ty: Type, ne: &[usize], x: Value) -> (Tensor, f32) {
        let growth = (ne[0] as f32).sqrt();
        let size = self.draws.factor_size(ty, x.size * growth, growth.recip());
        let weights = if self.g.one_in(8) {
            let all = self.data(ty, &[ne[0], ne[1..].iter().product::<usize>() + 1], size);
            self.g.packed_view(all, ne, ty.block_bytes())
        } else {
            self.data(ty, ne, size)
        };
        (weights, x.size * size * growth)
    }

    /// At times asks for f32, in one of the two words that can.
    pub fn with_precision(&mut self, matmul: Tensor, size: f32) -> Value {
        assert!(match self.g.below(10) {
            0 => ggml::prec_set_acc(matmul, ggml::PRECISION_F32),
            1 => ggml::prec_set_src(matmul, ggml::PRECISION_F32, 1),
            _ => true,
        });
        self.step(matmul, size)
    }

    fn matmul(&mut self, ty: Type, rows: usize, x: Value) -> Value {
        let (weights, size) = self.weights(ty, &[self.width, rows], x);
        self.with_precision(self.g.mul_mat(weights, x.tensor), size)
    }

    fn prologue(&mut self, x: Value) -> Value {
        let (g, size) = (self.g, self.draws.size());
        match g.below(8) {
            0..=2 => {
                // docs/numerics.md: the sums of x * gain * weights must fit f32, so a huge x leaves the others less
                // room.
                let excess = (x.size / 1e9).max(1.0);
                let normed = self.with_gain(g.rms_norm(x.tensor, EPSILON), x, size.min(1e25 / excess));
                Value { size: normed.size * excess, ..normed }
            }
            3 => {
                let normed = self.with_gain(g.norm(x.tensor, EPSILON), x, size);
                self.with_bias(normed)
            }
            4 => self.step(g.soft_max(self.packed(x)), 1.0),
            _ => x,
        }
    }

    fn glu(&mut self, gate: Value, up: Value) -> Value {
        self.step(self.g.glu_split(gate.tensor, up.tensor, self.g.pick(&GLUS)), gate.size * up.size)
    }

    pub fn matmuls(&mut self, x: Value) -> Value {
        let (g, ty, rows) = (self.g, self.weight_type(), self.g.pick(&[14, 64, 96, self.width]));
        let x = self.prologue(x);
        let mut y = if g.one_in(8) {
            let weights = self.leaf([self.width, rows, 1, 1], self.factor_for(x));
            self.with_precision(g.mul_mat(g.neg(weights.tensor), x.tensor), x.size * weights.size)
        } else {
            self.matmul(ty, rows, x)
        };
        y = match g.below(8) {
            0..=1 => {
                let up = self.matmul(ty, rows, x);
                self.glu(y, up)
            }
            2 => self.step(g.glu(y.tensor, g.pick(&GLUS), false), y.size * y.size),
            3 => self.with_bias(y),
            4 => {
                let (biased, residual) = (self.with_bias(y), self.shaped(y.tensor.ne(), Tensor::NONE, y.size));
                self.step(g.add(biased.tensor, residual.tensor), y.size + residual.size)
            }
            _ => y,
        };
        if g.one_in(4) {
            y = self.scaled(y);
        }
        match g.below(10) {
            0 => self.step(g.gelu(y.tensor), y.size),
            1 => self.step(g.silu(y.tensor), y.size),
            2 => self.step(g.relu(y.tensor), y.size),
            3 => self.step(g.cast(g.cast(y.tensor, g.pick(&[Type::F16, Type::BF16])), Type::F32), y.size),
            _ => y,
        }
    }

    /// The ids of the chosen experts, and their weights.
    fn router(&mut self, experts: usize, choices: usize) -> (Tensor, Value) {
        let (g, tokens) = (self.g, self.tokens);
        let logits = self.data(Type::F32, &[experts, tokens], self.draws.size_in(0.1..=10.0, 1.0));
        let probabilities = match g.below(4) {
            0 => g.sigmoid(logits),
            1 => g.sqrt(g.softplus(logits)),
            _ => g.soft_max(logits),
        };
        let probabilities = self.step(probabilities, 1.0);
        let scores = if g.one_in(3) { self.with_bias(probabilities) } else { probabilities };
        let ids = g.part(g.argsort(scores.tensor, DESCENDING), &[choices, tokens], &[0]);
        let mut weights = g.get_rows(g.reshape(probabilities.tensor, &[1, experts, tokens]), ids);
        if g.one_in(2) {
            let rows = g.reshape(weights, &[choices, tokens]);
            let shares = match g.below(2) {
                0 => g.soft_max(rows),
                _ => g.div(rows, g.clamp(g.sum_rows(rows), 1e-4, f32::INFINITY)),
            };
            weights = g.reshape(shares, &[1, choices, tokens]);
        }
        (ids, self.step(if g.one_in(3) { g.scale(weights, 2.5) } else { weights }, 1.0))
    }

    pub fn experts(&mut self, x: Value) -> Value {
        const EXPERTS: usize = 5;
        const ROWS: usize = 64;
        let (g, ty, choices, has_bias) = (self.g, self.weight_type(), self.g.pick(&[2, 3]), self.g.one_in(3));
        let (ids, weights) = self.router(EXPERTS, choices);
        let x = match g.below(2) {
            0 => Value { tensor: g.reshape(self.packed(x), &[self.width, 1, self.tokens]), ..x },
            _ => self.leaf([self.width, choices, self.tokens, 1], x.size),
        };
        let matmul = |this: &mut Self| {
            let (matrices, size) = this.weights(ty, &[this.width, ROWS, EXPERTS], x);
            let y = this.with_precision(g.mul_mat_id(matrices, x.tensor, ids), size);
            if has_bias {
                this.step(g.add_id(y.tensor, this.data(Type::F32, &[ROWS, EXPERTS], size), ids), size)
            } else {
                y
            }
        };
        let mut y = matmul(self);
        if g.one_in(3) {
            let up = matmul(self);
            y = self.glu(y, up);
        }
        let weighted = self.step(g.mul(y.tensor, weights.tensor), y.size).tensor;
        let [_, choice, token, all] = weighted.nb();
        let parts: Vec<_> = (0..choices)
            .map(|nth| g.view_4d(weighted, ROWS, self.tokens, 1, 1, token, all, all, nth * choice))
            .collect();
        let sum = parts.into_iter().reduce(|sum, part| g.add(sum, part)).unwrap();
        self.tail(Value::new(sum, y.size))
    }
}
