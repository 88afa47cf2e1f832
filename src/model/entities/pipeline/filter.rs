//! Choosing environments and infrastructures by their tags.

use serde::Serialize;

use crate::model::entities::Tags;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;

/// A condition on tags. The default lets everything through.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TagFilter {
    All(Vec<TagFilter>),
    Any(Vec<TagFilter>),
    Tag(String, String),
}

impl Default for TagFilter {
    fn default() -> Self {
        Self::All(Vec::new())
    }
}

impl TagFilter {
    pub fn matches(&self, tags: &Tags) -> bool {
        match self {
            Self::All(filters) => filters.iter().all(|filter| filter.matches(tags)),
            Self::Any(filters) => filters.iter().any(|filter| filter.matches(tags)),
            Self::Tag(key, value) => tags.get(key) == Some(value),
        }
    }
}

/// What a `filters` key says.
#[derive(Default)]
pub(crate) struct Filters {
    pub environments: TagFilter,
    pub infrastructures: TagFilter,
}

pub(crate) fn read(list: Item) -> Filters {
    let mut environments = Vec::new();
    let mut infrastructures = Vec::new();
    for item in list.items() {
        item.fields("a filter of targets", |fields| {
            fields.ignore(&["id", "identifier"]);
            environments.extend(fields.get("environments").and_then(condition));
            infrastructures.extend(fields.get("infrastructures").and_then(condition));
            Some(())
        });
    }
    Filters { environments: TagFilter::All(environments), infrastructures: TagFilter::All(infrastructures) }
}

/// Reads `all`, a list of conditions, or a map of `tags`, `or` and `and`.
fn condition(item: Item) -> Option<TagFilter> {
    if item.is("all") {
        return Some(TagFilter::default());
    }
    if item.is_list() {
        return Some(TagFilter::All(item.each(condition)));
    }
    item.fields("a condition on tags", |fields| {
        let tags = fields.get("tags").and_then(tags_condition);
        let or = fields.get("or").map(|list| TagFilter::Any(list.each(condition)));
        let and = fields.get("and").and_then(condition);
        Some(TagFilter::All([and, tags, or].into_iter().flatten().collect()))
    })
}

/// Reads the tags themselves, or a map of `in` and `all` with tags under each.
fn tags_condition(item: Item) -> Option<TagFilter> {
    // A tag may be called `in` or `all` too, but its value is no map.
    let has_operators = item.peek("in").or(item.peek("all")).is_some_and(Item::is_map);
    if has_operators { item.fields("`tags`", read_operators) } else { Some(TagFilter::All(each_tag(item))) }
}

fn read_operators(fields: &mut Fields) -> Option<TagFilter> {
    let any = fields.get("in").map(|tags| TagFilter::Any(each_tag(tags)));
    let mut all = fields.or_default("all", each_tag);
    all.extend(any);
    Some(TagFilter::All(all))
}

fn each_tag(tags: Item) -> Vec<TagFilter> {
    tags.tags().into_iter().map(|(key, value)| TagFilter::Tag(key, value)).collect()
}
