//! Cases that need a real GPU with much memory. Run them with `--ignored`.

use crate::hard_cases::check_small_writes;
use crate::harness::Placement::{Reusing, Separate};
use crate::harness::ggml::{self, figure};
use crate::harness::{Backend, Child, Graph, Session, Tensor, Type, assert_all_close, assert_like_cpu};

/// Sums rows of 4096 elements that each hold twice their row's own number, which is below 1024.
fn check_rows(ty: Type, rows: usize) {
    let backend = Backend::vulkan();
    let numbers: Vec<_> = (0..rows).map(|row| (row % 1021) as f32).collect();
    let session = Session::new(&backend, Reusing, 0, |g| {
        let all = g.repeat_4d(g.values(ty, &[1, rows], &numbers), 4096, rows, 1, 1);
        let doubled =
            if ty == Type::F32 { g.scale_inplace(all, 2.0) } else { g.cast(g.add_inplace(all, all), Type::F32) };
        g.check(g.sum_rows(doubled));
    });
    assert_all_close(&session.run(), &[numbers.iter().map(|number| number * 8192.0).collect()], 0.0, String::new);
}

#[test]
#[ignore = "needs a large GPU"]
fn a_tensor_may_pass_4_gib() {
    Child::of(|| check_rows(Type::F32, 294_912)).strict().validated().run();
}

#[test]
#[ignore = "needs a GPU with 32 GiB"]
fn a_tensor_may_have_more_than_2_to_the_32_elements() {
    Child::of(|| check_rows(Type::F16, (1 << 20) + 1000)).strict().validated().run();
}

#[test]
#[ignore = "needs a large GPU"]
fn a_large_tensor_computes_at_the_end_of_a_larger_buffer() {
    let child = Child::of(|| {
        const BUFFER: usize = 6_926_017_728;
        const ROWS: usize = 3_397_386_240 / 4 / 4096;
        let (backend, g) = (Backend::vulkan(), Graph::new(0));
        let all = g.blank(Type::F32, &[4096, ROWS]);
        let buffer = backend.allocate(BUFFER);
        let start = (BUFFER - ggml::nbytes(all)) / 256 * 256;
        assert_eq!(
            ggml::backend_tensor_alloc(buffer, all, ggml::backend_buffer_get_base(buffer).wrapping_add(start)),
            0
        );
        check_small_writes(all, (1 << 32) - start - 18, 4096);
        ggml::backend_buffer_clear(buffer, 0);
        g.check(g.sum_rows(g.add_inplace(all, g.constant(Type::F32, &[4096], 0.5))));
        assert!(Session::try_new(&backend, g, Separate).unwrap().run() == [vec![2048.0; ROWS]]);
        ggml::backend_buffer_free(buffer);
    });
    child.strict().validated().run();
}

#[test]
#[ignore = "needs a large GPU"]
fn attention_reads_keys_past_4_gib() {
    let child = Child::of(|| {
        assert_like_cpu(Reusing, 5e-3, |g| {
            let cache = g.blank(Type::F16, &[64, 36 << 20]);
            // The keys lie across the 4 GiB mark, and the values beyond it.
            let [k, v] = [(32 << 20) - 128, 35 << 20]
                .map(|row| g.cpy(g.input(&[64, 256]), g.part(cache, &[64, 256], &[0, row])));
            for queries in [1, 64] {
                g.check(g.flash_attn_ext(g.input(&[64, queries, 2]), k, v, Tensor::NONE, 0.5, 0.0, 0.0));
            }
        });
    });
    child.strict().validated().run();
}

/// Runs `count` chained matmuls of square matrices as a backend's first graph, and times each submission.
fn check_submissions(side: usize, count: usize) {
    const WATCHDOG_MS: usize = 500;
    let backend = Backend::vulkan();
    let session = Session::new(&backend, Reusing, 0, |g| {
        let matrix = |value| g.repeat_4d(g.constant(Type::F32, &[side], value), side, side, 1, 1);
        let weights = matrix((side as f32).recip());
        g.check(g.mean((0..count).fold(matrix(3.0), |x, _| g.mul_mat(weights, x))));
    });
    assert_all_close(&session.run(), &[vec![3.0; side]], 1e-3, String::new);
    let (longest, all) = (figure("longest submission"), figure("all submissions"));
    println!("{} submissions took {all} us, and the longest {longest} us", figure("vkQueueSubmit"));
    assert!(longest <= WATCHDOG_MS * 1000);
}

#[test]
#[ignore = "needs a real GPU"]
fn no_submission_of_a_long_graph_nears_a_watchdog() {
    print!("{}", Child::of(|| check_submissions(8192, 100)).strict().layer("time=1").run());
}

#[test]
#[ignore = "needs a large GPU"]
fn no_submission_of_one_long_node_nears_a_watchdog() {
    let child = Child::of(|| check_submissions(32_768, 1));
    print!("{}", child.strict().with("GEIST_VK_DISABLE", "tuned").layer("time=1").run());
}
