//! Which refs are watched, and which branch is the first: the one that gates and manual runs come from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::snapshot::{NameFilter, RefName};
use crate::daemon::record::branch::DEFAULT_BRANCH;

/// What was decided when the repository was first seen. It is kept across restarts, so that
/// deleting a branch or checking out another never changes what is deployed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PinnedRefs {
    /// Without `--branch`, the branch that was first found to be the repository's default.
    pub default_branch: Option<String>,
    /// The first `--branch`, and the branch that it came to mean. A glob may match others later.
    #[serde(default)]
    pub first_match: Option<(String, String)>,
    /// Whether a detached HEAD counts as the first branch.
    pub follows_detached: Option<bool>,
    /// Whether the path has held a repository. If so, it is never again read as plain files.
    pub is_repository: bool,
}

/// Which refs may run anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WatchedRefs {
    /// Empty for the repository's default branch.
    pub branches: NameFilter,
    pub tags: NameFilter,
    /// The record's branch, if it is not the default one. No glob matches it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record_branch: Option<String>,
    /// Whether that branch is known to be in this repository. If not, a branch of the same name may still be the first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_repository_with_record: bool,
}

/// The watched refs among a repository's refs.
pub(super) struct Selection<T> {
    pub first_branch: String,
    pub refs: BTreeMap<RefName, T>,
}

impl WatchedRefs {
    /// Tells whether a ref is watched.
    pub fn includes(&self, name: &RefName, first_branch: &str) -> bool {
        match name {
            RefName::Branch(name) if self.may_be_record(name, first_branch) => false,
            RefName::Branch(name) => name == first_branch || self.branches.matches(name),
            RefName::Tag(name) => self.tags.matches(name),
        }
    }

    /// Tells whether a branch is taken for the record's. The record's address may be another name of this very
    /// repository, so a branch of the same name counts too, unless it is watched on purpose.
    pub fn may_be_record(&self, branch: &str, first_branch: &str) -> bool {
        let has_its_name = self.record_branch.as_deref() == Some(branch);
        self.is_record(branch) || (has_its_name && branch != first_branch && !self.names_branch(branch))
    }

    /// Tells whether a branch is known to hold a record.
    pub(super) fn is_record(&self, branch: &str) -> bool {
        let is_configured = self.shares_repository_with_record && self.record_branch.as_deref() == Some(branch);
        is_configured || branch == DEFAULT_BRANCH
    }

    /// Tells whether a branch is watched by its own name, and not through a glob.
    pub(super) fn names_branch(&self, branch: &str) -> bool {
        self.branches.matches(branch) && self.branches.patterns().any(|pattern| pattern == branch)
    }

    /// Names the first branch, and drops the refs that are not watched. `default` is the repository's default branch.
    pub(super) fn select<T>(
        &self,
        settled: &PinnedRefs,
        default: Option<&str>,
        mut refs: BTreeMap<RefName, T>,
    ) -> Selection<T> {
        let mut branches = Vec::new();
        for name in refs.keys() {
            if let RefName::Branch(branch) = name
                && !self.is_record(branch)
            {
                branches.push(branch.as_str());
            }
        }
        // Some hosts make the first branch that is pushed the default one, and that may be the record's.
        let default = default.filter(|branch| !self.is_record(branch));
        let first_branch = match self.settled_first_branch(settled, &branches) {
            Some(branch) => branch.to_owned(),
            None => self.choose_first_branch(default, &branches),
        };
        refs.retain(|name, _| self.includes(name, &first_branch));
        Selection { first_branch, refs }
    }

    /// Records which branch came first in a listing, so that later listings keep to it.
    pub(super) fn settle<T>(&self, settled: &mut PinnedRefs, first_branch: &str, refs: &BTreeMap<RefName, T>) {
        let has_any_branch = refs.keys().any(|name| !name.is_tag());
        if self.branches.is_empty() && has_any_branch {
            settled.default_branch = Some(first_branch.to_owned());
        }
        if let Some(pattern) = self.first_pattern()
            && refs.contains_key(&RefName::Branch(first_branch.to_owned()))
        {
            settled.first_match = Some((pattern.to_owned(), first_branch.to_owned()));
        }
    }

    /// Returns the first branch of earlier listings, if that choice still applies.
    fn settled_first_branch<'a>(&self, settled: &'a PinnedRefs, existing: &[&str]) -> Option<&'a str> {
        if self.branches.is_empty() {
            return settled.default_branch.as_deref().filter(|branch| !self.is_record(branch));
        }
        // Gates come from the first branch, so a new branch that sorts earlier must not take its place.
        let (pattern, branch) = settled.first_match.as_ref()?;
        let still_applies = self.first_pattern() == Some(pattern.as_str())
            && self.branches.matches(branch)
            && existing.contains(&branch.as_str());
        still_applies.then_some(branch.as_str())
    }

    /// Picks a first branch afresh, given the repository's default branch and the branches that exist.
    ///
    /// If the first `--branch` is a glob, the default branch is preferred among its matches. If nothing matches, the
    /// pattern itself is returned, and belay reports that this branch has no commits yet.
    pub(super) fn choose_first_branch(&self, default: Option<&str>, existing: &[&str]) -> String {
        let Some(pattern) = self.first_pattern() else { return guess_default_branch(default, existing).to_owned() };
        let first_filter = NameFilter::try_from(vec![pattern.to_owned()]).unwrap_or_default();
        let mut candidates = default.into_iter().chain(existing.iter().copied()).chain(["main"]);
        let matching = candidates.find(|name| first_filter.matches(name) && self.branches.matches(name));
        matching.unwrap_or(pattern).to_owned()
    }

    /// Returns the first `--branch` that is not an exclusion.
    fn first_pattern(&self) -> Option<&str> {
        self.branches.patterns().find(|pattern| !pattern.starts_with('!'))
    }
}

/// Picks the first branch when there is no `--branch`: `default`, `main`, `master`, or else the only branch.
///
/// It prefers a branch that exists, as a bare repository's HEAD often names a branch that nobody has pushed.
fn guess_default_branch<'a>(default: Option<&'a str>, existing: &[&'a str]) -> &'a str {
    for candidate in default.into_iter().chain(["main", "master"]) {
        if existing.contains(&candidate) {
            return candidate;
        }
    }
    match existing {
        [only] => only,
        _ => default.unwrap_or("main"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the first branch, and then the watched ones.
    fn select(watched: &WatchedRefs, default: &str, existing: &[&str]) -> String {
        let refs = existing.iter().map(|name| (RefName::Branch((*name).to_owned()), ())).collect();
        let selection = watched.select(&PinnedRefs::default(), Some(default), refs);
        let names: Vec<String> = selection.refs.keys().map(|name| name.to_string().replace("branch ", "")).collect();
        format!("{}: {}", selection.first_branch, names.join(" "))
    }

    #[test]
    fn the_records_branch_is_never_watched() {
        let mut watched = WatchedRefs::default();
        assert_eq!(select(&watched, "belay/record", &["belay/record"]), "main: ");
        assert_eq!(select(&watched, "belay/record", &["belay/record", "trunk"]), "trunk: trunk");

        watched.branches.push("**").unwrap();
        watched.record_branch = Some("log".to_owned());
        let existing = ["belay/record", "log", "trunk"];
        assert_eq!(select(&watched, "trunk", &existing), "trunk: trunk");
        assert_eq!(select(&watched, "log", &existing), "log: log trunk");
        watched.shares_repository_with_record = true;
        assert_eq!(select(&watched, "log", &existing), "trunk: trunk");
    }
}
