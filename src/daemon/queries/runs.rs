//! The answers to `belay runs` and `belay show`: runs in brief and in full.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::graph::{graph, stage_status};
use super::steps::step_views;
use super::{ApprovalView, DEFAULT_LIMIT, GraphNode, StepView, plan_digest};
use crate::base::snapshot::RefName;
use crate::base::time::Time;
use crate::daemon::store::{RunSummary, RunTables, StoreError};
use crate::engine::{
    Job, JobId, Outcome, Phase, ReleaseId, Role, Run, RunId, RunStatus, StageStatus, Trigger, WorkspaceId,
    reason_for_rollback,
};
use crate::model::catalog::TargetId;
use crate::model::plan::InputValues;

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
    pub inputs: InputValues,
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
    /// Its note, without the words that say which release it has gone back to. For the dashboard only.
    #[serde(skip)]
    pub reason_for_rollback: Option<String>,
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

/// Lists runs, newest first.
pub(super) fn list_runs(runs: RunTables, query: &RunsQuery) -> Result<Vec<RunView>, StoreError> {
    let before = query.before.unwrap_or(RunId::MAX);
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
    let mut views = Vec::new();
    for summary in runs.list(query.pipeline.as_deref(), before, limit)? {
        let targets = runs.targets_of(summary.id)?;
        views.push(RunView::new(summary, targets));
    }
    Ok(views)
}

impl RunView {
    fn new(summary: RunSummary, targets: Vec<TargetId>) -> Self {
        let RunSummary { id, status, origin, progress } = summary;
        Self {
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
}

impl RunDetail {
    pub(super) fn new(run: &Run, approvals: Vec<ApprovalView>) -> Self {
        let summary =
            RunSummary { id: run.id, status: run.status(), origin: run.origin.clone(), progress: run.progress.clone() };
        let targets = run.jobs.iter().filter_map(|job| job.work.target.clone()).collect();
        Self {
            run: RunView::new(summary, targets),
            jobs: run.jobs_with_ids().map(|(id, job)| JobView::new(id, job)).collect(),
            graph: graph(run),
            plan: plan_digest(run),
            approvals,
            freeze_override: run.progress.freeze_override.clone(),
        }
    }
}

impl JobView {
    fn new(id: JobId, job: &Job) -> Self {
        let label = match &job.work.target {
            Some(target) => target.to_string(),
            None => job.work.spec.stages[0].name.clone(),
        };
        let release = job.release.as_ref();
        Self {
            target: job.work.target.clone(),
            label,
            status: JobStatus::of(job),
            note: job.note.clone(),
            waiting_for: job.waiting.as_ref().map(ToString::to_string),
            warnings: job.warnings.clone(),
            promoted_from: job.work.promotion.as_ref().map(|promotion| promotion.from.clone()),
            release: release.map(|release| release.id),
            version: release.and_then(|release| release.version()).map(str::to_owned),
            replaces: release.and_then(|release| release.replaces.clone()),
            restores: job.undo.as_ref().map(|undo| undo.to.describe()),
            reason_for_rollback: reason_for_rollback(job).map(str::to_owned),
            stages: (0..job.stages.len()).map(|position| StageView::new(id, job, position)).collect(),
        }
    }
}

impl JobStatus {
    pub(super) fn of(job: &Job) -> Self {
        if job.waiting.is_some() {
            return Self::Waiting;
        }
        match job.phase() {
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

impl StageView {
    fn new(id: JobId, job: &Job, position: usize) -> Self {
        let stage = job.stage_definition(position);
        Self {
            id: stage.id.clone(),
            name: stage.name.clone(),
            role: job.stages[position].role,
            status: stage_status(job, position),
            steps: step_views(WorkspaceId { job: id, stage: position }, job),
        }
    }
}
