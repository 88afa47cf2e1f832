//! `belay input`: gives a waiting run its inputs.

use crate::daemon::writer::{Action, InputRequest};
use crate::engine::RunId;
use crate::ui::cli::args::{RequestArgs, parsers};
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
pub struct Input {
    /// The run's id
    run: RunId,
    /// The values; inputs that are left out keep their defaults
    #[arg(value_name = "NAME=VALUE", value_parser = parsers::name_and_value)]
    inputs: Vec<(String, String)>,
    #[command(flatten)]
    request: RequestArgs,
}

impl Input {
    pub fn run(self) -> CommandResult {
        let inputs = self.inputs.into_iter().map(|(name, value)| (name, value.into())).collect();
        self.request.send(&Action::Input(self.run, InputRequest { inputs }))
    }
}
