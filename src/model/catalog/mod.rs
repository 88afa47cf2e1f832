//! The entities of one snapshot, by kind and id.
//!
//! A broken entity keeps its place in the catalog. What depends on it stops, nothing else does, and it is never
//! mistaken for an entity that was removed.

mod broken;
mod connectors;
mod content_cache;
mod diff;
mod health_checks;
mod index;
mod linking;
mod load;
mod lookup;
mod loose;
mod misspelt;
mod outline;
#[cfg(test)]
pub mod overlooked;
mod ownership;
mod parsed_files;
mod path_set;
mod reader;
mod references;
mod settings;
mod sources;
mod target;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use broken::Broken;
pub use connectors::Repository;
pub use diff::CatalogDiff;
pub use health_checks::BrokenCheck;
pub use index::{Key, Slot};
pub use lookup::{DEFAULT, Found, is_called};
pub use outline::{Outline, Remembered};
pub use reader::{CatalogReader, Reads};
pub use sources::Sources;
pub use target::{TargetFilter, TargetId};

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Value;
use crate::base::snapshot::{Entry, File, Files, ObjectId, Objects, Placeholder, Tree, path_text};
use crate::model::entities::{Description, Entity, EntitySource, Identity, Kind, Pipeline};
use crate::model::manifest::FileReferences;
use crate::model::manifest::health::HealthChecks;
use broken::BrokenEntities;
use content_cache::ContentCache;
use index::Index;
use parsed_files::ParsedFiles;
use path_set::PathSet;

/// The first error that keeps something from being used.
pub type Problem = Arc<Diagnostic>;

/// Everything that one snapshot defines, with what is wrong with it.
#[derive(Debug)]
pub struct Catalog {
    pub tree: Arc<Tree>,
    /// What is wrong with single files.
    pub diagnostics: Vec<Diagnostic>,
    /// What is wrong with how pipelines use other entities, which no file shows by itself.
    pub link_diagnostics: Vec<Diagnostic>,
    /// A problem that stops every pipeline, such as an invalid `belay.yaml`.
    pub blocker: Option<Problem>,
    pub remembered: Remembered,
    /// Files that are no entity, that no entity names, and that are not Markdown. They keep their address from one
    /// catalog to the next for as long as they are the same.
    pub loose: Arc<Files>,
    /// The hash of the loose files, computed on first use.
    loose_digest: OnceLock<ObjectId>,
    /// The submodules that could not be read, except those that `belay.yaml` excludes.
    pub missing_submodules: Vec<PathBuf>,
    index: Index,
    broken: BrokenEntities,
    files: ParsedFiles,
    entity_files: PathSet,
    /// For each entity, the paths and globs that it names.
    named_paths: Vec<Vec<String>>,
    content: ContentCache,
}

impl Catalog {
    /// Reads the entities of `tree`. Only reading `objects` can fail; bad files give diagnostics.
    ///
    /// `previous` saves parsing unchanged files, and says what files that have just broken used to hold.
    /// `remembered` says the same of files that broke earlier.
    pub fn load(
        tree: Arc<Tree>,
        objects: &dyn Objects,
        previous: Option<&Self>,
        remembered: &Remembered,
    ) -> io::Result<Self> {
        load::load(&tree, objects, previous, load::History { previous, remembered })
    }

    /// Reads the entities of `tree` as if no commit came before it. `similar` only saves work.
    pub fn load_like(tree: Arc<Tree>, objects: &dyn Objects, similar: &Self) -> io::Result<Self> {
        load::load(&tree, objects, Some(similar), load::History { previous: None, remembered: &Remembered::new() })
    }

    /// Finds an entity by id, else by name. A scope such as `account.` means this repository.
    pub fn find(&self, kind: Kind, text: &str) -> Option<(&Key, &Slot)> {
        self.index.find(kind, text)
    }

    pub fn slots(&self) -> &BTreeMap<Key, Slot> {
        self.index.slots()
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Slot)> {
        self.index.of_kind(kind)
    }

    /// Describes the repository's own templates.
    pub fn templates(&self) -> Vec<Description> {
        let mut descriptions = Vec::new();
        for (_, slot) in self.of_kind(Kind::Template) {
            if let Ok(Entity::Template(template)) = &slot.entity {
                descriptions.push(template.describe(&slot.at.file));
            }
        }
        descriptions
    }

    pub fn health_checks(&self) -> HealthChecks {
        health_checks::rules(&self.index, &self.broken)
    }

    /// Reads a pipeline again, with these values for the inputs that shape it.
    pub fn shape(
        &self,
        pipeline: &Pipeline,
        given: &BTreeMap<String, Value>,
    ) -> (Result<Arc<Pipeline>, Problem>, Vec<Diagnostic>) {
        let linked = linking::link(&self.index, pipeline, given);
        (linked.pipeline, linked.diagnostics)
    }

    /// Lists the broken entities of a kind, including those that share their id with a valid one.
    pub fn broken(&self, kind: Kind) -> impl Iterator<Item = &Broken> {
        self.broken.of_kind(kind)
    }

    /// Returns the problem of any broken overrides that might have been meant for this target.
    pub fn broken_overrides(
        &self,
        environment: &Identity,
        service: Option<&Identity>,
        infrastructure: Option<&Identity>,
    ) -> Option<&Problem> {
        self.broken.overrides_for(environment, service, infrastructure)
    }

    pub fn broken_health_checks(&self) -> Vec<BrokenCheck<'_>> {
        health_checks::unusable(&self.index, &self.broken)
    }

    /// Returns as much as could be read of a broken entity.
    pub fn partial(&self, kind: Kind, id: &str) -> Option<&Entity> {
        let document = self.files.documents().find(|document| document.kind == kind && document.id == id)?;
        document.entity.as_ref()
    }

    /// Checks the references that entities other than pipelines make.
    pub fn check_references(&self, is_inline_service: impl Fn(&str) -> bool) -> Vec<Diagnostic> {
        references::check(self, &is_inline_service)
    }

    /// Lists the uses of templates that are neither in these files nor built in, except those already `reported`.
    /// A check of single files assumes that such templates are defined elsewhere.
    pub fn assumptions(&self, objects: &dyn Objects, reported: &[Diagnostic]) -> Vec<Diagnostic> {
        let mut sources = Sources::new(&self.tree, objects);
        let mut diagnostics = Vec::new();
        for pipeline in self.files.pipelines() {
            for (template, diagnostic) in &pipeline.written.assumed {
                let is_missing = self.index.find_template(template).is_none();
                if is_missing && reported.iter().all(|other| other.at != diagnostic.at) {
                    diagnostics.push(sources.attach(diagnostic.clone()));
                }
            }
        }
        diagnostics
    }

    pub fn is_entity_file(&self, path: &Path) -> bool {
        self.entity_files.contains(path)
    }

    /// Explains why a file holds no entity. Returns nothing for an entity's file or a folder.
    pub fn why_ignored(&self, path: &Path, objects: &dyn Objects) -> Vec<Diagnostic> {
        if self.is_entity_file(path) || !matches!(self.tree.get(path), Some(Entry::File(_))) {
            return Vec::new();
        }
        let hint = match self.files.get(path) {
            Some(file) if !file.unreadable.is_empty() => {
                let mut sources = Sources::new(&self.tree, objects);
                return file.unreadable.iter().map(|problem| sources.attach(problem.clone())).collect();
            }
            Some(_) => "an entity is a document whose one root key names one, such as service or pipeline",
            None => "belay reads .yaml and .yml files that belay.yaml does not exclude",
        };
        let at = Location::start_of(&path_text(path));
        vec![Diagnostic::warning(Code::NotAnEntity, &at, "this file holds no entity").hint(hint)]
    }

    /// Lists the path and text of each policy.
    pub fn policy_files(&self) -> Vec<(String, &str)> {
        let mut policies = Vec::new();
        for (path, file) in self.files.iter() {
            if let Some(text) = &file.policy {
                policies.push((path_text(path), text.as_ref()));
            }
        }
        policies
    }

    /// Returns what belay needs to know about a manifest, reading the file at most once.
    pub fn file_references(&self, path: &Path, file: File, objects: &dyn Objects) -> Arc<FileReferences> {
        self.content.file_references(path, file, objects)
    }

    /// Tells whether a file only stands in for its content, as a Git LFS pointer does.
    pub fn placeholder(&self, file: File, objects: &dyn Objects) -> Option<Placeholder> {
        self.content.placeholder(file, objects)
    }

    /// Tells whether any `.gitattributes` sends files through Git LFS. If none does, whole folders need not be read.
    pub fn uses_lfs(&self, objects: &dyn Objects) -> bool {
        self.content.uses_lfs(&self.tree, objects)
    }
}

impl EntitySource for Catalog {
    fn find(&self, kind: Kind, within: Option<&str>, name: &str) -> Option<Result<Entity, Problem>> {
        EntitySource::find(&self.index, kind, within, name)
    }

    fn ids(&self, kind: Kind) -> Vec<&str> {
        self.index.ids(kind)
    }
}
