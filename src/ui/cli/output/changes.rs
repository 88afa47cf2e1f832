//! Prints what has changed: the reasons why a target deploys, and diffs of its manifests.

use std::io;

use anstyle::Style;

use super::{BAD, GOOD, NOTICE, STRONG, paint, say};
use crate::base::text::printable;
use crate::model::plan::Change;

const MAX_CHANGES: usize = 12;

pub fn print(indent: &str, changes: &[Change]) -> io::Result<()> {
    for change in changes.iter().take(MAX_CHANGES) {
        say!("{indent}{}", printable(&change.to_string()))?;
    }
    if changes.len() > MAX_CHANGES {
        say!("{indent}and {} more, which `--json` lists", changes.len() - MAX_CHANGES)?;
    }
    Ok(())
}

/// Explains loose files, if any of the changes is to such a file.
pub fn hint_at_loose_files<'a>(changes: impl IntoIterator<Item = &'a Change>) -> io::Result<()> {
    let has_loose_file = changes.into_iter().any(|change| matches!(change, Change::LooseFile { .. }));
    if !has_loose_file {
        return Ok(());
    }
    say!(
        "\n{}: no entity names a loose file, so any script might read it, and it redeploys them all.\n      \
         List it under a service's `paths`, or give the pipeline `on.push.paths` or `paths-ignore`.",
        paint("hint", NOTICE)
    )
}

/// Prints a unified diff in colour.
pub fn print_diff(indent: &str, diff: &str) -> io::Result<()> {
    for line in diff.lines() {
        say!("{indent}{}", paint(line, diff_line_style(line)))?;
    }
    Ok(())
}

fn diff_line_style(line: &str) -> Style {
    if line.starts_with("--- ") || line.starts_with("+++ ") {
        return STRONG;
    }
    match line.chars().next() {
        Some('-') => BAD,
        Some('+') => GOOD,
        Some('@') => NOTICE,
        _ => Style::new(),
    }
}
