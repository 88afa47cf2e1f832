//! A repository's own rule for the health of one kind of Kubernetes object.

use serde::Serialize;
use serde_json::{Map, json};

use crate::base::diagnostic::{self, Code, Diagnostic, Hint, Location, nearest};
use crate::base::expr::Condition;
use crate::base::yaml::Node;
use crate::model::entities::Identity;
use crate::model::entities::read::item::Item;

#[derive(Debug, Serialize)]
pub struct HealthCheck {
    /// Its id is [`Self::id_for`] its group and kind, so that no kind has two checks.
    #[serde(flatten)]
    pub identity: Identity,
    #[serde(flatten)]
    pub rule: HealthRule,
    /// Where its kind is written.
    #[serde(skip)]
    pub at: Location,
}

/// The conditions under which an object is healthy, or has failed.
#[derive(Clone, Debug, PartialEq)]
pub struct HealthRule {
    pub healthy: Option<Condition>,
    pub failed: Option<Condition>,
}

impl HealthRule {
    /// The fields of an object that a rule may read. A Secret's `data` is not among them, as errors quote values.
    pub const NAMES: [&str; 5] = ["status", "spec", "metadata", "apiVersion", "kind"];
}

impl HealthCheck {
    /// Names a kind as kubectl does, such as `database.example.com`.
    pub fn id_for(group: &str, kind: &str) -> String {
        if group.is_empty() { kind.to_lowercase() } else { format!("{kind}.{group}").to_lowercase() }
    }

    /// Tells whether `written` is `id` with a typo, or with its kind in the plural.
    pub fn is_typo_for(written: &str, id: &str) -> bool {
        let (kind, group) = id.split_once('.').unwrap_or((id, ""));
        let plurals = [format!("{kind}es"), format!("{}ies", kind.trim_end_matches('y'))];
        diagnostic::is_typo_for(written, id) || plurals.iter().any(|plural| Self::id_for(group, plural) == written)
    }
}

pub(crate) fn read(item: Item, fallback_id: &str) -> Option<HealthCheck> {
    item.fields("a health check", |fields| {
        let mut identity = fields.identity(fallback_id);
        let group = fields.require("group").and_then(group);
        let written_kind = fields.require("kind");
        let kind = written_kind.and_then(kind);
        let healthy = fields.filled(&["healthy"]);
        let failed = fields.filled(&["failed"]);
        if !item.node().has(&["healthy", "failed"]) {
            fields.require("healthy");
        }
        let rule = HealthRule { healthy: healthy.and_then(condition), failed: failed.and_then(condition) };
        identity.id = HealthCheck::id_for(&group?, &kind?);
        identity.name.clone_from(&identity.id);
        Some(HealthCheck { identity, rule, at: written_kind?.at().clone() })
    })
}

fn group(item: Item) -> Option<String> {
    const WITHOUT_DOTS: [&str; 4] = ["apps", "batch", "autoscaling", "policy"];
    let group = item.literal()?.to_lowercase();
    if group.is_empty() || group == "core" {
        return Some(String::new());
    }
    if let Some((name, _)) = group.split_once('/') {
        return item.invalid("a group has no version", format!("write `{name}`; the check is for every version"));
    }
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if group.split('.').all(is_label) && (group.contains('.') || WITHOUT_DOTS.contains(&group.as_str())) {
        return Some(group);
    }
    item.invalid(
        format!("`{group}` is not an API group"),
        "write what stands before the `/` in the object's `apiVersion`, or `core` if it has none",
    )
}

fn kind(item: Item) -> Option<String> {
    let kind = item.literal()?;
    if kind.starts_with(char::is_alphabetic) && kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Some(kind);
    }
    item.invalid(format!("`{kind}` is not a kind"), "write the object's `kind`, such as `Database`")
}

fn condition(item: Item) -> Option<Condition> {
    let condition = item.condition()?;
    let template = condition.template();
    if template.expressions().any(|expression| !expression.secrets.is_empty()) {
        return item.invalid("a health check cannot read a secret", "compare the object's own fields");
    }
    let roots: Vec<&str> = template.references().map(|reference| reference.path[0].as_str()).collect();
    if let Some(unknown) = roots.into_iter().find(|root| !HealthRule::NAMES.contains(root)) {
        let hint = match nearest(unknown, HealthRule::NAMES) {
            Some(name) => Hint::did_you_mean(name),
            None => "a health check reads `status`, `spec` and `metadata`; text needs quotes, as in `'Ready'`".into(),
        };
        let problem = Diagnostic::error(Code::Expression, item.at(), format!("unknown name `{unknown}`"));
        item.report(problem.hint(hint).pointing_at(unknown));
        return None;
    }
    // What goes wrong before any field is read would go wrong for every object.
    let empty: Map<_, _> = HealthRule::NAMES.into_iter().map(|name| (name.to_owned(), json!({}))).collect();
    match condition.holds_for(&empty) {
        Err(error) if !error.is_about_absence() && template.references().all(|reference| !reference.optional) => {
            item.report(error.diagnostic(item.at()));
            None
        }
        _ => Some(condition),
    }
}

/// Lists the kinds that a manifest has or defines, as ids of health checks.
pub(crate) fn kinds_in(root: &Node) -> Vec<String> {
    let Some(version) = root.text_at(&["apiVersion"]) else { return Vec::new() };
    let Some(kind) = root.text_at(&["kind"]) else { return Vec::new() };
    let group = version.split_once('/').map_or("", |(group, _)| group);
    let mut kinds = vec![HealthCheck::id_for(group, kind)];
    // A CustomResourceDefinition defines another kind.
    if let Some(group) = root.text_at(&["spec", "group"])
        && let Some(kind) = root.text_at(&["spec", "names", "kind"])
    {
        kinds.push(HealthCheck::id_for(group, kind));
    }
    kinds
}
