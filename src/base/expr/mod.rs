//! Expressions: CEL in `${{ }}` and JEXL in `<+ >`.
//!
//! Both spellings are translated to one CEL program, which is why they give the same values.
//! Nested expressions are joined as source before anything is evaluated, so a value is never
//! read as code.

mod cel;
mod compare;
mod cost;
mod data;
mod embedded;
mod functions;
mod jexl;
mod loose;
mod references;
mod rewrite;
mod scan;
mod scope;
mod secrets;
mod template;
#[cfg(test)]
mod tests;
mod trace;

pub use embedded::{Embedded, Piece, Spelling};
pub use references::Reference;
pub use rewrite::{Replacement, quote, rewrite, sole_name, term};
pub use scope::{Datum, Evaluated, Scope};
pub use secrets::{HIDDEN, SEALED, SecretUse, Secrets};
pub use template::{Condition, Expression, Part, Template};
pub use trace::Trace;

use crate::base::diagnostic::{Code, Diagnostic, Location};

pub type Value = serde_json::Value;

/// The names that `success()` and its kind, and `hashFiles()`, are translated to. Nobody is told of a name with `_`.
pub const FLOW: &str = "_flow";
pub const FILE_HASHES: &str = "_files";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ExprError {
    pub message: String,
    pub hint: Option<String>,
    /// The expression as the user wrote it.
    pub written: String,
    /// Whether it says why a secret could not be had, and so holds no secret itself.
    about_secret: bool,
    about_absence: bool,
    code: Code,
}

impl ExprError {
    fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: None,
            written: String::new(),
            about_secret: false,
            about_absence: false,
            code: Code::Expression,
        }
    }

    fn absent(name: &str) -> Self {
        Self { about_absence: true, ..Self::new(format!("`{name}` is not set")) }
    }

    /// Tells whether all that is wrong is that the data lacks a field.
    pub fn is_about_absence(&self) -> bool {
        self.about_absence
    }

    fn unsupported(name: &str) -> Self {
        let error = Self::new(format!("belay does not support `{name}`"))
            .hint("give the value in a variable, or work it out in a script");
        Self { code: Code::Unsupported, ..error }
    }

    fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Records the expression at fault. The innermost one is kept.
    fn within(mut self, written: &str) -> Self {
        if self.written.is_empty() {
            self.written = written.chars().take(200).collect();
        }
        self
    }

    /// Points at the expression inside the value that starts at `at`.
    pub fn diagnostic(&self, at: &Location) -> Diagnostic {
        let mut diagnostic = Diagnostic::error(self.code, at, &self.message).pointing_at(&self.written);
        diagnostic.hint.clone_from(&self.hint);
        diagnostic
    }

    /// Says it all on one line, for a run's record.
    pub fn explain(&self) -> String {
        let hint = self.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
        format!("cannot evaluate `{}`: {}{hint}", self.written, self.message)
    }
}

/// Writes a value as it appears inside text: strings bare, null as nothing, the rest as JSON.
pub fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Reads JSON. A number that would not be written back the same, such as `1.10`, stays text.
pub fn parse_json(text: &str) -> serde_json::Result<Value> {
    let mut safe = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        let (before, token) = rest.split_at(start);
        let mut escaped = true;
        let ends_string = |c: char| {
            let ends = c == '"' && !escaped;
            escaped = c == '\\' && !escaped;
            ends
        };
        let length = if token.starts_with('"') {
            token.find(ends_string).map(|at| at + 1)
        } else {
            token.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c))
        };
        let (token, after) = token.split_at(length.unwrap_or(token.len()));
        let quote = if token.starts_with('"') || token.parse::<Value>().is_ok_and(|number| text_of(&number) == token) {
            ""
        } else {
            "\""
        };
        safe.extend([before, quote, token, quote]);
        rest = after;
    }
    safe.push_str(rest);
    safe.parse()
}
