//! Replaces names in text that has not been parsed yet, which is how a template gets its inputs.
//!
//! What is put in is the repository's own text, and may hold expressions. It is not searched again.

use super::{Part, Template, Value, jexl, scan, text_of};
use crate::base::diagnostic::Location;

pub enum Replacement {
    Value(Value),
    /// Another name, as it is to be written.
    Name(String),
}

/// Takes a name, and returns how many of its parts it replaces, and with what.
pub type Replacer<'a> = &'a dyn Fn(&[&str]) -> Option<(usize, Replacement)>;

/// Returns the name that is all of `source`, as in `${{ inputs.steps }}`.
pub fn sole_name(source: &str) -> Option<Vec<&str>> {
    let source = source.trim();
    let within = |open, close| source.strip_prefix(open)?.strip_suffix(close);
    let inner = within("${{", "}}").or_else(|| within("<+", ">"))?.trim();
    let (parts, ends) = path_at(inner);
    (ends.last() == Some(&inner.len()) && !inner.is_empty()).then_some(parts)
}

/// Text that is no valid expression is left for the parser to report.
pub fn rewrite(source: &str, is_condition: bool, replace: Replacer) -> String {
    if is_condition {
        return scan::condition(source)
            .map_or_else(|_| source.to_owned(), |found| terms(source, &found.names, replace));
    }
    let (mut text, mut rest) = (String::new(), source);
    while let Some(next) = rest.find(['$', '<']) {
        text.push_str(&rest[..next]);
        rest = &rest[next..];
        let Some(Ok(found)) = scan::expression(rest) else {
            let (skipped, after) = rest.split_at(if rest.starts_with("$${{") { 4 } else { 1 });
            (text, rest) = (text + skipped, after);
            continue;
        };
        let (written, after) = rest.split_at(found.length);
        let whole = sole_name(written).and_then(|name| resolve(&name, replace).filter(|(used, _)| *used == name.len()));
        text.push_str(&match whole {
            Some((_, Replacement::Value(value))) => text_of(&value),
            _ => terms(written, &found.names, replace),
        });
        rest = after;
    }
    text + rest
}

/// Follows the rest of a name into its value, as far as that goes.
fn resolve(name: &[&str], replace: Replacer) -> Option<(usize, Replacement)> {
    let (mut used, mut replacement) = replace(name)?;
    while let Replacement::Value(value) = &mut replacement
        && let Some(inner) = name.get(used).and_then(|field| value.get_mut(*field))
    {
        (used, *value) = (used + 1, inner.take());
    }
    Some((used, replacement))
}

fn terms(source: &str, names: &[usize], replace: Replacer) -> String {
    let (mut text, mut copied) = (String::new(), 0);
    for &start in names {
        let (name, ends) = path_at(&source[start..]);
        let Some((used, replacement)) = resolve(&name, replace).filter(|_| start >= copied) else { continue };
        text.push_str(&source[copied..start]);
        // Inside a string, only a word opens an expression.
        let opens = ["{{", "<+"].iter().any(|open| text.trim_end().ends_with(open));
        text.push_str(&match replacement {
            Replacement::Name(name) => name,
            Replacement::Value(value) if opens => format!("dyn({})", term(&value)),
            Replacement::Value(value) => term(&value),
        });
        copied = start + ends[used - 1];
    }
    text + &source[copied..]
}

/// Reads `a.b['c']` at the start of `text`. Returns its parts, and where each ends.
fn path_at(text: &str) -> (Vec<&str>, Vec<usize>) {
    let mut at = scan::word_length(text, false);
    let (mut parts, mut ends) = (vec![jexl::alias(&text[..at])], vec![at]);
    loop {
        let rest = &text[at..];
        let indexed = |quote| rest.strip_prefix('[')?.strip_prefix(quote)?.split_once(quote);
        let (part, length) = match (rest.strip_prefix('.'), indexed('\'').or_else(|| indexed('"'))) {
            (Some(after), _) => (&after[..scan::word_length(after, true)], 1),
            (_, Some((key, after))) if after.starts_with(']') => (key, 4),
            _ => ("", 0),
        };
        at += part.len() + length;
        if part.is_empty() || text[at..].starts_with('(') {
            return (parts, ends);
        }
        parts.push(part);
        ends.push(at);
    }
}

/// Writes a value as part of an expression. Expressions in its texts stay expressions.
pub fn term(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(term)).join(", ")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{}: {}", quote(key), term(value)));
            format!("{{{} }}", Vec::from_iter(fields).join(", "))
        }
        Value::String(text) => {
            let Ok(template) = Template::parse(text, Location::default()) else { return quote(text) };
            let piece = |part: &Part| match part {
                Part::Text(text) => quote(text),
                Part::Expression(inner) => format!("text({})", inner.written),
            };
            match (template.as_literal(), template.parts()) {
                (Some(text), _) => quote(text),
                (_, [Part::Expression(only)]) => format!("({})", only.written),
                (_, parts) => format!("({})", Vec::from_iter(parts.iter().map(piece)).join(" + ")),
            }
        }
        other => other.to_string(),
    }
}

/// Writes text as a string in which no expression can start.
pub fn quote(text: &str) -> String {
    Value::from(text).to_string().replace("${{", "\\x24{{").replace("<+", "\\x3c+")
}
