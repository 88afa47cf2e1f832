//! Hands each message to the part of the writer that handles it, and lets the triggers react before the commit.

use std::sync::mpsc::Sender;

use super::adoption::Adoptions;
use super::authors::{AuthorFinder, Differences};
use super::backlog::Backlog;
use super::drift_and_healing::DriftController;
use super::message::{Answer, ChoreContext, Message, Request};
use super::repositories::{OtherRepositories, Source, WatchedRepository};
use super::transaction::{Effects, Transaction};
use super::triggers::{self, ArtifactTriggers, Promotions, Schedules, Webhooks, pushes};
use super::{Acted, Handle, Hook, actions};
use crate::base::diagnostic::Diagnostic;
use crate::base::text::word;
use crate::base::time::Time;
use crate::daemon::config::Config;
use crate::daemon::drift::Watched;
use crate::daemon::git::{Listing, SourceError};
use crate::daemon::meters::Meter;
use crate::daemon::notifications::outbox::Outbox;
use crate::daemon::queries::DaemonState;
use crate::daemon::registry::Watch;
use crate::daemon::retention::Retention;
use crate::daemon::store::StoreError;
use crate::engine::Event;
use crate::system::rejection::Rejection;

/// Work that ends at once can make more work due. This limit keeps a fault there from spinning for ever.
const MOST_ROUNDS: usize = 32;

/// The parts of the writer that keep something in memory between transactions. Each has a file of its own.
pub(super) struct Controllers {
    repository: WatchedRepository,
    other_repositories: OtherRepositories,
    /// Whether the watched repository has answered since the daemon started, even if only with an error.
    has_source_answered: bool,
    /// Whether another daemon has taken this one's place, so that no trigger may fire.
    is_fenced: bool,
    schedules: Schedules,
    promotions: Promotions,
    backlog: Backlog,
    artifacts: ArtifactTriggers,
    webhooks: Webhooks,
    drift: DriftController,
    adoptions: Adoptions,
    /// What the search for an approval's authors has found out about past commits.
    known_differences: Differences,
    retention: Retention,
}

impl Controllers {
    pub fn new(config: &Config, handle: &Handle) -> Self {
        Self {
            repository: WatchedRepository::new(config, handle.meters.clone()),
            other_repositories: OtherRepositories::new(config, handle.clone()),
            has_source_answered: false,
            is_fenced: false,
            schedules: Schedules::default(),
            promotions: Promotions::default(),
            backlog: Backlog::default(),
            artifacts: ArtifactTriggers::default(),
            webhooks: Webhooks::new(handle.secret_store.clone()),
            drift: DriftController::default(),
            adoptions: Adoptions::new(config, handle.clone()),
            known_differences: Differences::default(),
            retention: config.retention,
        }
    }

    /// Commits `work`, and all that follows from it, in one transaction.
    ///
    /// After an error the store is as it was before, but `daemon` is not, and has to be reloaded.
    pub fn transact(
        &mut self,
        daemon: &mut DaemonState,
        outbox: &mut Outbox,
        now: Time,
        work: impl FnOnce(&mut Self, &mut Transaction) -> Result<(), StoreError>,
    ) -> Result<Effects, StoreError> {
        let committed = Transaction::begin(daemon, outbox, now).and_then(|mut transaction| {
            if self.has_source_answered {
                transaction.confirm_tips();
            }
            work(self, &mut transaction)?;
            self.save(&mut transaction)?;
            if transaction.are_tips_current() && !self.is_fenced {
                self.fire_triggers(&mut transaction)?;
            } else {
                // The triggers look at every target once they may fire again.
                self.backlog.clear();
            }
            self.adoptions.store_due_looks(transaction.daemon)?;
            transaction.commit()
        });
        if committed.is_err() {
            daemon.store.abandon();
        }
        committed
    }

    /// Stops every trigger, and the watching of targets, for good.
    pub fn fence(&mut self, daemon: &mut DaemonState) {
        self.is_fenced = true;
        self.drift.disconnect(daemon);
        self.schedules = Schedules::default();
        self.promotions = Promotions::default();
    }

    pub fn is_fenced(&self) -> bool {
        self.is_fenced
    }

    /// Starts the runs that pushes, promotions, waiting webhooks and schedules call for by now.
    ///
    /// Each round's runs may end at once, or free a target, and so ask for another round.
    fn fire_triggers(&mut self, transaction: &mut Transaction) -> Result<(), StoreError> {
        // A vote must not find a promotion still waiting whose source has moved on, so withdrawing is never put off.
        if self.backlog.due().is_some() && self.promotions.withdraw_outdated(transaction) {
            self.save(transaction)?;
        }
        for _ in 0..MOST_ROUNDS {
            let is_backlog_due = self.backlog.is_due(&transaction.daemon.state, transaction.daemon.now);
            if !transaction.take_reconcile_request() && !is_backlog_due {
                break;
            }
            self.backlog.clear();
            pushes::reconcile(transaction, self.repository.watched_refs())?;
            self.promotions.withdraw_outdated(transaction);
            transaction.decide(Event::Tick);
            self.save(transaction)?;
            self.promotions.start_due(transaction);
            self.webhooks.offer_waiting_calls(transaction)?;
            self.save(transaction)?;
        }
        if transaction.has_new_tip() || self.schedules.is_due(transaction.daemon.now) {
            self.schedules.fire_due(transaction, &self.adoptions)?;
            self.save(transaction)?;
        }
        Ok(())
    }

    /// Writes what the engine has decided so far to the open transaction.
    ///
    /// Call this before anything reads runs or releases from the store, which otherwise lacks what this batch has
    /// decided.
    fn save(&mut self, transaction: &mut Transaction) -> Result<(), StoreError> {
        self.author_finder().find_for_new_approvals(transaction);
        let changes = transaction.daemon.state.take_changes();
        self.drift.forget_changed_targets(transaction.daemon, &changes);
        self.promotions.note_changes(&transaction.daemon.state, &changes);
        transaction.save(&changes, &mut self.backlog)?;
        triggers::follow_ended_runs(transaction.daemon, &changes)
    }

    /// Acts on the engine's timeouts and the soak times that have passed.
    pub fn pass_deadlines(&self, transaction: &mut Transaction) {
        let now = transaction.daemon.now;
        if transaction.daemon.state.next_deadline().is_some_and(|deadline| deadline <= now) {
            transaction.decide(Event::Tick);
        }
        if self.promotions.next_due().is_some_and(|next| next <= now) {
            transaction.request_reconcile();
        }
    }

    /// Handles one message. The answer to a request is added to `answers`.
    pub fn handle(
        &mut self,
        transaction: &mut Transaction,
        message: Message,
        answers: &mut Vec<Answer>,
    ) -> Result<(), StoreError> {
        match message {
            Message::Listed(listing) => self.take_listing(transaction, listing)?,
            Message::OtherListed(key, listing) => {
                let has_new_files = self.other_repositories.take_listing(transaction, &key, listing)?;
                if has_new_files {
                    self.repository.update_mounts(transaction, &self.other_repositories)?;
                    self.prepare_adoptions(transaction)?;
                }
            }
            Message::Tags(watch, tags) => {
                self.save(transaction)?;
                self.artifacts.take_tags(transaction, &watch, tags)?;
            }
            Message::Drift(number, finding) => {
                self.save(transaction)?;
                self.drift.take_finding(transaction, number, finding)?;
            }
            Message::Looked(results) => {
                self.save(transaction)?;
                let source = Source { watched: &self.repository, others: &self.other_repositories };
                self.adoptions.take_results(transaction, results, source)?;
            }
            Message::Stalled(attempt, stall) => transaction.decide(Event::Stalled(attempt, stall)),
            Message::ChangedFiles(attempt) => {
                let id = attempt.workspace.job;
                let job = transaction.daemon.state.runs.get(&id.run).and_then(|run| run.jobs.get(id.index));
                if let Some(target) = job.and_then(|job| job.work.target.clone()) {
                    transaction.unrecorded().note_target(&target);
                }
            }
            Message::Sent(message, result) => {
                let daemon = &transaction.daemon;
                let state = transaction.outbox.record_try(&daemon.store, *message, result, daemon.now)?;
                transaction.activity().count(Meter::Notifications, word(&state));
            }
            Message::Request(request, reply) => match self.handle_request(transaction, *request) {
                Ok(result) => answers.push(Answer { reply, result }),
                Err(error) => {
                    // The whole batch fails, so the writer replaces this result with the store's error.
                    answers.push(Answer { reply, result: Ok(Acted::default()) });
                    return Err(error);
                }
            },
            // The writer handles these itself.
            Message::Finished(..) | Message::Record(..) | Message::Query(..) | Message::Stop => {}
        }
        Ok(())
    }

    fn take_listing(
        &mut self,
        transaction: &mut Transaction,
        listing: Result<Listing, SourceError>,
    ) -> Result<(), StoreError> {
        let was_read = self.repository.take_listing(transaction, listing, &self.other_repositories)?;
        if was_read {
            self.author_finder().search_again_for_hidden(transaction);
        }
        if transaction.has_new_tip() {
            self.other_repositories.wake();
        }
        self.other_repositories.update_watches(transaction.daemon);
        // The first answer lets the triggers fire, even if it is an error: they then go by the stored tips.
        if !self.has_source_answered {
            self.has_source_answered = true;
            transaction.confirm_tips();
            transaction.note_new_tip();
        }
        self.prepare_adoptions(transaction)
    }

    fn prepare_adoptions(&mut self, transaction: &mut Transaction) -> Result<(), StoreError> {
        let source = Source { watched: &self.repository, others: &self.other_repositories };
        self.adoptions.prepare(transaction, source)
    }

    pub fn note_rebuild(&mut self, daemon: &DaemonState) {
        self.adoptions.note_rebuild(daemon);
        self.promotions = Promotions::default();
    }

    /// A look may need an earlier commit, so it waits for the repository's first answer.
    pub fn start_looks(&mut self, daemon: &DaemonState) {
        if self.has_source_answered {
            self.adoptions.start_looks(daemon);
        }
    }

    pub fn is_looking_at_targets(&self) -> bool {
        (self.adoptions.is_looking() || self.schedules.is_waiting()) && !self.is_fenced()
    }

    /// The inner error refuses this request alone. The outer error fails the transaction.
    fn handle_request(
        &mut self,
        transaction: &mut Transaction,
        request: Request,
    ) -> Result<Result<Acted, Rejection>, StoreError> {
        // Requests read history, which must hold what this batch has decided so far.
        self.save(transaction)?;
        if matches!(request, Request::Action(..) | Request::Hook(Hook::Call { .. })) {
            transaction.note_caller();
        }
        match request {
            Request::Action(action, who) => {
                return Ok(actions::perform(transaction, &self.author_finder(), action, &who));
            }
            Request::Hook(hook) => return self.webhooks.receive(transaction, hook),
            Request::LogIn(login) => actions::log_in(transaction, &login)?,
            Request::LogOut(hash) => actions::log_out(transaction, hash)?,
            Request::Chore(chore) => chore(&ChoreContext {
                daemon: transaction.daemon,
                retention: self.retention,
                other_repositories: &self.other_repositories,
                source: Source { watched: &self.repository, others: &self.other_repositories },
            })?,
            #[cfg(test)]
            Request::Event(event) => {
                transaction.decide(event);
                transaction.request_reconcile();
            }
        }
        Ok(Ok(Acted::default()))
    }

    fn author_finder(&self) -> AuthorFinder<'_> {
        AuthorFinder::new(self.repository.reader(), &self.other_repositories, &self.known_differences)
    }

    pub fn connect_registry_poller(&mut self, poller: Sender<Vec<Watch>>) {
        self.artifacts.connect(poller);
    }

    pub fn update_registry_watches(&mut self, daemon: &DaemonState) {
        self.artifacts.update_watches(daemon);
    }

    pub fn connect_drift_watcher(&mut self, watcher: Sender<Watched>, daemon: &mut DaemonState) {
        self.drift.connect(watcher);
        self.drift.update_watches(daemon);
    }

    pub fn update_drift_watches(&mut self, daemon: &mut DaemonState, has_new_tip: bool) {
        // A new tip may bring other drift policies and health checks.
        let may_wait = self.backlog.due().is_some() && !self.drift.has_stale_scripts();
        if has_new_tip || self.drift.has_stale_watches() && !may_wait {
            self.drift.update_watches(daemon);
        }
    }

    /// Drops what is kept in memory about files that a failed transaction had copied.
    pub fn forget_uncommitted(&mut self) {
        self.other_repositories.forget_files();
        self.adoptions.forget_uncommitted();
        self.promotions = Promotions::default();
    }

    /// Returns when the next schedule, promotion or look falls due, or the work that has been put off.
    pub fn next_deadline(&self) -> Option<Time> {
        let times =
            [self.schedules.next_due(), self.promotions.next_due(), self.adoptions.next_due(), self.backlog.due()];
        times.into_iter().flatten().min()
    }

    pub fn has_source_answered(&self) -> bool {
        self.has_source_answered
    }

    pub fn has_read_source(&self) -> bool {
        self.repository.has_been_read()
    }

    pub fn have_all_repositories_answered(&self) -> bool {
        self.has_source_answered && self.other_repositories.have_answered()
    }

    /// Lists what is wrong with the repositories and the registries.
    pub fn problems(&self) -> impl Iterator<Item = &Diagnostic> {
        self.repository.problems().chain(self.other_repositories.problems()).chain(self.artifacts.problems())
    }
}
