//! Rewrites Harness's other YAML forms, v0 above all, into the one form that the readers know.
//!
//! Each part is converted by its own shape, so a file may mix forms. Converting adds no default and demands no key,
//! because an input set or an overlay is a pipeline with most of it left out. Unknown keys stay, for the readers to
//! report.

mod artifacts;
mod connector;
pub(super) mod ignored;
mod service;
mod stage;
mod step;
mod targets;
mod trigger;
mod variables;

pub(super) use service::{layer, service};
pub(super) use stage::{pipeline, stage};
pub(super) use step::step;
pub(super) use variables::{secret, variables};

use super::read::item::{Item, same_key};
use super::{Kind, Problems};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::yaml::Node;

/// Converts one kind of part, such as a stage, in place.
type Convert = fn(&mut Node, &Problems);

/// Converts what is under an entity's root key.
pub(super) fn entity(kind: Kind, body: &mut Node, problems: &Problems) {
    match kind {
        Kind::Service => service(body, problems),
        Kind::Environment => environment(body, problems),
        Kind::Infrastructure => variables(body),
        Kind::Pipeline => pipeline(body, problems),
        Kind::Connector => connector::connector(body, problems),
        Kind::Trigger => trigger::trigger(body, problems),
        Kind::Overrides => {
            body.lift("spec");
            layer(body, problems);
        }
        Kind::Freeze
        | Kind::Secret
        | Kind::Template
        | Kind::InputSet
        | Kind::EnvironmentGroup
        | Kind::Variable
        | Kind::Notification
        | Kind::HealthCheck => {}
    }
}

fn environment(body: &mut Node, problems: &Problems) {
    variables(body);
    for overrides in body.items_of("overrides") {
        layer(overrides, problems);
    }
    for infrastructure in body.items_of("infrastructures") {
        variables(infrastructure);
    }
    if let Some(by_service) = body.get_mut("service_overrides") {
        for pair in by_service.pairs_mut() {
            layer(&mut pair.value, problems);
        }
    }
}

/// Converts a partial pipeline, stage or step. Its problems are dropped, as they are reported when the whole is read.
pub(super) fn partial(mut node: Node, convert: Convert) -> Node {
    for wrapper in ["overlay", "template", "pipeline"] {
        // With these keys, a `template` is the use of a template, and no wrapper.
        let is_wrapper = node.get(wrapper).is_some_and(|inner| !inner.has(&["templateInputs", "with"]));
        if is_wrapper && node.pairs().len() == 1 {
            node.lift(wrapper);
        }
    }
    convert(&mut node, &Problems::default());
    node
}

/// Reports, as an error, something that belay does not support.
fn refuse(node: &Node, what: &str, hint: &str, problems: &Problems) {
    Item::new(node, problems).unsupported::<()>(what, hint);
}

/// Reports something that belay does not support, and can do without.
fn warn(node: &Node, message: String, hint: &str, problems: &Problems) {
    problems.borrow_mut().push(Diagnostic::warning(Code::Unsupported, &node.at, message).hint(hint));
}

/// Tells whether a value is `<+input>`, and so is left for a run to give.
fn is_hole(node: &Node) -> bool {
    node.text().is_some_and(|text| text.trim_start().starts_with("<+input>"))
}

/// Converts the keys that pipelines, stages, groups and steps share. `convert` is the converter for `node` itself.
fn common(node: &mut Node, convert: Convert) {
    variables(node);
    node.rename("identifier", "id");
    // Harness leaves these open in templates, and a run need not give any.
    if node.get("failureStrategies").is_some_and(is_hole) {
        node.discard(&["failureStrategies"]);
    }
    node.rename("failureStrategies", "on-failure");
    node.rename("delegateSelectors", "delegate");
    for rule in node.items_of("on-failure") {
        rule.lift("onFailure");
    }
    when(node);
    if let Some(template) = node.get_mut("template") {
        template_use(template, convert);
    }
}

/// Turns `when: {stageStatus, condition}` into `if`.
fn when(node: &mut Node) {
    let Some(mut when) = node.take("when") else { return };
    let status_test = match when.take("stageStatus").or_else(|| when.take("pipelineStatus")) {
        Some(status) if status.is("Failure") => Some("failure()"),
        Some(status) if status.is("All") => Some("always()"),
        _ => None,
    };
    let condition = if when.is_map() { when.take("condition") } else { Some(when.clone()) };
    let combined = match (status_test, condition) {
        (Some(status_test), Some(condition)) => {
            Some(condition.with_text(format!("{status_test} && ({})", condition.text().unwrap_or_default())))
        }
        (Some(status_test), None) => Some(when.with_text(status_test)),
        (None, condition) => condition,
    };
    node.absorb(combined.map(|condition| condition.under("if")));
    node.absorb(when);
}

/// Turns `{templateRef, versionLabel, templateInputs}` into `{uses, with: {overlay}}`, and converts the overlay.
fn template_use(template: &mut Node, convert: Convert) {
    if !template.has(&["templateRef", "templateInputs"]) {
        if let Some(with) = template.get_mut("with")
            && let Some(overlay) = with.get_mut("overlay")
        {
            overlay.lift("stage");
            overlay.lift("step");
            *overlay = partial(overlay.clone(), convert);
        }
        return;
    }

    let version = template.take("versionLabel");
    if let Some(id) = template.take("templateRef") {
        let name = id.text().unwrap_or_default();
        let uses = match version.as_ref().and_then(Node::text) {
            Some(version) => format!("{name}@{version}"),
            None => name.to_owned(),
        };
        template.set("uses", id.with_text(uses));
    }
    if let Some(inputs) = template.take("templateInputs")
        && inputs.is_map()
    {
        template.set("with", partial(inputs, convert).under("overlay"));
    }
    template.discard(&["gitBranch", "variables"]);
}

/// Gives a group the form `{id, if, ..., group: {steps}}`, and returns its members. `list` is `steps` or `stages`.
fn members<'a>(node: &'a mut Node, list: &str) -> &'a mut [Node] {
    let Some(group_key) = ["group", "parallel"].into_iter().find(|key| node.has(&[key])) else { return &mut [] };
    let body = node.entry(group_key);
    if body.is_list() {
        *body = body.clone().under(list);
    }

    let keys_that_stay = [list, "max-parallel", "max-concurrency", "fail-fast"];
    let keys: Vec<String> = body.pairs().iter().map(|pair| pair.key.clone()).collect();
    let mut moved_out = Node::map([], &body.at);
    for key in &keys {
        if !keys_that_stay.iter().any(|staying| same_key(staying, key)) {
            moved_out.set(key, body.take(key));
        }
    }
    node.absorb(moved_out);
    node.entry(group_key).items_of(list)
}
