//! Memory and time grow no faster than the job, and memory comes back when the job is gone.

use geist_vk::op::Op;

use crate::harness::chains::{self, Chain, Own, busy_seconds, status_bytes};
use crate::harness::ggml::{self, Handle, figure, own};
use crate::harness::{Backend, Child, setting};
use crate::threads::assert_flat;

const MOST_NODES: usize = 65_536;

#[test]
fn memory_is_flat_over_computes_that_nobody_waits_for() {
    let child = Child::of(|| {
        let work = Own::new(Own::context(), 4);
        let result = work.chain(1);
        assert_flat(200, setting("COMPUTES", 30_000), |_| assert_eq!(own::graph_compute(work.graph), 0));
        assert_eq!(Own::first_of(result), 2.0);
    });
    print!("{}", child.strict().layer("").run());
}

#[test]
fn few_submissions_are_ever_in_flight() {
    let child = Child::of(|| {
        let work = Own::new(Own::context(), 4);
        work.chain(1);
        while figure("vkWaitSemaphores") == 0 {
            assert!(own::graph_compute(work.graph) == 0 && figure("vkQueueSubmit") <= 65);
        }
    });
    child.strict().layer("delay=1").run();
}

#[test]
fn a_large_graph_that_is_freed_returns_its_memory() {
    let child = Child::of(|| {
        let (context, backend) = (Own::context(), Backend::vulkan());
        let through_own = |nodes: usize| {
            let work = Own::new(context, 4);
            let result = work.chain(nodes);
            assert_eq!((own::graph_compute(work.graph), chains::synchronize(context)), (0, 0));
            assert_eq!(Own::first_of(result), nodes as f32 + 1.0);
        };
        let through_ggml = |nodes: usize| {
            let chain = Chain::new(&backend, nodes);
            assert_eq!(ggml::backend_graph_compute_async(backend.0, chain.graph), 0);
            assert_eq!(chain.result(), nodes as f32 + 1.0);
        };
        for run in [&through_own as &dyn Fn(usize), &through_ggml] {
            run(64);
            let before = status_bytes("VmRSS");
            run(MOST_NODES);
            let kept = status_bytes("VmRSS").saturating_sub(before);
            println!("{kept} bytes were kept, and the peak is {}", status_bytes("VmHWM"));
            assert!(kept < 32 << 20);
        }
    });
    // glibc's first threshold. It raises that by itself, and what lies at the heap's top then differs from run to run.
    print!("{}", child.strict().with("MALLOC_TRIM_THRESHOLD_", 128 << 10).run());
}

#[test]
fn a_freed_graph_returns_its_workspace_and_others_still_run() {
    let child = Child::of(|| {
        let context = Own::context();
        let [small, large] = [4, 8 << 20].map(|len| Own::new(context, len));
        let [doubled, _] = [&small, &large].map(|work| {
            let between = work.plus_one(work.input).unwrap();
            let sums = [(); 2].map(|()| work.apply(Op::SumRows, &[between]));
            work.keep(work.apply(Op::Add, &sums))
        });
        assert_eq!((own::graph_compute(small.graph), chains::synchronize(context)), (0, 0));
        let before = figure("bytes");
        assert_eq!([large.graph, small.graph].map(own::graph_compute), [0, 0]);
        assert!(chains::synchronize(context) == 0 && figure("bytes") >= before + (32 << 20));
        drop(large);
        assert!(figure("bytes") <= before - (16 << 20), "its input and its workspace are gone");
        assert_eq!((own::graph_compute(small.graph), Own::first_of(doubled)), (0, 16.0));
    });
    child.strict().layer("").run();
}

/// Adds about `nodes` nodes, and gives the last.
type Shape = fn(&Own, usize) -> Handle;

const SHAPES: [(&str, Shape); 4] = [
    ("a chain", Own::chain),
    ("a chain that reads its start", |work, nodes| {
        let start = work.plus_one(work.input).unwrap();
        (1..nodes).fold(start, |last, _| work.apply(Op::Add, &[last, start]))
    }),
    ("a chain that does not fuse", |work, nodes| {
        (0..nodes).fold(work.input, |last, _| work.apply(Op::Cumsum, &[last]))
    }),
    ("results that all live at once", |work, nodes| {
        let all: Vec<_> = (0..nodes / 2).map(|_| work.apply(Op::Cumsum, &[work.input])).collect();
        all.into_iter().rfold(work.input, |sum, next| work.apply(Op::Add, &[sum, next]))
    }),
];

/// In the thread's own time, at 2,048 nodes and at 65,536. A quadratic step would cost each node 32 times as much.
#[test]
fn planning_takes_no_longer_for_each_node_of_a_longer_graph() {
    const MOST_GROWTH: f64 = 3.0;
    let child = Child::of(|| {
        let (context, backend) = (Own::context(), Backend::vulkan());
        let assert_linear = |name: &str, seconds: &dyn Fn(usize) -> f64| {
            seconds(64);
            let each = |nodes| seconds(nodes) / nodes as f64;
            let short = each(MOST_NODES / 32);
            // More chances, should the machine have been busy.
            let long = std::iter::repeat_with(|| each(MOST_NODES)).take(3).find(|long| *long < MOST_GROWTH * short);
            let long = long.unwrap_or_else(|| panic!("{name} takes more than linear time"));
            println!("{name}: {:.1} us for each node of few, and {:.1} of many", short * 1e6, long * 1e6);
        };
        for (name, shape) in SHAPES {
            assert_linear(name, &|nodes| {
                let work = Own::new(context, 1);
                busy_seconds(|| {
                    work.keep(shape(&work, nodes));
                    assert_eq!(own::graph_compute(work.graph), 0);
                })
            });
        }
        assert_linear("a chain in ggml", &|nodes| {
            let chain = Chain::new(&backend, nodes);
            busy_seconds(|| assert_eq!(ggml::backend_graph_compute_async(backend.0, chain.graph), 0))
        });
    });
    print!("{}", child.strict().layer("skip=all").run());
}
