//! The entities of one snapshot, by kind and id.
//!
//! A broken entity keeps its place, so what depends on it stops and nothing else does, and so it
//! is never mistaken for one that was removed.

mod broken;
mod connectors;
mod edit;
mod health_checks;
mod linking;
mod load;
mod lookup;
mod loose;
mod misspelt;
mod content_cache;
mod settings;
mod sources;
mod target;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

pub use broken::Broken;
pub use connectors::Repository;
pub use edit::Edit;
pub use lookup::{DEFAULT, Found, is_called};
pub use sources::Sources;
pub use target::{TargetFilter, TargetId};

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::snapshot::{Entry, File, Files, ObjectId, Objects, Tree, path_text};
use crate::base::sync::lock;
use crate::model::entities::{Clues, Entity, Kind, ParsedFile, Tags};
use crate::model::manifest::Notes;

/// The first error that keeps something from being used.
pub type Problem = Arc<Diagnostic>;

#[derive(Debug)]
pub struct Catalog {
    pub tree: Arc<Tree>,
    pub diagnostics: Vec<Diagnostic>,
    /// What is wrong with how pipelines use other entities, which no file shows by itself.
    pub link_diagnostics: Vec<Diagnostic>,
    /// A problem that everything depends on.
    pub blocker: Option<Problem>,
    pub remembered: Remembered,
    /// Files that are no entity, that no entity names, and that are not Markdown.
    pub loose: Files,
    /// Their hash, once something has needed it.
    pub loose_digest: std::sync::OnceLock<ObjectId>,
    /// The submodules that could not be read, but for those that `belay.yaml` excludes.
    pub missing_submodules: Vec<PathBuf>,
    /// How it differs from the catalog that it was loaded after, if in so little.
    pub edit: Option<Edit>,
    /// The paths that each entity names.
    claims: Vec<Vec<String>>,
    slots: BTreeMap<Key, Slot>,
    broken: Vec<Broken>,
    /// The id behind each name that differs from its entity's id.
    ids_by_name: BTreeMap<(Kind, String), String>,
    entity_files: BTreeSet<PathBuf>,
    /// Every YAML file, kept so that the next snapshot parses only what changed.
    parsed: BTreeMap<PathBuf, (ObjectId, Arc<ParsedFile>)>,
    /// Likewise for manifests: those that have been asked about, and those that the last snapshot was.
    notes: Mutex<NotesByPath>,
    earlier_notes: NotesByPath,
    placeholders: content_cache::Placeholders,
}

type NotesByPath = HashMap<PathBuf, (ObjectId, Arc<Notes>)>;

/// What belongs to an environment or a pipeline needs to be unique only there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub kind: Kind,
    pub within: Option<String>,
    pub id: String,
}

#[derive(Debug)]
pub struct Slot {
    pub at: Location,
    pub tags: Tags,
    pub entity: Result<Entity, Problem>,
}

/// What the files that are broken now held when they were last whole, by path.
pub type Remembered = BTreeMap<String, Vec<Outline>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    key: Key,
    tags: Tags,
    paths: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    clues: Option<Clues>,
}

impl Catalog {
    pub fn notes(&self, path: &Path, file: File, objects: &dyn Objects) -> Arc<Notes> {
        let mut known = lock(&self.notes);
        let read = || (file.id, Notes::read(path, &objects.read(file.id).unwrap_or_default()).into());
        let earlier = || self.earlier_notes.get(path).filter(|(id, _)| *id == file.id).cloned();
        known.entry(path.into()).or_insert_with(|| earlier().unwrap_or_else(read)).1.clone()
    }

    pub fn slots(&self) -> &BTreeMap<Key, Slot> {
        &self.slots
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Slot)> {
        let first = Key { kind, within: None, id: String::new() };
        self.slots.range(first..).take_while(move |(key, _)| key.kind == kind)
    }

    /// Says why a file that someone asked about holds no entity. Nothing if it holds one, or is a folder.
    pub fn why_ignored(&self, path: &Path, objects: &dyn Objects) -> Vec<Diagnostic> {
        if self.is_entity_file(path) || !matches!(self.tree.get(path), Some(Entry::File(_))) {
            return Vec::new();
        }
        let hint = match self.parsed.get(path) {
            Some((_, file)) if !file.unreadable.is_empty() => {
                let mut sources = Sources::new(&self.tree, objects);
                return file.unreadable.iter().map(|problem| sources.attach(problem.clone())).collect();
            }
            Some(_) => "an entity is a document whose one root key names one, such as service or pipeline",
            None => "belay reads .yaml and .yml files that belay.yaml does not exclude",
        };
        vec![
            Diagnostic::warning(Code::NotAnEntity, &Location::start_of(&path_text(path)), "this file holds no entity")
                .hint(hint),
        ]
    }

    /// Returns as much as could be read of a broken entity.
    pub fn partial(&self, kind: Kind, id: &str) -> Option<&Entity> {
        let mut documents = self.parsed.values().flat_map(|(_, file)| &file.documents);
        documents.find(|document| document.kind == kind && document.id == id)?.entity.as_ref()
    }

    /// Lists the path and text of each policy.
    pub fn policy_files(&self) -> Vec<(String, &str)> {
        self.parsed
            .iter()
            .filter_map(|(path, (_, file))| file.policy.as_deref().map(|text| (path_text(path), text)))
            .collect()
    }

    pub fn is_entity_file(&self, path: &Path) -> bool {
        self.entity_files.contains(path)
    }
}
