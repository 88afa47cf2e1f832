//! Secrets that are kept in the repository, encrypted with age.

use serde::Serialize;

use super::Identity;
use super::read::item::Item;

#[derive(Debug, Serialize)]
pub struct Secret {
    #[serde(flatten)]
    pub identity: Identity,
    /// The ciphertext, armored.
    pub age: String,
}

pub(super) fn read(item: Item, fallback_id: &str) -> Option<Secret> {
    item.fields("a secret", |fields| {
        let identity = fields.identity(fallback_id);
        let age = fields.require("age").and_then(armored_file).unwrap_or_default();
        Some(Secret { identity, age })
    })
}

fn armored_file(item: Item) -> Option<String> {
    let text = item.text()?.trim();
    let is_intact = text.starts_with("-----BEGIN AGE ENCRYPTED FILE-----\n")
        && text.ends_with("\n-----END AGE ENCRYPTED FILE-----")
        && !text.lines().any(|line| line.starts_with([' ', '\t']));
    if !is_intact {
        let hint = "make it with `belay secret encrypt NAME`, and keep it under `age: |`";
        return item.invalid("this is not an armored age file", hint);
    }
    Some(format!("{text}\n"))
}
