//! Holds a slot for each entity, and finds entities by id or name.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Found, Problem, is_called};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::text::version_order;
use crate::model::entities::{Entity, EntitySource, Identity, Kind, Tags, unscoped};

/// Identifies an entity in a catalog.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub kind: Kind,
    /// The environment or pipeline that the entity belongs to. The id needs to be unique only there.
    pub within: Option<String>,
    pub id: String,
}

impl Key {
    /// Tells whether the entity belongs to this environment or pipeline.
    pub(super) fn is_within(&self, owner: &Identity) -> bool {
        self.within.as_ref().is_some_and(|name| is_called(owner, name))
    }
}

/// An entity's place in the catalog, which it keeps while it is broken.
#[derive(Debug)]
pub struct Slot {
    pub at: Location,
    pub tags: Tags,
    pub entity: Result<Entity, Problem>,
}

impl Slot {
    /// Returns the entity as the type that `pick` selects, or its problem. Returns `None` for another type.
    pub fn found<T>(&self, key: &Key, pick: fn(&Entity) -> Option<&Arc<T>>) -> Option<Found<T>> {
        let entity = match &self.entity {
            Ok(entity) => Ok(pick(entity)?.clone()),
            Err(problem) => Err(problem.clone()),
        };
        Some((key.id.clone(), entity))
    }
}

#[derive(Debug, Default)]
pub(super) struct Index {
    slots: BTreeMap<Key, Slot>,
    /// The id behind each name that differs from its entity's id.
    ids_by_name: BTreeMap<(Kind, String), String>,
}

impl Index {
    pub fn slots(&self) -> &BTreeMap<Key, Slot> {
        &self.slots
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Slot)> {
        let first = Key { kind, within: None, id: String::new() };
        self.slots.range(first..).take_while(move |(key, _)| key.kind == kind)
    }

    pub fn has_any(&self, kind: Kind) -> bool {
        self.of_kind(kind).next().is_some()
    }

    /// Lists the entities of a kind that are not broken.
    pub fn valid(&self, kind: Kind) -> impl Iterator<Item = &Entity> {
        self.of_kind(kind).filter_map(|(_, slot)| slot.entity.as_ref().ok())
    }

    /// Finds an entity by id, else by name. A scope such as `account.` means this repository.
    pub fn find(&self, kind: Kind, text: &str) -> Option<(&Key, &Slot)> {
        self.find_by_id_or_name(kind, text).or_else(|| self.find_by_id_or_name(kind, unscoped(text)))
    }

    /// Finds an entity as [`Self::find`] does, unless it is broken.
    pub fn find_valid(&self, kind: Kind, text: &str) -> Option<&Entity> {
        let (_, slot) = self.find(kind, text)?;
        slot.entity.as_ref().ok()
    }

    fn find_by_id_or_name(&self, kind: Kind, text: &str) -> Option<(&Key, &Slot)> {
        if let Some(found) = self.find_by_id(kind, text) {
            return Some(found);
        }
        let id = self.ids_by_name.get(&(kind, text.to_owned()))?;
        self.find_by_id(kind, id)
    }

    fn find_by_id(&self, kind: Kind, id: &str) -> Option<(&Key, &Slot)> {
        self.slots.get_key_value(&Key { kind, within: None, id: id.to_owned() })
    }

    /// Finds the template `name@version`. A name without a version means the highest version.
    pub fn find_template(&self, name: &str) -> Option<&Slot> {
        let name = unscoped(name);
        let is_version = |key: &Key| key.id == name || key.id.split('@').next() == Some(name);
        let versions = self.of_kind(Kind::Template).filter(|(key, _)| is_version(key));
        let (_, slot) = versions.max_by_key(|(key, _)| (key.id == name, version_order(&key.id)))?;
        Some(slot)
    }

    /// Finds a pipeline's own input set, else a set that is for every pipeline.
    fn find_input_set(&self, pipeline: Option<&str>, name: &str) -> Option<&Slot> {
        let name = unscoped(name);
        let mut found = None;
        // The sets for every pipeline sort first, so the last match is the most specific.
        for (key, slot) in self.of_kind(Kind::InputSet) {
            let has_name = key.id == name || slot.entity.as_ref().is_ok_and(|set| set.identity().name == name);
            let applies = key.within.is_none() || key.within.as_deref() == pipeline;
            if has_name && applies {
                found = Some(slot);
            }
        }
        found
    }

    /// Lets an entity be found by its name. The first entity to have a name keeps it.
    pub fn add_name(&mut self, kind: Kind, name: &str, id: &str) {
        if name != id {
            self.ids_by_name.entry((kind, name.to_owned())).or_insert_with(|| id.to_owned());
        }
    }

    /// Adds an entity. A valid definition wins over a broken one, and two valid ones break each other.
    ///
    /// `report` is given the error about a second valid definition, and returns the problem to keep in the slot.
    pub fn insert(&mut self, key: Key, slot: Slot, report: impl FnOnce(Diagnostic) -> Problem) {
        if let Ok(entity) = &slot.entity {
            self.add_name(key.kind, &entity.identity().name, &key.id);
        }
        let mut existing = match self.slots.entry(key) {
            Entry::Vacant(vacant) => {
                vacant.insert(slot);
                return;
            }
            Entry::Occupied(existing) => existing,
        };
        match (&existing.get().entity, &slot.entity) {
            (Ok(_), Ok(_)) => {
                let error = redefined(existing.key(), &existing.get().at, &slot.at);
                existing.get_mut().entity = Err(report(error));
            }
            (Err(problem), Ok(_)) if problem.code != Code::Redefined => {
                existing.insert(slot);
            }
            (Err(_), Err(_)) => existing.get_mut().tags.extend(slot.tags),
            _ => {}
        }
    }

    /// Replaces what a slot holds, as when a pipeline has been linked.
    pub fn replace(&mut self, key: &Key, entity: Result<Entity, Problem>) {
        if let Some(slot) = self.slots.get_mut(key) {
            slot.entity = entity;
        }
    }
}

impl EntitySource for Index {
    fn find(&self, kind: Kind, within: Option<&str>, name: &str) -> Option<Result<Entity, Problem>> {
        let slot = match kind {
            Kind::Template => self.find_template(name)?,
            Kind::InputSet => self.find_input_set(within, name)?,
            _ => self.find(kind, unscoped(name))?.1,
        };
        Some(slot.entity.clone())
    }

    fn ids(&self, kind: Kind) -> Vec<&str> {
        self.of_kind(kind).map(|(key, _)| key.id.as_str()).collect()
    }
}

fn redefined(key: &Key, first: &Location, second: &Location) -> Diagnostic {
    let message = format!("the {} `{}` is already defined at {first}", key.kind, key.id);
    let hint = match key.kind {
        Kind::HealthCheck => "a kind has one health check; join the two with `||` or `&&`",
        _ => "remove one, or give it another `id`",
    };
    Diagnostic::error(Code::Redefined, second, message).hint(hint)
}
