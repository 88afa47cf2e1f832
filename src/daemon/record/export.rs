//! Copies the parts of the state that have changed, for the record's own thread to write.
//!
//! This runs on the writer's thread, between transactions, so an update shows the state at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::format::{RecordedLastCommit, RevokedToken, RunFile, SharedFile, TargetFile};
use super::history::{self, MOST_ENTRIES};
use super::project::RecordedProject;
use super::{Claim, Link, TargetOverview, Unrecorded};
use crate::base::time::Time;
use crate::daemon::queries::DaemonState;
use crate::daemon::retention::oldest_needed_release;
use crate::daemon::store::{AuditEntry, FingerprintKey, RefRecord, StoreError, TargetRow, recorded_settings};
use crate::engine::{Job, JobId, Mark, MarkKey, Release, ReleaseId, Run, RunId, TargetState, Trigger};
use crate::model::catalog::TargetId;
use crate::system::access::Token;

/// How many calls of webhooks are recorded, so that one that is sent again after a loss is still a duplicate.
const DELIVERIES: usize = 500;

/// What one commit of the record is to change.
pub struct Update {
    pub(super) position: Position,
    /// Whether every target and run is listed, so that any others are to be removed.
    pub(super) is_whole: bool,
    pub(super) shared: SharedFile,
    pub(super) tokens: Vec<Token>,
    /// `None` for a target that has been forgotten.
    pub(super) targets: BTreeMap<TargetId, Option<TargetUpdate>>,
    /// `None` for a run that has ended.
    pub(super) runs: BTreeMap<RunId, Option<RunUpdate>>,
    pub(super) history: Vec<AuditEntry>,
    pub last_audit_entry: u64,
}

/// Whose state an update is of, and how far that state has got. The keeper puts this in the record's header.
#[derive(Clone)]
pub(super) struct Position {
    pub state: String,
    pub claim: Claim,
    pub revision: u64,
    pub changed_at: Time,
    pub next_run: RunId,
    pub last_release: ReleaseId,
    pub project: Option<RecordedProject>,
}

pub(super) struct TargetUpdate {
    pub file: TargetFile,
    pub releases: Vec<Arc<Release>>,
}

pub(super) struct RunUpdate {
    pub file: RunFile,
    /// Only the jobs that have changed.
    pub jobs: Vec<(JobId, Job)>,
}

/// `kept_releases` is how many successful releases of each target are recorded, at least.
pub fn export(
    daemon: &DaemonState,
    unrecorded: &Unrecorded,
    link: &Link,
    claim: &Claim,
    kept_releases: usize,
) -> Result<Update, StoreError> {
    let mut targets = BTreeMap::new();
    for (target, marks) in changed_targets(daemon, unrecorded) {
        targets.insert(target.clone(), export_target(daemon, target, marks, kept_releases)?);
    }
    let mut history = daemon.store.audit().latest_after(link.last_audit_entry, MOST_ENTRIES)?;
    let last_audit_entry = history.last().map_or(link.last_audit_entry, |entry| entry.id);
    history.retain(|entry| history::is_recorded(&entry.action));
    history::name_authors(&mut history, targets.values().flatten().flat_map(|update| &update.releases));

    let position = Position {
        state: link.state.clone(),
        claim: claim.clone(),
        revision: link.revision,
        changed_at: link.changed_at,
        next_run: daemon.state.next_run,
        last_release: daemon.state.ledger.last_release,
        project: RecordedProject::of(daemon)?,
    };
    let tokens = daemon.store.credentials().tokens()?;
    Ok(Update {
        position,
        is_whole: unrecorded.is_whole,
        shared: export_shared(daemon, &tokens)?,
        tokens,
        targets,
        runs: export_runs(daemon, unrecorded),
        history,
        last_audit_entry,
    })
}

/// Lists the targets to write, each with its marks.
fn changed_targets<'a>(
    daemon: &'a DaemonState,
    unrecorded: &'a Unrecorded,
) -> BTreeMap<&'a TargetId, Vec<(MarkKey, Mark)>> {
    let ledger = &daemon.state.ledger;
    let mut targets: BTreeMap<_, _> = unrecorded.targets.iter().map(|target| (target, Vec::new())).collect();
    if unrecorded.is_whole {
        let marked = ledger.marks.keys().filter_map(|key| key.target.as_ref());
        targets.extend(ledger.targets.keys().chain(marked).map(|target| (target, Vec::new())));
    }
    for (key, mark) in &ledger.marks {
        if let Some(target) = &key.target
            && let Some(marks) = targets.get_mut(target)
        {
            marks.push((key.clone(), mark.clone()));
        }
    }
    targets
}

fn export_target(
    daemon: &DaemonState,
    target: &TargetId,
    marks: Vec<(MarkKey, Mark)>,
    kept_releases: usize,
) -> Result<Option<TargetUpdate>, StoreError> {
    let ledger = &daemon.state.ledger;
    let row = TargetRow::of(target, ledger);
    if row.is_none() && marks.is_empty() {
        return Ok(None);
    }
    let state = ledger.targets.get(target).cloned().unwrap_or_default();
    let releases = if row.is_some() { needed_releases(daemon, target, &state, kept_releases)? } else { Vec::new() };
    let last_commits = last_commits(daemon, target, &releases)?;

    let mut snapshots: BTreeSet<_> = releases.iter().map(|release| release.origin.commit.tree).collect();
    snapshots.extend(last_commits.iter().map(|last| last.commit.tree));
    snapshots.extend(marks.iter().map(|(_, mark)| mark.commit.tree));
    let file = TargetFile {
        target: target.clone(),
        overview: TargetOverview::new(&state, &marks, &releases),
        row,
        marks,
        releases: releases.iter().map(|release| release.id).collect(),
        last_commits,
        snapshots,
    };
    Ok(Some(TargetUpdate { file, releases }))
}

/// Lists the releases that rollback and promotion need, oldest first. The list has no gaps, so soak times stay true.
fn needed_releases(
    daemon: &DaemonState,
    target: &TargetId,
    state: &TargetState,
    kept_releases: usize,
) -> Result<Vec<Arc<Release>>, StoreError> {
    let mut ids = daemon.store.releases().ids_of(target)?;
    if ids.len() > kept_releases {
        let oldest = oldest_needed_release(daemon, target, kept_releases)?;
        ids.retain(|id| *id >= oldest);
    }
    // After a rename these belong to the target's successor, and are still needed to remove its objects.
    let mut releases = BTreeMap::new();
    for release in state.good.iter().chain(&state.unconfirmed_release) {
        releases.insert(release.id, release.clone());
    }
    for id in ids {
        if !releases.contains_key(&id)
            && let Some(release) = daemon.store.releases().get(id)?
        {
            releases.insert(id, release.into());
        }
    }
    Ok(releases.into_values().collect())
}

fn last_commits(
    daemon: &DaemonState,
    target: &TargetId,
    releases: &[Arc<Release>],
) -> Result<Vec<RecordedLastCommit>, StoreError> {
    let mut by_order = BTreeMap::new();
    for release in releases {
        let Some(fingerprint) = release.spec.subject else { continue };
        let pipeline = &release.origin.pipeline;
        if let Some(last) = daemon.store.fingerprints().last_commit(FingerprintKey { pipeline, target, fingerprint })? {
            let pipeline = pipeline.clone();
            by_order.insert(
                last.order,
                RecordedLastCommit { pipeline, fingerprint, order: last.order, commit: last.commit },
            );
        }
    }
    Ok(by_order.into_values().collect())
}

fn export_runs(daemon: &DaemonState, unrecorded: &Unrecorded) -> BTreeMap<RunId, Option<RunUpdate>> {
    let mut runs: BTreeMap<_, _> = unrecorded.runs.iter().map(|id| (*id, None)).collect();
    for run in daemon.state.runs.values() {
        if run.origin.trigger != Trigger::Heal && (unrecorded.is_whole || unrecorded.runs.contains(&run.id)) {
            runs.insert(run.id, Some(export_run(run, unrecorded)));
        }
    }
    runs
}

fn export_run(run: &Run, unrecorded: &Unrecorded) -> RunUpdate {
    let changed = run.jobs_with_ids().filter(|(id, _)| unrecorded.is_whole || unrecorded.jobs.contains(id));
    let file = RunFile {
        id: run.id,
        origin: run.origin.clone(),
        nodes: run.nodes.clone(),
        progress: run.progress.clone(),
        jobs: run.jobs.len(),
    };
    RunUpdate { file, jobs: changed.map(|(id, job)| (id, job.clone())).collect() }
}

fn export_shared(daemon: &DaemonState, tokens: &[Token]) -> Result<SharedFile, StoreError> {
    let mut settings = BTreeMap::new();
    for pattern in recorded_settings::ALL {
        settings.append(&mut daemon.store.settings().matching(pattern)?);
    }
    let mut refs = BTreeMap::new();
    for (name, record) in &daemon.refs {
        // Each remembered tip of a shallow source would bring a snapshot. Without them, an approval needs one more vote.
        refs.insert(name.clone(), RefRecord { seen: Vec::new(), ..record.clone() });
    }
    let marks = daemon.state.ledger.marks.iter().filter(|(key, _)| key.target.is_none());
    let mut revoked_tokens = Vec::new();
    for token in tokens {
        if let Some(revoked_at) = token.revoked_at {
            revoked_tokens.push(RevokedToken {
                name: token.principal.name.clone(),
                created_at: token.created_at,
                revoked_at,
            });
        }
    }
    Ok(SharedFile {
        settings,
        revoked_tokens,
        snapshots: refs.values().filter_map(|record| Some(record.active.as_ref()?.tree)).collect(),
        refs,
        marks: marks.map(|(key, mark)| (key.clone(), mark.clone())).collect(),
        deliveries: daemon.store.deliveries().latest_calls(DELIVERIES)?,
    })
}
