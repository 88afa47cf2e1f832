//! Ends a first deployment that has failed. It has no release to go back to, but may have taken over running objects.

use crate::engine::jobs::stages::JobContext;
use crate::engine::{Hold, Outcome, Release, ReleaseStatus};

const NOTHING_TO_RESTORE: &str = "this was its first deployment, so there is nothing to restore";

impl JobContext<'_> {
    /// If it has applied anything, it first deletes any trial copy, and puts back what it took over.
    pub fn end_first_deployment(&mut self, outcome: Outcome, message: String, hold: Option<Hold>) {
        if self.job.has_run(|step| step.deploys().is_anything()) {
            self.start_tidying(outcome, Some(message), hold);
        } else {
            self.end(outcome, Some(format!("{message}; {NOTHING_TO_RESTORE}")), hold);
        }
    }

    /// Notes that the target is as it was before belay came, so that the release is no longer running.
    pub fn note_put_back(&mut self) {
        let Some(release) = self.job.release.clone() else { return };
        let undone = Release {
            status: ReleaseStatus::RolledBack,
            undone: Some(self.now),
            late_health: None,
            ..Release::clone(&release)
        };
        self.job.release = Some(self.ledger.save(undone));
        self.ledger.target_mut(&release.target).unconfirmed_release = None;
    }

    /// Says what tidying up has left of a first deployment.
    pub fn conclude_first_deployment(&mut self) -> String {
        let Some(release) = self.job.release.clone() else { return NOTHING_TO_RESTORE.to_owned() };
        if release.status == ReleaseStatus::RolledBack {
            let put_back = "this was its first deployment, and what it had taken over is as it was";
            let tidying = self.job.stages.last().and_then(|stage| stage.steps.last());
            return match tidying.and_then(|step| step.message.as_ref()) {
                Some(left) => format!("{put_back}, except that {left}"),
                None => put_back.to_owned(),
            };
        }
        // What is running is still the rollout that gave way to it.
        if self.job.has_changed_nothing() && self.job.found_stray.is_some() {
            self.withdraw_release(&release);
        }
        NOTHING_TO_RESTORE.to_owned()
    }
}
