//! The error that ends a command, and how it is shown.

use std::io::{self, Write};
use std::process::ExitCode;

use super::output::{BAD, NOTICE, paint};
use crate::base::text::printable;
use crate::daemon::git::SourceError;
use crate::daemon::record::branch::BranchError;
use crate::system::rejection::Rejection;

pub type CommandResult<T = ()> = Result<T, CommandError>;

/// Why a command stopped.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// The command itself found a problem. An empty hint is not shown.
    #[error("{message}")]
    Failed { message: String, hint: String },
    /// The daemon refused a request, or its stored state could not answer.
    #[error("{}", .0.message)]
    Rejected(Rejection),
    /// The Git repository could not be read.
    #[error("{}", .0.message)]
    Repository(SourceError),
    #[error(transparent)]
    Io(io::Error),
    /// The command's output already says what is wrong, so only the exit code is left to set.
    #[error("the command failed")]
    AlreadyReported,
    /// The reader of the output has stopped, as `head` does. The command still exits with 0.
    #[error("the output was closed")]
    BrokenPipe,
}

impl CommandError {
    /// Makes an error from what went wrong and what the user can do next.
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Failed { message: message.into(), hint: hint.into() }
    }

    /// Returns the user's next move, when we know it.
    pub fn hint(&self) -> Option<&str> {
        let hint: &str = match self {
            Self::Failed { hint, .. } => hint,
            Self::Rejected(rejection) => &rejection.hint,
            Self::Repository(error) => &error.hint,
            Self::Io(_) | Self::AlreadyReported | Self::BrokenPipe => return None,
        };
        if hint.is_empty() { None } else { Some(hint) }
    }

    /// Whether the command ends without an error message.
    pub fn is_silent(&self) -> bool {
        matches!(self, Self::AlreadyReported | Self::BrokenPipe)
    }

    pub fn exit_code(&self) -> ExitCode {
        match self {
            Self::BrokenPipe => ExitCode::SUCCESS,
            _ => ExitCode::FAILURE,
        }
    }

    /// Prints the message and the hint to standard error.
    pub fn print(&self) {
        if self.is_silent() {
            return;
        }
        let hint = match self.hint() {
            Some(hint) => format!("{}: {hint}\n", paint("hint", NOTICE)),
            None => String::new(),
        };
        let _ = write!(anstream::stderr(), "{}: {}\n{hint}", paint("error", BAD), printable(&self.to_string()));
    }
}

impl From<Rejection> for CommandError {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

impl From<SourceError> for CommandError {
    fn from(error: SourceError) -> Self {
        Self::Repository(error)
    }
}

impl From<BranchError> for CommandError {
    fn from(error: BranchError) -> Self {
        Self::new(error.message, error.hint)
    }
}

impl From<io::Error> for CommandError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::BrokenPipe,
            _ => Self::Io(error),
        }
    }
}
