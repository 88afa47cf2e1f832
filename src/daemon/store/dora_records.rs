//! A summary of each release, so that a year of releases can be counted without reading their specs.
//!
//! The table is called `shipments`. A record has its release's id, and is kept after the release has been pruned.

use serde::{Deserialize, Serialize};

use super::Result;
use super::sql::{Json, Sql, signed};
use crate::base::time::Time;
use crate::engine::{Release, ReleaseId, ReleaseStatus, RunId};
use crate::model::catalog::TargetId;

/// What the DORA metrics need to know of a release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DoraRecord {
    pub target: TargetId,
    pub run: RunId,
    pub status: ReleaseStatus,
    pub is_production: bool,
    /// False while the release is under way, and if it was adopted, superseded, or failed before it changed anything.
    pub is_deployment: bool,
    pub changed_at: Option<Time>,
    /// A release that this release was promoted from.
    pub source: Option<ReleaseId>,
    pub started: Time,
    pub ended: Option<Time>,
    /// When the release's changes left the target again.
    pub undone: Option<Time>,
}

impl From<&Release> for DoraRecord {
    fn from(release: &Release) -> Self {
        let is_adopted = release.run == 0;
        let has_result = !matches!(release.status, ReleaseStatus::Deploying | ReleaseStatus::Superseded);
        // A release that a rollback has undone has the status `RolledBack`. One that is `Failed` and undone was
        // withdrawn for having changed nothing.
        let has_changed_nothing = release.status == ReleaseStatus::Failed && release.undone.is_some();
        Self {
            target: release.target.clone(),
            run: release.run,
            status: release.status,
            is_production: release.spec.environment.as_ref().is_some_and(|environment| environment.production),
            is_deployment: !is_adopted && has_result && !has_changed_nothing,
            changed_at: release.changed_at,
            source: release.promoted_from.first().copied(),
            started: release.started,
            ended: release.ended,
            undone: release.undone,
        }
    }
}

pub struct DoraTable<'a> {
    pub(super) sql: &'a Sql,
}

impl DoraTable<'_> {
    pub fn get(&self, id: ReleaseId) -> Result<Option<DoraRecord>> {
        self.sql.json("SELECT data FROM shipments WHERE id = ?", [signed(id)])
    }

    /// Lists the records of the releases that started at or after a time, oldest first.
    pub fn since(&self, time: Time) -> Result<Vec<DoraRecord>> {
        self.sql.json_rows("SELECT data FROM shipments WHERE started >= ? ORDER BY started, id", [time.0])
    }

    /// Deletes the records of pruned releases that started before a time.
    pub fn delete_before(&self, time: Time) -> Result<()> {
        self.sql.execute("DELETE FROM shipments WHERE started < ? AND id NOT IN (SELECT id FROM releases)", [time.0])
    }

    pub(super) fn save(&self, id: ReleaseId, record: &DoraRecord) -> Result<()> {
        let row = (signed(id), record.started.0, Json(record));
        self.sql.execute("INSERT OR REPLACE INTO shipments VALUES (?, ?, ?)", row)
    }

    /// Gives the new name to the records of the releases that still have the old one.
    pub(super) fn rename_target(&self, old: &TargetId, new: &TargetId) -> Result<()> {
        let statement = "
            UPDATE shipments SET data = json_set(data, '$.target', json(?1))
            WHERE id IN (SELECT id FROM releases WHERE service = ?2 AND environment = ?3 AND infrastructure = ?4)";
        self.sql.execute(statement, (Json(new), &old.service, &old.environment, &old.infrastructure))
    }
}
