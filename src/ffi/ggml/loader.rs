//! Everything that depends on the operating system or the processor: finding the ggml that called us.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{self, NonNull};

/// Every ggml has this function, in the library that holds all the others that we call.
const LANDMARK: &CStr = c"ggml_backend_buffer_init";

/// Defines a C function without arguments that calls `$inner` with its own return address.
macro_rules! export_with_caller {
    ($(#[$doc:meta])* $name:ident -> $result:ty = $inner:path) => {
        $(#[$doc])*
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        pub extern "C" fn $name() -> $result {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("mov rdi, [rsp]", "jmp {}", sym $inner);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("mov x0, x30", "b {}", sym $inner);
        }

        $(#[$doc])*
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> $result {
            $inner(std::ptr::null())
        }
    };
}
pub(super) use export_with_caller;

/// A library or program that is already loaded, and stays so while this lives.
pub struct Library(NonNull<c_void>);

// SAFETY: the dynamic loader's handles may be used from any thread.
unsafe impl Send for Library {}
// SAFETY: as above.
unsafe impl Sync for Library {}

impl Library {
    /// An empty name means the program itself.
    fn loaded(name: &CStr) -> Option<Self> {
        let name = if name.is_empty() { ptr::null() } else { name.as_ptr() };
        // SAFETY: the name is null or a C string, and nothing new is loaded.
        NonNull::new(unsafe { libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD) }).map(Self)
    }

    fn containing(address: *const c_void) -> Option<Self> {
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
        // SAFETY: the handle is open and the name is a C string.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
    }

    /// What tells one copy of ggml from another; None if the library reaches no ggml.
    pub fn ggml(&self) -> Option<usize> {
        self.symbol(LANDMARK).map(|symbol| symbol.addr().get())
    }

    /// The library at `caller`, if it reaches a ggml.
    pub fn calling(caller: *const c_void) -> Option<Self> {
        Self::containing(caller).filter(|library| library.ggml().is_some())
    }

    /// One library for each copy of ggml in the process.
    pub fn all_with_ggml() -> Vec<Self> {
        let mut found: Vec<_> = loaded_names().iter().filter_map(|name| Self::loaded(name)).collect();
        found.retain(|library| library.ggml().is_some());
        found.sort_by_key(Self::ggml);
        found.dedup_by_key(|library| library.ggml());
        found
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and this is its only owner.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

fn loaded_names() -> Vec<CString> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and the vector below.
        unsafe {
            if !(*info).dlpi_name.is_null() {
                (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into());
            }
        }
        0
    }
    let mut names = Vec::<CString>::new();
    // SAFETY: the callback only adds to the vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut names).cast()) };
    names
}

/// Runs `function` when the process exits.
pub fn at_exit(function: extern "C" fn()) {
    // SAFETY: the library is never unloaded, so the function is still there.
    unsafe { libc::atexit(function) };
}
