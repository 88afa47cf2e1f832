//! Replaces a state with what the record holds.
//!
//! An empty state gets everything. One that is behind the record keeps what the record does not hold: its ended runs,
//! their logs, its older releases and its audit trail.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use super::contents::{FileOfKind, FolderFiles, RecordedObjects};
use super::format::{RevokedToken, SharedFile, TargetFile};
use super::{Contents, Link, release_folder, snapshots};
use crate::base::snapshot::{ObjectId, Tree};
use crate::daemon::store::{FingerprintKey, RefRecord, Store, StoreError, recorded_settings};
use crate::daemon::writer::MAY_BE_BEHIND;
use crate::engine::{LostRuns, Release, ReleaseId};
use crate::model::catalog::TargetId;
use crate::runner::{runners, tagged_runners};
use crate::system::access::Token;
use crate::system::files::create_parent;
use crate::system::state_folder::StateFolder;

/// The setting that says that the state has been rebuilt, and that its unfinished runs have yet to be taken up.
pub const REBUILT: &str = "rebuilt";

/// The database's one transaction is committed only once the files are on disk. So a rebuild that is cut off is simply
/// repeated.
pub fn import(store: &Store, folder: &StateFolder, mut contents: Contents) -> Result<(), StoreError> {
    let files = std::mem::take(&mut contents.files);
    store.begin()?;
    let imported = std::thread::scope(|scope| {
        let writing_files = scope.spawn(|| write_files(folder, &files));
        write_tables(store, contents)?;
        writing_files.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        store.commit()
    });
    if imported.is_err() {
        store.abandon();
    }
    imported?;

    let is_stored = |snapshot| store.objects().contains(snapshot).unwrap_or(false);
    for runner in runners() {
        runner.forget_missing_snapshots(folder, &is_stored).map_err(|fault| io::Error::other(fault.to_string()))?;
    }
    Ok(())
}

fn write_files(folder: &StateFolder, files: &FolderFiles) -> io::Result<()> {
    for (release, archive) in &files.release_folders {
        release_folder::unpack(archive, &folder.release(*release))?;
    }
    for FileOfKind { tag, target, bytes } in &files.files_of_kinds {
        for (_, runner) in tagged_runners().filter(|(own, _)| own == tag) {
            let Some(path) = runner.file_of_target(folder, target) else { continue };
            create_parent(&path)?;
            std::fs::write(path, bytes)?;
        }
    }
    if !files.release_folders.is_empty() || !files.files_of_kinds.is_empty() {
        rustix::fs::syncfs(std::fs::File::open(folder.path())?)?;
    }
    Ok(())
}

fn write_tables(store: &Store, contents: Contents) -> Result<(), StoreError> {
    let Contents { header, shared, tokens, targets, releases, runs, objects, .. } = contents;
    let mut snapshots = shared.snapshots.clone();
    snapshots.extend(targets.iter().flat_map(|file| &file.snapshots));
    snapshots.extend(runs.iter().map(|run| run.origin.commit.tree));
    import_snapshots(store, snapshots, &objects)?;

    let tables = store.engine_state();
    let lost_runs = LostRuns { below: header.next_run, kept: runs.iter().map(|run| run.id).collect() };
    tables.clear_for_rebuild(header.last_release, &lost_runs)?;
    import_releases(store, &releases)?;
    import_targets(store, &targets)?;
    for run in &runs {
        tables.put_run(run)?;
    }
    import_shared(store, shared)?;
    for token in &tokens {
        store.credentials().save_token(token)?;
    }

    let last_audit_entry = store.audit().last_id()?;
    Link::update(store, |link| {
        link.state = header.state;
        link.claim = header.claim.number;
        link.revision = header.revision;
        link.written = header.revision;
        link.changed_at = header.changed_at;
        link.acknowledge(header.revision);
        link.last_audit_entry = last_audit_entry;
        link.was_fenced = false;
    })?;
    store.settings().set(REBUILT, &true)?;
    store.settings().set(MAY_BE_BEHIND, &true)
}

/// A snapshot is stored whole or not at all. Without an age key, the record lacks the files of connectors.
fn import_snapshots(store: &Store, ids: BTreeSet<ObjectId>, objects: &RecordedObjects) -> Result<(), StoreError> {
    let mut last_imported: Option<Arc<Tree>> = None;
    let mut complete = BTreeSet::new();
    for id in ids {
        let Ok(snapshot) = Tree::load(id, objects, last_imported.as_ref()) else { continue };
        let needed = snapshots::objects_of(&snapshot, &|id| complete.contains(&id));
        if needed.iter().all(|object| objects.contains(object.id)) {
            store.objects().import(&snapshot, last_imported.as_deref(), objects)?;
            complete.extend(needed.iter().map(|object| object.id));
            last_imported = Some(snapshot);
        }
    }
    Ok(())
}

/// A target's own older releases stay only if the record's go on from them without a gap.
///
/// Otherwise a rollback could pass over releases that neither has, and restore one that was replaced long ago.
fn import_releases(store: &Store, releases: &[Release]) -> Result<(), StoreError> {
    let stored = store.releases().ids()?;
    let mut oldest: BTreeMap<&TargetId, ReleaseId> = BTreeMap::new();
    for release in releases {
        oldest.entry(&release.target).or_insert(release.id);
    }
    for (target, oldest_recorded) in oldest {
        if !stored.is_empty() && !stored.contains(&oldest_recorded) {
            store.releases().delete(target, &store.releases().ids_of(target)?, |_| false)?;
        }
    }
    for release in releases {
        store.engine_state().put_release(release)?;
    }
    Ok(())
}

fn import_targets(store: &Store, targets: &[TargetFile]) -> Result<(), StoreError> {
    let mut last_commits = Vec::new();
    for file in targets {
        if let Some(row) = &file.row {
            store.engine_state().put_target(&file.target, row)?;
        }
        for (key, mark) in &file.marks {
            store.engine_state().put_mark(key, mark)?;
        }
        last_commits.extend(file.last_commits.iter().map(|last| (&file.target, last)));
    }
    last_commits.sort_by_key(|(_, last)| last.order);
    for (target, last) in last_commits {
        let key = FingerprintKey { pipeline: &last.pipeline, target, fingerprint: last.fingerprint };
        store.fingerprints().put_last_commit(key, last.order, &last.commit)?;
    }
    Ok(())
}

fn import_shared(store: &Store, shared: SharedFile) -> Result<(), StoreError> {
    for pattern in recorded_settings::ALL {
        store.settings().replace_matching(pattern, &shared.settings)?;
    }
    for token in store.credentials().tokens()? {
        let is_same =
            |revoked: &&RevokedToken| revoked.name == token.principal.name && revoked.created_at == token.created_at;
        if let Some(revoked) = shared.revoked_tokens.iter().find(is_same) {
            store.credentials().save_token(&Token { revoked_at: Some(revoked.revoked_at), ..token })?;
        }
    }
    store.refs().clear()?;
    for (name, mut record) in shared.refs {
        if let Some(commit) = &record.active
            && !store.objects().contains(commit.tree)?
        {
            // The commit is read from the repository again.
            record = RefRecord { active: None, ..record };
        }
        store.refs().set(&name, &record)?;
    }
    for (key, mark) in &shared.marks {
        store.engine_state().put_mark(key, mark)?;
    }
    for (key, delivery) in &shared.deliveries {
        if store.deliveries().get(delivery.pipeline.as_deref().unwrap_or_default(), key)?.is_none() {
            store.deliveries().add(Some(key), delivery)?;
        }
    }
    Ok(())
}
