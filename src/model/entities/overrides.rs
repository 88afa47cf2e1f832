//! Overrides that have a file of their own.

use serde::Serialize;

use super::item::Item;
use super::{Identity, Layer, Name, layer};

#[derive(Debug, Serialize)]
pub struct Overrides {
    #[serde(flatten)]
    pub identity: Identity,
    pub environment: Name,
    pub service: Option<Name>,
    pub infrastructure: Option<Name>,
    #[serde(flatten)]
    pub layer: Layer,
}

pub(super) fn read(item: Item) -> Option<Overrides> {
    item.fields("an override", |fields| {
        // Which of the names it has says the same.
        fields.ignore(&["type"]);
        let service = fields.filled(&["service", "serviceRef"]).and_then(Item::name);
        let infrastructure = fields.filled(&["infrastructure", "infraIdentifier"]).and_then(Item::name);
        let environment = fields.any(&["environment", "environmentRef"]).or_else(|| fields.require("environment"));
        let (environment, layer) = (environment.and_then(Item::name), layer::read(fields));
        let names = environment.iter().chain(&service).chain(&infrastructure).map(|name| name.text.as_str());
        let identity = fields.identity(&Vec::from_iter(names).join("/"));
        Some(Overrides { identity, environment: environment?, service, infrastructure, layer })
    })
}
