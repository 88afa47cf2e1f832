//! Tries a step again while what it needs, such as its infrastructure or a registry, is out of reach.
//!
//! Nothing is wrong with the commit, so the target is not held. A job that has changed nothing waits for as long as it
//! takes, and is meanwhile treated like work that has not begun: newer work supersedes it, and its gates still apply.

use std::time::Duration;

use crate::base::time::{Time, parse_duration};
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::jobs::failure::Failure;
use crate::engine::steps::retry_and_failure_rules::FoundRule;
use crate::engine::steps::{retry_and_failure_rules, transitions};
use crate::engine::{Awaits, Job, JobEvent, Role, Shape, StepRef, StepRun};
use crate::model::entities::{FailureKind, Step};
use crate::model::step_kind::OnOutage;

const FIRST_PAUSE: Duration = Duration::from_secs(1);

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// After this long, people are told, and a job that has left its target half changed gives up.
const LONG_OUTAGE: Duration = Duration::from_secs(300);

/// A row of tries at one step that could not reach what it needs.
#[derive(Clone, Debug)]
pub struct Outage {
    /// What the last try could not reach, and why.
    pub problem: String,
    pub(crate) since: Time,
    pub(crate) tries: u32,
    /// Whether it has lasted for [`LONG_OUTAGE`].
    pub is_long: bool,
}

impl Outage {
    /// Returns the outage that a record is in, after one more try has met `problem`.
    fn after_try(record: &StepRun, problem: &str, now: Time) -> Self {
        let (since, tries) = match &record.outage {
            Some(earlier) => (earlier.since, earlier.tries.saturating_add(1)),
            None => (record.started.unwrap_or(now), 1),
        };
        Self { problem: problem.to_owned(), since, tries, is_long: now.since(since) >= LONG_OUTAGE }
    }

    /// Returns how long to wait before the next try. That doubles with each try, up to [`LONGEST_PAUSE`].
    fn pause(&self) -> Duration {
        let doublings = self.tries.saturating_sub(1);
        FIRST_PAUSE.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_PAUSE)
    }
}

fn on_outage(step: &Step) -> OnOutage {
    step.effects().map_or(OnOutage::Fail, |effects| effects.on_outage)
}

/// Tells whether a step is tried again after an outage, rather than failed.
///
/// Only a deployment's own steps are, and only if their kind allows it.
pub fn is_waited_out(job: &Job, at: StepRef) -> bool {
    let stage = &job.stages[at.stage];
    let record = job.record(at);
    let is_deploying = stage.role == Role::Deploy && !stage.follows_failure && !record.follows_failure;
    if !is_deploying || record.shape != Shape::Step || on_outage(job.step(at)) == OnOutage::Fail {
        return false;
    }
    // An outage is no failure, so a rule for all errors does not normally apply to it. The step does fail if its rule
    // names connectivity errors, or would go on without the step, as `ignore` does.
    let failure = Failure::of(FailureKind::Connectivity, String::new());
    let Some(FoundRule { rule, .. }) = retry_and_failure_rules::find(job, at.stage, Some(at.index), &failure) else {
        return true;
    };
    !rule.errors.contains(&FailureKind::Connectivity) && !rule.action.last_resort().goes_on()
}

/// Has a step wait that could not reach what it needs, and changed nothing. Returns false if it is to fail instead.
pub fn wait_out(context: &mut JobContext, at: StepRef, problem: &str) -> bool {
    if !is_waited_out(context.job, at) {
        return false;
    }
    let now = context.now;
    let record = context.job.record(at);
    let was_long = record.outage.as_ref().is_some_and(|earlier| earlier.is_long);
    let outage = Outage::after_try(record, problem, now);
    let mut pause = outage.pause();
    if let Some(limit) = longest_outage(context.view(), at) {
        let left = limit.saturating_sub(now.since(outage.since));
        if left.is_zero() {
            return false;
        }
        pause = pause.min(left);
    }
    if outage.is_long && !was_long {
        context.emit(JobEvent::LongOutage);
    }

    context.record_mut(at).message = Some(problem.to_owned());
    // Some kinds keep their record and their log, however many tries it takes. A script's attempt is never reused.
    let needs_new_attempt = on_outage(context.job.step(at)) == OnOutage::RetryNewAttempt;
    let next = if needs_new_attempt { transitions::repeat(context, at, None, pause) } else { at };
    let record = context.record_mut(next);
    record.wait(Awaits::Outage, Some(now.plus(pause)));
    record.outage = Some(outage.into());
    record.successor = None;
    true
}

/// Returns how long an outage may last before the step fails; `None` for any length.
///
/// The step's own limit goes first. Without one, a job that has changed nothing waits for ever, and one that has
/// changed its target gives up after [`LONG_OUTAGE`].
fn longest_outage(view: JobView, at: StepRef) -> Option<Duration> {
    let step = view.job.framed(at);
    if let Some(written) = step.kind().and_then(|kind| kind.outage_limit())
        && let Ok(text) = view.render(at.stage, &step, written)
        && let Ok(limit) = parse_duration(&text)
    {
        return Some(limit);
    }
    if view.job.is_untouched() { None } else { Some(LONG_OUTAGE) }
}
