//! Chooses what a manual rollback goes back to, and starts it.

use std::sync::Arc;

use indexmap::IndexSet;

use super::first_wait;
use super::permissions::reachable_targets;
use crate::daemon::queries::DaemonState;
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{Acted, Note, RollbackRequest};
use crate::engine::{
    Bar, Event, Release, ReleaseId, ReleaseStatus, TargetState, Trigger, Wait, left_as_is, objection_of_policies,
};
use crate::model::catalog::TargetId;
use crate::model::statement::Statement;
use crate::system::access::{Principal, Role};
use crate::system::rejection::{Rejection, RejectionCode};

const MOST_CHANGES_SHOWN: usize = 12;

/// One target's rollback, worked out and not started yet.
struct Rollback {
    /// The release to restore.
    to: Arc<Release>,
    /// The successful releases that came after `to`.
    undone: Vec<Arc<Release>>,
    bars: Vec<Bar>,
    notes: Vec<Note>,
}

pub(super) fn roll_back(
    transaction: &mut Transaction,
    request: &RollbackRequest,
    who: &Principal,
) -> Result<Acted, Rejection> {
    if request.targets.environment.is_none() {
        return Err(RejectionCode::Invalid.because("a rollback needs an environment", "name the one to roll back"));
    }
    let daemon = &*transaction.daemon;
    let targets = reachable_targets(daemon, &request.targets, who)?;
    for target in &targets {
        // Until then, the release before the live one may not be what the state says.
        if let Some(obstacle) = daemon.state.ledger.looks.obstacle(target, Trigger::Rollback) {
            let message =
                Statement::about(target, format!("may have changed since this state was saved, and {obstacle}"));
            return Err(RejectionCode::Unavailable.because(message, "try again once belay has seen it"));
        }
    }
    let mut remarks = Vec::new();
    let destinations = match request.to {
        Some(id) => {
            let named = named_release(daemon, id, &request.targets.service, &targets)?;
            check_may_restore(daemon, &named, who)?;
            vec![release_that_installs(daemon, named, &mut remarks)?]
        }
        None => previous_releases(daemon, &targets, &mut remarks)?,
    };
    if destinations.is_empty() {
        let hint = format!("`belay history {}` lists its releases, and `--to` names one", request.targets.service);
        let message = Statement::list(remarks).preceded_by("there is nothing to restore: ");
        return Err(RejectionCode::Conflict.because(message, hint));
    }
    // Everything that can fail comes first, so that no target is rolled back if the request is refused.
    let mut rollbacks = Vec::new();
    for to in destinations {
        rollbacks.push(Rollback::prepare(daemon, to)?);
    }
    let mut acted = Acted::new([], remarks);
    for rollback in rollbacks {
        rollback.start(transaction, who, &mut acted);
    }
    Ok(acted)
}

impl Rollback {
    /// Works out what restoring a release undoes and bars, without changing anything.
    fn prepare(daemon: &DaemonState, to: Arc<Release>) -> Result<Self, Rejection> {
        check_restorable(daemon, &to)?;
        let mut undone = Vec::new();
        for release in daemon.store.releases().list_back_through(&to.target, |release| release.id <= to.id)? {
            if release.id > to.id && release.status == ReleaseStatus::Succeeded {
                undone.push(Arc::new(release));
            }
        }
        let state = daemon.state.ledger.targets.get(&to.target).cloned().unwrap_or_default();
        // A later release that has failed, or is still being deployed, is barred along with the successful ones.
        let unconfirmed = state.unconfirmed_release.iter().filter(|release| release.id > to.id);
        let to_bar: Vec<Arc<Release>> = unconfirmed.chain(&undone).cloned().collect();
        let bars = daemon.rollbacks().bars_for(&to_bar, &to)?;
        let notes = describe_rollback(daemon, running_release(&state).unwrap_or(&to), &to, &bars)?;
        Ok(Self { to, undone, bars, notes })
    }

    /// Starts the rollback's run, and adds it and its notes to `acted`.
    fn start(self, transaction: &mut Transaction, who: &Principal, acted: &mut Acted) {
        let Self { to, undone, bars, notes } = self;
        let id = transaction.daemon.state.next_run;
        acted.runs.push(id);
        acted.notes.push(format!("run {id} rolls {} back to {}", to.target, to.describe()).into());
        acted.notes.extend(notes);
        transaction.audit_target(who, "rollback", &to.target, format!("to {}", to.describe())).run = Some(id);
        let has_drifted = has_drifted(transaction.daemon, &to.target);
        transaction.decide(Event::RollBack { to, undone, bars, has_drifted, by: who.name.clone() });
        let Some(wait) = first_wait(transaction.daemon, id) else { return };
        let mut text = format!("run {id} waits for {wait}");
        if let Wait::Approval { .. } = wait {
            text += &format!(" before it repeats the old steps; `belay approve {id}` gives it");
        }
        acted.notes.push(Note::wait(text, id, wait));
    }
}

fn check_restorable(daemon: &DaemonState, to: &Release) -> Result<(), Rejection> {
    let target = &to.target;
    if let Some(defect) = to.defect() {
        let hint = "deploy the version that you want with its pipeline, or revert the commit";
        return Err(RejectionCode::Conflict.because(format!("{} {defect}", to.describe()), hint));
    }
    if let Some(objection) = objection_of_policies(&daemon.state.ledger, to) {
        let hint = "deploy a version that the policies allow, or change them";
        return Err(RejectionCode::Conflict.because(format!("{} {objection}", to.describe()), hint));
    }
    // A rollback undoes the stages of what is running.
    let state = daemon.state.ledger.targets.get(target);
    if state.and_then(running_release).is_none()
        && let Some(doubt) = daemon.state.ledger.doubt(target)
    {
        let message = format!("belay does not know what to undo on {target}: {}", doubt.explain());
        return Err(RejectionCode::Conflict.because(message, format!("`belay why {}` says more", target.arguments())));
    }
    Ok(())
}

fn has_drifted(daemon: &DaemonState, target: &TargetId) -> bool {
    matches!(daemon.drift.get(target), Some(Ok(found)) if !found.drifted.is_empty())
}

/// Returns the release that a target most likely runs.
fn running_release(state: &TargetState) -> Option<&Arc<Release>> {
    state.unconfirmed_release.as_ref().or(state.good.as_ref())
}

/// Says what will differ, what will not be undone, and what is kept out afterwards.
fn describe_rollback(daemon: &DaemonState, from: &Release, to: &Release, bars: &[Bar]) -> Result<Vec<Note>, Rejection> {
    let changes = daemon.changes().of_rollback(from, to)?;
    let mut notes: Vec<Note> = changes.iter().take(MOST_CHANGES_SHOWN).map(Note::change).collect();
    let is_in_doubt = daemon.state.ledger.targets.get(&to.target).is_some_and(|state| state.attention.is_some());
    if from.id == to.id && (is_in_doubt || has_drifted(daemon, &to.target)) {
        notes.push(Note::detail("that is its live release, which is applied again".to_owned()));
    } else if changes.is_empty() {
        notes.push(Note::detail(format!("belay knows of no difference from {}", from.describe())));
    } else if changes.len() > MOST_CHANGES_SHOWN {
        notes.push(Note::detail(format!("and {} more", changes.len() - MOST_CHANGES_SHOWN)));
    }
    notes.extend(consequences(from, to, bars).into_iter().map(Note::from));
    Ok(notes)
}

/// Says what a person may not expect of a rollback: an old secret, what stays as it is, the pause and the bars.
fn consequences(from: &Release, to: &Release, bars: &[Bar]) -> Vec<Statement> {
    let mut notes = Vec::new();
    if from.differs_only_in_secrets(to) && from.spec.secrets != to.spec.secrets {
        notes.push("nothing else differs, so the old value of the secret returns".into());
    }
    notes.extend(left_as_is(from, to).into_iter().map(Statement::from));
    let TargetId { service, environment, .. } = &to.target;
    let paused = format!("is paused against every trigger until `belay resume {service} {environment}`");
    notes.push(Statement::about(&to.target, paused));
    if !bars.is_empty() {
        let barred: IndexSet<&str> = bars.iter().map(|bar| bar.what.as_str()).collect();
        let barred = Vec::from_iter(barred).join(" or ");
        notes.push(format!("after that too, no trigger deploys {barred} there again").into());
    }
    if bars.iter().any(|bar| !bar.is_on_versions) {
        notes.push("a new version lifts that bar, so revert the change in Git too".into());
    }
    notes
}

/// Refuses to restore a release that was itself rolled back, if the target has gates and `who` is no admin.
///
/// That goes forward and not back, so it would bring a change in past the approvals, policies and freezes.
fn check_may_restore(daemon: &DaemonState, to: &Release, who: &Principal) -> Result<(), Rejection> {
    let ledger = &daemon.state.ledger;
    let is_gated = ledger.approvers(&to.spec).is_some()
        || ledger.gate_rules.policies.root_file().is_some()
        || ledger.broken_rule_on(&to.spec).is_some()
        || ledger.freeze_on(&to.spec, daemon.now).is_some();
    if to.status == ReleaseStatus::RolledBack && is_gated && !who.has(Role::Admin) {
        let message = format!("{} was rolled back, so only an admin may restore it past the gates", to.describe());
        let TargetId { service, environment, .. } = &to.target;
        let hint = match ledger.good(&to.target) {
            Some(good) if good.run > to.run => "ask one, or commit that version again".to_owned(),
            _ => {
                format!("`belay resume {service} {environment}`, then `belay retry {}`, takes it through them", to.run)
            }
        };
        return Err(RejectionCode::Forbidden.because(message, hint));
    }
    Ok(())
}

/// Finds the release that `--to` names. It must be of one of `targets`, and must once have succeeded.
fn named_release(
    daemon: &DaemonState,
    id: ReleaseId,
    service: &str,
    targets: &[TargetId],
) -> Result<Arc<Release>, Rejection> {
    let hint = format!("`belay history {service}` lists the releases");
    match daemon.store.releases().get(id)? {
        None => Err(RejectionCode::NotFound.because(format!("there is no release {id}"), hint)),
        Some(release) if !targets.contains(&release.target) => {
            let message = Statement::naming(&release.target).preceded_by(format!("release {id} is of "));
            Err(RejectionCode::Invalid.because(message, hint))
        }
        Some(release) if !release.succeeded => {
            Err(RejectionCode::Invalid.because(format!("release {id} never succeeded"), hint))
        }
        Some(release) => Ok(release.into()),
    }
}

/// Returns the release to restore for the one that a person has named, and adds a note if that is another.
///
/// The named release may only have restarted the service. Repeating it would leave the running version in place.
fn release_that_installs(
    daemon: &DaemonState,
    named: Arc<Release>,
    notes: &mut Vec<Statement>,
) -> Result<Arc<Release>, Rejection> {
    let state = daemon.state.ledger.targets.get(&named.target);
    let Some(running) = state.and_then(running_release) else {
        return Ok(named);
    };
    if !running.is_change_from(&named) {
        return Ok(named);
    }
    let release = daemon.rollbacks().release_to_repeat(&named, running)?;
    if release.id != named.id {
        let note = format!(
            "release {} is of the pipeline `{}`, which may not install anything; release {} is the same version",
            named.id, named.origin.pipeline, release.id
        );
        notes.push(note.into());
    }
    Ok(release)
}

/// Chooses each target's release before its last change.
///
/// Where an environment's infrastructures differ, only those with the newest version go back.
/// The others are behind already, and would otherwise be taken a version further.
fn previous_releases(
    daemon: &DaemonState,
    targets: &[TargetId],
    notes: &mut Vec<Statement>,
) -> Result<Vec<Arc<Release>>, Rejection> {
    let states: Vec<_> =
        targets.iter().map(|target| daemon.state.ledger.targets.get(target).cloned().unwrap_or_default()).collect();
    let newest = states.iter().filter_map(running_release).max_by_key(|release| release.id);
    let mut destinations = Vec::new();
    for (target, state) in targets.iter().zip(&states) {
        if let Some(successor) = state.successor(target) {
            notes.push(
                Statement::about(target, "has been renamed, and is now ").followed_by(Statement::naming(successor)),
            );
            continue;
        }
        let Some(good) = &state.good else {
            notes.push(Statement::about(target, "has no successful release"));
            continue;
        };
        let has_newest = newest.is_some_and(|newest| {
            newest.artifacts == good.artifacts
                && (good.version().is_some() || newest.origin.commit == good.origin.commit)
        });
        if state.unconfirmed_release.is_none() && !has_newest {
            let stays = format!(
                "stays at {}, which is not the newest; `--infra {}` rolls it back",
                good.describe(),
                target.infrastructure
            );
            notes.push(Statement::about(target, stays));
        } else {
            match daemon.rollbacks().destination(target)? {
                Some(previous) => destinations.push(previous),
                // What is to be taken back is no release, such as a deployment that was lost with the state.
                None if state.attention.is_some() => destinations.push(good.clone()),
                None => {
                    let lacks = format!("has no good release from before the last change in {}", good.describe());
                    notes.push(Statement::about(target, lacks));
                }
            }
        }
    }
    Ok(destinations)
}
