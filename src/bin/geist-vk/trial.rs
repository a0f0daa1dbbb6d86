//! Has the library measure a host's ggml, in a process of its own. No file tells a fork from the version that it
//! claims.

use std::ffi::c_void;
use std::path::Path;
use std::process::{Command, Stdio};

use geist_vk::usage::Usage;

use crate::host::Host;
use crate::{Result, system};

/// An error if the library refuses the host. Otherwise, what may still keep the host from using it.
pub fn run(host: &Host, library: &Path) -> Result<Option<String>> {
    let records = tempfile::tempdir()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("trial").args([&host.base.path, library]).env("GEIST_VK_USAGE_DIR", records.path());
    command.env_remove("GEIST_VK_OFF").stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    match Usage::total(records.path()) {
        Some(Usage { refusal: Some(refusal), .. }) => Err(refusal.into()),
        Some(Usage { no_device: Some(cause), .. }) => Ok(Some(format!("the host will not use geist-vk yet: {cause}"))),
        Some(_) => Ok(None),
        None => Ok(Some("this ggml loads only inside its program, so geist-vk will check it when that starts".into())),
    }
}

/// The other process. The library keeps a record of what it finds.
#[allow(unsafe_code)]
pub fn measure(base: &Path, library: &Path) -> Result<()> {
    let (base, library) = (system::load(base)?, system::load(library)?);
    // SAFETY: the function takes nothing, and both libraries stay loaded.
    unsafe { library.get::<extern "C" fn() -> *const c_void>(b"ggml_backend_vk_reg")?() };
    std::mem::forget((base, library));
    Ok(())
}
