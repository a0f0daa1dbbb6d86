//! Finds the ggml in a folder, and how it gets its backends.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::binary::Binary;
use crate::{Result, about};

pub const VULKAN_PREFIX: &str = "libggml-vulkan";

/// A name that ggml's search for Vulkan backends matches.
const SIDE_BY_SIDE_NAME: &str = "libggml-vulkan-geist.so";

const HOST_LIBRARIES: [&str; 4] = ["libggml", "libllama", "libwhisper", "libstable-diffusion"];

/// The releases of ggml that have been examined.
const OLDEST: Version = Version([0, 9, 4]);
const NEWEST: Version = Version([1, 0, 0]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version([u32; 3]);

impl Version {
    fn parse(text: &str) -> Option<Self> {
        let parts: Option<Vec<_>> = text.trim_end_matches("-dirty").split('.').map(|part| part.parse().ok()).collect();
        parts?.try_into().ok().map(Self)
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}.{}", self.0[0], self.0[1], self.0[2])
    }
}

pub enum Route {
    /// The host links to its Vulkan backend, so that file has to give way.
    Replace(PathBuf),
    /// The host searches for backends, and takes the one with the best score.
    SideBySide(PathBuf),
    /// The host loads only what its application names.
    Explicit,
}

pub struct Host {
    /// libggml-base.
    pub base: Binary,
    pub version: Option<Version>,
    pub route: Route,
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The entries of a folder in order, or none if it cannot be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let paths: BTreeSet<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.into_iter().collect()
}

/// Where an installation under `prefix` may keep libraries.
pub fn library_folders(prefix: &Path) -> Vec<PathBuf> {
    let multiarch = entries(&prefix.join("lib")).into_iter().filter(|path| file_name(path).contains("-linux-"));
    ["lib", "lib64"].into_iter().map(|name| prefix.join(name)).chain(multiarch).collect()
}

/// The folders that make up the host at `given`: an unpacked release, a checkout, a prefix, or its bin or lib.
pub fn folders(given: &Path) -> Result<Vec<PathBuf>> {
    let root = given.canonicalize().map_err(about(given))?;
    fs::read_dir(&root).map_err(about(given))?;
    let is_part = ["bin", "lib", "lib64"].contains(&&*file_name(&root));
    let prefix = root.parent().filter(|_| is_part).unwrap_or(&root);
    let candidates = [root.clone(), prefix.join("bin"), root.join("build/bin")].into_iter();
    let mut seen = BTreeSet::new();
    let existing = candidates.chain(library_folders(prefix)).filter_map(|folder| folder.canonicalize().ok());
    Ok(existing.filter(|folder| seen.insert(folder.clone())).collect())
}

fn is_host_library(name: &str) -> bool {
    HOST_LIBRARIES.iter().any(|prefix| name.starts_with(prefix))
}

/// The entry that `path` leads to without leaving its folder, which all the folder's names for the library share.
fn last_link_in_folder(mut path: PathBuf) -> PathBuf {
    const MOST_LINKS: usize = 40;
    for _ in 0..MOST_LINKS {
        match fs::read_link(&path).map(|target| path.with_file_name(target)) {
            Ok(target) if target.parent() == path.parent() => path = target,
            _ => break,
        }
    }
    path
}

fn route(base: &Binary, binaries: &[Binary], folders: &[PathBuf]) -> Route {
    let linked = binaries.iter().flat_map(|binary| &binary.needed).find(|name| name.starts_with(VULKAN_PREFIX));
    if let Some(name) = linked.map(|name| file_name(Path::new(name))) {
        let beside_base = base.path.with_file_name(&name);
        let mut places = [beside_base.clone()].into_iter().chain(folders.iter().map(|folder| folder.join(&name)));
        return Route::Replace(last_link_in_folder(places.find(|path| path.exists()).unwrap_or(beside_base)));
    }
    // A CPU backend that nothing links to was found by a search, which will find us in the same place.
    let is_linked = |name: &str| binaries.iter().any(|binary| binary.needed.iter().any(|need| need.starts_with(name)));
    let module = binaries.iter().find(|binary| file_name(&binary.path).starts_with("libggml-cpu"));
    let searched = module.filter(|_| !is_linked("libggml-cpu")).or(binaries.iter().find(|binary| binary.is_program));
    searched.map_or(Route::Explicit, |binary| Route::SideBySide(binary.path.with_file_name(SIDE_BY_SIDE_NAME)))
}

impl Host {
    pub fn inspect(given: &Path) -> Result<Self> {
        let folders = folders(given)?;
        let files = folders.iter().flat_map(|folder| entries(folder));
        let binaries: Vec<_> = files
            .filter(|path| !file_name(path).starts_with("lib") || is_host_library(&file_name(path)))
            .filter_map(|path| Binary::read(&path))
            .filter(|binary| {
                is_host_library(&file_name(&binary.path)) || binary.needed.iter().any(|n| is_host_library(n))
            })
            .collect();
        let is_base = |binary: &&Binary| !binary.is_program && binary.exports("ggml_backend_buffer_init");
        let base = binaries.iter().find(is_base).and_then(|base| Binary::read(&base.path)).ok_or_else(|| {
            format!(
                "{} holds no shared ggml (libggml-base.so). Name the folder of the host's libraries; \
                 a host with ggml built in must be rebuilt with -DBUILD_SHARED_LIBS=ON",
                given.display()
            )
        })?;
        let named = || Version::parse(file_name(&base.path.canonicalize().ok()?).split_once(".so.")?.1);
        let version = named().or_else(|| base.find_constant(Version::parse));
        Ok(Self { route: route(&base, &binaries, &folders), base, version })
    }

    /// Refuses a ggml that the library would refuse.
    pub fn check_version(&self) -> std::result::Result<(), String> {
        match self.version {
            Some(version) if version < OLDEST => Err(format!("ggml {version} is older than {OLDEST}: update the host")),
            Some(version) if version.0[0] > NEWEST.0[0] => Err(format!("ggml {version} is too new: update geist-vk")),
            None if !self.base.exports("ggml_version") => {
                Err(format!("this ggml is older than {OLDEST}: update the host"))
            }
            _ => Ok(()),
        }
    }

    /// Whether the version is one that has been examined. The library measures the others when they load it.
    pub fn is_known(&self) -> bool {
        self.version.is_some_and(|version| (OLDEST..=NEWEST).contains(&version))
    }

    pub fn describe(&self) -> String {
        let version = self.version.map_or("of unknown version".into(), |version| version.to_string());
        format!("ggml {version}, in {}", self.base.path.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        assert!(Version::parse("0.12.0-dirty").unwrap() > Version::parse("0.9.11").unwrap());
        assert!(["1.0", "1.0.0.0", "%d.%d.%d", ""].iter().all(|text| Version::parse(text).is_none()));
    }
}
