//! Reads commits of a Git repository as snapshots.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use gix::objs::tree::EntryKind;

use super::{Reader, SourceError, causes};
use crate::base::snapshot::{Commit, CommitHeader, Entry, File, ObjectId, Objects, Tree};
use crate::base::sync::lock;

const DEEPEST_FOLDER: usize = 128;
pub(super) const MISSING_FOLDER_HINT: &str = "commit that folder, or correct `--path`";

/// What the readers of one repository share.
#[derive(Default)]
pub(super) struct Shared {
    /// Folders by their Git id, so that a commit costs what it changed.
    trees: Mutex<Trees>,
    /// Set when an object could not be read.
    pub damaged: AtomicBool,
}

pub(super) struct GitReader {
    pub repository: gix::Repository,
    subfolder: PathBuf,
    shared: Arc<Shared>,
    /// The submodules that were found, whose objects are searched too.
    submodules: RefCell<Vec<gix::Repository>>,
}

/// Opens a repository whoever owns it. That is safe because belay only reads objects and refs from
/// it, and runs nothing that its configuration names.
pub(super) fn open(path: &Path) -> gix::Result<gix::Repository> {
    gix::open_opts(path, gix::open::Options::isolated().with_trust(gix::sec::Trust::Full))
}

impl GitReader {
    pub fn new(repository: gix::Repository, subfolder: &Path, shared: Arc<Shared>) -> Self {
        Self { repository, subfolder: subfolder.into(), shared, submodules: Default::default() }
    }

    fn find_commit(&self, id: &str) -> Option<gix::Commit<'_>> {
        let id = gix::ObjectId::from_hex(id.as_bytes()).ok()?;
        if !holds(&self.repository, id) {
            return None;
        }
        self.repository.find_commit(id).ok()
    }

    /// Returns the newest commit that both descend from, as far as the history goes.
    pub fn merge_base(&self, one: &str, other: &str) -> Option<String> {
        let base = self.repository.merge_base(self.find_commit(one)?.id, self.find_commit(other)?.id).ok()??;
        Some(base.to_string())
    }

    fn read_commit(&self, id: &str) -> Result<Option<(Commit, Arc<Tree>)>, Failure> {
        let commit = self.repository.find_commit(gix::ObjectId::from_hex(id.as_bytes())?)?;
        let mut root = commit.tree_id()?.detach();
        for name in &self.subfolder {
            let tree = self.repository.find_tree(root)?;
            let Some(entry) = tree.find_entry(name.as_bytes()).filter(|entry| entry.mode().is_tree()) else {
                return Ok(None);
            };
            root = entry.object_id();
        }
        let mut trees = lock(&self.shared.trees);
        if trees.len() == trees.capacity() {
            trees.retain(|_, tree| tree.strong_count() > 0);
        }
        let tree = self.tree(&self.repository, root, &self.subfolder, &mut trees)?;
        Ok(Some((describe(&commit, tree.id()), tree)))
    }

    /// Reads all of a commit but its files, which are in the snapshot `tree`.
    pub fn describe(&self, id: &str, tree: ObjectId) -> Option<Commit> {
        Some(describe(&self.find_commit(id)?, tree))
    }

    fn tree(
        &self,
        repository: &gix::Repository,
        id: gix::ObjectId,
        path: &Path,
        known: &mut Trees,
    ) -> Result<Arc<Tree>, Failure> {
        if let Some(tree) = known.get(&id).and_then(Weak::upgrade) {
            return Ok(tree);
        }
        if path.iter().count() > DEEPEST_FOLDER {
            return Err(format!("folders are nested more than {DEEPEST_FOLDER} deep").into());
        }
        let mut entries = BTreeMap::new();
        let mut cacheable = true;
        for entry in repository.find_tree(id)?.iter() {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.filename());
            // Git itself refuses these names. Written out, they would land outside the workspace.
            if name.as_bytes().contains(&b'/')
                || ["", ".", "..", ".git"].iter().any(|bad| name.eq_ignore_ascii_case(bad))
            {
                return Err(format!("it holds a file with the forbidden name {name:?}").into());
            }
            let id = entry.object_id();
            let file = |executable| Entry::File(File { id: ObjectId::from_bytes(id.as_bytes()), executable });
            let value = match entry.mode().kind() {
                EntryKind::Blob => file(false),
                EntryKind::BlobExecutable => file(true),
                EntryKind::Link => Entry::Link(OsStr::from_bytes(&repository.find_blob(id)?.data).into()),
                EntryKind::Tree => {
                    let tree = match known.get(&id).and_then(Weak::upgrade) {
                        Some(tree) => tree,
                        None => self.tree(repository, id, &path.join(name), known)?,
                    };
                    cacheable &= known.contains_key(&id);
                    Entry::Folder(tree)
                }
                EntryKind::Commit => {
                    // It may be fetched later, and its objects are found only by opening it.
                    cacheable = false;
                    self.submodule(id, &path.join(name), known)?
                }
            };
            entries.insert(name.to_owned(), value);
        }
        let tree = Tree::new(entries);
        if cacheable {
            known.insert(id, Arc::downgrade(&tree));
        }
        Ok(tree)
    }

    fn submodule(&self, commit: gix::ObjectId, path: &Path, known: &mut Trees) -> Result<Entry, Failure> {
        let checked_out = self.repository.workdir().map(|root| root.join(path));
        let places = checked_out.into_iter().chain([self.repository.common_dir().join("modules").join(path)]);
        let Some(repository) =
            places.filter_map(|place| open(&place).ok()).find(|repository| holds(repository, commit))
        else {
            return Ok(Entry::MissingSubmodule(ObjectId::from_bytes(commit.as_bytes())));
        };
        let root = repository.find_commit(commit)?.tree_id()?.detach();
        let tree = self.tree(&repository, root, path, known)?;
        self.submodules.borrow_mut().push(repository);
        Ok(Entry::Folder(tree))
    }
}

fn describe(commit: &gix::Commit, tree: ObjectId) -> Commit {
    let (author, email) =
        commit.author().map(|author| (author.name.to_string(), author.email.to_string())).unwrap_or_default();
    let message = commit.message_raw_sloppy().to_string().replace('\0', "").chars().take(16 << 10).collect();
    let time = commit.time().ok().map(|time| crate::base::time::Time(time.seconds.clamp(0, 1 << 37) * 1000));
    Commit { id: commit.id.to_string(), tree, author, email, message, time }
}

/// gix panics when asked about an id of another length than the repository's own.
fn holds(repository: &gix::Repository, id: gix::ObjectId) -> bool {
    repository.object_hash() == id.kind() && repository.has_object(id)
}

type Trees = HashMap<gix::ObjectId, Weak<Tree>>;
type Failure = Box<dyn std::error::Error>;

impl Reader for GitReader {
    fn commit(&self, id: &str) -> Result<(Commit, Arc<Tree>), SourceError> {
        let short = crate::base::snapshot::short(id);
        let found = self.read_commit(id).map_err(|error| {
            self.shared.damaged.store(true, Ordering::Relaxed);
            SourceError::new(
                format!("cannot read commit {short}: {}", causes(&*error)),
                "check the repository with `git fsck`",
            )
        })?;
        found.ok_or_else(|| {
            SourceError::new(
                format!("commit {short} has no folder `{}`", self.subfolder.display()),
                MISSING_FOLDER_HINT,
            )
        })
    }

    fn signature(&self, id: &str) -> Option<(Vec<u8>, Vec<u8>)> {
        let commit = self.repository.find_commit(gix::ObjectId::from_hex(id.as_bytes()).ok()?).ok()?;
        let (signature, signed) = commit.signature().ok()??;
        Some((signature.to_vec(), signed.to_bstring().into()))
    }

    fn rewrites(&self, old: &str, new: &str) -> bool {
        let [Ok(old), Ok(new)] = [old, new].map(|id| gix::ObjectId::from_hex(id.as_bytes())) else { return false };
        let is_parent =
            self.repository.find_commit(new).is_ok_and(|commit| commit.parent_ids().any(|parent| parent == old));
        if is_parent || self.repository.shallow_file().is_ok_and(|file| file.exists()) {
            return false;
        }
        let Ok(walk) = self.repository.rev_walk([new]).all() else { return false };
        // A push of more commits than this is taken for a rewrite, which only affects the record.
        !walk.take(10_000).flatten().any(|commit| commit.id == old)
    }

    fn header(&self, id: &str) -> Option<CommitHeader> {
        let commit = self.find_commit(id)?;
        let mut authors = Vec::new();
        if let Ok(author) = commit.author() {
            authors.extend([author.name.to_string(), author.email.to_string()]);
        }
        // A squashed merge keeps its other authors only in these lines.
        for line in commit.message_raw_sloppy().to_string().lines() {
            if let Some((key, person)) = line.split_once(':')
                && key.trim().eq_ignore_ascii_case("co-authored-by")
            {
                authors.extend(person.split(['<', '>']).map(|part| part.trim().to_owned()));
            }
        }
        authors.retain(|author| !author.is_empty());
        let parents = commit.parent_ids().map(|parent| parent.to_string()).collect();
        Some(CommitHeader { parents, authors })
    }

    fn is_ancestor(&self, old: &str, new: &str) -> bool {
        old != new && self.merge_base(old, new).is_some_and(|base| base == old)
    }

    fn is_shallow(&self) -> bool {
        self.repository.is_shallow().unwrap_or(true)
    }

    fn has_path(&self, id: &str, path: &Path) -> bool {
        let tree = self.find_commit(id).and_then(|commit| commit.tree().ok());
        tree.is_some_and(|tree| matches!(tree.lookup_entry_by_path(path), Ok(Some(_))))
    }
}

impl Objects for GitReader {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let id = gix::ObjectId::try_from(id.as_bytes()).map_err(io::Error::other)?;
        let submodules = self.submodules.borrow();
        let holder = submodules.iter().find(|repository| holds(repository, id)).unwrap_or(&self.repository);
        holder.find_blob(id).map(|mut blob| blob.take_data()).map_err(|error| {
            self.shared.damaged.store(true, Ordering::Relaxed);
            io::Error::other(format!("{} (a partial clone does not hold every file)", causes(&error)))
        })
    }
}
