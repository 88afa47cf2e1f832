//! Finds the mistakes that checking names does not.

use std::collections::BTreeSet;

use crate::base::diagnostic::{Code, Diagnostic, Hint, nearest};
use crate::base::expr::{Scope, Template, Trace};
use crate::base::snapshot::{Commit, RefName, Tree};
use crate::model::entities::{Pipeline, Stage, Step};
use crate::model::plan::scope::stage::{static_scope, target_scope};
use crate::model::plan::scope::trace;
use crate::model::plan::{DeploymentSpec, InputValues, Outputs, RunFacts};
use crate::model::step_kind::Occupancy;

/// Warns of what is sure to go wrong in a run, though every name exists.
pub fn sure_failures(spec: &DeploymentSpec, pipeline: &Pipeline) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    if !pipeline.on_push.is_empty() {
        inputs_that_a_push_lacks(spec, pipeline, &mut warnings);
    }
    unused_input_values(spec, &mut warnings);
    for stage in &spec.stages {
        failing_constants(spec, stage, &mut warnings);
        for step in &stage.steps {
            misspelt_outputs(stage, step, &mut warnings);
        }
    }
    warnings
}

fn inputs_that_a_push_lacks(spec: &DeploymentSpec, pipeline: &Pipeline, warnings: &mut Vec<Diagnostic>) {
    for name in &spec.required {
        let is_version = spec.version_inputs.values().any(|names| names.contains(name));
        if !is_version {
            let message = format!("a push cannot give the input `{name}` a value, so its runs fail");
            let warning = Diagnostic::warning(Code::MissingKey, &pipeline.at, message);
            warnings.push(warning.hint("give the input a `default`"));
        }
    }
}

/// Finds the values that a stage gives for fields which its service, environment or infrastructure does not leave open.
fn unused_input_values(spec: &DeploymentSpec, warnings: &mut Vec<Diagnostic>) {
    for (name, input) in spec.stages.iter().flat_map(|stage| &stage.common.inputs) {
        if !input.hole || spec.layer.inputs.contains_key(name) || !is_field_of_target(spec, name) {
            continue;
        }
        let at = input.computed.as_ref().map_or(&spec.stages[0].at, Template::at);
        let message = format!("`{name}` is not left open with `<+input>`, so this value is not used");
        let hint = "write `<+input>` there in its entity, or remove this value";
        warnings.push(Diagnostic::warning(Code::Undefined, at, message).hint(hint));
    }
}

fn is_field_of_target(spec: &DeploymentSpec, input: &str) -> bool {
    let Some(target) = spec.target() else { return false };
    [target.service, target.environment, target.infrastructure].iter().any(|id| input.starts_with(&format!("{id}.")))
}

/// Evaluates the expressions that are the same in every run, and warns of those that fail.
fn failing_constants(spec: &DeploymentSpec, stage: &Stage, warnings: &mut Vec<Diagnostic>) {
    let scope = static_scope(spec, stage);
    for condition in stage.all_steps().map(|step| &step.condition).chain([&stage.common.condition]).flatten() {
        let template = condition.template();
        if is_valid_constant(&scope, template)
            && let Err(error) = scope.holds(condition)
        {
            warnings.push(error.diagnostic(template.at()).into_warning());
        }
    }
    let unconditional_steps = stage.steps.iter().filter(|step| step.condition.is_none());
    for template in unconditional_steps.flat_map(Step::templates) {
        if is_valid_constant(&scope, template)
            && let Err(error) = scope.render(template)
        {
            warnings.push(error.diagnostic(template.at()).into_warning());
        }
    }
}

fn is_valid_constant(scope: &Scope, template: &Template) -> bool {
    let trace = trace(scope, template);
    trace.errors.is_empty() && is_constant(&trace)
}

fn is_constant(trace: &Trace) -> bool {
    trace.inputs.is_empty() && trace.secrets.is_empty() && !trace.needs_run
}

/// Finds where a step reads an output whose name is close to one that an earlier script declares.
fn misspelt_outputs(stage: &Stage, step: &Step, warnings: &mut Vec<Diagnostic>) {
    for template in step.templates() {
        for expression in template.expressions() {
            for reference in &expression.references {
                let [root, id, .., output] = reference.path.as_slice() else { continue };
                if root != "steps" || *id == step.id {
                    continue;
                }
                let Some(meant) = output_meant(stage, id, output) else { continue };
                let message = format!("the step `{id}` declares no output `{output}`");
                let warning = Diagnostic::warning(Code::Expression, template.at(), message);
                warnings.push(warning.hint(Hint::did_you_mean(meant)).pointing_at(&expression.written));
            }
        }
    }
}

/// Returns the declared output that `output` is close to, unless the step's script seems to write `output` too.
fn output_meant<'a>(stage: &'a Stage, step_id: &str, output: &str) -> Option<&'a str> {
    let kind = stage.steps.iter().find(|step| step.id == step_id)?.kind()?;
    if kind.effects().occupancy == Occupancy::Background {
        return None;
    }
    let script = kind.script()?;
    let near = nearest(output, script.outputs.keys().map(String::as_str))?;
    if near == output || script.script.source().contains(&format!("{output}=")) {
        return None;
    }
    Some(near)
}

/// Finds a tag whose expression is empty in every run. A chart would fall back on its own version, or on `latest`.
pub fn empty_tag(spec: &DeploymentSpec) -> Option<Diagnostic> {
    for artifact in spec.service.as_ref()?.artifacts.values() {
        let Some(tag) = &artifact.tag else { continue };
        if artifact.digest.is_some() || tag.as_literal().is_some() {
            continue;
        }
        if tag.references().any(|reference| reference.path[0] == "inputs") {
            continue;
        }
        let scope = target_scope(spec);
        if is_constant(&trace(&scope, tag)) && scope.render(tag).is_ok_and(|text| text.trim().is_empty()) {
            let problem = Diagnostic::error(Code::InvalidValue, tag.at(), "this artifact's tag is empty");
            return Some(problem.hint("give the variable that it reads a value"));
        }
    }
    None
}

/// Finds a destination, such as a namespace, that is named after the branch. A target is in one place, so each
/// branch's deployment would move it, and prune the last one's objects.
pub fn destination_by_branch(spec: &DeploymentSpec, pipeline: &Pipeline) -> Option<Diagnostic> {
    if !spec.is_restorable() || matches!(&pipeline.on_push[..], [only] if only.is_for_one_branch()) {
        return None;
    }
    let infrastructure = spec.infrastructure.as_ref()?;
    for (stage, step) in spec.applying_steps() {
        let Some(kind) = step.kind() else { continue };
        for (key, template) in kind.destination(infrastructure) {
            if depends_on_branch(spec, stage, step, template) {
                let message =
                    format!("this `{key}` depends on the branch, so one branch would delete another's objects");
                let hint = "give each branch an environment of its own, or limit `on.push.branches` to one";
                return Some(Diagnostic::error(Code::InvalidValue, template.at(), message).hint(hint));
            }
        }
    }
    None
}

fn depends_on_branch(spec: &DeploymentSpec, stage: &Stage, step: &Step, template: &Template) -> bool {
    // Most read only their target's names, and are not worth evaluating for each of thousands of targets.
    if template.as_literal().is_some() || template.references().all(|reference| is_target_name(&reference.path)) {
        return false;
    }
    let commit = Commit::without_history("", Tree::empty().id());
    let inputs = InputValues::new();
    let mut values = BTreeSet::new();
    for branch in ["main", "master", "pr-1", "pr-2"] {
        let git_ref = RefName::Branch(branch.to_owned());
        let facts = RunFacts::of_push(&git_ref, &commit, &inputs);
        let scope = spec.step_scope(stage, step, Some(facts), &Outputs::new(), None);
        if let Ok(value) = scope.render(template) {
            values.insert(value);
        }
    }
    values.len() > 1
}

fn is_target_name(path: &[String]) -> bool {
    let [entity, field] = path else { return false };
    ["service", "env", "infra"].contains(&entity.as_str()) && ["name", "id", "identifier"].contains(&field.as_str())
}
