//! Finds the files of the hosts at the place that a user names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use walkdir::{DirEntry, WalkDir};

use crate::binary::{Binary, is_library_name};
use crate::paths::{self, about, entries, file_name, folder_of, last_link_in_folder};
use crate::{Result, originals, system};

/// From a project to the libraries of a package that pnpm installed for it.
const DEPTH: usize = 8;

/// Folders that hold no libraries, a package manager's cache, or installations that are not this one.
const PASSED_OVER: [&str; 6] = ["share", "include", "pkgs", "envs", "__pycache__", originals::FOLDER];
const HIDDEN_BUT_SEARCHED: [&str; 2] = [".venv", ".pnpm"];

/// Programs whose place on the path gives a host away.
const PROGRAMS: [&str; 5] = ["ollama", "llama-server", "llama-cli", "llama-completion", "whisper-cli"];

pub fn is_base(binary: &Binary) -> bool {
    !binary.is_program() && binary.exports("ggml_backend_buffer_init")
}

fn binaries_in(folder: &Path) -> impl Iterator<Item = Binary> {
    let may_be_code = |path: &PathBuf| is_library_name(path) || path.extension().is_none_or(|end| end == "exe");
    let files = entries(folder).into_iter().filter(may_be_code);
    let distinct = files.filter(|path| last_link_in_folder(path.clone()) == *path);
    distinct.filter_map(|path| Binary::read(&path)).filter(Binary::touches_ggml)
}

/// The top of the installation that `given` is a part of: one of its programs, its `bin`, or a folder of backends.
fn root(given: &Path) -> Result<PathBuf> {
    let path = paths::resolve(given)?;
    let folder = if path.is_file() { folder_of(&path) } else { &path };
    fs::read_dir(folder).map_err(about(given))?;
    let holds_base = |folder: &&Path| binaries_in(folder).any(|binary| is_base(&binary));
    let root = if ["bin", "lib", "lib64"].contains(&&*file_name(folder)) {
        // The folder above may be a home, which is no installation.
        Some(folder_of(folder)).filter(|above| !is_too_wide(above)).unwrap_or(folder)
    } else if binaries_in(folder).any(|binary| binary.exports("ggml_backend_init")) {
        folder.ancestors().take(3).find(holds_base).unwrap_or(folder)
    } else {
        folder
    };
    Ok(root.to_owned())
}

fn is_too_wide(folder: &Path) -> bool {
    let home = env::home_dir().and_then(|home| paths::resolve(&home).ok());
    folder.parent().is_none() || home.is_some_and(|home| home.starts_with(folder))
}

fn is_searched(entry: &DirEntry) -> bool {
    let name = &*entry.file_name().to_string_lossy();
    let is_inner_prefix = name == "local" && entry.path().with_file_name("bin").is_dir();
    let is_hidden = name.starts_with('.') && !HIDDEN_BUT_SEARCHED.contains(&name);
    entry.depth() == 0 || entry.file_type().is_dir() && !(is_hidden || is_inner_prefix || PASSED_OVER.contains(&name))
}

/// Every folder of the installation at `given`. Naming a home or a whole disk does not reach all that is in it.
pub fn folders(given: &Path) -> Result<Vec<PathBuf>> {
    let root = root(given)?;
    let tops = match is_too_wide(&root) {
        true => vec![(root.join("bin"), 0), (root.join("lib"), 0), (root, 0)],
        false => vec![(root, DEPTH)],
    };
    let walk =
        |(top, depth)| WalkDir::new(top).max_depth(depth).sort_by_file_name().into_iter().filter_entry(is_searched);
    Ok(tops.into_iter().flat_map(walk).flatten().map(DirEntry::into_path).collect())
}

/// The programs and libraries at `given` that hold or use ggml.
pub fn binaries(given: &Path) -> Result<Vec<Binary>> {
    Ok(folders(given)?.iter().flat_map(|folder| binaries_in(folder)).collect())
}

/// Where hosts tend to be: installers' folders, the active environment, the working folder's project, and the path.
pub fn usual_places() -> BTreeSet<PathBuf> {
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let project = ["node_modules/@node-llama-cpp", ".venv", "build/bin"].map(PathBuf::from);
    let in_home = [".lmstudio/extensions/backends", "llama.cpp/build", "whisper.cpp/build"];
    let in_home = in_home.into_iter().filter_map(|place| Some(env::home_dir()?.join(place)));
    let programs = PROGRAMS.into_iter().filter_map(|name| which::which(name).ok());
    let places = system::usual_places().into_iter().chain(environments).chain(project).chain(in_home).chain(programs);
    places.filter_map(|place| root(&place).ok()).collect()
}
