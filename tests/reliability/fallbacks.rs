//! Each fallback site: counted and warned of once, and an error under strict mode.

use std::ffi::c_void;

use crate::harness::Placement::{Reusing, Scheduled, Separate};
use crate::harness::ggml::{self, NULL};
use crate::harness::{Backend, Child, Graph, Session, Tensor, Type, assert_like_cpu};
use crate::model;

fn is_strict() -> bool {
    std::env::var_os("GEIST_VK_STRICT").is_some()
}

/// `tally` is how the count at exit starts.
#[track_caller]
fn check_site(child: &Child, site: &str, tally: &str) {
    let name = format!("fallback '{site}': ");
    let log = child.with("GEIST_VK_VERBOSE", 1).says(&[&format!("{name}{tally}")]);
    let mut warnings: Vec<_> = log.lines().filter(|line| line.contains(&name) && !line.contains(" in all, ")).collect();
    let count = warnings.len();
    warnings.sort_unstable();
    warnings.dedup();
    assert!(count > 0 && warnings.len() == count, "{log}");
    child.strict().says(&[&format!("strict mode refuses fallback '{site}'")]);
}

/// An op that only the CPU can run.
extern "C" fn duplicate(to: Tensor, from: Tensor, _: i32, _: i32, _: *mut c_void) {
    to.write(0, &from.bytes());
}

#[test]
fn an_op_without_a_kernel() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Scheduled, 0, |g| {
            let on_cpu = g.map_custom1(g.scale(g.constant(Type::F32, &[8, 3], 2.0), 3.0), duplicate, 1, 0);
            g.check(g.add(on_cpu, g.constant(Type::F32, &[8], 1.0)));
        });
        if is_strict() { assert_eq!(session.start(), -1) } else { assert_eq!(session.run(), [[7.0; 24]]) }
    });
    check_site(&child, "op", "1 in all");
    child.strict().says(&["MAP_CUSTOM1(f32[8, 3, 1, 1])", "there is no kernel"]);
}

#[test]
fn a_parameter_without_a_known_meaning() {
    let child = Child::of(|| {
        let (backend, g) = (Backend::vulkan(), Graph::new(0));
        let node = g.rms_norm(g.input(&[8]), 1e-5);
        assert!(ggml::backend_supports_op(backend.0, node));
        node.set_param(9, 1.0);
        assert!(!ggml::backend_supports_op(backend.0, node));
    });
    child.says(&["parameter word 9"]);
}

#[test]
fn a_weight_that_stays_on_the_host() {
    let child = Child::of(|| {
        let (backend, g) = (Backend::vulkan(), Graph::new(0));
        let weights = g.blank(Type::I64, &[512, 512]);
        let node = g.mul_mat(weights, g.blank(Type::F32, &[512, 4]));
        let placeholder = backend.allocate(0);
        ggml::pretend_in(weights, placeholder);
        assert!((0..3).all(|_| ggml::backend_supports_op(backend.0, node) == is_strict()));
        ggml::pretend_in(weights, NULL);
        ggml::backend_buffer_free(placeholder);
        if is_strict() {
            assert_eq!(Session::try_new(&backend, g, Reusing).unwrap().start(), -1);
        }
    });
    child.with("GEIST_VK_VERBOSE", 1).says(&["stay on the host", "fallback 'weight': 1 in all, 2.0 MiB"]);
    // The weight goes to the device, and the op that needs it is the error.
    child.strict().says(&["strict mode refuses fallback 'op'", "i64[512, 512]"]);
}

#[test]
fn video_memory_that_is_full() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let allowed = std::env::var_os("GGML_VK_ALLOW_SYSMEM_FALLBACK").is_some() && !is_strict();
        for _ in 0..2 {
            let buffer = backend.allocate(400 << 20);
            assert_eq!(buffer != NULL, allowed);
            ggml::backend_buffer_free(buffer);
        }
        assert_like_cpu(Reusing, model::TOLERANCE, model::small(1));
    });
    let child = child.layer("video=314572800");
    child.says(&["419430400 bytes"]);
    check_site(&child.with("GGML_VK_ALLOW_SYSMEM_FALLBACK", 1), "system-memory", "2 in all, 800.0 MiB");
}

#[test]
fn pinned_memory_that_is_refused() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        assert_eq!(ggml::text(ggml::backend_buffer_name(backend.allocate_pinned(1 << 20))), "Vulkan_Host");
        for _ in 0..2 {
            let buffer = backend.allocate_pinned(100 << 20);
            assert!(if is_strict() { buffer == NULL } else { ggml::text(ggml::backend_buffer_name(buffer)) == "CPU" });
        }
    });
    check_site(&child.layer("video=1073741824,system=67108864"), "pinned-memory", "2 in all, 200.0 MiB");
}

#[test]
fn a_copy_between_devices_that_share_nothing() {
    let child = Child::of(|| {
        let backends = [0, 1].map(|index| Backend::try_vulkan(index).unwrap());
        let [from, to] =
            [0, 1].map(|index| Session::new(&backends[index], Separate, index, |g| _ = g.input(&[1 << 18])));
        (0..2).for_each(|_| ggml::backend_tensor_copy(from.leaf(0), to.leaf(0)));
        if is_strict() { assert_eq!(to.start(), -1) } else { assert!(to.leaf(0).bytes() == from.leaf(0).bytes()) }
    });
    check_site(&child.devices(2).with("GEIST_VK_DISABLE", "host-import"), "host-copy", "2 in all, 2.0 MiB");
}

fn run_a_layer_or_be_refused() {
    for tokens in [1, 40] {
        if is_strict() {
            assert_eq!(Session::new(&Backend::vulkan(), Reusing, 0, model::small(tokens)).start(), -1);
        } else {
            assert_like_cpu(Reusing, model::TOLERANCE, model::small(tokens));
        }
    }
}

/// A driver's quirks could leave a token with no tuned kernel to fail.
fn with_every_tuned_kernel() -> Child {
    Child::of(run_a_layer_or_be_refused).with("GEIST_VK_IGNORE_QUIRKS", 1)
}

#[test]
fn tuned_kernels_that_the_driver_refuses() {
    check_site(&with_every_tuned_kernel().layer("refuse=tuned"), "plain-kernel", "");
}

#[test]
fn tuned_kernels_that_give_wrong_answers() {
    let child = with_every_tuned_kernel();
    // A cache would remember that they passed.
    let cache = tempfile::tempdir().unwrap();
    let child = child.layer("skip=tuned").with("GEIST_VK_CACHE_DIR", cache.path().display());
    check_site(&child, "plain-kernel", "");
    child.says(&["known answer"]);
}
