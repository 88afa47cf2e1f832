//! Choosing environments and infrastructures by their tags.

use serde::Serialize;

use super::Tags;
use super::item::Item;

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

/// Returns the filter of environments, and that of infrastructures.
pub(super) fn read(list: Item) -> [TagFilter; 2] {
    let mut all = [Vec::new(), Vec::new()];
    list.each(|item| {
        item.fields("a filter of targets", |fields| {
            fields.ignore(&["id", "identifier"]);
            for (key, filters) in ["environments", "infrastructures"].into_iter().zip(&mut all) {
                filters.extend(fields.get(key).and_then(condition));
            }
            Some(())
        })
    });
    all.map(TagFilter::All)
}

fn condition(item: Item) -> Option<TagFilter> {
    if item.is("all") {
        return Some(TagFilter::default());
    } else if item.is_list() {
        return Some(TagFilter::All(item.each(condition)));
    }
    let each = |tags: Item| tags.tags().into_iter().map(|(key, value)| TagFilter::Tag(key, value)).collect();
    item.fields("a condition on tags", |fields| {
        let tags = fields.get("tags").and_then(|tags| {
            match tags.peek("in").or(tags.peek("all")).filter(|inner| inner.is_map()) {
                None => Some(TagFilter::All(each(tags))),
                Some(_) => tags.fields("`tags`", |fields| {
                    let any = fields.get("in").map(|tags| TagFilter::Any(each(tags)));
                    Some(TagFilter::All(fields.or_default("all", each).into_iter().chain(any).collect()))
                }),
            }
        });
        let any = fields.get("or").map(|list| TagFilter::Any(list.each(condition)));
        Some(TagFilter::All(fields.get("and").and_then(condition).into_iter().chain(tags).chain(any).collect()))
    })
}
