//! The error for a request that cannot start a run.

use crate::base::diagnostic::{Diagnostic, Hint};
use crate::model::statement::Statement;

/// Why a request starts nothing, and what the caller can do about that.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: Statement,
    pub hint: Hint,
}

impl Refusal {
    pub(super) fn new(message: impl Into<Statement>, hint: impl Into<Hint>) -> Self {
        Self { message: message.into(), hint: hint.into() }
    }

    /// Refuses with a diagnostic's text, and with its place if that is in a file.
    pub(super) fn from_diagnostic(problem: &Diagnostic) -> Self {
        let message =
            if problem.at.file.is_empty() { Statement::from(&problem.message) } else { Statement::quoting(problem) };
        Self { message, hint: problem.hint.clone().unwrap_or_default() }
    }

    /// Refuses with an error that the request's inputs have caused in the pipeline's own file.
    pub(super) fn from_mistake(problem: &Diagnostic) -> Self {
        Self { message: Statement::quoting_mistake(problem), ..Self::from_diagnostic(problem) }
    }
}
