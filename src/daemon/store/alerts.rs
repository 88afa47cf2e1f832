//! The open alerts: incidents that were sent to a route, and are not resolved yet.
//!
//! They are stored so that a pager can be told when its incident is over, and so that a route hears of drift only once.

use super::Result;
use super::sql::{Json, Sql, json_column};
use crate::daemon::notifications::content::Alert;
use crate::model::plan::Route;

pub struct AlertTable<'a> {
    pub(super) sql: &'a Sql,
}

impl AlertTable<'_> {
    /// Records that an alert is sent to a route. Returns false if it was open on that route already.
    pub fn open(&self, alert: &Alert, route_name: &str, route: &Route) -> Result<bool> {
        self.sql.execute("INSERT OR IGNORE INTO alerts VALUES (?, ?, ?)", (Json(alert), route_name, Json(route)))?;
        Ok(self.sql.changes() > 0)
    }

    /// Closes an alert. Returns the routes that it was open on, by name, as they were when it opened.
    pub fn close(&self, alert: &Alert) -> Result<Vec<(String, Route)>> {
        let statement = "DELETE FROM alerts WHERE alert = ? RETURNING route, data";
        self.sql.rows(statement, [Json(alert)], |row| Ok((row.get(0)?, json_column(row, 1)?)))
    }
}
