//! Devices whose memory is the system's.

use crate::harness::Placement::{Reusing, Separate};
use crate::harness::ggml::{self, DeviceProperties, NULL, figure};
use crate::harness::{Backend, Child, Graph, Session, Type, floats};

const INTEGRATED: &str = "integrated=1";

#[test]
fn transfers_to_an_idle_buffer_submit_nothing() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Separate, 0, |g| _ = g.input(&[(3 << 20) + 1]));
        let (leaf, mut wanted) = session.graph.data.borrow()[0].clone();
        ggml::backend_tensor_memset(leaf, 7, 5, 1001);
        wanted[5..1006].fill(7);
        assert!(leaf.bytes() == wanted);
        assert_eq!((figure("vkQueueSubmit"), figure("vkCreateBuffer")), (0, 2), "the marks and the tensor");
    });
    child.unified().strict().layer(INTEGRATED).run();
}

#[test]
fn a_write_never_overtakes_queued_work() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Reusing, 0, |g| {
            let [step, total] = [(); 2].map(|()| g.constant(Type::F32, &[1 << 16], 0.0));
            g.add_inplace(total, step);
        });
        for step in 1..=100u8 {
            session.leaf(0).write(0, &Graph::encode(Type::F32, &vec![step.into(); 1 << 16]));
            assert_eq!(session.start(), 0);
            if step % 7 == 0 {
                session.wait();
            }
        }
        assert!(floats(Type::F32, &session.leaf(1).bytes()).iter().all(|&total| total == 5050.0));
    });
    child.unified().strict().validated().layer(INTEGRATED).run();
}

#[test]
fn work_that_did_not_run_is_not_read_in_place() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Separate, 0, |g| _ = g.check(g.scale(g.input(&[4]), 2.0)));
        assert_eq!(session.start(), 0);
        assert_eq!(session.graph.checked.borrow()[0].bytes(), [0xFF; 16]);
    });
    child.unified().layer(&format!("{INTEGRATED},drop=1")).run();
}

#[test]
fn only_a_discrete_gpu_asks_for_a_mapped_model() {
    let child = Child::of(|| {
        let mut properties = DeviceProperties::default();
        ggml::backend_dev_get_props(Backend::vulkan().device(), &mut properties);
        println!("mmap: {}", properties.mmap);
    });
    child.layer(INTEGRATED).says(&["mmap: false"]);
    child.layer("video=1073741824").says(&["mmap: true"]);
}

#[test]
fn heaps_fill_one_after_another_and_what_is_held_is_not_free() {
    const BUFFER: usize = 200 << 20;
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let (free, total) = backend.memory();
        assert!(total == (300 << 20) + 257_949_696 + (512 << 20) && free > total - (40 << 20));
        for heap in ["video bytes", "window bytes", "system bytes"] {
            assert!(figure(heap) < BUFFER && backend.allocate(BUFFER) != NULL && figure(heap) > BUFFER, "{heap}");
        }
        assert!(figure("video bytes") < 2 * BUFFER && backend.memory().0 <= free - 3 * BUFFER);
    });
    // This driver would never refuse the first heap.
    let child = child.unified().strict().with("GEIST_VK_DISABLE", "memory-budget");
    child.layer(&format!("{INTEGRATED},spill=1,video=314572800,system=536870912")).run();
}

#[test]
fn no_more_system_memory_is_free_than_the_system_has() {
    let child = Child::of(|| {
        let (free, total) = Backend::vulkan().memory();
        assert!(total > 1 << 50 && free < 1 << 45, "{free} of {total}");
    });
    child.layer(&format!("{INTEGRATED},video=314572800,system={}", 1u64 << 50)).run();
}
