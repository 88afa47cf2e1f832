//! Pipelines: stages, the targets that they run for, and what starts them.

pub(super) mod destinations;
pub(super) mod filter;
pub(super) mod input_set;
pub(super) mod inputs;
pub(super) mod order;
pub(super) mod runtime;
pub(super) mod selection;
pub(super) mod stage;
pub(super) mod stages;
pub(super) mod template;

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use super::read::item::Item;
use super::step::waits;
use super::triggers::events::Events;
use super::{
    EnvironmentItem, Identity, Layer, Name, Pace, PushTrigger, Queue, Selection, ServiceChoice, ServiceItem, Stage,
    Step, Written, all_of, triggers,
};
use crate::base::diagnostic::Location;
use crate::base::expr::Template;
use crate::base::time::Period;
use stage::Common;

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
    /// Each comes after those that it waits for.
    pub stages: Vec<PipelineStage>,
    pub groups: Vec<StageGroup>,
    #[serde(skip)]
    pub entries: Vec<Entry>,
    /// The barriers that it declares. With none, its steps may name any.
    pub barriers: Vec<Name>,
    pub allow_stage_executions: bool,
    pub notifications: Vec<super::Notification>,
    #[serde(skip)]
    pub written: Written,
}

/// A stage or a group, in the list that has it.
#[derive(Debug)]
pub struct Entry {
    /// The places of the earlier entries that it waits for.
    pub after: Vec<usize>,
    pub stages: Range<usize>,
    /// Its place among the pipeline's groups, and its own entries.
    pub group: Option<(usize, Vec<Entry>)>,
}

#[derive(Debug, Serialize)]
pub struct StageGroup {
    pub service: Option<ServiceChoice>,
    pub environment: Option<Selection<EnvironmentItem>>,
    pub timeout: Option<Period>,
    #[serde(flatten)]
    pub pace: Pace,
}

/// What every stage of a pipeline can read about it.
#[derive(Debug, Default, PartialEq)]
pub struct PipelineFacts {
    pub identity: Identity,
    pub common: Common,
    /// It governs runs, and is no part of a fingerprint.
    pub concurrency: Option<Queue>,
}

/// A stage with its own choice of targets, where it does not take the pipeline's.
#[derive(Debug, Serialize)]
pub struct PipelineStage {
    #[serde(flatten)]
    pub stage: Arc<Stage>,
    pub promote: Option<Promote>,
    /// Of its targets.
    #[serde(flatten)]
    pub pace: Pace,
    /// The groups that it is in, outermost first.
    #[serde(skip)]
    pub groups: Vec<usize>,
    /// As written, for `plan` to compare.
    pub needs: Option<Vec<Name>>,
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

    pub fn is_shaped_by<T>(&self, given: &std::collections::BTreeMap<String, T>) -> bool {
        self.written.shaping.iter().any(|name| super::given_for(given, name, |_| false).is_some())
    }

    pub fn service_items(&self) -> impl Iterator<Item = &ServiceItem> {
        let choices = self.service.iter().chain(self.stages.iter().flat_map(|stage| &stage.service));
        choices.chain(self.groups.iter().flat_map(|group| &group.service)).flat_map(ServiceChoice::items)
    }

    pub fn environment_items(&self) -> impl Iterator<Item = &EnvironmentItem> {
        let choices = self.environment.iter().chain(self.stages.iter().flat_map(|stage| &stage.environment));
        choices.chain(self.groups.iter().flat_map(|group| &group.environment)).flat_map(|selection| &selection.items)
    }

    /// Lists the paths that its inline services and environments, and its built-in steps, name.
    pub fn named_paths(&self) -> Vec<&Template> {
        let services =
            self.service_items().filter_map(ServiceItem::definition).flat_map(|service| service.named_paths());
        let environments = self
            .environment_items()
            .flat_map(|item| &item.inline)
            .flat_map(|inline| inline.layers())
            .flat_map(Layer::named_paths);
        let steps = self.stages.iter().flat_map(|entry| entry.stage.all_steps().chain(all_of(&entry.stage.rollback)));
        services.chain(environments).chain(steps.flat_map(Step::files)).collect()
    }
}

pub(super) fn read(item: Item, written: Written) -> Option<Pipeline> {
    item.fields("a pipeline", |fields| {
        fields.ignore(&["version", "fixed-inputs-on-rerun"]);
        fields.without_effect(&["repo", "properties", "status", "permissions"]);
        let (on_push, events) = fields.or_default("on", triggers::read);
        let concurrency =
            fields.get("concurrency").and_then(|item| waits::concurrency(item, "${{ pipeline.id }}", true));
        let identity = fields.renamable_identity(&written.id);
        let facts = PipelineFacts { identity, common: stage::common(fields), concurrency };
        let mut pipeline = Pipeline {
            facts: facts.into(),
            at: item.at().clone(),
            on_push,
            events,
            service: fields.get("service").and_then(selection::services),
            environment: fields.get("environment").and_then(destinations::environments),
            stages: Vec::new(),
            groups: Vec::new(),
            entries: Vec::new(),
            barriers: fields.or_default("barriers", |list| list.each(Item::name)),
            allow_stage_executions: fields.get("allow-stage-executions").and_then(Item::boolean) == Some(true),
            notifications: fields.or_default("notifications", super::notification::read_all),
            written,
        };
        fields.require("stages").inspect(|list| stages::read(*list, &mut pipeline));
        Some(pipeline)
    })
}

pub(super) fn promote(item: Item) -> Option<Promote> {
    item.fields("`promote`", |fields| {
        let soak = fields.get("soak").and_then(Item::delay);
        Some(Promote { from: fields.require("from")?.name()?, soak })
    })
}
