//! Works out what a rollback by hand goes back to, and what it bars.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::World;
use crate::daemon::store::StoreError;
use crate::engine::{Bar, Equivalents, Hold, MOST_BARS, Release, ReleaseStatus, TargetState, Unchanged, file_at};
use crate::model::catalog::TargetId;
use crate::model::plan::{Change, is_housekeeping};

impl World {
    /// Finds what a rollback restores when it names no release: the newest good one before the last change.
    pub fn rollback_destination(&self, target: &TargetId) -> Result<Option<Arc<Release>>, StoreError> {
        let Some(state) = self.state.ledger.targets.get(target) else { return Ok(None) };
        let Some(good) = state.good.as_ref().filter(|good| good.target == *target) else { return Ok(None) };
        if let Some(unconfirmed_release) = &state.unconfirmed_release
            && has_stray_change(state, good)
        {
            return Ok(Some(self.release_to_repeat(good, unconfirmed_release)?));
        }
        let is_earlier = |release: &Release| release.id < good.id && release.status == ReleaseStatus::Succeeded;
        let is_allowed = |release: &Release| is_earlier(release) && state.bar_on_versions(release).is_none();
        let releases =
            self.store.releases(target, |release| !is_allowed(release) || release.has_definition_of(good))?;
        let earlier = Vec::from_iter(releases.iter().filter(|release| is_earlier(release)));
        let counts_loose_files = earlier.iter().all(|release| release.has_definition_of(good));
        if counts_loose_files
            && state
                .unconfirmed_release
                .as_ref()
                .is_some_and(|unconfirmed_release| !unconfirmed_release.has_loose_files_of(good))
        {
            return Ok(Some(good.clone()));
        }

        let mut unchanged = Unchanged::starting_with(good, counts_loose_files);
        let mut last_change: &Release = good;
        for release in &earlier {
            if unchanged.extend(release) {
                last_change = release;
            } else if is_allowed(release) {
                return Ok(Some(self.release_to_repeat(release, last_change)?));
            }
        }
        // Releases that all look the same may still differ in a secret from outside the repository.
        if releases.iter().all(|release| release.has_definition_of(good)) {
            return Ok(earlier.first().map(|release| Arc::new(Release::clone(release))));
        }
        Ok(None)
    }

    /// Returns `destination`, or an earlier release that is no change from it and is better at undoing `undone`.
    /// The steps of another pipeline, such as a restart, may not install anything.
    pub fn release_to_repeat(&self, destination: &Release, undone: &Release) -> Result<Arc<Release>, StoreError> {
        if !destination.has_pipeline_of(undone)
            && let Some(release) = self.equivalents_of(destination)?.to_undo(undone)
        {
            return Ok(release.clone());
        }
        Ok(Arc::new(destination.clone()))
    }

    fn equivalents_of(&self, newest: &Release) -> Result<Equivalents, StoreError> {
        let is_earlier = |release: &Release| release.id < newest.id && release.status == ReleaseStatus::Succeeded;
        let mut releases =
            self.store.releases(&newest.target, |release| !is_earlier(release) || !release.is_change_from(newest))?;
        releases.retain(is_earlier);
        Ok(releases.into_iter().rev().chain([newest.clone()]).map(Arc::new).collect())
    }

    /// Tells the engine, which cannot read the history, what an automatic rollback may repeat.
    pub(super) fn load_equivalents(&mut self) -> Result<(), StoreError> {
        let ledger = &self.state.ledger;
        let mut shared = BTreeMap::new();
        for key in ledger.marks.keys() {
            if let Some(target) = &key.target
                && let Some(good) = ledger.good(target)
                && good.origin.pipeline != key.pipeline
            {
                shared.insert(target.clone(), good.clone());
            }
        }
        for (target, good) in shared {
            let equivalents = self.equivalents_of(&good)?;
            self.state.ledger.targets.entry(target).or_default().equivalents = equivalents;
        }
        Ok(())
    }

    /// Returns a bar for each version or change that going back to `restored` undoes. `undone` is newest first.
    pub fn bars_for(&self, undone: &[Arc<Release>], restored: &Release) -> Result<Vec<Bar>, StoreError> {
        let mut changes = Vec::from_iter(undone.iter().filter(|release| release.is_change_from(restored)));
        let counts_loose_files = changes.is_empty();
        if counts_loose_files {
            changes.extend(undone);
        } else {
            changes.dedup_by(|older, newer| !older.is_change_from(newer));
        }
        let mut bars = Vec::new();
        for release in changes.into_iter().take(MOST_BARS).rev() {
            let on_versions = Bar::on_versions(release, restored);
            if !on_versions.is_empty() {
                bars.extend(on_versions);
                continue;
            }
            let mut files = BTreeMap::new();
            for change in self.changes_between(restored, release)? {
                let path = match change {
                    Change::File { path, .. } => path,
                    Change::LooseFile { path, .. } if self.is_named_by_scripts(release, &path)? => path,
                    // A file that was deleted is known only to the older release.
                    Change::LooseFile { path, .. } if self.is_named_by_scripts(restored, &path)? => path,
                    Change::LooseFile { path, .. } if counts_loose_files && !is_housekeeping(Path::new(&path)) => path,
                    _ => continue,
                };
                let revision = self.revision(&release.origin.commit, &release.origin.git_ref)?;
                let content = file_at(&revision.catalog.tree, &path);
                files.insert(path, content);
            }
            bars.extend(Bar::on_change(release, restored, files));
        }
        Ok(bars)
    }

    /// Release 0.1 kept only a hold, which the next commit would lift. This bars what those holds were for.
    pub(super) fn bar_what_is_held(&mut self) -> Result<(), StoreError> {
        let mut found = Vec::new();
        let ledger = &self.state.ledger;
        for mark in ledger.marks.values().filter(|mark| mark.hold == Some(Hold::RolledBack)) {
            let Some(undone) = mark.proof.release.map(|id| self.store.release(id)).transpose()?.flatten() else {
                continue;
            };
            let target = undone.target.clone();
            if let Some(good) = ledger.good(&target)
                && good.id < undone.id
                && !ledger.has_bars(&target)
            {
                found.push((target, self.bars_for(&[undone.into()], good)?));
            }
        }
        for (target, bars) in found.into_iter().filter(|(_, bars)| !bars.is_empty()) {
            self.state.ledger.add_bars(&target, bars);
        }
        Ok(())
    }
}

/// Tells whether what is on a target in place of its good release is itself the thing to take back.
fn has_stray_change(state: &TargetState, good: &Release) -> bool {
    state.unconfirmed().is_some()
        || state
            .unconfirmed_release
            .as_ref()
            .is_some_and(|unconfirmed_release| unconfirmed_release.is_change_from(good))
}
