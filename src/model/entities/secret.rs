//! Secrets that are kept in the repository, encrypted with age.

use serde::Serialize;

use super::Identity;
use super::item::Item;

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
        let age = fields.require("age").and_then(|item| {
            let text = item.text()?.trim();
            let whole = text.starts_with("-----BEGIN AGE ENCRYPTED FILE-----\n")
                && text.ends_with("\n-----END AGE ENCRYPTED FILE-----")
                && !text.lines().any(|line| line.starts_with([' ', '\t']));
            if whole {
                Some(format!("{text}\n"))
            } else {
                item.invalid(
                    "this is not an armored age file",
                    "make it with `belay secret encrypt NAME`, and keep it under `age: |`",
                )
            }
        });
        Some(Secret { identity, age: age.unwrap_or_default() })
    })
}
