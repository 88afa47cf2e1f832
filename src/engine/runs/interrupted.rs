//! Takes up the runs that the record has, after the state has been lost.
//!
//! The record knows that a job had begun, and not how far it then got. So a job goes on only where that cannot repeat
//! a script. Otherwise its target needs attention.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::engine::dispatch::EventContext;
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::jobs::ending;
use crate::engine::releases::{late_health, lifecycle};
use crate::engine::{
    Hold, Job, Outcome, Phase, Release, ReleaseStatus, Role, RunId, StageRun, StageStatus, Trigger, Wait,
};
use crate::model::entities::all_of;

/// The runs that went with a lost state. The record does not keep a run that has ended.
#[derive(Clone, Debug, Default)]
pub struct LostRuns {
    /// The first run that the record knew nothing of.
    pub below: RunId,
    /// The earlier runs that had not ended, and so were taken up.
    pub kept: BTreeSet<RunId>,
}

impl LostRuns {
    pub fn contains(&self, run: RunId) -> bool {
        run < self.below && !self.kept.contains(&run)
    }
}

/// What becomes of a job that held its lock.
enum Recovery {
    /// It was waiting between steps, and goes on waiting.
    CarryOn,
    /// Every step is safe to repeat, so it deploys again from its start.
    DeployAgain,
    /// Only restoring, pruning, removing or observing was left, and those are safe to repeat.
    RepeatUpkeep,
    /// A script may be half done. Repeating it and undoing it are both guesses.
    AskOperator,
}

pub fn take_up_recorded_runs(context: &mut EventContext) {
    for id in context.state.find_jobs(Job::holds_lock) {
        let Some(mut job) = context.job(id) else { continue };
        job.touch();
        vacate_slots(&mut job);
        match choose_recovery(job.view()) {
            Recovery::CarryOn => {}
            Recovery::DeployAgain => deploy_again(&mut job),
            Recovery::RepeatUpkeep => repeat_upkeep(job.job),
            Recovery::AskOperator => ask_operator(&mut job),
        }
    }
}

/// A job with a lock keeps none of its attempts. One without a lock keeps its custom approval's, which will report.
fn vacate_slots(context: &mut JobContext) {
    for (_, record) in context.job.attempts() {
        if record.takes_slot() {
            context.ledger.slots.vacate(context.id.run);
        }
    }
}

fn choose_recovery(view: JobView) -> Recovery {
    let job = view.job;
    if job.stopping.is_some() {
        return Recovery::AskOperator;
    }
    let is_upkeep = |stage: &StageRun| matches!(stage.role, Role::Restore | Role::Tidy | Role::Remove | Role::Observe);
    let mut stages_left = job.stages.iter().filter(|stage| is_unfinished(stage)).peekable();
    if stages_left.peek().is_some() && stages_left.all(is_upkeep) {
        return Recovery::RepeatUpkeep;
    }
    // What earlier steps of its stage had left in the workspace is gone.
    let is_between_steps = !job.has_open_attempt() && !job.records().any(|(_, record)| record.has_acted);
    // The record hears when a release begins and when a person answers, but not when any other wait ends.
    let is_sure_to_wait = job.waiting.as_ref().is_some_and(Wait::needs_person)
        || job.phase() == Phase::Active && job.work.spec.deploys() && job.release.is_none();
    if is_between_steps && is_sure_to_wait {
        return Recovery::CarryOn;
    }
    let is_deploying = job.phase() == Phase::Active && !view.origin.trigger.is_maintenance();
    if is_deploying && view.run.cancelled_by.is_none() && is_safe_to_repeat(job) {
        return Recovery::DeployAgain;
    }
    Recovery::AskOperator
}

fn is_unfinished(stage: &StageRun) -> bool {
    matches!(stage.status, StageStatus::Pending | StageStatus::Running)
}

fn is_safe_to_repeat(job: &Job) -> bool {
    let steps = job.work.spec.stages.iter().flat_map(|stage| all_of(&stage.steps));
    steps.filter_map(|step| step.effects()).all(|effects| effects.is_repeatable || !effects.changes_target)
}

/// The release that was begun is left as one that has given way. If the new one deploys nothing, it is rolled back.
fn deploy_again(context: &mut JobContext) {
    if let Some(release) = lifecycle::close(context, ReleaseStatus::Superseded) {
        context.ledger.targets.await_successor(&release.target);
    }
    if let Some(target) = &context.job.work.target {
        context.ledger.locks.release(target);
    }
    let index = context.id.index;
    context.run.tickets.retain(|ticket| ticket.asker.is_none_or(|asker| asker.job != index));

    let mut fresh = Job::new(context.job.work.clone());
    fresh.inherited = std::mem::take(&mut context.job.inherited);
    fresh.gates_between = std::mem::take(&mut context.job.gates_between);
    *context.job = fresh;
}

fn repeat_upkeep(job: &mut Job) {
    for stage in job.stages.iter_mut().filter(|stage| is_unfinished(stage)) {
        *stage = StageRun::new(stage.role, stage.index);
    }
}

fn ask_operator(context: &mut JobContext) {
    let what = match (&context.job.undo, &context.job.release) {
        (Some(_), _) if context.origin.trigger == Trigger::Heal => "the healing".to_owned(),
        (Some(undo), _) => format!("the rollback to {}", undo.to.describe()),
        (None, Some(release)) => release.describe(),
        (None, None) => "it".to_owned(),
    };
    let note = format!("belay lost its state during run {}, so it cannot tell how far {what} got", context.id.run);
    let was_deploying = context.job.phase() == Phase::Active && context.job.stopping.is_none();
    if was_deploying && let Some(release) = &mut context.job.release {
        Arc::make_mut(release).is_result_lost = true;
    }
    context.job.is_aborted = true;
    if let Some(release) = lifecycle::close(context, ReleaseStatus::Failed) {
        let late_health = late_health::of_interrupted_job(context.view(), context.ledger, &release);
        context.job.release = Some(context.ledger.save(Release { late_health, ..Release::clone(&release) }));
    }
    context.job.stopping = None;
    context.call_for_attention(format!("{note}; look at what is live"));
    ending::end(context, Outcome::NeedsAttention, Some(note), Some(Hold::CutOff));
}
