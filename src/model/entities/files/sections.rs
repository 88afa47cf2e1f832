//! Divides a sketched document into the parts that each seem to be one entity, and judges how sure that is.

use super::recognise::is_extra;
use super::sketch::Entry;
use crate::base::diagnostic::{is_typo_for, nearest};
use crate::model::entities::read::item::same_key;
use crate::model::entities::{Kind, connector, schema};

/// A root key that names a kind of entity, or nearly does, with the entries that seem to belong to it.
pub(crate) struct Section<'a> {
    pub kind: Kind,
    pub root: &'a Entry,
    /// What is directly under the root key.
    pub children: Vec<&'a Entry>,
    /// What stands beside the root key, and may have lost its indent.
    pub strays: Vec<&'a Entry>,
    /// Every entry but the root key, at any depth.
    pub all: Vec<&'a Entry>,
}

/// How much a section resembles an entity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Likeness {
    /// The section is another tool's.
    None,
    /// The section could as well be Helm values or an application's settings.
    Possible,
    /// The section is plainly meant as an entity.
    Plain,
}

pub(crate) fn sections(entries: &[Entry]) -> Vec<Section<'_>> {
    let mut sections: Vec<Section> = Vec::new();
    // The root keys before the first section, which become its strays.
    let mut leading = Vec::new();
    let mut root_index = None;
    for (index, entry) in entries.iter().enumerate() {
        let is_root = entry.parent.is_none();
        if is_root && is_extra(&entry.key) {
            continue;
        }
        if let Some(kind) = opened_kind(entries, index, sections.last()) {
            let strays = std::mem::take(&mut leading);
            sections.push(Section { kind, root: entry, children: Vec::new(), strays, all: Vec::new() });
            root_index = Some(index);
            continue;
        }
        let Some(section) = sections.last_mut() else {
            if is_root {
                leading.push(entry);
            }
            continue;
        };
        section.all.push(entry);
        if is_root {
            section.strays.push(entry);
        } else if entry.parent == root_index {
            section.children.push(entry);
        }
    }
    sections
}

/// Returns the kind of entity that starts at an entry, if one does.
fn opened_kind(entries: &[Entry], index: usize, current: Option<&Section>) -> Option<Kind> {
    let entry = &entries[index];
    // Many tools have a root `inputs`, and so have belay's own entities.
    if entry.parent.is_some() || entry.is_item || !entry.value.is_empty() || same_key(&entry.key, "inputs") {
        return None;
    }
    let kind = Kind::of_any_spelling(&entry.key)
        .or_else(|| nearest(&entry.key, Kind::all().map(Kind::key)).and_then(Kind::of_root))?;
    if !current.is_some_and(|section| schema::takes(section.kind, &entry.key)) {
        return Some(kind);
    }
    // An `overrides` after an environment is either a key that has lost its indent, or the next entity.
    let inside = entries[index + 1..].iter().take_while(|inner| inner.parent.is_some());
    let children: Vec<&Entry> = inside.filter(|inner| inner.parent == Some(index)).collect();
    let alone = Section { kind, root: entry, all: children.clone(), children, strays: Vec::new() };
    if alone.is_spelt_as_its_kind() && alone.has_telling_keys() { Some(kind) } else { None }
}

impl<'a> Section<'a> {
    /// Lists what should be the entity's own keys.
    pub fn keys(&self) -> impl Iterator<Item = &'a Entry> {
        self.children.iter().chain(&self.strays).copied()
    }

    /// Finds a key among the entity's own.
    pub fn own(&self, spellings: &[&str]) -> Vec<&'a Entry> {
        self.keys().filter(|entry| is_any_of(entry, spellings)).collect()
    }

    /// Finds a key at any depth.
    pub fn anywhere(&self, spellings: &[&str]) -> Vec<&'a Entry> {
        self.all.iter().copied().filter(|entry| is_any_of(entry, spellings)).collect()
    }

    fn is_spelt_as_its_kind(&self) -> bool {
        Kind::of_any_spelling(&self.root.key).is_some()
    }

    fn is_named(&self) -> bool {
        self.own(&["name", "id", "identifier"]).iter().any(|entry| !entry.value.is_empty())
    }

    /// Counts the keys that an entity of its kind does not take.
    pub fn foreign_keys(&self) -> usize {
        self.keys().filter(|entry| !schema::takes(self.kind, &entry.key)).count()
    }

    /// `foreign_elsewhere` counts the root keys in the rest of the document that belong to no entity.
    pub fn likeness(&self, foreign_elsewhere: usize) -> Likeness {
        let own = self.keys().count() - self.foreign_keys();
        let foreign = self.foreign_keys() + foreign_elsewhere;
        let is_list = self.children.first().is_some_and(|first| first.is_item);
        let is_plural = !self.is_spelt_as_its_kind() && self.root.key.ends_with(['s', 'S']);
        // Other tools list things under `variables` or `environments`, and give each a name.
        let is_collection = is_list || (is_plural && !self.is_named());
        if own == 0 || (is_collection && !self.is_peculiar_to_belay()) {
            return Likeness::None;
        }

        if !self.has_telling_keys() {
            let is_possible = self.has_basic_keys() && foreign == 0 && !is_plural && !is_list;
            return if is_possible { Likeness::Possible } else { Likeness::None };
        }
        // One slip puts one key out of place. A file that has lost all its indentation has many out of place.
        let has_lost_all_indentation = self.children.is_empty() && foreign_elsewhere == 0;
        if foreign <= 1 {
            Likeness::Plain
        } else if foreign < own || has_lost_all_indentation {
            Likeness::Possible
        } else {
            Likeness::None
        }
    }

    /// Tells whether no other tool is known to have a collection of such things.
    fn is_peculiar_to_belay(&self) -> bool {
        match self.kind {
            Kind::Overrides | Kind::Freeze | Kind::Infrastructure => true,
            // Flux lists `healthChecks` by kind too, but gives them no expressions.
            Kind::HealthCheck => self.holds(&["healthy", "failed"]),
            _ => false,
        }
    }

    /// Tells whether the section could be a minimal entity, though it has no telling keys.
    fn has_basic_keys(&self) -> bool {
        match self.kind {
            Kind::Service | Kind::Environment | Kind::Infrastructure | Kind::Freeze => self.is_named(),
            Kind::Overrides => self.has(&["variables", "manifests", "config_files"]),
            _ => false,
        }
    }

    /// Tells whether the section has the keys that make an entity of its kind what it is.
    pub fn has_telling_keys(&self) -> bool {
        if self.has(&["identifier"]) && self.has(&["name"]) {
            return true;
        }
        match self.kind {
            Kind::Service => {
                self.has(&["artifacts", "manifests", "deployment_type", "config_files", "health_sources"])
                    || self.has(&["serviceDefinition"])
                    || (self.is_named() && self.has(&["variables", "paths"]))
            }
            Kind::Environment => {
                self.has(&["infrastructures", "service_overrides", "approvals", "drift"])
                    || (self.has(&["type"]) && self.holds_type(|name| name.to_lowercase().ends_with("production")))
                    || (self.is_named() && self.has(&["overrides", "variables"]))
            }
            Kind::Infrastructure => at_least_two([
                self.is_named(),
                self.names_environment(),
                self.has(&["context", "connector", "namespace", "host", "release", "variables", "spec"]),
            ]),
            Kind::Pipeline => {
                self.has(&["stages"]) || (self.has(&["on"]) && self.holds(&["stages", "jobs", "template"]))
            }
            Kind::Freeze => {
                self.holds(&["windows", "entityConfigs"])
                    || (self.holds(&["from", "cron"]) && self.holds(&["to", "duration"]))
            }
            Kind::Secret => self.own(&["age"]).iter().any(|age| age.value.starts_with(['|', '>', '-'])),
            Kind::Template => self.has(&["step", "stage", "steps", "stages", "pipeline", "versionLabel"]),
            Kind::InputSet => self.has(&["pipeline", "inputs", "input_sets", "inputSetReferences"]),
            Kind::Trigger => self.holds(&["pipeline", "pipelineIdentifier"]) && self.has(&["on", "source"]),
            Kind::Connector => {
                self.holds_type(connector::is_known_type) && (self.is_named() || self.has(&["url", "context"]))
            }
            Kind::EnvironmentGroup => self.has(&["environments", "envIdentifiers"]),
            Kind::Overrides => {
                self.names_environment() && self.holds(&["variables", "manifests", "config_files", "inputs"])
            }
            Kind::Variable => self.is_named() && self.has(&["value"]),
            Kind::Notification => self.has(&["uses"]) && self.holds(&["with"]),
            Kind::HealthCheck => {
                at_least_two([self.holds(&["group"]), self.holds(&["kind"]), self.holds(&["healthy", "failed"])])
            }
        }
    }

    /// Tells whether any of these is among the entity's own keys.
    fn has(&self, keys: &[&str]) -> bool {
        self.keys().any(|entry| is_any_of(entry, keys))
    }

    /// Tells whether any of these is a key at any depth.
    fn holds(&self, keys: &[&str]) -> bool {
        self.all.iter().any(|entry| is_any_of(entry, keys))
    }

    fn holds_type(&self, is_known: fn(&str) -> bool) -> bool {
        self.anywhere(&["type"]).iter().any(|entry| is_known(&entry.value))
    }

    fn names_environment(&self) -> bool {
        self.holds(&["environment", "environmentRef"])
    }
}

fn at_least_two(signs: [bool; 3]) -> bool {
    signs.into_iter().filter(|is_there| *is_there).count() >= 2
}

/// Tells whether an entry has one of these keys, or a typo for one.
fn is_any_of(entry: &Entry, spellings: &[&str]) -> bool {
    spellings.iter().any(|key| same_key(key, &entry.key) || is_typo_for_key(&entry.key, key))
}

fn is_typo_for_key(written: &str, key: &str) -> bool {
    // A short key has too many neighbours for a typo to be told from another word.
    let is_long = key.len() >= 7;
    let is_plural = written.strip_suffix('s') == Some(key);
    is_long && !is_plural && is_typo_for(written, key)
}
