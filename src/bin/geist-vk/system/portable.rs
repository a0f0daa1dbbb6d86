//! A system with no hook: hosts get the library only by ggml's own search, or in the place of their Vulkan backend.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use crate::binary::Binary;

pub const LIBRARY_NAMES: &[&str] = &[if cfg!(windows) { "geist_vk.dll" } else { "libgeist_vk.dylib" }];
pub const VULKAN_NAME: &str = if cfg!(windows) { "ggml-vulkan.dll" } else { "libggml-vulkan.so" };
pub const ADDED_NAME: &str = if cfg!(windows) { "ggml-vulkan-geist.dll" } else { "libggml-vulkan-geist.so" };

pub const HOOK_NAME: &str = "geist_vk_hook";
pub const HOOK: &[u8] = &[];

pub fn usual_places() -> Vec<PathBuf> {
    Vec::new()
}

pub fn advice(error: &io::Error) -> Option<&'static str> {
    (error.kind() == io::ErrorKind::PermissionDenied).then_some("Run this as its owner")
}

pub fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.display())
}

pub fn replace(file: &Path, target: &Path) -> io::Result<()> {
    fs::rename(file, target)
}

pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
}

#[allow(unsafe_code)]
pub fn load(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: the user named this host in order to run it, and the process is there for nothing else.
    unsafe { libloading::Library::new(path) }
}

pub fn can_hook(_: &[Binary]) -> bool {
    false
}

pub fn is_hooked(_: &Path) -> bool {
    false
}

pub fn hooked(_: Vec<u8>) -> crate::Result<Vec<u8>> {
    Err("this system has no hook".into())
}

pub fn run_with(command: &mut Command, library: &Path) -> io::Result<u8> {
    let status = command.env("GGML_BACKEND_PATH", library).status()?;
    Ok(status.code().and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX))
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
