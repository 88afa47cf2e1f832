//! Builds the scope of a stage, and from that the scope of a step.

use std::collections::BTreeMap;

use super::entities::{add_shared, add_target, id_and_name, identity, variable};
use super::run::{RunFacts, add_run};
use super::{Phase, outputs};
use crate::base::expr::{Datum, FILE_HASHES, FLOW, Scope, Value};
use crate::model::entities::{Input, Stage, Step, Variables};
use crate::model::plan::{DeploymentSpec, Outputs};

/// Harness's rollback steps read these outputs of the steps that they undo.
const ROLLBACK_DATA: [(&str, &str); 6] = [
    ("PLUGIN_CANARY_WORKLOADS", "canaryWorkloads"),
    ("PLUGIN_STABLE_SERVICE", "stableService"),
    ("PLUGIN_STAGE_SERVICE", "stageService"),
    ("PLUGIN_CANARY_RELEASE_NAME", "canaryRelease"),
    ("ROLLBACK_REVISION", "previousRevision"),
    ("HARNESS_IS_OPENSHIFT", "isOpenshift"),
];

/// Builds the scope of a stage as it is before any run.
pub fn static_scope(spec: &DeploymentSpec, stage: &Stage) -> Scope {
    spec.scope(stage, None, &Outputs::new())
}

/// Builds the scope for what belongs to the whole job, such as paths and versions, as it is before any run.
pub fn target_scope(spec: &DeploymentSpec) -> Scope {
    static_scope(spec, &spec.stages[0])
}

/// This is the costly part of a scope, and the same for all of a stage's steps.
pub fn scope_without_outputs(spec: &DeploymentSpec, stage: &Stage, facts: Option<RunFacts>) -> Scope {
    let mut scope = Scope::default();
    add_target(&mut scope, spec);
    let of_run = add_run(&mut scope, facts);

    let inputs = inputs(spec, stage, facts);
    let inputs_and = |env: &Variables| Datum::map(inputs.clone().into_iter().chain(env.iter().map(variable)));
    let of_pipeline = [("variables", inputs_and(&spec.pipeline.common.env))];
    scope.set("pipeline", Datum::map(identity(&spec.pipeline.identity).chain(of_pipeline).chain(of_run)));
    let of_stage = [("variables", inputs_and(&stage.common.env)), ("inputs", Datum::map(inputs.clone()))];
    scope.set("stage", Datum::map(id_and_name(&stage.id, &stage.name).chain(of_stage)));
    scope.set("inputs", Datum::map(inputs));

    scope.set(FLOW, flow(false));
    add_shared(&mut scope, &spec.shared);
    scope.set(FILE_HASHES, Datum::map(spec.file_hashes.iter().map(|(globs, hash)| (globs, Datum::text(hash)))));
    scope
}

/// Returns the value of each input that a stage can read. Of two declarations of one name, the later counts.
fn inputs<'a>(spec: &'a DeploymentSpec, stage: &'a Stage, facts: Option<RunFacts>) -> BTreeMap<&'a String, Datum> {
    let value_of = |name: &String, input: &Input| {
        let given = facts.and_then(|facts| input.accept(facts.inputs.get(name)?).ok());
        input.datum(name, given, spec.presets.get(name))
    };
    let mut values = BTreeMap::new();
    for (name, input) in spec.layer.inputs.iter().chain(&spec.pipeline.common.inputs).chain(&stage.common.inputs) {
        values.insert(name, value_of(name, input));
    }
    for name in &spec.undeclared {
        values.insert(name, value_of(name, &Input::undeclared()));
    }
    values
}

/// Adds the names for what steps and stages have published.
pub fn with_outputs(mut scope: Scope, stage: &Stage, outputs: &Outputs, phase: Phase) -> Scope {
    let steps = outputs::steps(outputs.get(&stage.id), &[], phase).all;
    let stages = outputs::stages(outputs, phase);
    let exported = match phase {
        Phase::Checking => Datum::Later,
        Phase::Running => outputs::exported(outputs, &stage.id),
    };
    scope.set_within("pipeline", "stages", stages.clone());
    scope.set_within("stage", "steps", steps.clone());
    scope.set("steps", steps);
    scope.set("stages", stages);
    scope.set("exportedVariables", exported);
    scope
}

/// Turns the scope of a stage into that of one of its steps.
pub fn for_step(
    mut scope: Scope,
    stage: &Stage,
    step: &Step,
    outputs: &Outputs,
    phase: Phase,
    previous_release: Option<Datum>,
) -> Scope {
    let frame = &step.frame;
    scope.set("step", Datum::map(id_and_name(&step.id, &step.name)));
    scope.set(FLOW, flow(frame.follows_failure));
    if let Some(verify) = &frame.verify {
        scope.set("verify", verify.clone());
    } else if let Some(kind) = step.kind() {
        kind.add_names(&mut scope);
    }
    if let Some(group) = frame.groups.last() {
        let steps = outputs::steps(outputs.get(&stage.id), &frame.groups, phase);
        let own = [("steps", steps.of_own_group), ("variables", Datum::map(frame.variables.iter().map(variable)))];
        scope.set("steps", steps.all);
        scope.set("group", Datum::map(id_and_name(group, group).chain(own)));
    }
    if let Some(strategy) = &frame.strategy {
        let matrix = if frame.matrix.contains_key("") { Datum::Later } else { Datum::map(frame.matrix.clone()) };
        scope.set("strategy", strategy.clone());
        scope.set("matrix", matrix);
    }
    if let Some(previous) = previous_release {
        scope.set("rollback", Datum::map([("previous", previous), ("data", rollback_data(outputs))]));
    }
    scope
}

fn rollback_data(outputs: &Outputs) -> Datum {
    Datum::map(ROLLBACK_DATA.map(|(name, output)| {
        let steps = outputs.values().flat_map(BTreeMap::values);
        let last_published = steps.rev().find_map(|step| step.get(output));
        (name, Datum::Outside(last_published.cloned().unwrap_or_default().into()))
    }))
}

/// Returns what `success()`, `failure()` and `always()` read.
pub fn flow(follows_failure: bool) -> Datum {
    let statuses = [("success", !follows_failure), ("failure", follows_failure), ("always", true)];
    Datum::map(statuses.map(|(name, holds)| (name, Datum::Trusted(holds.into()))))
}

/// Gives a scope what an HTTP step's assertion and outputs read.
pub fn add_response(scope: &mut Scope, response: Option<&Value>) {
    let field = |name| response.map_or(Datum::Later, |response| Datum::Outside(response[name].clone()));
    scope.set("response", Datum::map(["code", "body", "headers"].map(|name| (name, field(name)))));
    scope.set("httpResponseCode", field("code"));
    scope.set("httpResponseBody", field("body"));
}

/// Gives a scope what a custom approval's criteria read.
pub fn add_own_outputs(scope: &mut Scope, published: Option<&BTreeMap<String, String>>) {
    let own = published.map_or(Datum::Later, |published| outputs::values([published]));
    scope.set("output", own.clone());
    scope.set("outputs", own);
}
