//! Lists the ways in which a secret commonly shows up in output: escaped, encoded, or in parts.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use serde_json::Value;

/// Hiding a shorter part of a secret, such as a line with a lone brace, would hide ordinary text.
pub(super) const SHORTEST_FRAGMENT: usize = 8;
/// Tools wrap base64 into lines of at least this length.
const BASE64_LINE_LENGTH: usize = 64;

pub(super) fn forms_of(secret: &str) -> Vec<String> {
    let secret = secret.trim();
    if secret.is_empty() {
        return Vec::new();
    }
    let mut forms = base64_fragments(secret);
    forms.extend(secret.lines().map(|line| line.trim().to_owned()));
    forms.extend(json_strings(secret));
    forms.retain(|fragment| fragment.len() >= SHORTEST_FRAGMENT);
    forms.extend(spellings(secret));
    forms
}

/// Lists the ways to write the whole secret. These are hidden however short they are.
fn spellings(secret: &str) -> Vec<String> {
    let json = Value::from(secret).to_string();
    let json_escaped = json[1..json.len() - 1].to_owned();
    let form_encoded = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let mut spellings = vec![secret.to_owned(), json_escaped, form_encoded];
    // Tools disagree on what a URL must escape.
    for (kept, space) in [("-._~", "%20"), ("-._~/", "%20"), ("-._~", "+"), ("-._~!*'()", "%20")] {
        spellings.push(url_encode(secret, kept, space));
    }
    // This is how `set -x` quotes it.
    spellings.push(secret.replace('\'', r"'\''"));
    // A short secret has too little base64 to be found inside other base64, so its own encoding is looked for.
    if secret.len() < SHORTEST_FRAGMENT {
        spellings.push(BASE64_STANDARD.encode(secret));
        spellings.push(BASE64_STANDARD.encode(format!("{secret}\n")));
    }
    spellings
}

/// Escapes all but letters, digits and the characters in `kept`. `space` stands for a space.
fn url_encode(text: &str, kept: &str, space: &str) -> String {
    let mut encoded = String::new();
    for byte in text.bytes() {
        match char::from(byte) {
            ' ' => encoded.push_str(space),
            c if c.is_ascii_alphanumeric() || kept.contains(c) => encoded.push(c),
            _ => encoded.push_str(&format!("%{byte:02X}")),
        }
    }
    encoded
}

/// Inside longer base64, as in a login, the encoding depends on where the secret starts. For each of the three offsets,
/// this lists the characters that depend on the secret alone.
fn base64_fragments(secret: &str) -> Vec<String> {
    let mut fragments = Vec::new();
    for offset in 0..3 {
        let encoded = BASE64_STANDARD_NO_PAD.encode(format!("{}{secret}", " ".repeat(offset)));
        let start = (offset * 4).div_ceil(3);
        let end = (offset + secret.len()) * 4 / 3;
        let certain = &encoded[start..end];
        fragments.push(certain.to_owned());
        fragments.push(certain[..certain.len().min(BASE64_LINE_LENGTH)].to_owned());
    }
    fragments
}

/// Lists the lines of every string in a secret that is JSON, such as a service account's key.
fn json_strings(secret: &str) -> Vec<String> {
    let Ok(document) = secret.parse::<Value>() else { return Vec::new() };
    let mut lines = Vec::new();
    let mut pending = vec![document];
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => lines.extend(text.lines().map(str::to_owned)),
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.into_values()),
            _ => {}
        }
    }
    lines
}
