//! Flash attention on hard masks and caches.

use crate::hard_cases::with_and_without_matrices;
use crate::harness::Placement::{Reusing, Separate};
use crate::harness::{Backend, Child, Graph, Session, Tensor, Type, assert_all_close, assert_like_cpu, ggml, setting};
use crate::model;
use crate::threads::together;

#[test]
fn attention_finds_keys_beyond_long_gaps_in_the_mask() {
    const KEYS: usize = 4096;
    with_and_without_matrices(|| {
        assert_like_cpu(Reusing, 5e-3, |g| {
            let [k, v] = [(); 2].map(|()| g.random(Type::F16, &[32, KEYS], 1.0));
            let is_seen = |key| [300, 420, 3000].contains(&key);
            let mask: Vec<_> = (0..KEYS * 64).map(|at| if is_seen(at % KEYS) { 0.0 } else { -f32::INFINITY }).collect();
            let mask = g.values(Type::F16, &[KEYS, 64], &mask);
            g.check(g.flash_attn_ext(g.input(&[32, 64, 8]), k, v, mask, 0.125, 0.0, 0.0));
        });
    });
}

#[test]
fn attention_caches_pass_the_range_of_f16() {
    with_and_without_matrices(|| {
        assert_like_cpu(Reusing, 5e-3, |g| {
            // The larger head is sliced even on a software driver.
            for head in [32, 72] {
                for size in [1e9, 1e-9] {
                    let q = g.random(Type::F32, &[head, 40], 1.0 / size);
                    let k = g.random(Type::F32, &[head, 100], size);
                    // Later values are larger, so that their scale changes on the way.
                    let values: Vec<_> = (0..100 * head).map(|at| 1e7 * at as f32 * (at as f32).sin()).collect();
                    let v = g.values(Type::F32, &[head, 100], &values);
                    g.check(g.flash_attn_ext(q, k, v, g.random(Type::F16, &[100, 40], 1.0), 1.0, 0.0, 0.0));
                }
            }
        });
    });
}

#[test]
fn junk_under_an_attention_mask_changes_no_bit() {
    with_and_without_matrices(|| {
        let backend = Backend::vulkan();
        for queries in [1, 64] {
            let session = Session::new(&backend, Separate, 0, |g| {
                let [k, v] = [(); 2].map(|()| g.random(Type::F16, &[32, 256], 1.0));
                let mask: Vec<_> =
                    (0..256 * queries).map(|at| if at % 256 < 128 { 0.0 } else { -f32::INFINITY }).collect();
                let mask = g.values(Type::F16, &[256, queries], &mask);
                g.check(g.flash_attn_ext(g.input(&[32, queries, 2]), k, v, mask, 0.125, 0.0, 0.0));
            });
            let first = session.run();
            // As f16, these bytes make a number near the largest, and NaN.
            for junk in [0x7B, 0xFF] {
                (0..2).for_each(|leaf| ggml::backend_tensor_memset(session.leaf(leaf), junk, 128 * 64, 128 * 64));
                assert!(session.run() == first, "{queries} queries, junk {junk:#x}");
            }
        }
    });
}

/// Some of its blocks pass the range of f16, and others hold junk that the mask hides.
#[test]
fn a_long_prompt_decodes_a_quantised_cache_once() {
    const HEAD: usize = 32;
    const KEYS: usize = 1100;
    const TOKENS: usize = 130;
    let child = Child::of(|| {
        for (key_type, largest) in [(Type::Q8_0, 1.0), (Type::F16, 1e6)] {
            assert_like_cpu(Reusing, 5e-3, |g| {
                let size = |key| {
                    if key == 700 {
                        largest
                    } else if key >= 1090 {
                        5e6
                    } else {
                        1.0
                    }
                };
                let values: Vec<_> =
                    (0..2 * HEAD * KEYS).map(|at| size(at / HEAD % KEYS) * (at as f32).sin()).collect();
                let (k, v) =
                    (g.random(key_type, &[HEAD, KEYS, 2], 1.0), g.values(Type::Q8_0, &[HEAD, KEYS, 2], &values));
                let is_seen = |at| at % KEYS < 960 + at / KEYS;
                let mask: Vec<_> =
                    (0..KEYS * TOKENS).map(|at| if is_seen(at) { 0.0 } else { -f32::INFINITY }).collect();
                let mask = g.values(Type::F16, &[KEYS, TOKENS], &mask);
                g.check(g.flash_attn_ext(g.input(&[HEAD, TOKENS, 8]), k, v, mask, 0.125, 0.0, 0.0));
            });
        }
    });
    child.strict().validated().with_matrices().run();
}

/// Values below 1 in size, but for `count` at random places that are one of `outliers`.
fn with_outliers(g: &Graph, ne: &[usize], count: usize, outliers: &[f32]) -> Tensor {
    let mut values = g.floats(ne.iter().product(), 0.999);
    for _ in 0..count {
        let at = g.below(values.len());
        values[at] = g.pick(outliers);
    }
    g.values(Type::F32, ne, &values)
}

/// A random mask with one block that is hidden, or zero.
fn mask_with_a_block(g: &Graph, keys: usize, tokens: usize) -> Tensor {
    const BLOCK_KEYS: usize = 128;
    const BLOCK_TOKENS: usize = 64;
    let mut mask = g.floats(keys * tokens, 1.0);
    let (first_key, first_token, value) = (g.below(keys), g.below(tokens), g.pick(&[-f32::INFINITY, 0.0]));
    for row in mask.chunks_mut(keys).skip(first_token).take(BLOCK_TOKENS) {
        row[first_key..keys.min(first_key + BLOCK_KEYS)].fill(value);
    }
    g.values(Type::F16, &[keys, tokens], &mask)
}

/// On a large GPU this has a survey, split keys, a merge, scaled tiles and arguments that spill.
fn ragged_prompt_of(g: &Graph, operand: impl Fn(&[usize]) -> Tensor) {
    const HEAD: usize = 72;
    const HEADS: usize = 4;
    const TOKENS: usize = 75;
    const KEYS: usize = 1024;
    let [q, k, v] = [TOKENS, KEYS, KEYS].map(|rows| operand(&[HEAD, rows, HEADS]));
    let result = g.flash_attn_ext(q, k, v, mask_with_a_block(g, KEYS, TOKENS), 0.125, 8.0, 0.0);
    ggml::flash_attn_ext_add_sinks(result, g.random(Type::F32, &[HEADS], 10.0));
    g.check(result);
}

/// A few numbers raise the scale of their tile, or have no exponent.
fn ragged_prompt(g: &Graph) {
    ragged_prompt_of(g, |ne| with_outliers(g, ne, g.below(4), &[-1.0, 1.0, 0.0, -0.0]));
}

/// A scale that misses one of these outliers takes it past the range of f16.
#[test]
fn every_thread_counts_towards_the_scale_of_a_tile() {
    with_and_without_matrices(|| {
        assert_like_cpu(Reusing, 5e-3, |g| ragged_prompt_of(g, |ne| with_outliers(g, ne, 32, &[-16.0, 16.0])));
    });
}

/// A run that differs from the first points to a race; runs that agree but miss the CPU's result point to the data.
#[test]
fn prompts_from_many_threads_repeat_exactly_and_match_the_cpu() {
    let child = Child::of(|| {
        let (threads, first, count) = (setting("THREADS", 8), setting("SEED", 0), setting("PROMPTS", 16));
        together(threads, |thread| {
            let (cpu, vulkan) = (Backend::cpu(), Backend::vulkan());
            // Runs between the repeats, so that what they find in scratch memory is not already right.
            let other = Session::new(&vulkan, Separate, first + count, ragged_prompt);
            for seed in (first..first + count).skip(thread).step_by(threads) {
                let session = Session::new(&vulkan, Separate, seed, ragged_prompt);
                let found = session.run();
                for run in 1..=setting("REPEATS", 2) {
                    assert_eq!(other.start(), 0);
                    assert_all_close(&session.run(), &found, 0.0, || {
                        format!("seed {seed}, run {run} against the first")
                    });
                }
                let is_intact = session.graph.data.borrow().iter().all(|(leaf, bytes)| leaf.bytes() == *bytes);
                assert!(is_intact, "seed {seed}: an input came back changed");
                let wanted = Session::new(&cpu, Separate, seed, ragged_prompt).run();
                assert_all_close(&found, &wanted, 1e-4, || format!("seed {seed} against the CPU"));
            }
        });
    });
    child.strict().validated().with_matrices().run();
}

#[test]
fn every_tiling_without_matrices_matches_the_cpu() {
    let child = Child::of(|| _ = assert_like_cpu(Reusing, 1e-4, ragged_prompt));
    let child = child.strict().validated().with("GGML_VK_DISABLE_COOPMAT", 1).with("GEIST_VK_LOG", "debug");
    for tiling in ["tiled.lanes=4,tiled.rows=2,strided_lanes=1", "tiled.threads=256,tiled.rows=4,profile.cores=64"] {
        child.with("GEIST_VK_TUNE", tiling).says(&["built tiled.f32"]);
    }
}

/// As on AMD's own drivers.
#[test]
fn attention_and_matmuls_are_right_with_constant_indexes_into_their_matrices() {
    let child = Child::of(|| _ = assert_like_cpu(Reusing, model::TOLERANCE, model::small(20)));
    child.strict().validated().with_matrices().with("GEIST_VK_DISABLE", "known-layout,matrix-arrays").run();
}
