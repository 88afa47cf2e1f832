//! Freezes: times at which nothing is deployed.

use serde::Serialize;

use super::item::Item;
use super::window::{self, Window};
use super::{Identity, Name, timing};
use crate::base::calendar::Zone;
use crate::base::time::Time;

#[derive(Debug, Serialize)]
pub struct Freeze {
    #[serde(flatten)]
    pub identity: Identity,
    pub environments: Scope,
    /// Empty for every service.
    pub services: Vec<Name>,
    /// With any, it covers only what passes every test of one of them.
    pub rules: Vec<Vec<Test>>,
    pub windows: Vec<Window>,
}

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
        // A freeze without a gap has no end to find. It is looked at again when this one comes.
        std::iter::successors(end_after(&now), end_after).take(8).last()
    }

    pub fn next_start(&self, now: Time) -> Option<Time> {
        self.windows.iter().filter_map(|window| window.next_start(now)).min()
    }
}

pub(super) fn read(item: Item, fallback_id: &str) -> Option<Freeze> {
    item.fields("a freeze", |fields| {
        let identity = fields.identity(fallback_id);
        let rules = fields.or_default("entityConfigs", |list| list.each(rule));
        let status =
            fields.get("status").and_then(|status| status.choice("status", &[("Enabled", true), ("Disabled", false)]));
        let zone = timing::zone(fields, Zone::default());
        let environments = match fields.filled(&["environments"]) {
            None if !rules.is_empty() => Scope::All,
            None => Scope::Production,
            Some(all) if all.is("all") => Scope::All,
            Some(list) if list.items().is_empty() => {
                list.invalid("this list is empty", "name an environment, or write `all`").unwrap_or(Scope::Production)
            }
            Some(list) => Scope::Listed(list.each(Item::name)),
        };
        let services =
            fields.get("services").filter(|list| !list.is("all")).map(|list| list.each(Item::name)).unwrap_or_default();
        fields.without_effect(&["notificationRules"]);
        let windows = if status == Some(false) { fields.get("windows") } else { fields.require("windows") }
            .map(|list| list.each(|item| window::read(item, &zone)));
        let windows = windows.filter(|_| status != Some(false)).unwrap_or_default();
        Some(Freeze { identity, environments, services, rules, windows })
    })
}

fn rule(item: Item) -> Option<Vec<Test>> {
    let subjects = [
        ("Service", Some(Subject::Service)),
        ("Environment", Some(Subject::Environment)),
        ("EnvType", Some(Subject::EnvironmentType)),
        ("Pipeline", Some(Subject::Pipeline)),
        // Every organization and project is this repository.
        ("Org", None),
        ("Project", None),
    ];
    let test = |item: Item| {
        item.fields("a freeze's entity", |fields| {
            let names = fields.or_default("entityRefs", |list| list.each(Item::name));
            let filters = [("All", None), ("Equals", Some(false)), ("NotEquals", Some(true))];
            let is_negated = fields.require("filterType").and_then(|kind| kind.choice("filter type", &filters));
            let subject = fields.require("type")?.choice("entity type", &subjects)??;
            if subject == Subject::EnvironmentType {
                let kinds = [("Production", ()), ("PreProduction", ())];
                item.peek("entityRefs").map(|list| list.each(|kind| kind.choice("environment type", &kinds)));
            }
            Some(Test { subject, is_negated: is_negated??, names })
        })
    };
    item.fields("a freeze's rule", |fields| {
        fields.ignore(&["name"]);
        Some(fields.require("entities")?.each(test))
    })
}
