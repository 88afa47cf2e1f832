//! Starts a step whose turn has come.

use std::collections::BTreeSet;

use crate::base::expr::Condition;
use crate::base::expr::Template;
use crate::base::time::{Time, parse_duration};
use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::{DEFAULT_STAGE_TIMEOUT, JobContext};
use crate::engine::scheduler::queues::Ticket;
use crate::engine::steps::step_run::{Awaits, Shape};
use crate::engine::steps::step_tree::Progress;
use crate::engine::{Command, Launch, Role, StepStatus};
use crate::engine::{JobEvent, Mail};
use crate::model::entities::{Action, FailureKind, Step};
use crate::model::step_kind::{Occupancy, Undo};
use std::time::Duration;

/// What a step that follows a failure has beyond its stage's time, as that may be what ran out.
const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(300);

impl JobContext<'_> {
    pub fn start(&mut self, position: usize, index: usize) -> Result<Progress, Failure> {
        let (role, record) = (self.job.stages[position].role, &self.job.stages[position].steps[index]);
        let step = self.job.step(position, index);
        let is_outside = match role {
            Role::Deploy => false,
            Role::Finally => matches!(step.action, Action::Barrier(_)),
            Role::Replay if is_skipped_in_replay(step) => true,
            Role::Replay => step.action.is_check() && !step.is_asked_again(),
            _ => step.action.is_check(),
        };
        if is_outside || record.follows_failure && !step.condition.as_ref().is_some_and(Condition::may_follow_failure) {
            self.finish(position, index, StepStatus::Skipped);
            return Ok(Progress::Moved);
        }
        // Most steps that have to wait are plain scripts, and there may be thousands.
        let is_plain = record.shape == Shape::Step && step.script().is_some() && step.condition.is_none();
        if is_plain && !self.job.holds_lock() && !self.asks_for_inputs() {
            return Ok(Progress::NeedsLock);
        }
        let step = self.job.framed(position, index);
        self.try_start(position, index, &step).or_else(|failure| match failure.is_of_stage {
            true => Err(failure),
            false => self.conclude(position, index, failure.message.clone(), failure).map(|()| Progress::Moved),
        })
    }

    fn try_start(&mut self, position: usize, index: usize, step: &Step) -> Result<Progress, Failure> {
        let record = &self.job.stages[position].steps[index];
        let (shape, is_repeat) = (record.shape, record.is_repeat);
        let missing = if shape == Shape::Group && step.condition.is_none() {
            BTreeSet::new()
        } else {
            self.missing_inputs(position, step)?
        };
        // Each iteration has the condition to itself.
        if shape != Shape::Loop
            && !is_repeat
            && !self.waits_for_condition(step, &missing)
            && !self.holds(position, Some(step), &step.condition)?
        {
            self.finish(position, index, StepStatus::Skipped);
        } else if !missing.is_empty() {
            let deadline = self.deadline(position, index, step);
            self.record_mut(position, index).wait(Awaits::Inputs(missing), Some(deadline));
        } else if let Some(strategy) = step.strategy.as_ref().filter(|_| shape == Shape::Loop) {
            self.open_loop(position, index, step, strategy)?;
        } else {
            return self.start_action(position, index, step);
        }
        Ok(Progress::Moved)
    }

    fn start_action(&mut self, position: usize, index: usize, step: &Step) -> Result<Progress, Failure> {
        let (now, limit) = (self.now, self.deadline(position, index, step));
        let (awaits, deadline) = match &step.action {
            Action::Group(_) => {
                self.record_mut(position, index).status = StepStatus::Running;
                return Ok(Progress::Moved);
            }
            Action::Execute(_) | Action::Poll(_) => return self.launch(position, index, step),
            Action::Email(email) => {
                // Word of a failure goes out whatever the gates say, or nobody would hear of a rejection.
                let follows_failure = step.frame.follows_failure || self.job.stages[position].follows_failure;
                let is_gated = self.is_gated(position, step)? && !follows_failure;
                if is_gated && !self.is_cleared().map_err(|failure| Failure { is_of_stage: true, ..failure })? {
                    return Ok(Progress::None);
                }
                let mail = self.evaluate(position, Some(step), |scope| {
                    let all = |templates: &[Template]| {
                        templates.iter().map(|template| scope.render(template)).collect::<Result<Vec<_>, _>>()
                    };
                    let body = all(email.body.as_slice())?.concat();
                    Ok(Mail { to: all(&email.to)?, cc: all(&email.cc)?, subject: scope.render(&email.subject)?, body })
                })?;
                self.tell(JobEvent::Mail(mail));
                self.mark_started(position, index);
                return Ok(self.pass(position, index, Some("put in the outbox".to_owned())));
            }
            Action::Approval(_) | Action::Policy(_) => (Awaits::Approval, None),
            Action::Barrier(name) => (Awaits::Barrier(name.clone()), Some(limit)),
            Action::Wait(duration) => {
                let text = self.evaluate(position, Some(step), |scope| scope.render(duration))?;
                let length =
                    parse_duration(&text).or_else(|why| if text == "0" { Ok(Default::default()) } else { Err(why) });
                let end = now.plus(length.map_err(|why| Failure::new(format!("{}: {why}", step.at)))?);
                self.job.stages[position].started.get_or_insert(now);
                self.run.started.get_or_insert(now);
                // Only a timeout that someone has written cuts a wait short.
                let limit = Some(limit).filter(|limit| *limit != now.plus(DEFAULT_STAGE_TIMEOUT) && *limit < end);
                self.record_mut(position, index).gives_up = limit;
                (Awaits::Time, Some(limit.unwrap_or(end)))
            }
            Action::Queue(queue) => {
                let key = self.evaluate(position, Some(step), |scope| scope.render(&queue.key))?;
                self.run.tickets.push(Ticket::new(key.clone(), queue, Some((self.id.index, position, index)), now));
                (Awaits::Turn(key), Some(limit))
            }
        };
        self.mark_started(position, index);
        self.record_mut(position, index).wait(awaits, deadline);
        Ok(Progress::Moved)
    }

    fn is_gated(&self, position: usize, step: &Step) -> Result<bool, Failure> {
        Ok(matches!(self.job.stages[position].role, Role::Deploy | Role::Finally)
            && step.is_gated(self.job.definition(position).0.release)
            && !self.is_dry_run(position, step)?)
    }

    /// What cleans up after a deployment that never began is no deployment.
    fn is_aftermath(&self, step: &Step) -> bool {
        step.frame.follows_failure && !self.has_changed_things()
    }

    /// Nobody is asked about such a step: it is skipped where it would have to wait. Returns whether it was.
    fn skips_aftermath(&mut self, position: usize, index: usize, step: &Step) -> bool {
        if !self.is_aftermath(step) || self.has_no_gate() {
            return false;
        }
        self.record_mut(position, index).message =
            Some("it may not run without an approval, or in a freeze".to_owned());
        self.finish(position, index, StepStatus::Skipped);
        true
    }

    fn launch(&mut self, position: usize, index: usize, step: &Step) -> Result<Progress, Failure> {
        let (stage, role) = (self.job.definition(position).0.clone(), self.job.stages[position].role);
        let is_gated = self.is_gated(position, step)?;
        if is_gated && self.skips_aftermath(position, index, step) {
            return Ok(Progress::Moved);
        }
        let is_after_failure = role == Role::Finally || self.is_aftermath(step);
        if is_gated && is_after_failure && step.deploys().is_anything() {
            return Err(Failure::new(format!("the step `{}` cannot deploy after its target has failed", step.name)));
        }
        let changes_target = is_gated && stage.release && step.may_change_things() && !is_after_failure;
        let of_stage = |failure| Failure { is_of_stage: true, ..failure };
        let poll = if let Action::Poll(poll) = &step.action { Some(poll) } else { None };
        let delegate = self.delegate(position, step)?;
        let is_light = occupies(step, Occupancy::Light) || !delegate.is_empty();
        let takes_slot = self.job.stages[position].steps[index].shape == Shape::Step && !is_light;
        // Exclusive steps share what is recorded of their target, so they take turns.
        let is_exclusive_under_way = |(_, other, record): (usize, usize, &crate::engine::StepRun)| {
            (record.is_attempt() || matches!(record.awaits, Some(Awaits::Confirmation | Awaits::Outage)))
                && occupies(self.job.step(position, other), Occupancy::Exclusive)
        };
        if poll.is_none() && !self.job.holds_lock() {
            return Ok(Progress::NeedsLock);
        } else if occupies(step, Occupancy::Exclusive) && self.job.records().any(is_exclusive_under_way)
            || is_gated && !self.is_cleared().map_err(of_stage)?
            || self.ledger.capacity == 0
            || takes_slot && !self.ledger.has_slot(role != Role::Deploy)
        {
            return Ok(Progress::None);
        }
        if self.job.is_kept_out_by_outage() {
            self.restart_timeouts(position, index);
        }
        if poll.is_none() {
            self.job.stages[position].started.get_or_insert(self.now);
        }
        let mut deadline = self.deadline(position, index, step);
        if self.job.stages[position].steps[index].gives_up.is_some_and(|end| end <= self.now) {
            let failure =
                Failure::of(FailureKind::Timeout, format!("the step `{}` was not approved in time", step.name));
            return Err(Failure { hold: Some(crate::engine::Hold::Rejected), ..failure });
        } else if step.frame.follows_failure && deadline <= self.now {
            // The failure that it follows says what comes next.
            self.finish(position, index, StepStatus::Skipped);
            return Ok(Progress::Moved);
        } else if !step.frame.follows_failure && self.stage_deadline(position) <= self.now {
            let message = format!("the stage `{}` ran out of time before the step `{}`", stage.name, step.name);
            return Err(of_stage(Failure::of(FailureKind::Timeout, message)));
        } else if deadline <= self.now {
            return Err(Failure::of(
                FailureKind::Timeout,
                format!("the group around the step `{}` ran out of time", step.name),
            ));
        } else if changes_target {
            self.open_release(position).map_err(of_stage)?;
        }
        self.mark_started(position, index);
        let now = self.now;
        let record = self.record_mut(position, index);
        if let Some(poll) = poll {
            let first = poll.timeout.map_or(deadline, |timeout| deadline.min(now.plus(timeout.0)));
            deadline = (*record.gives_up.get_or_insert(first)).min(now.plus(poll.script_timeout.0));
        }
        (record.status, record.deadline, record.has_acted) = (StepStatus::Running, Some(deadline), true);
        (record.is_light, record.delegate) = (is_light, delegate);
        if record.outage.is_some() {
            record.message = None;
        }
        self.ledger.running += usize::from(takes_slot);
        self.commands
            .push(Command::Start(Launch::of(self.id, self.job, (position, index), self.origin, self.ledger).into()));
        Ok(Progress::Moved)
    }

    /// A tag that comes out empty must not send a step to the daemon's machine.
    fn delegate(&self, position: usize, step: &Step) -> Result<Vec<String>, Failure> {
        let spec = self.job.spec(self.job.stages[position].role);
        let render = |tag: &Template| match tag.as_literal() {
            Some(tag) => Ok(tag.to_owned()),
            None => self.evaluate(position, Some(step), |scope| scope.render(tag)),
        };
        let tags =
            spec.delegate(self.job.definition(position).0, step).iter().map(render).collect::<Result<Vec<_>, _>>()?;
        match tags.iter().any(|tag| tag.trim().is_empty()) {
            true => Err(Failure::new(format!("a `delegate` tag of the step `{}` is empty", step.name))),
            false => Ok(tags),
        }
    }

    /// A group's time starts with that of the first step in it.
    fn mark_started(&mut self, position: usize, index: usize) {
        let stage = &mut self.job.stages[position];
        Vec::from_iter(stage.around(index))
            .into_iter()
            .for_each(|at| _ = stage.steps[at].started.get_or_insert(self.now));
    }

    /// Returns when the stage, or a group around a record, runs out of time.
    pub fn limit_around(&self, position: usize, index: usize) -> Time {
        self.group_limits(position, index).fold(self.stage_deadline(position), Time::min)
    }

    pub fn group_limits(&self, position: usize, index: usize) -> impl Iterator<Item = Time> {
        let stage = &self.job.stages[position];
        let groups = stage.around(index).skip(1).filter(|at| stage.steps[*at].shape == Shape::Group);
        groups.filter_map(move |at| {
            Some(stage.steps[at].started.unwrap_or(self.now).plus(self.job.step(position, at).timeout?.0))
        })
    }

    fn deadline(&self, position: usize, index: usize, step: &Step) -> Time {
        let extra = if step.frame.follows_failure { TIME_TO_CLEAN_UP } else { Duration::ZERO };
        let limit = self.limit_around(position, index).plus(extra);
        step.timeout.map_or(limit, |timeout| limit.min(self.now.plus(timeout.0)))
    }

    /// A dry run makes no release, whether a constant or an input asks for it.
    fn is_dry_run(&self, position: usize, step: &Step) -> Result<bool, Failure> {
        let Some(flag) = step.kind().and_then(|kind| kind.dry_run()) else { return Ok(false) };
        self.evaluate(position, Some(step), |scope| scope.render(flag)).map(|text| text.eq_ignore_ascii_case("true"))
    }
}

/// A release that is restored has been verified, and announced, once.
fn is_skipped_in_replay(step: &Step) -> bool {
    match &step.action {
        Action::Execute(kind) => matches!(kind.effects().undo, Undo::Nothing),
        action => matches!(action, Action::Email(_)),
    }
}

fn occupies(step: &Step, occupancy: Occupancy) -> bool {
    step.effects().is_some_and(|effects| effects.occupancy == occupancy)
}
