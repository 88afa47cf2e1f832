//! Works out how each target stands.

use super::World;
use super::{TargetCondition, TargetView};
use crate::base::diagnostic::Code;
use crate::base::snapshot::RefName;
use crate::daemon::drift::is_sound;
use crate::engine::trigger::{Assessment, TargetStatus};
use crate::engine::{Job, JobId, LateHealth, Phase, Release, Trigger};
use crate::model::catalog::{Problem, TargetId};
use crate::model::entities::Kind;
use std::collections::HashMap;

/// How every pipeline on every active ref stands, indexed by target.
pub(super) struct Survey<'a> {
    pub assessments: Vec<(&'a RefName, Assessment<'a>)>,
    /// The positions of an assessment and of a job in it.
    pub planned: HashMap<&'a TargetId, Vec<(usize, usize)>>,
    unfinished: HashMap<&'a TargetId, Vec<(JobId, &'a Job)>>,
}

impl World {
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
        let unconfirmed = state.unconfirmed();
        let running = unconfirmed.or(good);
        let ahead = good.and_then(|good| self.explain_git_ahead(good));
        let mut conditions = vec![(if good.is_some() { Is::Live } else { Is::NotDeployed }, ahead.clone())];
        let mut add = |condition, detail: String| conditions.push((condition, Some(detail)));

        let mut is_rollback_waiting = false;
        for (id, job) in survey.unfinished.get(target).into_iter().flatten() {
            match job.phase {
                Phase::Undoing
                    if let Some(wait) = &job.waiting
                        && job.undo.is_some() =>
                {
                    is_rollback_waiting = true;
                    add(Is::Waiting, format!("the rollback in run {} waits for {wait}", id.run));
                }
                _ if let Some(wait) = &job.waiting => add(Is::Waiting, format!("run {} waits for {wait}", id.run)),
                Phase::Undoing
                    if let trigger @ (Trigger::Heal | Trigger::Remove) = self.state.runs[&id.run].origin.trigger =>
                {
                    add(Is::Deploying, format!("in the {trigger} run {}", id.run));
                }
                Phase::Undoing => add(Is::RollingBack, format!("in run {}", id.run)),
                _ if !job.work.spec.deploys() => {}
                Phase::Active => add(Is::Deploying, format!("in run {}", id.run)),
                Phase::Pending | Phase::Ended(_) => add(Is::Queued, format!("in run {}", id.run)),
            }
        }
        let run_on_old_name = self.state.ledger.run_on_predecessor(target);
        if let Some(run) = run_on_old_name {
            add(Is::Queued, format!("run {run} has yet to finish with it under its old name"));
        }
        let way_back = match good {
            Some(good) if unconfirmed.is_some() => {
                format!("; `belay rollback {}` restores {}", target.arguments(), good.describe())
            }
            _ => String::new(),
        };
        if let Some(why) = &state.attention {
            add(Is::NeedsAttention, format!("{why}{way_back}"));
        }
        // A rollback pauses its target at once. That must not hide that it is waiting for someone.
        if let Some(pause) = &state.paused
            && !is_rollback_waiting
        {
            add(
                Is::Paused,
                format!(
                    "by {}{}",
                    pause.by,
                    pause.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default()
                ),
            );
        }
        if let Some(release) = state.unhealthy_first_release() {
            add(Is::Failed, self.explain_unhealthy(release));
        } else if let Some(unconfirmed_release) = &state.unconfirmed_release {
            add(
                Is::Failed,
                format!("{} was not undone, and may still be running{way_back}", unconfirmed_release.describe()),
            );
        }
        for (position, job) in survey.planned.get(target).into_iter().flatten() {
            let assessment = &survey.assessments[*position].1;
            let deploys = assessment.plan.jobs[*job].content.as_ref().is_ok_and(|content| content.spec.deploys());
            let condition = match assessment.standings[*job] {
                TargetStatus::Broken(ref problem) if !self.is_gone(target, problem) => Is::Broken,
                TargetStatus::Held(_, run) if deploys && good.is_none_or(|good| good.run <= run) => Is::Held,
                TargetStatus::Barred(_) => Is::Held,
                TargetStatus::Blocked(_) if deploys && assessment.plan.on_push => Is::Blocked,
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
        let specs = planned.map(|content| &content.spec).chain(good.map(|release| &release.spec));
        let mut specs = specs.filter(|spec| spec.is_governed());
        let freeze = specs.find_map(|spec| self.state.ledger.freeze_on(spec, self.now));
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
            active_run: run_on_old_name.or(active.map(|(id, _)| id.run)),
            incoming: active
                .filter(|(_, job)| job.phase == Phase::Active)
                .and_then(|(_, job)| job.release.as_ref()?.version())
                .map(str::to_owned),
            verified: running.and_then(|release| release.verifications.last()?.finding.verdict),
            may_be_running: unconfirmed.is_some(),
            last_good: unconfirmed.and(good).map(|good| good.describe()),
            git_ahead: ahead.is_some(),
            barred: state.bars.iter().map(|bar| bar.what.clone()).collect(),
            release: running.map(|release| release.id),
            version: running.and_then(|release| release.version()).map(str::to_owned),
            commit: running.map(|release| release.origin.commit.id.clone()),
            run: running.map(|release| release.run).filter(|run| *run > 0),
            deployed_at: running.and_then(|release| release.ended),
            cluster: self.sync(target),
        }
    }

    /// Says what is to become of a first deployment that has failed only on health.
    fn explain_unhealthy(&self, release: &Release) -> String {
        let name = release.describe();
        let finding = self.drift.get(&release.target).and_then(|finding| finding.as_ref().ok());
        if finding.is_some_and(is_sound) {
            let run = release.run;
            let can_retry = !self.state.runs.contains_key(&run) && self.state.ledger.paused(&release.target).is_none();
            let hint = if can_retry && release.deployed_as() == release.target {
                format!("; `belay retry {run}` runs it all")
            } else {
                String::new()
            };
            format!("{name} has become healthy since it failed, but the rest of its deployment has not run{hint}")
        } else if release.late_health == Some(LateHealth::MakesItLive) && !release.spec.is_delegated() {
            format!("{name} was not undone, and may still be running; it becomes live if it turns healthy")
        } else {
            format!("{name} was not undone, and may still be running")
        }
    }

    /// Says so if the pipeline that made a release would deploy a change from it now, loose files aside.
    fn explain_git_ahead(&self, live: &Release) -> Option<String> {
        let tip = self.tips.get(&live.origin.git_ref)?;
        let plan = tip.plans.get(&live.origin.pipeline)?.as_ref().ok()?;
        // What a run's inputs have shaped differs from the plan at any commit.
        if tip.commit == live.origin.commit || !plan.pipeline.written.shaping.is_empty() {
            return None;
        }
        let planned = plan.job_for(&live.target)?.content.as_ref().ok()?;
        let is_ahead = !planned.spec.has_definition_of(&live.spec);
        is_ahead.then(|| format!("Git is ahead: `{}` has not deployed its latest changes", plan.id()))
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
        if !standings.all(|standing| matches!(standing, TargetStatus::Broken(problem) if self.is_gone(target, problem)))
        {
            return None;
        }
        let (_, tip) = self.first_tip()?;
        let state = self.state.ledger.targets.get(target)?;
        let pipeline =
            state.good.as_ref().or(state.unconfirmed_release.as_ref()).map(|release| &release.origin.pipeline);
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
        let what = match state.successor(target) {
            Some(successor) => format!("it is now {successor}"),
            None if parts[0].is_none() => "its service is no longer in Git".to_owned(),
            None => "no pipeline deploys it any more".to_owned(),
        };
        let has_objects =
            state.good.iter().chain(&state.unconfirmed_release).any(|release| release.spec.manages_cluster());
        let effect = match state.successor(target) {
            Some(_) => "deletes the objects that are still its own, and forgets the old name",
            None if has_objects => "deletes its objects and forgets it",
            None => "forgets it",
        };
        Some(Ok(format!("{what}; `belay remove {} {}` {effect}", target.service, target.environment)))
    }
}
