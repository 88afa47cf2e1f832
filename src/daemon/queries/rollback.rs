//! Works out which release a manual rollback restores, and which versions and changes it bars from coming back.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::changes::ChangeFinder;
use super::revisions::Revisions;
use crate::daemon::store::{ReleaseTable, StoreError};
use crate::engine::{Bar, Equivalents, Hold, Ledger, MOST_BARS, Release, ReleaseStatus, Unchanged, file_at};
use crate::model::catalog::TargetId;
use crate::model::plan::{Change, is_housekeeping};

/// Which loose files a bar covers.
#[derive(Clone, Copy)]
enum LooseFiles {
    /// Only those that a script names.
    NamedByScripts,
    /// All but housekeeping, such as a README. This is for a rollback that undoes nothing else.
    All,
}

/// Answers the questions about a rollback that need a target's history, which the engine cannot read.
pub struct RollbackPlanner<'a> {
    releases: ReleaseTable<'a>,
    revisions: Revisions<'a>,
    ledger: &'a Ledger,
    changes: ChangeFinder<'a>,
}

impl<'a> RollbackPlanner<'a> {
    pub(super) fn new(
        releases: ReleaseTable<'a>,
        revisions: Revisions<'a>,
        ledger: &'a Ledger,
        changes: ChangeFinder<'a>,
    ) -> Self {
        Self { releases, revisions, ledger, changes }
    }

    /// Finds what a rollback restores when it names no release: the newest good release before the last change.
    ///
    /// For example, after 1.0, 1.1 and a redeployment of 1.1, it is 1.0.
    pub fn destination(&self, target: &TargetId) -> Result<Option<Arc<Release>>, StoreError> {
        let Some(state) = self.ledger.targets.get(target) else { return Ok(None) };
        let Some(good) = &state.good else { return Ok(None) };
        // The target has been renamed, and its releases are its successor's now.
        if good.target != *target {
            return Ok(None);
        }
        // What is on the target in place of its good release may itself be the change to take back.
        if let Some(unconfirmed) = &state.unconfirmed_release
            && (state.unconfirmed().is_some() || unconfirmed.is_change_from(good))
        {
            return Ok(Some(self.release_to_repeat(good, unconfirmed)?));
        }

        // Read back as far as the first release that could be restored and is defined differently.
        let may_restore =
            |release: &Release| succeeded_before(release, good) && state.bar_on_versions(release).is_none();
        let history = self
            .releases
            .list_back_through(target, |release| may_restore(release) && !release.has_definition_of(good))?;
        let earlier: Vec<&Release> = history.iter().filter(|release| succeeded_before(release, good)).collect();

        // If the definition has never changed, an edit to a loose file counts as a change.
        let counts_loose_files = earlier.iter().all(|release| release.has_definition_of(good));
        if counts_loose_files
            && let Some(unconfirmed) = &state.unconfirmed_release
            && !unconfirmed.has_loose_files_of(good)
        {
            return Ok(Some(good.clone()));
        }

        // Walk back over the releases that are no change from the good one. `last_change` ends as the oldest of them,
        // which is the release that brought the change.
        let mut unchanged = Unchanged::starting_with(good, counts_loose_files);
        let mut last_change: &Release = good;
        for release in &earlier {
            if unchanged.extend(release) {
                last_change = release;
            } else if may_restore(release) {
                return Ok(Some(self.release_to_repeat(release, last_change)?));
            }
        }
        // Releases that all look the same may still differ in a secret from outside the repository.
        if history.iter().all(|release| release.has_definition_of(good)) {
            return Ok(earlier.first().map(|release| Arc::new(Release::clone(release))));
        }
        Ok(None)
    }

    /// Chooses the release whose steps a rollback to `destination` runs again. `undone` is the release that it takes
    /// back.
    ///
    /// That is normally `destination`. But `destination` may be from another pipeline, such as a restart, whose steps
    /// install nothing. An earlier release that is no change from it is then preferred, if possible from the pipeline
    /// of `undone`.
    pub fn release_to_repeat(&self, destination: &Release, undone: &Release) -> Result<Arc<Release>, StoreError> {
        if !destination.has_pipeline_of(undone)
            && let Some(release) = self.equivalents_of(destination)?.to_undo(undone)
        {
            return Ok(release.clone());
        }
        Ok(Arc::new(destination.clone()))
    }

    /// Finds what an automatic rollback may repeat, for each target that more than one pipeline deploys.
    pub(super) fn equivalents_of_shared_targets(&self) -> Result<BTreeMap<TargetId, Equivalents>, StoreError> {
        let mut found = BTreeMap::new();
        for key in self.ledger.marks.keys() {
            if let Some(target) = &key.target
                && let Some(good) = self.ledger.good(target)
                && good.origin.pipeline != key.pipeline
                && !found.contains_key(target)
            {
                found.insert(target.clone(), self.equivalents_of(good)?);
            }
        }
        Ok(found)
    }

    /// Finds the successful releases up to `newest` that are no change from it, whichever pipelines made them.
    fn equivalents_of(&self, newest: &Release) -> Result<Equivalents, StoreError> {
        let is_last_change = |release: &Release| succeeded_before(release, newest) && release.is_change_from(newest);
        let mut releases = self.releases.list_back_through(&newest.target, is_last_change)?;
        releases.retain(|release| succeeded_before(release, newest));
        releases.reverse();
        releases.push(newest.clone());
        Ok(releases.into_iter().map(Arc::new).collect())
    }

    /// Returns a bar for each version or change that going back to `restored` undoes. `undone` is newest first.
    pub fn bars_for(&self, undone: &[Arc<Release>], restored: &Release) -> Result<Vec<Bar>, StoreError> {
        let mut barred: Vec<&Arc<Release>> = undone.iter().filter(|release| release.is_change_from(restored)).collect();
        // If no undone release is a change, only their loose files can be what the person is taking back. Otherwise, a
        // row of releases that are no change from one another is barred once.
        let loose_files = if barred.is_empty() {
            barred.extend(undone);
            LooseFiles::All
        } else {
            barred.dedup_by(|older, newer| !older.is_change_from(newer));
            LooseFiles::NamedByScripts
        };

        let mut bars = Vec::new();
        for release in barred.into_iter().take(MOST_BARS).rev() {
            let on_versions = Bar::on_versions(release, restored);
            if on_versions.is_empty() {
                bars.extend(self.bar_on_change(release, restored, loose_files)?);
            } else {
                bars.extend(on_versions);
            }
        }
        Ok(bars)
    }

    /// Bars the fields and files in which a release differs from `restored`.
    fn bar_on_change(
        &self,
        release: &Release,
        restored: &Release,
        loose_files: LooseFiles,
    ) -> Result<Option<Bar>, StoreError> {
        let mut files = BTreeMap::new();
        for change in self.changes.between(restored, release)? {
            let path = match change {
                Change::File { path, .. } => path,
                Change::LooseFile { path, .. } if self.bars_loose_file(&path, release, restored, loose_files)? => path,
                _ => continue,
            };
            let revision = self.revisions.get(&release.origin.commit, &release.origin.git_ref)?;
            let content = file_at(&revision.catalog.tree, &path);
            files.insert(path, content);
        }
        Ok(Bar::on_change(release, restored, files))
    }

    /// Tells whether the bar on `release` covers a loose file in which it differs from `restored`.
    fn bars_loose_file(
        &self,
        path: &str,
        release: &Release,
        restored: &Release,
        loose_files: LooseFiles,
    ) -> Result<bool, StoreError> {
        // A file that was deleted is known only to the older release.
        if self.changes.is_named_by_scripts(release, path)? || self.changes.is_named_by_scripts(restored, path)? {
            return Ok(true);
        }
        match loose_files {
            LooseFiles::NamedByScripts => Ok(false),
            LooseFiles::All => Ok(!is_housekeeping(Path::new(path))),
        }
    }

    /// Finds the bars for rollbacks that release 0.1 stored. It kept only a hold, which the next commit would lift.
    pub(super) fn bars_for_old_holds(&self) -> Result<Vec<(TargetId, Vec<Bar>)>, StoreError> {
        let mut found = Vec::new();
        for mark in self.ledger.marks.values() {
            if mark.hold != Some(Hold::RolledBack) {
                continue;
            }
            let Some(undone_id) = mark.proof.release else { continue };
            let Some(undone) = self.releases.get(undone_id)? else { continue };
            let target = undone.target.clone();
            let Some(good) = self.ledger.good(&target) else { continue };
            if good.id >= undone.id || self.ledger.has_bars(&target) {
                continue;
            }
            let bars = self.bars_for(&[Arc::new(undone)], good)?;
            if !bars.is_empty() {
                found.push((target, bars));
            }
        }
        Ok(found)
    }
}

/// Tells whether `release` is older than `later`, has succeeded, and has not been rolled back.
fn succeeded_before(release: &Release, later: &Release) -> bool {
    release.id < later.id && release.status == ReleaseStatus::Succeeded
}
