//! Where snapshots come from: a local repository, a remote one, or a git-sync link.
//!
//! Only this module knows gix. It writes nothing to a user's repository but the record's branch. A failure here is
//! always an error, never an empty listing, so nothing mistakes an outage for a deletion.

mod address;
mod checkout;
mod fetch;
mod fetch_error;
mod fetch_process;
mod folder;
mod git_sync;
mod local;
mod login;
mod mirror;
mod reader;
mod record_source;
mod refs;
mod remote_branch;
mod signature;
mod watch;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use address::{has_same_host, is_same_address, is_same_repository, is_url, remote_of};
pub use checkout::Checkout;
pub use fetch_process::fetch_for_parent;
pub use folder::Folder;
pub use login::{Credentials, check_transport};
pub use record_source::{inherit_credentials, is_branch_name, keep_apart};
pub use refs::{PinnedRefs, WatchedRefs};
pub use remote_branch::{RemoteBranch, receive_pack_as_owner};
pub use signature::verify;
pub use watch::{Waker, watch};

use crate::base::snapshot::{Commit, CommitHeader, Objects, RefName, Tree};
use crate::base::time::Time;

/// Why a source could not be read, and what the operator can do about it.
#[derive(Clone, Debug, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct SourceError {
    pub message: String,
    pub hint: String,
    /// For the code that has just read the source. It is neither stored nor compared.
    #[serde(skip)]
    pub kind: SourceErrorKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SourceErrorKind {
    /// The commit could be read, and only lacks the watched folder.
    MissingFolder,
    /// The remote has refused the login, or wants one.
    LoginRefused,
    #[default]
    Other,
}

impl PartialEq for SourceError {
    fn eq(&self, other: &Self) -> bool {
        self.message == other.message && self.hint == other.hint
    }
}

impl SourceError {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: hint.into(), kind: SourceErrorKind::Other }
    }

    pub fn is_missing_folder(&self) -> bool {
        self.kind == SourceErrorKind::MissingFolder
    }
}

/// Which repository to read, and which part of it.
#[derive(Clone, Debug, Default)]
pub struct SourceConfig {
    /// A path or a URL.
    pub location: String,
    pub refs: WatchedRefs,
    /// The watched folder, from the repository's root.
    pub subfolder: PathBuf,
    pub credentials: Credentials,
    /// What earlier listings have decided about the first branch.
    pub settled: PinnedRefs,
    /// The value of `--continue-from`. By naming the state's last commit, a person says that this source is the same
    /// project, although it looks like another.
    pub continues_from: Option<String>,
}

/// The watched refs at one moment, and the means to read their commits.
pub struct Listing {
    /// The branch that gates and manual runs come from. `refs` lacks it if it is gone, or has no commit yet.
    pub first_branch: String,
    /// What has been decided about the first branch, this listing included. The writer stores it for the next start.
    pub settled: PinnedRefs,
    /// Each ref's commit id.
    pub refs: BTreeMap<RefName, String>,
    pub reader: Box<dyn Reader>,
}

/// Reads the commits of a [`Listing`].
pub trait Reader: Objects + Send {
    /// Returns a commit, and the snapshot of its watched folder.
    fn commit(&self, id: &str) -> Result<(Commit, Arc<Tree>), SourceError>;

    /// Returns a commit's signature, and the bytes that it covers.
    fn signature(&self, id: &str) -> Option<(Vec<u8>, Vec<u8>)>;

    /// Tells whether moving a ref from `old` to `new` has rewritten its history, as a force-push does.
    ///
    /// A source that cannot tell, such as a shallow clone, answers false. So this is not the opposite of
    /// [`Self::is_ancestor`].
    fn rewrites(&self, old: &str, new: &str) -> bool;

    /// Returns a commit's parents and authors, or `None` for a commit that the source does not hold.
    fn header(&self, _id: &str) -> Option<CommitHeader> {
        None
    }

    /// Tells whether `new` is known to descend from `old`, and is not `old` itself.
    fn is_ancestor(&self, _old: &str, _new: &str) -> bool {
        false
    }

    /// Returns the id of the one commit whose id starts with `prefix`.
    fn full_id(&self, _prefix: &str) -> Option<String> {
        None
    }

    /// Tells whether the source may lack some of its commits' ancestors.
    fn is_shallow(&self) -> bool {
        true
    }

    /// Tells whether a commit has a path, which starts at the repository's root and not at the watched folder.
    fn has_path(&self, _id: &str, _path: &Path) -> bool {
        false
    }

    /// Returns `None` unless another program, such as git-sync, keeps the source up to date.
    fn last_sync(&self) -> Option<LastSync> {
        None
    }
}

/// When the program that keeps a source up to date is last known to have reached the repository.
#[derive(Clone, Copy)]
pub struct LastSync {
    pub at: Time,
    /// Whether that program seems to have stopped.
    pub is_overdue: bool,
}

/// A repository that can be listed again and again. It keeps what each way of reading has cached.
pub struct Source {
    config: SourceConfig,
    mirror: mirror::Mirror,
    local: local::LocalRepository,
    git_sync: git_sync::GitSyncLink,
}

impl Source {
    /// `mirrors` is the folder that holds belay's copies of remotes.
    pub fn new(config: SourceConfig, mirrors: &Path) -> Self {
        Self {
            config,
            mirror: mirror::Mirror::new(mirrors),
            local: local::LocalRepository::default(),
            git_sync: git_sync::GitSyncLink::default(),
        }
    }

    /// Lists the watched refs as they are now.
    ///
    /// What is at a path is decided anew each time: a link may appear, or a checkout be replaced.
    pub fn list(&mut self) -> Result<Listing, SourceError> {
        let mut listing = match self.path() {
            Some(path) => {
                if let Some(target) = git_sync::link_target(&path, &self.config.settled)? {
                    return self.git_sync.list(&path, &target, &self.config);
                }
                self.local.list(&path, &self.config, &mut self.mirror)?
            }
            None => self.mirror.list(&self.config.location, &self.config)?,
        };
        listing.settled.is_repository = true;
        self.config.refs.settle(&mut listing.settled, &listing.first_branch, &listing.refs);
        self.config.settled = listing.settled.clone();
        Ok(listing)
    }

    /// Returns `None` for a remote.
    fn path(&self) -> Option<PathBuf> {
        if is_url(&self.config.location) {
            return None;
        }
        // This drops a trailing slash, which would hide that the path is a link.
        Some(Path::new(&self.config.location).components().collect())
    }
}
