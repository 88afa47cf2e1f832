//! `belay freeze`: starts a manual freeze.

use crate::base::time::Period;
use crate::daemon::writer::{Action, FreezeRequest};
use crate::ui::cli::args::{FreezeScopeArgs, RequestArgs};
use crate::ui::cli::error::CommandResult;

#[derive(clap::Args)]
pub struct Freeze {
    /// Shown to whoever is kept waiting
    #[arg(long)]
    reason: Option<String>,
    /// Lift it after this long [default: not until `belay unfreeze`]
    #[arg(long = "for", value_name = "DURATION", value_parser = |text: &str| Period::try_from(text.to_owned()))]
    duration: Option<Period>,
    #[command(flatten)]
    scope: FreezeScopeArgs,
    #[command(flatten)]
    request: RequestArgs,
}

impl Freeze {
    pub fn run(self) -> CommandResult {
        let freeze = FreezeRequest { scope: self.scope.into(), reason: self.reason, duration: self.duration };
        self.request.send(&Action::Freeze(freeze))
    }
}
