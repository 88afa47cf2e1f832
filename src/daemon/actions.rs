//! Checks what operators ask for, and turns it into events.

use serde::{Deserialize, Serialize};

use super::core::Core;
use crate::catalog::{Remembered, TargetFilter, TargetId};
use crate::engine::{Event, Pause, Phase, ReleaseId, RunId, Trigger};
use crate::plan::Values;
use crate::report::{Rejection, RejectionCode, TargetCondition, Targets};
use crate::trigger::{self, Refusal, Request, Requested};

#[derive(Debug)]
pub enum Action {
    Run(RunRequest),
    Retry(RunId),
    Cancel(RunId, CancelRequest),
    Rollback(RollbackRequest),
    Pause(PauseRequest),
    Resume(Targets),
    Remove(Targets),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunRequest {
    pub pipeline: String,
    #[serde(default)]
    pub inputs: Values,
    #[serde(flatten)]
    pub filter: TargetFilter,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct CancelRequest {
    pub force: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RollbackRequest {
    #[serde(flatten)]
    pub targets: Targets,
    pub to: Option<ReleaseId>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PauseRequest {
    #[serde(flatten)]
    pub targets: Targets,
    pub reason: Option<String>,
}

/// What an action did.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Acted {
    /// The runs that it started or cancelled.
    pub runs: Vec<RunId>,
    pub notes: Vec<String>,
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        RejectionCode::Invalid.because(refusal.message, refusal.hint)
    }
}

impl Core {
    pub fn act(&mut self, action: Action, actor: String) -> Result<Acted, Rejection> {
        let acted = match action {
            Action::Run(request) => self.start_run(request, actor.clone()),
            Action::Retry(id) => self.retry(id, actor.clone()),
            Action::Cancel(id, request) => self.cancel(id, request.force, actor.clone()),
            Action::Rollback(request) => self.roll_back(&request, &actor),
            Action::Pause(request) => self.pause(request, &actor),
            Action::Resume(targets) => self.resume(&targets),
            Action::Remove(targets) => self.remove(&targets),
        }?;
        self.batch.news.extend(acted.notes.iter().map(|note| format!("{actor}: {note}")));
        self.batch.reconcile = true;
        Ok(acted)
    }

    fn start_run(
        &mut self,
        RunRequest { pipeline, inputs, filter }: RunRequest,
        actor: String,
    ) -> Result<Acted, Rejection> {
        let (git_ref, tip) = self.world.first_tip().filter(|_| self.listed).ok_or_else(|| {
            RejectionCode::Unavailable
                .because("belay has not read a commit of its repository yet", "`belay status` says why")
        })?;
        let requested = trigger::manual(&self.world.state, git_ref, tip, Request { pipeline, inputs, filter, actor })?;
        Ok(self.submit(requested))
    }

    fn retry(&mut self, id: RunId, actor: String) -> Result<Acted, Rejection> {
        let world = &self.world;
        let run = world.run(id)?;
        let revision = world.stored_revision(&run.origin.commit, &run.origin.git_ref, &Remembered::new())?;
        let is_overtaken = |target: &TargetId| world.state.ledger.good(target).is_some_and(|good| good.run > id);
        let requested = trigger::retry(&world.state, &revision, &run, actor, is_overtaken)?;
        Ok(self.submit(requested))
    }

    fn submit(&mut self, Requested { proposal, skipped }: Requested) -> Acted {
        let id = self.world.state.next_run;
        let started = format!("started run {id} of `{}`", proposal.origin.pipeline);
        self.decide(Event::Submit(proposal));
        Acted {
            runs: vec![id],
            notes: [started].into_iter().chain(skipped.iter().map(|why| format!("left out: {why}"))).collect(),
        }
    }

    fn cancel(&mut self, id: RunId, force: bool, by: String) -> Result<Acted, Rejection> {
        let run = self.world.run(id)?;
        if run.status().is_over() {
            return Err(RejectionCode::Conflict
                .because(format!("run {id} has already ended"), format!("`belay show {id}` says how")));
        }
        let is_rollback = |phase| phase == Phase::Undoing || run.origin.trigger == Trigger::Rollback;
        if !force && run.jobs.iter().all(|job| job.outcome().is_some() || is_rollback(job.phase)) {
            let hint = "`--force` stops it all the same, and leaves the target needing attention";
            return Err(RejectionCode::Conflict.because(format!("run {id} is rolling back"), hint));
        }
        self.decide(Event::Cancel { run: id, by, force });
        let note = match self.world.state.runs.contains_key(&id) {
            true if force => format!("cancelling run {id}"),
            true => format!("cancelling run {id}; what it has begun to change is rolled back"),
            false => format!("cancelled run {id}"),
        };
        Ok(Acted { runs: vec![id], notes: vec![note] })
    }

    fn pause(&mut self, request: PauseRequest, actor: &str) -> Result<Acted, Rejection> {
        let mut acted = Acted::default();
        for target in self.world.find_targets(&request.targets, &[])? {
            let under_way = self
                .world
                .state
                .ledger
                .lock_holder(&target)
                .map(|job| format!("; run {} is under way there, and goes on", job.run));
            acted.notes.push(format!("paused {target}{}", under_way.unwrap_or_default()));
            self.decide(Event::Pause(
                target,
                Pause { by: actor.to_owned(), reason: request.reason.clone(), at: self.batch.now },
            ));
        }
        Ok(acted)
    }

    fn resume(&mut self, targets: &Targets) -> Result<Acted, Rejection> {
        let mut acted = Acted::default();
        for target in self.world.find_targets(targets, &[])? {
            let state = self.world.state.ledger.targets.get(&target);
            if state.is_none_or(|state| state.paused.is_none() && state.attention.is_none()) {
                acted.notes.push(format!("{target} was not paused"));
                continue;
            }
            self.decide(Event::Resume(target.clone()));
            let view = self.world.target_view(&target);
            let held = view
                .detail
                .filter(|_| view.state == TargetCondition::Held)
                .map(|why| format!("; it stays held until it changes or is retried, as {why}"));
            acted.notes.push(format!("resumed {target}{}", held.unwrap_or_default()));
        }
        Ok(acted)
    }

    /// Forgets the orphans among the targets. Their history stays.
    fn remove(&mut self, targets: &Targets) -> Result<Acted, Rejection> {
        let found = self.world.find_targets(targets, &[])?;
        let is_idle = |target: &TargetId| {
            self.world.state.jobs().all(|(_, job)| job.outcome().is_some() || job.work.target.as_ref() != Some(target))
        };
        let orphans: Vec<TargetId> =
            found.into_iter().filter(|target| self.world.is_orphaned(target) && is_idle(target)).collect();
        if orphans.is_empty() {
            let message = format!("`{}` is not orphaned there, or a run is still at work on it", targets.service);
            return Err(RejectionCode::Conflict
                .because(message, "remove it from Git first; `belay status` then shows it as orphaned"));
        }
        let notes = orphans
            .iter()
            .map(|target| format!("forgot {target}; whatever its scripts installed is still there"))
            .collect();
        orphans.into_iter().for_each(|target| self.decide(Event::Forget(target)));
        Ok(Acted { runs: Vec::new(), notes })
    }
}
