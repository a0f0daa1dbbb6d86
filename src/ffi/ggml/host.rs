//! The ggml that loaded us: its functions, and what measuring it showed.

use std::ffi::c_void;
use std::num::NonZeroU64;
use std::sync::OnceLock;

use log::Level;

use super::abi::{FLAG_COMPUTE, Layout, RawGraph, RawTensor};
use super::loader::Library;
use super::names::Names;
use super::probe::{self, Measured};
use super::symbols::{Functions, c_string, text};
use crate::error::{Error, Result};
use crate::{config, logging};

pub struct Host {
    pub call: Functions,
    pub names: Names,
    pub version: String,
    pub layout: Layout,
    /// Whether the host flags the nodes that it wants computed. Those that do not also leave some outputs unflagged.
    pub flags_compute: bool,
    has_uid: bool,
    library: Library,
}

static HOST: OnceLock<Host> = OnceLock::new();

/// The host, for code that only a host can reach.
pub fn get() -> &'static Host {
    HOST.get().expect("vtables are handed out only after the host is known")
}

/// The host that `caller` belongs to. The first one to be accepted is the only one served.
pub fn attach(caller: *const c_void) -> Result<&'static Host> {
    let library = match (Library::calling(caller), HOST.get()) {
        (Some(library), _) => library,
        (None, Some(host)) => return Ok(host),
        (None, None) => only_ggml()?,
    };
    let ggml = library.ggml();
    let host = match HOST.get() {
        Some(host) => host,
        None => {
            let host = Host::examine(library)?;
            HOST.get_or_init(|| host)
        }
    };
    require!(host.library.ggml() == ggml, "this process has a second copy of ggml, and only the first is served");
    Ok(host)
}

fn only_ggml() -> Result<Library> {
    let mut found = Library::all_with_ggml();
    require!(found.len() < 2, "this process has {} copies of ggml, and the caller is none of them", found.len());
    found.pop().ok_or_else(|| Error::Unsupported("no shared ggml library is loaded in this process".into()))
}

/// Only for what the user has asked to be fatal. No destructor runs, as one may wait for the device or for this thread.
pub fn end_process(cause: &str) -> ! {
    logging::print(cause);
    // SAFETY: it may be called at any time.
    unsafe { libc::_exit(1) }
}

/// The numbers of a version such as `0.9.5-dirty`.
fn version_numbers(version: &str) -> [u32; 3] {
    let mut parts = version.split(['.', '-']).map(|part| part.parse().unwrap_or(0));
    [(); 3].map(|()| parts.next().unwrap_or(0))
}

impl Host {
    fn examine(library: Library) -> Result<Self> {
        let unknown = |version: &str, cause: Error| {
            let version = if version_numbers(version) == [0; 3] { "of unknown version" } else { version };
            Error::Unsupported(format!(
                "ggml {version} is not one that geist-vk {} knows ({cause}): use a host with an unchanged ggml 0.9.4 \
                 to 1.0.0, such as Ollama 0.30 or later, or a newer geist-vk",
                env!("CARGO_PKG_VERSION")
            ))
        };
        let call = Functions::find(&library).map_err(|cause| unknown("", cause))?;
        // SAFETY: it takes nothing and returns a constant string.
        let version = unsafe { text((call.ggml_version)()) }.to_owned();
        let measure = || {
            require!(
                version_numbers(&version)[0] < 2 || config::get().trust_ggml,
                "a new major version may change what ops mean; GEIST_VK_TRUST_GGML=1 tries it anyway"
            );
            Ok((probe::measure(&library, &call)?, Names::new(&library, version_numbers(&version))?))
        };
        let (Measured { layout, flags_compute, has_uid }, names) =
            measure().map_err(|cause| unknown(&version, cause))?;
        Ok(Self { call, names, version, layout, flags_compute, has_uid, library })
    }

    pub fn is_older_than(&self, version: [u32; 3]) -> bool {
        version_numbers(&self.version) < version
    }

    /// Whether the host wants this node computed.
    pub fn wants(&self, node: &RawTensor) -> bool {
        !node.is_empty() && (!self.flags_compute || node.flags & FLAG_COMPUTE != 0)
    }

    /// The number by which the host says that it has not changed the graph.
    ///
    /// # Safety
    /// The pointer is to a whole graph of this host.
    pub unsafe fn uid(&self, graph: *const RawGraph) -> Option<NonZeroU64> {
        // SAFETY: measuring showed that the field follows the common part.
        self.has_uid.then(|| unsafe { graph.add(1).cast::<u64>().read() }).and_then(NonZeroU64::new)
    }

    /// Bytes from a tensor's first element to the end of its last, whatever its type.
    pub fn extent(&self, tensor: &RawTensor) -> usize {
        // SAFETY: the tensor is the host's own.
        unsafe { (self.call.ggml_nbytes)(tensor) }
    }

    pub fn log(&self, level: Level, text: &str) {
        let level = match level {
            Level::Trace | Level::Debug => 1,
            Level::Info => 2,
            Level::Warn => 3,
            Level::Error => 4,
        };
        // SAFETY: the format takes one C string.
        unsafe { (self.call.ggml_log_internal)(level, c"geist-vk: %s\n".as_ptr(), c_string(text).as_ptr()) };
    }

    /// Ends the process in the host's own way. Only strict mode does this.
    pub fn abort(&self, cause: &Error) {
        let text = c_string(&format!("GEIST_VK_STRICT: {cause}"));
        // SAFETY: the format takes one C string.
        unsafe { (self.call.ggml_abort)(c"geist-vk".as_ptr(), 0, c"%s".as_ptr(), text.as_ptr()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        assert_eq!(version_numbers("0.9.11-dirty"), [0, 9, 11]);
        assert!(version_numbers("0.10.0") > version_numbers("0.9.8"));
        assert_eq!(version_numbers("unknown"), [0, 0, 0]);
    }
}
