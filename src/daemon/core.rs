//! The one writer. It commits each batch of events with all that follows from them, then acts.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::handle::{Handle, Message, Reply};
use super::{Acted, Config, RAN_ONCE};
use crate::diagnostic::{Code, Diagnostic, Location};
use crate::engine::{AttemptId, Changes, Command, Event, Report, RunStatus};
use crate::report::{Rejection, World};
use crate::runner::Runner;
use crate::snapshot::short;
use crate::store::StoreError;
use crate::text;
use crate::time::Time;

const LARGEST_BATCH: usize = 256;
/// Deadlines are on the wall clock, which can jump. It is read again at least this often.
const CLOCK_CHECK: Duration = Duration::from_secs(1);
const BOOT: &str = "boot-id";

pub(super) struct Core {
    pub world: World,
    pub config: Config,
    runner: Runner,
    messages: Receiver<Message>,
    handle: Handle,
    pub batch: Batch,
    /// Reports that could not be stored yet.
    unrecorded: Vec<(AttemptId, Report)>,
    /// Set from a failed write until one succeeds.
    store_problem: Option<Diagnostic>,
    pub source_problems: Vec<Diagnostic>,
    /// Whether the source has answered since the start, and whether it has ever been readable.
    pub listed: bool,
    pub has_read_source: bool,
    stop_by: Option<Instant>,
    saw_failure: bool,
}

/// What one transaction has decided, to be acted on once it is on disk.
#[derive(Default)]
pub(super) struct Batch {
    pub now: Time,
    pub commands: Vec<Command>,
    /// Whether anything happened that could make a target owed.
    pub reconcile: bool,
    pub news: Vec<String>,
    replies: Vec<(Reply<Acted>, Result<Acted, Rejection>)>,
    failed_run: bool,
}

impl Core {
    pub fn new(world: World, runner: Runner, config: Config, messages: Receiver<Message>, handle: Handle) -> Self {
        Self {
            world,
            config,
            runner,
            messages,
            handle,
            batch: Batch::default(),
            unrecorded: Vec::new(),
            store_problem: None,
            source_problems: Vec::new(),
            listed: false,
            has_read_source: false,
            stop_by: None,
            saw_failure: false,
        }
    }

    /// Picks up the attempts that were under way when the last daemon ended.
    pub fn recover(&mut self) -> Result<(), StoreError> {
        self.runner.sweep(self.world.state.workspaces());
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        let rebooted = boot.is_none() || boot != self.world.store.setting::<Option<String>>(BOOT)?.flatten();
        self.transact(|core| {
            for command in core.world.state.recover() {
                match command {
                    Command::Start(launch) if rebooted && !core.runner.is_alive(launch.attempt) => {
                        core.decide(Event::Finished(launch.attempt, core.runner.report_after_reboot(launch.attempt)));
                    }
                    command => core.batch.commands.push(command),
                }
            }
            core.decide(Event::Capacity(core.config.max_parallel));
            core.world.store.set_setting(BOOT, &boot)?;
            core.world.store.set_setting(RAN_ONCE, &core.config.once)
        })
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
            let (questions, events): (Vec<_>, Vec<_>) =
                messages.into_iter().partition(|message| matches!(message, Message::Ask(..)));
            self.handle_events(events);
            self.world.problems = self.store_problem.iter().chain(&self.source_problems).cloned().collect();
            self.handle.set_ready(self.has_read_source && self.store_problem.is_none() && self.stop_by.is_none());
            for question in questions {
                if let Message::Ask(query, reply) = question {
                    let _ = reply.send(self.world.answer(&query));
                }
            }

            let running = self.world.state.ledger.running();
            if self.stop_by.is_some_and(|limit| running == 0 || Instant::now() >= limit) {
                tracing::info!("stopped, with {running} script(s) still running for the next start to pick up");
                return !self.config.once;
            }
            if self.config.once && self.listed && (self.world.state.runs.is_empty() || self.store_problem.is_some()) {
                let diagnostics =
                    self.world.problems.iter().chain(self.world.tips.values().flat_map(|tip| &tip.diagnostics));
                return !self.saw_failure && !diagnostics.into_iter().any(Diagnostic::is_error);
            }
        }
    }

    /// How long to wait for a message; `None` for as long as it takes.
    fn patience(&self) -> Option<Duration> {
        if self.store_problem.is_some() {
            return Some(CLOCK_CHECK);
        }
        let deadline = self.world.state.next_deadline().map(|deadline| deadline.since(Time::now()).min(CLOCK_CHECK));
        let stop = self.stop_by.map(|limit| limit.saturating_duration_since(Instant::now()));
        deadline.into_iter().chain(stop).min()
    }

    fn handle_events(&mut self, mut messages: Vec<Message>) {
        for message in &messages {
            match message {
                Message::Finished(attempt, report) => self.unrecorded.push((*attempt, report.clone())),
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
                core.batch.reconcile = true;
                // This tells whether writing works again.
                core.world.store.set_setting(RAN_ONCE, &core.config.once)?;
            }
            if core.stop_by.is_some() || recovering {
                core.decide(Event::Capacity(if core.stop_by.is_some() { 0 } else { core.config.max_parallel }));
            }
            for (attempt, report) in core.unrecorded.clone() {
                core.decide(Event::Finished(attempt, report));
            }
            while !messages.is_empty() {
                core.handle_event(messages.remove(0))?;
            }
            if core.world.state.next_deadline().is_some_and(|deadline| deadline <= core.batch.now) {
                core.decide(Event::Tick);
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
            Message::Act(action, actor, reply) => {
                // Actions read history, which must hold what this batch has decided so far.
                let saved = self.save();
                let result = self.act(action, actor);
                self.batch.replies.push((reply, result));
                saved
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
            .filter_map(|message| if let Message::Act(_, _, reply) = message { Some(reply) } else { None });
        for reply in self.batch.replies.drain(..).map(|(reply, _)| reply).chain(unhandled) {
            let _ = reply.send(Err(failure.clone()));
        }
        // If this fails too, the next attempt reloads again before it decides anything.
        let _ = self.world.reload();
    }

    pub fn decide(&mut self, event: Event) {
        let commands = self.world.state.decide(self.batch.now, event);
        self.batch.commands.extend(commands);
    }

    fn transact(&mut self, work: impl FnOnce(&mut Self) -> Result<(), StoreError>) -> Result<(), StoreError> {
        self.batch = Batch { now: Time::now(), ..Batch::default() };
        let stored = self.world.store.begin().and_then(|()| work(self)).and_then(|()| {
            self.save()?;
            // Until the source has answered, the stored tips may be out of date.
            while std::mem::take(&mut self.batch.reconcile) && self.listed {
                self.reconcile()?;
                self.save()?;
            }
            self.world.store.commit()
        });
        stored.inspect_err(|_| self.world.store.abandon())?;

        let batch = std::mem::take(&mut self.batch);
        batch.commands.into_iter().for_each(|command| self.runner.execute(command));
        batch.news.iter().for_each(|line| tracing::info!("{}", text::printable(line)));
        batch.replies.into_iter().for_each(|(reply, result)| drop(reply.send(result)));
        self.saw_failure |= batch.failed_run;
        Ok(())
    }

    fn save(&mut self) -> Result<(), StoreError> {
        let changes = self.world.state.take_changes();
        self.note(&changes);
        self.world.store.save(&self.world.state, &changes)
    }

    fn note(&mut self, changes: &Changes) {
        let (state, batch) = (&self.world.state, &mut self.batch);
        let find = |id| state.runs.get(id).or_else(|| changes.ended.get(id));
        for run in changes.new_runs.iter().filter_map(find) {
            let origin = &run.origin;
            let commit = format!("{} {}", short(&origin.commit.id), origin.commit.subject());
            batch.news.push(format!(
                "run {}: {} of `{}` at {}",
                run.id,
                origin.trigger,
                origin.pipeline,
                commit.trim_end()
            ));
        }
        for (id, job) in changes.jobs.iter().filter_map(|id| Some((id, find(&id.run)?.jobs.get(id.index)?))) {
            let Some(outcome) = job.outcome() else { continue };
            let detail = job.note.clone().or_else(|| job.release.as_ref().map(|release| release.describe()));
            batch.news.push(format!(
                "run {}: {} {}{}",
                id.run,
                job.label(),
                text::word(&outcome),
                detail.map(|text| format!(": {text}")).unwrap_or_default()
            ));
            batch.reconcile = true;
        }
        for run in changes.ended.values() {
            batch.news.push(format!("run {} {}", run.id, text::word(&run.status())));
            batch.failed_run |= !matches!(run.status(), RunStatus::Succeeded | RunStatus::Superseded);
        }
    }
}
