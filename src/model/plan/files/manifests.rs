//! Finds the files that a deployment's manifests are made from.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::base::diagnostic::Diagnostic;
use crate::base::expr::{Scope, Template};
use crate::base::snapshot::{File, Files, Objects, Pattern, Placeholder, Tree, path_text};
use crate::model::catalog::{Catalog, Problem};
use crate::model::entities::{GitStore, ManifestKind, unscoped};
use crate::model::manifest::{Form, Notes, is_manifest_file};
use crate::model::plan::files::job_files::{bad_path, fixed_text};
use crate::model::plan::{DeploymentSpec, Outputs, Trust};

/// What one path under `manifests` names.
pub struct Payload {
    pub form: Form,
    /// For a chart or a kustomization, with the files elsewhere that it refers to.
    pub files: Files,
    /// Whether the path is a file's own, rather than a folder's or a glob.
    pub is_one_file: bool,
}

pub type ReadNotes<'a> = &'a dyn Fn(&Path, File) -> Arc<Notes>;

impl Payload {
    pub fn find(
        path: &Template,
        kind: ManifestKind,
        scope: &Scope,
        tree: &Tree,
        notes: ReadNotes,
    ) -> Result<Self, Problem> {
        let pattern = Pattern::new(&fixed_text(scope, path)?).map_err(|error| bad_path(path, &error))?;
        let mut files = tree.select(&pattern).map_err(|error| bad_path(path, &error))?;
        let (form, is_one_file) = (Form::of(kind, pattern.base(), &files), files.contains_key(pattern.base()));
        let mut folders = match &form {
            Form::Chart(folder) | Form::Kustomization(folder) => vec![folder.clone()],
            Form::Files => Vec::new(),
        };
        let mut seen = std::collections::BTreeSet::new();
        while let Some(folder) = folders.pop() {
            let name = path_text(&folder);
            let pattern = Pattern::new(&name).ok().filter(|_| !name.contains(['*', '?', '[', '{', '\n']));
            let Some(pattern) = pattern.filter(|_| seen.insert(folder)) else { continue };
            for (path, file) in tree.select(&pattern).map_err(|error| bad_path(path, &error))? {
                if Notes::may_link(&path) {
                    folders.extend(notes(&path, file).links.clone());
                }
                files.insert(path, file);
            }
        }
        Ok(Self { form, files, is_one_file })
    }

    /// Refuses a Git LFS pointer, or SOPS ciphertext, that would be deployed in place of a file's content.
    /// Where belay does not render the files, a script may decrypt them.
    fn refuse_placeholders(&self, is_rendered: bool, catalog: &Catalog, objects: &dyn Objects) -> Result<(), Problem> {
        for (path, file) in &self.files {
            let Some(placeholder) = catalog.placeholder(*file, objects) else { continue };
            let is_pointer = placeholder == Placeholder::LfsPointer;
            let is_deployed = match &self.form {
                _ if !is_rendered => is_pointer,
                Form::Files => self.is_one_file || is_manifest_file(path),
                // A chart often has an encrypted file for each environment beside it, which Helm does not read.
                Form::Chart(_) => {
                    let is_read = |inside: &Path| {
                        inside == "values.yaml" || inside.starts_with("templates") || inside.starts_with("crds")
                    };
                    let mut charts =
                        path.ancestors().filter(|folder| self.files.contains_key(&folder.join("Chart.yaml")));
                    is_pointer || charts.any(|chart| path.strip_prefix(chart).is_ok_and(is_read))
                }
                Form::Kustomization(_) => {
                    let mut kustomizations = self.files.iter().filter(|(other, _)| Notes::may_link(other));
                    Notes::may_link(path)
                        || kustomizations.any(|(other, file)| catalog.notes(other, *file, objects).links.contains(path))
                }
            };
            if is_deployed {
                return Err(placeholder.error(&path_text(path)).into());
            }
        }
        Ok(())
    }
}

impl DeploymentSpec {
    /// Lists the paths of manifests and values, the service's and then its steps'. Each comes with whether its
    /// files may hold expressions.
    fn payload_paths(&self) -> Vec<(&Template, ManifestKind, bool)> {
        let mut paths = Vec::new();
        for manifest in &self.layer.manifests {
            paths.extend(manifest.paths.iter().map(|path| (path, manifest.kind, !manifest.is_literal)));
            paths.extend(manifest.values.iter().map(|path| (path, ManifestKind::Values, !manifest.is_literal)));
        }
        let of_steps = self.steps().flat_map(|(_, step)| step.files());
        paths.extend(of_steps.map(|path| (path, ManifestKind::K8s, true)));
        paths
    }
}

/// Returns the files, and gives the spec the expressions that belay will evaluate in them.
pub fn survey(
    spec: &mut DeploymentSpec,
    catalog: &Catalog,
    objects: &dyn Objects,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Files, Problem> {
    crate::model::plan::build::step_kinds::check(spec)?;
    let scope = std::cell::LazyCell::new(|| spec.scope(&spec.stages[0], None, &Outputs::new()));
    let notes = |path: &Path, file| catalog.notes(path, file, objects);
    let (mut all, mut expressions) = (Files::new(), Vec::new());
    let is_rendered = spec.declarative_steps().next().is_some();
    for (path, kind, has_expressions) in spec.payload_paths() {
        let payload = Payload::find(path, kind, &scope, &catalog.tree, &notes)?;
        diagnostics.extend(
            payload
                .files
                .is_empty()
                .then(|| crate::model::plan::files::job_files::missing(path, path.source()).into_warning()),
        );
        payload.refuse_placeholders(is_rendered, catalog, objects)?;
        for (path, file) in payload.files.iter().filter(|_| is_rendered && has_expressions) {
            let is_read = match payload.form {
                Form::Files => payload.is_one_file || is_manifest_file(path),
                Form::Kustomization(_) => true,
                Form::Chart(_) => false,
            };
            if is_read {
                expressions.extend(notes(path, *file).expressions.clone());
            }
        }
        all.extend(payload.files);
    }
    drop(scope);
    spec.file_expressions = expressions;
    if is_rendered {
        spec.repositories = other_repositories(&all, catalog);
    }
    Ok(all)
}

/// Says how far each of the other repositories that these files are in is trusted.
fn other_repositories(files: &Files, catalog: &Catalog) -> BTreeMap<String, Trust> {
    let mut found = BTreeMap::new();
    let grafted = Vec::from_iter(files.keys().filter(|path| path.starts_with(GitStore::PARENT)));
    if grafted.is_empty() {
        return found;
    }
    for (folder, repository) in catalog.repositories() {
        if grafted.iter().any(|path| path.starts_with(Path::new(&folder))) {
            let connector = &repository.connector;
            let secrets = connector.secrets.iter().map(|id| unscoped(id).to_owned()).collect();
            found.insert(
                folder,
                Trust { connector: connector.identity.id.clone(), secrets, trusted: connector.trusted },
            );
        }
    }
    found
}
