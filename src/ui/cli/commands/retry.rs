//! `belay retry`: starts a new run for what an earlier run did not finish.

use crate::daemon::writer::{Action, RetryRequest};
use crate::engine::RunId;
use crate::ui::cli::args::{FreezeOverrideArgs, WaitArgs};
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
pub struct Retry {
    /// The run's id
    run: RunId,
    #[command(flatten)]
    freeze: FreezeOverrideArgs,
    #[command(flatten)]
    wait: WaitArgs,
}

impl Retry {
    pub fn run(self) -> CommandResult {
        let request = RetryRequest { override_freeze: self.freeze.override_freeze };
        self.wait.send(&Action::Retry(self.run, request))
    }
}
