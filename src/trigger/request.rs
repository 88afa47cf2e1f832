//! Runs that a person asks for: `run` and `retry`.

use std::collections::{BTreeSet, HashMap};

use super::propose::origin;
use super::{Assessment, Standing};
use crate::catalog::{TargetFilter, TargetId};
use crate::diagnostic::suggest;
use crate::engine::{Hold, Job, Origin, Proposal, Run, State, Trigger};
use crate::plan::{Plan, PlanJob, Revision, Values};
use crate::snapshot::RefName;
use crate::spec::{Input, Kind};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    pub hint: String,
}

fn refuse<T>(message: impl Into<String>, hint: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal { message: message.into(), hint: hint.into() })
}

pub struct Request {
    pub pipeline: String,
    pub inputs: Values,
    pub filter: TargetFilter,
    pub actor: String,
}

pub struct Requested {
    pub proposal: Proposal,
    /// Why targets that were asked for are not in the run.
    pub skipped: Vec<String>,
}

pub fn manual(state: &State, git_ref: &RefName, tip: &Revision, request: Request) -> Result<Requested, Refusal> {
    let plan = find_plan(tip, &request.pipeline)?;
    check_filter(plan, &request.filter)?;
    let is_chosen = |job: &PlanJob| job.target.as_ref().is_none_or(|target| request.filter.matches(target));
    let assessment = Assessment::new(plan, git_ref, state, |job, standing| choose(is_chosen(job), standing));
    let origin = Origin { actor: request.actor, ..origin(tip, plan, git_ref, Trigger::Manual) };
    let mut requested = requested(&assessment, origin, is_chosen, Vec::new())?;
    requested.proposal.origin.inputs = accept_inputs(plan, &requested.proposal.jobs, &request.inputs)?;
    Ok(requested)
}

/// Tries again what `run` did not get done, at its commit and with its inputs.
/// `revision` is that commit's. `is_overtaken` tells whether a later run has released to a target.
pub fn retry(
    state: &State,
    revision: &Revision,
    run: &Run,
    actor: String,
    is_overtaken: impl Fn(&TargetId) -> bool,
) -> Result<Requested, Refusal> {
    if run.origin.trigger == Trigger::Rollback {
        return refuse(format!("run {} is a rollback", run.id), "run `belay rollback` again");
    }
    if !run.status().is_over() {
        return refuse(
            format!("run {} has not ended", run.id),
            format!("wait for it, or run `belay cancel {}`", run.id),
        );
    }
    let plan = find_plan(revision, &run.origin.pipeline)?;
    let mut skipped = Vec::new();
    let mut again: HashMap<&TargetId, &Job> = HashMap::new();
    for (target, job) in run.jobs.iter().filter_map(|job| Some((job.work.target.as_ref()?, job))) {
        let mark = state.ledger.marks.get(&run.origin.mark_key(Some(target)));
        let undone = mark.is_some_and(|mark| mark.run == Some(run.id) && mark.hold == Some(Hold::RolledBack));
        let is_under_way =
            |(_, other): &(_, &Job)| other.outcome().is_none() && other.work.target.as_ref() == Some(target);
        if job.outcome().is_some_and(|outcome| outcome.passed()) && !undone {
            continue;
        } else if let Some((id, _)) = state.jobs().find(is_under_way) {
            skipped.push(format!("{target} is in run {}", id.run));
        } else if is_overtaken(target) {
            skipped.push(format!("{target} has had a later release"));
        } else {
            again.insert(target, job);
        }
    }
    let is_chosen = |job: &PlanJob| job.target.as_ref().is_none_or(|target| again.contains_key(target));
    let assessment =
        Assessment::new(plan, &run.origin.git_ref, state, |job, standing| choose(is_chosen(job), standing));
    let origin = Origin {
        trigger: Trigger::Retry,
        actor,
        retry_of: run.origin.retry_of.or(Some(run.id)),
        ..Origin::clone(&run.origin)
    };
    let mut requested = requested(&assessment, origin, is_chosen, skipped)?;
    for job in &mut requested.proposal.jobs {
        job.pins = job
            .work
            .target
            .as_ref()
            .and_then(|target| again.get(target))
            .map(|old| old.pins.clone())
            .unwrap_or_default();
    }
    Ok(requested)
}

fn choose(chosen: bool, standing: Standing) -> Standing {
    match standing {
        _ if chosen => Standing::Owed,
        Standing::Owed | Standing::Recorded => Standing::LeftOut,
        standing => standing,
    }
}

fn requested(
    assessment: &Assessment,
    origin: Origin,
    is_chosen: impl Fn(&PlanJob) -> bool,
    mut skipped: Vec<String>,
) -> Result<Requested, Refusal> {
    let jobs = assessment.plan.jobs.iter().enumerate();
    let left = jobs.filter(|(index, job)| {
        is_chosen(job) && !matches!(assessment.standings[*index], Standing::Owed | Standing::Gate)
    });
    skipped.extend(left.map(|(index, _)| format!("{} {}", assessment.label(index), assessment.explain(index))));
    let is_whole = assessment.plan.fingerprint.is_none() || skipped.is_empty();
    match assessment.propose(origin).filter(|_| is_whole) {
        Some(proposal) => Ok(Requested { proposal, skipped }),
        None if skipped.is_empty() => {
            refuse("there is nothing to run", "`belay status` shows how each target stands; `belay run` deploys again")
        }
        None => refuse(format!("there is nothing to run: {}", skipped.join("; ")), "`belay why SERVICE` says more"),
    }
}

fn find_plan<'a>(revision: &'a Revision, name: &str) -> Result<&'a Plan, Refusal> {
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

fn check_filter(plan: &Plan, filter: &TargetFilter) -> Result<(), Refusal> {
    let targets: Vec<&TargetId> = plan.jobs.iter().flat_map(|job| &job.target).collect();
    match filter.check(&targets) {
        Ok(()) => Ok(()),
        Err((message, hint)) => refuse(format!("the pipeline `{}` deploys {message}", plan.id()), hint),
    }
}

/// Checks the given values against every declaration, and that nothing required is missing.
fn accept_inputs(plan: &Plan, jobs: &[Job], given: &Values) -> Result<Values, Refusal> {
    let undeclared = Input::undeclared();
    let stages = plan.pipeline.stages.iter().map(|entry| &entry.stage.common);
    let declared = stages.chain([&plan.pipeline.facts.common]).flat_map(|common| &common.inputs);
    let implied: BTreeSet<&String> =
        plan.jobs.iter().flat_map(|job| &job.content).flat_map(|content| &content.recipe.undeclared).collect();
    let known: Vec<(&String, &Input)> = declared.chain(implied.into_iter().map(|name| (name, &undeclared))).collect();

    let mut accepted = Values::new();
    for (name, value) in given {
        for (_, input) in known.iter().filter(|(known, _)| *known == name) {
            match input.accept(value) {
                Ok(value) => accepted.insert(name.clone(), value),
                Err(why) => {
                    return refuse(
                        format!("the input `{name}` {why}"),
                        format!("it is declared in {}", plan.pipeline.at.file),
                    );
                }
            };
        }
        if !accepted.contains_key(name) {
            let names: BTreeSet<&str> = known.iter().map(|(name, _)| name.as_str()).collect();
            return refuse(format!("the pipeline `{}` has no input `{name}`", plan.id()), suggest(name, names));
        }
    }
    let declared =
        jobs.iter().flat_map(|job| job.work.recipe.declared_inputs()).filter(|(_, input)| input.needs_value());
    let mut required = declared.map(|(name, _)| name).chain(jobs.iter().flat_map(|job| &job.work.recipe.required));
    match required.find(|name| !accepted.contains_key(*name)) {
        Some(name) => refuse(format!("the input `{name}` is required"), format!("add `--input {name}=VALUE`")),
        None => Ok(accepted),
    }
}
