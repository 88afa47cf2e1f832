//! Saves the engine's changes, and puts its state back together after a restart.

use crate::model::plan::DeploymentSpec;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Json, Result, Store, column, signed};
use crate::base::time::Time;
use crate::engine::{Bar, Changes, Ledger, Pause, Release, ReleaseId, Run, State, TargetState};
use crate::model::catalog::TargetId;

const HALTS: &str = "freezes";
const SUCCESSIONS: &str = "renames";
const USED_RELEASE_IDS: &str = "used-release-ids";

#[derive(Serialize, Deserialize)]
struct TargetRow {
    good: Option<ReleaseId>,
    #[serde(rename = "stray")]
    unconfirmed_release: Option<ReleaseId>,
    paused: Option<Pause>,
    attention: Option<String>,
    disturbed: Option<(Time, Time)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    bars: Vec<Bar>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    awaits_successor: bool,
}

impl Store {
    /// `share` may give an equal spec in place of a release's own.
    pub fn load(&self, share: impl Fn(Arc<DeploymentSpec>) -> Arc<DeploymentSpec>) -> Result<State> {
        let mut runs = BTreeMap::new();
        for id in self.rows("SELECT id FROM runs WHERE NOT ended", [], |row| row.get::<_, i64>(0))? {
            runs.extend(self.run(id as u64)?.map(|run| (run.id, run)));
        }
        let release = |id: Option<ReleaseId>| {
            Ok::<_, super::StoreError>(
                id.map(|id| self.release(id))
                    .transpose()?
                    .flatten()
                    .map(|release| Arc::new(Release { spec: share(release.spec), ..release })),
            )
        };
        let mut targets = BTreeMap::new();
        let mut awaiting_successor = BTreeSet::new();
        for (target, row) in self
            .rows("SELECT target, data FROM targets", [], |row| Ok((column(row, 0)?, column::<TargetRow>(row, 1)?)))?
        {
            if row.awaits_successor {
                awaiting_successor.insert(TargetId::clone(&target));
            }
            targets.insert(
                target,
                TargetState {
                    good: release(row.good)?,
                    unconfirmed_release: release(row.unconfirmed_release)?,
                    paused: row.paused,
                    attention: row.attention,
                    disturbed: row.disturbed,
                    bars: row.bars,
                    equivalents: Default::default(),
                },
            );
        }
        let marks = self.rows("SELECT key, data FROM marks", [], |row| Ok((column(row, 0)?, column(row, 1)?)))?;
        let last = |sql| Ok::<_, super::StoreError>(self.value::<i64>(sql, [])?.unwrap_or(0) as u64);
        let last_release =
            last("SELECT coalesce(max(id), 0) FROM releases")?.max(self.setting(USED_RELEASE_IDS)?.unwrap_or(0));
        let mut ledger = Ledger::new(targets, marks.into_iter().collect(), last_release);
        ledger.awaiting_successor = awaiting_successor;
        ledger.manual_freezes = self.setting(HALTS)?.unwrap_or_default();
        ledger.successions = self.setting(SUCCESSIONS)?.unwrap_or_default();
        Ok(State::new(runs, ledger, last("SELECT coalesce(max(id), 0) FROM runs")? + 1))
    }

    /// Keeps the ids up to `last` from being given out.
    pub fn skip_release_ids(&self, last: ReleaseId) -> Result<()> {
        self.set_setting(USED_RELEASE_IDS, &last.max(self.setting(USED_RELEASE_IDS)?.unwrap_or(0)))
    }

    /// Writes what has changed. The caller's transaction makes it all or nothing.
    pub fn save(&self, state: &State, changes: &Changes) -> Result<()> {
        let find = |id| state.runs.get(id).or_else(|| changes.ended.get(id));
        for run in changes.runs.iter().filter_map(find) {
            self.save_run(run, changes.new_runs.contains(&run.id))?;
        }
        for (id, job) in changes.jobs.iter().filter_map(|id| Some((id, find(&id.run)?.jobs.get(id.index)?))) {
            let part = |pick: fn(&TargetId) -> &String| job.work.target.as_ref().map(pick);
            self.write(
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET data = excluded.data",
                (
                    signed(id.run),
                    signed(id.index),
                    part(|t| &t.service),
                    part(|t| &t.environment),
                    part(|t| &t.infrastructure),
                    Json(job),
                ),
            )?;
        }
        for release in changes.releases.values() {
            let target = &release.target;
            let id = signed(release.id);
            self.write(
                "INSERT INTO releases VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET data = excluded.data",
                (id, &target.service, &target.environment, &target.infrastructure, Json(release)),
            )?;
            self.write(
                "INSERT OR REPLACE INTO shipments VALUES (?, ?, ?)",
                (id, release.started.0, Json(super::DoraRecord::from(&**release))),
            )?;
        }
        for (old, new) in &changes.renamed {
            self.move_releases(old, new)?;
        }
        if changes.successions {
            self.set_setting(SUCCESSIONS, &state.ledger.successions)?;
        }
        if changes.manual_freezes {
            self.set_setting(HALTS, &state.ledger.manual_freezes)?;
        }
        for target in &changes.targets {
            self.save_target(target, &state.ledger)?;
        }
        for key in &changes.marks {
            match state.ledger.marks.get(key) {
                Some(mark) => self.write(
                    "INSERT INTO marks VALUES (?, ?) ON CONFLICT DO UPDATE SET data = excluded.data",
                    (Json(key), Json(mark)),
                )?,
                None => self.write("DELETE FROM marks WHERE key = ?", [Json(key)])?,
            }
        }
        Ok(())
    }

    fn move_releases(&self, old: &TargetId, new: &TargetId) -> Result<()> {
        const OF_OLD: &str = "service = ?2 AND environment = ?3 AND infrastructure = ?4";
        const RETARGET: &str = "data = json_set(data, '$.target', json(?1))";
        self.write(
            &format!("UPDATE shipments SET {RETARGET} WHERE id IN (SELECT id FROM releases WHERE {OF_OLD})"),
            (Json(new), &old.service, &old.environment, &old.infrastructure),
        )?;
        self.write(
            &format!(
                "UPDATE releases SET {RETARGET}, service = ?5, environment = ?6, infrastructure = ?7 WHERE {OF_OLD}"
            ),
            (
                Json(new),
                &old.service,
                &old.environment,
                &old.infrastructure,
                &new.service,
                &new.environment,
                &new.infrastructure,
            ),
        )
    }

    fn save_run(&self, run: &Run, is_new: bool) -> Result<()> {
        let (id, status, ended, progress) =
            (signed(run.id), Json(run.status()), run.progress.ended.is_some(), Json(&run.progress));
        if !is_new {
            return self.write(
                "UPDATE runs SET status = ?, ended = ?, progress = ? WHERE id = ?",
                (status, ended, progress, id),
            );
        }
        self.write(
            "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?)",
            (id, &run.origin.pipeline, status, ended, Json(&run.origin), progress),
        )?;
        self.write("INSERT INTO graphs VALUES (?, ?)", (id, Json(&run.nodes)))
    }

    fn save_target(&self, target: &TargetId, ledger: &Ledger) -> Result<()> {
        let Some(state) = ledger.targets.get(target) else {
            return self.write("DELETE FROM targets WHERE target = ?", [Json(target)]);
        };
        let id = |release: &Option<Arc<Release>>| release.as_ref().map(|release| release.id);
        let row = TargetRow {
            good: id(&state.good),
            unconfirmed_release: id(&state.unconfirmed_release),
            paused: state.paused.clone(),
            attention: state.attention.clone(),
            disturbed: state.disturbed,
            bars: state.bars.clone(),
            awaits_successor: ledger.awaiting_successor.contains(target),
        };
        self.write("INSERT OR REPLACE INTO targets VALUES (?, ?)", (Json(target), Json(row)))
    }
}
