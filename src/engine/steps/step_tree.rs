//! Moves the records of a stage: opens the steps whose turn has come, and closes groups and loops.

use std::collections::BTreeMap;

use crate::base::expr::text_of;
use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::{JobContext, Rest};
use crate::engine::steps::step_run::{Shape, Stop, step_at};
use crate::engine::{StageStatus, StepRun, StepStatus};
use crate::model::entities::{Action, Decision, Pace, awaited_by};
use crate::model::plan::{OWN, STATUS};

/// What came of looking at a record.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) enum Progress {
    None,
    NeedsLock,
    Moved,
}

impl JobContext<'_> {
    /// Looks at each open record once. Returns `None` if anything has moved.
    pub fn sweep(&mut self, position: usize) -> Result<Option<Rest>, Failure> {
        let (mut progress, mut index) = (self.move_list(position, None)?, 0);
        while let Some(record) =
            self.job.stages[position].steps.get(index).filter(|_| self.job.current() == Some(position))
        {
            progress = progress.max(match (record.status, record.shape) {
                (StepStatus::Pending, _) => self.start(position, index)?,
                (StepStatus::Waiting, _) => self.look_again(position, index)?,
                (StepStatus::Running, Shape::Group) => self.move_list(position, Some(index))?,
                (StepStatus::Running, Shape::Loop) => self.move_loop(position, index)?,
                _ => Progress::None,
            });
            index += 1;
        }
        Ok([Some(Rest::Waiting), Some(Rest::ForLock), None][progress as usize])
    }

    pub fn record_mut(&mut self, position: usize, index: usize) -> &mut StepRun {
        self.touch();
        &mut self.job.stages[position].steps[index]
    }

    /// Lists the latest try at each thing in a group or loop, or at the top of the stage.
    pub fn children(&self, position: usize, parent: Option<usize>) -> impl Iterator<Item = (usize, &StepRun)> {
        let later = self.job.stages[position].steps.iter().enumerate().skip(parent.map_or(0, |at| at + 1));
        later.filter(move |(_, record)| record.parent == parent && record.status != StepStatus::Retried)
    }

    fn move_list(&mut self, position: usize, parent: Option<usize>) -> Result<Progress, Failure> {
        let (stage, run) = (self.job.definition(position).0.clone(), &self.job.stages[position]);
        let path = parent.map(|at| run.steps[at].path.clone()).unwrap_or_default();
        let (steps, pace) = match parent.map(|_| &step_at(run.role.steps_of(&stage), &path).action) {
            Some(Action::Group(group)) => (&group.steps[..], group.pace),
            _ => (run.role.steps_of(&stage), Pace::default()),
        };
        let mut latest = vec![None; steps.len()];
        self.children(position, parent).for_each(|(_, record)| latest[record.path[path.len()]] = Some(record));
        let is_dropped = parent.is_some_and(|at| run.steps[at].stopping.is_some());
        let busy = latest.iter().flatten().filter(|record| !record.lets_go_on()).count();
        let ready = (0..steps.len()).filter(|place| latest[*place].is_none() && !is_dropped).filter_map(|place| {
            let awaited = awaited_by(steps, place)
                .into_iter()
                .map(|earlier| latest[earlier].filter(|record| record.lets_go_on()));
            let awaited = awaited.collect::<Option<Vec<_>>>()?;
            let follows_failure =
                awaited.iter().any(|record| record.follows_failure || record.status == StepStatus::Failed);
            Some(StepRun {
                follows_failure,
                ..StepRun::new(&steps[place], [&path[..], &[place]].concat(), parent, None)
            })
        });
        let ready = Vec::from_iter(ready.take(pace.max_parallel.map_or(usize::MAX, |most| most.saturating_sub(busy))));
        if parent.is_some_and(|at| self.fails_fast(position, at, pace)) {
            Ok(Progress::Moved)
        } else if !ready.is_empty() {
            self.job.stages[position].steps.extend(ready);
            Ok(Progress::Moved)
        } else if busy > 0 {
            Ok(Progress::None)
        } else {
            self.close(position, parent)
        }
    }

    /// Stops the rest of a group or loop that is not to go on after a failure. Returns whether it has just done so.
    pub fn fails_fast(&mut self, position: usize, frame: usize, pace: Pace) -> bool {
        let stage = &self.job.stages[position];
        let has_failed = || self.children(position, Some(frame)).any(|(_, record)| record.status == StepStatus::Failed);
        if !pace.fail_fast || stage.steps[frame].stopping.is_some() || !has_failed() {
            return false;
        }
        stage.within(frame).into_iter().for_each(|index| self.stop(position, index, Stop::Dropped));
        true
    }

    /// Picks the failure that speaks for a group, whatever order they came in. A rule that forbids a
    /// rollback outweighs the default, and what only cleans up after a failure counts least.
    pub fn weightiest_failure(&self, position: usize, parent: Option<usize>) -> Option<Box<Failure>> {
        let failed = self.children(position, parent).filter(|(_, record)| record.status == StepStatus::Failed);
        let rank = |(_, record): &(usize, &StepRun)| {
            let decision = record.failure.as_ref().and_then(|failure| failure.decision);
            (
                decision != Some(Decision::PipelineRollback),
                record.follows_failure,
                decision != Some(Decision::Fail),
                record.ended,
            )
        };
        failed.min_by_key(rank).and_then(|(_, record)| record.failure.clone())
    }

    fn close(&mut self, position: usize, parent: Option<usize>) -> Result<Progress, Failure> {
        match (parent, self.weightiest_failure(position, parent)) {
            (Some(frame), failure) => self.end_frame(position, frame, failure),
            (None, Some(failure)) => return Err(*failure),
            (None, None) => return self.end_stage(position),
        }
        Ok(Progress::Moved)
    }

    pub fn end_frame(&mut self, position: usize, frame: usize, failure: Option<Box<Failure>>) {
        let has_run = self.children(position, Some(frame)).any(|(_, record)| record.status != StepStatus::Skipped);
        let status = match &failure {
            Some(failure) if let Some(again) = failure.again.as_ref().filter(|again| again.group == frame) => {
                // What it had in the background goes with it.
                self.job.stages[position]
                    .within(frame)
                    .into_iter()
                    .skip(1)
                    .for_each(|index| self.stop(position, index, Stop::Done));
                return self.repeat(position, frame, Some(again.rule.clone()), again.pause.0);
            }
            Some(_) => StepStatus::Failed,
            None if self.job.stages[position].steps[frame].stopping.is_some() => StepStatus::Cancelled,
            None if has_run => StepStatus::Succeeded,
            None => StepStatus::Skipped,
        };
        self.record_mut(position, frame).failure = failure;
        self.finish(position, frame, status);
    }

    fn end_stage(&mut self, position: usize) -> Result<Progress, Failure> {
        let open =
            Vec::from_iter(self.job.records().filter(|(.., record)| record.is_open()).map(|(_, index, _)| index));
        open.into_iter().for_each(|index| self.stop(position, index, Stop::Done));
        if self.job.is_running() {
            return Ok(Progress::None);
        }
        let (stage, role) = (self.job.definition(position).0.clone(), self.job.stages[position].role);
        if role.runs_a_pipelines_steps() && !stage.outputs.is_empty() {
            let own = self.evaluate(position, None, |scope| {
                stage
                    .outputs
                    .iter()
                    .map(|(name, value)| Ok((name.clone(), scope.value(value)?)))
                    .collect::<Result<Vec<_>, _>>()
            })?;
            if let Some((name, _)) = own.iter().find(|(_, found)| found.secret) {
                return Err(Failure::new(format!(
                    "{}: its output `{name}` holds a secret; read the step's masked output instead",
                    stage.at
                )));
            }
            let own = own.into_iter().map(|(name, found)| (name, text_of(&found.value).replace('\0', "")));
            self.outputs(role).entry(stage.id.clone()).or_default().insert(OWN.to_owned(), own.collect());
        }
        self.leave(position, StageStatus::Succeeded);
        Ok(Progress::Moved)
    }

    /// Ends a record, and lets later steps read how.
    pub fn finish(&mut self, position: usize, index: usize, status: StepStatus) {
        let now = self.now;
        self.record_mut(position, index).end(status, now);
        let word = match status {
            StepStatus::Succeeded => "SUCCEEDED",
            StepStatus::Skipped => "SKIPPED",
            StepStatus::Ignored => "IGNORE_FAILED",
            StepStatus::Cancelled => "ABORTED",
            _ => "FAILED",
        };
        self.with_outputs(position, index, |outputs| drop(outputs.insert(STATUS.to_owned(), word.to_owned())));
        self.gather_iteration(position, index);
    }

    /// Changes what a record has published. belay's own steps publish nothing.
    pub fn with_outputs(&mut self, position: usize, index: usize, change: impl FnOnce(&mut BTreeMap<String, String>)) {
        let (step, stage) = (self.job.framed(position, index), self.job.definition(position).0.id.clone());
        if !step.at.file.is_empty() {
            change(
                self.outputs(self.job.stages[position].role)
                    .entry(stage)
                    .or_default()
                    .entry(step.key(true))
                    .or_default(),
            );
        }
    }
}
