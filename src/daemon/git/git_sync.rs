//! A git-sync link: a symbolic link, replaced atomically, to a folder named after its commit.
//!
//! That is all that git-sync promises. The folder may vanish at any moment, so it is read as plain
//! files. It is also a Git worktree, which gives its commit's author and as much history as was fetched.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::folder::{self, Folder, Gitignore};
use super::reader::{self, GitReader};
use super::{LastSync, Listing, PinnedRefs, Reader, SourceConfig, SourceError};
use crate::base::snapshot::{Commit, CommitHeader, ObjectId, Objects, RefName, Tree};
use crate::base::time::Time;

/// After this long without a fetch, git-sync counts as stopped. By default it fetches every ten seconds.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

/// Returns the folder that `path` links to, or `None` if `path` is not a git-sync link.
///
/// A link to a folder of plain files counts too, unless the path has held a repository before. A link to an ordinary
/// repository does not.
pub(super) fn link_target(path: &Path, settled: &PinnedRefs) -> Result<Option<PathBuf>, SourceError> {
    let target = path.canonicalize().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            SourceError::new("it is not there yet", "belay waits for it to appear; check `--repo` if it should exist")
        }
        _ => SourceError::new(format!("cannot read it: {error}"), "check that belay's user may read it"),
    })?;
    let is_repository = settled.is_repository || target.join(".git").exists() || target.join("HEAD").exists();
    let is_git_sync_link = path.is_symlink() && (commit_id(&target).is_some() || !is_repository);
    Ok(is_git_sync_link.then_some(target))
}

/// Tells whether a path is a link to a folder that is named after a commit.
pub(super) fn is_link_to_commit(path: &Path) -> bool {
    path.read_link().is_ok_and(|target| commit_id(&target).is_some())
}

/// Returns a folder's name, if that is a commit id.
fn commit_id(target: &Path) -> Option<&str> {
    let name = target.file_name()?.to_str()?;
    let is_id = matches!(name.len(), SHA1_DIGITS | SHA256_DIGITS) && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then_some(name)
}

#[derive(Default)]
pub(super) struct GitSyncLink {
    /// The link's last target, and what was read there.
    last_read: Option<(PathBuf, Arc<Folder>)>,
    /// When FETCH_HEAD was last written with an answer in it. It is remembered, as the file is empty during a fetch.
    last_fetch: Option<SystemTime>,
}

impl GitSyncLink {
    /// Lists the linked folder as the tip of the first branch.
    pub fn list(&mut self, link: &Path, target: &Path, config: &SourceConfig) -> Result<Listing, SourceError> {
        let folder = match self.last_read.take() {
            Some((last_target, folder)) if last_target == target => folder,
            _ => Arc::new(read_linked_folder(link, target, &config.subfolder)?),
        };
        self.last_read = Some((target.into(), folder.clone()));

        let first_branch = config.refs.choose_first_branch(None, &[]);
        // A plain folder has no commit, so the hash of its files stands in for the id.
        let id = match commit_id(target) {
            Some(id) => id.to_owned(),
            None => folder.tree.id().to_string(),
        };
        let worktree = reader::open(target).ok();
        let git = worktree.map(|repository| GitReader::new(repository, &config.subfolder, Arc::default()));
        let last_sync = self.last_sync(link, git.as_ref());
        Ok(Listing {
            refs: BTreeMap::from([(RefName::Branch(first_branch.clone()), id.clone())]),
            first_branch,
            settled: config.settled.clone(),
            reader: Box::new(GitSyncReader { id, root: target.into(), folder, git, last_sync }),
        })
    }

    /// Finds out when git-sync last reached its repository.
    ///
    /// Git empties FETCH_HEAD when a fetch starts, and fills it if the remote answers, even with no new commit. Where
    /// that file cannot be read, only a move of the link shows that git-sync is alive. It is then never called overdue,
    /// since there may just have been no commit.
    fn last_sync(&mut self, link: &Path, git: Option<&GitReader>) -> LastSync {
        if let Some(git) = git
            && let Ok(fetch_head) = git.repository.common_dir().join("FETCH_HEAD").metadata()
            && fetch_head.len() > 0
        {
            self.last_fetch = fetch_head.modified().ok();
        }
        let last_move = link.symlink_metadata().and_then(|metadata| metadata.modified()).ok();
        let latest = self.last_fetch.max(last_move).unwrap_or(UNIX_EPOCH);
        LastSync {
            at: Time(0).plus(latest.duration_since(UNIX_EPOCH).unwrap_or_default()),
            is_overdue: self.last_fetch.is_some() && latest.elapsed().is_ok_and(|pause| pause > LONGEST_PAUSE),
        }
    }
}

/// Reads the files of `target`, which `link` points to. Fails if git-sync has moved the link meanwhile.
fn read_linked_folder(link: &Path, target: &Path, subfolder: &Path) -> Result<Folder, SourceError> {
    let root = target.join(subfolder);
    let hash_kind = match commit_id(target) {
        Some(id) if id.len() == SHA256_DIGITS => gix::hash::Kind::Sha256,
        _ => gix::hash::Kind::Sha1,
    };
    let result = folder::list_files(&root, Gitignore::Disregard)
        .and_then(|files| Folder::from_files(&root, files, BTreeMap::new(), hash_kind));
    // The old folder is deleted only after the link has moved. So if the link has not moved, what was read is whole.
    if link.canonicalize().ok().as_deref() != Some(target) {
        return Err(SourceError::new("the link moved while it was being read", "belay reads it again"));
    }
    result.map_err(|error| {
        SourceError::new(
            format!("cannot read the linked folder: {error}"),
            "check `--path`, and that belay's user may read the files",
        )
    })
}

/// Reads the linked commit from the folder, and any other commit from the worktree's repository.
struct GitSyncReader {
    /// The linked commit.
    id: String,
    root: PathBuf,
    folder: Arc<Folder>,
    /// `None` if the folder is no worktree, or its repository is not mounted.
    git: Option<GitReader>,
    last_sync: LastSync,
}

impl Reader for GitSyncReader {
    fn commit(&self, id: &str) -> Result<(Commit, Arc<Tree>), SourceError> {
        if id != self.id {
            let Some(git) = &self.git else {
                return Err(SourceError::new("the linked folder has no history", "let git-sync keep its `.git`"));
            };
            return git.commit(id);
        }
        let tree = self.folder.tree.clone();
        let described = self.git.as_ref().and_then(|git| git.describe(id, tree.id()));
        let commit = described.unwrap_or_else(|| Commit::without_history(id, tree.id()));
        Ok((commit, tree))
    }

    /// Returns `None` always. The files are read from the folder and not from Git, so the commit's signature would not
    /// vouch for them.
    fn signature(&self, _: &str) -> Option<(Vec<u8>, Vec<u8>)> {
        None
    }

    fn rewrites(&self, old: &str, new: &str) -> bool {
        self.git.as_ref().is_some_and(|git| git.rewrites(old, new))
    }

    fn header(&self, id: &str) -> Option<CommitHeader> {
        self.git.as_ref()?.header(id)
    }

    fn is_ancestor(&self, old: &str, new: &str) -> bool {
        self.git.as_ref().is_some_and(|git| git.is_ancestor(old, new))
    }

    fn full_id(&self, prefix: &str) -> Option<String> {
        self.git.as_ref()?.full_id(prefix)
    }

    fn is_shallow(&self) -> bool {
        self.git.as_ref().is_none_or(GitReader::is_shallow)
    }

    fn has_path(&self, id: &str, path: &Path) -> bool {
        if id == self.id {
            return self.root.join(path).exists();
        }
        self.git.as_ref().is_some_and(|git| git.has_path(id, path))
    }

    fn last_sync(&self) -> Option<LastSync> {
        Some(self.last_sync)
    }
}

impl Objects for GitSyncReader {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let from_folder = Objects::read(&*self.folder, id);
        if let Err(error) = &from_folder
            && error.kind() == io::ErrorKind::NotFound
            && let Some(git) = &self.git
        {
            return git.read(id);
        }
        from_folder
    }
}
