//! What an operator's action means to the oracle, once the daemon has accepted it.

use super::oracle::EmergencyStop;
use super::repository::first_name;
use crate::base::time::Time;
use crate::daemon::writer::{Action, FreezeRequest};

pub enum Effect {
    Run { overrides_freezes: bool },
    Approval { overrides_freezes: bool },
    Rejection,
    Rollback,
    Freeze(EmergencyStop),
    Unfreeze,
    None,
}

impl Effect {
    pub fn of(action: &Action, now: Time) -> Self {
        match action {
            Action::Run(request) => Self::Run { overrides_freezes: request.override_freeze.is_some() },
            Action::Promote(request) => Self::Run { overrides_freezes: request.override_freeze.is_some() },
            Action::Retry(_, request) => Self::Run { overrides_freezes: request.override_freeze.is_some() },
            Action::Approve(_, request) => Self::Approval { overrides_freezes: request.override_freeze.is_some() },
            Action::Reject(..) => Self::Rejection,
            Action::Rollback(_) => Self::Rollback,
            Action::Freeze(FreezeRequest { scope, duration, .. }) => Self::Freeze(EmergencyStop {
                service: scope.services.first().map(|name| first_name(name).to_owned()),
                environment: scope.environments.first().map(|name| first_name(name).to_owned()),
                until: duration.map(|duration| now.plus(duration.0)),
            }),
            // The campaign only ever lifts all of them.
            Action::Unfreeze(_) => Self::Unfreeze,
            _ => Self::None,
        }
    }
}
