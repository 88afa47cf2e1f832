//! Reading what `belay --json` prints.

use serde_json::Value;

/// Returns the items of a JSON array, and panics for anything else.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// Returns one text field of each row, in reverse order. belay lists the newest first, so this is oldest first.
pub fn column(rows: &Value, field: &str) -> Vec<String> {
    list(rows).iter().rev().map(|row| row[field].as_str().unwrap().to_owned()).collect()
}

/// Describes each target of a status as `service environment state version`, such as `api default live 1`.
/// A field that has no value is left out.
pub fn targets(status: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for target in list(&status["targets"]) {
        let fields = ["service", "environment", "state", "version"];
        let words: Vec<&str> = fields.iter().filter_map(|field| target[field].as_str()).collect();
        lines.push(words.join(" "));
    }
    lines
}
