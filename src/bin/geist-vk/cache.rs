//! Shows or clears the kernel cache.

use std::io::Write;

use geist_vk::kernel_cache;

use crate::Result;
use crate::paths::about;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Action {
    #[default]
    Show,
    Clear,
}

pub fn run(action: Action, out: &mut dyn Write) -> Result<()> {
    let folder = kernel_cache::folder().ok_or("this user has no cache folder: name one in GEIST_VK_CACHE_DIR")?;
    let (usage, what) = match action {
        Action::Show => (kernel_cache::usage(), "The kernel cache holds"),
        Action::Clear => (kernel_cache::clear(), "Deleted"),
    };
    let usage = usage.map_err(about(&folder))?;
    let mebibytes = usage.bytes as f64 / f64::from(1 << 20);
    Ok(writeln!(out, "{what} {} files, {mebibytes:.1} MiB, in {}", usage.files, folder.display())?)
}
