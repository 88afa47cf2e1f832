//! Checks the releases that release 0.1 adopted. It took the tip to be live, and never looked.

use super::PlannedJobs;
use super::findings::{self, conclude};
use crate::daemon::store::StoreError;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::{Adoption, Candidate, Conclusion, Event, Release, awaits_check};
use crate::runner::Sighting;

/// The setting that says that no such release is left unjudged, other than those that wait for a look.
const ARE_JUDGED: &str = "adoptions-judged";

/// Judges the releases that no look can show to have run: those that were replaced, or that cannot be observed.
pub(super) fn judge_unobservable(transaction: &mut Transaction) -> Result<(), StoreError> {
    if transaction.daemon.store.settings().get(ARE_JUDGED)? == Some(true) {
        return Ok(());
    }
    let planned = PlannedJobs::at_tips(transaction.daemon);
    for release in transaction.daemon.store.releases().adopted()? {
        let is_live = is_live(transaction, &release);
        if release.adoption.is_none() && !(is_live && awaits_check(&release)) {
            judge(transaction, &release, planned.candidate_from(&release), Sighting::Unobservable);
        }
    }
    transaction.daemon.store.settings().set(ARE_JUDGED, &true)
}

/// `candidate` is what the target was compared with: the release, or the same with the version that was read back.
pub(super) fn judge(transaction: &mut Transaction, release: &Release, candidate: Candidate, sighting: Sighting) {
    let target = &release.target;
    let is_live = is_live(transaction, release);
    // What a deployment has left there since says nothing about the release before it.
    let ledger = &transaction.daemon.state.ledger;
    let state = ledger.targets.get(target);
    let is_covered = state.is_some_and(|state| state.unconfirmed_release.is_some());
    let conclusion = findings::adopt(ledger, candidate, if is_covered { Sighting::Unobservable } else { sighting });

    let (adoption, conclusion) = match conclusion {
        Conclusion::Adopted(found) if found.has_versions_of(release) => (found.adoption, Conclusion::Settled),
        conclusion => (Some(Adoption::Unknown), conclusion),
    };
    let judged = Release { adoption, ..release.clone() };
    transaction.decide(Event::Conclude(target.clone(), Conclusion::Judged(judged.into())));
    if is_live {
        conclude(transaction, target, conclusion);
    }
}

fn is_live(transaction: &Transaction, release: &Release) -> bool {
    transaction.daemon.state.ledger.good(&release.target).is_some_and(|live| live.id == release.id)
}
