//! Releases in brief, so that a year of them can be counted without reading their specs.

use serde::{Deserialize, Serialize};

use super::{Result, Store, column, signed};
use crate::base::time::Time;
use crate::engine::{Release, ReleaseId, ReleaseStatus, RunId};
use crate::model::catalog::TargetId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DoraRecord {
    pub target: TargetId,
    pub run: RunId,
    pub status: ReleaseStatus,
    pub is_production: bool,
    /// False while it is under way, and if it was adopted, superseded, or failed before it changed anything.
    pub is_deployment: bool,
    pub changed_at: Option<Time>,
    /// A release that it was promoted from.
    pub source: Option<ReleaseId>,
    pub started: Time,
    pub ended: Option<Time>,
    pub undone: Option<Time>,
}

impl From<&Release> for DoraRecord {
    fn from(release: &Release) -> Self {
        let Release { run, status, changed_at, started, ended, undone, .. } = *release;
        let has_changed_nothing = status == ReleaseStatus::Failed && undone.is_some();
        let has_verdict = !matches!(status, ReleaseStatus::Deploying | ReleaseStatus::Superseded);
        Self {
            target: release.target.clone(),
            is_production: release.spec.environment.as_ref().is_some_and(|facts| facts.production),
            is_deployment: run > 0 && has_verdict && !has_changed_nothing,
            source: release.promoted_from.first().copied(),
            run,
            status,
            changed_at,
            started,
            ended,
            undone,
        }
    }
}

impl Store {
    /// Lists those that began at or after a time, oldest first.
    pub fn dora_records(&self, since: Time) -> Result<Vec<DoraRecord>> {
        self.rows("SELECT data FROM shipments WHERE started >= ? ORDER BY started, id", [since.0], |row| column(row, 0))
    }

    pub fn dora_record(&self, id: ReleaseId) -> Result<Option<DoraRecord>> {
        self.json("SELECT data FROM shipments WHERE id = ?", [signed(id)])
    }
}
