//! Decides which is the newer, a daemon's state or its record.
//!
//! The state is never overwritten by a record that may be older. If each has changes that the other lacks, a person
//! chooses.

use super::format::Header;
use super::{Claim, Found, Link, RecordError};
use crate::base::snapshot::short;
use crate::engine::RunId;

/// What matters of the state and its daemon.
pub struct StateFacts<'a> {
    pub link: &'a Link,
    /// Whether nothing has ever happened in the state.
    pub is_empty: bool,
    pub next_run: RunId,
    /// Whether the daemon has begun to work on it.
    pub is_in_use: bool,
    /// The claim that this daemon has made since it started.
    pub claim: Option<&'a Claim>,
    /// Names each of this daemon's age keys. It signs with the first.
    pub keys: &'a [String],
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
        // A daemon has claimed such a record, and has done nothing since.
        let holds_nothing = header.revision == 0 && header.last_release == 0;
        return match (state.is_empty, holds_nothing) {
            (true, _) => rebuild(state, found),
            (false, true) => Decision::Overwrite { warning: None },
            (false, false) => Decision::Refuse(RecordError::OtherState),
        };
    }

    let is_own_folder = header.claim.holder == link.holder;
    if header.claim.number < link.claim || is_own_folder && header.revision < link.written {
        // Another daemon may have been rebuilt from what was left, and have gone on from there.
        if !is_own_folder && state.claim.is_none() && header.changed_at > link.changed_at {
            return Decision::Refuse(RecordError::Diverged);
        }
        let warning = "the record's branch has been set back, so belay writes it again".to_owned();
        return overwrite(state, found, Some(warning));
    }
    // Another folder has held the record since, or this one is an old copy of itself, such as a backup.
    if !is_own_folder || is_ahead_of(header, link) {
        return if has_all_of(state, header) { rebuild(state, found) } else { Decision::Refuse(RecordError::Diverged) };
    }

    let is_as_left = found.is_verified && found.edit.is_none() && header.key.as_ref() == state.keys.first();
    if is_as_left && !link.has_unrecorded_changes() {
        return Decision::InStep;
    }
    overwrite(state, found, edit_warning(found))
}

/// Tells whether a record that this folder has claimed holds a change that the state lacks.
fn is_ahead_of(header: &Header, link: &Link) -> bool {
    // Another folder counts on from `written`, so its changes may have numbers that this state has used too. This folder
    // has the claim all the same if its rebuild was cut off. Only the time of the last change tells the two apart.
    let has_change_of_another =
        !link.has_unrecorded_changes() && header.revision > link.written && header.changed_at != link.changed_at;
    header.revision > link.revision || has_change_of_another
}

/// Tells whether a record that has gone on from a state is sure to have every change of that state.
fn has_all_of(state: &StateFacts, header: &Header) -> bool {
    let link = state.link;
    let from_this_folder = header.revision_from(&link.holder);
    if link.has_unrecorded_changes() {
        // A backup may be made just before a push. An old copy that was used since has counted changes of its own,
        // and only their time shows that.
        return from_this_folder.is_some_and(|revision| revision >= link.revision)
            && link.changed_at <= header.changed_at;
    }
    // Release 0.1 counted no changes, so its runs have to do.
    if link.revision == 0 && link.claim == 0 {
        return header.next_run >= state.next_run;
    }
    // The next holder may have been rebuilt from a record that had been set back.
    from_this_folder.unwrap_or(header.revision) >= link.written
}

/// A mistyped `--age-key` must not replace a record that only the real key opens.
fn overwrite(state: &StateFacts, found: &Found, warning: Option<String>) -> Decision {
    let has_other_key = found.header.key.as_ref().is_some_and(|key| !state.keys.contains(key));
    // After a rebuild that a person has vouched for, the lost key is still named, and this daemon's has signed.
    if has_other_key && !is_trusted(state, found) {
        return Decision::Refuse(RecordError::OtherKey { commit: found.commit.id.clone() });
    }
    Decision::Overwrite { warning }
}

fn rebuild(state: &StateFacts, found: &Found) -> Decision {
    if state.is_in_use {
        return Decision::Refuse(RecordError::StateIsBehind);
    }
    if !is_trusted(state, found) {
        return Decision::Refuse(RecordError::unverified(&found.commit.id, !state.keys.is_empty()));
    }
    Decision::Rebuild { warning: edit_warning(found) }
}

fn is_trusted(state: &StateFacts, found: &Found) -> bool {
    found.is_verified || state.trusted_commit.is_some_and(|trusted| names_commit(trusted, &found.commit.id))
}

/// Every digit that was given counts, since anyone can make a commit whose first few are the same.
fn names_commit(given: &str, id: &str) -> bool {
    id.starts_with(given) && given.len() >= short(id).len()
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

    /// A state at revision 10 under its second claim, and a record that has all of it.
    struct Case {
        link: Link,
        found: Found,
        is_empty: bool,
        is_in_use: bool,
        claim: Option<Claim>,
    }

    fn decision_after(change: impl FnOnce(&mut Case)) -> String {
        let claim = Claim { number: 2, holder: "own".into(), host: "a".into(), at: Time(0) };
        let header = Header {
            format: 1,
            state: "shop".into(),
            claim,
            former_holders: Vec::new(),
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
        let mut case = Case { link, found, is_empty: false, is_in_use: false, claim: None };
        change(&mut case);

        let Case { link, found, is_empty, is_in_use, claim } = case;
        let facts = StateFacts {
            link: &link,
            is_empty,
            next_run: 5,
            is_in_use,
            claim: claim.as_ref(),
            keys: &[],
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
            self.found.header.pass_to(Claim { number: 3, holder: "other".into(), host: "b".into(), at: Time(11) });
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
            case.write_record(4, 4);
            case.claim_elsewhere();
            case.write_record(50, 50);
        };
        assert_eq!(decision_after(other_began_from_older_record), "Diverged");
        let backup_has_what_was_never_pushed = |case: &mut Case| {
            both_went_on(case);
            case.write_record(50, 50);
        };
        assert_eq!(decision_after(backup_has_what_was_never_pushed), "Diverged");
        let backup_was_made_before_a_push = |case: &mut Case| {
            case.change_state(11);
            case.write_record(11, 11);
            case.claim_elsewhere();
            case.write_record(50, 50);
        };
        assert_eq!(decision_after(backup_was_made_before_a_push), "Rebuild");
    }

    #[test]
    fn a_rebuild_that_was_cut_off_after_its_claim_is_repeated() {
        let after_a_change_to_no_file = |record_changed_at| {
            decision_after(|case| {
                case.change_state(11);
                case.link.acknowledge(11);
                case.write_record(11, record_changed_at);
                case.found.header.claim.number = 4;
            })
        };
        assert_eq!(after_a_change_to_no_file(20), "Rebuild");
        assert_eq!(after_a_change_to_no_file(11), "InStep");
    }

    #[test]
    fn a_record_that_has_gone_on_after_it_was_set_back_is_not_written_over() {
        let rebuilt_from_an_early_commit = |case: &mut Case| {
            case.link.claim = 5;
            case.write_record(4, 4);
            case.claim_elsewhere();
            case.write_record(6, 50);
        };
        assert_eq!(decision_after(rebuilt_from_an_early_commit), "Diverged");
    }

    #[test]
    fn another_states_record_is_taken_only_by_an_empty_state() {
        let of_other_state = |change: fn(&mut Case)| {
            decision_after(|case| {
                case.link = Link { state: "new".into(), ..Link::default() };
                change(case);
            })
        };
        assert_eq!(of_other_state(|_| {}), "OtherState");
        assert_eq!(of_other_state(|case| case.is_empty = true), "Rebuild");
        let holds_nothing = |case: &mut Case| {
            case.write_record(0, 0);
            case.found.header.last_release = 0;
        };
        assert_eq!(of_other_state(holds_nothing), "Overwrite");
    }

    #[test]
    fn a_backup_of_release_0_1_catches_up_only_from_a_record_that_has_got_as_far() {
        let with_next_run = |next_run| {
            decision_after(|case| {
                case.link = Link { state: "shop".into(), holder: "new".into(), ..Link::default() };
                case.found.header.next_run = next_run;
            })
        };
        assert_eq!([with_next_run(9), with_next_run(2)], ["Rebuild", "Diverged"]);
    }

    #[test]
    fn a_record_of_another_key_is_not_written_over() {
        let of_other_key = |case: &mut Case| {
            case.found.header.key = Some("real".into());
            case.found.is_verified = false;
        };
        assert_eq!(decision_after(of_other_key), "OtherKey");
    }

    #[test]
    fn trust_in_one_commit_covers_no_other_that_starts_alike() {
        let given = ["c0ffee12", "c0ffee1", "c0ffee13", "c0f", ""];
        assert_eq!(given.map(|given| names_commit(given, "c0ffee12")), [true, true, false, false, false]);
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
