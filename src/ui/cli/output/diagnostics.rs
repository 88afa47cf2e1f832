//! Prints diagnostics, each with the source line that it is about.

use std::io;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::say;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::text::{count, printable, word};

pub fn print(diagnostics: &[Diagnostic]) -> io::Result<()> {
    for diagnostic in diagnostics {
        say!("{}\n", render(diagnostic))?;
    }
    Ok(())
}

/// Counts errors and warnings, as in "1 error, 2 warnings".
pub fn tally(diagnostics: &[Diagnostic]) -> String {
    let errors = diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count();
    let warnings = diagnostics.len() - errors;
    format!("{}, {}", count(errors, "error"), count(warnings, "warning"))
}

fn render(diagnostic: &Diagnostic) -> String {
    let level = if diagnostic.is_error() { Level::ERROR } else { Level::WARNING };
    let source_line = SourceLine::of(diagnostic);
    // Without a source line, the title has to say where the problem is.
    let title = if source_line.is_some() { diagnostic.message.clone() } else { diagnostic.to_string() };
    let mut group = Group::with_title(level.primary_title(printable(&title)).id(word(&diagnostic.code)));
    if let Some(SourceLine { text, offset }) = source_line {
        let underline = AnnotationKind::Primary.span(offset..offset + token_length(&text[offset..]));
        let snippet = Snippet::source(text).line_start(diagnostic.at.line).path(printable(&diagnostic.at.file));
        group = group.element(snippet.annotation(underline));
    }
    if let Some(hint) = &diagnostic.hint {
        let lines: Vec<String> = hint.lines().map(printable).collect();
        group = group.element(Level::HELP.with_name("hint").message(lines.join("\n")));
    }
    Renderer::styled().render(&[group])
}

struct SourceLine {
    text: String,
    /// The byte at which the diagnostic's column starts.
    offset: usize,
}

impl SourceLine {
    fn of(diagnostic: &Diagnostic) -> Option<Self> {
        if diagnostic.code == Code::Source {
            return None;
        }
        let text = printable(diagnostic.snippet.as_deref()?);
        // A column may be just past the last character.
        let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
        let offset = offsets.nth(diagnostic.at.column.saturating_sub(1))?;
        Some(Self { text, offset })
    }
}

/// Returns how much to underline: a whole expression, or else one word.
fn token_length(text: &str) -> usize {
    for (open, close) in [("${{", "}}"), ("<+", ">")] {
        if text.starts_with(open)
            && let Some(position) = text.find(close)
        {
            return position + close.len();
        }
    }
    text.find(|c: char| c.is_whitespace() || ":,]}".contains(c)).unwrap_or(text.len())
}
