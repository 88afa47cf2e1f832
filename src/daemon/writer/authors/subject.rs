//! Says what an approval would let change, and from which commit on the changes count.

use super::RUNS_SEARCHED;
use super::history::Start;
use crate::base::snapshot::Commit;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::engine::{Job, Release, Run, RunStatus};
use crate::model::catalog::TargetId;

/// One target, or a pipeline's stages without targets, whose changes an approval would let through.
#[derive(Clone, PartialEq)]
pub(super) struct Subject {
    /// `None` for the pipeline's stages that have no target.
    pub target: Option<TargetId>,
    /// What the target was called when its live release was made.
    pub former_target: Option<TargetId>,
    /// For a promotion, the environment that gives the target its versions.
    pub source: Option<String>,
    pub start: Start,
}

impl Subject {
    /// Returns the subject that one of a run's jobs would change.
    pub fn of_job(daemon: &DaemonState, run: &Run, job: &Job) -> Result<Self, StoreError> {
        let Some(target) = &job.work.target else {
            let since = last_successful_commit(daemon, run)?;
            return Ok(Self { target: None, former_target: None, source: None, start: Start::at(since.as_ref()) });
        };
        let replaced = replaced_release(daemon, run, target)?;
        Ok(Self {
            target: Some(target.clone()),
            former_target: replaced.as_ref().and_then(|release| release.spec.target()),
            source: job.work.promotion.as_ref().map(|promotion| promotion.from.clone()),
            start: Start::at(replaced.as_ref().map(|release| &*release.origin.commit)),
        })
    }
}

/// Returns the release that `run` replaces on a target.
fn replaced_release(daemon: &DaemonState, run: &Run, target: &TargetId) -> Result<Option<Release>, StoreError> {
    let Some(live) = daemon.state.ledger.good(target) else { return Ok(None) };
    if live.run != run.id {
        return Ok(Some(Release::clone(live)));
    }
    // An approval that comes after the deployment is about what that deployment replaced.
    let is_replaced = |release: &Release| release.run != run.id && release.undone.is_none() && release.succeeded;
    let newest_first = daemon.store.releases().list_back_through(target, is_replaced)?;
    Ok(newest_first.into_iter().find(is_replaced))
}

/// Returns the commit from which changes to the stages without a target are counted.
///
/// Such stages make no release, so it is the commit of their pipeline's last successful run. If no such run is found,
/// it is that of an earlier live release of one of the run's targets.
fn last_successful_commit(daemon: &DaemonState, run: &Run) -> Result<Option<Commit>, StoreError> {
    let runs = daemon.store.runs().list(Some(&run.origin.pipeline), run.id, RUNS_SEARCHED)?;
    if let Some(last) = runs.iter().find(|earlier| earlier.status == RunStatus::Succeeded) {
        return Ok(Some(Commit::clone(&last.origin.commit)));
    }
    for target in run.jobs.iter().flat_map(|job| &job.work.target) {
        if let Some(live) = daemon.state.ledger.good(target)
            && live.run != run.id
        {
            return Ok(Some(Commit::clone(&live.origin.commit)));
        }
    }
    Ok(None)
}
