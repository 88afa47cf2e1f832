//! `belay rollback`: restores an earlier release.

use crate::daemon::writer::{Action, RollbackRequest};
use crate::engine::ReleaseId;
use crate::ui::cli::args::{TargetArgs, WaitArgs};
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
#[command(mut_arg("environment", |argument| argument.required(true).help("The environment's id")))]
pub struct Rollback {
    #[command(flatten)]
    targets: TargetArgs,
    /// The release to restore, from `belay history` [default: the one before]
    #[arg(long, value_name = "RELEASE")]
    to: Option<ReleaseId>,
    #[command(flatten)]
    wait: WaitArgs,
}

impl Rollback {
    pub fn run(self) -> CommandResult {
        let request = RollbackRequest { targets: self.targets.into(), to: self.to };
        self.wait.send(&Action::Rollback(request))
    }
}
