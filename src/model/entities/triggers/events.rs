//! Triggers that fire once for each event: schedules, webhooks and new artifacts.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::base::calendar::{Cron, Zone};
use crate::base::diagnostic::Location;
use crate::base::expr::{Condition, Template};
use crate::base::time::Period;
use crate::model::entities::Name;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::read::timing;

const DEFAULT_DEADLINE: Period = Period(Duration::from_secs(3600));
const DEFAULT_POLL_INTERVAL: Period = Period(Duration::from_secs(60));

/// A pipeline's triggers, other than pushes.
#[derive(Debug, Default, Serialize)]
pub struct Events {
    pub schedules: Vec<Schedule>,
    pub webhooks: Vec<Webhook>,
    pub artifacts: Vec<ArtifactWatch>,
}

/// How an event becomes a run.
#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub condition: Option<Condition>,
    pub inputs: BTreeMap<Name, Template>,
    /// The services, environments and infrastructures to deploy, in that order. `None` takes them all.
    pub select: [Option<Vec<Template>>; 3],
    /// The only stages to run; empty for all.
    pub stages: Vec<String>,
    pub at: Location,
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
    /// The id of the webhook's trigger file. `None` for a webhook in the pipeline itself.
    pub id: Option<String>,
    /// The id of the secret that callers prove they have. `None` if callers use API tokens.
    pub secret: Option<String>,
    #[serde(flatten)]
    pub rule: Rule,
}

/// A trigger that polls a registry for new tags of an image.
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
    /// Finds a webhook by the id of its trigger file. Without an id, it is the pipeline's own, or else the only one.
    pub fn webhook(&self, id: Option<&str>) -> Option<&Webhook> {
        match self.webhooks.as_slice() {
            [only] if id.is_none() => Some(only),
            webhooks => webhooks.iter().find(|webhook| webhook.id.as_deref() == id),
        }
    }

    /// Lists the ids of the secrets that the triggers name.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let of_hooks = self.webhooks.iter().filter_map(|hook| hook.secret.as_deref());
        of_hooks.chain(self.artifacts.iter().filter_map(|watch| watch.secret.as_deref()))
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        let schedules = self.schedules.iter().map(|schedule| &schedule.rule);
        let webhooks = self.webhooks.iter().map(|webhook| &webhook.rule);
        let artifacts = self.artifacts.iter().map(|watch| &watch.rule);
        schedules.chain(webhooks).chain(artifacts)
    }
}

impl Rule {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let condition = self.condition.iter().map(Condition::template);
        let selected = self.select.iter().flatten().flatten();
        condition.chain(self.inputs.values()).chain(selected)
    }
}

fn rule_with_select(fields: &mut Fields) -> Rule {
    let select = fields.get("select").and_then(select).unwrap_or_default();
    Rule { select, ..rule(fields) }
}

fn select(item: Item) -> Option<[Option<Vec<Template>>; 3]> {
    item.fields("`select`", |fields| {
        let mut names = |key| fields.get(key).map(|list| list.each(Item::template));
        Some([names("service"), names("environment"), names("infrastructure")])
    })
}

/// Reads the keys that every trigger has, including a push.
pub(crate) fn rule(fields: &mut Fields) -> Rule {
    // Linking turns these two into `inputs`, so they only need to be accepted.
    fields.get("input_sets");
    fields.get("overlay");
    Rule {
        condition: fields.get("if").and_then(Item::condition),
        inputs: fields.or_default("inputs", inputs),
        stages: fields.list(&["stages"], Item::literal),
        at: fields.item.at().clone(),
        ..Rule::default()
    }
}

/// Reads values for inputs. A list or a map is given as JSON text.
pub(crate) fn inputs(map: Item) -> BTreeMap<Name, Template> {
    let value = |item: Item| {
        if item.is_list() || item.is_map() { item.template_of(&item.json().to_string()) } else { item.template() }
    };
    map.each_entry(value).into_iter().collect()
}

/// Reads a cron expression, or a map that has one.
pub(crate) fn schedule(item: Item) -> Option<Schedule> {
    if !item.is_map() {
        let cron = timing::cron(item, Zone::default())?;
        return Some(Schedule { cron, deadline: DEFAULT_DEADLINE, rule: Rule::default() });
    }
    item.fields("a schedule", |fields| {
        let zone = timing::zone(fields, Zone::default());
        let deadline = fields.get("deadline").and_then(Item::period).unwrap_or(DEFAULT_DEADLINE);
        let rule = rule_with_select(fields);
        let cron = timing::cron(fields.require("cron")?, zone)?;
        Some(Schedule { cron, deadline, rule })
    })
}

pub(crate) fn webhook(item: Item) -> Option<Webhook> {
    item.fields("a webhook", |fields| {
        Some(Webhook {
            id: fields.get("id").and_then(Item::literal),
            secret: fields.get("secret").and_then(Item::literal),
            rule: rule_with_select(fields),
        })
    })
}

pub(crate) fn artifact(item: Item) -> Option<ArtifactWatch> {
    item.fields("an artifact trigger", |fields| {
        let semver = fields.get("semver").and_then(semver_range);
        let pattern = fields.get("pattern").and_then(crate::model::entities::pipeline::inputs::pattern);
        if !item.node().has(&["semver", "pattern"]) {
            item.reject("an artifact trigger must say which tags it wants", "add `semver: \"*\"`, or a `pattern`");
        }
        Some(ArtifactWatch {
            semver,
            pattern,
            interval: fields.get("interval").and_then(Item::period).unwrap_or(DEFAULT_POLL_INTERVAL),
            user: fields.get("user").and_then(Item::literal),
            secret: fields.get("secret").and_then(Item::literal),
            insecure: fields.flag("insecure"),
            rule: rule_with_select(fields),
            connector: fields.get("connector").and_then(Item::name),
            image: image_repository(fields.require("image")?)?,
        })
    })
}

fn semver_range(item: Item) -> Option<String> {
    let text = item.text()?;
    if version_range(text).is_none() {
        let hint = "write one such as \"^1.2\" or \">=1.2 <2\"";
        return item.invalid(format!("`{text}` is not a range of versions"), hint);
    }
    Some(text.to_owned())
}

fn image_repository(item: Item) -> Option<String> {
    let name = item.literal()?;
    let last_part = name.rsplit('/').next().unwrap_or_default();
    let has_tag = last_part.contains(':');
    let has_scheme = name.contains("//");
    let has_valid_characters = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c));
    if last_part.is_empty() || has_tag || has_scheme || !has_valid_characters {
        let hint = "write it without a scheme or a tag, as in registry.example/shop/api";
        return item.invalid(format!("`{name}` is not an image's repository"), hint);
    }
    Some(name)
}

/// Reads alternatives joined by `||`. Each is a list of comparisons, with commas or spaces between.
pub fn version_range(text: &str) -> Option<Vec<semver::VersionReq>> {
    text.split("||").map(|alternative| in_cargo_syntax(alternative).parse().ok()).collect()
}

/// Rewrites comparisons for the `semver` crate. For example, `>= 1.2 <2` becomes `>=1.2,<2`.
fn in_cargo_syntax(comparisons: &str) -> String {
    let mut rewritten = String::new();
    for word in comparisons.split([' ', ',']).filter(|word| !word.is_empty()) {
        let follows_operator = rewritten.ends_with(['<', '>', '=', '^', '~']);
        if !follows_operator {
            if !rewritten.is_empty() {
                rewritten.push(',');
            }
            // A bare version means just that version here, as it does outside Cargo.
            if word.starts_with(|c: char| c.is_ascii_digit()) {
                rewritten.push('=');
            }
        }
        rewritten.push_str(word);
    }
    rewritten
}
