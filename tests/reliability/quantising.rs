//! Writing to every block format that the CPU backend can write. The numbers must be the CPU's exactly: a near tie
//! between two scales, decided the other way, moves every element of a block.

use crate::harness::Placement::Separate;
use crate::harness::{Backend, Child, Graph, Session, Tensor, Type, ggml};

const LEN: usize = 512;
const ROWS: usize = 48;

/// Rows of every size that an f16 scale can reach, and of the shapes that take a search down another path.
fn hard_rows(g: &Graph) -> Tensor {
    let row = |nth: usize| {
        let size = g.pick(&[1e-3, 0.02, 1.0, 150.0, 3e4]);
        let mut values = g.floats(LEN, 1.0);
        for (at, value) in values.iter_mut().enumerate() {
            *value = size
                * match nth % 8 {
                    0 => value.powi(9),
                    1 => value.abs(),
                    2 => -1.0 - value.abs(),
                    3 => (*value * 4.0).round(),
                    4 if at / 32 % 3 == 0 || at >= LEN / 2 => 0.0,
                    5 => *value / 4f32.powi(crate::harness::int(at / 32 % 8)),
                    6 if at / 32 % 2 == 0 => [0.7, -0.7][at / 64 % 2],
                    _ => *value,
                };
        }
        values
    };
    g.values(Type::F32, &[LEN, ROWS], &(0..ROWS).flat_map(row).collect::<Vec<_>>())
}

fn assert_the_cpus_numbers(types: &[Type], build: impl Fn(&Graph, Type) -> Tensor) {
    let backends = [Backend::vulkan(), Backend::cpu()];
    for &ty in types {
        let [found, wanted] = backends.each_ref().map(|backend| {
            let session = Session::new(backend, Separate, 0, |g| _ = g.check(build(g, ty)));
            assert!(session.graph.nodes().iter().all(|&node| ggml::backend_supports_op(backend.0, node)), "{ty:?}");
            session.run();
            ty.decode(&session.graph.checked.borrow()[0].bytes())
        });
        let wrong: Vec<_> = (0..wanted.len()).filter(|&at| found[at] != wanted[at]).collect();
        if let [at, ..] = wrong[..] {
            panic!("{ty:?}: {} differ, first [{at}], which is {}, not {}", wrong.len(), found[at], wanted[at]);
        }
    }
}

const SEARCHED: [Type; 6] = [Type::Q2_K, Type::Q3_K, Type::Q4_K, Type::Q5_K, Type::Q6_K, Type::IQ4_XS];

#[test]
fn a_copy_finds_the_cpus_scales() {
    let child = Child::of(|| assert_the_cpus_numbers(&SEARCHED, |g, ty| g.cast(hard_rows(g), ty)));
    child.strict().validated().run();
}

#[test]
fn rows_are_set_with_the_cpus_scales_on_the_least_of_devices() {
    let child = Child::of(|| {
        assert_the_cpus_numbers(&[Type::Q4_K, Type::Q6_K], |g, ty| {
            let rows = g.indexes(Type::I64, &[ROWS], &g.distinct(ROWS, ROWS + 3));
            g.set_rows(g.random(ty, &[LEN, ROWS + 3], 1.0), g.cont(hard_rows(g)), rows)
        });
    });
    child.strict().validated().with("GEIST_VK_DISABLE", "subgroups,int64,small-storage").run();
}

/// As llama-export-lora does it, and by an ADD onto the quantised weights themselves.
#[test]
fn a_lora_merges_into_quantised_weights() {
    let child = Child::of(|| {
        for in_place in [false, true] {
            assert_the_cpus_numbers(&[Type::Q4_K, Type::Q6_K], |g, ty| {
                const RANK: usize = 4;
                // Small whole numbers, so that every backend's matmul is exact.
                let [a, b] = [LEN, ROWS].map(|len| {
                    let values: Vec<_> = g.floats(RANK * len, 4.0).iter().map(|value| value.round()).collect();
                    g.values(Type::F32, &[RANK, len], &values)
                });
                let (base, change) = (g.random(ty, &[LEN, ROWS], 1.0), g.scale(g.mul_mat(a, b), 1.0 / 256.0));
                if in_place { g.add_inplace(base, change) } else { g.cast(g.add(change, g.cast(base, Type::F32)), ty) }
            });
        }
    });
    child.strict().run();
}
