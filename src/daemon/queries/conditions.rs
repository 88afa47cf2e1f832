//! Finds every condition that a target is in, such as paused and failed, and picks the one to show.

use std::collections::BTreeMap;

use super::TargetCondition;
use super::orphans::{Absence, OrphanCheck};
use super::survey::AssessedJob;
use crate::daemon::drift::{Finding, is_sound};
use crate::engine::trigger::{TargetStatus, adopt_command};
use crate::engine::{Doubt, Hold, Job, JobId, LateHealth, Phase, Release, RunId, State, TargetState, Trigger};
use crate::model::catalog::TargetId;

/// The conditions of one target, each with its explanation.
pub(super) struct Conditions<'a> {
    target: &'a TargetId,
    target_state: &'a TargetState,
    state: &'a State,
    /// Every condition so far, each with its explanation.
    found: Vec<(TargetCondition, Option<String>)>,
    /// Whether a rollback on the target waits, as for an approval. The target's pause is then not shown.
    is_rollback_waiting: bool,
}

impl<'a> Conditions<'a> {
    /// Starts with `Live` or `NotDeployed`, which `detail` explains.
    pub fn new(target: &'a TargetId, target_state: &'a TargetState, state: &'a State, detail: Option<String>) -> Self {
        let condition = if target_state.good.is_some() { TargetCondition::Live } else { TargetCondition::NotDeployed };
        Self { target, target_state, state, found: vec![(condition, detail)], is_rollback_waiting: false }
    }

    pub fn contains(&self, wanted: TargetCondition) -> bool {
        self.found.iter().any(|(condition, _)| *condition == wanted)
    }

    /// Returns the condition that comes first in [`TargetCondition`], with the first explanation that was found for it.
    pub fn most_important(self) -> (TargetCondition, Option<String>) {
        self.found.into_iter().min_by_key(|(condition, _)| *condition).unwrap_or((TargetCondition::NotDeployed, None))
    }

    fn add(&mut self, condition: TargetCondition, detail: String) {
        self.found.push((condition, Some(detail)));
    }

    /// Adds what the target's unfinished jobs are doing, and any run that is still at work on it under its old name.
    pub fn add_unfinished_jobs(&mut self, jobs: &[(JobId, &Job)]) {
        for (id, job) in jobs {
            self.add_unfinished_job(id.run, job);
        }
        if let Some(run) = self.state.ledger.run_on_predecessor(self.target) {
            self.add(TargetCondition::Queued, format!("run {run} has yet to finish with it under its old name"));
        }
    }

    fn add_unfinished_job(&mut self, run: RunId, job: &Job) {
        if let Some(wait) = &job.waiting {
            let is_heal = self.state.runs[&run].origin.trigger == Trigger::Heal;
            if job.phase() == Phase::Undoing && job.undo.is_some() && !is_heal {
                self.is_rollback_waiting = true;
                self.add(TargetCondition::Waiting, format!("the rollback in run {run} waits for {wait}"));
            } else {
                self.add(TargetCondition::Waiting, format!("run {run} waits for {wait}"));
            }
            return;
        }
        match job.phase() {
            // The engine runs a healing or a removal as it runs a rollback, but people do not think of it as one.
            Phase::Undoing => match self.state.runs[&run].origin.trigger {
                trigger @ (Trigger::Heal | Trigger::Remove) => {
                    self.add(TargetCondition::Deploying, format!("in the {trigger} run {run}"));
                }
                _ => self.add(TargetCondition::RollingBack, format!("in run {run}")),
            },
            _ if !job.work.spec.deploys() => {}
            Phase::Active => self.add(TargetCondition::Deploying, format!("in run {run}")),
            Phase::Pending | Phase::Ended(_) => self.add(TargetCondition::Queued, format!("in run {run}")),
        }
    }

    /// Adds that the target needs attention, or is paused.
    ///
    /// Call this after [`Self::add_unfinished_jobs`], which finds out whether a rollback is waiting.
    pub fn add_attention_and_pause(&mut self, finding: Option<&Finding>) {
        if let Some(why) = &self.target_state.attention {
            let seen = self.seen_after_interruption(finding).map(|seen| format!("; {seen}")).unwrap_or_default();
            self.add(TargetCondition::NeedsAttention, format!("{why}{seen}{}", self.rollback_hint()));
        }
        // A rollback pauses its target at once. The pause must not hide that the rollback is waiting for someone.
        if let Some(pause) = &self.target_state.paused
            && !self.is_rollback_waiting
        {
            let detail = match &pause.reason {
                Some(reason) => format!("by {}: {reason}", pause.by),
                None => format!("by {}", pause.by),
            };
            self.add(TargetCondition::Paused, detail);
        }
    }

    /// Adds a release that has failed and was not undone.
    ///
    /// A release that is being deployed is unconfirmed too, and is added here as well. That does not show, as the
    /// condition of its job comes first.
    pub fn add_failed_release(&mut self, drift: &BTreeMap<TargetId, Finding>) {
        if let Some(release) = self.target_state.unhealthy_first_release() {
            let detail = self.explain_unhealthy(release, drift.get(&release.target));
            self.add(TargetCondition::Failed, detail);
        } else if let Some(release) = &self.target_state.unconfirmed_release {
            let detail =
                format!("{} was not undone, and may still be running{}", release.describe(), self.rollback_hint());
            self.add(TargetCondition::Failed, detail);
        }
    }

    /// Adds that belay has yet to look at the target, or does not know what runs there.
    pub fn add_doubt(&mut self, planned_jobs: &[AssessedJob]) {
        let ledger = &self.state.ledger;
        let first_job = planned_jobs.iter().find(|planned| planned.job().content.is_ok());
        if let Some(obstacle) = ledger.looks.obstacle(self.target, Trigger::Push) {
            if ledger.looks.failure(self.target).is_some() {
                self.add(TargetCondition::Waiting, obstacle);
            } else if first_job.is_some() || self.target_state.good.is_some() {
                self.add(TargetCondition::Queued, obstacle);
            }
            return;
        }
        let Some(doubt) = &self.target_state.doubt else { return };
        let is_held_back = |planned: &&AssessedJob| {
            planned.assessment.plan.on_push && matches!(planned.status(), TargetStatus::NeedsVersion(_))
        };
        if let Some(AssessedJob { assessment, index, .. }) = planned_jobs.iter().find(is_held_back) {
            let is_unknown = matches!(doubt, Doubt::Unknown { .. });
            let condition = if is_unknown { TargetCondition::Unknown } else { TargetCondition::Waiting };
            let reason = assessment.reason(*index).unwrap_or_default().to_string();
            self.add(condition, format!("{reason}; {}", assessment.ways_to_give_version(*index, self.target)));
        } else if doubt.contradicts_git()
            && let Some(AssessedJob { assessment, index, .. }) = first_job
        {
            let ways = assessment.ways_to_give_version(*index, self.target);
            self.add(TargetCondition::Unknown, format!("{}; {ways}", doubt.explain()));
        } else if *doubt != Doubt::Vacant
            && let Some(planned) = first_job
        {
            let command = adopt_command(ledger, planned.assessment.plan, planned.job(), self.target);
            self.add(TargetCondition::Unknown, format!("{}; say what runs with `{command}`", doubt.explain()));
        }
    }

    /// Adds what keeps the pipelines from deploying the target, or that none of them has it any more.
    pub fn add_plans(&mut self, planned_jobs: &[AssessedJob], orphans: OrphanCheck) {
        for planned in planned_jobs {
            if let Some(condition) = self.condition_in_plan(*planned, orphans) {
                self.add(condition, planned.assessment.reason(planned.index).unwrap_or_default().to_string());
            }
        }
        match orphans.absence(self.target, planned_jobs) {
            Some(Absence::HiddenBy(problem)) => self.add(TargetCondition::Broken, problem.to_string()),
            Some(Absence::Orphaned(why)) => self.add(TargetCondition::Orphaned, why),
            None => {}
        }
    }

    /// Returns the condition that one pipeline's plan puts the target in, if it stands in the way of a deployment.
    ///
    /// A hold is not shown once a later run has made a release live. A block is shown only where a push would deploy.
    fn condition_in_plan(&self, planned: AssessedJob, orphans: OrphanCheck) -> Option<TargetCondition> {
        let deploys = planned.job().content.as_ref().is_ok_and(|content| content.spec.deploys());
        let has_deployed_since = |run: RunId| self.target_state.good.as_ref().is_some_and(|good| good.run > run);
        match planned.status() {
            TargetStatus::Broken(problem) if !orphans.is_service_deleted(self.target, problem) => {
                Some(TargetCondition::Broken)
            }
            TargetStatus::Held(Hold::CutOff, _)
                if self.target_state.good.as_ref().is_some_and(|good| good.was_cut_off) =>
            {
                None
            }
            TargetStatus::Held(_, run) if deploys && !has_deployed_since(*run) => Some(TargetCondition::Held),
            TargetStatus::Barred(_) => Some(TargetCondition::Held),
            TargetStatus::Blocked(_) if deploys && planned.assessment.plan.on_push => Some(TargetCondition::Blocked),
            _ => None,
        }
    }

    /// Returns the end of a sentence that offers a rollback. It is empty unless something else may be running in place
    /// of the live release.
    fn rollback_hint(&self) -> String {
        let Some(good) = &self.target_state.good else { return String::new() };
        if good.defect().is_some() {
            return String::new();
        }
        let target = self.target.arguments();
        if self.target_state.unconfirmed().is_some() {
            return format!("; `belay rollback {target}` restores {}", good.describe());
        }
        let is_idle = self.state.ledger.lock_holder(self.target).is_none();
        if self.target_state.attention.is_some() && is_idle && good.target == *self.target {
            return format!("; `belay rollback {target} --to {}` restores {}", good.id, good.describe());
        }
        String::new()
    }

    /// Says what the `observe` script has found on a target whose last deployment was cut off.
    fn seen_after_interruption(&self, finding: Option<&Finding>) -> Option<String> {
        let release = self.target_state.interrupted_release()?;
        let found = match finding? {
            Ok(found) => found,
            Err(why) => return Some(why.clone()),
        };
        let Some(difference) = found.drifted.first() else {
            let version = release.expected_version();
            return Some(format!("it runs {}, but that does not show that the deployment ended", version.name()));
        };
        Some(format!("it runs {}", difference.actual.as_str().unwrap_or("nothing")))
    }

    /// Says what is to become of a first deployment that has failed only on health.
    fn explain_unhealthy(&self, release: &Release, finding: Option<&Finding>) -> String {
        let name = release.describe();
        if let Some(Ok(found)) = finding
            && is_sound(found)
        {
            let hint = self.retry_hint(release);
            return format!(
                "{name} has become healthy since it failed, but the rest of its deployment has not run{hint}"
            );
        }
        if release.late_health == Some(LateHealth::MakesItLive) && !release.spec.is_delegated() {
            return format!("{name} was not undone, and may still be running; it becomes live if it turns healthy");
        }
        format!("{name} was not undone, and may still be running")
    }

    /// Returns the end of a sentence that offers a retry. It is empty if a retry would be refused.
    fn retry_hint(&self, release: &Release) -> String {
        let run = release.run;
        let has_run_ended = !self.state.runs.contains_key(&run);
        let is_paused = self.state.ledger.paused(&release.target).is_some();
        let is_renamed = release.deployed_as() != release.target;
        if has_run_ended && !is_paused && !is_renamed && !self.state.lost_runs.contains(run) {
            format!("; `belay retry {run}` runs it all")
        } else {
            String::new()
        }
    }
}
