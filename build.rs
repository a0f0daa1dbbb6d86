//! Embeds the shader sources, and sets the link options that a loadable backend needs.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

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

    if env::var("CARGO_CFG_TARGET_OS")? == "linux" {
        // Hosts open, score and close each candidate, and driver threads outlive an unload.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
        // The C interface only grows, so this never changes. Hosts may still load the file under any name.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgeist_vk.so.0");
    }
    Ok(())
}
