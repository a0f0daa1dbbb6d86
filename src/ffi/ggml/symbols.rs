//! The host's functions, looked up by name, and the C strings that they take and give.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use super::abi::{BufferVtable, Object, RawTensor, Word};

/// Defines a structure of the host's functions, each named as in ggml, and a `find` that looks them up.
macro_rules! functions {
    ($table:ident { $($name:ident: $signature:ty,)+ }) => {
        pub struct $table {
            $(pub $name: $signature,)+
        }

        impl $table {
            pub fn find(library: &$crate::ffi::ggml::loader::Library) -> $crate::error::Result<Self> {
                Ok(Self {$(
                    $name: {
                        let name = std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
                        let symbol = name.ok().and_then(|name| library.symbol(name)).ok_or_else(|| {
                            $crate::error::Error::Unsupported(concat!("it has no ", stringify!($name)).into())
                        })?;
                        // SAFETY: the function has had this signature in every version of ggml.
                        unsafe { std::mem::transmute::<std::ptr::NonNull<std::ffi::c_void>, $signature>(symbol) }
                    },
                )+})
            }
        }
    };
}
pub(super) use functions;

functions!(Functions {
    ggml_version: unsafe extern "C" fn() -> *const c_char,
    ggml_log_internal: unsafe extern "C" fn(c_int, *const c_char, ...),
    ggml_abort: unsafe extern "C" fn(*const c_char, c_int, *const c_char, ...),
    ggml_nbytes: unsafe extern "C" fn(&RawTensor) -> usize,
    ggml_backend_buffer_init: unsafe extern "C" fn(Word, BufferVtable, Word, usize) -> Option<Object>,
    ggml_backend_buffer_is_host: unsafe extern "C" fn(Object) -> bool,
    ggml_backend_buft_alloc_buffer: unsafe extern "C" fn(Object, usize) -> Option<Object>,
    ggml_backend_cpu_buffer_type: unsafe extern "C" fn() -> Object,
    ggml_backend_cpu_buffer_from_ptr: unsafe extern "C" fn(*mut u8, usize) -> Option<Object>,
    ggml_backend_event_synchronize: unsafe extern "C" fn(*const c_void),
    ggml_backend_synchronize: unsafe extern "C" fn(Object),
});

/// The text of a C string that the host keeps for ever.
///
/// # Safety
/// The pointer is null or such a string.
pub unsafe fn text(pointer: *const c_char) -> &'static str {
    // SAFETY: the caller's promise.
    if pointer.is_null() { "" } else { unsafe { CStr::from_ptr(pointer) }.to_str().unwrap_or("") }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}
