//! Renders plain manifests and Go templates.

use std::path::Path;

use serde_json::{Value, json};

use super::evaluator::Evaluator;
use super::placement::Placement;
use super::repository::Repository;
use super::sources::Source;
use super::values;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Embedded, Spelling};
use crate::base::snapshot::{File, path_text};
use crate::base::yaml;
use crate::model::entities;
use crate::model::manifest::{self, GoTemplates, Object, Reader, YamlOrigin};
use crate::system::progress::Fallible;

/// A file with this in a comment on its first line is rendered only for a step that asks for it.
const SKIP_MARK: &str = "harness.io/skip-file-for-deploy";

/// Renders the sources that are neither charts nor kustomizations. Values files make their files Go templates.
pub(super) struct PlainFiles<'a> {
    pub repository: Repository<'a>,
    pub evaluator: &'a Evaluator<'a>,
    pub placement: Placement<'a>,
}

struct ManifestFile {
    name: String,
    content: Embedded,
}

impl PlainFiles<'_> {
    pub fn render(&self, source: &Source, reader: &Reader) -> Fallible<Vec<Object>> {
        match values::read(source, self.repository, self.evaluator, reader)? {
            Some(values) => self.render_templates(source, values, reader),
            None => self.render_manifests(source, reader),
        }
    }

    fn render_manifests(&self, source: &Source, reader: &Reader) -> Fallible<Vec<Object>> {
        let mut manifests = Vec::new();
        for (path, file) in &source.payload.files {
            if is_manifest(source, path)
                && let Some(loaded) = self.load(source, path, *file)?
                && !is_skipped(source, &loaded)
            {
                manifests.push(loaded);
            }
        }
        let mut objects = Vec::new();
        for ManifestFile { name, content } in manifests {
            let read = || match reader.objects(&content, &name, YamlOrigin::Written) {
                Ok(objects) => Ok(objects),
                Err(problem) if problem.code == Code::Syntax && content.text.contains("{{") => {
                    Err(problem.hint("if this is a Go template, give the service a values file").into())
                }
                Err(problem) => Err(problem.into()),
            };
            objects.extend(self.evaluator.confined(&source.confinement, &content, read)?);
        }
        Ok(objects)
    }

    fn render_templates(&self, source: &Source, values: Value, reader: &Reader) -> Fallible<Vec<Object>> {
        let other_helpers = source.helpers.iter().filter(|(path, _)| !source.payload.files.contains_key(*path));
        let mut templates = GoTemplates(Vec::new());
        let mut manifests = Vec::new();
        for (path, file) in source.payload.files.iter().chain(other_helpers) {
            let is_helper = source.helpers.contains_key(path);
            if !is_helper && !is_manifest(source, path) {
                continue;
            }
            let Some(loaded) = self.load(source, path, *file)? else { continue };
            refuse_expression_in_action(&loaded.content)?;
            // Any file may hold definitions, even a file that is not rendered itself.
            templates.0.push((loaded.name.clone(), loaded.content.text.clone()));
            if !is_helper && !is_skipped(source, &loaded) {
                manifests.push(loaded);
            }
        }

        let release = json!({"Name": self.placement.release()?, "Namespace": self.placement.namespace()?});
        let data = json!({"Values": values, "Release": release});
        let mut objects = Vec::new();
        for ManifestFile { name, mut content } in manifests {
            let mut dialect = YamlOrigin::Written;
            if content.text.contains("{{") {
                content.text = templates.render(&name, &content.text, &data)?;
                dialect = YamlOrigin::Generated;
            }
            let read = || Ok(reader.objects(&content, &name, dialect)?);
            objects.extend(self.evaluator.confined(&source.confinement, &content, read)?);
        }
        Ok(objects)
    }

    /// Returns `None` for a values file, and for a file of belay's own entities. Both often lie among the manifests.
    fn load(&self, source: &Source, path: &Path, file: File) -> Fallible<Option<ManifestFile>> {
        if source.ignored.contains(path) {
            return Ok(None);
        }
        if !source.payload.is_one_file && holds_only_entities(path, &self.repository.text(file)?) {
            return Ok(None);
        }
        let spelling = if source.is_literal { Spelling::None } else { Spelling::Cel };
        let content = self.repository.embedded(path, file, spelling)?;
        Ok(Some(ManifestFile { name: path_text(path), content }))
    }
}

/// A file that is named by its own path is a manifest, whatever its extension.
fn is_manifest(source: &Source, path: &Path) -> bool {
    source.payload.is_one_file || manifest::is_manifest_file(path)
}

fn is_skipped(source: &Source, file: &ManifestFile) -> bool {
    let first_line = file.content.text.trim_start().lines().next().unwrap_or_default();
    first_line.starts_with('#') && first_line.contains(SKIP_MARK) && !source.is_explicit
}

fn holds_only_entities(path: &Path, text: &str) -> bool {
    // This spares nearly every manifest a second parse.
    if text.lines().any(|line| line.starts_with("apiVersion")) {
        return false;
    }
    let entity_count = entities::read_file(&path_text(path), text.as_bytes()).documents.len();
    let documents = yaml::parse(&path_text(path).into(), text);
    let roots = documents.iter().filter_map(|document| document.root.as_ref());
    let map_count = roots.filter(|root| !root.pairs().is_empty()).count();
    entity_count > 0 && entity_count >= map_count
}

fn refuse_expression_in_action(template: &Embedded) -> Fallible<()> {
    let Some(expression) = template.inside_an_action() else { return Ok(()) };
    let problem = Diagnostic::error(Code::Expression, expression.at(), "an expression cannot stand inside `{{ }}`");
    Err(problem.hint("put it in a values file, and read that with `.Values`").into())
}
