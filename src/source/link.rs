//! A git-sync link: a symbolic link, replaced atomically, to a folder named after its commit.
//!
//! That is all that git-sync promises. The folder may vanish at any moment and has no usable
//! history, so it is read as plain files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::folder::{self, Folder};
use super::{Listing, Reader, SourceConfig, SourceError};
use crate::snapshot::{Commit, ObjectId, Objects, RefName, Tree};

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
    last: Option<(PathBuf, Synced)>,
}

#[derive(Clone)]
struct Synced(Arc<Folder>);

impl Link {
    pub fn list(&mut self, path: &Path, target: &Path, config: &SourceConfig) -> Result<Listing, SourceError> {
        let synced = match self.last.take().filter(|(last, _)| last == target) {
            Some((_, synced)) => synced,
            None => {
                let read = read(target, &config.subfolder);
                // The old folder is deleted only after the link has moved. So if the link has not
                // moved, what was read is whole.
                if path.canonicalize().ok().as_deref() != Some(target) {
                    return Err(SourceError::new("the link moved while it was being read", "belay reads it again"));
                }
                Synced(read?.into())
            }
        };
        self.last = Some((target.into(), synced.clone()));
        let first_branch = config.refs.first_branch(None, std::iter::empty());
        let id = commit_id(target).map_or_else(|| synced.0.tree.id().to_string(), str::to_owned);
        Ok(Listing {
            refs: [(RefName::Branch(first_branch.clone()), id)].into(),
            first_branch,
            settled: config.settled.clone(),
            reader: Box::new(synced),
        })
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
        Ok((Commit::without_history(id, self.0.tree.id()), self.0.tree.clone()))
    }

    fn signature(&self, _: &str) -> Option<(Vec<u8>, Vec<u8>)> {
        None
    }

    fn rewrites(&self, _: &str, _: &str) -> bool {
        false
    }
}

impl Objects for Synced {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        Objects::read(&*self.0, id)
    }
}
