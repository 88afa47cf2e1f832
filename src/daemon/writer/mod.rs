//! The one thread that changes the state. Every other thread sends it a [`Message`] through a [`Handle`].
//!
//! The writer takes a batch of messages, and commits them in one transaction with all that follows from them. Only then
//! does it start steps, send notifications and answer requests. If the commit fails, it reloads the state from the
//! store, and starts nothing until it can write again.

mod actions;
mod adoption;
mod authors;
mod backlog;
mod controllers;
mod drift_and_healing;
mod executor;
mod handle;
mod masked_outputs;
mod message;
mod note;
mod record;
mod recovery;
mod repositories;
mod requests;
#[cfg(test)]
pub mod test_daemon;
#[cfg(test)]
mod test_record;
mod transaction;
mod triggers;

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

pub use self::handle::Handle;
pub(super) use self::message::{ChoreContext, Message};
pub use self::note::{Note, NoteKind};
pub(super) use self::record::{RecordSettings, Recorder, Timing};
pub use self::requests::{
    Acted, Action, AdoptRequest, CancelRequest, FreezeRequest, Hook, InputRequest, InterveneRequest, PauseRequest,
    PromoteRequest, RemoveRequest, RetryRequest, RollbackRequest, RunRequest, TestRequest, UnfreezeRequest,
    VoteRequest,
};

use self::controllers::Controllers;
use self::executor::Executor;
use self::masked_outputs::reuse_ciphertexts;
use self::message::Answer;
use self::record::Mode;
use self::transaction::Effects;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::time::Time;
use crate::daemon::clock::Clock;
use crate::daemon::config::Config;
use crate::daemon::drift::Watched;
use crate::daemon::notifications::outbox::Outbox;
use crate::daemon::queries::DaemonState;
use crate::daemon::registry::Watch;
use crate::daemon::store::StoreError;
use crate::engine::{AttemptId, Command, Event, Report};
use crate::system::rejection::Rejection;

/// How long `--once` waits for the record at its end, unless a signal comes.
const LONGEST_LAST_WRITE: Duration = Duration::from_secs(600);

/// The setting that says whether the last daemon was meant to exit by itself.
pub const RAN_WITH_ONCE_FLAG: &str = "ran-once";

/// The setting that says that no daemon has run since the state was restored.
pub const RESTORED: &str = "restored";

/// The setting that says that the state was restored or rebuilt, and has yet to list the targets to look at.
pub const MAY_BE_BEHIND: &str = "may-be-behind";

/// The setting that lists the targets whose last release such a state has yet to compare with what runs there.
pub const DUE_LOOKS: &str = "due-looks";

/// The setting that holds `Ledger::doubts_chosen_targets`.
pub const DOUBTS_CHOSEN_TARGETS: &str = "doubts-chosen-targets";

const LARGEST_BATCH: usize = 256;
/// Deadlines are on the wall clock, which can jump. It is read again at least this often.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

/// Owns the state, and changes it one transaction at a time.
pub(super) struct Writer {
    daemon: DaemonState,
    outbox: Outbox,
    controllers: Controllers,
    /// `None` without `--record`.
    recorder: Option<Recorder>,
    executor: Box<dyn Executor>,
    handle: Handle,
    settings: Settings,
    /// The reports of finished steps that have not been committed yet. Nobody sends a report twice.
    unrecorded_reports: Vec<(AttemptId, Report)>,
    /// Set from a failed write until a write succeeds.
    store_problem: Option<Diagnostic>,
    /// Once the daemon has been told to stop, how long it waits for running steps.
    stop_by: Option<Instant>,
    has_seen_failed_run: bool,
    /// A rebuilt state starts no step until the repository has answered. Work that waits in the record may be older
    /// than what the lost daemon went on to deploy, and only the tips can supersede it.
    is_waiting_for_source: bool,
}

/// The part of the [`Config`] that the writer's loop needs.
struct Settings {
    clock: Clock,
    max_parallel: usize,
    grace: Duration,
    once: bool,
}

impl Writer {
    pub fn new(mut daemon: DaemonState, executor: Box<dyn Executor>, config: &Config, handle: Handle) -> Self {
        daemon.secret_store = Some(handle.secret_store.clone());
        Self {
            daemon,
            outbox: Outbox::new(handle.secret_store.clone(), config.public_url.clone(), config.source.location.clone()),
            controllers: Controllers::new(config, &handle),
            recorder: None,
            executor,
            handle,
            settings: Settings {
                clock: config.clock.clone(),
                max_parallel: config.max_parallel,
                grace: config.grace,
                once: config.once,
            },
            unrecorded_reports: Vec::new(),
            store_problem: None,
            stop_by: None,
            has_seen_failed_run: false,
            is_waiting_for_source: false,
        }
    }

    pub fn daemon_state(&self) -> &DaemonState {
        &self.daemon
    }

    pub fn connect_registry_poller(&mut self, poller: Sender<Vec<Watch>>) {
        self.controllers.connect_registry_poller(poller);
    }

    pub fn connect_drift_watcher(&mut self, watcher: Sender<Watched>) {
        self.controllers.connect_drift_watcher(watcher, &mut self.daemon);
    }

    pub fn connect_recorder(&mut self, recorder: Recorder) {
        self.recorder = Some(recorder);
    }

    /// Answers queries, and nothing else, until the record lets work begin. Call this before [`Self::recover`].
    ///
    /// Breaks if the daemon is to exit instead, with false if `--once` met a failure.
    pub fn await_record(&mut self, messages: &Receiver<Message>) -> ControlFlow<bool> {
        self.handle_batch(Vec::new());
        while let Some(recorder) = &self.recorder
            && !recorder.lets_work_begin()
        {
            if self.stop_by.is_some() || self.settings.once && recorder.is_start_blocked() {
                return ControlFlow::Break(!self.settings.once);
            }
            self.handle_batch(next_batch(messages, recorder.next_deadline().map(time_until)));
        }
        ControlFlow::Continue(())
    }

    /// Handles messages until the daemon is to exit. Returns false if `--once` met a failure.
    pub fn run(&mut self, messages: &Receiver<Message>) -> bool {
        loop {
            self.handle_batch(next_batch(messages, self.longest_wait()));

            let running = self.daemon.state.ledger.running();
            if self.stop_by.is_some_and(|limit| running == 0 || Instant::now() >= limit) {
                self.finish_record(messages);
                tracing::info!("stopped, with {running} step(s) still running for the next start to pick up");
                return !self.settings.once;
            }
            if self.settings.once && self.has_nothing_left_to_do() {
                self.finish_record(messages);
                return !self.has_met_failure();
            }
        }
    }

    /// Gives the record a last chance to catch up. A daemon without a volume has nothing else to start from.
    fn finish_record(&mut self, messages: &Receiver<Message>) {
        let Some(recorder) = &mut self.recorder else { return };
        let shortest_limit = recorder.hurry();
        // No signal has ended a single pass, so nothing is about to kill it. Its machine may go next, as in a job of a CI system.
        self.stop_by.get_or_insert(Instant::now() + LONGEST_LAST_WRITE);
        self.handle_batch(Vec::new());
        while let Some(recorder) = &self.recorder
            && !recorder.is_settled()
        {
            let limit = match self.stop_by {
                Some(stop_by) if self.settings.once => stop_by.max(shortest_limit),
                _ => shortest_limit,
            };
            if Instant::now() >= limit {
                tracing::warn!(
                    "the record did not take the last changes in time, so keep the state folder for the next start"
                );
                return;
            }
            let next = recorder.next_deadline().map_or(limit, |deadline| deadline.min(limit));
            self.handle_batch(next_batch(messages, Some(time_until(next))));
        }
    }

    /// With no script running, all that is left waits for a person, or for a freeze or a long outage to end.
    fn has_nothing_left_to_do(&self) -> bool {
        (self.controllers.have_all_repositories_answered() || self.controllers.is_fenced())
            && !self.controllers.is_looking_at_targets()
            && !self.outbox.is_sending()
            && (!self.daemon.state.is_busy() || self.store_problem.is_some())
    }

    fn has_met_failure(&self) -> bool {
        let in_files = self.daemon.tips.values().flat_map(|tip| &tip.diagnostics);
        let has_errors = self.daemon.problems.iter().chain(in_files).any(Diagnostic::is_error);
        let is_in_outage = self.daemon.state.jobs().any(|(_, job)| job.outage().is_some());
        let looks = &self.daemon.state.ledger.looks;
        let has_failed_look = looks.targets().any(|target| looks.failure(target).is_some());
        let is_record_behind = self.recorder.as_ref().is_some_and(|recorder| !recorder.is_settled());
        self.has_seen_failed_run || is_in_outage || has_failed_look || has_errors || is_record_behind
    }

    /// Returns how long to wait for a message, or `None` to wait as long as it takes.
    fn longest_wait(&self) -> Option<Duration> {
        if self.store_problem.is_some() {
            return Some(CLOCK_CHECK);
        }
        let until_deadline =
            self.next_deadline().map(|deadline| deadline.since(self.settings.clock.now()).min(CLOCK_CHECK));
        let until_stop = self.stop_by.map(time_until);
        let until_record = self.recorder.as_ref().and_then(Recorder::next_deadline).map(time_until);
        [until_deadline, until_stop, until_record].into_iter().flatten().min()
    }

    /// Returns when something falls due that no message will announce.
    fn next_deadline(&self) -> Option<Time> {
        let deadlines = [self.daemon.state.next_deadline(), self.controllers.next_deadline(), self.outbox.next_due()];
        deadlines.into_iter().flatten().min()
    }

    /// Commits one batch of messages, and then answers the queries among them.
    fn handle_batch(&mut self, messages: Vec<Message>) {
        let mut queries = Vec::new();
        let mut events = VecDeque::new();
        let rows_before = self.daemon.store.rows_written();
        for message in messages {
            match (message, &mut self.recorder) {
                (Message::Query(query), _) => queries.push(query),
                (Message::Record(report), Some(recorder)) => recorder.take_report(&mut self.daemon, report),
                (event, _) => events.push_back(event),
            }
        }
        // Drift findings, and looks that have failed, are shown but never stored.
        let has_drift_findings = events.iter().any(|event| matches!(event, Message::Drift(..) | Message::Looked(..)));

        let mode = self.recorder.as_ref().map_or(Mode::Working, Recorder::mode);
        if mode == Mode::Fenced {
            self.controllers.fence(&mut self.daemon);
        }
        let events = mode.admit(events);
        for event in &events {
            self.remember_outside_transaction(event);
        }
        // Nothing may change a state that the record may be about to replace.
        if mode != Mode::Starting {
            self.handle_events(events);
        }
        if self.is_waiting_for_source && self.controllers.has_source_answered() {
            // The tips have had their say, so this transaction lets steps start.
            self.handle_events(VecDeque::new());
            self.is_waiting_for_source = false;
        }
        if let Some(recorder) = &mut self.recorder {
            let due = recorder.take_due_commands();
            recorder.give_order(&self.daemon);
            self.execute(due);
        }

        let have_problems_changed = self.update_problems();
        if have_problems_changed || has_drift_findings || rows_before != self.daemon.store.rows_written() {
            self.handle.generation.send_modify(|generation| *generation += 1);
        }
        let can_work = self.store_problem.is_none() && self.stop_by.is_none() && !self.controllers.is_fenced();
        self.handle.set_ready(can_work && self.controllers.has_read_source());
        for query in queries {
            query(&self.daemon);
        }
    }

    /// Collects the problems that `belay status` shows. Returns whether they have changed.
    fn update_problems(&mut self) -> bool {
        let problems = self.store_problem.iter().chain(self.controllers.problems()).chain(self.outbox.problems());
        let problems = problems.chain(self.recorder.iter().flat_map(Recorder::problems));
        let before = std::mem::replace(&mut self.daemon.problems, problems.cloned().collect());
        before != self.daemon.problems
    }

    fn handle_events(&mut self, mut events: VecDeque<Message>) {
        let mut answers = Vec::new();
        match self.commit_events(&mut events, &mut answers) {
            Ok(effects) => {
                self.carry_out(effects, answers);
                self.unrecorded_reports = Vec::new();
                self.store_problem = None;
            }
            Err(error) => self.handle_failed_commit(error.into(), answers, events),
        }
    }

    /// Notes the part of a message that stays true even if its transaction fails.
    fn remember_outside_transaction(&mut self, message: &Message) {
        match message {
            Message::Finished(attempt, report) => self.unrecorded_reports.push((*attempt, report.clone())),
            Message::Sent(message, _) => self.outbox.free_route(&message.route),
            Message::Stop => {
                // A second signal ends the wait.
                let grace = if self.stop_by.is_some() { Duration::ZERO } else { self.settings.grace };
                self.stop_by = Some(Instant::now() + grace);
            }
            _ => {}
        }
    }

    /// Runs one transaction. If it fails, `events` still has those that it did not reach.
    fn commit_events(
        &mut self,
        events: &mut VecDeque<Message>,
        answers: &mut Vec<Answer>,
    ) -> Result<Effects, StoreError> {
        let has_last_commit_failed = self.store_problem.is_some();
        let now = self.settings.clock.now();
        self.controllers.transact(&mut self.daemon, &mut self.outbox, now, |controllers, transaction| {
            if has_last_commit_failed {
                transaction.reload()?;
                // This write tells whether the store works again.
                transaction.daemon.store.settings().set(RAN_WITH_ONCE_FLAG, &self.settings.once)?;
            }
            let has_source_answered = controllers.has_source_answered();
            if self.stop_by.is_some() || controllers.is_fenced() || self.is_waiting_for_source && !has_source_answered {
                transaction.decide(Event::Capacity(0));
            } else if has_last_commit_failed || self.is_waiting_for_source {
                transaction.decide(Event::Capacity(self.settings.max_parallel));
            }
            for (attempt, mut report) in self.unrecorded_reports.iter().cloned() {
                reuse_ciphertexts(&transaction.daemon.state, &self.handle.secret_store, attempt, &mut report);
                transaction.decide(Event::Finished(attempt, report));
            }
            // Deadlines come before any vote is taken, so that no vote counts after its deadline.
            controllers.pass_deadlines(transaction);
            while let Some(event) = events.pop_front() {
                controllers.handle(transaction, event, answers)?;
            }
            Ok(())
        })
    }

    /// Acts on what a transaction has decided. That is on disk by now.
    fn carry_out(&mut self, effects: Effects, mut answers: Vec<Answer>) {
        if let Some((tokens, logins)) = effects.new_keys {
            self.handle.keys.set(tokens, logins);
        }
        if effects.has_new_tip {
            self.controllers.update_registry_watches(&self.daemon);
        }
        let commands = match &mut self.recorder {
            Some(recorder) => recorder.hold_back(effects.record, effects.commands, std::mem::take(&mut answers)),
            None => effects.commands,
        };
        self.execute(commands);
        self.controllers.update_drift_watches(&mut self.daemon, effects.has_new_tip);
        self.controllers.start_looks(&self.daemon);
        let handle = &self.handle;
        self.outbox.send_due(&self.daemon, || {
            let handle = handle.clone();
            move |message, result| {
                handle.send(Message::Sent(Box::new(message), result));
            }
        });
        effects.activity.publish(&self.handle.meters);
        for answer in answers {
            let _ = answer.reply.send(answer.result);
        }
        self.has_seen_failed_run |= effects.has_failed_run;
    }

    fn execute(&self, commands: Vec<Command>) {
        for command in commands {
            // The hub keeps the commands that are for a delegate.
            if let Some(local) = self.handle.hub.execute(command) {
                self.executor.execute(local);
            }
        }
    }

    /// Refuses every request of the batch, and forgets what the batch had decided.
    fn handle_failed_commit(&mut self, failure: Rejection, answers: Vec<Answer>, unhandled: VecDeque<Message>) {
        if self.store_problem.is_none() {
            tracing::error!("{failure}; belay starts nothing until it can write again");
        }
        let folder = Location::start_of(&self.handle.folder.path().to_string_lossy());
        self.store_problem =
            Some(Diagnostic::error(Code::Source, &folder, &failure.message).hint(failure.hint.clone()));
        for answer in answers {
            let _ = answer.reply.send(Err(failure.clone()));
        }
        for message in unhandled {
            if let Message::Request(_, reply) = message {
                let _ = reply.send(Err(failure.clone()));
            }
        }
        // If this fails too, the next transaction reloads again before it decides anything.
        let _ = self.daemon.reload();
        self.controllers.forget_uncommitted();
    }
}

/// Waits for a message, for ever if there is no `timeout`, and takes those that have come meanwhile too.
fn next_batch(messages: &Receiver<Message>, timeout: Option<Duration>) -> Vec<Message> {
    let first = match timeout {
        Some(timeout) => messages.recv_timeout(timeout).ok(),
        None => messages.recv().ok(),
    };
    first.into_iter().chain(messages.try_iter().take(LARGEST_BATCH)).collect()
}

fn time_until(instant: Instant) -> Duration {
    instant.saturating_duration_since(Instant::now())
}
