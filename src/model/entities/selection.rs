//! A pipeline's or stage's choice of targets, and the reading of its `service` key.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::fields::Fields;
use super::item::Item;
use super::{Environment, Name, Service, TagFilter, Tags, service};
use crate::base::diagnostic::{Code, Diagnostic, Location};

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
    pub source: EnvironmentSource,
    pub inline: Option<Arc<Environment>>,
    pub deploy_to: DeployTo,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum EnvironmentSource {
    /// Those of the group that `name` names, if they pass.
    Group(TagFilter),
    /// Every environment that passes.
    Tagged(TagFilter),
    /// One that must be in the group given.
    Member(Name),
    #[default]
    #[serde(untagged)]
    Named,
}

/// Stands for a choice that depends on an input which has no value yet.
pub(super) const OPEN: &str = "x-open";

#[derive(Clone, Debug, Default, Serialize)]
pub struct DeployTo {
    pub filter: TagFilter,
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
    if item.peek(OPEN).is_some() {
        Some(ServiceChoice::Listed(Selection { items: Vec::new(), sequential: false }))
    } else if item.as_text() == Some("none") {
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
            earlier_stage(fields)?;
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
pub(super) fn reference(fields: &mut Fields) -> Option<Name> {
    let id = fields.item.peek("id").or_else(|| fields.item.peek("identifier"));
    match (fields.get("ref"), id) {
        (Some(branch), Some(_)) => {
            let message = "belay does not support reading an entity from another branch, and reads this commit's";
            branch.report(Diagnostic::warning(Code::Unsupported, branch.at(), message).hint("remove `ref`"));
            id?.name()
        }
        (reference, id) => reference.or(id).or_else(|| fields.require("name"))?.name(),
    }
}

/// What is left of this key names no stage, as linking has replaced the rest.
pub(super) fn earlier_stage(fields: &mut Fields) -> Option<()> {
    fields
        .get("use-from-stage")
        .map_or(Some(()), |id| id.invalid("no earlier stage with this id has one", "correct the id"))
}

pub(super) fn sequential(fields: &mut Fields) -> bool {
    let sequential = fields.get("sequential").and_then(Item::boolean);
    let parallel = fields.get("parallel").and_then(Item::boolean);
    if sequential.is_some() && sequential == parallel {
        fields.item.invalid::<()>("`sequential` and `parallel` contradict each other", "keep one of the two");
    }
    sequential.or(parallel.map(|parallel| !parallel)).unwrap_or(false)
}

pub(super) fn unique<T>(
    list: Item,
    what: &str,
    read: impl Fn(Item) -> Option<T>,
    name: impl Fn(&T) -> &Name,
) -> Vec<T> {
    if list.items().is_empty() {
        list.invalid::<()>("this list is empty", format!("name at least one {what}"));
    }
    let items = list.each(read);
    let mut seen = BTreeSet::new();
    items.iter().map(name).filter(|name| !seen.insert(&name.text)).for_each(|name| list.report(name.duplicate(what)));
    items
}
