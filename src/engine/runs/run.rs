//! A run: one firing of a pipeline, as a graph of stages grouped into jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::engine::ledger::hold::Culprit;
use crate::engine::scheduler::tickets::Ticket;
use crate::engine::{Approval, Hold, Job, JobId, Origin, Outcome, Proof, ReleaseId};
use crate::model::catalog::TargetId;
use crate::model::plan::{Fingerprint, InputValues, StageConstraints};

pub type RunId = u64;

/// One firing of a pipeline, or belay's own work on one target.
#[derive(Clone, Debug)]
pub struct Run {
    pub id: RunId,
    pub origin: Arc<Origin>,
    /// Each node comes after the nodes that it waits for.
    pub nodes: Vec<Node>,
    pub jobs: Vec<Job>,
    pub progress: RunProgress,
}

/// A run that has no id yet.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub origin: Origin,
    pub nodes: Vec<Node>,
    pub jobs: Vec<Job>,
}

/// A point in a run's graph. `after` lists the nodes that it waits for.
#[derive(Clone, Debug)]
pub struct Node {
    pub after: Vec<usize>,
    pub kind: NodeKind,
    pub constraints: StageConstraints,
}

#[derive(Clone, Debug)]
pub enum NodeKind {
    /// The stage at `index` of the job at `job`.
    Stage { job: usize, index: usize },
    /// A point where several stages meet.
    Join,
    /// A stage that an earlier run carried out at the same fingerprint.
    Proved { target: TargetId, proof: Proof },
    /// A promotion that the same firing gave to an earlier run.
    Awaited { target: TargetId, fingerprint: Fingerprint },
}

/// The part of a run that changes, apart from its jobs.
#[derive(Clone, Debug, Default)]
pub struct RunProgress {
    pub created: Time,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    /// When a person last retried a step, or a step tried again after an outage. The pipeline's timeout counts from
    /// then.
    pub restarted: Option<Time>,
    pub cancelled_by: Option<String>,
    /// Releases that were rolled back, by hand or by a `pipeline-rollback`, while this run was under way. What comes
    /// after them in its graph is blocked.
    pub revoked: BTreeSet<ReleaseId>,
    /// The approvals that its jobs have opened, by key.
    pub approvals: BTreeMap<String, Approval>,
    /// The reason that an admin gave for deploying during a freeze.
    pub freeze_override: Option<String>,
    pub tickets: Vec<Ticket>,
    /// What people have given for the inputs that steps asked for.
    pub answers: InputValues,
    /// The inputs that steps asked for, and that are left at their defaults.
    pub defaulted: BTreeSet<String>,
    /// Why all its work is to stop.
    pub stop_reason: Option<String>,
    /// The job whose failure has stopped it.
    pub stopped_by: Option<usize>,
    /// Whether any of its `on-failure` rules may ask for a `pipeline-rollback`, which undoes all that it has deployed.
    pub may_unwind: bool,
    /// Whether a rule has asked for that.
    pub is_unwinding: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RunStatus {
    Queued,
    Running,
    Waiting,
    Succeeded,
    Failed,
    RolledBack,
    NeedsAttention,
    Cancelled,
    Superseded,
}

impl RunStatus {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Waiting)
    }
}

impl Run {
    pub fn jobs_with_ids(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.jobs.iter().enumerate().map(|(index, job)| (JobId { run: self.id, index }, job))
    }

    pub fn status(&self) -> RunStatus {
        if self.progress.ended.is_some() {
            return self.final_status();
        }
        let is_idle = |job: &Job| job.waiting.is_none() && !job.has_open_attempt();
        if self.progress.started.is_none() && self.jobs.iter().all(is_idle) {
            RunStatus::Queued
        } else if self.jobs.iter().any(|job| job.outcome().is_none() && job.is_working()) {
            RunStatus::Running
        } else {
            RunStatus::Waiting
        }
    }

    /// The worst thing that happened to any job decides the status of a run that has ended.
    fn final_status(&self) -> RunStatus {
        let any = |outcome| self.jobs.iter().any(|job| job.outcome() == Some(outcome));
        if any(Outcome::NeedsAttention) {
            RunStatus::NeedsAttention
        } else if self.progress.cancelled_by.is_some() && any(Outcome::Cancelled) {
            RunStatus::Cancelled
        } else if any(Outcome::Failed) {
            RunStatus::Failed
        } else if any(Outcome::RolledBack) {
            RunStatus::RolledBack
        } else if any(Outcome::Cancelled) || any(Outcome::Blocked) {
            RunStatus::Cancelled
        } else if any(Outcome::Superseded) {
            RunStatus::Superseded
        } else {
            RunStatus::Succeeded
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.jobs.iter().all(|job| job.outcome().is_some() && !self.has_yet_to_unwind(job))
    }

    /// Tells whether a `pipeline-rollback` is under way, and has yet to undo what the job deployed.
    pub(crate) fn has_yet_to_unwind(&self, job: &Job) -> bool {
        self.progress.is_unwinding && job.can_be_unwound()
    }

    /// Returns the hold for work that is stopped or undone because another job has failed.
    pub(crate) fn hold_for_stopped_work(&self) -> Hold {
        let work = self.progress.stopped_by.map(|index| &self.jobs[index].work);
        let culprit =
            work.and_then(|work| Some(Culprit { target: work.target.clone()?, fingerprint: work.fingerprint }));
        Hold::StoppedWithRun(self.origin.gates, culprit.map(Box::new))
    }

    /// Visits what `node` waits for, directly or not, and goes no further back where `visit` returns false.
    ///
    /// It passes over the nodes in `seen`, and adds those that it visits.
    pub(crate) fn visit_ancestors(
        &self,
        node: usize,
        seen: &mut BTreeSet<usize>,
        mut visit: impl FnMut(usize) -> bool,
    ) {
        let mut pending = self.nodes[node].after.clone();
        while let Some(node) = pending.pop() {
            if seen.insert(node) && visit(node) {
                pending.extend(&self.nodes[node].after);
            }
        }
    }

    /// Lists everything that `node` comes after, in the order of the graph.
    pub(crate) fn nodes_before(&self, node: usize) -> impl Iterator<Item = &NodeKind> {
        let mut seen = BTreeSet::new();
        self.visit_ancestors(node, &mut seen, |_| true);
        seen.into_iter().map(|node| &self.nodes[node].kind)
    }

    /// Lists the job of each stage that `job` comes after. A job with several such stages is listed for each.
    pub(crate) fn jobs_before(&self, job: &Job) -> impl Iterator<Item = &Job> {
        self.nodes_before(job.work.nodes[0]).filter_map(|kind| match kind {
            NodeKind::Stage { job, .. } => Some(&self.jobs[*job]),
            _ => None,
        })
    }

    /// Lists the nodes that are in a pool or have a barrier.
    pub(crate) fn constrained_stages(&self) -> impl Iterator<Item = ConstrainedStage<'_>> {
        self.nodes.iter().filter_map(|node| match node.kind {
            NodeKind::Stage { job, index } if !node.constraints.is_empty() => {
                Some(ConstrainedStage { constraints: &node.constraints, job, stage: index })
            }
            _ => None,
        })
    }
}

/// A stage that depends on stages beside it.
pub struct ConstrainedStage<'a> {
    pub constraints: &'a StageConstraints,
    pub job: usize,
    pub stage: usize,
}
