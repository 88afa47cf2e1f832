//! Reads the entities in a file.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use super::item::Item;
use super::recognise::{self, is_extra, lists_freezes, telling_keys};
use super::{Entity, Kind, Problems, Written, connector, dialect, environment, freeze, infrastructure, input_set};
use super::{link, overrides, secret, service, template, triggers};
use crate::diagnostic::{Code, Diagnostic, Location};
use crate::yaml::{self, Node, Pair, Parsed};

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
}

#[derive(Debug)]
pub struct Document {
    pub kind: Kind,
    pub id: String,
    pub at: Location,
    /// As much as could be read; `None` if the YAML would not parse.
    pub entity: Option<Entity>,
    pub diagnostics: Vec<Diagnostic>,
    /// False for a document that could as well be Helm values or an application's settings.
    pub certain: bool,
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
    if path.ends_with(".rego") {
        return ParsedFile { policy: Some(text).filter(|text| crate::policy::is_ours(text)), ..ParsedFile::default() };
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
        match &document.root {
            Some(root) => parsed.read_document(root, document.problems, stem),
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
    fn read_document(&mut self, root: &Node, problems: Vec<Diagnostic>, stem: &str) {
        let pairs: Vec<&Pair> = root.pairs().iter().filter(|pair| !is_extra(&pair.key)).collect();
        let problems = RefCell::new(problems);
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
            _ => match recognise::entity(root, &pairs) {
                Some((kind, body, certain)) => (kind, read_entity(kind, body, stem, &problems), certain),
                None => return self.diagnostics.extend(recognise::near_miss(&pairs)),
            },
        };
        let id = entity.as_ref().map_or(stem, |entity| &entity.identity().id).to_owned();
        let at = pairs[0].at.clone();
        self.documents.push(Document { kind, id, at, entity, diagnostics: problems.into_inner(), certain });
    }

    /// Works out which entity a document that will not parse was meant to be.
    fn salvage(&mut self, file: &Arc<str>, document: Parsed, stem: &str) {
        let key_of = |line: &str| {
            Some(line.split(':').next()?.trim_matches(['"', '\'', ' ']).to_owned())
                .filter(|key| key.starts_with(char::is_alphabetic))
        };
        let is_root = |line: &&str| !line.starts_with([' ', '\t', '#']);
        let mut roots = document.text.lines().enumerate().filter(|(_, line)| is_root(line));
        let first = roots.find_map(|(index, line)| Some((index, key_of(line).filter(|key| !is_extra(key))?)));
        let Some((index, kind)) = first.and_then(|(index, key)| {
            Some((
                index,
                Kind::of_root(&key)
                    .filter(|kind| is_surely(*kind, document.text))
                    .or((key == "stages" && document.text.contains("service:")).then_some(Kind::Pipeline))?,
            ))
        }) else {
            return self.unreadable.extend(document.problems);
        };
        let body: Vec<&str> =
            document.text.lines().skip(index + 1).filter(|line| !line.trim_start().starts_with('#')).collect();
        let indent = |line: &str| line.len() - line.trim_start().len();
        let level = body.iter().find(|line| !line.trim().is_empty()).map(|line| indent(line));
        let value = |key: &str| {
            let line = body
                .iter()
                .find(|line| Some(indent(line)) == level && key_of(line.trim_start()).as_deref() == Some(key))?;
            let value = line.split_once(':')?.1.split(" #").next()?.trim_matches(['"', '\'', ' ']);
            (!value.is_empty()).then_some(value)
        };
        self.documents.push(Document {
            kind,
            id: ["id", "identifier", "name"].into_iter().find_map(value).unwrap_or(stem).to_owned(),
            at: Location { file: file.clone(), line: document.first_line + index, column: 1 },
            entity: None,
            certain: telling_keys(kind).iter().any(|key| document.text.contains(&format!("{key}:"))),
            diagnostics: document.problems,
        });
    }
}
