//! The only reader of the environment. docs/configuration.md describes each variable.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::OnceLock;

use crate::feature::{Feature, Features};
use crate::os;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    #[default]
    Off,
    Table,
    /// The table, and a trace in this file.
    Trace(PathBuf),
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub strict: bool,
    pub verbose: bool,
    /// Whether to serve a ggml of a later major version, if its structures measure as known ones.
    pub trust_ggml: bool,
    pub ignore_quirks: bool,
    pub profile: Profile,
    pub disabled: Features,
    /// None where the user has no cache folder.
    pub cache_dir: Option<PathBuf>,
    pub shader_dir: Option<PathBuf>,
    /// Raw Vulkan indexes, or the text that did not parse.
    pub visible_devices: Option<Result<Vec<usize>, String>>,
    pub prefer_host_memory: bool,
    pub allow_system_memory: bool,
    pub allow_graphics_queue: bool,
    pub max_allocation: Option<u64>,
    pub max_buffer: Option<u64>,
    /// The size at which ggml should start a new buffer.
    pub block_size: Option<u64>,
    pub offload_min_batch: Option<u64>,
    pub no_async: bool,
    pub no_graph_optimize: bool,
    tuning: Vec<(String, u64)>,
}

/// Upstream's switches, which are on when set to anything.
const UPSTREAM_SWITCHES: &[(&str, Feature)] = &[
    ("GGML_VK_DISABLE_COOPMAT", Feature::Coopmat),
    // Users set this to get the portable matrix kernels in place of those for NVIDIA alone.
    ("GGML_VK_DISABLE_COOPMAT2", Feature::KnownLayout),
    ("GGML_VK_DISABLE_F16", Feature::Tuned),
    ("GGML_VK_DISABLE_INTEGER_DOT_PRODUCT", Feature::IntDot),
    ("GGML_VK_DISABLE_FUSION", Feature::Fusion),
];

struct Reader<F>(F);

impl<F: Fn(&str) -> Option<String>> Reader<F> {
    fn text(&self, name: &str) -> Option<String> {
        (self.0)(name).filter(|text| !text.trim().is_empty())
    }

    fn is_set(&self, name: &str) -> bool {
        (self.0)(name).is_some()
    }

    fn flag(&self, name: &str) -> bool {
        self.text(name).is_some_and(|text| {
            truth(&text).unwrap_or_else(|| {
                log::warn!("{name}={text} is neither 0 nor 1: taking it as 1");
                true
            })
        })
    }

    fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        let text = self.text(name)?;
        text.trim().parse().map_err(|_| log::warn!("{name}={text} is not a whole number: ignoring it")).ok()
    }

    fn size(&self, name: &str) -> Option<u64> {
        self.number::<std::num::NonZeroU64>(name).map(u64::from)
    }

    fn list(&self, name: &str) -> Vec<String> {
        let text = self.text(name).unwrap_or_default().to_lowercase();
        text.split([',', ' ']).filter(|word| !word.is_empty()).map(str::to_owned).collect()
    }

    fn disabled(&self) -> Features {
        let ours = self.list("GEIST_VK_DISABLE").into_iter().filter_map(|word| {
            let feature = Feature::from_name(&word.replace('_', "-"));
            if feature.is_none() {
                let known: Vec<_> = Feature::all().map(Feature::name).collect();
                log::warn!("GEIST_VK_DISABLE: ignoring '{word}', which is none of {}", known.join(", "));
            }
            feature
        });
        ours.chain(UPSTREAM_SWITCHES.iter().filter(|row| self.is_set(row.0)).map(|row| row.1)).collect()
    }

    fn tuning(&self) -> Vec<(String, u64)> {
        let parse = |word: String| {
            let pair = word.split_once('=').and_then(|(name, value)| Some((name.to_owned(), value.parse().ok()?)));
            if pair.is_none() {
                log::warn!("GEIST_VK_TUNE: ignoring '{word}', which is not name=number");
            }
            pair
        };
        self.list("GEIST_VK_TUNE").into_iter().filter_map(parse).collect()
    }

    fn profile(&self) -> Profile {
        match self.text("GEIST_VK_PROFILE").map(|text| truth(&text).ok_or(text)) {
            Some(Err(file)) => Profile::Trace(file.into()),
            Some(Ok(true)) => Profile::Table,
            _ if self.is_set("GGML_VK_PERF_LOGGER") => Profile::Table,
            _ => Profile::Off,
        }
    }

    fn cache_dir(&self) -> Option<PathBuf> {
        self.text("GEIST_VK_CACHE_DIR").map(PathBuf::from).or_else(|| Some(os::cache_folder()?.join("geist-vk")))
    }

    fn config(&self) -> Config {
        const VISIBLE: &str = "GGML_VK_VISIBLE_DEVICES";
        let indexes = |text| self.list(VISIBLE).iter().map(|word| word.parse().ok()).collect::<Option<_>>().ok_or(text);
        Config {
            strict: self.flag("GEIST_VK_STRICT"),
            verbose: self.flag("GEIST_VK_VERBOSE"),
            trust_ggml: self.flag("GEIST_VK_TRUST_GGML"),
            ignore_quirks: self.flag("GEIST_VK_IGNORE_QUIRKS"),
            profile: self.profile(),
            disabled: self.disabled(),
            cache_dir: self.cache_dir(),
            shader_dir: self.text("GEIST_VK_SHADER_DIR").map(PathBuf::from),
            visible_devices: (self.0)(VISIBLE).map(indexes),
            prefer_host_memory: self.is_set("GGML_VK_PREFER_HOST_MEMORY"),
            allow_system_memory: self.is_set("GGML_VK_ALLOW_SYSMEM_FALLBACK"),
            allow_graphics_queue: self.is_set("GGML_VK_ALLOW_GRAPHICS_QUEUE"),
            max_allocation: self.size("GGML_VK_FORCE_MAX_ALLOCATION_SIZE"),
            max_buffer: self.size("GGML_VK_FORCE_MAX_BUFFER_SIZE"),
            block_size: self.size("GGML_VK_SUBALLOCATION_BLOCK_SIZE"),
            offload_min_batch: self.number("GGML_OP_OFFLOAD_MIN_BATCH"),
            no_async: self.is_set("GGML_VK_DISABLE_ASYNC"),
            no_graph_optimize: self.is_set("GGML_VK_DISABLE_GRAPH_OPTIMIZE"),
            tuning: self.tuning(),
        }
    }
}

fn truth(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Some(true),
        "0" | "false" | "off" | "no" => Some(false),
        _ => None,
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// The process's settings, read at the first call.
pub fn get() -> &'static Config {
    static CONFIG: OnceLock<Config> = OnceLock::new();
    CONFIG.get_or_init(|| Reader(variable).config())
}

/// `GEIST_VK_LOG`. Apart from the rest, because reading the rest may log.
pub fn log_filter() -> Option<String> {
    Reader(variable).text("GEIST_VK_LOG")
}

/// A tile choice: `default`, unless `GEIST_VK_TUNE` names it.
pub fn tune(name: &str, default: u64) -> u64 {
    get().tuning.iter().rfind(|pair| pair.0 == name).map_or(default, |pair| pair.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Config {
        Reader(|name: &str| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())).config()
    }

    #[test]
    fn our_list_and_upstream_switches_add_up() {
        let config = read(&[("GEIST_VK_DISABLE", "Replay, int_dot,nonsense"), ("GGML_VK_DISABLE_COOPMAT", "")]);
        assert_eq!(config.disabled.iter().collect::<Vec<_>>(), [Feature::IntDot, Feature::Coopmat, Feature::Replay]);
    }

    #[test]
    fn a_mistyped_strict_stays_strict() {
        assert!(read(&[("GEIST_VK_STRICT", "ture")]).strict);
        assert!(!read(&[("GEIST_VK_STRICT", "0")]).strict);
    }

    #[test]
    fn a_profile_is_a_switch_or_a_file() {
        assert_eq!(read(&[("GEIST_VK_PROFILE", "1")]).profile, Profile::Table);
        assert_eq!(read(&[("GEIST_VK_PROFILE", "0")]).profile, Profile::Off);
        assert_eq!(read(&[("GEIST_VK_PROFILE", "a.json")]).profile, Profile::Trace("a.json".into()));
    }

    #[test]
    fn a_bad_device_list_is_kept_for_the_message() {
        assert_eq!(read(&[("GGML_VK_VISIBLE_DEVICES", "1,0")]).visible_devices, Some(Ok(vec![1, 0])));
        assert_eq!(read(&[("GGML_VK_VISIBLE_DEVICES", "a")]).visible_devices, Some(Err("a".into())));
    }
}
