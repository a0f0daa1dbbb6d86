//! Many threads on one device, and memory that stays flat.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::harness::Placement::{Reusing, Scheduled};
use crate::harness::chains::status_bytes;
use crate::harness::ggml::{self, figure};
use crate::harness::{Backend, Child, Graph, Session, Type, assert_all_close, setting};
use crate::model;

/// Calls `job` with each number below `count`, on every core.
pub fn in_parallel(count: usize, job: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < count);
    together(thread::available_parallelism().unwrap().get(), |_| std::iter::from_fn(take).for_each(&job));
}

pub fn together(threads: usize, job: impl Fn(usize) + Sync) {
    let (barrier, job) = (&Barrier::new(threads), &job);
    thread::scope(|scope| {
        for index in 0..threads {
            scope.spawn(move || {
                barrier.wait();
                job(index);
            });
        }
    });
}

#[test]
fn threads_that_race_to_first_use_each_get_their_own_results() {
    let child = Child::of(|| {
        let threads = setting("THREADS", 8);
        together(threads, |thread| {
            let backend = Backend::vulkan();
            for round in 0..setting("THREAD_GRAPHS", 160).div_ceil(threads) {
                let (value, columns) = ((thread * 31 + round % 31 + 1) as f32, [1, 40][round % 2]);
                let session = Session::new(&backend, Reusing, 0, |g| {
                    g.check(
                        g.mul_mat(g.constant(Type::F16, &[64, 32], 1.0), g.constant(Type::F32, &[64, columns], value)),
                    );
                });
                let wanted = [vec![64.0 * value; 32 * columns]];
                assert_all_close(&session.run(), &wanted, 1e-4, || format!("thread {thread}, round {round}"));
            }
        });
    });
    child.strict().validated().run();
}

#[test]
fn threads_write_and_read_one_buffer_at_once() {
    let child = Child::of(|| {
        // Larger than the staging memory of a batch, and not whole words.
        const SHARE: usize = (5 << 20) + 3;
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Reusing, 0, |g| _ = g.check(g.blank(Type::F32, &[2 * SHARE])));
        let tensor = session.graph.checked.borrow()[0];
        together(8, |thread| {
            for round in 0..3 {
                let bytes: Vec<u8> =
                    (0..SHARE).map(|at| crate::harness::int((at + thread * 3 + round) % 251)).collect();
                tensor.write(thread * SHARE, &bytes);
                assert!(tensor.read(thread * SHARE, SHARE) == bytes);
            }
        });
    });
    child.validated().run();
}

/// Calls `step` until every cache is full, then `count` times more: what the process holds must not grow.
pub fn assert_flat(warm_up: usize, count: usize, mut step: impl FnMut(usize)) {
    /// Staging memory and the C library's heap grow and shrink in steps.
    const SLACK: [usize; 3] = [8, 0, 8 << 20];
    let held = || [figure("objects"), figure("bytes"), status_bytes("VmRSS")];
    (0..warm_up).for_each(&mut step);
    let before = held();
    (warm_up..warm_up + count).for_each(&mut step);
    let after = held();
    println!("objects, device bytes and resident bytes: {before:?}, and after {count} more {after:?}");
    assert!((0..3).all(|index| after[index] <= before[index] + SLACK[index]));
}

#[test]
fn memory_is_flat_over_tokens() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Scheduled, 0, model::small(1));
        let (first, logits) = (session.run(), backend.allocate_pinned(512));
        let (input, output) = (session.leaf(0).bytes(), *session.graph.checked.borrow().last().unwrap());
        assert_flat(20, setting("TOKENS", 300), |_| {
            session.leaf(0).write(0, &input);
            assert_eq!(session.start(), 0);
            ggml::backend_tensor_get_async(backend.0, output, ggml::backend_buffer_get_base(logits), 0, 512);
            session.wait();
            assert_eq!(ggml::host_bytes(logits, 512), Graph::encode(Type::F32, first.last().unwrap()));
        });
    });
    print!("{}", child.strict().layer("").run());
}

#[test]
fn memory_is_flat_over_backend_lifetimes() {
    let child = Child::of(|| {
        assert_flat(10, setting("LIFETIMES", 50), |_| {
            Session::new(&Backend::vulkan(), Scheduled, 0, model::small(1)).run();
        });
    });
    print!("{}", child.strict().layer("").run());
}

#[test]
fn memory_is_flat_over_graphs_that_never_repeat() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session =
            Session::new(&backend, Reusing, 0, |g| _ = g.check(g.scale(g.constant(Type::F32, &[4], 1.0), 1.0)));
        let node = session.graph.nodes()[0];
        assert_flat(400, 1000, |step| {
            node.set_param(0, step as f32);
            assert_eq!(session.run(), [[step as f32; 4]]);
        });
    });
    print!("{}", child.strict().layer("").run());
}
