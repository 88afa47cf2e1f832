//! Reads the entities in a file.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::recognise::{self, Recognised, is_extra, lists_freezes, telling_keys};
use super::slips::{self, Meant};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::policy;
use crate::base::snapshot::Placeholder;
use crate::base::yaml::{self, Node, Pair, Parsed};
use crate::model::entities::environment::{self, freeze, infrastructure, overrides};
use crate::model::entities::pipeline::{input_set, template};
use crate::model::entities::read::item::Item;
use crate::model::entities::service::{self, health_check};
use crate::model::entities::{
    Clues, Entity, Kind, PipelineSource, Problems, connector, dialect, link, notification, secret, triggers,
};

const MAX_FILE_SIZE: usize = 2 << 20;

/// What one YAML or Rego file holds.
#[derive(Debug, Default)]
pub struct ParsedFile {
    pub documents: Vec<Document>,
    /// Problems that belong to no entity.
    pub diagnostics: Vec<Diagnostic>,
    /// Why parts of the file could not be read. These matter only if the file once held entities.
    pub unreadable: Vec<Diagnostic>,
    /// The text of a Rego file that is meant for belay.
    pub policy: Option<String>,
    /// The Kubernetes kinds that the file's manifests have or define, as ids of health checks.
    pub kubernetes_kinds: BTreeSet<String>,
}

/// A YAML document that is an entity, or seems to be meant as one.
#[derive(Debug)]
pub struct Document {
    pub kind: Kind,
    pub id: String,
    pub at: Location,
    /// As much as could be read; `None` if the YAML would not parse, or does not have the shape of an entity.
    pub entity: Option<Entity>,
    pub diagnostics: Vec<Diagnostic>,
    /// False for a document that could as well be Helm values or an application's settings.
    pub certain: bool,
    /// Whether the document only resembles an entity, and was not recognised as one outright.
    pub is_guessed: bool,
    /// What can still be told of the entity, if it is broken.
    pub clues: Option<Box<Clues>>,
}

impl Document {
    pub fn is_broken(&self) -> bool {
        self.entity.is_none() || self.diagnostics.iter().any(Diagnostic::is_error)
    }
}

/// Reads a file by itself. Bad input gives diagnostics, and as much of each entity as could be read.
pub fn read_file(path: &str, bytes: &[u8]) -> ParsedFile {
    if Placeholder::is_lfs_pointer(bytes) {
        let problem = Placeholder::LfsPointer.error(path);
        return ParsedFile { unreadable: vec![problem], ..ParsedFile::default() };
    }
    let yaml::Decoded { text, is_valid: is_utf8 } = yaml::decode(&bytes[..bytes.len().min(MAX_FILE_SIZE)]);
    if path.to_lowercase().ends_with(".rego") {
        let policy = if policy::is_ours(&text) { Some(text) } else { None };
        return ParsedFile { policy, ..ParsedFile::default() };
    }

    let file: Arc<str> = path.into();
    let unparsed = |problem| vec![Parsed { root: None, problems: vec![problem], text: &text, first_line: 1 }];
    let documents = if bytes.len() > MAX_FILE_SIZE {
        let problem = Diagnostic::error(Code::Limit, &Location::start_of(path), "an entity file may be 2 MiB at most");
        unparsed(problem.hint("split it into several files"))
    } else if !is_utf8 {
        let problem = Diagnostic::error(Code::Syntax, &Location::start_of(path), "this file is not valid UTF-8");
        unparsed(problem.hint("save it as UTF-8").pointing_at("\u{fffd}"))
    } else {
        yaml::parse(&file, &text)
    };

    let stem = Path::new(path).file_stem().and_then(|stem| stem.to_str()).unwrap_or(path);
    let mut reader = FileReader { file: &file, stem, parsed: ParsedFile::default() };
    for document in documents {
        reader.add(document);
    }
    reader.parsed.documents.shrink_to_fit();
    reader.parsed
}

/// Finds a no-break space after a key, which text that is pasted from a web page often has.
fn no_break_space(file: &Arc<str>, document: &Parsed) -> Option<Diagnostic> {
    for (index, line) in document.text.lines().enumerate() {
        if let Some((key, rest)) = line.split_once(':')
            && rest.starts_with('\u{a0}')
        {
            let column = key.chars().count() + 2;
            let at = Location { file: file.clone(), line: document.first_line + index, column };
            let error = Diagnostic::error(Code::Syntax, &at, "not valid YAML: a no-break space follows this key");
            return Some(error.hint("type an ordinary space in its place"));
        }
    }
    None
}

/// Reads an entity. A v0 export is read a second time, without the unknown keys that Harness would ignore.
fn read_leniently(kind: Kind, mut body: Node, stem: &str, problems: &Problems) -> Option<Entity> {
    if dialect::ignored::is_v0(&body) {
        let first_problems = Problems::default();
        let entity = read_entity(kind, body.clone(), stem, &first_problems);
        let warnings = dialect::ignored::remove(&mut body, &first_problems.borrow());
        if warnings.is_empty() {
            problems.borrow_mut().extend(first_problems.into_inner());
            return entity;
        }
        problems.borrow_mut().extend(warnings);
    }
    read_entity(kind, body, stem, problems)
}

/// Reads what is under an entity's root key. `stem` is the id of an entity that has none.
pub(crate) fn read_entity(kind: Kind, mut body: Node, stem: &str, problems: &Problems) -> Option<Entity> {
    dialect::entity(kind, &mut body, problems);
    if matches!(kind, Kind::Service | Kind::Environment | Kind::Infrastructure | Kind::Overrides) {
        let owner = owner_of_inputs(kind, &body).unwrap_or(stem).to_owned();
        link::declare_holes(&mut body, Some(&owner), problems);
    }
    let item = Item::new(&body, problems);
    Some(match kind {
        Kind::Service => Entity::Service(service::read(item, stem)?.into()),
        Kind::Environment => Entity::Environment(environment::read(item, stem)?.into()),
        Kind::Infrastructure => Entity::Infrastructure(infrastructure::read(item, stem)?.into()),
        Kind::Freeze => Entity::Freeze(freeze::read(item, stem)?.into()),
        Kind::Secret => Entity::Secret(secret::read(item, stem)?.into()),
        Kind::Template => Entity::Template(template::read(item, stem)?.into()),
        Kind::InputSet => Entity::InputSet(input_set::read(item, stem)?.into()),
        Kind::Trigger => Entity::Trigger(triggers::read_entity(item, stem)?.into()),
        Kind::Connector => Entity::Connector(connector::read(item, stem)?.into()),
        Kind::EnvironmentGroup => Entity::EnvironmentGroup(environment::read_group(item, stem)?.into()),
        Kind::Overrides => Entity::Overrides(overrides::read(item)?.into()),
        Kind::Variable => Entity::Variable(connector::read_variable(item, stem)?.into()),
        Kind::Notification => {
            Entity::Notification(notification::read(item, stem, notification::Owner::Repository)?.into())
        }
        Kind::HealthCheck => Entity::HealthCheck(health_check::read(item, stem)?.into()),
        Kind::Pipeline => {
            let (pipeline, found) = PipelineSource::new(body, stem).link(None, &[], &Default::default());
            problems.borrow_mut().extend(found);
            Entity::Pipeline(pipeline?.into())
        }
    })
}

/// Returns the id that the names of an entity's `<+input>`s start with. For overrides, that is their environment's.
fn owner_of_inputs(kind: Kind, body: &Node) -> Option<&str> {
    if kind == Kind::Overrides
        && let Some(environment) = body.text_at(&["environmentRef"]).or(body.text_at(&["environment"]))
    {
        return Some(environment);
    }
    body.id()
}

/// Gathers what the documents of one file hold.
struct FileReader<'a> {
    file: &'a Arc<str>,
    /// The file's name without its extension, which is the id of an entity that has none.
    stem: &'a str,
    parsed: ParsedFile,
}

impl FileReader<'_> {
    fn add(&mut self, mut document: Parsed) {
        // A no-break space makes one text of a key and its value, which may then pass for something that is no entity.
        let may_be_garbled = match &document.root {
            Some(root) => matches!(root.pairs(), [only] if only.value.pairs().is_empty()),
            None => true,
        };
        if may_be_garbled && let Some(problem) = no_break_space(self.file, &document) {
            document.root = None;
            document.problems = vec![problem];
        }
        match &document.root {
            Some(root) => {
                self.parsed.kubernetes_kinds.extend(health_check::kinds_in(root));
                self.add_valid_yaml(root, &document);
            }
            None if document.problems.is_empty() => {}
            None => self.add_invalid_yaml(document),
        }
    }

    fn add_valid_yaml(&mut self, root: &Node, document: &Parsed) {
        let root_keys: Vec<&Pair> = root.pairs().iter().filter(|pair| !is_extra(&pair.key)).collect();
        let Some(mut read) = self.read_document(root, &root_keys, document) else { return };
        read.diagnostics.extend(slips::joined_items(root, document));
        if !read.diagnostics.iter().any(Diagnostic::is_error) {
            read.diagnostics.extend(slips::outdented_variables(root));
        }
        if !read.is_broken() {
            self.parsed.documents.push(read);
            return;
        }

        // A missing `---` hides an entity behind another with the same root key, or among a bare pipeline's keys.
        let mut meant = slips::meant_entities(self.file, document);
        meant.retain(|entity| entity.certain);
        let is_bare = root_keys.len() > 1;
        if is_bare {
            // A bare pipeline has a `service` and an `environment` of its own.
            meant.retain(|entity| !matches!(entity.kind, Kind::Service | Kind::Environment));
            self.add_broken(meant, &[]);
        } else if meant.len() > 1 {
            self.add_broken(meant, &[]);
            return;
        }

        let clues = slips::clues(read.kind, document.text);
        if read.id == self.stem {
            read.id = guessed_id(&clues, self.stem);
        }
        read.clues = Some(clues.into());
        self.parsed.documents.push(read);
    }

    /// Reads a document as one entity. Failing that, this records what the document seems to be, and returns `None`.
    fn read_document(&mut self, root: &Node, root_keys: &[&Pair], document: &Parsed) -> Option<Document> {
        let problems = Problems::new(document.problems.clone());
        if let [only] = root_keys
            && matches!(only.key.as_str(), "freeze" | "freezes")
            && lists_freezes(Item::new(&only.value, &problems))
        {
            // Ignoring a freeze would let deployments through, so a list of freezes counts as a broken freeze.
            let error = Diagnostic::error(Code::InvalidValue, &only.at, "a document holds one freeze, under `freeze`");
            problems.borrow_mut().push(error.hint("give each its own `freeze:`, with a line of `---` between them"));
            return Some(self.document(Kind::Freeze, None, only, problems));
        }

        if let Some(Recognised { kind, body, certain }) = recognise::entity(root, root_keys) {
            let entity = read_leniently(kind, body, self.stem, &problems);
            return Some(Document { certain, ..self.document(kind, entity, root_keys[0], problems) });
        }

        let meant = slips::meant_entities(self.file, document);
        match (root_keys, meant.as_slice()) {
            // The root key is right, so the entity's reader can say what is wrong further in.
            ([only], [guess]) if guess.problem.is_none() => {
                if !guess.has_telling_keys && guess.kind != Kind::Overrides {
                    return None;
                }
                let entity = read_leniently(guess.kind, only.value.clone(), self.stem, &problems);
                let read = self.document(guess.kind, entity, only, problems);
                return Some(Document { certain: guess.certain, is_guessed: true, ..read });
            }
            (_, []) => self.parsed.diagnostics.extend(recognise::near_miss(root_keys)),
            _ => self.add_broken(meant, &[]),
        }
        None
    }

    /// Makes a document that is certainly an entity.
    fn document(&self, kind: Kind, entity: Option<Entity>, first_key: &Pair, problems: Problems) -> Document {
        let id = match &entity {
            Some(entity) => entity.identity().id.clone(),
            None => self.stem.to_owned(),
        };
        let at = first_key.at.clone();
        let diagnostics = problems.into_inner();
        Document { kind, id, at, entity, diagnostics, certain: true, is_guessed: false, clues: None }
    }

    /// Adds the entities that a document was meant to hold, as broken ones.
    fn add_broken(&mut self, meant: Vec<Meant>, syntax_errors: &[Diagnostic]) {
        for entity in meant {
            self.parsed.documents.push(Document {
                kind: entity.kind,
                id: guessed_id(&entity.clues, self.stem),
                diagnostics: why_unreadable(&entity, syntax_errors),
                at: entity.at,
                entity: None,
                certain: entity.certain,
                is_guessed: true,
                clues: Some(entity.clues.into()),
            });
        }
    }

    /// Works out which entities a document that will not parse was meant to hold.
    fn add_invalid_yaml(&mut self, document: Parsed) {
        let mut meant = slips::meant_entities(self.file, &document);
        let Some((line_index, kind)) = kind_by_first_key(document.text) else {
            if meant.is_empty() {
                self.parsed.unreadable.extend(document.problems);
            } else {
                self.add_broken(meant, &document.problems);
            }
            return;
        };

        // The first key names its entity outright, so only the other entities are guesses.
        let at = Location { file: self.file.clone(), line: document.first_line + line_index, column: 1 };
        let first = meant.iter().position(|entity| entity.at == at).map(|index| meant.remove(index));
        self.add_broken(meant, &document.problems);

        let has_telling_key = telling_keys(kind).iter().any(|key| document.text.contains(&format!("{key}:")));
        if first.is_none() && !has_telling_key && slips::has_foreign_keys(kind, document.text) {
            self.parsed.unreadable.extend(document.problems);
            return;
        }
        let clues = slips::clues(kind, document.text);
        self.parsed.documents.push(Document {
            kind,
            id: guessed_id(&clues, self.stem),
            at,
            entity: None,
            certain: has_telling_key || first.is_some_and(|first| first.certain),
            diagnostics: document.problems,
            is_guessed: false,
            clues: Some(clues.into()),
        });
    }
}

/// Chooses the errors for an entity that could not be read. The parser's errors, if there are any, are more exact.
fn why_unreadable(entity: &Meant, syntax_errors: &[Diagnostic]) -> Vec<Diagnostic> {
    match (&entity.problem, syntax_errors.first()) {
        (Some(problem), None) => vec![problem.clone()],
        // The parser stumbles only on the line after a root key that has no colon.
        (Some(problem), Some(error)) if problem.at == entity.at && error.at.line > entity.at.line => {
            vec![problem.clone()]
        }
        (_, Some(_)) => syntax_errors.to_vec(),
        (None, None) => {
            let kind = entity.kind;
            let problem = Diagnostic::error(Code::NotAnEntity, &entity.at, format!("this {kind} cannot be read"));
            vec![problem.hint(format!("make `{}:` the document's only root key", kind.key()))]
        }
    }
}

/// Returns the kind that the first root key of a document names outright, after the index of that key's line.
fn kind_by_first_key(text: &str) -> Option<(usize, Kind)> {
    for (index, line) in text.lines().enumerate() {
        let key = line.split(':').next().unwrap_or_default().trim_matches(['"', '\'', ' ']);
        if line.starts_with([' ', '\t']) || !key.starts_with(char::is_alphabetic) || is_extra(key) {
            continue;
        }
        if key == "stages" && text.contains("service:") {
            return Some((index, Kind::Pipeline));
        }
        let kind = Kind::of_root(key)?;
        // Another tool's file may have such a root key, and may be a template that is not valid YAML yet.
        if kind.has_common_root_key() && !telling_keys(kind).iter().any(|key| text.contains(&format!(" {key}:"))) {
            return None;
        }
        return Some((index, kind));
    }
    None
}

fn guessed_id(clues: &Clues, stem: &str) -> String {
    clues.id.as_deref().or(clues.name.as_deref()).unwrap_or(stem).to_owned()
}
