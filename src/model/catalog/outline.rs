//! What belay remembers of an entity, so that it knows what a file held after the file breaks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Key;
use crate::model::entities::{Clues, Document, Entity, Kind, Tags};

/// What the files that are broken now held when they were last valid, by path.
pub type Remembered = BTreeMap<String, Vec<Outline>>;

/// Enough of an entity to keep its place in the catalog, and to stop what depends on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub(super) key: Key,
    pub(super) tags: Tags,
    /// The paths and globs that the entity names.
    pub(super) paths: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) clues: Option<Clues>,
}

impl Outline {
    pub(super) fn of(document: &Document) -> Self {
        let entity = document.entity.as_ref();
        let mut within = entity.and_then(Entity::within).map(str::to_owned);
        let mut tags = Tags::new();
        if let Some(clues) = &document.clues {
            tags.clone_from(&clues.tags);
            // Without its pipeline, a broken input set would give way to a set of the same name for every pipeline.
            if document.kind == Kind::InputSet && within.is_none() {
                within.clone_from(&clues.pipeline);
            }
        }
        if let Some(entity) = entity {
            tags.extend(entity.identity().tags.clone());
        }
        Self {
            key: Key { kind: document.kind, within, id: document.id.clone() },
            tags,
            paths: entity.map(Entity::named_paths).unwrap_or_default(),
            clues: entity.and_then(Clues::of),
        }
    }
}
