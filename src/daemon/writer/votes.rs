//! Approving and rejecting.

use super::actions::{exception, reaches_jobs};
use super::core::Core;
use super::news::name_services;
use super::requests::{Acted, VoteRequest};
use crate::daemon::queries::{Rejection, RejectionCode, approval_id, objection, pending_approvals, plan_digest};
use crate::daemon::store::AuditEntry;
use crate::engine::{Event, Run, RunId, Vote};
use crate::system::access::Principal;

impl Core {
    pub fn vote(
        &mut self,
        id: RunId,
        approves: bool,
        request: VoteRequest,
        who: &Principal,
    ) -> Result<Acted, Rejection> {
        let override_freeze = request.override_freeze.filter(|_| approves);
        exception(who, "--override-freeze", override_freeze.as_ref())?;
        self.refresh_authors(id);
        let run = self.world.run(id)?;
        if request.plan.is_some_and(|seen| seen != plan_digest(&run)) {
            return Err(RejectionCode::Conflict
                .because(format!("that is not the plan of run {id}"), format!("look again with `belay show {id}`")));
        }
        let vote = Vote {
            by: who.name.clone(),
            groups: who.groups.clone(),
            approves,
            comment: request.comment,
            at: self.world.now,
        };
        let keys = match open_approvals(&run, (request.environment.as_deref(), &request.approvals), &vote, who) {
            // A run that only a freeze holds up has nothing left to approve.
            Err(rejection)
                if rejection.code == RejectionCode::Conflict
                    && override_freeze.is_some()
                    && !run.status().is_over() =>
            {
                Vec::new()
            }
            keys => keys?,
        };
        let mut acted = Acted::new([id], []);
        if let Some(reason) = &override_freeze {
            reaches_jobs(who, &run.jobs)?;
            self.override_freeze(id, reason, who);
            acted.notes.push(format!("run {id} may deploy during a freeze"));
        }
        let verb = if approves { "approve" } else { "reject" };
        for key in &keys {
            let approval = &run.progress.approvals[key];
            let mut covered = AuditEntry::default();
            name_services(&mut covered, &run, run.jobs_behind_approval(key), &self.world.state.ledger);
            let what = if covered.services.is_empty() { String::new() } else { format!(" ({})", covered.concerns()) };
            let comment = vote.comment.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
            let detail = format!("{}{what}, plan {}{comment}", approval.name, plan_digest(&run));
            let entry = self.audit(&who.name, verb, detail);
            entry.run = Some(id);
            entry.services = covered.services;
            acted.notes.push(format!(
                "{} {} in run {id}",
                if approves { "approved" } else { "rejected" },
                approval.name
            ));
        }
        self.decide(Event::Vote(id, keys, vote));
        let waits = self.wait_of(id);
        acted.notes.extend(waits.map(|wait| format!("run {id} still waits for {wait}")));
        Ok(acted)
    }
}

/// Returns the keys of the approvals that a vote is for.
fn open_approvals(
    run: &Run,
    (environment, ids): (Option<&str>, &[String]),
    vote: &Vote,
    who: &Principal,
) -> Result<Vec<String>, Rejection> {
    let id = run.id;
    let places = |key: &String| run.progress.approvals[key].places();
    let mut pending = pending_approvals(run);
    pending.retain(|key| environment.is_none_or(|wanted| places(key).contains(wanted)));
    pending.retain(|key| ids.is_empty() || ids.contains(&approval_id(key)));
    let Some(first) = pending.first() else {
        let hint = format!("`belay show {id}` says how it stands");
        return Err(RejectionCode::Conflict.because(format!("run {id} is not waiting for such an approval"), hint));
    };
    if environment.is_none() && pending.iter().any(|key| places(key) != places(first)) {
        return Err(RejectionCode::Invalid
            .because(format!("run {id} is waiting for approvals in several environments"), "choose one with `--env`"));
    }
    let keys =
        Vec::from_iter(pending.iter().filter(|key| objection(run, key, vote, who).is_none()).map(|key| (*key).clone()));
    objection(run, first, vote, who).filter(|_| keys.is_empty()).map_or(Ok(keys), Err)
}
