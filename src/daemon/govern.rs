//! Votes, freezes and tokens.

use super::actions::{exception, or_everywhere, reaches_jobs, within_reach};
use super::core::Core;
use super::requests::{Acted, FreezeRequest, VoteRequest};
use crate::access::{self, ADMIN, Principal, Role, Token};
use crate::catalog::TargetFilter;
use crate::engine::{Event, Halt, Run, RunId, Vote};
use crate::report::{Rejection, RejectionCode, describe_scope, pending_approvals, plan_digest};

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
        let waits = self.world.state.runs.get(&id).and_then(|run| run.jobs.iter().find_map(|job| job.waiting.as_ref()));
        acted.notes.extend(waits.map(|wait| format!("run {id} still waits for {wait}")));
        Ok(acted)
    }

    pub fn override_freeze(&mut self, run: RunId, reason: &str, who: &Principal) {
        self.audit(&who.name, "override-freeze", reason).run = Some(run);
        self.decide(Event::OverrideFreeze(run, Some(reason.to_owned())));
    }

    /// Turns names into ids, and refuses any that belay does not deploy.
    fn known_scope(&self, mut scope: TargetFilter) -> Result<TargetFilter, Rejection> {
        self.world.first_tip().into_iter().for_each(|(_, tip)| scope.resolve_names(&tip.catalog));
        let checked = scope.check(&Vec::from_iter(self.world.known_targets()));
        checked
            .map(|()| scope)
            .map_err(|(missing, hint)| RejectionCode::NotFound.because(format!("belay deploys {missing}"), hint))
    }

    fn halts_in_force(&self) -> Vec<Halt> {
        self.world.state.ledger.halts_in_force(self.world.now).cloned().collect()
    }

    pub fn freeze(
        &mut self,
        FreezeRequest { scope, reason, duration }: FreezeRequest,
        who: &Principal,
    ) -> Result<Acted, Rejection> {
        let scope = self.known_scope(scope)?;
        within_reach(who, environments(&scope))?;
        let what = describe_scope(&scope.services, &scope.environments, "every environment");
        let reason = reason.unwrap_or_else(|| "no reason given".to_owned());
        let length = duration.map_or_else(|| "until `belay unfreeze`".to_owned(), |duration| format!("for {duration}"));
        self.audit(&who.name, "freeze", format!("{what}, {length}: {reason}"));
        let halt = Halt {
            scope,
            by: who.name.clone(),
            reason,
            until: duration.map(|duration| self.world.now.plus(duration.0)),
        };
        let under_way = self.world.state.jobs().filter(|(_, job)| {
            job.holds_lock()
                && job.release.is_some()
                && job.work.target.as_ref().is_some_and(|target| halt.scope.matches(target))
        });
        let under_way = under_way.map(|(id, job)| {
            format!(
                "run {} has begun to change {}, and goes on; `belay cancel {}` stops it",
                id.run,
                job.label(),
                id.run
            )
        });
        let mut acted = Acted::new([], [format!("froze {what} {length}")].into_iter().chain(under_way));
        // Whoever overrode a freeze before now did not know of this one.
        let is_covered = |run: &&Run| {
            run.progress.freeze_override.is_some() && run.jobs.iter().any(|job| halt.covers(&job.work.recipe))
        };
        for id in Vec::from_iter(self.world.state.runs.values().filter(is_covered).map(|run| run.id)) {
            acted.notes.push(format!("run {id} may no longer deploy during a freeze"));
            self.decide(Event::OverrideFreeze(id, None));
        }
        self.decide(Event::Halts(self.halts_in_force().into_iter().chain([halt]).collect()));
        Ok(acted)
    }

    /// Lifts the freezes that were put on with this very scope, or without one, all of them.
    pub fn unfreeze(&mut self, mut scope: TargetFilter, who: &Principal) -> Result<Acted, Rejection> {
        self.world.first_tip().into_iter().for_each(|(_, tip)| scope.resolve_names(&tip.catalog));
        let (lifted, kept): (Vec<Halt>, Vec<Halt>) =
            self.halts_in_force().into_iter().partition(|halt| scope.is_empty() || halt.scope == scope);
        if lifted.is_empty() {
            return Err(RejectionCode::Conflict.because(
                "no such freeze is on",
                "`belay status` lists them; one from the repository is changed by a commit",
            ));
        }
        within_reach(who, lifted.iter().flat_map(|halt| environments(&halt.scope)))?;
        if let Some(other) = lifted.iter().find(|halt| halt.by != who.name && !who.has(Role::Admin)) {
            return Err(RejectionCode::Forbidden
                .because(format!("only {} or an admin may lift that freeze", other.by), "ask one of them"));
        }
        let names: Vec<String> = lifted
            .iter()
            .map(|halt| describe_scope(&halt.scope.services, &halt.scope.environments, "every environment"))
            .collect();
        self.audit(&who.name, "unfreeze", names.join("; "));
        self.decide(Event::Halts(kept));
        Ok(Acted::new([], names.iter().map(|what| format!("unfroze {what}"))))
    }

    pub fn create_token(&mut self, mut principal: Principal, who: &Principal) -> Result<Acted, Rejection> {
        within_reach(who, [None])?;
        principal.environments = self
            .known_scope(TargetFilter { environments: principal.environments, ..TargetFilter::default() })?
            .environments;
        let name = principal.name.clone();
        if !name.starts_with(char::is_alphanumeric)
            || name.len() > 128
            || !name.chars().all(|c| c.is_alphanumeric() || "_-.@+".contains(c))
            || principal.roles.is_empty()
        {
            return Err(RejectionCode::Invalid.because(
                "a token needs a role, and a name of letters, digits and `_-.@+`",
                "try `belay token create ci --role deployer`",
            ));
        }
        // Votes are counted by name, so each name is one person or program.
        let is_taken = |token: &Token| token.revoked_at.is_none() && token.principal.name.eq_ignore_ascii_case(&name);
        if [ADMIN, "belay", "webhook"].iter().any(|reserved| name.eq_ignore_ascii_case(reserved))
            || self.world.store.tokens()?.iter().any(is_taken)
        {
            return Err(RejectionCode::Conflict
                .because(format!("the name `{name}` is taken"), "choose another, or revoke that token first"));
        }
        let secret = access::new_token().map_err(crate::store::StoreError::from)?;
        self.audit(&who.name, "create-token", serde_json::json!(principal).to_string());
        self.world.store.save_token(&Token {
            principal,
            hash: access::hash(&secret),
            created_at: self.world.now,
            revoked_at: None,
        })?;
        self.batch.tokens_changed = true;
        Ok(Acted {
            token: Some(secret),
            ..Acted::new([], [format!("created the token `{name}`; it is not shown again")])
        })
    }

    pub fn revoke_token(&mut self, name: &str, who: &Principal) -> Result<Acted, Rejection> {
        within_reach(who, [None])?;
        let token = self
            .world
            .store
            .tokens()?
            .into_iter()
            .find(|token| token.revoked_at.is_none() && token.principal.name == name);
        let hint = if name == ADMIN {
            "delete the file `token` in the state folder, and restart"
        } else {
            "`belay token list` shows them"
        };
        let token = token
            .ok_or_else(|| RejectionCode::NotFound.because(format!("there is no token `{name}` to revoke"), hint))?;
        self.world.store.save_token(&Token { revoked_at: Some(self.world.now), ..token })?;
        self.audit(&who.name, "revoke-token", name);
        let is_ahead = |run: &&Run| {
            !run.progress.approvals.is_empty()
                && run.jobs.iter().any(|job| job.outcome().is_none() && job.release.is_none())
        };
        for id in Vec::from_iter(self.world.state.runs.values().filter(is_ahead).map(|run| run.id)) {
            self.decide(Event::Unvote(id, name.to_owned()));
        }
        self.batch.tokens_changed = true;
        Ok(Acted::new([], [format!("revoked the token `{name}`")]))
    }
}

fn environments(scope: &TargetFilter) -> Vec<Option<&str>> {
    or_everywhere(scope.environments.iter().map(String::as_str))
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
