//! Linux, where `hook.c` can stand in front of any shared ggml.

mod elf;

use std::ffi::{CStr, OsString};
use std::fs::File;
use std::io::{self, Write as _};
use std::os::fd::AsRawFd as _;
use std::os::unix::process::ExitStatusExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::{env, process};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use rustix::fs::{FlockOperation, MemfdFlags, flock, memfd_create};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::{flag, low_level};

pub use self::elf::{hooked, is_hooked};
pub use super::unix::*;
use crate::binary::Binary;

/// What our library may be called near the command.
pub const LIBRARY_NAMES: &[&str] = &["libgeist_vk.so", "libgeist_vk.so.0"];
/// ggml's own Vulkan backend.
pub const VULKAN_NAME: &str = "libggml-vulkan.so";
/// A name that ggml's search for Vulkan backends matches. `hook.c` has it too.
pub const ADDED_NAME: &str = "libggml-vulkan-geist.so";

pub const HOOK_NAME: &str = "libgeist_vk_hook.so";
pub const HOOK: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hook.so"));
/// Ends the message that `run` reached no ggml, on a system where it cannot reach every shared one.
pub const RUN_LIMIT: &str = "";

/// The functions that `hook.c` stands in front of.
const HOOKED: [&str; 3] = ["ggml_backend_dev_count", "ggml_backend_dev_by_name", "ggml_backend_dev_by_type"];

/// The signals by which people and service managers stop a program.
const STOPS: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

/// Where installers put hosts.
pub fn usual_places() -> Vec<PathBuf> {
    ["/usr/local/lib/ollama", "/usr/lib/ollama", "/usr/lib64/ollama"].map(PathBuf::from).into()
}

/// What the user can do about an error with a file.
pub fn advice(error: &io::Error) -> Option<&'static str> {
    (error.kind() == io::ErrorKind::PermissionDenied).then_some("Run this as its owner, or with sudo")
}

/// A path as the user would type it in a shell.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), String::from)
}

/// Whether a hook that is named in a host's ggml would be called.
#[allow(unsafe_code)]
pub fn can_hook(members: &[Binary]) -> bool {
    // SAFETY: it takes nothing and gives a constant string.
    let glibc = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let glibc: Vec<u32> = glibc.split('.').filter_map(|part| part.parse().ok()).collect();
    // Older loaders crash when a program opens a library that has an auxiliary one.
    glibc[..] >= [2, 32][..] && members.iter().any(|member| member.looks_up(&HOOKED))
}

/// Runs a program whose ggml, and that of each program that it starts, is to load `library`. Gives its exit status.
pub fn run_with(command: &mut Command, library: &Path) -> io::Result<i32> {
    // LD_PRELOAD cannot hold a path with a space, and folders for temporary files often forbid programs.
    let mut hook = File::from(memfd_create(HOOK_NAME, MemfdFlags::CLOEXEC)?);
    hook.write_all(HOOK)?;
    // Last, since a sanitiser's library must be first.
    let mut preloads =
        env::var_os("LD_PRELOAD").map(|list| [list, ":".into()].into_iter().collect::<OsString>()).unwrap_or_default();
    preloads.push(format!("/proc/{}/fd/{}", process::id(), hook.as_raw_fd()));
    command.env("LD_PRELOAD", preloads).env("GEIST_VK_LIBRARY", library);

    let mut signals = SignalsInfo::<WithRawSiginfo>::new([SIGCHLD])?;
    // The program starts first, so that it inherits signals that are ignored, as under nohup.
    let mut child = command.spawn()?;
    STOPS.into_iter().try_for_each(|signal| signals.add_signal(signal))?;
    loop {
        if let Some(status) = child.try_wait()? {
            const KILLED: i32 = 128;
            let code = status.code().or(status.signal().map(|signal| KILLED + signal));
            return Ok(code.unwrap_or(1));
        }
        // What a terminal sends reaches the program by itself, and a second Ctrl-C would cut its shutdown short.
        let sent = signals.wait().filter(|info| info.si_signo != SIGCHLD && info.si_code != libc::SI_KERNEL);
        for signal in sent.filter_map(|info| Signal::from_named_raw(info.si_signo)) {
            kill_process(Pid::from_child(&child), signal)?;
        }
    }
}

/// Keeps other commands out of a folder and leaves no trace in it. A request to stop waits until it is dropped.
pub struct FolderLock {
    _folder: File,
}

#[derive(Default)]
struct Stops {
    are_immediate: Arc<AtomicBool>,
    waiting: Arc<AtomicUsize>,
}

static STOPS_HELD: LazyLock<Stops> = LazyLock::new(|| {
    let stops = Stops::default();
    // A signal that cannot be caught stays as it was.
    for signal in STOPS {
        _ = flag::register_conditional_default(signal, stops.are_immediate.clone());
        _ = flag::register_usize(signal, stops.waiting.clone(), signal.unsigned_abs() as usize);
    }
    // A limit on the size of files then gives an error.
    _ = flag::register(SIGXFSZ, Arc::default());
    stops
});

impl FolderLock {
    pub fn take(folder: &Path) -> io::Result<Self> {
        let folder = File::open(folder)?;
        flock(&folder, FlockOperation::LockExclusive)?;
        STOPS_HELD.are_immediate.store(false, Ordering::SeqCst);
        Ok(Self { _folder: folder })
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        STOPS_HELD.are_immediate.store(true, Ordering::SeqCst);
        if let Ok(signal @ 1..) = STOPS_HELD.waiting.load(Ordering::SeqCst).try_into() {
            _ = low_level::emulate_default_handler(signal);
        }
    }
}
