//! Describes deployments to the Rego policies, and reports what the policies say of a whole revision.

use serde_json::json;

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Value;
use crate::base::snapshot::RefName;
use crate::model::entities::{EnvironmentFacts, Stage, Step};
use crate::model::plan::{DeploymentSpec, InputValues, Outputs, Revision, RunFacts};

/// Describes a job as a policy's `input`. What cannot be evaluated yet is left out.
pub fn input(spec: &DeploymentSpec, facts: RunFacts, outputs: &Outputs) -> Value {
    let scope = spec.scope(&spec.stages[0], Some(facts), outputs);
    let mut variables = serde_json::Map::new();
    for (name, template) in &spec.layer.variables {
        if let Ok(text) = scope.render(template) {
            variables.insert(name.clone(), text.into());
        }
    }
    let stages: Vec<Value> = spec.stages.iter().map(|stage| describe_stage(stage)).collect();
    let mut input = json!({
        "pipeline": spec.pipeline.identity,
        "service": spec.service.as_ref().map(|service| &service.identity),
        "environment": spec.environment.as_deref().map(describe_environment),
        "infrastructure": scope.get(&["infra"]).ok(),
        "artifacts": scope.get(&["artifacts"]).ok(),
        "variables": variables,
        "inputs": scope.get(&["inputs"]).ok(),
        "stages": stages,
        "promotion": !spec.promoted.is_empty(),
        "run": describe_run(facts),
    });
    if let Value::Object(fields) = &mut input {
        fields.retain(|_, value| !value.is_null());
    }
    input
}

fn describe_environment(environment: &EnvironmentFacts) -> Value {
    let identity = &environment.identity;
    json!({ "id": identity.id, "name": identity.name, "tags": identity.tags, "production": environment.production })
}

fn describe_stage(stage: &Stage) -> Value {
    let steps: Vec<Value> = stage.all_steps().map(describe_step).collect();
    json!({
        "id": stage.id,
        "name": stage.name,
        "release": stage.release,
        "has_rollback": !stage.rollback.is_empty(),
        "steps": steps,
    })
}

fn describe_step(step: &Step) -> Value {
    let script = step.action.script().map(|script| script.script.source());
    let uses = step.kind().and_then(|kind| kind.operation());
    json!({ "id": step.id, "name": step.name, "kind": step.action.kind(), "script": script, "uses": uses })
}

fn describe_run(facts: RunFacts) -> Option<Value> {
    if facts.run == 0 {
        return None;
    }
    Some(json!({
        "trigger": facts.trigger,
        "actor": facts.actor,
        "ref": facts.git_ref,
        "commit": facts.commit.id,
        "author": facts.commit.author,
    }))
}

/// Asks the policies about every deployment, with inputs at their defaults. Stops at a rule that cannot be evaluated.
pub fn check_all(revision: &Revision) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    let policies = &revision.gate_rules.policies;
    let Some(file) = policies.root_file() else { return found };
    if policies.problem.is_some() {
        return found;
    }
    let git_ref = RefName::Branch(String::new());
    let inputs = InputValues::new();
    let facts = RunFacts::of_push(&git_ref, &revision.commit, &inputs);
    let hint = format!("change the deployment, or the rules in {file}");
    for plan in revision.healthy_plans() {
        for job in &plan.jobs {
            let (Some(target), Ok(content)) = (&job.target, &job.content) else { continue };
            if !content.spec.is_governed() {
                continue;
            }
            let decision = match policies.judge(None, input(&content.spec, facts, &Outputs::new())) {
                Ok(decision) => decision,
                Err(error) => {
                    let problem = Diagnostic::error(Code::Policy, &Location::start_of(file), error.to_string());
                    found.push(problem.hint("fix the rule; until then nothing that it fails on is deployed"));
                    return found;
                }
            };
            let at = &content.spec.stages[0].at;
            for denial in &decision.denials {
                let message = format!("a policy denies {target} in `{}`: {denial}", plan.id());
                found.push(Diagnostic::error(Code::Policy, at, message).hint(&hint));
            }
            for warning in &decision.warnings {
                let message = format!("a policy warns of {target} in `{}`: {warning}", plan.id());
                found.push(Diagnostic::warning(Code::Policy, at, message).hint(&hint));
            }
        }
    }
    found
}
