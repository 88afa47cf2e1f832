//! Works out which files, charts and values a step renders.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Renderer;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Spelling, Template};
use crate::base::snapshot::{File, Files, ObjectId, path_text};
use crate::model::entities::{DeploymentType, Manifest, ManifestKind, RemoteChart};
use crate::model::manifest::{self, Dialect, Form, Notes, Reader};
use crate::model::plan::Payload;
use crate::steps::kubernetes::kind::{KubernetesSpec, Operation};
use crate::system::progress::Fallible;

/// Says what has applied an object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Applier {
    pub pipeline: String,
    /// The same for steps that take the same manifests to the same place, in whichever pipeline.
    pub source: String,
}

pub(super) struct Source<'a> {
    /// Tells it from the step's other sources.
    pub number: usize,
    pub payload: Payload,
    pub remote: Option<&'a RemoteChart>,
    /// Weakest first.
    values: Vec<ValuesPath<'a>>,
    /// Whether its `${{ }}` are someone else's, and are left alone.
    pub is_literal: bool,
    /// Values files, which may lie among the manifests.
    pub ignored: BTreeSet<PathBuf>,
    /// Whether the step names it, rather than the service.
    pub is_the_steps: bool,
    pub is_override: bool,
    /// The files of definitions, among all of the step's sources.
    pub helpers: Files,
}

#[derive(Clone, Copy)]
struct ValuesPath<'a> {
    path: &'a Template,
    is_literal: bool,
}

fn values_of(manifest: &Manifest) -> Vec<ValuesPath<'_>> {
    let own = if manifest.kind == ManifestKind::Values { manifest.paths.as_slice() } else { &[] };
    own.iter().chain(&manifest.values).map(|path| ValuesPath { path, is_literal: manifest.is_literal }).collect()
}

impl<'a> Renderer<'a> {
    fn payload(&self, path: &Template, kind: ManifestKind) -> Fallible<Payload> {
        let notes = |path: &_, file: File| Notes::read(path, &self.objects.read(file.id).unwrap_or_default()).into();
        Payload::find(path, kind, &self.scope, self.tree, &notes).map_err(|problem| (*problem).clone().into())
    }

    /// Returns the files that a path names, of which there must be some.
    pub(super) fn files(&self, path: &Template) -> Fallible<Files> {
        let Payload { mut files, is_one_file, .. } = self.payload(path, ManifestKind::Values)?;
        files.retain(|path, _| is_one_file || manifest::is_manifest_file(path));
        let message = || format!("`{}` names no file in the repository", path.source());
        if files.is_empty() {
            Err(format!("{}; check the spelling, and that it is committed", message()).into())
        } else {
            Ok(files)
        }
    }

    pub(super) fn sources(&self) -> Fallible<Vec<Source<'a>>> {
        let (separate, own): (Vec<_>, Vec<_>) =
            self.spec.layer.manifests.iter().partition(|manifest| manifest.kind == ManifestKind::Values);
        let mut shared = Vec::from_iter(separate.into_iter().flat_map(values_of));
        shared.extend(self.step.input("values").iter().map(|path| ValuesPath { path, is_literal: false }));
        let every_own = Vec::from_iter(own.iter().copied().flat_map(values_of));
        let mut ignored = BTreeSet::new();
        for values in every_own.iter().chain(&shared) {
            ignored.extend(self.files(values.path)?.into_keys());
        }
        let source = |payload, values: Vec<ValuesPath<'a>>| Source {
            number: 0,
            payload,
            remote: None,
            values: [values, shared.clone()].concat(),
            is_literal: false,
            ignored: ignored.clone(),
            is_the_steps: false,
            is_override: false,
            helpers: Files::new(),
        };
        let mut sources = Vec::new();
        for path in self.step.input("manifests") {
            let payload = self.payload(path, ManifestKind::K8s)?;
            if payload.files.is_empty() {
                self.files(path)?;
            }
            let is_the_steps = payload.is_one_file || self.step.uses == Operation::Apply;
            let is_literal = self.is_in_literal_item(&payload)?;
            sources.push(Source { is_the_steps, is_literal, ..source(payload, every_own.clone()) });
        }
        for manifest in own.iter().filter(|_| self.step.input("manifests").is_empty()) {
            let of_item = |payload| Source {
                is_literal: manifest.is_literal,
                is_override: manifest.is_override,
                ..source(payload, values_of(manifest))
            };
            for path in &manifest.paths {
                sources.push(of_item(self.payload(path, manifest.kind)?));
            }
            if let Some(remote) = &manifest.chart {
                let payload = Payload { form: Form::Chart(PathBuf::new()), files: Files::new(), is_one_file: false };
                sources.push(Source { remote: Some(remote), ..of_item(payload) });
            }
        }
        let plain = sources
            .iter()
            .filter(|source| source.payload.form == Form::Files)
            .flat_map(|source| source.payload.files.clone());
        let helpers: Files = plain
            .filter(|(path, _)| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_")))
            .collect();
        for (number, source) in sources.iter_mut().enumerate() {
            source.number = number;
            // A confined repository must not define what another's templates print.
            let own = self.own_confinement(source);
            source.helpers.clone_from(&helpers);
            source.helpers.retain(|path, _| self.confinement_of([&**path]).is_within(&own));
        }
        Ok(sources)
    }

    /// Tells whether a step names only files of an item that has `expressions: false`.
    fn is_in_literal_item(&self, named: &Payload) -> Fallible<bool> {
        for manifest in self.spec.layer.manifests.iter().filter(|manifest| manifest.is_literal) {
            for path in &manifest.paths {
                let files = self.payload(path, manifest.kind)?.files;
                if named.files.keys().all(|file| files.contains_key(file)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Returns the source of a Helm release.
    pub(super) fn chart(&self) -> Fallible<Source<'a>> {
        let mut sources = self.sources()?;
        match sources.pop() {
            Some(source) if sources.is_empty() && matches!(source.payload.form, Form::Chart(_)) => Ok(source),
            _ => Err("a Helm release needs exactly one chart under `manifests`, and nothing else but values; an \
                      override replaces the chart if both have the same `id`"
                .into()),
        }
    }

    pub fn applier(&self) -> Applier {
        let inputs = ["manifests", "release", "namespace"].map(|name| self.list(name).unwrap_or_default());
        let source = ObjectId::sha256(json!(inputs).to_string().as_bytes()).to_string()[..16].to_owned();
        Applier { pipeline: self.spec.pipeline.identity.id.clone(), source }
    }

    /// Says what a stage without steps does.
    pub fn operation(&self) -> Operation {
        self.resolved(self.step.uses)
    }

    /// Says how the manifests are deployed, whichever step this is.
    pub fn strategy(&self) -> Operation {
        self.resolved(self.spec.main_kubernetes_step().map_or(Operation::Deploy, |(_, _, step)| step.uses))
    }

    fn resolved(&self, operation: Operation) -> Operation {
        match (operation, self.spec.service.as_ref().and_then(|service| service.deployment_type)) {
            (Operation::Deploy, Some(DeploymentType::NativeHelm)) => Operation::HelmDeploy,
            (Operation::Deploy, None) if self.chart().is_ok() => Operation::HelmDeploy,
            (Operation::Deploy, _) => Operation::Rolling,
            (other, _) => other,
        }
    }

    pub(super) fn needs_network(&self) -> bool {
        self.spec.layer.manifests.iter().any(|manifest| manifest.chart.is_some())
    }

    /// Lists a source's values files, weakest first, each with the expressions that it may hold.
    pub(super) fn values_files(&self, source: &Source) -> Fallible<Vec<(PathBuf, File, Spelling)>> {
        let mut all = Vec::new();
        for values in &source.values {
            let spelling = if values.is_literal { Spelling::None } else { Spelling::Both };
            all.extend(self.files(values.path)?.into_iter().map(|(path, file)| (path, file, spelling)));
        }
        Ok(all)
    }

    /// Returns `None` if there are no values files.
    pub(super) fn values(&self, source: &Source, reader: &Reader) -> Fallible<Option<Value>> {
        let mut merged = None;
        let of_templates = self.confinement_of_values(source)?;
        for (path, file, spelling) in self.values_files(source)? {
            let merged = merged.get_or_insert(json!({}));
            let embedded = self.embedded(&path, file, spelling)?;
            let confinement = self.confinement_of([&*path]).and(&of_templates);
            let read = || Ok(reader.documents(&embedded, &path_text(&path), Dialect::Values)?);
            for (values, node) in self.confined(&confinement, &embedded, read)? {
                if !values.is_object() {
                    let problem = Diagnostic::error(Code::InvalidValue, &node.at, "values must be a map");
                    return Err(problem.hint("write `name: value` pairs").into());
                }
                manifest::merge(merged, values);
            }
        }
        Ok(merged)
    }

    /// Renderers of several steps may share a scratch folder, so the name tells their sources apart.
    pub(super) fn copy_path(&self, source: &Source) -> PathBuf {
        self.tools.scratch.join(format!("source-{}-{}", self.applier().source, source.number))
    }

    /// Writes a source's files for a program to read, and returns what stands for the repository's
    /// root. The program gets no others, so it can read nothing that a fingerprint leaves out.
    pub(super) fn copy_out(&self, source: &Source) -> Fallible<PathBuf> {
        let root = self.copy_path(source);
        for (path, file) in if root.exists() { None } else { Some(&source.payload.files) }.into_iter().flatten() {
            let path = root.join(path);
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, self.objects.read(file.id)?)?;
        }
        fs::create_dir_all(&root)?;
        Ok(root)
    }
}
