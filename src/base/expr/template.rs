//! Text with expressions in it, parsed once.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cel::Program;
use super::{ExprError, Reference, SecretUse, scan};
use crate::base::diagnostic::Location;

/// Stored and compared as the text that the user wrote.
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

#[derive(Debug)]
pub struct Expression {
    pub written: String,
    pub references: Vec<Reference>,
    pub secrets: Vec<SecretUse>,
    /// `None` for a plain name such as `service.name`, which needs no interpreter.
    pub(super) program: Option<Program>,
}

impl Expression {
    fn compile(written: &str, cel: &str) -> Result<Self, ExprError> {
        let (program, references, secrets) = match Reference::plain(cel) {
            Some(reference) => (None, vec![reference], Vec::new()),
            None => {
                let (program, references, secrets) = Program::compile(cel).map_err(|error| error.within(written))?;
                (Some(program), references, secrets)
            }
        };
        Ok(Self { written: written.to_owned(), references, secrets, program })
    }
}

impl Template {
    pub fn parse(source: &str, at: Location) -> Result<Self, ExprError> {
        let mut parts = Vec::new();
        let mut text = String::new();
        let mut rest = source;
        while let Some(next) = rest.find(['$', '<']) {
            text.push_str(&rest[..next]);
            rest = &rest[next..];
            if let Some(after) = rest.strip_prefix("$${{") {
                text.push_str("${{");
                rest = after;
            } else if let Some(scanned) = scan::expression(rest) {
                let scanned = scanned.map_err(|error| error.within(rest))?;
                let (written, after) = rest.split_at(scanned.length);
                parts.extend((!text.is_empty()).then(|| Part::Text(std::mem::take(&mut text))));
                parts.push(Part::Expression(Expression::compile(written, &scanned.cel)?));
                rest = after;
            } else {
                text.push_str(&rest[..1]);
                rest = &rest[1..];
            }
        }
        text.push_str(rest);
        parts.extend((!text.is_empty()).then_some(Part::Text(text)));
        Ok(Self(Arc::new(Parsed { source: source.to_owned(), parts: parts.into(), at })))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Where it was written. A template read back from the store has no location.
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

/// An `if`: one expression, whose braces may be left out or cover only part of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Condition(Template);

impl Condition {
    pub fn parse(source: &str, at: Location) -> Result<Self, ExprError> {
        let scanned = scan::condition(source).map_err(|error| error.within(source))?;
        let parts = vec![Part::Expression(Expression::compile(source.trim(), &scanned.cel)?)];
        Ok(Self(Template(Arc::new(Parsed { source: source.to_owned(), parts: parts.into(), at }))))
    }

    pub fn template(&self) -> &Template {
        &self.0
    }

    /// Any other condition is as if it began with `success() &&`.
    pub fn may_follow_failure(&self) -> bool {
        self.names_status_other_than("success")
    }

    /// Tells whether it speaks of more than `failure()`, as `always()` and `success() || failure()` do.
    pub fn may_follow_success(&self) -> bool {
        self.names_status_other_than("failure")
    }

    fn names_status_other_than(&self, status: &str) -> bool {
        self.0
            .references()
            .any(|name| matches!(&name.path[..], [root, named] if root == super::FLOW && named != status))
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.0.into()
    }
}

impl TryFrom<String> for Condition {
    type Error = ExprError;

    fn try_from(source: String) -> Result<Self, ExprError> {
        Self::parse(&source, Location::default())
    }
}
