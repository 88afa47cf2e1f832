//! Stops a job's running attempt, and records its report.

use super::job::Stop;
use super::verdict::Failure;
use super::{AttemptId, Command, Report, WorkspaceId};
use crate::spec::FailureKind;
use crate::time::format_duration;
use std::collections::BTreeMap;

use super::execute::Turn;

impl Turn<'_> {
    /// Tells the running attempt to stop. Its report decides what follows.
    pub fn stop(&mut self, why: Stop) {
        if let Some(((stage, step), _)) = self.job.attempt() {
            self.touch();
            self.job.stopping = Some(why);
            self.commands.push(Command::Stop(AttemptId { workspace: WorkspaceId { job: self.id, stage }, step }));
        }
    }

    /// Records an attempt's report. A report that comes twice, or late, changes nothing.
    pub fn record(&mut self, attempt: AttemptId, report: Report) {
        let position = attempt.workspace.stage;
        if self.job.attempt().map(|(at, _)| at) != Some((position, attempt.step)) {
            return;
        }
        self.touch();
        self.ledger.running -= 1;
        let (stage, steps) = self.job.definition(position);
        let (stage, step) = (stage.clone(), steps[attempt.step].clone());
        let stopping = self.job.stopping.take();
        let started = self.job.stages[position].steps[attempt.step].started.unwrap_or(self.now);
        let allowed = self.job.stages[position].steps[attempt.step].deadline.unwrap_or(self.now).since(started);
        if matches!(report, Report::Unstarted(_) | Report::Refused(_) | Report::Unconfirmed(_)) {
            self.job.stages[position].steps[attempt.step].deadline = None;
        }
        let timed_out = format!("timed out after {}", format_duration(allowed, 2));
        let (problem, outputs) = match report {
            Report::Unconfirmed(question) if stopping.is_none() => {
                return self.put_question(position, attempt.step, question);
            }
            // A built-in step that is stopped says what it was waiting for.
            Report::Failed(message, _) | Report::Refused(message)
                if stopping == Some(Stop::Timeout) && step.built_in().is_some() =>
            {
                let message = format!("{timed_out}: {}", message.trim_start_matches("failed: "));
                (Some((FailureKind::Timeout, message)), BTreeMap::new())
            }
            Report::Succeeded(outputs) => (None, outputs),
            Report::Failed(message, outputs) => (Some((FailureKind::Unknown, message)), outputs),
            Report::Stopped | Report::Unstarted(_) if stopping == Some(Stop::Timeout) => {
                (Some((FailureKind::Timeout, timed_out)), BTreeMap::new())
            }
            Report::Stopped => (Some((FailureKind::Unknown, "was stopped".to_owned())), BTreeMap::new()),
            Report::Unstarted(message) => {
                (Some((FailureKind::Unknown, format!("did not start: {message}"))), BTreeMap::new())
            }
            Report::Refused(message) | Report::Unconfirmed(message) => {
                (Some((FailureKind::Unknown, format!("failed: {message}"))), BTreeMap::new())
            }
            Report::Lost => {
                let message = "ended without a result (delegate-restart), and is not run again".to_owned();
                (Some((FailureKind::DelegateRestart, message)), BTreeMap::new())
            }
        };
        let (role, is_implied) = (self.job.stages[position].role, step.at.file.is_empty());
        if !is_implied {
            self.outputs(role).entry(stage.id.clone()).or_default().insert(step.id.clone(), outputs);
        }
        let place = if is_implied { String::new() } else { format!(" ({}:{})", step.at.file, step.at.line) };

        let failure = match (stopping, &problem) {
            (Some(Stop::Cancel(reason)), _) => Some(Failure::cancelled(reason)),
            (_, problem) => problem.as_ref().map(|(kind, message)| Failure {
                kind: *kind,
                ..Failure::new(format!("the step `{}`{place} {message}", step.name))
            }),
        };

        // The step's status already says that it has failed.
        let message = problem.map(|(_, message)| message.trim_start_matches("failed: ").to_owned());
        if let Err(failure) = self.conclude(position, attempt.step, message, failure) {
            self.fail(failure);
        }
    }
}
