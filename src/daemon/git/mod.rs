//! Where snapshots come from: a local repository, a remote one, or a git-sync link.
//!
//! Only this module knows gix. It never writes to the user's repository. A failure here is always
//! an error, never an empty listing, so nothing mistakes an outage for a deletion.

mod address;
mod checkout;
mod fetch;
mod folder;
mod git_sync;
mod local;
mod login;
mod mirror;
mod reader;
mod signature;
mod watch;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use address::{has_same_host, is_same_address, is_same_repository, is_url, remote_of};
pub use checkout::Checkout;
pub use fetch::fetch_for_parent;
pub use folder::Folder;
pub use login::check_transport;
pub use signature::verify;
pub use watch::{Waker, watch};

use crate::base::snapshot::{Commit, CommitHeader, NameFilter, Objects, RefName, Tree};
use crate::base::text::causes;
use crate::base::time::Time;

/// The next move when a remote refuses the daemon's own login.
pub const LOGIN_HINT: &str = "set BELAY_GIT_TOKEN or `--git-token-file` to a token that may read the repository, and \
                              `--git-user` to the name that goes with it, such as Bitbucket's `x-token-auth`";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct SourceError {
    pub message: String,
    pub hint: String,
}

impl SourceError {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: hint.into() }
    }

    /// Tells whether a commit could be read, and only lacks the watched folder.
    pub fn is_missing_folder(&self) -> bool {
        self.hint == reader::MISSING_FOLDER_HINT
    }
}

#[derive(Clone, Debug, Default)]
pub struct SourceConfig {
    /// A path or a URL.
    pub location: String,
    pub refs: WatchedRefs,
    pub subfolder: PathBuf,
    pub credentials: Credentials,
    pub settled: Settled,
    /// The state's last commit, if a person has said that this source carries on from it.
    pub continues_from: Option<String>,
}

/// What was decided when the repository was first seen. It is kept across restarts, so that
/// deleting a branch or checking out another never changes what is deployed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settled {
    pub default_branch: Option<String>,
    /// The first `--branch`, and the branch that it came to mean. A glob may match others later.
    #[serde(default)]
    pub first_match: Option<(String, String)>,
    /// Whether a detached HEAD counts as the first branch.
    pub follows_detached: Option<bool>,
    /// If so, the path is never again read as plain files.
    pub is_repository: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Credentials {
    pub user: Option<String>,
    pub token: Option<String>,
    /// Read at every fetch, so a token can be rotated.
    pub token_file: Option<PathBuf>,
    pub ssh_key: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    /// Whether the token may cross the network without TLS.
    pub allow_http: bool,
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// Which refs may run anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WatchedRefs {
    /// Empty for the repository's default branch.
    pub branches: NameFilter,
    pub tags: NameFilter,
}

impl WatchedRefs {
    pub fn includes(&self, name: &RefName, first_branch: &str) -> bool {
        match name {
            RefName::Branch(name) => name == first_branch || self.branches.matches(name),
            RefName::Tag(name) => self.tags.matches(name),
        }
    }

    fn first_pattern(&self) -> Option<&str> {
        self.branches.patterns().find(|pattern| !pattern.starts_with('!'))
    }

    /// Picks the branch that manual runs come from, given the repository's default and its branches.
    fn first_branch<'a>(&self, default: Option<&'a str>, existing: impl Iterator<Item = &'a str> + Clone) -> String {
        let Some(pattern) = self.first_pattern() else {
            // A bare repository's HEAD often names a branch that nobody has pushed.
            let only = existing.clone().next().filter(|_| existing.clone().count() == 1);
            let mut candidates = default.into_iter().chain(["main", "master"]).chain(only);
            return candidates
                .find(|name| existing.clone().any(|other| other == *name))
                .or(default)
                .unwrap_or("main")
                .to_owned();
        };
        let first = NameFilter::try_from(vec![pattern.to_owned()]).unwrap_or_default();
        let mut candidates = default.into_iter().chain(existing).chain(["main"]);
        candidates.find(|name| first.matches(name) && self.branches.matches(name)).unwrap_or(pattern).to_owned()
    }

    /// Keeps the watched ones among a repository's refs, and names the first branch.
    fn select<T>(
        &self,
        settled: &Settled,
        default: Option<&str>,
        mut refs: BTreeMap<RefName, T>,
    ) -> (String, BTreeMap<RefName, T>) {
        let branches =
            refs.keys().filter_map(|name| if let RefName::Branch(name) = name { Some(name.as_str()) } else { None });
        let first = match (&settled.default_branch, &settled.first_match) {
            (Some(name), _) if self.branches.is_empty() => name.clone(),
            // Gates come from the first branch, so a new branch that sorts earlier must not take its place.
            (_, Some((pattern, name)))
                if self.first_pattern() == Some(pattern)
                    && self.branches.matches(name)
                    && refs.contains_key(&RefName::Branch(name.clone())) =>
            {
                name.clone()
            }
            _ => self.first_branch(default, branches),
        };
        refs.retain(|name, _| self.includes(name, &first));
        (first, refs)
    }
}

/// The watched refs at one moment, and the means to read their commits.
pub struct Listing {
    pub first_branch: String,
    pub settled: Settled,
    /// Commit ids.
    pub refs: BTreeMap<RefName, String>,
    pub reader: Box<dyn Reader>,
}

pub trait Reader: Objects + Send {
    fn commit(&self, id: &str) -> Result<(Commit, Arc<Tree>), SourceError>;

    /// Returns a commit's signature, and the bytes that it covers.
    fn signature(&self, id: &str) -> Option<(Vec<u8>, Vec<u8>)>;

    /// Tells whether `new` is known not to descend from `old`.
    fn rewrites(&self, old: &str, new: &str) -> bool;

    /// Returns `None` for a commit that the source does not hold.
    fn header(&self, _id: &str) -> Option<CommitHeader> {
        None
    }

    /// Tells whether `new` is known to descend from `old`, and is not `old` itself.
    fn is_ancestor(&self, _old: &str, _new: &str) -> bool {
        false
    }

    /// Tells whether the source may lack some of its commits' ancestors.
    fn is_shallow(&self) -> bool {
        true
    }

    /// Tells whether a commit has a path, which starts at the repository's root and not at the watched folder.
    fn has_path(&self, _id: &str, _path: &Path) -> bool {
        false
    }

    /// Returns `None` for a source that answers for itself.
    fn last_sync(&self) -> Option<LastSync> {
        None
    }
}

/// When the program that keeps a source up to date is last known to have reached the repository.
#[derive(Clone, Copy)]
pub struct LastSync {
    pub at: Time,
    /// Whether it has stopped doing so.
    pub is_overdue: bool,
}

pub struct Source {
    config: SourceConfig,
    mirror: mirror::Mirror,
    local: local::Local,
    link: git_sync::Link,
}

impl Source {
    pub fn new(config: SourceConfig, mirrors: &Path) -> Self {
        Self {
            mirror: mirror::Mirror::new(mirrors),
            local: local::Local::default(),
            link: git_sync::Link::default(),
            config,
        }
    }

    /// What is at a path is decided anew each time: a link may appear, or a checkout be replaced.
    pub fn list(&mut self) -> Result<Listing, SourceError> {
        let target = self
            .path()
            .map(|path| Ok::<_, SourceError>((git_sync::target(&path, self.config.settled.is_repository)?, path)))
            .transpose()?;
        let mut listing = match target {
            Some((Some(target), path)) => return self.link.list(&path, &target, &self.config),
            Some((None, path)) => self.local.list(&path, &self.config, &mut self.mirror)?,
            None => self.mirror.list(&self.config.location, &self.config)?,
        };
        listing.settled.is_repository = true;
        if self.config.refs.branches.is_empty() && listing.refs.keys().any(|name| !name.is_tag()) {
            listing.settled.default_branch = Some(listing.first_branch.clone());
        }
        if let Some(pattern) = self.config.refs.first_pattern()
            && listing.refs.contains_key(&RefName::Branch(listing.first_branch.clone()))
        {
            listing.settled.first_match = Some((pattern.to_owned(), listing.first_branch.clone()));
        }
        self.config.settled = listing.settled.clone();
        Ok(listing)
    }

    /// Returns `None` for a remote.
    fn path(&self) -> Option<PathBuf> {
        (!is_url(&self.config.location)).then(|| Path::new(&self.config.location).components().collect())
    }
}
