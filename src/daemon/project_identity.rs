//! Tells whether the source is still the project that the state belongs to.
//!
//! Another project's targets may have the same names. It would inherit their releases, and a rollback would run
//! the first project's scripts. No one sign is enough to tell: an address can change, and so can all of the history.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::snapshot::{RefName, Tree, short};
use crate::base::text::redact;
use crate::daemon::git::{self, Listing, Reader, Source, SourceConfig, SourceError};
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::daemon::store::recorded_settings::PROJECT;
use crate::engine::RunId;
use crate::model::entities::GitStore;
use crate::model::plan::Revision;

/// How many of the latest runs' commits are looked for in a repository.
const RUNS_SEARCHED: usize = 100;

/// Where a project is kept. Its addresses have no passwords.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Project {
    location: String,
    /// Where a checkout or a git-sync link was cloned from.
    origin: Option<String>,
    /// `None` in a state from before this was stored.
    subfolder: Option<PathBuf>,
}

impl Project {
    pub fn configured(config: &SourceConfig) -> Self {
        let origin = if git::is_url(&config.location) { None } else { git::remote_of(&config.location) };
        Self {
            location: redact(&config.location),
            origin: origin.as_deref().map(redact),
            subfolder: Some(config.subfolder.clone()),
        }
    }

    pub fn recorded(daemon: &DaemonState) -> Result<Option<Self>, StoreError> {
        let watched = daemon.source.as_ref();
        let older_record =
            watched.map(|source| Self { location: source.location.clone(), origin: None, subfolder: None });
        Ok(daemon.store.settings().get(PROJECT)?.or(older_record))
    }

    pub fn has_folder_of(&self, other: &Self) -> bool {
        self.subfolder.is_none() || self.subfolder == other.subfolder
    }

    /// Tells whether two projects share an address, counting where each was cloned from.
    ///
    /// If one path has come to hold a clone of something else, that path does not count.
    pub fn has_address_of(&self, other: &Self) -> bool {
        if let (Some(own), Some(theirs)) = (&self.origin, &other.origin)
            && git::is_same_address(&self.location, &other.location)
        {
            return git::is_same_address(own, theirs);
        }
        self.addresses().any(|own| other.addresses().any(|theirs| git::is_same_address(own, theirs)))
    }

    fn addresses(&self) -> impl Iterator<Item = &String> {
        [&self.location].into_iter().chain(&self.origin)
    }

    pub fn describe(&self) -> String {
        let mut text = self.location.clone();
        if let Some(origin) = &self.origin {
            text.push_str(&format!(" (a clone of {origin})"));
        }
        match &self.subfolder {
            Some(folder) if folder != Path::new("") => format!("the folder `{}` of {text}", folder.display()),
            _ => text,
        }
    }
}

/// Compares the repository that the daemon was given with the project that its state records.
pub(super) struct ProjectCheck<'a> {
    daemon: &'a DaemonState,
    source: &'a SourceConfig,
}

impl<'a> ProjectCheck<'a> {
    pub fn new(daemon: &'a DaemonState, source: &'a SourceConfig) -> Self {
        Self { daemon, source }
    }

    /// Reads the repository if its address has changed, and returns the refusal if it is another project.
    pub fn before_start(&self, mirrors: &Path) -> Result<Option<SourceError>, StoreError> {
        let configured = Project::configured(self.source);
        if Project::recorded(self.daemon)?.is_none_or(|recorded| recorded == configured) {
            return Ok(None);
        }
        let mut source = Source::new(self.source.clone(), mirrors);
        let Ok(listing) = source.list() else { return Ok(None) };
        self.refusal(&configured, &listing)
    }

    /// Tells whether every listed ref is where belay last saw it.
    pub fn has_nothing_new(&self, listing: &Listing) -> bool {
        listing.refs.iter().all(|(name, id)| self.daemon.refs.get(name).is_some_and(|old| old.commit_id == *id))
    }

    /// Returns the refusal of a listing of another project, and otherwise records where the project is now.
    pub fn admit(&self, listing: &Listing) -> Result<Option<SourceError>, StoreError> {
        let mut configured = Project::configured(self.source);
        // git-sync changes its origin before it fetches, so the old commit does not vouch for the new origin.
        if self.has_nothing_new(listing)
            && configured.origin.is_some()
            && let Some(recorded) = Project::recorded(self.daemon)?
            && recorded.origin.is_some()
        {
            configured.origin = recorded.origin;
        }
        if let Some(refusal) = self.refusal(&configured, listing)? {
            return Ok(Some(refusal));
        }
        // A source with nothing to read yet has not shown whose it is.
        let is_readable = main_tip(listing).is_some_and(|id| listing.reader.commit(id).is_ok());
        let project = if is_readable { Some(configured) } else { Project::recorded(self.daemon)? };
        if project != self.daemon.store.settings().get(PROJECT)? {
            self.daemon.store.settings().set(PROJECT, &project)?;
        }
        Ok(None)
    }

    /// Returns why a listing is taken for another project's, or `None` if it is the state's own or there is nothing to
    /// go by.
    ///
    /// Both the repository and the watched folder must be the same. A folder that has moved counts as the same if its
    /// files are much alike, and the old folder no longer has them.
    fn refusal(&self, configured: &Project, listing: &Listing) -> Result<Option<SourceError>, StoreError> {
        let state = &self.daemon.state;
        if state.next_run == 1 && state.ledger.targets.is_empty() {
            return Ok(None);
        }
        let Some(recorded) = Project::recorded(self.daemon)? else { return Ok(None) };
        let Some(last) = self.last_tip() else { return Ok(None) };
        let Some(tip) = main_tip(listing) else { return Ok(None) };
        let vouched_for = self.source.continues_from.as_deref();
        if recorded == *configured || vouched_for.is_some_and(|id| short(id) == short(&last.commit.id)) {
            return Ok(None);
        }

        let reader = &*listing.reader;
        let has_similar_files = reader.commit(tip).is_ok_and(|(_, tree)| is_similar(&last.catalog.tree, &tree));
        // Projects are often copied from one template, so files count only where there is no history to go by.
        let is_same_repository = recorded.has_address_of(configured)
            || self.shares_history(tip, reader)?
            || reader.header(tip).is_none() && has_similar_files;
        let is_same_folder = match &recorded.subfolder {
            Some(old) if *old == self.source.subfolder => true,
            Some(old) => has_similar_files && has_left(old, last, tip, reader),
            // The last commit, read with today's `--path`, shows whether that was the path then.
            None if reader.header(&last.commit.id).is_some() => {
                reader.commit(&last.commit.id).is_ok_and(|(_, tree)| is_similar(&last.catalog.tree, &tree))
            }
            None => true,
        };
        if is_same_repository && is_same_folder {
            return Ok(None);
        }
        Ok(Some(SourceError::new(
            format!(
                "this state belongs to {}, and {} looks like another project",
                recorded.describe(),
                configured.describe()
            ),
            format!(
                "give it a `--state` of its own; or if it is the same project, start with `--continue-from {}`",
                short(&last.commit.id)
            ),
        )))
    }

    /// Returns the tip that the state last had on its first branch, or else on any ref.
    fn last_tip(&self) -> Option<&Revision> {
        let first = self.daemon.first_tip().map(|(_, tip)| tip);
        first.or(self.daemon.tips.values().next()).map(|tip| &**tip)
    }

    /// Tells whether `tip` is, descends from, or is an ancestor of a commit that the state knows.
    fn shares_history(&self, tip: &str, reader: &dyn Reader) -> Result<bool, StoreError> {
        let runs = self.daemon.store.runs().list(None, RunId::MAX, RUNS_SEARCHED)?;
        let tips = self.daemon.refs.values().map(|record| &record.commit_id);
        let mut known = tips.chain(runs.iter().map(|run| &run.origin.commit.id));
        // A clone of depth 1 lacks the tip's parents, but names them.
        let parents = reader.header(tip).unwrap_or_default().parents;
        // Holding a commit is no sign: git-sync keeps the old project's objects when it is given another address.
        let is_related = |id: &str| id == tip || reader.is_ancestor(id, tip) || reader.is_ancestor(tip, id);
        Ok(known.any(|id| parents.contains(id) || is_related(id)))
    }
}

/// Returns the commit of a listing's first branch, or else of any ref.
fn main_tip(listing: &Listing) -> Option<&String> {
    let first = listing.refs.get(&RefName::Branch(listing.first_branch.clone()));
    first.or(listing.refs.values().next())
}

/// Tells whether at least half of the old files are there unchanged.
fn is_similar(old: &Tree, new: &Tree) -> bool {
    let mut total = 0;
    let mut unchanged = 0;
    old.walk(&mut |path, entry| {
        if !path.starts_with(GitStore::PARENT) {
            total += 1;
            unchanged += usize::from(new.get(path) == Some(entry));
        }
    });
    2 * unchanged >= total
}

/// Tells whether a commit has none of the project's entity files in the folder where they were.
fn has_left(old_folder: &Path, last: &Revision, commit: &str, reader: &dyn Reader) -> bool {
    let mut remains = false;
    last.catalog.tree.walk(&mut |path, _| {
        remains = remains || last.catalog.is_entity_file(path) && reader.has_path(commit, &old_folder.join(path));
    });
    !remains
}
