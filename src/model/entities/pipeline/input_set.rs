//! Input sets: values for a pipeline's inputs, kept under a name.

use serde::Serialize;

use crate::base::expr::Value;
use crate::base::yaml::Node;
use crate::model::entities::read::item::Item;
use crate::model::entities::triggers::events;
use crate::model::entities::{Identity, dialect, unscoped};

#[derive(Debug, Serialize)]
pub struct InputSet {
    #[serde(flatten)]
    pub identity: Identity,
    /// The pipeline that the set is for, or `None` if it is for any.
    pub pipeline: Option<String>,
    /// What `plan` compares.
    content: Vec<Value>,
    /// The names of other sets that this one builds on.
    #[serde(skip)]
    pub(crate) sets: Option<Node>,
    /// A partial pipeline, whose values win over those of `sets`.
    #[serde(skip)]
    pub(crate) overlay: Option<Node>,
    /// Plain values, which win over all others.
    #[serde(skip)]
    pub(crate) inputs: Option<Node>,
}

pub(crate) fn read(item: Item, fallback_id: &str) -> Option<InputSet> {
    item.fields("an input set", |fields| {
        let identity = fields.identity(fallback_id);
        fields.ignore(&["version"]);

        // The parts are kept as YAML until they are linked to a pipeline. They are read here only to report errors.
        let sets = fields.any(&["input_sets", "inputSetReferences"]);
        if let Some(list) = sets {
            list.each(Item::name);
        }
        let sets = sets.map(|list| list.node().clone());
        let mut inputs = fields.get("inputs").map(|inputs| inputs.node().clone());

        // `pipeline` holds the pipeline's name, or in v0, the overlay.
        let under_pipeline = fields.any(&["pipeline", "pipelineIdentifier"]).map(Item::node);
        let overlay = match (fields.get("overlay"), under_pipeline) {
            (Some(overlay), _) => Some(overlay.node().clone()),
            (None, Some(overlay)) if overlay.is_map() => Some(overlay.clone()),
            (None, _) => inputs.as_mut().and_then(|inputs| inputs.take("overlay")),
        };
        let overlay = overlay.map(|overlay| dialect::partial(overlay, dialect::pipeline));
        let pipeline = under_pipeline.and_then(Node::text).or_else(|| overlay.as_ref()?.text_at(&["id"]));
        let pipeline = pipeline.map(|name| unscoped(name).to_owned());

        if let Some(inputs) = &inputs {
            events::inputs(item.child(inputs));
        }
        let content = [&sets, &overlay, &inputs].into_iter().flatten().map(|part| item.child(part).json()).collect();
        Some(InputSet { identity, pipeline, content, sets, overlay, inputs })
    })
}
