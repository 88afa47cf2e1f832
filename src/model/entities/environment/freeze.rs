//! Freezes: times at which nothing is deployed.

use serde::Serialize;

use super::window::{self, Window};
use crate::base::calendar::Zone;
use crate::base::time::Time;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::read::timing;
use crate::model::entities::{Identity, Name};

#[derive(Debug, Serialize)]
pub struct Freeze {
    #[serde(flatten)]
    pub identity: Identity,
    pub environments: Scope,
    /// Empty for every service.
    pub services: Vec<Name>,
    /// Harness's `entityConfigs`. If there are any, the freeze covers only what passes every test of some rule.
    pub rules: Vec<Vec<Test>>,
    pub windows: Vec<Window>,
}

/// Tests whether a deployment's service, say, is among `names`.
#[derive(Debug, Serialize)]
pub struct Test {
    pub subject: Subject,
    pub is_negated: bool,
    pub names: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    Service,
    Environment,
    EnvironmentType,
    Pipeline,
}

/// The environments that a freeze covers.
#[derive(Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Production,
    All,
    Listed(Vec<Name>),
}

impl Freeze {
    /// Returns when the freeze lifts, if it is on at `now`. Windows that touch count as one.
    pub fn ends(&self, now: Time) -> Option<Time> {
        let end_after = |time: &Time| self.windows.iter().filter_map(|window| window.ends(*time)).max();
        // A freeze without a gap has no end to find, so the search is cut short. It is repeated when that time comes.
        std::iter::successors(end_after(&now), end_after).take(8).last()
    }

    pub fn next_start(&self, now: Time) -> Option<Time> {
        self.windows.iter().filter_map(|window| window.next_start(now)).min()
    }
}

pub(crate) fn read(item: Item, fallback_id: &str) -> Option<Freeze> {
    item.fields("a freeze", |fields| {
        let identity = fields.identity(fallback_id);
        let rules = fields.list(&["entityConfigs"], rule);
        let statuses = [("Enabled", true), ("Disabled", false)];
        let is_enabled = fields.get("status").and_then(|status| status.choice("status", &statuses)).unwrap_or(true);
        let zone = timing::zone(fields, Zone::default());
        let environments = match fields.filled(&["environments"]) {
            Some(written) => scope(written),
            None if rules.is_empty() => Scope::Production,
            None => Scope::All,
        };
        let services = match fields.get("services") {
            Some(list) if !list.is("all") => list.each(Item::name),
            _ => Vec::new(),
        };
        fields.without_effect(&["notificationRules"]);

        // The windows of a disabled freeze are checked, and then dropped.
        let list = if is_enabled { fields.require("windows") } else { fields.get("windows") };
        let mut windows = list.unwrap_or(item.nothing()).each(|item| window::read(item, &zone));
        if !is_enabled {
            windows.clear();
        }
        Some(Freeze { identity, environments, services, rules, windows })
    })
}

fn scope(item: Item) -> Scope {
    if item.is("all") {
        return Scope::All;
    }
    if item.items().is_empty() {
        item.reject("this list is empty", "name an environment, or write `all`");
        return Scope::Production;
    }
    Scope::Listed(item.each(Item::name))
}

fn rule(item: Item) -> Option<Vec<Test>> {
    item.fields("a freeze's rule", |fields| {
        fields.ignore(&["name"]);
        let entities = fields.require("entities")?;
        Some(entities.each(|entity| entity.fields("a freeze's entity", test)))
    })
}

const SUBJECTS: [(&str, Option<Subject>); 6] = [
    ("Service", Some(Subject::Service)),
    ("Environment", Some(Subject::Environment)),
    ("EnvType", Some(Subject::EnvironmentType)),
    ("Pipeline", Some(Subject::Pipeline)),
    // Every organization and project is this repository, so there is nothing to test.
    ("Org", None),
    ("Project", None),
];

#[derive(Clone, Copy)]
enum FilterType {
    All,
    Equals,
    NotEquals,
}

const FILTER_TYPES: [(&str, FilterType); 3] =
    [("All", FilterType::All), ("Equals", FilterType::Equals), ("NotEquals", FilterType::NotEquals)];

/// Returns `None`, without an error, for a test that everything passes.
fn test(fields: &mut Fields) -> Option<Test> {
    let names = fields.list(&["entityRefs"], Item::name);
    let filter_type = fields.require("filterType").and_then(|written| written.choice("filter type", &FILTER_TYPES));
    let subject = fields.require("type")?.choice("entity type", &SUBJECTS).flatten()?;
    if subject == Subject::EnvironmentType
        && let Some(list) = fields.item.peek("entityRefs")
    {
        for written in list.items() {
            written.choice("environment type", &[("Production", ()), ("PreProduction", ())]);
        }
    }
    match filter_type? {
        FilterType::All => None,
        FilterType::Equals => Some(Test { subject, is_negated: false, names }),
        FilterType::NotEquals => Some(Test { subject, is_negated: true, names }),
    }
}
