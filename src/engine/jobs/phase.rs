//! The states of a job, and the ways from one to another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a job stands. `Job::change_to` is the only way to another phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It holds no lock, and can still be superseded.
    Pending,
    /// It holds its target's lock, and deploys.
    Active,
    /// It holds the lock, and rolls back or cleans up after a failure.
    Undoing,
    Ended(Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Succeeded,
    /// No step had to run.
    Skipped,
    Failed,
    RolledBack,
    NeedsAttention,
    Cancelled,
    Superseded,
    /// Something before it did not succeed, or its target was paused.
    Blocked,
}

impl Phase {
    /// Lists the legal transitions.
    pub(super) fn may_become(self, next: Self) -> bool {
        match (self, next) {
            // It takes its lock.
            (Self::Pending, Self::Active) => true,
            // It is superseded, blocked or refused before it needs the lock, or has nothing that needs it.
            (Self::Pending, Self::Ended(_)) => true,
            // It has succeeded, and goes on to prune.
            (Self::Active, Self::Active) => true,
            // It turns back. After a rollback, it may yet run the stages that ask to follow a failure.
            (Self::Active | Self::Undoing, Self::Undoing) => true,
            (Self::Active | Self::Undoing, Self::Ended(_)) => true,
            // `pipeline-rollback` undoes a deployment that had finished.
            (Self::Ended(_), Self::Undoing) => true,

            (_, Self::Pending)
            | (Self::Pending, Self::Undoing)
            | (Self::Undoing, Self::Active)
            | (Self::Ended(_), Self::Active | Self::Ended(_)) => false,
        }
    }
}

impl Outcome {
    /// Tells whether what comes after the job may go ahead.
    pub fn passed(self) -> bool {
        matches!(self, Self::Succeeded | Self::Skipped)
    }

    /// Tells whether something went wrong, rather than the work being no longer wanted.
    pub(crate) fn is_fault(self) -> bool {
        matches!(self, Self::Failed | Self::RolledBack | Self::NeedsAttention)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ended_job_comes_back_only_to_be_undone() {
        let ended = Phase::Ended(Outcome::Succeeded);
        assert!(ended.may_become(Phase::Undoing));
        for next in [Phase::Pending, Phase::Active, Phase::Ended(Outcome::Failed)] {
            assert!(!ended.may_become(next), "{next:?}");
        }
    }

    #[test]
    fn a_job_undoes_nothing_before_it_has_its_lock() {
        assert!(!Phase::Pending.may_become(Phase::Undoing));
    }
}
