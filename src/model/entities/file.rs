//! Reads the entities in a file.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::item::Item;
use super::recognise::{self, is_extra, lists_freezes, telling_keys};
use super::slips::{self, Meant};
use super::{
    Clues, Entity, Kind, Problems, Written, connector, dialect, environment, freeze, infrastructure, input_set,
};
use super::{health_check, link, overrides, secret, service, template, triggers};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::snapshot::Placeholder;
use crate::base::yaml::{self, Node, Pair, Parsed};

const LARGEST_FILE: usize = 2 << 20;

#[derive(Debug, Default)]
pub struct ParsedFile {
    pub documents: Vec<Document>,
    /// Problems that belong to no entity.
    pub diagnostics: Vec<Diagnostic>,
    /// Why parts of the file could not be read. These matter only if the file once held entities.
    pub unreadable: Vec<Diagnostic>,
    /// The text of a Rego file that is meant for belay.
    pub policy: Option<String>,
    /// The kinds that its manifests have or define, as ids of health checks.
    pub kubernetes_kinds: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Document {
    pub kind: Kind,
    pub id: String,
    pub at: Location,
    /// As much as could be read; `None` if the YAML would not parse, or has not the shape of an entity.
    pub entity: Option<Entity>,
    pub diagnostics: Vec<Diagnostic>,
    /// False for a document that could as well be Helm values or an application's settings.
    pub certain: bool,
    /// Whether only its likeness to an entity says that it is one.
    pub is_guessed: bool,
    /// What can be told of it, if it is broken.
    pub clues: Option<Box<Clues>>,
}

impl Document {
    pub fn is_broken(&self) -> bool {
        self.entity.is_none() || self.diagnostics.iter().any(Diagnostic::is_error)
    }
}

pub fn read_file(path: &str, bytes: &[u8]) -> ParsedFile {
    let stem = Path::new(path).file_stem().and_then(|stem| stem.to_str()).unwrap_or(path);
    let file: Arc<str> = path.into();
    let (text, valid) = yaml::decode(&bytes[..bytes.len().min(LARGEST_FILE)]);
    if Placeholder::is_lfs_pointer(bytes) {
        let problem = Placeholder::LfsPointer.error(path);
        return ParsedFile { unreadable: vec![problem], ..ParsedFile::default() };
    }
    if path.to_lowercase().ends_with(".rego") {
        return ParsedFile {
            policy: Some(text).filter(|text| crate::base::policy::is_ours(text)),
            ..ParsedFile::default()
        };
    }
    let whole = |problem| vec![Parsed { root: None, problems: vec![problem], text: &text, first_line: 1 }];
    let documents = if bytes.len() > LARGEST_FILE {
        let problem = Diagnostic::error(Code::Limit, &Location::start_of(path), "an entity file may be 2 MiB at most");
        whole(problem.hint("split it into several files"))
    } else if !valid {
        let problem = Diagnostic::error(Code::Syntax, &Location::start_of(path), "this file is not valid UTF-8");
        whole(problem.hint("save it as UTF-8").pointing_at("\u{fffd}"))
    } else {
        yaml::parse(&file, &text)
    };
    let mut parsed = ParsedFile::default();
    for mut document in documents {
        // It makes one text of a key and its value, which may then pass for something that is no entity.
        let is_spoilt =
            document.root.as_ref().is_none_or(|root| matches!(root.pairs(), [only] if only.value.pairs().is_empty()));
        if let Some(problem) = no_break_space(&file, &document).filter(|_| is_spoilt) {
            (document.root, document.problems) = (None, vec![problem]);
        }
        parsed.kubernetes_kinds.extend(document.root.iter().flat_map(health_check::kinds_in));
        match &document.root {
            Some(root) => parsed.read_document(&file, root, &document, stem),
            None if document.problems.is_empty() => {}
            None => parsed.salvage(&file, document, stem),
        }
    }
    parsed.documents.shrink_to_fit();
    parsed
}

/// Text that is pasted from a web page often has these.
fn no_break_space(file: &Arc<str>, document: &Parsed) -> Option<Diagnostic> {
    let (index, (key, _)) = document.text.lines().enumerate().find_map(|(index, line)| {
        Some((index, line.split_once(':').filter(|(_, rest)| rest.starts_with('\u{a0}'))?))
    })?;
    let at = Location { file: file.clone(), line: document.first_line + index, column: key.chars().count() + 2 };
    Some(
        Diagnostic::error(Code::Syntax, &at, "not valid YAML: a no-break space follows this key")
            .hint("type an ordinary space in its place"),
    )
}

/// Reads an entity. One in the form of a v0 export is read again without the keys that Harness would pass over.
fn read_leniently(kind: Kind, mut body: Node, stem: &str, problems: &Problems) -> Option<Entity> {
    if dialect::ignored::is_v0(&body) {
        let found = Problems::default();
        let entity = read_entity(kind, body.clone(), stem, &found);
        let warnings = dialect::ignored::remove(&mut body, &found.borrow());
        if warnings.is_empty() {
            problems.borrow_mut().extend(found.into_inner());
            return entity;
        }
        problems.borrow_mut().extend(warnings);
    }
    read_entity(kind, body, stem, problems)
}

pub(super) fn read_entity(kind: Kind, mut body: Node, stem: &str, problems: &Problems) -> Option<Entity> {
    dialect::entity(kind, &mut body, problems);
    if matches!(kind, Kind::Service | Kind::Environment | Kind::Infrastructure | Kind::Overrides) {
        let owner =
            body.text_at(&["environmentRef"]).or(body.text_at(&["environment"])).filter(|_| kind == Kind::Overrides);
        let owner = owner.or(body.id()).unwrap_or(stem).to_owned();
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
        Kind::Notification => Entity::Notification(super::notification::read(item, stem, false)?.into()),
        Kind::HealthCheck => Entity::HealthCheck(health_check::read(item, stem)?.into()),
        Kind::Pipeline => {
            let (pipeline, found) = Written::new(body, stem).link(None, &[], &Default::default());
            problems.borrow_mut().extend(found);
            Entity::Pipeline(pipeline?.into())
        }
    })
}

/// Other tools have root keys such as `template` and `inputs`, and their files may not be YAML yet.
fn is_surely(kind: Kind, text: &str) -> bool {
    kind < Kind::Template || telling_keys(kind).iter().any(|key| text.contains(&format!(" {key}:")))
}

impl ParsedFile {
    fn read_document(&mut self, file: &Arc<str>, root: &Node, document: &Parsed, stem: &str) {
        let pairs: Vec<&Pair> = root.pairs().iter().filter(|pair| !is_extra(&pair.key)).collect();
        let problems = RefCell::new(document.problems.clone());
        let mut is_guessed = false;
        let (kind, entity, certain) = match pairs.as_slice() {
            // A freeze that is passed over would fail open, so a list of them is a broken one.
            [only]
                if ["freeze", "freezes"].contains(&only.key.as_str())
                    && lists_freezes(Item::new(&only.value, &problems)) =>
            {
                let problem =
                    Diagnostic::error(Code::InvalidValue, &only.at, "a document holds one freeze, under `freeze`");
                problems
                    .borrow_mut()
                    .push(problem.hint("give each its own `freeze:`, with a line of `---` between them"));
                (Kind::Freeze, None, true)
            }
            _ if let Some((kind, body, certain)) = recognise::entity(root, &pairs) => {
                (kind, read_leniently(kind, body, stem, &problems), certain)
            }
            _ => match (pairs.as_slice(), slips::meant_entities(file, document)) {
                // Its root key is right, so its reader can say what is wrong further in.
                ([only], meant) if meant.len() == 1 && meant[0].problem.is_none() => {
                    if !meant[0].has_telling_keys && meant[0].kind != Kind::Overrides {
                        return;
                    }
                    is_guessed = true;
                    (
                        meant[0].kind,
                        read_leniently(meant[0].kind, only.value.clone(), stem, &problems),
                        meant[0].certain,
                    )
                }
                (_, meant) if meant.is_empty() => return self.diagnostics.extend(recognise::near_miss(&pairs)),
                (_, meant) => return self.add_meant(meant, &[], stem),
            },
        };
        let mut diagnostics = problems.into_inner();
        diagnostics.extend(slips::joined_items(root, document));
        if !diagnostics.iter().any(Diagnostic::is_error) {
            diagnostics.extend(slips::outdented_variables(root));
        }
        let id = entity.as_ref().map_or(stem, |entity| &entity.identity().id).to_owned();
        let at = pairs[0].at.clone();
        let mut read = Document { kind, id, at, entity, diagnostics, certain, is_guessed, clues: None };
        if read.is_broken() {
            // A missing `---` hides an entity behind another with the same root key, or among a bare pipeline's keys.
            let mut others = slips::meant_entities(file, document);
            let is_bare = pairs.len() > 1;
            others
                .retain(|other| other.certain && !(is_bare && matches!(other.kind, Kind::Service | Kind::Environment)));
            if others.len() > 1 && !is_bare {
                return self.add_meant(others, &[], stem);
            }
            if is_bare {
                self.add_meant(others, &[], stem);
            }
            let clues = slips::clues(kind, document.text);
            if read.id == stem {
                read.id = guessed_id(&clues, stem);
            }
            read.clues = Some(clues.into());
        }
        self.documents.push(read);
    }

    /// Adds each as a broken entity. The parser's errors, if there are any, are the more exact.
    fn add_meant(&mut self, meant: Vec<Meant>, syntax_errors: &[Diagnostic], stem: &str) {
        for Meant { kind, at, clues, certain, problem, .. } in meant {
            let diagnostics = match problem {
                Some(problem) if syntax_errors.is_empty() => vec![problem],
                // The parser stumbles only on the line after a root key that has no colon.
                Some(problem) if problem.at == at && syntax_errors[0].at.line > at.line => vec![problem],
                None if syntax_errors.is_empty() => {
                    let problem = Diagnostic::error(Code::NotAnEntity, &at, format!("this {kind} cannot be read"));
                    vec![problem.hint(format!("make `{}:` the document's only root key", kind.key()))]
                }
                _ => syntax_errors.to_vec(),
            };
            let id = guessed_id(&clues, stem);
            let clues = Some(clues.into());
            self.documents.push(Document { kind, id, at, entity: None, diagnostics, certain, is_guessed: true, clues });
        }
    }

    /// Works out which entities a document that will not parse was meant to hold.
    fn salvage(&mut self, file: &Arc<str>, document: Parsed, stem: &str) {
        let mut meant = slips::meant_entities(file, &document);
        let Some((index, kind)) = kind_by_first_key(document.text) else {
            if meant.is_empty() {
                self.unreadable.extend(document.problems.iter().cloned());
            }
            return self.add_meant(meant, &document.problems, stem);
        };
        let at = Location { file: file.clone(), line: document.first_line + index, column: 1 };
        let own = meant.iter().position(|other| other.at == at).map(|position| meant.remove(position));
        self.add_meant(meant, &document.problems, stem);
        let has_telling_key = telling_keys(kind).iter().any(|key| document.text.contains(&format!("{key}:")));
        if own.is_none() && !has_telling_key && slips::has_foreign_keys(kind, document.text) {
            return self.unreadable.extend(document.problems);
        }
        let clues = slips::clues(kind, document.text);
        self.documents.push(Document {
            kind,
            id: guessed_id(&clues, stem),
            at,
            entity: None,
            certain: has_telling_key || own.is_some_and(|own| own.certain),
            diagnostics: document.problems,
            is_guessed: false,
            clues: Some(clues.into()),
        });
    }
}

/// Returns the kind that the first root key of a document names outright, with that key's line.
fn kind_by_first_key(text: &str) -> Option<(usize, Kind)> {
    for (index, line) in text.lines().enumerate() {
        let key = line.split(':').next().unwrap_or_default().trim_matches(['"', '\'', ' ']);
        if line.starts_with([' ', '\t']) || !key.starts_with(char::is_alphabetic) || is_extra(key) {
            continue;
        }
        if key == "stages" && text.contains("service:") {
            return Some((index, Kind::Pipeline));
        }
        return Kind::of_root(key).filter(|kind| is_surely(*kind, text)).map(|kind| (index, kind));
    }
    None
}

fn guessed_id(clues: &Clues, stem: &str) -> String {
    clues.id.as_deref().or(clues.name.as_deref()).unwrap_or(stem).to_owned()
}
