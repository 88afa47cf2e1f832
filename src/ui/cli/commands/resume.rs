//! `belay resume`: lets triggers deploy a service's targets again.

use crate::daemon::writer::Action;
use crate::ui::cli::args::{RequestArgs, TargetArgs};
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    targets: TargetArgs,
    #[command(flatten)]
    request: RequestArgs,
}

impl Resume {
    pub fn run(self) -> CommandResult {
        self.request.send(&Action::Resume(self.targets.into()))
    }
}
