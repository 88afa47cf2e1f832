//! Finds the files whose content counts towards a job's fingerprint.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Scope, Template, Trace};
use crate::base::snapshot::{Entry, File, Files, Filter, ObjectId, Objects, PathError, Pattern, path_text};
use crate::model::catalog::{Catalog, Problem};
use crate::model::entities::PushTrigger;
use crate::model::plan::files::loose_digests::LooseSorter;
use crate::model::plan::{DeploymentSpec, Fingerprint, Outputs};

#[derive(Debug)]
pub struct Footprint {
    /// Files that the service, or its environment's overrides, name.
    pub named: FileSet,
    /// The entities' own files among those, which count by their meaning instead.
    pub entities: Vec<File>,
    /// Files that match `on.push.paths`.
    pub watched: Arc<FileSet>,
    /// Files that count only because a script might read them.
    pub loose: Arc<FileSet>,
    /// The loose files that its scripts name, whether or not a fingerprint counts them.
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

pub fn digest(files: &Files) -> ObjectId {
    let mut hash = Sha256::new();
    for (path, file) in files {
        hash.update(path.as_os_str().as_bytes());
        hash.update([0, u8::from(file.executable), file.id.as_bytes().len() as u8]);
        hash.update(file.id.as_bytes());
    }
    ObjectId::from_bytes(&hash.finalize())
}

/// The `paths` and `paths-ignore` of each trigger, with their expressions worked out.
type Filters = Vec<[Vec<String>; 2]>;

pub struct Surveyor<'a> {
    catalog: &'a Catalog,
    triggers: &'a [&'a PushTrigger],
    /// Watched and loose files, by filters, and by whether the job has a target and has scripts.
    shared: HashMap<(Filters, bool, bool), [Arc<FileSet>; 2]>,
    sorter: LooseSorter,
}

impl<'a> Surveyor<'a> {
    pub fn new(catalog: &'a Catalog, triggers: &'a [&'a PushTrigger]) -> Self {
        Self { catalog, triggers, shared: HashMap::new(), sorter: LooseSorter::default() }
    }

    /// Finds a job's files beyond the manifests in `named`, and fills in its spec's config files and digests.
    pub fn survey(
        &mut self,
        spec: &mut DeploymentSpec,
        mut named: Files,
        objects: &dyn Objects,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<Footprint, Problem> {
        let scope = LazyCell::new(|| spec.scope(&spec.stages[0], None, &Outputs::new()));
        let text = |template: &Template| {
            template.as_literal().map_or_else(|| fixed_text(&scope, template), |text| Ok(text.to_owned()))
        };
        let tree = &self.catalog.tree;
        let select = |template: &Template| {
            let text = text(template)?;
            let pattern = Pattern::new(&text).map_err(|error| bad_path(template, &error))?;
            let files = tree.select(&pattern).map_err(|error| bad_path(template, &error))?;
            Ok::<_, Problem>((files.is_empty().then(|| missing(template, &text)), pattern, files))
        };

        let mut own = Files::new();
        for template in spec.service.iter().flat_map(|service| &service.paths) {
            if let Some(excluded) = text(template)?.strip_prefix('!') {
                let pattern = Pattern::new(excluded).map_err(|error| bad_path(template, &error))?;
                own.retain(|path, _| !pattern.matches(path));
            } else {
                let (missing, _, mut files) = select(template)?;
                diagnostics.extend(missing.map(Diagnostic::into_warning));
                own.append(&mut files);
            }
        }
        named.append(&mut own);
        // Entities count by what they mean, not by their text.
        let entities =
            named.extract_if(.., |path, _| self.catalog.is_entity_file(path)).map(|(_, file)| file).collect();

        let mut config = std::collections::BTreeMap::new();
        let mut in_lists = HashMap::new();
        for (list, template) in
            spec.layer.config_files.iter().flat_map(|item| item.paths.iter().map(|template| (&item.list.0, template)))
        {
            let (missing, pattern, files) = select(template)?;
            missing.map_or(Ok(()), Err)?;
            for (path, file) in files {
                let name = config_name(&pattern, &path);
                if let Some(other) = in_lists.insert((list, name.clone()), path.clone()).filter(|other| *other != path)
                {
                    let message = format!(
                        "`{}` and `{}` would both be the config file `{name}`",
                        other.display(),
                        path.display()
                    );
                    return Err(Diagnostic::error(Code::Path, template.at(), message)
                        .hint("name a folder that holds both, so that they keep their paths")
                        .into());
                }
                config.insert(name, (path, file));
            }
        }
        named.extend(config.values().cloned());

        let [watched, loose] = self.pushed_files(spec, &text)?;
        drop(scope);
        spec.config = config.into_iter().map(|(name, (_, file))| (name, file)).collect();
        let named = FileSet::from(named);
        spec.files = Some(named.digest);
        spec.watched_files = Some(watched.digest);

        // Without a push trigger to say which files scripts may read, they are all the loose ones.
        let catalog = self.catalog;
        let (readable, readable_digest) = if self.triggers.is_empty() && reads_anything(spec) {
            (&catalog.loose, *catalog.loose_digest.get_or_init(|| digest(&catalog.loose)))
        } else {
            (&loose.files, loose.digest)
        };
        spec.script_files = Some(Fingerprint::combine([watched.digest.to_string(), readable_digest.to_string()]));
        let (named_by_scripts, digests) = self.sorter.sort(spec, readable, readable_digest, tree, objects);
        spec.loose = Some(digests);
        Ok(Footprint { named, entities, watched, loose, named_by_scripts })
    }

    /// Returns the loose files that a job's scripts may read: all of them, unless a push trigger says otherwise.
    pub fn readable_loose_files<'f>(&'f self, spec: &DeploymentSpec, footprint: &'f Footprint) -> &'f Files {
        let narrows = |trigger: &&PushTrigger| !trigger.paths.is_empty() || !trigger.paths_ignore.is_empty();
        if self.triggers.is_empty() || spec.service.is_none() && !self.triggers.iter().all(narrows) {
            return &self.catalog.loose;
        }
        &footprint.loose.files
    }

    fn pushed_files(
        &mut self,
        spec: &DeploymentSpec,
        text: &impl Fn(&Template) -> Result<String, Problem>,
    ) -> Result<[Arc<FileSet>; 2], Problem> {
        let has_target = spec.service.is_some();
        // A gate has no service, so a path made from the service's name does not concern it.
        let concerns = |template: &&Template| has_target || text(template).is_ok();
        let texts = |templates: &[Template]| templates.iter().filter(concerns).map(text).collect::<Result<Vec<_>, _>>();
        let filters = self.triggers.iter().map(|trigger| Ok([texts(&trigger.paths)?, texts(&trigger.paths_ignore)?]));
        let key = (filters.collect::<Result<Filters, Problem>>()?, has_target, reads_anything(spec));
        if let Some(found) = self.shared.get(&key) {
            return Ok(found.clone());
        }
        let (mut watched, mut loose) = (Files::new(), Files::new());
        for (trigger, [paths, ignored]) in self.triggers.iter().zip(&key.0) {
            let at_fault = |templates: &[Template], error| bad_path(&templates[0], &error);
            let ignored = Filter::new(ignored).map_err(|error| at_fault(&trigger.paths_ignore, error))?;
            let kept = |files: Files| files.into_iter().filter(|(path, _)| !ignored.matches(path));
            if !trigger.paths.is_empty() {
                let files = Filter::new(paths).and_then(|filter| self.catalog.tree.select_all(&filter));
                watched.extend(kept(files.map_err(|error| at_fault(&trigger.paths, error))?));
            } else if has_target {
                loose.extend(kept(if key.2 { self.catalog.loose.clone() } else { Files::new() }));
            } else if !ignored.is_empty() {
                watched.extend(kept(self.every_file()));
            }
        }
        Ok(self.shared.entry(key).or_insert([Arc::new(watched.into()), Arc::new(loose.into())]).clone())
    }

    fn every_file(&self) -> Files {
        let mut files = self.catalog.loose.clone();
        self.catalog.tree.walk(&mut |path, entry| {
            let file: Option<File> = if let Entry::File(file) = entry { Some(*file) } else { None };
            files.extend(file.map(|file| (path.to_owned(), file)));
        });
        files
    }
}

/// Built-in steps read only the files that are named.
pub fn reads_anything(spec: &DeploymentSpec) -> bool {
    spec.steps().any(|(_, step)| step.reads_anything())
}

/// Works out a path, which has to be the same in every run.
pub fn fixed_text(scope: &Scope, template: &Template) -> Result<String, Problem> {
    let mut trace = Trace::default();
    scope.trace(template, false, &mut trace);
    if let Some(input) = trace.inputs.first() {
        let problem =
            Diagnostic::error(Code::Path, template.at(), format!("a path cannot depend on the input `{input}`"));
        return Err(problem.hint("name the whole folder, and choose the file in a script").into());
    }
    scope.render(template).map_err(|error| error.diagnostic(template.at()).into())
}

/// A file that is named outright keeps its name. One in a folder keeps its path inside that folder.
fn config_name(pattern: &Pattern, path: &Path) -> String {
    let inside = path.strip_prefix(pattern.base()).ok().filter(|inside| !inside.as_os_str().is_empty());
    path_text(inside.or(path.file_name().map(Path::new)).unwrap_or(path))
}

pub fn bad_path(template: &Template, error: &PathError) -> Problem {
    Diagnostic::error(Code::Path, template.at(), error.to_string()).hint(error.hint()).into()
}

pub fn missing(template: &Template, text: &str) -> Diagnostic {
    Diagnostic::error(Code::Path, template.at(), format!("`{text}` names no file in the repository"))
        .hint("paths start at the root of the watched folder; check the spelling, and that the file is committed")
}
