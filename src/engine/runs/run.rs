//! A run: one firing of a pipeline, as a graph of stages grouped into jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::expr::Value;
use crate::base::snapshot::{Commit, RefName};
use crate::base::time::Time;
use crate::engine::jobs::stages::JobContext;
use crate::engine::scheduler::queues::Ticket;
use crate::engine::{Approval, Proof};
use crate::engine::{Command, Job, JobId, Ledger, MarkKey, Outcome, Phase, ReleaseId};
use crate::model::catalog::TargetId;
use crate::model::plan::{Facts, Fingerprint, Ties, Values};
use schemars::JsonSchema;

pub type RunId = u64;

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

/// What started a run, and from what.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub pipeline: String,
    pub trigger: Trigger,
    /// Who asked for it; empty for a push.
    pub actor: String,
    pub git_ref: RefName,
    pub commit: Arc<Commit>,
    pub inputs: Values,
    /// What the steps read of the webhook, artifact or schedule that fired.
    pub event: Value,
    /// For a retry, the run that was first tried. Its work is as old as that run's.
    pub retry_of: Option<RunId>,
    /// For a retry, those who asked for the earlier tries.
    pub earlier_actors: Vec<String>,
    /// Whether artifact versions that came from inputs stay as they are. A promotion brings its own.
    pub keeps_versions: bool,
    /// For a pipeline without targets, what is compared from push to push.
    pub fingerprint: Option<Fingerprint>,
    pub gates: Fingerprint,
    /// The only stages to run; empty for all.
    pub stages: Vec<String>,
    /// Whether those are what a push runs.
    pub keeps_stages: bool,
    pub created: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    Push,
    Manual,
    Schedule,
    Webhook,
    Artifact,
    Promote,
    Retry,
    Rollback,
    Heal,
    Remove,
    Adopt,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub after: Vec<usize>,
    pub kind: NodeKind,
    #[serde(default, skip_serializing_if = "Ties::is_empty")]
    pub ties: Ties,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeKind {
    Stage {
        job: usize,
        index: usize,
    },
    /// A point where several stages meet.
    Join,
    /// A stage that an earlier run carried out at the same fingerprint.
    Proved {
        target: TargetId,
        proof: Proof,
    },
    /// A promotion that the same firing gave to an earlier run.
    Awaited {
        target: TargetId,
        fingerprint: Fingerprint,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunProgress {
    pub created: Time,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    /// When someone last retried a step, which starts its time anew.
    pub restarted: Option<Time>,
    pub cancelled_by: Option<String>,
    /// Releases that were rolled back by hand while this run was under way.
    pub revoked: BTreeSet<ReleaseId>,
    pub approvals: BTreeMap<String, Approval>,
    /// The reason that an admin gave for deploying during a freeze.
    pub freeze_override: Option<String>,
    pub tickets: Vec<Ticket>,
    /// What people have given for the inputs that steps asked for, and those that are left at their defaults.
    pub answers: Values,
    pub defaulted: BTreeSet<String>,
    /// Why all its work is to stop.
    pub halt: Option<String>,
    pub halted_by: Option<usize>,
    /// Whether a rule of it may, and does, roll back all that it has deployed.
    pub may_unwind: bool,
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

impl Trigger {
    /// Tells whether its runs are belay's own work on one target, and no firing of a pipeline.
    pub fn is_upkeep(self) -> bool {
        matches!(self, Self::Rollback | Self::Heal | Self::Remove)
    }

    /// Tells whether a person has asked for this very deployment, which a bar does not stand in the way of.
    pub fn is_by_hand(self) -> bool {
        matches!(self, Self::Manual | Self::Retry | Self::Promote)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Push => "push",
            Self::Manual => "manual",
            Self::Schedule => "schedule",
            Self::Webhook => "webhook",
            Self::Artifact => "artifact",
            Self::Promote => "promote",
            Self::Retry => "retry",
            Self::Rollback => "rollback",
            Self::Heal => "heal",
            Self::Remove => "remove",
            Self::Adopt => "adopt",
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Origin {
    /// Lists everyone who has asked for this work, from its first try to this one.
    pub fn actors(&self) -> impl Iterator<Item = &String> {
        self.earlier_actors.iter().chain([&self.actor])
    }

    pub fn mark_key(&self, target: Option<&TargetId>) -> MarkKey {
        MarkKey { pipeline: self.pipeline.clone(), git_ref: self.git_ref.clone(), target: target.cloned() }
    }

    pub fn facts<'a>(&'a self, run: RunId, inputs: &'a Values) -> Facts<'a> {
        Facts {
            run,
            // An adopted release stands for a push, and must run again as one.
            trigger: if self.trigger == Trigger::Adopt { Trigger::Push } else { self.trigger }.name(),
            event: &self.event,
            created: self.created,
            actor: &self.actor,
            git_ref: &self.git_ref,
            commit: &self.commit,
            inputs,
        }
    }
}

impl Run {
    pub fn jobs_with_ids(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.jobs.iter().enumerate().map(|(index, job)| (JobId { run: self.id, index }, job))
    }

    /// The worst thing that happened to any job decides the status of a run that has ended.
    pub fn status(&self) -> RunStatus {
        let any = |outcome| self.jobs.iter().any(|job| job.phase == Phase::Ended(outcome));
        match &self.progress {
            RunProgress { ended: None, started: None, .. }
                if self.jobs.iter().all(|job| job.waiting.is_none() && !job.is_running()) =>
            {
                RunStatus::Queued
            }
            RunProgress { ended: None, .. } if self.jobs.iter().any(|job| job.is_working()) => RunStatus::Running,
            RunProgress { ended: None, .. } => RunStatus::Waiting,
            _ if any(Outcome::NeedsAttention) => RunStatus::NeedsAttention,
            RunProgress { cancelled_by: Some(_), .. } if any(Outcome::Cancelled) => RunStatus::Cancelled,
            _ if any(Outcome::Failed) => RunStatus::Failed,
            _ if any(Outcome::RolledBack) => RunStatus::RolledBack,
            _ if any(Outcome::Cancelled) || any(Outcome::Blocked) => RunStatus::Cancelled,
            _ if any(Outcome::Superseded) => RunStatus::Superseded,
            _ => RunStatus::Succeeded,
        }
    }

    /// Visits what `node` waits for, directly or not, and goes no further back where `visit` is false.
    pub(in crate::engine) fn ancestors(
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

    pub(in crate::engine) fn turn<'a>(
        &'a mut self,
        index: usize,
        now: Time,
        ledger: &'a mut Ledger,
        commands: &'a mut Vec<Command>,
    ) -> JobContext<'a> {
        let id = JobId { run: self.id, index };
        JobContext {
            now,
            id,
            job: &mut self.jobs[index],
            origin: &self.origin,
            run: &mut self.progress,
            ledger,
            commands,
        }
    }
}
