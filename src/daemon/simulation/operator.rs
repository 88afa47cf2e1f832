//! What people ask of the daemon, as the API would hand it over.

use super::Simulation;
use crate::daemon::queries::{TargetSelector, approval_id};
use crate::daemon::writer::test_daemon::Input;
use crate::daemon::writer::{Acted, Action, CancelRequest, RetryRequest, RollbackRequest, RunRequest, VoteRequest};
use crate::engine::{AttemptId, Choice, Event, ManualFreeze, Pause, RunId, Wait};
use crate::model::catalog::{TargetFilter, TargetId};
use crate::system::access::{Principal, Role};
use crate::system::rejection::Rejection;

/// A request to run a whole pipeline, with no inputs.
pub(super) fn run_request(pipeline: &str) -> RunRequest {
    RunRequest {
        pipeline: pipeline.to_owned(),
        inputs: Default::default(),
        input_sets: Vec::new(),
        stages: Vec::new(),
        filter: TargetFilter::default(),
        override_freeze: None,
        skip_soak: None,
    }
}

/// A request to run a whole pipeline with the given inputs.
pub(super) fn run_request_with(pipeline: &str, inputs: &[(&str, &str)]) -> RunRequest {
    let mut request = run_request(pipeline);
    for &(name, value) in inputs {
        request.inputs.insert(name.to_owned(), value.into());
    }
    request
}

/// Selects exactly one target.
pub(super) fn only(target: &TargetId) -> TargetSelector {
    TargetSelector {
        service: target.service.clone(),
        environment: Some(target.environment.clone()),
        infrastructure: Some(target.infrastructure.clone()),
    }
}

/// An approval that a run waits for.
#[derive(PartialEq)]
pub(super) struct AwaitedApproval {
    pub run: RunId,
    /// The id that `belay show` prints.
    id: String,
}

impl AwaitedApproval {
    pub fn approve(&self) -> Action {
        Action::Approve(self.run, self.vote_request())
    }

    pub fn reject(&self) -> Action {
        Action::Reject(self.run, self.vote_request())
    }

    fn vote_request(&self) -> VoteRequest {
        VoteRequest {
            environment: None,
            comment: None,
            plan: None,
            approvals: vec![self.id.clone()],
            override_freeze: None,
        }
    }
}

impl Simulation {
    /// Everyone is an admin, so only a gate's own rules keep anyone out.
    pub(super) fn act_as(&mut self, name: &str, action: Action) -> Result<Acted, Rejection> {
        self.step(vec![Input::Action(action, Principal::new(name, Role::Admin))]).remove(0)
    }

    fn act(&mut self, action: Action) -> Result<(), Rejection> {
        self.act_as("ops", action).map(drop)
    }

    pub(super) fn run(
        &mut self,
        pipeline: &str,
        inputs: &[(&str, &str)],
        filter: TargetFilter,
    ) -> Result<(), Rejection> {
        self.fire(RunRequest { filter, ..run_request_with(pipeline, inputs) })
    }

    pub(super) fn fire(&mut self, request: RunRequest) -> Result<(), Rejection> {
        self.act(Action::Run(request))
    }

    pub(super) fn retry(&mut self, id: RunId) -> Result<(), Rejection> {
        self.act(Action::Retry(id, RetryRequest { override_freeze: None }))
    }

    pub(super) fn cancel(&mut self, id: RunId) -> Result<(), Rejection> {
        self.act(Action::Cancel(id, CancelRequest::default()))
    }

    pub(super) fn roll_back(&mut self, target: &TargetId) -> Result<(), Rejection> {
        self.act(Action::Rollback(RollbackRequest { targets: only(target), to: None }))
    }

    pub(super) fn pause(&mut self, target: TargetId) {
        let pause = Pause { by: "ops".into(), reason: None, at: self.now, is_for_second_name: false };
        self.transact([Event::Pause(target, pause)]);
    }

    pub(super) fn resume(&mut self, target: TargetId) {
        self.transact([Event::Resume(target)]);
    }

    /// Freezes every target, until [`Self::unfreeze`].
    pub(super) fn freeze(&mut self, reason: &str) {
        let freeze = ManualFreeze { scope: Default::default(), by: "ops".into(), reason: reason.into(), until: None };
        self.transact([Event::ManualFreezes(vec![freeze])]);
    }

    pub(super) fn unfreeze(&mut self) {
        self.transact([Event::ManualFreezes(Vec::new())]);
    }

    /// Lists the approvals that are awaited, oldest first.
    pub(super) fn awaited_approvals(&self) -> Vec<AwaitedApproval> {
        let mut awaited = Vec::new();
        for (id, job) in self.state().jobs() {
            if let Some(Wait::Approval { key, .. }) = &job.waiting {
                awaited.push(AwaitedApproval { run: id.run, id: approval_id(key) });
            }
        }
        awaited
    }

    /// Approves the oldest approval that is awaited. Returns whether there was one, and the vote was taken.
    pub(super) fn approve(&mut self) -> bool {
        self.vote(AwaitedApproval::approve)
    }

    /// Rejects the oldest approval that is awaited. Returns whether there was one, and the vote was taken.
    pub(super) fn reject(&mut self) -> bool {
        self.vote(AwaitedApproval::reject)
    }

    fn vote(&mut self, action_for: fn(&AwaitedApproval) -> Action) -> bool {
        let awaited = self.awaited_approvals();
        let Some(oldest) = awaited.first() else { return false };
        self.act(action_for(oldest)).is_ok()
    }

    /// Lists the steps for which a person could make this choice now.
    pub(super) fn steps_that_take(&self, choice: Choice) -> Vec<AttemptId> {
        let mut steps = Vec::new();
        for (id, job) in self.state().jobs() {
            for (position, _) in job.records() {
                if job.choices(position).contains(&choice) {
                    steps.push(AttemptId::new(id, position));
                }
            }
        }
        steps
    }

    /// Makes the same choice for every step that can take it. Returns whether there was such a step.
    pub(super) fn intervene(&mut self, choice: Choice) -> bool {
        let steps = self.steps_that_take(choice);
        self.transact(steps.iter().map(|step| Event::Intervene(*step, choice, "ops".to_owned())));
        !steps.is_empty()
    }
}
