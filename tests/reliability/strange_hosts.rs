//! A host that cannot be served gets one line, a score of 0 and no registry.

use std::process::Command;

use crate::harness::{Child, ggml};

const REFUSED: &str = "score: 0, registry: no";

/// Builds `strange_host.c`, on top of the real ggml or of nothing.
fn in_host(child: &Child, scratch: &tempfile::TempDir, define: &str, with_ggml: bool) -> Child {
    let (source, library) = (scratch.path().join("host.c"), scratch.path().join("libhost.so"));
    std::fs::write(&source, include_str!("strange_host.c")).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-D", define, "-o"]).args([&library, &source]);
    if with_ggml {
        let folder = ggml::host_folder();
        cc.arg(format!("-Wl,--no-as-needed,-rpath,{}", folder.display())).arg(folder.join("libggml-base.so"));
    }
    assert!(cc.arg("-ldl").status().unwrap().success());
    child.with("GEIST_VK_TEST_HOST", library.display())
}

fn ask() {
    ggml::strange::host(ggml::c_path(&ggml::LIBRARY).as_ptr());
}

#[track_caller]
fn assert_refused(child: &Child, cause: &str) {
    assert_eq!(child.says(&[REFUSED, cause]).matches("geist-vk:").count(), 1);
}

#[test]
fn an_unknown_layout_is_refused_even_on_trust() {
    let (child, scratch) = (Child::of(ask), tempfile::tempdir().unwrap());
    let child = in_host(&child, &scratch, "LONGER_VTABLE", true).with("GEIST_VK_TRUST_GGML", 1);
    assert_refused(&child, "its backend interface has been changed");
}

#[test]
fn a_new_major_version_is_served_only_on_trust() {
    let (child, scratch) = (Child::of(ask), tempfile::tempdir().unwrap());
    let child = in_host(&child, &scratch, "NEW_VERSION", true);
    assert_refused(&child, "ggml 2.0.0");
    child.with("GEIST_VK_TRUST_GGML", 1).says(&["score: 100, registry: yes"]);
}

#[test]
fn a_process_without_ggml_is_refused() {
    let (child, scratch) = (Child::of(ask), tempfile::tempdir().unwrap());
    assert_refused(&in_host(&child, &scratch, "NEW_VERSION", false), "no shared ggml library");
}
