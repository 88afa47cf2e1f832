//! `belay pause`: keeps triggers from deploying a service's targets.

use crate::daemon::writer::{Action, PauseRequest};
use crate::ui::cli::args::{RequestArgs, TargetArgs};
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
pub struct Pause {
    #[command(flatten)]
    targets: TargetArgs,
    /// Shown by `status` and `why`
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    request: RequestArgs,
}

impl Pause {
    pub fn run(self) -> CommandResult {
        self.request.send(&Action::Pause(PauseRequest { targets: self.targets.into(), reason: self.reason }))
    }
}
