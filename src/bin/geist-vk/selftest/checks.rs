//! The graphs of the self-test: pieces of models, in the order of nodes that hosts give them.

use geist_vk::op::Op::{self, *};
use geist_vk::quant::Type::{self, BF16, F16, F32, I32, Q4_0, Q4_K, Q6_K, Q8_0};

use super::graph::{Graph, Value, shape, view};
use super::{index, weights};

pub struct Check {
    pub name: String,
    /// Whether a software driver takes minutes to build its kernels, as for those that hold a large codebook.
    pub is_slow_to_build: bool,
    pub build: Box<dyn Fn(&mut Graph)>,
}

/// Generating, a few sequences, a short prompt and a long one: each has kernels of its own.
const BATCHES: [u64; 4] = [1, 5, 24, 136];
const EPSILON: f32 = 1e-5;
const NEOX: u32 = 2;
const DESCENDING: u32 = 1;

fn reshaped(value: Value, lens: &[u64]) -> Value {
    view(value, |tensor| tensor.reshaped(shape(lens)))
}

pub fn heads_last(value: Value) -> Value {
    view(value, |tensor| tensor.permuted([0, 2, 1, 3]))
}

impl Graph {
    /// The length of a token's vector, and the rows of a matrix.
    fn sizes(&self) -> (u64, u64) {
        if self.is_large { (2048, 1024) } else { (256, 64) }
    }

    pub fn matmul(&mut self, weights: Value, x: Value) -> Value {
        let [_, columns, planes, _] = x.tensor.ne;
        self.node(MulMat, &[], &[weights, x], F32, &[weights.tensor.ne[1], columns, planes])
    }

    fn linear(&mut self, ty: Type, rows: u64, x: Value) -> Value {
        let weights = self.typed(ty, &[x.tensor.ne[0], rows]);
        self.matmul(weights, x)
    }

    /// The Hadamard transform of each row.
    fn transformed(&mut self, x: Value) -> Value {
        const HINT: [u32; 2] = [0, 1];
        let len = x.tensor.ne[0];
        let sign = |at: u64| if ((at / len) & (at % len)).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
        let matrix = self.given(F32, &[len, len], |at, _| sign(at) / (len as f32).sqrt());
        self.node(MulMat, &HINT, &[matrix, x], F32, &x.tensor.ne)
    }

    /// Joins `x` with a new input that has its first `dims` dimensions.
    fn with_input(&mut self, op: Op, x: Value, dims: usize) -> Value {
        let other = self.input(&x.tensor.ne[..dims]);
        self.map(op, &[], &[x, other])
    }

    pub fn norm(&mut self, op: Op, x: Value) -> Value {
        let normal = self.map(op, &[EPSILON], &[x]);
        let scaled = self.with_input(Mul, normal, 1);
        if op == Norm { self.with_input(Add, scaled, 1) } else { scaled }
    }

    fn rotated(&mut self, heads: Value, positions: Value, mode: u32) -> Value {
        let len = heads.tensor.ne[0].try_into().unwrap_or(0);
        let params = [[0, len, mode, 0, 0], [1e4, 1.0, 0.0, 1.0, 32.0].map(f32::to_bits)];
        self.node(Rope, params.as_flattened(), &[heads, positions], F32, &heads.tensor.ne)
    }

    /// Writes each token's heads to the last rows of a new cache.
    fn cached(&mut self, ty: Type, heads: Value, keys: u64) -> Value {
        let [len, count, tokens, _] = heads.tensor.ne;
        let (cache, rows) =
            (self.typed(ty, &[len * count, keys]), self.indexes(&[tokens], |token| keys - tokens + token));
        self.onto(SetRows, &[], &[reshaped(heads, &[len * count, tokens]), rows], cache.tensor);
        self.keep(cache);
        heads_last(reshaped(cache, &[len, count, keys]))
    }

    /// Each token sees the keys up to its own.
    pub fn causal_mask(&mut self, keys: u64, tokens: u64) -> Value {
        self.given(
            F16,
            &[keys, tokens],
            |at, _| if at % keys + tokens <= keys + at / keys { 0.0 } else { f32::NEG_INFINITY },
        )
    }

    /// Four heads of queries on two of keys, of which a few get most of the attention.
    fn attention(&mut self, ty: Type, [head, keys, tokens]: [u64; 3]) {
        let [q, k, v] = [4, 2, 2].map(|count| self.input(&[head, count, tokens]));
        let positions = self.indexes(&[tokens], |token| keys - tokens + token);
        let [q, k] = [q, k].map(|heads| {
            let normal = self.norm(RmsNorm, heads);
            self.rotated(normal, positions, NEOX)
        });
        let [k, v] = [k, v].map(|heads| self.cached(ty, heads, keys));
        let (mask, scale) = (self.causal_mask(keys, tokens), 3.0 / (head as f32).sqrt());
        self.node(FlashAttnExt, &[scale.to_bits()], &[heads_last(q), k, v, mask], F32, &q.tensor.ne);
    }

    /// The router, the chosen experts' gated matmuls, and their weighted sum.
    fn experts(&mut self, ty: Type, tokens: u64) {
        const EXPERTS: u64 = 8;
        const CHOSEN: u64 = 3;
        let (width, hidden) = (self.sizes().1.max(256), 256);
        let (x, for_router) = (self.input(&[width, 1, tokens]), self.input(&[16, tokens]));
        let logits = self.linear(F32, EXPERTS, for_router);
        let shares = self.map(SoftMax, &[1.0], &[logits]);
        let order = self.node(Argsort, &[DESCENDING], &[shares], I32, &[EXPERTS, tokens]);
        let ids = view(order, |tensor| tensor.sliced(0, 0..CHOSEN));
        let shares =
            self.node(GetRows, &[], &[reshaped(shares, &[1, EXPERTS, tokens]), ids], F32, &[1, CHOSEN, tokens]);
        let shares = reshaped(shares, &[CHOSEN, tokens]);
        let total = self.node(SumRows, &[], &[shares], F32, &[1, tokens]);
        let total = self.map(Clamp, &[1e-4, f32::INFINITY], &[total]);
        let shares = reshaped(self.map(Div, &[], &[shares, total]), &[1, CHOSEN, tokens]);

        let linear = |graph: &mut Self, x: Value, rows| {
            let (weights, biases) = (graph.typed(ty, &[x.tensor.ne[0], rows, EXPERTS]), graph.input(&[rows, EXPERTS]));
            let results = graph.node(MulMatId, &[], &[weights, x, ids], F32, &[rows, CHOSEN, tokens]);
            graph.map(AddId, &[], &[results, biases, ids])
        };
        let both = [(); 2].map(|()| linear(self, x, hidden));
        let gated = self.map(Swiglu, &[], &both);
        let results = linear(self, gated, width);
        let weighted = self.map(Mul, &[], &[results, shares]);
        let choice = |nth| heads_last(view(weighted, |tensor| tensor.sliced(1, nth..nth + 1)));
        let sum = (1..CHOSEN).fold(choice(0), |sum, nth| self.map(Add, &[], &[sum, choice(nth)]));
        self.with_input(Add, sum, 2);
    }
}

fn weight_type(g: &mut Graph, ty: Type) {
    let (depth, rows) = g.sizes();
    let (weights, picks) = (g.typed(ty, &[depth, rows]), g.indexes(&[9], |nth| 7 * nth));
    g.node(GetRows, &[], &[weights, picks], F32, &[depth, 9]);
    for tokens in BATCHES.into_iter().step_by(if g.is_large { 1 } else { 2 }) {
        let x = g.input(&[depth, tokens]);
        g.matmul(weights, x);
    }
}

fn long_sums(g: &mut Graph) {
    let weights = g.typed(Q8_0, &[if g.is_large { 14336 } else { 4352 }, 64]);
    for tokens in BATCHES {
        let x = g.input(&[weights.tensor.ne[0], tokens]);
        g.matmul(weights, x);
    }
}

fn gated_layer(g: &mut Graph, tokens: u64) {
    let (width, rows) = g.sizes();
    let x = g.input(&[width, tokens]);
    let normal = g.norm(RmsNorm, x);
    let both = [(); 2].map(|()| g.linear(Q4_K, rows.max(256), normal));
    let gated = g.map(Swiglu, &[], &both);
    let result = g.linear(Q6_K, width, gated);
    g.map(Add, &[], &[result, x]);
}

fn biased_layer(g: &mut Graph, tokens: u64) {
    let (width, rows) = g.sizes();
    let x = g.input(&[width, tokens]);
    let normal = g.norm(Norm, x);
    let matmul = g.linear(F16, rows, normal);
    let biased = g.with_input(Add, matmul, 1);
    let scaled = g.map(Scale, &[0.2], &[biased]);
    let active = g.map(Gelu, &[], &[scaled]);
    g.node(Cpy, &[], &[active], F16, &[rows, tokens]);
}

/// Gemma's norms on both sides of a residual, before a matmul and by themselves.
fn sandwich_layer(g: &mut Graph, tokens: u64) {
    let x = g.input(&[g.sizes().0, tokens]);
    let stream = (0..2).fold(x, |stream, _| {
        let normal = g.norm(RmsNorm, stream);
        let change = g.linear(Q8_0, x.tensor.ne[0], normal);
        let change = g.norm(RmsNorm, change);
        g.map(Add, &[], &[change, stream])
    });
    g.norm(RmsNorm, stream);
}

fn indexer(g: &mut Graph) {
    let (heads, keys, tokens) = if g.is_large { (64, 2048, 8) } else { (4, 40, 3) };
    let sources = [
        g.input(&[32, heads, tokens]),
        g.typed(F16, &[32, 1, keys]),
        g.input(&[heads, tokens]),
        g.input(&[keys, tokens]),
    ];
    g.node(LightningIndexer, &[], &sources, F32, &[keys, tokens]);
}

fn hyper_connection(g: &mut Graph) {
    let sources = [g.input(&[100, 4, 3]), g.input(&[4, 3])];
    g.node(Dsv4HcPre, &[1f32.to_bits()], &sources, F32, &[100, 3]);
}

fn attention_by_matmuls(g: &mut Graph, tokens: u64) {
    let (q, k, v) = (g.input(&[64, tokens, 4]), g.typed(F16, &[64, 256, 2]), g.typed(F16, &[256, 64, 2]));
    let (scores, mask) = (g.matmul(k, q), g.causal_mask(256, tokens));
    let shares = g.map(SoftMax, &[0.5], &[scores, mask]);
    let mixed = g.matmul(v, shares);
    g.map(Cont, &[], &[heads_last(mixed)]);
}

fn rotation(g: &mut Graph) {
    let (heads, positions) = (g.input(&[64, 3, 5]), g.indexes(&[5], |token| 90 * token));
    let [plain, neox] = [0, NEOX].map(|mode| g.rotated(heads, positions, mode));
    g.map(Scale, &[0.3], &[plain]);
    g.cached(F16, neox, 8);
    let turned = g.rotated(heads, positions, NEOX);
    let transformed = g.transformed(reshaped(turned, &[64, 15]));
    g.cached(Q8_0, reshaped(transformed, &[64, 3, 5]), 8);
    let values = g.input(&[32, 8]);
    let transformed = g.transformed(values);
    g.linear(Q8_0, 64, reshaped(transformed, &[256]));
}

fn element_wise(g: &mut Graph) {
    let x = g.input(&[1030, 7]);
    for op in [Norm, RmsNorm] {
        let normal = g.norm(op, x);
        g.map(Silu, &[], &[normal]);
    }
    let (gate, y) = (g.map(Sigmoid, &[], &[x]), g.input(&[1030, 7]));
    g.with_input(Mul, gate, 2);
    g.with_input(Add, x, 1);
    g.map(Swiglu, &[], &[x, y]);
    g.map(SoftMax, &[4.0], &[x]);
    g.map(Cumsum, &[], &[x]);
    g.node(SumRows, &[], &[x], F32, &[1, 7]);
}

fn copies(g: &mut Graph) {
    let (x, y, blocks) = (g.input(&[96, 70]), g.input(&[5, 70]), g.typed(Q4_0, &[96, 70]));
    g.node(Cpy, &[], &[x], F16, &[96, 70]);
    g.map(Cpy, &[], &[blocks]);
    g.map(Cont, &[], &[view(x, |tensor| tensor.permuted([1, 0, 2, 3]))]);
    g.node(Concat, &[], &[x, y], F32, &[101, 70]);
    g.node(Repeat, &[], &[y], F32, &[15, 140]);
    g.cached(Q8_0, reshaped(x, &[96, 1, 70]), 80);
}

fn sorting(g: &mut Graph) {
    // No two are equal, so there is one right order.
    for len in [100, 5003] {
        let logits = g.given(F32, &[len, 2], |at, _| ((at * 1237 + at / len) % len) as f32);
        g.node(Argsort, &[DESCENDING], &[logits], I32, &[len, 2]);
        g.node(Argmax, &[], &[logits], I32, &[2]);
    }
}

/// A layer of Qwen3.5: a convolution, a delta net, and a norm of each head before a matmul.
fn recurrence(g: &mut Graph, tokens: u64) {
    let head = if g.is_large { 128 } else { 32 };
    let (older, newest, taps) = (g.input(&[3, 6 * head]), g.input(&[tokens, 6 * head]), g.input(&[4, 6 * head]));
    let signal = g.node(Concat, &[], &[older, newest], F32, &[tokens + 3, 6 * head]);
    let mixed = g.node(SsmConv, &[], &[signal, taps], F32, &[6 * head, tokens]);
    let all = reshaped(g.map(Silu, &[], &[mixed]), &[head, 6, tokens]);
    let [q, k, v] = [0..2, 2..4, 4..6].map(|heads| view(all, |tensor| tensor.sliced(1, heads)));
    // Keys of unit length and gates below zero keep the state bounded.
    let [q, k] = [q, k].map(|heads| {
        let normal = g.map(RmsNorm, &[EPSILON], &[heads]);
        g.map(Scale, &[(head as f32).sqrt().recip()], &[normal])
    });
    let [gate, beta] = [-0.2, 1.0].map(|end: f32| g.given(F32, &[1, 2, tokens], |_, random| random.abs() * end));
    let state = g.given(F32, &[head, head, 2], |_, random| random / head as f32);
    g.node(GatedDeltaNet, &[1], &[q, k, v, gate, beta, state], F32, &[head * 2, tokens + head]);

    let heads = g.input(&[head, 8, tokens]);
    let normal = g.norm(RmsNorm, heads);
    g.linear(Q8_0, 64, reshaped(normal, &[8 * head, tokens]));
}

fn images(g: &mut Graph) {
    const WINDOW: [u32; 7] = [1; 7];
    let (side, planes) = if g.is_large { (48, 64) } else { (12, 32) };
    let (image, kernel) = (g.input(&[side, side, planes]), g.typed(F16, &[3, 3, planes, 64]));
    let filtered = g.node(Conv2d, &WINDOW[..6], &[kernel, image], F32, &[side, side, 64]);
    g.with_input(Add, filtered, 3);
    g.node(Im2col, &WINDOW, &[kernel, image], F16, &[9 * planes, side, side]);
    g.node(Pad, &[2, 1, 2, 3], &[image], F32, &[side + 3, side + 5, planes]);
    g.node(Upscale, &[], &[image], F32, &[2 * side, 2 * side, planes]);
    let normal = g.node(GroupNorm, &[8, EPSILON.to_bits()], &[image], F32, &image.tensor.ne);
    let gains = g.input(&[1, 1, planes]);
    let scaled = g.map(Mul, &[], &[normal, gains]);
    g.map(Silu, &[], &[scaled]);
}

fn gradients(g: &mut Graph) {
    let both = [(); 2].map(|()| g.input(&[300, 3]));
    g.map(SiluBack, &[], &both);
}

/// The `doctor`'s quick check: quantised weights times one token and many.
pub fn glance(g: &mut Graph) {
    let weights = g.typed(Q8_0, &[256, 64]);
    for tokens in [1, 64] {
        let x = g.input(&[256, tokens]);
        g.matmul(weights, x);
        g.map(Sigmoid, &[], &[x]);
    }
}

pub fn all() -> Vec<Check> {
    let mut checks = Vec::new();
    let mut add = |name: String, is_slow_to_build, build| checks.push(Check { name, is_slow_to_build, build });
    let plain = [
        ("element-wise ops and norms", element_wise as fn(&mut Graph)),
        ("copies", copies),
        ("rotation", rotation),
        ("sorting", sorting),
        ("images", images),
        ("gradients", gradients),
        ("indexer", indexer),
        ("hyper-connection", hyper_connection),
        ("matmuls with long sums", long_sums),
    ];
    plain.into_iter().for_each(|(name, build)| add(name.into(), false, Box::new(build) as Box<dyn Fn(&mut Graph)>));

    let holds_weights =
        |ty: &&Type| **ty != I32 && weights::decode(**ty, &vec![0; index(ty.block_bytes())], 0).is_some();
    for &ty in Type::ALL.iter().filter(holds_weights) {
        add(format!("weights of {ty}"), ty.decoder().table_bytes >= 1 << 10, Box::new(move |g| weight_type(g, ty)));
    }
    let layers = [
        ("gated layer", gated_layer as fn(&mut Graph, u64)),
        ("biased layer", biased_layer),
        ("sandwich layer", sandwich_layer),
        ("experts", |g, tokens| g.experts(Q4_K, tokens)),
        ("attention by matmuls", attention_by_matmuls),
        ("recurrence", recurrence),
    ];
    for (name, build) in layers {
        for tokens in [1, 5, 136] {
            add(format!("{name}, batch of {tokens}"), false, Box::new(move |g| build(g, tokens)));
        }
    }
    for (ty, head, keys, tokens) in [
        (F16, 128, 256, 1),
        (F16, 64, 2048, 1),
        (F16, 128, 256, 5),
        (F16, 128, 512, 136),
        (F16, 64, 256, 48),
        (Q8_0, 128, 512, 1),
        (Q8_0, 128, 256, 48),
        (BF16, 64, 256, 5),
    ] {
        // A software driver takes half a minute to build for heads of a real size.
        let build = move |g: &mut Graph| g.attention(ty, [if g.is_large { head } else { 32 }, keys, tokens]);
        add(format!("flash attention on {keys} keys of {ty}, batch of {tokens}"), false, Box::new(build));
    }
    checks
}
