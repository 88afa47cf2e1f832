//! An automatic promotion sleeps through nothing that concerns it.

use std::sync::Arc;
use std::time::Duration;

use super::{START, Simulation, target};
use crate::base::snapshot::{Commit, Objects};
use crate::base::time::Time;
use crate::daemon::writer::test_daemon::Input;
use crate::engine::Release;
use crate::engine::trigger::{Context, History, PromotionAgenda, promotions_owed};
use crate::model::catalog::TargetId;
use crate::model::plan::{Revision, ServiceJobs};

const SOAK: Duration = Duration::from_secs(600);

/// Starts a daemon that has deployed to `qa` at [`START`], and is to promote that to `live` after [`SOAK`].
fn soaking() -> Simulation {
    Simulation::deployed(
        "#- all.yaml
service: {name: a}
---
environment: {name: qa}
---
environment: {name: live}
---
pipeline: {id: test, on: push, service: a, environment: qa, stages: [{steps: [test]}]}
---
pipeline: {id: ship, on: push, stages: [{service: a, environment: live, promote: {from: qa, soak: 10m}, steps: [ship]}]}",
    )
}

fn end_soak(simulation: &mut Simulation) -> String {
    simulation.scripts_after(|simulation| simulation.set_time(START.plus(SOAK)))
}

#[test]
fn a_soak_ends_on_time_after_a_failed_transaction() {
    let mut simulation = soaking();
    simulation.daemon.step(vec![Input::FailedCommit]);
    simulation.step(Vec::new());
    assert_eq!(end_soak(&mut simulation), "ship");
}

#[test]
fn a_soak_ends_on_time_after_the_clock_was_behind() {
    let mut simulation = soaking();
    assert_eq!(simulation.scripts_after(|simulation| simulation.set_time(Time::default())), "");
    assert_eq!(end_soak(&mut simulation), "ship");
}

#[test]
fn a_release_that_soaked_during_a_pause_is_promoted_on_resuming() {
    let mut simulation = soaking();
    simulation.pause(target("a", "live"));
    assert_eq!(end_soak(&mut simulation), "");
    assert_eq!(simulation.scripts_after(|simulation| simulation.resume(target("a", "live"))), "ship");
}

#[test]
fn a_release_that_soaked_during_a_freeze_is_promoted_when_that_ends() {
    let mut simulation = soaking();
    simulation.freeze("a holiday");
    assert_eq!(end_soak(&mut simulation), "");
    assert_eq!(simulation.scripts_after(Simulation::unfreeze), "ship");
}

#[test]
fn a_promotion_stays_awake_while_its_history_cannot_be_read() {
    let simulation = soaking();
    let context = Context { now: START.plus(SOAK), ..simulation.daemon.daemon_state().context().unwrap() };
    let unreadable = UnreadableHistory(context.history.objects());
    let mut agenda = PromotionAgenda::default();
    assert_eq!(promotions_owed(Context { history: &unreadable, ..context }, &mut agenda).len(), 0);
    assert_eq!(promotions_owed(context, &mut agenda).len(), 1);
}

/// Answers as the daemon does when its store fails.
struct UnreadableHistory<'a>(&'a dyn Objects);

impl History for UnreadableHistory<'_> {
    fn releases(&self, _: &TargetId) -> Vec<Release> {
        Vec::new()
    }

    fn last_commit(&self, _: &[Release]) -> Option<Commit> {
        None
    }

    fn service_jobs(&self, _: &Commit, _: &str) -> Option<Arc<ServiceJobs>> {
        None
    }

    fn revision_of_service(&self, _: &Commit, _: &str) -> Option<Arc<Revision>> {
        None
    }

    fn whole_revision(&self, _: &Commit) -> Option<Arc<Revision>> {
        None
    }

    fn objects(&self) -> &dyn Objects {
        self.0
    }
}
