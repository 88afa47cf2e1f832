//! Divides a sketched document into the parts that each seem to be one entity, and judges how sure that is.

use super::item::same_key;
use super::sketch::Entry;
use super::{Kind, connector, schema};
use crate::base::diagnostic::{is_slip_for, nearest};

/// A root key that names a kind of entity, or nearly does, with the entries that seem to belong to it.
pub(super) struct Section<'a> {
    pub kind: Kind,
    pub root: &'a Entry,
    /// What is directly under the root key.
    pub children: Vec<&'a Entry>,
    /// What stands beside the root key, and may have lost its indent.
    pub strays: Vec<&'a Entry>,
    /// Every entry but the root key, at any depth.
    pub all: Vec<&'a Entry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Likeness {
    /// It is another tool's.
    None,
    /// It could as well be Helm values or an application's settings.
    Possible,
    Plain,
}

pub(super) fn sections(entries: &[Entry]) -> Vec<Section<'_>> {
    let mut sections: Vec<Section> = Vec::new();
    let mut leading = Vec::new();
    let mut root_index = None;
    for (index, entry) in entries.iter().enumerate() {
        let is_root = entry.parent.is_none();
        if is_root && super::recognise::is_extra(&entry.key) {
            continue;
        }
        if let Some(kind) = opened_kind(entries, index, sections.last()) {
            let strays = std::mem::take(&mut leading);
            sections.push(Section { kind, root: entry, children: Vec::new(), strays, all: Vec::new() });
            root_index = Some(index);
            continue;
        }
        let Some(section) = sections.last_mut() else {
            leading.extend(is_root.then_some(entry));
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
    (alone.is_spelt_as_its_kind() && alone.has_telling_keys()).then_some(kind)
}

impl<'a> Section<'a> {
    /// Lists what should be the entity's own keys.
    pub fn keys(&self) -> impl Iterator<Item = &'a Entry> {
        self.children.iter().chain(&self.strays).copied()
    }

    pub fn own(&self, spellings: &[&str]) -> Vec<&'a Entry> {
        self.keys().filter(|entry| is_any_of(entry, spellings)).collect()
    }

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
        // Other tools list things under `variables` or `environments`, and give each a name.
        let is_list = self.children.first().is_some_and(|first| first.is_item);
        let is_plural = !self.is_spelt_as_its_kind() && self.root.key.ends_with(['s', 'S']);
        let is_ours_alone = matches!(self.kind, Kind::Overrides | Kind::Freeze | Kind::Infrastructure)
            // Flux lists `healthChecks` by kind too, but gives them no expressions.
            || self.kind == Kind::HealthCheck && !self.anywhere(&["healthy", "failed"]).is_empty();
        if own == 0 || !is_ours_alone && (is_list || is_plural && !self.is_named()) {
            return Likeness::None;
        }
        if self.has_telling_keys() {
            // One slip puts one key out of place. A file that has lost all its indentation has many.
            return if foreign <= 1 {
                Likeness::Plain
            } else if foreign < own || self.children.is_empty() && foreign_elsewhere == 0 {
                Likeness::Possible
            } else {
                Likeness::None
            };
        }
        let has_layer = !self.own(&["variables", "manifests", "config_files"]).is_empty();
        let is_possible = match self.kind {
            Kind::Service | Kind::Environment | Kind::Infrastructure | Kind::Freeze => self.is_named(),
            Kind::Overrides => has_layer,
            _ => false,
        };
        if is_possible && foreign == 0 && !is_plural && !is_list { Likeness::Possible } else { Likeness::None }
    }

    /// Tells whether it has the keys that make an entity of its kind what it is.
    pub fn has_telling_keys(&self) -> bool {
        let has = |keys: &[&str]| !self.own(keys).is_empty();
        let holds = |keys: &[&str]| !self.anywhere(keys).is_empty();
        let has_type = |is_known: fn(&str) -> bool| self.anywhere(&["type"]).iter().any(|kind| is_known(&kind.value));
        let names_environment = || holds(&["environment", "environmentRef"]);
        if has(&["identifier"]) && has(&["name"]) {
            return true;
        }
        match self.kind {
            Kind::Service => {
                has(&["artifacts", "manifests", "deployment_type", "config_files", "health_sources"])
                    || has(&["serviceDefinition"])
                    || self.is_named() && has(&["variables", "paths"])
            }
            Kind::Environment => {
                has(&["infrastructures", "service_overrides", "approvals", "drift"])
                    || has(&["type"]) && has_type(|kind| kind.to_lowercase().ends_with("production"))
                    || self.is_named() && has(&["overrides", "variables"])
            }
            Kind::Infrastructure => {
                let has_place = has(&["context", "connector", "namespace", "host", "release", "variables", "spec"]);
                [self.is_named(), names_environment(), has_place].into_iter().filter(|has| *has).count() >= 2
            }
            Kind::Pipeline => has(&["stages"]) || has(&["on"]) && holds(&["stages", "jobs", "template"]),
            Kind::Freeze => {
                holds(&["windows", "entityConfigs"]) || holds(&["from", "cron"]) && holds(&["to", "duration"])
            }
            Kind::Secret => self.own(&["age"]).iter().any(|age| age.value.starts_with(['|', '>', '-'])),
            Kind::Template => has(&["step", "stage", "steps", "stages", "pipeline", "versionLabel"]),
            Kind::InputSet => has(&["pipeline", "inputs", "input_sets", "inputSetReferences"]),
            Kind::Trigger => holds(&["pipeline", "pipelineIdentifier"]) && has(&["on", "source"]),
            Kind::Connector => has_type(connector::is_known_type) && (self.is_named() || has(&["url", "context"])),
            Kind::EnvironmentGroup => has(&["environments", "envIdentifiers"]),
            Kind::Overrides => names_environment() && holds(&["variables", "manifests", "config_files", "inputs"]),
            Kind::Variable => self.is_named() && has(&["value"]),
            Kind::Notification => has(&["uses"]) && holds(&["with"]),
            Kind::HealthCheck => {
                let parts = [holds(&["group"]), holds(&["kind"]), holds(&["healthy", "failed"])];
                parts.into_iter().filter(|has| *has).count() >= 2
            }
        }
    }
}

/// A short key has too many neighbours for a typing error to be told from another word.
fn is_any_of(entry: &Entry, spellings: &[&str]) -> bool {
    spellings.iter().any(|key| {
        let is_plural = entry.key.strip_suffix('s') == Some(key);
        same_key(key, &entry.key) || key.len() >= 7 && !is_plural && is_slip_for(&entry.key, key)
    })
}
