//! Says what changed between two revisions, field by field and file by file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::JobContent;
use super::fingerprint::{self, Fields};
use crate::base::snapshot::{Files, path_text};
use crate::model::catalog::{Catalog, Key, Slot};
use crate::model::entities::Entity;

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
        match self {
            Self::Field { field, from, to } => {
                let field = field.strip_prefix("artifacts.primary.").unwrap_or(field);
                if !from.iter().chain(to).all(|value| fits_in_a_line(value)) {
                    return write!(f, "{field} {}", verb(from, to));
                }
                match (from, to) {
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

fn fits_in_a_line(value: &str) -> bool {
    value.len() <= 60 && !value.contains('\n')
}

fn shown(value: &str) -> &str {
    if value.is_empty() { "\"\"" } else { value }
}

fn verb<T>(from: &Option<T>, to: &Option<T>) -> Verb {
    match (from, to) {
        (None, _) => Verb::Added,
        (_, None) => Verb::Removed,
        _ => Verb::Changed,
    }
}

/// Lists each key whose value differs, with the old value and the new.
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

/// Lists the loose files that differ.
pub fn loose_changes(from: &Catalog, to: &Catalog) -> Vec<Change> {
    file_changes(&from.loose, &to.loose).map(|(path, verb)| Change::LooseFile { path, verb }).collect()
}

impl JobContent {
    /// Lists why this fingerprint differs from an earlier one.
    pub fn changes_since(&self, earlier: &Self) -> Vec<Change> {
        let from = &earlier.files;
        let to = &self.files;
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

    /// Tells whether the job's scripts name a loose file.
    pub fn is_named_by_scripts(&self, path: &str) -> bool {
        self.files.named_by_scripts.files.contains_key(Path::new(path))
    }
}

/// Lists the entities whose meaning differs, wherever their files are.
pub fn entity_changes<'a>(from: &'a Catalog, to: &'a Catalog) -> Vec<(&'a Key, Vec<Change>)> {
    let keys: BTreeSet<&Key> = from.slots().keys().chain(to.slots().keys()).collect();
    let mut changed = Vec::new();
    for key in keys {
        let changes = changes_of_entity(from.slots().get(key), to.slots().get(key));
        if !changes.is_empty() {
            changed.push((key, changes));
        }
    }
    changed
}

fn changes_of_entity(from: Option<&Slot>, to: Option<&Slot>) -> Vec<Change> {
    let verb = match (from.map(|slot| &slot.entity), to.map(|slot| &slot.entity)) {
        (Some(Ok(from)), Some(Ok(to))) => return field_changes(&entity_fields(from), &entity_fields(to)),
        (Some(Err(_)), Some(Err(_))) => return Vec::new(),
        (_, Some(Err(_))) => Verb::Broken,
        (Some(Err(_)), Some(Ok(_))) => Verb::Mended,
        (None, _) => Verb::Added,
        (_, None) => Verb::Removed,
    };
    vec![Change::Entity { verb }]
}

fn entity_fields(entity: &Entity) -> Fields {
    let mut fields = Fields::new();
    fingerprint::flatten("", entity, &mut fields);
    fields
}
