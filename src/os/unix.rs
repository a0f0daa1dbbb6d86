//! What Linux and macOS share: `dlopen`.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt as _;
use std::ptr::NonNull;

use libloading::os::unix::Library as Handle;

/// A library or program that is already loaded, and stays so while this lives.
pub struct Library(Handle);

impl Library {
    /// An empty name means the program itself.
    fn loaded(name: &CStr) -> Option<Self> {
        let name = (!name.is_empty()).then(|| OsStr::from_bytes(name.to_bytes()));
        // SAFETY: nothing new is loaded, so no initialiser runs.
        unsafe { Handle::open(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok().map(Self)
    }

    pub fn all() -> Vec<Self> {
        super::system::loaded_names().iter().filter_map(|name| Self::loaded(name)).collect()
    }

    #[expect(clippy::not_unsafe_ptr_arg_deref, reason = "the address is looked up, never read")]
    pub fn containing(address: *const c_void) -> Option<Self> {
        // SAFETY: `dladdr` takes any address, and on success gives a name that is null or a C string.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            if libc::dladdr(address, &raw mut info) == 0 || info.dli_fname.is_null() {
                return None;
            }
            Self::loaded(CStr::from_ptr(info.dli_fname))
        }
    }

    /// Looks in the library and in those that it needs.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: only the address is taken.
        NonNull::new(*unsafe { self.0.get::<*mut c_void>(name.to_bytes_with_nul()) }.ok()?)
    }
}

/// Keeps this library loaded until the process ends.
pub fn pin() {
    std::mem::forget(Library::containing(pin as *const c_void));
}

/// Never: libraries stay mapped and other threads keep running until the process is gone.
pub fn is_unloading() -> bool {
    false
}
