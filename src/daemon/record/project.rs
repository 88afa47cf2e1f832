//! Tells whether a record is of the project that a daemon watches.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::RecordError;
use crate::base::snapshot::{RefName, short};
use crate::daemon::git::{Listing, Source, SourceConfig};
use crate::daemon::project_identity::Project;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;

/// The repository, folder and branch that a record's daemon watched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedProject {
    #[serde(flatten)]
    place: Project,
    branch: String,
    /// Whether it was watched only for being the repository's default.
    is_default_branch: bool,
    /// The branch's tip, when the record was written.
    commit: String,
}

impl RecordedProject {
    /// Returns `None` until the state has read a commit.
    pub fn of(daemon: &DaemonState) -> Result<Option<Self>, StoreError> {
        let Some(place) = Project::recorded(daemon)? else { return Ok(None) };
        let Some(source) = &daemon.source else { return Ok(None) };
        let Some(tip) = daemon.refs.get(&RefName::Branch(source.first_branch.clone())) else { return Ok(None) };
        Ok(Some(Self {
            place,
            branch: source.first_branch.clone(),
            is_default_branch: source.refs.branches.is_empty(),
            commit: tip.commit_id.clone(),
        }))
    }

    pub fn describe(&self) -> String {
        format!("{}, branch {}", self.place.describe(), self.branch)
    }

    /// Reads the source, and fails if it cannot be read, or is another project.
    pub fn check(&self, source: &SourceConfig, mirrors: &Path) -> Result<(), RecordError> {
        if source.continues_from.as_deref().is_some_and(|id| short(id) == short(&self.commit)) {
            return Ok(());
        }
        let listing = Source::new(source.clone(), mirrors).list().map_err(RecordError::SourceUnreadable)?;
        // git-sync sets the checkout's origin, so the place is known only once there is something to list.
        let place = Project::configured(source);
        let is_same_repository = self.place.has_address_of(&place) || self.shares_history(&listing);
        let is_same_branch =
            listing.first_branch == self.branch || self.is_default_branch && source.refs.branches.is_empty();
        if is_same_repository && is_same_branch && self.place.has_folder_of(&place) {
            return Ok(());
        }
        Err(RecordError::OtherProject { project: self.describe(), commit: short(&self.commit).to_owned() })
    }

    fn shares_history(&self, listing: &Listing) -> bool {
        let Some(tip) = listing.refs.get(&RefName::Branch(listing.first_branch.clone())) else { return false };
        let parents = listing.reader.header(tip).unwrap_or_default().parents;
        *tip == self.commit || parents.contains(&self.commit) || listing.reader.is_ancestor(&self.commit, tip)
    }
}
