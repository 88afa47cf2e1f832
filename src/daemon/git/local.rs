//! A checkout, bare repository or linked worktree on this machine. Only commits count.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::mirror::Mirror;
use super::reader::{self, GitReader, Shared};
use super::{Listing, SourceConfig, SourceError, causes};
use crate::base::snapshot::RefName;

#[derive(Default)]
pub(super) struct Local {
    repository: Option<gix::ThreadSafeRepository>,
    shared: Arc<Shared>,
}

impl Local {
    /// Makes the next listing open the repository again, in case it has been replaced.
    pub fn close(&mut self) {
        self.repository = None;
    }

    /// Lists the folders in which a commit shows, and whether to watch below each.
    pub fn folders_to_watch(&self) -> Vec<(PathBuf, bool)> {
        let Some(repository) = self.repository.as_ref().map(gix::ThreadSafeRepository::to_thread_local) else {
            return Vec::new();
        };
        let (own, common) = (repository.git_dir(), repository.common_dir());
        vec![(own.into(), false), (common.into(), false), (common.join("refs"), true), (common.join("reftable"), false)]
    }

    pub fn list(&mut self, path: &Path, config: &SourceConfig, mirror: &mut Mirror) -> Result<Listing, SourceError> {
        let repository = match self.repository.take().filter(|repository| repository.git_dir().exists()) {
            Some(repository) => repository,
            None => reader::open(path).map_err(|error| not_a_repository(path, &error))?.into_sync(),
        };
        let repository = self.repository.insert(repository).to_thread_local();
        if uses_reftable(&repository) {
            // gix cannot read these refs, but Git can serve them.
            let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
            mirror.list(&absolute.to_string_lossy(), config)
        } else {
            self.read_refs(repository, config).map_err(|error| {
                self.close();
                SourceError::new(
                    format!("cannot read the refs: {}", causes(&*error)),
                    "check the repository with `git fsck`",
                )
            })
        }
    }

    fn read_refs(
        &mut self,
        repository: gix::Repository,
        config: &SourceConfig,
    ) -> Result<Listing, Box<dyn std::error::Error>> {
        let head = repository.head()?;
        let branch_of =
            |name: &gix::refs::FullNameRef, prefix| name.as_bstr().to_string().strip_prefix(prefix).map(str::to_owned);
        let on_branch = head.referent_name().and_then(|name| branch_of(name, "refs/heads/"));
        let mut all = BTreeMap::new();
        let prefixes = if config.refs.tags.is_empty() { &["refs/heads/"][..] } else { &["refs/heads/", "refs/tags/"] };
        for prefix in prefixes {
            // A ref that is half written or damaged must not hide the others.
            for reference in repository.references()?.prefixed(*prefix)?.flatten() {
                all.extend(
                    RefName::parse(&reference.name().as_bstr().to_string()).map(|name| (name, reference.detach())),
                );
            }
        }
        let is_main_checkout = repository.workdir().is_some() && repository.git_dir() == repository.common_dir();
        let cloned_from =
            is_main_checkout.then(|| repository.find_reference("refs/remotes/origin/HEAD").ok()).flatten();
        let cloned_from = cloned_from.and_then(|origin| branch_of(origin.target().try_name()?, "refs/remotes/origin/"));
        let default = cloned_from.filter(|name| all.contains_key(&RefName::Branch(name.clone()))).or(on_branch);

        let (first_branch, watched) = config.refs.select(&config.settled, default.as_deref(), all);
        let mut refs = BTreeMap::new();
        for (name, reference) in watched {
            let mut reference = gix::prelude::ReferenceExt::attach(reference, &repository);
            let id = match reference.try_id().filter(|_| !name.is_tag()) {
                Some(id) => Some(id.detach()),
                // Tags can name trees and files too.
                None => reference.peel_to_commit().ok().map(|commit| commit.id),
            };
            refs.extend(id.map(|id| (name, id.to_string())));
        }
        let mid_operation =
            ["rebase-merge", "rebase-apply", "BISECT_LOG"].iter().any(|name| repository.git_dir().join(name).exists());
        let detached = head.id().filter(|_| head.is_detached() && !mid_operation).map(|id| id.to_string());
        let first = RefName::Branch(first_branch.clone());
        let mut settled = config.settled.clone();
        if detached.is_some() || !refs.is_empty() {
            settled.follows_detached.get_or_insert(detached.is_some());
        }
        refs.extend(detached.filter(|_| settled.follows_detached == Some(true)).map(|id| (first, id)));
        drop(head);
        Ok(Listing {
            first_branch,
            settled,
            refs,
            reader: Box::new(GitReader::new(repository, &config.subfolder, self.shared.clone())),
        })
    }
}

pub(super) fn uses_reftable(repository: &gix::Repository) -> bool {
    repository.common_dir().join("reftable").is_dir()
}

fn not_a_repository(path: &Path, error: &gix::Error) -> SourceError {
    let absolute = path.canonicalize().unwrap_or_else(|_| path.into());
    let root = absolute.ancestors().skip(1).find(|folder| folder.join(".git").exists());
    let hint = match root.and_then(|root| Some((root, absolute.strip_prefix(root).ok()?))) {
        Some((root, inside)) => {
            format!("it is inside one: use `--repo {} --path {}`", root.display(), inside.display())
        }
        None => "run `git init` there and commit, or check that belay's user may read it".to_owned(),
    };
    SourceError::new(format!("cannot open it as a Git repository: {}", causes(error)), hint)
}
