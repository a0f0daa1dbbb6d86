//! What the command needs that differs by system. Each system's module has the same items, as Linux's describes them.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod this;
#[cfg(not(target_os = "linux"))]
mod unhooked;
#[cfg(unix)]
mod unix;

pub use this::{
    ADDED_NAME, FolderLock, HOOK, HOOK_NAME, LIBRARY_NAMES, RUN_LIMIT, VULKAN_NAME, advice, backend_path, can_hook,
    command, hooked, is_hooked, load, meant, quoted, remove, replace, run_with, usual_places,
};
