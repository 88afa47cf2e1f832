//! The moves that operators make. The daemon may refuse any of them.

use std::time::Duration;

use fastrand::Rng;

use super::developer::{AUTHORS, any_version};
use super::oracle::Checked;
use super::repository::Place;
use super::situations::Situation;
use super::world::World;
use crate::base::time::Period;
use crate::daemon::queries::TargetSelector;
use crate::daemon::simulation::operator::{AwaitedApproval, only, run_request};
use crate::daemon::writer::{
    Action, CancelRequest, FreezeRequest, InterveneRequest, PauseRequest, PromoteRequest, RetryRequest,
    RollbackRequest, RunRequest, UnfreezeRequest,
};
use crate::engine::{Choice, ReleaseStatus, RunId};
use crate::model::catalog::{TargetFilter, TargetId};
use crate::model::entities::Decision;

/// People who only ever vote, so that their votes always count.
const APPROVERS: [&str; 2] = ["cat", "dan"];

/// Asks the daemon for random actions.
pub struct Operator<'a> {
    world: &'a mut World,
    random: &'a mut Rng,
}

impl<'a> Operator<'a> {
    pub fn new(world: &'a mut World, random: &'a mut Rng) -> Self {
        Self { world, random }
    }

    fn any_target(&mut self) -> TargetId {
        let place = self.random.choice(Place::all()).unwrap();
        self.world.tip().target(&place)
    }

    fn recent_run(&mut self) -> RunId {
        self.world.simulation.state().next_run.saturating_sub(self.random.u64(1..5))
    }

    /// One time in three, returns a reason to override freezes.
    fn maybe_override(&mut self) -> Option<String> {
        (self.random.u8(..3) == 0).then(|| "urgent".to_owned())
    }

    /// Has one of the authors ask for an action.
    fn operate(&mut self, action: Action) -> Checked {
        let who = self.random.choice(AUTHORS).unwrap();
        self.world.ask(who, action).map(drop)
    }

    pub fn cancel(&mut self) -> Checked {
        let run = self.recent_run();
        self.operate(Action::Cancel(run, CancelRequest::default()))
    }

    pub fn retry(&mut self) -> Checked {
        let run = self.recent_run();
        let override_freeze = self.maybe_override();
        self.operate(Action::Retry(run, RetryRequest { override_freeze }))
    }

    pub fn run_by_hand(&mut self) -> Checked {
        let target = self.any_target();
        let ship = run_request(self.world.tip().name("ship"));
        let override_freeze = self.maybe_override();
        let one_service = TargetFilter { services: vec![target.service.clone()], ..TargetFilter::default() };
        let request = match self.random.u8(..4) {
            0 => {
                let version = any_version(self.random);
                RunRequest { inputs: [("version".to_owned(), version.into())].into(), ..ship }
            }
            1 if self.world.shape.promotes_on.is_some() => {
                let targets = TargetSelector { infrastructure: None, ..only(&target) };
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
    fn target_to_roll_back(&mut self) -> TargetId {
        let candidates = [self.any_target(), self.any_target(), self.any_target()];
        for target in &candidates {
            let latest = self.world.oracle.machines.latest(&Place::of(target));
            if latest.is_some_and(|build| build.version != "v0") {
                return target.clone();
            }
        }
        candidates[0].clone()
    }

    pub fn roll_back(&mut self) -> Checked {
        let target = self.target_to_roll_back();
        let mut request = RollbackRequest { targets: only(&target), to: None };
        match self.random.u8(..6) {
            0 => request.targets.infrastructure = None,
            1 => {
                let mut releases =
                    self.world.simulation.store().releases().list_back_through(&target, |_| false).unwrap();
                releases.retain(|release| release.status == ReleaseStatus::Succeeded);
                request.to = self.random.choice(releases).map(|release| release.id);
            }
            _ => {}
        }
        if let Ok(acted) = self.world.ask("ann", Action::Rollback(request))?
            && self.random.u8(..4) == 0
        {
            for run in acted.runs {
                self.world.doom(run);
            }
        }
        if self.random.bool() {
            self.world.finish_all()?;
            self.resume_all()?;
        }
        Ok(())
    }

    pub fn pause(&mut self) -> Checked {
        let targets = only(&self.any_target());
        self.operate(Action::Pause(PauseRequest { targets, reason: None }))
    }

    pub fn resume_all(&mut self) -> Checked {
        for view in self.world.status().targets {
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
    pub fn approve(&mut self, approval: &AwaitedApproval) -> Checked {
        for who in APPROVERS {
            let _ = self.world.ask(who, approval.approve())?;
        }
        Ok(())
    }

    /// Authors try first, as it is their votes that may not count.
    pub fn vote(&mut self) -> Checked {
        let Some(approval) = self.random.choice(self.world.simulation.awaited_approvals()) else { return Ok(()) };
        if self.random.u8(..8) == 0 {
            return self.operate(approval.reject());
        }
        let voters = self.random.usize(1..=4);
        for who in AUTHORS.into_iter().chain(APPROVERS).take(voters) {
            if !self.world.simulation.awaited_approvals().contains(&approval) {
                break;
            }
            if self.is_earlier_author(who, approval.run) {
                self.world.oracle.reached.note(Situation::VoteByEarlierAuthor);
            }
            let _ = self.world.ask(who, approval.approve())?;
        }
        Ok(())
    }

    /// Tells whether a run takes a change by `who` to production, although someone else wrote its last commit.
    fn is_earlier_author(&self, who: &str, run: RunId) -> bool {
        let commit = self.world.simulation.stored_run(run).origin.commit.id.clone();
        let has_changed = |place: &Place| {
            place.is_production() && self.world.oracle.authors(&self.world.history, place, &commit).contains(who)
        };
        self.world.tip().approvals.forbids_self_approval
            && self.world.history.get(&commit).author != who
            && self.world.places_of(run).iter().any(has_changed)
    }

    pub fn intervene(&mut self) -> Checked {
        let choices = [
            Choice::Retry,
            Choice::MarkFailed,
            Choice::Decide(Decision::Abort),
            Choice::Decide(Decision::PipelineRollback),
        ];
        let choice = self.random.choice(choices).unwrap();
        let Some(step) = self.random.choice(self.world.simulation.steps_that_take(choice)) else { return Ok(()) };
        let request =
            InterveneRequest { action: choice, step: Some(step.to_string()), filter: TargetFilter::default() };
        self.operate(Action::Intervene(step.workspace.job.run, request))
    }
}
