//! macOS.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

pub use super::unhooked::*;
pub use super::unix::*;

pub const LIBRARY_NAMES: &[&str] = &["libgeist_vk.dylib"];
/// CMake gives loadable modules this ending on macOS too.
pub const VULKAN_NAME: &str = "libggml-vulkan.so";
pub const ADDED_NAME: &str = "libggml-vulkan-geist.so";

pub fn usual_places() -> Vec<PathBuf> {
    Vec::new()
}

pub fn advice(error: &io::Error) -> Option<&'static str> {
    (error.kind() == io::ErrorKind::PermissionDenied).then_some("Run this as its owner")
}

pub fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.display())
}

pub fn run_with(command: &mut Command, library: &Path) -> io::Result<i32> {
    Ok(command.env("GGML_BACKEND_PATH", library).status()?.code().unwrap_or(1))
}

/// A file whose existence keeps other commands out.
pub struct FolderLock(PathBuf);

impl FolderLock {
    pub fn take(folder: &Path) -> io::Result<Self> {
        let path = folder.join(".geist-vk.lock");
        match fs::File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Err(io::Error::other(format!("another command is at work here; if not, delete {}", path.display())))
            }
            made => made.map(|_| Self(path)),
        }
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}
