//! Kernels that are built in the background spare later graphs the wait, change no result, and let the host end.

use std::fs;
use std::time::Duration;

use crate::harness::Placement::Reusing;
use crate::harness::ggml::figure;
use crate::harness::{Backend, Child, Graph, Session, Type};
use crate::model;

const LAYERS: usize = 8;

fn run(backend: &Backend, tokens: usize) -> u64 {
    let results = Session::new(backend, Reusing, 1, model::deep(LAYERS, tokens)).run().concat();
    xxhash_rust::xxh3::xxh3_64(&Graph::encode(Type::F32, &results))
}

fn pipelines() -> usize {
    figure("vkCreateComputePipelines")
}

/// The child's log is a file.
fn wait_for_line(text: &str) {
    while !fs::read_to_string("/proc/self/fd/2").unwrap().contains(text) {
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn later_batches_wait_for_no_kernel_and_get_the_same_bits() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        run(&backend, 2);
        if std::env::var_os("GEIST_VK_DISABLE").is_none() {
            wait_for_line("prebuilt");
        }
        let before = pipelines();
        println!("\nbits: {:x?}", [1, 3, 4].map(|tokens| run(&backend, tokens)));
        println!("waited: {}", pipelines() > before);
    });
    let child = child
        .strict()
        .layer("")
        .with("GEIST_VK_LOG", "debug")
        .with("GEIST_VK_TUNE", "prebuild.tokens=4,prebuild.idle=0");
    let logs = [child.with("GEIST_VK_DISABLE", "prebuild").says(&["waited: true"]), child.says(&["waited: false"])];
    let [without, with] = logs.map(|log| log.lines().find(|line| line.starts_with("bits")).unwrap().to_owned());
    assert_eq!(with, without);
}

#[test]
fn a_host_may_free_its_backend_or_exit_meanwhile() {
    let child = Child::of(|| {
        let backend = Backend::vulkan();
        run(&backend, 2);
        let before = pipelines();
        while pipelines() == before {
            std::thread::yield_now();
        }
        if std::env::var_os("LEAKS").is_some() {
            return std::mem::forget(backend);
        }
        drop(backend);
        let at_end = pipelines();
        std::thread::sleep(Duration::from_millis(500));
        assert_eq!(pipelines(), at_end);
    });
    let child = child.strict().layer("").with("GEIST_VK_TUNE", "prebuild.tokens=512,prebuild.idle=0");
    child.run();
    child.with("LEAKS", 1).run();
}
