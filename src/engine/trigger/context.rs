//! The facts that triggers are decided against: the engine's state, a ref's tip, past releases and the time.

use std::sync::Arc;

use super::SuppliedSecrets;
use crate::base::expr::Value;
use crate::base::snapshot::{Commit, Objects, RefName};
use crate::base::time::Time;
use crate::engine::{Origin, Release, State, Trigger};
use crate::model::catalog::TargetId;
use crate::model::plan::{InputValues, Plan, Revision, ServiceJobs};

/// What a firing is decided against.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub state: &'a State,
    pub history: &'a dyn History,
    pub secrets: &'a dyn SuppliedSecrets,
    pub git_ref: &'a RefName,
    pub tip: &'a Revision,
    pub now: Time,
}

/// The past, as promotion needs it. What cannot be read is taken not to exist, which promotes nothing.
pub trait History {
    /// Lists a target's latest releases, newest first.
    fn releases(&self, target: &TargetId) -> Vec<Release>;

    /// Returns the newest commit up to which all these releases' fingerprints held.
    fn last_commit(&self, releases: &[Release]) -> Option<Commit>;

    /// Returns what a commit plans for one service. This is cheap to ask again.
    fn service_jobs(&self, commit: &Commit, service: &str) -> Option<Arc<ServiceJobs>>;

    /// Returns a commit with at least this service planned.
    fn revision_of_service(&self, commit: &Commit, service: &str) -> Option<Arc<Revision>>;

    fn whole_revision(&self, commit: &Commit) -> Option<Arc<Revision>>;

    fn objects(&self) -> &dyn Objects;
}

/// Returns the origin of a run of `plan` that has no actor, inputs or event yet.
pub(in crate::engine) fn default_origin(plan: &Plan, git_ref: &RefName, trigger: Trigger) -> Origin {
    let is_push = trigger == Trigger::Push;
    Origin {
        pipeline: plan.id().to_owned(),
        trigger,
        actor: String::new(),
        git_ref: git_ref.clone(),
        commit: plan.commit.clone(),
        inputs: InputValues::new(),
        retry_of: None,
        earlier_actors: Vec::new(),
        event: Value::Null,
        keeps_versions: true,
        fingerprint: plan.fingerprint,
        gates: plan.gates,
        stages: if is_push { plan.push_stages.clone() } else { Vec::new() },
        keeps_stages: is_push,
        created: Time::default(),
    }
}
