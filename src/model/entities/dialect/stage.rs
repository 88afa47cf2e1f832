//! Pipelines and stages.

use super::{common, members, partial, refuse, step, targets};
use crate::base::yaml::Node;
use crate::model::entities::Problems;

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
    // Jobs run side by side, unless they have `needs`.
    if let Some(jobs) = node.take("jobs") {
        let stages = jobs.pairs().iter().map(|pair| {
            let mut job = pair.value.clone();
            job.set("id", Node::scalar(&pair.key, &pair.at));
            job
        });
        node.absorb(Node::list([Node::list(stages, &jobs.at).under("parallel")], &jobs.at).under("stages"));
    }
    targets::convert(node, problems);
    node.items_of("stages").iter_mut().for_each(|entry| stage(entry, problems));
}

pub fn stage(node: &mut Node, problems: &Problems) {
    node.lift("stage");
    // Running in order is never less safe than what was asked for. `parallel: false` stays an error.
    if node.get("parallel").is_some_and(|flag| flag.is("true"))
        && let Some(flag) = node.take("parallel")
    {
        let message = "belay does not support `parallel: true` on a stage, and runs it and its steps in order";
        let hint = "put the stages, or the steps, that run side by side under `parallel`";
        super::warn(&flag, message.to_owned(), hint, problems);
    }
    members(node, "stages").iter_mut().for_each(|inner| stage(inner, problems));
    common(node, stage);
    node.discard(&["skipInstances"]);
    if let Some(kind) = node.take("type") {
        match kind.text().unwrap_or_default().to_lowercase().as_str() {
            "pipeline" => chain(node),
            "deployment" | "deploy" | "cd" | "custom" | "approval" if spec(node, problems) => {}
            "deployment" | "deploy" | "cd" | "custom" | "approval" => return stand_in(node),
            _ => {
                let what = format!("`{}` stages", kind.text().unwrap_or_default());
                refuse(&kind, &what, "leave that work to another system, or write it as `run` steps", problems);
                return stand_in(node);
            }
        }
    }
    targets::convert(node, problems);
    let rules = node.items_of("on-failure").iter_mut();
    let of_rule = rules.filter_map(|rule| rule.take("rollback")).next();
    node.absorb(of_rule.map(|steps| steps.under("rollback")));
    if let Some(rollback) =
        node.get_mut("rollback").filter(|rollback| rollback.pairs().len() == 1 && rollback.has(&["steps"]))
    {
        *rollback = rollback.entry("steps").clone();
    }
    for list in ["steps", "rollback"] {
        node.items_of(list).iter_mut().for_each(|entry| step(entry, problems));
    }
}

/// Takes the place of a stage that has been refused, so that nothing more is said about it.
fn stand_in(node: &mut Node) {
    *node = Node::map([("id", node.id().map(|id| node.saying(id))), ("steps", Some(node.saying("true")))], &node.at);
}

/// Returns whether belay can run it.
fn spec(node: &mut Node, problems: &Problems) -> bool {
    let Some(mut spec) = node.take("spec") else { return true };
    let known = problems.borrow().len();
    if let Some(kind) = spec.take("deploymentType") {
        crate::model::entities::service::deployment_type(crate::model::entities::item::Item::new(&kind, problems));
    }
    let lacking = [
        ("gitOpsEnabled", "deploying through Harness GitOps", "remove it; belay applies the manifests itself"),
        ("customDeploymentRef", "deployment templates", "write the deployment as `run` steps"),
        (
            "serviceConfig",
            "a service that is defined under `serviceConfig`",
            "give it a file, and name it under `service`",
        ),
    ];
    for (key, what, hint) in lacking {
        spec.take(key).filter(|value| !value.is("false")).inspect(|value| refuse(value, what, hint, problems));
    }
    spec.discard(&["deploymentMetadata"]);
    spec.lift("execution");
    let rollback = spec.take("rollbackSteps");
    spec.set("rollback", rollback);
    node.absorb(spec);
    problems.borrow().len() == known
}

fn chain(node: &mut Node) {
    let Some(mut spec) = node.take("spec") else { return };
    let overlay = spec.take("inputs").map(|inputs| partial(inputs, pipeline));
    let with =
        [("overlay", overlay), ("input-sets", spec.take("inputSetReferences")), ("outputs", spec.take("outputs"))];
    let with = Node::map(with, &spec.at);
    spec.discard(&["org", "project"]);
    spec.rename("pipeline", "uses");
    spec.set("with", with);
    node.set("chain", spec);
}
