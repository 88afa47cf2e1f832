//! Freezes that people put on, lift and override.

use super::old_names;
use super::permissions::known_scope;
use crate::daemon::queries::{DaemonState, describe_freeze_scope, or_everywhere, within_reach};
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{Acted, FreezeRequest};
use crate::engine::{Event, Job, ManualFreeze, RunId, State};
use crate::model::catalog::TargetFilter;
use crate::system::access::{Principal, Role};
use crate::system::rejection::{Rejection, RejectionCode};

/// Lets one run deploy during a freeze. The caller has checked that `who` may allow that.
pub(super) fn override_for_run(transaction: &mut Transaction, run: RunId, reason: &str, who: &Principal) {
    transaction.audit(&who.name, "override-freeze", reason).run = Some(run);
    transaction.decide(Event::OverrideFreeze(run, Some(reason.to_owned())));
}

/// Puts a freeze on. Deployments that have begun go on, and the runs that it covers lose any leave to ignore freezes.
pub(super) fn freeze(
    transaction: &mut Transaction,
    request: FreezeRequest,
    who: &Principal,
) -> Result<Acted, Rejection> {
    let warnings = old_names::check(transaction.daemon, &request.scope)?;
    let scope = known_scope(transaction.daemon, request.scope)?;
    within_reach(who, environments(&scope))?;
    let what = describe_freeze_scope(&scope);
    let reason = request.reason.unwrap_or_else(|| "no reason given".to_owned());
    let length = match request.duration {
        Some(duration) => format!("for {duration}"),
        None => "until `belay unfreeze`".to_owned(),
    };
    transaction.audit(&who.name, "freeze", format!("{what}, {length}: {reason}"));
    let until = request.duration.map(|duration| transaction.daemon.now.plus(duration.0));
    let freeze = ManualFreeze { scope, by: who.name.clone(), reason, until };

    let mut notes = vec![format!("froze {what} {length}")];
    notes.extend(warnings);
    for (id, job) in transaction.daemon.state.jobs() {
        let is_in_scope = job.work.target.as_ref().is_some_and(|target| freeze.scope.matches(target));
        if is_in_scope && job.holds_lock() && job.release.is_some() {
            let run = id.run;
            let label = job.label();
            notes.push(format!("run {run} has begun to change {label}, and goes on; `belay cancel {run}` stops it"));
        }
    }
    // Whoever overrode a freeze before now did not know of this one.
    for id in overriding_runs(&transaction.daemon.state, &freeze) {
        notes.push(format!("run {id} may no longer deploy during a freeze"));
        transaction.decide(Event::OverrideFreeze(id, None));
    }
    // The event replaces the whole list, which also drops the freezes that have expired.
    let mut freezes = freezes_in_force(transaction.daemon);
    freezes.push(freeze);
    transaction.decide(Event::ManualFreezes(freezes));
    Ok(Acted::new([], notes))
}

/// Lifts the freezes that were put on with this very scope, or without a scope, all of them.
pub(super) fn unfreeze(
    transaction: &mut Transaction,
    mut scope: TargetFilter,
    who: &Principal,
) -> Result<Acted, Rejection> {
    if let Some((_, tip)) = transaction.daemon.first_tip() {
        scope.resolve_names(&tip.catalog);
    }
    let in_force = freezes_in_force(transaction.daemon);
    // Whoever goes on after a restore may not know of the stops that people had put on, so those stay.
    let ends_restore = scope.is_empty() && in_force.iter().any(ManualFreeze::is_after_restore);
    let is_lifted = |freeze: &ManualFreeze| {
        if ends_restore { freeze.is_after_restore() } else { scope.is_empty() || freeze.scope == scope }
    };
    let (lifted, kept): (Vec<ManualFreeze>, Vec<ManualFreeze>) = in_force.into_iter().partition(is_lifted);
    if lifted.is_empty() {
        return Err(RejectionCode::Conflict.because(
            "no freeze was put on with exactly that scope",
            "`belay status` lists them; one from the repository is changed by a commit",
        ));
    }
    within_reach(who, lifted.iter().flat_map(|freeze| environments(&freeze.scope)))?;
    if !who.has(Role::Admin)
        && let Some(other) = lifted.iter().find(|freeze| freeze.by != who.name)
    {
        return Err(RejectionCode::Forbidden
            .because(format!("only {} or an admin may lift that freeze", other.by), "ask one of them"));
    }
    let names: Vec<String> = lifted.iter().map(|freeze| describe_freeze_scope(&freeze.scope)).collect();
    transaction.audit(&who.name, "unfreeze", names.join("; "));
    let has_others = !kept.is_empty();
    transaction.decide(Event::ManualFreezes(kept));

    if ends_restore && has_others {
        return Ok(Acted::new(
            [],
            ["lifted the restore's freeze; the stops that people put on stay, and `belay status` lists them"
                .to_owned()],
        ));
    }
    let mut notes: Vec<String> = names.iter().map(|what| format!("unfroze {what}")).collect();
    if is_still_frozen(transaction.daemon, &lifted) {
        notes.push("another freeze is still on there; `belay status` lists it".to_owned());
    }
    Ok(Acted::new([], notes))
}

/// Lists the runs that have leave to ignore freezes, and that this freeze covers.
fn overriding_runs(state: &State, freeze: &ManualFreeze) -> Vec<RunId> {
    let overriding = state.runs.values().filter(|run| run.progress.freeze_override.is_some());
    let is_covered = |job: &Job| freeze.covers(&job.work.spec, &state.ledger.other_refs);
    overriding.filter(|run| run.jobs.iter().any(is_covered)).map(|run| run.id).collect()
}

/// Tells whether another freeze covers a live target that the lifted freezes covered.
fn is_still_frozen(daemon: &DaemonState, lifted: &[ManualFreeze]) -> bool {
    let ledger = &daemon.state.ledger;
    ledger.targets.iter().any(|(target, state)| {
        let Some(live) = &state.good else { return false };
        lifted.iter().any(|freeze| freeze.scope.matches(target)) && ledger.freeze_on(&live.spec, daemon.now).is_some()
    })
}

fn freezes_in_force(daemon: &DaemonState) -> Vec<ManualFreeze> {
    daemon.state.ledger.manual_freezes_in_force(daemon.now).cloned().collect()
}

/// Lists what a token must reach to freeze or unfreeze a scope. One without environments needs an unlimited token.
fn environments(scope: &TargetFilter) -> Vec<Option<&str>> {
    or_everywhere(scope.environments.iter().map(String::as_str))
}
