//! Works out which files, charts and values a step renders.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::confinement::Confinement;
use super::repository::Repository;
use crate::base::expr::{Spelling, Template};
use crate::base::snapshot::{File, Files, path_text};
use crate::model::entities::{Manifest, ManifestKind, RemoteChart};
use crate::model::manifest::ManifestSource;
use crate::model::plan::ManifestFiles;
use crate::steps::kubernetes::kind::{KubernetesStep, Operation};
use crate::system::progress::{Fallible, Fault};

/// Says what has applied an object.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Applier {
    pub pipeline: String,
    /// The same for steps that take the same manifests to the same place, in whichever pipeline.
    pub source: String,
}

/// What one path under `manifests` names, or one remote chart, with all that is needed to render it.
pub(super) struct Source<'a> {
    /// Its position among the step's sources.
    pub index: usize,
    pub payload: ManifestFiles,
    pub remote: Option<&'a RemoteChart>,
    /// What confines the manifests, the chart or the kustomization itself, whatever its values.
    pub confinement: Confinement,
    /// Later values override earlier ones.
    values: Vec<ValuesPath<'a>>,
    /// Whether its `${{ }}` are meant for some other program, and are left alone.
    pub is_literal: bool,
    /// Values files, which may lie among the manifests.
    pub ignored: BTreeSet<PathBuf>,
    /// Whether the step asks for these very files, so that a mark to skip a file does not count.
    pub is_explicit: bool,
    /// Whether its objects replace those of the same names from earlier sources.
    pub is_override: bool,
    /// The files of template definitions, such as `_helpers.tpl`, that it may use from any of the step's sources.
    pub helpers: Files,
}

/// A path that names one or more values files.
#[derive(Clone, Copy)]
struct ValuesPath<'a> {
    path: &'a Template,
    /// The expressions that the files may hold.
    spelling: Spelling,
}

pub(super) struct ValuesFile {
    pub path: PathBuf,
    pub file: File,
    /// The expressions that the file may hold.
    pub spelling: Spelling,
}

impl Source<'_> {
    pub fn is_chart(&self) -> bool {
        matches!(self.payload.form, ManifestSource::Chart(_))
    }

    /// Returns the name that stands for a chart at the start of its files' names.
    pub fn chart_name(&self) -> String {
        match (self.remote, &self.payload.form) {
            (Some(remote), _) => remote.name.source().to_owned(),
            (None, ManifestSource::Chart(folder)) => path_text(folder),
            (None, _) => String::new(),
        }
    }

    /// Lists the values files. Later files override earlier ones.
    pub fn values_files(&self, repository: Repository) -> Fallible<Vec<ValuesFile>> {
        let mut all = Vec::new();
        for values in &self.values {
            for (path, file) in repository.files(values.path)? {
                all.push(ValuesFile { path, file, spelling: values.spelling });
            }
        }
        Ok(all)
    }
}

/// Finds a step's sources: those that its own `manifests` input names, or else the service's.
pub(super) struct SourceFinder<'a> {
    step: &'a KubernetesStep,
    /// The items under the service's `manifests`.
    manifests: &'a [Manifest],
    repository: Repository<'a>,
}

/// The values that all of a step's sources have in common.
struct SharedValues<'a> {
    /// These override each source's own values.
    paths: Vec<ValuesPath<'a>>,
    /// Every values file of the step, shared or not. No source may take one for a manifest.
    files: BTreeSet<PathBuf>,
}

impl<'a> SourceFinder<'a> {
    pub fn new(step: &'a KubernetesStep, manifests: &'a [Manifest], repository: Repository<'a>) -> Self {
        Self { step, manifests, repository }
    }

    pub fn all(&self) -> Fallible<Vec<Source<'a>>> {
        let shared = self.shared_values()?;
        let mut sources = if self.step.input("manifests").is_empty() {
            self.service_sources(&shared)?
        } else {
            self.step_sources(&shared)?
        };
        let helpers = helper_files(&sources);
        for (index, source) in sources.iter_mut().enumerate() {
            source.index = index;
            for (path, file) in &helpers {
                // A confined repository must not define what another repository's templates print.
                if self.repository.confinement_of(path).is_within(&source.confinement) {
                    source.helpers.insert(path.clone(), *file);
                }
            }
        }
        Ok(sources)
    }

    /// Returns the source of a Helm release, which must be a chart and the only source.
    pub fn only_chart(&self) -> Fallible<Source<'a>> {
        let mut sources = self.all()?;
        match sources.pop() {
            Some(source) if sources.is_empty() && source.is_chart() => Ok(source),
            _ => Err(Fault::mistake(
                "a Helm release needs exactly one chart under `manifests`, and nothing else but values",
                "an override replaces the chart if both have the same `id`",
            )),
        }
    }

    /// Lists the service's items that have something to render, rather than only values.
    fn renderable_items(&self) -> impl Iterator<Item = &'a Manifest> {
        self.manifests.iter().filter(|manifest| manifest.kind != ManifestKind::Values)
    }

    fn values_of_renderable_items(&self) -> Vec<ValuesPath<'a>> {
        self.renderable_items().flat_map(values_of).collect()
    }

    fn shared_values(&self) -> Fallible<SharedValues<'a>> {
        let mut paths = Vec::new();
        for manifest in self.manifests {
            if manifest.kind == ManifestKind::Values {
                paths.extend(values_of(manifest));
            }
        }
        for path in self.step.input("values") {
            paths.push(ValuesPath { path, spelling: Spelling::Both });
        }
        let mut files = BTreeSet::new();
        for values in self.values_of_renderable_items().iter().chain(&paths) {
            files.extend(self.repository.files(values.path)?.into_keys());
        }
        Ok(SharedValues { paths, files })
    }

    fn step_sources(&self, shared: &SharedValues<'a>) -> Fallible<Vec<Source<'a>>> {
        let mut sources = Vec::new();
        for path in self.step.input("manifests") {
            let payload = self.repository.payload(path, ManifestKind::K8s)?;
            if payload.files.is_empty() {
                // This is called for its error, which says that the path names nothing.
                self.repository.files(path)?;
            }
            let mut source = self.new_source(payload, self.values_of_renderable_items(), shared);
            source.is_explicit = source.payload.is_one_file || self.step.uses == Operation::Apply;
            source.is_literal = self.is_in_literal_item(&source.payload)?;
            sources.push(source);
        }
        Ok(sources)
    }

    fn service_sources(&self, shared: &SharedValues<'a>) -> Fallible<Vec<Source<'a>>> {
        let mut sources = Vec::new();
        for manifest in self.renderable_items() {
            let source_of = |payload| Source {
                is_literal: manifest.is_literal,
                is_override: manifest.is_override,
                ..self.new_source(payload, values_of(manifest), shared)
            };
            for path in &manifest.paths {
                sources.push(source_of(self.repository.payload(path, manifest.kind)?));
            }
            if let Some(remote) = &manifest.chart {
                let no_files = ManifestFiles {
                    form: ManifestSource::Chart(PathBuf::new()),
                    files: Files::new(),
                    is_one_file: false,
                };
                sources.push(Source { remote: Some(remote), ..source_of(no_files) });
            }
        }
        Ok(sources)
    }

    fn new_source(
        &self,
        payload: ManifestFiles,
        mut values: Vec<ValuesPath<'a>>,
        shared: &SharedValues<'a>,
    ) -> Source<'a> {
        values.extend(&shared.paths);
        Source {
            index: 0,
            confinement: self.repository.confinement_of_all(payload.files.keys()),
            payload,
            remote: None,
            values,
            is_literal: false,
            ignored: shared.files.clone(),
            is_explicit: false,
            is_override: false,
            helpers: Files::new(),
        }
    }

    /// Tells whether all the files that a step names belong to one item that has `expressions: false`.
    fn is_in_literal_item(&self, named: &ManifestFiles) -> Fallible<bool> {
        for manifest in self.manifests.iter().filter(|manifest| manifest.is_literal) {
            for path in &manifest.paths {
                let files = self.repository.payload(path, manifest.kind)?.files;
                if named.files.keys().all(|file| files.contains_key(file)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}

fn values_of(manifest: &Manifest) -> Vec<ValuesPath<'_>> {
    let spelling = if manifest.is_literal { Spelling::None } else { Spelling::Both };
    let own_paths = if manifest.kind == ManifestKind::Values { manifest.paths.as_slice() } else { &[] };
    own_paths.iter().chain(&manifest.values).map(|path| ValuesPath { path, spelling }).collect()
}

/// Gathers the files of template definitions from the sources that are plain files.
fn helper_files(sources: &[Source]) -> Files {
    let mut helpers = Files::new();
    for source in sources.iter().filter(|source| source.payload.form == ManifestSource::Files) {
        for (path, file) in &source.payload.files {
            if is_helper(path) {
                helpers.insert(path.clone(), *file);
            }
        }
    }
    helpers
}

fn is_helper(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_"))
}
