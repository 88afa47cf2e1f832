//! Proposes a run that tries again what an earlier run did not get done.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Assessment, Refusal, Requested, TargetStatus};
use crate::engine::{Job, NodeKind, Origin, Proof, ReleaseId, Run, State, Trigger, Work};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, Plan, PlanJob};
use crate::model::statement::Statement;

/// Tries again what `run` did not get done, at its commit and with its inputs.
///
/// `plan` is the pipeline's plan at that commit. `is_undone` tells whether a release no longer counts as a success, as
/// when it has been rolled back. `has_left_git` tells whether the repository has dropped or renamed a target since.
pub fn retry(
    state: &State,
    plan: &Plan,
    run: &Run,
    actor: String,
    is_undone: impl Fn(ReleaseId) -> bool,
    has_left_git: impl Fn(&TargetId) -> bool,
) -> Result<Requested, Refusal> {
    check_can_be_retried(run)?;
    let Triage { proofs, to_retry, mut skipped } = Triage::of(run, state, is_undone, has_left_git);

    let is_chosen = |job: &PlanJob| job.target.as_ref().is_none_or(|target| to_retry.contains_key(target));
    let proof_of = |job: &PlanJob| proofs.get(job.target.as_ref()?);
    let status_of = |job: &PlanJob, own_status: TargetStatus| {
        if proof_of(job).is_some() {
            TargetStatus::Done
        } else if is_chosen(job) {
            TargetStatus::Owed
        } else {
            own_status.left_out()
        }
    };
    let mut assessment = Assessment::without_bars(plan, &run.origin.git_ref, state, &run.origin.stages, status_of);
    for (index, job) in plan.jobs.iter().enumerate() {
        if let Some(proof) = proof_of(job) {
            assessment.set_proof(index, proof.clone());
        }
    }
    assessment.repeats_closing_gates = run.jobs.iter().any(is_unpassed_closing_gate);
    skipped.extend(assessment.explain_skipped(is_chosen));

    let origin = Origin {
        trigger: Trigger::Retry,
        actor,
        retry_of: run.origin.retry_of.or(Some(run.id)),
        earlier_actors: run.origin.actors().cloned().collect(),
        ..Origin::clone(&run.origin)
    };
    let mut proposals = Vec::new();
    // Closing gates do not run by themselves while a target is skipped.
    let is_worth_running = skipped.is_empty() || assessment.owed().next().is_some();
    if is_worth_running && let Some(mut proposal) = assessment.propose(origin) {
        for job in &mut proposal.jobs {
            if let Some(old_job) = job.work.target.as_ref().and_then(|target| to_retry.get(target)) {
                repeat_work(old_job, job);
            }
        }
        proposals.push(proposal);
    }
    Requested { proposals, skipped }.or_refuse()
}

fn check_can_be_retried(run: &Run) -> Result<(), Refusal> {
    let id = run.id;
    if let Some(target) = run.jobs.first().and_then(|job| job.work.target.as_ref()) {
        let target = target.arguments();
        match run.origin.trigger {
            Trigger::Rollback => {
                let hint = format!("run `belay rollback {target}` again");
                return Err(Refusal::new(format!("run {id} is a rollback"), hint));
            }
            Trigger::Remove => {
                let hint = format!("run `belay remove {target}` again");
                return Err(Refusal::new(format!("run {id} is a removal"), hint));
            }
            Trigger::Heal => {
                let hint = format!("`belay resume {target}` lets healing go on");
                return Err(Refusal::new(format!("run {id} heals drift"), hint));
            }
            _ => {}
        }
    }
    if !run.status().is_over() {
        let hint = format!("wait for it, or run `belay cancel {id}`");
        return Err(Refusal::new(format!("run {id} has not ended"), hint));
    }
    Ok(())
}

/// An old run's targets, sorted by what a retry does with each.
#[derive(Default)]
struct Triage<'a> {
    /// What the run rested on, and what it got done. Both still count, unless they have been rolled back.
    proofs: HashMap<&'a TargetId, Proof>,
    to_retry: HashMap<&'a TargetId, &'a Job>,
    /// Why the other targets are not tried again.
    skipped: Vec<Statement>,
}

impl<'a> Triage<'a> {
    fn of(
        run: &'a Run,
        state: &State,
        is_undone: impl Fn(ReleaseId) -> bool,
        has_left_git: impl Fn(&TargetId) -> bool,
    ) -> Self {
        let mut triage = Self::default();
        for node in &run.nodes {
            if let NodeKind::Proved { target, proof } = &node.kind
                && !proof.release.is_some_and(&is_undone)
            {
                triage.proofs.insert(target, proof.clone());
            }
        }
        for job in &run.jobs {
            let Some(target) = &job.work.target else { continue };
            let is_under_way = |other: &Job| other.outcome().is_none() && other.work.target.as_ref() == Some(target);
            let mut promoted_from = job.work.promotion.iter().flat_map(|promotion| &promotion.sources);

            if job.has_passed() && !job.release.as_ref().is_some_and(|release| is_undone(release.id)) {
                triage.proofs.insert(target, job.proof());
            } else if let Some((id, _)) = state.jobs().find(|(_, other)| is_under_way(other)) {
                triage.skipped.push(Statement::about(target, format!("is in run {}", id.run)));
            } else if has_lost_mark(state, run, job, target) || has_left_git(target) {
                triage.skipped.push(Statement::about(target, "has been renamed or removed since, or its pipeline has"));
            } else if state.ledger.good(target).is_some_and(|live| live.run > run.id) {
                triage.skipped.push(Statement::about(target, "has had a later release"));
            } else if promoted_from.any(|source| is_undone(*source)) {
                let why =
                    Statement::about(target, "was to get has been rolled back at its source, or is no longer kept");
                triage.skipped.push(why.preceded_by("what "));
            } else {
                triage.to_retry.insert(target, job);
            }
        }
        triage
    }
}

/// Tells whether the mark that a job found or left is gone, which only a rename or a removal does.
fn has_lost_mark(state: &State, run: &Run, job: &Job, target: &TargetId) -> bool {
    let had_mark = job.work.since.is_some() || (job.release.is_some() && !job.has_passed());
    had_mark && !state.ledger.marks.contains_key(&run.origin.mark_key(Some(target)))
}

/// Tells whether a job is a gate with no deployment after it, such as a final test, and has not passed.
fn is_unpassed_closing_gate(job: &Job) -> bool {
    job.work.target.is_none() && job.work.guards.is_empty() && !job.has_passed()
}

/// Makes `job` deploy the versions that `old_job` was to deploy, under the same fingerprint.
fn repeat_work(old_job: &Job, job: &mut Job) {
    job.inherited = if old_job.pins.is_empty() { old_job.inherited.clone() } else { old_job.pins.clone() };
    // The stages are the plan's, which for a promotion may have gained an approval since.
    let spec = DeploymentSpec { promoted: old_job.work.spec.promoted.clone(), ..DeploymentSpec::clone(&job.work.spec) };
    job.work = Work {
        spec: Arc::new(spec),
        nodes: job.work.nodes.clone(),
        since: job.work.since.clone(),
        ..old_job.work.clone()
    };
}
