//! Overrides that have a file of their own.

use serde::Serialize;

use crate::model::entities::read::item::Item;
use crate::model::entities::service::layer;
use crate::model::entities::{Identity, Layer, Name};

/// Changes to services in one environment. `service` and `infrastructure` narrow where they apply.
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

pub(crate) fn read(item: Item) -> Option<Overrides> {
    item.fields("an override", |fields| {
        // Harness's `type` only repeats which of the names below are given.
        fields.ignore(&["type"]);
        let service = fields.filled(&["service", "serviceRef"]).and_then(Item::name);
        let infrastructure = fields.filled(&["infrastructure", "infraIdentifier"]).and_then(Item::name);
        let environment = fields.require_any(&["environment", "environmentRef"]).and_then(Item::name);
        let layer = layer::read(fields);
        let names = [&environment, &service, &infrastructure].into_iter().flatten();
        let fallback_id = names.map(|name| name.text.as_str()).collect::<Vec<_>>().join("/");
        let identity = fields.identity(&fallback_id);
        Some(Overrides { identity, environment: environment?, service, infrastructure, layer })
    })
}
