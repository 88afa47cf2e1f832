//! Each target's state, and the marks that say what each pipeline last did with it.

use serde::{Deserialize, Serialize};

use super::Result;
use super::sql::{Json, Sql, json_column};
use crate::base::time::Time;
use crate::engine::{Bar, Doubt, Ledger, Mark, MarkKey, Pause, ReleaseId};
use crate::model::catalog::TargetId;

/// A target's state as it is stored, with its releases by id.
#[derive(Serialize, Deserialize)]
pub struct TargetRow {
    /// The last successful release that nobody rolled back.
    pub good: Option<ReleaseId>,
    /// A release whose changes are on the target instead: it is being deployed or undone, or has failed and was left.
    #[serde(rename = "stray")]
    pub unconfirmed_release: Option<ReleaseId>,
    pub paused: Option<Pause>,
    /// Why a person has to look at the target.
    pub attention: Option<String>,
    /// From when to when releases that have since been undone were last on the target.
    pub disturbed: Option<(Time, Time)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bars: Vec<Bar>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_successor: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
}

impl TargetRow {
    /// Returns `None` if the ledger does not have the target.
    pub fn of(target: &TargetId, ledger: &Ledger) -> Option<Self> {
        let state = ledger.targets.get(target)?;
        Some(Self {
            good: state.good.as_ref().map(|release| release.id),
            unconfirmed_release: state.unconfirmed_release.as_ref().map(|release| release.id),
            paused: state.paused.clone(),
            attention: state.attention.clone(),
            disturbed: state.disturbed,
            bars: state.bars.clone(),
            awaits_successor: ledger.targets.awaits_successor(target),
            doubt: state.doubt.clone(),
        })
    }
}

pub(super) struct TargetTables<'a> {
    pub sql: &'a Sql,
}

impl TargetTables<'_> {
    pub fn all(&self) -> Result<Vec<(TargetId, TargetRow)>> {
        self.sql.rows("SELECT target, data FROM targets", [], |row| Ok((json_column(row, 0)?, json_column(row, 1)?)))
    }

    pub fn marks(&self) -> Result<Vec<(MarkKey, Mark)>> {
        self.sql.rows("SELECT key, data FROM marks", [], |row| Ok((json_column(row, 0)?, json_column(row, 1)?)))
    }

    /// Writes a target's state, or deletes it if the ledger no longer has the target.
    pub fn save_target(&self, target: &TargetId, ledger: &Ledger) -> Result<()> {
        match TargetRow::of(target, ledger) {
            Some(row) => self.put_target(target, &row),
            None => self.sql.execute("DELETE FROM targets WHERE target = ?", [Json(target)]),
        }
    }

    pub fn put_target(&self, target: &TargetId, row: &TargetRow) -> Result<()> {
        self.sql.execute("INSERT OR REPLACE INTO targets VALUES (?, ?)", (Json(target), Json(row)))
    }

    /// Writes a mark, or deletes it if the ledger no longer has the mark.
    pub fn save_mark(&self, key: &MarkKey, ledger: &Ledger) -> Result<()> {
        let Some(mark) = ledger.marks.get(key) else {
            return self.sql.execute("DELETE FROM marks WHERE key = ?", [Json(key)]);
        };
        self.put_mark(key, mark)
    }

    /// Deletes every target and every mark.
    pub fn clear(&self) -> Result<()> {
        self.sql.execute_batch("DELETE FROM targets; DELETE FROM marks")
    }

    pub fn put_mark(&self, key: &MarkKey, mark: &Mark) -> Result<()> {
        let statement = "INSERT INTO marks VALUES (?, ?) ON CONFLICT DO UPDATE SET data = excluded.data";
        self.sql.execute(statement, (Json(key), Json(mark)))
    }
}
