//! The statuses that a job can have, and how its mark and the unfinished runs give it one.

use std::collections::HashMap;

use crate::engine::{Hold, Mark, MarkKey, RunId, State, Trigger, Wait};
use crate::model::catalog::{Problem, TargetId};
use crate::model::plan::Fingerprint;

/// How one job of a plan compares with what has been deployed.
#[derive(Clone, Debug, PartialEq)]
pub enum TargetStatus {
    /// The job has succeeded at this fingerprint.
    Done,
    /// The fingerprint was noted without being deployed. The job runs only if something after it must.
    Recorded,
    /// The job should run.
    Owed,
    /// The given run has yet to finish with the target.
    InRun(RunId),
    /// The given run has tried this fingerprint, and belay does not try it again by itself.
    Held(Hold, RunId),
    /// The job would deploy what has been rolled back by hand, as the text says.
    Barred(String),
    Paused,
    /// belay has yet to see what runs on the target. The text says how that stands.
    Unseen(String),
    /// The job would deploy an input's default over what may be another version, as the text says.
    NeedsVersion(String),
    Broken(Problem),
    /// The job would be owed, but the given job, which comes before it, has not succeeded.
    Blocked(usize),
    /// The job has not succeeded at this fingerprint, and the run that was asked for leaves it out.
    LeftOut,
    /// The target gets only what another environment has proved, and never the tip.
    Promoted,
    /// A schedule skips the job because of this freeze.
    Frozen(Wait),
    /// A stage without a target, which runs whenever the work around it does.
    Gate,
    /// The run is of other stages only, and does not wait for this job.
    Unchosen,
}

impl TargetStatus {
    /// Returns the status of a target that is deployed from the tip, which gives it the fingerprint `wanted`.
    pub(super) fn of_deployment(wanted: Fingerprint, mark: Option<&Mark>, unfinished: Option<&UnfinishedJob>) -> Self {
        if let Some(job) = unfinished
            && job.fingerprint == wanted
        {
            return Self::InRun(job.run);
        }
        let Some(mark) = mark.filter(|mark| mark.fingerprint == wanted) else { return Self::Owed };
        if let Some(job) = unfinished {
            // The tip has gone back to what the mark has, while a job with another fingerprint is under way. Such a
            // revert must not wait for the rollout that it reverts. A mark that is newer than that job shows that the
            // revert has been tried already.
            if job.may_give_way && mark.age < job.run {
                return Self::Owed;
            }
            // Other work has begun. Once that has left its own mark, this fingerprint is owed again.
            return Self::InRun(job.run);
        }
        match (mark.run, &mark.hold) {
            (None, _) => Self::Recorded,
            (Some(run), Some(hold)) => Self::Held(hold.clone(), run),
            (Some(_), None) => Self::Done,
        }
    }

    /// Returns the status of a target that is deployed by promotion. It is never owed here, as `promotion` decides
    /// that.
    pub(super) fn of_promotion(mark: Option<&Mark>, unfinished: Option<&UnfinishedJob>) -> Self {
        if let Some(job) = unfinished {
            return Self::InRun(job.run);
        }
        match mark {
            Some(Mark { hold: Some(hold), run: Some(run), .. }) => Self::Held(hold.clone(), *run),
            _ => Self::Promoted,
        }
    }

    /// Returns what this status becomes in a run that was not asked to include the job.
    pub(in crate::engine::trigger) fn left_out(self) -> Self {
        match self {
            Self::Owed | Self::Recorded => Self::LeftOut,
            status => status,
        }
    }
}

/// A job that has yet to finish with its target.
pub(super) struct UnfinishedJob {
    run: RunId,
    fingerprint: Fingerprint,
    /// Whether the job is a push's rollout, which newer work may replace.
    may_give_way: bool,
}

/// For each target, the last unfinished job of one pipeline and ref. That job decides how the target ends up.
pub(super) struct UnfinishedJobs<'a>(HashMap<&'a TargetId, UnfinishedJob>);

impl<'a> UnfinishedJobs<'a> {
    /// `pipeline_key` names the pipeline and the ref, and no target.
    pub fn of_pipeline(state: &'a State, pipeline_key: &MarkKey) -> Self {
        let mut by_target = HashMap::new();
        for run in state.runs_of(&pipeline_key.pipeline, &pipeline_key.git_ref) {
            if run.origin.trigger.is_maintenance() {
                continue;
            }
            for job in run.jobs.iter().filter(|job| job.outcome().is_none()) {
                let Some(target) = &job.work.target else { continue };
                let may_give_way = run.origin.trigger == Trigger::Push && job.may_give_way();
                // Runs come oldest first, so a later one overwrites an earlier one.
                by_target
                    .insert(target, UnfinishedJob { run: run.id, fingerprint: job.work.fingerprint, may_give_way });
            }
        }
        Self(by_target)
    }

    pub fn get(&self, target: &TargetId) -> Option<&UnfinishedJob> {
        self.0.get(target)
    }
}
