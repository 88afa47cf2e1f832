//! Says what changed between two revisions, field by field and file by file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Content;
use super::fingerprint::{self, Fields};
use crate::base::snapshot::{Files, path_text};
use crate::model::catalog::{Catalog, Key, Slot};
use schemars::JsonSchema;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Change {
    Field {
        field: String,
        from: Option<String>,
        to: Option<String>,
    },
    File {
        path: String,
        verb: Verb,
    },
    /// A file that counts only because no entity names it.
    LooseFile {
        path: String,
        verb: Verb,
    },
    Entity {
        verb: Verb,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Added,
    Changed,
    Removed,
    Broken,
    Mended,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fits = |value: &&String| value.len() <= 60 && !value.contains('\n');
        let shown = |value: &str| if value.is_empty() { "\"\"".to_owned() } else { value.to_owned() };
        match self {
            Self::Field { field, from, to } => {
                let field = field.strip_prefix("artifacts.primary.").unwrap_or(field);
                match (from, to) {
                    _ if !from.iter().chain(to).all(|value| fits(&value)) => write!(f, "{field} {}", verb(from, to)),
                    (Some(from), Some(to)) => write!(f, "{field} {} -> {}", shown(from), shown(to)),
                    (None, Some(to)) => write!(f, "{field} set to {}", shown(to)),
                    (_, None) => write!(f, "{field} removed"),
                }
            }
            Self::File { path, verb } => write!(f, "{path} {verb}"),
            Self::LooseFile { path, verb } => write!(f, "loose file {path} {verb}"),
            Self::Entity { verb } => verb.fmt(f),
        }
    }
}

fn verb<T>(from: &Option<T>, to: &Option<T>) -> Verb {
    match (from, to) {
        (None, _) => Verb::Added,
        (_, None) => Verb::Removed,
        _ => Verb::Changed,
    }
}

fn differences<'a, K: Ord, V: PartialEq>(
    from: &'a BTreeMap<K, V>,
    to: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    let keys: BTreeSet<&K> = from.keys().chain(to.keys()).collect();
    keys.into_iter().map(|key| (key, from.get(key), to.get(key))).filter(|(_, from, to)| from != to)
}

fn field_changes(from: &Fields, to: &Fields) -> Vec<Change> {
    differences(from, to)
        .map(|(field, from, to)| Change::Field { field: field.clone(), from: from.cloned(), to: to.cloned() })
        .collect()
}

fn file_changes<'a>(from: &'a Files, to: &'a Files) -> impl Iterator<Item = (String, Verb)> + 'a {
    differences(from, to).map(|(path, from, to)| (path_text(path), verb(&from, &to)))
}

pub fn loose_changes(from: &Catalog, to: &Catalog) -> Vec<Change> {
    file_changes(&from.loose, &to.loose).map(|(path, verb)| Change::LooseFile { path, verb }).collect()
}

impl Content {
    /// Lists why this fingerprint differs from an earlier one.
    pub fn changes_since(&self, earlier: &Self) -> Vec<Change> {
        let (from, to) = (&earlier.footprint, &self.footprint);
        let mut changes = field_changes(&fingerprint::fields(&earlier.spec), &fingerprint::fields(&self.spec));
        let files: BTreeSet<_> = file_changes(&from.named.files, &to.named.files)
            .chain(file_changes(&from.watched.files, &to.watched.files))
            .collect();
        changes.extend(files.into_iter().map(|(path, verb)| Change::File { path, verb }));
        let mut loose = Vec::new();
        if from.loose.digest != to.loose.digest {
            loose.extend(file_changes(&from.loose.files, &to.loose.files));
        } else if to.loose.files.is_empty() && from.named_by_scripts.digest != to.named_by_scripts.digest {
            // Without a push trigger no loose file counts, but a script that has changed is still worth naming.
            let edits = file_changes(&from.named_by_scripts.files, &to.named_by_scripts.files);
            loose.extend(edits.filter(|(_, verb)| *verb == Verb::Changed));
        }
        changes.extend(loose.into_iter().map(|(path, verb)| Change::LooseFile { path, verb }));
        changes
    }

    /// Tells whether its scripts name a loose file.
    pub fn is_named_by_scripts(&self, path: &str) -> bool {
        self.footprint.named_by_scripts.files.contains_key(Path::new(path))
    }
}

/// Lists the entities whose meaning differs, wherever their files are.
pub fn entity_changes<'a>(from: &'a Catalog, to: &'a Catalog) -> Vec<(&'a Key, Vec<Change>)> {
    let fields = |slot: &Slot| {
        let mut fields = Fields::new();
        fingerprint::flatten("", slot.entity.as_ref().ok()?, &mut fields);
        Some(fields)
    };
    let keys: BTreeSet<&Key> = from.slots().keys().chain(to.slots().keys()).collect();
    let changes = keys.into_iter().map(|key| {
        let verb = match (from.slots().get(key).map(fields), to.slots().get(key).map(fields)) {
            (Some(Some(from)), Some(Some(to))) => return (key, field_changes(&from, &to)),
            (Some(None), Some(None)) => return (key, Vec::new()),
            (_, Some(None)) => Verb::Broken,
            (Some(None), Some(Some(_))) => Verb::Mended,
            (from, to) => verb(&from, &to),
        };
        (key, vec![Change::Entity { verb }])
    });
    changes.filter(|(_, changes)| !changes.is_empty()).collect()
}
