//! `retry`, and what it shares with other requests for a run.

use std::collections::HashMap;

use super::{Assessment, TargetStatus};
use crate::base::diagnostic::suggest;
use crate::engine::{Job, NodeKind, Origin, Proposal, ReleaseId, Run, State, Trigger, Work};
use crate::model::catalog::TargetId;
use crate::model::entities::Kind;
use crate::model::plan::{DeploymentSpec, Plan, PlanJob, Revision};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    pub hint: String,
}

pub(super) fn refuse<T>(message: impl Into<String>, hint: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal { message: message.into(), hint: hint.into() })
}

#[derive(Default)]
pub struct Requested {
    pub proposals: Vec<Proposal>,
    /// Why targets that were asked for are in no run.
    pub skipped: Vec<String>,
}

impl Requested {
    /// For a person, starting nothing is an error.
    pub fn or_refuse(self) -> Result<Self, Refusal> {
        match (self.proposals.is_empty(), self.skipped.is_empty()) {
            (false, _) => Ok(self),
            (true, true) => refuse("there is nothing to run", "`belay status` shows how each target stands"),
            (true, false) => {
                refuse(format!("there is nothing to run: {}", self.skipped.join("; ")), "`belay why SERVICE` says more")
            }
        }
    }
}

/// Tries again what `run` did not get done, at its commit and with its inputs.
/// `plan` is its pipeline's at that commit. `is_undone` tells whether a release has been rolled back.
pub fn retry(
    state: &State,
    plan: &Plan,
    run: &Run,
    actor: String,
    is_undone: impl Fn(ReleaseId) -> bool,
    has_left_git: impl Fn(&TargetId) -> bool,
) -> Result<Requested, Refusal> {
    if let Some(target) = run.jobs.first().and_then(|job| job.work.target.as_ref()) {
        let target = target.arguments();
        match run.origin.trigger {
            Trigger::Rollback => {
                return refuse(format!("run {} is a rollback", run.id), format!("run `belay rollback {target}` again"));
            }
            Trigger::Remove => {
                return refuse(format!("run {} is a removal", run.id), format!("run `belay remove {target}` again"));
            }
            Trigger::Heal => {
                return refuse(
                    format!("run {} heals drift", run.id),
                    format!("`belay resume {target}` lets healing go on"),
                );
            }
            _ => {}
        }
    }
    if !run.status().is_over() {
        return refuse(
            format!("run {} has not ended", run.id),
            format!("wait for it, or run `belay cancel {}`", run.id),
        );
    }
    // A mark that the job found or left goes only with a rename or a removal.
    let is_gone = |target: &TargetId, job: &Job| {
        let had_mark = job.work.since.is_some() || job.release.is_some() && !job.has_passed();
        had_mark && !state.ledger.marks.contains_key(&run.origin.mark_key(Some(target)))
    };
    let mut skipped = Vec::new();
    let mut again: HashMap<&TargetId, &Job> = HashMap::new();
    // What the run rested on, and what it got done, still count unless they have been rolled back.
    let rested_on = run.nodes.iter().filter_map(|node| {
        if let NodeKind::Proved { target, proof } = &node.kind { Some((target, proof.clone())) } else { None }
    });
    let mut proofs: HashMap<_, _> = rested_on.filter(|(_, proof)| !proof.release.is_some_and(&is_undone)).collect();
    for (target, job) in run.jobs.iter().filter_map(|job| Some((job.work.target.as_ref()?, job))) {
        let is_under_way =
            |(_, other): &(_, &Job)| other.outcome().is_none() && other.work.target.as_ref() == Some(target);
        if job.has_passed() && !job.release.as_ref().is_some_and(|release| is_undone(release.id)) {
            proofs.insert(target, job.proof());
        } else if let Some((id, _)) = state.jobs().find(is_under_way) {
            skipped.push(format!("{target} is in run {}", id.run));
        } else if is_gone(target, job) || has_left_git(target) {
            skipped.push(format!("{target} has been renamed or removed since, or its pipeline has"));
        } else if state.ledger.good(target).is_some_and(|good| good.run > run.id) {
            skipped.push(format!("{target} has had a later release"));
        } else if job.work.promotion.iter().flat_map(|promotion| &promotion.sources).any(|source| is_undone(*source)) {
            skipped.push(format!("what {target} was to get has been rolled back at its source, or is no longer kept"));
        } else {
            again.insert(target, job);
        }
    }
    let is_chosen = |job: &PlanJob| job.target.as_ref().is_none_or(|target| again.contains_key(target));
    let proof = |job: &PlanJob| proofs.get(job.target.as_ref()?);
    let mut assessment =
        Assessment::new(plan, &run.origin.git_ref, state, &run.origin.stages, |job, standing| match proof(job) {
            Some(_) => TargetStatus::Done,
            None => choose(is_chosen(job), standing),
        });
    for (job, slot) in plan.jobs.iter().zip(&mut assessment.proofs) {
        *slot = proof(job).cloned().unwrap_or_else(|| std::mem::take(slot));
    }
    assessment.repeats_closing_gates =
        run.jobs.iter().any(|job| job.work.target.is_none() && job.work.guards.is_empty() && !job.has_passed());
    skipped.extend(skipped_jobs(&assessment, is_chosen));

    let origin = Origin {
        trigger: Trigger::Retry,
        actor,
        retry_of: run.origin.retry_of.or(Some(run.id)),
        earlier_actors: run.origin.actors().cloned().collect(),
        ..Origin::clone(&run.origin)
    };
    let mut proposals =
        Vec::from_iter(assessment.propose(origin).filter(|_| skipped.is_empty() || assessment.owed().next().is_some()));
    for job in proposals.iter_mut().flat_map(|proposal| &mut proposal.jobs) {
        if let Some(old) = job.work.target.as_ref().and_then(|target| again.get(target)) {
            job.inherited = if old.pins.is_empty() { old.inherited.clone() } else { old.pins.clone() };
            // The stages are the plan's, which for a promotion may have gained an approval since.
            let spec =
                DeploymentSpec { promoted: old.work.spec.promoted.clone(), ..DeploymentSpec::clone(&job.work.spec) }
                    .into();
            job.work = Work { spec, nodes: job.work.nodes.clone(), since: job.work.since.clone(), ..old.work.clone() };
        }
    }
    Requested { proposals, skipped }.or_refuse()
}

pub(super) fn choose(chosen: bool, standing: TargetStatus) -> TargetStatus {
    match standing {
        _ if chosen => TargetStatus::Owed,
        TargetStatus::Owed | TargetStatus::Recorded => TargetStatus::LeftOut,
        standing => standing,
    }
}

/// Says why each job that was asked for is not owed.
pub(super) fn skipped_jobs(assessment: &Assessment, is_chosen: impl Fn(&PlanJob) -> bool) -> Vec<String> {
    let jobs = assessment.plan.jobs.iter().enumerate();
    let left = jobs.filter(|(index, job)| {
        is_chosen(job)
            && !matches!(assessment.standings[*index], TargetStatus::Owed | TargetStatus::Gate | TargetStatus::Unchosen)
    });
    left.map(|(index, _)| format!("{} {}", assessment.label(index), assessment.explain(index))).collect()
}

pub fn find_plan<'a>(revision: &'a Revision, name: &str) -> Result<&'a Plan, Refusal> {
    match revision.catalog.find(Kind::Pipeline, name).and_then(|(key, _)| revision.plans.get(&key.id)) {
        Some(Ok(plan)) => Ok(plan),
        Some(Err(problem)) => refuse(
            format!("the pipeline `{name}` is broken: {problem}"),
            "fix it and commit; `belay validate` shows every problem",
        ),
        None => {
            refuse(format!("there is no pipeline `{name}`"), suggest(name, revision.plans.keys().map(String::as_str)))
        }
    }
}
