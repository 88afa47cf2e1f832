//! Reads and edits the trees of belay's copy of the branch.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use gix::ObjectId;
use gix::bstr::BString;
use gix::objs::tree::{Editor, EntryKind};
use gix::validate::path::component;

use super::copy::CopyError;

/// A few small trees that name each other can stand for any number of paths.
const MOST_ENTRIES: usize = 5_000_000;
const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 4000;

/// Refuses a path that Git would not check out.
pub(super) fn check_path(path: &str) -> Result<(), CopyError> {
    let options = component::Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };
    let is_valid_name = |name: &str| {
        let is_plain = !matches!(name, "." | "..") && name.len() <= LONGEST_NAME && !name.contains('\0');
        // Git takes a backslash for a separator too when it looks for `.git`.
        let mut parts = name.split('\\').filter(|part| !part.is_empty());
        is_plain && !name.is_empty() && parts.all(|part| component(part.into(), None, options).is_ok())
    };
    if path.len() <= LONGEST_PATH && path.split('/').all(is_valid_name) {
        return Ok(());
    }
    Err(CopyError::ForbiddenPath(path.to_owned()))
}

fn load(repository: &gix::Repository, id: ObjectId) -> Result<gix::objs::Tree, CopyError> {
    let tree = repository.find_tree(id).map_err(CopyError::damaged)?;
    Ok(tree.decode().map_err(CopyError::damaged)?.into())
}

/// Lists the path of everything that is not a folder, in order.
pub(super) fn list(repository: &gix::Repository, root: ObjectId) -> Result<Vec<String>, CopyError> {
    let mut paths = Vec::new();
    let mut folders = vec![(String::new(), root)];
    let mut entries = 0;
    while let Some((prefix, id)) = folders.pop() {
        for entry in load(repository, id)?.entries {
            entries += 1;
            if entries > MOST_ENTRIES || prefix.len() > LONGEST_PATH {
                return Err(CopyError::TooLarge);
            }
            if entry.mode.is_tree() {
                folders.push((format!("{prefix}{}/", entry.filename), entry.oid));
            } else {
                paths.push(format!("{prefix}{}", entry.filename));
            }
        }
    }
    paths.sort();
    Ok(paths)
}

/// Reads files by their paths, and each folder on the way only once.
pub(super) struct FileReader<'a> {
    repository: &'a gix::Repository,
    root: ObjectId,
    folders: HashMap<ObjectId, HashMap<BString, gix::objs::tree::Entry>>,
}

impl<'a> FileReader<'a> {
    pub fn new(repository: &'a gix::Repository, root: ObjectId) -> Self {
        Self { repository, root, folders: HashMap::new() }
    }

    pub fn read(&mut self, path: &str) -> Result<Vec<u8>, CopyError> {
        let missing = || CopyError::NoFile(path.to_owned());
        let mut id = self.root;
        let mut kind = EntryKind::Tree;
        for name in path.split('/') {
            if kind != EntryKind::Tree {
                return Err(missing());
            }
            let entry = self.folder(id)?.get(name.as_bytes()).ok_or_else(missing)?;
            id = entry.oid;
            kind = entry.mode.kind();
        }
        if matches!(kind, EntryKind::Tree | EntryKind::Commit) {
            return Err(missing());
        }
        // The blob's buffer is a reused one, and may be far larger than its content.
        Ok(self.repository.find_blob(id).map_err(CopyError::damaged)?.data.clone())
    }

    fn folder(&mut self, id: ObjectId) -> Result<&HashMap<BString, gix::objs::tree::Entry>, CopyError> {
        match self.folders.entry(id) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(unknown) => {
                let entries = load(self.repository, id)?.entries.into_iter();
                Ok(unknown.insert(entries.map(|entry| (entry.filename.clone(), entry)).collect()))
            }
        }
    }
}

/// A file whose content has been stored.
pub(super) struct StoredFile<'a> {
    pub path: &'a str,
    pub id: ObjectId,
}

/// Stores the tree that is `base` without the `removed` paths, and with the `added` files.
pub(super) fn edit(
    repository: &gix::Repository,
    base: Option<ObjectId>,
    removed: &[&str],
    added: &[StoredFile],
) -> Result<ObjectId, CopyError> {
    let root = match base {
        Some(id) => load(repository, id)?,
        None => gix::objs::Tree::empty(),
    };
    let mut editor = Editor::new(root, &repository.objects, repository.object_hash());
    for path in removed {
        editor.remove(path.split('/')).map_err(CopyError::damaged)?;
    }
    for file in added {
        editor.upsert(file.path.split('/'), EntryKind::Blob, file.id).map_err(CopyError::damaged)?;
    }
    editor.write(|tree| repository.write_object(tree).map(gix::Id::detach)).map_err(CopyError::unwritable)
}
