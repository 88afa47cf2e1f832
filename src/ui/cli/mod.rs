//! The command line: one file for each command, and what they share.

mod args;
mod client;
mod commands;
mod follow;
mod logging;
mod output;
#[cfg(test)]
mod released;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use self::args::manifests;
use self::output::{diagnostics as snippet, graph, markdown};

use crate::daemon::git::SourceError;
use crate::daemon::queries::Rejection;

/// Deploys what a commit changed, and rolls back by itself.
#[derive(Parser)]
#[command(name = "belay", version = version(), max_term_width = 110, after_help = "New here? Try `belay demo`.")]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

/// Asks the TLS library itself, so that the mark is never on a build that lacks the module.
fn version() -> &'static str {
    if crate::ui::api::tls::is_fips() {
        concat!(env!("CARGO_PKG_VERSION"), " (FIPS TLS)")
    } else {
        env!("CARGO_PKG_VERSION")
    }
}

/// Why a command ends with exit code 1.
#[derive(Debug)]
enum Failure {
    Error {
        message: String,
        hint: String,
    },
    /// The output has already said what is wrong.
    Shown,
    /// Whoever was reading the output has stopped, as `head` does. That is no failure.
    OutputClosed,
}

type Outcome = Result<(), Failure>;

impl Failure {
    fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Error { message: message.into(), hint: hint.into() }
    }

    fn unless(fine: bool) -> Outcome {
        if fine { Ok(()) } else { Err(Self::Shown) }
    }
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        Self::new(rejection.message, rejection.hint)
    }
}

impl From<SourceError> for Failure {
    fn from(error: SourceError) -> Self {
        Self::new(error.message, error.hint)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Self::OutputClosed } else { Self::new(error.to_string(), "") }
    }
}

pub fn main() -> ExitCode {
    match Arguments::parse().command.run() {
        Ok(()) | Err(Failure::OutputClosed) => ExitCode::SUCCESS,
        Err(Failure::Shown) => ExitCode::FAILURE,
        Err(Failure::Error { message, hint }) => {
            let hint =
                if hint.is_empty() { hint } else { format!("{}: {hint}\n", output::paint("hint", output::NOTICE)) };
            let _ = write!(
                anstream::stderr(),
                "{}: {}\n{hint}",
                output::paint("error", output::BAD),
                crate::base::text::printable(&message)
            );
            ExitCode::FAILURE
        }
    }
}
