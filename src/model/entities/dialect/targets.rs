//! Converts a v0 stage's choice of services, environments and infrastructures.

use super::{Convert, environment, layer, refuse, service, variables};
use crate::base::yaml::Node;
use crate::model::entities::Problems;

pub fn convert(stage: &mut Node, problems: &Problems) {
    for (plural, singular) in [("services", "service"), ("environments", "environment")] {
        if stage.get(plural).is_some_and(|choice| choice.has(&["values", "filters", "useFromStage"])) {
            stage.rename(plural, singular);
        }
    }
    if let Some(group) = stage.take("environmentGroup") {
        stage.set("environment", group_choice(group));
    }
    for services in stage.items_of("service") {
        choice(services, one_service, problems);
    }
    for environments in stage.items_of("environment") {
        choice(environments, one_environment, problems);
    }
}

/// Turns an `environmentGroup` into `{group: {id, items}}`.
fn group_choice(mut group: Node) -> Node {
    group.rename("envGroupRef", "id");
    group.rename("environments", "items");
    if group.take("deployToAll").is_some_and(|all| all.is("true")) {
        group.discard(&["items"]);
    }
    let metadata = group.take("metadata");
    let mut choice = group.under("group");
    choice.set("metadata", metadata);
    choice
}

/// Converts a choice of one or several entities. `convert_one` converts the mention of a single entity.
fn choice(node: &mut Node, convert_one: Convert, problems: &Problems) {
    node.rename("values", "items");
    node.lift("metadata");
    if let Some(from) = node.get_mut("useFromStage")
        && from.is_map()
    {
        *from = from.entry("stage").clone();
    }
    for group in node.items_of("group") {
        choice(group, convert_one, problems);
    }
    for item in node.items_of("filters") {
        filter(item, problems);
    }
    if !node.has(&["items"]) {
        convert_one(node, problems);
        return;
    }
    for item in node.items_of("items") {
        choice(item, convert_one, problems);
    }
}

fn one_service(node: &mut Node, problems: &Problems) {
    node.rename("serviceRef", "id");
    node.rename("serviceInputs", "with");
    node.discard(&["gitBranch"]);
    let mut with = node.take("with").filter(Node::is_map);
    if let Some(with) = &mut with {
        with.lift("overlay");
        with.lift("service");
        service(with, &Problems::default());
    }
    layer(node, problems);
    node.set("with", with);
}

fn one_environment(node: &mut Node, problems: &Problems) {
    node.rename("environmentRef", "id");
    node.discard(&["gitBranch"]);
    for (key, what) in [("provisioner", "provisioning an environment"), ("gitOpsClusters", "Harness GitOps clusters")] {
        if let Some(value) = node.take(key) {
            refuse(&value, what, "name an infrastructure that exists", problems);
        }
    }
    let with = take_environment_inputs(node);
    environment(node, problems);
    if !with.is_empty() {
        node.set("with", with);
    }
    infrastructures(node);
}

/// Gathers the values for an environment's inputs, which v0 has under two keys, in one map.
fn take_environment_inputs(node: &mut Node) -> Node {
    let mut with = Node::map([], &node.at);
    for key in ["environmentInputs", "serviceOverrideInputs", "with"] {
        let Some(mut inputs) = node.take(key) else { continue };
        inputs.lift("overlay");
        inputs.lift("environment");
        environment(&mut inputs, &Problems::default());
        with.absorb(inputs);
    }
    with
}

/// Turns an environment's choice of infrastructures into `deploy-to`.
fn infrastructures(node: &mut Node) {
    node.rename("infrastructureDefinitions", "deploy-to");
    node.rename("infrastructureDefinition", "deploy-to");
    if let Some(all) = node.take("deployToAll")
        && all.is("true")
    {
        node.discard(&["deploy-to"]);
        node.set("deploy-to", all.with_text("all"));
    }
    for infrastructure in node.items_of("deploy-to") {
        infrastructure.rename("identifier", "id");
        infrastructure.rename("inputs", "with");
        for with in infrastructure.items_of("with") {
            variables(with);
        }
    }
}

/// Turns `{type: tags, entities: [environments], spec: {tags, matchType}}` into `{environments: {tags: {all: ...}}}`.
fn filter(node: &mut Node, problems: &Problems) {
    let Some(entities) = node.take("entities") else { return };
    let test = match node.get_mut("spec").and_then(|spec| take_tag_test(spec, problems)) {
        Some(test) => test,
        None => node.with_text("all"),
    };
    let mut by_kind = Node::map([], &node.at);
    for kind in entities.items().iter().filter_map(Node::text) {
        by_kind.set(kind, test.clone());
    }
    *node = by_kind;
}

fn take_tag_test(spec: &mut Node, problems: &Problems) -> Option<Node> {
    let tags = spec.take("tags")?;
    if tags.has_expression() {
        refuse(&tags, "a filter whose tags a run gives", "write the tags out", problems);
    }
    let matches_any = spec.get("matchType").is_some_and(|match_type| match_type.is("any"));
    Some(tags.under(if matches_any { "in" } else { "all" }).under("tags"))
}
