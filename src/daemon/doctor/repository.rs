//! Checks that the watched repository can be read, and that its first branch has no errors.

use std::path::Path;

use super::Check;
use crate::base::snapshot::{Objects, RefName, short};
use crate::base::text::count;
use crate::daemon::config::Config;
use crate::daemon::git::{self, Listing, Source, SourceError};
use crate::model::plan::Revision;

/// The repository's first branch, read as the daemon would read it.
pub(super) struct FirstBranch {
    pub name: RefName,
    pub tip: Revision,
    listing: Listing,
}

impl FirstBranch {
    /// Fetches the repository, if it is remote, into a folder under `mirrors`.
    pub fn read(config: &Config, mirrors: &Path) -> Result<Self, SourceError> {
        let listing = Source::new(config.source.clone(), mirrors).list()?;
        let name = RefName::Branch(listing.first_branch.clone());
        let Some(id) = listing.refs.get(&name) else {
            return Err(SourceError::new(format!("it has no {name}"), "push one, or check `--branch`"));
        };
        if let Some(signers) = &config.allowed_signers {
            git::verify(signers, listing.reader.signature(id), config.clock.now())?;
        }
        let (commit, tree) = listing.reader.commit(id)?;
        let tip = Revision::read(commit, tree, Some(&name), &*listing.reader)
            .map_err(|error| SourceError::new(error.to_string(), "`git fsck` finds damage"))?;
        Ok(Self { name, tip, listing })
    }

    pub fn objects(&self) -> &dyn Objects {
        &*self.listing.reader
    }

    /// Says where the branch is, and fails if its files have errors. `location` names the repository.
    pub fn check(&self, location: impl Into<String>) -> Check {
        let pipelines = count(self.tip.plans.len(), "pipeline");
        let summary = format!("{} is at {}, with {pipelines}", self.name, short(&self.tip.commit.id));
        let errors: Vec<_> = self.tip.diagnostics.iter().filter(|problem| problem.is_error()).collect();
        let Some(first) = errors.first() else { return Check::ok("repository", location, summary) };
        let detail =
            format!("{summary} and {}; `belay validate` shows them, from {first}", count(errors.len(), "error"));
        Check::failed("repository", location, detail)
    }
}
