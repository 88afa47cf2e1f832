//! Deletes old runs, releases, logs and snapshots.
//!
//! The searching is done on a connection of its own. The writer decides what must stay, and deletes a little at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::sync::Mutex;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::writer::{ChoreContext, Handle};
use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::base::time::{Time, format_duration};
use crate::daemon::queries::{DaemonState, MOST_DAYS};
use crate::daemon::store::{Store, StoreError};
use crate::engine::{NodeKind, Release, ReleaseId, RunId, State, trigger};
use crate::model::catalog::TargetId;
use crate::runner::{remove_all, runners};
use crate::system::files::entries;
use crate::system::rejection::Rejection;
use crate::system::state_folder::StateFolder;

const DELETED: &str = "belay: this log was deleted after";
/// How many runs or releases one transaction deletes.
const BATCH: usize = 200;
const OBJECT_BATCH: usize = 5000;
const FIRST_AFTER: Duration = Duration::from_secs(600);
const EVERY: Duration = Duration::from_secs(6 * 3600);

/// How long runs and logs are kept. `None` is for ever.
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

/// Prunes every few hours, and never returns.
pub(super) fn keep_pruning(handle: &Handle) {
    std::thread::sleep(FIRST_AFTER);
    loop {
        if let Err(rejection) = prune(handle) {
            tracing::warn!("cannot delete old runs: {rejection}");
        }
        std::thread::sleep(EVERY);
    }
}

/// Deletes all that is too old to be kept. It blocks, so it must not run on the writer's thread.
pub fn prune(handle: &Handle) -> Result<Pruned, Rejection> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _guard = lock(&ONE_AT_A_TIME);
    let (retention, now) = handle.chore(|context| Ok((context.retention, context.daemon.now)))?;
    let ago = |age: Duration| Time(now.0.saturating_sub(age.as_millis() as i64).max(0));
    let store = Store::open_for_reading(&handle.folder.database())?;

    let mut pruned = Pruned::default();
    if let Some(age) = retention.runs {
        let limit = ago(age);
        pruned.releases = prune_releases(handle, &store, limit)?;
        pruned.runs = prune_runs(handle, &store, limit)?;
        let oldest_dora_record = ago(Duration::from_secs(u64::from(MOST_DAYS + 1) * 24 * 3600));
        handle.chore(move |context| {
            let store = &context.daemon.store;
            store.deliveries().delete_firings_before(limit)?;
            store.dora_records().delete_before(oldest_dora_record)
        })?;
        pruned.objects = prune_objects(handle, &store)?;
    }
    delete_orphaned_folders(&handle.folder, &store)?;
    if let Some(age) = retention.logs {
        let note = format!("{DELETED} {}\n", format_duration(age, 2));
        for run in store.runs().ended_before(ago(age))? {
            pruned.logs += replace_logs(&handle.folder, run, &note);
        }
    }
    if pruned.runs + pruned.releases + pruned.logs > 0 {
        tracing::info!("deleted {} old runs, {} releases and {} logs", pruned.runs, pruned.releases, pruned.logs);
    }
    Ok(pruned)
}

/// Deletes the releases that started before `limit`, except those that are still needed. Returns how many it has
/// deleted.
fn prune_releases(handle: &Handle, store: &Store, limit: Time) -> Result<usize, Rejection> {
    let mut old: BTreeMap<TargetId, Vec<ReleaseId>> = BTreeMap::new();
    for (target, id) in store.releases().started_before(limit)? {
        old.entry(target).or_default().push(id);
    }
    let retryable = handle.chore(|context| Ok(retryable_runs(&context.daemon.state)))?;
    let needed_by_retries = releases_relied_on(store, retryable)?;

    let mut deleted = 0;
    for (target, mut ids) in old {
        if let Some(oldest_needed) = ids.iter().copied().filter(|id| needed_by_retries.contains(id)).min() {
            ids.retain(|id| *id < oldest_needed);
        }
        for batch in ids.chunks(BATCH) {
            let batch = batch.to_vec();
            let target = target.clone();
            let folder = handle.folder.clone();
            deleted += handle.chore(move |context| delete_unneeded_releases(context, &folder, &target, batch))?;
        }
    }
    Ok(deleted)
}

/// Deletes the runs that ended before `limit`. A run stays for as long as a release of it does, so call
/// [`prune_releases`] first.
fn prune_runs(handle: &Handle, store: &Store, limit: Time) -> Result<usize, Rejection> {
    let mut old = store.runs().ended_before(limit)?;
    let with_releases = store.releases().run_ids()?;
    old.retain(|run| !with_releases.contains(run));
    let mut deleted = 0;
    for batch in old.chunks(BATCH) {
        let batch = batch.to_vec();
        deleted += handle.chore(move |context| delete_unneeded_runs(context.daemon, batch))?;
    }
    Ok(deleted)
}

/// Deletes the files and folders that no snapshot has. The store spares those that are imported meanwhile.
fn prune_objects(handle: &Handle, store: &Store) -> Result<usize, Rejection> {
    let roots = handle.chore(|context| {
        context.daemon.store.unused_objects().watch_imports();
        Ok(snapshots_in_memory(context))
    })?;
    let deleted = delete_unused_objects(handle, store, roots);
    handle.chore(|context| {
        context.daemon.store.unused_objects().stop_watching_imports();
        context.daemon.revision_cache.clear();
        Ok(())
    })?;
    deleted
}

fn delete_unused_objects(handle: &Handle, store: &Store, roots: Vec<ObjectId>) -> Result<usize, Rejection> {
    let mut deleted = 0;
    for batch in store.unused_objects().find(roots)?.chunks(OBJECT_BATCH) {
        let batch = batch.to_vec();
        deleted += handle.chore(move |context| context.daemon.store.unused_objects().delete(&batch))?;
    }
    Ok(deleted)
}

/// Replaces each of a run's logs with a note. Returns how many it has replaced.
fn replace_logs(folder: &StateFolder, run: RunId, note: &str) -> usize {
    let mut replaced = 0;
    for entry in entries(folder.logs().join(run.to_string())) {
        let path = entry.path();
        let has_output = path.extension().is_some_and(|extension| extension == "log")
            && entry.metadata().is_ok_and(|metadata| metadata.len() > 0)
            && !fs::File::open(&path).is_ok_and(is_replaced);
        if has_output && fs::write(&path, note).is_ok() {
            replaced += 1;
        }
    }
    replaced
}

fn is_replaced(mut log: fs::File) -> bool {
    let mut start = [0; DELETED.len()];
    log.read_exact(&mut start).is_ok() && start == DELETED.as_bytes()
}

/// Deletes the folders of runs and releases that the database lacks. It has each before its folder is made.
pub fn delete_orphaned_folders(folder: &StateFolder, store: &Store) -> Result<(), StoreError> {
    // The folders are listed before the ids are read, so that a new run's folder is never taken for an orphan.
    let listings = [folder.logs(), folder.releases()].map(|parent| Vec::from_iter(entries(parent)));
    let stored_ids = [store.runs().ids()?, store.releases().ids()?];
    for (listing, known_ids) in listings.into_iter().zip(stored_ids) {
        for entry in listing {
            if entry.file_name().to_string_lossy().parse().is_ok_and(|id| !known_ids.contains(&id)) {
                let _ = remove_all(&entry.path());
            }
        }
    }
    Ok(())
}

/// Lists the runs that hold a target, which `belay retry` may take up.
fn retryable_runs(state: &State) -> BTreeSet<RunId> {
    state.ledger.marks.values().filter(|mark| mark.hold.is_some()).filter_map(|mark| mark.run).collect()
}

/// Lists the releases that these runs rested on, or were to promote.
fn releases_relied_on(store: &Store, runs: BTreeSet<RunId>) -> Result<BTreeSet<ReleaseId>, StoreError> {
    let mut releases = BTreeSet::new();
    for id in runs {
        let Some(run) = store.runs().get(id)? else { continue };
        for node in run.nodes.iter() {
            if let NodeKind::Proved { proof, .. } = &node.kind {
                releases.extend(proof.release);
            }
        }
        for job in run.jobs {
            if job.has_passed() {
                releases.extend(job.proof().release);
            }
            if let Some(promotion) = job.work.promotion {
                releases.extend(promotion.sources);
            }
        }
    }
    Ok(releases)
}

/// Lists the snapshots that are needed although no run, release or ref may name them.
fn snapshots_in_memory(context: &ChoreContext) -> Vec<ObjectId> {
    let daemon = context.daemon;
    let marks = daemon.state.ledger.marks.iter().filter(|(key, _)| daemon.tips.contains_key(&key.git_ref));
    marks.map(|(_, mark)| mark.commit.tree).chain(context.other_repositories.snapshots()).collect()
}

/// Deletes those of a target's old releases, `ids`, that are older than every release which is still needed.
///
/// A target's history is cut only at its far end, so that soak times and "the release before" stay true.
fn delete_unneeded_releases(
    context: &ChoreContext,
    folder: &StateFolder,
    target: &TargetId,
    mut ids: Vec<ReleaseId>,
) -> Result<usize, StoreError> {
    let daemon = context.daemon;
    let mut needed = releases_in_use(&daemon.state, target);
    needed.push(oldest_needed_release(daemon, target, context.retention.releases)?);
    // Until the repository has been read, nobody knows what is promoted from where.
    let Some(triggers) = daemon.context() else { return Ok(0) };
    let mut kept_by_kinds = BTreeSet::new();
    for runner in runners() {
        let Ok(releases) = runner.releases_to_keep(folder, target) else { return Ok(0) };
        kept_by_kinds.extend(releases);
    }
    // A pipeline that is broken may be one that promotes from here.
    let has_broken_plan = triggers.tip.catalog.blocker.is_some() || triggers.tip.plans.values().any(Result::is_err);
    let oldest_needed = if has_broken_plan { 0 } else { needed.into_iter().min().unwrap_or(ReleaseId::MAX) };

    let promotions = daemon.state.jobs().flat_map(|(_, job)| &job.work.promotion);
    let being_promoted: BTreeSet<_> = promotions.flat_map(|promotion| &promotion.sources).collect();
    ids.retain(|id| *id < oldest_needed && !being_promoted.contains(id) && !kept_by_kinds.contains(id));
    let is_under_way =
        |release: &Release| daemon.state.jobs().any(|(_, job)| job.work.spec.subject == release.spec.subject);
    daemon.store.releases().delete(target, &ids, is_under_way)?;
    Ok(ids.len())
}

/// Returns the oldest of a target's releases that rollback or promotion may need, or [`ReleaseId::MAX`] if they need none.
///
/// The last `kept_releases` successful ones count as needed. The record in Git keeps releases by the same rule.
pub(super) fn oldest_needed_release(
    daemon: &DaemonState,
    target: &TargetId,
    kept_releases: usize,
) -> Result<ReleaseId, StoreError> {
    let mut needed = Vec::new();
    if let Some(state) = daemon.state.ledger.targets.get(target) {
        let live = state.good.as_ref().map_or(ReleaseId::MAX, |good| good.id);
        needed.extend(state.good.iter().chain(&state.unconfirmed_release).map(|release| release.id));
        needed.extend(state.equivalents.releases().iter().map(|release| release.id));
        needed.extend(daemon.rollbacks().destination(target)?.map(|release| release.id));
        needed.extend(daemon.store.releases().oldest_of_last(target, kept_releases, live)?);
    }
    if let Some(triggers) = daemon.context() {
        needed.extend(trigger::oldest_needed(triggers, target));
    }
    Ok(needed.into_iter().min().unwrap_or(ReleaseId::MAX))
}

/// Lists a target's releases that may be running, or that a job is making, replacing or restoring.
fn releases_in_use(state: &State, target: &TargetId) -> Vec<ReleaseId> {
    let mut in_use = Vec::new();
    // All targets are searched, as the state of a target that was renamed names releases that are now its successor's.
    for target_state in state.ledger.targets.values() {
        in_use.extend(&target_state.good);
        in_use.extend(&target_state.unconfirmed_release);
    }
    for (_, job) in state.jobs() {
        if let Some(undo) = &job.undo {
            in_use.extend([&undo.from, &undo.to]);
        }
        in_use.extend(&job.release);
        in_use.extend(&job.replaced);
    }
    in_use.into_iter().filter(|release| release.target == *target).map(|release| release.id).collect()
}

/// Deletes some old runs, except those that `belay retry` may take up. The newest run stays too, as the next id comes
/// from it.
fn delete_unneeded_runs(daemon: &DaemonState, mut ids: Vec<RunId>) -> Result<usize, StoreError> {
    let retryable = retryable_runs(&daemon.state);
    ids.retain(|id| id + 1 < daemon.state.next_run && !retryable.contains(id));
    for id in &ids {
        daemon.store.runs().delete(*id)?;
    }
    Ok(ids.len())
}
