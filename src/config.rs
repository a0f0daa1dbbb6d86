//! The only reader of the environment. docs/configuration.md describes each variable.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;

use log::LevelFilter;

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
    /// Whether to stay out of a ggml host, as if not installed.
    pub off: bool,
    /// Whether a failed device ends a ggml host's process.
    pub exit_on_failure: bool,
    /// Where to keep a record of what a ggml host does with the library.
    pub usage_dir: Option<PathBuf>,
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
    /// How often an idle device is given something to do, so that its driver leaves its memory in place.
    pub keepalive: Option<Duration>,
    pub memory_priority: bool,
    pub max_submission_dispatches: Option<u64>,
    pub no_async: bool,
    pub no_graph_optimize: bool,
    tuning: Vec<(String, u64)>,
}

/// Upstream's switches, which are on when set to anything.
const UPSTREAM_SWITCHES: &[(&str, Feature)] = &[
    ("GGML_VK_DISABLE_COOPMAT", Feature::Coopmat),
    // Users set this to get the portable matrix kernels in place of those for NVIDIA alone.
    ("GGML_VK_DISABLE_COOPMAT2", Feature::KnownLayout),
    ("GGML_VK_DISABLE_F16", Feature::F16),
    ("GGML_VK_DISABLE_INTEGER_DOT_PRODUCT", Feature::IntDot),
    ("GGML_VK_DISABLE_FUSION", Feature::Fusion),
    ("GGML_VK_DISABLE_HOST_VISIBLE_VIDMEM", Feature::UnifiedMemory),
];

/// The variables of the command's hook and of the test scripts start with these, after `GEIST_VK_`.
const OTHERS_NAMES: [&str; 5] = ["LIBRARY", "TEST_", "DEV_", "LLAMA_BIN", "UPSTREAM"];
const LOG: &str = "GEIST_VK_LOG";

/// Without blanks, or the quotes that cmd.exe's `set` and Docker's env files keep as part of a value.
fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote)).map_or(text, str::trim)
}

struct Reader<F> {
    variable: F,
    asked: RefCell<BTreeSet<String>>,
    warnings: RefCell<Vec<String>>,
}

impl<F: Fn(&str) -> Option<OsString>> Reader<F> {
    fn new(variable: F) -> Self {
        Self { variable, asked: BTreeSet::from([LOG.into()]).into(), warnings: RefCell::default() }
    }

    fn warn(&self, text: String) {
        self.warnings.borrow_mut().push(text);
    }

    /// Empty or not.
    fn value(&self, name: &str) -> Option<String> {
        self.asked.borrow_mut().insert(name.into());
        (self.variable)(name).map(|value| unquoted(&value.to_string_lossy()).into())
    }

    fn text(&self, name: &str) -> Option<String> {
        self.value(name).filter(|text| !text.is_empty())
    }

    /// One of upstream's switches.
    fn is_set(&self, name: &str) -> bool {
        let Some(text) = self.value(name) else { return false };
        if truth(&text) == Some(false) {
            self.warn(format!("{name}={text} turns it on, as in ggml's own backend: unset it to turn it off"));
        }
        true
    }

    /// An absolute path, since the host may change its working folder.
    fn path(&self, name: &str) -> Option<PathBuf> {
        let text = self.text(name)?;
        // A name that is not Unicode is taken as it is.
        let given = (self.variable)(name).filter(|raw| raw.to_str().is_none()).unwrap_or_else(|| text.as_str().into());
        let given = PathBuf::from(given);
        let home = ["~", "$HOME", "${HOME}", "%USERPROFILE%"].iter().find_map(|home| given.strip_prefix(home).ok());
        let path = match home {
            Some(below) => std::env::home_dir().map(|home| home.join(below)),
            None if text.starts_with(['~', '$', '%', '"', '\'']) => None,
            None => std::path::absolute(given).ok(),
        };
        if path.is_none() {
            self.warn(format!("{name}={text} is not a path, or needs a shell to expand it: ignoring it"));
        }
        path
    }

    fn existing_folder(&self, name: &str) -> Option<PathBuf> {
        let path = self.path(name)?;
        if !path.is_dir() {
            self.warn(format!("{name}: {} is not a folder: ignoring it", path.display()));
        }
        path.is_dir().then_some(path)
    }

    fn flag(&self, name: &str) -> bool {
        self.text(name).is_some_and(|text| {
            truth(&text).unwrap_or_else(|| {
                self.warn(format!("{name}={text} is neither 0 nor 1: taking it as 1"));
                true
            })
        })
    }

    fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        let text = self.text(name)?;
        text.parse().map_err(|_| self.warn(format!("{name}={text} is not a usable whole number: ignoring it"))).ok()
    }

    fn size(&self, name: &str) -> Option<u64> {
        self.number::<std::num::NonZeroU64>(name).map(u64::from)
    }

    fn list(&self, name: &str) -> Vec<String> {
        let text = self.text(name).unwrap_or_default().to_lowercase();
        text.split([',', ';', ' ', '\t']).map(unquoted).filter(|word| !word.is_empty()).map(str::to_owned).collect()
    }

    fn disabled(&self) -> Features {
        let ours = self.list("GEIST_VK_DISABLE").into_iter().filter_map(|word| {
            let feature = Feature::from_name(&word.replace('_', "-"));
            if feature.is_none() {
                let known: Vec<_> = Feature::all().map(Feature::name).collect();
                self.warn(format!("GEIST_VK_DISABLE: ignoring '{word}', which is none of {}", known.join(", ")));
            }
            feature
        });
        ours.chain(UPSTREAM_SWITCHES.iter().filter(|row| self.is_set(row.0)).map(|row| row.1)).collect()
    }

    fn tuning(&self) -> Vec<(String, u64)> {
        let parse = |word: String| {
            let pair = word.split_once('=').and_then(|(name, value)| Some((name.to_owned(), value.parse().ok()?)));
            if pair.is_none() {
                self.warn(format!("GEIST_VK_TUNE: ignoring '{word}', which is not name=number"));
            }
            pair
        };
        self.list("GEIST_VK_TUNE").into_iter().filter_map(parse).collect()
    }

    fn profile(&self) -> Profile {
        match self.text("GEIST_VK_PROFILE").map(|text| truth(&text).ok_or(text)) {
            Some(Err(_)) => self.path("GEIST_VK_PROFILE").map_or(Profile::Table, Profile::Trace),
            Some(Ok(true)) => Profile::Table,
            _ if self.is_set("GGML_VK_PERF_LOGGER") => Profile::Table,
            _ => Profile::Off,
        }
    }

    fn cache_dir(&self) -> Option<PathBuf> {
        self.path("GEIST_VK_CACHE_DIR").or_else(|| Some(os::cache_folder()?.join("geist-vk")))
    }

    /// Warns of those `names` that look like ours, and that [`Self::config`] did not ask for.
    fn note_unknown(&self, names: impl Iterator<Item = String>) {
        let asked = self.asked.borrow();
        let ours: Vec<_> = asked.iter().filter_map(|name| name.strip_prefix("GEIST_VK_")).collect();
        for name in names {
            let upper = name.to_uppercase();
            // Windows finds a variable under any case.
            let is_read = asked.contains(if cfg!(windows) { &upper } else { &name });
            let is_others = |rest: &str| OTHERS_NAMES.iter().any(|start| rest.starts_with(start));
            let is_meant = upper.replace(['_', '-'], "").starts_with("GEISTVK")
                || !is_read && upper.strip_prefix("GGML_VK_").is_some_and(|rest| ours.contains(&rest));
            if is_meant && !is_read && !name.strip_prefix("GEIST_VK_").is_some_and(is_others) {
                self.warn(format!("ignoring '{name}', which is not GEIST_VK_ and one of {}", ours.join(", ")));
            }
        }
    }

    /// `GEIST_VK_LOG` as `env_logger` would read it, which takes any word that is no level for a module's name.
    fn log_filter(&self) -> String {
        let text = self.text(LOG).unwrap_or_default();
        let (directives, pattern) = text.split_at(text.find('/').unwrap_or(text.len()));
        let level = |word: &str| match (word.trim(), truth(word)) {
            ("warning" | "warnings", _) => Some(LevelFilter::Warn),
            ("err" | "errors", _) => Some(LevelFilter::Error),
            ("verbose" | "all", _) | (_, Some(true)) => Some(LevelFilter::Debug),
            ("none" | "quiet", _) | (_, Some(false)) => Some(LevelFilter::Off),
            (word, None) => word.parse().ok(),
        };
        let module = |word: &str| Some(word.trim().replace('-', "_")).filter(|name| name.starts_with("geist_vk"));
        let understood = |word: &str| {
            let directive = match word.split_once('=') {
                Some((name, wanted)) => module(name).zip(level(wanted)).map(|(name, level)| format!("{name}={level}")),
                None => level(word).map(|level| level.to_string()).or_else(|| module(word)),
            };
            if directive.is_none() {
                self.warn(format!("{LOG}: ignoring '{word}', which is none of off, error, warn, info, debug, trace"));
            }
            directive
        };
        let directives = directives.to_lowercase();
        let words = directives.split(',').filter(|word| !word.trim().is_empty());
        words.filter_map(understood).collect::<Vec<_>>().join(",") + pattern
    }

    fn config(&self) -> Config {
        const VISIBLE: &str = "GGML_VK_VISIBLE_DEVICES";
        let indexes = |text| self.list(VISIBLE).iter().map(|word| word.parse().ok()).collect::<Option<_>>().ok_or(text);
        Config {
            strict: self.flag("GEIST_VK_STRICT"),
            verbose: self.flag("GEIST_VK_VERBOSE"),
            off: self.flag("GEIST_VK_OFF"),
            exit_on_failure: self.flag("GEIST_VK_EXIT_ON_FAILURE"),
            usage_dir: self.path("GEIST_VK_USAGE_DIR"),
            trust_ggml: self.flag("GEIST_VK_TRUST_GGML"),
            ignore_quirks: self.flag("GEIST_VK_IGNORE_QUIRKS"),
            profile: self.profile(),
            disabled: self.disabled(),
            cache_dir: self.cache_dir(),
            shader_dir: self.existing_folder("GEIST_VK_SHADER_DIR"),
            visible_devices: self.value(VISIBLE).map(indexes),
            prefer_host_memory: self.is_set("GGML_VK_PREFER_HOST_MEMORY"),
            allow_system_memory: self.is_set("GGML_VK_ALLOW_SYSMEM_FALLBACK"),
            allow_graphics_queue: self.is_set("GGML_VK_ALLOW_GRAPHICS_QUEUE"),
            max_allocation: self.size("GGML_VK_FORCE_MAX_ALLOCATION_SIZE"),
            max_buffer: self.size("GGML_VK_FORCE_MAX_BUFFER_SIZE"),
            block_size: self.size("GGML_VK_SUBALLOCATION_BLOCK_SIZE"),
            offload_min_batch: self.number("GGML_OP_OFFLOAD_MIN_BATCH"),
            keepalive: self.number("GGML_VK_KEEPALIVE").filter(|&seconds| seconds > 0).map(Duration::from_secs),
            memory_priority: self.is_set("GGML_VK_ENABLE_MEMORY_PRIORITY"),
            max_submission_dispatches: self.number("GGML_VK_MAX_NODES_PER_SUBMIT"),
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

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name)
}

/// The process's settings, read at the first call.
pub fn get() -> &'static Config {
    static CONFIG: OnceLock<Config> = OnceLock::new();
    let mut warnings = Vec::new();
    let config = CONFIG.get_or_init(|| {
        let reader = Reader::new(variable);
        let config = reader.config();
        reader.note_unknown(std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned()));
        warnings = reader.warnings.into_inner();
        config
    });
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    config
}

/// `GEIST_VK_LOG`, and what is wrong with it. Apart from the rest, because reading the rest may log.
pub fn log_filter() -> (String, Vec<String>) {
    let reader = Reader::new(variable);
    (reader.log_filter(), reader.warnings.into_inner())
}

/// A tile choice that `geist-vk tune` does not race: `default`, unless `GEIST_VK_TUNE` names it.
pub fn tune(name: &str, default: u64) -> u64 {
    get().tuning.iter().rfind(|pair| pair.0 == name).map_or(default, |pair| pair.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The settings, the log's filter, and the warnings.
    fn read_all(pairs: &[(&str, &str)]) -> (Config, String, Vec<String>) {
        let reader = Reader::new(|name: &str| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()));
        let (config, filter) = (reader.config(), reader.log_filter());
        reader.note_unknown(pairs.iter().map(|pair| pair.0.to_owned()));
        (config, filter, reader.warnings.into_inner())
    }

    fn read(pairs: &[(&str, &str)]) -> Config {
        read_all(pairs).0
    }

    #[track_caller]
    fn understood(name: &str, value: &str) -> (Config, String) {
        let (config, filter, warnings) = read_all(&[(name, value)]);
        assert!(warnings.is_empty(), "{warnings:?}");
        (config, filter)
    }

    #[test]
    fn values_are_understood_as_people_type_them() {
        for (values, on) in [(["1", " TRUE ", "\"On\"", "'yes'\r"], true), (["", "\"\"", "\" 0\" ", "No"], false)] {
            assert!(values.iter().all(|value| understood("GEIST_VK_STRICT", value).0.strict == on));
        }
        assert_eq!(understood("GGML_VK_VISIBLE_DEVICES", "\"1; 0\" ").0.visible_devices, Some(Ok(vec![1, 0])));
        assert_eq!(understood("GGML_VK_FORCE_MAX_BUFFER_SIZE", "\"4096\"").0.max_buffer, Some(4096));
        assert!(understood("GEIST_VK_DISABLE", "\"FUSION\"").0.disabled.has(Feature::Fusion));
        understood("GEIST_VK_TEST_SEED", "1");
    }

    #[test]
    fn log_levels_are_understood_as_people_type_them() {
        let filters = [
            ("warning", "WARN"),
            ("\"Debug\" ", "DEBUG"),
            ("1", "DEBUG"),
            ("none", "OFF"),
            ("error, geist-vk::gpu = Warning/Built", "ERROR,geist_vk::gpu=WARN/Built"),
        ];
        filters.iter().for_each(|(value, filter)| assert_eq!(understood(LOG, value).1, *filter));
    }

    #[test]
    fn paths_are_understood_as_people_type_them() {
        let (home, here) = (std::env::home_dir().unwrap(), std::env::current_dir().unwrap());
        let paths = [("~/x", home.join("x")), ("\"$HOME/a b\" ", home.join("a b")), ("a~", here.join("a~"))];
        for (value, path) in paths {
            assert_eq!(understood("GEIST_VK_CACHE_DIR", value).0.cache_dir.as_ref(), Some(&path));
            assert_eq!(understood("GEIST_VK_PROFILE", value).0.profile, Profile::Trace(path));
        }
        assert_eq!(understood("GEIST_VK_SHADER_DIR", "'.'").0.shader_dir, Some(here));
        assert_eq!(understood("GEIST_VK_CACHE_DIR", " ").0.cache_dir, read(&[]).cache_dir);
    }

    #[test]
    fn what_is_not_understood_is_named_in_a_warning() {
        let mistakes = [
            (LOG, "wran"),
            (LOG, "geist_vk=loud"),
            ("GEIST_VK_STRICT", "ture"),
            ("GEIST_VK_CACHE_DIR", "~someone/x"),
            ("GEIST_VK_CACHE_DIR", "%TEMP%\\x"),
            ("GEIST_VK_CACHE_DIR", "\"/x"),
            ("GEIST_VK_SHADER_DIR", "/no/such/folder"),
            ("GGML_VK_FORCE_MAX_BUFFER_SIZE", "2G"),
            ("GGML_VK_DISABLE_COOPMAT", "0"),
            ("GEIST_VK_STRCIT", "1"),
            ("GEIST_VK_STRICT ", "1"),
            ("geistvk_strict", "1"),
            ("GGML_VK_STRICT", "1"),
        ];
        for (name, value) in mistakes {
            let (config, _, warnings) = read_all(&[(name, value)]);
            assert!(warnings.len() == 1 && warnings[0].contains(name), "{name}={value}: {warnings:?}");
            assert_eq!(config.cache_dir, read(&[]).cache_dir);
        }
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
        assert!(matches!(read(&[("GEIST_VK_PROFILE", "a.json")]).profile, Profile::Trace(_)));
    }

    #[test]
    fn a_bad_device_list_is_kept_for_the_message() {
        assert_eq!(read(&[("GGML_VK_VISIBLE_DEVICES", "1,0")]).visible_devices, Some(Ok(vec![1, 0])));
        assert_eq!(read(&[("GGML_VK_VISIBLE_DEVICES", "a")]).visible_devices, Some(Err("a".into())));
    }
}
