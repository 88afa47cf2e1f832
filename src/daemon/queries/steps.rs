//! A stage's steps as one list: each group or loop before what is in it, and each try by itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::engine::{AttemptId, Choice, Job, Shape, StageStatus, StepStatus, WorkspaceId};
use crate::model::entities::Step;
use schemars::JsonSchema;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct StepView {
    pub id: String,
    pub name: String,
    pub kind: String,
    /// How many groups and loops are around it.
    pub depth: usize,
    pub status: StepStatus,
    /// Names its log, once it has started.
    pub attempt: Option<String>,
    /// Names it to `belay intervene`, which takes one of `choices`.
    pub handle: Option<String>,
    pub choices: Vec<Choice>,
    pub message: Option<String>,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
}

struct Lister<'a> {
    id: WorkspaceId,
    job: &'a Job,
    /// The records in each group or loop, and at the top.
    inside: BTreeMap<Option<usize>, Vec<usize>>,
    views: Vec<StepView>,
}

pub(super) fn of(id: WorkspaceId, job: &Job) -> Vec<StepView> {
    let (stage, mut lister) = (&job.stages[id.stage], Lister { id, job, inside: BTreeMap::new(), views: Vec::new() });
    stage
        .steps
        .iter()
        .enumerate()
        .for_each(|(index, record)| lister.inside.entry(record.parent).or_default().push(index));
    let is_open = matches!(stage.status, StageStatus::Pending | StageStatus::Running);
    lister.list(job.definition(id.stage).1, Some(None), is_open, 0);
    lister.views
}

impl Lister<'_> {
    /// `parent` is `None` in a group that has not been reached.
    fn list(&mut self, steps: &[Step], parent: Option<Option<usize>>, is_open: bool, depth: usize) {
        let records = &self.job.stages[self.id.stage].steps;
        let mut tries: Vec<Vec<usize>> = vec![Vec::new(); steps.len()];
        for index in parent.and_then(|parent| self.inside.remove(&parent)).unwrap_or_default() {
            records[index].path.last().into_iter().for_each(|place| tries[*place].push(index));
        }
        for (step, tries) in steps.iter().zip(tries) {
            if tries.is_empty() {
                let status = if is_open { StepStatus::Pending } else { StepStatus::Skipped };
                self.views.push(StepView { status, ..unreached(step, depth) });
                self.list(step.inner(), None, is_open, depth + 1);
            }
            tries.into_iter().for_each(|index| self.record(step, index, depth));
        }
    }

    fn record(&mut self, step: &Step, index: usize, depth: usize) {
        let (job, position) = (self.job, self.id.stage);
        let (records, choices) = (&job.stages[position].steps, job.choices(position, index));
        let (record, id) = (&records[index], AttemptId { workspace: self.id, step: index }.to_string());
        let mut view = StepView {
            name: job.step_name(position, index),
            status: record.status,
            attempt: record.started.filter(|_| !record.is_frame()).map(|_| id.clone()),
            handle: (!choices.is_empty()).then_some(id),
            choices,
            message: record.message.clone(),
            started_at: record.started,
            ended_at: record.ended,
            ..unreached(step, depth)
        };
        if record.shape != Shape::Loop {
            self.views.push(view);
            return self.list(step.inner(), Some(Some(index)), record.is_open(), depth + 1);
        }
        "loop".clone_into(&mut view.kind);
        self.views.push(view);
        let mut iterations = self.inside.remove(&Some(index)).unwrap_or_default();
        iterations.sort_by_key(|inner| records[*inner].iteration);
        iterations.into_iter().for_each(|inner| self.record(step, inner, depth + 1));
    }
}

fn unreached(step: &Step, depth: usize) -> StepView {
    StepView {
        id: step.id.clone(),
        name: step.name.clone(),
        kind: step.action.kind().to_owned(),
        depth,
        ..StepView::default()
    }
}
