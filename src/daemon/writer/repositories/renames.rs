//! Keeps a rename from stepping round a pause, a hold, a bar or a freeze.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::second_names;
use crate::base::snapshot::RefName;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::triggers;
use crate::engine::trigger::{Planned, Renames, find_renames};
use crate::engine::{Event, ManualFreeze, PAUSED_BY_BELAY, Pause, PipelineTarget, Succession};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, Revision};

/// A target that is paused, because it may be another target under another name.
pub(super) struct Doubt {
    pub target: TargetId,
    pub reason: String,
}

/// Follows the renames between a ref's last tip and its new one. It hands each old name's state to its successor, and
/// pauses the new targets that it is unsure of.
///
/// Call this after the new tip is in place, but before `load_gate_rules`. It needs the old rules to tell what was
/// frozen, and then loads the new ones to tell whether that still is.
pub(super) fn follow(
    transaction: &mut Transaction,
    first_branch: Option<&RefName>,
    git_ref: &RefName,
    last_tip: Option<&Revision>,
) -> Result<(), StoreError> {
    second_names::unpause_unused(transaction);
    let is_first_branch = first_branch == Some(git_ref);
    let first_tip = transaction.daemon.first_tip().map(|(_, tip)| tip.clone());
    let tip = transaction.daemon.tips[git_ref].clone();
    // A new ref is compared with the first branch, from which it most likely came.
    let Some(last_tip) = last_tip.or(first_tip.as_deref()) else { return Ok(()) };
    let mut renames = find_renames(&transaction.daemon.state.ledger, git_ref, last_tip, &tip);
    // Another ref deploys only by a push, so its other pipelines' names do not matter.
    if !is_first_branch {
        renames.appeared.retain(|name| renames.after.known(name).plan.on_push);
        renames.successors.retain(|(_, name)| renames.after.known(name).plan.on_push);
    }
    if renames.successors.is_empty() && renames.appeared.is_empty() {
        return Ok(());
    }

    // These three are worked out first, as passing the state on changes what they read.
    let mut doubts = doubts(transaction.daemon, git_ref, &renames);
    let second_names = second_names::find(transaction.daemon, is_first_branch, &renames);
    let frozen: Vec<_> =
        renames.successors.iter().filter(|(old, _)| is_frozen(transaction.daemon, &renames, old)).collect();
    for (old, new) in &renames.successors {
        let succession = succession(transaction.daemon, first_branch, git_ref, &renames, old, new);
        pass_on(transaction, succession);
    }
    if is_first_branch {
        triggers::rename_in_waiting_events(transaction.daemon, &tip, &renames.successors)?;
    }

    let daemon = &mut *transaction.daemon;
    daemon.load_gate_rules();
    for (old, new) in frozen {
        if daemon.state.ledger.freeze_on(&renames.after.known(new).content.spec, daemon.now).is_none() {
            let reason = format!("it was frozen as {}, and no freeze names it now", old.target);
            doubts.push(Doubt { target: new.target.clone(), reason });
        }
    }
    for PipelineTarget { target, .. } in &renames.appeared {
        // An old name that comes back beside its successor starts afresh.
        if transaction.daemon.state.ledger.targets.get(target).is_some_and(|state| state.successor(target).is_some()) {
            transaction.decide(Event::Forget(target.clone()));
        }
    }
    for doubt in doubts {
        pause(transaction, doubt, Cause::MayBeStopped);
    }
    for doubt in second_names {
        pause(transaction, doubt, Cause::SecondName);
    }
    Ok(())
}

#[derive(PartialEq)]
enum Cause {
    /// The target may be a paused, held or frozen one under a new name.
    MayBeStopped,
    /// The first branch has the same installation under another name. See [`second_names`].
    SecondName,
}

/// Pauses a target in belay's own name, unless it is paused already.
fn pause(transaction: &mut Transaction, Doubt { target, reason }: Doubt, cause: Cause) {
    if transaction.daemon.state.ledger.paused(&target).is_some() {
        return;
    }
    transaction.log(format!("paused {target}: {reason}"));
    transaction.audit(PAUSED_BY_BELAY, "pause", &reason).target = Some(target.clone());
    let pause = Pause {
        by: PAUSED_BY_BELAY.to_owned(),
        reason: Some(reason),
        at: transaction.daemon.now,
        is_for_second_name: cause == Cause::SecondName,
    };
    transaction.decide(Event::Pause(target, pause));
}

/// Hands an old name's state to its successor.
fn pass_on(transaction: &mut Transaction, succession: Succession) {
    let old = &succession.old.target;
    let new = &succession.new.target;
    if old != new {
        transaction.audit(PAUSED_BY_BELAY, "rename", format!("from {old}")).target = Some(new.clone());
        transaction.log(format!("{new} takes the place of {old}"));
        let freezes = freezes_after_rename(transaction.daemon, old, new);
        transaction.decide(Event::ManualFreezes(freezes));
    }
    transaction.decide(Event::Rename(Box::new(succession)));
}

/// Describes one rename for the engine.
fn succession(
    daemon: &DaemonState,
    first_branch: Option<&RefName>,
    git_ref: &RefName,
    renames: &Renames,
    old: &PipelineTarget,
    new: &PipelineTarget,
) -> Succession {
    // If the last commit was broken, the old name is compared as it was when belay last tried it.
    let marked = if renames.before.contains(old) { None } else { marked_revision(daemon, git_ref, old) };
    let before = renames.before.get(old).or_else(|| Planned::find(marked.as_ref()?, old));
    let after = renames.after.known(new);
    Succession {
        git_ref: git_ref.clone(),
        old: old.clone(),
        new: new.clone(),
        old_basis: before.map(|planned| planned.basis()),
        new_basis: after.basis(),
        has_new_version: before
            .is_some_and(|before| written_versions(&before.content.spec) != written_versions(&after.content.spec)),
        moves_releases: !is_still_deployed(daemon, first_branch, old)
            && before.is_none_or(|before| before.is_same_installation(&after)),
        waits_for: None,
    }
}

/// Tells whether some ref still deploys a target under its old name.
fn is_still_deployed(daemon: &DaemonState, first_branch: Option<&RefName>, old: &PipelineTarget) -> bool {
    for (git_ref, tip) in &daemon.tips {
        for plan in tip.healthy_plans() {
            if plan.job_for(&old.target).is_none_or(|job| job.content.is_err()) {
                continue;
            }
            // A ref that has only been watched, such as an idle release branch, has no claim to the releases.
            let key = PipelineTarget { pipeline: plan.id().to_owned(), ..old.clone() }.mark_key(git_ref);
            let mark = daemon.state.ledger.marks.get(&key);
            let has_deployed =
                plan.on_push && mark.is_some_and(|mark| mark.run.is_some() || mark.proof.release.is_some());
            if has_deployed || first_branch == Some(git_ref) {
                return true;
            }
        }
    }
    false
}

/// Reads the commit at which a pipeline last finished with a target.
fn marked_revision(daemon: &DaemonState, git_ref: &RefName, name: &PipelineTarget) -> Option<Arc<Revision>> {
    daemon.revision(&daemon.state.ledger.marks.get(&name.mark_key(git_ref))?.commit, git_ref).ok()
}

/// Lists the versions as Git spells them.
fn written_versions(spec: &DeploymentSpec) -> Vec<(String, String)> {
    let is_version =
        |field: &str| field.starts_with("artifacts.") && (field.ends_with(".tag") || field.ends_with(".digest"));
    spec.definition().into_iter().filter(|(field, _)| is_version(field)).collect()
}

/// Tells whether a freeze covers a target as the old tip planned it, or else as it is live.
fn is_frozen(daemon: &DaemonState, renames: &Renames, name: &PipelineTarget) -> bool {
    let ledger = &daemon.state.ledger;
    let planned = renames.before.get(name).map(|planned| &planned.content.spec);
    let spec = planned.or(ledger.good(&name.target).map(|live| &live.spec));
    spec.is_some_and(|spec| ledger.freeze_on(spec, daemon.now).is_some())
}

/// Lists the new targets that might be a paused, held or frozen target under another name.
fn doubts(daemon: &DaemonState, git_ref: &RefName, renames: &Renames) -> Vec<Doubt> {
    let ledger = &daemon.state.ledger;
    let mut doubts = Vec::new();
    for old in renames.vanished.iter().chain(&renames.orphans) {
        let is_held = ledger.marks.get(&old.mark_key(git_ref)).is_some_and(|mark| mark.hold.is_some());
        let state = if ledger.paused(&old.target).is_some() {
            "paused"
        } else if is_held || ledger.has_bars(&old.target) {
            "held"
        } else if is_frozen(daemon, renames, old) {
            "frozen"
        } else {
            continue;
        };
        for new in &renames.appeared {
            let is_new = ledger.targets.get(&new.target).is_none_or(|known| !known.has_own_releases(&new.target));
            let is_neighbour = new.target.environment == old.target.environment || new.pipeline == old.pipeline;
            // An orphan may stay for years, and must not pause every service that is added beside it.
            let has_same_image = || {
                let image = ledger.good(&old.target).and_then(|live| live.spec.primary_image());
                image.is_some() && image == renames.after.known(new).content.spec.primary_image()
            };
            let is_related = new.target.service == old.target.service
                || is_neighbour && (renames.vanished.contains(old) || has_same_image());
            // Pauses, bars and freezes stay with a target that only changes its pipeline. A hold does not.
            let is_in_doubt = if new.target == old.target { is_held } else { is_new && is_related };
            if is_in_doubt {
                let reason = format!(
                    "{} of `{}` was {state} when it left Git, and this may be it under a new name; \
                     say so with `renamed_from`, or run `belay resume {}`",
                    old.target,
                    old.pipeline,
                    new.target.arguments()
                );
                doubts.push(Doubt { target: new.target.clone(), reason });
            }
        }
    }
    doubts
}

/// Copies each manual freeze that covered the old target to the new one. The old freeze goes once it covers nothing.
fn freezes_after_rename(daemon: &DaemonState, old: &TargetId, new: &TargetId) -> Vec<ManualFreeze> {
    let planned = daemon.tips.values().flat_map(|tip| tip.healthy_plans()).flat_map(|plan| &plan.jobs);
    let planned = BTreeSet::from_iter(planned.flat_map(|job| &job.target));
    let mut manual_freezes: Vec<ManualFreeze> = Vec::new();
    for freeze in daemon.state.ledger.manual_freezes.iter() {
        if !freeze.scope.matches(old) || freeze.scope.matches(new) {
            manual_freezes.push(freeze.clone());
            continue;
        }
        if planned.iter().any(|target| freeze.scope.matches(target)) {
            manual_freezes.push(freeze.clone());
        }
        manual_freezes.push(ManualFreeze { scope: freeze.scope.renamed(old, new), ..freeze.clone() });
    }
    manual_freezes
}
