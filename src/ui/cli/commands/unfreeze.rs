//! `belay unfreeze`: lifts a manual freeze.

use crate::daemon::writer::{Action, UnfreezeRequest};
use crate::ui::cli::args::{FreezeScopeArgs, RequestArgs};
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
pub struct Unfreeze {
    #[command(flatten)]
    scope: FreezeScopeArgs,
    #[command(flatten)]
    request: RequestArgs,
}

impl Unfreeze {
    pub fn run(self) -> CommandResult {
        self.request.send(&Action::Unfreeze(UnfreezeRequest { scope: self.scope.into() }))
    }
}
