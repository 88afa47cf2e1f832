//! Why a target did or did not deploy.

use serde::{Deserialize, Serialize};

use super::runs::JobStatus;
use super::{Rejection, RejectionCode, TargetView, Targets, World};
use crate::base::snapshot::RefName;
use crate::engine::trigger::{Assessment, Leniency, Promoter, TargetStatus, required_inputs, run_command};
use crate::engine::{RunId, Trigger};
use crate::model::catalog::TargetId;
use crate::model::entities::Kind;
use crate::model::plan::Change;
use schemars::JsonSchema;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    #[serde(flatten)]
    pub target: TargetView,
    pub pipelines: Vec<PipelineReason>,
    pub last_run: Option<LastRun>,
}

/// How a target stands at the tip of one ref, in one pipeline.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PipelineReason {
    pub pipeline: String,
    #[serde(rename = "ref")]
    pub git_ref: RefName,
    pub on_push: bool,
    pub explanation: String,
    pub hint: Option<String>,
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

impl World {
    pub fn why(&self, wanted: &Targets) -> Result<Vec<Why>, Rejection> {
        let survey = self.survey();
        let planned: Vec<TargetId> =
            survey.planned.keys().filter(|target| target.service == wanted.service).copied().cloned().collect();
        let targets = self
            .find_targets(wanted, &planned)
            .map_err(|unknown| self.explain_unused(wanted, planned.is_empty()).unwrap_or(unknown))?;

        let mut answers = Vec::new();
        for target in &targets {
            let mut pipelines = Vec::new();
            for (position, job) in survey.planned.get(target).into_iter().flatten() {
                let (git_ref, assessment) = &survey.assessments[*position];
                pipelines.push(self.pipeline_reason(target, git_ref, assessment, *job)?);
            }
            answers.push(Why { target: self.view(target, &survey), pipelines, last_run: self.last_run(target)? });
        }
        Ok(answers)
    }

    fn pipeline_reason(
        &self,
        target: &TargetId,
        git_ref: &RefName,
        assessment: &Assessment,
        job: usize,
    ) -> Result<PipelineReason, Rejection> {
        let plan = assessment.plan;
        let standing = &assessment.standings[job];
        let promoter = self.context().map(|context| Promoter::new(context, plan, Leniency::default()));
        let promotion = promoter.and_then(|promoter| promoter.explain(&plan.jobs[job]));
        let is_settled = *standing == TargetStatus::Done || promotion.is_some();
        let by_hand = !plan.on_push && matches!(standing, TargetStatus::Owed | TargetStatus::Blocked(_));
        let explanation = match promotion {
            Some(explanation) => explanation,
            None if by_hand && plan.pipeline.events.rules().next().is_some() => {
                "waits for the pipeline's next schedule, webhook or artifact".to_owned()
            }
            None if by_hand => "waits to be run by hand".to_owned(),
            None if *standing == TargetStatus::Done => self.explain_done(target, assessment, job),
            None => assessment.explain(job),
        };
        let hint = match standing {
            TargetStatus::Owed if by_hand => {
                Some(format!("run `{}`", run_command(&self.state.ledger, plan, &plan.jobs[job], target)))
            }
            TargetStatus::Blocked(_) if by_hand => {
                Some(format!("run `belay run {}{}`", plan.id(), required_inputs(&self.state.ledger, &plan.jobs)))
            }
            _ => assessment.next_move(job, self.first_tip().is_some_and(|(first, _)| first == git_ref)),
        };
        Ok(PipelineReason {
            pipeline: plan.id().to_owned(),
            git_ref: git_ref.clone(),
            on_push: plan.on_push,
            explanation,
            hint,
            changes: if is_settled { Vec::new() } else { self.pending_changes(target, git_ref, assessment, job)? },
        })
    }

    /// A pipeline that has nothing left to do may have been overwritten by another, or from another ref.
    fn explain_done(&self, target: &TargetId, assessment: &Assessment, job: usize) -> String {
        let own = assessment.marks[job].and_then(|mark| Some((mark.proof.release?, mark.fingerprint)));
        let state = self.state.ledger.targets.get(target);
        let running = state.and_then(|state| state.unconfirmed().or(state.good.as_ref()));
        match own.zip(running) {
            Some(((own, fingerprint), running)) if running.id > own && running.fingerprint != fingerprint => format!(
                "was deployed, but {} from `{}` on {} has replaced it",
                running.describe(),
                running.origin.pipeline,
                running.origin.git_ref
            ),
            _ => assessment.explain(job),
        }
    }

    /// Lists what is in Git for a job, and is not live.
    fn pending_changes(
        &self,
        target: &TargetId,
        git_ref: &RefName,
        assessment: &Assessment,
        job: usize,
    ) -> Result<Vec<Change>, Rejection> {
        let plan = assessment.plan;
        let at_tip = (plan.id(), git_ref, &*plan.commit);
        if let Some(live) = self.state.ledger.good(target)
            && let Some(contents) = assessment.expected_contents(job, git_ref)
        {
            return Ok(self.changes_from(live, target, at_tip, &contents)?);
        }
        let Some(mark) = assessment.marks[job] else { return Ok(Vec::new()) };
        Ok(self.changes_in_git((target, (plan.id(), git_ref, &mark.commit)), (target, at_tip))?)
    }

    fn last_run(&self, target: &TargetId) -> Result<Option<LastRun>, Rejection> {
        let Some((id, job)) = self.store.last_job(target)? else { return Ok(None) };
        let Some(origin) = self.store.run_summary(id)?.map(|run| run.origin) else { return Ok(None) };
        Ok(Some(LastRun {
            id,
            pipeline: origin.pipeline.clone(),
            trigger: origin.trigger,
            commit: origin.commit.id.clone(),
            status: JobStatus::of(&job),
            note: job.note.clone(),
            changes: self.changes_of(&job, &origin)?,
        }))
    }

    /// Explains a service that is in Git and has no targets.
    fn explain_unused(&self, wanted: &Targets, unplanned: bool) -> Option<Rejection> {
        let (_, tip) = self.first_tip().filter(|_| unplanned)?;
        let (key, slot) =
            tip.catalog.find(Kind::Service, &wanted.service).filter(|(key, _)| key.id == wanted.service)?;
        let broken = slot.entity.as_ref().err().or_else(|| tip.plans.values().find_map(|plan| plan.as_ref().err()));
        Some(match broken {
            Some(problem) => RejectionCode::NotFound
                .because(format!("`{}` has no targets, and a file is broken: {problem}", key.id), "fix it and commit"),
            None => RejectionCode::NotFound.because(
                format!("no pipeline deploys `{}`", key.id),
                format!("add `service: {}` to a pipeline", key.id),
            ),
        })
    }
}
