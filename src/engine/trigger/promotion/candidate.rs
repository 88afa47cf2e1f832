//! Finds the newest release that an environment has proved.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::soak::check_soak;
use super::timeline::Timeline;
use crate::base::time::Time;
use crate::engine::releases::test_results::planned_test_of;
use crate::engine::trigger::Context;
use crate::engine::{Adoption, Ledger, Release, ReleaseId, ReleaseStatus, explain_claim, lacks_approval};
use crate::model::catalog::TargetId;
use crate::model::entities::Kind;
use crate::model::plan::ServiceJobs;
use crate::model::statement::Statement;

/// What has succeeded, passed its tests and soaked on every infrastructure of the source environment.
pub(super) struct Candidate {
    /// One release for each infrastructure of the source, newest first.
    pub releases: Vec<Release>,
    /// The service's jobs at the newest commit at which the source's fingerprints were still those of these releases.
    pub planned: Arc<ServiceJobs>,
    /// The release with which this version first reached the source.
    pub arrival: Release,
}

impl Candidate {
    pub fn newest(&self) -> &Release {
        &self.releases[0]
    }
}

/// The result of looking for a candidate.
#[derive(Default)]
pub(super) struct Search {
    pub candidate: Option<Candidate>,
    /// Why the source's newest release is not the candidate.
    pub passed_over: Option<Statement>,
    /// When a release that is soaking will have soaked.
    pub soak_ends: Option<Time>,
    /// Whether the result may change without any change to the service's own jobs, targets and releases.
    pub is_unsettled: bool,
}

/// Why a release is no candidate.
pub(super) struct Unproved {
    /// Words that follow the release's description.
    pub why: Statement,
    /// When the release will have soaked, if time is all that it lacks.
    pub soak_ends: Option<Time>,
    /// See [`Self::for_now`].
    pub is_unsettled: bool,
}

impl Unproved {
    pub fn because(why: impl Into<Statement>) -> Self {
        Self { why: why.into(), soak_ends: None, is_unsettled: false }
    }

    /// For a reason that may end without any change to the service's own jobs, targets and releases.
    fn for_now(why: impl Into<Statement>) -> Self {
        Self { is_unsettled: true, ..Self::because(why) }
    }
}

/// One infrastructure of the source environment.
struct Source<'a> {
    target: &'a TargetId,
    timeline: Timeline,
}

/// The release that stands for a possible candidate on one infrastructure.
pub(super) struct Member<'a> {
    pub timeline: &'a Timeline,
    pub position: usize,
}

impl Member<'_> {
    fn release(&self) -> &Release {
        &self.timeline.releases[self.position]
    }
}

/// Looks for the newest release of `service` that `environment` has proved for the time `soak`.
pub(super) fn search(context: Context, service: &str, environment: &str, soak: Duration) -> Search {
    let mut search = Search::default();
    let mut sources = Vec::new();
    for target in source_targets(context, service, environment) {
        let releases = context.history.releases(target);
        // The history has every live release, unless it cannot be read just now.
        search.is_unsettled |= releases.is_empty() && context.state.ledger.good(target).is_some();
        sources.push(Source { target, timeline: Timeline::new(releases) });
    }
    let mut newest_first: Vec<&Release> = sources.iter().flat_map(|source| &source.timeline.releases).collect();
    newest_first.sort_by_key(|release| Reverse(release.id));

    for release in newest_first {
        match examine(context, release, &sources, soak) {
            Ok(candidate) => {
                search.candidate = Some(candidate);
                break;
            }
            Err(unproved) => {
                if search.passed_over.is_none() {
                    search.passed_over = Some(unproved.why.preceded_by(format!("{} ", release.describe())));
                }
                search.is_unsettled |= unproved.is_unsettled;
                search.soak_ends = search.soak_ends.into_iter().chain(unproved.soak_ends).min();
            }
        }
    }
    search
}

/// Returns the oldest release of a target that a promotion from it would look at now.
///
/// It and all later releases have to be kept.
pub fn oldest_needed(context: Context, target: &TargetId) -> Option<ReleaseId> {
    // Inputs may choose any service for a stage, and any source in place of one that is not known.
    let mut soak_times = BTreeSet::new();
    for stage in context.tip.healthy_plans().flat_map(|plan| &plan.pipeline.stages) {
        let Some(promote) = &stage.promote else { continue };
        let source = context.tip.catalog.find(Kind::Environment, &promote.from.text);
        if source.is_none_or(|(key, _)| key.id == target.environment) {
            soak_times.insert(promote.soak.map_or(Duration::ZERO, |soak| soak.0));
            // A person may skip the soak.
            soak_times.insert(Duration::ZERO);
        }
    }
    let candidate_for = |soak| search(context, &target.service, &target.environment, soak).candidate;
    soak_times.into_iter().filter_map(candidate_for).map(|candidate| candidate.arrival.id).min()
}

/// Lists a service's targets in an environment: those that the tip deploys, or else those that the ledger knows.
fn source_targets<'a>(context: Context<'a>, service: &str, environment: &str) -> Vec<&'a TargetId> {
    let is_source = |target: &TargetId| target.service == service && target.environment == environment;
    let mut targets = Vec::new();
    for job in context.tip.healthy_plans().flat_map(|plan| plan.jobs_of_service(service)) {
        if let Some(target) = &job.target
            && is_source(target)
            && job.content.as_ref().is_ok_and(|content| content.spec.deploys())
        {
            targets.push(target);
        }
    }
    if targets.is_empty() {
        targets = context.state.ledger.targets.keys().filter(|target| is_source(target)).collect();
    }
    targets.sort();
    targets.dedup();
    targets
}

/// Makes a candidate of one of the source's releases, or says why the source has not proved it.
fn examine(context: Context, release: &Release, sources: &[Source], soak: Duration) -> Result<Candidate, Unproved> {
    let mut members = Vec::new();
    for source in sources {
        members.push(successful_member(release, source)?);
    }
    for member in &members {
        check_adoption(&context.state.ledger, member.release())?;
        check_tests(context, member.release())?;
    }
    check_soak(&members, soak, context.now)?;

    let mut releases: Vec<Release> = members.iter().map(|member| member.release().clone()).collect();
    releases.sort_by_key(|release| Reverse(release.id));
    let arrival = first_arrival(release, &members);
    let commit = context.history.last_commit(&releases);
    let planned = commit.and_then(|commit| context.history.service_jobs(&commit, &release.target.service));
    let differs = "differs between the source's infrastructures";
    match planned {
        Some(planned) if all_belong_to(&releases, &planned) => Ok(Candidate { releases, planned, arrival }),
        Some(_) => Err(Unproved::because(differs)),
        // The commit could not be read, which may pass.
        None => Err(Unproved::for_now(differs)),
    }
}

/// Finds what one infrastructure had once `release`'s run was done with it, and checks that this succeeded.
fn successful_member<'a>(release: &Release, source: &'a Source) -> Result<Member<'a>, Unproved> {
    let Source { target, timeline } = source;
    let is_counterpart = |other: &Release| {
        if other.id == release.id {
            return true;
        }
        let is_earlier_success = other.run < release.run && other.succeeded;
        other.target != release.target && (other.run == release.run || is_earlier_success)
    };
    let position = match timeline.releases.iter().position(is_counterpart) {
        Some(position) if timeline.releases[position].versions() == release.versions() => position,
        _ => return Err(Unproved::because(Statement::naming(target).preceded_by("has not reached "))),
    };
    let lead = match timeline.releases[position].status {
        ReleaseStatus::Succeeded => match timeline.revert_of(position) {
            None => return Ok(Member { timeline, position }),
            Some(revert) => format!("was reverted by {} for ", revert.describe()),
        },
        ReleaseStatus::Deploying => "is still being deployed to ".to_owned(),
        ReleaseStatus::Failed => "failed for ".to_owned(),
        ReleaseStatus::Superseded => "was superseded for ".to_owned(),
        ReleaseStatus::RolledBack => "was rolled back for ".to_owned(),
    };
    Err(Unproved::because(Statement::naming(target).preceded_by(lead)))
}

/// Checks that belay knows a release to have run, where that matters.
fn check_adoption(ledger: &Ledger, release: &Release) -> Result<(), Unproved> {
    let target = &release.target;
    let may_not_run = || Statement::about(target, "runs").preceded_by("may no longer be what ");
    if ledger.looks.contains(target) {
        return Err(Unproved::for_now(may_not_run()));
    }
    if ledger.doubt(target).is_some() {
        return Err(Unproved::because(may_not_run()));
    }
    if let Some(defect) = release.defect() {
        return Err(Unproved::because(defect));
    }
    if let Some(claim) = explain_claim(release) {
        return Err(Unproved::because(claim));
    }
    if release.was_cut_off {
        let why = Statement::naming(target).preceded_by("was cut off for ");
        return Err(Unproved::because(why.followed_by(", and has to be deployed there again")));
    }
    if lacks_approval(ledger, release) {
        let lead = "was adopted unverified, and has not passed the approvals of ";
        return Err(Unproved::for_now(Statement::naming(target).preceded_by(lead)));
    }
    Ok(())
}

/// Checks that a release has passed the stages without targets that test it.
fn check_tests(context: Context, release: &Release) -> Result<(), Unproved> {
    if let Some(gate) = release.failed_gates.first() {
        return Err(Unproved::because(format!("has not passed the stage `{gate}`")));
    }
    // A summary is written before those stages run, so the release may have failed them.
    if release.adoption == Some(Adoption::Summarised)
        && let Some(Ok(plan)) = context.tip.plans.get(&release.origin.pipeline)
        && let Some(test) = planned_test_of(plan, &release.target)
    {
        return Err(Unproved::for_now(format!(
            "was read back from its target, and may not have passed the stage `{}`",
            test.id
        )));
    }
    let Some(unfinished_run) = context.state.runs.get(&release.run) else { return Ok(()) };
    for (gate, _, tested_release) in unfinished_run.tests() {
        if tested_release == release.id && !gate.has_passed() {
            return Err(Unproved::for_now(format!("has not passed {} yet", gate.label())));
        }
    }
    Ok(())
}

/// Returns the first release with which any infrastructure got what `release` deploys.
fn first_arrival(release: &Release, members: &[Member]) -> Release {
    let deploys_the_same = |other: &Release| match release.version() {
        Some(_) => other.versions() == release.versions(),
        None => other.repeats(release),
    };
    let mut arrivals = Vec::new();
    for Member { timeline, position } in members {
        for earlier in &timeline.releases[*position..] {
            if earlier.status == ReleaseStatus::Succeeded && deploys_the_same(earlier) {
                arrivals.push(earlier);
            }
        }
        arrivals.push(&timeline.releases[timeline.last_change(*position)]);
    }
    arrivals.into_iter().min_by_key(|arrival| arrival.id).unwrap_or(release).clone()
}

/// Tells whether one commit accounts for all of these releases: each was deployed from it, or is what it asks for.
fn all_belong_to(releases: &[Release], planned: &ServiceJobs) -> bool {
    let is_asked_for = |release: &Release| {
        let Some(found) = planned.find(&release.origin.pipeline, &release.target) else { return false };
        found.job.content.as_ref().is_ok_and(|content| content.spec.subject == release.spec.subject)
    };
    releases.iter().all(|release| is_asked_for(release) || release.origin.commit.id == planned.commit.id)
}
