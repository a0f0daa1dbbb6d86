//! Embeds the shader sources, and sets the link options that a loadable backend needs.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The C interface only grows, so this never changes. Hosts may still load the file under any name.
const SONAME: &str = "libgeist_vk.so.0";

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            collect(&path, files)?;
        } else {
            files.push(path);
        }
    }
    Ok(())
}

/// The small library that the command carries, and puts in front of a host's ggml.
fn build_hook(folder: &Path) -> Result<(), Box<dyn std::error::Error>> {
    const SOURCE: &str = "src/bin/geist-vk/system/linux/hook.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    let mut compiler = cc::Build::new().debug(false).try_get_compiler()?.to_command();
    compiler.args([SOURCE, "-shared", "-s", "-pthread", "-ldl", "-o"]).arg(folder.join("hook.so"));
    if compiler.status()?.success() { Ok(()) } else { Err(format!("{SOURCE} did not compile").into()) }
}

/// Lets a program that was linked against cargo's own folder start: it asks for the library by its `SONAME`.
#[cfg(unix)]
fn link_soname(out_dir: &Path) {
    if let Some(folder) = out_dir.ancestors().nth(3) {
        // It is there from an earlier build, or the folder is not cargo's usual one.
        _ = std::os::unix::fs::symlink("libgeist_vk.so", folder.join(SONAME));
    }
}

/// Where cargo has not read `.cargo/config.toml`, builds glslang again without its asserts, and links that one first.
fn remove_glslang_asserts(folder: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let target = env::var("TARGET")?;
    let variable = if target == env::var("HOST")? { "HOST_CXXFLAGS" } else { "TARGET_CXXFLAGS" };
    println!("cargo::rerun-if-env-changed={variable}");
    let flags = env::var(variable).unwrap_or_default();
    if flags.contains("-DNDEBUG") {
        return Ok(());
    }
    let mut cargo = std::process::Command::new(env::var("CARGO")?);
    cargo.args(["build", "--release", "--locked", "--package", "glslang-sys", "--target", &target, "--target-dir"]);
    if !cargo.arg(folder).env(variable, flags + " -DNDEBUG").status()?.success() {
        return Err(format!("glslang did not build: run cargo in geist-vk's folder, or set {variable}=-DNDEBUG").into());
    }
    let builds = fs::read_dir(folder.join(target).join("release/build"))?;
    let archives = builds.flatten().map(|build| build.path().join("out/libglslang.a"));
    let newest = archives.filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path))).max();
    fs::copy(newest.ok_or("glslang's build left no archive")?.1, folder.join("libglslang_ndebug.a"))?;
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=static:+whole-archive,+verbatim=libglslang_ndebug.a");
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("shaders");
    let mut files = Vec::new();
    collect(&root, &mut files)?;
    files.sort();

    let mut table = String::from("&[\n");
    for path in &files {
        let name = path.strip_prefix(&root)?.to_string_lossy().replace('\\', "/");
        writeln!(table, "({name:?}, include_str!({path:?})),")?;
    }
    table.push(']');
    fs::write(Path::new(&env::var("OUT_DIR")?).join("shaders.rs"), table)?;
    println!("cargo::rerun-if-changed=shaders");
    remove_glslang_asserts(&Path::new(&env::var("OUT_DIR")?).join("glslang"))?;

    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        // Hosts open, score and close each candidate, and driver threads outlive an unload.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");
        #[cfg(unix)]
        link_soname(Path::new(&env::var("OUT_DIR")?));
        build_hook(Path::new(&env::var("OUT_DIR")?))?;
    }
    Ok(())
}
