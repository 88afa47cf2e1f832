//! The events that reached a trigger: firings of schedules, webhook calls and new artifacts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Result;
use super::sql::{Json, Sql, json_column, signed};
use crate::base::snapshot::ObjectId;
use crate::base::time::Time;
use crate::engine::RunId;

/// How many deliveries without a key are kept. There must be a limit, because anyone can cause such a delivery.
const KEYLESS_DELIVERIES_KEPT: i64 = 1000;

/// One firing of a schedule, call of a webhook, or new artifact, and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub at: Time,
    /// `schedule`, `webhook`, `artifact` or `git`.
    pub kind: String,
    pub pipeline: Option<String>,
    /// The scheduled instant, the delivery's id or the tag.
    pub event: Option<String>,
    pub verdict: DeliveryOutcome,
    pub detail: String,
    pub runs: Vec<RunId>,
    /// The hash of a webhook's body.
    pub digest: Option<ObjectId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DeliveryOutcome {
    Accepted,
    /// The trigger's own `if` or `select` passed it over.
    Ignored,
    /// Every target was frozen, held, paused or up to date.
    Skipped,
    Missed,
    Duplicate,
    Rejected,
}

impl Delivery {
    pub fn new(
        at: Time,
        kind: &str,
        pipeline: Option<&str>,
        verdict: DeliveryOutcome,
        detail: impl Into<String>,
    ) -> Self {
        Self {
            at,
            kind: kind.to_owned(),
            pipeline: pipeline.map(str::to_owned),
            event: None,
            verdict,
            detail: detail.into(),
            runs: Vec::new(),
            digest: None,
        }
    }
}

pub struct DeliveryTable<'a> {
    pub(super) sql: &'a Sql,
}

impl DeliveryTable<'_> {
    /// Records a delivery. `key` names its event, so that [`Self::get`] can recognise a duplicate.
    pub fn add(&self, key: Option<&str>, delivery: &Delivery) -> Result<()> {
        let row = (&delivery.pipeline, key, Json(delivery));
        self.sql.execute("INSERT INTO deliveries (pipeline, key, data) VALUES (?, ?, ?)", row)?;
        // Each new row pushes exactly one old row out of the window. A row with a key stays, to recognise duplicates.
        let expired = self.sql.last_inserted_id() - KEYLESS_DELIVERIES_KEPT;
        self.sql.execute("DELETE FROM deliveries WHERE id = ? AND key IS NULL", [expired])
    }

    /// Returns the delivery that was recorded with this key for a pipeline, if the event has come before.
    pub fn get(&self, pipeline: &str, key: &str) -> Result<Option<Delivery>> {
        self.sql.json("SELECT data FROM deliveries WHERE pipeline = ? AND key = ?", [pipeline, key])
    }

    /// Lists deliveries, newest first.
    pub fn list(&self, pipeline: Option<&str>, limit: usize) -> Result<Vec<Delivery>> {
        // The `+` keeps SQLite from using the index on `pipeline`, so that it reads by id and stops at the limit.
        let query = "SELECT data FROM deliveries WHERE ?1 IS NULL OR +pipeline = ?1 ORDER BY id DESC LIMIT ?2";
        self.sql.json_rows(query, (pipeline, signed(limit)))
    }

    /// Lists the latest calls of webhooks that have used up a key, each with that key, oldest first.
    pub fn latest_calls(&self, limit: usize) -> Result<Vec<(String, Delivery)>> {
        let query = "SELECT key, data FROM
                     (SELECT * FROM deliveries WHERE key GLOB 'webhook*' ORDER BY id DESC LIMIT ?) ORDER BY id";
        self.sql.rows(query, [signed(limit)], |row| Ok((row.get(0)?, json_column(row, 1)?)))
    }

    /// Deletes the records of schedules that fired before a time.
    pub fn delete_firings_before(&self, time: Time) -> Result<()> {
        let statement = "DELETE FROM deliveries WHERE data ->> 'kind' = 'schedule' AND data -> 'at' < ?";
        self.sql.execute(statement, [Json(time)])
    }
}
