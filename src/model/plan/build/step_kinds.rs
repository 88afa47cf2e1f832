//! Lets the kind of each step fit that step to its target, and refuse one that cannot work there.

use std::sync::Arc;

use crate::model::catalog::Problem;
use crate::model::entities::{Action, Part, Step};
use crate::model::plan::DeploymentSpec;
use crate::model::step_kind;

/// Stages are shared between targets, so only those that change are copied.
pub fn resolve(spec: &mut DeploymentSpec) -> Result<(), Problem> {
    choose_default_steps(spec);
    for index in 0..spec.stages.len() {
        if let Some(steps) = resolve_steps(&spec.stages[index].steps, spec)? {
            Arc::make_mut(&mut spec.stages[index]).steps = steps;
        }
        if let Some(rollback) = resolve_steps(&spec.stages[index].rollback, spec)? {
            Arc::make_mut(&mut spec.stages[index]).rollback = rollback;
        }
    }
    // Health sources count towards a fingerprint only where a step has taken them.
    if let Some(service) = &mut spec.service {
        service.health_sources = Vec::new();
    }
    Ok(())
}

/// Refuses a step that cannot work on the spec's target.
pub fn check(spec: &DeploymentSpec) -> Result<(), Problem> {
    for (_, step) in spec.steps() {
        if let Some(kind) = step.kind() {
            kind.check(step, spec)?;
        }
    }
    Ok(())
}

/// Gives each stage without `steps` those of the kind that claims the service. Parsing gave it the fallback kind's.
fn choose_default_steps(spec: &mut DeploymentSpec) {
    let deployment_type = spec.service.as_ref().and_then(|service| service.deployment_type);
    let Some(default) = deployment_type.and_then(step_kind::default_steps_for) else { return };
    if default.is_fallback {
        return;
    }
    for stage in &mut spec.stages {
        let Some(last) = stage.steps.last() else { continue };
        if last.kind().is_some_and(|kind| kind.is_default_step()) {
            let chosen = Part::into_steps((default.steps)(), last);
            let steps = &mut Arc::make_mut(stage).steps;
            steps.pop();
            steps.extend(chosen);
        }
    }
}

/// Returns a copy of the steps if any of them has to change.
fn resolve_steps(steps: &[Step], spec: &DeploymentSpec) -> Result<Option<Vec<Step>>, Problem> {
    let mut copy: Option<Vec<Step>> = None;
    for (index, step) in steps.iter().enumerate() {
        if let Some(kind) = step.kind() {
            if let Some(kind) = kind.resolve(step, spec)? {
                let copy = copy.get_or_insert_with(|| steps.to_vec());
                copy[index].action = Action::Execute(kind);
            }
        } else if let Some(inner) = resolve_steps(step.inner(), spec)? {
            let copy = copy.get_or_insert_with(|| steps.to_vec());
            if let Action::Group(group) = &mut copy[index].action {
                group.steps = inner;
            }
        }
    }
    Ok(copy)
}
