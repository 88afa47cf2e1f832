//! Releases: what each deployment put on its target.
//!
//! A release holds its whole spec, so its JSON is large. Queries that need only a field or two of many releases read
//! them from the DORA records, in the table `shipments`.

use std::collections::{BTreeSet, HashSet};

use super::Result;
use super::fingerprints::{FingerprintKey, FingerprintTable};
use super::sql::{Json, Sql, json_column, read_id, read_target, signed, target_parameters};
use crate::base::time::Time;
use crate::engine::{Release, ReleaseId, RunId};
use crate::model::catalog::TargetId;

const OF_TARGET: &str = "service = ?1 AND environment = ?2 AND infrastructure = ?3";

#[derive(Clone, Copy)]
pub struct ReleaseTable<'a> {
    pub(super) sql: &'a Sql,
}

impl ReleaseTable<'_> {
    pub fn get(&self, id: ReleaseId) -> Result<Option<Release>> {
        self.sql.json("SELECT data FROM releases WHERE id = ?", [signed(id)])
    }

    /// Lists a target's releases, newest first, up to and including the first for which `is_last` holds.
    pub fn list_back_through(
        &self,
        target: &TargetId,
        mut is_last: impl FnMut(&Release) -> bool,
    ) -> Result<Vec<Release>> {
        let query =
            "SELECT data FROM releases WHERE service = ? AND environment = ? AND infrastructure = ? ORDER BY id DESC";
        let mut statement = self.sql.prepare(query)?;
        let mut releases = Vec::new();
        for release in statement.query_map(target_parameters(target), |row| json_column(row, 0))? {
            let release = release?;
            let has_ended = is_last(&release);
            releases.push(release);
            if has_ended {
                break;
            }
        }
        Ok(releases)
    }

    /// Lists a target's latest releases, newest first. A `count` of 0 is taken for 1.
    pub fn latest(&self, target: &TargetId, count: usize) -> Result<Vec<Release>> {
        let mut listed = 0;
        self.list_back_through(target, |_| {
            listed += 1;
            listed >= count
        })
    }

    /// Lists every target of a service that has had a release, even a target that has been removed.
    pub fn targets_of(&self, service: &str) -> Result<Vec<TargetId>> {
        let query = "SELECT DISTINCT service, environment, infrastructure FROM releases WHERE service = ?";
        self.sql.rows(query, [service], read_target)
    }

    /// Lists the releases that no run made.
    pub fn adopted(&self) -> Result<Vec<Release>> {
        let query = "SELECT releases.data FROM shipments JOIN releases USING (id) WHERE shipments.data ->> 'run' = 0";
        self.sql.rows(query, [], |row| json_column(row, 0))
    }

    pub fn ids(&self) -> Result<BTreeSet<ReleaseId>> {
        self.sql.rows("SELECT id FROM releases", [], read_id)
    }

    /// Lists the ids of a target's releases, oldest first.
    pub fn ids_of(&self, target: &TargetId) -> Result<Vec<ReleaseId>> {
        self.sql.rows(
            &format!("SELECT id FROM releases WHERE {OF_TARGET} ORDER BY id"),
            target_parameters(target),
            read_id,
        )
    }

    /// Lists the runs that made the stored releases.
    pub fn run_ids(&self) -> Result<BTreeSet<RunId>> {
        self.sql.rows("SELECT shipments.data ->> 'run' FROM shipments JOIN releases USING (id)", [], read_id)
    }

    /// Lists the releases that started before a time, oldest first.
    ///
    /// The newest release of all is left out. It must never be pruned, because the next id comes from it.
    pub fn started_before(&self, time: Time) -> Result<Vec<(TargetId, ReleaseId)>> {
        let query = "SELECT id, shipments.data -> 'target' FROM shipments JOIN releases USING (id)
                     WHERE started < ? AND id < (SELECT max(id) FROM releases) ORDER BY id";
        self.sql.rows(query, [time.0], |row| Ok((json_column(row, 1)?, read_id(row)?)))
    }

    /// Returns the oldest of a target's last `count` successful releases, counting back from the release `up_to`.
    ///
    /// Releases that were rolled back do not count. For example, if 3, 5, 8 and 9 have succeeded, a `count` of 2 up to
    /// 8 gives 5.
    pub fn oldest_of_last(&self, target: &TargetId, count: usize, up_to: ReleaseId) -> Result<Option<ReleaseId>> {
        let query = format!(
            "SELECT id FROM releases JOIN shipments USING (id)
             WHERE {OF_TARGET} AND id <= ?4 AND shipments.data ->> 'status' = 'succeeded' ORDER BY id DESC LIMIT ?5"
        );
        let parameters = (&target.service, &target.environment, &target.infrastructure, signed(up_to), signed(count));
        let newest_first: Vec<ReleaseId> = self.sql.rows(&query, parameters, read_id)?;
        Ok(newest_first.last().copied())
    }

    /// Deletes some of a target's releases.
    ///
    /// When the last release with a fingerprint goes, that fingerprint's row in `fingerprints` goes too, as there is
    /// nothing left to promote with it. The row stays if `is_under_way` holds for the release.
    pub fn delete(&self, target: &TargetId, ids: &[ReleaseId], is_under_way: impl Fn(&Release) -> bool) -> Result<()> {
        let mut deleted_fingerprints = HashSet::new();
        for id in ids {
            let Some(release) = self.get(*id)? else { continue };
            self.sql.execute("DELETE FROM releases WHERE id = ?", [signed(release.id)])?;
            if let Some(fingerprint) = release.spec.subject
                && !is_under_way(&release)
            {
                deleted_fingerprints.insert((release.origin.pipeline.clone(), fingerprint));
            }
        }

        // `recipe` is the stored key of a release's spec.
        let query = format!("SELECT data ->> '$.recipe.subject' FROM releases WHERE {OF_TARGET}");
        let remaining: Vec<Option<String>> = self.sql.rows(&query, target_parameters(target), |row| row.get(0))?;
        let fingerprints = FingerprintTable { sql: self.sql };
        for (pipeline, fingerprint) in deleted_fingerprints {
            if !remaining.contains(&Some(fingerprint.to_string())) {
                fingerprints.delete(FingerprintKey { pipeline: &pipeline, target, fingerprint })?;
            }
        }
        Ok(())
    }

    /// Returns the newest release's id, or 0 if there is no release.
    pub(super) fn last_id(&self) -> Result<ReleaseId> {
        Ok(self.sql.number("SELECT coalesce(max(id), 0) FROM releases", [])? as ReleaseId)
    }

    pub(super) fn save(&self, release: &Release) -> Result<()> {
        let target = &release.target;
        self.sql.execute(
            "INSERT OR REPLACE INTO releases VALUES (?, ?, ?, ?, ?)",
            (signed(release.id), &target.service, &target.environment, &target.infrastructure, Json(release)),
        )
    }

    /// Moves all of a target's releases to its new name.
    pub(super) fn rename_target(&self, old: &TargetId, new: &TargetId) -> Result<()> {
        let statement = format!(
            "UPDATE releases
             SET service = ?4, environment = ?5, infrastructure = ?6, data = json_set(data, '$.target', json(?7))
             WHERE {OF_TARGET}"
        );
        let parameters = (
            &old.service,
            &old.environment,
            &old.infrastructure,
            &new.service,
            &new.environment,
            &new.infrastructure,
            Json(new),
        );
        self.sql.execute(&statement, parameters)
    }
}
