//! Reads the `environment` and `deploy-to` keys of pipelines and stages.

use super::fields::Fields;
use super::item::Item;
use super::{Name, TagFilter, environment, filter};

use super::selection::{
    DeployTo, EnvironmentItem, EnvironmentSource, OPEN, Selection, earlier_stage, reference, sequential, unique,
};

pub(super) fn environments(item: Item) -> Option<Selection<EnvironmentItem>> {
    let is_one = item.node().has(&["id", "name", "ref"]);
    if item.peek(OPEN).is_some() {
        return Some(Selection { items: Vec::new(), sequential: false });
    } else if is_one || !item.node().has(&["items", "group", "filters", "sequential", "parallel", "use-from-stage"]) {
        return Some(Selection {
            items: unique(item, "environment", environment_item, |item| &item.name),
            sequential: false,
        });
    }
    item.fields("a choice of environments", |fields| {
        earlier_stage(fields)?;
        let is_sequential = sequential(fields);
        let (items, sequential) = match fields.get("group") {
            None => (among(fields, None), false),
            Some(group) if !group.is_map() => (among(fields, Some(group.name()?)), false),
            Some(group) => group.fields("a choice of a group", |fields| {
                let name = fields.any(&["id", "name"]).or_else(|| fields.require("id"))?.name()?;
                Some((among(fields, Some(name)), sequential(fields)))
            })?,
        };
        let mut items = items?;
        fields.filled(&["deploy-to"]).into_iter().for_each(|shared| share_deploy_to(shared, &mut items));
        Some(Selection { items, sequential: sequential || is_sequential })
    })
}

/// Reads a `deploy-to` for all the environments, or a map with one for each.
fn share_deploy_to(shared: Item, items: &mut [EnvironmentItem]) {
    let give = |item: &mut EnvironmentItem, written: Item| {
        let DeployTo { names, sequential, .. } =
            deploy_to(written.peek("infrastructure").unwrap_or(written)).unwrap_or_default();
        item.deploy_to.names = item.deploy_to.names.take().or(names);
        item.deploy_to.sequential |= sequential;
    };
    if !shared.is_map() || shared.node().has(&["id", "name", "items", "sequential", "parallel"]) {
        return items.iter_mut().for_each(|item| give(item, shared));
    }
    for (name, written) in shared.entries() {
        match items.iter_mut().find(|item| item.name.text == name.text) {
            Some(item) => give(item, written),
            None => {
                _ = written.invalid::<()>(
                    format!("`{}` is not among the `items`", name.text),
                    "add it there, or remove it here",
                )
            }
        }
    }
}

fn among(fields: &mut Fields, group: Option<Name>) -> Option<Vec<EnvironmentItem>> {
    let (filters, items) = (fields.get("filters"), fields.get("items").filter(|items| !items.is("all")));
    let [of_environments, filter] = filters.map(filter::read).unwrap_or_default();
    if let Some(items) = items {
        let mut items = unique(items, "environment", environment_item, |item| &item.name);
        for item in &mut items {
            item.source = group.clone().map(EnvironmentSource::Member).unwrap_or_default();
            item.deploy_to.filter = TagFilter::All(vec![filter.clone(), std::mem::take(&mut item.deploy_to.filter)]);
        }
        return Some(items);
    }
    let (name, source) = match group {
        Some(name) => (name, EnvironmentSource::Group(of_environments)),
        None => {
            let at = filters.or_else(|| fields.require("items"))?.at().clone();
            (Name { text: String::new(), at }, EnvironmentSource::Tagged(of_environments))
        }
    };
    Some(vec![EnvironmentItem { name, source, inline: None, deploy_to: DeployTo { filter, ..DeployTo::default() } }])
}

fn environment_item(item: Item) -> Option<EnvironmentItem> {
    if !item.is_map() {
        return Some(EnvironmentItem {
            name: item.name()?,
            source: EnvironmentSource::Named,
            inline: None,
            deploy_to: DeployTo::default(),
        });
    }
    item.fields("an environment", |fields| {
        let name = reference(fields);
        let mut deploy_to = fields.get("deploy-to").and_then(deploy_to).unwrap_or_default();
        [_, deploy_to.filter] = fields.or_default("filters", filter::read);
        let environment = environment::read_fields(fields, name.as_ref().map_or("", |name| &name.text));
        let is_inline = environment::DEFINING_KEYS.iter().any(|key| item.peek(key).is_some());
        Some(EnvironmentItem {
            name: name?,
            source: EnvironmentSource::Named,
            inline: is_inline.then(|| environment.into()),
            deploy_to,
        })
    })
}

fn deploy_to(item: Item) -> Option<DeployTo> {
    let infrastructure = |item: Item| match item.is_map() {
        false => item.name(),
        true => item
            .fields("an infrastructure", |fields| fields.any(&["id", "name"]).or_else(|| fields.require("id"))?.name()),
    };
    let names = |list: Item| {
        (list.as_text() != Some("all")).then(|| unique(list, "infrastructure", infrastructure, |name| name))
    };
    if !item.is_map() || item.peek("id").is_some() || item.peek("name").is_some() {
        return Some(DeployTo { names: names(item), ..DeployTo::default() });
    }
    item.fields("`deploy-to`", |fields| {
        Some(DeployTo {
            sequential: sequential(fields),
            names: fields.get("items").and_then(names),
            ..DeployTo::default()
        })
    })
}
