//! Cases that have broken other Vulkan backends, and that a small device can run.

use crate::harness::Placement::{Reusing, Scheduled};
use crate::harness::ggml::{self, NULL};
use crate::harness::{Backend, Child, Graph, Session, Tensor, Type, assert_all_close, assert_like_cpu, setting};
use crate::model;

const ROUNDING: f32 = 1e-5;
/// The CPU rounds activations to 8 bits for one matmul with quantised weights.
const ONE_MATMUL: f32 = 0.02;

fn strictly(body: impl FnOnce()) {
    Child::of(body).strict().validated().run();
}

pub fn with_and_without_matrices(body: impl FnOnce()) {
    let child = Child::of(body).strict().validated().with_matrices();
    child.run();
    child.with("GGML_VK_DISABLE_COOPMAT", 1).run();
}

/// Writes 1 to 4 bytes at many offsets of a window, and checks the whole window.
pub fn check_small_writes(tensor: Tensor, start: usize, len: usize) {
    let mut wanted = vec![0xAA; len];
    ggml::backend_tensor_memset(tensor, 0xAA, start, len);
    let mut rng = fastrand::Rng::with_seed(start as u64);
    for offset in (0..17).chain((17..len).step_by(257)).chain(len - 4..len) {
        for count in 1..=4.min(len - offset) {
            let bytes: Vec<u8> = (0..count).map(|_| rng.u8(..)).collect();
            tensor.write(start + offset, &bytes);
            wanted[offset..][..count].copy_from_slice(&bytes);
            assert!(offset >= 17 || tensor.read(start, 32) == wanted[..32]);
        }
    }
    ggml::backend_tensor_memset(tensor, 7, start + 21, 6);
    wanted[21..27].fill(7);
    assert!(tensor.read(start, len) == wanted);
}

#[test]
fn buffers_of_every_size_take_writes_of_a_few_bytes() {
    strictly(|| {
        let backend = Backend::vulkan();
        for size in (10..=29).map(|bits| 1 << bits).chain([195_952_688, 1_038_094_336]) {
            let session = Session::new(&backend, Reusing, 0, |g| _ = g.check(g.blank(Type::F32, &[size / 4])));
            let (tensor, len) = (session.graph.checked.borrow()[0], size.min(4096));
            check_small_writes(tensor, 0, len);
            check_small_writes(tensor, size - len, len);
        }
    });
}

#[test]
fn a_buffer_of_4_tib_is_refused_and_the_device_still_works() {
    let child = Child::of(|| {
        assert_eq!(Backend::vulkan().allocate(4 << 40), NULL);
        assert_like_cpu(Reusing, model::TOLERANCE, model::small(1));
    });
    child.validated().says(&["4398046511104 bytes"]);
}

#[test]
fn a_tensor_may_pass_the_range_of_a_binding() {
    strictly(|| {
        assert_like_cpu(Reusing, 0.0, |g| {
            let all = g.repeat_4d(g.input(&[4096, 625]), 4096, 10_000, 1, 1);
            g.check(g.add(all, g.input(&[1, 10_000])));
        });
    });
}

#[test]
fn a_stride_past_32_bits_is_refused_by_its_value() {
    let child = Child::of(|| {
        let (backend, g) = (Backend::vulkan(), Graph::new(0));
        let stride = (1 << 32) + 256;
        let rows = g.view_4d(g.blank(Type::F32, &[stride / 4, 2]), 64, 2, 1, 1, stride, 2 * stride, 2 * stride, 0);
        assert!(!ggml::backend_supports_op(backend.0, g.rms_norm(rows, 1e-5)));
    });
    child.says(&["4294967552"]);
}

#[test]
fn rows_come_from_a_view_that_starts_at_an_odd_block() {
    strictly(|| {
        assert_like_cpu(Reusing, ROUNDING, |g| {
            let table = g.packed_view(g.random(Type::Q4_0, &[32, 16], 1.0), &[32, 13], 54);
            let rows = g.packed_view(g.indexes(Type::I32, &[5], &[9, 12, 0, 5, 5]), &[4], 4);
            g.check(g.get_rows(table, rows));
        });
    });
}

#[test]
fn row_ops_take_a_view_that_starts_4_bytes_in() {
    strictly(|| {
        assert_like_cpu(Reusing, ROUNDING, |g| {
            let parent = g.input(&[64 * 6 * 4 + 1]);
            g.check(g.soft_max(g.packed_view(parent, &[64, 6, 4], 4)));
            g.check(g.group_norm(g.packed_view(parent, &[64, 6, 4], 4), 2, 1e-5));
            g.check(g.argmax(g.packed_view(parent, &[64, 24], 4)));
        });
    });
}

#[test]
fn matmuls_take_weights_one_block_in_and_activations_4_bytes_in() {
    with_and_without_matrices(|| {
        assert_like_cpu(Reusing, ONE_MATMUL, |g| {
            let weights = g.packed_view(g.weights(Type::Q6_K, &[512, 65]), &[512, 64], 210);
            for columns in [1, 3, 64] {
                g.check(g.mul_mat(weights, g.packed_view(g.input(&[512 * columns + 1]), &[512, columns], 4)));
            }
        });
    });
}

#[test]
fn matmuls_take_the_first_rows_of_each_head() {
    strictly(|| {
        assert_like_cpu(Reusing, 2e-3, |g| {
            let keys = g.part(g.weights(Type::F16, &[64, 5120, 4]), &[64, 16, 4], &[0]);
            for columns in [1, 40] {
                g.check(g.mul_mat(keys, g.input(&[64, columns, 4])));
            }
        });
    });
}

#[test]
fn a_read_of_a_state_stays_before_a_write_to_another_view_of_it() {
    strictly(|| {
        assert_like_cpu(Scheduled, 2e-3, |g| {
            let state = g.check(g.input(&[64, 4]));
            let old = g.part(state, &[64, 2], &[0, 0]);
            g.check(g.mul_mat(g.weights(Type::F32, &[64, 32]), old));
            g.check(g.scale(old, 2.0));
            g.cpy(g.tanh(g.input(&[64, 2])), g.part(state, &[64, 2], &[0, 1]));
            // It shares its activations with the first matmul, but must see the write.
            g.check(g.mul_mat(g.weights(Type::F32, &[64, 32]), old));
        });
    });
}

#[test]
fn matmuls_that_share_activations_are_brought_together() {
    strictly(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Scheduled, 0, model::small(1));
        let ops: Vec<_> = session.graph.nodes().into_iter().map(|node| ggml::text(ggml::op_desc(node))).collect();
        assert_eq!(ops[2..5], ["MUL_MAT"; 3], "{ops:?}");
    });
}

#[test]
fn sums_pass_the_range_of_f16() {
    with_and_without_matrices(|| {
        let backend = Backend::vulkan();
        for columns in [1, 5, 64] {
            let build = |g: &Graph| {
                g.check(
                    g.mul_mat(g.constant(Type::F16, &[256, 64], 32.0), g.constant(Type::F32, &[256, columns], 32.0)),
                );
            };
            assert_eq!(Session::new(&backend, Reusing, 0, build).run(), [vec![262_144.0; 64 * columns]]);
        }
    });
}

#[test]
fn activations_pass_the_range_of_f16() {
    with_and_without_matrices(|| {
        assert_like_cpu(Reusing, ONE_MATMUL, |g| {
            for ty in [Type::Q8_0, Type::Q4_K] {
                for columns in [1, 5, 64] {
                    g.check(g.mul_mat(g.weights(ty, &[256, 64]), g.random(Type::F32, &[256, columns], 1e6)));
                }
            }
        });
    });
}

#[test]
fn activations_may_lie_at_either_end_of_f32() {
    with_and_without_matrices(|| {
        let backend = Backend::vulkan();
        for (columns, size) in
            [5, 64].into_iter().flat_map(|columns| [126, -100].map(|bits| (columns, 2f32.powi(bits))))
        {
            let build = |g: &Graph| {
                let mean = g.constant(Type::F16, &[256, 64], 1.0 / 256.0);
                g.check(g.mul_mat(mean, g.constant(Type::F32, &[256, columns], size)));
            };
            assert_eq!(Session::new(&backend, Reusing, 0, build).run(), [vec![size; 64 * columns]]);
        }
    });
}

#[test]
fn grids_may_be_longer_than_the_device_allows() {
    let child = Child::of(|| {
        const LONG: usize = 33_685_504;
        assert_like_cpu(Reusing, 0.0, |g| _ = g.check(g.fill(g.blank(Type::F32, &[LONG]), 3.0)));
        assert_like_cpu(Reusing, 1e-7, |g| _ = g.check(g.arange(0.0, LONG as f32, 1.0)));
        assert_like_cpu(Reusing, 2e-3, |g| {
            _ = g.check(g.mul_mat(g.weights(Type::F32, &[4, 1]), g.input(&[4, 2_703_360])))
        });
    });
    child.strict().validated().layer("groups=65535").run();
}

#[test]
fn weights_read_back_and_change_as_on_the_cpu() {
    strictly(|| {
        for ty in [Type::Q4_0, Type::Q6_K] {
            let [wanted, found] = [Backend::cpu(), Backend::vulkan()].map(|backend| {
                let session = Session::new(&backend, Reusing, 0, |g| {
                    let weights = g.weights(ty, &[512, 64]);
                    g.check(g.mul_mat(weights, g.input(&[512, 1])));
                    g.check(g.mul_mat(weights, g.input(&[512, 64])));
                });
                let (weights, mut results) = (session.leaf(0), session.run());
                let before = weights.bytes();
                // The same bytes of another row, so that every scale is still a number.
                weights.write(101, &before[9 * weights.nb()[1] + 101..][..1001]);
                results.extend(session.run());
                (results, before, weights.bytes())
            });
            assert!(found.1 == wanted.1 && found.2 == wanted.2 && found.1 != found.2);
            assert_all_close(&found.0, &wanted.0, ONE_MATMUL, String::new);
        }
    });
}

#[test]
fn the_process_exits_cleanly_after_an_unload_or_with_a_live_backend() {
    let child = Child::of(|| {
        let backend = (0..3).fold(None, |_, round| {
            let registry = ggml::backend_load(ggml::c_path(&ggml::LIBRARY).as_ptr());
            let backend = Backend(ggml::backend_dev_init(ggml::backend_reg_dev_get(registry, 0), 0));
            let session =
                Session::new(&backend, Reusing, 0, |g| _ = g.check(g.scale(g.constant(Type::F32, &[2], 2.0), 3.0)));
            assert_eq!(session.run(), [[6.0; 2]]);
            if round == 2 && setting("ALIVE", 0) == 1 {
                assert_eq!(session.start(), 0);
                std::mem::forget(session);
                return Some(backend);
            }
            drop(session);
            drop(backend);
            ggml::backend_unload(registry);
            None
        });
        std::mem::forget(backend);
    });
    crate::threads::in_parallel(setting("EXITS", 200), |round| _ = child.with("GEIST_VK_TEST_ALIVE", round % 2).run());
}

#[test]
fn the_functions_of_the_vulkan_header_work_and_refuse_bad_indexes() {
    let child = Child::of(|| {
        let cpu = Backend::cpu();
        let (count, backend) = (ggml::vk_get_device_count(), Backend(ggml::vk_init(0)));
        assert!(ggml::is_vk(backend.0) && !ggml::is_vk(cpu.0) && !ggml::is_vk(NULL));
        assert_eq!(ggml::vk_buffer_type(0), ggml::backend_get_default_buffer_type(backend.0));
        assert_eq!(ggml::vk_host_buffer_type(), ggml::backend_dev_host_buffer_type(backend.device()));
        let (mut text, mut free, mut total) = ([b'#'; 6], 0, 0);
        ggml::vk_get_device_description(0, text.as_mut_ptr(), 5);
        ggml::vk_get_device_memory(0, &mut free, &mut total);
        assert!(text[4..] == *b"\0#" && text[0].is_ascii_alphanumeric() && 0 < free && free <= total);

        ggml::vk_get_device_description(-1, text.as_mut_ptr(), 5);
        ggml::vk_get_device_memory(count, &mut free, &mut total);
        assert_eq!((text[0], free, total, ggml::vk_init(99), ggml::vk_buffer_type(99)), (0, 0, 0, NULL, NULL));
    });
    child.says(&["there is no device 99", "there is no device -1"]);
}
