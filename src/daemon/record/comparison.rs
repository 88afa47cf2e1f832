//! Decides which is the newer, a daemon's state or its record.
//!
//! The state is never overwritten by a record that may be older. If each has changes that the other lacks, a person
//! chooses.

use super::{Claim, Found, Link, RecordError};
use crate::base::snapshot::short;

/// What matters of the state and its daemon.
pub struct StateFacts<'a> {
    pub link: &'a Link,
    /// Whether nothing has ever happened in the state.
    pub is_empty: bool,
    /// Whether it has come from a backup, and no daemon has worked on it since.
    pub is_restored: bool,
    /// Whether the daemon has begun to work on it.
    pub is_in_use: bool,
    /// The claim that this daemon has made since it started.
    pub claim: Option<&'a Claim>,
    /// Names the age key that this daemon signs with.
    pub key: Option<&'a str>,
    /// The commit of the record that a person has said to trust, whatever its signature.
    pub trusted_commit: Option<&'a str>,
}

#[derive(Debug)]
pub enum Decision {
    /// The two hold the same.
    InStep,
    /// The state is to be written whole. The warning says what has happened to the record, if anything has.
    Overwrite {
        warning: Option<String>,
    },
    /// The state is to be replaced by what the record holds.
    Rebuild {
        warning: Option<String>,
    },
    Refuse(RecordError),
}

impl Found {
    /// Returns the number of the claim that would follow the record's.
    pub fn next_claim(&self) -> u64 {
        self.header.claim.number.saturating_add(1)
    }
}

/// `found` is `None` if the repository has no such branch.
pub fn decide(state: &StateFacts, found: Option<&Found>) -> Decision {
    let link = state.link;
    let Some(found) = found else {
        let was_deleted = link.claim > 0;
        let warning = was_deleted.then(|| "the record's branch was missing, so belay writes it again".to_owned());
        return Decision::Overwrite { warning };
    };
    let header = &found.header;
    let is_same_state = header.state == link.state;

    if let Some(own) = state.claim
        && header.claim != *own
        && (header.claim.number >= own.number || !is_same_state)
    {
        return Decision::Refuse(RecordError::Fenced { host: header.claim.host.clone(), at: header.claim.at });
    }
    if !is_same_state {
        // A backup may be from before its state had a record, or a name.
        if state.is_empty || state.is_restored && link.claim == 0 {
            return rebuild(state, found);
        }
        // Such a record has been claimed, and holds nothing.
        if header.revision == 0 && header.last_release == 0 {
            return Decision::Overwrite { warning: None };
        }
        return Decision::Refuse(RecordError::OtherState);
    }

    let is_own_folder = header.claim.holder == link.holder;
    if header.claim.number < link.claim || is_own_folder && header.revision < link.written {
        let warning = "the record's branch has been set back, so belay writes it again".to_owned();
        return Decision::Overwrite { warning: Some(warning) };
    }
    if !is_own_folder || header.revision > link.revision {
        // A copy of this folder lacks only what came later. Its own last changes reached the record soon after.
        let is_earlier_copy = state.is_restored || is_own_folder && link.changed_at <= header.changed_at;
        // The other daemon may have been rebuilt from a record that had been set back.
        if link.has_unrecorded_changes() && !is_earlier_copy || header.revision < link.written {
            return Decision::Refuse(RecordError::Diverged);
        }
        return rebuild(state, found);
    }

    let is_as_left = found.is_verified && found.edit.is_none() && header.key.as_deref() == state.key;
    if is_as_left && !link.has_unrecorded_changes() {
        return Decision::InStep;
    }
    Decision::Overwrite { warning: edit_warning(found) }
}

fn rebuild(state: &StateFacts, found: &Found) -> Decision {
    if state.is_in_use {
        return Decision::Refuse(RecordError::StateIsBehind);
    }
    let commit = short(&found.commit.id);
    if found.is_verified || state.trusted_commit.is_some_and(|trusted| short(trusted) == commit) {
        return Decision::Rebuild { warning: edit_warning(found) };
    }
    Decision::Refuse(RecordError::unverified(commit, state.key.is_some()))
}

fn edit_warning(found: &Found) -> Option<String> {
    let edit = found.edit.as_ref()?;
    Some(format!("the record was edited by hand, in {edit}; that has no effect, and belay takes it back"))
}
