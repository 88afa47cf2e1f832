//! Follows how far the version that one event brought has got among a pipeline's targets.
//!
//! The event is a new tag or a webhook's call. This is no Kubernetes rollout: [`super::waiting_tag`] and
//! [`super::waiting_call`] use it to decide which targets should still get the version.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::new_names::NewNames;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::engine::trigger::Requested;
use crate::engine::{Outcome, Release, ReleaseId, ReleaseStatus, RunId, State};
use crate::model::catalog::TargetId;
use crate::model::plan::{Plan, PlanJob};

/// How far one event's version has got. It is stored with the tag or call that waits.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Rollout {
    /// The id of the first run that was started after the event came. Runs with lower ids are older than the event.
    first_run: RunId,
    /// The last release that was made before the event came.
    last_release: ReleaseId,
    /// The runs that were started for the event.
    pub runs: Vec<RunId>,
    /// The event's runs that were not over at the last look.
    pub open_runs: Vec<RunId>,
    /// The targets that those runs have deployed, or found nothing to do on.
    reached: BTreeSet<TargetId>,
}

/// What has happened on a target since the event came.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Since {
    Nothing,
    /// The event's version has been deployed there, or the event's run found nothing to do there.
    GotVersion,
    /// The version has failed there, or was rolled back.
    VersionFailed,
    /// The target has got a release that makes the event's version out of date.
    GotNewer,
    /// A run that started after the event has yet to finish with the target.
    Busy,
}

impl Rollout {
    /// Starts following an event. Call this before the event's first run is started.
    pub fn new(state: &State) -> Self {
        Self {
            first_run: state.next_run,
            last_release: state.ledger.last_release,
            runs: Vec::new(),
            open_runs: Vec::new(),
            reached: BTreeSet::new(),
        }
    }

    pub fn add_runs(&mut self, runs: &[RunId]) {
        self.runs.extend(runs);
        self.open_runs.extend(runs);
    }

    pub fn rename(&mut self, names: &NewNames) {
        names.apply_to(&mut self.reached);
    }

    /// Notes the targets that the event's runs have reached.
    ///
    /// Returns false if the version is to go no further, as after a failure, a rejection or a cancel.
    ///
    /// It also returns false if one of the runs can no longer be read.
    pub fn follow_runs(&mut self, daemon: &DaemonState) -> bool {
        for id in std::mem::take(&mut self.open_runs) {
            let Ok(run) = daemon.run(id) else { return false };
            for job in &run.jobs {
                match job.outcome() {
                    Some(Outcome::Succeeded | Outcome::Skipped) => self.reached.extend(job.work.target.clone()),
                    // The target has not got the version yet, and may still be offered it.
                    None | Some(Outcome::Blocked | Outcome::Superseded) => {}
                    Some(_) => return false,
                }
            }
            if !run.status().is_over() {
                self.open_runs.push(id);
            }
        }
        true
    }

    /// Says what has happened on a target since the event came.
    ///
    /// `is_own` recognises a release of the event's version, and `is_newer` one that makes that version out of date.
    pub fn since_then(
        &self,
        target: &TargetId,
        daemon: &DaemonState,
        is_own: impl Fn(&Release) -> bool,
        is_newer: impl Fn(&Release) -> bool,
    ) -> Result<Since, StoreError> {
        let mut since = if self.reached.contains(target) { Since::GotVersion } else { Since::Nothing };
        let releases = daemon.store.releases().list_back_through(target, |release| release.id <= self.last_release)?;
        // Oldest first, so that a retry which succeeds outweighs the failure before it.
        for release in releases.iter().rev().filter(|release| first_try(release) >= self.first_run) {
            if is_own(release) {
                let has_failed = matches!(release.status, ReleaseStatus::Failed | ReleaseStatus::RolledBack);
                since = if has_failed { Since::VersionFailed } else { Since::GotVersion };
            } else if since == Since::Nothing && is_newer(release) {
                since = Since::GotNewer;
            }
        }
        if since != Since::VersionFailed && self.is_busy(target, &daemon.state) {
            return Ok(Since::Busy);
        }
        Ok(since)
    }

    /// Tells whether a run that started after the event has yet to finish with a target.
    fn is_busy(&self, target: &TargetId, state: &State) -> bool {
        let mut unfinished = state.jobs().filter(|(_, job)| job.outcome().is_none());
        unfinished.any(|(id, job)| id.run >= self.first_run && job.work.target.as_ref() == Some(target))
    }
}

/// Returns the run that first tried a release's work. A retry's work is as old as that run.
pub(super) fn first_try(release: &Release) -> RunId {
    release.origin.retry_of.unwrap_or(release.run)
}

/// Lists the targets in `first`, and all that come after them in the pipeline. Callers subtract the result from the
/// targets that they would deploy, so that no version gets past a target which has not had it.
///
/// The targets that are promoted to, and all after those, are always listed too. They get their versions from their
/// source, and never from an event.
pub(super) fn targets_held_back_by(plan: &Plan, first: &BTreeSet<TargetId>) -> BTreeSet<TargetId> {
    let is_first = |job: &PlanJob| job.target.as_ref().is_some_and(|target| first.contains(target));
    let is_included = plan.after(|job| is_first(job) || job.promotion.is_some());
    let jobs = plan.jobs.iter().filter(|job| job.nodes.iter().any(|node| is_included[*node]));
    jobs.filter_map(|job| job.target.clone()).collect()
}

/// Lists the targets that cannot take a version now.
pub(super) fn paused_or_broken(plan: &Plan, daemon: &DaemonState) -> BTreeSet<TargetId> {
    let mut targets = BTreeSet::new();
    for job in &plan.jobs {
        if let Some(target) = &job.target
            && (job.content.is_err() || daemon.state.ledger.paused(target).is_some())
        {
            targets.insert(target.clone());
        }
    }
    targets
}

pub(super) fn all_targets(plan: &Plan) -> BTreeSet<TargetId> {
    plan.jobs.iter().filter_map(|job| job.target.clone()).collect()
}

/// Lists the targets that a firing would start jobs for.
pub(super) fn proposed_targets(requested: &Requested) -> BTreeSet<TargetId> {
    let jobs = requested.proposals.iter().flat_map(|proposal| &proposal.jobs);
    jobs.filter_map(|job| job.work.target.clone()).collect()
}

/// Returns the runs that bring an event's version to the targets that are `ready`. It starts none of them. `fire`
/// proposes the event's runs, given the targets to leave out.
///
/// The ready targets are tried alone first. But if a commit has come since, staging has not passed with today's files,
/// and so blocks production. The earlier targets that still run the event's version, as `is_own` tells, are then
/// included, so that they deploy it once more and unblock the rest.
pub(super) fn propose_for_ready<E>(
    plan: &Plan,
    daemon: &DaemonState,
    ready: &BTreeSet<TargetId>,
    is_own: impl Fn(&Release) -> bool,
    fire: impl Fn(BTreeSet<TargetId>) -> Result<Requested, E>,
) -> Result<Requested, E> {
    let others = &all_targets(plan) - ready;
    let alone = fire(others.clone())?;
    let blocked = ready - &proposed_targets(&alone);
    if blocked.is_empty() {
        return Ok(alone);
    }

    let must_deploy_again = |target: &TargetId| {
        let has_version = daemon.state.ledger.good(target).is_some_and(|live| is_own(live));
        has_version && !targets_held_back_by(plan, &BTreeSet::from([target.clone()])).is_disjoint(&blocked)
    };
    let left_out = others.into_iter().filter(|target| !must_deploy_again(target)).collect();
    let with_earlier_targets = fire(left_out)?;
    let has_unblocked_any = !proposed_targets(&with_earlier_targets).is_disjoint(&blocked);
    Ok(if has_unblocked_any { with_earlier_targets } else { alone })
}
