//! What Linux and macOS share.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

/// The path that a user meant by an argument. Here the shell has seen to that.
pub fn meant(typed: &Path) -> PathBuf {
    typed.to_owned()
}

/// Gives `file` the name `target`, which a running program may have loaded.
pub fn replace(file: &Path, target: &Path) -> io::Result<()> {
    fs::rename(file, target)
}

/// Removes a file that a running program may have loaded.
pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
}

/// Loads a host's library, or ours.
#[allow(unsafe_code)]
pub fn load(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: the user named this host in order to run it, and the process is there for nothing else.
    unsafe { libloading::Library::new(path) }
}

/// A path by which ggml can open this backend.
pub fn backend_path(path: &Path) -> PathBuf {
    path.to_owned()
}

/// Starts the program that a shell would for this word.
pub fn command(program: &OsStr) -> Command {
    Command::new(program)
}
