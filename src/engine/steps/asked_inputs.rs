//! Finds the inputs that a step has to ask a person for before it starts.

use std::collections::BTreeSet;

use crate::base::expr::{Condition, Template, Trace};
use crate::engine::jobs::context::JobView;
use crate::engine::jobs::failure::Failure;
use crate::engine::{Job, Role};
use crate::model::entities::{Stage, Step};
use crate::model::plan::DeploymentSpec;

/// Tells whether the job's pipeline has any input that is asked for during a run.
pub fn has_any(job: &Job) -> bool {
    job.work.spec.declared_inputs().any(|(_, input)| input.asked)
}

/// Lists the inputs that a step reads, and that a person has yet to give.
pub fn missing(view: JobView, position: usize, step: &Step) -> Result<BTreeSet<String>, Failure> {
    if view.job.stages[position].role != Role::Deploy || !has_any(view.job) {
        return Ok(BTreeSet::new());
    }
    let spec = &view.job.work.spec;
    let mut trace = Trace::default();
    view.evaluate(position, Some(step), |scope| {
        for template in templates_read(spec, view.job.stage_definition(position), step) {
            scope.trace(template, false, &mut trace);
        }
        Ok(())
    })?;
    trace.inputs.retain(|name| {
        let is_asked = spec.declared_inputs().any(|(declared, input)| declared == name && input.asked && !input.fixed);
        is_asked && !is_answered(view, name) && !spec.presets.contains_key(name)
    });
    Ok(trace.inputs)
}

/// Tells whether an input has a value, or has been left at its default for this run.
pub fn is_answered(view: JobView, name: &String) -> bool {
    view.job.inputs.contains_key(name) || view.run.defaulted.contains(name)
}

/// Lists the expressions that starting a step may evaluate. A script or a declarative step is given all of the target's
/// variables, so those count too.
fn templates_read<'a>(spec: &'a DeploymentSpec, stage: &'a Stage, step: &'a Step) -> Vec<&'a Template> {
    let mut templates: Vec<&Template> = step.condition.iter().map(Condition::template).collect();
    if let Some(strategy) = &step.strategy {
        templates.extend(strategy.templates());
    }
    templates.extend(step.templates());
    templates.extend(step.result_templates());
    templates.extend(spec.delegate(stage, step));
    templates.extend(spec.runtime_templates(stage, step));
    if step.action.script().is_some() || step.is_declarative() {
        templates.extend(spec.variables(stage, step).into_values());
        templates.extend(spec.target_templates());
    }
    if step.is_declarative() {
        templates.extend(spec.file_expressions.iter());
    }
    templates
}

/// Tells whether a step's `if` may depend on one of the `missing` inputs, so that it cannot be evaluated yet.
///
/// Otherwise the `if` goes first, and nobody is asked for the inputs of a step that is skipped. Any mention of inputs
/// or variables counts, since a variable may be made from an input.
pub fn may_decide_condition(step: &Step, missing: &BTreeSet<String>) -> bool {
    let Some(condition) = &step.condition else { return false };
    !missing.is_empty()
        && condition
            .template()
            .references()
            .any(|name| name.path.iter().any(|part| part == "inputs" || part == "variables"))
}
