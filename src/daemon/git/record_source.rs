//! How the record's branch relates to the source: which login it inherits, and that it is never the watched branch.

use std::path::Path;

use super::{
    Credentials, RemoteBranch, SourceConfig, SourceError, git_sync, has_same_host, is_same_repository, is_url,
    remote_of,
};
use crate::base::snapshot::RefName;
use crate::daemon::record::branch::{BranchConfig, DEFAULT_BRANCH};

/// Tells whether Git allows a branch to have this name.
pub fn is_branch_name(name: &str) -> bool {
    let is_valid = gix::refs::FullName::try_from(format!("refs/heads/{name}")).is_ok();
    is_valid && !name.starts_with('-') && name != "HEAD"
}

/// Fills in the credentials that the record was not given, from the source's.
pub fn inherit_credentials(record: &mut BranchConfig, source: &SourceConfig) {
    let own = &mut record.credentials;
    let theirs = &source.credentials;
    own.ssh_key = own.ssh_key.take().or(theirs.ssh_key.clone());
    own.known_hosts.clone_from(&theirs.known_hosts);
    own.allow_http = theirs.allow_http;

    let has_own_login = own.has_token() || login_in(&record.location).is_some();
    if has_own_login || !may_share_token(&source.location, &record.location) {
        return;
    }
    let in_address = login_in(&source.location).unwrap_or_default();
    own.token = theirs.token.clone().or(in_address.token);
    own.token_file.clone_from(&theirs.token_file);
    own.user = own.user.take().or(theirs.user.clone()).or(in_address.user);
}

/// Returns the login that an http address has in it.
fn login_in(location: &str) -> Option<Credentials> {
    let url = gix::url::parse(location).ok().filter(is_http)?;
    let user = url.user()?.to_owned();
    // `https://TOKEN@host` is a user with an empty password.
    let token = url.password().unwrap_or_default().to_owned();
    Some(Credentials { user: Some(user), token: Some(token), ..Credentials::default() })
}

fn is_http(url: &gix::Url) -> bool {
    matches!(url.scheme, gix::url::Scheme::Http | gix::url::Scheme::Https)
}

/// The source's token goes only to the source's host. If the source has none, the token can only be for the record.
fn may_share_token(source: &str, record: &str) -> bool {
    let Some(origin) = remote_of(source).filter(|origin| is_url(origin)) else { return true };
    let Ok(origin_url) = gix::url::parse(origin.as_str()) else { return false };
    if is_http(&origin_url) {
        return has_same_host(&origin, record);
    }
    let Some(host) = origin_url.host() else { return true };
    gix::url::parse(record).is_ok_and(|url| url.host().is_some_and(|other| other.eq_ignore_ascii_case(host)))
}

/// Keeps the source from watching the record's branch, and refuses flags that ask it to.
pub fn keep_apart(source: &mut SourceConfig, record: Option<&BranchConfig>) -> Result<(), SourceError> {
    if source.refs.names_branch(DEFAULT_BRANCH) {
        return Err(SourceError::new(
            format!("`{DEFAULT_BRANCH}` is the branch of belay's record, and cannot be watched"),
            "give `--branch` a branch that has your pipelines",
        ));
    }
    let Some(record) = record else { return Ok(()) };
    if git_sync::is_link_to_commit(Path::new(&record.location)) {
        return Err(SourceError::new(
            "the record cannot be kept in git-sync's copy, from which nothing is pushed",
            "give `--record` the repository's URL",
        ));
    }
    if record.branch == DEFAULT_BRANCH {
        return Ok(());
    }
    let is_shared = is_same_repository(&source.location, &record.location);
    if is_shared && is_watched_on_purpose(source, record) {
        return Err(SourceError::new(
            format!("`{}` is the watched branch, so it cannot hold the record too", record.branch),
            "leave out `--record-branch`, or give it a branch of its own",
        ));
    }
    source.refs.record_branch = Some(record.branch.clone());
    source.refs.shares_repository_with_record = is_shared;
    Ok(())
}

/// Tells whether the record's branch is one that `--branch` names, or would be the first branch.
fn is_watched_on_purpose(source: &SourceConfig, record: &BranchConfig) -> bool {
    let refs = &source.refs;
    if refs.names_branch(&record.branch) {
        return true;
    }
    let could_be_first = refs.branches.is_empty() || refs.includes(&RefName::Branch(record.branch.clone()), "");
    could_be_first && (matches!(record.branch.as_str(), "main" | "master") || RemoteBranch::is_default_branch(record))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inherited_token(source: &str, record: &str) -> Option<String> {
        let credentials = Credentials { token: Some("s3cret".to_owned()), ..Credentials::default() };
        let source = SourceConfig { location: source.to_owned(), credentials, ..SourceConfig::default() };
        let mut record =
            BranchConfig { location: record.to_owned(), branch: "x".to_owned(), credentials: Credentials::default() };
        inherit_credentials(&mut record, &source);
        record.credentials.token
    }

    #[test]
    fn the_sources_token_goes_only_to_the_sources_host() {
        for source in ["https://git.invalid/a", "git@git.invalid:a.git"] {
            assert!(inherited_token(source, "https://git.invalid/b").is_some(), "{source}");
            assert!(inherited_token(source, "https://other.invalid/a").is_none(), "{source}");
            assert!(inherited_token(source, "https://ci:own@git.invalid/b").is_none(), "{source}");
        }
        assert!(inherited_token("https://git.invalid/a", "https://git.invalid:8443/a").is_none());
        assert!(inherited_token("/not/there/yet", "https://other.invalid/a").is_some());
    }
}
