//! Runs a test's body in processes of its own: settings and failures belong to a whole process.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::ggml;

const IS_CHILD: &str = "GEIST_VK_TEST_CHILD";
const VALIDATION: &str = "VK_LAYER_KHRONOS_validation";
const HAZARD: &str = "SYNC-HAZARD";
const TEST_LAYER: &str = "VK_LAYER_GEIST_test";
/// Turns on synchronisation validation, in old layers and new.
const VALIDATION_SETTINGS: &str = include_str!("../../vk_layer_settings.txt");
/// A child that takes longer has hung.
const DEADLINE: Duration = Duration::from_secs(1200);

/// A file beside this program, or else where cargo builds it.
pub fn built(folder: &str, name: &str) -> PathBuf {
    let beside = env::current_exe().unwrap().with_file_name(name);
    if beside.exists() { beside } else { beside.parent().unwrap().with_file_name(folder).join(name) }
}

/// The number in `GEIST_VK_TEST_{name}`.
pub fn setting(name: &str, default: usize) -> usize {
    env::var(format!("GEIST_VK_TEST_{name}")).map_or(default, |text| text.parse().expect("a number"))
}

/// The loader skips a missing layer in silence, and then nothing would be checked.
pub fn assert_layers_loaded() {
    let wanted = env::var("VK_INSTANCE_LAYERS").unwrap_or_default();
    let loaded = fs::read_to_string("/proc/self/maps").unwrap();
    for (layer, file) in [(VALIDATION, "VkLayer_khronos_validation"), (TEST_LAYER, "libtest_layer")] {
        assert!(!wanted.contains(layer) || loaded.contains(file), "{layer} did not load");
    }
}

#[derive(Clone)]
pub struct Child {
    test: String,
    variables: Vec<(String, String)>,
    layers: Vec<&'static str>,
    matrices: bool,
    unified: bool,
}

impl Child {
    /// Must come first in a test. In a child it runs `body` and exits; in the parent it does nothing yet.
    pub fn of(body: impl FnOnce()) -> Self {
        if env::var_os(IS_CHILD).is_some() {
            body();
            println!("\n{IS_CHILD} is done");
            std::process::exit(0);
        }
        let matrices = !env::var("VK_DRIVER_FILES").is_ok_and(|driver| driver.contains("lvp_icd"));
        let test = thread::current().name().unwrap().into();
        Self { test, variables: Vec::new(), layers: Vec::new(), matrices, unified: false }
    }

    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut child = self.clone();
        child.variables.push((name.into(), value.to_string()));
        child
    }

    pub fn strict(&self) -> Self {
        self.with("GEIST_VK_STRICT", 1)
    }

    /// With cooperative matrices on lavapipe too, which takes many seconds to build each kernel that has them.
    pub fn with_matrices(&self) -> Self {
        Self { matrices: true, ..self.clone() }
    }

    /// With transfers in place, where the device has unified memory. Otherwise they are queued, as on a discrete GPU.
    pub fn unified(&self) -> Self {
        Self { unified: true, ..self.clone() }
    }

    /// With the device listed this many times.
    pub fn devices(&self, count: usize) -> Self {
        self.with("GGML_VK_VISIBLE_DEVICES", vec![setting("VULKAN_INDEX", 0).to_string(); count].join(","))
    }

    /// Under the Vulkan validation layer, which must stay silent.
    pub fn validated(&self) -> Self {
        let mut child = self.clone();
        if setting("VALIDATE", 1) != 0 {
            child.layers.insert(0, VALIDATION);
        }
        child
    }

    /// Under the test layer, whose source lists the settings.
    pub fn layer(&self, settings: &str) -> Self {
        let mut child = self.with("GEIST_VK_TEST_LAYER", settings);
        child.layers.push(TEST_LAYER);
        child
    }

    fn command(&self, scratch: &Path) -> Command {
        let manifest = format!(
            r#"{{"file_format_version": "1.2.0", "layer": {{"name": "{TEST_LAYER}", "type": "GLOBAL", "library_path": {:?},
            "api_version": "1.4.0", "implementation_version": "1", "description": "Faults and limits",
            "device_extensions": [{{"name": "VK_EXT_memory_budget", "spec_version": "1"}}]}}}}"#,
            *ggml::LAYER
        );
        fs::write(scratch.join("layer.json"), manifest).unwrap();
        fs::write(scratch.join("vk_layer_settings.txt"), VALIDATION_SETTINGS).unwrap();
        let search = if env::var_os("VK_LAYER_PATH").is_some() { "VK_LAYER_PATH" } else { "VK_ADD_LAYER_PATH" };
        let folders = format!("{}:{}", env::var(search).unwrap_or_default(), scratch.display());

        let mut command = Command::new(env::current_exe().unwrap());
        command.args([&self.test, "--exact", "--include-ignored", "--nocapture"]);
        for name in ["GEIST_VK_STRICT", "GEIST_VK_LOG", "GEIST_VK_VERBOSE"] {
            command.env_remove(name);
        }
        if !self.matrices {
            command.env("GGML_VK_DISABLE_COOPMAT", "1");
        }
        if !self.unified {
            command.env("GGML_VK_DISABLE_HOST_VISIBLE_VIDMEM", "1");
        }
        // An abort under strict mode need not start a debugger.
        command.env(IS_CHILD, "1").env("GGML_NO_BACKTRACE", "1").env(search, folders.trim_start_matches(':'));
        command.env("VK_LAYER_SETTINGS_PATH", scratch.join("vk_layer_settings.txt"));
        command.env("VK_INSTANCE_LAYERS", self.layers.join(":")).envs(self.variables.iter().cloned());
        command
    }

    fn outcome(&self) -> (ExitStatus, String) {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("log");
        let file = File::create(&path).unwrap();
        let mut process = self.command(scratch.path()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        let start = Instant::now();
        while process.try_wait().unwrap().is_none() {
            if start.elapsed() > DEADLINE {
                process.kill().unwrap();
            }
            thread::sleep(Duration::from_millis(5));
        }
        (process.wait().unwrap(), String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned())
    }

    /// Gives what the body printed. The body must pass, and the process must exit cleanly.
    #[track_caller]
    pub fn run(&self) -> String {
        let (status, log) = self.outcome();
        let valid = ["Validation Error", "VUID-", HAZARD].iter().all(|complaint| !log.contains(complaint));
        assert!(status.success() && log.contains(IS_CHILD) && valid, "{status} with {:?}:\n{log}", self.variables);
        log
    }

    /// Like [`Self::run`], and the log must hold each of `texts`.
    #[track_caller]
    pub fn says(&self, texts: &[&str]) -> String {
        let log = self.run();
        assert!(texts.iter().all(|text| log.contains(text)), "not all of {texts:?} are in:\n{log}");
        log
    }

    /// The validation layer, if it is wanted, must complain when the test layer keeps all barriers from it.
    #[track_caller]
    pub fn assert_hazard_without_barriers(&self) {
        let mut child = self.layer("barriers=none");
        child.layers.reverse();
        let (_, log) = child.outcome();
        assert_eq!(log.contains(HAZARD), self.layers.contains(&VALIDATION), "{log}");
    }

    /// The host must abort, saying `text`.
    #[track_caller]
    pub fn aborts(&self, text: &str) {
        let (status, log) = self.outcome();
        assert!(status.signal() == Some(libc::SIGABRT) && log.contains(text), "{status}:\n{log}");
    }
}
