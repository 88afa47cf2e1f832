//! The messages that are to be sent, and the alerts that are open.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Json, Result, Store, column, signed};
use crate::base::time::Time;
use crate::daemon::notifications::content::{Alert, Message};
use crate::model::plan::Route;

/// How many that have been sent or given up are kept.
const KEPT: i64 = 5000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutboxMessage {
    #[serde(skip)]
    pub id: u64,
    /// The name of its notification.
    pub route: String,
    pub message: Message,
    pub state: OutboxState,
    pub tries: u32,
    /// When it is next tried, or when it was last.
    pub due: Time,
    /// Until when its service has asked belay to wait.
    pub not_before: Time,
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OutboxState {
    Waiting,
    Sent,
    Failed,
}

fn letter(row: &rusqlite::Row) -> rusqlite::Result<OutboxMessage> {
    Ok(OutboxMessage { id: row.get::<_, i64>(0)? as u64, ..column(row, 1)? })
}

impl Store {
    /// Does nothing if the route has had a letter with that key.
    pub fn add_letter(&self, route: &str, key: Option<&str>, message: Message) -> Result<()> {
        let due = message.notice.at;
        let letter = OutboxMessage {
            id: 0,
            route: route.to_owned(),
            message,
            state: OutboxState::Waiting,
            tries: 0,
            due,
            not_before: Time(0),
            problem: None,
        };
        self.write(
            "INSERT OR IGNORE INTO outbox (route, key, waiting, data) VALUES (?, ?, 1, ?)",
            (route, key, Json(letter)),
        )
    }

    pub fn save_letter(&self, letter: &OutboxMessage) -> Result<()> {
        let (id, is_waiting) = (signed(letter.id), letter.state == OutboxState::Waiting);
        self.write("UPDATE outbox SET waiting = ?, data = ? WHERE id = ?", (is_waiting, Json(letter), id))?;
        self.write("DELETE FROM outbox WHERE id < ? AND NOT waiting", [id - KEPT])
    }

    /// Returns the oldest letter that waits on each route.
    pub fn next_letters(&self) -> Result<Vec<OutboxMessage>> {
        self.rows(
            "SELECT id, data FROM outbox WHERE id IN (SELECT min(id) FROM outbox WHERE waiting GROUP BY route)",
            [],
            letter,
        )
    }

    /// Returns the last letter that a route has finished with.
    pub fn last_letter(&self, route: &str) -> Result<Option<OutboxMessage>> {
        Ok(self
            .rows(
                "SELECT id, data FROM outbox WHERE +route = ? AND NOT waiting ORDER BY id DESC LIMIT 1",
                [route],
                letter,
            )?
            .pop())
    }

    /// Lists letters, newest first.
    pub fn letters(&self, limit: usize) -> Result<Vec<OutboxMessage>> {
        self.rows("SELECT id, data FROM outbox ORDER BY id DESC LIMIT ?", [signed(limit)], letter)
    }

    pub fn letters_waiting(&self) -> Result<i64> {
        Ok(self.value("SELECT count(*) FROM outbox WHERE waiting", [])?.unwrap_or(0))
    }

    /// Counts a route's letters whose keys are `family`, a space, and more.
    pub fn letters_of(&self, route: &str, family: &str) -> Result<usize> {
        let sql = "SELECT count(*) FROM outbox WHERE route = ?1 AND key > ?2 || ' ' AND key < ?2 || '!'";
        Ok(self.value::<i64>(sql, [route, family])?.unwrap_or(0) as usize)
    }

    /// Returns whether the route had not been told of it.
    pub fn open_alert(&self, alert: &Alert, name: &str, route: &Route) -> Result<bool> {
        self.write("INSERT OR IGNORE INTO alerts VALUES (?, ?, ?)", (Json(alert), name, Json(route)))?;
        Ok(self.connection.changes() > 0)
    }

    /// Returns the routes that had been told of it, as they were then.
    pub fn close_alert(&self, alert: &Alert) -> Result<Vec<(String, Route)>> {
        let sql = "DELETE FROM alerts WHERE alert = ? RETURNING route, data";
        self.rows(sql, [Json(alert)], |row| Ok((row.get(0)?, column(row, 1)?)))
    }
}
