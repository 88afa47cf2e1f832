//! Why a target did or did not deploy.

use std::collections::hash_map::{Entry, HashMap};

use serde::{Deserialize, Serialize};

use super::runs::JobStatus;
use super::{Rejection, RejectionCode, TargetView, Targets, World};
use crate::catalog::{Remembered, TargetId};
use crate::engine::{RunId, Trigger};
use crate::plan::{Change, Revision};
use crate::snapshot::{Commit, ObjectId, RefName};
use crate::spec::Kind;
use crate::trigger::Standing;

#[derive(Debug, Serialize, Deserialize)]
pub struct Why {
    #[serde(flatten)]
    pub target: TargetView,
    pub pipelines: Vec<PipelineReason>,
    pub last_run: Option<LastRun>,
}

/// How a target stands at the tip of one ref, in one pipeline.
#[derive(Debug, Serialize, Deserialize)]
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

#[derive(Debug, Serialize, Deserialize)]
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

/// Past commits, each read once.
struct Past<'a> {
    world: &'a World,
    revisions: HashMap<(ObjectId, String), Revision>,
}

impl Past<'_> {
    fn changes(
        &mut self,
        from: &Commit,
        to: &Commit,
        git_ref: &RefName,
        pipeline: &str,
        target: &TargetId,
    ) -> Result<Vec<Change>, Rejection> {
        let key = |commit: &Commit| (commit.tree, git_ref.to_string());
        let tip = self.world.tips.get(git_ref);
        for commit in [from, to].into_iter().filter(|commit| tip.is_none_or(|tip| tip.commit.tree != commit.tree)) {
            if let Entry::Vacant(unread) = self.revisions.entry(key(commit)) {
                unread.insert(self.world.stored_revision(commit, git_ref, &Remembered::new())?);
            }
        }
        let content = |commit| {
            self.revisions
                .get(&key(commit))
                .or(tip)?
                .plans
                .get(pipeline)?
                .as_ref()
                .ok()?
                .job_for(target)?
                .content
                .as_ref()
                .ok()
        };
        Ok(content(to).zip(content(from)).map(|(to, from)| to.changes_since(from)).unwrap_or_default())
    }
}

impl World {
    pub fn why(&self, wanted: &Targets) -> Result<Vec<Why>, Rejection> {
        let survey = self.survey();
        let planned: Vec<TargetId> =
            survey.planned.keys().filter(|target| target.service == wanted.service).copied().cloned().collect();
        let targets = self
            .find_targets(wanted, &planned)
            .map_err(|unknown| self.explain_unused(wanted, planned.is_empty()).unwrap_or(unknown))?;
        let mut past = Past { world: self, revisions: HashMap::new() };
        let mut answers = Vec::new();
        for target in &targets {
            let mut pipelines = Vec::new();
            for (position, job) in survey.planned.get(target).into_iter().flatten() {
                let (git_ref, assessment) = &survey.assessments[*position];
                let plan = assessment.plan;
                let by_hand =
                    !plan.on_push && matches!(assessment.standings[*job], Standing::Owed | Standing::Blocked(_));
                let changes = match (assessment.marks[*job], self.tips.get(git_ref)) {
                    (Some(mark), Some(tip)) if assessment.standings[*job] != Standing::Done => {
                        past.changes(&mark.commit, &tip.commit, git_ref, plan.id(), target)?
                    }
                    _ => Vec::new(),
                };
                pipelines.push(PipelineReason {
                    pipeline: plan.id().to_owned(),
                    git_ref: (*git_ref).clone(),
                    on_push: plan.on_push,
                    explanation: if by_hand {
                        "waits to be run: no push to this ref fires the pipeline".to_owned()
                    } else {
                        assessment.explain(*job)
                    },
                    hint: if by_hand {
                        Some(format!("run `belay run {}`", plan.id()))
                    } else {
                        assessment.next_move(*job)
                    },
                    changes,
                });
            }
            answers.push(Why {
                target: self.view(target, &survey),
                pipelines,
                last_run: self.last_run(target, &mut past)?,
            });
        }
        Ok(answers)
    }

    fn last_run(&self, target: &TargetId, past: &mut Past) -> Result<Option<LastRun>, Rejection> {
        let Some((id, job)) = self.store.last_job(target)? else { return Ok(None) };
        let Some(origin) = self.store.run_summary(id)?.map(|run| run.origin) else { return Ok(None) };
        let changes = job
            .work
            .since
            .as_ref()
            .map(|since| past.changes(since, &origin.commit, &origin.git_ref, &origin.pipeline, target));
        Ok(Some(LastRun {
            id,
            pipeline: origin.pipeline.clone(),
            trigger: origin.trigger,
            commit: origin.commit.id.clone(),
            status: JobStatus::of(&job),
            note: job.note.clone(),
            changes: changes.transpose()?,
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
