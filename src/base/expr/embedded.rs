//! Expressions inside a file that something else will parse, such as a manifest.
//!
//! Each is swapped for a marker that is a plain word to YAML and to Go templates, and evaluated only
//! where its marker turns up in a parsed value. So no result can change the file's structure, and
//! an expression in a comment is never evaluated.

use std::hash::{BuildHasher, RandomState};

use super::Template;
use super::scan::{self, ESCAPED_OPENER};
use crate::base::diagnostic::{Diagnostic, Location};

/// Which delimiters open an expression in a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    None,
    /// `${{ }}` alone.
    Cel,
    /// `<+ >` too.
    Both,
}

/// An expression, or why it is not valid. That is an error only if its marker turns up in a value.
type Parsed = Result<Template, Box<Diagnostic>>;

/// A file whose expressions have been swapped for markers.
pub struct Embedded {
    /// The file, with markers. Each is the prefix, an index into `expressions`, and an `x`.
    pub text: String,
    /// Nobody can guess the prefix, so outside text cannot pass for a marker.
    marker_prefix: String,
    expressions: Vec<Parsed>,
}

/// Part of a value that may have markers in it.
pub enum Piece<'a> {
    Text(&'a str),
    Expression(&'a Parsed),
}

impl Embedded {
    /// `start` is where `source` begins in its file.
    pub fn new(source: &str, start: &Location, spelling: Spelling) -> Self {
        let marker_prefix = format!("belay{:x}x", RandomState::new().hash_one(0));
        if spelling == Spelling::None {
            return Self { text: source.to_owned(), marker_prefix, expressions: Vec::new() };
        }
        let mut text = String::new();
        let mut expressions = Vec::new();
        let mut at = start.clone();
        let mut rest = source;
        while let Some(next) = scan::find_possible_opener(rest) {
            at.line += rest[..next].matches('\n').count();
            text.push_str(&rest[..next]);
            rest = &rest[next..];
            let Some(Occurrence { length, parsed }) = read_expression(rest, &at, spelling) else {
                text.push_str(&rest[..1]);
                rest = &rest[1..];
                continue;
            };
            text.push_str(&format!("{marker_prefix}{}x", expressions.len()));
            expressions.push(parsed);
            at.line += rest[..length].matches('\n').count();
            rest = &rest[length..];
        }
        text.push_str(rest);
        Self { text, marker_prefix, expressions }
    }

    /// Lists the expressions that are well formed, except on lines that are comments.
    pub fn templates(&self) -> Vec<Template> {
        let mut templates = Vec::new();
        for line in self.text.lines().filter(|line| !line.trim_start().starts_with('#')) {
            for piece in self.pieces(line) {
                if let Piece::Expression(Ok(template)) = piece {
                    templates.push(template.clone());
                }
            }
        }
        templates
    }

    /// Finds an expression that stands inside a Go action. The action would get the marker instead of a value.
    pub fn inside_an_action(&self) -> Option<&Template> {
        for after_opener in self.text.split("{{").skip(1) {
            let action = after_opener.split_once("}}").map_or(after_opener, |(action, _)| action);
            let is_comment = action.contains("/*");
            if is_comment {
                continue;
            }
            for piece in self.pieces(action) {
                if let Piece::Expression(Ok(template)) = piece
                    && template.as_literal().is_none()
                {
                    return Some(template);
                }
            }
        }
        None
    }

    /// Splits a value at its markers. No piece is empty text.
    pub fn pieces<'a>(&'a self, value: &'a str) -> Vec<Piece<'a>> {
        let mut pieces = Vec::new();
        for (position, part) in value.split(&self.marker_prefix).enumerate() {
            let mut text = part;
            if position > 0
                && let Some((index, after_marker)) = part.split_once('x')
            {
                if let Ok(index) = index.parse::<usize>()
                    && let Some(expression) = self.expressions.get(index)
                {
                    pieces.push(Piece::Expression(expression));
                }
                text = after_marker;
            }
            if !text.is_empty() {
                pieces.push(Piece::Text(text));
            }
        }
        pieces
    }
}

struct Occurrence {
    /// How many bytes of the file the marker replaces.
    length: usize,
    parsed: Parsed,
}

/// Reads the expression at the start of `text`, if there is one.
fn read_expression(text: &str, at: &Location, spelling: Spelling) -> Option<Occurrence> {
    if text.starts_with(ESCAPED_OPENER) {
        return Some(Occurrence { length: ESCAPED_OPENER.len(), parsed: parse(ESCAPED_OPENER, at) });
    }
    // `${{ .Values.price }}` is a dollar sign before a Go action.
    let is_go_action = text.strip_prefix("${{").is_some_and(|inner| inner.trim_start().starts_with(['.', '-']));
    let is_unwanted_jexl = text.starts_with('<') && spelling != Spelling::Both;
    if is_go_action || is_unwanted_jexl {
        return None;
    }
    let as_written = match scan::expression(text)? {
        Ok(scanned) => Occurrence { length: scanned.length, parsed: parse(&text[..scanned.length], at) },
        // Where it ends is unknown, so the marker replaces only `${` or `<+`.
        Err(error) => Occurrence { length: 2, parsed: Err(error.diagnostic(at).into()) },
    };
    if as_written.parsed.is_err()
        && let Some(unescaped) = read_with_escaped_quotes(text, at)
    {
        return Some(unescaped);
    }
    Some(as_written)
}

/// Reads an expression inside a quoted YAML scalar, where its own quotes are written `\"` or `''`.
fn read_with_escaped_quotes(text: &str, at: &Location) -> Option<Occurrence> {
    let closer = if text.starts_with('<') { ">" } else { "}}" };
    let length = text.lines().next()?.find(closer)? + closer.len();
    let unescaped = text[..length].replace("\\\"", "\"").replace("''", "'");
    let template = Template::parse(&unescaped, at.clone()).ok()?;
    Some(Occurrence { length, parsed: Ok(template) })
}

fn parse(source: &str, at: &Location) -> Parsed {
    Template::parse(source, at.clone()).map_err(|error| error.diagnostic(at).into())
}
