//! The `on` key.

use serde::Serialize;

use super::events::{self, Events};
use super::fields::Fields;
use super::item::{Item, same_key};
use super::{Identity, Name, Rule};
use crate::base::diagnostic::{Code, Diagnostic, suggest};
use crate::base::expr::{Template, Value};
use crate::base::snapshot::{NameFilter, RefName};
use crate::base::yaml::Node;

#[derive(Clone, Debug, Default, Serialize)]
pub struct PushTrigger {
    branches: Option<Names>,
    tags: Option<Names>,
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
        let on = if enabled { fields.require("on") } else { fields.get("on") }.unwrap_or(item.nothing());
        read(on);
        let (content, mut on) = (on.json(), on.node().clone());
        for event in on.items_mut() {
            if event.is("webhook") {
                *event = Node::map([], &event.at).under("webhook");
            }
            event.get_mut("webhook").into_iter().for_each(|hook| hook.set("id", hook.saying(&identity.id)));
        }
        Some(Trigger { pipeline: fields.require("pipeline")?.name()?, identity, enabled, content, on })
    })
}

#[derive(Clone, Debug, Default, Serialize)]
struct Names {
    /// Empty for every name.
    include: NameFilter,
    exclude: NameFilter,
}

impl PushTrigger {
    /// Tells whether its filter lets through one branch at most.
    pub fn is_for_one_branch(&self) -> bool {
        let Some(names) = &self.branches else { return self.tags.is_some() };
        matches!(Vec::from_iter(names.include.patterns())[..], [name] if !name.contains(['*', '?', '[', '{', '!']))
    }

    /// Tags fire only a trigger that mentions them: a tag on an old commit would otherwise take
    /// every environment back to it.
    pub fn fires_on(&self, name: &RefName) -> bool {
        let matches = |names: &Names, name| {
            (names.include.is_empty() || names.include.matches(name)) && !names.exclude.matches(name)
        };
        match (name, &self.branches, &self.tags) {
            (RefName::Branch(name), Some(names), _) | (RefName::Tag(name), _, Some(names)) => matches(names, name),
            (RefName::Branch(_), None, tags) => tags.is_none(),
            (RefName::Tag(_), _, None) => false,
        }
    }
}

pub(super) fn read(on: Item) -> (Vec<PushTrigger>, Events) {
    let mut triggers = Default::default();
    for item in on.items() {
        if item.is_map() {
            item.entries().into_iter().for_each(|(name, body)| event(&name, item, Some(body), &mut triggers));
        } else if let Some(name) = item.name() {
            event(&name, item, None, &mut triggers);
        }
    }
    triggers
}

fn event(name: &Name, item: Item, body: Option<Item>, (pushes, events): &mut (Vec<PushTrigger>, Events)) {
    const EVENTS: [&str; 7] =
        ["push", "schedule", "webhook", "artifact", "manual", "workflow_dispatch", "pull_request"];
    let error =
        |message: String, hint: &str| item.report(Diagnostic::error(Code::InvalidValue, &name.at, message).hint(hint));
    match (EVENTS.into_iter().find(|event| same_key(event, &name.text)), body.filter(|body| !body.is_null())) {
        (Some("push"), body) => {
            pushes.extend(body.map_or_else(|| Some(PushTrigger::default()), |body| body.fields("`push`", push)))
        }
        (Some("schedule"), Some(list)) => events.schedules.extend(list.each(events::schedule)),
        (Some("artifact"), Some(list)) => events.artifacts.extend(list.each(events::artifact)),
        (Some("webhook"), body) => match body.map_or_else(|| Some(Default::default()), events::webhook) {
            Some(hook) if events.webhooks.iter().any(|other| other.id == hook.id) => {
                item.report(name.duplicate("trigger"))
            }
            hook => events.webhooks.extend(hook),
        },
        (Some("schedule"), None) => {
            error("this schedule has no times".to_owned(), "write `schedule: [{cron: \"0 9 * * *\"}]`")
        }
        (Some("artifact"), None) => {
            error("this trigger names no image".to_owned(), "write `artifact: {image: shop/api, semver: \"*\"}`")
        }
        (Some("pull_request"), _) => {
            let problem = Diagnostic::warning(
                Code::Unsupported,
                &name.at,
                "belay does not support pull request events, and ignores them",
            );
            item.report(problem.hint("run `belay plan` in the pull request's CI"));
        }
        (Some(_), _) => {}
        (None, _) => error(format!("unknown event `{}`", name.text), &suggest(&name.text, EVENTS[..5].iter().copied())),
    }
}

fn push(fields: &mut Fields) -> Option<PushTrigger> {
    Some(PushTrigger {
        rule: events::given(fields),
        branches: names(fields, "branches", "branches-ignore"),
        tags: names(fields, "tags", "tags-ignore"),
        paths: fields.or_default("paths", |list| list.each(Item::template)),
        paths_ignore: fields.or_default("paths-ignore", |list| list.each(Item::template)),
    })
}

fn names(fields: &mut Fields, key: &'static str, ignore_key: &'static str) -> Option<Names> {
    let (listed, ignored) = (fields.get(key), fields.get(ignore_key));
    listed.or(ignored)?;
    let mut names = Names::default();
    match listed {
        Some(map) if map.is_map() => map.fields("a filter", |fields| {
            extend(&mut names.include, fields.get("include"));
            extend(&mut names.exclude, fields.get("exclude"));
            Some(())
        })?,
        Some(list) if list.items().is_empty() => names.exclude.push("**").ok()?,
        list => extend(&mut names.include, list),
    }
    extend(&mut names.exclude, ignored);
    Some(names)
}

fn extend(filter: &mut NameFilter, list: Option<Item>) {
    for item in list.into_iter().flat_map(Item::items) {
        if let Some(Err(error)) = item.literal().map(|glob| filter.push(&glob)) {
            item.invalid::<()>(error.to_string(), error.hint());
        }
    }
}
