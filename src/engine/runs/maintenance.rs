//! Runs that no pipeline describes: a manual rollback, healing, and removing a target.

use std::sync::Arc;

use crate::engine::dispatch::EventContext;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::ending;
use crate::engine::ledger::renames;
use crate::engine::rollback::undoing::Undo;
use crate::engine::rollback::{undo_stages, undoing};
use crate::engine::runs::submission;
use crate::engine::{
    Job, Node, NodeKind, Origin, Outcome, Phase, Proposal, Release, Role, Shape, StageRun, StepStatus, TargetState,
    Trigger, Work, with_current_secrets,
};
use crate::model::catalog::TargetId;
use crate::model::plan::StageConstraints;

/// Starts a run that deletes a target's objects.
pub fn submit_removal(context: &mut EventContext, target: TargetId, by: String) {
    if let Some(last) = context.state.ledger.targets.get(&target).and_then(TargetState::last_deployed_release) {
        let release = Release { target, ..Release::clone(last) };
        submit(context, Trigger::Remove, &release, by, None);
    }
}

/// Starts a run that applies a target's live release again.
pub fn submit_healing(context: &mut EventContext, target: &TargetId, drift: String) {
    if let Some(good) = context.state.ledger.good(target).cloned() {
        submit(context, Trigger::Heal, &good, String::new(), Some(drift));
    }
}

/// Ends a heal that holds a target only to wait for an approval, so that other work can have the target. Returns whether
/// there was one.
///
/// It leaves no hold and calls for no attention. If the drift outlasts the other work, the target is healed again.
pub fn supersede_waiting_heal(context: &mut EventContext, target: &TargetId, reason: String) -> bool {
    let Some(holder) = context.state.ledger.lock_holder(target) else { return false };
    let Some(mut holder) = context.job(holder) else { return false };
    if holder.origin.trigger != Trigger::Heal || !only_waits_for_approval(holder.job) {
        return false;
    }
    ending::supersede(&mut holder, reason, None);
    true
}

/// Tells whether a job has an approval step open, and no other but those in the background.
fn only_waits_for_approval(job: &Job) -> bool {
    let mut is_asking = false;
    for (at, record) in job.records() {
        let is_under_way = record.is_open() && record.status != StepStatus::Pending;
        if !is_under_way || record.is_frame() || record.shape == Shape::Background {
            continue;
        }
        if !job.step(at).action.is_veto() {
            return false;
        }
        is_asking = true;
    }
    is_asking && job.stopping.is_none()
}

/// Starts a run with one job on the target of the release `of`, for the person `by`.
///
/// The job has no stages yet. [`begin`] chooses them once it has the lock, as the target may change meanwhile. A
/// `note` says that the target has drifted from that release.
pub fn submit(context: &mut EventContext, trigger: Trigger, of: &Release, by: String, note: Option<String>) {
    let origin = Origin {
        trigger,
        actor: by,
        retry_of: None,
        fingerprint: None,
        stages: Vec::new(),
        ..Origin::clone(&of.origin)
    };
    let work = Work {
        target: Some(of.target.clone()),
        spec: of.spec.clone(),
        fingerprint: of.fingerprint,
        nodes: vec![0],
        since: None,
        guards: Vec::new(),
        promotion: None,
        has_new_outputs: false,
    };
    let mut job = Job::new(work);
    job.stages.clear();
    job.note = note;
    let node = Node {
        after: Vec::new(),
        kind: NodeKind::Stage { job: 0, index: 0 },
        constraints: StageConstraints::default(),
    };
    let run = submission::number(context.state, context.now, Proposal { origin, nodes: vec![node], jobs: vec![job] });
    submission::insert(context.state, run);
}

/// Gives the job its stages, now that it has the lock, or ends it if there is nothing left to do.
pub fn begin(context: &mut JobContext) {
    let Some(target) = context.job.work.target.clone() else { return };
    let trigger = context.origin.trigger;
    if trigger == Trigger::Heal
        && let Some(why) = context.ledger.obstacle_to_healing(&target, context.now)
    {
        return ending::end(context, Outcome::Cancelled, Some(format!("not healed, as {why}")), None);
    }
    let state = context.ledger.targets.get(&target).cloned().unwrap_or_default();
    let may_differ = state.attention.is_some() || context.job.note.is_some();
    match (trigger, state.unconfirmed_release, state.good) {
        (Trigger::Heal, _, Some(good)) => begin_healing(context, good),
        (Trigger::Remove, Some(last), _) | (Trigger::Remove, None, Some(last)) => {
            run_in_place(context.job, vec![StageRun::new(Role::Remove, 0)], last)
        }
        // By now the release to go back to is the target's good one, and what is running is the unconfirmed one.
        (_, Some(unconfirmed), Some(good)) => undoing::begin(context, unconfirmed, good, Outcome::Succeeded, None),
        // There is no release to undo, but the target may not be as the good one left it.
        (_, None, Some(good)) if may_differ => begin_healing(context, good),
        (_, _, good) => {
            let note = good.map(|good| format!("{} is live already, so nothing was applied", good.describe()));
            ending::end(context, Outcome::Succeeded, note, None);
        }
    }
}

fn begin_healing(context: &mut JobContext, mut live: Arc<Release>) {
    // Scripts read their secrets anew, and the old values may have been revoked.
    if !live.spec.is_restorable() {
        live = with_current_secrets(context.ledger, &live);
        live = renames::under_current_names(&context.ledger.marks, live.clone(), &live);
    }
    let (stages, live) = undo_stages::healing_stages(live);
    run_in_place(context.job, stages, live);
}

/// Has a job run `stages` with the spec and files of `release`. A heal or a removal is kept as an [`Undo`] from a
/// release to itself, so it ends, and fails, by the same code as a rollback.
fn run_in_place(job: &mut Job, stages: Vec<StageRun>, release: Arc<Release>) {
    job.stages.extend(stages);
    job.undo = Some(Undo::in_place(release));
    job.change_to(Phase::Undoing);
}
