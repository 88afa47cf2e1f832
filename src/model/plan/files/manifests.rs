//! Finds the files that a deployment's manifests are made from.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::paths::{bad_path, no_such_file, render_path};
use crate::base::diagnostic::Diagnostic;
use crate::base::expr::{Scope, Template};
use crate::base::snapshot::{File, Files, Objects, Pattern, Placeholder, SelectFiles, path_text};
use crate::model::catalog::{CatalogReader, Problem};
use crate::model::entities::{GitStore, ManifestKind, unscoped};
use crate::model::manifest::{FileReferences, ManifestSource, is_manifest_file};
use crate::model::plan::scope::stage::target_scope;
use crate::model::plan::{DeploymentSpec, Trust};

/// What one path under `manifests` names.
pub struct ManifestFiles {
    pub form: ManifestSource,
    /// For a chart or a kustomization, with the files elsewhere that it refers to.
    pub files: Files,
    /// Whether the path is a file's own, rather than a folder's or a glob.
    pub is_one_file: bool,
}

/// Returns the links and expressions in a file.
pub type ReadReferences<'a> = &'a dyn Fn(&Path, File) -> Arc<FileReferences>;

impl ManifestFiles {
    /// Selects the files at `path`, and follows the links of a chart or a kustomization.
    pub fn find(
        path: &Template,
        kind: ManifestKind,
        scope: &Scope,
        tree: &impl SelectFiles,
        references: ReadReferences,
    ) -> Result<Self, Problem> {
        let pattern = Pattern::new(&render_path(scope, path)?).map_err(|error| bad_path(path, &error))?;
        let mut files = tree.select(&pattern).map_err(|error| bad_path(path, &error))?;
        let form = ManifestSource::of(kind, pattern.base(), &files);
        let is_one_file = files.contains_key(pattern.base());

        let mut pending = match &form {
            ManifestSource::Chart(folder) | ManifestSource::Kustomization(folder) => vec![folder.clone()],
            ManifestSource::Files => Vec::new(),
        };
        let mut seen = BTreeSet::new();
        while let Some(link) = pending.pop() {
            let Some(pattern) = literal_pattern(&link) else { continue };
            if !seen.insert(link) {
                continue;
            }
            for (linked, file) in tree.select(&pattern).map_err(|error| bad_path(path, &error))? {
                if FileReferences::may_link(&linked) {
                    pending.extend(references(&linked, file).links.clone());
                }
                files.insert(linked, file);
            }
        }
        Ok(Self { form, files, is_one_file })
    }

    /// Tells whether belay evaluates the expressions in one of the files. A chart's templates are Helm's.
    fn evaluates(&self, path: &Path) -> bool {
        match self.form {
            ManifestSource::Files => self.is_one_file || is_manifest_file(path),
            ManifestSource::Kustomization(_) => true,
            ManifestSource::Chart(_) => false,
        }
    }

    /// Refuses a Git LFS pointer, or SOPS ciphertext, that would be deployed in place of a file's content.
    fn refuse_placeholders(
        &self,
        renderer: Renderer,
        catalog: &CatalogReader,
        objects: &dyn Objects,
    ) -> Result<(), Problem> {
        for (path, file) in &self.files {
            let Some(placeholder) = catalog.placeholder(*file, objects) else { continue };
            let is_pointer = placeholder == Placeholder::LfsPointer;
            let is_deployed = match (renderer, &self.form) {
                // A script may decrypt the files.
                (Renderer::Scripts, _) => is_pointer,
                (Renderer::Belay, ManifestSource::Files) => self.is_one_file || is_manifest_file(path),
                (Renderer::Belay, ManifestSource::Chart(_)) => is_pointer || self.is_read_by_helm(path),
                (Renderer::Belay, ManifestSource::Kustomization(_)) => {
                    self.is_read_by_kustomize(path, catalog, objects)
                }
            };
            if is_deployed {
                return Err(placeholder.error(&path_text(path)).into());
            }
        }
        Ok(())
    }

    /// A chart often has an encrypted file for each environment beside it, which Helm does not read.
    fn is_read_by_helm(&self, path: &Path) -> bool {
        let is_read =
            |inside: &Path| inside == "values.yaml" || inside.starts_with("templates") || inside.starts_with("crds");
        let mut charts = path.ancestors().filter(|folder| self.files.contains_key(&folder.join("Chart.yaml")));
        charts.any(|chart| path.strip_prefix(chart).is_ok_and(is_read))
    }

    fn is_read_by_kustomize(&self, path: &Path, catalog: &CatalogReader, objects: &dyn Objects) -> bool {
        if FileReferences::may_link(path) {
            return true;
        }
        let mut kustomizations = self.files.iter().filter(|(other, _)| FileReferences::may_link(other));
        kustomizations
            .any(|(other, file)| catalog.file_references(other, *file, objects).links.iter().any(|link| link == path))
    }
}

/// Returns `None` for a link that would be read as a glob.
fn literal_pattern(link: &Path) -> Option<Pattern> {
    let text = path_text(link);
    if text.contains(['*', '?', '[', '{', '\n']) {
        return None;
    }
    Pattern::new(&text).ok()
}

/// Who turns a job's manifests into objects.
#[derive(Clone, Copy, PartialEq)]
enum Renderer {
    Belay,
    Scripts,
}

struct ManifestPath<'a> {
    path: &'a Template,
    kind: ManifestKind,
    may_have_expressions: bool,
}

/// Lists the paths of manifests and values: the service's, and then its steps'.
fn manifest_paths(spec: &DeploymentSpec) -> Vec<ManifestPath<'_>> {
    let mut paths = Vec::new();
    for manifest in &spec.layer.manifests {
        let may_have_expressions = !manifest.is_literal;
        for path in &manifest.paths {
            paths.push(ManifestPath { path, kind: manifest.kind, may_have_expressions });
        }
        for path in &manifest.values {
            paths.push(ManifestPath { path, kind: ManifestKind::Values, may_have_expressions });
        }
    }
    for path in spec.steps().flat_map(|(_, step)| step.files()) {
        paths.push(ManifestPath { path, kind: ManifestKind::K8s, may_have_expressions: true });
    }
    paths
}

/// Returns the files of a job's manifests, and gives its spec the expressions that belay will evaluate in them.
pub fn find(
    spec: &mut DeploymentSpec,
    catalog: &CatalogReader,
    objects: &dyn Objects,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Files, Problem> {
    let scope = LazyCell::new(|| target_scope(spec));
    let references = |path: &Path, file| catalog.file_references(path, file, objects);
    let renderer = if spec.declarative_steps().next().is_some() { Renderer::Belay } else { Renderer::Scripts };
    let mut all = Files::new();
    let mut expressions = Vec::new();
    for ManifestPath { path, kind, may_have_expressions } in manifest_paths(spec) {
        let payload = ManifestFiles::find(path, kind, &scope, catalog, &references)?;
        if payload.files.is_empty() {
            diagnostics.push(no_such_file(path, path.source()).into_warning());
        }
        payload.refuse_placeholders(renderer, catalog, objects)?;
        if renderer == Renderer::Belay && may_have_expressions {
            for (path, file) in &payload.files {
                if payload.evaluates(path) {
                    expressions.extend(references(path, *file).expressions.clone());
                }
            }
        }
        all.extend(payload.files);
    }
    drop(scope);
    spec.file_expressions = expressions;
    if renderer == Renderer::Belay {
        spec.repositories = other_repositories(&all, catalog);
    }
    Ok(all)
}

/// Says how far each of the other repositories that these files are in is trusted.
fn other_repositories(files: &Files, catalog: &CatalogReader) -> BTreeMap<String, Trust> {
    let mut trust_by_folder = BTreeMap::new();
    let from_elsewhere: Vec<_> = files.keys().filter(|path| path.starts_with(GitStore::PARENT)).collect();
    if from_elsewhere.is_empty() {
        return trust_by_folder;
    }
    for (folder, repository) in catalog.repositories() {
        if from_elsewhere.iter().any(|path| path.starts_with(Path::new(&folder))) {
            let connector = &repository.connector;
            let secrets = connector.secrets.iter().map(|id| unscoped(id).to_owned()).collect();
            let trust = Trust { connector: connector.identity.id.clone(), secrets, trusted: connector.trusted };
            trust_by_folder.insert(folder, trust);
        }
    }
    trust_by_folder
}
