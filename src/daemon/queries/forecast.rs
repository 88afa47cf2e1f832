//! What pushing one revision would do if another were deployed. It needs no daemon and no state.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use serde::Serialize;

use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::RefName;
use crate::base::time::Time;
use crate::engine::trigger::{self, Assessment, TargetStatus};
use crate::engine::{Ledger, PipelineTarget, State};
use crate::model::catalog::TargetId;
use crate::model::entities::Kind;
use crate::model::plan::{Change, Plan, Revision, entity_changes, loose_changes};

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
    pub fires: bool,
    /// Why it cannot fire at all.
    pub note: Option<String>,
    /// The targets that it owes, would owe if nothing were in the way, or will change later.
    pub targets: Vec<TargetForecast>,
}

#[derive(Serialize)]
pub struct TargetForecast {
    #[serde(flatten)]
    pub target: TargetId,
    pub runs: bool,
    /// Whether it gets the changes when its pipeline next fires or promotes, and not from this push.
    pub later: bool,
    pub note: Option<String>,
    pub changes: Vec<Change>,
}

impl Forecast {
    /// Asks the daemon's own reconciler, starting from a state in which `from` has succeeded.
    pub fn new(from: &Revision, to: &Revision, git_ref: &RefName) -> Self {
        let mut state = State::new(BTreeMap::new(), Ledger::default(), 1);
        // A new tag has no past: it deploys all of its targets.
        if !git_ref.is_tag() {
            trigger::adopt(&mut state, Time::default(), git_ref, from);
        }
        let pipelines = to.plans.iter().map(|(id, plan)| {
            let idle = |note: String| PipelineForecast {
                pipeline: id.clone(),
                fires: false,
                note: Some(note),
                targets: plan.iter().flat_map(|plan| later_targets(plan, from, to, |_| true)).collect(),
            };
            match plan {
                Err(problem) => idle(format!("is broken: {problem}")),
                Ok(plan) if plan.pipeline.on_push.is_empty() && plan.pipeline.has_trigger() => {
                    idle("waits for its schedule, webhook or artifact".to_owned())
                }
                Ok(plan) if !plan.pipeline.has_trigger() => {
                    idle(format!("has no trigger, so it runs only by hand: `belay run {id}`"))
                }
                Ok(plan) if !plan.on_push => idle(format!("does not fire on {git_ref}")),
                Ok(plan) => {
                    let before =
                        if git_ref.is_tag() { None } else { from.plans.get(id).and_then(|plan| plan.as_ref().ok()) };
                    let mut forecast = pipeline(plan, before, git_ref, &state);
                    let listed = BTreeSet::from_iter(forecast.targets.iter().map(|listed| listed.target.clone()));
                    forecast.targets.extend(later_targets(plan, from, to, |target| !listed.contains(target)));
                    forecast
                }
            }
        });
        let renames = trigger::find_renames(&state.ledger, git_ref, from, to);
        let mut orphaned = orphaned(from, to);
        for (old, new) in &renames.successors {
            // An old name with Kubernetes objects stays, so that those can be removed.
            let has_nothing_left = renames.before.get(old).is_some_and(|before| {
                before.is_same_installation(&renames.after[new]) && !before.content.spec.manages_cluster()
            });
            orphaned.retain(|target| !has_nothing_left || *target != old.target);
        }
        let entities = entity_changes(&from.catalog, &to.catalog).into_iter();
        let commit_id = |revision: &Revision| Some(revision.commit.id.clone()).filter(|id| !id.is_empty());
        Self {
            from: commit_id(from),
            to: commit_id(to),
            git_ref: git_ref.clone(),
            entities: entities
                .map(|(key, changes)| EntityChanges { kind: key.kind, id: key.id.clone(), changes })
                .collect(),
            pipelines: pipelines.collect(),
            manifests: Vec::new(),
            renamed: renames.successors.into_iter().map(|(from, to)| Renamed { from, to }).collect(),
            orphaned,
            diagnostics: to.diagnostics.clone(),
        }
    }
}

fn pipeline(plan: &Plan, before: Option<&Plan>, git_ref: &RefName, state: &State) -> PipelineForecast {
    let assessment = Assessment::for_push(plan, git_ref, state);
    let earlier_jobs = before.iter().flat_map(|plan| &plan.jobs);
    let earlier: HashMap<_, _> =
        earlier_jobs.filter_map(|job| Some((job.target.as_ref()?, job.content.as_ref().ok()?))).collect();
    let targets = plan.jobs.iter().enumerate().filter_map(|(index, job)| {
        let target = job.target.as_ref()?;
        let (runs, note) = match assessment.standings[index] {
            TargetStatus::Owed => (true, (!earlier.contains_key(target)).then(|| "new to this pipeline".to_owned())),
            TargetStatus::Blocked(_) | TargetStatus::Broken(_) => {
                (false, Some(format!("does not run: it {}", assessment.explain(index))))
            }
            _ => return None,
        };
        let changes = job.content.as_ref().ok().zip(earlier.get(target)).map(|(now, before)| now.changes_since(before));
        Some(TargetForecast { target: target.clone(), runs, later: false, note, changes: changes.unwrap_or_default() })
    });
    let fires =
        assessment.owed().next().is_some() || plan.fingerprint.is_some() && !trigger::has_fired(state, git_ref, plan);
    PipelineForecast { pipeline: plan.id().to_owned(), fires, note: None, targets: targets.collect() }
}

/// Lists the targets that a pipeline would deploy differently, although the push does not deploy them.
fn later_targets(
    plan: &Plan,
    from: &Revision,
    to: &Revision,
    is_wanted: impl Fn(&TargetId) -> bool,
) -> Vec<TargetForecast> {
    let earlier_jobs = from.plans.get(plan.id()).into_iter().flatten().flat_map(|plan| &plan.jobs);
    let earlier: HashMap<_, _> =
        earlier_jobs.filter_map(|job| Some((job.target.as_ref()?, job.content.as_ref().ok()?))).collect();
    let loose_files = LazyCell::new(|| loose_changes(&from.catalog, &to.catalog));
    let mut targets = Vec::new();
    for job in &plan.jobs {
        let (Some(target), Ok(content)) = (&job.target, &job.content) else { continue };
        let before = earlier.get(target);
        let is_same = before.is_some_and(|before| before.spec.subject == content.spec.subject);
        if is_same || !is_wanted(target) {
            continue;
        }
        let mut changes = before.map(|before| content.changes_since(before)).unwrap_or_default();
        if before.is_some() && changes.is_empty() {
            // Without a push trigger no fingerprint counts loose files, but the scripts get them all the same.
            changes.clone_from(&loose_files);
        }
        let note = match &job.promotion {
            Some(rule) if plan.on_push => format!("gets this by promotion, once {} has proved it", rule.from),
            Some(rule) => format!("gets this at the next firing, once {} has proved it", rule.from),
            None if plan.pipeline.has_trigger() => "gets this at the next firing".to_owned(),
            None => "gets this when the pipeline is next run".to_owned(),
        };
        targets.push(TargetForecast { target: target.clone(), runs: false, later: true, note: Some(note), changes });
    }
    targets
}

fn orphaned(from: &Revision, to: &Revision) -> Vec<TargetId> {
    fn targets(revision: &Revision) -> BTreeSet<&TargetId> {
        revision
            .healthy_plans()
            .flat_map(|plan| &plan.jobs)
            .filter(|job| job.content.is_ok())
            .flat_map(|job| &job.target)
            .collect()
    }
    // While something is broken, only a service that is plainly gone counts as gone.
    let is_whole = !to.diagnostics.iter().any(Diagnostic::is_error);
    let is_gone = |target: &&&TargetId| {
        is_whole
            || to.catalog.find(Kind::Service, &target.service).is_none()
                && from.catalog.find(Kind::Service, &target.service).is_some()
    };
    targets(from).difference(&targets(to)).filter(is_gone).map(|target| (*target).clone()).collect()
}
