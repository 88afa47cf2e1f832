//! `belay freeze` and `belay unfreeze`.

use super::act::Sending;
use crate::base::time::Period;
use crate::daemon::writer::{Action, FreezeRequest, UnfreezeRequest};
use crate::model::catalog::TargetFilter;
use crate::ui::cli::Outcome;

#[derive(clap::Args)]
pub struct Scope {
    /// Only this environment (repeatable) [default: all of them]
    #[arg(long = "env", value_name = "ENV")]
    environments: Vec<String>,
    /// Only this service (repeatable)
    #[arg(long = "service", value_name = "SERVICE")]
    services: Vec<String>,
    #[command(flatten)]
    sending: Sending,
}

#[derive(clap::Args)]
pub struct Freeze {
    /// Shown to whoever is kept waiting
    #[arg(long)]
    reason: Option<String>,
    /// Lift it after this long [default: not until `belay unfreeze`]
    #[arg(long = "for", value_name = "DURATION", value_parser = |text: &str| Period::try_from(text.to_owned()))]
    duration: Option<Period>,
    #[command(flatten)]
    scope: Scope,
}

impl Freeze {
    pub fn run(self) -> Outcome {
        self.scope.sending.send(&Action::Freeze(FreezeRequest {
            scope: self.scope.filter(),
            reason: self.reason,
            duration: self.duration,
        }))
    }
}

impl Scope {
    fn filter(&self) -> TargetFilter {
        TargetFilter {
            services: self.services.clone(),
            environments: self.environments.clone(),
            infrastructures: Vec::new(),
        }
    }

    pub fn unfreeze(self) -> Outcome {
        self.sending.send(&Action::Unfreeze(UnfreezeRequest { scope: self.filter() }))
    }
}
