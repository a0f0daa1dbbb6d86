//! A process that runs into its limits gets an error or a skipped write, and lives.

use crate::harness::Placement::Reusing;
use crate::harness::chains::{Chain, Own, limited, status_bytes};
use crate::harness::ggml::{self, own};
use crate::harness::{Backend, Child, Session, Type};

const NODES: usize = 65_000;
const OUT_OF_MEMORY: u32 = 3;
const ALLOC_FAILED: i32 = -2;

fn with_room<T>(bytes: usize, body: impl FnOnce() -> T) -> T {
    limited(libc::RLIMIT_AS, status_bytes("VmSize") + bytes, body)
}

/// With one heap, since those of threads come with 64 MiB of address space each.
fn child(body: impl FnOnce()) -> Child {
    Child::of(body).strict().with("MALLOC_ARENA_MAX", 1)
}

#[test]
fn a_graph_too_large_for_the_hosts_memory_is_refused_by_the_c_api() {
    let child = child(|| {
        let work = Own::new(Own::context(), 4);
        let (mut last, mut nodes) = (work.input, 0);
        let refusal = with_room(8 << 20, || {
            loop {
                match work.plus_one(last) {
                    Ok(next) => (last, nodes) = (next, nodes + 1),
                    Err(status) => break status,
                }
            }
        });
        assert!(refusal == OUT_OF_MEMORY && nodes < NODES, "{refusal}: {}", ggml::text(own::last_error()));
        let result = work.keep((nodes..NODES).fold(last, |last, _| work.plus_one(last).unwrap()));
        for megabytes in [8, 64, 128] {
            assert_eq!(with_room(megabytes << 20, || own::graph_compute(work.graph)), OUT_OF_MEMORY);
            assert!(ggml::text(own::last_error()).contains("the host has no room"));
        }
        assert_eq!((own::graph_compute(work.graph), Own::first_of(result)), (0, NODES as f32 + 1.0));
    });
    child.run();
}

#[test]
fn a_graph_too_large_for_the_hosts_memory_is_refused_by_the_plug_in() {
    let child = child(|| {
        let backend = Backend::vulkan();
        let chain = Chain::new(&backend, NODES);
        let compute = || ggml::backend_graph_compute_async(backend.0, chain.graph);
        for megabytes in [8, 64, 160] {
            assert_eq!(with_room(megabytes << 20, compute), ALLOC_FAILED);
        }
        assert_eq!((compute(), chain.result()), (0, NODES as f32 + 1.0));
    });
    child.says(&["the host has no room"]);
}

#[test]
fn without_room_for_threads_uploads_work_and_kernels_wait_for_room() {
    let child = child(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Reusing, 0, |g| {
            g.check(g.blank(Type::F32, &[1 << 19]));
            g.check(g.scale(g.constant(Type::F32, &[4], 2.0), 3.0));
        });
        let (tensor, bytes) = (session.graph.checked.borrow()[0], vec![7; 2 << 20]);
        tensor.read(0, 4);
        with_room(1 << 20, || tensor.write(0, &bytes));
        assert!(tensor.bytes() == bytes);
        assert_eq!(with_room(8 << 20, || session.start()), ALLOC_FAILED);
        assert_eq!(session.run()[1], [6.0; 4]);
    });
    child.says(&["no room for compiling a kernel"]);
}

#[test]
fn files_past_the_size_limit_are_not_written() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        let session = Session::new(&backend, Reusing, 0, |g| {
            g.check((0..40).fold(g.constant(Type::F32, &[1], 2.0), |last, _| g.sum_rows(last)));
        });
        // The first transfers, for which a software driver makes its memory out of files.
        session.leaf(0).bytes();
        // Enough for this process's own log.
        limited(libc::RLIMIT_FSIZE, 2048, || assert_eq!(session.run(), [[2.0]]));
        drop(session);
        limited(libc::RLIMIT_FSIZE, 2048, || drop(backend));
    });
    let folder = tempfile::tempdir().unwrap();
    let child = child.with("GEIST_VK_CACHE_DIR", folder.path().display()).with("MESA_SHADER_CACHE_DISABLE", "true");
    let child = child.with("GEIST_VK_PROFILE", folder.path().join("trace.json").display());
    child.says(&["kernels are not kept", "trace.json was not written: file too large"]);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}
