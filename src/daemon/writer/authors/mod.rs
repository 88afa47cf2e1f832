//! Finds whom `self-approval: false` rules out: the authors of the changes that an approval would let through.
//!
//! The engine counts no vote on such an approval until it has been told the authors.
//!
//! `subject` says what an approval would let change. `search` walks a repository's `history` for the commits that made
//! that change, which `compare` recognises. `inputs` adds whoever gave the values that would be deployed.

mod compare;
mod history;
mod inputs;
mod search;
mod subject;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::compare::Comparer;
pub(super) use self::compare::Differences;
use self::history::History;
use self::inputs::givers_of_inputs;
use self::search::{Authors, Findings};
use self::subject::Subject;
use super::repositories::OtherRepositories;
use super::transaction::Transaction;
use crate::base::snapshot::Commit;
use crate::daemon::git::Reader;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::engine::{Approval, Event, Origin, Run, RunId, Trigger};
use crate::model::plan::Revision;

/// How many earlier runs are searched, for a pipeline's last success or for whoever gave an input.
const RUNS_SEARCHED: usize = 200;

/// Searches the repositories' histories, and tells the engine the authors of its approvals.
pub(super) struct AuthorFinder<'a> {
    /// Reads the watched repository, as of its last listing.
    reader: Option<&'a dyn Reader>,
    others: &'a OtherRepositories,
    differences: &'a Differences,
}

struct ApprovalAuthors {
    run: RunId,
    /// The approval's key in its run.
    key: String,
    authors: Authors,
}

impl<'a> AuthorFinder<'a> {
    pub fn new(reader: Option<&'a dyn Reader>, others: &'a OtherRepositories, differences: &'a Differences) -> Self {
        Self { reader, others, differences }
    }

    /// Gives each approval that has just been opened its authors. Until the repository has answered, this does nothing,
    /// and no number of votes is enough.
    pub fn find_for_new_approvals(&self, transaction: &mut Transaction) {
        if !transaction.are_tips_current() {
            return;
        }
        // Votes from an earlier step may settle one approval at once, which opens the next.
        while self.update(transaction, |_, approval| approval.authors.is_none()) {}
    }

    /// Searches again for the approvals whose history could not all be read. Call this after a new listing, whose
    /// history may reach further back than the last one's.
    pub fn search_again_for_hidden(&self, transaction: &mut Transaction) {
        self.update(transaction, |_, approval| approval.has_hidden_authors);
    }

    /// Searches again before a vote, as a rollback may have made an older release live.
    pub fn search_again_for_run(&self, transaction: &mut Transaction, id: RunId) {
        if transaction.are_tips_current() {
            self.update(transaction, |run, _| run.id == id);
        }
    }

    /// Finds the authors of the approvals that `is_due` picks, among those that have `self-approval: false` and that a
    /// job waits for. Returns whether any approval has changed.
    ///
    /// A search only adds authors. Someone who was ruled out once stays ruled out.
    fn update(&self, transaction: &mut Transaction, is_due: impl Fn(&Run, &Approval) -> bool) -> bool {
        let daemon = &mut *transaction.daemon;
        let mut found = Vec::new();
        for run in daemon.state.runs.values() {
            for (key, approval) in &run.progress.approvals {
                if approval.approvers.self_approval || !is_due(run, approval) {
                    continue;
                }
                if !run.jobs.iter().any(|job| job.awaits_approval(key)) {
                    continue;
                }
                let authors = match self.authors_of(daemon, run, key) {
                    Ok(authors) => authors,
                    Err(error) => {
                        tracing::warn!("cannot find the authors of run {}: {error}", run.id);
                        // With hidden authors, the approval needs one more vote than usual.
                        Authors { names: names_in(&run.origin.commit), are_some_hidden: true }
                    }
                };
                found.push(ApprovalAuthors { run: run.id, key: key.clone(), authors });
            }
        }

        let mut has_changed = false;
        for ApprovalAuthors { run, key, authors } in found {
            has_changed |= daemon.state.set_authors(run, &key, authors.names, authors.are_some_hidden);
        }
        if has_changed {
            // `set_authors` only stores the names. The engine counts the votes again at its next event.
            transaction.decide(Event::Tick);
        }
        has_changed
    }

    /// Finds the authors for the approval that has this key in `run`.
    fn authors_of(&self, daemon: &DaemonState, run: &Run, key: &str) -> Result<Authors, StoreError> {
        let origin = &run.origin;
        // A rollback lets no new commit through.
        if run.jobs.iter().any(|job| job.awaits_approval(key) && job.undo.is_some()) {
            return Ok(Authors::default());
        }
        let revision = daemon.revision(&origin.commit, &origin.git_ref)?;
        let mut subjects = Vec::new();
        for job in run.jobs_behind_approval(key) {
            let subject = Subject::of_job(daemon, run, job)?;
            if !subjects.contains(&subject) {
                subjects.push(subject);
            }
        }

        let mut findings = Findings::default();
        for history in &self.histories(daemon, origin, &revision) {
            let comparer = Comparer::new(history, origin, &subjects, self.differences);
            for subject in &subjects {
                findings.add(search::find(history, &comparer, subject));
            }
        }
        let mut authors = findings.authors();
        for job in run.jobs_behind_approval(key) {
            authors.add(givers_of_inputs(daemon, run, job)?);
        }
        // Only a pipeline without targets has this fingerprint. A push runs such a pipeline for its commit, whatever
        // that has changed, so the commit's author counts.
        if origin.fingerprint.is_some() && matches!(origin.trigger, Trigger::Push | Trigger::Retry) {
            authors.names.extend(names_in(&origin.commit));
        }
        Ok(authors)
    }

    /// Returns the history of the watched repository, and of each other repository that a run's revision mounts.
    fn histories<'h>(
        &'h self,
        daemon: &'h DaemonState,
        origin: &Origin,
        revision: &'h Arc<Revision>,
    ) -> Vec<History<'h>> {
        let seen = match daemon.refs.get(&origin.git_ref) {
            Some(record) => record.seen.as_slice(),
            None => &[],
        };
        let mut histories = vec![History::of_watched_repository(&daemon.store, self.reader, seen, revision)];
        for (folder, repository) in revision.catalog.repositories() {
            if !self.others.is_watched_repository(&repository) {
                let source = self.others.history(&repository);
                histories.push(History::of_other_repository(&daemon.store, source, folder, revision));
            }
        }
        histories
    }
}

/// Returns the name and e-mail address of a commit's author.
fn names_in(commit: &Commit) -> BTreeSet<String> {
    [&commit.author, &commit.email].into_iter().filter(|name| !name.is_empty()).cloned().collect()
}
