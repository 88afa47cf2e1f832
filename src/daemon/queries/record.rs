//! What `belay status` and `belay doctor` say of the record, or of having none.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DaemonState;
use crate::base::time::Time;
use crate::daemon::record::Link;
use crate::daemon::store::StoreError;
use crate::model::catalog::TargetId;

/// Where the record is, and whether it has every change.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RecordStatus {
    pub repository: String,
    pub branch: String,
    /// When the oldest change that the record lacks was made. It is absent while the record is up to date.
    pub behind_since: Option<Time>,
    /// Whether this daemon starts nothing, because another has the record or may have.
    pub fenced: bool,
}

/// Returns `None` for a daemon without a record.
pub fn record_status(daemon: &DaemonState) -> Result<Option<RecordStatus>, StoreError> {
    let Some(link) = Link::find(&daemon.store)? else { return Ok(None) };
    let Some(place) = link.place else { return Ok(None) };
    // A state of release 0.1 has counted no changes, and the record has none of it before the first claim.
    let is_unwritten = link.claim == 0 && !daemon.state.ledger.targets.is_empty();
    Ok(Some(RecordStatus {
        repository: place.location,
        branch: place.branch,
        behind_since: link.behind_since.or(is_unwritten.then_some(daemon.now)),
        fenced: link.was_fenced,
    }))
}

/// Lists the targets whose live versions came from an input or a promotion, and so are in no watched repository.
pub fn versions_outside_git(daemon: &DaemonState) -> Vec<TargetId> {
    let mut targets = Vec::new();
    for (target, state) in &daemon.state.ledger.targets {
        if state.good.as_ref().is_some_and(|live| live.target == *target && live.has_version_outside_git()) {
            targets.push(target.clone());
        }
    }
    targets
}
