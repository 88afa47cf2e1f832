//! Checks what a request gives a pipeline: values, input sets and a choice of stages.

use std::collections::BTreeSet;

use super::{Context, Refusal, Request};
use crate::base::diagnostic::{Diagnostic, Hint};
use crate::base::snapshot::{Objects, RefName};
use crate::engine::{Job, Ledger, Proposal, Trigger};
use crate::model::entities::{Input, given_for, input_set, is_given_by, is_hint};
use crate::model::plan::{InputValues, Plan, Revision, event_scope};

/// Evaluates the input sets that a request names.
pub(super) fn input_set_values(context: Context, plan: &Plan, request: &Request) -> Result<InputValues, Refusal> {
    let mut values = InputValues::new();
    if request.input_sets.is_empty() {
        return Ok(values);
    }
    let scope = event_scope(Some((&request.event, context.git_ref, &context.tip.commit)));
    let templates = input_set(&plan.pipeline.written, &context.tip.catalog, &request.input_sets)
        .map_err(|problem| Refusal::from_diagnostic(&problem))?;
    for (name, template) in templates {
        let evaluated =
            scope.value(&template).map_err(|error| Refusal::from_diagnostic(&error.diagnostic(template.at())))?;
        if evaluated.secret {
            return Err(Refusal::new(
                format!("{}: an input cannot be a secret's value", template.at()),
                "give the input `type: secret`, and this the secret's id",
            ));
        }
        values.insert(name.text, evaluated.value);
    }
    Ok(values)
}

/// Returns the plan for a run whose inputs choose its targets or stages, or `None` if `plan` serves as it is.
pub fn plan_for_inputs(
    revision: &Revision,
    plan: &Plan,
    inputs: &InputValues,
    git_ref: &RefName,
    objects: &dyn Objects,
) -> Result<Option<Plan>, Refusal> {
    let refuse = |problem: &Diagnostic| {
        if problem.at.file == plan.pipeline.at.file {
            Refusal::from_mistake(problem)
        } else {
            Refusal::from_diagnostic(problem)
        }
    };
    let shaped = revision.plan_for_run(plan, inputs, git_ref, objects).map_err(|problem| refuse(&problem))?;
    let Some(shaped) = shaped else { return Ok(None) };
    // A broken target that only the inputs name is a mistake in the request, such as a typo, and no target to skip.
    for job in &shaped.jobs {
        if let Some(target) = &job.target
            && plan.job_for(target).is_none()
            && let Err(problem) = &job.content
        {
            return Err(refuse(problem));
        }
    }
    Ok(Some(shaped))
}

/// Checks the stages that a request chooses.
pub(super) fn check_stages(plan: &Plan, request: &Request) -> Result<(), Refusal> {
    if let Some((message, hint)) = plan.unknown_stage(&request.stages) {
        return Err(Refusal::new(message, hint));
    }
    // Leaving out a stage may leave out a test or an approval step, so the pipeline must allow it.
    let is_chosen_by_hand = !request.stages.is_empty() && request.trigger == Trigger::Manual;
    if is_chosen_by_hand && !plan.pipeline.allow_stage_executions {
        return Err(Refusal::new(
            format!("the pipeline `{}` runs only as a whole", plan.id()),
            "give it `allow-stage-executions: true`, or narrow the run with `--service` or `--env`",
        ));
    }
    Ok(())
}

/// Checks the given values against every declaration, and returns them by the inputs' whole names.
///
/// `owner` names what declares the inputs, for messages.
pub fn accept_inputs<'a>(
    declared: impl Iterator<Item = (&'a String, &'a Input)>,
    given: &InputValues,
    owner: &str,
) -> Result<InputValues, Refusal> {
    let declared: Vec<(&String, &Input)> = declared.collect();
    let names: BTreeSet<&str> = declared.iter().map(|(name, _)| name.as_str()).collect();

    for name in given.keys().filter(|name| !is_hint(name)) {
        let mut matching = declared.iter().filter(|(whole_name, _)| is_given_by(whole_name, name)).peekable();
        if matching.peek().is_none() {
            return Err(Refusal::new(format!("{owner} has no input `{name}`"), Hint::choose_from(name, names)));
        }
        if matching.all(|(_, input)| input.fixed) {
            let message = format!("the input `{name}` is fixed by `value` in the pipeline");
            return Err(Refusal::new(message, "leave it out"));
        }
    }

    let mut accepted = InputValues::new();
    for (name, input) in declared {
        if input.fixed {
            continue;
        }
        let Some(value) = given_for(given, name, |name| names.contains(name)) else { continue };
        let invalid =
            |why: &str| Refusal::new(format!("the input `{name}` {why}"), format!("see how {owner} declares it"));
        // An unset variable in CI arrives as an empty one.
        if input.needs_value() && value.as_str() == Some("") {
            return Err(invalid("is required, and is empty"));
        }
        let value = input.accept(value).map_err(|error| invalid(&error.to_string()))?;
        accepted.insert(name.clone(), value);
    }
    Ok(accepted)
}

/// Refuses a run that has no value for a required input, unless a version can stand in for it.
pub(super) fn require_inputs(proposal: &Proposal, ledger: &Ledger) -> Result<(), Refusal> {
    for job in &proposal.jobs {
        for name in job.work.spec.required_inputs() {
            if !proposal.origin.inputs.contains_key(name) && !may_start_without_input(proposal, name, ledger) {
                return Err(missing_input(name, proposal.origin.trigger));
            }
        }
    }
    Ok(())
}

/// Tells whether a run may start without a value for the required `input`.
///
/// It may only if the input sets an artifact's version, because a job can keep the version that its target has. A run
/// by hand also needs every such job to have a version to keep, so that the person is told at once. For any other
/// trigger that is not checked here. A job that turns out to have no version then fails when it is about to begin.
fn may_start_without_input(proposal: &Proposal, input: &String, ledger: &Ledger) -> bool {
    let sets_version = |job: &&Job| job.work.spec.version_inputs.values().any(|names| names.contains(input));
    let mut versioned_jobs = proposal.jobs.iter().filter(sets_version).peekable();
    if versioned_jobs.peek().is_none() {
        return false;
    }
    if proposal.origin.trigger != Trigger::Manual {
        return true;
    }
    versioned_jobs.all(|job| {
        let live = ledger.live_release_for(job);
        job.expected_inputs(&proposal.origin, live).contains_key(input)
    })
}

pub(super) fn missing_input(name: &str, trigger: Trigger) -> Refusal {
    let hint = match trigger {
        Trigger::Manual => format!("add `--input {name}=VALUE`"),
        _ => "give it a value under the trigger's `inputs`".to_owned(),
    };
    Refusal::new(format!("the input `{name}` is required"), hint)
}
