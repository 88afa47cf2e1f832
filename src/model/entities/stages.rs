//! Reads a pipeline's stages and their groups, and puts them in order.

use super::item::Item;
use super::order::{self, Member};
use super::pipeline::{Entry, PipelineStage, StageGroup, promote};
use super::{Name, Pipeline, selection, stage, steps, strategy};
use crate::base::diagnostic::Location;

enum Read {
    Stage(PipelineStage),
    Group(StageGroup, Vec<(Read, Vec<usize>)>),
}

#[derive(Default)]
struct Reader {
    /// Every stage's id, and every group's that has one.
    ids: Vec<(String, Location)>,
    within: Vec<String>,
    stages: usize,
}

pub(super) fn read(list: Item, pipeline: &mut Pipeline) {
    let mut reader = Reader::default();
    let (sorted, unknown) = reader.list(list, false);
    steps::report_duplicates(list, "stage id", reader.ids.iter().map(|(id, at)| (id, at)));
    order::report_unknown(list, "stage", unknown, reader.ids.iter().map(|(id, _)| id.as_str()));
    pipeline.entries = flatten(sorted, &[], pipeline);
}

impl Reader {
    fn list(&mut self, list: Item, is_parallel: bool) -> (Vec<(Read, Vec<usize>)>, Vec<Name>) {
        if list.items().is_empty() {
            list.invalid::<()>("there are no stages here", "add one, such as `- steps: [{run: ./deploy.sh}]`");
        }
        let members = list.each(|item| self.member(item));
        order::sort(list, members, is_parallel)
    }

    fn member(&mut self, item: Item) -> Option<Member<Read>> {
        item.fields("a stage", |fields| {
            let (needs, first, mut inner_needs) = (order::needs(fields), self.ids.len(), Vec::new());
            let service = fields.get("service").and_then(selection::services);
            let environment = fields.get("environment").and_then(super::destinations::environments);
            let parallel = fields.get("parallel");
            let (id, value) = match parallel.or_else(|| fields.get("group")) {
                None => {
                    self.stages += 1;
                    let stage = stage::read_fields(fields, &format!("stage-{}", self.stages), &self.within);
                    self.ids.push((stage.id.clone(), stage.at.clone()));
                    // Linking has unrolled any loop, so what is left paces the stage's targets.
                    let pace = fields.get("strategy").and_then(|item| {
                        item.fields("a strategy without a loop", |fields| {
                            fields.suggest(&["matrix", "for", "repeat", "while"]);
                            Some(strategy::pace(fields))
                        })
                    });
                    let (promote, needs) = (fields.get("promote").and_then(promote), needs.clone());
                    (
                        None,
                        Read::Stage(PipelineStage {
                            stage: stage.into(),
                            promote,
                            pace: pace.unwrap_or_default(),
                            groups: Vec::new(),
                            needs,
                            service,
                            environment,
                        }),
                    )
                }
                Some(body) => {
                    let (id, timeout) = (fields.identity("").id, fields.get("timeout").and_then(Item::period));
                    fields.without_effect(&["platform", "cache", "volumes", "workspace", "shared-paths"]);
                    let (pace, list) = body.fields("a group of stages", |fields| {
                        Some((strategy::pace(fields), fields.require("stages")?))
                    })?;
                    self.ids.extend((!id.is_empty()).then(|| (id.clone(), item.at().clone())));
                    self.within.push(id.clone());
                    let (members, unknown) = self.list(list, parallel.is_some());
                    self.within.pop();
                    inner_needs = unknown;
                    (
                        Some(id).filter(String::is_empty),
                        Read::Group(StageGroup { service, environment, timeout, pace }, members),
                    )
                }
            };
            // A group without an id goes by that of its first stage in messages.
            let ids = self.ids[first..].iter().map(|(id, _)| id.clone()).chain(id).collect();
            Some(Member { value, ids, needs, inner_needs })
        })
    }
}

fn flatten(members: Vec<(Read, Vec<usize>)>, groups: &[usize], pipeline: &mut Pipeline) -> Vec<Entry> {
    let entry = |(member, after)| {
        let first = pipeline.stages.len();
        let group = match member {
            Read::Stage(stage) => {
                pipeline.stages.push(PipelineStage { groups: groups.to_vec(), ..stage });
                None
            }
            Read::Group(group, inner) => {
                let place = pipeline.groups.len();
                pipeline.groups.push(group);
                Some((place, flatten(inner, &[groups, &[place]].concat(), pipeline)))
            }
        };
        Entry { after, stages: first..pipeline.stages.len(), group }
    };
    members.into_iter().map(entry).collect()
}
