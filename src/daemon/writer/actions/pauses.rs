//! Pauses and resumes targets.

use super::permissions::reachable_targets;
use crate::daemon::queries::{TargetCondition, TargetSelector};
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{Acted, PauseRequest};
use crate::engine::{Event, Pause};
use crate::model::statement::Statement;
use crate::system::access::Principal;
use crate::system::rejection::Rejection;

pub(super) fn pause(
    transaction: &mut Transaction,
    request: &PauseRequest,
    who: &Principal,
) -> Result<Acted, Rejection> {
    let mut notes = Vec::new();
    for target in reachable_targets(transaction.daemon, &request.targets, who)? {
        notes.push(match transaction.daemon.state.ledger.lock_holder(&target) {
            Some(job) => format!("paused {target}; run {} is under way there, and goes on", job.run),
            None => format!("paused {target}"),
        });
        transaction.audit_target(who, "pause", &target, request.reason.clone().unwrap_or_default());
        let pause = Pause {
            by: who.name.clone(),
            reason: request.reason.clone(),
            at: transaction.daemon.now,
            is_for_second_name: false,
        };
        transaction.decide(Event::Pause(target, pause));
    }
    Ok(Acted::new([], notes))
}

/// Lifts a pause, and clears a target's need for attention. A hold stays.
pub(super) fn resume(
    transaction: &mut Transaction,
    targets: &TargetSelector,
    who: &Principal,
) -> Result<Acted, Rejection> {
    let mut notes = Vec::new();
    for target in reachable_targets(transaction.daemon, targets, who)? {
        let state = transaction.daemon.state.ledger.targets.get(&target);
        if state.is_none_or(|state| state.paused.is_none() && state.attention.is_none()) {
            notes.push(Statement::about(&target, "was not paused"));
            continue;
        }
        transaction.audit_target(who, "resume", &target, "");
        transaction.decide(Event::Resume(target.clone()));
        let view = transaction.daemon.survey().view(&target);
        let mut note = format!("resumed {target}");
        if let (TargetCondition::Held, Some(why)) = (view.state, view.detail) {
            note += &format!("; it stays held, as {why}; `belay why {}` says what lifts that", target.arguments());
        }
        notes.push(note.into());
    }
    Ok(Acted::new([], notes))
}
