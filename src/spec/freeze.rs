//! Freezes: times at which nothing is deployed.

use serde::Serialize;

use super::item::Item;
use super::{Identity, Name, timing};
use crate::calendar::{Cron, Zone};
use crate::time::{Period, Time};

#[derive(Debug, Serialize)]
pub struct Freeze {
    #[serde(flatten)]
    pub identity: Identity,
    pub environments: Scope,
    /// Empty for every service.
    pub services: Vec<Name>,
    pub windows: Vec<Window>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Production,
    All,
    Listed(Vec<Name>),
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Window {
    Fixed {
        from: Time,
        to: Time,
    },
    Recurring {
        #[serde(flatten)]
        cron: Box<Cron>,
        duration: Period,
    },
}

impl Freeze {
    /// Returns when the freeze lifts, if it is on at `now`. Windows that touch count as one.
    pub fn ends(&self, now: Time) -> Option<Time> {
        let end_after = |time: &Time| self.windows.iter().filter_map(|window| window.ends(*time)).max();
        // A freeze without a gap has no end to find. It is looked at again when this one comes.
        std::iter::successors(end_after(&now), end_after).take(8).last()
    }

    pub fn next_start(&self, now: Time) -> Option<Time> {
        let start = |window: &Window| match window {
            Window::Fixed { from, .. } => Some(*from).filter(|from| *from > now),
            Window::Recurring { cron, .. } => cron.next_after(now),
        };
        self.windows.iter().filter_map(start).min()
    }
}

impl Window {
    fn ends(&self, now: Time) -> Option<Time> {
        match self {
            Self::Fixed { from, to } => (*from..*to).contains(&now).then_some(*to),
            Self::Recurring { cron, duration } => Some(cron.last_between(now.minus(duration.0), now)?.plus(duration.0)),
        }
    }
}

pub(super) fn read(item: Item, fallback_id: &str) -> Option<Freeze> {
    item.fields("a freeze", |fields| {
        let identity = fields.identity(fallback_id);
        fields.unsupported(&["entityConfigs", "status"], "write `environments` and `services`");
        let zone = timing::zone(fields, Zone::default());
        let environments = match fields.get("environments") {
            None => Scope::Production,
            Some(all) if all.is("all") => Scope::All,
            Some(list) if list.items().is_empty() => {
                list.invalid("this list is empty", "name an environment, or write `all`").unwrap_or(Scope::Production)
            }
            Some(list) => Scope::Listed(list.each(Item::name)),
        };
        let services =
            fields.get("services").filter(|list| !list.is("all")).map(|list| list.each(Item::name)).unwrap_or_default();
        let windows = fields.require("windows").map(|list| list.each(|item| window(item, &zone))).unwrap_or_default();
        Some(Freeze { identity, environments, services, windows })
    })
}

fn window(item: Item, zone: &Zone) -> Option<Window> {
    item.fields("a window", |fields| {
        let zone = timing::zone(fields, zone.clone());
        if let Some(cron) = fields.get("cron") {
            let duration = fields.require("duration").and_then(Item::period);
            return Some(Window::Recurring { cron: timing::cron(cron, zone)?.into(), duration: duration? });
        }
        let instant = |item: Item| {
            zone.instant(item.text()?)
                .or_else(|| item.invalid("this is not a date and time", "write it as 2030-12-20 18:00"))
        };
        let from = fields.require("from").and_then(instant);
        let to = match fields.get("duration") {
            Some(duration) => duration.period().zip(from).map(|(duration, from)| from.plus(duration.0)),
            None => fields.require("to").and_then(instant),
        };
        let (from, to) = from.zip(to)?;
        if to <= from {
            item.invalid("this window ends before it starts", "put the earlier time in `from`")
        } else {
            Some(Window::Fixed { from, to })
        }
    })
}
