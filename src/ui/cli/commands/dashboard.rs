//! `belay dashboard`: prints a one-time login link.

use crate::ui::cli::args::ConnectionArgs;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::say;

#[derive(clap::Args)]
pub struct Dashboard {
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl Dashboard {
    pub fn run(self) -> CommandResult {
        let link = self.connection.open()?.login_link()?;
        Ok(say!("{link}")?)
    }
}
