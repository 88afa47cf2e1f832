//! Runs, in brief and in full.

use serde::{Deserialize, Serialize};

use super::{ApprovalView, GraphNode, StepView, plan_digest};
use super::{Rejection, World};
use crate::base::snapshot::RefName;
use crate::base::time::Time;
use crate::daemon::store::RunSummary;
use crate::engine::{Job, JobId, Outcome, Phase, ReleaseId, Role, RunId, RunStatus, StageStatus, Trigger, WorkspaceId};
use crate::model::catalog::TargetId;
use crate::model::plan::Values;
use crate::system::access::Principal;
use schemars::JsonSchema;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RunsQuery {
    pub pipeline: Option<String>,
    /// Lists only runs older than this one.
    pub before: Option<RunId>,
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunView {
    pub id: RunId,
    pub pipeline: String,
    pub status: RunStatus,
    pub trigger: Trigger,
    pub commit: String,
    #[serde(rename = "ref")]
    pub git_ref: RefName,
    /// The first line of the commit message.
    pub subject: String,
    pub author: String,
    pub actor: Option<String>,
    pub inputs: Values,
    pub retry_of: Option<RunId>,
    pub targets: Vec<TargetId>,
    pub created_at: Time,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunDetail {
    #[serde(flatten)]
    pub run: RunView,
    pub jobs: Vec<JobView>,
    pub graph: Vec<GraphNode>,
    /// Names what the run deploys, for a vote to be bound to.
    pub plan: String,
    pub approvals: Vec<ApprovalView>,
    pub freeze_override: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobView {
    /// `None` for a stage without a target.
    pub target: Option<TargetId>,
    pub label: String,
    pub status: JobStatus,
    pub note: Option<String>,
    pub waiting_for: Option<String>,
    /// What policies warned of.
    pub warnings: Vec<String>,
    pub promoted_from: Option<String>,
    pub release: Option<ReleaseId>,
    pub version: Option<String>,
    /// The release that was live before its own.
    pub replaces: Option<String>,
    /// The release that it goes, or has gone, back to.
    pub restores: Option<String>,
    pub stages: Vec<StageView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum JobStatus {
    Queued,
    Waiting,
    Running,
    RollingBack,
    #[serde(untagged)]
    Ended(Outcome),
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StageView {
    pub id: String,
    pub name: String,
    pub role: Role,
    pub status: StageStatus,
    pub steps: Vec<StepView>,
}

impl JobStatus {
    pub(super) fn of(job: &Job) -> Self {
        match job.phase {
            _ if job.waiting.is_some() => Self::Waiting,
            Phase::Pending => Self::Queued,
            Phase::Active => Self::Running,
            Phase::Undoing => Self::RollingBack,
            Phase::Ended(outcome) => Self::Ended(outcome),
        }
    }

    pub fn is_over(self) -> bool {
        matches!(self, Self::Ended(_))
    }
}

impl World {
    pub fn runs(&self, query: &RunsQuery) -> Result<Vec<RunView>, Rejection> {
        let runs = self.store.runs(
            query.pipeline.as_deref(),
            query.before.unwrap_or(RunId::MAX),
            query.limit.unwrap_or(100),
        )?;
        runs.into_iter().map(|run| Ok(run_view(self.store.targets_of(run.id)?, run))).collect()
    }

    pub fn run_detail(&self, id: RunId, who: &Principal) -> Result<RunDetail, Rejection> {
        let run = self.run(id)?;
        let targets = run.jobs.iter().filter_map(|job| job.work.target.clone()).collect();
        let summary =
            RunSummary { id, status: run.status(), origin: run.origin.clone(), progress: run.progress.clone() };
        Ok(RunDetail {
            plan: plan_digest(&run),
            graph: super::graph::of(&run),
            approvals: self.approvals(&run, who)?,
            freeze_override: run.progress.freeze_override.clone(),
            run: run_view(targets, summary),
            jobs: run.jobs_with_ids().map(|(id, job)| job_view(id, job)).collect(),
        })
    }
}

fn run_view(targets: Vec<TargetId>, RunSummary { id, status, origin, progress }: RunSummary) -> RunView {
    RunView {
        id,
        pipeline: origin.pipeline.clone(),
        status,
        trigger: origin.trigger,
        commit: origin.commit.id.clone(),
        git_ref: origin.git_ref.clone(),
        subject: origin.commit.subject().to_owned(),
        author: origin.commit.author.clone(),
        actor: Some(origin.actor.clone()).filter(|actor| !actor.is_empty()),
        inputs: origin.inputs.clone(),
        retry_of: origin.retry_of,
        targets,
        created_at: progress.created,
        started_at: progress.started,
        ended_at: progress.ended,
    }
}

fn job_view(id: JobId, job: &Job) -> JobView {
    let stages = job.stages.iter().enumerate().map(|(position, run)| {
        let stage = job.definition(position).0;
        StageView {
            id: stage.id.clone(),
            name: stage.name.clone(),
            role: run.role,
            status: super::graph::stage_status(job, position),
            steps: super::steps::of(WorkspaceId { job: id, stage: position }, job),
        }
    });
    JobView {
        target: job.work.target.clone(),
        label: job.work.target.as_ref().map_or_else(|| job.work.spec.stages[0].name.clone(), TargetId::to_string),
        status: JobStatus::of(job),
        note: job.note.clone(),
        waiting_for: job.waiting.as_ref().map(ToString::to_string),
        warnings: job.warnings.clone(),
        promoted_from: job.work.promotion.as_ref().map(|promotion| promotion.from.clone()),
        release: job.release.as_ref().map(|release| release.id),
        version: job.release.as_ref().and_then(|release| release.version()).map(str::to_owned),
        replaces: job.release.as_ref().and_then(|release| release.replaces.clone()),
        restores: job.undo.as_ref().map(|undo| undo.to.describe()),
        stages: stages.collect(),
    }
}
