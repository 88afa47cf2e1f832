//! Hands each event to the part of the engine that deals with it.

use crate::base::time::Time;
use crate::engine::adoption::conclusion;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::ending;
use crate::engine::ledger::renames;
use crate::engine::releases::late_health;
use crate::engine::rollback::manual_rollback;
use crate::engine::runs::operator_actions::CancelMode;
use crate::engine::runs::{interrupted, maintenance, operator_actions, submission};
use crate::engine::scheduler::replacement;
use crate::engine::steps::step_run::Stop;
use crate::engine::steps::{interventions, reports, stalls, transitions};
use crate::engine::{AttemptId, Command, Event, JobId, Report, RunId, RunProgress, State};

/// The state while one event is decided, with the commands that have been given so far.
pub struct EventContext<'a> {
    pub now: Time,
    pub state: &'a mut State,
    pub commands: Vec<Command>,
}

impl EventContext<'_> {
    /// Narrows the context to one job, and wakes it. Returns `None` if the job's run has ended.
    pub fn job(&mut self, id: JobId) -> Option<JobContext<'_>> {
        let run = self.state.runs.get_mut(&id.run)?;
        if id.index >= run.jobs.len() {
            return None;
        }
        self.state.agenda.wake(id);
        Some(JobContext::new(run, id.index, self.now, &mut self.state.ledger, &mut self.commands))
    }

    /// Changes a run's progress, has it stored and wakes its jobs, unless the run has ended.
    pub fn update_run(&mut self, id: RunId, change: impl FnOnce(&mut RunProgress)) {
        if let Some(run) = self.state.runs.get_mut(&id) {
            change(&mut run.progress);
            self.state.ledger.changes.runs.insert(id);
            self.state.agenda.wake_run(id);
        }
    }
}

/// Applies the direct effects of an event. The scheduler sees to whatever follows from those.
pub fn apply(context: &mut EventContext, event: Event) {
    let now = context.now;
    wake_for(context.state, &event);
    match event {
        Event::Submit(proposal) => submission::submit(context, proposal),
        Event::Withdraw(jobs, reason) => submission::withdraw(context, &jobs, &reason),
        Event::Assume(proposal) => submission::assume(context, proposal),
        Event::Conclude(target, found) => conclusion::apply(context, &target, found),
        Event::Finished(attempt, report) => finish_attempt(context, attempt, report),
        Event::Stalled(attempt, stall) => {
            if let Some(mut job) = context.job(attempt.workspace.job) {
                stalls::set_stall(&mut job, attempt.step_ref(), stall);
            }
        }
        Event::Cancel { run, by, force } => {
            let mode = if force { CancelMode::Force } else { CancelMode::SpareRollback };
            operator_actions::cancel_run(context, run, &by, mode);
        }
        Event::RollBack { to, undone, bars, has_drifted, by } => {
            context.state.ledger.add_bars(&to.target, bars);
            let drift = has_drifted.then(|| "it had drifted".to_owned());
            manual_rollback::roll_back(context, &to, &undone, by, drift);
        }
        Event::Pause(target, pause) => operator_actions::pause(context, &target, pause),
        Event::Resume(target) => operator_actions::resume(context, &target),
        Event::Restored => operator_actions::drop_all_runs(context),
        Event::Rebuilt => interrupted::take_up_recorded_runs(context),
        Event::Forget(target) => context.state.ledger.forget(&target),
        Event::Rename(succession) => renames::begin(context, *succession),
        Event::Remove(target, by) => maintenance::submit_removal(context, target, by),
        Event::Heal(target, drift) => maintenance::submit_healing(context, &target, drift),
        Event::BecameHealthy(target, release) => late_health::accept(&mut context.state.ledger, now, &target, release),
        Event::Record(marks) => {
            for (key, mark) in marks {
                context.state.ledger.marks.set(key, mark);
            }
        }
        Event::Unrecord(keys) => {
            for key in keys {
                context.state.ledger.marks.remove_recorded(key);
            }
        }
        Event::Capacity(capacity) => context.state.ledger.slots.set_capacity(capacity),
        Event::Vote(run, keys, vote) => context.update_run(run, |run| run.add_vote(&keys, &vote)),
        Event::Unvote(run, voter) => context.update_run(run, |run| run.withdraw_approvals_by(&voter)),
        Event::OverrideFreeze(run, reason) => context.update_run(run, |run| run.freeze_override = reason),
        Event::ManualFreezes(freezes) => context.state.ledger.manual_freezes.replace(freezes),
        Event::Intervene(attempt, choice, by) => {
            if let Some(mut job) = context.job(attempt.workspace.job)
                && let Err(failure) = interventions::intervene(&mut job, attempt.step_ref(), choice, &by)
            {
                ending::fail(&mut job, failure);
            }
        }
        Event::Answer(run, values, defaulted) => operator_actions::answer_inputs(context, run, values, defaulted),
        Event::Tick => stop_overdue_attempts(context),
    }
}

/// Wakes the jobs that an event concerns by changing the ledger.
fn wake_for(state: &mut State, event: &Event) {
    match event {
        // These change only runs and jobs, which are woken as they are changed.
        Event::Submit(_)
        | Event::Withdraw(..)
        | Event::Finished(..)
        | Event::Stalled(..)
        | Event::Cancel { .. }
        | Event::Remove(..)
        | Event::Heal(..)
        | Event::Vote(..)
        | Event::Unvote(..)
        | Event::OverrideFreeze(..)
        | Event::Intervene(..)
        | Event::Answer(..)
        | Event::Tick => {}
        Event::Conclude(target, _)
        | Event::Pause(target, _)
        | Event::Resume(target)
        | Event::Forget(target)
        | Event::BecameHealthy(target, _) => state.agenda.wake_target(target),
        Event::Capacity(capacity) if *capacity == state.ledger.slots.capacity() => {}
        Event::Capacity(_)
        | Event::RollBack { .. }
        | Event::Rename(_)
        | Event::Record(_)
        | Event::Unrecord(_)
        | Event::Assume(_)
        | Event::ManualFreezes(_)
        | Event::Restored
        | Event::Rebuilt => state.agenda.wake_all(),
    }
}

/// Records an attempt's report. It is acknowledged even if its run has ended, so that the runner can drop it.
fn finish_attempt(context: &mut EventContext, attempt: AttemptId, report: Report) {
    if let Report::GaveWay(_) = report {
        replacement::prepare_successor(context.state, attempt);
    }
    if let Some(mut job) = context.job(attempt.workspace.job) {
        reports::record(&mut job, attempt.step_ref(), report);
    }
    context.commands.push(Command::Acknowledge(attempt));
}

/// Tells the attempts whose deadline has passed to stop. Their steps time out when they report.
fn stop_overdue_attempts(context: &mut EventContext) {
    let mut overdue = Vec::new();
    for id in context.state.agenda.timers().due(context.now) {
        for (at, record) in context.state.job(id).attempts() {
            if record.due().is_some_and(|due| due <= context.now) {
                overdue.push((id, at));
            }
        }
    }
    for (id, at) in overdue {
        if let Some(mut job) = context.job(id) {
            transitions::stop(&mut job, at, Stop::Timeout);
        }
    }
}
