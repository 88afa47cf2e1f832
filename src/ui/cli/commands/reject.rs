//! `belay reject`: votes against a run that waits for approval.

use crate::daemon::writer::Action;
use crate::ui::cli::args::VoteArgs;
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
pub struct Reject {
    #[command(flatten)]
    vote: VoteArgs,
}

impl Reject {
    pub fn run(self) -> CommandResult {
        self.vote.cast(Action::Reject, None)
    }
}
