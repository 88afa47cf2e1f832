//! The `service`, `environment` and `deploy-to` keys of pipelines and stages.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::fields::Fields;
use super::item::Item;
use super::{Environment, Name, Service, Tags, environment, service};
use crate::diagnostic::Location;

#[derive(Clone, Debug, Serialize)]
pub struct Selection<T> {
    pub items: Vec<T>,
    pub sequential: bool,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum ServiceChoice {
    /// `service: none`, for a stage that has no targets in a pipeline that does.
    None,
    Listed(Selection<ServiceItem>),
    /// Every service that has these tags.
    Tagged {
        tags: Tags,
        sequential: bool,
        #[serde(skip)]
        at: Location,
    },
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum ServiceItem {
    /// An entity, perhaps with values overridden for this deployment.
    Named(Name, Option<Arc<Service>>),
    Inline(Name, Arc<Service>),
}

#[derive(Clone, Debug, Serialize)]
pub struct EnvironmentItem {
    pub name: Name,
    pub inline: Option<Arc<Environment>>,
    pub deploy_to: DeployTo,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct DeployTo {
    /// `None` for all of the environment's infrastructures.
    pub names: Option<Vec<Name>>,
    pub sequential: bool,
}

impl ServiceItem {
    pub fn name(&self) -> &Name {
        match self {
            Self::Named(name, _) | Self::Inline(name, _) => name,
        }
    }

    /// What the pipeline itself says about the service.
    pub fn definition(&self) -> Option<&Arc<Service>> {
        match self {
            Self::Named(_, overrides) => overrides.as_ref(),
            Self::Inline(_, service) => Some(service),
        }
    }
}

impl ServiceChoice {
    pub fn items(&self) -> &[ServiceItem] {
        match self {
            Self::Listed(selection) => &selection.items,
            Self::None | Self::Tagged { .. } => &[],
        }
    }
}

pub(super) fn services(item: Item) -> Option<ServiceChoice> {
    let is_all = |item: Item| item.as_text() == Some("all");
    let tagged = |tags, sequential| Some(ServiceChoice::Tagged { tags, sequential, at: item.at().clone() });
    let is_named = ["id", "identifier", "name", "ref"].iter().any(|key| item.peek(key).is_some());
    if item.as_text() == Some("none") {
        Some(ServiceChoice::None)
    } else if is_all(item) {
        tagged(Tags::new(), false)
    } else if !item.is_map() || is_named {
        Some(ServiceChoice::Listed(Selection {
            items: unique(item, "service", service_item, ServiceItem::name),
            sequential: false,
        }))
    } else {
        item.fields("a choice of services", |fields| {
            let sequential = sequential(fields);
            fields.get("type").and_then(service::deployment_type);
            if let Some(tags) = fields.get("tags") {
                return tagged(tags.tags(), sequential);
            }
            match fields.require("items")? {
                items if is_all(items) => tagged(Tags::new(), sequential),
                items => Some(ServiceChoice::Listed(Selection {
                    items: unique(items, "service", service_item, ServiceItem::name),
                    sequential,
                })),
            }
        })
    }
}

fn service_item(item: Item) -> Option<ServiceItem> {
    if !item.is_map() {
        return Some(ServiceItem::Named(item.name()?, None));
    }
    item.fields("a service", |fields| {
        let name = reference(fields);
        let service = service::read_fields(fields, "");
        let is_inline = item.peek("ref").is_none() && item.peek("name").is_some();
        Some(match (name?, service.has_content()) {
            (name, true) if is_inline => ServiceItem::Inline(name, service.into()),
            (name, has_content) => ServiceItem::Named(name, has_content.then(|| service.into())),
        })
    })
}

/// Reads what a service or environment in a pipeline is called.
fn reference(fields: &mut Fields) -> Option<Name> {
    let id = fields.item.peek("id").or_else(|| fields.item.peek("identifier"));
    match (fields.get("ref"), id) {
        (Some(branch), Some(_)) => branch.unsupported("reading an entity from another branch", "remove `ref`"),
        (reference, id) => reference.or(id).or_else(|| fields.require("name"))?.name(),
    }
}

pub(super) fn environments(item: Item) -> Option<Selection<EnvironmentItem>> {
    let read = |list| unique(list, "environment", environment_item, |item| &item.name);
    if ["items", "group", "filters", "sequential", "parallel"].iter().all(|key| item.peek(key).is_none()) {
        return Some(Selection { items: read(item), sequential: false });
    }
    item.fields("a choice of environments", |fields| {
        let sequential = sequential(fields);
        let unsupported = fields.unsupported(&["group", "filters"], "list the environments under `items`");
        let items = if unsupported { fields.get("items") } else { fields.require("items") };
        Some(Selection { items: read(items?), sequential })
    })
}

fn environment_item(item: Item) -> Option<EnvironmentItem> {
    if !item.is_map() {
        return Some(EnvironmentItem { name: item.name()?, inline: None, deploy_to: DeployTo::default() });
    }
    item.fields("an environment", |fields| {
        let name = reference(fields);
        let deploy_to = fields.get("deploy-to").and_then(deploy_to).unwrap_or_default();
        fields.unsupported(&["filters"], "list the infrastructures under `deploy-to`");
        let environment = environment::read_fields(fields, name.as_ref().map_or("", |name| &name.text));
        let is_inline = environment::DEFINING_KEYS.iter().any(|key| item.peek(key).is_some());
        Some(EnvironmentItem { name: name?, inline: is_inline.then(|| environment.into()), deploy_to })
    })
}

fn deploy_to(item: Item) -> Option<DeployTo> {
    let infrastructure = |item: Item| match item.is_map() {
        false => item.name(),
        true => item.fields("an infrastructure", |fields| {
            fields.unsupported(&["with"], "set the values on the infrastructure itself");
            fields.any(&["id", "name"]).or_else(|| fields.require("id"))?.name()
        }),
    };
    let names = |list: Item| {
        (list.as_text() != Some("all")).then(|| unique(list, "infrastructure", infrastructure, |name| name))
    };
    if !item.is_map() || item.peek("id").is_some() || item.peek("name").is_some() {
        return Some(DeployTo { names: names(item), sequential: false });
    }
    item.fields("`deploy-to`", |fields| {
        Some(DeployTo { sequential: sequential(fields), names: fields.get("items").and_then(names) })
    })
}

fn sequential(fields: &mut Fields) -> bool {
    let sequential = fields.get("sequential").and_then(Item::boolean);
    let parallel = fields.get("parallel").and_then(Item::boolean);
    if sequential.is_some() && sequential == parallel {
        fields.item.invalid::<()>("`sequential` and `parallel` contradict each other", "keep one of the two");
    }
    sequential.or(parallel.map(|parallel| !parallel)).unwrap_or(false)
}

fn unique<T>(list: Item, what: &str, read: impl Fn(Item) -> Option<T>, name: impl Fn(&T) -> &Name) -> Vec<T> {
    if list.items().is_empty() {
        list.invalid::<()>("this list is empty", format!("name at least one {what}"));
    }
    let items = list.each(read);
    let mut seen = BTreeSet::new();
    items.iter().map(name).filter(|name| !seen.insert(&name.text)).for_each(|name| list.report(name.duplicate(what)));
    items
}
