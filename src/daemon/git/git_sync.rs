//! A git-sync link: a symbolic link, replaced atomically, to a folder named after its commit.
//!
//! That is all that git-sync promises. The folder may vanish at any moment, so it is read as plain
//! files. It is also a Git worktree, which gives its commit's author and as much history as was fetched.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::folder::{self, Folder};
use super::reader::{self, GitReader};
use super::{LastSync, Listing, Reader, SourceConfig, SourceError};
use crate::base::snapshot::{Commit, CommitHeader, ObjectId, Objects, RefName, Tree};
use crate::base::time::Time;

/// git-sync fetches every ten seconds by default.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// Returns the folder that `path` links to, or `None` if it is not a git-sync link.
pub(super) fn target(path: &Path, was_repository: bool) -> Result<Option<PathBuf>, SourceError> {
    let real = path.canonicalize().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            SourceError::new("it is not there yet", "belay waits for it to appear; check `--repo` if it should exist")
        }
        _ => SourceError::new(format!("cannot read it: {error}"), "check that belay's user may read it"),
    })?;
    let is_repository = was_repository || real.join(".git").exists() || real.join("HEAD").exists();
    Ok((path.is_symlink() && (commit_id(&real).is_some() || !is_repository)).then_some(real))
}

fn commit_id(target: &Path) -> Option<&str> {
    target
        .file_name()?
        .to_str()
        .filter(|name| matches!(name.len(), 40 | 64) && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

#[derive(Default)]
pub(super) struct Link {
    last: Option<(PathBuf, Arc<Folder>)>,
    last_fetch: Option<SystemTime>,
}

struct Synced {
    id: String,
    root: PathBuf,
    folder: Arc<Folder>,
    /// `None` if the folder is no worktree, or its repository is not mounted.
    git: Option<GitReader>,
    last_sync: LastSync,
}

impl Link {
    pub fn list(&mut self, path: &Path, target: &Path, config: &SourceConfig) -> Result<Listing, SourceError> {
        let folder = match self.last.take().filter(|(last, _)| last == target) {
            Some((_, folder)) => folder,
            None => {
                let read = read(target, &config.subfolder);
                // The old folder is deleted only after the link has moved. So if the link has not
                // moved, what was read is whole.
                if path.canonicalize().ok().as_deref() != Some(target) {
                    return Err(SourceError::new("the link moved while it was being read", "belay reads it again"));
                }
                Arc::new(read?)
            }
        };
        self.last = Some((target.into(), folder.clone()));
        let first_branch = config.refs.first_branch(None, std::iter::empty());
        let id = commit_id(target).map_or_else(|| folder.tree.id().to_string(), str::to_owned);
        let git = reader::open(target).ok().map(|git| GitReader::new(git, &config.subfolder, Arc::default()));
        let last_sync = self.last_sync(path, git.as_ref());
        Ok(Listing {
            refs: [(RefName::Branch(first_branch.clone()), id.clone())].into(),
            first_branch,
            settled: config.settled.clone(),
            reader: Box::new(Synced { id, root: target.into(), folder, git, last_sync }),
        })
    }

    /// Git empties FETCH_HEAD when a fetch starts, and fills it if the remote answers, even with no new commit.
    /// Where that file cannot be read, only a move of the link shows that git-sync is alive.
    fn last_sync(&mut self, link: &Path, git: Option<&GitReader>) -> LastSync {
        let fetch_head = git.and_then(|git| git.repository.common_dir().join("FETCH_HEAD").metadata().ok());
        if let Some(file) = &fetch_head
            && file.len() > 0
        {
            self.last_fetch = file.modified().ok();
        }
        let moved = link.symlink_metadata().and_then(|link| link.modified()).ok();
        let latest = self.last_fetch.max(moved).unwrap_or(UNIX_EPOCH);
        LastSync {
            at: Time(0).plus(latest.duration_since(UNIX_EPOCH).unwrap_or_default()),
            is_overdue: self.last_fetch.is_some() && latest.elapsed().is_ok_and(|pause| pause > LONGEST_PAUSE),
        }
    }
}

fn read(target: &Path, subfolder: &Path) -> Result<Folder, SourceError> {
    let root = target.join(subfolder);
    let hash = if commit_id(target).is_some_and(|id| id.len() == 64) {
        gix::hash::Kind::Sha256
    } else {
        gix::hash::Kind::Sha1
    };
    folder::list(&root, false).and_then(|files| Folder::from_files(&root, files, hash)).map_err(|error| {
        SourceError::new(
            format!("cannot read the linked folder: {error}"),
            "check `--path`, and that belay's user may read the files",
        )
    })
}

impl Reader for Synced {
    fn commit(&self, id: &str) -> Result<(Commit, Arc<Tree>), SourceError> {
        if id != self.id {
            let no_history = || SourceError::new("the linked folder has no history", "let git-sync keep its `.git`");
            return self.git.as_ref().ok_or_else(no_history)?.commit(id);
        }
        let tree = self.folder.tree.clone();
        let described = self.git.as_ref().and_then(|git| git.describe(id, tree.id()));
        Ok((described.unwrap_or_else(|| Commit::without_history(id, tree.id())), tree))
    }

    /// The commit's signature would not vouch for the folder's files.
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

impl Objects for Synced {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        match (Objects::read(&*self.folder, id), &self.git) {
            (Err(error), Some(git)) if error.kind() == io::ErrorKind::NotFound => git.read(id),
            (read, _) => read,
        }
    }
}
