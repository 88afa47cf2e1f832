//! A pipeline's or stage's choice of targets, and the reading of its `service` key.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::{Environment, Name, Service, TagFilter, Tags, service};

/// Several services or environments.
#[derive(Clone, Debug, Serialize)]
pub struct Selection<T> {
    pub items: Vec<T>,
    /// Whether they are deployed one after another.
    pub sequential: bool,
}

impl<T> Selection<T> {
    pub(crate) fn parallel(items: Vec<T>) -> Self {
        Self { items, sequential: false }
    }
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
    /// A service that is defined in the pipeline.
    Inline(Name, Arc<Service>),
}

/// One environment in a stage's choice, or all those of a group or with some tags.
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
    /// The environments that pass the filter, in the group that the item's `name` names.
    Group(TagFilter),
    /// Every environment that passes the filter.
    Tagged(TagFilter),
    /// The named environment, which must be in this group.
    Member(Name),
    #[default]
    #[serde(untagged)]
    Named,
}

/// Stands for a choice that depends on an input which has no value yet.
pub(crate) const OPEN: &str = "x-open";

/// A choice among an environment's infrastructures.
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

/// Reads `service`: `none`, `all`, one service, a list, or a choice by tags.
pub(crate) fn services(item: Item) -> Option<ServiceChoice> {
    if item.peek(OPEN).is_some() {
        return Some(ServiceChoice::Listed(Selection::parallel(Vec::new())));
    }
    match item.as_text() {
        Some("none") => return Some(ServiceChoice::None),
        Some("all") => {
            return Some(ServiceChoice::Tagged { tags: Tags::new(), sequential: false, at: item.at().clone() });
        }
        _ => {}
    }
    if !item.is_map() || item.node().has(&["id", "identifier", "name", "ref"]) {
        return Some(ServiceChoice::Listed(Selection::parallel(service_list(item))));
    }
    item.fields("a choice of services", read_choice)
}

fn read_choice(fields: &mut Fields) -> Option<ServiceChoice> {
    let at = fields.item.at().clone();
    let sequential = sequential(fields);
    reject_use_from_stage(fields)?;
    if let Some(written) = fields.get("type") {
        // Each service has its own type. This one is read only to refuse a type that belay lacks.
        service::deployment_type(written);
    }
    if let Some(tags) = fields.get("tags") {
        return Some(ServiceChoice::Tagged { tags: tags.tags(), sequential, at });
    }
    let items = fields.require("items")?;
    if items.as_text() == Some("all") {
        return Some(ServiceChoice::Tagged { tags: Tags::new(), sequential, at });
    }
    Some(ServiceChoice::Listed(Selection { items: service_list(items), sequential }))
}

fn service_list(list: Item) -> Vec<ServiceItem> {
    unique(list, "service", service_item, ServiceItem::name)
}

fn service_item(item: Item) -> Option<ServiceItem> {
    if !item.is_map() {
        return Some(ServiceItem::Named(item.name()?, None));
    }
    item.fields("a service", |fields| {
        let name = reference(fields);
        let service = service::read_fields(fields, "");
        let name = name?;
        if !service.has_content() {
            return Some(ServiceItem::Named(name, None));
        }
        let is_definition = item.peek("name").is_some() && item.peek("ref").is_none();
        if is_definition {
            Some(ServiceItem::Inline(name, service.into()))
        } else {
            Some(ServiceItem::Named(name, Some(service.into())))
        }
    })
}

/// Reads what a service or environment in a pipeline is called.
pub(crate) fn reference(fields: &mut Fields) -> Option<Name> {
    let id = fields.item.peek("id").or_else(|| fields.item.peek("identifier"));
    let written = match (id, fields.get("ref")) {
        // Beside an id, `ref` is a Git ref.
        (Some(id), Some(branch)) => {
            let message = "belay does not support reading an entity from another branch, and reads this commit's";
            branch.report(Diagnostic::warning(Code::Unsupported, branch.at(), message).hint("remove `ref`"));
            id
        }
        (Some(written), None) | (None, Some(written)) => written,
        (None, None) => fields.require("name")?,
    };
    written.name()
}

/// Linking has replaced each `use-from-stage` that it could, so any that is left is an error.
pub(crate) fn reject_use_from_stage(fields: &mut Fields) -> Option<()> {
    match fields.get("use-from-stage") {
        Some(id) => id.invalid("no earlier stage with this id has one", "correct the id"),
        None => Some(()),
    }
}

/// Reads `sequential`, or its opposite, `parallel`.
pub(crate) fn sequential(fields: &mut Fields) -> bool {
    let sequential = fields.get("sequential").and_then(Item::boolean);
    let parallel = fields.get("parallel").and_then(Item::boolean);
    if sequential.is_some() && sequential == parallel {
        fields.item.reject("`sequential` and `parallel` contradict each other", "keep one of the two");
    }
    sequential.unwrap_or(parallel == Some(false))
}

/// Reads a list that must not be empty, or name anything twice.
pub(crate) fn unique<T>(
    list: Item,
    what: &str,
    read: impl Fn(Item) -> Option<T>,
    name_of: impl Fn(&T) -> &Name,
) -> Vec<T> {
    if list.items().is_empty() {
        list.reject("this list is empty", format!("name at least one {what}"));
    }
    let items = list.each(read);
    let mut seen = BTreeSet::new();
    for name in items.iter().map(name_of) {
        if !seen.insert(&name.text) {
            list.report(name.duplicate(what));
        }
    }
    items
}
