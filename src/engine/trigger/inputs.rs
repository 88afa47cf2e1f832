//! What a request gives a pipeline: values, input sets and a choice of stages.

use std::collections::BTreeSet;

use super::request::{Refusal, refuse};
use super::{Context, Request};
use crate::base::diagnostic::{Diagnostic, suggest};
use crate::base::snapshot::{Objects, RefName};
use crate::engine::{Job, Ledger, Proposal, Trigger};
use crate::model::entities::is_hint;
use crate::model::entities::{Input, given_for, input_set, is_given_by};
use crate::model::plan::{Plan, Revision, Values, event_scope};

fn refusal(problem: &Diagnostic) -> Refusal {
    let message = if problem.at.file.is_empty() { problem.message.clone() } else { problem.to_string() };
    Refusal { message, hint: problem.hint.clone().unwrap_or_default() }
}

pub(super) fn of_input_sets(context: Context, plan: &Plan, request: &Request) -> Result<Values, Refusal> {
    if request.input_sets.is_empty() {
        return Ok(Values::new());
    }
    let scope = event_scope(Some((&request.event, context.git_ref, &context.tip.commit)));
    let values = input_set(&plan.pipeline.written, &context.tip.catalog, &request.input_sets)
        .map_err(|problem| refusal(&problem))?;
    let evaluated = values.into_iter().map(|(name, value)| match scope.value(&value) {
        Ok(found) if found.secret => refuse(
            format!("{}: an input cannot be a secret's value", value.at()),
            "give the input `type: secret`, and this the secret's id",
        ),
        Ok(found) => Ok((name.text, found.value)),
        Err(error) => Err(refusal(&error.diagnostic(value.at()))),
    });
    evaluated.collect()
}

/// Returns the plan for a run whose inputs choose its targets or stages.
pub fn shape(
    revision: &Revision,
    plan: &Plan,
    inputs: &Values,
    git_ref: &RefName,
    objects: &dyn Objects,
) -> Result<Option<Plan>, Refusal> {
    let shaped = revision.plan_for_run(plan, inputs, git_ref, objects).map_err(|problem| refusal(&problem))?;
    // A name that was mistyped is a mistake in the request, and no target to leave out.
    let is_new =
        |job: &&crate::model::plan::PlanJob| job.target.as_ref().is_some_and(|target| plan.job_for(target).is_none());
    let problem =
        shaped.iter().flat_map(|shaped| &shaped.jobs).filter(is_new).find_map(|job| job.content.as_ref().err());
    problem.map(|problem| refusal(problem)).map_or(Ok(shaped), Err)
}

/// Leaving out a stage may leave out a test or an approval step, so the pipeline must allow it.
pub(super) fn check_stages(plan: &Plan, request: &Request) -> Result<(), Refusal> {
    match plan.unknown_stage(&request.stages) {
        Some((message, hint)) => refuse(message, hint),
        None if !request.stages.is_empty()
            && request.trigger == Trigger::Manual
            && !plan.pipeline.allow_stage_executions =>
        {
            refuse(
                format!("the pipeline `{}` runs only as a whole", plan.id()),
                "give it `allow-stage-executions: true`, or narrow the run with `--service` or `--env`",
            )
        }
        None => Ok(()),
    }
}

/// Checks the given values against every declaration, and returns them by the inputs' whole names.
pub fn accept_inputs<'a>(
    declared: impl Iterator<Item = (&'a String, &'a Input)>,
    given: &Values,
    owner: &str,
) -> Result<Values, Refusal> {
    let (declared, mut accepted) = (Vec::from_iter(declared), Values::new());
    let names = BTreeSet::from_iter(declared.iter().map(|(name, _)| name.as_str()));
    for name in given.keys().filter(|name| !is_hint(name)) {
        let mut meant = declared.iter().filter(|(declared, _)| is_given_by(declared, name)).peekable();
        if meant.peek().is_none() {
            return refuse(format!("{owner} has no input `{name}`"), suggest(name, names));
        } else if meant.all(|(_, input)| input.fixed) {
            return refuse(format!("the input `{name}` is fixed by `value` in the pipeline"), "leave it out");
        }
    }
    for (name, input) in declared.into_iter().filter(|(_, input)| !input.fixed) {
        let Some(value) = given_for(given, name, |name| names.contains(name)) else { continue };
        // An unset variable in CI arrives as an empty one.
        let is_blank = input.needs_value() && value.as_str() == Some("");
        let value = if is_blank { Err("is required, and is empty".to_owned()) } else { input.accept(value) };
        accepted.insert(
            name.clone(),
            value.or_else(|why| refuse(format!("the input `{name}` {why}"), format!("see how {owner} declares it")))?,
        );
    }
    Ok(accepted)
}

/// A version that stays as it is is not required. A trigger is taken at its word, and a person is told at once.
pub(super) fn require_inputs(Proposal { jobs, origin, .. }: &Proposal, ledger: &Ledger) -> Result<(), Refusal> {
    let is_kept = |name: &String| {
        let is_version = |job: &&Job| job.work.spec.version_inputs.values().any(|names| names.contains(name));
        let has_live_value = |job: &Job| {
            let live = job.work.target.as_ref().and_then(|target| ledger.good(target));
            job.expected_inputs(origin, live).contains_key(name)
        };
        let mut versioned = jobs.iter().filter(is_version).peekable();
        versioned.peek().is_some() && (origin.trigger != Trigger::Manual || versioned.all(has_live_value))
    };
    let mut required = jobs.iter().flat_map(|job| job.work.spec.required_inputs());
    required
        .find(|name| !origin.inputs.contains_key(*name) && !is_kept(name))
        .map_or(Ok(()), |name| missing(name, origin.trigger))
}

pub(super) fn missing(name: &str, trigger: Trigger) -> Result<(), Refusal> {
    let hint = match trigger {
        Trigger::Manual => format!("add `--input {name}=VALUE`"),
        _ => "give it a value under the trigger's `inputs`".to_owned(),
    };
    refuse(format!("the input `{name}` is required"), hint)
}
