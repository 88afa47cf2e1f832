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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::Time;
    use crate::daemon::record::branch::BranchCommit;
    use crate::daemon::record::format::Header;

    /// A state at revision 10 under its second claim, and a record that has all of it.
    struct Case {
        link: Link,
        found: Found,
        is_empty: bool,
        is_restored: bool,
        is_in_use: bool,
        claim: Option<Claim>,
    }

    fn decision_after(change: impl FnOnce(&mut Case)) -> String {
        let claim = Claim { number: 2, holder: "own".into(), host: "a".into(), at: Time(0) };
        let header = Header {
            format: 1,
            state: "shop".into(),
            claim,
            revision: 10,
            changed_at: Time(10),
            next_run: 5,
            last_release: 4,
            project: None,
            key: None,
            objects_after_sweep: 0,
        };
        let commit = BranchCommit {
            id: "c0ffee1".into(),
            parent: None,
            tree: "t".into(),
            author: "belay".into(),
            message: String::new(),
        };
        let link = Link {
            state: "shop".into(),
            holder: "own".into(),
            revision: 10,
            changed_at: Time(10),
            recorded: 10,
            written: 10,
            claim: 2,
            ..Link::default()
        };
        let found = Found { header, commit, is_verified: true, edit: None };
        let mut case = Case { link, found, is_empty: false, is_restored: false, is_in_use: false, claim: None };
        change(&mut case);

        let Case { link, found, is_empty, is_restored, is_in_use, claim } = case;
        let facts = StateFacts {
            link: &link,
            is_empty,
            is_restored,
            is_in_use,
            claim: claim.as_ref(),
            key: None,
            trusted_commit: None,
        };
        let decision = format!("{:?}", decide(&facts, Some(&found)));
        decision.split(" {").next().unwrap().trim_start_matches("Refuse(").trim_end_matches(')').to_owned()
    }

    impl Case {
        fn change_state(&mut self, at: i64) {
            self.link.count_change(Time(at));
        }

        fn write_record(&mut self, revision: u64, at: i64) {
            self.found.header.revision = revision;
            self.found.header.changed_at = Time(at);
        }

        fn claim_elsewhere(&mut self) {
            self.found.header.claim = Claim { number: 3, holder: "other".into(), host: "b".into(), at: Time(11) };
        }

        fn run_daemon(&mut self) {
            self.is_in_use = true;
            self.claim = Some(self.found.header.claim.clone());
        }
    }

    #[test]
    fn a_state_that_is_as_new_as_its_record_stays() {
        assert_eq!(decision_after(|_| {}), "InStep");
        assert_eq!(decision_after(|case| case.change_state(11)), "Overwrite");
        assert_eq!(decision_after(|case| case.write_record(4, 4)), "Overwrite");
        assert_eq!(decision_after(|case| case.found.edit = Some("an edit".into())), "Overwrite");
        assert_eq!(decision_after(|case| case.found.is_verified = false), "Overwrite");

        let pushed_before_a_crash = |case: &mut Case| {
            case.change_state(11);
            case.write_record(11, 11);
            case.found.header.claim.number = 3;
        };
        assert_eq!(decision_after(pushed_before_a_crash), "Overwrite");
        let set_back_to_a_predecessor = |case: &mut Case| {
            case.claim_elsewhere();
            case.found.header.claim.number = 1;
        };
        assert_eq!(decision_after(set_back_to_a_predecessor), "Overwrite");
    }

    #[test]
    fn a_state_is_replaced_only_by_a_record_that_has_all_of_it() {
        assert_eq!(decision_after(Case::claim_elsewhere), "Rebuild");
        assert_eq!(decision_after(|case| case.write_record(50, 50)), "Rebuild");

        let both_went_on = |case: &mut Case| {
            case.change_state(11);
            case.claim_elsewhere();
        };
        assert_eq!(decision_after(both_went_on), "Diverged");
        let old_disk_was_used_without_record = |case: &mut Case| {
            case.write_record(50, 50);
            case.change_state(60);
        };
        assert_eq!(decision_after(old_disk_was_used_without_record), "Diverged");
        let other_began_from_older_record = |case: &mut Case| {
            case.claim_elsewhere();
            case.write_record(4, 4);
        };
        assert_eq!(decision_after(other_began_from_older_record), "Diverged");
        let backup_was_made_before_a_push = |case: &mut Case| {
            both_went_on(case);
            case.write_record(50, 50);
            case.is_restored = true;
        };
        assert_eq!(decision_after(backup_was_made_before_a_push), "Rebuild");
    }

    #[test]
    fn another_states_record_is_taken_only_by_an_empty_state_or_a_backup_that_had_none() {
        let of_other_state = |change: fn(&mut Case)| {
            decision_after(|case| {
                case.link = Link { state: "new".into(), ..Link::default() };
                change(case);
            })
        };
        assert_eq!(of_other_state(|_| {}), "OtherState");
        assert_eq!(of_other_state(|case| case.is_empty = true), "Rebuild");
        assert_eq!(of_other_state(|case| case.is_restored = true), "Rebuild");
    }

    #[test]
    fn a_daemon_at_work_is_fenced_by_any_newer_claim_and_never_rebuilt() {
        let taken_over = |case: &mut Case| {
            case.run_daemon();
            case.claim_elsewhere();
        };
        assert_eq!(decision_after(taken_over), "Fenced");
        let taken_by_a_copy_of_its_disk = |case: &mut Case| {
            case.run_daemon();
            case.found.header.claim.number = 3;
        };
        assert_eq!(decision_after(taken_by_a_copy_of_its_disk), "Fenced");
        let began_without_its_record = |case: &mut Case| {
            case.is_in_use = true;
            case.claim_elsewhere();
        };
        assert_eq!(decision_after(began_without_its_record), "StateIsBehind");
    }
}
