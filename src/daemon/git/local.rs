//! A checkout, bare repository or linked worktree on this machine. Only commits count.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix::prelude::ReferenceExt;
use notify::RecursiveMode;

use super::mirror::Mirror;
use super::reader::{self, GitReader, RepositoryCache};
use super::refs::Selection;
use super::{Listing, SourceConfig, SourceError, WatchedRefs};
use crate::base::snapshot::RefName;
use crate::base::text::causes;

type Failure = Box<dyn std::error::Error>;
type References = BTreeMap<RefName, gix::refs::Reference>;

#[derive(Default)]
pub(super) struct LocalRepository {
    /// Kept open from one listing to the next.
    repository: Option<gix::ThreadSafeRepository>,
    cache: Arc<RepositoryCache>,
}

impl LocalRepository {
    /// Makes the next listing open the repository again, in case it has been replaced.
    pub fn close(&mut self) {
        self.repository = None;
    }

    /// Lists the folders in which a new commit shows.
    pub fn folders_to_watch(&self) -> Vec<(PathBuf, RecursiveMode)> {
        let Some(repository) = &self.repository else { return Vec::new() };
        let repository = repository.to_thread_local();
        let common_dir = repository.common_dir();
        vec![
            (repository.git_dir().into(), RecursiveMode::NonRecursive),
            (common_dir.into(), RecursiveMode::NonRecursive),
            (common_dir.join("refs"), RecursiveMode::Recursive),
            (common_dir.join("reftable"), RecursiveMode::NonRecursive),
        ]
    }

    /// Lists the watched refs of the repository at `path`. `mirror` is used only if its refs are kept in a reftable.
    pub fn list(&mut self, path: &Path, config: &SourceConfig, mirror: &mut Mirror) -> Result<Listing, SourceError> {
        let repository = self.open(path)?;
        if uses_reftable(&repository) {
            // gix cannot read these refs, but Git can serve them.
            let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
            return mirror.list(&absolute.to_string_lossy(), config);
        }
        let listing = self.read_listing(repository, config);
        if listing.is_err() {
            self.close();
        }
        listing.map_err(|error| {
            SourceError::new(
                format!("cannot read the refs: {}", causes(&*error)),
                "check the repository with `git fsck`",
            )
        })
    }

    fn open(&mut self, path: &Path) -> Result<gix::Repository, SourceError> {
        let repository = match self.repository.take() {
            Some(open) if open.git_dir().exists() => open,
            _ => reader::open(path).map_err(|error| not_a_repository(path, &error))?.into_sync(),
        };
        Ok(self.repository.insert(repository).to_thread_local())
    }

    fn read_listing(&self, repository: gix::Repository, config: &SourceConfig) -> Result<Listing, Failure> {
        let head = repository.head()?;
        let references = read_references(&repository, &config.refs)?;
        let default_branch = default_branch(&repository, &head, &references);
        let Selection { first_branch, refs } =
            config.refs.select(&config.settled, default_branch.as_deref(), references);
        let mut refs = resolve_to_commits(&repository, refs);

        // The first listing that finds a commit decides for good whether a detached HEAD stands for the first branch.
        // So a checkout that starts out detached is followed, while checking out an old commit in one that started on a
        // branch deploys nothing.
        let detached = detached_commit(&repository, head);
        let mut settled = config.settled.clone();
        if settled.follows_detached.is_none() && (detached.is_some() || !refs.is_empty()) {
            settled.follows_detached = Some(detached.is_some());
        }
        if settled.follows_detached == Some(true)
            && let Some(id) = detached
        {
            refs.insert(RefName::Branch(first_branch.clone()), id);
        }
        let reader = Box::new(GitReader::new(repository, &config.subfolder, self.cache.clone()));
        Ok(Listing { first_branch, settled, refs, reader })
    }
}

/// Reads every branch, and every tag if any tags are watched.
fn read_references(repository: &gix::Repository, watched: &WatchedRefs) -> Result<References, Failure> {
    let prefixes: &[&str] = if watched.tags.is_empty() { &["refs/heads/"] } else { &["refs/heads/", "refs/tags/"] };
    let mut references = References::new();
    for prefix in prefixes {
        for reference in repository.references()?.prefixed(*prefix)? {
            // A ref that is half written or damaged must not hide the others.
            let Ok(reference) = reference else { continue };
            if let Some(name) = RefName::parse(&reference.name().as_bstr().to_string()) {
                references.insert(name, reference.detach());
            }
        }
    }
    Ok(references)
}

/// Returns the default branch of the repository that this was cloned from, if it exists here, or else HEAD's branch.
fn default_branch(repository: &gix::Repository, head: &gix::Head, references: &References) -> Option<String> {
    if let Some(branch) = default_branch_of_origin(repository)
        && references.contains_key(&RefName::Branch(branch.clone()))
    {
        return Some(branch);
    }
    name_after("refs/heads/", head.referent_name()?)
}

/// Returns the branch that `origin/HEAD` names.
///
/// Returns `None` for a bare repository or a linked worktree, where HEAD says which branch is meant.
fn default_branch_of_origin(repository: &gix::Repository) -> Option<String> {
    let is_main_checkout = repository.workdir().is_some() && repository.git_dir() == repository.common_dir();
    if !is_main_checkout {
        return None;
    }
    let origin_head = repository.find_reference("refs/remotes/origin/HEAD").ok()?;
    name_after("refs/remotes/origin/", origin_head.target().try_name()?)
}

fn name_after(prefix: &str, full_name: &gix::refs::FullNameRef) -> Option<String> {
    full_name.as_bstr().to_string().strip_prefix(prefix).map(str::to_owned)
}

/// Leaves out the refs that lead to no commit. A tag can name a tree or a file too.
fn resolve_to_commits(repository: &gix::Repository, references: References) -> BTreeMap<RefName, String> {
    let mut commits = BTreeMap::new();
    for (name, reference) in references {
        let mut reference = reference.attach(repository);
        if !name.is_tag()
            && let Some(id) = reference.try_id()
        {
            commits.insert(name, id.detach().to_string());
        } else if let Ok(commit) = reference.peel_to_commit() {
            commits.insert(name, commit.id.to_string());
        }
    }
    commits
}

/// Returns the commit of a detached HEAD, unless a rebase or a bisection is only passing through it.
fn detached_commit(repository: &gix::Repository, head: gix::Head) -> Option<String> {
    let markers = ["rebase-merge", "rebase-apply", "BISECT_LOG"];
    let is_mid_operation = markers.iter().any(|name| repository.git_dir().join(name).exists());
    if !head.is_detached() || is_mid_operation {
        return None;
    }
    Some(head.id()?.to_string())
}

pub(super) fn uses_reftable(repository: &gix::Repository) -> bool {
    repository.common_dir().join("reftable").is_dir()
}

/// Words the failure to open `path`. If it is a folder within a repository, the hint gives the flags for that.
fn not_a_repository(path: &Path, error: &gix::Error) -> SourceError {
    let absolute = path.canonicalize().unwrap_or_else(|_| path.into());
    let enclosing_root = absolute.ancestors().skip(1).find(|folder| folder.join(".git").exists());
    let hint = if let Some(root) = enclosing_root
        && let Ok(subfolder) = absolute.strip_prefix(root)
    {
        format!("it is inside one: use `--repo {} --path {}`", root.display(), subfolder.display())
    } else {
        "run `git init` there and commit, or check that belay's user may read it".to_owned()
    };
    SourceError::new(format!("cannot open it as a Git repository: {}", causes(error)), hint)
}
