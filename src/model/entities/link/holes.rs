//! Holes: values that are written `<+input>`, and so are left for a run to give.
//!
//! Each hole becomes a declared input, named by the ids around it and then its key, as in `deploy.smoke.url`.
//! An input set or an overlay has its values in the same places, and so gives them the same names.

use super::tree::declares;
use crate::base::diagnostic::Hint;
use crate::base::expr::quote;
use crate::base::yaml::{Node, Pair, Value};
use crate::model::entities::pipeline::inputs::HOLE;
use crate::model::entities::read::item::{Item, same_key};
use crate::model::entities::{Problems, unscoped};

const INPUT: &str = "<+input>";
/// The keys that say what an item is, rather than set something on it.
const LABELS: [&str; 7] = ["id", "identifier", "name", "type", "uses", "description", OWNER];
/// Names the service or environment that a part of an overlay is about, without choosing it.
pub(super) const OWNER: &str = "x-owner";

/// An input's name, with its declaration or its value.
type Named = (String, Node);

/// A position in a pipeline, which gives an input there its name.
#[derive(Clone, Default)]
struct Position {
    /// The ids of the stage, groups and step around it.
    ids: Vec<String>,
    key: String,
    /// Whether it is in the choice of a service, an environment or an infrastructure. If so, `key` says which.
    is_choice: bool,
    /// Whether the keys here are the user's own, as the names of variables are.
    is_data: bool,
}

impl Position {
    /// Returns the top of a pipeline, or of the entity `owner`.
    fn root(owner: Option<&str>) -> Self {
        Self { ids: owner.into_iter().map(str::to_owned).collect(), ..Self::default() }
    }

    fn input_name(&self) -> String {
        let mut parts = self.ids.clone();
        parts.push(self.key.clone());
        parts.join(".")
    }

    fn at_key(&self, key: &str) -> Self {
        let key_is = |keys: &[&str]| !self.is_data && keys.iter().any(|known| same_key(known, key));
        let mut inner = Self {
            ids: self.ids.clone(),
            key: key.to_owned(),
            is_choice: true,
            is_data: key_is(&["env", "variables", "headers", "inputs"]),
        };
        if self.is_choice && key_is(&["id", "identifier", "ref", "name", "items", "group"]) {
            // `service: {id: <+input>}` is the same input as `service: <+input>`.
            inner.key.clone_from(&self.key);
        } else if key_is(&["deploy-to"]) {
            inner.key = "infrastructure".to_owned();
        } else {
            inner.is_choice = key_is(&["service", "environment"]) && self.key != "with";
        }
        inner
    }

    fn at_item(&self, item: &Node) -> Self {
        let mut inner = self.clone();
        if let Some(id) = item.id()
            && !self.is_choice
            && !id.contains(INPUT)
        {
            // A stage's id is unique in its pipeline, so the groups around it add nothing.
            if self.key == "stages" {
                inner.ids.clear();
            }
            inner.ids.push(id.to_owned());
        }
        inner
    }

    /// Tells whether a key here gives values to another entity or a template. Holes in it have that one's names.
    fn is_for_other_entity(&self, key: &str) -> bool {
        match key {
            "overlay" => true,
            "with" => self.is_choice,
            "on" => self.key.is_empty(),
            _ => false,
        }
    }
}

pub(super) fn is_hole(node: &Node) -> bool {
    node.text().is_some_and(|text| text.trim_start().starts_with(INPUT))
}

/// Replaces each `<+input>` in a pipeline, or in the entity `owner`, and adds the declarations to its `inputs`.
pub fn declare(node: &mut Node, owner: Option<&str>, problems: &Problems) {
    let mut declarations = Vec::new();
    replace_holes(node, &Position::root(owner), &mut declarations, problems);
    for (name, declaration) in declarations {
        if !declares(node, &name) {
            node.entry("inputs").set(&name, declaration);
        }
    }
}

fn replace_holes(node: &mut Node, position: &Position, declarations: &mut Vec<Named>, problems: &Problems) {
    if is_hole(node) {
        let mut declaration = empty_declaration(node);
        read_suffixes(node, &mut declaration, problems);
        let name = position.input_name();
        *node = reference(node, &name);
        declarations.push((name, declaration));
        return;
    }
    if node.text().is_some_and(|text| text.contains(INPUT)) {
        let hint = "put it in a variable, and use that here";
        Item::new(node, problems).reject("`<+input>` must be a whole value", hint);
        *node = node.with_text("true");
        return;
    }
    match &mut node.value {
        Value::List(items) => {
            for item in items {
                replace_holes(item, &position.at_item(item), declarations, problems);
            }
        }
        Value::Map(pairs) => {
            for pair in pairs {
                if position.is_for_other_entity(&pair.key) {
                    continue;
                }
                let inner = position.at_key(&pair.key);
                if position.key == "inputs" && pair.value.get("value").is_some_and(is_hole) {
                    open_declared_input(&mut pair.value, &inner, declarations, problems);
                } else {
                    replace_holes(&mut pair.value, &inner, declarations, problems);
                }
            }
        }
        Value::Null | Value::Scalar { .. } => {}
    }
}

/// Handles an input that is declared with `value: <+input>`.
fn open_declared_input(input: &mut Node, position: &Position, declarations: &mut Vec<Named>, problems: &Problems) {
    let Some(hole) = input.take("value") else { return };
    read_suffixes(&hole, input, problems);
    let is_of_pipeline = position.ids.is_empty();
    if is_of_pipeline {
        return;
    }
    // A stage's input takes its value from a new input of the pipeline.
    input.set(HOLE, hole.with_text("true"));
    let name = position.input_name();
    let declaration = std::mem::replace(input, reference(&hole, &name).under("value"));
    declarations.push((name, declaration));
}

fn empty_declaration(site: &Node) -> Node {
    site.with_text("true").under(HOLE)
}

/// Makes the expression that reads an input.
fn reference(hole: &Node, name: &str) -> Node {
    hole.with_text(format!("${{{{ inputs[{}] }}}}", quote(name)))
}

/// Returns the declaration that gives another entity's input this value. If the value is a hole, it asks for the input.
pub(super) fn filled(value: Node) -> Node {
    let mut declaration = empty_declaration(&value);
    if is_hole(&value) {
        read_suffixes(&value, &mut declaration, &Problems::default());
    } else {
        declaration.set("value", value);
    }
    declaration
}

/// Adds what follows `<+input>`, such as `.default(2).allowedValues(1,2)`, to the input's declaration.
fn read_suffixes(hole: &Node, declaration: &mut Node, problems: &Problems) {
    let mut rest = hole.text().unwrap_or_default().trim().trim_start_matches(INPUT);
    while !rest.is_empty() {
        let Some((suffix, after)) = Suffix::split_off(rest) else {
            let hint = "write it as in `<+input>.default(2)`";
            Item::new(hole, problems).reject(format!("`{rest}` cannot follow `<+input>`"), hint);
            break;
        };
        suffix.apply(hole, declaration, problems);
        rest = after;
    }
    declaration.discard(&["required"]);
    declaration.set("required", hole.with_text("true"));
}

/// One `.name(argument)` after `<+input>`.
struct Suffix<'a> {
    name: &'a str,
    argument: &'a str,
}

impl<'a> Suffix<'a> {
    /// Returns the suffix at the start of `text`, and the text after it.
    fn split_off(text: &'a str) -> Option<(Self, &'a str)> {
        let (name, rest) = text.strip_prefix('.')?.split_once('(')?;
        let end = closing_bracket(rest)?;
        Some((Self { name, argument: &rest[..end] }, &rest[end + 1..]))
    }

    fn apply(&self, hole: &Node, declaration: &mut Node, problems: &Problems) {
        let unquoted = |text: &str| hole.with_text(text.trim().trim_matches(['\'', '"']).replace("\\'", ""));
        let choices = || Node::list(self.argument.split(',').map(unquoted), &hole.at);
        match self.name {
            "default" => declaration.set("default", unquoted(self.argument)),
            "allowedValues" | "selectOneFrom" => declaration.set("enum", choices()),
            "selectManyFrom" => {
                let keys = [("enum", Some(choices())), ("multiple", Some(hole.with_text("true")))];
                declaration.absorb(Node::map(keys, &hole.at));
            }
            "regex" => declaration.set("pattern", hole.with_text(self.argument)),
            "executionInput" => declaration.set("execution_input", hole.with_text("true")),
            "type" => declaration.set("type", hole.with_text(self.argument)),
            unknown => {
                let known = ["default", "allowedValues", "selectOneFrom", "selectManyFrom", "regex", "executionInput"];
                Item::new(hole, problems)
                    .reject(format!("`<+input>` has no `.{unknown}()`"), Hint::choose_from(unknown, known));
            }
        }
    }
}

/// Finds the bracket that closes the one just before `text`. A bracket after a backslash does not count.
fn closing_bracket(text: &str) -> Option<usize> {
    let mut depth = 1;
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '\\' => {
                characters.next();
            }
            '(' => depth += 1,
            ')' if depth == 1 => return Some(index),
            ')' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Lists the values in a partial pipeline, or in a part of the entity `owner`, by the names of the inputs they are for.
pub(super) fn values(node: &Node, owner: Option<&str>) -> Vec<Named> {
    let mut found = Vec::new();
    collect_values(node, &Position::root(owner), &mut found);
    found
}

fn collect_values(node: &Node, position: &Position, found: &mut Vec<Named>) {
    match &node.value {
        Value::Null => {}
        Value::List(items) if items.iter().any(Node::is_map) => {
            for item in items {
                collect_values(item, &position.at_item(item), found);
            }
        }
        Value::Map(pairs) => {
            for pair in pairs {
                if pair.key == "with" && position.is_choice {
                    found.extend(values(&pair.value, chosen_entity(node)));
                } else {
                    collect_from_pair(pair, position, found);
                }
            }
        }
        _ if node.text() == Some(INPUT) => {}
        _ => add_value(node, position, found),
    }
}

/// Returns the id of the service or environment that a choice is about, if that is known.
fn chosen_entity(choice: &Node) -> Option<&str> {
    if let Some(owner) = choice.text_at(&[OWNER]) {
        return Some(unscoped(owner));
    }
    if choice.get("id").is_some_and(Node::has_expression) {
        return None;
    }
    choice.id().map(unscoped)
}

fn collect_from_pair(pair: &Pair, position: &Position, found: &mut Vec<Named>) {
    let inner = position.at_key(&pair.key);
    let is_label = !position.is_data && !inner.is_choice && LABELS.iter().any(|label| same_key(label, &pair.key));
    let gives_no_input = match pair.key.as_str() {
        "properties" => position.key.is_empty(),
        "parallel" | "sequential" => position.is_choice,
        _ => false,
    };
    if is_label || gives_no_input {
        return;
    }
    let value = match pair.value.get("value") {
        Some(value) if position.key == "inputs" => value,
        _ => &pair.value,
    };
    collect_values(value, &inner, found);
}

/// Adds a scalar or a list of scalars. Lists, and several choices of one kind, are joined by commas.
fn add_value(node: &Node, position: &Position, found: &mut Vec<Named>) {
    let texts: Vec<&str> = node.items().iter().filter_map(Node::text).collect();
    let text = texts.join(",");
    let name = position.input_name();
    if position.is_choice
        && let Some((_, earlier)) = found.iter_mut().find(|(other, _)| *other == name)
    {
        *earlier = earlier.with_text(format!("{},{text}", earlier.text().unwrap_or_default()));
        return;
    }
    found.push((name, node.with_text(text)));
}
