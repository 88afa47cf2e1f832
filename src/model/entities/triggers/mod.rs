//! Reads a pipeline's `on` key and trigger files, and decides which refs a push trigger fires on.

pub(super) mod events;

use serde::Serialize;

use super::read::fields::Fields;
use super::read::item::{Item, same_key};
use super::{Identity, Name, Rule};
use crate::base::diagnostic::{Code, Diagnostic, Hint};
use crate::base::expr::{Template, Value};
use crate::base::snapshot::{NameFilter, RefName};
use crate::base::yaml::Node;
use events::{Events, Webhook};

/// The events that hints suggest.
const EVENTS: [&str; 5] = ["push", "schedule", "webhook", "artifact", "manual"];
/// Events that are accepted, and start nothing.
const IGNORED_EVENTS: [&str; 2] = ["workflow_dispatch", "pull_request"];

/// A trigger that fires when a branch or a tag moves.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PushTrigger {
    branches: Option<RefFilter>,
    tags: Option<RefFilter>,
    pub paths: Vec<Template>,
    pub paths_ignore: Vec<Template>,
    #[serde(flatten)]
    pub rule: Rule,
}

/// A pipeline's `on`, in a file of its own.
#[derive(Debug, Serialize)]
pub struct Trigger {
    #[serde(flatten)]
    pub identity: Identity,
    pub pipeline: Name,
    pub enabled: bool,
    /// What `plan` compares.
    content: Value,
    #[serde(skip)]
    pub(super) on: Node,
}

impl Trigger {
    /// Lists the kinds of event that it fires on, as they are written.
    pub(super) fn events(&self) -> Vec<&str> {
        let mut events = Vec::new();
        for event in self.on.items() {
            events.extend(event.text());
            events.extend(event.pairs().iter().map(|pair| pair.key.as_str()));
        }
        events
    }
}

pub(super) fn read_entity(item: Item, fallback_id: &str) -> Option<Trigger> {
    item.fields("a trigger", |fields| {
        let identity = fields.identity(fallback_id);
        let enabled = fields.get("enabled").and_then(Item::boolean) != Some(false);
        let on = if enabled { fields.require("on") } else { fields.get("on") };
        let on = on.unwrap_or(item.nothing());
        // `on` is kept as YAML until it is linked to its pipeline. It is read here only to report errors.
        read(on);
        let content = on.json();
        let on = with_webhook_ids(on.node().clone(), &identity.id);
        let pipeline = fields.require("pipeline")?.name()?;
        Some(Trigger { identity, pipeline, enabled, content, on })
    })
}

/// Gives each webhook its trigger file's id, which tells it from the pipeline's other webhooks.
fn with_webhook_ids(mut on: Node, id: &str) -> Node {
    for event in on.items_mut() {
        if event.is("webhook") {
            *event = Node::map([], &event.at).under("webhook");
        }
        if let Some(webhook) = event.get_mut("webhook") {
            webhook.set("id", webhook.with_text(id));
        }
    }
    on
}

/// A filter on the names of branches, or of tags.
#[derive(Clone, Debug, Default, Serialize)]
struct RefFilter {
    /// Empty for every name.
    include: NameFilter,
    exclude: NameFilter,
}

impl RefFilter {
    fn matches(&self, name: &str) -> bool {
        (self.include.is_empty() || self.include.matches(name)) && !self.exclude.matches(name)
    }
}

impl PushTrigger {
    /// Tells whether the trigger fires on one branch at most.
    pub fn is_for_one_branch(&self) -> bool {
        let Some(branches) = &self.branches else { return self.tags.is_some() };
        let patterns: Vec<&str> = branches.include.patterns().collect();
        matches!(patterns[..], [only] if !only.contains(['*', '?', '[', '{', '!']))
    }

    /// Tags fire only a trigger that mentions them: a tag on an old commit would otherwise take
    /// every environment back to it.
    pub fn fires_on(&self, name: &RefName) -> bool {
        match (name, &self.branches) {
            (RefName::Tag(tag), _) => self.tags.as_ref().is_some_and(|tags| tags.matches(tag)),
            (RefName::Branch(branch), Some(branches)) => branches.matches(branch),
            // A trigger that mentions only tags is not for branches.
            (RefName::Branch(_), None) => self.tags.is_none(),
        }
    }
}

/// Reads `on`: the name of an event, a map from names to settings, or a list of either.
pub(super) fn read(on: Item) -> (Vec<PushTrigger>, Events) {
    let mut triggers = Triggers::default();
    for item in on.items() {
        if item.is_map() {
            for (name, settings) in item.entries() {
                triggers.add(&name, settings);
            }
        } else if let Some(name) = item.name() {
            triggers.add(&name, item.nothing());
        }
    }
    (triggers.pushes, triggers.events)
}

#[derive(Default)]
struct Triggers {
    pushes: Vec<PushTrigger>,
    events: Events,
}

impl Triggers {
    /// `settings` is null for an event that is only named.
    fn add(&mut self, name: &Name, settings: Item) {
        let reject = |message: &str, hint: &str| {
            settings.report(Diagnostic::error(Code::InvalidValue, &name.at, message).hint(hint));
        };
        let Some(event) = EVENTS.into_iter().chain(IGNORED_EVENTS).find(|event| same_key(event, &name.text)) else {
            let problem = Diagnostic::error(Code::InvalidValue, &name.at, format!("unknown event `{}`", name.text));
            settings.report(problem.hint(Hint::choose_from(&name.text, EVENTS)));
            return;
        };
        match event {
            "push" if settings.is_null() => self.pushes.push(PushTrigger::default()),
            "push" => self.pushes.extend(settings.fields("`push`", push)),
            "schedule" if settings.is_null() => {
                reject("this schedule has no times", "write `schedule: [{cron: \"0 9 * * *\"}]`");
            }
            "schedule" => self.events.schedules.extend(settings.each(events::schedule)),
            "artifact" if settings.is_null() => {
                reject("this trigger names no image", "write `artifact: {image: shop/api, semver: \"*\"}`");
            }
            "artifact" => self.events.artifacts.extend(settings.each(events::artifact)),
            "webhook" => self.add_webhook(name, settings),
            "pull_request" => {
                let message = "belay does not support pull request events, and ignores them";
                let warning = Diagnostic::warning(Code::Unsupported, &name.at, message);
                settings.report(warning.hint("run `belay plan` in the pull request's CI"));
            }
            // Any pipeline can be run by hand.
            _ => {}
        }
    }

    fn add_webhook(&mut self, name: &Name, settings: Item) {
        let webhook = if settings.is_null() { Some(Webhook::default()) } else { events::webhook(settings) };
        let Some(webhook) = webhook else { return };
        if self.events.webhooks.iter().any(|other| other.id == webhook.id) {
            settings.report(name.duplicate("trigger"));
        } else {
            self.events.webhooks.push(webhook);
        }
    }
}

fn push(fields: &mut Fields) -> Option<PushTrigger> {
    Some(PushTrigger {
        rule: events::rule(fields),
        branches: ref_filter(fields, "branches", "branches-ignore"),
        tags: ref_filter(fields, "tags", "tags-ignore"),
        paths: fields.list(&["paths"], Item::template),
        paths_ignore: fields.list(&["paths-ignore"], Item::template),
    })
}

/// Returns `None` if neither key is given.
fn ref_filter(fields: &mut Fields, key: &'static str, ignore_key: &'static str) -> Option<RefFilter> {
    let listed = fields.get(key);
    let ignored = fields.get(ignore_key);
    if listed.is_none() && ignored.is_none() {
        return None;
    }
    let mut filter = RefFilter::default();
    match listed {
        Some(map) if map.is_map() => map.fields("a filter", |fields| {
            add_patterns(&mut filter.include, fields.get("include"));
            add_patterns(&mut filter.exclude, fields.get("exclude"));
            Some(())
        })?,
        // An empty list means no name, while an empty `include` would mean every name.
        Some(list) if list.items().is_empty() => filter.exclude.push("**").ok()?,
        list => add_patterns(&mut filter.include, list),
    }
    add_patterns(&mut filter.exclude, ignored);
    Some(filter)
}

fn add_patterns(filter: &mut NameFilter, list: Option<Item>) {
    let Some(list) = list else { return };
    for item in list.items() {
        if let Some(pattern) = item.literal()
            && let Err(error) = filter.push(&pattern)
        {
            item.reject(error.to_string(), error.hint());
        }
    }
}
