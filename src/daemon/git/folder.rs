//! Reads a plain folder as a snapshot. Files get the ids that Git would give them, so a folder and
//! the commit that it was checked out from have the same fingerprints.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::base::snapshot::{Entry, File, ObjectId, Objects, Tree};

pub struct Folder {
    pub tree: Arc<Tree>,
    hash: gix::hash::Kind,
    paths: HashMap<ObjectId, PathBuf>,
}

impl Folder {
    /// Reads the folders among `parts` as a commit would, obeying .gitignore, and the files among
    /// `parts` and `named` whatever it says. All are absolute paths inside `root`.
    pub fn read(root: &Path, parts: &[PathBuf], named: &[PathBuf]) -> io::Result<Self> {
        let mut files = Vec::new();
        for (path, inside) in parts
            .iter()
            .chain(named.iter().filter(|path| path.is_file()))
            .filter_map(|path| Some((path, path.strip_prefix(root).ok()?)))
        {
            if path.is_dir() {
                files.extend(list(path, true)?.into_iter().map(|file| inside.join(file)));
            } else {
                files.push(inside.to_owned());
            }
        }
        Self::from_files(root, files, gix::hash::Kind::Sha1)
    }

    pub(super) fn from_files(root: &Path, files: Vec<PathBuf>, hash: gix::hash::Kind) -> io::Result<Self> {
        Self::from_parts(root, files, Vec::new(), hash)
    }

    /// `others` are entries that are not on the disk.
    pub(super) fn from_parts(
        root: &Path,
        files: Vec<PathBuf>,
        others: Vec<(PathBuf, Entry)>,
        hash: gix::hash::Kind,
    ) -> io::Result<Self> {
        let mut entries = BTreeMap::from_iter(others);
        let mut paths = HashMap::new();
        for path in files {
            let full = root.join(&path);
            let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", full.display()));
            let metadata = fs::symlink_metadata(&full).map_err(named)?;
            if metadata.is_symlink() {
                entries.insert(path, Entry::Link(fs::read_link(&full).map_err(named)?));
            } else if metadata.is_file() {
                let id = fs::File::open(&full).and_then(|file| blob_id(hash, metadata.len(), file)).map_err(named)?;
                entries.insert(path, Entry::File(File { id, executable: metadata.permissions().mode() & 0o100 != 0 }));
                paths.insert(id, full);
            }
        }
        Ok(Self { tree: Tree::from_paths(entries), hash, paths })
    }
}

/// Lists everything below `root` that is not a folder, leaving out Git's own files.
pub(super) fn list(root: &Path, obey_gitignore: bool) -> io::Result<Vec<PathBuf>> {
    let mut walk = ignore::WalkBuilder::new(root);
    walk.standard_filters(obey_gitignore).hidden(false).ignore(false).filter_entry(|entry| entry.file_name() != ".git");
    let mut files = Vec::new();
    for entry in walk.build() {
        let entry = entry.map_err(io::Error::other)?;
        if entry.depth() > 0 && entry.file_type().is_some_and(|kind| !kind.is_dir()) {
            files.extend(entry.path().strip_prefix(root).map(Path::to_owned));
        }
    }
    Ok(files)
}

fn blob_id(hash: gix::hash::Kind, length: u64, mut content: impl Read) -> io::Result<ObjectId> {
    let mut hasher = gix::hash::hasher(hash);
    hasher.update(format!("blob {length}\0").as_bytes());
    let mut buffer = [0; 16 << 10];
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(ObjectId::from_bytes(hasher.try_finalize().map_err(io::Error::other)?.as_bytes())),
            count => hasher.update(&buffer[..count]),
        }
    }
}

impl Objects for Folder {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let path = self.paths.get(&id).ok_or(io::ErrorKind::NotFound)?;
        let bytes = fs::read(path)?;
        if blob_id(self.hash, bytes.len() as u64, bytes.as_slice())? != id {
            return Err(io::Error::other(format!("{} changed while it was being read", path.display())));
        }
        Ok(bytes)
    }
}
