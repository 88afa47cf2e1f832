//! Reads the record without a daemon, and without claiming it.

use std::collections::BTreeMap;
use std::path::Path;

use super::branch::Branch;
use super::contents::Files;
use super::{Claim, RecordError, TargetOverview, layout, seal};
use crate::base::time::Time;
use crate::daemon::git::SourceConfig;
use crate::daemon::store::recorded_settings::MANUAL_FREEZES;
use crate::engine::ManualFreeze;
use crate::model::catalog::TargetId;
use crate::system::secrets::LastingKey;

/// What `belay status --record` shows.
pub struct Listing {
    pub project: Option<String>,
    pub changed_at: Time,
    pub claim: Claim,
    pub targets: BTreeMap<TargetId, TargetOverview>,
    pub freezes: Vec<ManualFreeze>,
    /// Describes a commit by someone else, which has been passed over.
    pub edit: Option<String>,
}

/// Fetches the record, and lists what is live. Returns `None` if there is no such branch.
pub fn read_listing(branch: &mut dyn Branch) -> Result<Option<Listing>, RecordError> {
    let Some(tip) = branch.fetch()? else { return Ok(None) };
    let found = seal::find_last(branch, &tip, None)?;
    let files = Files::list(branch, &found)?;
    let freezes = files.shared()?.settings.remove(MANUAL_FREEZES).unwrap_or_else(|| serde_json::json!([]));
    Ok(Some(Listing {
        project: found.header.project.as_ref().map(|project| project.describe()),
        changed_at: found.header.changed_at,
        claim: found.header.claim.clone(),
        targets: files.targets()?.into_iter().map(|file| (file.target, file.overview)).collect(),
        freezes: serde_json::from_value(freezes).map_err(|error| RecordError::damaged(layout::SHARED, error))?,
        edit: found.edit.clone(),
    }))
}

/// Fails if an empty state could not be rebuilt from the record. Returns its claim, or `None` if there is no branch yet.
pub fn check_readable(
    branch: &mut dyn Branch,
    key: Option<&LastingKey>,
    source: &SourceConfig,
    mirrors: &Path,
) -> Result<Option<Claim>, RecordError> {
    let Some(tip) = branch.fetch()? else { return Ok(None) };
    let found = seal::find_last(branch, &tip, key)?;
    if let Some(project) = &found.header.project {
        project.check(source, mirrors)?;
    }
    if !found.is_verified {
        return Err(RecordError::unverified(&found.commit.id, key.is_some()));
    }
    Files::list(branch, &found)?.contents(key)?;
    Ok(Some(found.header.claim))
}
