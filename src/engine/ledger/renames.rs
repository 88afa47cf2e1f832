//! Passes what belay knows of a renamed target, or of a target of a renamed pipeline, on to the new name.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::dispatch::EventContext;
use crate::engine::runs::{maintenance, submission};
use crate::engine::{
    Changes, Job, JobId, Mark, MarkKey, Marks, PAUSED_BY_BELAY, Release, Run, RunId, State, Succession, TargetState,
    Targets,
};
use crate::model::catalog::TargetId;

/// Withdraws the work that waits under the old name, and queues the rename.
pub fn begin(context: &mut EventContext, succession: Succession) {
    let mut waiting = Vec::new();
    for run in context.state.runs.values() {
        let origin = &run.origin;
        if origin.trigger.is_maintenance()
            || origin.pipeline != succession.old.pipeline
            || origin.git_ref != succession.git_ref
        {
            continue;
        }
        for (id, job) in run.jobs_with_ids() {
            if job.is_on(&succession.old.target) && job.has_yet_to_begin() {
                waiting.push(id);
            }
        }
    }
    submission::withdraw(context, &waiting, "a commit renamed it");
    maintenance::supersede_waiting_heal(context, &succession.old.target, "a commit renamed it".to_owned());
    context.state.ledger.successions.push(succession);
}

/// Carries out each queued rename whose old target no run is at work on, in the order of their commits.
///
/// That moves the mark, and if the target's name has changed, its state too. The other renames stay queued, and this is
/// called again after every event.
pub fn carry_out_unblocked(state: &mut State) {
    let State { runs, ledger, agenda, .. } = state;
    for succession in ledger.successions.take_unblocked(|succession| run_at_work(runs, succession)) {
        let Succession { old, new, .. } = &succession;
        agenda.wake_target(&old.target);
        agenda.wake_target(&new.target);
        ledger.marks.rename(&succession);
        if old.target != new.target && move_target_state(&mut ledger.targets, &succession) {
            ledger.changes.renamed.push((old.target.clone(), new.target.clone()));
            if ledger.looks.remove(&old.target) {
                ledger.looks.add(&new.target);
            }
            rename_releases_of_jobs(runs, &succession, &mut ledger.changes);
        }
        ledger.targets.rename_pipeline_in_bars(&new.target, &old.pipeline, &new.pipeline);
    }
}

/// Returns a run that a rename has to wait for: one with a job that holds the old target's lock, or if the releases are
/// to move, with any unfinished job there.
fn run_at_work(runs: &BTreeMap<RunId, Run>, succession: &Succession) -> Option<RunId> {
    let is_moved = succession.moves_releases && succession.old.target != succession.new.target;
    let is_at_work =
        |job: &Job| job.is_on(&succession.old.target) && (job.holds_lock() || is_moved && job.outcome().is_none());
    runs.values().find(|run| run.jobs.iter().any(is_at_work)).map(|run| run.id)
}

/// Gives the new target the old one's pause and bars, and its releases if those are to move. Returns whether they have.
///
/// Nothing moves if the old target has passed its state on already, or the new one has releases of its own.
fn move_target_state(targets: &mut Targets, succession: &Succession) -> bool {
    let old = &succession.old.target;
    let new = &succession.new.target;
    let Some(state) = targets.get(old).filter(|state| state.successor(old).is_none()).cloned() else { return false };
    let successor = targets.edit(new);
    if successor.has_own_releases(new) {
        return false;
    }
    let own_pause = successor.paused.take().filter(|pause| pause.by != PAUSED_BY_BELAY);
    let mut inherited_pause = state.paused;
    let pause_left = inherited_pause.take_if(|pause| pause.is_for_second_name);
    let paused = inherited_pause.or(own_pause);
    *successor = TargetState { paused, bars: state.bars, doubt: successor.doubt.take(), ..TargetState::default() };
    if !succession.moves_releases {
        return false;
    }

    let renamed = |release| with_target(release, new);
    successor.good = state.good.as_ref().map(renamed);
    successor.unconfirmed_release = state.unconfirmed_release.as_ref().map(renamed);
    successor.equivalents = state.equivalents.releases().iter().map(renamed).collect();
    successor.attention = state.attention;
    successor.disturbed = state.disturbed;
    successor.doubt = state.doubt;

    // The old name is kept only for its pause, or if it has objects that someone may want to remove.
    let mut left = TargetState { paused: pause_left, ..Default::default() };
    let has_objects =
        successor.good.iter().chain(&successor.unconfirmed_release).any(|release| release.spec.is_restorable());
    if has_objects {
        left.good = successor.good.clone();
        left.unconfirmed_release = successor.unconfirmed_release.clone();
    }
    if has_objects || left.paused.is_some() {
        *targets.edit(old) = left;
    } else {
        targets.remove(old);
    }
    true
}

/// Gives the new target's name to the copies of releases that unfinished runs hold.
///
/// Such a run may yet record a test of one of them, or undo it, and would otherwise save it under the old name.
fn rename_releases_of_jobs(runs: &mut BTreeMap<RunId, Run>, succession: &Succession, changes: &mut Changes) {
    for run in runs.values_mut() {
        for (index, job) in run.jobs.iter_mut().enumerate() {
            for release in job.release.iter_mut().chain(&mut job.replaced) {
                if release.target == succession.old.target {
                    *release = with_target(release, &succession.new.target);
                    changes.jobs.insert(JobId { run: run.id, index });
                }
            }
        }
    }
}

fn with_target(release: &Arc<Release>, target: &TargetId) -> Arc<Release> {
    Arc::new(Release { target: target.clone(), ..Release::clone(release) })
}

/// Returns the release `to`, for a rollback from `from`, with its target's current names in its spec.
///
/// Scripts often install by name. After `api` has become `orders` and been deployed as that, replaying an old release
/// as `api` would leave `orders` running what is being undone. So the names change once anything has been deployed
/// under the new ones. A release with declarative steps keeps its own.
pub fn under_current_names(marks: &Marks, to: Arc<Release>, from: &Release) -> Arc<Release> {
    if to.deployed_as() == to.target || to.spec.is_restorable() {
        return to;
    }
    let has_own_mark = |(key, mark): (&MarkKey, &Mark)| {
        key.target.as_ref() == Some(&to.target) && !mark.is_inherited && mark.proof.release.is_some()
    };
    if from.deployed_as() != to.target && !marks.iter().any(has_own_mark) {
        return to;
    }
    Arc::new(Release { spec: to.spec.renamed(&to.target).into(), ..Release::clone(&to) })
}
