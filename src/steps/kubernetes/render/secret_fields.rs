//! Finds the fields of rendered objects that hold secrets, so that logs and diffs can leave them out.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::base::expr::text_of;
use crate::model::manifest::{Key, Object, diff, entries, text};
use crate::system::progress::Fallible;
use crate::system::secrets::Masker;

/// Masking a shorter value of a Secret, such as `true` or `5432`, would make logs unreadable.
const SHORTEST_MASKED_DATA: usize = 8;
/// A shorter secret counts only where it is a field's whole value.
const SHORTEST_SUBSTRING: usize = 3;

/// Searches objects for the text of known secrets.
pub(super) struct SecretSearch {
    masker: Masker,
    /// Each secret as it is, and in base64.
    spellings: Vec<String>,
}

impl SecretSearch {
    pub fn new(secrets: &[String]) -> Fallible<Self> {
        let masker = Masker::new(secrets).map_err(|error| error.to_string())?;
        let mut spellings = Vec::new();
        for secret in secrets {
            spellings.push(secret.clone());
            spellings.push(BASE64_STANDARD.encode(secret));
        }
        Ok(Self { masker, spellings })
    }

    /// Notes each field that holds one of the secrets. `key` is the object's own.
    pub fn note_fields(&self, object: &mut Object, key: &Key) {
        if self.spellings.is_empty() {
            return;
        }
        let mut paths = Vec::new();
        for (path, leaf) in diff::leaves(&object.body) {
            let mut value = text_of(&leaf);
            if key.is("Secret")
                && let Ok(decoded) = BASE64_STANDARD.decode(&value)
            {
                value = String::from_utf8_lossy(&decoded).into_owned();
            }
            if self.finds_secret_in(&value) {
                paths.push(path);
            }
        }
        object.note_secret_fields(paths);
    }

    fn finds_secret_in(&self, value: &str) -> bool {
        let is_in_value =
            |secret: &String| value == secret || (secret.len() >= SHORTEST_SUBSTRING && value.contains(secret));
        self.masker.finds_secret_in(value) || self.spellings.iter().any(is_in_value)
    }
}

/// Decodes those values under a Secret's `data` that are long enough to mask in logs.
pub(super) fn data_to_mask(secret: &Object) -> Vec<String> {
    let mut values = Vec::new();
    for (_, encoded) in entries(&secret.body["data"]) {
        let decoded = BASE64_STANDARD.decode(text(encoded)).unwrap_or_default();
        if decoded.len() >= SHORTEST_MASKED_DATA {
            values.push(String::from_utf8_lossy(&decoded).into_owned());
        }
    }
    values
}

/// Notes as secret each field that comes out differently when the secrets are scrambled.
///
/// This finds a secret that a template has transformed, as with `{{ .Values.password | upper }}`.
pub(super) fn note_differences(objects: &mut [Object], scrambled: &[Object]) {
    for (object, scrambled) in objects.iter_mut().zip(scrambled) {
        let scrambled_leaves = diff::leaves(&scrambled.body);
        let mut paths = Vec::new();
        for (path, leaf) in diff::leaves(&object.body) {
            if scrambled_leaves.get(&path) != Some(&leaf) {
                paths.push(path);
            }
        }
        object.note_secret_fields(paths);
    }
}
