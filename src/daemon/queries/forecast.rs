//! The answer to `belay plan`: what pushing one revision would do if another were deployed.
//!
//! It needs no daemon and no state.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use serde::Serialize;

use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::RefName;
use crate::base::time::Time;
use crate::engine::trigger::{self, Assessment, Renames, TargetStatus};
use crate::engine::{Ledger, PipelineTarget, State};
use crate::model::catalog::TargetId;
use crate::model::entities::Kind;
use crate::model::plan::{Change, JobContent, Plan, PlanJob, Revision, entity_changes, loose_changes};

#[derive(Serialize)]
pub struct Forecast {
    /// Commit ids. `to` is `None` for the working tree.
    pub from: Option<String>,
    pub to: Option<String>,
    #[serde(rename = "ref")]
    pub git_ref: RefName,
    pub entities: Vec<EntityChanges>,
    pub pipelines: Vec<PipelineForecast>,
    pub manifests: Vec<super::ManifestChanges>,
    pub renamed: Vec<Renamed>,
    pub orphaned: Vec<TargetId>,
    pub diagnostics: Vec<Diagnostic>,
}

/// A target that will inherit another's pause, holds and bars, or keep its own under another pipeline.
#[derive(Serialize)]
pub struct Renamed {
    pub from: PipelineTarget,
    pub to: PipelineTarget,
}

impl fmt::Display for Renamed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to } = self;
        if from.target == to.target {
            write!(f, "{} moves from `{}` to `{}`, with any hold", to.target, from.pipeline, to.pipeline)
        } else {
            write!(f, "{} takes the place of {}, with any pause, hold or bar", to.target, from.target)
        }
    }
}

#[derive(Serialize)]
pub struct EntityChanges {
    pub kind: Kind,
    pub id: String,
    pub changes: Vec<Change>,
}

#[derive(Serialize)]
pub struct PipelineForecast {
    pub pipeline: String,
    /// Whether the push starts a run of the pipeline.
    pub fires: bool,
    /// Why the pipeline cannot fire at all.
    pub note: Option<String>,
    /// The targets that the push deploys, would deploy if nothing were in the way, or changes for a later run.
    pub targets: Vec<TargetForecast>,
}

#[derive(Serialize)]
pub struct TargetForecast {
    #[serde(flatten)]
    pub target: TargetId,
    /// Whether the push deploys the target.
    pub runs: bool,
    /// Whether the target gets the changes when its pipeline next fires or promotes, and not from this push.
    pub later: bool,
    pub note: Option<String>,
    pub changes: Vec<Change>,
}

impl Forecast {
    /// Asks the daemon's own reconciler, starting from a state in which `from` has succeeded.
    pub fn new(from: &Revision, to: &Revision, git_ref: &RefName) -> Self {
        let push = Push::new(from, to, git_ref);
        let mut pipelines = Vec::new();
        for (id, plan) in &to.plans {
            pipelines.push(match plan {
                Ok(plan) => push.forecast(plan),
                Err(problem) => PipelineForecast::idle(id, format!("is broken: {problem}"), Vec::new()),
            });
        }
        let mut entities = Vec::new();
        for (key, changes) in entity_changes(&from.catalog, &to.catalog) {
            entities.push(EntityChanges { kind: key.kind, id: key.id.clone(), changes });
        }
        let renames = trigger::find_renames(&push.state.ledger, git_ref, from, to);
        let orphaned = push.orphaned_targets(&renames);
        Self {
            from: commit_id(from),
            to: commit_id(to),
            git_ref: git_ref.clone(),
            entities,
            pipelines,
            manifests: Vec::new(),
            renamed: renames.successors.into_iter().map(|(from, to)| Renamed { from, to }).collect(),
            orphaned,
            diagnostics: to.diagnostics.clone(),
        }
    }
}

impl PipelineForecast {
    /// Describes a pipeline that the push does not start.
    fn idle(pipeline: &str, why: String, targets: Vec<TargetForecast>) -> Self {
        Self { pipeline: pipeline.to_owned(), fires: false, note: Some(why), targets }
    }
}

/// A push that moves a ref from one revision to another.
struct Push<'a> {
    from: &'a Revision,
    to: &'a Revision,
    git_ref: &'a RefName,
    /// The engine's state before the push.
    state: State,
}

impl<'a> Push<'a> {
    fn new(from: &'a Revision, to: &'a Revision, git_ref: &'a RefName) -> Self {
        let mut state = State::new(BTreeMap::new(), Ledger::default(), 1);
        // A new tag has no past: it deploys all of its targets.
        if !git_ref.is_tag() {
            trigger::assume_deployed(&mut state, Time::default(), git_ref, from);
        }
        Self { from, to, git_ref, state }
    }

    /// Says what the push does to one pipeline.
    fn forecast(&self, plan: &Plan) -> PipelineForecast {
        if let Some(why) = self.why_idle(plan) {
            return PipelineForecast::idle(plan.id(), why, self.later_targets(plan, &[]));
        }
        let assessment = Assessment::for_push(plan, self.git_ref, &self.state);
        let mut targets = self.owed_targets(&assessment);
        let later_targets = self.later_targets(plan, &targets);
        targets.extend(later_targets);

        let owes_targets = assessment.owed().next().is_some();
        // Only a pipeline without targets has a fingerprint of its own. It fires if that is new.
        let fires = owes_targets || (!plan.has_targets() && !trigger::has_fired(&self.state, self.git_ref, plan));
        PipelineForecast { pipeline: plan.id().to_owned(), fires, note: None, targets }
    }

    /// Says why no push to this ref starts a pipeline. Returns `None` if one may.
    fn why_idle(&self, plan: &Plan) -> Option<String> {
        if !plan.pipeline.has_trigger() {
            return Some(format!("has no trigger, so it runs only by hand: `belay run {}`", plan.id()));
        }
        if plan.pipeline.on_push.is_empty() {
            return Some("waits for its schedule, webhook or artifact".to_owned());
        }
        if !plan.on_push {
            return Some(format!("does not fire on {}", self.git_ref));
        }
        None
    }

    /// Lists the targets that the push deploys, or would deploy if they were not blocked or broken.
    fn owed_targets(&self, assessment: &Assessment) -> Vec<TargetForecast> {
        let earlier = if self.git_ref.is_tag() { HashMap::new() } else { self.earlier_contents(assessment.plan) };
        let mut targets = Vec::new();
        for (index, job) in assessment.plan.jobs.iter().enumerate() {
            let Some(target) = &job.target else { continue };
            let before = earlier.get(target);
            let status = &assessment.statuses[index];
            let note = match status {
                TargetStatus::Owed if before.is_none() => Some("new to this pipeline".to_owned()),
                TargetStatus::Owed => None,
                TargetStatus::Blocked(_) | TargetStatus::Broken(_) => {
                    Some(format!("does not run: it {}", assessment.explain(index)))
                }
                _ => continue,
            };
            let changes = match (&job.content, before) {
                (Ok(content), Some(before)) => content.changes_since(before),
                _ => Vec::new(),
            };
            let runs = *status == TargetStatus::Owed;
            targets.push(TargetForecast { target: target.clone(), runs, later: false, note, changes });
        }
        targets
    }

    /// Lists the targets that a pipeline would now deploy differently, other than those that are `listed` already.
    fn later_targets(&self, plan: &Plan, listed: &[TargetForecast]) -> Vec<TargetForecast> {
        let listed: BTreeSet<&TargetId> = listed.iter().map(|forecast| &forecast.target).collect();
        let earlier = self.earlier_contents(plan);
        let loose_files = LazyCell::new(|| loose_changes(&self.from.catalog, &self.to.catalog));
        let mut targets = Vec::new();
        for job in &plan.jobs {
            let Some(target) = &job.target else { continue };
            let Ok(content) = &job.content else { continue };
            let before = earlier.get(target);
            let is_unchanged = before.is_some_and(|before| before.spec.subject == content.spec.subject);
            if is_unchanged || listed.contains(target) {
                continue;
            }
            let mut changes = before.map(|before| content.changes_since(before)).unwrap_or_default();
            if before.is_some() && changes.is_empty() {
                // Without a push trigger no fingerprint counts loose files, but the scripts get them all the same.
                changes.clone_from(&loose_files);
            }
            let note = Some(when_deployed(plan, job));
            targets.push(TargetForecast { target: target.clone(), runs: false, later: true, note, changes });
        }
        targets
    }

    /// Returns what the same pipeline planned for each target before the push.
    fn earlier_contents(&self, plan: &Plan) -> HashMap<&'a TargetId, &'a JobContent> {
        let mut contents = HashMap::new();
        let Some(Ok(earlier_plan)) = self.from.plans.get(plan.id()) else { return contents };
        for job in &earlier_plan.jobs {
            if let Some(target) = &job.target
                && let Ok(content) = &job.content
            {
                contents.insert(target, content);
            }
        }
        contents
    }

    /// Lists the targets that no pipeline deploys after the push.
    fn orphaned_targets(&self, renames: &Renames) -> Vec<TargetId> {
        let has_errors = self.to.diagnostics.iter().any(Diagnostic::is_error);
        let mut orphaned = Vec::new();
        for target in planned_targets(self.from).difference(&planned_targets(self.to)) {
            // While something is broken, only a service that is plainly gone counts as gone.
            if !has_errors || self.deletes_service(&target.service) {
                orphaned.push(TargetId::clone(target));
            }
        }
        for (old, new) in &renames.successors {
            // A renamed target leaves nothing behind, unless it has Kubernetes objects, which may need removing.
            if let Some(before) = renames.before.get(old)
                && before.is_same_installation(&renames.after.known(new))
                && !before.content.spec.is_restorable()
            {
                orphaned.retain(|target| *target != old.target);
            }
        }
        orphaned
    }

    fn deletes_service(&self, service: &str) -> bool {
        self.to.catalog.find(Kind::Service, service).is_none()
            && self.from.catalog.find(Kind::Service, service).is_some()
    }
}

/// Says when a target gets a change that the push does not deploy.
fn when_deployed(plan: &Plan, job: &PlanJob) -> String {
    match &job.promotion {
        Some(rule) if plan.on_push => format!("gets this by promotion, once {} has proved it", rule.from),
        Some(rule) => format!("gets this at the next firing, once {} has proved it", rule.from),
        None if plan.pipeline.has_trigger() => "gets this at the next firing".to_owned(),
        None => "gets this when the pipeline is next run".to_owned(),
    }
}

/// Lists the targets that a revision could deploy. Those whose jobs are broken are left out.
fn planned_targets(revision: &Revision) -> BTreeSet<&TargetId> {
    let jobs = revision.healthy_plans().flat_map(|plan| &plan.jobs);
    jobs.filter(|job| job.content.is_ok()).flat_map(|job| &job.target).collect()
}

/// Returns a revision's commit id, or `None` for the working tree.
fn commit_id(revision: &Revision) -> Option<String> {
    Some(revision.commit.id.clone()).filter(|id| !id.is_empty())
}
