//! Pipelines: stages, the targets that they run for, and what starts them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::events::Events;
use super::item::Item;
use super::stage::{self, Common};
use super::{BuiltIn, Name, Step};
use super::{
    EnvironmentItem, Identity, PushTrigger, Selection, ServiceChoice, ServiceItem, Stage, selection, step, triggers,
};
use crate::diagnostic::Location;
use crate::expr::Template;
use crate::time::Period;

#[derive(Debug, Serialize)]
pub struct Pipeline {
    #[serde(flatten)]
    pub facts: Arc<PipelineFacts>,
    #[serde(skip)]
    pub at: Location,
    pub on_push: Vec<PushTrigger>,
    #[serde(flatten)]
    pub events: Events,
    pub service: Option<ServiceChoice>,
    pub environment: Option<Selection<EnvironmentItem>>,
    pub stages: Vec<PipelineStage>,
}

/// What every stage of a pipeline can read about it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PipelineFacts {
    #[serde(flatten)]
    pub identity: Identity,
    #[serde(flatten)]
    pub common: Common,
}

/// A stage with its own choice of targets, where it does not take the pipeline's.
#[derive(Debug, Serialize)]
pub struct PipelineStage {
    #[serde(flatten)]
    pub stage: Arc<Stage>,
    pub promote: Option<Promote>,
    pub service: Option<ServiceChoice>,
    pub environment: Option<Selection<EnvironmentItem>>,
}

#[derive(Debug, Serialize)]
pub struct Promote {
    pub from: Name,
    pub soak: Option<Period>,
}

impl Pipeline {
    /// Tells whether anything but a person starts it.
    pub fn has_trigger(&self) -> bool {
        !self.on_push.is_empty() || self.events.rules().next().is_some()
    }

    pub fn service_items(&self) -> impl Iterator<Item = &ServiceItem> {
        let choices = self.service.iter().chain(self.stages.iter().flat_map(|stage| &stage.service));
        choices.flat_map(ServiceChoice::items)
    }

    pub fn environment_items(&self) -> impl Iterator<Item = &EnvironmentItem> {
        let choices = self.environment.iter().chain(self.stages.iter().flat_map(|stage| &stage.environment));
        choices.flat_map(|selection| &selection.items)
    }

    /// Lists the paths that its inline services and environments, and its built-in steps, name.
    pub fn named_paths(&self) -> Vec<&Template> {
        let services =
            self.service_items().filter_map(ServiceItem::definition).flat_map(|service| service.named_paths());
        let environments =
            self.environment_items().flat_map(|item| &item.inline).flat_map(|inline| inline.named_paths());
        let steps = self.stages.iter().flat_map(|entry| entry.stage.steps.iter().chain(&entry.stage.rollback));
        services.chain(environments).chain(steps.filter_map(Step::built_in).flat_map(BuiltIn::paths)).collect()
    }
}

pub(super) fn read(item: Item, fallback_id: &str) -> Option<Pipeline> {
    item.fields("a pipeline", |fields| {
        fields.ignore(&["version"]);
        fields.without_effect(&[
            "notifications",
            "repo",
            "status",
            "permissions",
            "allow-stage-executions",
            "fixed-inputs-on-rerun",
        ]);
        let other_form = fields.unsupported(&["jobs", "barriers", "template"], "list the work under `stages`");
        let stages = if other_form { fields.get("stages") } else { fields.require("stages") };
        let (on_push, events) = fields.or_default("on", triggers::read);
        Some(Pipeline {
            facts: Arc::new(PipelineFacts { identity: fields.identity(fallback_id), common: stage::common(fields) }),
            at: item.at().clone(),
            on_push,
            events,
            service: fields.get("service").and_then(selection::services),
            environment: fields.get("environment").and_then(selection::environments),
            stages: stages.map(read_stages).unwrap_or_default(),
        })
    })
}

fn read_stages(list: Item) -> Vec<PipelineStage> {
    if list.items().is_empty() {
        list.invalid::<()>("this pipeline has no stages", "add one, such as `- steps: [{run: ./deploy.sh}]`");
    }
    let read = |(item, number): (Item, usize)| {
        item.fields("a stage", |fields| {
            Some(PipelineStage {
                promote: fields.get("promote").and_then(promote),
                stage: stage::read_fields(fields, &format!("stage-{number}")).into(),
                service: fields.get("service").and_then(selection::services),
                environment: fields.get("environment").and_then(selection::environments),
            })
        })
    };
    let stages: Vec<PipelineStage> = list.items().into_iter().zip(1..).filter_map(read).collect();
    step::report_duplicates(list, "stage id", stages.iter().map(|entry| (&entry.stage.id, &entry.stage.at)));
    stages
}

fn promote(item: Item) -> Option<Promote> {
    item.fields("`promote`", |fields| {
        let soak = fields.get("soak").filter(|soak| !soak.is("0") && !soak.is("0s")).and_then(Item::period);
        Some(Promote { from: fields.require("from")?.name()?, soak })
    })
}
