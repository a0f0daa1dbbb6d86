//! A host: one copy of ggml with the files that use it, and the route by which it can get geist-vk.

pub mod search;
mod version;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use self::version::{NEWEST, OLDEST, Version};
use crate::binary::{Binary, is_ours};
use crate::paths::{entries, file_name, folder_of, is_taken, last_link_in_folder};
use crate::{Result, system};

pub const STATIC_CURE: &str = "A host with ggml built in must be rebuilt with geist-vk's CMake hook: see hosts.md";
pub const OLD_OLLAMA: &str =
    "Ollama before 0.30 has a changed ggml that geist-vk cannot serve: update it to 0.30 or later";

/// Parts of the names of backends that a host lists before its Vulkan one.
const OTHER_GPU_BACKENDS: [&str; 4] = ["ggml-cuda", "ggml-hip", "ggml-musa", "ggml-sycl"];

#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "kind", content = "file")]
pub enum Route {
    /// The host asks for this Vulkan backend by name, so the file has to give way.
    Replace(#[serde(serialize_with = "as_text")] PathBuf),
    /// The host searches for backends and takes the one with the best score, which this new file will be.
    SideBySide(#[serde(serialize_with = "as_text")] PathBuf),
    /// The host has only the backends that it links to, so this file of its ggml is made to load the hook.
    Hook(#[serde(serialize_with = "as_text")] PathBuf),
}

fn as_text<S: serde::Serializer>(path: &Path, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Route {
    /// Where the copy of geist-vk goes.
    pub fn library(&self) -> PathBuf {
        match self {
            Self::Replace(file) | Self::SideBySide(file) => file.clone(),
            Self::Hook(file) => file.with_file_name(system::ADDED_NAME),
        }
    }

    pub fn is_installed(&self) -> bool {
        is_ours(&self.library())
            && match self {
                Self::Hook(file) => system::is_hooked(file) && file.with_file_name(system::HOOK_NAME).is_file(),
                _ => true,
            }
    }

    pub fn describe(&self) -> &'static str {
        match self {
            Self::Replace(_) => "replace, because the host names its Vulkan backend",
            Self::SideBySide(_) => "side by side, because the host searches for backends",
            Self::Hook(_) => "hook, because the host may never search for backends",
        }
    }
}

pub struct Host {
    /// The library with ggml's tensors and buffers.
    pub base: Binary,
    /// The library with ggml's list of backends, which may be the same.
    pub registry: Option<Binary>,
    /// All that links to the base, directly or not.
    pub members: Vec<Binary>,
    version: Option<Version>,
}

/// The file that a library's name stands for in `user`: the nearest of that name in `folders`.
fn locate(name: &str, user: &Path, folders: &BTreeSet<&Path>) -> Option<PathBuf> {
    let shared = |path: &PathBuf| path.components().zip(user.components()).take_while(|(a, b)| a == b).count();
    let candidates = folders.iter().map(|folder| folder.join(file_name(name.as_ref()))).filter(|path| is_taken(path));
    // The folders are in order, so of equals the last of the reversed is the one highest up.
    candidates.rev().max_by_key(shared).map(last_link_in_folder)
}

fn group(binaries: &[Binary]) -> Vec<Host> {
    let folders = binaries.iter().map(|binary| folder_of(&binary.path)).collect();
    let mut users = BTreeMap::<PathBuf, Vec<&Binary>>::new();
    for binary in binaries {
        for file in binary.needed.iter().filter_map(|name| locate(name, &binary.path, &folders)) {
            users.entry(file).or_default().push(binary);
        }
    }
    let users_of = |binary: &Binary| users.get(&binary.path).map_or(&[][..], Vec::as_slice);
    let host = |base| {
        let mut members: Vec<&Binary> = vec![base];
        let mut next = 0;
        while let Some(&member) = members.get(next) {
            let is_new = |user: &&Binary| members.iter().all(|known| known.path != user.path);
            members.extend(users_of(member).iter().copied().filter(is_new).collect::<Vec<_>>());
            next += 1;
        }
        // Wheels hold spare copies of their libraries, which nothing uses.
        let registries = members.iter().filter(|member| member.exports("ggml_backend_reg_count"));
        let registry = registries.max_by_key(|registry| users_of(registry).len()).map(|&registry| registry.clone());
        (members.len() > 1 || registry.is_some()).then(|| Host {
            base: base.clone(),
            registry,
            members: members.into_iter().cloned().collect(),
            version: Version::of(base),
        })
    };
    binaries.iter().filter(|binary| search::is_base(binary)).filter_map(host).collect()
}

impl Host {
    /// The hosts at `given`: at least one. Of a package's builds for several backends, only that for Vulkan counts.
    pub fn all_at(given: &Path) -> Result<Vec<Self>> {
        let mut hosts = group(&search::binaries(given)?);
        let is_for_vulkan = |folder: &Path| file_name(folder).contains("vulkan");
        let vulkan_builds =
            hosts.iter().filter_map(|host| host.base.path.ancestors().filter(|f| is_for_vulkan(f)).last());
        let packages: Vec<_> = vulkan_builds.map(|build| folder_of(build).to_owned()).collect();
        hosts.retain(|Self { base, .. }| {
            base.path.ancestors().any(is_for_vulkan) || !packages.iter().any(|package| base.path.starts_with(package))
        });
        if hosts.is_empty() {
            let given = given.display();
            return Err(format!("{given} holds no shared ggml: name the folder of the host. {STATIC_CURE}").into());
        }
        Ok(hosts)
    }

    pub fn in_usual_places() -> Vec<Self> {
        let hosts = search::usual_places().into_iter().filter_map(|place| Self::all_at(&place).ok()).flatten();
        hosts.map(|host| (host.base.path.clone(), host)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub fn folder(&self) -> &Path {
        folder_of(&self.base.path)
    }

    pub fn is_ollama(&self) -> bool {
        file_name(self.folder()) == "ollama"
    }

    /// Whether Ollama has a backend that it prefers to Vulkan's.
    pub fn has_vendor_backend(&self) -> bool {
        let is_vendors = |path: &PathBuf| ["cuda", "rocm"].iter().any(|name| file_name(path).starts_with(name));
        entries(self.folder()).iter().any(is_vendors)
    }

    /// The folder that the host searches: that of a CPU backend which nothing links to.
    pub fn backend_folder(&self) -> Option<&Path> {
        let is_cpu_module =
            |member: &&Binary| member.exports("ggml_backend_init") && file_name(&member.path).contains("ggml-cpu");
        self.members.iter().find(is_cpu_module).map(|module| folder_of(&module.path))
    }

    fn check_version(&self) -> std::result::Result<(), String> {
        match self.version {
            _ if self.is_ollama() && self.registry.is_none() => Err(OLD_OLLAMA.into()),
            Some(version) if version < OLDEST => Err(format!("ggml {version} is older than {OLDEST}: update the host")),
            Some(version) if version.major() > NEWEST.major() => {
                Err(format!("ggml {version} is too new: update geist-vk"))
            }
            _ if !self.base.exports("ggml_version") => {
                Err(format!("this ggml is older than {OLDEST}: update the host"))
            }
            _ => Ok(()),
        }
    }

    /// The error gives the reason why there is none, and the cure.
    pub fn route(&self) -> std::result::Result<Route, String> {
        self.check_version()?;
        if self.is_ollama() {
            // Ollama gives its server the path of this file.
            let backend = self.folder().join("vulkan").join(system::VULKAN_NAME);
            let missing = format!("this Ollama has no {}: install a release that has Vulkan", backend.display());
            return is_taken(&backend).then(|| Route::Replace(last_link_in_folder(backend))).ok_or(missing);
        }
        let registry =
            self.registry.as_ref().ok_or(format!("this ggml's list of backends is built in. {STATIC_CURE}"))?;
        let linked = |part: &str| registry.needed.iter().find(|name| name.contains(part));
        let replace = linked("ggml-vulkan").map(|name| {
            let folders = self.members.iter().map(|member| folder_of(&member.path)).collect();
            Route::Replace(locate(name, &registry.path, &folders).unwrap_or_else(|| registry.path.with_file_name(name)))
        });
        let beside = |folder: &Path| Route::SideBySide(folder.join(system::ADDED_NAME));
        let hook = || system::can_hook(&self.members).then(|| Route::Hook(registry.path.clone()));
        let searcher = || {
            let mut programs = self.members.iter().filter(|member| member.is_program());
            programs
                .find(|program| program.imports("ggml_backend_load_all"))
                .map(|found| beside(folder_of(&found.path)))
        };
        let route = match replace {
            // Only a backend that is loaded can displace others.
            Some(_) if OTHER_GPU_BACKENDS.into_iter().any(|name| linked(name).is_some()) => hook(),
            Some(_) => replace,
            None => self.backend_folder().map(beside).or_else(hook).or_else(searcher),
        };
        route.ok_or_else(|| {
            let (ggml, library) = (registry.path.display(), system::LIBRARY_NAMES[0]);
            format!(
                "this host uses only the backends that it was built with: before it loads a model, have the application \
                 call ggml_backend_load() in {ggml} with the path of {library}"
            )
        })
    }

    pub fn version(&self) -> Option<String> {
        self.version.map(|version| version.to_string())
    }

    pub fn describe(&self) -> String {
        let version = self.version().unwrap_or_else(|| "of unknown version".into());
        format!("ggml {version}, in {}", self.base.path.display())
    }

    /// One line for a list.
    pub fn summary(&self) -> String {
        let state = match self.route() {
            Ok(route) if route.is_installed() => "geist-vk is installed".into(),
            Ok(_) => "geist-vk is not installed".into(),
            Err(obstacle) => obstacle,
        };
        format!("{}: {state}", self.folder().display())
    }
}
