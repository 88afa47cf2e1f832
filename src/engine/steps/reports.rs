//! Stops attempts, and records their reports.

use std::collections::BTreeMap;

use crate::base::expr::Condition;
use crate::base::time::format_duration;
use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::JobContext;
use crate::engine::steps::step_run::Stop;
use crate::engine::{AttemptId, Command, Hold, Report, Role, StepStatus, WorkspaceId};
use crate::model::entities::{Action, FailureKind, Poll};
use crate::model::plan::{add_own_outputs, published_as};

type Published = BTreeMap<String, String>;

impl JobContext<'_> {
    /// Tells an attempt to stop, whose report then decides what follows. A step that has none ends at once.
    pub fn stop(&mut self, position: usize, index: usize, why: Stop) {
        let record = &self.job.stages[position].steps[index];
        if !record.is_open() || record.stopping.is_some() {
            return;
        } else if record.status != StepStatus::Running {
            self.job.question.take_if(|_| record.awaits == Some(crate::engine::steps::step_run::Awaits::Confirmation));
            return self.finish(
                position,
                index,
                if record.started.is_some() { StepStatus::Cancelled } else { StepStatus::Skipped },
            );
        }
        let attempt = AttemptId { workspace: WorkspaceId { job: self.id, stage: position }, step: index };
        self.commands.extend(record.is_attempt().then_some(Command::Stop(attempt)));
        self.record_mut(position, index).stopping = Some(why);
    }

    /// Records an attempt's report. A report that comes twice, or late, changes nothing.
    pub fn record(&mut self, attempt: AttemptId, report: Report) {
        let (position, index) = (attempt.workspace.stage, attempt.step);
        let Some(record) =
            self.job.stages.get(position).and_then(|stage| stage.steps.get(index)).filter(|record| record.is_attempt())
        else {
            return;
        };
        self.ledger.running -= usize::from(record.takes_slot());
        self.stall(attempt, None);
        let concluded = self.take_report(position, index, report);
        if let Some(failure) = self.job.stopping.take().or(concluded.err()) {
            self.fail(failure);
        }
    }

    fn take_report(&mut self, position: usize, index: usize, report: Report) -> Result<(), Failure> {
        let (step, now, is_ending) = (self.job.framed(position, index), self.now, self.job.stopping.is_some());
        let record = self.record_mut(position, index);
        let stopping = record.stopping.take().map(|why| if is_ending { Stop::Dropped } else { why });
        let allowed = format_duration(record.deadline.unwrap_or(now).since(record.started.unwrap_or(now)), 2);
        let (kind, report) = match report {
            Report::Because(kind, report) => (kind, *report),
            report => (FailureKind::Unknown, report),
        };
        record.has_acted = !matches!(report, Report::Unstarted(_) | Report::Refused(_) | Report::Unconfirmed(_));
        if let Report::Unhealthy { late_health, .. } = report {
            record.late_health = Some(late_health);
        }
        if let Report::Refused(problem) | Report::Unstarted(problem) = &report
            && kind == FailureKind::Connectivity
            && stopping.is_none()
            && self.wait_out_outage(position, index, problem)
        {
            return Ok(());
        }
        self.record_mut(position, index).outage = None;
        let is_late = stopping == Some(Stop::Timeout);
        let timed_out = |message: &str| {
            (FailureKind::Timeout, format!("timed out after {allowed}: {}", message.trim_start_matches("failed: ")))
        };
        let (problem, outputs) = match report {
            Report::Unconfirmed(question) if stopping.is_none() => {
                self.put_question(position, index, question);
                return Ok(());
            }
            Report::GaveWay(unready) if stopping.is_none() => return Err(self.give_way(position, index, &unready)),
            Report::Verified { finding, asks } if stopping.is_none() || is_late => {
                let attempt = AttemptId { workspace: WorkspaceId { job: self.id, stage: position }, step: index };
                return self.take_verdict(attempt, finding, asks);
            }
            Report::Failed(message, _) | Report::Refused(message) | Report::GaveWay(message)
                if is_late && step.effects().is_some_and(|effects| effects.explains_timeout) =>
            {
                (Some(timed_out(&message)), Published::new())
            }
            Report::Unhealthy { message, outputs, .. } if is_late => (Some(timed_out(&message)), outputs),
            Report::Succeeded(outputs) => (None, outputs),
            Report::Failed(message, outputs) | Report::Unhealthy { message, outputs, .. } => {
                (Some((kind, message)), outputs)
            }
            Report::Stopped | Report::Unstarted(_) if is_late && kind != FailureKind::DelegateProvisioning => {
                (Some((FailureKind::Timeout, format!("timed out after {allowed}"))), Published::new())
            }
            Report::Stopped | Report::GaveWay(_) | Report::Because(..) | Report::Verified { .. } => {
                (Some((kind, "was stopped".to_owned())), Published::new())
            }
            Report::Unstarted(message) => (Some((kind, format!("did not start: {message}"))), Published::new()),
            Report::Refused(message) | Report::Unconfirmed(message) => {
                (Some((kind, format!("failed: {message}"))), Published::new())
            }
            Report::Lost => {
                let message = "ended without a result (delegate-restart), and is not run again".to_owned();
                (Some((FailureKind::DelegateRestart, message)), Published::new())
            }
        };
        if step.is_declarative()
            && let Some(undo) = &mut self.job.undo
        {
            undo.left.extend(outputs.get(crate::engine::LEFT_AS_IS).cloned());
        }
        let mut remark = None;
        if self.job.stages[position].role == Role::Tidy && outputs.contains_key(crate::engine::PUT_BACK) {
            remark = outputs.get(crate::engine::LEFT_AS_IS).cloned();
            self.note_put_back();
        }
        if let Some(alias) = step.action.script().and_then(|script| script.alias.as_deref()) {
            let (stage, role) = (self.job.definition(position).0.id.clone(), self.job.stages[position].role);
            self.outputs(role)
                .entry(stage)
                .or_default()
                .entry(published_as(alias))
                .or_default()
                .extend(outputs.clone());
        }
        self.with_outputs(position, index, |published| published.clone_from(&outputs));
        match (stopping, problem, &step.action) {
            (Some(Stop::Marked(by)), Some(_), _) => {
                self.record_mut(position, index).late_health = None;
                return self.fail_step(
                    position,
                    index,
                    FailureKind::UserMarkFail,
                    format!("was marked as failed by {by}"),
                );
            }
            (Some(Stop::Dropped), Some((_, message)), _) => {
                self.record_mut(position, index).message = Some(message.trim_start_matches("failed: ").to_owned());
                self.finish(position, index, StepStatus::Cancelled);
            }
            (Some(Stop::Dropped), None, Action::Poll(_)) => self.finish(position, index, StepStatus::Cancelled),
            (_, problem, Action::Poll(poll)) => {
                return self.judge_poll(position, index, poll, problem.map_or(Ok(outputs), |(_, why)| Err(why)));
            }
            (Some(Stop::Done), ..) | (_, None, _) => _ = self.pass(position, index, remark),
            (_, Some((kind, message)), _) => return self.fail_step(position, index, kind, message),
        }
        Ok(())
    }

    /// A script that fails, or says neither yes nor no, is run again until the step's time is up.
    fn judge_poll(
        &mut self,
        position: usize,
        index: usize,
        poll: &Poll,
        published: Result<Published, String>,
    ) -> Result<(), Failure> {
        let step = self.job.framed(position, index);
        let holds = |condition: &Condition, published| {
            self.evaluate(position, Some(&step), |scope| {
                add_own_outputs(scope, Some(published));
                scope.holds(condition)
            })
        };
        let verdict = published.as_ref().map_err(String::clone).and_then(|published| {
            let rejects = poll.reject.as_ref().map_or(Ok(false), |reject| holds(reject, published));
            let approves = || holds(&poll.approve, published).map(|approves| approves.then_some(true));
            rejects
                .and_then(|rejects| if rejects { Ok(Some(false)) } else { approves() })
                .map_err(|failure| failure.message)
        });
        let gives_up = self.job.stages[position].steps[index].gives_up;
        let left = gives_up.unwrap_or(self.now).since(self.now);
        let (kind, message) = match verdict {
            Ok(Some(true)) => {
                self.pass(position, index, Some("approved by its script".to_owned()));
                return Ok(());
            }
            Ok(Some(false)) => (FailureKind::ApprovalRejection, "rejected by its script"),
            _ if left.is_zero() => (FailureKind::Timeout, "not approved in time"),
            undecided => {
                self.record_mut(position, index).message =
                    Some(undecided.err().unwrap_or_else(|| "not decided yet".to_owned()));
                self.repeat(position, index, None, poll.interval.0.min(left));
                self.job.stages[position].steps.last_mut().into_iter().for_each(|next| next.gives_up = gives_up);
                return Ok(());
            }
        };
        let failure = Failure {
            hold: Some(Hold::Rejected),
            ..Failure::of(kind, format!("the step `{}` was {message}", step.name))
        };
        self.conclude(position, index, message.to_owned(), failure)
    }
}
