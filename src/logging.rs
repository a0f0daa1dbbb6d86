//! Where diagnostics go: to standard error, or to the sink that a host gave.

use std::io::Write as _;
use std::sync::{Arc, Once};

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::RwLock;

/// Takes one message, without a prefix or a final newline.
pub type Sink = Arc<dyn Fn(Level, &str) + Send + Sync>;

const PREFIX: &str = "geist-vk: ";

static SINK: RwLock<Option<Sink>> = RwLock::new(None);

struct Logger(env_logger::Logger);

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        self.0.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        if !self.0.matches(record) {
            return;
        }
        // Cloned, so that a sink may call back into the library.
        let sink = SINK.read().clone();
        match sink {
            Some(sink) => sink(record.level(), &record.args().to_string()),
            None => self.0.log(record),
        }
    }

    fn flush(&self) {}
}

/// Writes to standard error whatever the sink: for reports that the user asked for, which hosts would filter out.
pub fn print(text: &str) {
    // One write, so that the host's other threads cannot cut into it. A closed standard error is no reason to fail.
    let _ = std::io::stderr().write_all(format!("{PREFIX}{text}\n").as_bytes());
}

/// Installs the logger. Later calls do nothing.
pub fn init() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let (filter, warnings) = crate::config::log_filter();
        let logger = env_logger::Builder::new()
            .filter_level(LevelFilter::Info)
            .parse_filters(&filter)
            .format(|line, record| writeln!(line, "{PREFIX}{}", record.args()))
            .build();
        let level = logger.filter();
        if log::set_boxed_logger(Box::new(Logger(logger))).is_ok() {
            log::set_max_level(level);
        }
        // The filter may be what would hide them.
        warnings.iter().for_each(|warning| print(warning));
    });
}

/// Sends later messages to `sink`, or to standard error again.
pub fn set_sink(sink: Option<Sink>) {
    *SINK.write() = sink;
}
