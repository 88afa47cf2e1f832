//! Environments: where services are deployed, and how they differ there.

pub(super) mod freeze;
pub(super) mod infrastructure;
pub(super) mod overrides;
pub(super) mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::pipeline::inputs;
use super::read::fields::Fields;
use super::read::item::Item;
use super::service::{ignore_fields, layer};
use super::step::approval;
use super::{Approvals, Identity, Infrastructure, Layer, Name};
use crate::base::diagnostic::{Code, Diagnostic};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Environment {
    #[serde(flatten)]
    pub facts: Arc<EnvironmentFacts>,
    pub infrastructures: Vec<InfrastructureItem>,
    /// What the environment changes in every service.
    pub overrides: Layer,
    /// What it changes in single services, by their names.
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
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EnvironmentFacts {
    pub identity: Identity,
    /// The type as written.
    pub kind: String,
    pub production: bool,
    /// Whether `type` was left out. It is no part of a fingerprint.
    pub untyped: bool,
}

impl EnvironmentFacts {
    /// Tells whether the environment has no `type`, and is called `prod` or `production`.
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
/// Each type, with whether it is production.
const TYPES: [(&str, bool); 3] = [("production", true), (NON_PRODUCTION, false), ("pre-production", false)];
const DRIFT_POLICIES: [(&str, DriftPolicy); 3] =
    [("report", DriftPolicy::Report), ("heal", DriftPolicy::Heal), ("ignore", DriftPolicy::Ignore)];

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
        let list = fields.require_any(&["environments", "envIdentifiers"])?;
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
    let facts = read_facts(fields, fallback_id);
    let approvals = approval::environment(fields.filled(&["approvals"]), facts.production);
    let drift = fields.get("drift").and_then(|drift| drift.choice("drift policy", &DRIFT_POLICIES)).unwrap_or_default();
    let overrides = read_overrides(fields);
    if facts.untyped {
        refuse_type_among_variables(&overrides, fields.item);
    }
    let by_service = fields.or_default("service_overrides", Item::entries);
    Environment {
        facts: Arc::new(facts),
        approvals,
        drift,
        infrastructures: fields.or_default("infrastructures", infrastructures),
        overrides,
        service_overrides: by_service.into_iter().map(|(service, item)| (service, read_layer(item))).collect(),
    }
}

fn read_facts(fields: &mut Fields, fallback_id: &str) -> EnvironmentFacts {
    let identity = fields.renamable_identity(fallback_id);
    fields.ignore(&["color"]);
    let written_type = fields.filled(&["type"]);
    EnvironmentFacts {
        identity,
        kind: written_type.and_then(Item::as_text).unwrap_or(NON_PRODUCTION).to_owned(),
        production: written_type.and_then(|written| written.choice("environment type", &TYPES)).unwrap_or(false),
        untyped: written_type.is_none(),
    }
}

/// Reads the environment's own variables and the like, with what is under `overrides` laid over them.
fn read_overrides(fields: &mut Fields) -> Layer {
    let mut overrides = Layer {
        variables: fields.or_default("variables", Item::variables),
        inputs: fields.or_default("inputs", inputs::read),
        ignore_fields: fields.or_default("ignore_fields", ignore_fields::read_all),
        ..Layer::default()
    };
    overrides.overlay(&fields.or_default("overrides", read_layer));
    overrides
}

fn read_layer(item: Item) -> Layer {
    item.fields("overrides", |fields| Some(layer::read(fields))).unwrap_or_default()
}

/// Indented one step too far, `type: production` would leave production without its approval.
fn refuse_type_among_variables(overrides: &Layer, environment: Item) {
    if let Some(variable) = overrides.variables.get("type")
        && variable.source() == "production"
    {
        let problem = Diagnostic::error(Code::MissingKey, variable.at(), "`type: production` is a variable here");
        environment.report(problem.hint("line it up with the environment's other keys, or add `type: non-production`"));
    }
}

fn infrastructures(list: Item) -> Vec<InfrastructureItem> {
    let mut seen = BTreeSet::new();
    list.each(|item| {
        let infrastructure = infrastructure_item(item)?;
        let name = match &infrastructure {
            InfrastructureItem::Named(name) => name.clone(),
            InfrastructureItem::Inline(inline) => Name { text: inline.identity.id.clone(), at: item.at().clone() },
        };
        if !seen.insert(name.text.clone()) {
            item.report(name.duplicate("infrastructure"));
        }
        Some(infrastructure)
    })
}

/// Reads a name, `{ref: NAME}` or a whole infrastructure.
fn infrastructure_item(item: Item) -> Option<InfrastructureItem> {
    if !item.is_map() {
        return Some(InfrastructureItem::Named(item.name()?));
    }
    if item.peek("ref").is_some() {
        let name = item.fields("a reference", |fields| fields.require("ref")?.name())?;
        return Some(InfrastructureItem::Named(name));
    }
    Some(InfrastructureItem::Inline(infrastructure::read(item, "default")?.into()))
}
