//! Lets newer work replace a rollout that only waits for health, so that a fix does not queue behind what it fixes.
//!
//! The engine never stops such a rollout. It asks the step to give way, and the step does so only while it has nothing
//! under way but the wait. So no script, hook or other program is cut short, however late the request arrives.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::JobContext;
use crate::engine::runs::submission::supersedes;
use crate::engine::{
    AttemptId, Command, Hold, Job, JobId, Outcome, Phase, Release, ReleaseStatus, Role, Run, State, Trigger,
};
use crate::engine::{StepStatus, WorkspaceId};
use crate::model::entities::{Stage, all_of};
use crate::model::plan::DeploymentSpec;

/// The job that a rollout has been asked to give way to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Successor {
    pub job: JobId,
    /// Whether it is of the same pipeline and ref.
    is_of_same_lane: bool,
    /// Whether it deploys over the rollout as that stands. Otherwise the rollout is rolled back first.
    takes_over: bool,
}

/// What a release knows of the rollouts that it took over, since its own rollback has to cover them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TakenOver {
    /// The ids of the stages in which they ran scripts or requests.
    pub script_stages: BTreeSet<String>,
}

impl Successor {
    /// Without a hold, another pipeline would find its work owed again, and overwrite the successor's.
    fn hold(self) -> Option<Hold> {
        (!self.is_of_same_lane).then_some(Hold::Superseded)
    }
}

impl TakenOver {
    /// Returns `None` unless `stray` is a rollout that has given way.
    pub(in crate::engine) fn from_stray(unconfirmed_release: &Release) -> Option<Self> {
        if unconfirmed_release.status != ReleaseStatus::Superseded {
            return None;
        }
        let mut taken_over = unconfirmed_release.taken_over.clone().unwrap_or_default();
        for stage in unconfirmed_release.stages_run.iter().map(|index| &unconfirmed_release.spec.stages[*index]) {
            if !stage.is_restorable() {
                taken_over.script_stages.insert(stage.id.clone());
            }
        }
        Some(taken_over)
    }
}

impl Job {
    /// Tells whether it is a restorable deployment that has begun, and that newer work may yet replace.
    pub fn may_give_way(&self) -> bool {
        self.phase == Phase::Active
            && self.stopping.is_none()
            && self.verdict.is_none()
            && self.work.spec.deploys()
            && self.work.spec.is_restorable()
    }

    /// Tells whether it has ended, or is about to, because newer work has taken its place.
    pub fn is_superseded(&self) -> bool {
        let outcome = self.outcome().or(self.undo.as_ref().map(|undo| undo.outcome));
        outcome == Some(Outcome::Superseded)
    }

    /// Returns the place of its interruptible step, if that is all that it has under way.
    fn lone_rollout(&self) -> Option<(usize, usize)> {
        let is_deploying = self.release.as_ref().is_some_and(|release| release.status == ReleaseStatus::Deploying);
        if !self.may_give_way() || !is_deploying {
            return None;
        }
        // After a failure, the rollback is what comes next.
        if self.records().any(|(.., record)| record.status == StepStatus::Failed) {
            return None;
        }
        let mut open = self.records().filter(|(.., record)| record.is_open() && !record.is_frame());
        let (position, index, record) = open.next()?;
        let is_rollout = self.stages[position].role == Role::Deploy
            && record.is_attempt()
            && record.stopping.is_none()
            && self.step(position, index).effects().is_some_and(|effects| effects.is_interruptible);
        (is_rollout && open.next().is_none()).then_some((position, index))
    }

    /// Tells whether rolling it back would run steps of the user's own, such as a migration's `down`.
    fn has_own_rollback(&self) -> bool {
        let has_own_steps =
            |stage: &Stage| all_of(&stage.rollback).any(|step| !step.is_declarative() && step.inner().is_empty());
        let mut stages_run = self.release.iter().flat_map(|release| &release.stages_run);
        stages_run.any(|index| has_own_steps(&self.work.spec.stages[*index]))
    }
}

/// A trial is judged against the last good release, and a second copy of the service must not overwrite that release's.
fn needs_good_release_serving(spec: &DeploymentSpec) -> bool {
    spec.steps().any(|(_, step)| step.deploys().is_beside_live())
}

/// Decides whether a job that has passed its gates may replace the one that holds its target, and how.
fn successor(older_run: &Run, older: &Job, newer_run: &Run, index: usize) -> Option<Successor> {
    if newer_run.id <= older_run.id || !supersedes(&newer_run.origin, &older_run.origin) {
        return None;
    }
    let newer = &newer_run.jobs[index];
    let successor = Successor {
        job: JobId { run: newer_run.id, index },
        is_of_same_lane: older_run.origin.mark_key(None) == newer_run.origin.mark_key(None),
        takes_over: !needs_good_release_serving(&older.work.spec) && !needs_good_release_serving(&newer.work.spec),
    };
    if older.can_be_superseded() {
        return Some(successor);
    }

    // Another pipeline that restarts the service, or applies one file, does not stand in for a deployment.
    let is_same_pipeline = older_run.origin.pipeline == newer_run.origin.pipeline;
    let overwrites_it = newer.work.spec.applying_steps().any(|(stage, step)| {
        stage.deploys() && stage.is_among(&newer_run.origin.stages) && (is_same_pipeline || step.deploys().is_whole())
    });
    // A schedule that asks for the same again would keep a slow rollout from ever ending.
    let has_new_inputs = newer_run.origin.inputs.iter().any(|(name, value)| older.inputs.get(name) != Some(value));
    let differs = newer.work.fingerprint != older.work.fingerprint || newer.work.has_new_outputs || has_new_inputs;
    // The rollout may be slow and sound, and then it would be wrong to undo its migration.
    let is_harmless = successor.takes_over || !older.has_own_rollback();
    (overwrites_it && differs && is_harmless).then_some(successor)
}

impl State {
    fn successor_of(&self, holder: JobId) -> Option<Successor> {
        let run = self.runs.get(&holder.run)?;
        let job = &run.jobs[holder.index];
        let newer = self.ledger.ready.get(job.work.target.as_ref()?)?;
        if !job.work.spec.deploys() {
            return None;
        }
        successor(run, job, self.runs.get(&newer.run)?, newer.index)
    }

    /// Ends the jobs that hold a target without having changed it, for newer ones. Returns whether there were any.
    pub(in crate::engine) fn supersede_idle_holders(&mut self, now: Time, commands: &mut Vec<Command>) -> bool {
        let holders = Vec::from_iter(self.ledger.ready.keys().filter_map(|target| self.ledger.lock_holder(target)));
        let mut has_ended_any = false;
        for holder in holders {
            if self.runs[&holder.run].jobs[holder.index].can_be_superseded()
                && let Some(successor) = self.successor_of(holder)
            {
                self.pass_on_versions(holder, successor.job);
                let reason = format!("run {} is newer", successor.job.run);
                self.with_job(now, holder, commands, |turn| turn.supersede(reason, successor.hold()));
                has_ended_any = true;
            }
        }
        has_ended_any
    }

    /// Asks each rollout that has a successor to give way, and takes back the requests that no longer hold.
    pub(in crate::engine) fn ask_to_give_way(&mut self, now: Time, commands: &mut Vec<Command>) {
        let mut changes = Vec::new();
        for (id, job) in self.jobs().filter(|(_, job)| job.holds_lock()) {
            // A daemon that is stopping would not start the successor.
            let wanted = if self.ledger.capacity > 0 { self.successor_of(id) } else { None };
            for (position, index, record) in job.attempts() {
                let is_rollout = wanted.is_some() && job.lone_rollout() == Some((position, index));
                let successor = if is_rollout { wanted } else { None };
                if successor != record.successor {
                    changes.push((
                        AttemptId { workspace: WorkspaceId { job: id, stage: position }, step: index },
                        successor,
                    ));
                }
            }
        }
        for (attempt, successor) in changes {
            self.with_job(now, attempt.workspace.job, commands, |turn| {
                turn.record_mut(attempt.workspace.stage, attempt.step).successor = successor;
                turn.commands.push(Command::GiveWay(attempt, successor.is_some()));
            });
        }
    }

    /// Lets the successor of an attempt that has given way carry on the versions that it was deploying.
    pub(in crate::engine) fn prepare_successor(&mut self, attempt: AttemptId) {
        let WorkspaceId { job: id, stage } = attempt.workspace;
        let job = self.runs.get(&id.run).and_then(|run| run.jobs.get(id.index));
        let record = job.and_then(|job| job.stages.get(stage)?.steps.get(attempt.step));
        if let Some(record) = record
            && record.is_attempt()
            && let Some(successor) = record.successor
        {
            self.pass_on_versions(id, successor.job);
        }
    }

    /// A version that came from an input stays until someone gives another. It would have, had the rollout ended.
    fn pass_on_versions(&mut self, from: JobId, to: JobId) {
        let mut pins = self.runs[&from.run].jobs[from.index].pins.clone();
        pins.retain(|_, pin| !pin.inputs.is_empty());
        let Some(run) = self.runs.get_mut(&to.run) else { return };
        let job = &mut run.jobs[to.index];
        if run.origin.keeps_versions && job.inherited.is_empty() {
            job.inherited = pins;
            self.ledger.changes.jobs.insert(to);
        }
    }

    /// Rolls back the rollouts that gave way to work which then deployed nothing. Returns whether there were any.
    pub(in crate::engine) fn roll_back_abandoned_rollouts(&mut self, now: Time) -> bool {
        let ledger = &self.ledger;
        let is_abandoned = |target: &_| ledger.lock_holder(target).is_none() && !ledger.ready.contains_key(target);
        let abandoned = Vec::from_iter(ledger.awaiting_successor.iter().filter(|target| is_abandoned(target)).cloned());
        let mut has_started_any = false;
        for target in abandoned {
            self.ledger.awaiting_successor.remove(&target);
            let state = self.ledger.target_mut(&target);
            let Some(unconfirmed_release) = state.unconfirmed_release.clone() else { continue };
            let Some(good) = state.release_to_restore(&unconfirmed_release) else { continue };
            state.good = Some(good.clone());
            let note =
                format!("{} gave way to newer work, which then deployed nothing", unconfirmed_release.describe());
            self.start_upkeep(now, Trigger::Rollback, &good, "belay".to_owned(), Some(note));
            has_started_any = true;
        }
        has_started_any
    }
}

impl JobContext<'_> {
    /// Ends a step that has given way, and returns how its job is to end. `unready` is what it was waiting for.
    pub fn give_way(&mut self, position: usize, index: usize, unready: &str) -> Failure {
        let record = self.record_mut(position, index);
        let successor = record.successor.take();
        record.message = Some(unready.to_owned());
        self.finish(position, index, StepStatus::Cancelled);
        let newer = match successor {
            Some(successor) => format!("run {}", successor.job.run),
            // The request was taken back too late.
            None => "newer work".to_owned(),
        };
        Failure {
            outcome: Outcome::Superseded,
            hold: successor.and_then(Successor::hold),
            is_taken_over: successor.is_some_and(|successor| successor.takes_over),
            ..Failure::new(format!("it gave way to {newer} while it waited for health: {unready}"))
        }
    }
}
