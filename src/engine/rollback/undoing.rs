//! Begins and ends the part of a job that takes its target back to an earlier release.

use std::sync::Arc;

use crate::base::time::Time;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::failure::Failure;
use crate::engine::jobs::{ending, note};
use crate::engine::ledger::renames;
use crate::engine::rollback::{current_secrets, undo_stages};
use crate::engine::{Hold, Job, Ledger, Outcome, Phase, Release, ReleaseStatus, Role, StageRun, Trigger};
use crate::engine::{TargetState, left_as_is, version_probe};
use crate::model::catalog::TargetId;

/// A rollback, a heal or a removal under way. Its steps add their outputs to these copies of the two releases.
#[derive(Clone, Debug)]
pub struct Undo {
    /// The release that is being undone, whose `rollback` steps run.
    pub from: Arc<Release>,
    /// The release to go back to. For a heal, a removal or a rollback to the live release, it is the same release as
    /// `from`: the one that is applied again, or whose objects are deleted.
    pub to: Arc<Release>,
    /// How the job ends if the rollback works.
    pub outcome: Outcome,
    /// The hold that the job's fingerprint then gets.
    pub hold: Option<Hold>,
    /// Whether the two releases differ in nothing but secrets, so that the old values are to come back.
    pub restores_secrets: bool,
    /// What it leaves as it is, as sentences.
    pub left: Vec<String>,
    /// Once its stages have run, `to` with the service's `observe` script as its only step.
    pub observed: Option<Arc<Release>>,
}

impl Undo {
    /// Describes work on one release, as a heal or a removal is.
    pub fn in_place(release: Arc<Release>) -> Self {
        Self {
            from: release.clone(),
            to: release,
            outcome: Outcome::Succeeded,
            hold: None,
            restores_secrets: false,
            left: Vec::new(),
            observed: None,
        }
    }
}

/// Adds the stages that go from one release back to another. If they work, the job ends with `outcome` and `hold`.
pub fn begin(
    context: &mut JobContext,
    mut from: Arc<Release>,
    mut to: Arc<Release>,
    outcome: Outcome,
    hold: Option<Hold>,
) {
    // Once it is being undone, a release that was cut off must not become live for being seen.
    let interrupted = context.ledger.targets.get(&from.target).and_then(TargetState::interrupted_release);
    if interrupted.is_some_and(|interrupted| interrupted.id == from.id) {
        from = context.ledger.save(Release { late_health: None, ..Release::clone(&from) });
    }
    let restores_secrets = from.differs_only_in_secrets(&to);
    if !restores_secrets {
        to = current_secrets::apply_to(context.ledger, &to, &from);
        from = current_secrets::apply_to(context.ledger, &from, &from);
        current_secrets::store(context.ledger, &to);
    }
    let to = renames::under_current_names(&context.ledger.marks, to, &from);
    let left = left_as_is(&from, &to);
    let (stages, to) = undo_stages::stages(&from, to);
    context.job.stages.extend(stages);
    context.job.undo = Some(Undo { from, to, outcome, hold, restores_secrets, left, observed: None });
    context.job.change_to(Phase::Undoing);
}

/// Ends a job whose stages have undone a release, healed the target or removed it.
///
/// If the service has an `observe` script, that runs first, and the job comes here again if it passes.
pub fn complete(context: &mut JobContext, undo: Undo) {
    if start_observing(context, &undo) {
        return;
    }
    match context.origin.trigger {
        Trigger::Heal => ending::end(context, undo.outcome, Some(format!("healed to {}", undo.to.describe())), None),
        Trigger::Remove => {
            // After a rename, the release is its successor's, so only the job names the right target.
            if let Some(target) = &context.job.work.target {
                context.ledger.forget(target);
            }
            ending::end(context, undo.outcome, Some("its objects are deleted, and it is forgotten".to_owned()), None);
        }
        _ if has_skipped_every_step(context.job) => {
            ending::fail(context, Failure::new("every step that would have restored it was skipped".to_owned()));
        }
        _ => {
            note_restored(context.ledger, &undo, context.now);
            let success = format!("rolled back to {}", undo.to.describe());
            if undo.left.is_empty() {
                note::add_plain_rollback(context.job, &success);
            } else {
                note::add(context.job, &format!("{success}, but {}", undo.left.join("; ")));
            }
            ending::end(context, undo.outcome, None, undo.hold);
        }
    }
}

/// Adds the stage that checks which version the target runs now. Returns whether it has.
///
/// The script is chosen this late, so that one which was corrected while the job waited for an approval counts.
fn start_observing(context: &mut JobContext, undo: &Undo) -> bool {
    let has_nothing_to_check = match context.origin.trigger {
        Trigger::Heal => false,
        Trigger::Remove => true,
        _ => has_skipped_every_step(context.job),
    };
    if has_nothing_to_check || undo.observed.is_some() {
        return false;
    }
    let Some(probe) = version_probe(context.ledger, &undo.to) else { return false };
    context.touch();
    let observed = Some(undo.to.observed_by(&probe).into());
    context.job.undo = Some(Undo { observed, ..undo.clone() });
    context.job.stages.push(StageRun::new(Role::Observe, 0));
    true
}

/// Says why the target needs attention, after the stages of `undo` have failed with `message`.
pub fn describe_failure(undo: &Undo, trigger: Trigger, target: &TargetId, message: &str) -> String {
    match trigger {
        Trigger::Heal => {
            format!("healing failed, and has stopped until `belay resume {}`: {message}", target.arguments())
        }
        Trigger::Remove => format!("its objects were not all deleted: {message}"),
        _ if undo.observed.is_some() => format!("the rollback to {} is not confirmed: {message}", undo.to.describe()),
        _ => format!("the rollback to {} failed: {message}", undo.to.describe()),
    }
}

/// Tells whether a rollback has run nothing: it had no stages, or only replays in which no step started.
fn has_skipped_every_step(job: &Job) -> bool {
    let mut undoing = job.stages.iter().filter(|stage| stage.role != Role::Deploy);
    undoing.all(|stage| stage.role == Role::Replay && stage.started.is_none())
}

/// Updates a target's state after a rollback has worked, and marks the undone release as rolled back.
///
/// The target's good release was set when the rollback was decided on, and is left as it is.
fn note_restored(ledger: &mut Ledger, undo: &Undo, now: Time) {
    let Undo { from, to, .. } = undo;
    let state = ledger.targets.edit(&to.target);
    let unconfirmed = state.unconfirmed_release.take();
    // Someone may have asked for a rollback to yet another release meanwhile. Then that has `to` left to undo.
    if state.good.as_ref().is_some_and(|good| good.id != to.id) {
        state.unconfirmed_release = Some(to.clone());
    }
    state.attention = None;
    state.disturbed = Some((from.quiet_until, now));
    if let Some(undone) = unconfirmed
        && undone.id == from.id
        && undone.status != ReleaseStatus::Succeeded
    {
        ledger.save(Release { status: ReleaseStatus::RolledBack, undone: Some(now), ..Release::clone(&undone) });
    }
}
