//! `belay rollback`: takes back releases that had succeeded.

use std::sync::Arc;

use crate::engine::dispatch::EventContext;
use crate::engine::jobs::failure::Failure;
use crate::engine::runs::operator_actions::CancelMode;
use crate::engine::runs::{maintenance, operator_actions};
use crate::engine::{Hold, Job, Ledger, Pause, Release, ReleaseStatus, State, Trigger};

/// Pauses the target, and starts a run that takes it back to `to`.
///
/// The ledger changes at once, so nothing more is built on the undone releases even while the rollback itself waits
/// for the lock. `drift` is a note that the target differs from its live release, if it does.
pub fn roll_back(context: &mut EventContext, to: &Release, undone: &[Arc<Release>], by: String, drift: Option<String>) {
    let is_live = context.state.ledger.good(&to.target).is_some_and(|live| live.id == to.id);
    let note = if is_live { drift } else { None };
    let reason = Some(format!("a rollback to {}", to.describe()));
    let pause = Pause { by: by.clone(), reason, at: context.now, is_for_second_name: false };
    operator_actions::pause(context, &to.target, pause);
    reinstate(&mut context.state.ledger, to);
    revoke(context, undone, &Hold::RolledBack);
    maintenance::supersede_waiting_heal(context, &to.target, format!("{by} asked for a rollback"));
    if let Some(holder) = context.state.ledger.lock_holder(&to.target)
        && let Some(mut holder) = context.job(holder)
    {
        // The target is no longer as that job found it. So even if it has changed nothing, it must not put back what it
        // found.
        holder.job.found_clean = false;
        holder.job.displaced = None;
        let failure = Failure::cancelled(format!("cancelled by {by}, for a rollback"));
        operator_actions::cancel_job(&mut holder, failure, CancelMode::SpareRollback);
    }
    maintenance::submit(context, Trigger::Rollback, to, by, note);
}

/// Makes `to` its target's good release again, and lifts the bars and holds on it.
///
/// The release that was good is still running, so it becomes the unconfirmed one, unless the target has one already.
fn reinstate(ledger: &mut Ledger, to: &Release) {
    ledger.targets.stop_awaiting_successor(&to.target);
    let state = ledger.targets.edit(&to.target);
    let replaced = state.good.replace(to.clone().into());
    if state.unconfirmed_release.is_none() {
        state.unconfirmed_release = replaced.filter(|good| good.id != to.id);
    }
    if !state.bars.is_empty() {
        let restored = to.contents();
        state.bars.retain(|bar| bar.release != to.id && !(bar.is_on_versions && bar.covers_fields(&restored)));
    }
    ledger.save(Release { status: ReleaseStatus::Succeeded, undone: None, ..to.clone() });
    ledger.marks.reinstate(to);
}

/// Marks successful releases of one target as rolled back, and puts `hold` on their fingerprints.
///
/// In the unfinished runs, what comes after those releases is blocked, and their promotions are cancelled.
pub fn revoke(context: &mut EventContext, undone: &[Arc<Release>], hold: &Hold) {
    let Some(target) = undone.first().map(|release| &release.target) else { return };
    context.state.agenda.wake_all();
    let State { runs, ledger, .. } = &mut *context.state;
    let running = ledger.targets.get(target).and_then(|state| Some(state.unconfirmed_release.as_ref()?.id));
    for release in undone {
        // The one that is running has left the target only once the rollback has worked.
        let undone_at = if running == Some(release.id) { None } else { Some(context.now) };
        ledger.save(Release { status: ReleaseStatus::RolledBack, undone: undone_at, ..Release::clone(release) });
        ledger.marks.revoke(release.id, hold);
        for run in runs.values_mut() {
            run.progress.revoked.insert(release.id);
            ledger.changes.runs.insert(run.id);
        }
    }
    for id in context.state.find_jobs(|job| promotes_any_of(job, undone)) {
        let Some(mut job) = context.job(id) else { continue };
        // No hold is needed, as the source no longer offers that release.
        let failure = Failure { hold: None, ..Failure::cancelled(format!("cancelled, as {target} was rolled back")) };
        operator_actions::cancel_job(&mut job, failure, CancelMode::SpareRollback);
    }
}

fn promotes_any_of(job: &Job, releases: &[Arc<Release>]) -> bool {
    let Some(promotion) = &job.work.promotion else { return false };
    releases.iter().any(|release| promotion.sources.contains(&release.id))
}
