//! Repeats a step or a group.

use crate::base::expr::{Condition, Datum};
use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::JobContext;
use crate::engine::steps::step_run::{Awaits, Shape};
use crate::engine::steps::step_tree::Progress;
use crate::engine::{StepRun, StepStatus};
use crate::model::entities::{FailureKind, Loop, Step, Strategy, WITHIN, iterations};

impl JobContext<'_> {
    pub fn open_loop(
        &mut self,
        position: usize,
        index: usize,
        step: &Step,
        strategy: &Strategy,
    ) -> Result<(), Failure> {
        let all = self.evaluate(position, Some(step), |scope| Ok(iterations::list(strategy, scope)))?;
        let all = all.map_err(|problem| Failure::new(format!("{}: {}; {}", step.at, problem.message, problem.hint)))?;
        let stage = &self.job.stages[position];
        let is_counted = |at: &usize| {
            self.job.step(position, *at).strategy.as_ref().is_some_and(|outer| outer.condition().is_none())
        };
        let counts =
            stage.around(index).filter(is_counted).filter_map(|at| Some(stage.steps[at].iterations.as_ref()?.count));
        let total = counts.fold(all.count, usize::saturating_mul);
        if strategy.condition().is_none() && total > iterations::MOST {
            return Err(Failure::new(format!(
                "{}: with the loops around it, it has more than {} iterations",
                step.at,
                iterations::MOST
            )));
        }
        let record = self.record_mut(position, index);
        (record.status, record.iterations) = (StepStatus::Running, Some(all.into()));
        Ok(())
    }

    pub fn move_loop(&mut self, position: usize, index: usize) -> Result<Progress, Failure> {
        let Some(strategy) = self.job.step(position, index).strategy.as_deref() else { return Ok(Progress::None) };
        let (pace, is_while) = (strategy.pace, strategy.condition().is_some());
        if self.fails_fast(position, index, pace) {
            return Ok(Progress::Moved);
        }
        let records = &self.job.stages[position].steps;
        let (mut begun, mut busy, mut last) = (0, 0, None);
        for (_, record) in self.children(position, Some(index)) {
            (begun, busy, last) = (begun + 1, busy + usize::from(!record.lets_go_on()), Some(record));
        }
        let count = records[index].iterations.as_ref().map_or(0, |all| all.count);
        let is_over = begun >= count || records[index].stopping.is_some();
        // An iteration that waits for a slot stands for all that would.
        let is_queued = || records[index + 1..].iter().any(|record| record.status == StepStatus::Pending);
        let is_full = busy >= if is_while { 1 } else { pace.max_parallel.unwrap_or(usize::MAX) };
        if busy > 0 && (is_over || is_full || is_queued()) {
            return Ok(Progress::None);
        }
        let failure = match last.filter(|record| record.status == StepStatus::Failed) {
            last if is_while => last.and_then(|record| record.failure.clone()),
            _ => is_over.then(|| self.weightiest_failure(position, Some(index))).flatten(),
        };
        let last = last.map(|record| record.status);
        let next = StepRun::new(self.job.step(position, index), records[index].path.clone(), Some(index), Some(begun));
        if is_while && begun >= count && failure.is_none() && self.still_waits(position, index, begun, last) {
            let message = format!(
                "still had its `while` condition true after {}; raise its `iterations` or `delay`, \
                 or go on regardless with `on-failure: {{errors: timeout, action: ignore}}`",
                crate::base::text::count(count, "iteration")
            );
            return self.fail_step(position, index, FailureKind::Timeout, message).map(|()| Progress::Moved);
        }
        match if is_over { Ok(false) } else { self.goes_round(position, index, begun, last) } {
            Ok(true) => self.push_iteration(position, next, begun),
            Ok(false) => self.end_frame(position, index, failure),
            Err(failure) => self.end_frame(position, index, Some(failure.into())),
        }
        Ok(Progress::Moved)
    }

    /// Tells whether a `while` that has used up its iterations was waiting for something that has not come.
    fn still_waits(&self, position: usize, index: usize, iterations: usize, last: Option<StepStatus>) -> bool {
        let condition = self.job.step(position, index).strategy.as_ref().and_then(|strategy| strategy.condition());
        let is_stopping = self.job.stages[position].steps[index].stopping.is_some();
        !is_stopping
            && last.is_some_and(|status| status != StepStatus::Skipped)
            && condition.is_some_and(reads_results)
            && self.goes_round(position, index, iterations, last).unwrap_or(true)
    }

    fn push_iteration(&mut self, position: usize, record: StepRun, iteration: usize) {
        let index = self.job.stages[position].steps.len();
        self.job.stages[position].steps.push(record);
        let step = self
            .job
            .step(position, index)
            .strategy
            .as_ref()
            .and_then(|strategy| strategy.label.clone())
            .map(|label| (self.job.framed(position, index), label));
        let label =
            step.and_then(|(step, label)| self.evaluate(position, Some(&step), |scope| scope.render(&label)).ok());
        self.record_mut(position, index).label = label;
        let kind = self.job.step(position, index).strategy.as_ref().map(|strategy| &strategy.kind);
        if let Some(Loop::While { delay: Some(delay), .. }) = kind.filter(|_| iteration > 0) {
            let start = self.now.plus(delay.0);
            self.record_mut(position, index).wait(Awaits::Start, Some(start));
        }
    }

    /// A `while` that reads what its own steps publish runs once before there is anything to read. It goes
    /// on after a failed iteration only if it asks about that.
    fn goes_round(
        &self,
        position: usize,
        index: usize,
        iteration: usize,
        last: Option<StepStatus>,
    ) -> Result<bool, Failure> {
        let Some(condition) =
            self.job.step(position, index).strategy.as_ref().and_then(|strategy| strategy.condition())
        else {
            return Ok(true);
        };
        let has_failed = last == Some(StepStatus::Failed);
        if has_failed && !asks_about_failure(condition) {
            return Ok(false);
        }
        let mut step = self.job.framed(position, index);
        self.job.stages[position].steps[index].iterations.iter().for_each(|all| all.enter(iteration, &mut step.frame));
        step.frame.follows_failure = has_failed || last.is_none() && condition.may_follow_failure();
        let holds = self.evaluate(position, Some(&step), |scope| {
            last.inspect(|_| scope.set("status", Datum::text(if has_failed { "failure" } else { "success" })));
            scope.holds(condition)
        });
        holds.or_else(|failure| if last.is_none() { Ok(true) } else { Err(failure) })
    }

    /// Gives the loop's own id what its latest iteration has published. An iteration keeps its own only if it has any.
    pub fn gather_iteration(&mut self, position: usize, index: usize) {
        let record = &self.job.stages[position].steps[index];
        if record.iteration.is_none() || record.shape == Shape::Loop {
            return;
        }
        let (step, stage) = (self.job.framed(position, index), self.job.definition(position).0.id.clone());
        let (own, shared) = (step.key(true), step.key(false));
        let outputs = self.outputs(self.job.stages[position].role).entry(stage).or_default();
        let keys = outputs.range(own.clone()..).map(|(key, _)| key).take_while(|key| key.starts_with(&own));
        let keys = Vec::from_iter(
            keys.filter(|key| key[own.len()..].chars().next().is_none_or(|next| next == WITHIN)).cloned(),
        );
        for key in keys {
            let published = outputs.remove(&key).unwrap_or_default();
            outputs.extend((published.len() > 1).then(|| (key.clone(), published.clone())));
            outputs.insert(format!("{shared}{}", &key[own.len()..]), published);
        }
    }
}

/// A condition that reads no step's result, such as `true`, cannot be waiting for one. Its loop only counts.
fn reads_results(condition: &Condition) -> bool {
    const RESULTS: [&str; 5] = ["steps", "stages", "exportedVariables", "status", "outputs"];
    condition.template().references().any(|name| name.path.iter().any(|part| RESULTS.contains(&part.as_str())))
}

fn asks_about_failure(condition: &Condition) -> bool {
    let is_status = |part: &String| part == "status" || part == "outcome";
    condition.may_follow_failure()
        || condition.template().references().any(|name| {
            name.path.last().is_some_and(is_status) && !name.path.iter().any(|part| part.starts_with("output"))
        })
}
