//! Replaces names in text that has not been parsed yet, which is how a template gets its inputs.
//!
//! What is put in is the repository's own text, and may hold expressions. It is not searched again.

use super::scan::{self, ESCAPED_OPENER};
use super::{Part, Template, Value, jexl, text_of};
use crate::base::diagnostic::Location;

/// What takes the place of a name.
pub enum Replacement {
    Value(Value),
    /// Another name, as it is to be written.
    Name(String),
}

/// Takes a name, and returns how many of its parts to replace, and with what.
pub type Replacer<'a> = &'a dyn Fn(&[&str]) -> Option<(usize, Replacement)>;

/// Returns the name that is all of `source`, as in `${{ inputs.steps }}`.
pub fn sole_name(source: &str) -> Option<Vec<&str>> {
    let source = source.trim();
    let between = |open: &str, close: &str| source.strip_prefix(open)?.strip_suffix(close);
    let inner = between("${{", "}}").or_else(|| between("<+", ">"))?.trim();
    let name = WrittenName::at_start_of(inner);
    let is_all = !inner.is_empty() && name.ends.last() == Some(&inner.len());
    is_all.then_some(name.parts)
}

/// Replaces the names in a template or a condition. Text that is no valid expression is left for the parser to report.
pub fn rewrite(source: &str, is_condition: bool, replace: Replacer) -> String {
    if is_condition { rewrite_condition(source, replace) } else { rewrite_template(source, replace) }
}

fn rewrite_condition(source: &str, replace: Replacer) -> String {
    match scan::condition(source) {
        Ok(scanned) => replace_names(source, &scanned.name_offsets, replace),
        Err(_) => source.to_owned(),
    }
}

fn rewrite_template(source: &str, replace: Replacer) -> String {
    let mut output = String::new();
    let mut rest = source;
    while let Some(next) = scan::find_possible_opener(rest) {
        output.push_str(&rest[..next]);
        rest = &rest[next..];
        if let Some(Ok(scanned)) = scan::expression(rest) {
            let (written, after) = rest.split_at(scanned.length);
            output.push_str(&rewrite_expression(written, &scanned.name_offsets, replace));
            rest = after;
        } else {
            let length = if rest.starts_with(ESCAPED_OPENER) { ESCAPED_OPENER.len() } else { 1 };
            let (literal, after) = rest.split_at(length);
            output.push_str(literal);
            rest = after;
        }
    }
    output + rest
}

/// An expression that is only a name gives way to the value's text. In any other, each name gives way to a literal.
fn rewrite_expression(written: &str, name_offsets: &[usize], replace: Replacer) -> String {
    if let Some(name) = sole_name(written)
        && let Some((parts_used, Replacement::Value(value))) = resolve(&name, replace)
        && parts_used == name.len()
    {
        return text_of(&value);
    }
    replace_names(written, name_offsets, replace)
}

/// Asks for a name's replacement, and follows the rest of the name into that value, as far as the value goes.
fn resolve(name: &[&str], replace: Replacer) -> Option<(usize, Replacement)> {
    let (mut parts_used, mut replacement) = replace(name)?;
    while let Replacement::Value(value) = &mut replacement
        && let Some(field) = name.get(parts_used)
        && let Some(inner) = value.get_mut(*field)
    {
        *value = inner.take();
        parts_used += 1;
    }
    Some((parts_used, replacement))
}

fn replace_names(source: &str, name_offsets: &[usize], replace: Replacer) -> String {
    let mut output = String::new();
    let mut copied_up_to = 0;
    for &start in name_offsets {
        let name = WrittenName::at_start_of(&source[start..]);
        let Some((parts_used, replacement)) = resolve(&name.parts, replace) else { continue };
        if start < copied_up_to {
            continue;
        }
        output.push_str(&source[copied_up_to..start]);
        // Inside a string, only a word opens an expression. So a literal right after an opener is wrapped in a call.
        let follows_opener = output.trim_end().ends_with("{{") || output.trim_end().ends_with("<+");
        let new_text = match replacement {
            Replacement::Name(other_name) => other_name,
            Replacement::Value(value) if follows_opener => format!("dyn({})", term(&value)),
            Replacement::Value(value) => term(&value),
        };
        output.push_str(&new_text);
        copied_up_to = start + name.ends[parts_used - 1];
    }
    output + &source[copied_up_to..]
}

/// A name such as `a.b['c']`, in source text.
struct WrittenName<'a> {
    parts: Vec<&'a str>,
    /// The offset at which each part ends.
    ends: Vec<usize>,
}

impl<'a> WrittenName<'a> {
    /// Reads as much of a name as there is. A method is no part of it: `a.b.trim()` gives `a.b`.
    fn at_start_of(text: &'a str) -> Self {
        let mut end = scan::word_length(text);
        let mut name = Self { parts: vec![jexl::canonical_root(&text[..end])], ends: vec![end] };
        while let Some((field, rest)) = split_field(&text[end..]) {
            if field.is_empty() || rest.starts_with('(') {
                break;
            }
            end = text.len() - rest.len();
            name.parts.push(field);
            name.ends.push(end);
        }
        name
    }
}

/// Splits `.field`, `['field']` or `["field"]` off the start of `text`. Returns the field and the rest.
fn split_field(text: &str) -> Option<(&str, &str)> {
    if let Some(after_dot) = text.strip_prefix('.') {
        return Some(after_dot.split_at(scan::field_length(after_dot)));
    }
    let quoted = text.strip_prefix('[')?;
    let quote = quoted.chars().next().filter(|c| matches!(c, '\'' | '"'))?;
    let (field, after_quote) = quoted[1..].split_once(quote)?;
    Some((field, after_quote.strip_prefix(']')?))
}

/// Writes a value as part of an expression. Expressions in its texts stay expressions.
pub fn term(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            let items: Vec<String> = items.iter().map(term).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(fields) => {
            let fields: Vec<String> =
                fields.iter().map(|(key, value)| format!("{}: {}", quote(key), term(value))).collect();
            // The space keeps nested maps from ending in `}}`.
            format!("{{{} }}", fields.join(", "))
        }
        Value::String(text) => text_term(text),
        other => other.to_string(),
    }
}

/// Writes `a-${{ b }}` as `("a-" + text(${{ b }}))`.
fn text_term(text: &str) -> String {
    let Ok(template) = Template::parse(text, Location::default()) else { return quote(text) };
    if let Some(literal) = template.as_literal() {
        return quote(literal);
    }
    if let [Part::Expression(only)] = template.parts() {
        return format!("({})", only.written);
    }
    let mut operands = Vec::new();
    for part in template.parts() {
        operands.push(match part {
            Part::Text(text) => quote(text),
            Part::Expression(expression) => format!("text({})", expression.written),
        });
    }
    format!("({})", operands.join(" + "))
}

/// Writes text as a string literal in which no expression can start.
pub fn quote(text: &str) -> String {
    Value::from(text).to_string().replace("${{", "\\x24{{").replace("<+", "\\x3c+")
}
