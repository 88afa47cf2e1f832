//! The services, environments and infrastructures that a v0 stage names.

use super::{layer, refuse, service, variables};
use crate::base::yaml::Node;
use crate::model::entities::Problems;

pub fn convert(stage: &mut Node, problems: &Problems) {
    for (plural, key) in [("services", "service"), ("environments", "environment")] {
        if stage.get(plural).is_some_and(|many| many.has(&["values", "filters", "useFromStage"])) {
            stage.rename(plural, key);
        }
    }
    if let Some(mut group) = stage.take("environmentGroup") {
        group.rename("envGroupRef", "id");
        group.rename("environments", "items");
        if group.take("deployToAll").is_some_and(|all| all.is("true")) {
            group.discard(&["items"]);
        }
        let metadata = group.take("metadata");
        let mut choice = group.under("group");
        choice.set("metadata", metadata);
        stage.set("environment", choice);
    }
    stage.items_of("service").iter_mut().for_each(|choice| several(choice, one_service, problems));
    stage.items_of("environment").iter_mut().for_each(|choice| several(choice, one_environment, problems));
}

fn several(choice: &mut Node, one: fn(&mut Node, &Problems), problems: &Problems) {
    choice.rename("values", "items");
    choice.lift("metadata");
    if let Some(from) = choice.get_mut("useFromStage").filter(|from| from.is_map()) {
        *from = from.entry("stage").clone();
    }
    choice.items_of("group").iter_mut().for_each(|group| several(group, one, problems));
    choice.items_of("filters").iter_mut().for_each(|item| filter(item, problems));
    match choice.get_mut("items") {
        Some(items) => items.items_mut().iter_mut().for_each(|item| several(item, one, problems)),
        None => one(choice, problems),
    }
}

fn one_service(node: &mut Node, problems: &Problems) {
    node.rename("serviceRef", "id");
    node.rename("serviceInputs", "with");
    node.discard(&["gitBranch"]);
    let mut with = node.take("with").filter(Node::is_map);
    if let Some(with) = &mut with {
        ["overlay", "service"].into_iter().for_each(|wrapper| with.lift(wrapper));
        service(with, &Problems::default());
    }
    layer(node, problems);
    node.set("with", with);
}

fn one_environment(node: &mut Node, problems: &Problems) {
    node.rename("environmentRef", "id");
    node.discard(&["gitBranch"]);
    for (key, what) in [("provisioner", "provisioning an environment"), ("gitOpsClusters", "Harness GitOps clusters")] {
        node.take(key).inspect(|value| refuse(value, what, "name an infrastructure that exists", problems));
    }
    let mut with = Node::map([], &node.at);
    for mut inputs in
        ["environmentInputs", "serviceOverrideInputs", "with"].map(|key| node.take(key)).into_iter().flatten()
    {
        ["overlay", "environment"].into_iter().for_each(|wrapper| inputs.lift(wrapper));
        super::environment(&mut inputs, &Problems::default());
        with.absorb(inputs);
    }
    super::environment(node, problems);
    node.set("with", Some(with).filter(|with| !with.is_empty()));
    ["infrastructureDefinitions", "infrastructureDefinition"].into_iter().for_each(|key| node.rename(key, "deploy-to"));
    if let Some(all) = node.take("deployToAll").filter(|all| all.is("true")) {
        node.discard(&["deploy-to"]);
        node.set("deploy-to", all.saying("all"));
    }
    for place in node.items_of("deploy-to") {
        place.rename("identifier", "id");
        place.rename("inputs", "with");
        place.items_of("with").iter_mut().for_each(variables);
    }
}

/// From `{type: tags, entities: [...], spec: {tags, matchType}}`.
fn filter(node: &mut Node, problems: &Problems) {
    let Some(entities) = node.take("entities") else { return };
    let tags = node.get_mut("spec").and_then(|spec| {
        spec.get("tags")
            .filter(|tags| tags.has_expression())
            .inspect(|tags| refuse(tags, "a filter whose tags a run gives", "write the tags out", problems));
        let word = if spec.get("matchType").is_some_and(|kind| kind.is("any")) { "in" } else { "all" };
        Some(spec.take("tags")?.under(word).under("tags"))
    });
    let test = tags.unwrap_or_else(|| node.saying("all"));
    *node = Node::map(entities.items().iter().filter_map(Node::text).map(|kind| (kind, Some(test.clone()))), &node.at);
}
