//! The writer's end of the record: when to write it, what waits for it, and whether this daemon may work at all.
//!
//! The recorder has one order out with the keeper at a time. Whenever the branch is not as it was left, the recorder
//! opens it again and compares it with the state, just as at a start.

mod effects;
mod mode;
mod notices;
mod pacing;
mod waiting;

use std::sync::mpsc::Sender;
use std::time::Instant;

pub use self::effects::RecordEffects;
pub use self::mode::Mode;
pub use self::pacing::Timing;

use self::effects::Intent;
use self::notices::Notices;
use self::pacing::{Load, MANY_JOBS, Pacing};
use self::waiting::Waiting;
use super::RESTORED;
use super::message::Answer;
use crate::base::diagnostic::Diagnostic;
use crate::base::text::count;
use crate::daemon::queries::DaemonState;
use crate::daemon::record::{self, Claim, Contents, Decision, Found, Link, Order, Place, RecordError, Report};
use crate::daemon::record::{StateFacts, Unrecorded};
use crate::daemon::store::StoreError;
use crate::engine::{Command, RunId, State};
use crate::system::state_folder::StateFolder;

const MOST_LOST_RACES: usize = 3;

/// What a daemon's flags say of its record.
pub struct RecordSettings {
    pub place: Place,
    /// Names each key of `--age-key`. The first signs the record.
    pub keys: Vec<String>,
    pub trusted_commit: Option<String>,
    pub kept_releases: usize,
    /// Names this machine in a claim.
    pub host: String,
    pub timing: Timing,
}

enum Phase {
    /// The branch has to be fetched and compared with the state.
    Unopened,
    /// The two have been compared. The next write makes this claim, or renews it.
    Open(Claim),
    /// Another daemon has the record. Only a restart ends this.
    Fenced,
}

/// The order that the keeper is carrying out.
enum Pending {
    Open,
    Rebuild,
    Write(Unrecorded, Progress),
}

/// How far the state had got when an update was made of it.
struct Progress {
    revision: u64,
    next_run: RunId,
    last_audit_entry: u64,
}

pub struct Recorder {
    settings: RecordSettings,
    keeper: Sender<Order>,
    folder: StateFolder,
    phase: Phase,
    pending: Option<Pending>,
    /// The claim that the record has accepted from this daemon.
    claim: Option<Claim>,
    unrecorded: Unrecorded,
    /// The state's revision, and the one up to which the record has every change.
    revision: u64,
    recorded: u64,
    /// The state's next run when the last write that has succeeded was made.
    first_unrecorded_run: RunId,
    /// How many orders in a row have found that the branch had moved.
    lost_races: usize,
    pacing: Pacing,
    waiting: Waiting,
    /// Until when a start waits for the record. `None` if it waits for as long as that takes.
    start_by: Option<Instant>,
    is_state_in_use: bool,
    notices: Notices,
}

/// Starting and stopping.
impl Recorder {
    pub fn new(
        settings: RecordSettings,
        keeper: Sender<Order>,
        folder: StateFolder,
        daemon: &DaemonState,
    ) -> Result<Self, StoreError> {
        let last_audit_entry = daemon.store.audit().last_id()?;
        let link = Link::update(&daemon.store, |link| {
            if link.place.as_ref() != Some(&settings.place) {
                link.last_audit_entry = last_audit_entry;
            }
            link.place = Some(settings.place.clone());
        })?;
        // Such a state may know less than the record does, and would then deploy the wrong thing.
        let needs_record = is_empty(daemon, &link) || is_restored(daemon)? || link.was_fenced;
        Ok(Self {
            keeper,
            folder,
            phase: Phase::Unopened,
            pending: None,
            claim: None,
            unrecorded: Unrecorded::default(),
            revision: link.revision,
            recorded: link.recorded,
            first_unrecorded_run: 0,
            lost_races: 0,
            pacing: Pacing::new(settings.timing),
            waiting: Waiting::default(),
            start_by: (!needs_record).then(|| Instant::now() + settings.timing.patience),
            is_state_in_use: false,
            notices: Notices::new(&settings.place),
            settings,
        })
    }

    /// Tells whether the daemon may begin to work: it has claimed the record, or can do without it for now.
    pub fn lets_work_begin(&self) -> bool {
        self.claim.is_some() || self.start_by.is_some_and(|limit| Instant::now() >= limit)
    }

    /// Tells whether work cannot begin until the record can be used, and that has just failed.
    pub fn is_start_blocked(&self) -> bool {
        self.start_by.is_none() && self.has_failed()
    }

    /// Notes that the daemon has begun to work, so that the state can no longer be replaced.
    pub fn note_state_in_use(&mut self) {
        self.is_state_in_use = true;
        self.notices.note_work_begun();
        self.start_by = None;
    }

    pub fn mode(&self) -> Mode {
        match (self.is_state_in_use, self.is_fenced()) {
            (false, _) => Mode::Starting,
            (true, false) => Mode::Working,
            (true, true) => Mode::Fenced,
        }
    }

    fn is_fenced(&self) -> bool {
        matches!(self.phase, Phase::Fenced)
    }

    fn has_failed(&self) -> bool {
        self.notices.has_failure()
    }

    /// Tells whether the record has everything, or cannot be written now.
    pub fn is_settled(&self) -> bool {
        self.is_fenced() || self.pending.is_none() && (self.has_failed() || !self.has_order_to_give())
    }

    /// Has whatever is left written without delay, as the daemon is about to exit. Returns how long to wait for that.
    pub fn hurry(&mut self) -> Instant {
        self.pacing = Pacing::new(self.settings.timing);
        self.unrecorded.make_due();
        Instant::now() + self.settings.timing.patience
    }

    pub fn problems(&self) -> impl Iterator<Item = &Diagnostic> {
        self.notices.all()
    }

    /// Returns when something falls due that no report will announce.
    pub fn next_deadline(&self) -> Option<Instant> {
        let can_order = self.pending.is_none() && self.has_order_to_give();
        let next_order = can_order.then(|| self.earliest_order().unwrap_or_else(Instant::now));
        [next_order, self.waiting.next_deadline(), self.start_by].into_iter().flatten().min()
    }
}

/// After each transaction.
impl Recorder {
    /// Takes in what a transaction has decided. Returns the commands that need not wait, and sends such answers.
    pub(super) fn hold_back(
        &mut self,
        effects: RecordEffects,
        commands: Vec<Command>,
        answers: Vec<Answer>,
    ) -> Vec<Command> {
        let now = Instant::now();
        let timing = self.settings.timing;
        self.unrecorded.merge(effects.unrecorded);
        if let Some(revision) = effects.revision {
            self.revision = revision;
            self.pacing.note_change(now);
        }
        for (job, intent) in effects.intents {
            // A large rollout cannot have a push for each of its jobs. The one that recorded its run has to do.
            let has_been_checked = self.pacing.is_in_large_rollout() && job.run < self.first_unrecorded_run;
            if intent == Intent::Unexplained || !has_been_checked {
                self.waiting.add_intent(job, self.revision, now + timing.patience);
            }
        }
        for answer in answers {
            // A request that is sent again changes nothing, and must still be told if the first one is not recorded.
            let awaited = if effects.has_caller && answer.result.is_ok() { self.revision } else { 0 };
            let until = if self.has_failed() { now } else { now + timing.patience_of_answers };
            self.waiting.add_answer(answer, awaited, until);
        }
        self.waiting.hold_back(commands)
    }

    /// Returns the commands that need wait no longer.
    pub fn take_due_commands(&mut self) -> Vec<Command> {
        if self.is_fenced() {
            self.waiting.give_up_answers(self.recorded);
            return self.waiting.call_off_intents();
        }
        self.waiting.take_due(self.recorded, Instant::now())
    }

    /// Gives the keeper its next order, if one is due.
    pub fn give_order(&mut self, daemon: &DaemonState) {
        self.pacing.note_load(load(&daemon.state));
        let is_early = self.earliest_order().is_some_and(|earliest| Instant::now() < earliest);
        if self.pending.is_some() || !self.has_order_to_give() || is_early {
            return;
        }
        if let Err(error) = self.try_to_give_order(daemon) {
            self.fail(daemon, error.into());
        }
    }

    fn has_order_to_give(&self) -> bool {
        match self.phase {
            Phase::Unopened => true,
            Phase::Open(_) => self.unrecorded.is_due(),
            Phase::Fenced => false,
        }
    }

    fn earliest_order(&self) -> Option<Instant> {
        let is_unsure_of_claim = !self.has_failed() && (self.claim.is_none() || matches!(self.phase, Phase::Unopened));
        if is_unsure_of_claim || self.start_by.is_some() || self.waiting.needs_more_than(self.recorded) {
            return self.pacing.earliest_if_urgent();
        }
        self.pacing.earliest()
    }

    fn try_to_give_order(&mut self, daemon: &DaemonState) -> Result<(), StoreError> {
        let link = Link::load(&daemon.store)?;
        let Phase::Open(claim) = &self.phase else {
            self.order(Order::Open { state: link.state }, Pending::Open);
            return Ok(());
        };
        let update = record::export(daemon, &self.unrecorded, &link, claim, self.settings.kept_releases)?;
        let unrecorded = std::mem::take(&mut self.unrecorded);
        let next_run = daemon.state.next_run;
        let progress = Progress { revision: link.revision, next_run, last_audit_entry: update.last_audit_entry };
        self.pacing.note_order();
        self.order(Order::Write(update.into()), Pending::Write(unrecorded, progress));
        Ok(())
    }

    fn order(&mut self, order: Order, pending: Pending) {
        // The keeper's thread ends only when this sender is dropped.
        let _ = self.keeper.send(order);
        self.pending = Some(pending);
    }
}

/// The keeper's reports.
impl Recorder {
    /// Takes in a report. It may replace the state, if the daemon has yet to use that.
    pub fn take_report(&mut self, daemon: &mut DaemonState, report: Report) {
        if let Report::SeenToMove = report {
            // An order that is under way finds that out by itself.
            if self.pending.is_none() && !self.is_fenced() {
                self.phase = Phase::Unopened;
            }
            return;
        }
        let result = match (self.pending.take(), report) {
            (_, Report::Opened(found)) => self.compare(daemon, found.as_deref()),
            (_, Report::Read(contents)) => self.rebuild(daemon, *contents),
            (Some(Pending::Write(_, progress)), Report::Written { revision }) => {
                self.note_written(daemon, progress, revision)
            }
            (Some(Pending::Write(unrecorded, _)), Report::Failed(error)) => {
                self.unrecorded.merge(unrecorded);
                Err(error)
            }
            (_, Report::Failed(error)) => {
                self.phase = Phase::Unopened;
                Err(error)
            }
            (pending, _) => self.note_lost_race(pending),
        };
        if let Err(error) = result {
            self.fail(daemon, error);
        }
    }

    fn note_lost_race(&mut self, pending: Option<Pending>) -> Result<(), RecordError> {
        if let Some(Pending::Write(unrecorded, _)) = pending {
            self.unrecorded.merge(unrecorded);
        }
        self.phase = Phase::Unopened;
        self.lost_races += 1;
        if self.lost_races > MOST_LOST_RACES { Err(RecordError::KeepsMoving) } else { Ok(()) }
    }

    fn compare(&mut self, daemon: &DaemonState, found: Option<&Found>) -> Result<(), RecordError> {
        let link = Link::load(&daemon.store)?;
        let facts = StateFacts {
            link: &link,
            is_empty: is_empty(daemon, &link),
            next_run: daemon.state.next_run,
            is_in_use: self.is_state_in_use,
            claim: self.claim.as_ref(),
            keys: &self.settings.keys,
            trusted_commit: self.settings.trusted_commit.as_deref(),
        };
        let decision = record::decide(&facts, found);
        let claim = self.claim.clone().unwrap_or_else(|| Claim {
            number: found.map_or(1, Found::next_claim).max(link.claim + 1),
            holder: link.holder.clone(),
            host: self.settings.host.clone(),
            at: daemon.now,
        });
        match decision {
            Decision::Refuse(error) => return Err(error),
            Decision::InStep => self.unrecorded.make_due(),
            Decision::Overwrite { warning } => {
                self.notices.warn(warning);
                self.unrecorded.merge(Unrecorded::everything());
            }
            Decision::Rebuild { warning } => {
                self.notices.warn(warning);
                self.start_by = None;
                self.order(Order::Rebuild(claim.clone()), Pending::Rebuild);
            }
        }
        self.phase = Phase::Open(claim);
        Ok(())
    }

    fn rebuild(&mut self, daemon: &mut DaemonState, contents: Contents) -> Result<(), RecordError> {
        let phase = std::mem::replace(&mut self.phase, Phase::Unopened);
        let Phase::Open(claim) = phase else { return Ok(()) };
        let unreadable_files = contents.unreadable_files;
        record::import(&daemon.store, &self.folder, contents)?;
        daemon.reload()?;
        self.revision = Link::load(&daemon.store)?.revision;
        self.recorded = self.revision;
        self.lost_races = 0;
        tracing::info!(
            "rebuilt the state of {} from the record",
            count(daemon.state.ledger.targets.keys().len(), "target")
        );
        if unreadable_files > 0 {
            let files = count(unreadable_files, "encrypted file");
            self.notices.warn_with_hint(
                format!("{files} of the record could not be read, so API tokens and releases' folders are lost"),
                "they were encrypted with another age key; make the tokens again, and deploy what ran from those folders",
            );
        }
        self.phase = Phase::Open(claim.clone());
        self.claim = Some(claim);
        self.notices.clear_failure();
        Ok(())
    }

    fn note_written(&mut self, daemon: &DaemonState, progress: Progress, written: u64) -> Result<(), RecordError> {
        let Progress { revision, next_run, last_audit_entry } = progress;
        if let Phase::Open(claim) = &self.phase {
            self.claim = Some(claim.clone());
        }
        self.recorded = revision;
        self.first_unrecorded_run = next_run;
        self.lost_races = 0;
        self.pacing.note_success(Instant::now());
        self.notices.clear_failure();
        let claim = self.claim.as_ref().map_or(0, |claim| claim.number);
        Link::update(&daemon.store, |link| {
            link.acknowledge(revision);
            link.written = written;
            link.claim = claim;
            link.last_audit_entry = last_audit_entry;
            link.was_fenced = false;
        })?;
        Ok(())
    }

    fn fail(&mut self, daemon: &DaemonState, error: RecordError) {
        if error.stops_work() {
            if self.is_state_in_use {
                self.phase = Phase::Fenced;
            }
            self.start_by = None;
            // If this cannot be stored, the next start finds the same in the record, unless that is out of reach.
            let _ = Link::update(&daemon.store, |link| link.was_fenced = true);
        }
        // A record that could not be fetched may be the newer, so a start goes on trying for a while. After any other
        // failure, it is known that the record has nothing to give.
        let is_unread = matches!(self.phase, Phase::Unopened)
            && matches!(error, RecordError::Branch(_) | RecordError::SourceUnreadable(_) | RecordError::KeepsMoving);
        if !is_unread && self.start_by.is_some() {
            self.start_by = Some(Instant::now());
        }
        let consequence = if self.is_fenced() {
            "this daemon starts nothing more"
        } else if self.is_state_in_use || self.start_by.is_some() {
            "deployments go on, and the record is behind"
        } else {
            "belay deploys nothing, and keeps trying"
        };
        self.notices.fail(&error, consequence);
        self.pacing.note_failure(Instant::now());
        self.waiting.give_up_answers(self.recorded);
    }
}

fn load(state: &State) -> Load {
    if !state.is_busy() {
        return Load::Idle;
    }
    let unfinished = state.jobs().filter(|(_, job)| job.outcome().is_none()).take(MANY_JOBS).count();
    if unfinished == MANY_JOBS { Load::ManyJobs } else { Load::FewJobs }
}

fn is_empty(daemon: &DaemonState, link: &Link) -> bool {
    link.revision == 0 && daemon.state.next_run == 1 && daemon.state.ledger.targets.is_empty()
}

fn is_restored(daemon: &DaemonState) -> Result<bool, StoreError> {
    Ok(daemon.store.settings().get(RESTORED)? == Some(true))
}
