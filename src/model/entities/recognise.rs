//! Tells entities from other tools' YAML.

use super::Kind;
use super::item::{Item, same_key};
use crate::base::diagnostic::{Code, Diagnostic, nearest};
use crate::base::yaml::{self, Node, Pair};

pub(super) fn is_extra(key: &str) -> bool {
    key == "version" || key.starts_with("x-")
}

/// Returns a document's kind and body, and whether it is surely an entity.
pub(super) fn entity(root: &Node, pairs: &[&Pair]) -> Option<(Kind, Node, bool)> {
    let has_any =
        |key: &str| root.get("stages").is_some_and(|stages| stages.items().iter().any(|stage| stage.has(&[key])));
    let are_jobs = |jobs: &Node| jobs.is_map() && jobs.children().iter().all(|job| job.has(&["steps"]));
    match pairs {
        [only] if only.key == "freezes" && only.value.has(&["windows"]) => {
            Some((Kind::Freeze, only.value.clone(), true))
        }
        // Other tools have a root `inputs`, so it is an input set only to whoever asks for one.
        [only] if only.key == "inputs" && only.value.is_map() => {
            Some((Kind::InputSet, root.clone(), only.value.has(&["overlay"])))
        }
        [only] if only.key == "jobs" && root.pairs().len() == 1 && are_jobs(&only.value) => {
            Some((Kind::Pipeline, root.clone(), false))
        }
        [only] if let Some(kind) = Kind::of_root(&only.key) => {
            Some((kind, only.value.clone(), certainty(kind, &only.value)?))
        }
        _ if root.text_at(&["version"]) == Some("1") && root.has(&["spec"]) && !root.has(&["apiVersion"]) => {
            envelope(root)
        }
        _ if (has_any("service") || root.has(&["service"]) && has_any("steps")) && !root.has(&["pipeline"]) => {
            Some((Kind::Pipeline, root.clone(), true))
        }
        _ => None,
    }
}

/// Reads the older draft's `{version: 1, kind, spec}`.
fn envelope(root: &Node) -> Option<(Kind, Node, bool)> {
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
    Some((kind, body, true))
}

/// Keys that give away an entity of this kind.
pub(super) fn telling_keys(kind: Kind) -> &'static [&'static str] {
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

/// Returns `None` for what is plainly another tool's, else whether the document is surely an entity.
fn certainty(kind: Kind, body: &Node) -> Option<bool> {
    let has = |keys: &[&str]| body.pairs().iter().any(|pair| keys.iter().any(|key| same_key(key, &pair.key)));
    let is_slip =
        |pair: &Pair| nearest(&pair.key, telling_keys(kind).iter().copied().chain(["name", "variables"])).is_some();
    // An application's own `health_check` may say which status is `healthy`.
    if kind == Kind::HealthCheck && !has(&["group", "kind"]) && !body.children().iter().any(|value| reads_status(value))
    {
        return None;
    }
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
        Kind::Template => return body.get("group").is_some_and(Node::is_map).then_some(true),
        Kind::Connector => return (has(&["name", "id"]) && has(&["type"])).then_some(false),
        Kind::Variable => return (has(&["name", "id"]) && has(&["value"])).then_some(false),
        Kind::HealthCheck => return (has(&["group"]) && has(&["kind"])).then_some(true),
        Kind::InputSet | Kind::Trigger | Kind::EnvironmentGroup | Kind::Overrides | Kind::Notification => return None,
    };
    (!is_kubernetes_service && (has(&["id"]) || has_own_key || body.pairs().iter().any(is_slip))).then_some(false)
}

pub(super) fn lists_freezes(list: Item) -> bool {
    !list.is_map()
        && list.items().iter().any(|item| ["windows", "from", "cron"].iter().any(|key| item.peek(key).is_some()))
}

fn reads_status(value: &Node) -> bool {
    value.text().is_some_and(|text| text.contains("status."))
}

fn is_service_type(pair: &Pair) -> bool {
    matches!(&pair.value.value, yaml::Value::Scalar { text, .. } if ["ClusterIP", "NodePort", "LoadBalancer"].contains(&text.as_str()))
}

pub(super) fn near_miss(pairs: &[&Pair]) -> Option<Diagnostic> {
    let mut pairs = pairs.to_vec();
    // An entity may stand anywhere among the keys that keep it from being one.
    pairs.sort_by_key(|pair| Kind::of_root(&pair.key).is_none_or(|kind| certainty(kind, &pair.value) != Some(true)));
    let (first, others) = pairs.split_first()?;
    let warn = |at, message: String| Diagnostic::warning(Code::NotAnEntity, at, message);
    let has_name = first.value.pairs().iter().any(|pair| ["name", "id", "identifier"].contains(&pair.key.as_str()));
    let diagnostic = match (Kind::of_root(&first.key), others.first()) {
        (None, None) => {
            let kind = nearest(&first.key, Kind::all().map(Kind::key)).and_then(Kind::of_root)?;
            // `services:` is Compose's, and holds names rather than an entity's keys.
            let plural = first.key.strip_suffix('s') == Some(kind.key());
            if !(has_name || !plural && certainty(kind, &first.value).is_some()) {
                return None;
            }
            warn(&first.at, format!("`{}` names no entity, so this document is ignored", first.key))
                .hint(format!("did you mean `{}`?", kind.key()))
        }
        // The later kinds have root keys that other tools use too.
        (Some(kind), Some(stray))
            if kind < Kind::Template || certainty(kind, &first.value) == Some(true) && has_name =>
        {
            let belongs =
                telling_keys(kind).contains(&stray.key.as_str()) && (has_name || first.value.pairs().is_empty());
            if !belongs
                && certainty(kind, &first.value) != Some(true)
                && !(has_name && Kind::of_root(&stray.key).is_some())
            {
                return None;
            }
            let hint = match Kind::of_root(&stray.key) {
                Some(_) if !belongs => "put a line with `---` between entities".to_owned(),
                _ => format!("indent `{0}` under `{kind}`; if it only holds anchors, call it `x-{0}`", stray.key),
            };
            warn(
                &stray.at,
                format!("`{}` stands beside `{kind}`, so this document is not read as an entity", stray.key),
            )
            .hint(hint)
        }
        _ => return None,
    };
    Some(diagnostic)
}
