//! What the library needs of the operating system. Each system's module has the same items.

pub mod resources;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
#[cfg(unix)]
mod unix;

use std::path::PathBuf;

use etcetera::BaseStrategy as _;
pub use system::{DRIVER_ADVICE, LOADER_ADVICE, Library, VULKAN_LOADERS, is_unloading, lower_thread_priority, pin};

/// Where programs keep this user's caches.
pub fn cache_folder() -> Option<PathBuf> {
    Some(etcetera::base_strategy::choose_native_strategy().ok()?.cache_dir())
}

/// Runs `function` when the process exits. On Windows that is [while it unloads](is_unloading).
pub fn at_exit(function: extern "C" fn()) {
    pin();
    // SAFETY: the library is pinned, so the function will still be there.
    unsafe { libc::atexit(function) };
}

#[cfg(test)]
mod tests {
    use std::ffi::{CStr, c_void};

    use super::*;

    /// A function of the system, in a library that every program needs.
    const FUNCTION: &CStr = if cfg!(windows) { c"GetCurrentProcessId" } else { c"getpid" };

    #[test]
    fn a_symbol_is_found_through_the_libraries_that_need_it() {
        let process_id = |library: &Library| {
            // SAFETY: both functions take nothing and return 32 bits.
            library.symbol(FUNCTION).map(|symbol| unsafe { std::mem::transmute::<std::ptr::NonNull<std::ffi::c_void>, extern "C" fn() -> u32>(symbol) }())
        };
        let loaded = Library::all();
        assert!(loaded.iter().filter(|library| process_id(library) == Some(std::process::id())).count() > 1);
        assert!(loaded.iter().all(|library| library.symbol(c"no_library_has_this").is_none()));
    }

    #[test]
    fn only_addresses_in_a_library_have_one() {
        let function = Library::all().iter().find_map(|library| library.symbol(FUNCTION)).unwrap();
        assert_eq!(Library::containing(function.as_ptr()).unwrap().symbol(FUNCTION), Some(function));
        assert!(Library::containing(std::ptr::null()).is_none());
        assert!(Library::containing(std::ptr::from_ref(&*Box::new(0_u8)).cast::<c_void>()).is_none());
    }
}
