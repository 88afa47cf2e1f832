//! Deletes old runs, releases, logs and snapshots.
//!
//! The searching is done on a connection of its own. The writer decides what must stay, and deletes a little at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Mutex;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Handle;
use super::core::Core;
use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::base::time::{Time, format_duration};
use crate::daemon::queries::{MOST_DAYS, Rejection};
use crate::daemon::store::{StateFolder, Store, StoreError, entries};
use crate::engine::{NodeKind, ReleaseId, Run, RunId};
use crate::model::catalog::TargetId;
use crate::runner::remove_all;

const DELETED: &str = "belay: this log was deleted after";
const BATCH: usize = 200;
const FIRST_AFTER: Duration = Duration::from_secs(600);
const EVERY: Duration = Duration::from_secs(6 * 3600);

/// `None` is for ever.
#[derive(Clone, Copy)]
pub struct Retention {
    pub runs: Option<Duration>,
    pub logs: Option<Duration>,
    /// How many successful releases of each target stay, however old.
    pub releases: usize,
}

/// How many of each were deleted.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Pruned {
    pub runs: usize,
    pub releases: usize,
    pub logs: usize,
    /// Files and folders of snapshots.
    pub objects: usize,
}

pub(super) fn keep_pruning(handle: &Handle) {
    for pause in [FIRST_AFTER].into_iter().chain(std::iter::repeat(EVERY)) {
        std::thread::sleep(pause);
        if let Err(rejection) = prune(handle) {
            tracing::warn!("cannot delete old runs: {rejection}");
        }
    }
}

pub fn prune(handle: &Handle) -> Result<Pruned, Rejection> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = lock(&ONE_AT_A_TIME);
    let (retention, now) = handle.chore(|core| Ok((core.config.retention, core.world.now)))?;
    let before = move |age: Duration| Time(now.0.saturating_sub(age.as_millis() as i64).max(0));
    let (store, mut pruned) = (Store::open_for_reading(&handle.folder.database())?, Pruned::default());
    if let Some(limit) = retention.runs.map(before) {
        let mut old: BTreeMap<TargetId, Vec<ReleaseId>> = BTreeMap::new();
        store.releases_before(limit)?.into_iter().for_each(|(target, id)| old.entry(target).or_default().push(id));
        let for_retries = proofs_of(&store, handle.chore(|core| Ok(core.holding_runs()))?)?;
        for ids in old.values_mut() {
            let floor = ids.iter().copied().filter(|id| for_retries.contains(id)).min();
            ids.retain(|id| floor.is_none_or(|floor| *id < floor));
        }
        for (target, ids) in
            old.iter().flat_map(|(target, ids)| ids.chunks(BATCH).map(|ids| (target.clone(), ids.to_vec())))
        {
            pruned.releases += handle.chore(move |core| core.delete_releases(&target, ids))?;
        }
        let (mut old, kept) = (store.runs_before(limit)?, store.runs_of_releases()?);
        old.retain(|run| !kept.contains(run));
        for ids in old.chunks(BATCH).map(<[_]>::to_vec) {
            pruned.runs += handle.chore(move |core| core.delete_runs(ids))?;
        }
        let oldest_figure = before(Duration::from_secs(u64::from(MOST_DAYS + 1) * 24 * 3600));
        handle.chore(move |core| core.world.store.delete_records(limit, oldest_figure))?;
        pruned.objects = delete_objects(handle, &store)?;
    }
    delete_orphaned_folders(&handle.folder, &store)?;
    if let Some(age) = retention.logs {
        let note = format!("{DELETED} {}\n", format_duration(age, 2));
        let logs = store
            .runs_before(before(age))?
            .into_iter()
            .flat_map(|run| entries(handle.folder.logs().join(run.to_string())));
        let long = logs.filter(|log| log.path().extension().is_some_and(|end| end == "log"));
        let long = long.filter(|log| {
            log.metadata().is_ok_and(|found| found.len() > 0) && !fs::File::open(log.path()).is_ok_and(is_deleted)
        });
        pruned.logs = long.filter(|log| fs::write(log.path(), &note).is_ok()).count();
    }
    if pruned.runs + pruned.releases + pruned.logs > 0 {
        tracing::info!("deleted {} old runs, {} releases and {} logs", pruned.runs, pruned.releases, pruned.logs);
    }
    Ok(pruned)
}

/// Lists the releases that these runs rested on, or were to promote.
fn proofs_of(store: &Store, runs: BTreeSet<RunId>) -> Result<BTreeSet<ReleaseId>, StoreError> {
    let mut releases = BTreeSet::new();
    for run in runs.into_iter().filter_map(|id| store.run(id).transpose()) {
        let Run { jobs, nodes, .. } = run?;
        releases.extend(
            nodes
                .iter()
                .filter_map(|node| if let NodeKind::Proved { proof, .. } = &node.kind { proof.release } else { None }),
        );
        releases.extend(jobs.iter().filter(|job| job.has_passed()).flat_map(|job| job.proof().release));
        releases.extend(jobs.into_iter().flat_map(|job| job.work.promotion).flat_map(|promotion| promotion.sources));
    }
    Ok(releases)
}

fn is_deleted(mut log: fs::File) -> bool {
    let mut start = [0; DELETED.len()];
    std::io::Read::read_exact(&mut log, &mut start).is_ok() && start == DELETED.as_bytes()
}

/// Deletes the folders of runs and releases that the database lacks. It has each before its folder is made.
pub fn delete_orphaned_folders(folder: &StateFolder, store: &Store) -> Result<(), StoreError> {
    let found = [folder.logs(), folder.releases()].map(|parent| Vec::from_iter(entries(parent)));
    for (entries, known) in found.into_iter().zip(store.ids()?) {
        let is_orphan =
            |entry: &fs::DirEntry| entry.file_name().to_string_lossy().parse().is_ok_and(|id| !known.contains(&id));
        entries.into_iter().filter(is_orphan).for_each(|entry| drop(remove_all(&entry.path())));
    }
    Ok(())
}

fn delete_objects(handle: &Handle, store: &Store) -> Result<usize, Rejection> {
    let roots = handle.chore(|core| {
        core.world.store.watch_imports();
        Ok(core.unrecorded_snapshots())
    })?;
    let deleted = store.unused_objects(roots).map_err(Rejection::from).and_then(|unused| {
        let batches = unused.chunks(BATCH * 25).map(<[_]>::to_vec);
        batches.map(|ids| handle.chore(move |core| core.world.store.delete_objects(&ids))).sum()
    });
    handle.chore(|core| {
        core.world.store.stop_watching_imports();
        core.world.past.borrow_mut().clear();
        Ok(())
    })?;
    deleted
}

impl Core {
    /// Lists the snapshots that are needed although no run, release or ref may name them.
    fn unrecorded_snapshots(&self) -> Vec<ObjectId> {
        let marks = self.world.state.ledger.marks.iter().filter(|(key, _)| self.world.tips.contains_key(&key.git_ref));
        marks.map(|(_, mark)| mark.commit.tree).chain(self.others.snapshots()).collect()
    }

    /// A target's history is cut only at its far end, so that soak times and "the release before" stay true.
    fn delete_releases(&mut self, target: &TargetId, mut ids: Vec<ReleaseId>) -> Result<usize, StoreError> {
        let (world, state) = (&self.world, self.world.state.ledger.targets.get(target));
        let jobs = || world.state.jobs().map(|(_, job)| job);
        let undoing = jobs().flat_map(|job| {
            job.undo.iter().flat_map(|undo| [&undo.from, &undo.to]).chain(&job.release).chain(&job.replaced)
        });
        // The state of a target that was renamed names releases that are now its successor's.
        let in_use = world
            .state
            .ledger
            .targets
            .values()
            .flat_map(|state| state.good.iter().chain(&state.unconfirmed_release))
            .chain(undoing);
        let mut needed = Vec::from_iter(in_use.filter(|release| release.target == *target).map(|release| release.id));
        if let Some(state) = state {
            let live = state.good.as_ref().map_or(ReleaseId::MAX, |good| good.id);
            needed.extend(state.equivalents.releases().iter().map(|release| release.id));
            needed.extend(world.rollback_destination(target)?.map(|release| release.id));
            needed.extend(world.store.oldest_of_last(target, self.config.retention.releases, live)?);
        }
        // Until the repository has been read, nobody knows what is promoted from where.
        let Some(context) = world.context() else { return Ok(0) };
        // A pipeline that is broken may be one that promotes from here.
        let has_broken_plan = context.tip.catalog.blocker.is_some() || context.tip.plans.values().any(Result::is_err);
        let Ok(held) = crate::steps::kubernetes::holdings(&self.handle.folder, target) else { return Ok(0) };
        needed.extend(crate::engine::trigger::oldest_needed(context, target));
        let sources =
            BTreeSet::from_iter(jobs().flat_map(|job| &job.work.promotion).flat_map(|promotion| &promotion.sources));
        let floor = if has_broken_plan { 0 } else { needed.into_iter().min().unwrap_or(ReleaseId::MAX) };
        ids.retain(|id| *id < floor && !sources.contains(id) && !held.releases.contains(id));
        let is_under_way =
            |release: &crate::engine::Release| jobs().any(|job| job.work.spec.subject == release.spec.subject);
        world.store.delete_releases(target, &ids, is_under_way).map(|()| ids.len())
    }

    /// Lists the runs that hold a target, which `belay retry` may take up.
    fn holding_runs(&self) -> BTreeSet<RunId> {
        self.world.state.ledger.marks.values().filter(|mark| mark.hold.is_some()).filter_map(|mark| mark.run).collect()
    }

    /// The newest stays, as the next id comes from it.
    fn delete_runs(&mut self, mut ids: Vec<RunId>) -> Result<usize, StoreError> {
        let (state, held) = (&self.world.state, self.holding_runs());
        ids.retain(|id| id + 1 < state.next_run && !held.contains(id));
        ids.iter().try_for_each(|id| self.world.store.delete_run(*id)).map(|()| ids.len())
    }
}
