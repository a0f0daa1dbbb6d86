//! Element-wise, row, sampling and training kernels on a device, for what ggml's own op tests leave out: odd views,
//! ties, bad indexes, extreme values and very long rows. Each graph runs with all features and on the floor.

use geist_vk::backend::Memory;
use geist_vk::feature::Features;
use geist_vk::graph::Node;
use geist_vk::op::Op::{self, *};
use geist_vk::quant::Type;
use geist_vk::tensor::{Region, Tensor};

use crate::harness::{Arena, FLOOR, Layout, Tolerance, as_floats, assert_close, device, execute, index, shape};

/// Seeded values from -4 to 4, in `levels` steps.
fn noise(count: u64, levels: u16) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(count);
    (0..count).map(|_| f32::from(rng.u16(..levels)) / f32::from(levels) * 8.0 - 4.0).collect()
}

#[derive(Clone)]
struct Array {
    ty: Type,
    ne: [u64; 4],
    words: Vec<u32>,
}

fn floats(lens: &[u64], values: &[f32]) -> Array {
    Array { ty: Type::F32, ne: shape(lens), words: values.iter().map(|value| value.to_bits()).collect() }
}

fn ints(lens: &[u64], values: &[i32]) -> Array {
    Array { ty: Type::I32, ne: shape(lens), words: values.iter().map(|value| value.cast_unsigned()).collect() }
}

/// Runs the op on packed arrays, and then on scattered ones on the floor: there in place, if the result is like the
/// first source.
fn results(op: Op, params: &[u32], sources: &[&Array], ty: Type, lens: &[u64]) -> [Vec<u32>; 2] {
    [(Layout::Packed, &[][..]), (Layout::Elements, FLOOR)].map(|(layout, disabled)| {
        let mut arena = Arena::new();
        arena.disabled = disabled;
        let bytes = |array: &Array| Vec::from_iter(array.words.iter().flat_map(|word| word.to_le_bytes()));
        let placed: Vec<_> =
            sources.iter().map(|array| arena.filled(array.ty, array.ne, layout, &bytes(array))).collect();
        let alike = |first: &Tensor| layout != Layout::Packed && (first.ty, first.ne) == (ty, shape(lens));
        let dst = placed.first().copied().filter(alike).unwrap_or_else(|| arena.tensor(ty, shape(lens), layout));
        as_floats(&arena.run(op, params, &placed, dst)).into_iter().map(f32::to_bits).collect()
    })
}

/// `slack` is the absolute error allowed on top of the relative one.
fn rounding(slack: f64) -> Tolerance {
    Tolerance { relative: 2e-5, absolute: slack, ..Tolerance::default() }
}

fn check(op: Op, params: &[u32], sources: &[&Array], lens: &[u64], want: &[f64], slack: f64) {
    for got in results(op, params, sources, Type::F32, lens) {
        assert_close(&Vec::from_iter(got.into_iter().map(f32::from_bits)), want, rounding(slack), op.name());
    }
}

fn wide(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

fn layer_normed(row: &[f64]) -> Vec<f64> {
    let mean = row.iter().sum::<f64>() / row.len() as f64;
    let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
    row.iter().map(|x| (x - mean) / variance.sqrt()).collect()
}

#[test]
fn activations_are_accurate_near_zero_and_saturate_far_from_it() {
    let values =
        [0.0, 1e-6, -1e-6, 0.01, -0.24, 0.26, 0.5, -2.5, 0.499_999_97, -15.0, 19.0, 200.0, -200.0, 1e30, -1e30];
    type Reference = fn(f64) -> f64;
    let references: [(Op, Reference); 7] = [
        (Tanh, f64::tanh),
        (Round, f64::round),
        (Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (Silu, |x| x / (1.0 + (-x).exp())),
        (Elu, |x| if x > 0.0 { x } else { x.exp_m1() }),
        (Softplus, |x| if x > 40.0 { x } else { x.exp().ln_1p() }),
        (Gelu, |x| x / (1.0 + (-(8.0 / std::f64::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3))).exp())),
    ];
    for (op, reference) in references {
        let want: Vec<_> = wide(&values).into_iter().map(reference).collect();
        check(op, &[], &[&floats(&[15], &values)], &[15], &want, 1e-30);
    }
}

#[test]
fn sines_of_large_angles_are_accurate() {
    let angles = [0.5, -3.0, 100.0, -1234.5, 10_000.25, 100_000.0, -1e6, 3e9, 1e20, -3e38];
    let want: Vec<_> = wide(&angles).into_iter().map(f64::sin).collect();
    check(Sin, &[], &[&floats(&[10], &angles)], &[10], &want, 1e-5);
}

#[test]
fn row_kernels_handle_every_length_of_row() {
    for (len, rows) in [(3, 70), (100, 5), (1028, 3), (20_000, 2), (150_001, 2)] {
        let values = noise(len * rows, u16::MAX);
        let src = floats(&[len, rows], &values);
        let by_row = |of: fn(&[f64]) -> Vec<f64>| wide(&values).chunks(index(len)).flat_map(of).collect::<Vec<_>>();
        let soft_max = by_row(|row| {
            let sum: f64 = row.iter().map(|x| x.exp()).sum();
            row.iter().map(|x| x.exp() / sum).collect()
        });
        let running = by_row(|row| {
            let mut sum = 0.0;
            Vec::from_iter(row.iter().map(|x| {
                sum += x;
                sum
            }))
        });
        check(SoftMax, &[1f32.to_bits()], &[&src], &[len, rows], &soft_max, 0.0);
        check(Norm, &[], &[&src], &[len, rows], &by_row(layer_normed), 1e-5);
        check(Cumsum, &[], &[&src], &[len, rows], &running, 1e-3);
        check(SumRows, &[], &[&src], &[1, rows], &by_row(|row| vec![row.iter().sum()]), 1e-3);
        check(Sum, &[], &[&src], &[1], &[wide(&values).iter().sum()], 1e-3);
    }
}

#[test]
fn a_norm_survives_a_large_mean() {
    let values: Vec<f32> = noise(512, 64).iter().map(|x| x + 10_000.0).collect();
    check(Norm, &[], &[&floats(&[512], &values)], &[512], &layer_normed(&wide(&values)), 2e-3);
}

#[test]
fn a_norm_survives_squares_whose_sum_is_past_f32() {
    let signs = [1.0, -1.0].repeat(256);
    let values: Vec<f32> = signs.iter().map(|sign| sign * 1e19).collect();
    check(RmsNorm, &[], &[&floats(&[512], &values)], &[512], &wide(&signs), 0.0);
}

#[test]
fn the_last_group_of_channels_may_be_short() {
    let (lens, values) = ([4, 3, 7, 2], noise(168, 1000));
    let want: Vec<_> = wide(&values).chunks(84).flat_map(|image| image.chunks(36)).flat_map(layer_normed).collect();
    check(GroupNorm, &[3], &[&floats(&lens, &values)], &lens, &want, 1e-5);
}

#[test]
fn ties_go_to_the_earlier_column_except_in_argmax() {
    for (len, k) in [(5, 2), (300, 40), (3000, 2500), (20_011, 100), (20_011, 9000)] {
        let mut values = noise(2 * len, 50);
        values[..4].copy_from_slice(&[0.0, f32::NEG_INFINITY, -0.0, f32::NEG_INFINITY]);
        let src = floats(&[len, 2], &values);
        let sorted = |row: &[f32]| {
            let mut order: Vec<u32> = (0..u32::try_from(len).unwrap()).collect();
            order.sort_by(|&a, &b| row[b as usize].partial_cmp(&row[a as usize]).unwrap());
            order
        };
        let orders: Vec<_> = values.chunks(index(len)).map(sorted).collect();
        for got in results(Argsort, &[1], &[&src], Type::I32, &[len, 2]) {
            assert!(got == orders.concat(), "{len} columns");
        }
        for mut got in results(TopK, &[], &[&src], Type::I32, &[k, 2]) {
            for (got, order) in got.chunks_mut(index(k)).zip(&orders) {
                let mut want = order[..index(k)].to_vec();
                got.sort_unstable();
                want.sort_unstable();
                assert!(*got == want, "{k} of {len} columns");
            }
        }
        let last = |row: &[f32]| (0..).zip(row).max_by(|a, b| a.1.partial_cmp(b.1).unwrap()).unwrap().0;
        let want: Vec<u32> = values.chunks(index(len)).map(last).collect();
        assert_eq!(results(Argmax, &[], &[&src], Type::I32, &[2]), [want.clone(), want]);
    }
}

#[test]
fn nans_sort_last_in_both_directions() {
    let src = floats(&[4], &[f32::NAN, f32::INFINITY, -f32::NAN, -1.0]);
    assert_eq!(results(Argsort, &[0], &[&src], Type::I32, &[4]), [[3, 1, 0, 2]; 2]);
    assert_eq!(results(Argsort, &[1], &[&src], Type::I32, &[4]), [[1, 3, 0, 2]; 2]);
}

#[test]
fn a_bad_index_reads_nan_and_writes_nothing() {
    let (rows, ids) = (floats(&[1, 5], &[1.0, 2.0, 3.0, 4.0, 5.0]), ints(&[5], &[1, -1, 2, -7, 1]));
    let biases = floats(&[1, 2], &[10.0, 20.0]);
    check(AddId, &[], &[&rows, &biases, &ids], &[1, 5], &[21.0, 2.0, f64::NAN, f64::NAN, 25.0], 0.0);
    check(GetRowsBack, &[], &[&rows, &ids], &[1, 2], &[0.0, 6.0], 0.0);
    let (mask, picks) = (floats(&[2], &[3.0, 4.0]), ints(&[5, 2], &[1, -1, 2, -7, 1, 9, 9, 0, 9, 9]));
    check(TopKMask, &[], &[&mask, &picks], &[2, 2], &[f64::NEG_INFINITY, 4.0, 3.0, f64::NEG_INFINITY], 0.0);
}

#[test]
fn the_ops_of_older_hosts_work() {
    let src = floats(&[3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    check(Add1, &[], &[&src, &floats(&[1], &[0.5])], &[3, 2], &[1.5, 2.5, 3.5, 4.5, 5.5, 6.5], 0.0);
    check(DiagMaskInf, &[1], &[&src], &[3, 2], &[1.0, 2.0, f64::NEG_INFINITY, 4.0, 5.0, 6.0], 0.0);
    check(DiagMaskZero, &[0], &[&src], &[3, 2], &[1.0, 0.0, 0.0, 4.0, 5.0, 0.0], 0.0);
}

#[test]
fn many_copies_are_summed_in_batches() {
    let values = noise(6 * 50 * 49 * 2, 64);
    let mut want = [0.0; 4];
    (0..).zip(wide(&values)).for_each(|(at, x): (usize, _)| want[at % 2 + at / (6 * 50 * 49) * 2] += x);
    check(RepeatBack, &[], &[&floats(&[6, 50, 49, 2], &values)], &[2, 1, 1, 2], &want, 0.0);
}

#[test]
fn a_gated_unit_may_write_over_its_source() {
    let values = noise(2048 * 8, 1000);
    let mut arena = Arena::new();
    let src = arena.floats([2048, 8, 1, 1], Layout::Packed, &values);
    // Each row of the result lands on a later row of the source.
    let found = as_floats(&arena.run(Reglu, &[], &[src], src.sliced(1, 4..8).reshaped([1024, 8, 1, 1])));
    let gated = |row: &[f64]| (0..1024).map(|i| row[i].max(0.0) * row[1024 + i]).collect::<Vec<_>>();
    let want: Vec<_> = wide(&values).chunks(2048).flat_map(gated).collect();
    assert_close(&found, &want, rounding(0.0), "REGLU");
}

#[test]
fn a_row_with_more_segments_than_a_lane_group_has_threads_is_normalised() {
    const LEN: u64 = (1 << 24) + 4096;
    let row = Tensor::packed(Type::F32, [LEN, 1, 1, 1], Region::Nowhere);
    let buffer = device().allocate(row.bytes(), Memory::Device, false).unwrap();
    let row = Tensor { region: Region::Buffer(buffer.id()), ..row };
    buffer.fill(0, row.bytes(), 0).unwrap();
    let ends = [(0, 3f32), (row.bytes() - 4, 4.0)];
    ends.iter().for_each(|&(offset, value)| buffer.write(offset, &value.to_ne_bytes()).unwrap());
    execute(Features::default(), |stream| stream.compute(vec![Node::new(L2Norm, &[row], row)], None).unwrap());
    for (offset, value) in ends {
        let mut word = [0; 4];
        buffer.read(offset, &mut word).unwrap();
        assert_close(&[f32::from_ne_bytes(word)], &[value / 5.0], rounding(0.0), "L2_NORM");
    }
}
