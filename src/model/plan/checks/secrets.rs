//! Finds secrets where they cannot be read.
//!
//! Secrets are fetched only for a script, so nothing that belay decides or records can depend on one.

use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Condition, Template};
use crate::model::entities::{Action, Container, Stage, Step, all_of};
use crate::model::plan::DeploymentSpec;
use crate::model::plan::scope::stage::static_scope;
use crate::model::plan::scope::trace;
use crate::model::plan::spec::placement::containers;

pub fn misplaced(spec: &DeploymentSpec) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    let mut expressions = spec.templates().into_iter().flat_map(Template::expressions);
    if expressions.all(|expression| expression.secrets.is_empty()) {
        return problems;
    }
    for stage in &spec.stages {
        let scope = static_scope(spec, stage);
        for template in templates_without_secrets(spec, stage) {
            if !trace(&scope, template).secrets.is_empty() {
                problems.push(cannot_read_secret(template));
            }
        }
    }
    problems
}

pub fn cannot_read_secret(template: &Template) -> Diagnostic {
    Diagnostic::error(Code::Expression, template.at(), "a secret cannot be read here")
        .hint("read it in a script, or in a variable that only scripts use")
}

/// Lists the templates of a stage that must read no secret.
fn templates_without_secrets<'a>(spec: &'a DeploymentSpec, stage: &'a Stage) -> impl Iterator<Item = &'a Template> {
    let steps = || stage.all_steps().chain(all_of(&stage.rollback));
    let conditions =
        steps().map(|step| &step.condition).chain([&stage.common.condition, &spec.pipeline.common.condition]);
    let artifacts = spec.service.iter().flat_map(|service| service.artifacts.values());
    let of_loops = steps()
        .flat_map(|step| &step.strategy)
        .flat_map(|strategy| strategy.templates().into_iter().chain(strategy.condition().map(Condition::template)));
    // Anyone who can list processes or pods can read these.
    let of_containers = steps().flat_map(containers).flat_map(Container::templates);

    conditions
        .flatten()
        .map(Condition::template)
        .chain(artifacts.flat_map(|artifact| artifact.version()))
        .chain(steps().filter(|step| is_run_by_engine(step)).flat_map(Step::templates))
        .chain(of_loops)
        .chain(steps().filter(|step| step.action.is_check()).flat_map(Step::result_templates))
        .chain(stage.outputs.values())
        .chain(spec.layer.named_paths())
        .chain(steps().flat_map(|step| spec.delegate(stage, step)))
        .chain(of_containers)
        .chain(steps().flat_map(Step::files))
}

fn is_run_by_engine(step: &Step) -> bool {
    matches!(
        step.action,
        Action::Approval(_) | Action::Policy(_) | Action::Wait(_) | Action::Queue(_) | Action::Email(_)
    )
}
