//! Tells entities from other tools' YAML, and reads them.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use super::item::{Item, same_key};
use super::{Entity, Kind, environment, freeze, infrastructure, pipeline, secret, service};
use crate::diagnostic::{Code, Diagnostic, Location, nearest};
use crate::yaml::{self, Node, Pair, Parsed};

const LARGEST_FILE: usize = 2 << 20;

/// Root keys of Harness entities that belay lacks, and whether going on without one is safe.
const UNSUPPORTED_ROOTS: [(&str, bool); 8] = [
    ("connector", true),
    ("template", true),
    ("trigger", true),
    ("inputSet", true),
    ("overlayInputSet", true),
    ("environmentGroup", true),
    ("infrastructureDefinition", true),
    ("serviceOverrides", false),
];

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
    for document in documents {
        match &document.root {
            Some(root) => parsed.read_document(root, document.problems, stem),
            None if document.problems.is_empty() => {}
            None => parsed.salvage(&file, document, stem),
        }
    }
    parsed
}

fn is_extra(key: &str) -> bool {
    key == "version" || key.starts_with("x-")
}

fn kind_of(key: &str) -> Option<Kind> {
    Kind::ALL.into_iter().find(|kind| kind.key() == key)
}

/// Keys that give away an entity of this kind.
fn telling_keys(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Service => {
            &["artifacts", "manifests", "deployment_type", "config_files", "serviceDefinition", "identifier"]
        }
        Kind::Environment => &["infrastructures", "overrides", "service_overrides", "approvals", "drift", "identifier"],
        Kind::Freeze => &["windows", "environments", "services", "timezone", "identifier"],
        Kind::Secret => &["age"],
        Kind::Infrastructure => &["context", "connector", "uses", "environmentRef", "identifier"],
        Kind::Pipeline => &["stages", "jobs", "on", "service", "environment", "inputs", "template", "identifier"],
    }
}

/// Returns `None` for what is plainly another tool's, else whether the document is surely an entity.
fn certainty(kind: Kind, body: &Node) -> Option<bool> {
    let has = |keys: &[&str]| body.pairs().iter().any(|pair| keys.iter().any(|key| same_key(key, &pair.key)));
    let is_slip =
        |pair: &Pair| nearest(&pair.key, telling_keys(kind).iter().copied().chain(["name", "variables"])).is_some();
    if has(telling_keys(kind)) {
        return Some(true);
    }
    let is_kubernetes_service = kind == Kind::Service
        && !has(&["paths"])
        && (has(&["port", "ports", "targetPort", "annotations", "enabled", "clusterIP"])
            || body.pairs().iter().any(is_service_type));
    let has_own_key = match kind {
        Kind::Service => has(&["paths", "variables", "uses", "description", "tags"]),
        Kind::Environment => has(&["type", "variables"]),
        Kind::Infrastructure => has(&["namespace", "host", "environment", "variables"]),
        Kind::Freeze => has(&["from", "cron"]),
        // Charts have values such as `secret: {name: x}`.
        Kind::Secret => return None,
        Kind::Pipeline => has(&["steps"]),
    };
    (!is_kubernetes_service && (has(&["id"]) || has_own_key || body.pairs().iter().any(is_slip))).then_some(false)
}

fn lists_freezes(list: Item) -> bool {
    !list.is_map()
        && list.items().iter().any(|item| ["windows", "from", "cron"].iter().any(|key| item.peek(key).is_some()))
}

fn is_service_type(pair: &Pair) -> bool {
    matches!(&pair.value.value, yaml::Value::Scalar { text, .. } if ["ClusterIP", "NodePort", "LoadBalancer"].contains(&text.as_str()))
}

impl ParsedFile {
    fn read_document(&mut self, root: &Node, problems: Vec<Diagnostic>, stem: &str) {
        let pairs: Vec<&Pair> = root.pairs().iter().filter(|pair| !is_extra(&pair.key)).collect();
        let problems = RefCell::new(problems);
        let item = Item::new(root, &problems);
        let has_service = |stages: Item| stages.items().iter().any(|stage| stage.peek("service").is_some());
        let has_steps = |stages: Item| stages.items().iter().any(|stage| stage.peek("steps").is_some());
        let (kind, body, certain) = match pairs.as_slice() {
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
                let (id, at) = (stem.to_owned(), only.at.clone());
                return self.documents.push(Document {
                    kind: Kind::Freeze,
                    id,
                    at,
                    entity: None,
                    diagnostics: problems.take(),
                    certain: true,
                });
            }
            [only] if only.key == "freezes" && Item::new(&only.value, &problems).peek("windows").is_some() => {
                (Kind::Freeze, &only.value, true)
            }
            [only] if let Some(kind) = kind_of(&only.key) => match certainty(kind, &only.value) {
                Some(certain) => (kind, &only.value, certain),
                None => return,
            },
            _ if item
                .peek("stages")
                .is_some_and(|stages| has_service(stages) || item.peek("service").is_some() && has_steps(stages))
                && item.peek("pipeline").is_none() =>
            {
                (Kind::Pipeline, root, true)
            }
            _ => return self.note_near_miss(&pairs),
        };
        let body = Item::new(body, &problems);
        let entity = match kind {
            Kind::Service => service::read(body, stem).map(|service| Entity::Service(service.into())),
            Kind::Environment => {
                environment::read(body, stem).map(|environment| Entity::Environment(environment.into()))
            }
            Kind::Infrastructure => infrastructure::read(body, stem).map(|found| Entity::Infrastructure(found.into())),
            Kind::Freeze => freeze::read(body, stem).map(|freeze| Entity::Freeze(freeze.into())),
            Kind::Secret => secret::read(body, stem).map(|secret| Entity::Secret(secret.into())),
            Kind::Pipeline => pipeline::read(body, stem).map(|pipeline| Entity::Pipeline(pipeline.into())),
        };
        let id = entity.as_ref().map_or(stem, |entity| &entity.identity().id).to_owned();
        let at = pairs[0].at.clone();
        self.documents.push(Document { kind, id, at, entity, diagnostics: problems.into_inner(), certain });
    }

    fn note_near_miss(&mut self, pairs: &[&Pair]) {
        let mut pairs = pairs.to_vec();
        // An entity may stand anywhere among the keys that keep it from being one.
        pairs.sort_by_key(|pair| kind_of(&pair.key).is_none_or(|kind| certainty(kind, &pair.value) != Some(true)));
        let Some((first, others)) = pairs.split_first() else { return };
        let warn = |at, message: String| Diagnostic::warning(Code::NotAnEntity, at, message);
        let has_name = first.value.pairs().iter().any(|pair| ["name", "id", "identifier"].contains(&pair.key.as_str()));
        let has_environment = first.value.pairs().iter().any(|pair| pair.key == "environmentRef");
        let unsupported = UNSUPPORTED_ROOTS.iter().find(|(key, _)| *key == first.key);
        let diagnostic = match (kind_of(&first.key), others.first()) {
            (None, None)
                if let Some((key, harmless)) =
                    unsupported.filter(|(_, harmless)| if *harmless { has_name } else { has_environment }) =>
            {
                let report = if *harmless { Diagnostic::warning } else { Diagnostic::error };
                report(Code::Unsupported, &first.at, format!("belay does not support `{key}` entities"))
                    .hint("remove it, or list the file under `exclude` in belay.yaml")
            }
            (None, None) => {
                let Some(kind) = nearest(&first.key, Kind::ALL.map(Kind::key)).and_then(kind_of) else { return };
                // `services:` is Compose's, and holds names rather than an entity's keys.
                let plural = first.key.strip_suffix('s') == Some(kind.key());
                if !(has_name || !plural && certainty(kind, &first.value).is_some()) {
                    return;
                }
                warn(&first.at, format!("`{}` names no entity, so this document is ignored", first.key))
                    .hint(format!("did you mean `{kind}`?"))
            }
            (Some(kind), Some(stray)) => {
                let belongs =
                    telling_keys(kind).contains(&stray.key.as_str()) && (has_name || first.value.pairs().is_empty());
                if !belongs
                    && certainty(kind, &first.value) != Some(true)
                    && !(has_name && kind_of(&stray.key).is_some())
                {
                    return;
                }
                let hint = match kind_of(&stray.key) {
                    Some(_) if !belongs => "put a line with `---` between entities".to_owned(),
                    _ => format!("indent `{0}` under `{kind}`; if it only holds anchors, call it `x-{0}`", stray.key),
                };
                warn(
                    &stray.at,
                    format!("`{}` stands beside `{kind}`, so this document is not read as an entity", stray.key),
                )
                .hint(hint)
            }
            _ => return,
        };
        self.diagnostics.push(diagnostic);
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
                kind_of(&key).or((key == "stages" && document.text.contains("service:")).then_some(Kind::Pipeline))?,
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
