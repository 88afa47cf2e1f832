//! Values to text and back, without changing how a number is written.

use super::Value;

/// Writes a value as it appears inside text: strings bare, null as nothing, the rest as JSON.
pub fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Reads JSON. A number that would not be written back the same, such as `1.10`, stays text.
pub fn parse_json(text: &str) -> serde_json::Result<Value> {
    let mut json = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        json.push_str(&rest[..start]);
        rest = &rest[start..];
        let is_string = rest.starts_with('"');
        let length = if is_string { string_length(rest) } else { number_length(rest) };
        let (token, after) = rest.split_at(length);
        if is_string || survives_as_number(token) {
            json.push_str(token);
        } else {
            json.extend(["\"", token, "\""]);
        }
        rest = after;
    }
    json.push_str(rest);
    json.parse()
}

/// Measures the string that `text` starts with, quotes included.
fn string_length(text: &str) -> usize {
    let mut is_escaped = false;
    for (offset, c) in text.char_indices().skip(1) {
        if c == '"' && !is_escaped {
            return offset + 1;
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    text.len()
}

fn number_length(text: &str) -> usize {
    text.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c)).unwrap_or(text.len())
}

fn survives_as_number(token: &str) -> bool {
    token.parse::<Value>().is_ok_and(|number| text_of(&number) == token)
}
