//! The daemon's own log, on standard error.

use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::debug_fn;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line
    Json,
}

/// Does the work of a daemon or a delegate, whose last error is in the form of its log too.
pub fn logged(format: LogFormat, work: impl FnOnce() -> super::Outcome) -> super::Outcome {
    start(format);
    match work() {
        Err(super::Failure::Error { message, hint }) if format == LogFormat::Json => {
            tracing::error!(hint, "{message}");
            Err(super::Failure::Shown)
        }
        outcome => outcome,
    }
}

fn start(format: LogFormat) {
    // The watcher logs each file event, so a log beside the repository would feed on itself.
    let filter = std::env::var("BELAY_LOG").ok().filter(|level| !level.is_empty());
    let filter = filter.and_then(|level| EnvFilter::try_new(format!("{level},notify=off")).ok());
    let filter = filter.unwrap_or_else(|| EnvFilter::new("belay=info"));
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    if format == LogFormat::Json {
        return log.json().flatten_event(true).init();
    }
    // A message already names its run and its target.
    let fields = debug_fn(|writer, field, value| match field.name() {
        "message" => write!(writer, "{value:?}"),
        "run" | "service" | "environment" | "infrastructure" => Ok(()),
        name => write!(writer, " {name}={value:?}"),
    });
    let colour = anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
    log.with_ansi(colour).fmt_fields(fields).init();
}
