//! A transformer layer, built as llama.cpp builds one, so that fusions and tuned kernels come into play.

use crate::harness::{Graph, Tensor, Type, int};

/// The CPU rounds activations to 8 bits before it multiplies them by quantised weights. Through a few matmuls that
/// moves single values by a few hundredths, where a stale or misplaced value is off by about 1.
pub const TOLERANCE: f32 = 0.06;

const HEAD: usize = 64;
const WIDTH: usize = 2 * HEAD;
const CACHE_ROWS: usize = 256;
const EPSILON: f32 = 1e-2;

fn normalised(g: &Graph, x: Tensor) -> Tensor {
    g.mul(g.rms_norm(x, EPSILON), g.input(&[WIDTH]))
}

fn matmul(g: &Graph, rows: usize, x: Tensor) -> Tensor {
    g.mul_mat(g.weights(Type::Q8_0, &[WIDTH, rows]), x)
}

/// Two heads that share their keys and values.
fn attention(g: &Graph, x: Tensor) -> Tensor {
    let tokens = x.ne()[1];
    let first = g.below(CACHE_ROWS - tokens);
    let rows: Vec<_> = (first..first + tokens).collect();
    let positions = g.indexes(Type::I32, &[tokens], &rows);
    let [q, k, v] = [(2, true), (1, true), (1, false)].map(|(heads, rotated)| {
        let value = g.reshape(matmul(g, heads * HEAD, x), &[HEAD, heads, tokens]);
        if rotated { g.rope(value, positions, int(HEAD), 0) } else { value }
    });
    let [k, v] = [k, v].map(|new| {
        let cache = g.check(g.random(Type::F16, &[HEAD, CACHE_ROWS], 1.0));
        g.set_rows(cache, g.packed_view(new, &[HEAD, tokens], 0), g.indexes(Type::I64, &[tokens], &rows));
        g.permute(g.packed_view(cache, &[HEAD, 1, CACHE_ROWS], 0), 0, 2, 1, 3)
    });

    // A short window, so that the new keys and values weigh in the result.
    let hidden = |at: usize| !(0..4).contains(&(first + at / CACHE_ROWS).wrapping_sub(at % CACHE_ROWS));
    let mask: Vec<_> = (0..tokens * CACHE_ROWS).map(|at| if hidden(at) { f32::NEG_INFINITY } else { 0.0 }).collect();
    let mask = g.values(Type::F16, &[CACHE_ROWS, tokens], &mask);
    let mixed = g.flash_attn_ext(g.permute(q, 0, 2, 1, 3), k, v, mask, (HEAD as f32).sqrt().recip(), 0.0, 0.0);
    matmul(g, WIDTH, g.reshape(mixed, &[WIDTH, tokens]))
}

fn feed_forward(g: &Graph, x: Tensor) -> Tensor {
    matmul(g, WIDTH, g.swiglu_split(matmul(g, WIDTH, x), matmul(g, WIDTH, x)))
}

/// One layer. Its input is leaf 0, and its result is the last tensor that is checked.
pub fn small(tokens: usize) -> impl Fn(&Graph) + Copy {
    deep(1, tokens)
}

pub fn deep(layers: usize, tokens: usize) -> impl Fn(&Graph) + Copy {
    move |g| {
        let layer = |x, _| {
            let x = g.add(attention(g, normalised(g, x)), x);
            g.add(feed_forward(g, normalised(g, x)), x)
        };
        g.check((0..layers).fold(g.input(&[WIDTH, tokens]), layer));
    }
}
