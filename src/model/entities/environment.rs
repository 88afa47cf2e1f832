//! Environments: where services are deployed, and how they differ there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::item::Item;
use super::{Approvals, approval};
use super::{Identity, Infrastructure, Layer, Name, infrastructure, layer};
use crate::base::diagnostic::{Code, Diagnostic};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Environment {
    #[serde(flatten)]
    pub facts: Arc<EnvironmentFacts>,
    pub infrastructures: Vec<InfrastructureItem>,
    pub overrides: Layer,
    pub service_overrides: BTreeMap<Name, Layer>,
    pub approvals: Option<Approvals>,
    pub drift: DriftPolicy,
}

/// What to do when a cluster differs from the live release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum DriftPolicy {
    #[default]
    Report,
    Heal,
    Ignore,
}

/// What a deployment can read about its environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EnvironmentFacts {
    #[serde(flatten)]
    pub identity: Identity,
    /// The type as written.
    #[serde(rename = "type")]
    pub kind: String,
    pub production: bool,
    /// Whether `type` was left out. It is no part of a fingerprint.
    #[serde(rename = "@untyped", default, skip_serializing_if = "std::ops::Not::not")]
    pub untyped: bool,
}

impl EnvironmentFacts {
    /// Tells whether it has no `type`, and is called `prod` or `production`.
    pub fn is_production_by_name(&self) -> bool {
        let says_production = |name: &str| name.eq_ignore_ascii_case("prod") || name.eq_ignore_ascii_case("production");
        self.untyped && (says_production(&self.identity.id) || says_production(&self.identity.name))
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum InfrastructureItem {
    Named(Name),
    Inline(Arc<Infrastructure>),
}

const NON_PRODUCTION: &str = "non-production";

impl Environment {
    /// The environment of a stage that has a service and names no environment.
    pub fn implicit(id: &str) -> Self {
        let identity = Identity { id: id.to_owned(), name: id.to_owned(), ..Identity::default() };
        let facts = EnvironmentFacts { identity, kind: NON_PRODUCTION.to_owned(), ..EnvironmentFacts::default() };
        Self { facts: facts.into(), ..Self::default() }
    }

    pub fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.service_overrides.values().chain([&self.overrides])
    }
}

#[derive(Debug, Serialize)]
pub struct EnvironmentGroup {
    #[serde(flatten)]
    pub identity: Identity,
    pub environments: Vec<Name>,
}

pub(super) fn read_group(item: Item, fallback_id: &str) -> Option<EnvironmentGroup> {
    item.fields("an environment group", |fields| {
        fields.ignore(&["color"]);
        let identity = fields.identity(fallback_id);
        let list = fields.any(&["environments", "envIdentifiers"]).or_else(|| fields.require("environments"))?;
        Some(EnvironmentGroup { identity, environments: list.each(Item::name) })
    })
}

pub(super) fn read(item: Item, fallback_id: &str) -> Option<Environment> {
    item.fields("an environment", |fields| Some(read_fields(fields, fallback_id)))
}

/// The keys that make an environment in a pipeline a definition rather than a reference.
pub(super) const DEFINING_KEYS: [&str; 9] = [
    "type",
    "infrastructures",
    "overrides",
    "service_overrides",
    "variables",
    "approvals",
    "drift",
    "ignore_fields",
    "renamed_from",
];

pub(super) fn read_fields(fields: &mut Fields, fallback_id: &str) -> Environment {
    let identity = fields.renamable_identity(fallback_id);
    fields.ignore(&["color"]);
    let kind = fields.filled(&["type"]);
    let untyped = kind.is_none();
    let kinds = [("production", true), (NON_PRODUCTION, false), ("pre-production", false)];
    let production = kind.and_then(|kind| kind.choice("environment type", &kinds)).unwrap_or(false);
    let kind = kind.and_then(Item::as_text).unwrap_or(NON_PRODUCTION).to_owned();
    let approvals = approval::environment(fields.filled(&["approvals"]), production);
    let policies = [("report", DriftPolicy::Report), ("heal", DriftPolicy::Heal), ("ignore", DriftPolicy::Ignore)];
    let drift = fields.get("drift").and_then(|drift| drift.choice("drift policy", &policies)).unwrap_or_default();

    let read_layer = |item: Item| item.fields("overrides", |fields| Some(layer::read(fields))).unwrap_or_default();
    let (variables, inputs) =
        (fields.or_default("variables", Item::variables), fields.or_default("inputs", super::inputs::read));
    let ignore_fields = fields.or_default("ignore_fields", super::ignore_fields::read_all);
    let mut overrides = Layer { variables, inputs, ignore_fields, ..Layer::default() };
    overrides.overlay(&fields.or_default("overrides", read_layer));
    // Indented one step too far, it would leave production without its approval.
    if untyped && let Some(variable) = overrides.variables.get("type").filter(|value| value.source() == "production") {
        let problem = Diagnostic::error(Code::MissingKey, variable.at(), "`type: production` is a variable here");
        fields.item.report(problem.hint("line it up with the environment's other keys, or add `type: non-production`"));
    }
    let by_service = fields.or_default("service_overrides", Item::entries);
    Environment {
        facts: Arc::new(EnvironmentFacts { identity, kind, production, untyped }),
        approvals,
        drift,
        infrastructures: fields.or_default("infrastructures", infrastructures),
        overrides,
        service_overrides: by_service.into_iter().map(|(service, item)| (service, read_layer(item))).collect(),
    }
}

fn infrastructures(list: Item) -> Vec<InfrastructureItem> {
    let mut seen = BTreeSet::new();
    list.each(|item| {
        let (name, infrastructure) = if item.peek("ref").is_some() {
            let name = item.fields("a reference", |fields| fields.require("ref")?.name())?;
            (name.clone(), InfrastructureItem::Named(name))
        } else if item.is_map() {
            let inline = infrastructure::read(item, "default")?;
            (
                Name { text: inline.identity.id.clone(), at: item.at().clone() },
                InfrastructureItem::Inline(inline.into()),
            )
        } else {
            let name = item.name()?;
            (name.clone(), InfrastructureItem::Named(name))
        };
        if !seen.insert(name.text.clone()) {
            item.report(name.duplicate("infrastructure"));
        }
        Some(infrastructure)
    })
}
