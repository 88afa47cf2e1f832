//! Converts pipelines and stages.

use super::{common, members, partial, refuse, step, targets, warn};
use crate::base::yaml::Node;
use crate::model::entities::Problems;
use crate::model::entities::read::item::Item;
use crate::model::entities::service::deployment_type;

/// Keys of a stage's `spec` that belay refuses: the key, what it asks for, and the hint.
const UNSUPPORTED_SPEC_KEYS: [(&str, &str, &str); 3] = [
    ("gitOpsEnabled", "deploying through Harness GitOps", "remove it; belay applies the manifests itself"),
    ("customDeploymentRef", "deployment templates", "write the deployment as `run` steps"),
    ("serviceConfig", "a service that is defined under `serviceConfig`", "give it a file, and name it under `service`"),
];

pub fn pipeline(node: &mut Node, problems: &Problems) {
    common(node, pipeline);
    node.rename("notificationRules", "notifications");
    for rule in node.items_of("notifications") {
        rule.rename("pipelineEvents", "on");
        rule.lift("notificationMethod");
        rule.rename("type", "uses");
        rule.rename("spec", "with");
    }
    node.rename("repository", "repo");
    if let Some(barriers) = node.take_at(&["flowControl", "barriers"]) {
        let ids = barriers.items().iter().map(|barrier| barrier.get("identifier").unwrap_or(barrier).clone());
        node.set("barriers", Node::list(ids, &barriers.at));
    }
    if let Some(jobs) = node.take("jobs") {
        node.absorb(jobs_as_stages(&jobs).under("stages"));
    }
    targets::convert(node, problems);
    for entry in node.items_of("stages") {
        stage(entry, problems);
    }
}

/// Jobs run side by side, unless they have `needs`, so they become one `parallel` block.
fn jobs_as_stages(jobs: &Node) -> Node {
    let mut stages = Vec::new();
    for pair in jobs.pairs() {
        let mut job = pair.value.clone();
        job.set("id", Node::scalar(&pair.key, &pair.at));
        stages.push(job);
    }
    let parallel = Node::list(stages, &jobs.at).under("parallel");
    Node::list([parallel], &jobs.at)
}

pub fn stage(node: &mut Node, problems: &Problems) {
    node.lift("stage");
    drop_parallel_flag(node, problems);
    for member in members(node, "stages") {
        stage(member, problems);
    }
    common(node, stage);
    node.discard(&["skipInstances"]);
    if let Some(stage_type) = node.take("type") {
        let is_supported = convert_typed_stage(node, &stage_type, problems);
        if !is_supported {
            *node = placeholder_for(node);
            return;
        }
    }
    targets::convert(node, problems);
    gather_rollback_steps(node);
    for list in ["steps", "rollback"] {
        for entry in node.items_of(list) {
            step(entry, problems);
        }
    }
}

/// Running in order is never less safe than what `parallel: true` asks for. `parallel: false` stays an error.
fn drop_parallel_flag(node: &mut Node, problems: &Problems) {
    if node.get("parallel").is_some_and(|flag| flag.is("true"))
        && let Some(flag) = node.take("parallel")
    {
        let message = "belay does not support `parallel: true` on a stage, and runs it and its steps in order";
        let hint = "put the stages, or the steps, that run side by side under `parallel`";
        warn(&flag, message.to_owned(), hint, problems);
    }
}

/// Converts a stage of the form `{type, spec}`. Returns whether belay can run it.
fn convert_typed_stage(node: &mut Node, stage_type: &Node, problems: &Problems) -> bool {
    let type_name = stage_type.text().unwrap_or_default();
    match type_name.to_lowercase().as_str() {
        "pipeline" => {
            chain(node);
            true
        }
        "deployment" | "deploy" | "cd" | "custom" | "approval" => lift_spec(node, problems),
        _ => {
            let hint = "leave that work to another system, or write it as `run` steps";
            refuse(stage_type, &format!("`{type_name}` stages"), hint, problems);
            false
        }
    }
}

/// Makes a valid stage to take the place of a refused one, so that nothing more is reported about it.
fn placeholder_for(stage: &Node) -> Node {
    let id = stage.id().map(|id| stage.with_text(id));
    Node::map([("id", id), ("steps", Some(stage.with_text("true")))], &stage.at)
}

/// Moves the keys of `spec` up into the stage. Returns whether belay supports all of them.
fn lift_spec(node: &mut Node, problems: &Problems) -> bool {
    let Some(mut spec) = node.take("spec") else { return true };
    let earlier_problems = problems.borrow().len();
    if let Some(written) = spec.take("deploymentType") {
        // The service has its own type. This one is read only to refuse a type that belay lacks.
        deployment_type(Item::new(&written, problems));
    }
    for (key, what, hint) in UNSUPPORTED_SPEC_KEYS {
        if let Some(value) = spec.take(key)
            && !value.is("false")
        {
            refuse(&value, what, hint, problems);
        }
    }
    spec.discard(&["deploymentMetadata"]);
    spec.lift("execution");
    let rollback = spec.take("rollbackSteps");
    spec.set("rollback", rollback);
    node.absorb(spec);
    problems.borrow().len() == earlier_problems
}

/// Turns the `spec` of a stage of the type `Pipeline` into `chain`.
fn chain(node: &mut Node) {
    let Some(mut spec) = node.take("spec") else { return };
    let mut with = Node::map([], &spec.at);
    with.set("overlay", spec.take("inputs").map(|inputs| partial(inputs, pipeline)));
    with.set("input-sets", spec.take("inputSetReferences"));
    with.set("outputs", spec.take("outputs"));
    spec.discard(&["org", "project"]);
    spec.rename("pipeline", "uses");
    spec.set("with", with);
    node.set("chain", spec);
}

/// Puts rollback steps directly under `rollback`. They may be written in a failure rule, or under `rollback.steps`.
fn gather_rollback_steps(node: &mut Node) {
    let of_rule = node.items_of("on-failure").iter_mut().find_map(|rule| rule.take("rollback"));
    if let Some(steps) = of_rule {
        node.absorb(steps.under("rollback"));
    }
    if let Some(rollback) = node.get_mut("rollback")
        && rollback.pairs().len() == 1
        && let Some(steps) = rollback.get("steps")
    {
        *rollback = steps.clone();
    }
}
