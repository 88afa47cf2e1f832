//! Builds a catalog from a snapshot.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::broken::BrokenEntities;
use super::content_cache::ContentCache;
use super::index::Index;
use super::ownership::Ownership;
use super::parsed_files::ParsedFiles;
use super::{Broken, Catalog, Outline, Problem, Remembered, Slot, Sources, linking, loose, misspelt, settings};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::snapshot::{Entry, Objects, PathError, Tree, TreeDiff, path_text};
use crate::model::entities::{Document, Entity, Kind, ParsedFile, SETTINGS_FILE, Settings};

/// See [`Catalog::load`]. Whatever `similar` has worked out for unchanged files is not worked out again.
pub(super) fn load(
    tree: &Arc<Tree>,
    objects: &dyn Objects,
    similar: Option<&Catalog>,
    history: History,
) -> io::Result<Catalog> {
    let earlier = similar.map(|similar| (similar, TreeDiff::between(&similar.tree, tree)));
    let content = match &earlier {
        Some((similar, diff)) => ContentCache::after(&similar.content, diff),
        None => ContentCache::default(),
    };

    let mut loader = Loader::new(tree, objects);
    let settings = loader.read_settings(objects)?;
    let files = match &earlier {
        Some((similar, diff)) => ParsedFiles::parse_after(&similar.files, diff, &settings, objects)?,
        None => ParsedFiles::parse(tree, &settings, objects, None)?,
    };
    loader.add_files(&files, &history);
    let missing_submodules = loader.report_missing_submodules(&settings);
    loader.keep_entities_of_missing_submodules(&history);
    loader.count_remembered_entities_as_broken();

    let Loader { log, mut index, mut broken, mut named_paths, entity_files, remembered, blocker, .. } = loader;
    let DiagnosticLog { mut sources, mut diagnostics } = log;
    // Each entity of a document that will not parse has reported the same error.
    diagnostics.dedup();

    let mut link_diagnostics = misspelt::mark_as_broken(&index, &files, &mut broken, &mut sources);
    let linked = linking::link_all(&mut index, &files, &broken, &mut sources);
    link_diagnostics.extend(linked.diagnostics);
    named_paths.extend(linked.named_paths);

    let mut catalog = Catalog {
        tree: tree.clone(),
        diagnostics,
        link_diagnostics,
        blocker,
        remembered,
        loose: Arc::default(),
        loose_digest: OnceLock::new(),
        missing_submodules,
        index,
        broken,
        files,
        entity_files: entity_files.into_iter().collect(),
        named_paths,
        content,
    };
    catalog.loose = match &earlier {
        Some((similar, diff)) => loose::files_after(similar, &catalog, diff),
        None => loose::files(&catalog).into(),
    };
    if let Some(similar) = similar
        && Arc::ptr_eq(&similar.loose, &catalog.loose)
    {
        catalog.loose_digest = similar.loose_digest.clone();
    }
    Ok(catalog)
}

/// What earlier snapshots say about the entities that files used to hold.
pub(super) struct History<'a> {
    pub previous: Option<&'a Catalog>,
    pub remembered: &'a Remembered,
}

impl History<'_> {
    /// Lists the entities that a file held when it was last valid.
    fn outlines(&self, path: &Path) -> Vec<Outline> {
        if let Some(outlines) = self.remembered.get(&path_text(path)) {
            return outlines.clone();
        }
        let Some(previous) = self.previous else { return Vec::new() };
        match previous.files.get(path) {
            Some(file) if previous.is_entity_file(path) => {
                file.documents.iter().filter(|document| !document.is_broken()).map(Outline::of).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Lists the same for every file that is known to have held entities.
    fn all_outlines(&self) -> Remembered {
        let mut by_path = self.remembered.clone();
        if let Some(previous) = self.previous {
            for path in previous.entity_files.iter() {
                by_path.entry(path_text(path)).or_insert_with(|| self.outlines(path));
            }
        }
        by_path
    }
}

/// Collects diagnostics, each with its source lines attached.
struct DiagnosticLog<'a> {
    sources: Sources<'a>,
    diagnostics: Vec<Diagnostic>,
}

impl DiagnosticLog<'_> {
    /// Records diagnostics, and returns the first error among them.
    fn record(&mut self, diagnostics: impl IntoIterator<Item = Diagnostic>) -> Option<Problem> {
        let start = self.diagnostics.len();
        for diagnostic in diagnostics {
            self.diagnostics.push(self.sources.attach(diagnostic));
        }
        let first_error = self.diagnostics[start..].iter().filter(|diagnostic| diagnostic.is_error()).min()?;
        Some(Arc::new(first_error.clone()))
    }

    fn record_error(&mut self, error: Diagnostic) -> Problem {
        let error = self.sources.attach(error);
        self.diagnostics.push(error.clone());
        Arc::new(error)
    }
}

/// Gathers entities file by file. The fields become the catalog's fields of the same names.
struct Loader<'a> {
    tree: &'a Tree,
    log: DiagnosticLog<'a>,
    index: Index,
    broken: BrokenEntities,
    named_paths: Vec<Vec<String>>,
    entity_files: Vec<Arc<OsStr>>,
    remembered: Remembered,
    blocker: Option<Problem>,
}

impl<'a> Loader<'a> {
    fn new(tree: &'a Tree, objects: &'a dyn Objects) -> Self {
        Self {
            tree,
            log: DiagnosticLog { sources: Sources::new(tree, objects), diagnostics: Vec::new() },
            index: Index::default(),
            broken: BrokenEntities::default(),
            named_paths: Vec::new(),
            entity_files: Vec::new(),
            remembered: Remembered::new(),
            blocker: None,
        }
    }

    fn read_settings(&mut self, objects: &dyn Objects) -> io::Result<Settings> {
        if matches!(self.tree.get(Path::new(SETTINGS_FILE)), Some(Entry::File(_))) {
            self.entity_files.push(OsStr::new(SETTINGS_FILE).into());
        }
        let (settings, problems) = settings::read(self.tree, objects)?;
        self.blocker = self.log.record(problems);
        Ok(settings)
    }

    fn add_files(&mut self, files: &ParsedFiles, history: &History) {
        let ownership = Ownership::new(self.tree, files);
        for (path, file) in files.iter() {
            if file.policy.is_some() {
                self.entity_files.push(path.as_os_str().into());
            }
            let documents: Vec<&Document> =
                file.documents.iter().filter(|document| ownership.is_entity(path, document)).collect();
            let has_problems = !file.unreadable.is_empty()
                || !file.diagnostics.is_empty()
                || documents.iter().any(|document| document.is_broken());
            let held_before = if has_problems { history.outlines(path) } else { Vec::new() };
            if !documents.is_empty() || !held_before.is_empty() || (has_problems && !ownership.is_foreign(path)) {
                self.add_file(path, file, &documents, held_before);
            }
        }
    }

    /// Adds a file's entities. Those that it `held_before` and no longer has in valid form stay, as broken ones.
    fn add_file(&mut self, path: &Path, file: &ParsedFile, documents: &[&Document], held_before: Vec<Outline>) {
        // An entity that belay cannot honour may be a rule meant to stop deployments.
        if let Some(problem) = self.log.record(file.diagnostics.clone()) {
            self.blocker = Some(problem);
        }

        let has_entities = !documents.is_empty() || !held_before.is_empty();
        let mut first_problem = None;
        if has_entities {
            first_problem = self.log.record(file.unreadable.iter().cloned());
        }
        // Another tool's `inputs` stays a file that scripts may read.
        if (has_entities && !has_only_doubtful_input_sets(documents)) || !file.diagnostics.is_empty() {
            self.entity_files.push(path.as_os_str().into());
        }

        let lost = lost_entities(held_before, documents);
        for document in documents {
            let problem = self.add_document(document, &lost);
            first_problem = first_problem.or(problem);
        }

        let problem = first_problem.or_else(|| file.diagnostics.first().cloned().map(Arc::new));
        if let Some(problem) = problem
            && !lost.is_empty()
        {
            for outline in &lost {
                self.add_slot(outline.clone(), problem.at.clone(), Err(problem.clone()));
            }
            self.remembered.insert(path_text(path), lost);
        }
    }

    /// Adds one entity, and returns its problem if it is broken.
    fn add_document(&mut self, document: &Document, lost: &[Outline]) -> Option<Problem> {
        let diagnostics = document.diagnostics.iter().map(|diagnostic| with_exclude_hint(diagnostic, document));
        let Some(problem) = self.log.record(diagnostics) else {
            if let Some(entity) = &document.entity {
                self.add_slot(Outline::of(document), document.at.clone(), Ok(entity.clone()));
            }
            return None;
        };

        if let Some(clues) = document.clues.as_deref() {
            if let Some(name) = &clues.name {
                self.index.add_name(document.kind, name, &document.id);
            }
            self.broken.push(Broken {
                kind: document.kind,
                id: document.id.clone(),
                problem: problem.clone(),
                clues: clues.clone(),
            });
        }
        // What the file held before is a better guess than a name picked out of broken text.
        let history_knows_better =
            document.entity.is_none() && is_nameless(document) && lost.iter().any(|old| old.key.kind == document.kind);
        if !history_knows_better {
            self.add_slot(Outline::of(document), document.at.clone(), Err(problem.clone()));
        }
        Some(problem)
    }

    fn add_slot(&mut self, outline: Outline, at: Location, entity: Result<Entity, Problem>) {
        self.named_paths.push(outline.paths);
        let slot = Slot { at, tags: outline.tags, entity };
        self.index.insert(outline.key, slot, |error| self.log.record_error(error));
    }

    /// Warns of each submodule whose commit cannot be read, and returns their paths.
    fn report_missing_submodules(&mut self, settings: &Settings) -> Vec<PathBuf> {
        let mut missing = Vec::new();
        if self.tree.is_complete() {
            return missing;
        }
        self.tree.walk(&mut |path, entry| {
            if let Entry::MissingSubmodule(commit) = entry
                && !settings.excludes(path)
            {
                missing.push(path.to_owned());
                let message =
                    format!("commit {commit} of this submodule is not available, so nothing in it can be used");
                let warning = Diagnostic::warning(Code::Source, &Location::start_of(&path_text(path)), message);
                self.log.diagnostics.push(warning.hint(PathError::Submodule(path.into()).hint()));
            }
        });
        missing
    }

    /// While a submodule's commit cannot be read, its entities are broken rather than gone.
    fn keep_entities_of_missing_submodules(&mut self, history: &History) {
        if self.tree.is_complete() {
            return;
        }
        for (file, outlines) in history.all_outlines() {
            let path = Path::new(&file);
            let is_missing = |folder: &Path| matches!(self.tree.get(folder), Some(Entry::MissingSubmodule(_)));
            if !path.ancestors().any(is_missing) {
                continue;
            }
            let cause = PathError::Submodule(path.into());
            let problem = Diagnostic::error(Code::Source, &Location::start_of(&file), cause.to_string());
            let unreadable = ParsedFile { unreadable: vec![problem.hint(cause.hint())], ..ParsedFile::default() };
            self.add_file(path, &unreadable, &[], outlines);
        }
    }

    /// Counts what broken files used to hold among the broken entities, unless another file now has it in valid form.
    fn count_remembered_entities_as_broken(&mut self) {
        for Outline { key, clues, .. } in self.remembered.values().flatten() {
            let Some(Slot { entity: Err(problem), .. }) = self.index.slots().get(key) else { continue };
            let mut clues = clues.clone().unwrap_or_default();
            if key.kind == Kind::Overrides {
                clues.environments.extend(key.within.clone());
            }
            self.broken.push(Broken { kind: key.kind, id: key.id.clone(), problem: problem.clone(), clues });
        }
    }
}

/// Returns the entities that a file held before, without those that are still valid among its `documents`.
fn lost_entities(mut held_before: Vec<Outline>, documents: &[&Document]) -> Vec<Outline> {
    if held_before.is_empty() {
        return held_before;
    }
    let valid = documents.iter().filter(|document| !document.is_broken());
    let valid_keys: BTreeSet<_> = valid.map(|document| Outline::of(document).key).collect();
    held_before.retain(|outline| !valid_keys.contains(&outline.key));
    held_before
}

fn has_only_doubtful_input_sets(documents: &[&Document]) -> bool {
    !documents.is_empty() && documents.iter().all(|document| document.kind == Kind::InputSet && !document.certain)
}

fn is_nameless(document: &Document) -> bool {
    document.clues.as_ref().is_none_or(|clues| clues.id.is_none() && clues.name.is_none())
}

/// For a document that may be another tool's, adds to an error's hint how to make belay skip the file.
fn with_exclude_hint(diagnostic: &Diagnostic, document: &Document) -> Diagnostic {
    if let Some(hint) = &diagnostic.hint
        && !document.certain
        && diagnostic.is_error()
        && !diagnostic.suggests_spelling()
    {
        let hint = hint.clone().followed_by("; if this file is not for belay, list it under `exclude` in belay.yaml");
        return diagnostic.clone().hint(hint);
    }
    diagnostic.clone()
}
