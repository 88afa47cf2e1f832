//! Attempts that cannot start yet, or that nothing is known of.
//!
//! One that is silent may still be changing its target. So it keeps its job's lock, and nothing is
//! rolled back or started again, until it reports or a person gives it up.

use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::engine::jobs::stages::JobContext;
use crate::engine::{AttemptId, Command, Job, JobEvent, JobId, Report, State, Wait, WorkspaceId};

/// Each names who or what is waited for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stall {
    Unplaced(String),
    Silent(String),
    /// Its state folder's disk is full. Its own time does not run meanwhile.
    NoRoom,
}

impl Job {
    /// Tells whether any attempt of it is getting on.
    pub fn is_working(&self) -> bool {
        self.attempts().any(|(.., record)| record.stall.is_none())
    }

    pub(in crate::engine) fn show_stall(&mut self) {
        let stall = self.attempts().find_map(|(.., record)| record.stall.clone());
        stall.into_iter().for_each(|stall| self.wait_for(Wait::Runner(stall)));
    }

    /// Says why a person has to look at it, if one has to.
    pub fn silence(&self, run: u64) -> Option<String> {
        let (position, index, who) = self.attempts().find_map(|(position, index, record)| match &record.stall {
            Some(Stall::Silent(who)) => Some((position, index, who)),
            _ => None,
        })?;
        let command = self.work.target.as_ref().map_or(format!("belay cancel {run} --force"), |target| {
            format!("belay resume {} {}", target.service, target.environment)
        });
        let step = self.step_name(position, index);
        Some(format!(
            "{who} does not answer, and the step `{step}` may still be running; if it has stopped, `{command}` gives it up"
        ))
    }
}

impl JobContext<'_> {
    pub fn stall(&mut self, AttemptId { workspace, step }: AttemptId, stall: Option<Stall>) {
        let record = self.job.stages.get(workspace.stage).and_then(|stage| stage.steps.get(step));
        if record.is_none_or(|record| !record.is_attempt() || record.stall == stall) {
            return;
        }
        let before = self.job.silence(self.id.run);
        let (now, record) = (self.now, self.record_mut(workspace.stage, step));
        if std::mem::replace(&mut record.stall, stall) == Some(Stall::NoRoom) {
            let waited = now.since(record.started.replace(now).unwrap_or(now));
            record.deadline = record.deadline.map(|deadline| deadline.plus(waited));
        }
        let after = self.job.silence(self.id.run);
        if before.is_none() && after.is_some() {
            self.tell(JobEvent::Silent);
        }
        if let Some(target) = self.job.work.target.as_ref().filter(|_| before != after && self.job.holds_lock()) {
            let state = self.ledger.target_mut(target);
            if state.attention == before {
                state.attention = after;
            }
        }
    }
}

impl State {
    /// Takes a job's silent attempts to have ended without a result.
    pub(in crate::engine) fn give_up_silent(&mut self, now: Time, id: JobId, commands: &mut Vec<Command>) {
        self.with_job(now, id, commands, |turn| {
            let silent = turn.job.attempts().filter(|(.., record)| matches!(record.stall, Some(Stall::Silent(_))));
            let attempts = silent.map(|(stage, step, _)| AttemptId { workspace: WorkspaceId { job: id, stage }, step });
            for attempt in Vec::from_iter(attempts) {
                turn.record(attempt, Report::Lost);
                turn.commands.push(Command::Acknowledge(attempt));
            }
        });
    }
}
