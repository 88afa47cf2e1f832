//! What people ask of the daemon, as the API would hand it over.

use super::Simulation;
use crate::daemon::queries::{Targets, approval_id};
use crate::daemon::writer::test_daemon::Input;
use crate::daemon::writer::{Acted, Action, CancelRequest, RetryRequest, RollbackRequest, RunRequest, VoteRequest};
use crate::engine::{RunId, Wait};
use crate::model::catalog::{TargetFilter, TargetId};
use crate::system::access::{Principal, Role};
use crate::system::rejection::Rejection;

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

pub(super) fn vote_request() -> VoteRequest {
    VoteRequest { environment: None, comment: None, plan: None, approvals: Vec::new(), override_freeze: None }
}

pub(super) fn only(target: &TargetId) -> Targets {
    Targets {
        service: target.service.clone(),
        environment: Some(target.environment.clone()),
        infrastructure: Some(target.infrastructure.clone()),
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
        let inputs = inputs.iter().map(|(name, value)| ((*name).to_owned(), (*value).into())).collect();
        self.fire(RunRequest { inputs, filter, ..run_request(pipeline) })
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

    /// Lists the approvals that are awaited, oldest first, each as its run and the id that `show` prints.
    pub(super) fn awaited_approvals(&self) -> Vec<(RunId, String)> {
        let mut awaited = Vec::new();
        for (id, job) in self.state().jobs() {
            if let Some(Wait::Approval { key, .. }) = &job.waiting {
                awaited.push((id.run, approval_id(key)));
            }
        }
        awaited
    }

    /// Votes on the oldest approval that is awaited. Returns whether there was one, and the vote was taken.
    pub(super) fn vote(&mut self, approves: bool) -> bool {
        let Some((run, id)) = self.awaited_approvals().into_iter().next() else { return false };
        let request = VoteRequest { approvals: vec![id], ..vote_request() };
        let action = if approves { Action::Approve(run, request) } else { Action::Reject(run, request) };
        self.act(action).is_ok()
    }
}
