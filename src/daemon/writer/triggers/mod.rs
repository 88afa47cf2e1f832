//! Starts runs for pushes, schedules, promotions, webhooks and new image tags.
//!
//! Each event is recorded in the same transaction as its runs, so none is lost or acted on twice.

mod artifacts;
mod deliveries;
mod new_names;
mod promotions;
pub(super) mod pushes;
mod rollout;
mod schedules;
mod waiting_call;
mod waiting_tag;
mod webhooks;

pub(super) use self::artifacts::ArtifactTriggers;
use self::new_names::NewNames;
pub(super) use self::promotions::Promotions;
pub(super) use self::schedules::Schedules;
pub(super) use self::webhooks::Webhooks;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::engine::{Changes, PipelineTarget, Run, Trigger};
use crate::model::plan::Revision;

/// Makes the tags and calls that wait for a pipeline or a target wait for its successor.
pub(super) fn rename_in_waiting_events(
    daemon: &DaemonState,
    tip: &Revision,
    successors: &[(PipelineTarget, PipelineTarget)],
) -> Result<(), StoreError> {
    for names in NewNames::of_each_pipeline(tip, successors) {
        artifacts::rename(daemon, &names)?;
        waiting_call::rename(&daemon.store, &names)?;
    }
    Ok(())
}

/// Tells the tags and calls that wait what has come of the runs that have just ended. Call this once `changes` are saved.
///
/// It cannot be left until they are next offered, because the record keeps no run that has ended, and retention
/// deletes old ones.
pub(super) fn follow_ended_runs(daemon: &DaemonState, changes: &Changes) -> Result<(), StoreError> {
    let may_be_of_an_event =
        |run: &Run| matches!(run.origin.trigger, Trigger::Artifact | Trigger::Webhook | Trigger::Promote);
    if !changes.ended.values().any(may_be_of_an_event) {
        return Ok(());
    }
    artifacts::follow_runs(daemon)?;
    waiting_call::follow_runs(daemon)
}
