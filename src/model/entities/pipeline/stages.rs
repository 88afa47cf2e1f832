//! Reads a pipeline's stages and their groups, and puts them in order.

use super::order::{self, Member};
use super::{Entry, PipelineStage, StageGroup, destinations, promote, selection, stage};
use crate::base::diagnostic::Location;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::step::{steps, strategy};
use crate::model::entities::{EnvironmentItem, Name, Pace, Pipeline, Selection, ServiceChoice};

/// Stages and groups in order, each with the indexes of the earlier ones that it waits for.
type StageList = Vec<(StageOrGroup, Vec<usize>)>;

enum StageOrGroup {
    Stage(PipelineStage),
    Group(StageGroup, StageList),
}

/// The keys that a stage and a group both have.
struct SharedKeys {
    needs: Option<Vec<Name>>,
    service: Option<ServiceChoice>,
    environment: Option<Selection<EnvironmentItem>>,
}

/// Reads the list under `stages` into a pipeline.
pub(crate) fn read(list: Item, pipeline: &mut Pipeline) {
    let mut reader = Reader::default();
    let (sorted, unknown_needs) = reader.list(list, false);
    steps::report_duplicates(list, "stage id", reader.ids.iter().map(|(id, at)| (id, at)));
    order::report_unknown(list, "stage", unknown_needs, reader.ids.iter().map(|(id, _)| id.as_str()));
    pipeline.entries = flatten(sorted, &[], pipeline);
}

#[derive(Default)]
struct Reader {
    /// The id of every stage so far, and of every group that has one.
    ids: Vec<(String, Location)>,
    /// The ids of the groups around what is being read, outermost first.
    enclosing_groups: Vec<String>,
    stage_count: usize,
}

impl Reader {
    /// Also returns the needs that name nothing in this list.
    fn list(&mut self, list: Item, is_parallel: bool) -> (StageList, Vec<Name>) {
        if list.items().is_empty() {
            list.reject("there are no stages here", "add one, such as `- steps: [{run: ./deploy.sh}]`");
        }
        let members = list.each(|item| item.fields("a stage", |fields| self.member(fields)));
        order::sort(list, members, is_parallel)
    }

    fn member(&mut self, fields: &mut Fields) -> Option<Member<StageOrGroup>> {
        let shared = SharedKeys {
            needs: order::needs(fields),
            service: fields.get("service").and_then(selection::services),
            environment: fields.get("environment").and_then(destinations::environments),
        };
        if let Some(body) = fields.get("parallel") {
            self.group(fields, shared, body, true)
        } else if let Some(body) = fields.get("group") {
            self.group(fields, shared, body, false)
        } else {
            Some(self.stage(fields, shared))
        }
    }

    fn stage(&mut self, fields: &mut Fields, shared: SharedKeys) -> Member<StageOrGroup> {
        self.stage_count += 1;
        let stage = stage::read_fields(fields, &format!("stage-{}", self.stage_count), &self.enclosing_groups);
        self.ids.push((stage.id.clone(), stage.at.clone()));
        let ids = vec![stage.id.clone()];
        let stage = PipelineStage {
            stage: stage.into(),
            pace: fields.get("strategy").and_then(pace_of_targets).unwrap_or_default(),
            promote: fields.get("promote").and_then(promote),
            groups: Vec::new(),
            needs: shared.needs.clone(),
            service: shared.service,
            environment: shared.environment,
        };
        Member { value: StageOrGroup::Stage(stage), ids, needs: shared.needs, inner_needs: Vec::new() }
    }

    fn group(
        &mut self,
        fields: &mut Fields,
        shared: SharedKeys,
        body: Item,
        is_parallel: bool,
    ) -> Option<Member<StageOrGroup>> {
        let id = fields.identity("").id;
        let timeout = fields.get("timeout").and_then(Item::period);
        fields.without_effect(&["platform", "cache", "volumes", "workspace", "shared-paths"]);
        let (pace, list) = body.fields("a group of stages", |fields| {
            let pace = strategy::pace(fields);
            Some((pace, fields.require("stages")?))
        })?;

        let first_id = self.ids.len();
        if !id.is_empty() {
            self.ids.push((id.clone(), fields.item.at().clone()));
        }
        self.enclosing_groups.push(id.clone());
        let (members, inner_needs) = self.list(list, is_parallel);
        self.enclosing_groups.pop();

        // A group without an id goes by that of its first stage in messages. The empty id is for when it has none.
        let mut ids: Vec<String> = self.ids[first_id..].iter().map(|(id, _)| id.clone()).collect();
        if id.is_empty() {
            ids.push(id);
        }
        let group = StageGroup { service: shared.service, environment: shared.environment, timeout, pace };
        Some(Member { value: StageOrGroup::Group(group, members), ids, needs: shared.needs, inner_needs })
    }
}

/// Reads a stage's `strategy`. Linking has unrolled any loop, so what is left paces the stage's targets.
fn pace_of_targets(item: Item) -> Option<Pace> {
    item.fields("a strategy without a loop", |fields| {
        fields.suggest(&["matrix", "for", "repeat", "while"]);
        Some(strategy::pace(fields))
    })
}

/// Moves stages and groups into the pipeline's flat lists, and returns entries that point into those.
///
/// `enclosing_groups` has the indexes of the groups around `members`.
fn flatten(members: StageList, enclosing_groups: &[usize], pipeline: &mut Pipeline) -> Vec<Entry> {
    let mut entries = Vec::with_capacity(members.len());
    for (member, after) in members {
        let first_stage = pipeline.stages.len();
        let group = match member {
            StageOrGroup::Stage(stage) => {
                pipeline.stages.push(PipelineStage { groups: enclosing_groups.to_vec(), ..stage });
                None
            }
            StageOrGroup::Group(group, members) => {
                let index = pipeline.groups.len();
                pipeline.groups.push(group);
                let inner_entries = flatten(members, &[enclosing_groups, &[index]].concat(), pipeline);
                Some((index, inner_entries))
            }
        };
        entries.push(Entry { after, stages: first_stage..pipeline.stages.len(), group });
    }
    entries
}
