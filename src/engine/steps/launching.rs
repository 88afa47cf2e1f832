//! Hands a step to a runner, once it has its lock, the gates' consent, a slot and time left.

use crate::base::time::Time;
use crate::engine::gates::clearance;
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::jobs::deadlines;
use crate::engine::jobs::failure::Failure;
use crate::engine::ledger::slots::Claim;
use crate::engine::releases::lifecycle;
use crate::engine::steps::step_tree::Progress;
use crate::engine::steps::transitions;
use crate::engine::{Awaits, Command, Job, Launch, Role, Shape, StepRef, StepStatus};
use crate::model::entities::{Action, FailureKind, Step};
use crate::model::step_kind::Occupancy;

/// Where an attempt runs, and what it takes there.
struct Placement {
    /// The tags of its delegate; none for the daemon's machine.
    delegate: Vec<String>,
    /// Whether it costs the daemon's machine little, as a `verify` step does, or one that runs on a delegate.
    is_light: bool,
    /// Whether it counts towards the limit on scripts that run at once. Light and background steps do not.
    takes_slot: bool,
}

/// Starts an attempt at a step that a runner carries out, or says what that waits for.
///
/// The caller comes back in each pass until the step starts. The first step that may change the target also opens the
/// job's release.
pub fn launch(context: &mut JobContext, at: StepRef, step: &Step) -> Result<Progress, Failure> {
    let is_gated = clearance::applies_to(context.view(), at.stage, step)?;
    // A step that follows a failure, in a job that has changed nothing yet, only cleans up. Nobody is asked to approve
    // that, so the step is skipped where it would have to wait.
    let is_cleanup = step.frame.follows_failure && !context.job.has_passed_gates();
    if is_gated && is_cleanup && !clearance::is_immediate(context) {
        context.record_mut(at).message = Some("it may not run without an approval, or in a freeze".to_owned());
        transitions::finish(context, at, StepStatus::Skipped);
        return Ok(Progress::Moved);
    }
    let is_after_failure = context.job.role(at) == Role::Finally || is_cleanup;
    if is_gated && is_after_failure && step.deploys().is_anything() {
        return Err(Failure::new(format!("the step `{}` cannot deploy after its target has failed", step.name)));
    }

    let placement = place(context.view(), at, step)?;
    // A custom approval only asks, so it needs no lock and does not start its stage's time.
    let is_poll = matches!(step.action, Action::Poll(_));
    if !is_poll && !context.job.holds_lock() {
        return Ok(Progress::NeedsLock);
    }
    if waits_for_exclusive_step(context.job, step) {
        return Ok(Progress::None);
    }
    if is_gated && !clearance::request(context).map_err(Failure::of_stage)? {
        return Ok(Progress::None);
    }
    if !claim_room(context, at, &placement) {
        return Ok(Progress::None);
    }

    // The time that was lost to an outage does not count against the timeouts around the step.
    if context.job.is_kept_out_by_outage() {
        deadlines::restart(context, at);
    }
    if !is_poll {
        context.job.stages[at.stage].started.get_or_insert(context.now);
    }
    let Some(deadline) = time_left(context.view(), at, step)? else {
        transitions::finish(context, at, StepStatus::Skipped);
        return Ok(Progress::Moved);
    };
    let is_release_stage = context.job.stage_definition(at.stage).release;
    if is_gated && is_release_stage && step.may_change_things() && !is_after_failure {
        lifecycle::open(context, at.stage).map_err(Failure::of_stage)?;
    }
    start_attempt(context, at, step, placement, deadline);
    Ok(Progress::Moved)
}

/// Works out where a step runs, by evaluating its `delegate` tags.
fn place(view: JobView, at: StepRef, step: &Step) -> Result<Placement, Failure> {
    let mut delegate = Vec::new();
    for tag in view.job.spec(view.job.role(at)).delegate(view.job.stage_definition(at.stage), step) {
        delegate.push(match tag.as_literal() {
            Some(tag) => tag.to_owned(),
            None => view.render(at.stage, step, tag)?,
        });
    }
    // A tag that comes out empty must not send a step to the daemon's machine.
    if delegate.iter().any(|tag| tag.trim().is_empty()) {
        return Err(Failure::new(format!("a `delegate` tag of the step `{}` is empty", step.name)));
    }
    let is_light = occupies(step, Occupancy::Light) || !delegate.is_empty();
    let takes_slot = view.job.record(at).shape == Shape::Step && !is_light;
    Ok(Placement { delegate, is_light, takes_slot })
}

/// Tells whether `step` is exclusive, and another exclusive step of the job is under way.
///
/// Exclusive steps share what is recorded of their target, so they run one at a time.
fn waits_for_exclusive_step(job: &Job, step: &Step) -> bool {
    occupies(step, Occupancy::Exclusive)
        && job.open_records().any(|(other, record)| {
            let is_under_way =
                record.is_attempt() || matches!(record.awaits, Some(Awaits::Confirmation | Awaits::Outage));
            is_under_way && occupies(job.step(other), Occupancy::Exclusive)
        })
}

fn occupies(step: &Step, occupancy: Occupancy) -> bool {
    step.effects().is_some_and(|effects| effects.occupancy == occupancy)
}

/// Tells whether the limit on running scripts lets an attempt start. Only a deployment's own steps queue for a slot,
/// and nothing starts while the daemon is starting or stopping.
fn claim_room(context: &mut JobContext, at: StepRef, placement: &Placement) -> bool {
    if !placement.takes_slot || context.job.role(at) != Role::Deploy {
        return !context.ledger.slots.is_closed();
    }
    context.ledger.slots.claim(context.id, claim_for(context.job, at))
}

fn claim_for(job: &Job, at: StepRef) -> Claim {
    if !job.holds_lock() {
        return Claim::Poll;
    }
    let stage = &job.stages[at.stage];
    let is_in_loop = stage.around(at.index).any(|index| stage.steps[index].shape == Shape::Loop);
    if !is_in_loop {
        return Claim::NextStep;
    }
    if job.attempts().any(|(_, record)| record.takes_slot()) { Claim::ExtraIteration } else { Claim::Iteration }
}

/// Returns the step's deadline, or fails if that has passed.
///
/// A step that follows a failure gets `None` instead, and is skipped: the failure that it follows says what comes next.
fn time_left(view: JobView, at: StepRef, step: &Step) -> Result<Option<Time>, Failure> {
    if view.job.record(at).gives_up.is_some_and(|end| end <= view.now) {
        return Err(Failure::rejected(
            FailureKind::Timeout,
            format!("the step `{}` was not approved in time", step.name),
        ));
    }
    let deadline = deadlines::of_step(view, at, step);
    if step.frame.follows_failure {
        return Ok((deadline > view.now).then_some(deadline));
    }
    if deadlines::of_stage(view, at.stage) <= view.now {
        let stage = view.job.stage_definition(at.stage);
        let message = format!("the stage `{}` ran out of time before the step `{}`", stage.name, step.name);
        return Err(Failure::of(FailureKind::Timeout, message).of_stage());
    }
    if deadline <= view.now {
        let message = format!("the group around the step `{}` ran out of time", step.name);
        return Err(Failure::of(FailureKind::Timeout, message));
    }
    Ok(Some(deadline))
}

/// Marks the record as running, takes its slot, and gives the command that starts it.
fn start_attempt(context: &mut JobContext, at: StepRef, step: &Step, placement: Placement, mut deadline: Time) {
    let now = context.now;
    context.job.stages[at.stage].mark_started(at.index, now);
    let record = context.record_mut(at);
    if let Action::Poll(poll) = &step.action {
        // The first try fixes when the asking ends, and each try has only its script's time.
        let end_of_asking = poll.timeout.map_or(deadline, |timeout| deadline.min(now.plus(timeout.0)));
        let gives_up = *record.gives_up.get_or_insert(end_of_asking);
        deadline = gives_up.min(now.plus(poll.script_timeout.0));
    }
    record.status = StepStatus::Running;
    record.deadline = Some(deadline);
    record.has_acted = true;
    record.is_light = placement.is_light;
    record.delegate = placement.delegate;
    if record.outage.is_some() {
        record.message = None;
    }
    if placement.takes_slot {
        context.ledger.slots.occupy(context.id.run);
    }
    let launch = Launch::of(context.id, context.job, at, context.origin, context.ledger);
    context.commands.push(Command::Start(launch.into()));
}
