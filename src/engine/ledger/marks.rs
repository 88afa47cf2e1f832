//! Remembers what each pipeline last deployed to each target, so that a commit deploys only the targets that differ.

use std::collections::{BTreeMap, BTreeSet, btree_map};

use crate::base::snapshot::{Commit, RefName};
use crate::engine::ledger::hold::Culprit;
use crate::engine::{Hold, Pins, Release, ReleaseId, RunId, Succession};
use crate::model::catalog::TargetId;
use crate::model::plan::{Fingerprint, InputValues, Outputs};

/// What a mark is kept for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MarkKey {
    pub pipeline: String,
    pub git_ref: RefName,
    /// `None` for a pipeline without targets.
    pub target: Option<TargetId>,
}

/// The fingerprint that a pipeline last deployed, or is held at, for one ref and target.
#[derive(Clone, Debug)]
pub struct Mark {
    pub fingerprint: Fingerprint,
    pub commit: Commit,
    /// `None` if the fingerprint was only recorded, which proves nothing. Zero if it was adopted.
    pub run: Option<RunId>,
    /// The run that first tried this work, which for a retry is the original run. [`Marks::set`] compares these, so
    /// that older work never displaces newer.
    pub age: RunId,
    pub proof: Proof,
    pub hold: Option<Hold>,
    /// Whether its target or pipeline had another name in that run.
    pub is_inherited: bool,
    /// Whether its job had passed, so that it is held only because its release was taken back afterwards.
    pub is_revoked: bool,
}

/// What a job that has ended leaves for the jobs after it.
#[derive(Clone, Debug, Default)]
pub struct Proof {
    pub release: Option<ReleaseId>,
    pub outputs: Outputs,
    pub pins: Pins,
    /// The versions from inputs that have failed at this fingerprint, and not succeeded since.
    pub failed: Vec<InputValues>,
}

impl Mark {
    /// Returns a mark that keeps the fingerprint from being deployed, without saying that it works.
    pub fn recorded(fingerprint: Fingerprint, commit: &Commit) -> Self {
        let commit = Commit::without_history(&commit.id, commit.tree);
        Self {
            fingerprint,
            commit,
            run: None,
            age: 0,
            proof: Proof::default(),
            hold: None,
            is_inherited: false,
            is_revoked: false,
        }
    }

    /// Tells whether this very fingerprint has been deployed, and has succeeded.
    pub fn proves(&self, fingerprint: Fingerprint) -> bool {
        self.fingerprint == fingerprint && self.run.is_some() && self.hold.is_none()
    }

    /// Lifts the hold, and no longer counts the versions of `release` as failed.
    fn lift_hold(&mut self, release: &Release) {
        self.hold = None;
        self.is_revoked = false;
        self.proof.failed.retain(|failed| release.pins.values().all(|pin| pin.values != *failed));
    }
}

/// All marks, and which of them have to be stored again.
#[derive(Debug, Default)]
pub struct Marks {
    marks: BTreeMap<MarkKey, Mark>,
    changed: BTreeSet<MarkKey>,
}

impl Marks {
    pub fn get(&self, key: &MarkKey) -> Option<&Mark> {
        self.marks.get(key)
    }

    pub fn contains_key(&self, key: &MarkKey) -> bool {
        self.marks.contains_key(key)
    }

    pub fn iter(&self) -> btree_map::Iter<'_, MarkKey, Mark> {
        self.marks.iter()
    }

    pub fn keys(&self) -> btree_map::Keys<'_, MarkKey, Mark> {
        self.marks.keys()
    }

    pub fn values(&self) -> btree_map::Values<'_, MarkKey, Mark> {
        self.marks.values()
    }

    /// Sets a mark, unless newer work has left one for another fingerprint.
    pub(crate) fn set(&mut self, key: MarkKey, mut mark: Mark) {
        if let Some(old) = self.marks.get(&key) {
            if old.age > mark.age && old.fingerprint != mark.fingerprint {
                return;
            }
            mark.age = mark.age.max(old.age);
        }
        self.changed.insert(key.clone());
        self.marks.insert(key, mark);
    }

    /// Holds the marks that `release` has left, as it is being rolled back. A mark that is held for any reason other
    /// than a rollback by hand is left as it is.
    pub(crate) fn revoke(&mut self, release: ReleaseId, hold: &Hold) {
        for (key, mark) in &mut self.marks {
            if mark.proof.release == Some(release) && matches!(mark.hold, None | Some(Hold::RolledBack)) {
                mark.hold = Some(hold.clone());
                mark.is_revoked = true;
                self.changed.insert(key.clone());
            }
        }
    }

    /// Lifts the holds that came of rolling `release` back, as it is being restored. A mark whose job had not passed
    /// stays held.
    pub(crate) fn reinstate(&mut self, release: &Release) {
        for (key, mark) in &mut self.marks {
            if mark.proof.release == Some(release.id) && (mark.is_revoked || mark.hold == Some(Hold::RolledBack)) {
                mark.lift_hold(release);
                self.changed.insert(key.clone());
            }
        }
    }

    /// Lifts the holds that a release's failure put on, now that it has succeeded after all.
    pub(crate) fn clear_failure_of(&mut self, release: &Release) {
        for (key, mark) in &mut self.marks {
            if mark.proof.release == Some(release.id) && mark.hold == Some(Hold::Failed) {
                mark.lift_hold(release);
                mark.proof.outputs.clone_from(&release.outputs);
                self.changed.insert(key.clone());
            }
        }
    }

    /// Moves a mark to the new name of its target or pipeline, in such a way that the rename lifts no hold.
    pub(crate) fn rename(&mut self, succession: &Succession) {
        let Succession { git_ref, old, new, old_basis, new_basis, .. } = succession;
        let Some(mut mark) = self.marks.remove(&old.mark_key(git_ref)) else { return };
        self.changed.insert(old.mark_key(git_ref));

        // What has succeeded keeps its fingerprint, and so is deployed again under its new name.
        let is_kept_out = mark.hold.is_some() || mark.run.is_none();
        let is_current = old_basis.is_none_or(|basis| basis.fingerprint == mark.fingerprint);
        if is_kept_out && is_current && !succession.has_new_version {
            mark.fingerprint = new_basis.fingerprint;
        }
        if let Some(Hold::Gate(gates) | Hold::StoppedWithRun(gates, _)) = &mut mark.hold
            && old_basis.is_none_or(|basis| basis.gates == *gates)
        {
            *gates = new_basis.gates;
        }
        if !succession.moves_releases && old.target != new.target {
            mark.proof.release = None;
        }
        mark.is_inherited = true;
        self.changed.insert(new.mark_key(git_ref));
        self.marks.insert(new.mark_key(git_ref), mark);

        if !succession.has_new_version {
            self.rename_culprit(succession);
        }
    }

    /// Updates the holds of the other targets that were stopped because the renamed one failed.
    fn rename_culprit(&mut self, succession: &Succession) {
        let Succession { old, new, new_basis, .. } = succession;
        for (key, mark) in &mut self.marks {
            if let Some(Hold::StoppedWithRun(_, Some(culprit))) = &mut mark.hold
                && culprit.target == old.target
                && (key.pipeline == old.pipeline || key.pipeline == new.pipeline)
            {
                **culprit = Culprit { target: new.target.clone(), fingerprint: new_basis.fingerprint };
                self.changed.insert(key.clone());
            }
        }
    }

    /// Removes a mark, unless it tells of a run or an adoption.
    pub(crate) fn remove_recorded(&mut self, key: MarkKey) {
        if self.marks.get(&key).is_some_and(|mark| mark.run.is_none()) {
            self.marks.remove(&key);
            self.changed.insert(key);
        }
    }

    pub(super) fn remove_all_of(&mut self, target: &TargetId) {
        for (key, _) in self.marks.extract_if(.., |key, _| key.target.as_ref() == Some(target)) {
            self.changed.insert(key);
        }
    }

    pub(super) fn take_changed(&mut self) -> BTreeSet<MarkKey> {
        std::mem::take(&mut self.changed)
    }
}

impl FromIterator<(MarkKey, Mark)> for Marks {
    fn from_iter<T: IntoIterator<Item = (MarkKey, Mark)>>(stored: T) -> Self {
        Self { marks: stored.into_iter().collect(), changed: BTreeSet::new() }
    }
}

impl<'a> IntoIterator for &'a Marks {
    type Item = (&'a MarkKey, &'a Mark);
    type IntoIter = btree_map::Iter<'a, MarkKey, Mark>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
