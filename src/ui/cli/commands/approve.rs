//! `belay approve`: votes for a run that waits for approval.

use crate::daemon::writer::Action;
use crate::ui::cli::args::{FreezeOverrideArgs, VoteArgs};
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    vote: VoteArgs,
    #[command(flatten)]
    freeze: FreezeOverrideArgs,
}

impl Approve {
    pub fn run(self) -> CommandResult {
        self.vote.cast(Action::Approve, self.freeze.override_freeze)
    }
}
