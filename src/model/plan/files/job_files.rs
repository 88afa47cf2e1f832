//! Finds the files whose content counts towards a job's fingerprint.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::loose_digests::LooseDigestCache;
use super::paths::{bad_path, no_such_file, render_path};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Scope, Template};
use crate::base::snapshot::{File, Files, Filter, ObjectId, Objects, Pattern, SelectFiles, path_text};
use crate::model::catalog::{CatalogReader, Problem, Reads};
use crate::model::entities::PushTrigger;
use crate::model::plan::scope::stage::target_scope;
use crate::model::plan::{DeploymentSpec, Fingerprint};

/// The files of one job, by why they count.
#[derive(Debug)]
pub struct JobFiles {
    /// Files that the service, or its environment's overrides, name.
    pub named: FileSet,
    /// Files that match `on.push.paths`.
    pub watched: Arc<FileSet>,
    /// Files that count only because a script might read them.
    pub loose: Arc<FileSet>,
    /// The loose files that the job's scripts name, whether or not a fingerprint counts them.
    pub named_by_scripts: Arc<FileSet>,
}

/// Files with one hash for them all, so that a set shared by many targets is hashed once.
#[derive(Debug)]
pub struct FileSet {
    pub files: Files,
    pub digest: ObjectId,
}

impl From<Files> for FileSet {
    fn from(files: Files) -> Self {
        Self { digest: digest(&files), files }
    }
}

/// Hashes the paths, modes and contents of files.
pub fn digest(files: &Files) -> ObjectId {
    let mut hash = Sha256::new();
    for (path, file) in files {
        hash.update(path.as_os_str().as_bytes());
        hash.update([0, u8::from(file.executable), file.id.as_bytes().len() as u8]);
        hash.update(file.id.as_bytes());
    }
    ObjectId::from_bytes(&hash.finalize())
}

/// Tells whether a job has a step, such as a script, that may read any file. Built-in steps read only named files.
pub fn reads_anything(spec: &DeploymentSpec) -> bool {
    spec.steps().any(|(_, step)| step.reads_anything())
}

pub fn filters_paths(trigger: &PushTrigger) -> bool {
    !trigger.paths.is_empty() || !trigger.paths_ignore.is_empty()
}

/// Finds the files of each job of one pipeline.
pub struct FileFinder<'a> {
    triggers: &'a [&'a PushTrigger],
    /// Most jobs of a pipeline get the same files from its triggers.
    trigger_files: HashMap<TriggerQuery, TriggerFiles>,
    loose_digests: LooseDigestCache,
}

/// All that decides which files the push triggers make count for a job.
#[derive(PartialEq, Eq, Hash)]
struct TriggerQuery {
    /// One for each trigger.
    filters: Vec<PathFilter>,
    has_target: bool,
    reads_anything: bool,
}

/// A trigger's `paths` and `paths-ignore`, with their expressions evaluated.
#[derive(PartialEq, Eq, Hash)]
struct PathFilter {
    paths: Vec<String>,
    ignored: Vec<String>,
}

#[derive(Clone)]
struct TriggerFiles {
    watched: Arc<FileSet>,
    loose: Arc<FileSet>,
    reads: Reads,
}

impl<'a> FileFinder<'a> {
    pub fn new(triggers: &'a [&'a PushTrigger]) -> Self {
        Self { triggers, trigger_files: HashMap::new(), loose_digests: LooseDigestCache::default() }
    }

    /// Finds a job's files beyond its `manifests`, and fills in its spec's config files and digests.
    pub fn find(
        &mut self,
        spec: &mut DeploymentSpec,
        manifests: Files,
        catalog: &CatalogReader,
        objects: &dyn Objects,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<JobFiles, Problem> {
        let paths = SpecPaths { spec, catalog, scope: OnceCell::new() };
        let mut named = manifests;
        named.append(&mut paths.service_files(diagnostics)?);
        // Entities count by what they mean, not by their text.
        named.retain(|path, _| !catalog.is_entity_file(path));
        let config = paths.config_files()?;
        named.extend(config.values().cloned());
        let named = FileSet::from(named);
        let TriggerFiles { watched, loose, reads } =
            self.trigger_files(paths.trigger_query(self.triggers)?, catalog)?;
        catalog.include(&reads);

        spec.config = config.into_iter().map(|(name, (_, file))| (name, file)).collect();
        spec.files = Some(named.digest);
        spec.watched_files = Some(watched.digest);

        // Without a push trigger to say which files scripts may read, they are all the loose ones.
        let (readable, readable_digest) = if self.triggers.is_empty() && reads_anything(spec) {
            (catalog.loose_files(), catalog.loose_digest(digest))
        } else {
            (&loose.files, loose.digest)
        };
        spec.script_files = Some(Fingerprint::combine([watched.digest.to_string(), readable_digest.to_string()]));
        let (named_by_scripts, digests) = self.loose_digests.get(spec, readable, readable_digest, catalog, objects);
        spec.loose = Some(digests);
        Ok(JobFiles { named, watched, loose, named_by_scripts })
    }

    /// Returns the loose files that a job's scripts may read: all of them, unless a push trigger says otherwise.
    pub fn readable_loose_files<'f>(
        &self,
        spec: &DeploymentSpec,
        files: &'f JobFiles,
        catalog: &CatalogReader<'f>,
    ) -> &'f Files {
        let is_unfiltered_gate = spec.service.is_none() && !self.triggers.iter().all(|trigger| filters_paths(trigger));
        if self.triggers.is_empty() || is_unfiltered_gate {
            return catalog.loose_files();
        }
        &files.loose.files
    }

    fn trigger_files(&mut self, query: TriggerQuery, catalog: &CatalogReader) -> Result<TriggerFiles, Problem> {
        if let Some(found) = self.trigger_files.get(&query) {
            return Ok(found.clone());
        }
        let shared = catalog.for_shared_result();
        let mut watched = Files::new();
        let mut loose = Files::new();
        for (trigger, filter) in self.triggers.iter().zip(&query.filters) {
            let ignored = Filter::new(&filter.ignored).map_err(|error| bad_path(&trigger.paths_ignore[0], &error))?;
            let not_ignored = |files: Files| files.into_iter().filter(|(path, _)| !ignored.matches(path));
            if !trigger.paths.is_empty() {
                let files = Filter::new(&filter.paths).and_then(|paths| shared.select_all(&paths));
                let files = files.map_err(|error| bad_path(&trigger.paths[0], &error))?;
                watched.extend(not_ignored(files));
            } else if query.has_target {
                if query.reads_anything {
                    loose.extend(not_ignored(shared.loose_files().clone()));
                }
            } else if !ignored.is_empty() {
                watched.extend(not_ignored(shared.every_file()));
            }
        }
        let found =
            TriggerFiles { watched: Arc::new(watched.into()), loose: Arc::new(loose.into()), reads: shared.finish() };
        self.trigger_files.insert(query, found.clone());
        Ok(found)
    }
}

/// Evaluates the paths of one job.
struct SpecPaths<'a, 'c> {
    spec: &'a DeploymentSpec,
    catalog: &'a CatalogReader<'c>,
    /// Built only for a path that has an expression, as it is costly.
    scope: OnceCell<Scope>,
}

impl SpecPaths<'_, '_> {
    fn render(&self, template: &Template) -> Result<String, Problem> {
        match template.as_literal() {
            Some(text) => Ok(text.to_owned()),
            None => render_path(self.scope.get_or_init(|| target_scope(self.spec)), template),
        }
    }

    /// Returns the files under the service's `paths`. A path that starts with `!` takes earlier ones out again.
    fn service_files(&self, diagnostics: &mut Vec<Diagnostic>) -> Result<Files, Problem> {
        let mut all = Files::new();
        for template in self.spec.service.iter().flat_map(|service| &service.paths) {
            let text = self.render(template)?;
            if let Some(excluded) = text.strip_prefix('!') {
                let pattern = Pattern::new(excluded).map_err(|error| bad_path(template, &error))?;
                all.retain(|path, _| !pattern.matches(path));
                continue;
            }
            let pattern = Pattern::new(&text).map_err(|error| bad_path(template, &error))?;
            let mut files = self.catalog.select(&pattern).map_err(|error| bad_path(template, &error))?;
            if files.is_empty() {
                diagnostics.push(no_such_file(template, &text).into_warning());
            }
            all.append(&mut files);
        }
        Ok(all)
    }

    /// Returns the config files by name. A later list may replace an earlier one's file, but names in one list differ.
    fn config_files(&self) -> Result<BTreeMap<String, (PathBuf, File)>, Problem> {
        let mut config = BTreeMap::new();
        let mut path_by_list_and_name = HashMap::new();
        for item in &self.spec.layer.config_files {
            for template in &item.paths {
                let text = self.render(template)?;
                let pattern = Pattern::new(&text).map_err(|error| bad_path(template, &error))?;
                let files = self.catalog.select(&pattern).map_err(|error| bad_path(template, &error))?;
                if files.is_empty() {
                    return Err(no_such_file(template, &text).into());
                }
                for (path, file) in files {
                    let name = config_name(&pattern, &path);
                    if let Some(other) = path_by_list_and_name.insert((&item.list.0, name.clone()), path.clone())
                        && other != path
                    {
                        return Err(config_name_clash(template, &name, &other, &path));
                    }
                    config.insert(name, (path, file));
                }
            }
        }
        Ok(config)
    }

    fn trigger_query(&self, triggers: &[&PushTrigger]) -> Result<TriggerQuery, Problem> {
        let mut filters = Vec::with_capacity(triggers.len());
        for trigger in triggers {
            let paths = self.render_trigger_paths(&trigger.paths)?;
            let ignored = self.render_trigger_paths(&trigger.paths_ignore)?;
            filters.push(PathFilter { paths, ignored });
        }
        Ok(TriggerQuery { filters, has_target: self.spec.service.is_some(), reads_anything: reads_anything(self.spec) })
    }

    fn render_trigger_paths(&self, templates: &[Template]) -> Result<Vec<String>, Problem> {
        let mut paths = Vec::new();
        for template in templates {
            match self.render(template) {
                Ok(path) => paths.push(path),
                // A gate has no service, so a path made from the service's name does not concern it.
                Err(_) if self.spec.service.is_none() => {}
                Err(problem) => return Err(problem),
            }
        }
        Ok(paths)
    }
}

/// A file that is named outright keeps its name. A file in a named folder keeps its path inside that folder.
fn config_name(pattern: &Pattern, path: &Path) -> String {
    match path.strip_prefix(pattern.base()) {
        Ok(inside) if !inside.as_os_str().is_empty() => path_text(inside),
        _ => path_text(path.file_name().map_or(path, Path::new)),
    }
}

fn config_name_clash(template: &Template, name: &str, first: &Path, second: &Path) -> Problem {
    let message = format!("`{}` and `{}` would both be the config file `{name}`", first.display(), second.display());
    let hint = "name a folder that holds both, so that they keep their paths";
    Diagnostic::error(Code::Path, template.at(), message).hint(hint).into()
}
