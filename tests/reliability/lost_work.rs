//! Faults that no Vulkan call reports: work that never ran, memory that is not where it was asked for, and barriers
//! that are missing.

use crate::harness::Placement::Separate;
use crate::harness::ggml::{self, NULL, figure};
use crate::harness::{Backend, Child, Session, Type, floats};

const LOST: &str = "reported work as done that the GPU did not finish";

#[test]
fn work_that_did_not_run_never_gives_the_old_result() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session =
            Session::new(&backend, Separate, 0, |g| _ = g.check(g.scale(g.constant(Type::F32, &[1], 0.0), 2.0)));
        let (output, pinned) = (session.graph.checked.borrow()[0], backend.allocate_pinned(4));
        for token in 1..=70u8 {
            session.leaf(0).write(0, &f32::from(token).to_le_bytes());
            assert_eq!(session.start(), 0);
            let bytes = if token % 2 == 0 {
                output.bytes()
            } else {
                ggml::backend_tensor_get_async(backend.0, output, ggml::backend_buffer_get_base(pinned), 0, 4);
                session.wait();
                ggml::host_bytes(pinned, 4)
            };
            if bytes == [0xFF; 4] {
                return assert_eq!(session.start(), -1);
            }
            assert_eq!(floats(Type::F32, &bytes), [2.0 * f32::from(token)]);
        }
        assert_eq!(figure("vkQueueSubmit"), 140, "one for each graph, and one for each read");
    });
    assert!(!child.validated().layer("").run().contains(LOST));
    // Graphs and reads of both kinds, and again where the marks' words are in their second use.
    for fault in ["drop=3", "drop=4", "drop=6", "drop=5+", "cancel=5", "drop=131", "drop=132"] {
        child.layer(fault).says(&[LOST]);
    }
}

#[test]
fn video_memory_that_the_driver_would_spill_is_refused_or_counted() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let kept = [1 << 20, 200 << 20].map(|size| backend.allocate(size));
        assert!(!kept.contains(&NULL));
        println!("\nmore: {}", backend.allocate(150 << 20) != NULL);
        assert_ne!(backend.allocate(1 << 20), NULL, "it fits in a block that is held");
        println!("past the heap: {}", figure("video bytes") > 300 << 20);
    });
    let child = child.with("GEIST_VK_VERBOSE", 1);
    let (counted, refused) = ("fallback 'system-memory': 1 in all, 150.0 MiB", "refuses fallback 'system-memory'");

    let full = child.layer("spill=1,video=314572800");
    full.says(&["more: false", "past the heap: false", "GGML_VK_ALLOW_SYSMEM_FALLBACK"]);
    let allowed = full.with("GGML_VK_ALLOW_SYSMEM_FALLBACK", 1);
    allowed.says(&["more: true", "past the heap: false", counted]);
    allowed.strict().says(&["more: false", refused]);

    // Other programs hold the rest.
    let shared = child.layer("spill=1,video=1073741824,budget=314572800");
    shared.says(&["more: true", counted]);
    shared.strict().says(&["more: false", refused]);

    child.layer("spill=1,video=1073741824").strict().says(&["more: true"]);
    child.layer("spill=1,video=314572800,integrated=1").strict().says(&["more: true"]);
}

#[test]
fn the_validation_layer_reports_a_missing_barrier() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Separate, 0, |g| _ = g.input(&[64]));
        session.leaf(0).bytes();
    });
    child.validated().layer("").run();
    child.validated().assert_hazard_without_barriers();
}
