//! Input sets: values for a pipeline's inputs, kept under a name.

use serde::Serialize;

use super::item::Item;
use super::{Identity, dialect, events, unscoped};
use crate::base::expr::Value;
use crate::base::yaml::Node;

#[derive(Debug, Serialize)]
pub struct InputSet {
    #[serde(flatten)]
    pub identity: Identity,
    /// `None` for any pipeline.
    pub pipeline: Option<String>,
    /// What `plan` compares.
    content: Vec<Value>,
    /// Other sets, a partial pipeline and plain values, each over the one before.
    #[serde(skip)]
    pub(super) sets: Option<Node>,
    #[serde(skip)]
    pub(super) overlay: Option<Node>,
    #[serde(skip)]
    pub(super) inputs: Option<Node>,
}

pub(super) fn read(item: Item, fallback_id: &str) -> Option<InputSet> {
    item.fields("an input set", |fields| {
        let identity = fields.identity(fallback_id);
        fields.ignore(&["version"]);
        let sets = fields.any(&["input_sets", "inputSetReferences"]).inspect(|list| drop(list.each(Item::name)));
        let mut inputs = fields.get("inputs").map(|inputs| inputs.node().clone());
        let named = fields.any(&["pipeline", "pipelineIdentifier"]).map(Item::node);
        let overlay = fields.get("overlay").map(Item::node).or(named.filter(|named| named.is_map())).cloned();
        let overlay =
            overlay.or_else(|| inputs.as_mut()?.take("overlay")).map(|part| dialect::partial(part, dialect::pipeline));
        let pipeline = named.and_then(Node::text).or_else(|| overlay.as_ref()?.text_at(&["id"]));
        let (pipeline, sets) = (pipeline.map(|name| unscoped(name).to_owned()), sets.map(|list| list.node().clone()));
        inputs.iter().for_each(|inputs| drop(events::inputs(item.child(inputs))));
        let content = [&sets, &overlay, &inputs].into_iter().flatten().map(|part| item.child(part).json()).collect();
        Some(InputSet { identity, pipeline, content, sets, overlay, inputs })
    })
}
