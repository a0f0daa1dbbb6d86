//! Windows. A hook would mean injecting code into other programs, which virus scanners take for an attack.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::windows::ffi::{OsStrExt as _, OsStringExt as _};
use std::os::windows::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, io, ptr, thread};

use libloading::os::windows::{LOAD_WITH_ALTERED_SEARCH_PATH, Library};
use windows_sys::Win32::Foundation::{ERROR_SHARING_VIOLATION, TRUE};
use windows_sys::Win32::Storage::FileSystem::{FILE_FLAG_DELETE_ON_CLOSE, GetShortPathNameW};
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
use windows_sys::core::BOOL;

pub use super::unhooked::*;
use crate::originals::PART;
use crate::paths::folder_of;

pub const LIBRARY_NAMES: &[&str] = &["geist_vk.dll"];
pub const VULKAN_NAME: &str = "ggml-vulkan.dll";
pub const ADDED_NAME: &str = "ggml-vulkan-geist.dll";

pub fn usual_places() -> Vec<PathBuf> {
    let places = [("LOCALAPPDATA", r"Programs\Ollama"), ("ProgramFiles", "Ollama")];
    places.into_iter().filter_map(|(variable, folder)| Some(Path::new(&env::var_os(variable)?).join(folder))).collect()
}

fn is_open_elsewhere(error: &io::Error) -> bool {
    error.raw_os_error() == Some(ERROR_SHARING_VIOLATION.cast_signed())
}

pub fn advice(error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        _ if is_open_elsewhere(error) => Some("Close the program that has it open, and try again"),
        io::ErrorKind::PermissionDenied => Some("Close the host, or use a terminal that was opened as administrator"),
        _ => None,
    }
}

/// For both cmd and PowerShell. A closing backslash would escape the quote.
pub fn quoted(path: &Path) -> String {
    let text = meant(path).display().to_string();
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || r"\/:._-".contains(letter));
    if is_plain { text } else { format!("\"{}\"", text.trim_end_matches('\\')) }
}

/// PowerShell 5 leaves `~` to the program, and turns the closing backslash of a quoted folder into a quote.
pub fn meant(typed: &Path) -> PathBuf {
    let path = typed.to_str().and_then(|text| text.strip_suffix('"')).map_or(typed, Path::new);
    let in_home = path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| path.to_owned())
}

/// A DLL in use can be neither replaced nor deleted, but it can be moved within its disk. It goes among the temporary
/// files, or else stays under a name that the next command in this folder removes.
fn move_aside(path: &Path) -> io::Result<PathBuf> {
    let move_into = |folder: &Path| {
        let mut name = tempfile::Builder::new();
        let moved = name.prefix(PART.0).suffix(PART.1).disable_cleanup(true).make_in(folder, |to| fs::rename(path, to));
        moved.map(|moved| moved.path().to_owned())
    };
    move_into(&env::temp_dir()).or_else(|_| move_into(folder_of(path)))
}

pub fn replace(file: &Path, target: &Path) -> io::Result<()> {
    fs::rename(file, target).or_else(|error| {
        let aside = move_aside(target).map_err(|_| error)?;
        fs::rename(file, target).inspect_err(|_| _ = fs::rename(&aside, target))?;
        _ = fs::remove_file(aside);
        Ok(())
    })
}

pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| move_aside(path).map(drop).map_err(|_| error))
}

/// As if the host's program had: what the library and its backends need is found in its folder.
#[allow(unsafe_code)]
pub fn load(path: &Path) -> Result<libloading::Library, libloading::Error> {
    let folders = [folder_of(path).into(), ";".into(), env::var_os("PATH").unwrap_or_default()];
    // SAFETY: Windows locks the environment. The user named this host in order to run it.
    unsafe {
        env::set_var("PATH", folders.into_iter().collect::<OsString>());
        Library::load_with_flags(path, LOAD_WITH_ALTERED_SEARCH_PATH).map(Into::into)
    }
}

/// The path with 8.3 names, where the disk keeps them.
#[allow(unsafe_code)]
fn short_name(path: &Path) -> Option<PathBuf> {
    let long: Vec<u16> = path.as_os_str().encode_wide().chain([0]).collect();
    // SAFETY: the path is terminated, and each call is told how much room there is.
    unsafe {
        let room = GetShortPathNameW(long.as_ptr(), ptr::null_mut(), 0);
        let mut short = vec![0; room as usize];
        let len = GetShortPathNameW(long.as_ptr(), short.as_mut_ptr(), room);
        (1..room).contains(&len).then(|| OsString::from_wide(&short[..len as usize]).into())
    }
}

/// ggml reads a backend's path in the ANSI code page or as UTF-8, depending on its compiler. Only ASCII is both.
pub fn backend_path(path: &Path) -> PathBuf {
    let is_ascii = |path: &PathBuf| path.as_os_str().is_ascii();
    Some(path.to_owned()).filter(is_ascii).or_else(|| short_name(path).filter(is_ascii)).unwrap_or_else(|| {
        log::warn!("the host may fail to open {}: if so, move it to a folder with a name in ASCII", path.display());
        path.to_owned()
    })
}

/// Finds what cmd would: also scripts such as `npx`, and programs in the working folder.
pub fn command(program: &OsStr) -> Command {
    let found = which::which(program).or_else(|_| which::which(Path::new(".").join(program)));
    Command::new(found.as_ref().map_or(program, |path| path.as_os_str()))
}

#[allow(unsafe_code)]
pub fn run_with(command: &mut Command, library: &Path) -> io::Result<i32> {
    extern "system" fn outlast(_event: u32) -> BOOL {
        TRUE
    }
    // Ctrl-C reaches the program by itself, and we have a line to print after it.
    // SAFETY: the handler touches nothing.
    unsafe { SetConsoleCtrlHandler(Some(outlast), TRUE) };
    Ok(command.env("GGML_BACKEND_PATH", backend_path(library)).status()?.code().unwrap_or(1))
}

/// A file that nobody else can open, and that goes with the process however that ends.
pub struct FolderLock {
    _file: File,
}

impl FolderLock {
    pub fn take(folder: &Path) -> io::Result<Self> {
        const PAUSE: Duration = Duration::from_millis(50);
        let mut options = File::options();
        options.write(true).create(true).share_mode(0).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
        // Access is also denied for the moment in which the last holder's file is being deleted.
        let mut denials = 0..3;
        loop {
            match options.open(folder.join(".geist-vk.lock")) {
                Err(error) if is_open_elsewhere(&error) => {}
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && denials.next().is_some() => {}
                opened => return opened.map(|file| Self { _file: file }),
            }
            thread::sleep(PAUSE);
        }
    }
}
