//! Copies, gathers and scatters.

use geist_vk::op::Op;
use geist_vk::quant::Type::{self, *};
use geist_vk::tensor::Tensor;
use half::{bf16, f16};

use crate::harness::{Arena, LAYOUTS, Layout, as_floats, index};

fn random_bytes(arena: &mut Arena, count: u64) -> Vec<u8> {
    (0..count).map(|_| u8::try_from(arena.below(256)).unwrap()).collect()
}

#[test]
fn equal_types_copy_exactly_between_any_layouts() {
    let shapes = [[34, 18, 2, 1], [18, 2, 17, 2], [1224, 1, 1, 1], [3, 4, 6, 17]];
    let mut arena = Arena::new();
    for _ in 0..150 {
        let ty = [I8, F16, F32, I64, Q4_0, MXFP4][index(arena.below(6))];
        let [src, dst] = [(); 2].map(|()| {
            let (mut ne, layout) = (shapes[index(arena.below(4))], LAYOUTS[index(arena.below(3))]);
            ne[0] *= ty.block_len();
            arena.tensor(ty, ne, layout)
        });
        let bytes = random_bytes(&mut arena, src.bytes());
        arena.write(&src, &bytes);
        assert!(arena.run(Op::Cpy, &[], &[src], dst) == bytes, "{src:?} to {dst:?}");
        arena.clear();
    }
}

#[test]
fn a_transpose_fills_large_tiles_and_ragged_edges() {
    let mut arena = Arena::new();
    let stored = arena.tensor(I16, [1030, 1100, 1, 1], Layout::Packed);
    let bytes = random_bytes(&mut arena, stored.bytes());
    arena.write(&stored, &bytes);
    let src = stored.permuted([1, 0, 2, 3]);
    let dst = arena.tensor(I16, src.ne, Layout::Packed);
    assert!(arena.run(Op::Cont, &[], &[src], dst) == arena.read(&src));
}

#[test]
fn narrowing_rounds_to_even_in_place() {
    let values = [1.0 + 1.0 / 2048.0, 1.0 + 3.0 / 2048.0, 1.0 + 3.0 / 256.0, 65519.0, 1e6, -0.0, 1.0009, 0.1];
    let mut arena = Arena::new();
    for (ty, layout) in [F16, BF16].into_iter().flat_map(|ty| LAYOUTS.map(|layout| (ty, layout))) {
        let src = arena.floats([4, 2, 1, 1], layout, &values);
        let dst = Tensor { offset: src.offset, ..Tensor::packed(ty, src.ne, src.region) };
        let bits =
            |value| if ty == F16 { f16::from_f32(value).to_le_bytes() } else { bf16::from_f32(value).to_le_bytes() };
        assert_eq!(arena.run(Op::Cpy, &[], &[src], dst), values.map(bits).concat(), "{ty} from {layout:?}");
    }
}

/// Such a driver takes minutes to build the kernels that hold a codebook or search for scales.
fn is_software() -> bool {
    crate::harness::device().identity().kind == geist_vk::caps::DeviceKind::Cpu
}

#[test]
fn decoding_does_not_depend_on_alignment() {
    let mut arena = Arena::new();
    let is_affordable = |ty: Type| !is_software() || ty.decoder().table_bytes < 1 << 10;
    for ty in Type::ALL.iter().copied().filter(|&ty| ty.is_quantised() && ty.has_decoder() && is_affordable(ty)) {
        let ne = [ty.block_len() * 3, 4, 1, 1];
        // Without this bit, no scale is infinite.
        let bytes: Vec<u8> = random_bytes(&mut arena, ty.row_bytes(ne[0]) * 4).iter().map(|byte| byte & 0xbf).collect();
        let [packed, odd] = [Layout::Packed, Layout::Rows].map(|layout| {
            let (src, dst) = (arena.filled(ty, ne, layout, &bytes), arena.tensor(F32, ne, layout));
            arena.run(Op::Cpy, &[], &[src], dst)
        });
        assert!(packed == odd, "{ty}");
    }
}

#[test]
fn encoding_does_not_depend_on_layout() {
    let mut arena = Arena::new();
    let by_formula = [Q1_0, Q2_0, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, IQ4_NL, MXFP4, NVFP4, TQ1_0, TQ2_0];
    let by_search = [Q6_K, Q2_K, Q3_K, Q4_K, Q5_K, IQ4_XS].into_iter().take(if is_software() { 1 } else { 6 });
    for ty in by_formula.into_iter().chain(by_search) {
        let ne = [ty.block_len() * 3, 2, 3, 1];
        let mut values = arena.random(ne[0] * 6);
        values[..index(ty.block_len())].fill(0.0);
        let [packed, odd] = [Layout::Packed, Layout::Elements].map(|layout| {
            let (src, dst) = (arena.floats(ne, layout, &values), arena.tensor(ty, ne, layout));
            arena.run(Op::Cpy, &[], &[src], dst)
        });
        assert!(packed == odd, "{ty}");
        let (src, dst) = (arena.filled(ty, ne, Layout::Packed, &packed), arena.tensor(F32, ne, Layout::Packed));
        let decoded = as_floats(&arena.run(Op::Cpy, &[], &[src], dst));
        assert!(decoded[..index(ty.block_len())].iter().all(|&value| value == 0.0), "a block of zeros in {ty}");
    }
}

#[test]
fn a_bad_index_reads_as_nan() {
    let mut arena = Arena::new();
    for (ty, layout) in [(F32, Layout::Elements), (F16, Layout::Packed), (Q8_0, Layout::Rows)] {
        let table = arena.filled(ty, [32, 3, 1, 1], layout, &vec![0; index(ty.row_bytes(96))]);
        let indexes = arena.indexes(I32, layout, &[2, 3, -1, 0]);
        let dst = arena.tensor(F32, [32, 4, 1, 1], layout);
        let rows = as_floats(&arena.run(Op::GetRows, &[], &[table, indexes], dst));
        for (row, bad) in rows.chunks(32).zip([false, true, true, false]) {
            assert!(row.iter().all(|&value| if bad { value.is_nan() } else { value == 0.0 }), "{ty}");
        }
    }
}

#[test]
fn a_bad_index_writes_nothing() {
    let mut arena = Arena::new();
    for (ty, layout) in [(F32, Layout::Elements), (F16, Layout::Packed), (Q8_0, Layout::Rows)] {
        let rows = arena.floats([32, 4, 1, 1], layout, &[0.0; 128]);
        let indexes = arena.indexes(I64, layout, &[3, -1, 1, 1 << 32]);
        let table = arena.tensor(ty, [32, 3, 1, 1], layout);
        let mut expected = arena.read(&table);
        expected.chunks_mut(index(ty.row_bytes(32))).nth(1).unwrap().fill(0);
        assert_eq!(arena.run(Op::SetRows, &[], &[rows, indexes], table), expected, "{ty}");
    }
}

#[test]
fn tiling_works_in_any_layout() {
    let mut arena = Arena::new();
    let (a, b) = ([1.0, 2.0, 3.0, 4.0], [5.0, 6.0]);
    for layout in LAYOUTS {
        let sources = [arena.floats([2, 2, 1, 1], layout, &a), arena.floats([1, 2, 1, 1], layout, &b)];
        let dst = arena.tensor(F32, [3, 2, 1, 1], layout);
        assert_eq!(as_floats(&arena.run(Op::Concat, &[0], &sources, dst)), [1.0, 2.0, 5.0, 3.0, 4.0, 6.0]);
        let dst = arena.tensor(F32, [2, 2, 2, 1], layout);
        assert_eq!(as_floats(&arena.run(Op::Repeat, &[], &sources[1..], dst)), [5.0, 5.0, 6.0, 6.0].repeat(2));
    }
}

#[test]
fn a_window_lands_in_any_layout_and_in_place() {
    let mut arena = Arena::new();
    for (op, first, second) in [(Op::Set, 10.0, 20.0), (Op::Acc, 12.0, 25.0)] {
        for (layout, in_place) in LAYOUTS.into_iter().flat_map(|layout| [(layout, false), (layout, true)]) {
            let base = arena.floats([3, 2, 1, 1], layout, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
            let patch = arena.floats([1, 2, 1, 1], layout, &[10.0, 20.0]);
            let dst = if in_place { base } else { arena.tensor(F32, base.ne, layout) };
            let found = arena.run(op, &[12, 24, 24, 4, in_place.into()], &[base, patch], dst);
            assert_eq!(as_floats(&found), [1.0, first, 3.0, 4.0, second, 6.0], "{op}, {layout:?}");
        }
    }
}
