//! Windows.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use libloading::os::windows::Library as Handle;
use windows_sys::Win32::Foundation::HMODULE;
use windows_sys::Win32::System::Diagnostics::Debug::{IMAGE_DIRECTORY_ENTRY_IMPORT, IMAGE_NT_HEADERS64};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};
use windows_sys::Win32::System::ProcessStatus::K32EnumProcessModules;
use windows_sys::Win32::System::SystemServices::{IMAGE_DOS_HEADER, IMAGE_IMPORT_DESCRIPTOR};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThread, SetThreadPriority, THREAD_PRIORITY_BELOW_NORMAL,
};

#[cfg(not(target_pointer_width = "64"))]
compile_error!("geist-vk supports only 64-bit Windows");

pub const VULKAN_LOADERS: &[&str] = &["vulkan-1.dll"];
pub const LOADER_ADVICE: &str = DRIVER_ADVICE;
pub const DRIVER_ADVICE: &str =
    "install the graphics driver from AMD, Intel or NVIDIA; the one from Windows Update may lack Vulkan";

/// A library or program that is already loaded, and stays so while this lives.
pub struct Library {
    handle: Handle,
    /// Where its image starts, which is also the value of its handle.
    base: usize,
}

fn module_containing(address: *const c_void, flags: u32) -> Option<HMODULE> {
    let mut module = ptr::null_mut();
    let flags = flags | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
    // SAFETY: with that flag the function takes any address. Null would mean the program itself.
    (!address.is_null() && unsafe { GetModuleHandleExW(flags, address.cast(), &raw mut module) } != 0).then_some(module)
}

impl Library {
    pub fn all() -> Vec<Self> {
        let mut modules = Vec::<HMODULE>::new();
        loop {
            let (room, mut needed) = (u32::try_from(size_of_val(&*modules)).unwrap_or(0), 0);
            // SAFETY: the vector has `room` bytes.
            unsafe { K32EnumProcessModules(GetCurrentProcess(), modules.as_mut_ptr(), room, &raw mut needed) };
            modules.resize(needed as usize / size_of::<HMODULE>(), ptr::null_mut());
            if needed <= room {
                return modules.into_iter().filter_map(|module| Self::containing(module)).collect();
            }
        }
    }

    pub fn containing(address: *const c_void) -> Option<Self> {
        let base = module_containing(address, 0)?.expose_provenance();
        // SAFETY: the module's count of references was raised, and the handle lowers it again.
        Some(Self { handle: unsafe { Handle::from_raw(base.cast_signed()) }, base })
    }

    /// Looks in the library and in those that it needs, nearest first. `GetProcAddress` alone does only the former, and
    /// `ggml.dll`, which calls us, has ggml's functions from `ggml-base.dll`.
    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        let mut libraries = vec![Self::containing(self.at(0))?];
        let mut next = 0;
        loop {
            let library = libraries.get(next)?;
            // SAFETY: only the address is taken.
            if let Ok(symbol) = unsafe { library.handle.get::<*mut c_void>(name.to_bytes_with_nul()) } {
                return NonNull::new(*symbol);
            }
            for needed in library.needed() {
                if libraries.iter().all(|known| known.base != needed.base) {
                    libraries.push(needed);
                }
            }
            next += 1;
        }
    }

    fn at<T>(&self, offset: u32) -> *const T {
        ptr::with_exposed_provenance(self.base + offset as usize)
    }

    /// The libraries that the imports were bound to. Names would not do: a process can hold two DLLs of one name.
    fn needed(&self) -> Vec<Self> {
        let mut needed = Vec::new();
        // SAFETY: the loader has checked and followed the same headers, up to the empty entry that ends the imports.
        unsafe {
            let headers = self.at::<IMAGE_DOS_HEADER>(0).read_unaligned().e_lfanew.cast_unsigned();
            let header = self.at::<IMAGE_NT_HEADERS64>(headers).read_unaligned().OptionalHeader;
            let directory = u32::from(IMAGE_DIRECTORY_ENTRY_IMPORT);
            let table = header.DataDirectory[directory as usize].VirtualAddress;
            if header.NumberOfRvaAndSizes <= directory || table == 0 {
                return needed;
            }
            let imports = (0..).map(|index| self.at::<IMAGE_IMPORT_DESCRIPTOR>(table).add(index).read_unaligned());
            for import in imports.take_while(|import| import.Name != 0 && import.FirstThunk != 0) {
                needed.extend(Self::containing(self.at::<*const c_void>(import.FirstThunk).read_unaligned()));
            }
        }
        needed
    }
}

/// Keeps this library loaded until the process ends.
pub fn pin() {
    module_containing(pin as *const c_void, GET_MODULE_HANDLE_EX_FLAG_PIN);
}

/// Whether the process has reached the stage of exit in which its DLLs run their static destructors. All other threads
/// have been killed by then, whatever locks they held, and the driver, which was loaded last, has shut down.
pub fn is_unloading() -> bool {
    // Microsoft documents the function, but it is in no header, and so not in windows-sys.
    #[link(name = "ntdll")]
    unsafe extern "system" {
        safe fn RtlDllShutdownInProgress() -> u8;
    }
    RtlDllShutdownInProgress() != 0
}

/// Makes the calling thread give way to others.
pub fn lower_thread_priority() {
    // SAFETY: the handle always means the calling thread. A failure leaves the priority as it was.
    unsafe { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_BELOW_NORMAL) };
}
