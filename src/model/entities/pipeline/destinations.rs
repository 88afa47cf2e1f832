//! Reads the `environment` and `deploy-to` keys of pipelines and stages.

use super::filter;
use super::selection::{
    DeployTo, EnvironmentItem, EnvironmentSource, OPEN, Selection, reference, reject_use_from_stage, sequential, unique,
};
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::{Name, TagFilter, environment};

/// Reads `environment`: one environment, a list, or a choice by group or by tags.
pub(crate) fn environments(item: Item) -> Option<Selection<EnvironmentItem>> {
    if item.peek(OPEN).is_some() {
        return Some(Selection::parallel(Vec::new()));
    }
    let is_one_environment = item.node().has(&["id", "name", "ref"]);
    let has_choice_keys = item.node().has(&["items", "group", "filters", "sequential", "parallel", "use-from-stage"]);
    if is_one_environment || !has_choice_keys {
        return Some(Selection::parallel(environment_list(item)));
    }
    item.fields("a choice of environments", read_choice)
}

fn read_choice(fields: &mut Fields) -> Option<Selection<EnvironmentItem>> {
    reject_use_from_stage(fields)?;
    let is_sequential = sequential(fields);
    let mut selection = match fields.get("group") {
        None => Selection::parallel(chosen_environments(fields, None)?),
        Some(group) if group.is_map() => group.fields("a choice of a group", read_group_choice)?,
        Some(group) => Selection::parallel(chosen_environments(fields, Some(group.name()?))?),
    };
    selection.sequential |= is_sequential;
    if let Some(shared) = fields.filled(&["deploy-to"]) {
        share_deploy_to(shared, &mut selection.items);
    }
    Some(selection)
}

fn read_group_choice(fields: &mut Fields) -> Option<Selection<EnvironmentItem>> {
    let name = fields.require_any(&["id", "name"])?.name()?;
    let items = chosen_environments(fields, Some(name));
    let sequential = sequential(fields);
    Some(Selection { items: items?, sequential })
}

/// Reads one `deploy-to` for all the environments, or a map with a `deploy-to` for each.
fn share_deploy_to(shared: Item, items: &mut [EnvironmentItem]) {
    let is_for_all = !shared.is_map() || shared.node().has(&["id", "name", "items", "sequential", "parallel"]);
    if is_for_all {
        for item in items {
            fill_in_deploy_to(&mut item.deploy_to, shared);
        }
        return;
    }
    for (name, written) in shared.entries() {
        match items.iter_mut().find(|item| item.name.text == name.text) {
            Some(item) => fill_in_deploy_to(&mut item.deploy_to, written),
            None => {
                written.reject(format!("`{}` is not among the `items`", name.text), "add it there, or remove it here")
            }
        }
    }
}

/// An environment's own list of infrastructures wins over the shared one.
fn fill_in_deploy_to(own: &mut DeployTo, shared: Item) {
    let shared = deploy_to(shared.peek("infrastructure").unwrap_or(shared)).unwrap_or_default();
    if own.names.is_none() {
        own.names = shared.names;
    }
    own.sequential |= shared.sequential;
}

/// Reads `items` and `filters`, which choose among a group's environments, or else among all.
fn chosen_environments(fields: &mut Fields, group: Option<Name>) -> Option<Vec<EnvironmentItem>> {
    let written_filters = fields.get("filters");
    let listed = fields.get("items").filter(|items| !items.is("all"));
    let filters = written_filters.map(filter::read).unwrap_or_default();

    if let Some(listed) = listed {
        let mut items = environment_list(listed);
        for item in &mut items {
            if let Some(group) = &group {
                item.source = EnvironmentSource::Member(group.clone());
            }
            let own_filter = std::mem::take(&mut item.deploy_to.filter);
            item.deploy_to.filter = TagFilter::All(vec![filters.infrastructures.clone(), own_filter]);
        }
        return Some(items);
    }

    // One item stands for all the environments that pass the filter.
    let (name, source) = match group {
        Some(name) => (name, EnvironmentSource::Group(filters.environments)),
        None => {
            let at = written_filters.or_else(|| fields.require("items"))?.at().clone();
            (Name { text: String::new(), at }, EnvironmentSource::Tagged(filters.environments))
        }
    };
    let deploy_to = DeployTo { filter: filters.infrastructures, ..DeployTo::default() };
    Some(vec![EnvironmentItem { name, source, inline: None, deploy_to }])
}

fn environment_list(list: Item) -> Vec<EnvironmentItem> {
    unique(list, "environment", environment_item, |item| &item.name)
}

fn environment_item(item: Item) -> Option<EnvironmentItem> {
    let source = EnvironmentSource::Named;
    if !item.is_map() {
        return Some(EnvironmentItem { name: item.name()?, source, inline: None, deploy_to: DeployTo::default() });
    }
    item.fields("an environment", |fields| {
        let name = reference(fields);
        let mut deploy_to = fields.get("deploy-to").and_then(deploy_to).unwrap_or_default();
        deploy_to.filter = fields.or_default("filters", filter::read).infrastructures;
        let fallback_id = name.as_ref().map_or("", |name| &name.text);
        let environment = environment::read_fields(fields, fallback_id);
        let inline = if item.node().has(&environment::DEFINING_KEYS) { Some(environment.into()) } else { None };
        Some(EnvironmentItem { name: name?, source, inline, deploy_to })
    })
}

fn deploy_to(item: Item) -> Option<DeployTo> {
    if !item.is_map() || item.node().has(&["id", "name"]) {
        return Some(DeployTo { names: infrastructure_names(item), ..DeployTo::default() });
    }
    item.fields("`deploy-to`", |fields| {
        let sequential = sequential(fields);
        let names = fields.get("items").and_then(infrastructure_names);
        Some(DeployTo { sequential, names, ..DeployTo::default() })
    })
}

/// Returns `None` for `all`.
fn infrastructure_names(list: Item) -> Option<Vec<Name>> {
    if list.as_text() == Some("all") {
        return None;
    }
    Some(unique(list, "infrastructure", infrastructure_name, |name| name))
}

fn infrastructure_name(item: Item) -> Option<Name> {
    if !item.is_map() {
        return item.name();
    }
    item.fields("an infrastructure", |fields| fields.require_any(&["id", "name"])?.name())
}
