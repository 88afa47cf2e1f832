//! Decides what a look at a target means for the state.

use std::sync::Arc;

use super::summaries::Summaries;
use super::{Looked, PlannedJobs, earlier_adoptions};
use crate::base::text::printable;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::daemon::writer::repositories::Source;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::{
    Adoption, Candidate, Conclusion, Doubt, Event, FirstStart, Ledger, LookFailure, Release, awaits_check,
};
use crate::model::catalog::TargetId;
use crate::runner::Sighting;

/// Takes in one batch of looks.
pub(super) struct Findings<'a> {
    planned: PlannedJobs,
    summaries: Summaries<'a>,
    flags: FirstStart,
}

impl<'a> Findings<'a> {
    pub fn new(daemon: &DaemonState, source: Source<'a>, flags: FirstStart) -> Self {
        Self { planned: PlannedJobs::at_tips(daemon), summaries: Summaries::new(source), flags }
    }

    pub fn take(&mut self, transaction: &mut Transaction, looked: Looked) -> Result<(), StoreError> {
        let Looked { candidate, result } = looked;
        let target = candidate.release.target.clone();
        let ledger = &transaction.daemon.state.ledger;
        let start = match ledger.doubt(&target) {
            Some(Doubt::Unseen(start)) => {
                Some(FirstStart { is_fresh: start.is_fresh || self.flags.is_fresh, ..*start })
            }
            _ => None,
        };
        // A job that is under way knows better what it is doing there than a look from outside.
        if start.is_none() && ledger.lock_holder(&target).is_some() {
            conclude(transaction, &target, Conclusion::Settled);
            return Ok(());
        }

        let sighting = match result {
            Ok(sighting) => sighting,
            Err(failure) if start.is_some_and(|start| self.deploys_despite(&failure, &target, start)) => {
                Sighting::Unobservable
            }
            Err(failure) => {
                note_failure(transaction, &target, failure);
                return Ok(());
            }
        };
        match (sighting, start, ledger.good(&target).cloned()) {
            (Sighting::Summarised(summary), ..) => {
                return self.summaries.take(transaction, &self.planned, candidate, *summary);
            }
            (sighting, Some(start), _) => self.take_first_sighting(transaction, candidate, sighting, start),
            (sighting, None, Some(live)) if awaits_check(&live) => {
                earlier_adoptions::judge(transaction, &live, candidate, sighting);
            }
            (sighting, None, live) => {
                let conclusion = judge_without_summary(transaction.daemon, live, sighting);
                conclude(transaction, &target, conclusion);
            }
        }
        Ok(())
    }

    /// With `--fresh`, a deployment meets the same fault, and says more about it. An outage may hide a version, though,
    /// that a default must not replace.
    fn deploys_despite(&self, failure: &LookFailure, target: &TargetId, start: FirstStart) -> bool {
        let may_hide_version = failure.is_outage && self.planned.has_version_inputs(target);
        start.is_fresh && !start.adopts && !may_hide_version
    }

    fn take_first_sighting(
        &self,
        transaction: &mut Transaction,
        candidate: Candidate,
        sighting: Sighting,
        start: FirstStart,
    ) {
        let target = candidate.release.target.clone();
        let is_vacant = matches!(sighting, Sighting::Nothing);
        if start.adopts && is_vacant {
            transaction.decide(Event::Unrecord(self.planned.pushed_jobs(&target).map(|job| job.mark_key()).collect()));
        }
        if start.adopts && !is_vacant {
            let conclusion = adopt(&transaction.daemon.state.ledger, candidate, sighting);
            return conclude(transaction, &target, conclusion);
        }

        let doubt = match sighting {
            Sighting::Nothing => Some(Doubt::Vacant),
            // The default is what runs already.
            Sighting::Matches if candidate.inputs_beyond_sight().is_empty() => None,
            Sighting::Differs { version: Some(version), .. } => {
                let why = format!("it runs {}, of which belay's state has no release", printable(&version));
                Some(Doubt::unknown(&transaction.daemon.state.ledger, why, Some(version)))
            }
            _ => Some(Doubt::Unobserved),
        };
        let has_version_inputs = self.planned.has_version_inputs(&target) || candidate.has_version_inputs();
        let conclusion = match doubt {
            Some(doubt) if start.is_fresh && doubt.yields_to_fresh() => Conclusion::Settled,
            Some(doubt) if has_version_inputs => Conclusion::InDoubt(doubt),
            Some(doubt @ Doubt::Unknown { .. }) if candidate.is_promoted => Conclusion::InDoubt(doubt),
            _ => Conclusion::Settled,
        };
        conclude(transaction, &target, conclusion);
    }
}

/// Decides whether a target can be taken to run what Git has for it.
pub(super) fn adopt(ledger: &Ledger, candidate: Candidate, sighting: Sighting) -> Conclusion {
    let unknown = |why: String, version| Conclusion::InDoubt(Doubt::unknown(ledger, why, version));
    match sighting {
        Sighting::Matches => match candidate.inputs_beyond_sight().first() {
            Some(input) => {
                let why = format!("the version from the input `{input}` cannot be read back");
                unknown(why, candidate.release.version().map(str::to_owned))
            }
            None => Conclusion::Adopted(candidate.adopted_as(Adoption::Observed).into()),
        },
        Sighting::Differs { version: Some(version), detail }
            if candidate.release.version() == Some(&version) && candidate.source_of_version().is_some() =>
        {
            let why = format!("it is not as Git has it: it runs {}, but {}", printable(&version), printable(&detail));
            Conclusion::InDoubt(Doubt::Unknown {
                why,
                version: Some(version),
                differs_at_that_version: true,
                last_release: ledger.last_release,
            })
        }
        Sighting::Differs { version, detail } => unknown(
            format!("it is not as Git has it: {}", describe_difference(&candidate, version.as_deref(), &detail)),
            version,
        ),
        Sighting::Nothing => Conclusion::InDoubt(Doubt::Vacant),
        Sighting::Unobservable | Sighting::Summarised(_) => match candidate.source_of_version() {
            Some(source) => unknown(format!("what it runs comes from {source}, and cannot be read back"), None),
            None => Conclusion::Adopted(candidate.adopted_as(Adoption::Trusted).into()),
        },
    }
}

/// Says what a target has in place of a candidate. Another version explains more than the first field that differs.
pub(in crate::daemon::writer) fn describe_difference(
    candidate: &Candidate,
    version: Option<&str>,
    detail: &str,
) -> String {
    match version {
        Some(version) if candidate.release.version() != Some(version) => format!("it runs {}", printable(version)),
        _ => printable(detail),
    }
}

/// Without a summary, another version is the only sign that a release has been replaced. Anything else is drift.
fn judge_without_summary(daemon: &DaemonState, live: Option<Arc<Release>>, sighting: Sighting) -> Conclusion {
    let Some(live) = live else { return Conclusion::Settled };
    let Sighting::Differs { version: Some(version), .. } = sighting else { return Conclusion::Settled };
    let unconfirmed =
        daemon.state.ledger.targets.get(&live.target).and_then(|state| state.unconfirmed_release.as_ref());
    if unconfirmed.is_some() || live.version() == Some(&version) {
        return Conclusion::Settled;
    }
    let why = format!("it runs {}, and belay's state ends with {}", printable(&version), live.describe());
    Conclusion::InDoubt(Doubt::unknown(&daemon.state.ledger, why, Some(version)))
}

/// Hands a conclusion to the engine, and logs it if it is news.
pub(super) fn conclude(transaction: &mut Transaction, target: &TargetId, conclusion: Conclusion) {
    let doubt = if let Conclusion::InDoubt(doubt) = &conclusion { Some(doubt.explain().to_owned()) } else { None };
    let finds_release = matches!(conclusion, Conclusion::Adopted(_) | Conclusion::ReadBack(_) | Conclusion::Live(_));
    transaction.decide(Event::Conclude(target.clone(), conclusion));
    let text = match (doubt, transaction.daemon.state.ledger.good(target)) {
        (Some(doubt), _) => format!("{target}: {doubt}; `belay why {}` says how to go on", target.arguments()),
        (None, Some(live)) if finds_release => format!("{target}: adopted {} as live", live.describe()),
        _ => return,
    };
    transaction.activity().log_about(None, Some(target), text);
}

pub(super) fn note_failure(transaction: &mut Transaction, target: &TargetId, failure: LookFailure) {
    if transaction.daemon.state.ledger.looks.failure(target).is_none() {
        let text = format!("{target} waits, as belay cannot see what runs there: {}", failure.problem);
        transaction.activity().log_about(None, Some(target), text);
    }
    transaction.decide(Event::Conclude(target.clone(), Conclusion::Failed(failure)));
}
