//! The notifications that wait to be sent, and the latest that were sent or given up.

use rusqlite::Row;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Result;
use super::sql::{Json, Sql, json_column, read_id, signed};
use crate::base::time::Time;
use crate::daemon::notifications::content::Message;

/// How many messages are kept after they have been sent or given up.
const FINISHED_MESSAGES_KEPT: i64 = 5000;

/// A message for one route, and how far sending it has got.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutboxMessage {
    #[serde(skip)]
    pub id: u64,
    /// The name of the route to send it to. That is the name of its `notification` entity, with `#2` and so on for
    /// further addresses.
    pub route: String,
    pub message: Message,
    pub state: OutboxState,
    pub tries: u32,
    /// The time of the next try while the message waits, and of the last try afterwards.
    pub due: Time,
    /// Until when the receiving service has asked belay to wait.
    pub not_before: Time,
    /// Why the last try failed, if it did.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OutboxState {
    Waiting,
    Sent,
    Failed,
}

pub struct OutboxTable<'a> {
    pub(super) sql: &'a Sql,
}

impl OutboxTable<'_> {
    /// Queues a message. `key` deduplicates: nothing is queued if the route has had a message with that key.
    pub fn add(&self, route: &str, key: Option<&str>, message: Message) -> Result<()> {
        let queued = OutboxMessage {
            id: 0,
            route: route.to_owned(),
            due: message.summary.at,
            message,
            state: OutboxState::Waiting,
            tries: 0,
            not_before: Time(0),
            problem: None,
        };
        let statement = "INSERT OR IGNORE INTO outbox (route, key, waiting, data) VALUES (?, ?, 1, ?)";
        self.sql.execute(statement, (route, key, Json(queued)))
    }

    /// Saves a message's progress, and deletes the finished messages that are much older.
    pub fn update(&self, message: &OutboxMessage) -> Result<()> {
        let id = signed(message.id);
        let is_waiting = message.state == OutboxState::Waiting;
        self.sql.execute("UPDATE outbox SET waiting = ?, data = ? WHERE id = ?", (is_waiting, Json(message), id))?;
        self.sql.execute("DELETE FROM outbox WHERE id < ? AND NOT waiting", [id - FINISHED_MESSAGES_KEPT])
    }

    /// Returns the oldest waiting message of each route, whether or not it is due yet.
    pub fn next_per_route(&self) -> Result<Vec<OutboxMessage>> {
        let query = "SELECT id, data FROM outbox WHERE id IN (SELECT min(id) FROM outbox WHERE waiting GROUP BY route)";
        self.sql.rows(query, [], read_message)
    }

    /// Returns a route's latest message that was sent or given up.
    pub fn last_finished(&self, route: &str) -> Result<Option<OutboxMessage>> {
        // The `+` keeps SQLite from using the index on `route`, so that it reads by id and stops at the first match.
        let query = "SELECT id, data FROM outbox WHERE +route = ? AND NOT waiting ORDER BY id DESC LIMIT 1";
        self.sql.row(query, [route], read_message)
    }

    /// Lists messages, newest first.
    pub fn list(&self, limit: usize) -> Result<Vec<OutboxMessage>> {
        self.sql.rows("SELECT id, data FROM outbox ORDER BY id DESC LIMIT ?", [signed(limit)], read_message)
    }

    pub fn count_waiting(&self) -> Result<i64> {
        self.sql.number("SELECT count(*) FROM outbox WHERE waiting", [])
    }

    /// Counts a route's messages whose keys are `prefix`, a space, and more.
    pub fn count_with_key_prefix(&self, route: &str, prefix: &str) -> Result<usize> {
        // `!` is the character after the space.
        let query = "SELECT count(*) FROM outbox WHERE route = ?1 AND key > ?2 || ' ' AND key < ?2 || '!'";
        Ok(self.sql.number(query, [route, prefix])? as usize)
    }
}

fn read_message(row: &Row) -> rusqlite::Result<OutboxMessage> {
    Ok(OutboxMessage { id: read_id(row)?, ..json_column(row, 1)? })
}
