//! Reads past runs and releases.

use std::sync::Arc;

use rusqlite::Row;

use super::{Result, Store, column, signed};
use crate::engine::{Job, Origin, Release, ReleaseId, Run, RunId, RunProgress, RunStatus};
use crate::model::catalog::TargetId;

/// A run without its jobs.
pub struct RunSummary {
    pub id: RunId,
    pub status: RunStatus,
    pub origin: Arc<Origin>,
    pub progress: RunProgress,
}

const SUMMARY: &str = "SELECT id, status, origin, progress FROM runs";

fn summary(row: &Row) -> rusqlite::Result<RunSummary> {
    Ok(RunSummary {
        id: row.get::<_, i64>(0)? as RunId,
        status: column(row, 1)?,
        origin: column(row, 2)?,
        progress: column(row, 3)?,
    })
}

fn target(row: &Row) -> rusqlite::Result<TargetId> {
    Ok(TargetId { service: row.get(0)?, environment: row.get(1)?, infrastructure: row.get(2)? })
}

impl Store {
    pub fn run_summary(&self, id: RunId) -> Result<Option<RunSummary>> {
        Ok(self.rows(&format!("{SUMMARY} WHERE id = ?"), [signed(id)], summary)?.pop())
    }

    pub fn run(&self, id: RunId) -> Result<Option<Run>> {
        let Some(RunSummary { origin, progress, .. }) = self.run_summary(id)? else { return Ok(None) };
        let nodes = self.json("SELECT data FROM graphs WHERE run = ?", [signed(id)])?.unwrap_or_default();
        let jobs =
            self.rows("SELECT data FROM jobs WHERE run = ? ORDER BY position", [signed(id)], |row| column(row, 0))?;
        Ok(Some(Run { id, origin, nodes, jobs, progress }))
    }

    /// Lists runs, newest first, starting below the id `before`.
    pub fn runs(&self, pipeline: Option<&str>, before: RunId, limit: usize) -> Result<Vec<RunSummary>> {
        let (before, limit) = (signed(before), signed(limit));
        match pipeline {
            Some(id) => self.rows(
                &format!("{SUMMARY} WHERE pipeline = ? AND id < ? ORDER BY id DESC LIMIT ?"),
                (id, before, limit),
                summary,
            ),
            None => self.rows(&format!("{SUMMARY} WHERE id < ? ORDER BY id DESC LIMIT ?"), (before, limit), summary),
        }
    }

    pub fn targets_of(&self, run: RunId) -> Result<Vec<TargetId>> {
        let sql = "SELECT service, environment, infrastructure FROM jobs WHERE run = ? AND service IS NOT NULL ORDER BY position";
        self.rows(sql, [signed(run)], target)
    }

    /// Returns the newest job on a target, with its run's id.
    pub fn last_job(&self, target: &TargetId) -> Result<Option<(RunId, Job)>> {
        let sql = "SELECT run, data FROM jobs WHERE service = ? AND environment = ? AND infrastructure = ? ORDER BY run DESC LIMIT 1";
        let parameters = [&target.service, &target.environment, &target.infrastructure];
        Ok(self.rows(sql, parameters, |row| Ok((row.get::<_, i64>(0)? as RunId, column(row, 1)?)))?.pop())
    }

    pub fn release(&self, id: ReleaseId) -> Result<Option<Release>> {
        self.json("SELECT data FROM releases WHERE id = ?", [signed(id)])
    }

    /// Lists a target's releases, newest first, for as long as `more` holds of the last one listed.
    pub fn releases(&self, target: &TargetId, mut more: impl FnMut(&Release) -> bool) -> Result<Vec<Release>> {
        let sql =
            "SELECT data FROM releases WHERE service = ? AND environment = ? AND infrastructure = ? ORDER BY id DESC";
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut releases = Vec::new();
        for release in
            statement.query_map([&target.service, &target.environment, &target.infrastructure], |row| column(row, 0))?
        {
            releases.push(release?);
            if !releases.last().is_some_and(&mut more) {
                break;
            }
        }
        Ok(releases)
    }

    /// Lists every target of a service that has had a release, even one that has been removed.
    pub fn released_targets(&self, service: &str) -> Result<Vec<TargetId>> {
        self.rows(
            "SELECT DISTINCT service, environment, infrastructure FROM releases WHERE service = ?",
            [service],
            target,
        )
    }
}
