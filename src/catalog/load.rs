//! Builds a catalog from a snapshot.

use std::collections::btree_map::Entry as MapEntry;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Catalog, Edit, Key, Outline, Problem, Remembered, Slot, Sources, loose};
use crate::diagnostic::{Code, Diagnostic, Location};
use crate::snapshot::{Entry, Filter, ObjectId, Objects, PathError, Tree, path_text};
use crate::spec::{self, Document, Entity, GitStore, Kind, ParsedFile, SETTINGS_FILE, Settings};

type Parsed = BTreeMap<PathBuf, (ObjectId, Arc<ParsedFile>)>;

impl Catalog {
    /// Reads the entities of `tree`. Only reading `objects` can fail; bad files give diagnostics.
    ///
    /// `previous` spares parsing, and says what files that have just broken used to hold.
    /// `remembered` says the same of files that broke earlier.
    pub fn load(
        tree: Arc<Tree>,
        objects: &dyn Objects,
        previous: Option<&Self>,
        remembered: &Remembered,
    ) -> io::Result<Self> {
        let mut loader = Loader {
            sources: Sources::new(&tree, objects),
            catalog: Self {
                edit: None,
                claims: Vec::new(),
                tree: tree.clone(),
                diagnostics: Vec::new(),
                link_diagnostics: Vec::new(),
                blocker: None,
                remembered: Remembered::new(),
                loose: BTreeMap::new(),
                loose_digest: Default::default(),
                slots: BTreeMap::new(),
                ids_by_name: BTreeMap::new(),
                entity_files: BTreeSet::new(),
                parsed: Parsed::new(),
                notes: Default::default(),
                earlier_notes: previous.and_then(|old| Some(old.notes.lock().ok()?.clone())).unwrap_or_default(),
            },
        };
        let settings = loader.settings(objects)?;
        let parsed = parse_files(&tree, &settings, objects, previous)?;
        let payload = payload_files(&tree, &parsed);
        for (path, (_, file)) in &parsed {
            let name = path_text(path);
            loader.catalog.entity_files.extend(file.policy.as_ref().map(|_| path.clone()));
            let was = || {
                remembered.get(&name).cloned().or_else(|| previous.map(|old| old.outlines(path))).unwrap_or_default()
            };
            let foreign = || payload.contains(path) || is_helm_values(&tree, path);
            let documents: Vec<&Document> = file
                .documents
                .iter()
                .filter(|document| {
                    document.certain && (document.entity.is_some() || !is_in_chart(&tree, path))
                        || !foreign() && (document.kind != Kind::InputSet || !document.is_broken())
                        || names_files(document) && !payload.contains(path) && !is_in_chart(&tree, path)
                })
                .collect();
            let troubled = !file.unreadable.is_empty()
                || !file.diagnostics.is_empty()
                || documents.iter().any(|document| document.is_broken());
            let was = if troubled { was() } else { Vec::new() };
            if !documents.is_empty() || !was.is_empty() || troubled && !foreign() {
                loader.add_file(path, file, &documents, was);
            }
        }
        loader.warn_of_submodules();
        let mut catalog = loader.catalog;
        let linked = catalog.link_pipelines(&mut loader.sources);
        catalog.claims.extend(linked);
        catalog.parsed = parsed;
        catalog.edit = previous.and_then(|old| Edit::between(old, &catalog));
        catalog.loose = match previous.zip(catalog.edit.as_ref()) {
            Some((old, edit)) if old.claims == catalog.claims && !edit.touches(old.loose.values()) => old.loose.clone(),
            _ => loose::files(&catalog),
        };
        Ok(catalog)
    }

    fn outlines(&self, path: &Path) -> Vec<Outline> {
        let file = self.parsed.get(path).filter(|_| self.is_entity_file(path));
        let documents = file.iter().flat_map(|(_, file)| &file.documents);
        documents.filter(|document| !document.is_broken()).map(outline).collect()
    }
}

fn outline(document: &Document) -> Outline {
    let entity = document.entity.as_ref();
    Outline {
        key: Key {
            kind: document.kind,
            within: entity.and_then(Entity::within).map(str::to_owned),
            id: document.id.clone(),
        },
        tags: entity.map(|entity| entity.identity().tags.clone()).unwrap_or_default(),
        paths: entity.map(Entity::named_paths).unwrap_or_default(),
    }
}

fn parse_files(
    tree: &Tree,
    settings: &Settings,
    objects: &dyn Objects,
    previous: Option<&Catalog>,
) -> io::Result<Parsed> {
    let mut found = Vec::new();
    tree.walk(&mut |path, entry| {
        let is_candidate = path
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml") || end == "rego");
        if let (Entry::File(file), true) =
            (entry, is_candidate && !path.starts_with(GitStore::PARENT) && settings.may_hold_entities(path))
        {
            found.push((path.to_owned(), file.id));
        }
    });
    let parse = |(path, id): (PathBuf, ObjectId)| {
        let file = match previous.and_then(|old| old.parsed.get(&path)) {
            Some((old_id, file)) if *old_id == id => file.clone(),
            _ => Arc::new(spec::read_file(&path_text(&path), &objects.read(id)?)),
        };
        Ok((path, (id, file)))
    };
    found.into_iter().map(parse).collect()
}

/// Returns the files that entities name as manifests, values or config files.
fn payload_files(tree: &Tree, parsed: &Parsed) -> BTreeSet<PathBuf> {
    let documents = parsed.values().flat_map(|(_, file)| &file.documents);
    let doubtful = |(_, file): &(ObjectId, Arc<ParsedFile>)| {
        !file.diagnostics.is_empty() || file.documents.iter().any(|document| !document.certain)
    };
    if !parsed.values().any(doubtful) {
        return BTreeSet::new();
    }
    let paths = documents.flat_map(|document| &document.entity).flat_map(Entity::payload_paths);
    paths.filter_map(|path| tree.real_paths(&Filter::new([path]).ok()?).ok()).flatten().collect()
}

fn is_helm_values(tree: &Tree, path: &Path) -> bool {
    let named_values =
        path.iter().any(|part| part.to_string_lossy().split(['.', '-', '_']).any(|word| word == "values"));
    named_values || is_in_chart(tree, path)
}

/// A chart at the root says nothing about the folders beside it, apart from its templates.
fn is_in_chart(tree: &Tree, path: &Path) -> bool {
    let is_chart = |folder: &Path| {
        (!folder.as_os_str().is_empty() || path.starts_with("templates"))
            && tree.get(&folder.join("Chart.yaml")).is_some()
    };
    path.ancestors().skip(1).any(is_chart)
}

fn names_files(document: &Document) -> bool {
    document.entity.as_ref().is_some_and(|entity| !entity.named_paths().is_empty())
}

struct Loader<'a> {
    catalog: Catalog,
    sources: Sources<'a>,
}

impl Loader<'_> {
    /// Records diagnostics, and returns the first error among them.
    fn report(&mut self, diagnostics: impl IntoIterator<Item = Diagnostic>) -> Option<Problem> {
        let start = self.catalog.diagnostics.len();
        self.catalog.diagnostics.extend(diagnostics.into_iter().map(|diagnostic| self.sources.attach(diagnostic)));
        self.catalog.diagnostics[start..].iter().filter(|diagnostic| diagnostic.is_error()).min().cloned().map(Arc::new)
    }

    fn settings(&mut self, objects: &dyn Objects) -> io::Result<Settings> {
        let Some(Entry::File(file)) = self.catalog.tree.get(Path::new(SETTINGS_FILE)) else {
            return Ok(Settings::default());
        };
        let read = Settings::read(&objects.read(file.id)?);
        self.catalog.entity_files.insert(SETTINGS_FILE.into());
        Ok(read.unwrap_or_else(|problems| {
            self.catalog.blocker = self.report(problems);
            Settings::default()
        }))
    }

    fn add_file(&mut self, path: &Path, file: &ParsedFile, documents: &[&Document], was: Vec<Outline>) {
        let is_ours = !documents.is_empty() || !was.is_empty();
        // An entity that belay cannot honour may be a rule meant to stop deployments.
        self.catalog.blocker = self.report(file.diagnostics.clone()).or(self.catalog.blocker.take());
        let mut problem = self.report(file.unreadable.iter().filter(|_| is_ours).cloned());
        // Another tool's `inputs` stays a file that scripts may read.
        let is_certain = |document: &&Document| document.certain || document.kind != Kind::InputSet;
        if is_ours && (documents.is_empty() || documents.iter().any(is_certain)) || !file.diagnostics.is_empty() {
            self.catalog.entity_files.insert(path.to_owned());
        }
        let whole = BTreeSet::from_iter(
            documents
                .iter()
                .filter(|document| !was.is_empty() && !document.is_broken())
                .map(|document| outline(document).key),
        );
        let lost: Vec<Outline> = was.into_iter().filter(|old| !whole.contains(&old.key)).collect();
        for document in documents {
            let own_problem =
                self.report(document.diagnostics.iter().map(|diagnostic| with_way_out(diagnostic, document)));
            problem = problem.or(own_problem.clone());
            let outline = outline(document);
            let entity = match (&document.entity, own_problem) {
                // What the file held before is a better guess than a name picked out of broken text.
                (None, _) if lost.iter().any(|old| old.key.kind == document.kind) => continue,
                (_, Some(problem)) => Err(problem),
                (Some(entity), None) => Ok(entity.clone()),
                (None, None) => continue,
            };
            self.add(outline, document.at.clone(), entity);
        }
        let Some(problem) = problem.or_else(|| file.diagnostics.first().map(|warning| Arc::new(warning.clone())))
        else {
            return;
        };
        for outline in lost.clone() {
            self.add(outline, problem.at.clone(), Err(problem.clone()));
        }
        self.catalog.remembered.extend((!lost.is_empty()).then(|| (path_text(path), lost)));
    }

    fn add(&mut self, Outline { key, tags, paths }: Outline, at: Location, entity: Result<Entity, Problem>) {
        self.catalog.claims.push(paths);
        if let Some(identity) = entity.as_ref().ok().map(Entity::identity).filter(|identity| identity.name != key.id) {
            self.catalog.ids_by_name.entry((key.kind, identity.name.clone())).or_insert_with(|| key.id.clone());
        }
        let slot = Slot { at, tags, entity };
        let mut taken = match self.catalog.slots.entry(key) {
            MapEntry::Vacant(free) => {
                free.insert(slot);
                return;
            }
            MapEntry::Occupied(taken) => taken,
        };
        match (&taken.get().entity, &slot.entity) {
            (Ok(_), Ok(_)) => {
                let message =
                    format!("the {} `{}` is already defined at {}", taken.key().kind, taken.key().id, taken.get().at);
                let problem =
                    Diagnostic::error(Code::Redefined, &slot.at, message).hint("remove one, or give it another `id`");
                let problem = self.sources.attach(problem);
                self.catalog.diagnostics.push(problem.clone());
                taken.get_mut().entity = Err(problem.into());
            }
            (Err(problem), Ok(_)) if problem.code != Code::Redefined => drop(taken.insert(slot)),
            (Err(_), Err(_)) => taken.get_mut().tags.extend(slot.tags),
            _ => {}
        }
    }

    fn warn_of_submodules(&mut self) {
        if self.catalog.tree.is_complete() {
            return;
        }
        let diagnostics = &mut self.catalog.diagnostics;
        self.catalog.tree.walk(&mut |path, entry| {
            if let Entry::MissingSubmodule(commit) = entry {
                let message =
                    format!("commit {commit} of this submodule is not available, so scripts will not find its folder");
                let warning = Diagnostic::warning(Code::Source, &Location::start_of(&path_text(path)), message);
                diagnostics.push(warning.hint(PathError::Submodule(path.into()).hint()));
            }
        });
    }
}

/// A document that may be another tool's gets told how to say so.
fn with_way_out(diagnostic: &Diagnostic, document: &Document) -> Diagnostic {
    match &diagnostic.hint {
        Some(hint) if !document.certain && diagnostic.is_error() && !hint.starts_with("did you mean") => diagnostic
            .clone()
            .hint(format!("{hint}; if this file is not for belay, list it under `exclude` in belay.yaml")),
        _ => diagnostic.clone(),
    }
}
