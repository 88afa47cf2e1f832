//! belay's own bare repository for the branch. It is a cache: whenever it is in doubt, it is made anew.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gix::ObjectId;

use super::failure::Failure;
use super::program::Git;
use super::trees::{self, StoredFile};
use crate::base::text::causes;
use crate::base::time::Time;
use crate::daemon::git::mirror::pack_files;
use crate::daemon::git::reader;
use crate::daemon::record::branch::{BranchCommit, FileChanges};

/// The ref that has the remote's tip, as it was last fetched or pushed.
pub(super) const TIP_REF: &str = "refs/record/tip";
/// How many commits a fetch of the history takes, and how many outlast a compaction.
pub(super) const DEPTH: usize = 50;
/// How many of the latest trees and tips outlast a compaction, whether or not the branch has them.
const MOST_RECENT: usize = 16;

/// More new files than this go into a pack, which is quicker than a file for each.
const MOST_LOOSE_BLOBS: usize = 200;
/// Loose objects are spread evenly over 256 folders, so this many in one of them stands for about 2,000.
const MOST_LOOSE_IN_A_FOLDER: usize = 8;
const MOST_PACK_FILES: usize = 90;
const LONGEST_LOCAL_SILENCE: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub(super) enum CopyError {
    #[error("belay's copy of the record is damaged: {0}")]
    Damaged(String),
    #[error("cannot write to belay's copy of the record: {0}")]
    Unwritable(String),
    #[error("belay's copy of the record does not have the commit {0}")]
    NoCommit(String),
    #[error("the record has no file {0:?}")]
    NoFile(String),
    #[error("the record cannot have a file named {0:?}, which Git would not check out")]
    ForbiddenPath(String),
    #[error("the record's branch has too many files or folders")]
    TooLarge,
}

impl CopyError {
    pub fn damaged(error: impl std::error::Error) -> Self {
        Self::Damaged(causes(&error))
    }

    pub fn unwritable(error: impl std::error::Error) -> Self {
        Self::Unwritable(causes(&error))
    }

    pub fn hint(&self) -> &'static str {
        match self {
            Self::Damaged(_) | Self::NoCommit(_) => "belay fetches the branch anew, and tries again",
            Self::Unwritable(_) => "check the state folder's disk",
            Self::NoFile(_) | Self::TooLarge => "see with `git log` who changed the record's branch",
            Self::ForbiddenPath(_) => "rename what that file is named after",
        }
    }
}

pub(super) struct LocalCopy {
    pub git_dir: PathBuf,
    /// The trees and tips that the caller may still name, newest first.
    recent: VecDeque<ObjectId>,
}

impl LocalCopy {
    pub fn new(git_dir: PathBuf) -> Self {
        Self { git_dir, recent: VecDeque::new() }
    }

    pub fn open(&self) -> Result<gix::Repository, CopyError> {
        reader::open(&self.git_dir).map_err(CopyError::damaged)
    }

    /// Replaces the copy with an empty one.
    pub fn recreate(&mut self, hash_kind: gix::hash::Kind) -> Result<(), CopyError> {
        // There may be no copy yet. If anything is left of one, making the new one fails below.
        let _ = std::fs::remove_dir_all(&self.git_dir);
        self.recent.clear();
        std::fs::create_dir_all(&self.git_dir).map_err(CopyError::unwritable)?;
        let options = gix::create::Options { object_hash: Some(hash_kind), ..Default::default() };
        gix::create::into(&self.git_dir, gix::create::Kind::Bare, options).map_err(CopyError::unwritable)?;
        Ok(())
    }

    /// Returns `None` unless the copy has a tip, and that commit.
    pub fn tip(&self) -> Option<ObjectId> {
        let repository = self.open().ok()?;
        let id = repository.find_reference(TIP_REF).ok()?.try_id()?.detach();
        repository.has_object(id).then_some(id)
    }

    pub fn set_tip(&mut self, id: ObjectId) -> Result<(), CopyError> {
        self.keep(id);
        self.write_ref(TIP_REF, id)
    }

    fn keep(&mut self, id: ObjectId) {
        self.recent.retain(|other| *other != id);
        self.recent.push_front(id);
        self.recent.truncate(MOST_RECENT);
    }

    /// Only one process uses the copy, so this takes no lock that a crash could leave behind.
    fn write_ref(&self, name: &str, id: ObjectId) -> Result<(), CopyError> {
        std::fs::create_dir_all(self.git_dir.join("refs/record")).map_err(CopyError::unwritable)?;
        std::fs::write(self.git_dir.join(name), format!("{id}\n")).map_err(CopyError::unwritable)
    }

    pub fn commit(&self, id: &str) -> Result<BranchCommit, CopyError> {
        let repository = self.open()?;
        let Some(object_id) = parse_id(&repository, id).ok().filter(|id| repository.has_object(id)) else {
            return Err(CopyError::NoCommit(id.to_owned()));
        };
        let commit = repository.find_commit(object_id).map_err(CopyError::damaged)?;
        Ok(BranchCommit {
            id: object_id.to_string(),
            parent: commit.parent_ids().next().map(|parent| parent.detach().to_string()),
            tree: commit.tree_id().map_err(CopyError::damaged)?.to_string(),
            author: commit.author().map(|author| author.name.to_string()).unwrap_or_default(),
            message: commit.message_raw_sloppy().to_string(),
        })
    }

    pub fn fetched_parents(&self, id: &str) -> Result<Vec<String>, CopyError> {
        let repository = self.open()?;
        let commit = repository.find_commit(parse_id(&repository, id)?).map_err(CopyError::damaged)?;
        let fetched = commit.parent_ids().filter(|parent| repository.has_object(parent));
        Ok(fetched.map(|parent| parent.detach().to_string()).collect())
    }

    pub fn write_tree(&mut self, base: Option<&str>, changes: &FileChanges) -> Result<ObjectId, CopyError> {
        let mut removed = Vec::new();
        let mut paths = Vec::new();
        let mut contents = Vec::new();
        for (path, content) in changes {
            let Some(content) = content else {
                removed.push(path.as_str());
                continue;
            };
            trees::check_path(path)?;
            paths.push(path.as_str());
            contents.push(content.as_slice());
        }
        let base = match base {
            Some(base) => Some(parse_id(&self.open()?, base)?),
            None => None,
        };
        if let Some(base) = base {
            self.keep(base);
        }
        self.compact_if_due()?;

        let ids = self.write_blobs(&contents)?;
        let added: Vec<StoredFile> = paths.into_iter().zip(ids).map(|(path, id)| StoredFile { path, id }).collect();
        let tree = trees::edit(&self.open()?, base, &removed, &added)?;
        self.keep(tree);
        Ok(tree)
    }

    fn write_blobs(&self, contents: &[&[u8]]) -> Result<Vec<ObjectId>, CopyError> {
        let repository = self.open()?;
        if contents.len() <= MOST_LOOSE_BLOBS {
            let write = |content| repository.write_blob(content).map(gix::Id::detach).map_err(CopyError::unwritable);
            return contents.iter().map(write).collect();
        }
        let mut stream = Vec::new();
        for content in contents {
            stream.extend(format!("blob\nmark :1\ndata {}\n", content.len()).as_bytes());
            stream.extend(*content);
            stream.extend(b"\nget-mark :1\n");
        }
        let ids = self.run_git(&["fast-import", "--quiet", "--depth=0"], stream)?;
        ids.lines().map(|id| parse_id(&repository, id)).collect()
    }

    pub fn write_commit(
        &self,
        parent: Option<&str>,
        tree: &str,
        message: &str,
        at: Time,
    ) -> Result<ObjectId, CopyError> {
        let repository = self.open()?;
        let time = gix::date::Time::new(at.0.max(0) / 1000, 0);
        let belay = gix::actor::Signature { name: "belay".into(), email: "belay@belay.invalid".into(), time };
        let parent = parent.map(|parent| parse_id(&repository, parent)).transpose()?;
        let commit = gix::objs::Commit {
            tree: parse_id(&repository, tree)?,
            parents: parent.into_iter().collect(),
            author: belay.clone(),
            committer: belay,
            encoding: None,
            // Hosts refuse a commit that has a NUL.
            message: message.replace('\0', " ").into(),
            extra_headers: Vec::new(),
        };
        Ok(repository.write_object(&commit).map_err(CopyError::unwritable)?.detach())
    }

    /// Once enough has piled up, drops all but the latest commits and trees, and puts those in one pack.
    pub fn compact_if_due(&self) -> Result<(), CopyError> {
        let loose = std::fs::read_dir(self.git_dir.join("objects/17")).map_or(0, Iterator::count);
        if loose <= MOST_LOOSE_IN_A_FOLDER && pack_files(&self.git_dir).len() <= MOST_PACK_FILES {
            return Ok(());
        }
        let repository = self.open()?;
        let tip = self.tip();
        let _ = std::fs::remove_dir_all(self.git_dir.join("refs/record"));
        if let Some(tip) = tip {
            self.write_ref(TIP_REF, tip)?;
        }
        let mut kept = BTreeSet::new();
        for (number, id) in self.recent.iter().filter(|id| repository.has_object(id)).enumerate() {
            self.write_ref(&format!("refs/record/recent-{number}"), *id)?;
            kept.insert(*id);
        }
        let parent_of = |id: &ObjectId| fetched_parent(&repository, &repository.find_commit(*id).ok()?);
        kept.extend(std::iter::successors(tip, parent_of).take(DEPTH));
        write_shallow_file(&repository, &self.git_dir, &kept)?;

        // A write is waiting, so no time goes into looking for deltas.
        let repack = ["repack", "-a", "-d", "-q", "-n", "--window=0", "--no-write-bitmap-index"];
        for command in [&repack[..], &["prune", "--expire=now"]] {
            self.run_git(command, Vec::new()).map_err(CopyError::damaged)?;
        }
        Ok(())
    }

    fn run_git(&self, arguments: &[&str], input: Vec<u8>) -> Result<String, CopyError> {
        let mut git = Git::new(&self.git_dir, Path::new("/dev/null"));
        git.command.args(arguments);
        let finished = git.run(input, LONGEST_LOCAL_SILENCE).map_err(CopyError::unwritable)?;
        if !finished.succeeded {
            return Err(CopyError::unwritable(Failure::from_stderr(&finished.stderr)));
        }
        Ok(finished.stdout)
    }
}

pub(super) fn parse_id(repository: &gix::Repository, id: &str) -> Result<ObjectId, CopyError> {
    match ObjectId::from_hex(id.as_bytes()) {
        Ok(parsed) if parsed.kind() == repository.object_hash() => Ok(parsed),
        _ => Err(CopyError::Damaged(format!("{id:?} is not one of its ids"))),
    }
}

fn fetched_parent(repository: &gix::Repository, commit: &gix::Commit) -> Option<ObjectId> {
    let parent = commit.parent_ids().next()?.detach();
    repository.has_object(parent).then_some(parent)
}

/// Tells Git that history ends at each kept commit that has a parent which is not kept.
fn write_shallow_file(
    repository: &gix::Repository,
    git_dir: &Path,
    kept: &BTreeSet<ObjectId>,
) -> Result<(), CopyError> {
    let mut lines = String::new();
    for id in kept {
        if let Ok(commit) = repository.find_commit(*id)
            && commit.parent_ids().any(|parent| !kept.contains(&parent.detach()))
        {
            lines += &format!("{id}\n");
        }
    }
    std::fs::write(git_dir.join("shallow"), lines).map_err(CopyError::unwritable)
}
