//! The parts of transformer layers, node for node as llama.cpp orders them.

use geist_vk::op::Op::{self, *};
use geist_vk::quant::Type;

use super::{Graph, Value, reshaped, view};

pub const EPSILON: f32 = 1e-5;
/// The mode of ROPE that pairs the two halves of a head.
pub const NEOX: u32 = 2;
const DESCENDING: u32 = 1;
/// The smallest normal f16, which llama.cpp keeps the sum of the weights above.
const SMALLEST_SUM: f32 = 1.0 / 16384.0;

/// What keeps the sum of the experts' weights from zero.
#[derive(Clone, Copy)]
pub enum Guard {
    Nothing,
    Clamp,
    /// As hosts before ggml 1.0.0 do.
    ClampInPlace,
    Shift,
}

#[derive(Clone, Copy)]
pub struct Router {
    pub gating: &'static [Op],
    pub biased: bool,
    pub sort: Op,
    pub chosen: u64,
    pub late_soft_max: bool,
    pub normaliser: Option<Guard>,
    pub scale: Option<f32>,
}

pub const QWEN_ROUTER: Router = Router {
    gating: &[SoftMax],
    biased: false,
    sort: Argsort,
    chosen: 8,
    late_soft_max: false,
    normaliser: Some(Guard::Clamp),
    scale: None,
};

impl Graph {
    pub fn norm(&mut self, x: Value) -> Value {
        let (normal, weight) = (self.map(RmsNorm, &[EPSILON], &[x]), self.input(&x.tensor.ne[..1]));
        self.map(Mul, &[], &[normal, weight])
    }

    pub fn layer_norm(&mut self, x: Value) -> Value {
        let [weight, bias] = [(); 2].map(|()| self.input(&x.tensor.ne[..1]));
        let normal = self.map(Norm, &[EPSILON], &[x]);
        let scaled = self.map(Mul, &[], &[normal, weight]);
        self.map(Add, &[], &[scaled, bias])
    }

    /// A matmul with new weights: a matrix for each of `experts`, where `ids` chooses.
    pub fn linear(&mut self, ty: Type, rows: u64, x: Value, experts: Option<(u64, Value)>) -> Value {
        let weights = self.typed(ty, &[x.tensor.ne[0], rows, experts.map_or(1, |(count, _)| count)]);
        self.matmul(weights, x, experts.map(|(_, ids)| ids))
    }

    /// A matmul with new weights, and a new bias.
    pub fn affine(&mut self, ty: Type, rows: u64, x: Value) -> Value {
        let (matmul, bias) = (self.linear(ty, rows, x, None), self.input(&[rows]));
        self.map(Add, &[], &[matmul, bias])
    }

    /// Adds a new bias for each of `experts` to the results of those that `ids` chose.
    pub fn biased(&mut self, results: Value, (experts, ids): (u64, Value)) -> Value {
        let biases = self.input(&[results.tensor.ne[0], experts]);
        self.map(AddId, &[], &[results, biases, ids])
    }

    pub fn gated(&mut self, ty: Type, rows: u64, x: Value, experts: Option<(u64, Value)>) -> Value {
        let both = [(); 2].map(|()| self.linear(ty, rows, x, experts));
        self.map(Swiglu, &[], &both)
    }

    pub fn rotated(&mut self, heads: Value, mode: u32) -> Value {
        let positions = self.indexes(&[heads.tensor.ne[2]], |token| 3 + token);
        self.rotated_at(heads, positions, mode)
    }

    fn rotated_at(&mut self, heads: Value, positions: Value, mode: u32) -> Value {
        let len = heads.tensor.ne[0];
        let params = [[0, u32::try_from(len).unwrap(), mode, 0, 0], [1e4, 1.0, 0.0, 1.0, 32.0].map(f32::to_bits)];
        self.node(Rope, params.as_flattened(), &[heads, positions], Type::F32, &heads.tensor.ne)
    }

    /// The Hadamard transform of each `len` values. The hint stands for the matrix, which no kernel reads.
    pub fn transformed(&mut self, x: Value, len: u64) -> Value {
        let rows = reshaped(x, &[len, x.tensor.elements() / len]);
        let sources = [self.input(&[len, len]), rows];
        reshaped(self.node(MulMat, &[0, 1], &sources, Type::F32, &rows.tensor.ne), &x.tensor.ne)
    }

    pub fn cached(&mut self, heads: Value, capacity: u64) -> Value {
        self.cached_as(Type::F16, heads, capacity)
    }

    /// Stores each token's heads as a row of a new cache, in reverse order.
    pub fn cached_as(&mut self, ty: Type, heads: Value, capacity: u64) -> Value {
        let [len, count, tokens, _] = heads.tensor.ne;
        let cache = self.typed(ty, &[len * count, capacity]);
        let rows = self.indexes(&[tokens], |token| tokens - token);
        self.onto(SetRows, &[], &[reshaped(heads, &[len * count, tokens]), rows], cache.tensor);
        view(reshaped(cache, &[len, count, capacity]), |tensor| tensor.permuted([0, 2, 1, 3]))
    }

    /// Rotates, caches and attends. Returns the result and both caches.
    pub fn attend(&mut self, heads: [Value; 3], norms_heads: bool, mode: u32, keys: u64) -> [Value; 3] {
        self.attend_with(heads, norms_heads, mode, keys, |_, queries| queries)
    }

    /// As [`Self::attend`], where the rotated queries pass through `change`.
    pub fn attend_with(
        &mut self,
        [q, k, v]: [Value; 3],
        norms_heads: bool,
        mode: u32,
        keys: u64,
        change: impl FnOnce(&mut Self, Value) -> Value,
    ) -> [Value; 3] {
        let tokens = q.tensor.ne[2];
        let positions = self.indexes(&[tokens], |token| 3 + token);
        let [q, k] = [q, k].map(|heads| {
            let heads = if norms_heads { self.norm(heads) } else { heads };
            self.rotated_at(heads, positions, mode)
        });
        let q = change(self, q);
        let [k, v] = [k, v].map(|heads| self.cached(heads, keys));
        let sources = [view(q, |tensor| tensor.permuted([0, 2, 1, 3])), k, v, self.typed(Type::F16, &[keys, tokens])];
        [self.node(FlashAttnExt, &[1f32.to_bits()], &sources, Type::F32, &q.tensor.ne), k, v]
    }

    /// The attention half of a layer, with its residual.
    pub fn attention(&mut self, ty: Type, x: Value, norms_heads: bool) -> Value {
        const HEAD: u64 = 128;
        const KEYS: u64 = 1024;
        let ([width, tokens, ..], normal) = (x.tensor.ne, self.norm(x));
        let [q, k, v] =
            [32, 8, 8].map(|heads| reshaped(self.linear(ty, HEAD * heads, normal, None), &[HEAD, heads, tokens]));
        let [mixed, ..] = self.attend([q, k, v], norms_heads, 0, KEYS);
        let projected = self.linear(ty, width, reshaped(mixed, &[HEAD * 32, tokens]), None);
        self.map(Add, &[], &[projected, x])
    }

    /// One token's attention to `keys` cached ones and a feed-forward block, as whisper.cpp without flash attention.
    pub fn speech_layer(&mut self, ty: Type, keys: u64, x: Value) -> Value {
        const HEAD: u64 = 64;
        let (width, normal) = (x.tensor.ne[0], self.layer_norm(x));
        let (q, k) = (self.affine(ty, width, normal), self.linear(ty, width, normal, None));
        let [q, k] = [q, k].map(|heads| self.map(Scale, &[0.35], &[heads]));
        let (heads, cache) = (width / HEAD, self.typed(Type::F16, &[width, keys]));
        self.onto(Cpy, &[], &[k], cache.tensor.sliced(1, keys - 1..keys));
        let k = view(reshaped(cache, &[HEAD, heads, keys]), |tensor| tensor.permuted([0, 2, 1, 3]));
        let scores = self.matmul(k, reshaped(q, &[HEAD, 1, heads]), None);
        let (shares, v) = (self.map(SoftMax, &[1.0], &[scores]), self.typed(Type::F16, &[keys, HEAD, heads]));
        let mixed = self.matmul(v, shares, None);
        let projected = self.affine(ty, width, reshaped(mixed, &[width]));
        let x = self.map(Add, &[], &[projected, x]);
        let normal = self.layer_norm(x);
        let hidden = self.affine(ty, 4 * width, normal);
        let hidden = self.map(Gelu, &[], &[hidden]);
        let down = self.affine(ty, width, hidden);
        self.map(Add, &[], &[down, x])
    }

    pub fn feed_forward(&mut self, ty: Type, hidden: u64, x: Value) -> Value {
        let normal = self.norm(x);
        let gated = self.gated(ty, hidden, normal, None);
        let down = self.linear(ty, x.tensor.ne[0], gated, None);
        self.map(Add, &[], &[down, x])
    }

    /// The probabilities and the ids.
    pub fn choose(&mut self, router: Router, logits: Value) -> [Value; 2] {
        let [experts, tokens, ..] = logits.tensor.ne;
        let gate = |x, &op| self.map(op, if op == SoftMax { &[1.0] } else { &[] }, &[x]);
        let probabilities = router.gating.iter().fold(logits, gate);
        let bias = router.biased.then(|| self.noise(Type::F32, &[experts], 4));
        let scores = bias.map_or(probabilities, |bias| self.map(Add, &[], &[probabilities, bias]));
        let sorted = match router.sort {
            Argsort => self.node(Argsort, &[DESCENDING], &[scores], Type::I32, &[experts, tokens]),
            op => self.node(op, &[], &[scores], Type::I32, &[router.chosen, tokens]),
        };
        [probabilities, view(sorted, |tensor| tensor.sliced(0, 0..router.chosen))]
    }

    pub fn weigh(&mut self, router: Router, [probabilities, ids]: [Value; 2]) -> Value {
        let ([experts, tokens, ..], chosen) = (probabilities.tensor.ne, router.chosen);
        let table = reshaped(probabilities, &[1, experts, tokens]);
        let mut weights =
            reshaped(self.node(GetRows, &[], &[table, ids], Type::F32, &[1, chosen, tokens]), &[chosen, tokens]);
        if router.late_soft_max {
            weights = self.map(SoftMax, &[1.0], &[weights]);
        }
        if let Some(guard) = router.normaliser {
            let sum = self.node(SumRows, &[], &[weights], Type::F32, &[1, tokens]);
            let divisor = match guard {
                Guard::Nothing => sum,
                Guard::Clamp => self.map(Clamp, &[SMALLEST_SUM, f32::INFINITY], &[sum]),
                Guard::ClampInPlace => self.in_place(Clamp, &[0.5, f32::INFINITY], &[sum]),
                Guard::Shift => self.map(Scale, &[1.0, 0.25], &[sum]),
            };
            weights = self.map(Div, &[], &[weights, divisor]);
        }
        weights = reshaped(weights, &[1, chosen, tokens]);
        router.scale.map_or(weights, |scale| self.map(Scale, &[scale], &[weights]))
    }

    pub fn combine(&mut self, results: Value, weights: Value) -> Value {
        let weighted = self.map(Mul, &[], &[results, weights]);
        let part = |choice| view(weighted, |tensor| tensor.sliced(1, choice..choice + 1).permuted([0, 2, 1, 3]));
        (1..results.tensor.ne[1]).fold(part(0), |sum, choice| self.map(Add, &[], &[sum, part(choice)]))
    }

    pub fn experts(&mut self, ty: Type, count: u64, hidden: u64, x: Value) -> Value {
        let ([width, tokens, ..], normal) = (x.tensor.ne, self.norm(x));
        let logits = self.linear(Type::F32, count, normal, None);
        let choice = self.choose(QWEN_ROUTER, logits);
        let (weights, experts) = (self.weigh(QWEN_ROUTER, choice), Some((count, choice[1])));
        let gated = self.gated(ty, hidden, reshaped(normal, &[width, 1, tokens]), experts);
        let results = self.linear(ty, width, gated, experts);
        let combined = self.combine(results, weights);
        self.map(Add, &[], &[combined, x])
    }
}
