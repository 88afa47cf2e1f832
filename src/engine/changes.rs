//! What the caller has to store, and may want to tell people, after a decision.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::engine::{JobId, MarkKey, Release, ReleaseId, Run, RunId, StageStatus, StepRef};
use crate::model::analysis::Verdict;
use crate::model::catalog::TargetId;

/// What has changed since the state was last stored.
#[derive(Debug, Default)]
pub struct Changes {
    pub new_runs: BTreeSet<RunId>,
    /// Runs whose progress has changed.
    pub runs: BTreeSet<RunId>,
    pub jobs: BTreeSet<JobId>,
    /// The records of those jobs that have changed, in the stages whose records are stored apart.
    pub records: Vec<(JobId, StepRef)>,
    /// Runs that have left the state, as they ended.
    pub ended: BTreeMap<RunId, Run>,
    pub targets: BTreeSet<TargetId>,
    pub marks: BTreeSet<MarkKey>,
    /// Whether the list of manual freezes has changed.
    pub manual_freezes: bool,
    /// Whether the list of renames that wait has changed.
    pub successions: bool,
    /// Targets whose releases have passed to another, each with that other.
    pub renamed: Vec<(TargetId, TargetId)>,
    /// Releases that have just succeeded.
    pub sealed: BTreeSet<ReleaseId>,
    /// Jobs that have begun to wait for something new.
    pub waits: BTreeSet<JobId>,
    /// The latest form of each release that has been made or changed.
    pub releases: BTreeMap<ReleaseId, Arc<Release>>,
    /// The verdicts that `verify` steps have just given.
    pub verdicts: Vec<Verdict>,
    pub job_events: Vec<(JobId, JobEvent)>,
}

/// A moment in a job that someone may want to hear of. Stages are named by their positions.
#[derive(Debug)]
pub enum JobEvent {
    StageStarted(usize),
    StageEnded(usize, StageStatus),
    StepFailed(StepRef),
    Ended,
    /// Nothing is known of one of its attempts.
    Silent,
    /// It has been waiting for a while for something that is out of reach.
    LongOutage,
    Mail(Mail),
}

/// The message of an `email` step.
#[derive(Clone, Debug)]
pub struct Mail {
    pub to: Vec<String>,
    pub cc: Vec<String>,
    pub subject: String,
    pub body: String,
}
