//! Finds whom `self-approval: false` rules out: the authors of the changes that an approval would let through.
//!
//! The engine counts no vote on such an approval until it has been told its authors.

mod compare;
mod history;
mod search;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) use self::compare::Differences;
use self::compare::{Comparer, Subject};
use self::history::{History, Start};
use self::search::{Authors, Findings};
use super::repositories::OtherRepositories;
use super::transaction::Transaction;
use crate::base::snapshot::Commit;
use crate::daemon::git::Reader;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::engine::{Approval, Event, Job, Origin, Release, Run, RunId, RunStatus, Trigger};
use crate::model::catalog::TargetId;

/// How far back a pipeline's last successful run is looked for.
const RUNS_SEARCHED: usize = 200;

/// Searches the repositories' histories, and tells the engine the authors of its approvals.
pub(super) struct AuthorFinder<'a> {
    /// From the watched repository's last listing.
    reader: Option<&'a dyn Reader>,
    others: &'a OtherRepositories,
    differences: &'a Differences,
}

impl<'a> AuthorFinder<'a> {
    pub fn new(reader: Option<&'a dyn Reader>, others: &'a OtherRepositories, differences: &'a Differences) -> Self {
        Self { reader, others, differences }
    }

    /// Gives each approval that has just been opened its authors.
    pub fn find_for_new_approvals(&self, transaction: &mut Transaction) {
        if !transaction.are_tips_current() {
            return;
        }
        // Votes from an earlier step may settle one approval at once, which opens the next.
        while self.update(transaction, |_, approval| approval.authors.is_none()) {}
    }

    /// Searches again after a new listing, whose history may reach further back than the last one's.
    pub fn search_again_for_hidden(&self, transaction: &mut Transaction) {
        self.update(transaction, |_, approval| approval.has_hidden_authors);
    }

    /// Searches again before a vote, as a rollback may have made an older release live.
    pub fn search_again_for_run(&self, transaction: &mut Transaction, id: RunId) {
        if transaction.are_tips_current() {
            self.update(transaction, |run, _| run.id == id);
        }
    }

    /// Searches for the approvals that `is_due` picks. Returns whether any approval has changed.
    fn update(&self, transaction: &mut Transaction, is_due: impl Fn(&Run, &Approval) -> bool) -> bool {
        let daemon = &mut *transaction.daemon;
        let mut found = Vec::new();
        for run in daemon.state.runs.values() {
            for (key, approval) in &run.progress.approvals {
                if approval.approvers.self_approval || !is_due(run, approval) {
                    continue;
                }
                if run.jobs.iter().any(|job| job.awaits_approval(key)) {
                    let authors = self.authors_of(daemon, run, key).unwrap_or_else(|error| {
                        tracing::warn!("cannot find the authors of run {}: {error}", run.id);
                        Authors { names: names_in(&run.origin.commit), are_some_hidden: true }
                    });
                    found.push((run.id, key.clone(), authors));
                }
            }
        }
        let mut has_changed = false;
        for (run, key, authors) in found {
            has_changed |= daemon.state.set_authors(run, &key, authors.names, authors.are_some_hidden);
        }
        if has_changed {
            transaction.decide(Event::Tick);
        }
        has_changed
    }

    fn authors_of(&self, daemon: &DaemonState, run: &Run, key: &str) -> Result<Authors, StoreError> {
        let origin = &run.origin;
        // A rollback lets no new commit through.
        if run.jobs.iter().any(|job| job.awaits_approval(key) && job.undo.is_some()) {
            return Ok(Authors::default());
        }
        let revision = daemon.revision(&origin.commit, &origin.git_ref)?;
        let mut subjects = Vec::new();
        for job in run.jobs_behind_approval(key) {
            let subject = subject_of(daemon, run, job)?;
            if !subjects.contains(&subject) {
                subjects.push(subject);
            }
        }

        let seen = daemon.refs.get(&origin.git_ref).map_or(&[][..], |record| &record.seen);
        let mut histories = vec![History::of_source(&daemon.store, self.reader, seen, &revision)];
        for (folder, repository) in revision.catalog.repositories() {
            if !self.others.is_watched_repository(&repository) {
                histories.push(History::of_other_repository(
                    &daemon.store,
                    self.others.history(&repository),
                    folder,
                    &revision,
                ));
            }
        }
        let mut findings = Findings::default();
        for history in &histories {
            let comparer = Comparer::new(history, origin, &subjects, self.differences);
            for subject in &subjects {
                findings.add(search::find(history, &comparer, subject));
            }
        }
        let mut authors = findings.authors();
        for job in run.jobs_behind_approval(key) {
            authors.names.extend(givers_of_inputs(daemon, run, job)?);
        }
        // A push runs a pipeline without targets for its commit, whatever that has changed.
        if origin.fingerprint.is_some() && matches!(origin.trigger, Trigger::Push | Trigger::Retry) {
            authors.names.extend(names_in(&origin.commit));
        }
        Ok(authors)
    }
}

/// Finds who last gave the inputs that a job would bring to its target. They may have done so in another run: a version
/// stays from run to run, and a promotion takes its source's inputs.
fn givers_of_inputs(daemon: &DaemonState, run: &Run, job: &Job) -> Result<BTreeSet<String>, StoreError> {
    let mut givers = BTreeSet::new();
    let Some(target) = &job.work.target else { return Ok(givers) };
    let live = daemon.state.ledger.good(target);
    let mut new_inputs = job.expected_inputs(&run.origin, live);
    for pin in job.inherited.values() {
        new_inputs.extend(pin.inputs.clone());
    }
    new_inputs.retain(|name, value| live.is_none_or(|live| live.inputs.get(name) != Some(value)));
    if job.work.promotion.is_none() {
        // Whoever gave these has started this run.
        new_inputs.retain(|name, _| !run.origin.inputs.contains_key(name));
    }
    if new_inputs.is_empty() {
        return Ok(givers);
    }

    let origins = earlier_origins(daemon, run, target)?;
    for (name, value) in &new_inputs {
        if let Some(last) = origins.iter().rfind(|origin| origin.inputs.get(name) == Some(value)) {
            givers.extend(last.actors().cloned());
        }
    }
    givers.remove("");
    Ok(givers)
}

/// Lists the origins of the runs that may have given a target's service its inputs, oldest first.
fn earlier_origins(daemon: &DaemonState, run: &Run, target: &TargetId) -> Result<Vec<Arc<Origin>>, StoreError> {
    let mut origins = Vec::new();
    for other in daemon.store.releases().targets_of(&target.service)? {
        let releases = daemon.store.releases().list_while(&other, |_| true)?;
        let own = releases.into_iter().filter(|release| release.promoted_from.is_empty());
        origins.extend(own.map(|release| release.origin));
    }
    // A run that was superseded while it waited has made no release, and has passed its version on all the same.
    for earlier in daemon.store.runs().list(None, run.id, RUNS_SEARCHED)? {
        if earlier.status == RunStatus::Superseded
            && earlier.origin.keeps_versions
            && daemon.store.runs().targets_of(earlier.id)?.contains(target)
        {
            origins.push(earlier.origin);
        }
    }
    origins.sort_by_key(|origin| origin.created);
    Ok(origins)
}

/// Says what a job would change, and from which commit on the changes count.
fn subject_of(daemon: &DaemonState, run: &Run, job: &Job) -> Result<Subject, StoreError> {
    let Some(target) = &job.work.target else {
        let since = last_success(daemon, run)?;
        return Ok(Subject { target: None, former_target: None, source: None, start: Start::at(since.as_ref()) });
    };
    // An approval that comes after the deployment is about what that replaced.
    let mut live = daemon.state.ledger.good(target).map(|live| (**live).clone());
    if live.as_ref().is_some_and(|live| live.run == run.id) {
        let is_replaced = |release: &Release| release.run != run.id && release.undone.is_none() && release.succeeded;
        live =
            daemon.store.releases().list_while(target, |release| !is_replaced(release))?.into_iter().find(is_replaced);
    }
    Ok(Subject {
        target: Some(target.clone()),
        former_target: live.as_ref().and_then(|live| live.spec.target()),
        source: job.work.promotion.as_ref().map(|promotion| promotion.from.clone()),
        start: Start::at(live.as_ref().map(|live| &*live.origin.commit)),
    })
}

/// Stages without a target make no release, so their pipeline's last successful run stands for one.
fn last_success(daemon: &DaemonState, run: &Run) -> Result<Option<Commit>, StoreError> {
    let runs = daemon.store.runs().list(Some(&run.origin.pipeline), run.id, RUNS_SEARCHED)?;
    if let Some(last) = runs.iter().find(|earlier| earlier.status == RunStatus::Succeeded) {
        return Ok(Some(Commit::clone(&last.origin.commit)));
    }
    let ledger = &daemon.state.ledger;
    let mut releases = run.jobs.iter().filter_map(|job| ledger.good(job.work.target.as_ref()?));
    Ok(releases.find(|live| live.run != run.id).map(|live| Commit::clone(&live.origin.commit)))
}

fn names_in(commit: &Commit) -> BTreeSet<String> {
    [&commit.author, &commit.email].into_iter().filter(|name| !name.is_empty()).cloned().collect()
}
