//! `belay adopt`: takes a person's word for what runs on a target, as far as the target bears it out.
//!
//! The comparing asks clusters and runs scripts, so it happens off the writer's thread. The writer then accepts its
//! result only if the target has not changed meanwhile.

use std::sync::Arc;

use super::permissions::reachable_targets;
use crate::base::snapshot::{RefName, short};
use crate::base::text::printable;
use crate::daemon::queries::DaemonState;
use crate::daemon::writer::adoption::{PlannedJobs, describe_difference, record_other_pipelines};
use crate::daemon::writer::repositories::Source;
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{Acted, AdoptRequest, Handle};
use crate::engine::trigger::accept_inputs;
use crate::engine::{Adoption, Candidate, Conclusion, Event, Release, ReleaseId, version_probe};
use crate::model::catalog::TargetId;
use crate::model::plan::{Revision, VersionProbe};
use crate::model::statement::Statement;
use crate::runner::{Cache, Inspector, Observation, Sighting};
use crate::system::access::{Principal, Role};
use crate::system::rejection::{Rejection, RejectionCode};

/// The releases that a request comes to, once they have been compared with their targets.
#[derive(Clone, Debug, Default)]
pub struct Claims(Vec<Claim>);

#[derive(Clone, Debug)]
struct Claim {
    candidate: Candidate,
    revision: Arc<Revision>,
    probe: Option<VersionProbe>,
    /// The release that the state took to be on the target.
    replaces: Option<ReleaseId>,
    /// Whether the target was seen to run it.
    is_seen: bool,
}

/// Works out what the request says, and compares that with the targets.
pub(in crate::daemon::writer) async fn check(
    handle: &Handle,
    request: &AdoptRequest,
    who: &Principal,
) -> Result<Claims, Rejection> {
    let handle = handle.clone();
    let request = request.clone();
    let who = who.clone();
    let checked = tokio::task::spawn_blocking(move || prepare_and_compare(&handle, &request, who));
    checked.await.map_err(|_| Rejection::after_panic())?
}

fn prepare_and_compare(handle: &Handle, request: &AdoptRequest, who: Principal) -> Result<Claims, Rejection> {
    let asked = request.clone();
    let claims = handle.chore(move |context| Ok(prepare(context.daemon, context.source, &asked, &who)))??;
    let inspector = handle.inspector();
    let mut checked = Vec::new();
    for mut claim in claims {
        if let Some(inspector) = &inspector {
            compare(inspector, &mut claim, request)?;
        }
        check_complete(&claim, request)?;
        checked.push(claim);
    }
    Ok(Claims(checked))
}

pub(super) fn adopt(transaction: &mut Transaction, request: AdoptRequest, who: &Principal) -> Result<Acted, Rejection> {
    let Claims(claims) = request.claims;
    // Everything that can fail comes first, so that no target is adopted if the request is refused.
    for claim in &claims {
        check_allowed(transaction.daemon, claim, who)?;
    }
    let planned = PlannedJobs::at_tips(transaction.daemon);
    let mut notes = Vec::new();
    for claim in claims {
        // A script tells only the version, and not the files or variables that it was deployed with.
        let is_verified = claim.is_seen && claim.candidate.release.spec.is_restorable();
        let mut release = claim.candidate.adopted_as(if is_verified { Adoption::Observed } else { Adoption::Declared });
        Arc::make_mut(&mut release.origin).actor.clone_from(&who.name);
        let target = release.target.clone();
        transaction.decide(record_other_pipelines(transaction.daemon, &planned, &release, Some(&claim.revision)));
        transaction.decide(Event::Conclude(target.clone(), Conclusion::Adopted(release.into())));

        let ledger = &transaction.daemon.state.ledger;
        let Some(live) = ledger.good(&target) else { continue };
        let evidence = if is_verified {
            "as belay has seen"
        } else if claim.is_seen {
            "of which belay has seen only the version"
        } else {
            "which belay cannot check"
        };
        let commit = short(&live.origin.commit.id);
        notes.push(Statement::about(&target, format!("runs {} from commit {commit}, {evidence}", live.describe())));
        if !is_verified && ledger.approvers(&live.spec).is_some() {
            notes.push("a rollback to it asks for approval, and belay neither heals to it nor promotes it".into());
        }
    }
    Ok(Acted::new([], notes))
}

fn prepare(
    daemon: &DaemonState,
    source: Source,
    request: &AdoptRequest,
    who: &Principal,
) -> Result<Vec<Claim>, Rejection> {
    if request.targets.environment.is_none() {
        return Err(RejectionCode::Invalid.because("an adoption needs an environment", "name the one that you mean"));
    }
    let at_tips = PlannedJobs::at_tips(daemon);
    let mut claims = Vec::new();
    for target in reachable_targets(daemon, &request.targets, who)? {
        check_idle(daemon, &target)?;
        let undeployable = |place: &str| {
            let hint = format!("`belay why {}` says more", target.arguments());
            RejectionCode::Conflict.because(format!("no working pipeline deploys {target} at {place}"), hint)
        };
        let mut candidate = at_tips.candidate(&target, daemon.now).ok_or_else(|| undeployable("the tip"))?;
        let git_ref = candidate.release.origin.git_ref.clone();
        let mut revision = daemon.tips[&git_ref].clone();
        if let Some(commit) = &request.commit {
            revision = find_commit(daemon, source, &git_ref, commit)?;
            let at_commit = PlannedJobs::at(&git_ref, revision.clone()).candidate(&target, daemon.now);
            candidate = at_commit.ok_or_else(|| undeployable(short(&revision.commit.id)))?;
        }
        let pipeline = &candidate.release.origin.pipeline;
        daemon.known_secrets(&revision, pipeline).check(candidate.release.spec.declared_inputs(), &request.inputs)?;
        let owner = format!("the pipeline `{pipeline}`");
        let inputs = accept_inputs(candidate.release.spec.declared_inputs(), &request.inputs, &owner)?;
        candidate = candidate.with_inputs(inputs);
        if let Some(version) = &request.version {
            candidate = with_version(&candidate, version)?;
        }
        let probe = version_probe(&daemon.state.ledger, &candidate.release);
        claims.push(Claim { candidate, revision, probe, replaces: last_release(daemon, &target), is_seen: false });
    }
    Ok(claims)
}

fn find_commit(
    daemon: &DaemonState,
    source: Source,
    git_ref: &RefName,
    prefix: &str,
) -> Result<Arc<Revision>, Rejection> {
    let tip = &daemon.tips[git_ref].commit.id;
    let id = if short(tip) == prefix { Some(tip.clone()) } else { source.full_id(prefix) };
    source.past_revision(daemon, git_ref, id.as_deref().unwrap_or(prefix), None)?.ok_or_else(|| {
        let message =
            format!("belay finds no commit {} that it could deploy in the history of {git_ref}", printable(prefix));
        RejectionCode::NotFound
            .because(message, "give an id from `git log`; a shallow clone has only its newest commits")
    })
}

fn with_version(candidate: &Candidate, version: &str) -> Result<Candidate, Rejection> {
    let release = &candidate.release;
    if version.is_empty() || printable(version) != version {
        return Err(RejectionCode::Invalid.because("that is no version", "give the tag or digest that is running"));
    }
    candidate.with_version(version).ok_or_else(|| {
        let commit = short(&release.origin.commit.id);
        let message = format!("commit {commit} cannot deploy version {version} to {}", release.target);
        let hint = match (candidate.source_of_version(), release.version()) {
            (None, Some(written)) => format!("it says {written}; name the commit that was deployed with `--commit`"),
            (None, None) => "the service has no version, so leave out `--version`".to_owned(),
            (Some(_), _) => "give the whole tag or digest, which the pipeline's input must accept".to_owned(),
        };
        RejectionCode::Invalid.because(message, hint)
    })
}

/// Refuses what the target contradicts. Without `--version`, the version is read from the target if Git leaves it open.
fn compare(inspector: &Inspector, claim: &mut Claim, request: &AdoptRequest) -> Result<(), Rejection> {
    let mut sighting = look(inspector, &claim.candidate.clone().with_placeholders(), claim.probe.as_ref())?;
    if request.version.is_none()
        && let Sighting::Differs { version: Some(version), .. } = &sighting
        && claim.candidate.release.version() != Some(version)
        && let Some(other) = claim.candidate.with_version(version)
    {
        claim.candidate = other;
        sighting = look(inspector, &claim.candidate, claim.probe.as_ref())?;
    }
    let hint = match &sighting {
        Sighting::Differs { version: Some(version), .. } if claim.candidate.release.version() == Some(version) => {
            "make it agree with Git, name the commit that it was deployed from with `--commit`, or deploy it instead"
        }
        _ => "correct `--version` or `--commit`, or deploy it instead",
    };
    let difference = match sighting {
        Sighting::Matches => {
            claim.is_seen = true;
            return Ok(());
        }
        Sighting::Unobservable | Sighting::Summarised(_) => return Ok(()),
        Sighting::Nothing => "nothing is deployed there".to_owned(),
        Sighting::Differs { version, detail } => describe_difference(&claim.candidate, version.as_deref(), &detail),
    };
    let message = format!("that is not what {} runs: {difference}", claim.candidate.release.target);
    Err(RejectionCode::Conflict.because(message, hint))
}

/// A summary tells what belay last deployed, and a person may have changed that since. So the objects are compared.
fn look(inspector: &Inspector, candidate: &Candidate, probe: Option<&VersionProbe>) -> Result<Sighting, Rejection> {
    let release = &candidate.release;
    let cannot_see = |problem: &dyn std::fmt::Display| {
        let message = format!("belay cannot see what {} runs: {problem}", release.target);
        RejectionCode::Unavailable.because(message, "mend that, and try again")
    };
    let mut of_round = Cache::default();
    let sighting = inspector.look(release, probe, &mut of_round).map_err(|error| cannot_see(&error))?;
    let Sighting::Summarised(summary) = sighting else { return Ok(sighting) };

    let observation = Observation { of_release: &mut Cache::default(), of_round: &mut of_round };
    let found = inspector.observe(release, &Default::default(), observation).map_err(|error| cannot_see(&error))?;
    let Some(found) = found else { return Ok(Sighting::Unobservable) };
    let Some(difference) = found.drifted.first() else { return Ok(Sighting::Matches) };
    let version = summary.versions.get("primary").map(|version| version.tag.clone());
    Ok(Sighting::Differs { version, detail: difference.to_string() })
}

/// Refuses a claim that would leave a version to a guess.
fn check_complete(claim: &Claim, request: &AdoptRequest) -> Result<(), Rejection> {
    let candidate = &claim.candidate;
    let target = &candidate.release.target;
    let is_open = candidate.is_promoted || candidate.lacks_artifacts() || candidate.is_primary_defaulted();
    if !claim.is_seen && request.version.is_none() && is_open && candidate.has_primary_artifact() {
        let message = format!("belay cannot see which version {target} runs, and Git does not tell");
        return Err(RejectionCode::Invalid.because(message, "say which with `--version`"));
    }
    let guessed = if claim.is_seen { candidate.inputs_beyond_sight() } else { candidate.defaulted_inputs() };
    let Some(input) = guessed.first() else { return Ok(()) };
    let message = format!("the input `{input}` gives {target} a version too");
    Err(RejectionCode::Invalid.because(message, format!("add `--input {input}=VALUE`")))
}

fn check_allowed(daemon: &DaemonState, claim: &Claim, who: &Principal) -> Result<(), Rejection> {
    let release = &claim.candidate.release;
    let target = &release.target;
    check_idle(daemon, target)?;
    if claim.replaces != last_release(daemon, target) || !daemon.store.objects().contains(claim.revision.commit.tree)? {
        let message = Statement::about(target, "changed while belay looked at it");
        return Err(RejectionCode::Conflict.because(message, "try again"));
    }

    let ledger = &daemon.state.ledger;
    if let Some(bar) = bar_on(daemon, release, &claim.revision) {
        let hint = "run its pipeline by hand, which takes it through the gates and lifts the bar";
        return Err(RejectionCode::Conflict.because(format!("it is barred from {target}: {bar}"), hint));
    }
    // Later runs keep the live version, and their approvers are shown no change to it.
    let is_gated = ledger.approvers(&release.spec).is_some() || ledger.broken_rule_on(&release.spec).is_some();
    if is_gated && !claim.is_seen && claim.replaces.is_some() && !who.has(Role::Admin) {
        let message =
            format!("belay has a release of {target} and cannot check yours, so only an admin may replace it");
        return Err(RejectionCode::Forbidden.because(message, "ask one, or deploy it through the approvals"));
    }
    Ok(())
}

fn bar_on(daemon: &DaemonState, release: &Release, revision: &Revision) -> Option<String> {
    let contents = release.contents();
    let bars = &daemon.state.ledger.targets.get(&release.target)?.bars;
    let bar = bars.iter().rfind(|bar| bar.covers_fields(&contents) && bar.covers_files(&revision.catalog.tree))?;
    Some(bar.explain())
}

fn check_idle(daemon: &DaemonState, target: &TargetId) -> Result<(), Rejection> {
    let mut unfinished = daemon.state.jobs().filter(|(_, job)| job.outcome().is_none());
    let Some((id, _)) = unfinished.find(|(_, job)| job.work.target.as_ref() == Some(target)) else { return Ok(()) };
    let hint = format!("wait for it, or end it with `belay cancel {}`", id.run);
    Err(RejectionCode::Conflict.because(format!("run {} has yet to finish with {target}", id.run), hint))
}

fn last_release(daemon: &DaemonState, target: &TargetId) -> Option<ReleaseId> {
    Some(daemon.state.ledger.targets.get(target)?.last_deployed_release()?.id)
}
