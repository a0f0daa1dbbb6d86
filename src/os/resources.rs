//! Who owns a file, and what the process may use. Each system's module has the same items.

pub use system::{available_memory, create_private_folder, is_private, make_private, open_plain, return_free_memory};

/// Fails if the process may not write a file of this size. The write itself would end the process.
pub fn check_file_size(bytes: usize) -> std::io::Result<()> {
    if bytes as u64 <= system::max_file_size() { Ok(()) } else { Err(std::io::ErrorKind::FileTooLarge.into()) }
}

#[cfg(unix)]
mod system {
    use std::fs::{self, DirBuilder, File, Metadata};
    use std::io;
    use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _, OpenOptionsExt as _, PermissionsExt as _};
    use std::path::Path;

    const OTHERS_WRITE: u32 = 0o022;

    fn is_mine(metadata: &Metadata) -> bool {
        // SAFETY: the call takes nothing and cannot fail.
        metadata.uid() == unsafe { libc::geteuid() }
    }

    /// Whether this user owns it, and no other can write to it.
    pub fn is_private(metadata: &Metadata) -> bool {
        is_mine(metadata) && metadata.mode() & OTHERS_WRITE == 0
    }

    /// Stops others from writing to something that this user owns. Anything else is left alone.
    pub fn make_private(path: &Path) -> io::Result<()> {
        let metadata = fs::symlink_metadata(path)?;
        if !is_mine(&metadata) || metadata.is_symlink() {
            return Ok(());
        }
        fs::set_permissions(path, fs::Permissions::from_mode(metadata.mode() & !OTHERS_WRITE))
    }

    pub fn create_private_folder(path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o755).create(path)
    }

    /// Opens for reading, without following a link or waiting for a pipe's writer.
    pub fn open_plain(path: &Path) -> io::Result<File> {
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
    }

    pub fn max_file_size() -> u64 {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the call only writes the structure.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
        limit.rlim_cur
    }

    /// What the system could give without swapping. Only Linux says.
    pub fn available_memory() -> Option<u64> {
        let table = fs::read_to_string("/proc/meminfo").ok()?;
        let amount = table.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"))?;
        amount.trim().parse::<u64>().ok()?.checked_mul(1024)
    }

    /// glibc keeps freed memory that lies below any that is still in use.
    pub fn return_free_memory() {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: any thread may call these at any time, and the block is never used.
        unsafe {
            libc::malloc_trim(0);
            // That misses the top of a heap other than the main thread's, which freeing a block of this size returns
            // if it is past glibc's trim threshold. That is the host's to set.
            libc::free(std::hint::black_box(libc::malloc(64 << 10)));
        }
    }
}

/// Access lists are not read: a folder is as private as its place, and the default one is in the user's profile.
#[cfg(windows)]
mod system {
    use std::fs::{self, File, Metadata};
    use std::io;
    use std::path::Path;

    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

    pub fn is_private(_: &Metadata) -> bool {
        true
    }

    pub fn make_private(_: &Path) -> io::Result<()> {
        Ok(())
    }

    pub fn create_private_folder(path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    pub fn open_plain(path: &Path) -> io::Result<File> {
        File::open(path)
    }

    pub fn max_file_size() -> u64 {
        u64::MAX
    }

    pub fn available_memory() -> Option<u64> {
        let mut status =
            MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>().try_into().ok()?, ..Default::default() };
        // SAFETY: the call only writes the structure, whose size it is told.
        (unsafe { GlobalMemoryStatusEx(&raw mut status) } != 0).then_some(status.ullAvailPhys)
    }

    pub fn return_free_memory() {}
}
