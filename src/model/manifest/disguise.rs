//! Changes values before a template gets them, to learn from a second render what the template does with them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

/// What a template does with a value shows in how its output changes when that value is disguised.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disguise {
    /// Blanks each character of outside text that means something to YAML.
    Defused,
    /// Changes each letter and digit of a secret.
    Scrambled,
}

impl Disguise {
    /// Disguises every text in a value.
    pub(super) fn apply(self, value: &Value) -> Value {
        match value {
            Value::String(text) => match self {
                Self::Defused => defuse(text).into(),
                Self::Scrambled => scramble(text).into(),
            },
            Value::Array(items) => items.iter().map(|item| self.apply(item)).collect(),
            Value::Object(entries) => entries.iter().map(|(key, inner)| (key.clone(), self.apply(inner))).collect(),
            other => other.clone(),
        }
    }

    /// A secret whose text is a JSON object stays one, as a template may look inside it.
    pub(super) fn apply_to_secret(self, value: &Value) -> Value {
        if let Value::String(text) = value
            && let Ok(object @ Value::Object(_)) = text.parse()
        {
            return self.apply(&object).to_string().into();
        }
        self.apply(value)
    }
}

fn defuse(text: &str) -> String {
    let is_harmless = |c: char| c.is_alphanumeric() || "._/@+=-:".contains(c);
    let mut defused: String = text.chars().map(|c| if is_harmless(c) { c } else { 'x' }).collect();
    // A colon at the end would make the text a key.
    if defused.ends_with(':') {
        defused.pop();
        defused.push('x');
    }
    defused
}

/// Text in base64 stays valid base64, of other plain text, as a template may decode it.
fn scramble(text: &str) -> String {
    if let Ok(bytes) = BASE64_STANDARD.decode(text)
        && let Ok(plain) = String::from_utf8(bytes)
    {
        let scrambled = BASE64_STANDARD.encode(shift_characters(&plain));
        if scrambled != text {
            return scrambled;
        }
    }
    shift_characters(text)
}

/// Replaces each ASCII letter and digit by a neighbour of the same class.
fn shift_characters(text: &str) -> String {
    let shift = |c: char| match c {
        'z' | 'Z' | '9' => char::from(c as u8 - 1),
        c if c.is_ascii_alphanumeric() => char::from(c as u8 + 1),
        c => c,
    };
    text.chars().map(shift).collect()
}
