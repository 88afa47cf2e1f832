//! Why an expression could not be parsed or evaluated.

use super::SecretUnavailable;
use crate::base::diagnostic::{Code, Diagnostic, Hint, Location};

const LONGEST_QUOTE: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ExprError {
    pub message: String,
    pub hint: Option<Hint>,
    /// The expression as the user wrote it.
    pub written: String,
    kind: ErrorKind,
    unknown_name: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ErrorKind {
    /// The data lacks a field.
    Absent,
    /// A secret could not be fetched. The message says why, and holds no secret itself.
    SecretUnavailable,
    /// Harness has this name or function, and belay does not.
    Unsupported,
    /// A name does not exist, and none that does is like it.
    UnfamiliarName,
    Other,
}

impl ExprError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, written: String::new(), kind: ErrorKind::Other, unknown_name: None }
    }

    pub(super) fn absent(name: &str) -> Self {
        Self { kind: ErrorKind::Absent, ..Self::new(format!("`{name}` is not set")) }
    }

    pub(super) fn unfamiliar_name(message: String) -> Self {
        Self { kind: ErrorKind::UnfamiliarName, ..Self::new(message) }
    }

    pub(super) fn secret_unavailable(reason: &SecretUnavailable) -> Self {
        Self { kind: ErrorKind::SecretUnavailable, ..Self::new(reason.to_string()) }
    }

    pub(super) fn unsupported(name: &str) -> Self {
        Self { kind: ErrorKind::Unsupported, ..Self::new(format!("belay does not support `{name}`")) }
            .hint("give the value in a variable, or work it out in a script")
    }

    pub(super) fn hint(mut self, hint: impl Into<Hint>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub(super) fn about_unknown_name(self, name: &str) -> Self {
        Self { unknown_name: Some(name.into()), ..self }
    }

    /// Records the expression at fault. Of nested expressions, the innermost is kept.
    pub(super) fn within(mut self, written: &str) -> Self {
        if self.written.is_empty() {
            self.written = written.chars().take(LONGEST_QUOTE).collect();
        }
        self
    }

    /// Returns the name that the scope lacks, such as `vars.REGION`, if that is what is wrong.
    pub fn unknown_name(&self) -> Option<&str> {
        self.unknown_name.as_deref()
    }

    /// Tells whether all that is wrong is that the data lacks a field.
    pub fn is_about_absence(&self) -> bool {
        self.kind == ErrorKind::Absent
    }

    /// Tells whether a name is unknown, and is no misspelling either. The expression may be meant for another tool.
    pub fn is_unfamiliar_name(&self) -> bool {
        self.kind == ErrorKind::UnfamiliarName
    }

    pub(super) fn is_secret_unavailable(&self) -> bool {
        self.kind == ErrorKind::SecretUnavailable
    }

    /// Returns a diagnostic that points at the expression, inside the value that starts at `at`.
    pub fn diagnostic(&self, at: &Location) -> Diagnostic {
        let code = if self.kind == ErrorKind::Unsupported { Code::Unsupported } else { Code::Expression };
        let diagnostic = Diagnostic::error(code, at, &self.message).pointing_at(&self.written);
        match &self.hint {
            Some(hint) => diagnostic.hint(hint.clone()),
            None => diagnostic,
        }
    }

    /// Writes the expression, the message and the hint on one line, for a run's record.
    pub fn explain(&self) -> String {
        let Self { written, message, .. } = self;
        match &self.hint {
            Some(hint) => format!("cannot evaluate `{written}`: {message}; {hint}"),
            None => format!("cannot evaluate `{written}`: {message}"),
        }
    }
}
