//! The log that a daemon or a delegate writes to standard error.

use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::debug_fn;

use super::error::{CommandError, CommandResult};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line
    Json,
}

/// Starts the log and does `work`. With a JSON log, a final error is logged too, so that every line is JSON.
pub fn with_log(format: LogFormat, work: impl FnOnce() -> CommandResult) -> CommandResult {
    start(format);
    match work() {
        Err(error) if format == LogFormat::Json && !error.is_silent() => {
            let hint = error.hint().unwrap_or_default();
            tracing::error!(hint, "{error}");
            Err(CommandError::AlreadyReported)
        }
        result => result,
    }
}

fn start(format: LogFormat) {
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter())
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        LogFormat::Json => subscriber.json().flatten_event(true).init(),
        LogFormat::Text => {
            let fields = debug_fn(|writer, field, value| match field.name() {
                "message" => write!(writer, "{value:?}"),
                // A message already names its run and its target.
                "run" | "service" | "environment" | "infrastructure" => Ok(()),
                name => write!(writer, " {name}={value:?}"),
            });
            let use_colour = anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
            subscriber.with_ansi(use_colour).fmt_fields(fields).init();
        }
    }
}

/// Reads BELAY_LOG. The `notify` crate is always silenced: it logs each file event, so a log file beside the
/// repository would feed on itself.
fn filter() -> EnvFilter {
    if let Ok(level) = std::env::var("BELAY_LOG")
        && !level.is_empty()
        && let Ok(filter) = EnvFilter::try_new(format!("{level},notify=off"))
    {
        return filter;
    }
    EnvFilter::new("belay=info")
}
