//! The answer to `belay why`: why a target did or did not deploy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::changes::{ChangeFinder, TargetAtCommit};
use super::revisions::Revisions;
use super::survey::AssessedJob;
use super::{DaemonState, JobStatus, TargetCondition, TargetSelector, TargetView};
use crate::base::diagnostic::Hint;
use crate::base::snapshot::RefName;
use crate::daemon::store::{RunTables, StoreError};
use crate::engine::trigger::{Context, Leniency, Promoter, TargetStatus, required_inputs, run_command};
use crate::engine::{Ledger, RunId, Trigger};
use crate::model::catalog::TargetId;
use crate::model::entities::Kind;
use crate::model::plan::{Change, Revision};
use crate::model::statement::Statement;
use crate::system::rejection::{Rejection, RejectionCode};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    #[serde(flatten)]
    pub target: TargetView,
    /// What belay has no proof of about the live release, and what ends that.
    #[serde(default)]
    pub unverified: Option<String>,
    pub pipelines: Vec<PipelineReason>,
    pub last_run: Option<LastRun>,
}

impl Why {
    /// Returns `unverified`, unless the detail of the target's state says just that.
    pub fn unverified_unless_repeated(&self) -> Option<&str> {
        if self.unverified == self.target.detail { None } else { self.unverified.as_deref() }
    }
}

/// How a target stands at the tip of one ref, in one pipeline.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PipelineReason {
    pub pipeline: String,
    #[serde(rename = "ref")]
    pub git_ref: RefName,
    pub on_push: bool,
    pub explanation: String,
    /// Whether the explanation gives the detail of the target's state. For the dashboard only.
    #[serde(skip)]
    pub repeats_detail: bool,
    #[schemars(with = "Option<String>")]
    pub hint: Option<Hint>,
    /// What is in Git and has not been carried out.
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LastRun {
    pub id: RunId,
    pub pipeline: String,
    pub trigger: Trigger,
    pub commit: String,
    pub status: JobStatus,
    pub note: Option<String>,
    /// Against the release that was live before it; `None` if there was none.
    pub changes: Option<Vec<Change>>,
}

/// Explains each of the wanted targets. It hides nothing, so callers are answered through `Visible::why`, which applies
/// their token's limits.
pub fn why(daemon: &DaemonState, wanted: &TargetSelector) -> Result<Vec<Why>, Rejection> {
    let survey = daemon.survey();
    let planned: Vec<TargetId> =
        survey.planned_targets().filter(|target| target.service == wanted.service).cloned().collect();
    let targets = match daemon.find_targets(wanted, &planned) {
        Ok(targets) => targets,
        Err(not_found) if planned.is_empty() => {
            let unused = daemon.revisions().first_tip().and_then(|tip| explain_unused_service(tip, &wanted.service));
            return Err(unused.unwrap_or(not_found));
        }
        Err(not_found) => return Err(not_found),
    };

    let explainer = PipelineExplainer {
        ledger: &daemon.state.ledger,
        revisions: daemon.revisions(),
        changes: daemon.changes(),
        context: daemon.context(),
    };
    let mut answers = Vec::new();
    for target in &targets {
        let view = survey.view(target);
        let mut pipelines = Vec::new();
        for planned in survey.planned_jobs(target) {
            pipelines.push(explainer.reason(&view, planned)?);
        }
        let last_run = last_run(target, daemon.store.runs(), daemon.changes())?;
        let unverified = survey.explain_adoption(target);
        answers.push(Why { target: view, unverified, pipelines, last_run });
    }
    Ok(answers)
}

/// Says what one pipeline has done about a target, or what it waits for.
struct PipelineExplainer<'a> {
    ledger: &'a Ledger,
    revisions: Revisions<'a>,
    changes: ChangeFinder<'a>,
    context: Option<Context<'a>>,
}

impl PipelineExplainer<'_> {
    /// Explains one pipeline's job for a target.
    fn reason(&self, view: &TargetView, planned: AssessedJob) -> Result<PipelineReason, StoreError> {
        let target = &view.target;
        let plan = planned.assessment.plan;
        let promotion = self.explain_promotion(planned);
        let has_pending_changes = promotion.is_none() && *planned.status() != TargetStatus::Done;
        Ok(PipelineReason {
            pipeline: plan.id().to_owned(),
            git_ref: planned.git_ref.clone(),
            on_push: plan.on_push,
            repeats_detail: promotion.is_none() && is_source_of_detail(planned, view),
            explanation: promotion.unwrap_or_else(|| self.explain_status(target, planned)),
            hint: self.hint(target, planned),
            changes: if has_pending_changes { self.pending_changes(target, planned)? } else { Vec::new() },
        })
    }

    /// Says how the promotion to a job's target stands. Returns `None` if the job is no promotion.
    fn explain_promotion(&self, planned: AssessedJob) -> Option<String> {
        Promoter::new(self.context?, planned.assessment.plan, Leniency::NONE).explain(planned.job())
    }

    /// Words a job's status. The engine's own words assume a push trigger, and know nothing of other pipelines'
    /// releases.
    fn explain_status(&self, target: &TargetId, planned: AssessedJob) -> String {
        let plan = planned.assessment.plan;
        match planned.status() {
            TargetStatus::Owed | TargetStatus::Blocked(_) if !plan.on_push => {
                if plan.pipeline.events.rules().next().is_some() {
                    "waits for the pipeline's next schedule, webhook or artifact".to_owned()
                } else {
                    "waits to be run by hand".to_owned()
                }
            }
            TargetStatus::Done if let Some(replaced) = self.explain_replaced(target, planned) => replaced,
            _ => planned.assessment.explain(planned.index).to_string(),
        }
    }

    /// Says so if another pipeline, or another ref, has deployed over what this pipeline deployed.
    fn explain_replaced(&self, target: &TargetId, planned: AssessedJob) -> Option<String> {
        let mark = planned.assessment.marks[planned.index]?;
        let own_release = mark.proof.release?;
        let state = self.ledger.targets.get(target)?;
        let running = state.unconfirmed().or(state.good.as_ref())?;
        if running.id <= own_release || running.fingerprint == mark.fingerprint {
            return None;
        }
        Some(format!(
            "was deployed, but {} from `{}` on {} has replaced it",
            running.describe(),
            running.origin.pipeline,
            running.origin.git_ref
        ))
    }

    /// Says what a person can do next about a job, if anything.
    fn hint(&self, target: &TargetId, planned: AssessedJob) -> Option<Hint> {
        let plan = planned.assessment.plan;
        match planned.status() {
            TargetStatus::Owed if !plan.on_push => {
                Some(format!("run `{}`", run_command(self.ledger, plan, planned.job(), target)).into())
            }
            TargetStatus::Blocked(_) if !plan.on_push => {
                Some(format!("run `belay run {}{}`", plan.id(), required_inputs(self.ledger, &plan.jobs)).into())
            }
            _ => planned.assessment.next_move(planned.index, self.revisions.is_first_branch(planned.git_ref)),
        }
    }

    /// Lists what is in Git for a job, and is not live.
    fn pending_changes(&self, target: &TargetId, planned: AssessedJob) -> Result<Vec<Change>, StoreError> {
        let AssessedJob { git_ref, assessment, index } = planned;
        let at_tip =
            TargetAtCommit { target, pipeline: assessment.plan.id(), git_ref, commit: &assessment.plan.commit };
        if let Some(live) = self.ledger.good(target)
            && let Some(contents) = assessment.expected_contents(index, git_ref)
        {
            return self.changes.since_release(live, at_tip, &contents);
        }
        let Some(mark) = assessment.marks[index] else { return Ok(Vec::new()) };
        self.changes.in_git(TargetAtCommit { commit: &mark.commit, ..at_tip }, at_tip)
    }
}

/// Tells whether a job's status is what the detail of its target's state is about.
fn is_source_of_detail(planned: AssessedJob, view: &TargetView) -> bool {
    match planned.status() {
        TargetStatus::InRun(run) => {
            let is_under_way = matches!(
                view.state,
                TargetCondition::Deploying | TargetCondition::Queued | TargetCondition::RollingBack
            );
            is_under_way && view.active_run == Some(*run)
        }
        // A pipeline without a push trigger is explained by what it waits for.
        TargetStatus::Blocked(_) if !planned.assessment.plan.on_push => false,
        _ => planned.assessment.reason(planned.index).is_some_and(|reason| view.detail.as_deref() == Some(&*reason)),
    }
}

fn last_run(target: &TargetId, runs: RunTables, changes: ChangeFinder) -> Result<Option<LastRun>, StoreError> {
    let Some((id, job)) = runs.last_job(target)? else { return Ok(None) };
    let Some(run) = runs.summary(id)? else { return Ok(None) };
    Ok(Some(LastRun {
        id,
        pipeline: run.origin.pipeline.clone(),
        trigger: run.origin.trigger,
        commit: run.origin.commit.id.clone(),
        status: JobStatus::of(&job),
        note: job.note.clone(),
        changes: changes.of_job(&job, &run.origin)?,
    }))
}

/// Explains a service that has no targets. Returns `None` if Git has no service with that id.
fn explain_unused_service(tip: &Revision, service: &str) -> Option<Rejection> {
    let (key, slot) = tip.catalog.find(Kind::Service, service)?;
    if key.id != service {
        return None;
    }
    let broken_pipeline = tip.plans.values().find_map(|plan| plan.as_ref().err());
    if let Some(problem) = slot.entity.as_ref().err().or(broken_pipeline) {
        let message =
            Statement::quoting(problem).preceded_by(format!("`{service}` has no targets, and a file is broken: "));
        return Some(RejectionCode::NotFound.because(message, "fix it and commit"));
    }
    let hint = format!("add `service: {service}` to a pipeline");
    Some(RejectionCode::NotFound.because(format!("no pipeline deploys `{service}`"), hint))
}
