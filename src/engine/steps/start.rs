//! Starts a step that is next: skips it, has it wait, or hands it on to be launched.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::base::expr::{Condition, ExprError, Scope, Template};
use crate::base::time::{Time, parse_duration};
use crate::engine::gates::clearance;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::deadlines;
use crate::engine::jobs::failure::Failure;
use crate::engine::scheduler::tickets::{QueueStep, Ticket};
use crate::engine::steps::step_tree::Progress;
use crate::engine::steps::{asked_inputs, launching, loops, step_failures, transitions};
use crate::engine::{Awaits, Job, JobEvent, Mail, Role, Shape, StepRef, StepRun, StepStatus};
use crate::model::entities::{Action, Email, Step};
use crate::model::step_kind;

/// Starts a pending record, skips it, or leaves it pending if it has to wait for a lock, a gate or a slot.
///
/// Returns a failure only if the whole stage has to end. The step's `on-failure` rules deal with any other.
pub fn start(context: &mut JobContext, at: StepRef) -> Result<Progress, Failure> {
    if is_left_out(context.job, at) {
        transitions::finish(context, at, StepStatus::Skipped);
        return Ok(Progress::Moved);
    }
    // Most steps that have to wait are plain scripts, and there may be thousands. This spares evaluating them.
    if is_plain_script(context.job, at) && !context.job.holds_lock() && !asked_inputs::has_any(context.job) {
        return Ok(Progress::NeedsLock);
    }
    let step = context.job.framed(at);
    match try_start(context, at, &step) {
        Err(failure) if !failure.is_of_stage => {
            step_failures::fail_with(context, at, failure)?;
            Ok(Progress::Moved)
        }
        result => result,
    }
}

/// Tells whether a step is skipped without its `if` being evaluated.
///
/// That is so if it has no part in its stage's role, as a barrier has none in a rollback. It is also so after a
/// failure, unless the step has an `if` that can hold then, such as `always()`.
fn is_left_out(job: &Job, at: StepRef) -> bool {
    let step = job.step(at);
    let has_no_part = match job.role(at) {
        Role::Deploy => false,
        Role::Finally => matches!(step.action, Action::Barrier(_)),
        Role::Replay => is_skipped_in_replay(step) || step.action.is_check() && !step.is_asked_again(),
        Role::Rollback | Role::Restore | Role::Tidy | Role::Remove | Role::Observe => step.action.is_check(),
    };
    has_no_part || job.record(at).follows_failure && !step.condition.as_ref().is_some_and(Condition::may_follow_failure)
}

/// Tells whether a step is left out when an old release's stage runs again. An `email` step is, and so is a kind that
/// has nothing to undo, such as `verify`. That release has been announced and verified once already.
fn is_skipped_in_replay(step: &Step) -> bool {
    match &step.action {
        Action::Execute(kind) => matches!(kind.effects().undo, step_kind::Undo::Nothing),
        action => matches!(action, Action::Email(_)),
    }
}

/// Tells whether a record is a script in the foreground with no `if`, which is sure to need the lock.
fn is_plain_script(job: &Job, at: StepRef) -> bool {
    let step = job.step(at);
    job.record(at).shape == Shape::Step && step.script().is_some() && step.condition.is_none()
}

/// Evaluates a step's `if`, asks for the inputs that it lacks, and then opens its loop or starts its action.
fn try_start(context: &mut JobContext, at: StepRef, step: &Step) -> Result<Progress, Failure> {
    let view = context.view();
    let StepRun { shape, is_repeat, .. } = *view.job.record(at);
    let missing = if shape == Shape::Group && step.condition.is_none() {
        BTreeSet::new()
    } else {
        asked_inputs::missing(view, at.stage, step)?
    };
    // A loop leaves the `if` to each of its iterations, and a retry has passed it already.
    let checks_condition = shape != Shape::Loop && !is_repeat && !asked_inputs::may_decide_condition(step, &missing);
    if checks_condition && !view.holds(at.stage, Some(step), &step.condition)? {
        transitions::finish(context, at, StepStatus::Skipped);
    } else if !missing.is_empty() {
        let deadline = deadlines::of_step(view, at, step);
        context.record_mut(at).wait(Awaits::Inputs(missing), Some(deadline));
    } else if shape == Shape::Loop
        && let Some(strategy) = &step.strategy
    {
        loops::open(context, at, step, strategy)?;
    } else {
        return start_action(context, at, step);
    }
    Ok(Progress::Moved)
}

/// Begins what a step does. The engine carries out every action itself, except those that a runner has to execute.
fn start_action(context: &mut JobContext, at: StepRef, step: &Step) -> Result<Progress, Failure> {
    let deadline = deadlines::of_step(context.view(), at, step);
    match &step.action {
        Action::Execute(_) | Action::Poll(_) => return launching::launch(context, at, step),
        Action::Email(email) => return send_email(context, at, step, email),
        Action::Group(_) => context.record_mut(at).status = StepStatus::Running,
        Action::Approval(_) | Action::Policy(_) => begin_waiting(context, at, Awaits::Approval, None),
        Action::Barrier(name) => begin_waiting(context, at, Awaits::Barrier(name.clone()), Some(deadline)),
        Action::Wait(duration) => {
            let length = wait_length(step, &context.view().render(at.stage, step, duration)?)?;
            start_timer(context, at, step, length);
        }
        Action::Queue(queue) => {
            let key = context.view().render(at.stage, step, &queue.key)?;
            let asker = QueueStep::new(context.id, at);
            context.run.tickets.push(Ticket::new(key.clone(), queue, Some(asker), context.now));
            begin_waiting(context, at, Awaits::Queue(key), Some(deadline));
        }
    }
    Ok(Progress::Moved)
}

fn begin_waiting(context: &mut JobContext, at: StepRef, awaits: Awaits, deadline: Option<Time>) {
    context.job.stages[at.stage].mark_started(at.index, context.now);
    context.record_mut(at).wait(awaits, deadline);
}

fn wait_length(step: &Step, text: &str) -> Result<Duration, Failure> {
    match parse_duration(text) {
        Ok(length) => Ok(length),
        Err(_) if text == "0" => Ok(Duration::ZERO),
        Err(why) => Err(Failure::new(format!("{}: {why}", step.at))),
    }
}

/// Has a `wait` step wait for `length`. If a timeout comes first, the step times out then.
fn start_timer(context: &mut JobContext, at: StepRef, step: &Step, length: Duration) {
    let now = context.now;
    let end = now.plus(length);
    context.job.stages[at.stage].started.get_or_insert(now);
    context.run.started.get_or_insert(now);
    let gives_up = deadlines::of_wait(context.view(), at, step).filter(|deadline| *deadline < end);
    context.record_mut(at).gives_up = gives_up;
    begin_waiting(context, at, Awaits::Time, Some(gives_up.unwrap_or(end)));
}

fn send_email(context: &mut JobContext, at: StepRef, step: &Step, email: &Email) -> Result<Progress, Failure> {
    // Word of a failure goes out whatever the gates say, or nobody would hear of a rejection.
    let follows_failure = step.frame.follows_failure || context.job.stages[at.stage].follows_failure;
    let is_gated = clearance::applies_to(context.view(), at.stage, step)? && !follows_failure;
    if is_gated && !clearance::request(context).map_err(Failure::of_stage)? {
        return Ok(Progress::None);
    }
    let mail = context.view().evaluate(at.stage, Some(step), |scope| render_mail(scope, email))?;
    context.emit(JobEvent::Mail(mail));
    context.job.stages[at.stage].mark_started(at.index, context.now);
    transitions::succeed(context, at, Some("put in the outbox".to_owned()));
    Ok(Progress::Moved)
}

fn render_mail(scope: &Scope, email: &Email) -> Result<Mail, ExprError> {
    let render_all = |templates: &[Template]| -> Result<Vec<String>, ExprError> {
        templates.iter().map(|template| scope.render(template)).collect()
    };
    let body = render_all(email.body.as_slice())?.concat();
    Ok(Mail { to: render_all(&email.to)?, cc: render_all(&email.cc)?, subject: scope.render(&email.subject)?, body })
}
