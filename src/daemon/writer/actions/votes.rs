//! Approves and rejects runs that wait for approvals.

use super::permissions::{check_exception, check_reaches_jobs};
use super::{first_wait, freezes};
use crate::daemon::notifications::activity::name_services;
use crate::daemon::queries::{approval_id, objection, pending_approvals, plan_digest};
use crate::daemon::store::AuditEntry;
use crate::daemon::writer::authors::AuthorFinder;
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{Acted, Note, VoteRequest};
use crate::engine::{Event, Run, RunId, Vote};
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ballot {
    Approve,
    Reject,
}

/// Casts one person's vote on the pending approvals of a run. An admin who approves may also let the run ignore
/// freezes.
pub(super) fn vote(
    transaction: &mut Transaction,
    authors: &AuthorFinder,
    id: RunId,
    ballot: Ballot,
    request: VoteRequest,
    who: &Principal,
) -> Result<Acted, Rejection> {
    let approves = ballot == Ballot::Approve;
    let override_freeze = if approves { request.override_freeze.as_deref() } else { None };
    check_exception(who, "--override-freeze", override_freeze)?;
    authors.search_again_for_run(transaction, id);
    let run = transaction.daemon.run(id)?;
    if request.plan.as_ref().is_some_and(|seen| *seen != plan_digest(&run)) {
        return Err(RejectionCode::Conflict
            .because(format!("that is not the plan of run {id}"), format!("look again with `belay show {id}`")));
    }
    let vote = Vote {
        by: who.name.clone(),
        groups: who.groups.clone(),
        approves,
        comment: request.comment.clone(),
        at: transaction.daemon.now,
    };
    let may_only_override = override_freeze.is_some() && !run.status().is_over();
    let keys = match approvals_voted_on(&run, &request, &vote, who) {
        Ok(keys) => keys,
        // A run that only a freeze holds up has nothing left to approve.
        Err(rejection) if rejection.code == RejectionCode::Conflict && may_only_override => Vec::new(),
        Err(rejection) => return Err(rejection),
    };

    let mut notes = Vec::new();
    if let Some(reason) = override_freeze {
        check_reaches_jobs(who, &run.jobs)?;
        freezes::override_for_run(transaction, id, reason, who);
        notes.push(format!("run {id} may deploy during a freeze"));
    }
    let verb = if approves { "approved" } else { "rejected" };
    for key in &keys {
        audit_vote(transaction, &run, key, &vote);
        notes.push(format!("{verb} {} in run {id}", run.progress.approvals[key].name));
    }
    transaction.decide(Event::Vote(id, keys, vote));
    let mut acted = Acted::new([id], notes);
    if let Some(wait) = first_wait(transaction.daemon, id) {
        acted.notes.push(Note::wait(format!("run {id} still waits for {wait}"), id, wait));
    }
    Ok(acted)
}

/// Records a vote on one approval, with the services and versions that the approval covers.
fn audit_vote(transaction: &mut Transaction, run: &Run, key: &str, vote: &Vote) {
    let mut covered = AuditEntry::default();
    name_services(&mut covered, run, run.jobs_behind_approval(key), &transaction.daemon.state.ledger);
    let services = if covered.services.is_empty() { String::new() } else { format!(" ({})", covered.concerns()) };
    let comment = vote.comment.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
    let detail = format!("{}{services}, plan {}{comment}", run.progress.approvals[key].name, plan_digest(run));
    let entry = transaction.audit(&vote.by, if vote.approves { "approve" } else { "reject" }, detail);
    entry.run = Some(run.id);
    entry.services = covered.services;
}

/// Returns the keys of the pending approvals that a request means, and that this person may vote on.
fn approvals_voted_on(
    run: &Run,
    request: &VoteRequest,
    vote: &Vote,
    who: &Principal,
) -> Result<Vec<String>, Rejection> {
    let id = run.id;
    let environments_of = |key: &String| run.progress.approvals[key].places();
    let mut pending = pending_approvals(run);
    if let Some(wanted) = request.environment.as_deref() {
        pending.retain(|key| environments_of(key).contains(wanted));
    }
    if !request.approvals.is_empty() {
        pending.retain(|key| request.approvals.contains(&approval_id(key)));
    }
    let Some(first) = pending.first() else {
        let hint = format!("`belay show {id}` says how it stands");
        return Err(RejectionCode::Conflict.because(format!("run {id} is not waiting for such an approval"), hint));
    };
    if request.environment.is_none() && pending.iter().any(|key| environments_of(key) != environments_of(first)) {
        return Err(RejectionCode::Invalid
            .because(format!("run {id} is waiting for approvals in several environments"), "choose one with `--env`"));
    }
    let allowed: Vec<String> =
        pending.iter().filter(|key| objection(run, key, vote, who).is_none()).map(|key| (*key).clone()).collect();
    if allowed.is_empty()
        && let Some(rejection) = objection(run, first, vote, who)
    {
        return Err(rejection);
    }
    Ok(allowed)
}
