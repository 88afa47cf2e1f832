//! Tells entities from other tools' YAML.

use crate::base::diagnostic::{Code, Diagnostic, Hint, nearest};
use crate::base::yaml::{Node, Pair};
use crate::model::entities::Kind;
use crate::model::entities::read::item::Item;

/// A document that has the form of an entity.
pub(crate) struct Recognised {
    pub kind: Kind,
    /// What the entity's reader is to be given.
    pub body: Node,
    /// False if the document could as well be another tool's.
    pub certain: bool,
}

/// How sure it is that what stands under an entity's root key is an entity.
#[derive(Clone, Copy, PartialEq)]
enum Certainty {
    OtherTool,
    Possible,
    Certain,
}

/// Tells whether a root key may stand beside an entity's own.
pub(crate) fn is_extra(key: &str) -> bool {
    key == "version" || key.starts_with("x-")
}

/// Recognises an entity. `root_keys` are those of `root`, without the extra ones.
pub(crate) fn entity(root: &Node, root_keys: &[&Pair]) -> Option<Recognised> {
    if let [Pair { key, value, .. }] = root_keys {
        if key == "freezes" && value.has(&["windows"]) {
            return Some(Recognised { kind: Kind::Freeze, body: value.clone(), certain: true });
        }
        // Other tools have a root `inputs`, so it is an input set only to whoever asks for one.
        if key == "inputs" && value.is_map() {
            return Some(Recognised { kind: Kind::InputSet, body: root.clone(), certain: value.has(&["overlay"]) });
        }
        if key == "jobs" && root.pairs().len() == 1 && are_jobs(value) {
            return Some(Recognised { kind: Kind::Pipeline, body: root.clone(), certain: false });
        }
        if let Some(kind) = Kind::of_root(key) {
            return match certainty(kind, value) {
                Certainty::OtherTool => None,
                found => Some(Recognised { kind, body: value.clone(), certain: found == Certainty::Certain }),
            };
        }
    }
    if root.text_at(&["version"]) == Some("1") && root.has(&["spec"]) && !root.has(&["apiVersion"]) {
        return envelope(root);
    }
    if is_bare_pipeline(root) {
        return Some(Recognised { kind: Kind::Pipeline, body: root.clone(), certain: true });
    }
    None
}

fn are_jobs(jobs: &Node) -> bool {
    jobs.is_map() && jobs.children().iter().all(|job| job.has(&["steps"]))
}

/// Tells whether a document is a pipeline without the root key `pipeline`. Deploying a service sets it apart from CI.
fn is_bare_pipeline(root: &Node) -> bool {
    let stages = root.get("stages").map(Node::items).unwrap_or_default();
    let some_stage_has = |key: &str| stages.iter().any(|stage| stage.has(&[key]));
    let deploys = some_stage_has("service") || (root.has(&["service"]) && some_stage_has("steps"));
    deploys && !root.has(&["pipeline"])
}

/// Reads the form `{version: 1, kind, spec}`, from an older draft of Harness's v1.
fn envelope(root: &Node) -> Option<Recognised> {
    let mut body = root.clone();
    body.discard(&["version"]);
    let kind = match body.take("kind")?.text()? {
        "pipeline" => Kind::Pipeline,
        "overlay-input-set" => Kind::InputSet,
        "input-set" => {
            body.rename("spec", "inputs");
            Kind::InputSet
        }
        _ => return None,
    };
    body.lift("spec");
    Some(Recognised { kind, body, certain: true })
}

/// Lists the keys that give away an entity of this kind, as other tools do not have them under the same root key.
pub(crate) fn telling_keys(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Service => &[
            "artifacts",
            "manifests",
            "deployment_type",
            "config_files",
            "health_sources",
            "serviceDefinition",
            "identifier",
        ],
        Kind::Environment => &["infrastructures", "overrides", "service_overrides", "approvals", "drift", "identifier"],
        Kind::Freeze => &["windows", "environments", "services", "timezone", "identifier"],
        Kind::Secret => &["age"],
        Kind::Infrastructure => &["context", "connector", "uses", "environmentRef", "identifier"],
        Kind::Pipeline => &["stages", "jobs", "on", "service", "environment", "inputs", "template", "identifier"],
        Kind::Template => &["step", "stage", "stages", "steps", "pipeline", "versionLabel"],
        Kind::InputSet => &["pipeline", "inputs", "input_sets", "inputSetReferences", "identifier"],
        Kind::Trigger => &["pipeline", "pipelineIdentifier"],
        Kind::Connector => &["identifier"],
        Kind::EnvironmentGroup => &["environments", "envIdentifiers"],
        Kind::Overrides => &["environment", "environmentRef"],
        Kind::Variable => &["identifier"],
        Kind::Notification => &["uses", "with"],
        // Other tools' health checks have a `kind` too, such as `http`.
        Kind::HealthCheck => &["healthy", "failed"],
    }
}

fn certainty(kind: Kind, body: &Node) -> Certainty {
    // An application's own `health_check` may say which status is `healthy`.
    if kind == Kind::HealthCheck && !body.has(&["group", "kind"]) && !body.children().into_iter().any(reads_status) {
        return Certainty::OtherTool;
    }
    if body.has(telling_keys(kind)) {
        return Certainty::Certain;
    }
    let is_named = body.has(&["name", "id"]);
    let possible_with = |usual_keys: &[&str]| {
        if body.has(&["id"]) || body.has(usual_keys) || has_misspelt_key(kind, body) {
            Certainty::Possible
        } else {
            Certainty::OtherTool
        }
    };
    match kind {
        Kind::Service if is_kubernetes_service(body) => Certainty::OtherTool,
        Kind::Service => possible_with(&["paths", "variables", "uses", "description", "tags"]),
        Kind::Environment => possible_with(&["type", "variables"]),
        Kind::Infrastructure => possible_with(&["namespace", "host", "environment", "variables"]),
        Kind::Freeze => possible_with(&["from", "cron"]),
        Kind::Pipeline => possible_with(&["steps"]),
        Kind::Template if body.get("group").is_some_and(Node::is_map) => Certainty::Certain,
        Kind::Connector if is_named && body.has(&["type"]) => Certainty::Possible,
        Kind::Variable if is_named && body.has(&["value"]) => Certainty::Possible,
        Kind::HealthCheck if body.has(&["group"]) && body.has(&["kind"]) => Certainty::Certain,
        // These need a telling key. For example, charts have values such as `secret: {name: x}`.
        Kind::Secret
        | Kind::Template
        | Kind::Connector
        | Kind::Variable
        | Kind::HealthCheck
        | Kind::InputSet
        | Kind::Trigger
        | Kind::EnvironmentGroup
        | Kind::Overrides
        | Kind::Notification => Certainty::OtherTool,
    }
}

fn has_misspelt_key(kind: Kind, body: &Node) -> bool {
    let known_keys = || telling_keys(kind).iter().copied().chain(["name", "variables"]);
    body.pairs().iter().any(|pair| nearest(&pair.key, known_keys()).is_some())
}

/// Tells whether a `service` holds a chart's values for a Kubernetes Service.
fn is_kubernetes_service(body: &Node) -> bool {
    let is_service_type = |pair: &Pair| matches!(pair.value.text(), Some("ClusterIP" | "NodePort" | "LoadBalancer"));
    if body.has(&["paths"]) {
        return false;
    }
    body.has(&["port", "ports", "targetPort", "annotations", "enabled", "clusterIP"])
        || body.pairs().iter().any(is_service_type)
}

fn reads_status(value: &Node) -> bool {
    value.text().is_some_and(|text| text.contains("status."))
}

pub(crate) fn lists_freezes(list: Item) -> bool {
    !list.is_map() && list.items().iter().any(|item| item.node().has(&["windows", "from", "cron"]))
}

/// Warns of a document that is not read as an entity, but was probably meant as one.
pub(crate) fn near_miss(root_keys: &[&Pair]) -> Option<Diagnostic> {
    // An entity may stand anywhere among the keys that keep it from being one, so a certain one is moved to the front.
    let mut root_keys = root_keys.to_vec();
    root_keys.sort_by_key(|pair| !is_certain_entity(pair));
    let (first, others) = root_keys.split_first()?;
    match (Kind::of_root(&first.key), others.first()) {
        (None, None) => misspelt_root_key(first),
        (Some(kind), Some(stray)) => stray_root_key(kind, first, stray),
        _ => None,
    }
}

fn is_certain_entity(pair: &Pair) -> bool {
    Kind::of_root(&pair.key).is_some_and(|kind| certainty(kind, &pair.value) == Certainty::Certain)
}

fn has_name(body: &Node) -> bool {
    body.pairs().iter().any(|pair| matches!(pair.key.as_str(), "name" | "id" | "identifier"))
}

fn misspelt_root_key(root: &Pair) -> Option<Diagnostic> {
    let kind = nearest(&root.key, Kind::all().map(Kind::key)).and_then(Kind::of_root)?;
    // `services:` is Compose's, and holds names rather than an entity's keys.
    let is_plural = root.key.strip_suffix('s') == Some(kind.key());
    let looks_like_entity =
        has_name(&root.value) || (!is_plural && certainty(kind, &root.value) != Certainty::OtherTool);
    if !looks_like_entity {
        return None;
    }
    let message = format!("`{}` names no entity, so this document is ignored", root.key);
    Some(Diagnostic::warning(Code::NotAnEntity, &root.at, message).hint(Hint::did_you_mean(kind.key())))
}

/// Warns of a key that stands beside an entity's root key.
fn stray_root_key(kind: Kind, entity: &Pair, stray: &Pair) -> Option<Diagnostic> {
    let is_certain = is_certain_entity(entity);
    let is_named = has_name(&entity.value);
    if kind.has_common_root_key() && !(is_certain && is_named) {
        return None;
    }
    let has_lost_indent =
        telling_keys(kind).contains(&stray.key.as_str()) && (is_named || entity.value.pairs().is_empty());
    let is_other_entity = Kind::of_root(&stray.key).is_some();
    let was_meant_as_entity = has_lost_indent || is_certain || (is_named && is_other_entity);
    if !was_meant_as_entity {
        return None;
    }
    let hint = if is_other_entity && !has_lost_indent {
        "put a line with `---` between entities".to_owned()
    } else {
        format!("indent `{0}` under `{kind}`; if it only holds anchors, call it `x-{0}`", stray.key)
    };
    let message = format!("`{}` stands beside `{kind}`, so this document is not read as an entity", stray.key);
    Some(Diagnostic::warning(Code::NotAnEntity, &stray.at, message).hint(hint))
}
