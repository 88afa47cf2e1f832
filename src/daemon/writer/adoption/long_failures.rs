//! Tells of a target that has long been waiting for a look, as a run tells of a long outage.

use std::collections::HashMap;
use std::time::Duration;

use crate::base::time::Time;
use crate::daemon::notifications::content::{self, Alert, Notification};
use crate::daemon::store::StoreError;
use crate::daemon::writer::transaction::Transaction;
use crate::model::catalog::TargetId;

const LONG_FAILURE: Duration = Duration::from_secs(300);

/// The targets at which every look so far has failed.
#[derive(Default)]
pub(super) struct LongFailures(HashMap<TargetId, Streak>);

struct Streak {
    since: Time,
    is_told: bool,
}

impl LongFailures {
    /// Call this once the ledger has the result of a look at the target.
    pub fn note_look(&mut self, transaction: &mut Transaction, target: &TargetId) -> Result<(), StoreError> {
        let now = transaction.daemon.now;
        let Some(failure) = transaction.daemon.state.ledger.looks.failure(target) else {
            if self.0.remove(target).is_some_and(|streak| streak.is_told) {
                transaction.notify(Notification::recovery(now, [Alert::Target(target.clone())]))?;
            }
            return Ok(());
        };
        let streak = self.0.entry(target.clone()).or_insert(Streak { since: now, is_told: false });
        if streak.is_told || now.since(streak.since) < LONG_FAILURE {
            return Ok(());
        }
        streak.is_told = true;
        let notification = content::of_failed_look(target, &failure.problem, now);
        transaction.notify(notification)
    }
}
