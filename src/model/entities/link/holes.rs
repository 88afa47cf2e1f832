//! `<+input>`: a value that is left for a run to give.
//!
//! Each becomes a declared input, named by the ids around it and then its key, as in `deploy.smoke.url`.
//! An input set or an overlay has values in the same places, and so gives them the same names.

use crate::base::expr::quote;
use crate::base::yaml::{Node, Value};
use crate::model::entities::Problems;
use crate::model::entities::inputs::HOLE;
use crate::model::entities::item::{Item, same_key};

const INPUT: &str = "<+input>";
/// The keys that say what an item is, rather than set something on it.
const LABELS: [&str; 7] = ["id", "identifier", "name", "type", "uses", "description", OWNER];
/// Names the service or environment that a part of an overlay is about, without choosing it.
pub(super) const OWNER: &str = "x-owner";

/// Where a walk has got to.
#[derive(Clone, Default)]
struct Place {
    ids: Vec<String>,
    key: String,
    /// Whether it is in the choice of a service, an environment or an infrastructure, which `key` then says.
    is_choice: bool,
    /// Whether the keys here are the user's own.
    is_data: bool,
}

impl Place {
    fn name(&self) -> String {
        self.ids.iter().chain([&self.key]).cloned().collect::<Vec<_>>().join(".")
    }

    fn below(&self, key: &str) -> Self {
        let is = |keys: &[&str]| !self.is_data && keys.iter().any(|known| same_key(known, key));
        let (key, is_choice) = match key {
            _ if self.is_choice && is(&["id", "identifier", "ref", "name", "items", "group"]) => {
                (self.key.as_str(), true)
            }
            _ if is(&["deploy-to"]) => ("infrastructure", true),
            _ => (key, is(&["service", "environment"]) && self.key != "with"),
        };
        Self {
            ids: self.ids.clone(),
            key: key.to_owned(),
            is_choice,
            is_data: is(&["env", "variables", "headers", "inputs"]),
        }
    }

    fn at_item(&self, item: &Node) -> Self {
        let id = item.id().filter(|id| !self.is_choice && !id.contains(INPUT));
        // A stage's id is unique in its pipeline.
        let outer = if self.key == "stages" && id.is_some() { &[] } else { self.ids.as_slice() };
        Self { ids: outer.iter().cloned().chain(id.map(str::to_owned)).collect(), ..self.clone() }
    }
}

pub(super) fn is_hole(node: &Node) -> bool {
    node.text().is_some_and(|text| text.trim_start().starts_with(INPUT))
}

/// Replaces each `<+input>` in a pipeline, or in the entity `owner`, and adds the declarations to its `inputs`.
pub fn declare(node: &mut Node, owner: Option<&str>, problems: &Problems) {
    let mut declared = Vec::new();
    visit(node, &Place { ids: Vec::from_iter(owner.map(str::to_owned)), ..Place::default() }, &mut declared, problems);
    for (name, declaration) in declared {
        if !super::declares(node, &name) {
            node.entry("inputs").set(&name, declaration);
        }
    }
}

fn visit(node: &mut Node, place: &Place, declared: &mut Vec<(String, Node)>, problems: &Problems) {
    if is_hole(node) {
        let mut declaration = Node::map([(HOLE, Some(node.saying("true")))], &node.at);
        read_suffixes(node, &mut declaration, problems);
        declared.push((place.name(), declaration));
        return *node = reference(node, &place.name());
    } else if node.text().is_some_and(|text| text.contains(INPUT)) {
        Item::new(node, problems)
            .invalid::<()>("`<+input>` must be a whole value", "put it in a variable, and use that here");
        return *node = node.saying("true");
    }
    match &mut node.value {
        Value::List(items) => items.iter_mut().for_each(|item| visit(item, &place.at_item(item), declared, problems)),
        Value::Map(pairs) => {
            // What fills a service's own, or a template's, has their names.
            let is_for_others =
                |key: &str| key == "overlay" || key == "with" && place.is_choice || key == "on" && place.key.is_empty();
            for pair in pairs.iter_mut().filter(|pair| !is_for_others(&pair.key)) {
                let below = place.below(&pair.key);
                match pair.value.get("value").filter(|value| place.key == "inputs" && is_hole(value)).cloned() {
                    Some(hole) => {
                        pair.value.discard(&["value"]);
                        read_suffixes(&hole, &mut pair.value, problems);
                        if !below.ids.is_empty() {
                            pair.value.set(HOLE, hole.saying("true"));
                            let own = reference(&hole, &below.name()).under("value");
                            declared.push((below.name(), std::mem::replace(&mut pair.value, own)));
                        }
                    }
                    None => visit(&mut pair.value, &below, declared, problems),
                }
            }
        }
        Value::Null | Value::Scalar { .. } => {}
    }
}

fn reference(hole: &Node, name: &str) -> Node {
    hole.saying(format!("${{{{ inputs[{}] }}}}", quote(name)))
}

/// Returns the declaration that gives another entity's input a value, or asks for it in its own way.
pub(super) fn filled(value: Node) -> Node {
    let mut declaration = Node::map([(HOLE, Some(value.saying("true")))], &value.at);
    if is_hole(&value) {
        read_suffixes(&value, &mut declaration, &Problems::default())
    } else {
        declaration.set("value", value)
    }
    declaration
}

fn read_suffixes(hole: &Node, declaration: &mut Node, problems: &Problems) {
    let mut rest = hole.text().unwrap_or_default().trim().trim_start_matches(INPUT);
    while !rest.is_empty() {
        let call = rest.strip_prefix('.').and_then(|call| call.split_once('('));
        let Some(((name, _), (argument, after))) = call.zip(call.and_then(|(_, open)| closed(open))) else {
            Item::new(hole, problems)
                .invalid::<()>(format!("`{rest}` cannot follow `<+input>`"), "write it as in `<+input>.default(2)`");
            break;
        };
        let unquoted = |text: &str| hole.saying(text.trim().trim_matches(['\'', '"']).replace("\\'", ""));
        let choices = || Node::list(argument.split(',').map(unquoted), &hole.at);
        match name {
            "default" => declaration.set("default", unquoted(argument)),
            "allowedValues" | "selectOneFrom" => declaration.set("enum", choices()),
            "selectManyFrom" => declaration
                .absorb(Node::map([("enum", Some(choices())), ("multiple", Some(hole.saying("true")))], &hole.at)),
            "regex" => declaration.set("pattern", hole.saying(argument)),
            "executionInput" => declaration.set("execution_input", hole.saying("true")),
            "type" => declaration.set("type", hole.saying(argument)),
            _ => {
                let known = ["default", "allowedValues", "selectOneFrom", "selectManyFrom", "regex", "executionInput"];
                Item::new(hole, problems).invalid::<()>(
                    format!("`<+input>` has no `.{name}()`"),
                    crate::base::diagnostic::suggest(name, known),
                );
            }
        }
        rest = after;
    }
    declaration.discard(&["required"]);
    declaration.set("required", hole.saying("true"));
}

/// Splits text at the bracket that closes the one before it.
fn closed(text: &str) -> Option<(&str, &str)> {
    let (mut depth, mut is_escaped) = (1, false);
    let at = text.find(|c| {
        depth += if is_escaped { 0 } else { i32::from(c == '(') - i32::from(c == ')') };
        is_escaped = c == '\\' && !is_escaped;
        depth == 0
    })?;
    Some((&text[..at], &text[at + 1..]))
}

/// Lists the values in a partial pipeline, or a part of the entity `owner`, by the names of the inputs they are for.
pub(super) fn values(node: &Node, owner: Option<&str>) -> Vec<(String, Node)> {
    let mut found = Vec::new();
    collect(node, &Place { ids: Vec::from_iter(owner.map(str::to_owned)), ..Place::default() }, &mut found);
    found
}

fn collect(node: &Node, place: &Place, found: &mut Vec<(String, Node)>) {
    match &node.value {
        Value::Null => {}
        Value::List(items) if items.iter().any(Node::is_map) => {
            items.iter().for_each(|item| collect(item, &place.at_item(item), found))
        }
        Value::Map(pairs) => {
            for pair in pairs {
                let below = place.below(&pair.key);
                let is_label =
                    !place.is_data && !below.is_choice && LABELS.iter().any(|label| same_key(label, &pair.key));
                match pair.key.as_str() {
                    "with" if place.is_choice => {
                        let owner = node.id().filter(|_| node.get("id").is_none_or(|id| !id.has_expression()));
                        found.extend(values(
                            &pair.value,
                            node.text_at(&[OWNER]).or(owner).map(crate::model::entities::unscoped),
                        ));
                    }
                    _ if is_label || place.key.is_empty() && pair.key == "properties" => {}
                    "parallel" | "sequential" if place.is_choice => {}
                    _ => collect(
                        pair.value.get("value").filter(|_| place.key == "inputs").unwrap_or(&pair.value),
                        &below,
                        found,
                    ),
                }
            }
        }
        _ if node.text() == Some(INPUT) => {}
        _ => {
            let text = Vec::from_iter(node.items().iter().filter_map(Node::text)).join(",");
            match found.iter_mut().find(|(name, _)| place.is_choice && *name == place.name()) {
                Some((_, earlier)) => {
                    *earlier = earlier.saying(format!("{},{text}", earlier.text().unwrap_or_default()))
                }
                None => found.push((place.name(), node.saying(text))),
            }
        }
    }
}
