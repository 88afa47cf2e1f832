//! Builds a catalog from a snapshot.

use std::collections::btree_map::Entry as MapEntry;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::content_cache::Placeholders;
use super::{Broken, Catalog, Edit, Key, Outline, Problem, Remembered, Slot, Sources, loose, settings};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::snapshot::{Entry, Filter, ObjectId, Objects, PathError, Tree, path_text};
use crate::model::entities::{
    self, Clues, Document, Entity, GitStore, Kind, ParsedFile, SETTINGS_FILE, Settings, Tags,
};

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
                missing_submodules: Vec::new(),
                placeholders: previous.map(|old| Placeholders::after(&old.placeholders)).unwrap_or_default(),
                slots: BTreeMap::new(),
                broken: Vec::new(),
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
            let is_ours = |document: &&Document| {
                // Likeness alone counts for nothing in a file that is known to be for something else.
                if document.is_guessed && (payload.contains(path) || is_in_chart(&tree, path)) {
                    return false;
                }
                document.certain && (document.entity.is_some() || !is_in_chart(&tree, path))
                    || !foreign() && (document.kind != Kind::InputSet || !document.is_broken())
                    || names_files(document) && !payload.contains(path) && !is_in_chart(&tree, path)
            };
            let documents: Vec<&Document> = file.documents.iter().filter(is_ours).collect();
            let troubled = !file.unreadable.is_empty()
                || !file.diagnostics.is_empty()
                || documents.iter().any(|document| document.is_broken());
            let was = if troubled { was() } else { Vec::new() };
            if !documents.is_empty() || !was.is_empty() || troubled && !foreign() {
                loader.add_file(path, file, &documents, was);
            }
        }
        loader.note_missing_submodules(&settings);
        loader.keep_entities_of_missing_submodules(previous, remembered);
        let mut catalog = loader.catalog;
        catalog.parsed = parsed;
        catalog.note_remembered_entities();
        catalog.link_diagnostics = catalog.find_misspelt_names(&mut loader.sources);
        let linked = catalog.link_pipelines(&mut loader.sources);
        catalog.claims.extend(linked);
        // Each entity of a document that will not parse has reported the same error.
        catalog.diagnostics.dedup();
        catalog.edit = previous.and_then(|old| Edit::between(old, &catalog));
        catalog.loose = match previous.zip(catalog.edit.as_ref()) {
            Some((old, edit)) if old.claims == catalog.claims && !edit.touches(old.loose.values()) => old.loose.clone(),
            _ => loose::files(&catalog),
        };
        Ok(catalog)
    }

    /// Counts what broken files used to hold among the broken entities, unless another file has it whole now.
    fn note_remembered_entities(&mut self) {
        for Outline { key, clues, .. } in self.remembered.values().flatten() {
            let Some(Slot { entity: Err(problem), .. }) = self.slots.get(key) else { continue };
            let mut clues = clues.clone().unwrap_or_default();
            if key.kind == Kind::Overrides {
                clues.environments.extend(key.within.clone());
            }
            self.broken.push(Broken { kind: key.kind, id: key.id.clone(), problem: problem.clone(), clues });
        }
    }

    fn outlines(&self, path: &Path) -> Vec<Outline> {
        let file = self.parsed.get(path).filter(|_| self.is_entity_file(path));
        let documents = file.iter().flat_map(|(_, file)| &file.documents);
        documents.filter(|document| !document.is_broken()).map(outline).collect()
    }
}

fn outline(document: &Document) -> Outline {
    let entity = document.entity.as_ref();
    let mut within = entity.and_then(Entity::within).map(str::to_owned);
    let mut tags = Tags::new();
    if let Some(clues) = &document.clues {
        tags.clone_from(&clues.tags);
        // Otherwise it would give way to a set of the same name that is for every pipeline.
        if document.kind == Kind::InputSet && within.is_none() {
            within.clone_from(&clues.pipeline);
        }
    }
    tags.extend(entity.map(|entity| entity.identity().tags.clone()).unwrap_or_default());
    Outline {
        key: Key { kind: document.kind, within, id: document.id.clone() },
        tags,
        paths: entity.map(Entity::named_paths).unwrap_or_default(),
        clues: entity.and_then(Clues::of),
    }
}

/// Tells whether a file's name is that of one that may hold entities or a policy.
pub(super) fn is_candidate(path: &Path) -> bool {
    path.extension().is_some_and(|end| ["yaml", "yml", "rego"].iter().any(|known| end.eq_ignore_ascii_case(known)))
}

fn parse_files(
    tree: &Tree,
    settings: &Settings,
    objects: &dyn Objects,
    previous: Option<&Catalog>,
) -> io::Result<Parsed> {
    let mut found = BTreeMap::new();
    let mut links = Vec::new();
    tree.walk(&mut |path, entry| {
        if path.starts_with(GitStore::PARENT) || !settings.may_hold_entities(path) {
            return;
        }
        match entry {
            Entry::File(file) if is_candidate(path) => drop(found.insert(path.to_owned(), file.id)),
            Entry::Link(_) => links.push(path_text(path)),
            _ => {}
        }
    });
    // A link may lead out of what `include` lists. Each file is read once, where it really is.
    for link in links {
        for path in Filter::new([link]).and_then(|filter| tree.real_paths(&filter)).unwrap_or_default() {
            if let Some(Entry::File(file)) = tree.get(&path)
                && is_candidate(&path)
                && !settings.excludes(&path)
                && !path.starts_with(GitStore::PARENT)
            {
                found.insert(path, file.id);
            }
        }
    }
    let parse = |(path, id): (PathBuf, ObjectId)| {
        let file = match previous.and_then(|old| old.parsed.get(&path)) {
            Some((old_id, file)) if *old_id == id => file.clone(),
            _ => Arc::new(entities::read_file(&path_text(&path), &objects.read(id)?)),
        };
        Ok((path, (id, file)))
    };
    found.into_iter().map(parse).collect()
}

/// Returns the files that entities name as manifests, values or config files.
fn payload_files(tree: &Tree, parsed: &Parsed) -> BTreeSet<PathBuf> {
    let documents = parsed.values().flat_map(|(_, file)| &file.documents);
    let doubtful = |(_, file): &(ObjectId, Arc<ParsedFile>)| {
        !file.diagnostics.is_empty() || file.documents.iter().any(|document| !document.certain || document.is_guessed)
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

fn is_nameless(document: &Document) -> bool {
    document.clues.as_ref().is_none_or(|clues| clues.id.is_none() && clues.name.is_none())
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
        if matches!(self.catalog.tree.get(Path::new(SETTINGS_FILE)), Some(Entry::File(_))) {
            self.catalog.entity_files.insert(SETTINGS_FILE.into());
        }
        let (settings, problems) = settings::read(&self.catalog.tree, objects)?;
        self.catalog.blocker = self.report(problems);
        Ok(settings)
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
            if let Some((problem, clues)) = own_problem.as_ref().zip(document.clues.as_deref()) {
                self.add_broken(document, problem.clone(), clues.clone());
            }
            let outline = outline(document);
            let entity = match (&document.entity, own_problem) {
                // What the file held before is a better guess than a name picked out of broken text.
                (None, _) if is_nameless(document) && lost.iter().any(|old| old.key.kind == document.kind) => continue,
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

    fn add_broken(&mut self, document: &Document, problem: Problem, clues: Clues) {
        if let Some(name) = clues.name.as_ref().filter(|name| **name != document.id) {
            self.catalog.ids_by_name.entry((document.kind, name.clone())).or_insert_with(|| document.id.clone());
        }
        self.catalog.broken.push(Broken { kind: document.kind, id: document.id.clone(), problem, clues });
    }

    fn add(&mut self, Outline { key, tags, paths, .. }: Outline, at: Location, entity: Result<Entity, Problem>) {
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
                let hint = match taken.key().kind {
                    Kind::HealthCheck => "a kind has one health check; join the two with `||` or `&&`",
                    _ => "remove one, or give it another `id`",
                };
                let problem = Diagnostic::error(Code::Redefined, &slot.at, message).hint(hint);
                let problem = self.sources.attach(problem);
                self.catalog.diagnostics.push(problem.clone());
                taken.get_mut().entity = Err(problem.into());
            }
            (Err(problem), Ok(_)) if problem.code != Code::Redefined => drop(taken.insert(slot)),
            (Err(_), Err(_)) => taken.get_mut().tags.extend(slot.tags),
            _ => {}
        }
    }

    /// The entities in a submodule are broken, and not gone, while its commit cannot be read.
    fn keep_entities_of_missing_submodules(&mut self, previous: Option<&Catalog>, remembered: &Remembered) {
        let tree = self.catalog.tree.clone();
        if tree.is_complete() {
            return;
        }
        let mut known = remembered.clone();
        if let Some(old) = previous {
            for path in &old.entity_files {
                known.entry(path_text(path)).or_insert_with(|| old.outlines(path));
            }
        }
        for (file, outlines) in known {
            let is_missing = |folder: &Path| matches!(tree.get(folder), Some(Entry::MissingSubmodule(_)));
            if !Path::new(&file).ancestors().any(is_missing) {
                continue;
            }
            let cause = PathError::Submodule(file.clone().into());
            let problem = Diagnostic::error(Code::Source, &Location::start_of(&file), cause.to_string());
            let unreadable = ParsedFile { unreadable: vec![problem.hint(cause.hint())], ..ParsedFile::default() };
            self.add_file(Path::new(&file), &unreadable, &[], outlines);
        }
    }

    fn note_missing_submodules(&mut self, settings: &Settings) {
        if self.catalog.tree.is_complete() {
            return;
        }
        let Catalog { tree, diagnostics, missing_submodules, .. } = &mut self.catalog;
        tree.walk(&mut |path, entry| {
            if let Entry::MissingSubmodule(commit) = entry
                && !settings.excludes(path)
            {
                missing_submodules.push(path.to_owned());
                let message =
                    format!("commit {commit} of this submodule is not available, so nothing in it can be used");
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
