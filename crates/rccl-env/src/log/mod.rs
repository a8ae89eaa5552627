//! The `tracing` subscriber that prints NCCL's log lines.
//!
//! It holds no lock, descriptor or thread-local and reads no setting after it has started, so it
//! works on any thread, from an `atexit` handler and in a forked child. Whether a statement is
//! enabled never changes, so `tracing` caches the answer at the call site.

mod line;
mod sink;

use std::sync::{Once, OnceLock};

use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};

use self::line::{Clock, Text};
use self::sink::Sink;
use crate::subsystem::Subsystems;
use crate::{Level, SettingError, settings};

/// The target of [`notice!`](crate::notice).
pub const NOTICE: &str = "NOTICE";

/// Prints something that the user should know, such as a fallback that costs speed: once a process
/// for each place that uses it, and at every level but `NONE`. Takes the arguments of `format!`.
#[macro_export]
macro_rules! notice {
    ($($message:tt)+) => {{
        static SHOWN: ::std::sync::atomic::AtomicBool = ::std::sync::atomic::AtomicBool::new(false);
        if !SHOWN.swap(true, ::std::sync::atomic::Ordering::Relaxed) {
            $crate::tracing::warn!(target: $crate::NOTICE, $($message)+);
        }
    }};
}

static LOGGER: OnceLock<Logger> = OnceLock::new();

/// Starts the logger from the `NCCL_DEBUG*` settings, unless it has been started.
///
/// A bad setting takes its default, so that the error which this returns can itself be logged. A Rust
/// program that has installed a global subscriber keeps it, and that subscriber gets the events.
pub fn start_logging() -> Result<(), SettingError> {
    static INSTALL: Once = Once::new();
    let logger = LOGGER.get_or_init(Logger::from_settings);
    INSTALL.call_once(|| {
        let _ = tracing::subscriber::set_global_default(Printer(logger));
        settings::warn_of_unknown_variables();
    });
    logger.refused.clone().map_or(Ok(()), Err)
}

/// Prints the library's version banner, once, if the level is `VERSION` or above.
pub fn log_version(banner: &str) {
    static PRINT: Once = Once::new();
    if let Some(logger) = LOGGER.get().filter(|logger| logger.level >= Level::Version) {
        PRINT.call_once(|| logger.sink.write(&format!("{banner}\n")));
    }
}

/// This machine's name, up to the first dot.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap_or_default().into()
}

struct Logger {
    level: Level,
    subsystems: Option<Subsystems>,
    sink: Sink,
    clock: Clock,
    refused: Option<SettingError>,
}

impl Logger {
    fn from_settings() -> Self {
        let (level, subsystems, sink) =
            (settings::DEBUG.get(), settings::DEBUG_SUBSYS.get(), Sink::from_settings());
        Self {
            refused: level.as_ref().err().or(subsystems.as_ref().err()).or(sink.as_ref().err()).cloned(),
            level: level.unwrap_or(Level::Error),
            subsystems: subsystems.ok(),
            sink: sink.unwrap_or(Sink::Output),
            clock: Clock::local(),
        }
    }
}

/// The level from which a statement is printed, and the word that marks its lines.
fn classify(metadata: &Metadata<'_>) -> (Level, &'static str) {
    match *metadata.level() {
        tracing::Level::ERROR => (Level::Error, "ERROR"),
        tracing::Level::WARN if metadata.target() == NOTICE => (Level::Error, "ATTN"),
        tracing::Level::WARN => (Level::Warn, "WARN"),
        tracing::Level::INFO => (Level::Info, "INFO"),
        _ => (Level::Trace, "TRACE"),
    }
}

struct Printer(&'static Logger);

impl Subscriber for Printer {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let (level, _) = classify(metadata);
        let selected = self.0.subsystems.is_some_and(|set| set.contains(metadata.target()));
        metadata.is_event() && level <= self.0.level && (level < Level::Info || selected)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(match self.0.level {
            Level::None => LevelFilter::OFF,
            Level::Error | Level::Version | Level::Warn | Level::Attention => LevelFilter::WARN,
            Level::Info | Level::Abort => LevelFilter::INFO,
            Level::Trace => LevelFilter::TRACE,
        })
    }

    fn event(&self, event: &Event<'_>) {
        let metadata = event.metadata();
        let (level, word) = classify(metadata);
        let mut text = Text::default();
        event.record(&mut text);
        let origin = text.origin();
        self.0.sink.write(&if level < Level::Info {
            let (file, line) = (metadata.file().unwrap_or("?"), metadata.line().unwrap_or(0));
            format!("\n[{}] {origin} {file}:{line} NCCL {word} {text}\n", self.0.clock.now())
        } else {
            format!("{origin} NCCL {word} {text}\n")
        });
    }

    // Spans are never enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
