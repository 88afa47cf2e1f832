//! Checks what operators ask for, and turns it into events. The routes have checked their roles.

use super::core::Core;
use super::requests::{Acted, Action, PromoteRequest, RunRequest};
use crate::daemon::queries::{Rejection, RejectionCode, Targets};
use crate::daemon::queries::{or_everywhere, within_reach};
use crate::daemon::store::AuditEntry;
use crate::engine::trigger::{self, Context, Leniency, Refusal, Request, Requested};
use crate::engine::{Event, Job, Phase, ReleaseStatus, RunId, Trigger, Wait};
use crate::model::catalog::TargetId;
use crate::system::access::{Principal, Role};

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        RejectionCode::Invalid.because(refusal.message, refusal.hint)
    }
}

/// Checks that a token reaches a run. Gates come with the targets that they stand between.
pub(super) fn reaches_jobs(who: &Principal, jobs: &[Job]) -> Result<(), Rejection> {
    let environments = jobs.iter().filter_map(|job| Some(job.work.spec.environment.as_ref()?.identity.id.as_str()));
    within_reach(who, or_everywhere(environments))
}

/// Checks an exception that only an admin may make, and only with a reason.
pub(super) fn exception(who: &Principal, flag: &str, reason: Option<&String>) -> Result<(), Rejection> {
    match reason {
        Some(_) if !who.has(Role::Admin) => {
            Err(RejectionCode::Forbidden.because(format!("only an admin may use `{flag}`"), "ask one, or wait"))
        }
        Some(reason) if reason.trim().is_empty() => {
            Err(RejectionCode::Invalid
                .because(format!("`{flag}` needs a reason"), "say why; it goes in the audit trail"))
        }
        _ => Ok(()),
    }
}

impl Core {
    pub fn act(&mut self, action: Action, who: &Principal) -> Result<Acted, Rejection> {
        let acted = match action {
            Action::Run(request) => self.start_run(request, Trigger::Manual, false, who),
            Action::Promote(request) => self.promote(request, who),
            Action::Retry(id, request) => self.retry(id, request.override_freeze, who),
            Action::Cancel(id, request) => self.cancel(id, request.force, who),
            Action::Approve(id, request) => self.vote(id, true, request, who),
            Action::Reject(id, request) => self.vote(id, false, request, who),
            Action::Intervene(id, request) => self.intervene(id, request, who),
            Action::Input(id, request) => self.answer(id, &request.inputs, who),
            Action::Rollback(request) => self.roll_back(&request, who),
            Action::Pause(request) => self.pause(request, who),
            Action::Resume(targets) => self.resume(&targets, who),
            Action::Remove(request) => self.remove(&request, who),
            Action::Freeze(request) => self.freeze(request, who),
            Action::Unfreeze(request) => self.unfreeze(request.scope, who),
            Action::CreateToken(principal) => self.create_token(principal, who),
            Action::TestNotification(request) => self.send_test(&request.name, who),
            Action::RevokeToken(name) => self.revoke_token(&name, who),
        }?;
        self.batch.news.extend(acted.notes.iter().map(|note| format!("{}: {note}", who.name)));
        self.batch.reconcile = true;
        Ok(acted)
    }

    /// Adds to the audit trail, and returns the entry for more to be filled in.
    pub fn audit(&mut self, actor: &str, action: &str, detail: impl Into<String>) -> &mut AuditEntry {
        self.batch.audit.push_mut(AuditEntry {
            at: self.world.now,
            actor: actor.to_owned(),
            action: action.to_owned(),
            detail: detail.into(),
            ..AuditEntry::default()
        })
    }

    pub fn audit_target(
        &mut self,
        who: &Principal,
        action: &str,
        target: &TargetId,
        detail: impl Into<String>,
    ) -> &mut AuditEntry {
        let release = self.world.state.ledger.good(target).map(|release| release.id);
        let entry = self.audit(&who.name, action, detail);
        (entry.target, entry.release) = (Some(target.clone()), release);
        entry
    }

    pub fn context(&self) -> Result<Context<'_>, Rejection> {
        let unread = || {
            RejectionCode::Unavailable
                .because("belay has not read a commit of its repository yet", "`belay status` says why")
        };
        self.world.context().filter(|_| self.listed).ok_or_else(unread)
    }

    /// Returns the first thing that an unfinished run waits for.
    pub fn wait_of(&self, id: RunId) -> Option<&Wait> {
        self.world.state.runs.get(&id).and_then(|run| run.jobs.iter().find_map(|job| job.waiting.as_ref()))
    }

    /// Finds targets for an action, all of which the token must reach.
    pub fn targets_for(&self, wanted: &Targets, who: &Principal) -> Result<Vec<TargetId>, Rejection> {
        let targets = self.world.find_targets(wanted, &[])?;
        within_reach(who, targets.iter().map(|target| Some(target.environment.as_str())))?;
        Ok(targets)
    }

    fn start_run(
        &mut self,
        request: RunRequest,
        trigger: Trigger,
        force: bool,
        who: &Principal,
    ) -> Result<Acted, Rejection> {
        let RunRequest { pipeline, inputs, input_sets, stages, filter, override_freeze, skip_soak } = request;
        exception(who, "--skip-soak", skip_soak.as_ref())?;
        let leniency = Leniency { skip_soak: skip_soak.is_some(), force, ..Leniency::default() };
        let requested = trigger::fire(
            self.context()?,
            Request { inputs, input_sets, stages, filter, leniency, ..Request::new(&pipeline, trigger, &who.name) },
        )?;
        let acted = self.submit_for(who, requested.or_refuse()?, override_freeze)?;
        for (action, reason) in [("skip-soak", skip_soak), ("force-promotion", force.then(String::new))] {
            acted
                .runs
                .iter()
                .zip(reason.iter().cycle())
                .for_each(|(run, reason)| self.audit(&who.name, action, reason).run = Some(*run));
        }
        Ok(acted)
    }

    fn promote(&mut self, request: PromoteRequest, who: &Principal) -> Result<Acted, Rejection> {
        let PromoteRequest { targets, pipeline, force, override_freeze, skip_soak } = request;
        let (tip, mut filter) = (self.context()?.tip, targets.filter());
        filter.resolve_names(&tip.catalog);
        let Some(environment) = &targets.environment else {
            return Err(
                RejectionCode::Invalid.because("a promotion needs an environment", "name the one to promote to")
            );
        };
        let promotes = |job: &crate::model::plan::PlanJob| {
            job.promotion.is_some() && job.target.as_ref().is_some_and(|target| filter.matches(target))
        };
        let pipelines: Vec<&str> =
            tip.healthy_plans().filter(|plan| plan.jobs.iter().any(promotes)).map(|plan| plan.id()).collect();
        let what = format!("`{}` to `{environment}`", targets.service);
        let pipeline = match (pipeline, pipelines.as_slice()) {
            (Some(named), _) => named,
            (None, [only]) => (*only).to_owned(),
            (None, []) => {
                return Err(RejectionCode::NotFound.because(
                    format!("no working pipeline promotes {what}"),
                    "give the stage that deploys it there `promote: {from: staging}`",
                ));
            }
            (None, several) => {
                return Err(RejectionCode::Invalid.because(
                    format!("several pipelines promote {what}: {}", several.join(", ")),
                    "choose one with `--pipeline`",
                ));
            }
        };
        self.start_run(
            RunRequest {
                pipeline,
                inputs: Default::default(),
                input_sets: Vec::new(),
                stages: Vec::new(),
                filter,
                override_freeze,
                skip_soak,
            },
            Trigger::Promote,
            force,
            who,
        )
    }

    fn retry(&mut self, id: RunId, override_freeze: Option<String>, who: &Principal) -> Result<Acted, Rejection> {
        let world = &self.world;
        let run = world.run(id)?;
        let revision = world.revision(&run.origin.commit, &run.origin.git_ref)?;
        // A promotion uses the tip's pipeline where its own commit's would not do.
        let is_promotion = run.jobs.iter().any(|job| job.work.promotion.is_some());
        let has_all = |plan: &&crate::model::plan::Plan| {
            run.jobs.iter().flat_map(|job| &job.work.target).all(|target| plan.job_for(target).is_some())
        };
        let usual = trigger::find_plan(&revision, &run.origin.pipeline);
        let shape = |plan| trigger::shape(&revision, plan, &run.origin.inputs, &run.origin.git_ref, &world.store);
        let shaped = usual.as_ref().map_or(Ok(None), |plan| shape(plan))?;
        // Its successor may be running in the same place. A target that inputs chose is in no plan, and is not judged.
        let planned_then = usual.as_ref().ok().copied();
        let has_left_git = |target: &crate::model::catalog::TargetId| {
            let mut plans = world.tips.values().flat_map(|tip| tip.plans.values());
            planned_then.is_some_and(|plan| plan.job_for(target).is_some())
                && plans.all(|plan| plan.as_ref().is_ok_and(|plan| plan.job_for(target).is_none()))
        };
        let own = shaped.as_ref().map_or(usual, Ok);
        let at_tip = world
            .first_tip()
            .and_then(|(_, tip)| trigger::find_plan(tip, &run.origin.pipeline).ok())
            .filter(|tip| !own.as_ref().is_ok_and(|own| has_all(own) && (!is_promotion || own.has_checks_of(tip))));
        let foreign =
            at_tip.and_then(|plan| revision.plan_foreign(&plan.pipeline, &run.origin.git_ref, &world.store).ok());
        let is_undone = |id| {
            !world
                .store
                .release(id)
                .is_ok_and(|release| release.is_some_and(|release| release.status == ReleaseStatus::Succeeded))
        };
        let requested = trigger::retry(
            &world.state,
            foreign.as_ref().map_or(own, Ok)?,
            &run,
            who.name.clone(),
            is_undone,
            has_left_git,
        )?;
        self.submit_for(who, requested, override_freeze)
    }

    fn submit_for(
        &mut self,
        who: &Principal,
        requested: Requested,
        override_freeze: Option<String>,
    ) -> Result<Acted, Rejection> {
        exception(who, "--override-freeze", override_freeze.as_ref())?;
        requested.proposals.iter().try_for_each(|proposal| reaches_jobs(who, &proposal.jobs))?;
        let mut acted = self.submit(requested);
        for run in acted.runs.clone() {
            override_freeze.iter().for_each(|reason| self.override_freeze(run, reason, who));
            let waits = self.wait_of(run);
            acted.notes.extend(waits.map(|wait| format!("run {run} waits for {wait}")));
        }
        Ok(acted)
    }

    pub fn submit(&mut self, Requested { proposals, skipped }: Requested) -> Acted {
        let mut acted = Acted::default();
        for proposal in proposals {
            acted.runs.push(self.world.state.next_run);
            acted.notes.push(format!("started run {} of `{}`", self.world.state.next_run, proposal.origin.pipeline));
            self.decide(Event::Submit(proposal));
        }
        acted.notes.extend(skipped.iter().map(|why| format!("left out: {why}")));
        acted
    }

    fn cancel(&mut self, id: RunId, force: bool, who: &Principal) -> Result<Acted, Rejection> {
        let run = self.world.run(id)?;
        reaches_jobs(who, &run.jobs)?;
        if run.status().is_over() {
            return Err(RejectionCode::Conflict
                .because(format!("run {id} has already ended"), format!("`belay show {id}` says how")));
        }
        let is_rollback = |phase| phase == Phase::Undoing || run.origin.trigger.is_upkeep();
        if !force && run.jobs.iter().all(|job| job.outcome().is_some() || is_rollback(job.phase)) {
            let hint = "`--force` stops it all the same, and leaves the target needing attention";
            return Err(RejectionCode::Conflict.because(format!("run {id} is rolling back"), hint));
        }
        self.audit(&who.name, "cancel", if force { "by force" } else { "" }).run = Some(id);
        self.decide(Event::Cancel { run: id, by: who.name.clone(), force });
        let note = match self.world.state.runs.contains_key(&id) {
            true if force => format!("cancelling run {id}"),
            true => format!("cancelling run {id}; what it has begun to change is rolled back"),
            false => format!("cancelled run {id}"),
        };
        Ok(Acted::new([id], [note]))
    }
}
