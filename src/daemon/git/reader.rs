//! Reads commits of a Git repository as snapshots.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use gix::objs::tree::EntryKind;

use super::{Reader, SourceError, SourceErrorKind};
use crate::base::snapshot::{Commit, CommitHeader, Entry, File, ObjectId, Objects, Tree, short};
use crate::base::sync::lock;
use crate::base::text::causes;
use crate::base::time::Time;

const DEEPEST_FOLDER: usize = 128;
const LONGEST_MESSAGE: usize = 16 << 10;
/// Seconds since the epoch. A commit may claim any time, and a later one than this could not be written as a date.
const LATEST_COMMIT_TIME: i64 = 1 << 37;
/// A push of more commits than this is taken for a force-push. That is only logged and listed, and changes no
/// deployment.
const LONGEST_PUSH: usize = 10_000;

/// Folders by their Git id, so that a commit costs what it changed.
type TreeCache = HashMap<gix::ObjectId, Weak<Tree>>;

type Failure = Box<dyn std::error::Error>;

/// A tree that Git can hold, and that belay will not read.
#[derive(Debug, thiserror::Error)]
enum UnsafeTree {
    #[error("folders are nested more than {DEEPEST_FOLDER} deep")]
    TooDeep,
    #[error("it holds a file with the forbidden name {0:?}")]
    ForbiddenName(OsString),
}

/// What the readers of one repository share, from one listing to the next.
#[derive(Default)]
pub(super) struct RepositoryCache {
    trees: Mutex<TreeCache>,
    is_damaged: AtomicBool,
}

impl RepositoryCache {
    fn report_damage(&self) {
        self.is_damaged.store(true, Ordering::Relaxed);
    }

    /// Tells whether an object has failed to be read since this was last asked.
    pub fn take_damage_report(&self) -> bool {
        self.is_damaged.swap(false, Ordering::Relaxed)
    }
}

pub(super) struct GitReader {
    pub repository: gix::Repository,
    subfolder: PathBuf,
    cache: Arc<RepositoryCache>,
    /// The submodules that were found, whose objects are searched too.
    submodules: RefCell<Vec<gix::Repository>>,
}

/// Opens a repository whoever owns it. That is safe because belay only reads objects and refs from
/// it, and runs nothing that its configuration names.
pub(super) fn open(path: &Path) -> gix::Result<gix::Repository> {
    gix::open_opts(path, gix::open::Options::isolated().with_trust(gix::sec::Trust::Full))
}

impl GitReader {
    pub fn new(repository: gix::Repository, subfolder: &Path, cache: Arc<RepositoryCache>) -> Self {
        Self { repository, subfolder: subfolder.into(), cache, submodules: RefCell::default() }
    }

    fn find_commit(&self, id: &str) -> Option<gix::Commit<'_>> {
        let id = parse_id(id)?;
        if !has_object(&self.repository, id) {
            return None;
        }
        self.repository.find_commit(id).ok()
    }

    /// Returns the newest commit that both descend from, as far as the history goes.
    pub fn merge_base(&self, one: &str, other: &str) -> Option<String> {
        let one = self.find_commit(one)?.id;
        let other = self.find_commit(other)?.id;
        let base = self.repository.merge_base(one, other).ok()??;
        Some(base.to_string())
    }

    /// Reads all of a commit but its files, which are in the snapshot `tree`.
    pub fn describe(&self, id: &str, tree: ObjectId) -> Option<Commit> {
        Some(describe(&self.find_commit(id)?, tree))
    }

    /// Reads a commit and its watched folder. Returns `None` if the commit lacks that folder.
    fn read_commit(&self, id: &str) -> Result<Option<(Commit, Arc<Tree>)>, Failure> {
        let commit = self.repository.find_commit(gix::ObjectId::from_hex(id.as_bytes())?)?;
        let Some(watched_folder) = self.find_watched_folder(&commit)? else { return Ok(None) };
        let mut cache = lock(&self.cache.trees);
        // Folders that nobody uses any more are dropped before the map has to grow.
        if cache.len() == cache.capacity() {
            cache.retain(|_, tree| tree.strong_count() > 0);
        }
        let tree = self.read_tree(&self.repository, watched_folder, &self.subfolder, &mut cache)?;
        Ok(Some((describe(&commit, tree.id()), tree)))
    }

    fn find_watched_folder(&self, commit: &gix::Commit) -> Result<Option<gix::ObjectId>, Failure> {
        let mut folder = commit.tree_id()?.detach();
        for name in &self.subfolder {
            let tree = self.repository.find_tree(folder)?;
            match tree.find_entry(name.as_bytes()) {
                Some(entry) if entry.mode().is_tree() => folder = entry.object_id(),
                _ => return Ok(None),
            }
        }
        Ok(Some(folder))
    }

    /// Reads the folder at `path` out of `repository`, which is the reader's own or a submodule's.
    fn read_tree(
        &self,
        repository: &gix::Repository,
        id: gix::ObjectId,
        path: &Path,
        cache: &mut TreeCache,
    ) -> Result<Arc<Tree>, Failure> {
        if let Some(tree) = cached(cache, id) {
            return Ok(tree);
        }
        if path.iter().count() > DEEPEST_FOLDER {
            return Err(UnsafeTree::TooDeep.into());
        }
        let mut entries = BTreeMap::new();
        // A folder with a submodule in it is never cached. The submodule may be fetched later, and its objects are
        // found only by opening it.
        let mut is_cacheable = true;
        for git_entry in repository.find_tree(id)?.iter() {
            let git_entry = git_entry?;
            let name = OsStr::from_bytes(git_entry.filename());
            if is_forbidden_name(name) {
                return Err(UnsafeTree::ForbiddenName(name.to_owned()).into());
            }
            let entry_id = git_entry.object_id();
            let file_id = ObjectId::from_bytes(entry_id.as_bytes());
            let entry = match git_entry.mode().kind() {
                EntryKind::Blob => Entry::File(File { id: file_id, executable: false }),
                EntryKind::BlobExecutable => Entry::File(File { id: file_id, executable: true }),
                EntryKind::Link => Entry::Link(OsStr::from_bytes(&repository.find_blob(entry_id)?.data).into()),
                EntryKind::Tree => {
                    // Asking the cache here saves building the path of each unchanged folder.
                    let tree = match cached(cache, entry_id) {
                        Some(tree) => tree,
                        None => self.read_tree(repository, entry_id, &path.join(name), cache)?,
                    };
                    is_cacheable &= cache.contains_key(&entry_id);
                    Entry::Folder(tree)
                }
                EntryKind::Commit => {
                    is_cacheable = false;
                    self.read_submodule(entry_id, &path.join(name), cache)?
                }
            };
            entries.insert(name.to_owned(), entry);
        }
        let tree = Tree::new(entries);
        if is_cacheable {
            cache.insert(id, Arc::downgrade(&tree));
        }
        Ok(tree)
    }

    /// Reads a submodule as a folder. One that is not on this machine is entered as missing, which is no error.
    fn read_submodule(&self, commit: gix::ObjectId, path: &Path, cache: &mut TreeCache) -> Result<Entry, Failure> {
        let Some(submodule) = self.open_submodule(commit, path) else {
            return Ok(Entry::MissingSubmodule(ObjectId::from_bytes(commit.as_bytes())));
        };
        let root = submodule.find_commit(commit)?.tree_id()?.detach();
        let tree = self.read_tree(&submodule, root, path, cache)?;
        self.submodules.borrow_mut().push(submodule);
        Ok(Entry::Folder(tree))
    }

    /// Looks for a repository with `commit` where the submodule is checked out, and then in `.git/modules`.
    fn open_submodule(&self, commit: gix::ObjectId, path: &Path) -> Option<gix::Repository> {
        let checked_out = self.repository.workdir().map(|root| root.join(path));
        let stored = self.repository.common_dir().join("modules").join(path);
        for place in checked_out.into_iter().chain([stored]) {
            if let Ok(submodule) = open(&place)
                && has_object(&submodule, commit)
            {
                return Some(submodule);
            }
        }
        None
    }
}

impl Reader for GitReader {
    fn commit(&self, id: &str) -> Result<(Commit, Arc<Tree>), SourceError> {
        match self.read_commit(id) {
            Ok(Some(found)) => Ok(found),
            Ok(None) => {
                let message = format!("commit {} has no folder `{}`", short(id), self.subfolder.display());
                let hint = "commit that folder, or correct `--path`".to_owned();
                Err(SourceError { message, hint, kind: SourceErrorKind::MissingFolder })
            }
            Err(error) => {
                self.cache.report_damage();
                let message = format!("cannot read commit {}: {}", short(id), causes(&*error));
                Err(SourceError::new(message, "check the repository with `git fsck`"))
            }
        }
    }

    fn signature(&self, id: &str) -> Option<(Vec<u8>, Vec<u8>)> {
        let commit = self.repository.find_commit(parse_id(id)?).ok()?;
        let (signature, signed) = commit.signature().ok()??;
        Some((signature.to_vec(), signed.to_bstring().into()))
    }

    fn rewrites(&self, old: &str, new: &str) -> bool {
        let Some(old) = parse_id(old) else { return false };
        let Some(new) = parse_id(new) else { return false };
        if let Ok(commit) = self.repository.find_commit(new)
            && commit.parent_ids().any(|parent| parent == old)
        {
            return false;
        }
        // A shallow clone may lack the commits between the two.
        if self.repository.shallow_file().is_ok_and(|file| file.exists()) {
            return false;
        }
        let Ok(ancestors) = self.repository.rev_walk([new]).all() else { return false };
        !ancestors.take(LONGEST_PUSH).flatten().any(|ancestor| ancestor.id == old)
    }

    fn header(&self, id: &str) -> Option<CommitHeader> {
        let commit = self.find_commit(id)?;
        let parents = commit.parent_ids().map(|parent| parent.to_string()).collect();
        Some(CommitHeader { parents, authors: authors_of(&commit) })
    }

    fn is_ancestor(&self, old: &str, new: &str) -> bool {
        old != new && self.merge_base(old, new).is_some_and(|base| base == old)
    }

    fn full_id(&self, prefix: &str) -> Option<String> {
        if !prefix.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        Some(self.repository.rev_parse_single(prefix).ok()?.to_string())
    }

    fn is_shallow(&self) -> bool {
        self.repository.is_shallow().unwrap_or(true)
    }

    fn has_path(&self, id: &str, path: &Path) -> bool {
        let Some(commit) = self.find_commit(id) else { return false };
        let Ok(tree) = commit.tree() else { return false };
        matches!(tree.lookup_entry_by_path(path), Ok(Some(_)))
    }
}

impl Objects for GitReader {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let id = gix::ObjectId::try_from(id.as_bytes()).map_err(io::Error::other)?;
        let submodules = self.submodules.borrow();
        let holder = submodules.iter().find(|submodule| has_object(submodule, id)).unwrap_or(&self.repository);
        match holder.find_blob(id) {
            Ok(mut blob) => Ok(blob.take_data()),
            Err(error) => {
                self.cache.report_damage();
                Err(io::Error::other(format!("{} (a partial clone does not hold every file)", causes(&error))))
            }
        }
    }

    fn for_another_thread(&self) -> Option<Box<dyn Objects + Send + '_>> {
        Some(Box::new(Self {
            repository: self.repository.clone(),
            subfolder: self.subfolder.clone(),
            cache: self.cache.clone(),
            submodules: self.submodules.clone(),
        }))
    }
}

fn parse_id(hex: &str) -> Option<gix::ObjectId> {
    gix::ObjectId::from_hex(hex.as_bytes()).ok()
}

/// gix's own `has_object` panics when asked about an id of another length than the repository uses.
fn has_object(repository: &gix::Repository, id: gix::ObjectId) -> bool {
    repository.object_hash() == id.kind() && repository.has_object(id)
}

fn cached(cache: &TreeCache, id: gix::ObjectId) -> Option<Arc<Tree>> {
    cache.get(&id)?.upgrade()
}

/// Tells whether a file's name is one that Git itself refuses. Written out, such a file could land outside the
/// workspace, or in a `.git` folder.
fn is_forbidden_name(name: &OsStr) -> bool {
    name.as_bytes().contains(&b'/') || ["", ".", "..", ".git"].iter().any(|bad| name.eq_ignore_ascii_case(bad))
}

/// Converts Git's commit to belay's, whose files are in the snapshot `tree`. A long message is cut short.
fn describe(commit: &gix::Commit, tree: ObjectId) -> Commit {
    let mut described = Commit::without_history(commit.id.to_string(), tree);
    if let Ok(author) = commit.author() {
        described.author = author.name.to_string();
        described.email = author.email.to_string();
    }
    let message = commit.message_raw_sloppy().to_string();
    described.message = message.chars().filter(|c| *c != '\0').take(LONGEST_MESSAGE).collect();
    if let Ok(time) = commit.time() {
        described.time = Some(Time(time.seconds.clamp(0, LATEST_COMMIT_TIME) * 1000));
    }
    described
}

/// Lists the names and e-mail addresses of a commit's author and co-authors.
fn authors_of(commit: &gix::Commit) -> Vec<String> {
    let mut authors = Vec::new();
    if let Ok(author) = commit.author() {
        authors.push(author.name.to_string());
        authors.push(author.email.to_string());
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
    authors
}
