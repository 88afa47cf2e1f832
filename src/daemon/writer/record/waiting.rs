//! What waits for the record: the first step of a deployment that Git does not explain, and answers to requests.

use std::time::Instant;

use crate::daemon::writer::message::Answer;
use crate::engine::{AttemptId, Command, JobId};

const NOT_RECORDED: &str =
    "this is not in the record yet, so it would be lost with the state folder; `belay status` says why";

/// The commands and answers that wait, each until the record has a revision, or a time has come.
#[derive(Default)]
pub struct Waiting {
    intents: Vec<WaitingJob>,
    answers: Vec<WaitingAnswer>,
}

/// A job whose release has begun, with all that its runner is to be told.
struct WaitingJob {
    job: JobId,
    revision: u64,
    until: Instant,
    commands: Vec<Command>,
}

struct WaitingAnswer {
    answer: Answer,
    revision: u64,
    until: Instant,
}

impl Waiting {
    /// Tells whether anything waits for a later revision than this.
    pub fn needs_more_than(&self, revision: u64) -> bool {
        self.intents.iter().any(|intent| intent.revision > revision)
            || self.answers.iter().any(|answer| answer.revision > revision)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.intents.iter().map(|intent| intent.until).chain(self.answers.iter().map(|answer| answer.until)).min()
    }

    pub fn add_intent(&mut self, job: JobId, revision: u64, until: Instant) {
        self.intents.push(WaitingJob { job, revision, until, commands: Vec::new() });
    }

    pub fn add_answer(&mut self, answer: Answer, revision: u64, until: Instant) {
        self.answers.push(WaitingAnswer { answer, revision, until });
    }

    /// Keeps the commands of the jobs that wait, and returns the others.
    pub fn hold_back(&mut self, commands: Vec<Command>) -> Vec<Command> {
        let mut free = Vec::new();
        for command in commands {
            let job = job_of(&command);
            let Some(intent) = self.intents.iter_mut().find(|intent| intent.job == job) else {
                free.push(command);
                continue;
            };
            let Command::Stop(attempt) = command else {
                intent.commands.push(command);
                continue;
            };
            // A runner that is told to stop first never starts the step. So a cancel or a rollback need not wait.
            free.push(command);
            free.extend(intent.commands.extract_if(.., |earlier| attempt_of(earlier) == Some(attempt)));
        }
        free
    }

    /// Answers the requests that need wait no longer, and returns such commands. `recorded` is the record's revision.
    pub fn take_due(&mut self, recorded: u64, now: Instant) -> Vec<Command> {
        for waiting in self.answers.extract_if(.., |waiting| waiting.revision <= recorded || waiting.until <= now) {
            send(waiting, recorded);
        }
        let mut commands = Vec::new();
        for intent in self.intents.extract_if(.., |intent| intent.revision <= recorded || intent.until <= now) {
            if intent.revision > recorded {
                tracing::warn!(
                    run = intent.job.run,
                    "run {}: deploying, although the record does not know of it yet",
                    intent.job.run
                );
            }
            commands.extend(intent.commands);
        }
        commands
    }

    /// Answers every request at once, as the record is not about to catch up.
    pub fn give_up_answers(&mut self, recorded: u64) {
        for waiting in self.answers.drain(..) {
            send(waiting, recorded);
        }
    }

    /// Stops each step that waits, before it has started. Returns the commands that do so.
    pub fn call_off_intents(&mut self) -> Vec<Command> {
        let mut commands = Vec::new();
        for command in self.intents.drain(..).flat_map(|intent| intent.commands) {
            if let Command::Start(launch) = &command {
                commands.push(Command::Stop(launch.attempt));
            }
            commands.push(command);
        }
        commands
    }
}

fn send(waiting: WaitingAnswer, recorded: u64) {
    let Answer { reply, mut result } = waiting.answer;
    if waiting.revision > recorded
        && let Ok(acted) = &mut result
    {
        acted.notes.push(NOT_RECORDED.to_owned().into());
    }
    let _ = reply.send(result);
}

fn attempt_of(command: &Command) -> Option<AttemptId> {
    match command {
        Command::Start(launch) => Some(launch.attempt),
        Command::Stop(attempt) | Command::GiveWay(attempt, _) | Command::Acknowledge(attempt) => Some(*attempt),
        Command::Release(_) => None,
    }
}

fn job_of(command: &Command) -> JobId {
    match command {
        Command::Start(launch) => launch.attempt.workspace.job,
        Command::Stop(attempt) | Command::GiveWay(attempt, _) | Command::Acknowledge(attempt) => attempt.workspace.job,
        Command::Release(workspace) => workspace.job,
    }
}
