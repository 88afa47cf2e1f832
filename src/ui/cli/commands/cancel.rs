//! `belay cancel`: stops a run.

use crate::daemon::writer::{Action, CancelRequest};
use crate::engine::RunId;
use crate::ui::cli::args::RequestArgs;
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
pub struct Cancel {
    /// The run's id
    run: RunId,
    /// Stop a rollback under way too, which leaves its target needing attention
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    request: RequestArgs,
}

impl Cancel {
    pub fn run(self) -> CommandResult {
        self.request.send(&Action::Cancel(self.run, CancelRequest { force: self.force }))
    }
}
