//! What the command needs that differs by system. Each system's module has the same items, as Linux's describes them.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod this;

pub use this::{
    ADDED_NAME, FolderLock, HOOK, HOOK_NAME, LIBRARY_NAMES, VULKAN_NAME, advice, can_hook, hooked, is_hooked, load,
    quoted, remove, replace, run_with, usual_places,
};
