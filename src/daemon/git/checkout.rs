//! A repository as `belay plan` reads it: any commit by name, or the working tree.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::folder::{self, Folder};
use super::reader::GitReader;
use super::{Reader, SourceError, causes, local};
use crate::base::snapshot::{Entry, Tree};

pub struct Checkout {
    reader: GitReader,
    subfolder: PathBuf,
}

impl Checkout {
    /// Opens the repository that `path` is in. Without a `subfolder`, the watched folder is the
    /// nearest one at or above `path` with a belay.yaml, or else the repository's root.
    pub fn discover(path: &Path, subfolder: Option<&Path>) -> Result<Self, SourceError> {
        let repository = gix::discover(path).map_err(|error| {
            SourceError::new(
                format!("{} is not in a Git repository: {}", path.display(), causes(&error)),
                "`belay validate` checks a folder without Git",
            )
        })?;
        let marked = || {
            let (root, path) = (repository.workdir()?.canonicalize().ok()?, path.canonicalize().ok()?);
            let inside = path.strip_prefix(&root).ok()?;
            inside
                .ancestors()
                .find(|folder| root.join(folder).join(crate::model::entities::SETTINGS_FILE).exists())
                .map(Path::to_owned)
        };
        let subfolder = subfolder.map(Path::to_owned).or_else(marked).unwrap_or_default();
        Ok(Self { reader: GitReader::new(repository, &subfolder, Arc::default()), subfolder })
    }

    pub fn reader(&self) -> &dyn Reader {
        &self.reader
    }

    /// Returns the id of the commit that a name such as `HEAD~2` means.
    pub fn resolve(&self, name: &str) -> Result<String, SourceError> {
        let spec = format!("{name}^{{commit}}");
        let repository = &self.reader.repository;
        let id = match local::uses_reftable(repository) {
            true => self.ask_git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &spec]),
            false => repository.rev_parse_single(spec.as_str()).ok().map(|id| id.to_string()),
        };
        id.ok_or_else(|| {
            SourceError::new(
                format!("`{name}` names no commit"),
                "give a branch, a tag or a commit id; `git log --oneline` lists commits",
            )
        })
    }

    /// Returns the commit at which two lines of history part.
    pub fn merge_base(&self, one: &str, other: &str) -> Option<String> {
        self.reader.merge_base(one, other)
    }

    pub fn is_tag(&self, name: &str) -> bool {
        self.is_ref_in("refs/tags/", name)
    }

    /// Tells whether a name is a branch's, here or on a remote, with no `~1` or the like after it.
    pub fn is_branch(&self, name: &str) -> bool {
        self.is_ref_in("refs/heads/", name) || self.is_ref_in("refs/remotes/", name)
    }

    fn is_ref_in(&self, prefix: &str, name: &str) -> bool {
        let short_name = name.strip_prefix(prefix).unwrap_or(name);
        !name.contains(['~', '^', '{']) && self.resolve(&format!("{prefix}{short_name}")).is_ok()
    }

    /// Returns the branch that changes made here most likely end up on.
    pub fn default_branch(&self) -> String {
        let target_of = |name: &str, prefix: &str| {
            let full = match local::uses_reftable(&self.reader.repository) {
                true => self.ask_git(&["symbolic-ref", "--quiet", name])?,
                false => self.reader.repository.find_reference(name).ok()?.target().try_name()?.as_bstr().to_string(),
            };
            full.strip_prefix(prefix).map(str::to_owned)
        };
        let exists = |name: &&str| self.resolve(name).or_else(|_| self.resolve(&format!("origin/{name}"))).is_ok();
        let usual = || ["main", "master"].into_iter().find(exists).map(str::to_owned);
        let found = target_of("refs/remotes/origin/HEAD", "refs/remotes/origin/")
            .or_else(usual)
            .or_else(|| target_of("HEAD", "refs/heads/"));
        found.unwrap_or_else(|| "main".to_owned())
    }

    /// Only Git itself can read refs that are kept in a reftable.
    fn ask_git(&self, arguments: &[&str]) -> Option<String> {
        let output = std::process::Command::new("git")
            .arg("--git-dir")
            .arg(self.reader.repository.git_dir())
            .args(arguments)
            .output()
            .ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// Starts to read what `git add --all` and a commit would make of the working tree, and returns a function that
    /// waits for it. `committed` is the last commit's tree, whose files count even where .gitignore covers them.
    pub fn working_tree(&self, committed: Arc<Tree>) -> impl FnOnce() -> Result<Folder, SourceError> + use<> {
        let repository = &self.reader.repository;
        let (root, hash) = (repository.workdir().map(|root| root.join(&self.subfolder)), repository.object_hash());
        let reading = root.map(|root| std::thread::spawn(move || read_working_tree(&root, &committed, hash)));
        move || {
            let reading = reading.ok_or_else(|| {
                SourceError::new("a bare repository has no working tree", "name two commits: `belay plan FROM TO`")
            })?;
            reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(|error| {
                SourceError::new(
                    format!("cannot read the working tree: {error}"),
                    "check `--path`, and the files' permissions",
                )
            })
        }
    }
}

fn read_working_tree(root: &Path, committed: &Tree, hash: gix::hash::Kind) -> io::Result<Folder> {
    let (mut files, mut submodules) = (BTreeSet::from_iter(folder::list(root, true)?), Vec::new());
    committed.walk(&mut |path, entry| match entry {
        Entry::MissingSubmodule(_) => submodules.push((path.to_owned(), entry.clone())),
        _ if files.contains(path) => {}
        _ => files.extend(root.join(path).symlink_metadata().is_ok().then(|| path.to_owned())),
    });
    Folder::from_parts(root, Vec::from_iter(files), submodules, hash)
}
