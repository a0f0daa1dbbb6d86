//! Devices that are small, odd or slow, which the test layer makes out of the real one.

use crate::harness::Placement::Reusing;
use crate::harness::ggml::{self, NULL, figure};
use crate::harness::{Backend, Child, Graph, Session, Type, assert_like_cpu};
use crate::{hard_cases, model};

#[test]
fn a_model_runs_on_the_least_that_vulkan_promises() {
    let child = Child::of(|| {
        for tokens in [1, 40] {
            assert_like_cpu(Reusing, model::TOLERANCE, model::small(tokens));
        }
    });
    child.strict().validated().layer("floor=1").run();
}

#[test]
fn an_unknown_driver_gets_tuned_kernels_only_if_its_subgroups_are_right() {
    let child = Child::of(|| {
        assert_like_cpu(Reusing, model::TOLERANCE, model::small(1));
        println!("any tuned: {}", figure("tuned modules") > 0);
    });
    child.strict().layer("driver=9999").says(&["any tuned: true", "geist-vk selftest"]);
    let cache = tempfile::tempdir().unwrap();
    let child = child.with("GEIST_VK_CACHE_DIR", cache.path().display());
    for fault in ["skip=subgroups", "refuse=subgroups"] {
        child.layer(&format!("driver=9999,{fault}")).says(&["any tuned: false", "the subgroups kernels missed"]);
    }
}

#[test]
fn a_large_buffer_stays_out_of_a_small_mappable_heap() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        assert_ne!(backend.allocate(1_698_693_120), NULL);
        assert_ne!(backend.allocate(1 << 20), NULL);
        assert!(figure("video bytes") > 1_698_693_120 && figure("window bytes") == 0);
    });
    child.strict().layer("video=25769803776").run();
}

#[test]
fn free_memory_is_never_more_than_the_total() {
    let child = Child::of(|| assert_eq!(Backend::vulkan().memory(), (38_868_971_888, 38_868_971_888)));
    child.layer("video=38868971888,budget=50206003200").run();
}

#[test]
fn a_tensor_may_span_several_allocations() {
    let child = Child::of(|| {
        const ROWS: usize = 10_000;
        assert_like_cpu(Reusing, 1e-4, |g| {
            let all = g.add_inplace(g.repeat_4d(g.input(&[1024]), 1024, ROWS, 1, 1), g.input(&[1, ROWS]));
            g.check(g.sum_rows(g.check(all)));
        });
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Reusing, 0, |g| _ = g.check(g.blank(Type::F32, &[1024, ROWS])));
        hard_cases::check_small_writes(session.graph.checked.borrow()[0], (16 << 20) - 18, 4096);
        assert!(figure("vkQueueBindSparse") > 0);
    });
    child.strict().validated().layer("allocation=16777216").run();
}

#[test]
fn without_sparse_binding_a_buffer_past_one_allocation_is_refused() {
    let child = Child::of(|| {
        let (backend, g) = (Backend::vulkan(), Graph::new(0));
        assert_eq!(backend.allocate(40 << 20), NULL);
        assert!(!ggml::backend_supports_op(backend.0, g.tanh(g.blank(Type::F32, &[1024, 10_000]))));
        assert_like_cpu(Reusing, model::TOLERANCE, model::small(1));
    });
    child.layer("allocation=16777216,floor=1").says(&["41943040 bytes are more than one buffer", "largest buffer"]);
}

#[test]
fn a_buffer_that_runs_out_of_memory_halfway_gives_its_parts_back() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        assert_ne!(backend.allocate(100 << 20), NULL);
        let before = figure("video bytes");
        assert_eq!(backend.allocate(200 << 20), NULL);
        assert_eq!(figure("video bytes"), before);
        assert_like_cpu(Reusing, model::TOLERANCE, model::small(1));
    });
    child.layer("allocation=16777216,video=268435456").says(&["209715200 bytes"]);
}

#[test]
fn a_device_that_proves_slow_gets_shorter_submissions() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Reusing, 0, |g| {
            let mut sums = g.repeat_4d(g.constant(Type::F32, &[1024], 1.0), 1024, 4096, 1, 1);
            for _ in 0..7 {
                sums = g.add(sums, g.constant(Type::F32, &[1024], 1.0));
            }
            g.check(sums);
        });
        let [first, second] = [(); 2].map(|()| {
            let before = figure("vkQueueSubmit");
            assert_eq!(session.start(), 0);
            let submissions = figure("vkQueueSubmit") - before;
            session.wait();
            submissions
        });
        // More than there are nodes, so each node was cut up too.
        assert!(second > first && second > 8, "{first} submissions, then {second}");
        assert!(session.results()[0].iter().all(|&sum| sum == 8.0));
    });
    child.strict().layer("delay=4000").run();
}
