//! One layer of each model family, with the shapes and weight types of a published model, as its host builds it.

use geist_vk::op::Op::*;
use geist_vk::quant::Type::{self, *};

use crate::harness::models::{EPSILON, NEOX, QWEN_ROUTER, Router};
use crate::harness::{Graph, Value, built, reshaped, view};

/// Tokens, and the keys that they attend to.
const BATCHES: [(u64, u64); 6] = [(1, 256), (1, 16384), (8, 256), (32, 256), (512, 512), (512, 16384)];

#[derive(Clone, Copy)]
struct Transformer {
    width: u64,
    hidden: u64,
    head: u64,
    heads: u64,
    kv_heads: u64,
    norms_heads: bool,
    /// The type of most weights, and that of the value, down and output matrices.
    types: [Type; 2],
}

const LLAMA3_8B: Transformer =
    Transformer { width: 4096, hidden: 14336, head: 128, heads: 32, kv_heads: 8, norms_heads: false, types: [Q4_K; 2] };
const QWEN3_30B: Transformer =
    Transformer { width: 2048, hidden: 768, kv_heads: 4, norms_heads: true, types: [Q4_K, Q6_K], ..LLAMA3_8B };

impl Transformer {
    fn project(&self, graph: &mut Graph, x: Value, q_heads: u64) -> [Value; 3] {
        let [main, other] = self.types;
        [(main, q_heads), (main, self.kv_heads), (other, self.kv_heads)].map(|(ty, heads)| {
            reshaped(graph.linear(ty, self.head * heads, x, None), &[self.head, heads, x.tensor.ne[1]])
        })
    }

    /// From the normalised input to the output projection.
    fn attention(&self, graph: &mut Graph, x: Value, keys: u64) -> Value {
        let heads = self.project(graph, x, self.heads);
        let [mixed, ..] = graph.attend(heads, self.norms_heads, if self.norms_heads { NEOX } else { 0 }, keys);
        graph.linear(self.types[0], self.width, reshaped(mixed, &[self.head * self.heads, x.tensor.ne[1]]), None)
    }

    fn feed_forward(&self, graph: &mut Graph, x: Value) -> Value {
        let gated = graph.gated(self.types[0], self.hidden, x, None);
        graph.linear(self.types[1], self.width, gated, None)
    }

    fn experts(&self, graph: &mut Graph, x: Value, count: u64, router: Router) -> Value {
        let logits = graph.linear(F32, count, x, None);
        let choice = graph.choose(router, logits);
        let (weights, experts) = (graph.weigh(router, choice), Some((count, choice[1])));
        let gated = graph.gated(self.types[0], self.hidden, reshaped(x, &[self.width, 1, x.tensor.ne[1]]), experts);
        let results = graph.linear(self.types[1], self.width, gated, experts);
        graph.combine(results, weights)
    }

    fn dense(&self, graph: &mut Graph, tokens: u64, keys: u64) -> Value {
        let x = graph.input(&[self.width, tokens]);
        let x = residual(graph, x, |graph, x| self.attention(graph, x, keys));
        residual(graph, x, |graph, x| self.feed_forward(graph, x))
    }
}

/// A pre-norm block.
fn residual(graph: &mut Graph, x: Value, block: impl FnOnce(&mut Graph, Value) -> Value) -> Value {
    let normal = graph.norm(x);
    let change = block(graph, normal);
    graph.map(Add, &[], &[change, x])
}

fn qwen3_moe(graph: &mut Graph, tokens: u64, keys: u64) -> Value {
    let x = graph.input(&[QWEN3_30B.width, tokens]);
    let x = residual(graph, x, |graph, x| QWEN3_30B.attention(graph, x, keys));
    residual(graph, x, |graph, x| QWEN3_30B.experts(graph, x, 128, QWEN_ROUTER))
}

/// Llama with a cache of q8_0, around which llama.cpp puts Hadamard transforms.
fn quantised_cache(graph: &mut Graph, tokens: u64, keys: u64) -> Value {
    let model = LLAMA3_8B;
    let x = graph.input(&[model.width, tokens]);
    let x = residual(graph, x, |graph, x| {
        let [q, k, v] = model.project(graph, x, model.heads);
        let [q, k] = [q, k].map(|heads| graph.rotated(heads, 0));
        let [q, k, v] = [(q, 128), (k, 128), (v, 64)].map(|(heads, len)| graph.transformed(heads, len));
        let [k, v] = [k, v].map(|heads| graph.cached_as(Q8_0, heads, keys));
        let sources = [view(q, |tensor| tensor.permuted([0, 2, 1, 3])), k, v, graph.typed(F16, &[keys, tokens])];
        let mixed = graph.node(FlashAttnExt, &[1f32.to_bits()], &sources, F32, &q.tensor.ne);
        let mixed = graph.transformed(mixed, 64);
        graph.linear(Q4_K, model.width, reshaped(mixed, &[model.width, tokens]), None)
    });
    residual(graph, x, |graph, x| model.feed_forward(graph, x))
}

/// Gemma 4: a norm after each block as well, and a factor on the layer.
fn gemma(graph: &mut Graph, tokens: u64, keys: u64) -> Value {
    let model = Transformer { width: 3840, hidden: 15360, head: 256, heads: 16, kv_heads: 8, ..QWEN3_30B };
    let x = graph.input(&[model.width, tokens]);
    let x = residual(graph, x, |graph, x| {
        let change = model.attention(graph, x, keys);
        graph.norm(change)
    });
    let x = residual(graph, x, |graph, x| {
        let change = model.feed_forward(graph, x);
        graph.norm(change)
    });
    let factor = graph.input(&[1]);
    graph.map(Mul, &[], &[x, factor])
}

/// Gemma 4 with experts: a dense branch beside them, each with its own norms, and a norm on the values.
/// It starts from the sum of the last layer's branches, whose norm its first matmuls take.
fn gemma_moe(graph: &mut Graph, tokens: u64, keys: u64) -> Value {
    const EXPERTS: u64 = 128;
    let model =
        Transformer { width: 2816, hidden: 2112, head: 256, heads: 16, kv_heads: 8, types: [Q4_K, Q8_0], ..QWEN3_30B };
    let [branches, x] = [(); 2].map(|()| graph.input(&[model.width, tokens]));
    let change = graph.norm(branches);
    let x = graph.map(Add, &[], &[change, x]);
    let x = residual(graph, x, |graph, x| {
        let [q, k, v] = model.project(graph, x, model.heads);
        let v = graph.map(RmsNorm, &[EPSILON], &[v]);
        let [mixed, ..] = graph.attend([q, k, v], true, NEOX, keys);
        let change = graph.linear(Q4_K, model.width, reshaped(mixed, &[model.head * model.heads, tokens]), None);
        graph.norm(change)
    });
    let for_router = graph.norm(x);
    let logits = graph.linear(F32, EXPERTS, for_router, None);
    let choice = graph.choose(QWEN_ROUTER, logits);
    let (weights, experts) = (graph.weigh(QWEN_ROUTER, choice), Some((EXPERTS, choice[1])));
    let for_experts = graph.norm(x);
    let gated = graph.gated(Q4_K, 704, reshaped(for_experts, &[model.width, 1, tokens]), experts);
    let (results, factors) = (graph.linear(Q8_0, model.width, gated, experts), graph.input(&[1, EXPERTS, tokens]));
    let factors = graph.node(GetRows, &[], &[factors, choice[1]], F32, &weights.tensor.ne);
    let results = graph.map(Mul, &[], &[results, factors]);
    let (routed, for_dense) = (graph.combine(results, weights), graph.norm(x));
    let branches = [model.feed_forward(graph, for_dense), routed].map(|branch| graph.norm(branch));
    graph.keep(x);
    graph.map(Add, &[], &branches)
}

const QWEN3_5: Transformer = Transformer { width: 4096, hidden: 12288, head: 256, heads: 16, ..QWEN3_30B };

/// Qwen3.5's gated delta net, on `each` tokens of some sequences.
pub fn recurrent(graph: &mut Graph, each: u64, sequences: u64) -> Value {
    const HEAD: u64 = 128;
    const MOST_SEQUENCES: u64 = 64;
    let (model, tokens) = (QWEN3_5, each * sequences);
    let x = graph.input(&[model.width, tokens]);
    let [(windows, window), (states, state)] = [3 * 64 * HEAD, 32 * HEAD * HEAD].map(|len| {
        let sources = [graph.input(&[len, MOST_SEQUENCES]), graph.indexes(&[sequences], |nth| nth)];
        (sources[0].tensor.sliced(1, 0..sequences), graph.node(GetRows, &[], &sources, F32, &[len, sequences]))
    });
    let x = residual(graph, x, |graph, x| {
        let [mixed, gate, beta, alpha] = [(Q5_K, 64 * HEAD), (Q4_K, 32 * HEAD), (Q8_0, 32), (Q8_0, 32)]
            .map(|(ty, rows)| graph.linear(ty, rows, x, None));
        let (bias, rate) = (graph.input(&[32]), graph.input(&[32]));
        let beta = graph.map(Sigmoid, &[], &[reshaped(beta, &[1, 32, each, sequences])]);
        let alpha = graph.map(Add, &[], &[reshaped(alpha, &[32, each, sequences]), bias]);
        let alpha = graph.map(Softplus, &[], &[alpha]);
        let decay = reshaped(graph.map(Mul, &[], &[alpha, rate]), &[1, 32, each, sequences]);
        let newest = view(reshaped(mixed, &[64 * HEAD, each, sequences]), |tensor| tensor.permuted([1, 0, 2, 3]));
        let sources = [reshaped(window, &[3, 64 * HEAD, sequences]), newest];
        let window = graph.node(Concat, &[0], &sources, F32, &[3 + each, 64 * HEAD, sequences]);
        graph.onto(Cpy, &[], &[view(window, |tensor| tensor.sliced(0, each..each + 3))], windows);
        let sources = [window, graph.input(&[4, 64 * HEAD])];
        let filtered = graph.node(SsmConv, &[], &sources, F32, &[64 * HEAD, each, sequences]);
        let filtered = reshaped(graph.map(Silu, &[], &[filtered]), &[HEAD, 64, each, sequences]);
        let [q, k, v] = [0..16, 16..32, 32..64].map(|heads| view(filtered, |tensor| tensor.sliced(1, heads)));
        let [q, k] = [q, k].map(|heads| graph.map(L2Norm, &[EPSILON], &[heads]));
        let sources = [q, k, v, decay, beta, reshaped(state, &[HEAD, HEAD, 32, sequences])];
        let rows = tokens + HEAD * sequences;
        let both = graph.node(GatedDeltaNet, &[1], &sources, F32, &[32 * HEAD, rows]);
        let state = reshaped(view(both, |tensor| tensor.sliced(1, tokens..rows)), &[HEAD, HEAD, 32, sequences]);
        graph.onto(Cpy, &[], &[state], states);
        let normal = graph.norm(reshaped(both, &[HEAD, 32, each, sequences]));
        let gate = graph.map(Silu, &[], &[reshaped(gate, &[HEAD, 32, each, sequences])]);
        let gated = graph.map(Mul, &[], &[normal, gate]);
        graph.linear(Q5_K, model.width, reshaped(gated, &[32 * HEAD, tokens]), None)
    });
    residual(graph, x, |graph, x| model.feed_forward(graph, x))
}

/// Qwen3.5's attention, which has a gate.
fn gated_attention(graph: &mut Graph, tokens: u64, keys: u64) -> Value {
    let model = QWEN3_5;
    let x = graph.input(&[model.width, tokens]);
    let x = residual(graph, x, |graph, x| {
        let [both, k, v] = model.project(graph, x, 2 * model.heads);
        let both = reshaped(both, &[2 * model.head, model.heads, tokens]);
        let [q, gate] = [0, 1].map(|nth| view(both, |tensor| tensor.sliced(0, nth * 256..(nth + 1) * 256)));
        let [mixed, ..] = graph.attend([q, k, v], true, NEOX, keys);
        let gate = graph.node(Cont, &[], &[gate], F32, &[model.head * model.heads, tokens]);
        let gate = graph.map(Sigmoid, &[], &[gate]);
        let gated = graph.map(Mul, &[], &[reshaped(mixed, &gate.tensor.ne), gate]);
        graph.linear(Q4_K, model.width, gated, None)
    });
    residual(graph, x, |graph, x| model.feed_forward(graph, x))
}

/// GLM 4.7 Flash: latent attention, a sigmoid router, and a shared expert.
fn latent(graph: &mut Graph, tokens: u64, keys: u64) -> Value {
    const HEADS: u64 = 20;
    let model = Transformer { hidden: 1536, ..QWEN3_30B };
    let by_head = |value| view(value, |tensor| tensor.permuted([0, 2, 1, 3]));
    let x = graph.input(&[model.width, tokens]);
    let x = residual(graph, x, |graph, x| {
        let [q, kv] = [(Q4_K, 768), (Q8_0, 576)].map(|(ty, rows)| graph.linear(ty, rows, x, None));
        let q = graph.norm(q);
        let q = reshaped(graph.linear(Q4_K, 256 * HEADS, q, None), &[256, HEADS, tokens]);
        let kv = reshaped(kv, &[576, 1, tokens]);
        let [q_turned, k_turned] =
            [(q, 192..256), (kv, 512..576)].map(|(all, part)| graph.rotated(view(all, |all| all.sliced(0, part)), 0));
        let (up, down) = (graph.typed(Q8_0, &[192, 512, HEADS]), graph.typed(Q8_0, &[512, 256, HEADS]));
        let absorbed = by_head(graph.matmul(up, by_head(view(q, |tensor| tensor.sliced(0, 0..192))), None));
        let compressed = graph.norm(view(kv, |tensor| tensor.sliced(0, 0..512)));
        let q = graph.node(Concat, &[0], &[absorbed, q_turned], F32, &[576, HEADS, tokens]);
        let k = graph.node(Concat, &[0], &[compressed, k_turned], F32, &[576, 1, tokens]);
        let k = graph.cached(k, keys);
        let sources = [by_head(q), k, view(k, |tensor| tensor.sliced(0, 0..512)), graph.typed(F16, &[keys, tokens])];
        let mixed = graph.node(FlashAttnExt, &[1f32.to_bits()], &sources, F32, &[512, HEADS, tokens]);
        let values = by_head(graph.matmul(down, by_head(mixed), None));
        let values = graph.node(Cont, &[], &[values], F32, &[256 * HEADS, tokens]);
        graph.linear(Q4_K, model.width, values, None)
    });
    residual(graph, x, |graph, x| {
        let router = Router { gating: &[Sigmoid], biased: true, chosen: 4, scale: Some(1.8), ..QWEN_ROUTER };
        let parts = [model.experts(graph, x, 64, router), model.feed_forward(graph, x)];
        graph.map(Add, &[], &parts)
    })
}

/// whisper.cpp's encoder, without flash attention.
fn speech_encoder(graph: &mut Graph) -> Value {
    let x = graph.input(&[768, 1500]);
    let normal = graph.layer_norm(x);
    let [q, k] = [(); 2].map(|()| {
        let heads = reshaped(graph.affine(F16, 768, normal), &[64, 12, 1500]);
        view(heads, |tensor| tensor.permuted([0, 2, 1, 3]))
    });
    let k = graph.node(Cpy, &[], &[k], F16, &k.tensor.ne);
    let scores = graph.matmul(k, q, None);
    let (shares, v) = (graph.map(SoftMax, &[0.125], &[scores]), graph.typed(F16, &[1500, 64, 12]));
    let mixed = view(graph.matmul(v, shares, None), |tensor| tensor.permuted([0, 2, 1, 3]));
    let mixed = graph.node(Cont, &[], &[mixed], F32, &[768, 1500]);
    let projected = graph.affine(F16, 768, mixed);
    graph.map(Add, &[], &[projected, x])
}

/// A residual block of a diffusion model's UNet, with direct convolutions.
fn unet(graph: &mut Graph, side: u64, channels: u64) -> Value {
    let lens = [side, side, channels];
    let x = graph.input(&lens);
    let [weight, bias, last_bias] = [(); 3].map(|()| graph.input(&[1, 1, channels]));
    let normal = graph.node(GroupNorm, &[32, EPSILON.to_bits()], &[x], F32, &lens);
    let scaled = graph.map(Mul, &[], &[normal, weight]);
    let shifted = graph.map(Add, &[], &[scaled, bias]);
    let sources = [graph.typed(F16, &[3, 3, channels, channels]), graph.map(Silu, &[], &[shifted])];
    let filtered = graph.node(Conv2d, &[1; 6], &sources, F32, &lens);
    let biased = graph.map(Add, &[], &[filtered, last_bias]);
    graph.map(Add, &[], &[biased, x])
}

pub fn language_models(tokens: u64, keys: u64) -> Vec<(&'static str, Graph)> {
    let dense = [
        ("llama3-8b-q4_k", LLAMA3_8B),
        ("llama3-8b-q4_k_m", Transformer { types: [Q4_K, Q6_K], ..LLAMA3_8B }),
        ("llama2-7b-q4_0", Transformer { hidden: 11008, kv_heads: 32, types: [Q4_0; 2], ..LLAMA3_8B }),
        (
            "qwen3-0.6b-q8_0",
            Transformer { width: 1024, hidden: 3072, heads: 16, kv_heads: 8, types: [Q8_0; 2], ..QWEN3_30B },
        ),
        ("llama3-8b-bf16", Transformer { types: [BF16; 2], ..LLAMA3_8B }),
        ("llama3-8b-iq2", Transformer { types: [IQ2_S, IQ4_XS], ..LLAMA3_8B }),
    ];
    type Layer = fn(&mut Graph, u64, u64) -> Value;
    let others: [(&str, Layer); 7] = [
        ("llama3-8b-kv-q8_0", quantised_cache),
        ("qwen3-30b-a3b", qwen3_moe),
        ("gemma4-12b", gemma),
        ("gemma4-26b-a4b", gemma_moe),
        ("qwen3.5-9b", |graph, tokens, _| recurrent(graph, tokens, 1)),
        ("qwen3.5-9b-attention", gated_attention),
        ("glm4.7-flash", latent),
    ];
    let dense = dense.map(|(name, model)| (name, built(|graph| model.dense(graph, tokens, keys))));
    dense.into_iter().chain(others.map(|(name, layer)| (name, built(|graph| layer(graph, tokens, keys))))).collect()
}

pub fn all() -> Vec<(String, Graph)> {
    let mut all = Vec::new();
    for (tokens, keys) in BATCHES {
        let named = |(name, graph)| (format!("{name}/{tokens}@{keys}"), graph);
        all.extend(language_models(tokens, keys).into_iter().map(named));
    }
    let speech_decoder = built(|graph| {
        let x = graph.input(&[768]);
        graph.speech_layer(F16, 1500, x)
    });
    all.extend([("whisper-decoder".into(), speech_decoder), ("whisper-encoder".into(), built(speech_encoder))]);
    all.extend([(64, 320), (8, 1280)].map(|(side, width)| (format!("unet/{side}"), built(|g| unet(g, side, width)))));
    all
}
