//! The moves that operators make. The daemon may refuse any of them.

use std::time::Duration;

use super::developer::AUTHORS;
use super::oracle::{Checked, Gates};
use super::repository::Place;
use super::situations::Situation;
use super::world::Campaign;
use crate::base::time::Period;
use crate::daemon::queries::Targets;
use crate::daemon::simulation::operator::{only, run_request, vote_request};
use crate::daemon::writer::{
    Action, CancelRequest, FreezeRequest, PauseRequest, PromoteRequest, RetryRequest, RollbackRequest, RunRequest,
    UnfreezeRequest, VoteRequest,
};
use crate::engine::{Choice, ReleaseStatus, RunId};
use crate::model::catalog::{TargetFilter, TargetId};
use crate::model::entities::Decision;

/// People who only ever vote, so that their votes always count.
const APPROVERS: [&str; 2] = ["cat", "dan"];

impl Campaign {
    pub fn any_target(&mut self) -> TargetId {
        let place = self.random.choice(Place::all()).unwrap();
        self.tip().target(&place)
    }

    fn recent_run(&mut self) -> RunId {
        self.simulation.state().next_run.saturating_sub(self.random.u64(1..5))
    }

    fn maybe_override(&mut self) -> Option<String> {
        (self.random.u8(..3) == 0).then(|| "urgent".to_owned())
    }

    fn operate(&mut self, action: Action) -> Checked {
        let who = self.random.choice(AUTHORS).unwrap();
        self.ask(who, action).map(drop)
    }

    pub fn cancel(&mut self) -> Checked {
        let run = self.recent_run();
        self.operate(Action::Cancel(run, CancelRequest::default()))
    }

    pub fn retry(&mut self) -> Checked {
        let action = Action::Retry(self.recent_run(), RetryRequest { override_freeze: self.maybe_override() });
        self.operate(action)
    }

    pub fn run_by_hand(&mut self) -> Checked {
        let target = self.any_target();
        let ship = run_request(self.tip().name("ship"));
        let override_freeze = self.maybe_override();
        let one_service = TargetFilter { services: vec![target.service.clone()], ..TargetFilter::default() };
        let request = match self.random.u8(..4) {
            0 => RunRequest { inputs: [("version".to_owned(), self.new_version().into())].into(), ..ship },
            1 if self.shape.promotes_on.is_some() => {
                let targets = Targets { infrastructure: None, ..only(&target) };
                let request =
                    PromoteRequest { targets, pipeline: None, force: false, override_freeze, skip_soak: None };
                return self.operate(Action::Promote(request));
            }
            2 if Place::of(&target).service() != "cron" => RunRequest { filter: one_service, ..run_request("hotfix") },
            _ => RunRequest { filter: TargetFilter { environments: vec![target.environment], ..one_service }, ..ship },
        };
        self.operate(Action::Run(RunRequest { override_freeze, ..request }))
    }

    /// Prefers a target that has had another version, as most others have nothing to go back to.
    pub fn roll_back(&mut self) -> Checked {
        let mut targets = [self.any_target(), self.any_target(), self.any_target()];
        targets
            .sort_by_key(|target| self.machines.latest(&Place::of(target)).is_none_or(|build| build.version == "v0"));
        let [target, ..] = targets;
        let mut request = RollbackRequest { targets: only(&target), to: None };
        match self.random.u8(..6) {
            0 => request.targets.infrastructure = None,
            1 => {
                let mut releases = self.simulation.store().releases().list_while(&target, |_| true).unwrap();
                releases.retain(|release| release.status == ReleaseStatus::Succeeded);
                request.to = self.random.choice(releases).map(|release| release.id);
            }
            _ => {}
        }
        if let Ok(acted) = self.ask("ann", Action::Rollback(request))?
            && self.random.u8(..4) == 0
        {
            self.doomed.extend(acted.runs);
        }
        if self.random.bool() {
            self.finish_all()?;
            self.resume_all()?;
        }
        Ok(())
    }

    pub fn pause(&mut self) -> Checked {
        let targets = only(&self.any_target());
        self.operate(Action::Pause(PauseRequest { targets, reason: None }))
    }

    pub fn resume_all(&mut self) -> Checked {
        for view in self.status().targets {
            if view.paused {
                self.operate(Action::Resume(only(&view.target)))?;
            }
        }
        Ok(())
    }

    pub fn freeze(&mut self) -> Checked {
        let target = self.any_target();
        let mut scope = TargetFilter::default();
        match self.random.u8(..4) {
            0 => {}
            1 => scope.services.push(target.service),
            _ => scope.environments.push(target.environment),
        }
        let duration = self.random.bool().then_some(Period(Duration::from_mins(3)));
        self.operate(Action::Freeze(FreezeRequest { scope, reason: None, duration }))
    }

    pub fn unfreeze(&mut self) -> Checked {
        self.operate(Action::Unfreeze(UnfreezeRequest { scope: TargetFilter::default() }))
    }

    /// Has everyone approve whose vote always counts.
    pub fn approve(&mut self, run: RunId, approval: &str) -> Checked {
        for who in APPROVERS {
            let request = VoteRequest { approvals: vec![approval.to_owned()], ..vote_request() };
            let _ = self.ask(who, Action::Approve(run, request))?;
        }
        Ok(())
    }

    /// Authors try first, as it is their votes that may not count.
    pub fn vote(&mut self) -> Checked {
        let Some((run, id)) = self.random.choice(self.simulation.awaited_approvals()) else { return Ok(()) };
        let request = || VoteRequest { approvals: vec![id.clone()], ..vote_request() };
        if self.random.u8(..8) == 0 {
            return self.operate(Action::Reject(run, request()));
        }
        let voters = self.random.usize(1..=4);
        for who in AUTHORS.into_iter().chain(APPROVERS).take(voters) {
            if !self.simulation.awaited_approvals().contains(&(run, id.clone())) {
                break;
            }
            if self.is_earlier_author(who, run) {
                self.reached.note(Situation::VoteByEarlierAuthor);
            }
            let _ = self.ask(who, Action::Approve(run, request()))?;
        }
        Ok(())
    }

    fn is_earlier_author(&self, who: &str, run: RunId) -> bool {
        let commit = self.simulation.stored_run(run).origin.commit.id.clone();
        let has_changed = |place: &Place| {
            place.is_production() && Gates::authors(&self.history, &self.machines, place, &commit).contains(who)
        };
        self.tip().approvals.forbids_self_approval
            && self.history.0[&commit].author != who
            && self.places_of(run).iter().any(has_changed)
    }

    pub fn intervene(&mut self) -> Checked {
        let choices = [
            Choice::Retry,
            Choice::MarkFailed,
            Choice::Decide(Decision::Abort),
            Choice::Decide(Decision::PipelineRollback),
        ];
        let choice = self.random.choice(choices).unwrap();
        let Some(step) = self.random.choice(self.simulation.steps_that_take(choice)) else { return Ok(()) };
        let request = crate::daemon::writer::InterveneRequest {
            action: choice,
            step: Some(step.to_string()),
            filter: TargetFilter::default(),
        };
        self.operate(Action::Intervene(step.workspace.job.run, request))
    }
}
