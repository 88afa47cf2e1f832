//! Rewrites Harness's other forms, v0 above all, into the one that the readers know.
//!
//! It goes by the shape of each part, so the forms mix. It adds no default and demands no key, as an
//! input set or an overlay is a pipeline with most of it left out. Keys that it does not know stay,
//! for the readers to report.

mod connector;
pub(super) mod ignored;
mod service;
mod stage;
mod step;
mod targets;
mod trigger;

pub(super) use service::{layer, service};
pub(super) use stage::{pipeline, stage};
pub(super) use step::step;

use super::item::Item;
use super::{Kind, Problems};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::quote;
use crate::base::yaml::Node;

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
    body.items_of("overrides").iter_mut().for_each(|overrides| layer(overrides, problems));
    body.items_of("infrastructures").iter_mut().for_each(variables);
    let by_service = body.get_mut("service_overrides").map(Node::pairs_mut).unwrap_or_default();
    by_service.iter_mut().for_each(|pair| layer(&mut pair.value, problems));
}

/// Converts a partial pipeline. What it has no business with is reported where the whole is read.
pub(super) fn partial(mut node: Node, convert: fn(&mut Node, &Problems)) -> Node {
    for wrapper in ["overlay", "template", "pipeline"] {
        if node.pairs().len() == 1 && node.get(wrapper).is_some_and(|inner| !inner.has(&["templateInputs", "with"])) {
            node.lift(wrapper);
        }
    }
    convert(&mut node, &Problems::default());
    node
}

fn refuse(node: &Node, what: &str, hint: &str, problems: &Problems) {
    Item::new(node, problems).unsupported::<()>(what, hint);
}

fn warn(node: &Node, message: String, hint: &str, problems: &Problems) {
    problems.borrow_mut().push(Diagnostic::warning(Code::Unsupported, &node.at, message).hint(hint));
}

fn is_hole(node: &Node) -> bool {
    node.text().is_some_and(|text| text.trim_start().starts_with("<+input>"))
}

/// Turns the id of a secret into an expression that reads it.
pub(super) fn secret(id: Node) -> Node {
    match id.text() {
        Some(text) if is_hole(&id) => id.saying(format!("{text}.type(secret)")),
        Some(text) if !id.has_expression() && !text.is_empty() => {
            id.saying(format!("${{{{ secrets.getValue({}) }}}}", quote(text)))
        }
        _ => id,
    }
}

/// Turns lists of `{name, type, value}` into maps.
pub(super) fn variables(owner: &mut Node) {
    for key in ["variables", "env"] {
        let is_listed =
            |list: &&mut Node| list.is_list() && list.items().iter().all(|item| item.text_at(&["name"]).is_some());
        let Some(list) = owner.get_mut(key).filter(is_listed) else { continue };
        let mut map = Node::map([], &list.at);
        for item in list.items_mut() {
            let (value, default) = (item.take("value"), item.take("default"));
            let kind = item.text_at(&["type"]).unwrap_or_default().to_lowercase();
            let mut value = match (value, default.as_ref().and_then(Node::text)) {
                (Some(value), _) if !is_hole(&value) => value,
                (None, None) => item.saying(""),
                (value, default) => {
                    let hole = value.as_ref().and_then(Node::text).unwrap_or("<+input>");
                    let default =
                        default.filter(|_| !hole.contains(".default(")).map(|text| format!(".default({text})"));
                    let is_optional = item.get("required").is_some_and(|flag| flag.is("false"))
                        && hole == "<+input>"
                        && kind == "string";
                    let default = default.or(is_optional.then(|| ".default()".to_owned()));
                    let kind = if kind == "number" { ".type(number)" } else { "" };
                    item.saying(format!("{hole}{}{kind}", default.unwrap_or_default()))
                }
            };
            if kind == "secret" {
                value = secret(value);
            }
            map.set(item.text_at(&["name"]).unwrap_or_default(), value);
        }
        *list = map;
    }
}

/// Converts the keys that pipelines, stages, groups and steps share.
fn common(node: &mut Node, convert: fn(&mut Node, &Problems)) {
    variables(node);
    node.rename("identifier", "id");
    // Harness leaves these open in templates, and a run need not give any.
    if node.get("failureStrategies").is_some_and(is_hole) {
        node.discard(&["failureStrategies"]);
    }
    node.rename("failureStrategies", "on-failure");
    node.rename("delegateSelectors", "delegate");
    node.items_of("on-failure").iter_mut().for_each(|rule| rule.lift("onFailure"));
    if let Some(mut when) = node.take("when") {
        let status = when.take("stageStatus").or_else(|| when.take("pipelineStatus"));
        let status = [("Failure", "failure()"), ("All", "always()")]
            .into_iter()
            .find(|(word, _)| status.as_ref().is_some_and(|status| status.is(word)));
        let condition = if when.is_map() { when.take("condition") } else { Some(when.clone()) };
        let joined = match (status, condition) {
            (Some((_, status)), Some(rest)) => {
                Some(rest.saying(format!("{status} && ({})", rest.text().unwrap_or_default())))
            }
            (Some((_, status)), None) => Some(when.saying(status)),
            (None, condition) => condition,
        };
        node.absorb(joined.map(|condition| condition.under("if")));
        node.absorb(when);
    }
    if let Some(template) = node.get_mut("template").filter(|template| template.has(&["templateRef", "templateInputs"]))
    {
        let version = template.take("versionLabel").and_then(|label| Some(format!("@{}", label.text()?)));
        let uses = template
            .take("templateRef")
            .map(|id| id.saying(format!("{}{}", id.text().unwrap_or_default(), version.unwrap_or_default())));
        let overlay = template
            .take("templateInputs")
            .filter(Node::is_map)
            .map(|inputs| partial(inputs, convert).under("overlay"));
        template.set("uses", uses);
        template.set("with", overlay);
        template.discard(&["gitBranch", "variables"]);
    } else if let Some(overlay) =
        node.get_mut("template").and_then(|template| template.get_mut("with")?.get_mut("overlay"))
    {
        ["stage", "step"].into_iter().for_each(|wrapper| overlay.lift(wrapper));
        *overlay = partial(overlay.clone(), convert);
    }
}

/// Gives a group the form `{id, if, ..., group: {steps}}`, and returns its members.
fn members<'a>(node: &'a mut Node, list: &str) -> &'a mut [Node] {
    let Some(key) = ["group", "parallel"].into_iter().find(|key| node.get(key).is_some()) else { return &mut [] };
    let body = node.entry(key);
    if body.is_list() {
        *body = body.clone().under(list);
    }
    let is_own = |key: &str| {
        [list, "max-parallel", "max-concurrency", "fail-fast"].iter().any(|own| super::item::same_key(own, key))
    };
    let hoisted = Vec::from_iter(body.pairs().iter().map(|pair| pair.key.clone()).filter(|key| !is_own(key)));
    let at = body.at.clone();
    let hoisted = Node::map(hoisted.iter().map(|key| (key.as_str(), body.take(key))), &at);
    node.absorb(hoisted);
    node.entry(key).items_of(list)
}
