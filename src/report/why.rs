//! Why a target did or did not deploy.

use serde::{Deserialize, Serialize};

use super::past::vantage;
use super::runs::JobStatus;
use super::{Rejection, RejectionCode, TargetView, Targets, World};
use crate::catalog::TargetId;
use crate::engine::{Job, Origin};
use crate::engine::{RunId, Trigger};
use crate::plan::Change;
use crate::snapshot::RefName;
use crate::spec::Kind;
use crate::trigger::{Leniency, Promoter, Standing};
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
    /// `None` if the pipeline had never taken this target before.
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
                let plan = assessment.plan;
                let by_hand =
                    !plan.on_push && matches!(assessment.standings[*job], Standing::Owed | Standing::Blocked(_));
                let promotion = self
                    .context()
                    .and_then(|context| Promoter::new(context, plan, Leniency::default()).explain(&plan.jobs[*job]));
                let changes = match (assessment.marks[*job], self.tips.get(git_ref)) {
                    (Some(mark), Some(tip)) if assessment.standings[*job] != Standing::Done && promotion.is_none() => {
                        self.changes(target, (plan.id(), git_ref, &mark.commit), (plan.id(), git_ref, &tip.commit))?
                    }
                    _ => Vec::new(),
                };
                pipelines.push(PipelineReason {
                    pipeline: plan.id().to_owned(),
                    git_ref: (*git_ref).clone(),
                    on_push: plan.on_push,
                    explanation: match promotion {
                        Some(explanation) => explanation,
                        None if by_hand && plan.pipeline.events.rules().next().is_some() => {
                            "waits for the pipeline's next schedule, webhook or artifact".to_owned()
                        }
                        None if by_hand => "waits to be run by hand".to_owned(),
                        None => assessment.explain(*job),
                    },
                    hint: if by_hand {
                        Some(format!("run `belay run {}`", plan.id()))
                    } else {
                        assessment.next_move(*job)
                    },
                    changes,
                });
            }
            answers.push(Why { target: self.view(target, &survey), pipelines, last_run: self.last_run(target)? });
        }
        Ok(answers)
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

    /// Lists what Git changed for a job; `None` if its pipeline had never taken its target before.
    pub fn changes_of(&self, job: &Job, origin: &Origin) -> Result<Option<Vec<Change>>, Rejection> {
        let Some((target, since)) = job.work.target.as_ref().zip(job.work.since.as_ref()) else { return Ok(None) };
        Ok(Some(self.changes(target, (&origin.pipeline, &origin.git_ref, since), vantage(origin))?))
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
