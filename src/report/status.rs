//! What is live where.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::gates::{FreezeView, ScheduleView, schedules};
use super::{Rejection, SyncView, World};
use crate::catalog::{Problem, TargetId};
use crate::diagnostic::{Code, Diagnostic};
use crate::engine::{Job, JobId, Phase, ReleaseId, RunId, Trigger};
use crate::snapshot::{RefName, short};
use crate::spec::Kind;
use crate::store::Rewrite;
use crate::time::Time;
use crate::trigger::{Assessment, Standing};
use schemars::JsonSchema;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub repository: Option<String>,
    pub branch: Option<String>,
    /// The tip of the first branch.
    pub commit: Option<String>,
    pub targets: Vec<TargetView>,
    pub mixed_versions: Vec<MixedVersions>,
    pub active_runs: Vec<RunId>,
    pub schedules: Vec<ScheduleView>,
    pub freezes: Vec<FreezeView>,
    /// The latest force-pushes and moved tags.
    pub rewrites: Vec<Rewrite>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TargetView {
    #[serde(flatten)]
    pub target: TargetId,
    pub state: TargetCondition,
    /// Why it is in that state, unless it is simply live.
    pub detail: Option<String>,
    pub paused: bool,
    /// Whether no push or schedule will try what Git asks for, whatever `state` shows first.
    pub held: bool,
    /// The freeze that covers it.
    pub frozen: Option<String>,
    /// The oldest run that has yet to finish with it, and the version that that is putting there, once it has begun to.
    pub active_run: Option<RunId>,
    pub incoming: Option<String>,
    /// The verdict of the last verification of the release below.
    pub verified: Option<crate::analysis::Verdict>,
    /// These five describe the last successful release that nobody rolled back.
    pub release: Option<ReleaseId>,
    pub version: Option<String>,
    pub commit: Option<String>,
    pub run: Option<RunId>,
    pub deployed_at: Option<Time>,
    #[serde(flatten)]
    pub cluster: SyncView,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TargetCondition {
    // Where several apply, the first is shown.
    Deploying,
    RollingBack,
    NeedsAttention,
    Paused,
    Waiting,
    Queued,
    Broken,
    Orphaned,
    Held,
    Blocked,
    Failed,
    Live,
    NotDeployed,
}

impl TargetCondition {
    pub const ALL: [Self; 13] = {
        use TargetCondition::*;
        [
            Deploying,
            RollingBack,
            NeedsAttention,
            Paused,
            Waiting,
            Queued,
            Broken,
            Orphaned,
            Held,
            Blocked,
            Failed,
            Live,
            NotDeployed,
        ]
    };
}

/// An environment whose infrastructures run different versions of a service.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MixedVersions {
    pub service: String,
    pub environment: String,
    pub versions: BTreeSet<String>,
}

/// How every pipeline on every active ref stands, indexed by target.
pub(super) struct Survey<'a> {
    pub assessments: Vec<(&'a RefName, Assessment<'a>)>,
    /// The positions of an assessment and of a job in it.
    pub planned: HashMap<&'a TargetId, Vec<(usize, usize)>>,
    unfinished: HashMap<&'a TargetId, Vec<(JobId, &'a Job)>>,
}

impl World {
    pub fn status(&self) -> Result<Status, Rejection> {
        let survey = self.survey();
        let targets: Vec<TargetView> =
            self.known_targets().into_iter().map(|target| self.view(target, &survey)).collect();
        let first = self.first_tip();
        let in_files = self.tips.iter().flat_map(|(name, tip)| {
            let is_first = first.is_some_and(|(first, _)| first == name);
            let others = tip
                .diagnostics
                .iter()
                .filter(move |found| is_first || first.is_none_or(|(_, first)| !first.diagnostics.contains(found)));
            others.cloned().map(move |mut diagnostic| {
                if !is_first {
                    diagnostic.message = format!("on {name}: {}", diagnostic.message);
                }
                diagnostic
            })
        });
        Ok(Status {
            repository: self.source.as_ref().map(|source| source.location.clone()),
            branch: self.source.as_ref().map(|source| source.first_branch.clone()),
            commit: first.map(|(_, tip)| tip.commit.id.clone()),
            mixed_versions: mixed_versions(&targets),
            targets,
            active_runs: self.state.runs.keys().copied().collect(),
            schedules: first.map(|(_, tip)| schedules(tip, self.now)).unwrap_or_default(),
            freezes: self.freezes(),
            rewrites: self.store.rewrites(5)?,
            diagnostics: self.problems.iter().cloned().chain(in_files).collect(),
        })
    }

    pub(super) fn survey(&self) -> Survey<'_> {
        let is_first = |name| self.first_tip().is_some_and(|(first, _)| first == name);
        let plans = self.tips.iter().flat_map(|(name, tip)| tip.healthy_plans().map(move |plan| (name, plan)));
        let plans = plans.filter(|(name, plan)| plan.on_push || is_first(*name));
        let assessments: Vec<_> =
            plans.map(|(name, plan)| (name, Assessment::for_push(plan, name, &self.state))).collect();
        let mut survey = Survey { assessments, planned: HashMap::new(), unfinished: HashMap::new() };
        for (position, (_, assessment)) in survey.assessments.iter().enumerate() {
            for (index, target) in
                assessment.plan.jobs.iter().enumerate().filter_map(|(index, job)| Some((index, job.target.as_ref()?)))
            {
                survey.planned.entry(target).or_default().push((position, index));
            }
        }
        for (id, job) in self.state.jobs().filter(|(_, job)| job.outcome().is_none()) {
            job.work.target.iter().for_each(|target| survey.unfinished.entry(target).or_default().push((id, job)));
        }
        survey
    }

    /// Tells how one target stands.
    pub fn target_view(&self, target: &TargetId) -> TargetView {
        self.view(target, &self.survey())
    }

    pub(super) fn view(&self, target: &TargetId, survey: &Survey) -> TargetView {
        use TargetCondition as Is;
        let state = self.state.ledger.targets.get(target).cloned().unwrap_or_default();
        let good = state.good.as_ref();
        let mut conditions = vec![(if good.is_some() { Is::Live } else { Is::NotDeployed }, None)];
        let mut add = |condition, detail: String| conditions.push((condition, Some(detail)));

        for (id, job) in survey.unfinished.get(target).into_iter().flatten() {
            match job.phase {
                _ if let Some(wait) = &job.waiting => add(Is::Waiting, format!("run {} waits for {wait}", id.run)),
                Phase::Undoing
                    if let trigger @ (Trigger::Heal | Trigger::Remove) = self.state.runs[&id.run].origin.trigger =>
                {
                    add(Is::Deploying, format!("in the {trigger} run {}", id.run));
                }
                Phase::Undoing => add(Is::RollingBack, format!("in run {}", id.run)),
                _ if !job.work.recipe.deploys() => {}
                Phase::Active => add(Is::Deploying, format!("in run {}", id.run)),
                Phase::Pending | Phase::Ended(_) => add(Is::Queued, format!("in run {}", id.run)),
            }
        }
        state.attention.iter().for_each(|why| add(Is::NeedsAttention, why.clone()));
        if let Some(pause) = &state.paused {
            add(
                Is::Paused,
                format!(
                    "by {}{}",
                    pause.by,
                    pause.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default()
                ),
            );
        }
        state.stray.iter().for_each(|stray| add(Is::Failed, format!("{} was not undone", stray.describe())));
        for (position, job) in survey.planned.get(target).into_iter().flatten() {
            let assessment = &survey.assessments[*position].1;
            let deploys = assessment.plan.jobs[*job].content.as_ref().is_ok_and(|content| content.recipe.deploys());
            let condition = match assessment.standings[*job] {
                Standing::Broken(ref problem) if !self.is_gone(target, problem) => Is::Broken,
                Standing::Held(_, run) if deploys && good.is_none_or(|good| good.run <= run) => Is::Held,
                Standing::Blocked(_) if deploys && assessment.plan.on_push => Is::Blocked,
                _ => continue,
            };
            add(condition, assessment.reason(*job).unwrap_or_default());
        }
        match self.absence(target, survey) {
            Some(Err(problem)) => add(Is::Broken, problem.to_string()),
            Some(Ok(why)) => add(Is::Orphaned, why),
            None => {}
        }
        let held = conditions.iter().any(|(condition, _)| *condition == Is::Held);
        let active = survey.unfinished.get(target).and_then(|jobs| jobs.first());
        let planned = survey.planned.get(target).into_iter().flatten();
        let planned =
            planned.filter_map(|(position, job)| survey.assessments[*position].1.plan.jobs[*job].content.as_ref().ok());
        let mut recipes = planned.map(|content| &content.recipe).chain(good.map(|release| &release.recipe));
        let freeze =
            recipes.find_map(|recipe| self.state.ledger.freeze_on(recipe, self.now).filter(|_| recipe.deploys()));
        let (condition, detail) =
            conditions.into_iter().min_by_key(|(condition, _)| *condition).unwrap_or((Is::NotDeployed, None));
        TargetView {
            target: target.clone(),
            state: condition,
            detail,
            paused: state.paused.is_some(),
            held,
            frozen: freeze
                .and_then(|wait| if let crate::engine::Wait::Freeze { name, .. } = wait { Some(name) } else { None }),
            active_run: active.map(|(id, _)| id.run),
            incoming: active
                .filter(|(_, job)| job.phase == Phase::Active)
                .and_then(|(_, job)| job.release.as_ref()?.version())
                .map(str::to_owned),
            verified: good.and_then(|release| release.verifications.last()?.finding.verdict),
            release: good.map(|release| release.id),
            version: good.and_then(|release| release.version()).map(str::to_owned),
            commit: good.map(|release| release.origin.commit.id.clone()),
            run: good.map(|release| release.run).filter(|run| *run > 0),
            deployed_at: good.and_then(|release| release.ended),
            cluster: self.sync(target),
        }
    }

    pub fn is_orphaned(&self, target: &TargetId) -> bool {
        matches!(self.absence(target, &self.survey()), Some(Ok(_)))
    }

    /// Tells whether a pipeline still names a service that has been deployed and is now deleted.
    fn is_gone(&self, target: &TargetId, problem: &Problem) -> bool {
        let is_deleted =
            self.first_tip().is_some_and(|(_, tip)| tip.catalog.find(Kind::Service, &target.service).is_none());
        is_deleted && problem.code == Code::Undefined && self.state.ledger.targets.contains_key(target)
    }

    /// For a deployed target that no plan has, says why it is orphaned, or gives the problem that
    /// may be hiding it.
    fn absence(&self, target: &TargetId, survey: &Survey) -> Option<Result<String, Problem>> {
        let mut standings = survey
            .planned
            .get(target)
            .into_iter()
            .flatten()
            .map(|(position, job)| &survey.assessments[*position].1.standings[*job]);
        if !standings.all(|standing| matches!(standing, Standing::Broken(problem) if self.is_gone(target, problem))) {
            return None;
        }
        let (_, tip) = self.first_tip()?;
        let state = self.state.ledger.targets.get(target)?;
        let pipeline = state.good.as_ref().or(state.stray.as_ref()).map(|release| &release.origin.pipeline);
        let entity = |kind, id| tip.catalog.find(kind, id).map(|(_, slot)| &slot.entity);
        let parts = [entity(Kind::Service, &target.service), entity(Kind::Environment, &target.environment)];
        let own_plan = pipeline.and_then(|pipeline| tip.plans.get(pipeline));
        let problems = parts.into_iter().flatten().filter_map(|entity| entity.as_ref().err());
        let mut problems = problems.chain(own_plan.and_then(|plan| plan.as_ref().err())).chain(&tip.catalog.blocker);
        if let Some(problem) = problems.next() {
            return Some(Err(problem.clone()));
        }
        // A run may have chosen it, and may do so again.
        let is_open =
            own_plan.is_some_and(|plan| plan.as_ref().is_ok_and(|plan| !plan.pipeline.written.shaping.is_empty()));
        if is_open && parts[0].is_some() && (parts[1].is_some() || target.environment == "default") {
            return None;
        }
        let what =
            if parts[0].is_none() { "its service is no longer in Git" } else { "no pipeline deploys it any more" };
        Some(Ok(format!("{what}; `belay remove {} {}` forgets it", target.service, target.environment)))
    }
}

fn mixed_versions(targets: &[TargetView]) -> Vec<MixedVersions> {
    let places = targets
        .chunk_by(|a, b| (&a.target.service, &a.target.environment) == (&b.target.service, &b.target.environment));
    let mixed = places.filter_map(|views| {
        let views: Vec<&TargetView> =
            views.iter().filter(|view| view.release.is_some() && view.state != TargetCondition::Orphaned).collect();
        // Commits differ harmlessly after an edit to one infrastructure, so without artifacts they
        // count only while some target is not simply live.
        let unsettled = views.iter().any(|view| view.state != TargetCondition::Live);
        let version = |view: &&TargetView| {
            view.version.clone().or(view.commit.as_deref().filter(|_| unsettled).map(|commit| short(commit).to_owned()))
        };
        let versions: BTreeSet<String> = views.iter().filter_map(version).collect();
        let TargetId { service, environment, .. } = views.first()?.target.clone();
        (versions.len() > 1).then_some(MixedVersions { service, environment, versions })
    });
    mixed.collect()
}
