//! Saves the engine's changes, and puts its state back together after a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::dora_records::DoraTable;
use super::releases::ReleaseTable;
use super::runs::RunTables;
use super::settings::SettingTable;
use super::settings::recorded::{MANUAL_FREEZES, SUCCESSIONS};
use super::sql::Sql;
use super::targets::TargetTables;
use super::{DoraRecord, Result, TargetRow};
use crate::engine::{
    Changes, Ledger, LostRuns, ManualFreezes, Mark, MarkKey, Release, ReleaseId, Run, RunId, State, Successions,
    TargetState, Targets,
};
use crate::model::catalog::TargetId;
use crate::model::plan::DeploymentSpec;

// The keys of the settings that keep ids from being given out twice.
const LOST_RUNS: &str = "lost-runs";
const USED_RELEASE_IDS: &str = "used-release-ids";

/// The tables that the engine's state is spread over.
pub struct EngineStateTables<'a> {
    runs: RunTables<'a>,
    releases: ReleaseTable<'a>,
    dora_records: DoraTable<'a>,
    targets: TargetTables<'a>,
    settings: SettingTable<'a>,
}

impl<'a> EngineStateTables<'a> {
    pub(super) fn new(sql: &'a Sql) -> Self {
        Self {
            runs: RunTables { sql },
            releases: ReleaseTable { sql },
            dora_records: DoraTable { sql },
            targets: TargetTables { sql },
            settings: SettingTable { sql },
        }
    }

    /// Loads the unfinished runs and the ledger.
    ///
    /// Each release's spec goes through `share_spec`, which may return an equal spec that is in memory already.
    pub fn load(&self, share_spec: impl Fn(Arc<DeploymentSpec>) -> Arc<DeploymentSpec>) -> Result<State> {
        let runs = self.runs.unfinished()?;
        let ledger = self.load_ledger(&share_spec)?;
        let lost_runs: LostRuns = self.settings.get(LOST_RUNS)?.unwrap_or_default();
        let next_run = lost_runs.below.max(self.runs.last_id()? + 1);
        let mut state = State::new(runs, ledger, next_run);
        state.lost_runs = lost_runs;
        Ok(state)
    }

    fn load_ledger(&self, share_spec: &impl Fn(Arc<DeploymentSpec>) -> Arc<DeploymentSpec>) -> Result<Ledger> {
        let mut targets = BTreeMap::new();
        let mut awaiting_successor = BTreeSet::new();
        for (target, row) in self.targets.all()? {
            if row.awaits_successor {
                awaiting_successor.insert(target.clone());
            }
            let state = TargetState {
                good: self.load_release(row.good, share_spec)?,
                unconfirmed_release: self.load_release(row.unconfirmed_release, share_spec)?,
                paused: row.paused,
                attention: row.attention,
                disturbed: row.disturbed,
                bars: row.bars,
                doubt: row.doubt,
                equivalents: Default::default(),
            };
            targets.insert(target, state);
        }
        let marks = self.targets.marks()?;
        let last_release = self.releases.last_id()?.max(self.last_skipped_release_id()?);

        let mut ledger =
            Ledger::new(Targets::new(targets, awaiting_successor), marks.into_iter().collect(), last_release);
        ledger.manual_freezes = ManualFreezes::new(self.settings.get(MANUAL_FREEZES)?.unwrap_or_default());
        ledger.successions = Successions::new(self.settings.get(SUCCESSIONS)?.unwrap_or_default());
        Ok(ledger)
    }

    fn load_release(
        &self,
        id: Option<ReleaseId>,
        share_spec: &impl Fn(Arc<DeploymentSpec>) -> Arc<DeploymentSpec>,
    ) -> Result<Option<Arc<Release>>> {
        let Some(id) = id else { return Ok(None) };
        let Some(mut release) = self.releases.get(id)? else { return Ok(None) };
        release.spec = share_spec(release.spec);
        Ok(Some(Arc::new(release)))
    }

    /// Keeps the release ids up to `last` from being given out.
    ///
    /// The next id normally follows the newest stored release. A restored backup or a rebuilt state may lack releases
    /// whose ids are in use elsewhere, as in the names of the state's folders.
    pub fn skip_release_ids(&self, last: ReleaseId) -> Result<()> {
        let last = last.max(self.last_skipped_release_id()?);
        self.settings.set(USED_RELEASE_IDS, &last)
    }

    fn last_skipped_release_id(&self) -> Result<ReleaseId> {
        Ok(self.settings.get(USED_RELEASE_IDS)?.unwrap_or(0))
    }

    /// Writes what has changed. The caller's transaction makes it all or nothing.
    pub fn save(&self, state: &State, changes: &Changes) -> Result<()> {
        self.save_runs(state, changes)?;
        self.save_releases(changes)?;
        self.save_ledger(&state.ledger, changes)
    }

    fn save_runs(&self, state: &State, changes: &Changes) -> Result<()> {
        for id in &changes.runs {
            let Some(run) = find_run(state, changes, *id) else { continue };
            if changes.new_runs.contains(id) {
                self.runs.insert(run)?;
            } else {
                self.runs.update_progress(run)?;
            }
        }
        for id in &changes.jobs {
            if let Some(run) = find_run(state, changes, id.run)
                && let Some(job) = run.jobs.get(id.index)
            {
                self.runs.save_job(*id, job)?;
            }
        }
        for (id, at) in &changes.records {
            if let Some(run) = find_run(state, changes, id.run) {
                self.runs.save_record(*id, *at, run.jobs[id.index].record(*at))?;
            }
        }
        Ok(())
    }

    fn save_releases(&self, changes: &Changes) -> Result<()> {
        for release in changes.releases.values() {
            self.put_release(release)?;
        }
        for (old, new) in &changes.renamed {
            // The records are found through their releases, so they move first.
            self.dora_records.rename_target(old, new)?;
            self.releases.rename_target(old, new)?;
        }
        Ok(())
    }

    fn save_ledger(&self, ledger: &Ledger, changes: &Changes) -> Result<()> {
        if changes.successions {
            self.settings.set(SUCCESSIONS, &ledger.successions.as_slice())?;
        }
        if changes.manual_freezes {
            self.settings.set(MANUAL_FREEZES, &ledger.manual_freezes.as_slice())?;
        }
        for target in &changes.targets {
            self.targets.save_target(target, ledger)?;
        }
        for key in &changes.marks {
            self.targets.save_mark(key, ledger)?;
        }
        Ok(())
    }
}

/// Rebuilding from the record.
impl EngineStateTables<'_> {
    /// Deletes what the record replaces, and keeps the ids that it has used from being given out.
    pub fn clear_for_rebuild(&self, last_release: ReleaseId, lost_runs: &LostRuns) -> Result<()> {
        self.targets.clear()?;
        for id in self.runs.unfinished()?.into_keys() {
            self.runs.delete(id)?;
        }
        self.skip_release_ids(last_release)?;
        self.settings.set(LOST_RUNS, lost_runs)
    }

    /// Writes a release, and the DORA record that summarises it.
    pub fn put_release(&self, release: &Release) -> Result<()> {
        self.releases.save(release)?;
        self.dora_records.save(release.id, &DoraRecord::from(release))
    }

    pub fn put_target(&self, target: &TargetId, row: &TargetRow) -> Result<()> {
        self.targets.put_target(target, row)
    }

    pub fn put_mark(&self, key: &MarkKey, mark: &Mark) -> Result<()> {
        self.targets.put_mark(key, mark)
    }

    /// Writes a whole run with its jobs, in place of any stored run with that id.
    pub fn put_run(&self, run: &Run) -> Result<()> {
        self.runs.delete(run.id)?;
        self.runs.insert(run)?;
        for (id, job) in run.jobs_with_ids() {
            self.runs.put_job(id, job)?;
        }
        Ok(())
    }
}

/// Finds a run that has changed. A run that has just ended has left the state, and is among the changes.
fn find_run<'a>(state: &'a State, changes: &'a Changes, id: RunId) -> Option<&'a Run> {
    state.runs.get(&id).or_else(|| changes.ended.get(&id))
}
