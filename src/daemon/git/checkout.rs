//! A repository as `belay plan` reads it: any commit by name, or the working tree.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::thread::JoinHandle;

use super::folder::{self, Folder, Gitignore};
use super::reader::GitReader;
use super::{Reader, SourceError, local};
use crate::base::snapshot::{Entry, Tree};
use crate::base::text::causes;
use crate::model::entities::SETTINGS_FILE;

/// The repository that a command was run in.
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
        let subfolder = match subfolder {
            Some(given) => given.to_owned(),
            None => nearest_folder_with_settings(&repository, path).unwrap_or_default(),
        };
        Ok(Self { reader: GitReader::new(repository, &subfolder, Arc::default()), subfolder })
    }

    pub fn reader(&self) -> &dyn Reader {
        &self.reader
    }

    /// Returns the id of the commit that a name such as `HEAD~2` means.
    pub fn resolve(&self, name: &str) -> Result<String, SourceError> {
        let spec = format!("{name}^{{commit}}");
        let repository = &self.reader.repository;
        let id = if local::uses_reftable(repository) {
            self.ask_git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &spec])
        } else {
            repository.rev_parse_single(spec.as_str()).ok().map(|id| id.to_string())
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

    /// Tells whether `name`, with or without `prefix`, is a ref under that prefix.
    fn is_ref_in(&self, prefix: &str, name: &str) -> bool {
        let short_name = name.strip_prefix(prefix).unwrap_or(name);
        !name.contains(['~', '^', '{']) && self.resolve(&format!("{prefix}{short_name}")).is_ok()
    }

    /// Returns the branch that changes made here most likely end up on.
    pub fn default_branch(&self) -> String {
        if let Some(branch) = self.symbolic_target("refs/remotes/origin/HEAD", "refs/remotes/origin/") {
            return branch;
        }
        for usual in ["main", "master"] {
            if self.resolve(usual).is_ok() || self.resolve(&format!("origin/{usual}")).is_ok() {
                return usual.to_owned();
            }
        }
        self.symbolic_target("HEAD", "refs/heads/").unwrap_or_else(|| "main".to_owned())
    }

    /// Returns the name that a symbolic ref points to, after `prefix`.
    fn symbolic_target(&self, name: &str, prefix: &str) -> Option<String> {
        let repository = &self.reader.repository;
        let full_name = if local::uses_reftable(repository) {
            self.ask_git(&["symbolic-ref", "--quiet", name])?
        } else {
            let reference = repository.find_reference(name).ok()?;
            reference.target().try_name()?.as_bstr().to_string()
        };
        full_name.strip_prefix(prefix).map(str::to_owned)
    }

    /// Runs `git`, and returns its output if it succeeds. Only Git itself can read refs that are kept in a reftable.
    fn ask_git(&self, arguments: &[&str]) -> Option<String> {
        let git_dir = self.reader.repository.git_dir();
        let output = Command::new("git").arg("--git-dir").arg(git_dir).args(arguments).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// Starts to read what `git add --all` and a commit would make of the working tree, and returns a function that
    /// waits for it. `committed` is the last commit's tree, whose files count even where .gitignore covers them.
    pub fn working_tree(&self, committed: Arc<Tree>) -> impl FnOnce() -> Result<Folder, SourceError> + use<> {
        let repository = &self.reader.repository;
        let mut reading = None;
        if let Some(workdir) = repository.workdir() {
            let root = workdir.join(&self.subfolder);
            let hash_kind = repository.object_hash();
            reading = Some(std::thread::spawn(move || read_working_tree(&root, &committed, hash_kind)));
        }
        move || wait_for_working_tree(reading)
    }
}

/// Searches from `path` up to the repository's root. The result is relative to that root.
fn nearest_folder_with_settings(repository: &gix::Repository, path: &Path) -> Option<PathBuf> {
    let root = repository.workdir()?.canonicalize().ok()?;
    let path = path.canonicalize().ok()?;
    let relative = path.strip_prefix(&root).ok()?;
    let folder = relative.ancestors().find(|folder| root.join(folder).join(SETTINGS_FILE).exists())?;
    Some(folder.to_owned())
}

fn wait_for_working_tree(reading: Option<JoinHandle<io::Result<Folder>>>) -> Result<Folder, SourceError> {
    let Some(reading) = reading else {
        return Err(SourceError::new(
            "a bare repository has no working tree",
            "name two commits: `belay plan FROM TO`",
        ));
    };
    let result = reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    result.map_err(|error| {
        SourceError::new(format!("cannot read the working tree: {error}"), "check `--path`, and the files' permissions")
    })
}

fn read_working_tree(root: &Path, committed: &Tree, hash_kind: gix::hash::Kind) -> io::Result<Folder> {
    let mut files: BTreeSet<PathBuf> = folder::list_files(root, Gitignore::Obey)?.into_iter().collect();
    let mut missing_submodules = BTreeMap::new();
    // A committed file stays in Git even if .gitignore covers it, and a submodule that is not checked out is not
    // deleted.
    committed.walk(&mut |path, entry| {
        if matches!(entry, Entry::MissingSubmodule(_)) {
            missing_submodules.insert(path.to_owned(), entry.clone());
        } else if !files.contains(path) && root.join(path).symlink_metadata().is_ok() {
            files.insert(path.to_owned());
        }
    });
    Folder::from_files(root, files, missing_submodules, hash_kind)
}
