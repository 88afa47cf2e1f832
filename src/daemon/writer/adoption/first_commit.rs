//! Says which targets may have been deployed before this state began.
//!
//! Those are the targets of the first commit that it reads, and those that only that commit's errors hid. A target
//! that is added later is new.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::PlannedJobs;
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::short;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{DOUBTS_CHOSEN_TARGETS, MAY_BE_BEHIND};
use crate::engine::{Candidate, Event, FirstStart, trigger};
use crate::model::catalog::TargetId;
use crate::model::plan::Revision;

/// The setting that says how much of the first commit is still hidden. It is absent until a commit has been read.
const FIRST_COMMIT: &str = "first-commit";

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct FirstCommit {
    start: FirstStart,
    /// Its errors that have yet to be mended, and those that mending others has uncovered.
    errors: BTreeSet<String>,
    /// While there are any, the errors and targets of the last commit.
    last_errors: BTreeSet<String>,
    last_targets: BTreeSet<TargetId>,
}

/// Targets that have just come into doubt, each with what Git has for it.
pub(super) struct InDoubt {
    pub candidates: Vec<Candidate>,
    pub start: FirstStart,
}

/// Takes in a new tip. `flags` count only if it is the first that an empty state reads.
pub(super) fn take_tip(transaction: &mut Transaction, flags: FirstStart) -> Result<Option<InDoubt>, StoreError> {
    let settings = transaction.daemon.store.settings();
    match settings.get::<FirstCommit>(FIRST_COMMIT)? {
        Some(known) if known.errors.is_empty() => Ok(None),
        Some(known) => uncover(transaction, known, Tip::Later),
        None if is_empty(transaction.daemon)? => begin(transaction, flags),
        None => {
            settings.set(FIRST_COMMIT, &FirstCommit::default())?;
            Ok(None)
        }
    }
}

/// Takes the tip for the first commit. A state that may be behind does so too, because it knows nothing of the
/// targets that were first deployed after its time.
pub(super) fn begin(transaction: &mut Transaction, start: FirstStart) -> Result<Option<InDoubt>, StoreError> {
    if start.adopts
        && let Some((git_ref, tip)) = transaction.daemon.first_tip()
    {
        let recorded = trigger::record(git_ref, tip);
        transaction.log(format!("adopting {}", short(&tip.commit.id)));
        transaction.decide(recorded);
    }
    transaction.daemon.state.ledger.doubts_chosen_targets = true;
    transaction.daemon.state.note_new_rules();
    transaction.daemon.store.settings().set(DOUBTS_CHOSEN_TARGETS, &true)?;
    uncover(transaction, FirstCommit { start, ..FirstCommit::default() }, Tip::First)
}

/// Lets a target that a run's inputs choose get a default.
pub(super) fn free_chosen_targets(transaction: &mut Transaction) -> Result<(), StoreError> {
    if std::mem::take(&mut transaction.daemon.state.ledger.doubts_chosen_targets) {
        transaction.daemon.store.settings().set(DOUBTS_CHOSEN_TARGETS, &false)?;
    }
    Ok(())
}

#[derive(PartialEq)]
enum Tip {
    First,
    Later,
}

/// Finds the targets that the tip shows for the first time, if it is the first commit or mends an error of that.
fn uncover(transaction: &mut Transaction, known: FirstCommit, which: Tip) -> Result<Option<InDoubt>, StoreError> {
    let Some((_, tip)) = transaction.daemon.first_tip() else { return Ok(None) };
    let is_first = which == Tip::First;
    let planned = PlannedJobs::at_tips(transaction.daemon);
    let errors = errors_of(tip);
    let may_uncover = is_first || !known.errors.is_subset(&errors);
    let mut next = FirstCommit { start: known.start, errors: &known.errors & &errors, ..FirstCommit::default() };
    if may_uncover {
        next.errors.extend(errors.difference(&known.last_errors).cloned());
    }
    if !next.errors.is_empty() {
        next.last_targets = planned.targets().cloned().collect();
        next.last_errors = errors;
    }
    if is_first || next != known {
        transaction.daemon.store.settings().set(FIRST_COMMIT, &next)?;
    }
    if !may_uncover {
        return Ok(None);
    }

    let mut uncovered = without_releases(transaction.daemon, &planned);
    uncovered.retain(|target| !known.last_targets.contains(*target));
    if known.start.adopts && !is_first {
        record(transaction, &planned, &uncovered);
    }
    Ok(Some(in_doubt(transaction.daemon, &planned, &uncovered, known.start)))
}

/// A state that was restored or rebuilt is not empty, even if it has no targets.
fn is_empty(daemon: &DaemonState) -> Result<bool, StoreError> {
    let has_past = daemon.store.settings().get::<bool>(MAY_BE_BEHIND)?.is_some();
    let state = &daemon.state;
    let has_deployed = state.next_run > 1 || state.ledger.last_release > 0;
    Ok(!has_past && !has_deployed)
}

fn without_releases<'a>(daemon: &DaemonState, planned: &'a PlannedJobs) -> BTreeSet<&'a TargetId> {
    let is_known = |target: &TargetId| {
        let Some(state) = daemon.state.ledger.targets.get(target) else { return false };
        state.good.is_some() || state.unconfirmed_release.is_some() || state.doubt.is_some()
    };
    planned.targets().filter(|target| !is_known(target)).collect()
}

/// Leaves out the targets where there is nothing to find out: belay cannot look, and Git tells the version.
fn in_doubt(daemon: &DaemonState, planned: &PlannedJobs, targets: &BTreeSet<&TargetId>, start: FirstStart) -> InDoubt {
    let mut candidates = Vec::new();
    for target in targets {
        if start.adopts || planned.has_version_inputs(target) || planned.can_be_looked_at(target) {
            candidates.extend(planned.candidate(target, daemon.now));
        }
    }
    InDoubt { candidates, start }
}

/// Keeps pushes from deploying the targets until they change.
fn record(transaction: &mut Transaction, planned: &PlannedJobs, targets: &BTreeSet<&TargetId>) {
    let mut marks = Vec::new();
    for job in targets.iter().flat_map(|target| planned.pushed_jobs(target)) {
        marks.extend(job.recorded_mark().map(|mark| (job.mark_key(), mark)));
    }
    transaction.decide(Event::Record(marks));
}

/// Names each error without its line, which an edit elsewhere in the file would change.
fn errors_of(tip: &Revision) -> BTreeSet<String> {
    let mut errors: Vec<&Diagnostic> = tip.diagnostics.iter().filter(|problem| problem.is_error()).collect();
    for plan in tip.plans.values() {
        match plan {
            Ok(plan) => errors.extend(plan.jobs.iter().filter_map(|job| job.content.as_ref().err()).map(AsRef::as_ref)),
            Err(problem) => errors.push(problem),
        }
    }
    errors.into_iter().map(|error| format!("{}: {}", error.at.file, error.message)).collect()
}
