//! Recurrences, the indexer and hyper-connections.

use geist_vk::op::Op;
use geist_vk::quant::Type::{F32, I32};
use geist_vk::tensor::Tensor;

use crate::harness::{Arena, LAYOUTS, Layout, Shape, as_floats, assert_close, index};

const TOLERANCE: f32 = 1e-5;

fn scaled(arena: &mut Arena, ne: Shape, scale: f32, shift: f32) -> Vec<f32> {
    arena.random(ne.iter().product()).iter().map(|value| value * scale + shift).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[test]
fn the_delta_rule_takes_any_size_and_keeps_snapshots() {
    let mut arena = Arena::new();
    for (len, heads, tokens, kept) in [(10, 3, 35, 3), (37, 1, 16, 1), (128, 64, 2, 2), (6, 2, 0, 1)] {
        let (vectors, numbers) = ([len, heads, tokens, 1], [1, heads, tokens, 1]);
        let shapes = [vectors, vectors, vectors, numbers, numbers, [len, len, heads, 1]];
        let ranges = [(1.0, 0.0), (1.0 / (len as f32).sqrt(), 0.0), (1.0, 0.0), (0.05, -0.05), (0.5, 0.5), (1.0, 0.0)];
        let values: [_; 6] = std::array::from_fn(|at| scaled(&mut arena, shapes[at], ranges[at].0, ranges[at].1));

        let ([q, k, v, g, beta, mut state], n) = (values.clone(), index(len));
        let (mut expected, mut history) = (Vec::new(), vec![state.clone()]);
        for token in 0..index(tokens) {
            for (row, numbers) in state.chunks_mut(n).enumerate() {
                let at = token * index(heads) + row / n;
                numbers.iter_mut().for_each(|number| *number *= g[at].exp());
                let change = beta[at] * (v[at * n + row % n] - dot(numbers, &k[at * n..]));
                numbers.iter_mut().zip(&k[at * n..]).for_each(|(number, key)| *number += change * key);
                expected.push(dot(numbers, &q[at * n..]) / (len as f32).sqrt());
            }
            history.push(state.clone());
        }
        expected.extend(history.iter().rev().take(index(kept)).flatten());

        // The largest state has room only once.
        for &layout in &LAYOUTS[..if heads < 8 { 3 } else { 1 }] {
            let sources: [_; 6] = std::array::from_fn(|at| arena.floats(shapes[at], layout, &values[at]));
            let dst = arena.tensor(F32, [len * heads, tokens + len * kept, 1, 1], layout);
            let found = as_floats(&arena.run(Op::GatedDeltaNet, &[u32::try_from(kept).unwrap()], &sources, dst));
            assert_close(&found, &expected, TOLERANCE, &format!("rows of {len}, {layout:?}"));
            arena.clear();
        }
    }
}

#[test]
fn a_bad_state_id_gives_nan_for_its_sequence_alone() {
    let mut arena = Arena::new();
    let shapes = [[8, 2, 2, 2], [2, 2, 1, 2], [2, 1, 2, 1], [1, 2, 1, 1], [8, 1, 1, 2], [8, 1, 1, 2]];
    let mut sources = Vec::from(shapes.map(|ne| {
        let values = scaled(&mut arena, ne, 1.0, 0.0);
        arena.floats(ne, Layout::Packed, &values)
    }));
    sources.push(arena.indexes(I32, Layout::Packed, &[1, 2]));
    let dst = arena.tensor(F32, [8 + 64, 1, 1, 1], Layout::Packed);
    let nans: Vec<bool> = as_floats(&arena.run(Op::SsmScan, &[1], &sources, dst)).iter().map(|v| v.is_nan()).collect();
    assert_eq!(nans, [vec![false; 4], vec![true; 4], vec![false; 32], vec![true; 32]].concat());
}

/// ggml's cases check the packed layout.
#[test]
fn results_do_not_depend_on_layout() {
    let (tokens, state, rwkv) = ([12, 2, 38, 1], [12 * 12 * 2, 2, 1, 1], [24, 38 + 12 * 2, 1, 1]);
    let (groups, streams, gains) = ([20, 2, 18, 2], [36, 4, 5, 1], [4, 5, 1, 1]);
    let ssm = |a| vec![[20, 3, 4, 2], [3, 4, 18, 2], [4, 18, 2, 1], a, groups, groups];
    let one = 1f32.to_bits();
    let cases: [(Op, &[u32], Vec<Shape>, Shape); 12] = [
        (Op::SsmConv, &[], vec![[40, 70, 2, 1], [4, 70, 1, 1]], [70, 37, 2, 1]),
        (Op::SsmConv, &[], vec![[22, 5, 2, 1], [20, 5, 1, 1]], [5, 3, 2, 1]),
        (Op::SsmScan, &[2], ssm([1, 4, 1, 1]), [24 * (18 + 2 * 20), 1, 1, 1]),
        (Op::SsmScan, &[1], ssm([20, 4, 1, 1]), [24 * (18 + 20), 1, 1, 1]),
        (Op::RwkvWkv6, &[], vec![tokens, tokens, tokens, [12, 2, 1, 1], tokens, state], rwkv),
        (Op::RwkvWkv7, &[], [&[tokens; 6][..], &[state]].concat(), rwkv),
        (Op::GatedLinearAttn, &[one], [&[tokens; 4][..], &[state]].concat(), rwkv),
        (Op::LightningIndexer, &[], vec![[20, 5, 3, 2], [20, 1, 33, 2], [5, 3, 1, 2], [33, 3, 1, 1]], [33, 3, 1, 2]),
        (Op::Dsv4HcPre, &[one], vec![streams, gains], [36, 5, 1, 1]),
        (Op::Dsv4HcPre, &[one, 1], vec![streams, streams], [36, 5, 1, 1]),
        (Op::Dsv4HcPost, &[], vec![[36, 5, 1, 1], streams, gains, [4, 4, 5, 1]], streams),
        (Op::Dsv4HcComb, &[0, 3], vec![[24, 5, 1, 1], [3, 1, 1, 1], [24, 1, 1, 1]], [4, 4, 5, 1]),
    ];
    let mut arena = Arena::new();
    for (op, params, shapes, result) in cases {
        let values: Vec<_> = shapes.iter().map(|&ne| scaled(&mut arena, ne, 0.5, 0.0)).collect();
        // Keys are read through a decoder, which takes rows without gaps.
        let scattered = if op == Op::LightningIndexer { Layout::Rows } else { Layout::Elements };
        let [packed, odd, in_place] =
            [(Layout::Packed, false), (scattered, false), (Layout::Packed, true)].map(|case| {
                let (layout, in_place) = case;
                let mut sources: Vec<_> =
                    shapes.iter().zip(&values).map(|(&ne, v)| arena.floats(ne, layout, v)).collect();
                if op == Op::SsmScan {
                    sources.push(arena.indexes(I32, layout, &[1, 0]));
                }
                let dst = arena.tensor(F32, result, layout);
                let dst = if in_place { Tensor { offset: sources[0].offset, ..dst } } else { dst };
                let found = as_floats(&arena.run(op, params, &sources, dst));
                arena.clear();
                found
            });
        assert_close(&odd, &packed, TOLERANCE, &format!("{op}, scattered"));
        assert_close(&in_place, &packed, 0.0, &format!("{op}, in place"));
    }
}

#[test]
fn the_indexer_takes_values_past_the_range_of_f16() {
    let mut arena = Arena::new();
    let (len, heads) = (32, 67);
    for (keys, tokens) in [(8001, 1), (2700, 3), (430, 19)] {
        let shapes = [[len, heads, tokens, 1], [len, 1, keys, 1], [heads, tokens, 1, 1], [keys, tokens, 1, 1]];
        let scales = [1e6, 1e7, 1e-13, 1.0];
        let values: [_; 4] = std::array::from_fn(|at| scaled(&mut arena, shapes[at], scales[at], 0.0));
        let ([q, k, weights, mask], n) = (&values, index(len));
        let score = |(at, mask): (usize, &f32)| {
            let (key, token) = (&k[at % index(keys) * n..][..n], at / index(keys));
            let rows = token * index(heads)..(token + 1) * index(heads);
            mask + rows.map(|row| weights[row] * dot(key, &q[row * n..]).max(0.0)).sum::<f32>()
        };
        let expected: Vec<f32> = mask.iter().enumerate().map(score).collect();
        let sources: [_; 4] = std::array::from_fn(|at| arena.floats(shapes[at], Layout::Rows, &values[at]));
        let dst = arena.tensor(F32, shapes[3], Layout::Elements);
        // Matrix units round both operands to 11 bits.
        assert_close(&as_floats(&arena.run(Op::LightningIndexer, &[], &sources, dst)), &expected, 1e-3, "scores");
        arena.clear();
    }
}
