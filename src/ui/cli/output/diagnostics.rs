//! Shows a diagnostic with the line that it is about.

use std::io;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::say;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::text::{count, printable, word};

pub fn show(diagnostics: &[Diagnostic]) -> io::Result<()> {
    diagnostics.iter().try_for_each(|diagnostic| say!("{}\n", render(diagnostic)))
}

/// Counts errors and warnings, as in "1 error, 2 warnings".
pub fn tally(diagnostics: &[Diagnostic]) -> String {
    let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count();
    format!("{}, {}", count(errors, "error"), count(diagnostics.len() - errors, "warning"))
}

fn render(diagnostic: &Diagnostic) -> String {
    let level = if diagnostic.is_error() { Level::ERROR } else { Level::WARNING };
    let line = diagnostic.snippet.as_deref().filter(|_| diagnostic.code != Code::Source).map(printable);
    let start = line.as_ref().and_then(|line| {
        line.char_indices().map(|(at, _)| at).chain([line.len()]).nth(diagnostic.at.column.saturating_sub(1))
    });
    let title = if start.is_some() { diagnostic.message.clone() } else { diagnostic.to_string() };
    let mut group = Group::with_title(level.primary_title(printable(&title)).id(word(&diagnostic.code)));
    if let (Some(line), Some(start)) = (&line, start) {
        let span = AnnotationKind::Primary.span(start..start + token_length(&line[start..]));
        group = group.element(
            Snippet::source(line).line_start(diagnostic.at.line).path(printable(&diagnostic.at.file)).annotation(span),
        );
    }
    let hint = diagnostic.hint.iter().map(|hint| hint.lines().map(printable).collect::<Vec<_>>().join("\n"));
    Renderer::styled().render(&[group.elements(hint.map(|hint| Level::HELP.with_name("hint").message(hint)))])
}

/// Returns how much to underline: a whole expression, or else one word.
fn token_length(text: &str) -> usize {
    let closed =
        |open, close: &str| text.starts_with(open).then(|| text.find(close).map(|at| at + close.len())).flatten();
    let word = || text.find(|c: char| c.is_whitespace() || ":,]}".contains(c)).unwrap_or(text.len());
    closed("${{", "}}").or(closed("<+", ">")).unwrap_or_else(word)
}
