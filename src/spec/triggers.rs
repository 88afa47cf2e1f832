//! The `on` key.

use serde::Serialize;

use super::fields::Fields;
use super::item::{Item, same_key};
use crate::diagnostic::{Code, Diagnostic, Location, suggest};
use crate::expr::Template;
use crate::snapshot::{NameFilter, RefName};

#[derive(Clone, Debug, Default, Serialize)]
pub struct PushTrigger {
    branches: Option<Names>,
    tags: Option<Names>,
    pub paths: Vec<Template>,
    pub paths_ignore: Vec<Template>,
}

#[derive(Clone, Debug, Default, Serialize)]
struct Names {
    /// Empty for every name.
    include: NameFilter,
    exclude: NameFilter,
}

impl PushTrigger {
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

pub(super) fn read(on: Item) -> Vec<PushTrigger> {
    let mut triggers = Vec::new();
    for item in on.items() {
        if item.is_map() {
            triggers.extend(
                item.entries().into_iter().filter_map(|(name, body)| event(on, &name.text, &name.at, Some(body))),
            );
        } else if let Some(name) = item.text() {
            triggers.extend(event(on, name, item.at(), None));
        }
    }
    triggers
}

fn event(on: Item, name: &str, at: &Location, body: Option<Item>) -> Option<PushTrigger> {
    let is = |event| same_key(name, event);
    if is("push") {
        return body.map_or_else(|| Some(PushTrigger::default()), |body| body.fields("`push`", push));
    }
    if is("pull_request") {
        let problem =
            Diagnostic::warning(Code::Unsupported, at, "belay does not support pull request events, and ignores them");
        on.report(problem.hint("run `belay plan` in the pull request's CI"));
    } else if is("schedule") || is("webhook") {
        let problem = Diagnostic::error(Code::Unsupported, at, format!("belay does not support `{name}` triggers"));
        on.report(problem.hint("call `belay run` from cron or from CI"));
    } else if !is("workflow_dispatch") && !is("manual") {
        on.report(
            Diagnostic::error(Code::InvalidValue, at, format!("unknown event `{name}`"))
                .hint(suggest(name, ["push", "manual"])),
        );
    }
    None
}

fn push(fields: &mut Fields) -> Option<PushTrigger> {
    Some(PushTrigger {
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
