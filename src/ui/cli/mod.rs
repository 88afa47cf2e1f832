//! The command line.
//!
//! `commands` has one file for each command. The commands share their flags through `args`, reach the daemon through
//! `client`, and print through `output`.

mod args;
mod client;
mod commands;
mod error;
mod follow;
mod logging;
mod output;
#[cfg(test)]
mod released;
mod state_folder;

use std::process::ExitCode;

use clap::Parser;

/// Deploys what a commit changed, and rolls back by itself.
#[derive(Parser)]
#[command(name = "belay", version = version(), max_term_width = 110, after_help = "New here? Try `belay demo`.")]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

/// Returns the version. The FIPS mark comes from the TLS library itself, so a build without the module never shows it.
fn version() -> &'static str {
    if crate::ui::api::tls::is_fips() {
        concat!(env!("CARGO_PKG_VERSION"), " (FIPS TLS)")
    } else {
        env!("CARGO_PKG_VERSION")
    }
}

pub fn main() -> ExitCode {
    match Arguments::parse().command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error.print();
            error.exit_code()
        }
    }
}
