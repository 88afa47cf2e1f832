//! Expressions inside a file that something else will parse, such as a manifest.
//!
//! Each is swapped for a marker that is a plain word to YAML and to Go templates, and evaluated only
//! where its marker turns up in a parsed value. So no result can change the file's structure, and
//! one in a comment is never evaluated.

use std::hash::{BuildHasher, RandomState};

use super::{Template, scan};
use crate::base::diagnostic::{Diagnostic, Location};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    None,
    /// `${{ }}` alone.
    Cel,
    /// `<+ >` too.
    Both,
}

pub struct Embedded {
    /// The file, with markers.
    pub text: String,
    /// Nobody can guess it, so outside text cannot pass for a marker.
    marker: String,
    found: Vec<Result<Template, Box<Diagnostic>>>,
}

pub enum Piece<'a> {
    Text(&'a str),
    Expression(&'a Result<Template, Box<Diagnostic>>),
}

impl Embedded {
    /// `start` is where the text begins in its file.
    pub fn new(source: &str, start: &Location, spelling: Spelling) -> Self {
        let marker = format!("belay{:x}x", RandomState::new().hash_one(0));
        let mut embedded = Self { text: String::new(), marker, found: Vec::new() };
        let (mut rest, mut at) = (source, start.clone());
        while let Some(next) = rest.find(['$', '<']).filter(|_| spelling != Spelling::None) {
            at.line += rest[..next].matches('\n').count();
            embedded.text.push_str(&rest[..next]);
            rest = &rest[next..];
            let Some((length, parsed)) = expression(rest, &at, spelling) else {
                embedded.text.push_str(&rest[..1]);
                rest = &rest[1..];
                continue;
            };
            embedded.text.push_str(&format!("{}{}x", embedded.marker, embedded.found.len()));
            embedded.found.push(parsed);
            at.line += rest[..length].matches('\n').count();
            rest = &rest[length..];
        }
        embedded.text.push_str(rest);
        embedded
    }

    /// Lists the expressions that are well formed, except on lines that are comments.
    pub fn templates(&self) -> Vec<Template> {
        let lines = self.text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let found = |piece| if let Piece::Expression(Ok(template)) = piece { Some(template.clone()) } else { None };
        lines.flat_map(|line| self.pieces(line)).filter_map(found).collect()
    }

    /// Finds an expression that stands inside a Go action, which would get its marker for a value.
    pub fn inside_an_action(&self) -> Option<&Template> {
        let actions = self
            .text
            .split("{{")
            .skip(1)
            .filter_map(|rest| rest.split("}}").next())
            .filter(|action| !action.contains("/*"));
        actions.flat_map(|action| self.pieces(action)).find_map(|piece| match piece {
            Piece::Expression(Ok(template)) if template.as_literal().is_none() => Some(template),
            _ => None,
        })
    }

    pub fn pieces<'a>(&'a self, value: &'a str) -> Vec<Piece<'a>> {
        let mut parts = value.split(&self.marker);
        let mut pieces = Vec::from_iter(parts.next().map(Piece::Text));
        for part in parts {
            let (number, text) = part.split_once('x').unwrap_or(("", part));
            pieces.extend(number.parse().ok().and_then(|index: usize| self.found.get(index)).map(Piece::Expression));
            pieces.push(Piece::Text(text));
        }
        pieces.retain(|piece| !matches!(piece, Piece::Text("")));
        pieces
    }
}

/// Reads the expression at the start of `text`, if there is one, and returns its length too.
fn expression(text: &str, at: &Location, spelling: Spelling) -> Option<(usize, Result<Template, Box<Diagnostic>>)> {
    let parse = |source: &str| Template::parse(source, at.clone()).map_err(|error| error.diagnostic(at).into());
    if text.starts_with("$${{") {
        return Some((4, parse("$${{")));
    }
    // `${{ .Values.price }}` is a dollar sign before a Go action.
    let is_go = text.strip_prefix("${{").is_some_and(|inner| inner.trim_start().starts_with(['.', '-']));
    if is_go || text.starts_with('<') && spelling != Spelling::Both {
        return None;
    }
    let as_written = match scan::expression(text)? {
        Ok(scanned) => (scanned.length, parse(&text[..scanned.length])),
        Err(error) => (2, Err(error.diagnostic(at).into())),
    };
    // Inside a quoted scalar, the expression's own quotes are escaped.
    let unescaped = || {
        let length = text.lines().next()?.find(if text.starts_with('<') { ">" } else { "}}" })?;
        let length = length + if text.starts_with('<') { 1 } else { 2 };
        Some((length, Ok(parse(&text[..length].replace("\\\"", "\"").replace("''", "'")).ok()?)))
    };
    Some(as_written.1.is_err().then(unescaped).flatten().unwrap_or(as_written))
}
