//! Decides whether a document that looks like an entity is belay's or another tool's.
//!
//! For example, Helm values often have a root key `service`, and they must not define a service.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::parsed_files::ParsedFiles;
use crate::base::snapshot::{Filter, Tree};
use crate::model::entities::{Document, Entity, Kind, ParsedFile};

pub(super) struct Ownership<'a> {
    tree: &'a Tree,
    /// The files that entities name as manifests, values or config files.
    payload: BTreeSet<PathBuf>,
}

impl<'a> Ownership<'a> {
    pub fn new(tree: &'a Tree, files: &ParsedFiles) -> Self {
        let mut payload = BTreeSet::new();
        // Resolving every path takes time, and only a doubtful file needs the answer.
        if files.iter().any(|(_, file)| is_doubtful(file)) {
            for path in files.entities().flat_map(Entity::payload_paths) {
                let real_paths = Filter::new([path]).and_then(|filter| tree.real_paths(&filter));
                payload.extend(real_paths.unwrap_or_default());
            }
        }
        Self { tree, payload }
    }

    /// Tells whether a document in the file at `path` is meant as an entity.
    pub fn is_entity(&self, path: &Path, document: &Document) -> bool {
        // Resemblance alone counts for nothing in a file that is known to be for something else.
        if document.is_guessed && self.is_payload_or_in_chart(path) {
            return false;
        }
        if document.certain && (document.entity.is_some() || !self.is_in_chart(path)) {
            return true;
        }
        let may_be_other_inputs = document.kind == Kind::InputSet && document.is_broken();
        if !self.is_foreign(path) && !may_be_other_inputs {
            return true;
        }
        // A file that is merely named like Helm values is an entity after all, if it names files as entities do.
        names_files(document) && !self.is_payload_or_in_chart(path)
    }

    /// Tells whether a file seems to be for another tool.
    pub fn is_foreign(&self, path: &Path) -> bool {
        self.payload.contains(path) || is_named_like_values(path) || self.is_in_chart(path)
    }

    fn is_payload_or_in_chart(&self, path: &Path) -> bool {
        self.payload.contains(path) || self.is_in_chart(path)
    }

    fn is_in_chart(&self, path: &Path) -> bool {
        for folder in path.ancestors().skip(1) {
            // A chart at the root says nothing about the folders beside it, apart from its templates.
            if folder.as_os_str().is_empty() && !path.starts_with("templates") {
                continue;
            }
            if self.tree.get(&folder.join("Chart.yaml")).is_some() {
                return true;
            }
        }
        false
    }
}

fn is_doubtful(file: &ParsedFile) -> bool {
    !file.diagnostics.is_empty() || file.documents.iter().any(|document| !document.certain || document.is_guessed)
}

/// Tells whether a path has the word `values` in it, as `values-prod.yaml` and `values/api.yaml` do.
fn is_named_like_values(path: &Path) -> bool {
    path.iter().any(|part| part.to_string_lossy().split(['.', '-', '_']).any(|word| word == "values"))
}

fn names_files(document: &Document) -> bool {
    document.entity.as_ref().is_some_and(|entity| !entity.named_paths().is_empty())
}
