//! A stage's steps as one list: each group or loop before what is in it, and each try by itself.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::engine::{AttemptId, Choice, Job, Shape, StageStatus, StepRun, StepStatus, WorkspaceId, why_inconclusive};
use crate::model::entities::{Action, Step};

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
    /// Whether a runner executes the step, and so writes a log. For the dashboard only.
    #[serde(skip)]
    pub is_run_by_runner: bool,
    /// Why a verification could not tell, unless a rule has counted it as failed. For the dashboard only.
    #[serde(skip)]
    pub why_inconclusive: Option<String>,
}

impl StepView {
    /// Describes a step as its pipeline defines it, with nothing about how it ran.
    fn of_definition(step: &Step, depth: usize) -> Self {
        Self {
            id: step.id.clone(),
            name: step.name.clone(),
            kind: step.action.kind().to_owned(),
            depth,
            is_run_by_runner: matches!(step.action, Action::Execute(_) | Action::Poll(_)),
            ..Self::default()
        }
    }
}

/// Lists the steps of the stage that `workspace` names, both those that ran and those that were not reached.
pub(super) fn step_views(workspace: WorkspaceId, job: &Job) -> Vec<StepView> {
    let stage = &job.stages[workspace.stage];
    let mut children: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, record) in stage.steps.iter().enumerate() {
        children.entry(record.parent).or_default().push(index);
    }
    let mut lister = StepLister { workspace, job, records: &stage.steps, children, views: Vec::new() };

    let steps = job.step_definitions(workspace.stage);
    let top_level = lister.take_children(None);
    let unreached = match stage.status {
        StageStatus::Pending | StageStatus::Running => StepStatus::Pending,
        _ => StepStatus::Skipped,
    };
    lister.add_steps(steps, &top_level, unreached, 0);
    lister.views
}

/// Walks a stage's definition together with the engine's records of its steps.
struct StepLister<'a> {
    workspace: WorkspaceId,
    job: &'a Job,
    records: &'a [StepRun],
    /// The indexes of the records in each group or loop. Those at the top level are under `None`.
    children: BTreeMap<Option<usize>, Vec<usize>>,
    views: Vec<StepView>,
}

impl StepLister<'_> {
    fn take_children(&mut self, parent: Option<usize>) -> Vec<usize> {
        self.children.remove(&parent).unwrap_or_default()
    }

    /// Adds sibling steps, whose records are at `indexes`. A step without a record gets the status `unreached`.
    fn add_steps(&mut self, steps: &[Step], indexes: &[usize], unreached: StepStatus, depth: usize) {
        let mut tries_by_step = vec![Vec::new(); steps.len()];
        for index in indexes {
            if let Some(position) = self.records[*index].path.last() {
                tries_by_step[*position].push(*index);
            }
        }
        for (step, tries) in steps.iter().zip(tries_by_step) {
            if tries.is_empty() {
                self.views.push(StepView { status: unreached, ..StepView::of_definition(step, depth) });
                self.add_steps(step.inner(), &[], unreached, depth + 1);
            }
            for index in tries {
                self.add_record(step, index, depth);
            }
        }
    }

    /// Adds one try of a step, and then whatever is inside it.
    fn add_record(&mut self, step: &Step, index: usize, depth: usize) {
        let record = &self.records[index];
        self.views.push(self.view_of_record(step, index, depth));
        let mut children = self.take_children(Some(index));
        if record.shape == Shape::Loop {
            children.sort_by_key(|child| self.records[*child].iteration);
            for iteration in children {
                self.add_record(step, iteration, depth + 1);
            }
        } else {
            let unreached = if record.is_open() { StepStatus::Pending } else { StepStatus::Skipped };
            self.add_steps(step.inner(), &children, unreached, depth + 1);
        }
    }

    /// Describes one try of a step. `index` is its place among the stage's records.
    fn view_of_record(&self, step: &Step, index: usize, depth: usize) -> StepView {
        let record = &self.records[index];
        let id = AttemptId { workspace: self.workspace, step: index };
        let at = id.step_ref();
        let attempt = id.to_string();
        let has_log = record.started.is_some() && !record.is_frame();
        let choices = self.job.choices(at);
        let mut view = StepView {
            name: self.job.step_name(at),
            status: record.status,
            attempt: has_log.then(|| attempt.clone()),
            handle: (!choices.is_empty()).then_some(attempt),
            choices,
            message: record.message.clone(),
            why_inconclusive: why_inconclusive(record).map(str::to_owned),
            started_at: record.started,
            ended_at: record.ended,
            ..StepView::of_definition(step, depth)
        };
        if record.shape == Shape::Loop {
            view.kind = "loop".to_owned();
        }
        view
    }
}
