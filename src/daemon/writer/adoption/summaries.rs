//! Brings the state up to date with the summary that belay has left on a target.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::findings::{conclude, note_failure};
use super::{PlannedJobs, record_other_pipelines, waiting_jobs};
use crate::base::snapshot::{Commit, RefName};
use crate::base::time::Time;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::daemon::writer::repositories::Source;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::trigger::plan_for_inputs;
use crate::engine::{
    Adoption, Candidate, Conclusion, CorrectedClaim, LookFailure, Origin, Release, ReleaseStatus, TargetState,
    is_of_trusted_ref, mark_as_claimed,
};
use crate::model::catalog::TargetId;
use crate::model::plan::Revision;
use crate::runner::Summary;

/// Takes in summaries. Many name the same commit, which is read at most twice.
pub(super) struct Summaries<'a> {
    source: Source<'a>,
    /// By commit id and ref. `None` if the source does not have the commit.
    revisions: BTreeMap<String, BTreeMap<RefName, Option<Arc<Revision>>>>,
}

impl<'a> Summaries<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self { source, revisions: BTreeMap::new() }
    }

    /// `candidate` is what the target was compared with.
    pub fn take(
        &mut self,
        transaction: &mut Transaction,
        planned: &PlannedJobs,
        candidate: Candidate,
        summary: Summary,
    ) -> Result<(), StoreError> {
        let target = candidate.release.target.clone();
        let state = transaction.daemon.state.ledger.targets.get(&target).cloned().unwrap_or_default();
        if is_news(&summary, &state) && !is_being_repeated(transaction.daemon, &summary, &state) {
            let lineage = Lineage::of(transaction.daemon, &target, &summary)?;
            // Without its commit, the release would keep only its version for good.
            if lineage.known.is_none() && !self.source.has_been_read() {
                let problem = "its summary names a commit, and the repository cannot be read".to_owned();
                note_failure(transaction, &target, LookFailure { problem, is_outage: true });
                return Ok(());
            }
            self.make_live(transaction, planned, candidate, &summary, lineage)?;
        }
        let is_live = transaction.daemon.state.ledger.good(&target).is_some_and(|live| describes(&summary, live));
        if is_live && !knows_rollback(&summary, &state) {
            if let Some(undone) = summary.undone {
                conclude(transaction, &target, Conclusion::KeptOut(undone.into()));
            }
            if !summary.bars.is_empty() {
                conclude(transaction, &target, Conclusion::Barred(summary.bars));
            }
        }
        waiting_jobs::withdraw_kept_out(transaction, &target)?;
        // This comes last, because the jobs that have waited begin at once.
        conclude(transaction, &target, Conclusion::Settled);
        Ok(())
    }

    fn make_live(
        &mut self,
        transaction: &mut Transaction,
        planned: &PlannedJobs,
        candidate: Candidate,
        summary: &Summary,
        Lineage { known, undone }: Lineage,
    ) -> Result<(), StoreError> {
        let target = candidate.release.target.clone();
        let mut problem = None;
        let mut found = match &known {
            Some(known) => known.clone(),
            None => {
                let revision = self.revision(transaction.daemon, summary, &target.service)?;
                let rebuilt = rebuild(transaction.daemon, planned, candidate, summary, revision.as_deref());
                problem = rebuilt.problem;
                let release = rebuilt.release;
                transaction.decide(record_other_pipelines(transaction.daemon, planned, &release, revision.as_deref()));
                release
            }
        };
        // Even of a release that the state has, nothing else shows that it has succeeded, or is live again.
        if !summary.is_signed {
            mark_as_claimed(&mut found);
        }

        if !undone.is_empty() {
            let bars = transaction.daemon.rollbacks().bars_for(&undone, &found)?;
            conclude(transaction, &target, Conclusion::RolledBack { undone, bars });
        }
        // Work that came while the release was being deployed was waiting for it, and is still to be done.
        let last_begun = if summary.undone.is_some() { summary.live_since } else { summary.started };
        conclude(transaction, &target, Conclusion::Overtaken(last_begun));
        let conclusion =
            if known.is_some() { Conclusion::Live(found.into()) } else { Conclusion::ReadBack(found.into()) };
        conclude(transaction, &target, conclusion);
        if !summary.is_current {
            problem = Some("its summary does not show that its last deployment ended; look at what is live".to_owned());
        }
        if let Some(why) = problem {
            conclude(transaction, &target, Conclusion::Unfinished(why));
        }
        Ok(())
    }

    /// Returns the summary's commit, with at least `service` planned.
    fn revision(
        &mut self,
        daemon: &DaemonState,
        summary: &Summary,
        service: &str,
    ) -> Result<Option<Arc<Revision>>, StoreError> {
        let by_ref = self.revisions.entry(summary.commit.id.clone()).or_default();
        let only_service = match by_ref.get(&summary.git_ref) {
            None => Some(service),
            // Where a second service asks, thousands may. One whole plan then serves them all.
            Some(Some(revision)) if revision.only_service.as_ref().is_some_and(|only| only != service) => None,
            Some(revision) => return Ok(revision.clone()),
        };
        let revision = self.source.past_revision(daemon, &summary.git_ref, &summary.commit.id, only_service)?;
        by_ref.insert(summary.git_ref.clone(), revision.clone());
        Ok(revision)
    }
}

/// Where a summary's release stands among those that the state has of its target.
struct Lineage {
    /// The state's own copy of it.
    known: Option<Release>,
    /// The later ones, from which the target has gone back although they had succeeded.
    undone: Vec<Arc<Release>>,
}

impl Lineage {
    fn of(daemon: &DaemonState, target: &TargetId, summary: &Summary) -> Result<Self, StoreError> {
        let is_last =
            |release: &Release| describes(summary, release) || release.run > 0 && release.started < summary.started;
        let mut later = daemon.store.releases().list_back_through(target, is_last)?;
        let known = later.pop_if(|release| describes(summary, release));
        later.retain(|release| release.status == ReleaseStatus::Succeeded && release.started > summary.started);
        Ok(Self { known, undone: later.into_iter().map(Arc::new).collect() })
    }
}

fn describes(summary: &Summary, release: &Release) -> bool {
    release.started == summary.started && release.origin.commit.id == summary.commit.id
}

/// Tells whether the state has seen the summary's rollback through, or has its live release from this summary.
fn knows_rollback(summary: &Summary, state: &TargetState) -> bool {
    let has_seen_it = state.disturbed.is_some_and(|(_, ended)| ended >= summary.live_since);
    let is_from_summary = |live: &Arc<Release>| describes(summary, live) && live.ended == Some(summary.live_since);
    has_seen_it || state.good.as_ref().is_some_and(is_from_summary)
}

/// Tells whether a summary shows anything that has happened since the state's last word on the target.
fn is_news(summary: &Summary, state: &TargetState) -> bool {
    match (&state.unconfirmed_release, &state.good) {
        (Some(_), _) if !summary.is_current => false,
        // A release that was to be rolled back is still there.
        (Some(unconfirmed), _) if describes(summary, unconfirmed) => !unconfirmed.succeeded,
        (Some(unconfirmed), _) => summary.live_since > unconfirmed.started,
        (None, Some(live)) if describes(summary, live) => false,
        (None, Some(live)) => summary.live_since > live.ended.unwrap_or(live.started),
        (None, None) => true,
    }
}

/// Tells whether the summary is of a deployment that was cut off, and that its run is about to repeat.
///
/// Withdrawing that job would also end the stages after it, and with them a version that only the run has.
fn is_being_repeated(daemon: &DaemonState, summary: &Summary, state: &TargetState) -> bool {
    let Some(cut_off) = state.unconfirmed_release.as_ref().filter(|release| describes(summary, release)) else {
        return false;
    };
    let Some(run) = daemon.state.runs.get(&cut_off.run) else { return false };
    run.jobs.iter().any(|job| job.outcome().is_none() && job.work.target.as_ref() == Some(&cut_off.target))
}

struct Rebuilt {
    release: Release,
    /// Why a person has to look at it.
    problem: Option<String>,
}

/// Makes the release that a summary describes. Without its files, `stand_in` lends it a spec, which is never deployed.
fn rebuild(
    daemon: &DaemonState,
    planned: &PlannedJobs,
    stand_in: Candidate,
    summary: &Summary,
    revision: Option<&Revision>,
) -> Rebuilt {
    let target = &stand_in.release.target;
    // A shallow source lacks the commit, but its tip may well have the same files for this target.
    let tip = daemon.tips.get(&summary.git_ref).map(Arc::as_ref);
    let mut exact =
        revision.into_iter().chain(tip).find_map(|revision| exact_candidate(daemon, revision, target, summary));
    let mut adoption = if exact.is_some() { Adoption::Summarised } else { Adoption::VersionOnly };
    // Even a search for drift would use that ref's connector and secrets, although it may have passed no gate.
    if !summary.is_signed
        && exact.as_ref().is_some_and(|exact| !is_of_trusted_ref(&daemon.state.ledger, &exact.release))
    {
        exact = None;
        adoption = Adoption::ClaimedVersion;
    }
    let mut candidate = exact.or_else(|| planned.candidate(target, daemon.now)).unwrap_or(stand_in);

    let origin = Arc::make_mut(&mut candidate.release.origin);
    if origin.commit.id != summary.commit.id {
        origin.commit = Arc::new(Commit { tree: origin.commit.tree, ..summary.commit.clone() });
    }
    *origin = Origin {
        pipeline: summary.pipeline.clone(),
        git_ref: summary.git_ref.clone(),
        created: summary.started,
        ..origin.clone()
    };
    let mut candidate = candidate.with_inputs(summary.inputs.clone());
    let mut pins = summary.pins.clone();
    let mut problem = None;
    if !summary.is_signed {
        let claim = CorrectedClaim::of(candidate, pins, &summary.versions);
        candidate = claim.candidate;
        pins = claim.pins;
        // A promotion's versions are its source's, and a stand-in may spell its own in another way.
        if adoption == Adoption::Summarised
            && !candidate.is_promoted
            && let Some(artifact) = claim.unexplained_artifact
        {
            problem = Some(format!(
                "the inputs in its summary do not give the version that it names for the artifact `{artifact}`; \
                 say what runs with `belay adopt {}`",
                candidate.release.target.arguments()
            ));
        }
    }
    if summary.is_promotion || candidate.release.versions_with_pins() != summary.versions {
        candidate = candidate.with_promoted(summary.versions.clone());
    }
    let release = Release {
        run: 0,
        fingerprint: summary.fingerprint,
        pins,
        status: ReleaseStatus::Succeeded,
        succeeded: true,
        started: summary.started,
        quiet_until: summary.started,
        ended: Some(summary.live_since),
        ..candidate.adopted_as(adoption)
    };
    Rebuilt { release, problem }
}

/// Plans the summary's job at a commit. Returns `None` unless that gives just what was deployed.
fn exact_candidate(
    daemon: &DaemonState,
    revision: &Revision,
    target: &TargetId,
    summary: &Summary,
) -> Option<Candidate> {
    let written = revision.plans.get(&summary.pipeline)?.as_ref().ok()?;
    let shaped = plan_for_inputs(revision, written, &summary.inputs, &summary.git_ref, &daemon.store).ok()?;
    let plan = shaped.as_ref().unwrap_or(written);
    let candidate = Candidate::of_job(plan, plan.job_for(target)?, &summary.git_ref, Time::default())?;

    // A promotion's fingerprint covers its source's files too, so only the snapshot can vouch for it.
    let has_same_files =
        candidate.release.fingerprint == summary.fingerprint || revision.commit.tree == summary.commit.tree;
    let spec = &candidate.release.spec;
    let has_inputs =
        spec.required.iter().all(|name| summary.inputs.contains_key(name) || spec.presets.contains_key(name));
    // The look has checked the inputs only against the pipeline that it compared with, which may be another.
    let mut checked = Summary { is_current: true, ..summary.clone() };
    checked.drop_inputs_refused_by(spec);
    (has_same_files && has_inputs && checked.is_current).then_some(candidate)
}
