//! Matmuls and attention on numbers that f16 cannot hold, and at the precision that is asked for.
//!
//! The answers are worked out here in f64, from the operands as they are stored.

use crate::hard_cases::with_and_without_matrices;
use crate::harness::Placement::Separate;
use crate::harness::Type::{self, *};
use crate::harness::{Backend, Graph, Session, Tensor, ggml, setting};

/// Tolerances, as shares of the size that a result of random operands has. The first allows an input of bytes.
const ROUNDED: f64 = 0.03;
const EXACT: f64 = 2e-5;
const HALVES: f64 = 4e-3;
/// A block of zeros may have a scale that is subnormal in f32, where sums are not exact.
const TINY: f64 = 1e-35;

fn rows_of(session: &Session, leaf: usize) -> Vec<Vec<f64>> {
    let (tensor, bytes) = &session.graph.data.borrow()[leaf];
    let numbers = tensor.ty().decode(bytes);
    numbers.chunks((*tensor).ne()[0]).map(|row| row.iter().map(|&number| number.into()).collect()).collect()
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

/// Random rows, each of the size that `size` gives for its number.
fn sized_rows(g: &Graph, ty: Type, ne: [usize; 2], size: impl Fn(usize) -> f32) -> Tensor {
    g.values(ty, &ne, &(0..ne[1]).flat_map(|row| g.floats(ne[0], size(row))).collect::<Vec<_>>())
}

/// The graph's first two leaves are the factors. Rows that their type cannot hold are passed over.
#[track_caller]
fn assert_matmul(tolerance: f64, build: impl FnOnce(&Graph) -> Tensor) {
    let backend = Backend::vulkan();
    let session = Session::new(&backend, Separate, 1, |g| _ = g.check(build(g)));
    let (found, [weights, x]) = (session.run().remove(0), [0, 1].map(|leaf| rows_of(&session, leaf)));
    for (at, &found) in found.iter().enumerate() {
        let (row, column) = (&weights[at % weights.len()], &x[at / weights.len()]);
        let terms: Vec<_> = row.iter().zip(column).map(|(weight, x)| weight * x).collect();
        let (wanted, limit) = (terms.iter().sum::<f64>(), tolerance * dot(&terms, &terms).sqrt() + TINY);
        let is_right = if wanted.is_finite() { (f64::from(found) - wanted).abs() <= limit } else { !found.is_finite() };
        assert!(is_right, "element {at} is {found}, not {wanted}:\n{}", session.graph.listing());
    }
}

#[test]
fn weights_of_a_hundred_thousand() {
    with_and_without_matrices(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Separate, 0, |g| {
            g.check(g.mul_mat(g.constant(Q8_0, &[256, 64], 1e5), g.constant(F32, &[256, 64], 1.0)));
        });
        assert!(session.run()[0].iter().all(|sum| (sum / 25_600_000.0 - 1.0).abs() < 1e-3));
    });
}

#[test]
fn weights_keep_the_range_of_their_type() {
    with_and_without_matrices(|| {
        // A software driver takes seconds to build each kernel.
        let (types, shapes) = match setting("ALL_RANGES", 0) {
            0 => (vec![Q4_K, MXFP4], vec![[256, 1], [256, 4], [256, 17]]),
            _ => (
                [&Type::ENCODABLE[..], &[IQ2_S, IQ3_XXS, IQ3_S, F16, BF16]].concat(),
                vec![[256, 1], [512, 4], [8448, 8], [2048, 16], [256, 40], [8192, 130]],
            ),
        };
        for ty in types {
            let sizes: &[f32] = match ty {
                MXFP4 | BF16 => &[1.0, 1e-7, 3e4, 1e-8, 1e-20, 1e20, 0.0, 1e-10, 300.0],
                Q8_0 | Q4_0 | Q4_K | Q6_K => &[1.0, 3e4, 1e-3, 1e5, 1e-5, 0.0],
                _ => &[1.0, 3e4, 1e-3, 1e-4, 0.0],
            };
            for &[len, columns] in &shapes {
                assert_matmul(ROUNDED, |g| {
                    g.mul_mat(sized_rows(g, ty, [len, 45], |row| sizes[row % sizes.len()]), g.input(&[len, columns]))
                });
            }
        }
    });
}

#[test]
fn a_column_that_is_not_finite_spoils_no_other() {
    with_and_without_matrices(|| {
        for columns in [4, 17] {
            assert_matmul(ROUNDED, |g| {
                let weights = sized_rows(g, Q4_K, [256, 45], |row| [1.0, 1e5][row % 2]);
                let mut x = g.floats(256 * columns, 1.0);
                (x[7], x[2 * 256 + 100]) = (f32::NAN, f32::INFINITY);
                g.mul_mat(weights, g.values(F32, &[256, columns], &x))
            });
        }
    });
}

/// As attention without its fused op multiplies masked values.
#[test]
fn huge_weights_that_meet_zeros_hide_no_others() {
    with_and_without_matrices(|| {
        for columns in [4, 17] {
            assert_matmul(HALVES, |g| {
                let scaled = |rows: usize, even: f32| -> Vec<f32> {
                    g.floats(256 * rows, 1.0).iter().zip([even, 1.0].iter().cycle()).map(|(x, by)| x * by).collect()
                };
                let weights = g.values(BF16, &[256, 45], &scaled(45, 1e12));
                // As bf16 holds it, since a device may round it to that, as the CPU does.
                let input = Vec::from_iter(scaled(columns, 0.0).into_iter().map(|x| half::bf16::from_f32(x).to_f32()));
                g.mul_mat(weights, g.values(F32, &[256, columns], &input))
            });
        }
    });
}

#[test]
fn f32_weights_are_exact() {
    with_and_without_matrices(|| {
        let backend = Backend::vulkan();
        let identity: Vec<_> = (0..64 * 64).map(|at| f32::from(at / 64 == at % 64)).collect();
        let session = Session::new(&backend, Separate, 0, |g| {
            g.check(g.mul_mat(g.values(F32, &[64, 64], &identity), g.constant(F32, &[64, 16], 100_001.0)));
        });
        assert_eq!(session.run()[0], [100_001.0; 64 * 16]);
        // The last has its sums split among workgroups.
        for [len, rows, columns] in [[256, 21, 5], [256, 21, 12], [2000, 70, 70]] {
            assert_matmul(EXACT, |g| g.mul_mat(g.input(&[len, rows]), g.input(&[len, columns])));
        }
    });
}

#[test]
fn f32_kernels_convolve_exactly() {
    with_and_without_matrices(|| {
        let backend = Backend::vulkan();
        let identity: Vec<_> = (0..64 * 64).map(|at| f32::from(at / 64 == at % 64)).collect();
        let session = Session::new(&backend, Separate, 0, |g| {
            let (kernels, image) = (g.values(F32, &[1, 1, 64, 64], &identity), g.constant(F32, &[4, 4, 64], 100_001.0));
            g.check(g.conv_2d_direct(kernels, image, 1, 1, 0, 0, 1, 1));
        });
        assert_eq!(session.run()[0], [100_001.0; 64 * 16]);
    });
}

#[test]
fn f16_is_stored_with_ties_to_even_and_read_with_its_subnormals() {
    with_and_without_matrices(|| {
        let (ulp, step) = (2f32.powi(-10), 2f32.powi(-24));
        let ties =
            [1.0 + ulp / 2.0, 1.0 + 1.5 * ulp, 1.0 + 0.9 * ulp, step / 2.0, 1.5 * step, -700.6 * step, 1023.5 * step];
        let numbers = [&ties[..], &[65519.0, 65520.0, -1e9, f32::INFINITY, -0.0]].concat();
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Separate, 0, |g| {
            let narrow = g.check(g.cast(g.values(F32, &[numbers.len()], &numbers), F16));
            g.check(g.cast(narrow, F32));
        });
        let wanted: Vec<_> = numbers.iter().map(|&number| half::f16::from_f32(number).to_f32()).collect();
        assert_eq!(session.run(), [wanted.clone(), wanted]);
    });
}

#[test]
fn either_precision_word_asks_for_f32() {
    with_and_without_matrices(|| {
        for (ty, columns) in [(Q8_0, 1), (Q8_0, 17), (F16, 4), (F16, 17)] {
            for is_of_sums in [true, false] {
                assert_matmul(EXACT, |g| {
                    let matmul = g.mul_mat(g.random(ty, &[256, 21], 1.0), g.input(&[256, columns]));
                    assert!(match is_of_sums {
                        true => ggml::prec_set_acc(matmul, ggml::PRECISION_F32),
                        false => ggml::prec_set_src(matmul, ggml::PRECISION_F32, 1),
                    });
                    matmul
                });
            }
        }
    });
}

/// One head. `build` gives the queries, keys, values and mask, which are the graph's leaves in that order.
/// Each token is judged by its own largest result. Gives the results.
#[track_caller]
fn assert_attention(scale: f32, build: impl FnOnce(&Graph) -> [Tensor; 4]) -> Vec<f32> {
    let backend = Backend::vulkan();
    let session = Session::new(&backend, Separate, 1, |g| {
        let [q, k, v, mask] = build(g);
        g.check(g.flash_attn_ext(q, k, v, mask, scale, 0.0, 0.0));
    });
    let (results, [q, k, v, mask]) = (session.run().remove(0), [0, 1, 2, 3].map(|leaf| rows_of(&session, leaf)));
    for (token, found) in results.chunks(v[0].len()).enumerate() {
        let seen: Vec<_> = (0..k.len()).filter(|&key| mask[token][key].is_finite()).collect();
        let scores: Vec<_> =
            seen.iter().map(|&key| f64::from(scale) * dot(&q[token], &k[key]) + mask[token][key]).collect();
        let peak = scores.iter().copied().fold(f64::MIN, f64::max);
        let weights: Vec<_> = scores.iter().map(|score| (score - peak).exp()).collect();
        let column = |at: usize| seen.iter().map(|&key| v[key][at]).collect::<Vec<_>>();
        let wanted: Vec<_> =
            (0..found.len()).map(|at| dot(&weights, &column(at)) / weights.iter().sum::<f64>()).collect();
        let limit = HALVES * wanted.iter().filter(|x| x.is_finite()).fold(0.0, |peak: f64, x| peak.max(x.abs()));
        for (at, (&found, wanted)) in found.iter().zip(wanted).enumerate() {
            let is_right =
                if wanted.is_finite() { (f64::from(found) - wanted).abs() <= limit } else { !found.is_finite() };
            assert!(is_right, "{token}, {at} is {found}, not {wanted}:\n{}", session.graph.listing());
        }
    }
    results
}

fn head_sizes() -> Vec<usize> {
    if setting("ALL_RANGES", 0) == 0 { vec![64] } else { vec![64, 128, 256, 512] }
}

#[test]
fn attention_keeps_the_range_of_queries_keys_and_values() {
    with_and_without_matrices(|| {
        let cases = [
            (F16, [1e5, 1.0, 1.0]),
            (F16, [1e-8, 1.0, 1.0]),
            (Q8_0, [1e5, 1.0, 1e-3]),
            (Q8_0, [1.0, 1e5, 1.0]),
            (Q8_0, [1e-8, 1.0, 1e5]),
            (BF16, [1.0, 1e-9, 1.0]),
            (BF16, [1.0, 1.0, 1e-9]),
            (BF16, [1e-9, 1e20, 1e30]),
        ];
        for (head, (ty, [q, k, v])) in head_sizes().into_iter().flat_map(|head| cases.map(|case| (head, case))) {
            for [tokens, keys] in [[1, 100], [40, 100], [40, 1100]] {
                assert_attention(0.5 / (q * k), |g| {
                    let cache = |size| g.random(ty, &[head, keys], size);
                    [g.random(F32, &[head, tokens], q), cache(k), cache(v), g.random(F16, &[keys, tokens], 1.0)]
                });
            }
        }
    });
}

#[test]
fn small_attention_weights_add_up() {
    const KEYS: usize = 8192;
    with_and_without_matrices(|| {
        for lead in [18.0, 24.0] {
            assert_attention(1.0, |g| {
                let [q, k] = [16, KEYS].map(|rows| g.random(F32, &[64, rows], 0.1));
                let v: Vec<_> = g.floats(64 * KEYS, 100.0).iter().map(|noise| noise + 3000.0).collect();
                let mask: Vec<_> = (0..16 * KEYS).map(|at| if at % KEYS == 0 { lead } else { 0.0 }).collect();
                [q, k, g.values(F16, &[64, KEYS], &[&[0.0; 64], &v[64..]].concat()), g.values(F16, &[KEYS, 16], &mask)]
            });
        }
    });
}

#[test]
fn what_one_sequence_holds_changes_no_bit_of_another() {
    const TOKENS: usize = 48;
    const FIRST: usize = 21;
    with_and_without_matrices(|| {
        let is_seen = |key: usize, token: usize| key <= token && (key < FIRST) == (token < FIRST);
        let mask = (0..TOKENS * TOKENS).map(|at| if is_seen(at % TOKENS, at / TOKENS) { 0.0 } else { -f32::INFINITY });
        let mask: Vec<_> = mask.collect();
        let [nan, infinity] = [f32::NAN, f32::INFINITY];
        let cases = [(F16, [nan, infinity]), (BF16, [1e12, nan]), (Q8_0, [1e6, -3e5])];
        for (head, (ty, junks)) in head_sizes().into_iter().flat_map(|head| cases.map(|case| (head, case))) {
            let second_sequence = |junk: [f32; 2]| {
                let results = assert_attention(0.125, |g| {
                    let q = g.input(&[head, TOKENS]);
                    let [k, v] = junk.map(|junk| {
                        let mut numbers = g.floats(head * TOKENS, 1.0);
                        numbers[9 * head + 3] = junk;
                        g.values(ty, &[head, TOKENS], &numbers)
                    });
                    [q, k, v, g.values(F16, &[TOKENS, TOKENS], &mask)]
                });
                results[FIRST * head..].to_vec()
            };
            let clean = second_sequence([0.5; 2]);
            for junk in [[0.5, junks[0]], [0.5, junks[1]], [junks[0], 0.5]] {
                assert!(second_sequence(junk) == clean, "{ty:?}, head {head}, {junk:?}");
            }
        }
    });
}

#[test]
fn heads_may_have_any_size() {
    with_and_without_matrices(|| {
        for (ty, [key_len, value_len], tokens) in [(F16, [100, 100], 1), (F16, [100, 100], 40), (F32, [21, 13], 40)] {
            assert_attention(0.3, |g| {
                let q = g.input(&[key_len, tokens]);
                let [k, v] = [key_len, value_len].map(|len| g.random(ty, &[len, 1100], 1.0));
                [q, k, v, g.random(F16, &[1100, tokens], 1.0)]
            });
        }
    });
}
