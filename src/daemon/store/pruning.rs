//! Finds and deletes what is old. The daemon says what must stay all the same.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::{Json, Result, Store, column, signed};
use crate::base::snapshot::{Entry, ObjectId, Tree};
use crate::base::time::Time;
use crate::engine::{Release, ReleaseId, RunId};
use crate::model::catalog::TargetId;

const OF_TARGET: &str = "service = ?1 AND environment = ?2 AND infrastructure = ?3";

fn number(row: &rusqlite::Row) -> rusqlite::Result<u64> {
    row.get::<_, i64>(0).map(|id| id as u64)
}

impl Store {
    /// Lists the releases that began before a time, oldest first. The newest stays, as the next id comes from it.
    pub fn releases_before(&self, time: Time) -> Result<Vec<(TargetId, ReleaseId)>> {
        let sql = "SELECT id, shipments.data -> 'target' FROM shipments JOIN releases USING (id)
                   WHERE started < ? AND id < (SELECT max(id) FROM releases) ORDER BY id";
        self.rows(sql, [time.0], |row| Ok((column(row, 1)?, number(row)?)))
    }

    /// Returns the oldest of a target's last successful releases that nobody rolled back, up to one of them.
    pub fn oldest_of_last(&self, target: &TargetId, count: usize, up_to: ReleaseId) -> Result<Option<ReleaseId>> {
        let sql = format!(
            "SELECT id FROM releases JOIN shipments USING (id)
             WHERE {OF_TARGET} AND id <= ?4 AND shipments.data ->> 'status' = 'succeeded' ORDER BY id DESC LIMIT ?5"
        );
        Ok(self
            .rows(
                &sql,
                (&target.service, &target.environment, &target.infrastructure, signed(up_to), signed(count)),
                number,
            )?
            .pop())
    }

    /// Also forgets the last commit of a fingerprint that no release has any more, unless it `is_under_way`.
    pub fn delete_releases(
        &self,
        target: &TargetId,
        ids: &[ReleaseId],
        is_under_way: impl Fn(&Release) -> bool,
    ) -> Result<()> {
        let mut keys = HashSet::new();
        for release in ids.iter().filter_map(|id| self.release(*id).transpose()) {
            let release = release?;
            self.write("DELETE FROM releases WHERE id = ?", [signed(release.id)])?;
            keys.extend(
                release
                    .spec
                    .subject
                    .filter(|_| !is_under_way(&release))
                    .map(|subject| (release.origin.pipeline.clone(), subject)),
            );
        }
        let sql = format!("SELECT data ->> '$.recipe.subject' FROM releases WHERE {OF_TARGET}");
        let left = self.rows(&sql, [&target.service, &target.environment, &target.infrastructure], |row| {
            row.get::<_, Option<String>>(0)
        })?;
        let mut unused = keys.iter().filter(|(_, subject)| !left.contains(&Some(subject.to_string())));
        unused.try_for_each(|(pipeline, subject)| {
            self.write("DELETE FROM fingerprints WHERE key = ?", [Json((pipeline, target, subject))])
        })
    }

    /// Lists the runs that ended before a time.
    pub fn runs_before(&self, time: Time) -> Result<Vec<RunId>> {
        let all = self.rows("SELECT id, progress -> 'ended' FROM runs WHERE ended", [], |row| {
            Ok((number(row)?, column::<Time>(row, 1)?))
        })?;
        Ok(all.into_iter().filter(|(_, ended)| *ended < time).map(|(id, _)| id).collect())
    }

    pub fn runs_of_releases(&self) -> Result<BTreeSet<RunId>> {
        Ok(self
            .rows("SELECT shipments.data ->> 'run' FROM shipments JOIN releases USING (id)", [], number)?
            .into_iter()
            .collect())
    }

    pub fn delete_run(&self, id: RunId) -> Result<()> {
        let all =
            ["DELETE FROM jobs WHERE run = ?", "DELETE FROM graphs WHERE run = ?", "DELETE FROM runs WHERE id = ?"];
        all.into_iter().try_for_each(|sql| self.write(sql, [signed(id)]))
    }

    /// Deletes the records of old scheduled firings, and the figures of releases that no metric reaches.
    pub fn delete_records(&self, firings_before: Time, figures_before: Time) -> Result<()> {
        self.write(
            "DELETE FROM deliveries WHERE data ->> 'kind' = 'schedule' AND data -> 'at' < ?",
            [Json(firings_before)],
        )?;
        self.write(
            "DELETE FROM shipments WHERE started < ? AND id NOT IN (SELECT id FROM releases)",
            [figures_before.0],
        )
    }

    /// Lists the runs and the releases that there are.
    pub fn ids(&self) -> Result<[BTreeSet<u64>; 2]> {
        let all = |sql| Ok::<_, super::StoreError>(BTreeSet::from_iter(self.rows(sql, [], number)?));
        Ok([all("SELECT id FROM runs")?, all("SELECT id FROM releases")?])
    }

    /// Lists the objects that no stored record and none of `roots` leads to, each folder before what is in it.
    pub fn unused_objects(&self, roots: Vec<ObjectId>) -> Result<Vec<ObjectId>> {
        self.begin()?;
        let mut roots = BTreeSet::from_iter(roots);
        // A commit names its snapshot so, wherever it is stored.
        for (table, column) in
            [("runs", "origin"), ("jobs", "data"), ("releases", "data"), ("refs", "data"), ("fingerprints", "data")]
        {
            self.rows(&format!("SELECT {column} FROM {table}"), [], |row| {
                let named = row.get_ref(0)?.as_str()?.split("\"tree\":\"").skip(1);
                roots.extend(named.filter_map(|rest| ObjectId::try_from(rest.split('"').next()?.to_owned()).ok()));
                Ok(())
            })?;
        }
        let used = self.objects_in(roots)?;
        let all = self.rows("SELECT id FROM objects ORDER BY rowid DESC", [], |row| {
            Ok(ObjectId::from_bytes(row.get_ref(0)?.as_blob()?))
        })?;
        self.commit().map(|()| all.into_iter().filter(|id| !used.contains(id)).collect())
    }

    fn objects_in(&self, roots: impl IntoIterator<Item = ObjectId>) -> Result<HashSet<ObjectId>> {
        // A file may hold the very bytes of a folder, so having met an id does not mean that it has been looked into.
        let (mut used, mut files, mut last) = (HashSet::new(), HashSet::new(), None::<Arc<Tree>>);
        for root in roots {
            if used.contains(&root) || !self.has(root)? {
                continue;
            }
            let tree = Tree::load(root, self, last.as_ref())?;
            let mut pending = vec![&tree];
            while let Some(folder) = pending.pop() {
                let is_new = used.insert(folder.id());
                for entry in folder.entries().values().filter(|_| is_new) {
                    match entry {
                        Entry::Folder(inner) => pending.push(inner),
                        Entry::File(file) => _ = files.insert(file.id),
                        Entry::Link(_) | Entry::MissingSubmodule(_) => {}
                    }
                }
            }
            last = Some(tree);
        }
        used.extend(files);
        Ok(used)
    }

    /// From now until [`Self::stop_watching_imports`], no object of a snapshot that comes in is deleted.
    pub fn watch_imports(&self) {
        self.imported.replace(Some(Vec::new()));
    }

    pub fn stop_watching_imports(&self) {
        self.imported.take();
    }

    /// Returns how many it has deleted.
    pub fn delete_objects(&self, ids: &[ObjectId]) -> Result<usize> {
        let spared = self.objects_in(self.imported.borrow().iter().flatten().copied())?;
        let unused = Vec::from_iter(ids.iter().filter(|id| !spared.contains(id)));
        unused
            .iter()
            .try_for_each(|id| self.write("DELETE FROM objects WHERE id = ?", [id.as_bytes()]))
            .map(|()| unused.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::snapshot::memory::Memory;

    #[test]
    fn a_snapshot_that_comes_in_during_a_search_keeps_the_old_objects_that_it_shares() {
        let (store, mut memory) = (Store::in_memory().unwrap(), Memory::default());
        let [kept, old, new] =
            ["#- a\nkept", "#- d/b\nshared\n#- c\nunused", "#- d/b\nshared\n#- c\nnew"].map(|files| memory.add(files));
        [&kept, &old].iter().for_each(|tree| store.import(tree, None, &memory).unwrap());
        store.watch_imports();
        let unused = store.unused_objects(vec![kept.id()]).unwrap();
        store.import(&new, None, &memory).unwrap();
        assert_eq!((unused.len(), unused[0], store.delete_objects(&unused).unwrap()), (4, old.id(), 2));
        let whole = store.objects_in([kept.id(), new.id()]).unwrap();
        assert!(whole.len() == 6 && whole.iter().all(|id| store.has(*id).unwrap()) && !store.has(old.id()).unwrap());
    }
}
