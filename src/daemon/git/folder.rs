//! Reads a plain folder as a snapshot. Files get the ids that Git would give them, so a folder and
//! the commit that it was checked out from have the same fingerprints.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::parallel;
use crate::base::snapshot::{Borrowed, Entry, File, ObjectId, Objects, Tree};

/// How many files a thread hashes at a time.
const FILES_AT_ONCE: usize = 256;

/// A snapshot of files on the disk. Their contents are read again when they are asked for.
pub struct Folder {
    pub tree: Arc<Tree>,
    hash_kind: gix::hash::Kind,
    paths_by_id: HashMap<ObjectId, PathBuf>,
}

impl Folder {
    /// Reads part of the folder `root` as a snapshot. All paths are absolute, and inside `root`.
    ///
    /// `parts` are the files and folders to read. Within those folders .gitignore is obeyed, as it is for a commit.
    /// `named` are the paths that a person has asked about; the files among them are read whatever .gitignore says.
    pub fn read(root: &Path, parts: &[PathBuf], named: &[PathBuf]) -> io::Result<Self> {
        let named_files = named.iter().filter(|path| path.is_file());
        let mut files = Vec::new();
        for path in parts.iter().chain(named_files) {
            let Ok(relative) = path.strip_prefix(root) else { continue };
            if path.is_dir() {
                files.extend(list_files(path, Gitignore::Obey)?.into_iter().map(|file| relative.join(file)));
            } else {
                files.push(relative.to_owned());
            }
        }
        Self::from_files(root, files, BTreeMap::new(), gix::hash::Kind::Sha1)
    }

    /// Hashes `files`, which are relative to `root`, and adds them to `entries`, which are not on the disk.
    pub(super) fn from_files(
        root: &Path,
        files: impl IntoIterator<Item = PathBuf>,
        mut entries: BTreeMap<PathBuf, Entry>,
        hash_kind: gix::hash::Kind,
    ) -> io::Result<Self> {
        let files: Vec<PathBuf> = files.into_iter().collect();
        let found = parallel::map(&files, FILES_AT_ONCE, |relative| read_entry(&root.join(relative), hash_kind));
        let mut paths_by_id = HashMap::new();
        for (relative, entry) in files.into_iter().zip(found) {
            let path = root.join(&relative);
            let entry = entry.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))?;
            let Some(entry) = entry else { continue };
            if let Entry::File(file) = &entry {
                paths_by_id.insert(file.id, path);
            }
            entries.insert(relative, entry);
        }
        Ok(Self { tree: Tree::from_paths(entries), hash_kind, paths_by_id })
    }
}

impl Objects for Folder {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let path = self.paths_by_id.get(&id).ok_or(io::ErrorKind::NotFound)?;
        let bytes = fs::read(path)?;
        if blob_id(self.hash_kind, bytes.len() as u64, bytes.as_slice())? != id {
            return Err(io::Error::other(format!("{} changed while it was being read", path.display())));
        }
        Ok(bytes)
    }

    fn for_another_thread(&self) -> Option<Box<dyn Objects + Send + '_>> {
        Some(Box::new(Borrowed(self)))
    }
}

/// Returns `None` for anything but a file or a link.
fn read_entry(path: &Path, hash_kind: gix::hash::Kind) -> io::Result<Option<Entry>> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_symlink() {
        return Ok(Some(Entry::Link(fs::read_link(path)?)));
    }
    if !metadata.is_file() {
        return Ok(None);
    }
    let id = blob_id(hash_kind, metadata.len(), fs::File::open(path)?)?;
    let owner_may_execute = metadata.permissions().mode() & 0o100 != 0;
    Ok(Some(Entry::File(File { id, executable: owner_may_execute })))
}

/// Returns the id that Git gives a file with this content.
fn blob_id(hash_kind: gix::hash::Kind, length: u64, mut content: impl Read) -> io::Result<ObjectId> {
    let mut hasher = gix::hash::io::Write::new(io::sink(), hash_kind);
    hasher.hash.update(&gix::objs::encode::loose_header(gix::objs::Kind::Blob, length));
    io::copy(&mut content, &mut hasher)?;
    let id = hasher.hash.try_finalize().map_err(io::Error::other)?;
    Ok(ObjectId::from_bytes(id.as_bytes()))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gitignore {
    Obey,
    Disregard,
}

/// Lists everything below `root` that is not a folder, relative to `root`. Git's own files are left out.
pub(super) fn list_files(root: &Path, gitignore: Gitignore) -> io::Result<Vec<PathBuf>> {
    let walk = ignore::WalkBuilder::new(root)
        .standard_filters(gitignore == Gitignore::Obey)
        // Git commits hidden files, and knows nothing of `.ignore` files.
        .hidden(false)
        .ignore(false)
        .filter_entry(|entry| entry.file_name() != ".git")
        .build();
    let mut files = Vec::new();
    for entry in walk {
        let entry = entry.map_err(io::Error::other)?;
        if entry.depth() > 0
            && entry.file_type().is_some_and(|kind| !kind.is_dir())
            && let Ok(relative) = entry.path().strip_prefix(root)
        {
            files.push(relative.to_owned());
        }
    }
    Ok(files)
}
