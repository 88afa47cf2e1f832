//! Tries a step again while what it needs, such as its infrastructure or a registry, is out of reach.
//!
//! Nothing is wrong with the commit, so the target is not held. A job that has changed nothing waits for as long as it
//! takes, and is meanwhile treated like work that has not begun: newer work supersedes it, and its gates still apply.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::time::{Time, parse_duration};
use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::JobContext;
use crate::engine::steps::step_run::{Awaits, Shape};
use crate::engine::{Job, JobEvent, Role, StepRun};
use crate::model::entities::{FailureKind, Step};
use crate::model::step_kind::OnOutage;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// After this long, people are told, and a job that has left its target half changed gives up.
const LONG_OUTAGE: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outage {
    /// What the last try could not reach, and why.
    pub problem: String,
    since: Time,
    tries: u32,
    /// Whether it has lasted for [`LONG_OUTAGE`].
    pub is_long: bool,
}

impl Outage {
    fn pause(&self) -> Duration {
        let doublings = self.tries.saturating_sub(1);
        FIRST_PAUSE.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_PAUSE)
    }
}

fn on_outage(step: &Step) -> OnOutage {
    step.effects().map_or(OnOutage::Fail, |effects| effects.on_outage)
}

impl StepRun {
    /// Returns the outage that it is waiting out, between two tries.
    fn awaited_outage(&self) -> Option<&Outage> {
        if self.is_open() && !self.is_attempt() { self.outage.as_deref() } else { None }
    }
}

impl Job {
    pub fn outage(&self) -> Option<&Outage> {
        self.records().find_map(|(.., record)| record.awaited_outage())
    }

    /// Tells whether an outage has kept it from changing anything so far.
    pub fn is_kept_out_by_outage(&self) -> bool {
        self.outage().is_some() && self.is_untouched() && !self.is_running()
    }

    /// Scripts count even where they make no release, as in a gate, if they are in the stage under way.
    fn is_untouched(&self) -> bool {
        let has_changed = |(position, index, record): (usize, usize, &StepRun)| {
            record.has_acted && self.step(position, index).may_change_things()
        };
        self.has_changed_nothing() && !self.records().any(has_changed)
    }

    /// Tells whether a step is tried again after an outage, rather than failed.
    pub(in crate::engine) fn waits_out_outages(&self, position: usize, index: usize) -> bool {
        let stage = &self.stages[position];
        let record = &stage.steps[index];
        let is_deploying = stage.role == Role::Deploy && !stage.follows_failure && !record.follows_failure;
        let may_wait = on_outage(self.step(position, index)) != OnOutage::Fail;
        if !is_deploying || !may_wait || record.shape != Shape::Step {
            return false;
        }
        // A rule for all errors is about what to do with a failure, and an outage is none, unless the step is optional.
        let failure = Failure::of(FailureKind::Connectivity, String::new());
        self.rule(position, Some(index), &failure).is_none_or(|(.., rule)| {
            !rule.errors.contains(&FailureKind::Connectivity) && !rule.action.last_resort().goes_on()
        })
    }
}

impl JobContext<'_> {
    /// Has a step wait that could not reach what it needs, and changed nothing. Returns false if it is to fail instead.
    pub fn wait_out_outage(&mut self, position: usize, index: usize, problem: &str) -> bool {
        if !self.job.waits_out_outages(position, index) {
            return false;
        }
        let now = self.now;
        let record = &self.job.stages[position].steps[index];
        let earlier = record.outage.as_deref();
        let was_long = earlier.is_some_and(|earlier| earlier.is_long);
        let since = earlier.map(|earlier| earlier.since).or(record.started).unwrap_or(now);
        let outage = Outage {
            problem: problem.to_owned(),
            since,
            tries: earlier.map_or(0, |earlier| earlier.tries).saturating_add(1),
            is_long: now.since(since) >= LONG_OUTAGE,
        };
        let mut pause = outage.pause();
        if let Some(limit) = self.outage_limit(position, index) {
            let left = limit.saturating_sub(now.since(since));
            if left.is_zero() {
                return false;
            }
            pause = pause.min(left);
        }
        if outage.is_long && !was_long {
            self.tell(JobEvent::LongOutage);
        }

        // Some kinds keep their record and their log, however many tries it takes. A script's attempt is never reused.
        let mut next = index;
        self.record_mut(position, index).message = Some(problem.to_owned());
        if on_outage(self.job.step(position, index)) == OnOutage::RetryNewAttempt {
            self.repeat(position, index, None, pause);
            next = self.job.stages[position].steps.len() - 1;
        }
        let record = self.record_mut(position, next);
        record.wait(Awaits::Outage, Some(now.plus(pause)));
        record.outage = Some(outage.into());
        record.successor = None;
        true
    }

    /// Returns how long an outage may last before the step fails; `None` for any length.
    fn outage_limit(&self, position: usize, index: usize) -> Option<Duration> {
        let step = self.job.framed(position, index);
        if let Some(written) = step.kind().and_then(|kind| kind.outage_limit())
            && let Ok(text) = self.evaluate(position, Some(&step), |scope| scope.render(written))
            && let Ok(limit) = parse_duration(&text)
        {
            return Some(limit);
        }
        (!self.job.is_untouched()).then_some(LONG_OUTAGE)
    }
}
