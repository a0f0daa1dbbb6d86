//! A transformer layer, built as llama.cpp builds one, so that fusions and tuned kernels come into play.

use crate::harness::{Graph, Tensor, Type, int};

/// The CPU rounds activations to 8 bits before it multiplies them by quantised weights. Through a few products that
/// moves single values by a few hundredths, where a stale or misplaced value is off by about 1.
pub const TOLERANCE: f32 = 0.06;

const HEAD: usize = 64;
const CACHE_ROWS: usize = 256;
const EXPERTS: usize = 4;
const EPSILON: f32 = 1e-2;

#[derive(Clone, Copy)]
pub struct Layer {
    pub weights: Type,
    pub flash: bool,
    pub head_norm: bool,
    pub bias: bool,
    pub experts: bool,
    pub rope_mode: i32,
    /// How many blocks into its tensor each weight matrix starts.
    pub skipped_blocks: usize,
}

impl Layer {
    pub const PLAIN: Self = Self {
        weights: Type::Q8_0,
        flash: true,
        head_norm: false,
        bias: false,
        experts: false,
        rope_mode: 0,
        skipped_blocks: 0,
    };

    pub fn matrix(&self, g: &Graph, ne: &[usize]) -> Tensor {
        if self.skipped_blocks == 0 {
            return g.weights(self.weights, ne);
        }
        let all = g.weights(self.weights, &[ne[0], ne[1..].iter().product::<usize>() + 1]);
        g.packed_view(all, ne, self.skipped_blocks * all.nb()[0])
    }

    /// Adds the layer for `x`, of shape [width, tokens]. `seen` gets the steps between, and the last is the result.
    pub fn build(&self, g: &Graph, x: Tensor, seen: &mut Vec<Tensor>) -> Tensor {
        let mut see = |tensor| {
            seen.push(tensor);
            tensor
        };
        let [width, tokens, ..] = x.ne();
        let heads = width / HEAD;
        let kv_heads = heads.div_ceil(2);

        let normed = see(g.rms_norm(x, EPSILON));
        let normed = see(g.mul(normed, g.input(&[width])));
        let first = g.below(CACHE_ROWS - tokens);
        let rows: Vec<_> = (first..first + tokens).collect();
        let positions = g.indexes(Type::I32, &[tokens], &rows);
        let [q, k, v] = [(heads, true), (kv_heads, true), (kv_heads, false)].map(|(heads, rotated)| {
            let mut value = see(g.mul_mat(self.matrix(g, &[width, heads * HEAD]), normed));
            if self.bias {
                value = see(g.add(value, g.random(Type::F32, &[heads * HEAD], 0.1)));
            }
            value = g.reshape(value, &[HEAD, heads, tokens]);
            if rotated && self.head_norm {
                value = see(g.rms_norm(value, EPSILON));
                value = see(g.mul(value, g.input(&[HEAD])));
            }
            if rotated { see(g.rope(value, positions, int(HEAD), self.rope_mode)) } else { value }
        });
        let [k, v] = [k, v].map(|new| {
            let cache = g.check(g.random(Type::F16, &[kv_heads * HEAD, CACHE_ROWS], 1.0));
            g.set_rows(
                cache,
                g.packed_view(new, &[kv_heads * HEAD, tokens], 0),
                g.indexes(Type::I64, &[tokens], &rows),
            );
            g.permute(g.packed_view(cache, &[HEAD, kv_heads, CACHE_ROWS], 0), 0, 2, 1, 3)
        });

        // A short window, so that the new keys and values weigh in the result.
        let hidden = |at: usize| !(0..4).contains(&(first + at / CACHE_ROWS).wrapping_sub(at % CACHE_ROWS));
        let mask: Vec<_> =
            (0..tokens * CACHE_ROWS).map(|at| if hidden(at) { f32::NEG_INFINITY } else { 0.0 }).collect();
        let mask = g.values(if self.flash { Type::F16 } else { Type::F32 }, &[CACHE_ROWS, tokens], &mask);
        let (q, scale) = (g.permute(q, 0, 2, 1, 3), (HEAD as f32).sqrt().recip());
        let mixed = if self.flash {
            see(g.flash_attn_ext(q, k, v, mask, scale, 0.0, 0.0))
        } else {
            let shares = see(g.soft_max_ext(g.mul_mat(k, q), mask, scale, 0.0));
            see(g.cont(g.permute(g.mul_mat(g.cont(g.transpose(v)), shares), 0, 2, 1, 3)))
        };
        let projected = see(g.mul_mat(self.matrix(g, &[width, width]), g.reshape(mixed, &[width, tokens])));
        let x = see(g.add(projected, x));

        let normed = see(g.rms_norm(x, EPSILON));
        let normed = see(g.mul(normed, g.input(&[width])));
        let fed = if self.experts {
            let chosen: Vec<_> = (0..tokens).flat_map(|_| g.distinct(2, EXPERTS)).collect();
            let chosen = g.indexes(Type::I32, &[2, tokens], &chosen);
            let product = |input| g.mul_mat_id(self.matrix(g, &[width, width, EXPERTS]), input, chosen);
            let input = g.reshape(normed, &[width, 1, tokens]);
            let (gate, up) = (see(product(input)), see(product(input)));
            let down = product(see(g.swiglu_split(gate, up)));
            let down = see(down);
            let weighted = see(g.mul(down, g.input(&[1, 2, tokens])));
            let [_, expert, token, all] = weighted.nb();
            let [a, b] = [0, expert].map(|offset| g.view_4d(weighted, width, tokens, 1, 1, token, all, all, offset));
            see(g.add(a, b))
        } else {
            let product = |input| g.mul_mat(self.matrix(g, &[width, width]), input);
            let (gate, up) = (see(product(normed)), see(product(normed)));
            let down = product(see(g.swiglu_split(gate, up)));
            see(down)
        };
        see(g.add(fed, x))
    }
}

/// One plain layer. Its input is leaf 0, and its result is the last tensor that is checked.
pub fn small(tokens: usize) -> impl Fn(&Graph) + Copy {
    move |g| _ = g.check(Layer::PLAIN.build(g, g.input(&[128, tokens]), &mut Vec::new()))
}
