//! Where diagnostics go: to standard error, or to the sink that a host gave.

use std::io::Write as _;
use std::sync::{Arc, Once};

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::RwLock;

/// Takes one message, without a prefix or a final newline.
pub type Sink = Arc<dyn Fn(Level, &str) + Send + Sync>;

static SINK: RwLock<Option<Sink>> = RwLock::new(None);

struct Logger(env_filter::Filter);

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        self.0.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        if !self.0.matches(record) {
            return;
        }
        let text = record.args().to_string();
        // Cloned, so that a sink may call back into the library.
        let sink = SINK.read().clone();
        match sink {
            Some(sink) => sink(record.level(), &text),
            None => print(&text),
        }
    }

    fn flush(&self) {}
}

/// Writes to standard error whatever the sink: for reports that the user asked for, which hosts would filter out.
pub fn print(text: &str) {
    // A closed standard error is no reason to fail.
    let _ = writeln!(std::io::stderr(), "geist-vk: {text}");
}

/// Installs the logger. Later calls do nothing.
pub fn init() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let mut builder = env_filter::Builder::new();
        builder.filter_level(LevelFilter::Info);
        let wanted = crate::config::log_filter().unwrap_or_default();
        let problem = builder.try_parse(&wanted).err();
        let filter = builder.build();
        let level = filter.filter();
        if log::set_boxed_logger(Box::new(Logger(filter))).is_ok() {
            log::set_max_level(level);
        }
        if let Some(problem) = problem {
            log::warn!("GEIST_VK_LOG={wanted}: {problem}");
        }
    });
}

/// Sends later messages to `sink`, or to standard error again.
pub fn set_sink(sink: Option<Sink>) {
    *SINK.write() = sink;
}
