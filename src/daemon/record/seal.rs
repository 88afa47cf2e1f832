//! Tells belay's own commits from any others on the record's branch.
//!
//! Each of belay's messages ends with the ids of its commit's tree and parent, so a commit that was amended or copied is
//! noticed. With an age key it also signs those ids. Whoever may push to the branch could otherwise have a rebuilt daemon run their scripts.

use std::collections::BTreeSet;

use super::branch::{Branch, BranchCommit};
use super::format::{FORMAT, Header};
use super::{RecordError, layout};
use crate::base::snapshot::short;
use crate::base::text::printable;
use crate::system::secrets::LastingKey;

const TREE_TRAILER: &str = "Belay-Tree: ";
const PARENT_TRAILER: &str = "Belay-Parent: ";
const NO_PARENT: &str = "none";
const SIGNATURE_TRAILER: &str = "Belay-Signature: ";
/// How many commits by others in a row are passed over in the search for belay's last one.
const MOST_EDITS: usize = 40;

/// belay's last commit on the branch.
#[derive(Clone, Debug)]
pub struct Found {
    pub(super) header: Header,
    pub(super) commit: BranchCommit,
    /// Whether it has the signature of this daemon's key, or neither of them has a key.
    pub(super) is_verified: bool,
    /// Describes the newest commit after it, if someone has added any.
    pub(super) edit: Option<String>,
}

/// Returns a commit's whole message.
pub fn sealed_message(text: &str, tree: &str, parent: Option<&str>, key: Option<&LastingKey>) -> String {
    let parent = parent.unwrap_or(NO_PARENT);
    let mut message = format!("{text}\n\n{TREE_TRAILER}{tree}\n{PARENT_TRAILER}{parent}\n");
    if let Some(key) = key {
        message.push_str(&format!("{SIGNATURE_TRAILER}{}\n", key.sign(&signed_text(tree, parent))));
    }
    message
}

fn signed_text(tree: &str, parent: &str) -> Vec<u8> {
    format!("tree {tree} parent {parent}").into_bytes()
}

/// Looks back from the branch's tip for the last commit that belay has written.
///
/// Both sides of a merge are searched. After a `git pull` in an old clone, the first parent leads to an old commit.
pub fn find_last(branch: &mut dyn Branch, tip: &str, key: Option<&LastingKey>) -> Result<Found, RecordError> {
    if sealed_parent(&branch.commit(tip)?).is_none() {
        branch.fetch_history()?;
    }
    let mut own_commits = Vec::new();
    let mut edit = None;
    let mut generation = BTreeSet::from([tip.to_owned()]);
    for _ in 0..MOST_EDITS {
        for id in std::mem::take(&mut generation) {
            let commit = branch.commit(&id)?;
            if let Some(parent) = sealed_parent(&commit) {
                let is_verified = is_verified(&commit, parent, key);
                let header = read_header(branch, &commit.tree)?;
                own_commits.push(Found { header, commit, is_verified, edit: edit.clone() });
                continue;
            }
            edit.get_or_insert_with(|| format!("commit {} by {}", short(&commit.id), printable(&commit.author)));
            generation.extend(branch.fetched_parents(&id)?);
        }
    }
    let newest = own_commits.into_iter().max_by_key(|found| (found.header.claim.number, found.header.revision));
    newest.ok_or(RecordError::NotARecord)
}

/// Returns the parent that a commit's message names, if the message names the commit's own tree and parent.
fn sealed_parent(commit: &BranchCommit) -> Option<&str> {
    let tree = trailer(commit, TREE_TRAILER)?;
    let parent = trailer(commit, PARENT_TRAILER)?;
    // A commit from which the history before it has been cut off has no parent to compare.
    let is_sealed = tree == commit.tree && commit.parent.as_deref().is_none_or(|actual| actual == parent);
    is_sealed.then_some(parent)
}

fn is_verified(commit: &BranchCommit, parent: &str, key: Option<&LastingKey>) -> bool {
    match (key, trailer(commit, SIGNATURE_TRAILER)) {
        (Some(key), Some(signature)) => key.has_signed(&signed_text(&commit.tree, parent), signature),
        (None, None) => true,
        (Some(_), None) | (None, Some(_)) => false,
    }
}

/// Only the last paragraph counts, as the rest of a message quotes outside text.
fn trailer<'a>(commit: &'a BranchCommit, name: &str) -> Option<&'a str> {
    let (_, trailers) = commit.message.trim_end().rsplit_once("\n\n")?;
    trailers.lines().find_map(|line| line.strip_prefix(name))
}

fn read_header(branch: &dyn Branch, tree: &str) -> Result<Header, RecordError> {
    let bytes = branch.read(tree, &[layout::HEADER])?.concat();
    let damaged = |error| RecordError::damaged(layout::HEADER, error);
    // Nothing but this key is sure to be in a later format.
    let fields: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    match fields["format"].as_u64() {
        Some(format) if format > FORMAT => Err(RecordError::Newer(format)),
        _ => serde_json::from_value(fields).map_err(damaged),
    }
}
