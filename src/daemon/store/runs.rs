//! Runs, with their graphs, their jobs, and the records of those jobs' steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rusqlite::Row;

use super::Result;
use super::sql::{Json, Sql, json_column, read_id, read_target, signed, target_parameters};
use crate::base::time::Time;
use crate::engine::{Job, JobId, Origin, Records, Run, RunId, RunProgress, RunStatus, StepRef, StepRun};
use crate::model::catalog::TargetId;

const SELECT_SUMMARY: &str = "SELECT id, status, origin, progress FROM runs";

/// A run without its jobs.
pub struct RunSummary {
    pub id: RunId,
    pub status: RunStatus,
    pub origin: Arc<Origin>,
    pub progress: RunProgress,
}

#[derive(Clone, Copy)]
pub struct RunTables<'a> {
    pub(super) sql: &'a Sql,
}

impl RunTables<'_> {
    pub fn summary(&self, id: RunId) -> Result<Option<RunSummary>> {
        self.sql.row(&format!("{SELECT_SUMMARY} WHERE id = ?"), [signed(id)], read_summary)
    }

    pub fn get(&self, id: RunId) -> Result<Option<Run>> {
        let Some(RunSummary { origin, progress, .. }) = self.summary(id)? else { return Ok(None) };
        let nodes = self.sql.json("SELECT data FROM graphs WHERE run = ?", [signed(id)])?.unwrap_or_default();
        let mut jobs = self.sql.json_rows("SELECT data FROM jobs WHERE run = ? ORDER BY position", [signed(id)])?;
        let query = "SELECT DISTINCT job FROM step_records WHERE run = ?";
        let with_records_apart: Vec<u64> = self.sql.rows(query, [signed(id)], read_id)?;
        for index in with_records_apart {
            let index = index as usize;
            if let Some(job) = jobs.get_mut(index) {
                self.add_records(JobId { run: id, index }, job)?;
            }
        }
        Ok(Some(Run { id, origin, nodes, jobs, progress }))
    }

    /// Lists runs, newest first, starting below the id `before`.
    pub fn list(&self, pipeline: Option<&str>, before: RunId, limit: usize) -> Result<Vec<RunSummary>> {
        match pipeline {
            Some(pipeline) => {
                let query = format!("{SELECT_SUMMARY} WHERE pipeline = ? AND id < ? ORDER BY id DESC LIMIT ?");
                self.sql.rows(&query, (pipeline, signed(before), signed(limit)), read_summary)
            }
            None => {
                let query = format!("{SELECT_SUMMARY} WHERE id < ? ORDER BY id DESC LIMIT ?");
                self.sql.rows(&query, (signed(before), signed(limit)), read_summary)
            }
        }
    }

    pub fn ids(&self) -> Result<BTreeSet<RunId>> {
        self.sql.rows("SELECT id FROM runs", [], read_id)
    }

    /// Lists the runs that ended before a time.
    pub fn ended_before(&self, time: Time) -> Result<Vec<RunId>> {
        let query = "SELECT id, progress -> 'ended' FROM runs WHERE ended";
        let ended_runs: Vec<(RunId, Time)> =
            self.sql.rows(query, [], |row| Ok((read_id(row)?, json_column(row, 1)?)))?;
        Ok(ended_runs.into_iter().filter(|(_, ended)| *ended < time).map(|(id, _)| id).collect())
    }

    /// Lists the targets of a run's jobs, in order.
    pub fn targets_of(&self, run: RunId) -> Result<Vec<TargetId>> {
        let query = "SELECT service, environment, infrastructure FROM jobs
                     WHERE run = ? AND service IS NOT NULL ORDER BY position";
        self.sql.rows(query, [signed(run)], read_target)
    }

    /// Returns the newest job on a target, with its run's id.
    pub fn last_job(&self, target: &TargetId) -> Result<Option<(RunId, Job)>> {
        let query = "SELECT run, position, data FROM jobs
                     WHERE service = ? AND environment = ? AND infrastructure = ? ORDER BY run DESC LIMIT 1";
        let found = self.sql.row(query, target_parameters(target), |row| {
            let id = JobId { run: read_id(row)?, index: row.get::<_, i64>(1)? as usize };
            Ok((id, json_column(row, 2)?))
        })?;
        let Some((id, mut job)) = found else { return Ok(None) };
        self.add_records(id, &mut job)?;
        Ok(Some((id.run, job)))
    }

    /// Gives a job that has been read from its row the records that are stored apart.
    fn add_records(&self, id: JobId, job: &mut Job) -> Result<()> {
        let query = "SELECT data FROM step_records WHERE run = ? AND job = ? AND stage = ? ORDER BY position";
        for (position, stage) in job.stages.iter_mut().enumerate() {
            if stage.steps.is_empty() {
                let key = (signed(id.run), signed(id.index), signed(position));
                stage.steps = self.sql.rows(query, key, |row| json_column::<StepRun>(row, 0))?;
            }
        }
        Ok(())
    }

    pub fn delete(&self, id: RunId) -> Result<()> {
        self.sql.execute("DELETE FROM step_records WHERE run = ?", [signed(id)])?;
        self.sql.execute("DELETE FROM jobs WHERE run = ?", [signed(id)])?;
        self.sql.execute("DELETE FROM graphs WHERE run = ?", [signed(id)])?;
        self.sql.execute("DELETE FROM runs WHERE id = ?", [signed(id)])
    }

    pub(super) fn unfinished(&self) -> Result<BTreeMap<RunId, Run>> {
        let ids: Vec<RunId> = self.sql.rows("SELECT id FROM runs WHERE NOT ended", [], read_id)?;
        let mut runs = BTreeMap::new();
        for id in ids {
            if let Some(run) = self.get(id)? {
                runs.insert(id, run);
            }
        }
        Ok(runs)
    }

    /// Returns the newest run's id, or 0 if there is no run.
    pub(super) fn last_id(&self) -> Result<RunId> {
        Ok(self.sql.number("SELECT coalesce(max(id), 0) FROM runs", [])? as RunId)
    }

    /// Writes a new run and its graph. Its jobs are written by [`Self::save_job`].
    pub(super) fn insert(&self, run: &Run) -> Result<()> {
        let id = signed(run.id);
        let has_ended = run.progress.ended.is_some();
        let row = (id, &run.origin.pipeline, Json(run.status()), has_ended, Json(&run.origin), Json(&run.progress));
        self.sql.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?)", row)?;
        self.sql.execute("INSERT INTO graphs VALUES (?, ?)", (id, Json(&run.nodes)))
    }

    pub(super) fn update_progress(&self, run: &Run) -> Result<()> {
        let has_ended = run.progress.ended.is_some();
        self.sql.execute(
            "UPDATE runs SET status = ?, ended = ?, progress = ? WHERE id = ?",
            (Json(run.status()), has_ended, Json(&run.progress), signed(run.id)),
        )
    }

    /// Writes a job without the records that are stored apart. [`Self::save_record`] writes those that have changed.
    pub(super) fn save_job(&self, id: JobId, job: &Job) -> Result<()> {
        if !job.stages.iter().any(|stage| stage.steps.are_stored_apart()) {
            return self.put_job(id, job);
        }
        let mut rest = job.clone();
        for stage in &mut rest.stages {
            if stage.steps.are_stored_apart() {
                stage.steps = Records::default();
            }
        }
        self.put_job(id, &rest)
    }

    pub(super) fn save_record(&self, id: JobId, at: StepRef, record: &StepRun) -> Result<()> {
        self.sql.execute(
            "INSERT INTO step_records VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET data = excluded.data",
            (signed(id.run), signed(id.index), signed(at.stage), signed(at.index), Json(record)),
        )
    }

    /// Writes a job's row, with every record that the job has.
    pub(super) fn put_job(&self, id: JobId, job: &Job) -> Result<()> {
        let target = job.work.target.as_ref();
        let service = target.map(|target| &target.service);
        let environment = target.map(|target| &target.environment);
        let infrastructure = target.map(|target| &target.infrastructure);
        self.sql.execute(
            "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET data = excluded.data",
            (signed(id.run), signed(id.index), service, environment, infrastructure, Json(job)),
        )
    }
}

fn read_summary(row: &Row) -> rusqlite::Result<RunSummary> {
    Ok(RunSummary {
        id: read_id(row)?,
        status: json_column(row, 1)?,
        origin: json_column(row, 2)?,
        progress: json_column(row, 3)?,
    })
}
