//! The variables of ggml's own backend that change how work reaches the driver.

use std::time::Duration;

use crate::harness::Placement::Reusing;
use crate::harness::ggml::{self, figure};
use crate::harness::{Backend, Child, Session, assert_like_cpu};
use crate::model;

#[test]
fn a_keepalive_submits_while_the_host_is_idle() {
    let child = Child::of(|| {
        let buffer = Backend::vulkan().allocate(64);
        while figure("vkQueueSubmit") == 0 {
            std::thread::sleep(Duration::from_millis(20));
        }
        ggml::backend_buffer_free(buffer);
    });
    child.strict().validated().with("GGML_VK_KEEPALIVE", 1).layer("").run();
}

#[test]
fn submissions_can_be_kept_to_a_few_kernels() {
    let child = Child::of(|| {
        assert_like_cpu(Reusing, model::TOLERANCE, model::small(1));
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Reusing, 0, model::small(1));
        let counts = || [figure("vkQueueSubmit"), figure("vkCmdDispatch")];
        let (before, status, after) = (counts(), session.start(), counts());
        let [submissions, dispatches] = [0, 1].map(|nth| after[nth] - before[nth]);
        assert!(status == 0 && dispatches > 4 && 2 * submissions >= dispatches, "{dispatches} in {submissions}");
    });
    child.strict().with("GGML_VK_MAX_NODES_PER_SUBMIT", 2).layer("").run();
}

#[test]
fn memory_gets_the_highest_priority_or_the_user_is_told() {
    let child = Child::of(|| {
        Backend::vulkan().allocate(64 << 20);
        println!("with priority: {}", figure("allocations with priority"));
    });
    let log = child.strict().validated().with("GGML_VK_ENABLE_MEMORY_PRIORITY", 1).layer("").run();
    assert_ne!(log.contains("with priority: 1"), log.contains("has no memory priorities"), "{log}");
}
