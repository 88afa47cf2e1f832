//! Approving and rejecting.

use super::actions::{exception, or_everywhere, reaches_jobs, within_reach};
use super::core::Core;
use super::requests::{Acted, VoteRequest};
use crate::access::Principal;
use crate::engine::{Event, Run, RunId, Vote};
use crate::report::{Rejection, RejectionCode, pending_approvals, plan_digest};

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
        let keys = match open_approvals(&run, request.environment.as_deref(), &vote, who) {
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
        for approval in keys.iter().map(|key| &run.progress.approvals[key]) {
            let comment = vote.comment.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
            self.audit(&who.name, verb, format!("{}, plan {}{comment}", approval.name, plan_digest(&run))).run =
                Some(id);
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
    environment: Option<&str>,
    vote: &Vote,
    who: &Principal,
) -> Result<Vec<String>, Rejection> {
    let (id, progress) = (run.id, &run.progress);
    let places = |key: &String| {
        let waiting = run.jobs.iter().filter(|job| job.awaits_approval(key));
        let own = waiting.flat_map(|job| &job.work.target).map(|target| target.environment.as_str());
        own.chain(progress.approvals[key].environments.iter().map(String::as_str))
            .collect::<std::collections::BTreeSet<_>>()
    };
    let pending: Vec<&String> = pending_approvals(run)
        .into_iter()
        .filter(|key| environment.is_none_or(|wanted| places(key).contains(wanted)))
        .collect();
    let Some(first) = pending.first() else {
        let hint = format!("`belay show {id}` says how it stands");
        return Err(RejectionCode::Conflict.because(format!("run {id} is not waiting for such an approval"), hint));
    };
    if environment.is_none() && pending.iter().any(|key| places(key) != places(first)) {
        return Err(RejectionCode::Invalid
            .because(format!("run {id} is waiting for approvals in several environments"), "choose one with `--env`"));
    }
    let objection = |key: &String| {
        let approval = &progress.approvals[key];
        let reach = within_reach(who, or_everywhere(places(key))).err();
        let rule =
            approval.objection(vote, &run.origin).map(|why| RejectionCode::Forbidden.because(why, "ask someone else"));
        let again = vote.approves && progress.approved_by(key, &run.origin).contains(vote.by.as_str());
        reach.or(rule).or(again.then(|| {
            RejectionCode::Conflict
                .because(format!("you have approved {} already", approval.name), "it needs someone else too")
        }))
    };
    let keys: Vec<String> = pending.iter().filter(|key| objection(key).is_none()).map(|key| (*key).clone()).collect();
    objection(first).filter(|_| keys.is_empty()).map_or(Ok(keys), Err)
}
