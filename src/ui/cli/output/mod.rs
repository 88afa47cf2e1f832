//! What commands print with: colours, times, tables and JSON. Colours are dropped unless the output is a terminal.

pub mod approval;
pub mod changes;
pub mod diagnostics;
pub mod forecast;
pub mod graph;
pub mod markdown;
pub mod schedules;
mod table;

use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

pub use self::table::{cell, optional_cell, table};
use crate::base::text::{printable, word};
use crate::base::time::{Time, format_duration};
use crate::engine::Role;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const NOTICE: Style = AnsiColor::Cyan.on_default();
pub const FAINT: Style = Style::new().dimmed();
pub const STRONG: Style = Style::new().bold();

/// Prints a line to standard output, and returns an error where `println!` would panic.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        writeln!(anstream::stdout(), $($argument)*)
    }};
}
pub(crate) use say;

/// Styles text, after making it safe for a terminal.
pub fn paint(text: &str, style: Style) -> String {
    format!("{style}{}{style:#}", printable(text))
}

/// Returns a status's word in the colour of its meaning.
pub fn status(status: &impl Serialize) -> String {
    let word = word(status);
    let style = match word.as_str() {
        "succeeded" | "live" | "accepted" | "synced" | "passed" | "sent" | "healthy" => GOOD,
        "failed" | "needs-attention" | "broken" => BAD,
        "running" | "deploying" | "queued" | "waiting" => NOTICE,
        "skipped" | "superseded" | "pending" | "not-run" | "not-deployed" | "unknown" => FAINT,
        _ => WARNING,
    };
    paint(&word, style)
}

/// Returns what goes before the name of a stage or step that is part of a rollback.
pub fn role_prefix(role: Role) -> &'static str {
    if matches!(role, Role::Rollback | Role::Replay | Role::Observe) { "rollback: " } else { "" }
}

/// Formats an optional part of a sentence: `prefixed(" by ", Some("ann"))` is " by ann", and `None` gives "".
pub fn prefixed(prefix: &str, value: Option<impl Display>) -> String {
    match value {
        Some(value) => format!("{prefix}{value}"),
        None => String::new(),
    }
}

/// Prints a note, after an empty line.
pub fn note(text: &str) -> io::Result<()> {
    say!("\n{} {}", paint("note:", WARNING), printable(text))
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

/// Says how long ago a time was, as in "3m ago".
pub fn ago(time: Time) -> String {
    let elapsed = Time::now().since(time);
    if elapsed.as_secs() == 0 { "just now".to_owned() } else { format!("{} ago", format_duration(elapsed, 1)) }
}

/// Says how long something took, or has taken so far. The text is empty if it has not started.
pub fn took(started: Option<Time>, ended: Option<Time>) -> String {
    let Some(started) = started else { return String::new() };
    let elapsed = ended.unwrap_or_else(Time::now).since(started);
    let units = if elapsed.as_secs() < 60 { 1 } else { 2 };
    format_duration(elapsed, units)
}
