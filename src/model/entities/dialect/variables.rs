//! Converts v0's lists of variables, and its references to secrets.

use super::is_hole;
use crate::base::expr::quote;
use crate::base::yaml::Node;

/// Turns the id of a secret into an expression that reads the secret.
pub fn secret(id: Node) -> Node {
    match id.text() {
        Some(text) if is_hole(&id) => id.with_text(format!("{text}.type(secret)")),
        Some(text) if !id.has_expression() && !text.is_empty() => {
            id.with_text(format!("${{{{ secrets.getValue({}) }}}}", quote(text)))
        }
        _ => id,
    }
}

/// Turns lists of `{name, type, value}` under `variables` and `env` into maps.
pub fn variables(owner: &mut Node) {
    for key in ["variables", "env"] {
        let Some(list) = owner.get_mut(key) else { continue };
        if !list.is_list() || list.items().iter().any(|item| item.text_at(&["name"]).is_none()) {
            continue;
        }
        let mut map = Node::map([], &list.at);
        for variable in list.items_mut() {
            let value = take_value(variable);
            map.set(variable.text_at(&["name"]).unwrap_or_default(), value);
        }
        *list = map;
    }
}

fn take_value(variable: &mut Node) -> Node {
    let written = variable.take("value");
    let default = variable.take("default");
    let default = default.as_ref().and_then(Node::text);
    let kind = variable.text_at(&["type"]).unwrap_or_default().to_lowercase();
    let value = match written {
        Some(value) if !is_hole(&value) => value,
        Some(hole) => typed_hole(variable, hole.text().unwrap_or_default(), default, &kind),
        None if default.is_some() => typed_hole(variable, "<+input>", default, &kind),
        None => variable.with_text(""),
    };
    if kind == "secret" { secret(value) } else { value }
}

/// Writes a variable's default and type as suffixes of its `<+input>`.
fn typed_hole(variable: &Node, hole: &str, default: Option<&str>, kind: &str) -> Node {
    let is_optional = variable.get("required").is_some_and(|required| required.is("false"));
    let mut text = hole.to_owned();
    if let Some(default) = default
        && !hole.contains(".default(")
    {
        text += &format!(".default({default})");
    } else if is_optional && hole == "<+input>" && kind == "string" {
        text += ".default()";
    }
    if kind == "number" {
        text += ".type(number)";
    }
    variable.with_text(text)
}
