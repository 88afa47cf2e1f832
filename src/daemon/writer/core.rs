//! The one writer. It commits each batch of events with all that follows from them, then acts.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use super::authors::Authorship;
use super::batch::Batch;
use super::drift::DriftWatch;
use super::executor::Executor;
use super::handle::{Handle, Message, Request};
use super::masked_outputs::reuse_ciphertexts;
use super::others::Others;
use super::outbox::Outbox;
use super::{Acted, Config, RAN_ONCE};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::time::Time;
use crate::daemon::queries::{Rejection, World};
use crate::daemon::registry::Watch;
use crate::daemon::store::StoreError;
use crate::engine::{AttemptId, Event, Report};

const LARGEST_BATCH: usize = 256;
/// Deadlines are on the wall clock, which can jump. It is read again at least this often.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

pub(super) struct Core {
    pub world: World,
    pub config: Config,
    pub runner: Box<dyn Executor>,
    messages: Receiver<Message>,
    pub handle: Handle,
    pub others: Others,
    pub batch: Batch,
    /// Reports that could not be stored yet.
    unrecorded: Vec<(AttemptId, Report)>,
    /// Set from a failed write until one succeeds.
    pub store_problem: Option<Diagnostic>,
    pub source_problems: Vec<Diagnostic>,
    /// Whether the source has answered since the start, and whether it has ever been readable.
    pub listed: bool,
    pub has_read_source: bool,
    /// As the last listing had it, which may be ahead of the stored one.
    pub first_branch: Option<crate::base::snapshot::RefName>,
    stop_by: Option<Instant>,
    pub saw_failure: bool,
    pub next_schedule: Option<Time>,
    pub next_promotion: Option<Time>,
    pub registries: Option<Sender<Vec<Watch>>>,
    /// By the key of the watch.
    pub registry_problems: BTreeMap<String, Diagnostic>,
    pub drift: DriftWatch,
    pub outbox: Outbox,
    pub authorship: Authorship,
}

impl Core {
    pub fn new(
        world: World,
        runner: Box<dyn Executor>,
        config: Config,
        messages: Receiver<Message>,
        handle: Handle,
    ) -> Self {
        Self {
            world,
            config,
            runner,
            messages,
            handle,
            batch: Batch::default(),
            others: Others::default(),
            unrecorded: Vec::new(),
            store_problem: None,
            source_problems: Vec::new(),
            listed: false,
            has_read_source: false,
            first_branch: None,
            stop_by: None,
            saw_failure: false,
            next_schedule: None,
            next_promotion: None,
            registries: None,
            registry_problems: BTreeMap::new(),
            drift: DriftWatch::default(),
            outbox: Outbox::default(),
            authorship: Authorship::default(),
        }
    }

    /// Returns false if `--once` met a failure.
    pub fn run(&mut self) -> bool {
        loop {
            let first = match self.patience() {
                Some(patience) => self.messages.recv_timeout(patience).ok(),
                None => self.messages.recv().ok(),
            };
            let messages: Vec<Message> =
                first.into_iter().chain(self.messages.try_iter().take(LARGEST_BATCH)).collect();
            self.step(messages);

            let running = self.world.state.ledger.running();
            if self.stop_by.is_some_and(|limit| running == 0 || Instant::now() >= limit) {
                tracing::info!("stopped, with {running} step(s) still running for the next start to pick up");
                return !self.config.once;
            }
            // With no script running, all that is left waits for a person, or for a freeze or a long outage to end.
            if self.config.once
                && self.listed
                && self.others.have_answered()
                && !self.outbox.is_sending()
                && (!self.world.state.is_busy() || self.store_problem.is_some())
            {
                let diagnostics =
                    self.world.problems.iter().chain(self.world.tips.values().flat_map(|tip| &tip.diagnostics));
                let is_in_outage = self.world.state.jobs().any(|(_, job)| job.outage().is_some());
                return !self.saw_failure && !is_in_outage && !diagnostics.into_iter().any(Diagnostic::is_error);
            }
        }
    }

    /// Commits one batch of messages, and then answers the questions among them.
    pub fn step(&mut self, messages: Vec<Message>) {
        let (questions, events): (Vec<_>, Vec<_>) =
            messages.into_iter().partition(|message| matches!(message, Message::Ask(..)));
        let (written, has_findings) =
            (self.world.store.rows_written(), events.iter().any(|event| matches!(event, Message::Drift(..))));
        self.handle_events(events);
        let problems = self
            .store_problem
            .iter()
            .chain(&self.source_problems)
            .chain(self.others.problems())
            .chain(self.registry_problems.values())
            .chain(self.outbox.problems.values())
            .cloned()
            .collect();
        if std::mem::replace(&mut self.world.problems, problems) != self.world.problems
            || has_findings
            || written != self.world.store.rows_written()
        {
            self.handle.generation.send_modify(|generation| *generation += 1);
        }
        self.handle.set_ready(self.has_read_source && self.store_problem.is_none() && self.stop_by.is_none());
        for question in questions {
            if let Message::Ask(answer) = question {
                answer(&self.world);
            }
        }
    }

    /// Returns when something falls due that no message will announce.
    fn next_deadline(&self) -> Option<Time> {
        let deadlines = [self.world.state.next_deadline(), self.next_schedule, self.next_promotion, self.outbox.next];
        deadlines.into_iter().flatten().min()
    }

    /// How long to wait for a message; `None` for as long as it takes.
    fn patience(&self) -> Option<Duration> {
        if self.store_problem.is_some() {
            return Some(CLOCK_CHECK);
        }
        let deadline = self.next_deadline().map(|deadline| deadline.since(self.config.clock.now()).min(CLOCK_CHECK));
        let stop = self.stop_by.map(|limit| limit.saturating_duration_since(Instant::now()));
        deadline.into_iter().chain(stop).min()
    }

    fn handle_events(&mut self, mut messages: Vec<Message>) {
        for message in &messages {
            match message {
                Message::Finished(attempt, report) => self.unrecorded.push((*attempt, report.clone())),
                Message::Sent(letter, _) => self.outbox.release(&letter.route),
                // A second signal ends the wait.
                Message::Stop => {
                    self.stop_by =
                        Some(Instant::now() + if self.stop_by.is_some() { Duration::ZERO } else { self.config.grace })
                }
                _ => {}
            }
        }
        let recovering = self.store_problem.is_some();
        let result = self.transact(|core| {
            if recovering {
                core.world.reload()?;
                core.outbox.load(&core.world.store)?;
                (core.batch.reconcile, core.batch.new_tip) = (true, true);
                // This tells whether writing works again.
                core.world.store.set_setting(RAN_ONCE, &core.config.once)?;
            }
            if core.stop_by.is_some() || recovering {
                core.decide(Event::Capacity(if core.stop_by.is_some() { 0 } else { core.config.max_parallel }));
            }
            for (attempt, mut report) in core.unrecorded.clone() {
                reuse_ciphertexts(&core.world.state, &core.handle.secret_store, attempt, &mut report);
                core.decide(Event::Finished(attempt, report));
            }
            // Before any vote is taken, so that none comes in after its deadline.
            if core.world.state.next_deadline().is_some_and(|deadline| deadline <= core.world.now) {
                core.decide(Event::Tick);
            }
            core.batch.reconcile |= core.next_promotion.is_some_and(|next| next <= core.world.now);
            while !messages.is_empty() {
                core.handle_event(messages.remove(0))?;
            }
            Ok(())
        });
        match result {
            Ok(()) => (self.unrecorded, self.store_problem) = (Vec::new(), None),
            Err(error) => self.note_store_failure(error.into(), messages),
        }
    }

    fn handle_event(&mut self, message: Message) -> Result<(), StoreError> {
        match message {
            Message::Listed(listing) => self.observe(listing),
            Message::OtherListed(key, listing) => self.observe_other(&key, listing),
            Message::Tags(watch, tags) => self.save().and_then(|()| self.take_tags(&watch, tags)),
            Message::Drift(number, finding) => self.save().and_then(|()| self.take_finding(number, finding)),
            Message::Stalled(attempt, stall) => {
                self.decide(Event::Stalled(attempt, stall));
                Ok(())
            }
            Message::Sent(letter, sent) => self.take_receipt(*letter, sent),
            Message::Act(request, reply) => {
                // Requests read history, which must hold what this batch has decided so far.
                let result = self.save().and_then(|()| match *request {
                    Request::Action(action, who) => Ok(self.act(action, &who)),
                    Request::Chore(chore) => chore(self).map(|()| Ok(Acted::default())),
                    Request::Hook(hook) => self.hook(hook),
                    Request::LogIn(login) => self.log_in(&login).map(|()| Ok(Acted::default())),
                    Request::LogOut(hash) => self.log_out(hash).map(|()| Ok(Acted::default())),
                });
                let (result, stored) =
                    result.map_or_else(|error| (Ok(Acted::default()), Err(error)), |result| (result, Ok(())));
                self.batch.replies.push((reply, result));
                stored
            }
            Message::Finished(..) | Message::Ask(..) | Message::Stop => Ok(()),
        }
    }

    fn note_store_failure(&mut self, failure: Rejection, unhandled: Vec<Message>) {
        if self.store_problem.is_none() {
            tracing::error!("{failure}; belay starts nothing until it can write again");
        }
        let folder = Location::start_of(&self.handle.folder.path().to_string_lossy());
        self.store_problem = Some(Diagnostic::error(Code::Source, &folder, &failure.message).hint(&failure.hint));
        let unhandled = unhandled
            .into_iter()
            .filter_map(|message| if let Message::Act(_, reply) = message { Some(reply) } else { None });
        for reply in self.batch.replies.drain(..).map(|(reply, _)| reply).chain(unhandled) {
            let _ = reply.send(Err(failure.clone()));
        }
        // If this fails too, the next attempt reloads again before it decides anything.
        let _ = self.world.reload();
        self.others.forget_files();
    }
}
