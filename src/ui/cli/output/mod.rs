//! Tables, colours and JSON. Colours are dropped unless the output is a terminal.

pub mod diagnostics;
pub mod graph;
pub mod markdown;

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::base::text::{printable, word};
use crate::base::time::{Time, format_duration};
use crate::engine::Role;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const WARY: Style = AnsiColor::Yellow.on_default();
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
        _ => WARY,
    };
    paint(&word, style)
}

/// Returns what goes before the name of a stage or step that is part of a rollback.
pub fn role(role: Role) -> &'static str {
    if matches!(role, Role::Rollback | Role::Replay) { "rollback: " } else { "" }
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

pub fn ago(time: Time) -> String {
    match Time::now().since(time) {
        elapsed if elapsed.as_secs() == 0 => "just now".to_owned(),
        elapsed => format!("{} ago", format_duration(elapsed, 1)),
    }
}

pub fn took(started: Option<Time>, ended: Option<Time>) -> String {
    started.map_or_else(String::new, |started| {
        let elapsed = ended.unwrap_or_else(Time::now).since(started);
        format_duration(elapsed, if elapsed.as_secs() < 60 { 1 } else { 2 })
    })
}

/// Makes outside text safe for a cell, and short enough for one.
pub fn cell(text: &str) -> String {
    const WIDEST: usize = 72;
    let text = printable(text);
    if text.chars().count() <= WIDEST {
        text
    } else {
        format!("{}...", text.chars().take(WIDEST - 3).collect::<String>())
    }
}

/// Prints rows under their headings. A column that is empty in every row is left out.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    let width = |cell: &str| anstream::adapter::strip_str(cell).map(UnicodeWidthStr::width).sum::<usize>();
    let widest = |column: usize| rows.iter().map(|row| width(&row[column])).max().filter(|widest| *widest > 0);
    let columns: Vec<(usize, usize)> =
        (0..N).filter_map(|column| Some((column, widest(column)?.max(headings[column].len())))).collect();
    let mut text = String::new();
    for row in [headings.map(|heading| paint(heading, STRONG))].iter().chain(&rows) {
        let padded = columns
            .iter()
            .map(|(column, full)| format!("{}{}", row[*column], " ".repeat(full + 2 - width(&row[*column]))));
        text.push_str(padded.collect::<String>().trim_end());
        text.push('\n');
    }
    anstream::stdout().write_all(text.as_bytes())
}
