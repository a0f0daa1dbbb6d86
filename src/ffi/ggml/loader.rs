//! Finds the ggml that called us, by the caller's return address.

use std::ffi::{CStr, c_void};

pub use crate::os::Library;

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
            #[cfg(all(target_arch = "x86_64", unix))]
            std::arch::naked_asm!("mov rdi, [rsp]", "jmp {}", sym $inner);
            #[cfg(all(target_arch = "x86_64", windows))]
            std::arch::naked_asm!("mov rcx, [rsp]", "jmp {}", sym $inner);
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

impl Library {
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
        let mut found = Self::all();
        found.retain(|library| library.ggml().is_some());
        found.sort_by_cached_key(Self::ggml);
        found.dedup_by_key(|library| library.ggml());
        found
    }
}
