//! Text with expressions in it, parsed once.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::program::{Compiled, Program};
use super::scan::{self, ESCAPED_OPENER};
use super::{ExprError, Reference, SecretUse};
use crate::base::diagnostic::Location;

/// Text with expressions in it. It is stored and compared as the text that the user wrote.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Template(Arc<Parsed>);

#[derive(Debug)]
struct Parsed {
    source: String,
    parts: Box<[Part]>,
    at: Location,
}

#[derive(Debug)]
pub enum Part {
    Text(String),
    Expression(Expression),
}

/// One `${{ }}` or `<+ >`, compiled, with the names and secrets that it reads.
#[derive(Debug)]
pub struct Expression {
    /// The source, with its delimiters.
    pub written: String,
    pub references: Vec<Reference>,
    pub secrets: Vec<SecretUse>,
    /// `None` for a plain name such as `service.name`, which needs no interpreter. That name is the only reference.
    pub(super) program: Option<Program>,
}

impl Expression {
    pub(super) fn compile(written: &str, cel: &str) -> Result<Self, ExprError> {
        let written = written.to_owned();
        if let Some(name) = Reference::plain(cel) {
            return Ok(Self { written, references: vec![name], secrets: Vec::new(), program: None });
        }
        let Compiled { program, references, secrets } =
            Program::compile(cel).map_err(|error| error.within(&written))?;
        Ok(Self { written, references, secrets, program: Some(program) })
    }
}

impl Template {
    pub fn parse(source: &str, at: Location) -> Result<Self, ExprError> {
        let mut parts = Vec::new();
        let mut text = String::new();
        let mut rest = source;
        while let Some(next) = scan::find_possible_opener(rest) {
            text.push_str(&rest[..next]);
            rest = &rest[next..];
            if let Some(after) = rest.strip_prefix(ESCAPED_OPENER) {
                text.push_str("${{");
                rest = after;
            } else if let Some(scanned) = scan::expression(rest) {
                let scanned = scanned.map_err(|error| error.within(rest))?;
                let (written, after) = rest.split_at(scanned.length);
                if !text.is_empty() {
                    parts.push(Part::Text(std::mem::take(&mut text)));
                }
                parts.push(Part::Expression(Expression::compile(written, &scanned.cel)?));
                rest = after;
            } else {
                text.push_str(&rest[..1]);
                rest = &rest[1..];
            }
        }
        text.push_str(rest);
        if !text.is_empty() {
            parts.push(Part::Text(text));
        }
        Ok(Self::from_parts(source, parts, at))
    }

    pub(super) fn from_parts(source: &str, parts: Vec<Part>, at: Location) -> Self {
        Self(Arc::new(Parsed { source: source.to_owned(), parts: parts.into(), at }))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Returns where the template was written. A template read back from the store has no location.
    pub fn at(&self) -> &Location {
        &self.0.at
    }

    pub fn parts(&self) -> &[Part] {
        &self.0.parts
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.parts().iter().filter_map(|part| match part {
            Part::Expression(expression) => Some(expression),
            Part::Text(_) => None,
        })
    }

    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.expressions().flat_map(|expression| &expression.references)
    }

    /// Returns the text, unless it holds an expression.
    pub fn as_literal(&self) -> Option<&str> {
        match self.parts() {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}

impl From<Template> for String {
    fn from(template: Template) -> Self {
        template.source().to_owned()
    }
}

impl TryFrom<String> for Template {
    type Error = ExprError;

    fn try_from(source: String) -> Result<Self, ExprError> {
        Self::parse(&source, Location::default())
    }
}
