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

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use super::read::item::Item;
use super::step::waits::{self, QueueScope};
use super::triggers::events::Events;
use super::{
    EnvironmentItem, Identity, Layer, Name, Notification, Pace, PipelineSource, PushTrigger, Queue, Selection,
    ServiceChoice, ServiceItem, Stage, Step, all_of, given_for, notification, triggers,
};
use crate::base::diagnostic::Location;
use crate::base::expr::Template;
use crate::base::time::Period;
use stage::Common;

/// A pipeline once it is linked: its templates are copied in, and its stage loops are unrolled.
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
    /// Each stage comes after those that it waits for.
    pub stages: Vec<PipelineStage>,
    pub groups: Vec<StageGroup>,
    /// The top-level list of stages and groups, as it was written.
    #[serde(skip)]
    pub entries: Vec<Entry>,
    /// The barriers that the pipeline declares. If it declares none, its steps may name any.
    pub barriers: Vec<Name>,
    pub allow_stage_executions: bool,
    pub notifications: Vec<Notification>,
    #[serde(skip)]
    pub written: PipelineSource,
}

/// One item of a list of stages: a stage, or a group of stages.
#[derive(Debug)]
pub struct Entry {
    /// The indexes of the earlier entries of the same list that this entry waits for.
    pub after: Vec<usize>,
    /// The entry's stages, as indexes into [`Pipeline::stages`].
    pub stages: Range<usize>,
    /// For a group: its index in [`Pipeline::groups`], and its own entries.
    pub group: Option<(usize, Vec<Entry>)>,
}

/// What a `group` or `parallel` of stages gives the stages in it.
#[derive(Debug, Serialize)]
pub struct StageGroup {
    pub service: Option<ServiceChoice>,
    pub environment: Option<Selection<EnvironmentItem>>,
    pub timeout: Option<Period>,
    #[serde(flatten)]
    pub pace: Pace,
}

/// The part of a pipeline that each of its stages can read, and that each deployment spec holds.
#[derive(Debug, Default, PartialEq)]
pub struct PipelineFacts {
    pub identity: Identity,
    pub common: Common,
    /// This governs runs, and is no part of a fingerprint.
    pub concurrency: Option<Queue>,
}

/// A stage with its own choice of targets, where it does not take the pipeline's.
#[derive(Debug, Serialize)]
pub struct PipelineStage {
    #[serde(flatten)]
    pub stage: Arc<Stage>,
    pub promote: Option<Promote>,
    /// How many of the stage's targets run at once.
    #[serde(flatten)]
    pub pace: Pace,
    /// The groups that the stage is in, outermost first, as indexes into [`Pipeline::groups`].
    #[serde(skip)]
    pub groups: Vec<usize>,
    /// As written, for `plan` to compare.
    pub needs: Option<Vec<Name>>,
    pub service: Option<ServiceChoice>,
    pub environment: Option<Selection<EnvironmentItem>>,
}

/// A stage's `promote`: deploy what another environment has proved.
#[derive(Debug, Serialize)]
pub struct Promote {
    pub from: Name,
    pub soak: Option<Period>,
}

impl Pipeline {
    /// Tells whether anything but a person starts the pipeline.
    pub fn has_trigger(&self) -> bool {
        !self.on_push.is_empty() || self.events.rules().next().is_some()
    }

    /// Tells whether any of these inputs chooses the pipeline's targets, stages or timeouts.
    pub fn is_shaped_by<T>(&self, given: &BTreeMap<String, T>) -> bool {
        self.written.shaping.iter().any(|name| given_for(given, name, |_| false).is_some())
    }

    /// Lists every service that the pipeline, its stages or its groups name.
    pub fn service_items(&self) -> impl Iterator<Item = &ServiceItem> {
        let of_stages = self.stages.iter().flat_map(|stage| &stage.service);
        let of_groups = self.groups.iter().flat_map(|group| &group.service);
        self.service.iter().chain(of_stages).chain(of_groups).flat_map(ServiceChoice::items)
    }

    /// Lists every environment that the pipeline, its stages or its groups name.
    pub fn environment_items(&self) -> impl Iterator<Item = &EnvironmentItem> {
        let of_stages = self.stages.iter().flat_map(|stage| &stage.environment);
        let of_groups = self.groups.iter().flat_map(|group| &group.environment);
        self.environment.iter().chain(of_stages).chain(of_groups).flat_map(|selection| &selection.items)
    }

    /// Lists the paths that the pipeline's inline services, inline environments and steps name.
    pub fn named_paths(&self) -> Vec<&Template> {
        let mut paths = Vec::new();
        for service in self.service_items().filter_map(ServiceItem::definition) {
            paths.extend(service.named_paths());
        }
        for environment in self.environment_items().flat_map(|item| &item.inline) {
            paths.extend(environment.layers().flat_map(Layer::named_paths));
        }
        for PipelineStage { stage, .. } in &self.stages {
            paths.extend(stage.all_steps().chain(all_of(&stage.rollback)).flat_map(Step::files));
        }
        paths
    }
}

pub(super) fn read(item: Item, written: PipelineSource) -> Option<Pipeline> {
    item.fields("a pipeline", |fields| {
        fields.ignore(&["version", "fixed-inputs-on-rerun"]);
        fields.without_effect(&["repo", "properties", "status", "permissions"]);
        let (on_push, events) = fields.or_default("on", triggers::read);
        let concurrency =
            fields.get("concurrency").and_then(|item| waits::concurrency(item, "${{ pipeline.id }}", QueueScope::Run));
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
            barriers: fields.list(&["barriers"], Item::name),
            allow_stage_executions: fields.flag("allow-stage-executions"),
            notifications: fields.or_default("notifications", notification::read_all),
            written,
        };
        if let Some(list) = fields.require("stages") {
            stages::read(list, &mut pipeline);
        }
        Some(pipeline)
    })
}

pub(super) fn promote(item: Item) -> Option<Promote> {
    item.fields("`promote`", |fields| {
        let soak = fields.get("soak").and_then(Item::delay);
        Some(Promote { from: fields.require("from")?.name()?, soak })
    })
}
