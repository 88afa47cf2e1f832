//! Triggers that fire once for each event: schedules, webhooks and new artifacts.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::fields::Fields;
use super::item::Item;
use super::{Name, timing};
use crate::base::calendar::{Cron, Zone};
use crate::base::expr::{Condition, Template};
use crate::base::time::Period;

#[derive(Debug, Default, Serialize)]
pub struct Events {
    pub schedules: Vec<Schedule>,
    pub webhooks: Vec<Webhook>,
    pub artifacts: Vec<ArtifactWatch>,
}

/// How an event becomes a run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Rule {
    #[serde(rename = "if")]
    pub condition: Option<Condition>,
    pub inputs: BTreeMap<Name, Template>,
    /// For services, environments and infrastructures; `None` takes them all.
    pub select: [Option<Vec<Template>>; 3],
    /// The only stages to run; empty for all.
    pub stages: Vec<String>,
    #[serde(skip)]
    pub at: crate::base::diagnostic::Location,
}

#[derive(Debug, Serialize)]
pub struct Schedule {
    #[serde(flatten)]
    pub cron: Cron,
    /// How late a firing may still be made up for.
    pub deadline: Period,
    #[serde(flatten)]
    pub rule: Rule,
}

#[derive(Debug, Default, Serialize)]
pub struct Webhook {
    /// That of its trigger file. `None` for the pipeline's own.
    pub id: Option<String>,
    /// `None` if callers use API tokens.
    pub secret: Option<String>,
    #[serde(flatten)]
    pub rule: Rule,
}

#[derive(Clone, Debug, Serialize)]
pub struct ArtifactWatch {
    pub image: String,
    pub semver: Option<String>,
    pub pattern: Option<String>,
    pub interval: Period,
    pub user: Option<String>,
    pub secret: Option<String>,
    /// Whether the registry speaks plain HTTP.
    pub insecure: bool,
    pub connector: Option<Name>,
    #[serde(flatten)]
    pub rule: Rule,
}

impl Events {
    /// Without an id, it is the pipeline's own, or else its only one.
    pub fn webhook(&self, id: Option<&str>) -> Option<&Webhook> {
        let only = self.webhooks.first().filter(|_| id.is_none() && self.webhooks.len() == 1);
        self.webhooks.iter().find(|hook| hook.id.as_deref() == id).or(only)
    }

    /// Lists the ids of the secrets that the triggers name.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let of_hooks = self.webhooks.iter().filter_map(|hook| hook.secret.as_deref());
        of_hooks.chain(self.artifacts.iter().filter_map(|watch| watch.secret.as_deref()))
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        let schedules = self.schedules.iter().map(|schedule| &schedule.rule);
        schedules
            .chain(self.webhooks.iter().map(|hook| &hook.rule))
            .chain(self.artifacts.iter().map(|watch| &watch.rule))
    }
}

impl Rule {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.condition
            .iter()
            .map(Condition::template)
            .chain(self.inputs.values())
            .chain(self.select.iter().flatten().flatten())
    }
}

fn rule(fields: &mut Fields) -> Rule {
    let select = fields.get("select").and_then(|select| {
        select.fields("`select`", |fields| {
            Some(
                ["service", "environment", "infrastructure"]
                    .map(|key| fields.get(key).map(|list| list.each(Item::template))),
            )
        })
    });
    Rule { select: select.unwrap_or_default(), ..given(fields) }
}

pub(super) fn inputs(map: Item) -> BTreeMap<Name, Template> {
    let value = |item: Item| match item.as_text() {
        None if !item.is_null() => item.template_of(&item.json().to_string()),
        _ => item.template(),
    };
    map.entries().into_iter().filter_map(|(name, item)| Some((name, value(item)?))).collect()
}

/// Reads the keys that a push has too.
pub(super) fn given(fields: &mut Fields) -> Rule {
    // Linking has made inputs of these.
    fields.get("input_sets");
    fields.get("overlay");
    Rule {
        condition: fields.get("if").and_then(Item::condition),
        inputs: fields.or_default("inputs", inputs),
        stages: fields.or_default("stages", |list| list.each(Item::literal)),
        at: fields.item.at().clone(),
        ..Rule::default()
    }
}

pub(super) fn schedule(item: Item) -> Option<Schedule> {
    let usual = Period(Duration::from_secs(3600));
    if !item.is_map() {
        return Some(Schedule { cron: timing::cron(item, Zone::default())?, deadline: usual, rule: Rule::default() });
    }
    item.fields("a schedule", |fields| {
        let zone = timing::zone(fields, Zone::default());
        let deadline = fields.get("deadline").and_then(Item::period).unwrap_or(usual);
        let rule = rule(fields);
        Some(Schedule { cron: timing::cron(fields.require("cron")?, zone)?, deadline, rule })
    })
}

pub(super) fn webhook(item: Item) -> Option<Webhook> {
    item.fields("a webhook", |fields| {
        Some(Webhook {
            id: fields.get("id").and_then(Item::literal),
            secret: fields.get("secret").and_then(Item::literal),
            rule: rule(fields),
        })
    })
}

pub(super) fn artifact(item: Item) -> Option<ArtifactWatch> {
    item.fields("an artifact trigger", |fields| {
        let semver = fields.get("semver").and_then(|item| {
            let text = item.text()?;
            version_range(text).map_or_else(
                || {
                    item.invalid(
                        format!("`{text}` is not a range of versions"),
                        "write one such as \"^1.2\" or \">=1.2 <2\"",
                    )
                },
                |_| Some(text.to_owned()),
            )
        });
        let pattern = fields.get("pattern").and_then(super::inputs::pattern);
        if item.peek("semver").is_none() && item.peek("pattern").is_none() {
            item.invalid::<()>(
                "an artifact trigger must say which tags it wants",
                "add `semver: \"*\"`, or a `pattern`",
            );
        }
        let interval = fields.get("interval").and_then(Item::period).unwrap_or(Period(Duration::from_secs(60)));
        let (user, secret) = (fields.get("user").and_then(Item::literal), fields.get("secret").and_then(Item::literal));
        let insecure = fields.get("insecure").and_then(Item::boolean).unwrap_or(false);
        let rule = rule(fields);
        let connector = fields.get("connector").and_then(Item::name);
        let image = fields.require("image")?;
        let name = image.literal()?;
        let is_repository = name.rsplit('/').next().is_some_and(|last| !last.is_empty() && !last.contains(':'));
        if !is_repository
            || name.contains("//")
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c))
        {
            return image.invalid(
                format!("`{name}` is not an image's repository"),
                "write it without a scheme or a tag, as in registry.example/shop/api",
            );
        }
        Some(ArtifactWatch { image: name, semver, pattern, interval, user, secret, insecure, connector, rule })
    })
}

/// Reads alternatives joined by `||`, each of comparisons with commas or spaces between.
pub fn version_range(text: &str) -> Option<Vec<semver::VersionReq>> {
    let alternative = |text: &str| {
        let mut joined = String::new();
        for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
            let separator = if joined.is_empty() || joined.ends_with(['<', '>', '=', '^', '~']) { "" } else { "," };
            // A bare version means just that version here, as it does outside Cargo.
            let exact =
                if word.starts_with(|c: char| c.is_ascii_digit()) && !joined.ends_with(['<', '>', '=', '^', '~']) {
                    "="
                } else {
                    ""
                };
            joined = format!("{joined}{separator}{exact}{word}");
        }
        joined.parse().ok()
    };
    text.split("||").map(alternative).collect()
}
