//! One open transaction: the state that it changes, and the effects that wait for its commit.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::backlog::{self, Backlog};
use super::record::RecordEffects;
use crate::base::time::Time;
use crate::daemon::notifications::activity::{ActivityLog, changed_jobs};
use crate::daemon::notifications::content::{self, Notification};
use crate::daemon::notifications::outbox::Outbox;
use crate::daemon::queries::DaemonState;
use crate::daemon::record::{self, Link, Unrecorded};
use crate::daemon::store::{AuditEntry, StoreError};
use crate::engine::trigger::{Context, Requested};
use crate::engine::{Changes, Command, Event, JobEvent, MarkKey, RunId, RunStatus, State};
use crate::model::catalog::TargetId;
use crate::model::plan::Revision;
use crate::model::statement::Statement;
use crate::system::access::{Login, Principal, Token};
use crate::system::rejection::{Rejection, RejectionCode};

/// A clock that goes back by no more than this has not been set back.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);

/// The only way to change the state. It holds back every effect on the outside world until it has been committed.
pub(super) struct Transaction<'a> {
    pub daemon: &'a mut DaemonState,
    pub outbox: &'a mut Outbox,
    effects: Effects,
    /// Until the repository has answered, the stored tips may be out of date.
    are_tips_current: bool,
    /// Whether anything happened that could make a target due for a deployment.
    needs_reconciling: bool,
    have_keys_changed: bool,
    /// The services that have a target whose state has changed.
    changed_services: BTreeSet<String>,
}

/// What a transaction has decided, to be acted on once it is on disk.
#[derive(Default)]
pub(super) struct Effects {
    pub commands: Vec<Command>,
    pub activity: ActivityLog,
    pub has_new_tip: bool,
    pub has_failed_run: bool,
    pub record: RecordEffects,
    /// All tokens and logins, if any of them has changed.
    pub new_keys: Option<(Vec<Token>, Vec<Login>)>,
    /// Freeing a large revision takes a while, so that waits until the steps have started.
    replaced_tips: Vec<Arc<Revision>>,
}

/// The runs that were started for one request or event.
pub(super) struct Started {
    pub runs: Vec<RunId>,
    /// A line for each run, and for each target that was left out.
    pub notes: Vec<Statement>,
}

impl<'a> Transaction<'a> {
    pub fn begin(daemon: &'a mut DaemonState, outbox: &'a mut Outbox, now: Time) -> Result<Self, StoreError> {
        let before = std::mem::replace(&mut daemon.now, now);
        daemon.store.begin()?;
        let mut transaction = Self {
            daemon,
            outbox,
            effects: Effects::default(),
            are_tips_current: false,
            needs_reconciling: false,
            have_keys_changed: false,
            changed_services: BTreeSet::new(),
        };
        // What was worked out by a clock that was ahead would otherwise wait for that time to come.
        if before.since(now) > CLOCK_TOLERANCE {
            transaction.note_new_tip();
        }
        Ok(transaction)
    }

    pub fn commit(mut self) -> Result<Effects, StoreError> {
        if self.have_keys_changed {
            self.effects.new_keys = Some(self.daemon.store.credentials().tokens_and_logins()?);
        }
        self.effects.record.note_commands(&self.daemon.state, &self.effects.commands, self.daemon.now);
        if self.effects.record.unrecorded.is_due() {
            let link = Link::update(&self.daemon.store, |link| link.count_change(self.daemon.now))?;
            self.effects.record.revision = Some(link.revision);
        }
        self.daemon.store.commit()?;
        Ok(self.effects)
    }

    /// Forgets what a failed transaction has left in memory.
    pub fn reload(&mut self) -> Result<(), StoreError> {
        self.daemon.reload()?;
        self.outbox.load(&self.daemon.store)?;
        self.note_new_tip();
        Ok(())
    }

    /// Hands an event to the engine, and queues the commands that follow from it.
    pub fn decide(&mut self, event: Event) {
        let commands = self.daemon.state.decide(self.daemon.now, event);
        self.queue_commands(commands);
    }

    pub fn queue_commands(&mut self, commands: impl IntoIterator<Item = Command>) {
        self.effects.commands.extend(commands);
    }

    /// Starts a run for each proposal.
    pub fn start_runs(&mut self, requested: Requested) -> Started {
        let mut runs = Vec::new();
        let mut notes = Vec::new();
        for proposal in requested.proposals {
            let id = self.daemon.state.next_run;
            runs.push(id);
            notes.push(format!("started run {id} of `{}`", proposal.origin.pipeline).into());
            self.decide(Event::Submit(proposal));
        }
        for why in requested.skipped {
            notes.push(why.preceded_by("left out: "));
        }
        Started { runs, notes }
    }

    /// Returns what triggers are decided against. It fails until the repository has been read.
    pub fn trigger_context(&self) -> Result<Context<'_>, Rejection> {
        match self.daemon.context() {
            Some(context) if self.are_tips_current => Ok(context),
            _ => Err(RejectionCode::Unavailable
                .because("belay has not read a commit of its repository yet", "`belay status` says why")),
        }
    }

    /// Queues a line for the daemon's log.
    pub fn log(&mut self, text: String) {
        self.effects.activity.log(text);
    }

    pub fn activity(&mut self) -> &mut ActivityLog {
        &mut self.effects.activity
    }

    /// Adds to the audit trail, and returns the entry for more to be filled in.
    pub fn audit(&mut self, actor: &str, action: &str, detail: impl Into<String>) -> &mut AuditEntry {
        if record::is_recorded(action) {
            self.unrecorded().make_due();
        }
        self.effects.activity.audit(AuditEntry {
            at: self.daemon.now,
            actor: actor.to_owned(),
            action: action.to_owned(),
            detail: detail.into(),
            ..AuditEntry::default()
        })
    }

    /// Adds an entry that names a target and its live release to the audit trail.
    pub fn audit_target(
        &mut self,
        who: &Principal,
        action: &str,
        target: &TargetId,
        detail: impl Into<String>,
    ) -> &mut AuditEntry {
        let live_release = self.daemon.state.ledger.good(target).map(|release| release.id);
        let entry = self.audit(&who.name, action, detail);
        entry.target = Some(target.clone());
        entry.release = live_release;
        entry
    }

    /// Takes a change that the record is to hold, and that neither the engine nor the audit trail knows of.
    pub fn unrecorded(&mut self) -> &mut Unrecorded {
        &mut self.effects.record.unrecorded
    }

    /// Has this transaction's answers wait until the record has the whole state.
    pub fn note_caller(&mut self) {
        self.effects.record.has_caller = true;
    }

    /// Puts a notification in the outbox, for each route that wants it.
    pub fn notify(&mut self, notification: Notification) -> Result<(), StoreError> {
        self.outbox.enqueue(&self.daemon.store, &notification)
    }

    pub fn are_tips_current(&self) -> bool {
        self.are_tips_current
    }

    /// Notes that the repository has answered since the daemon started.
    pub fn confirm_tips(&mut self) {
        self.are_tips_current = true;
    }

    pub fn has_new_tip(&self) -> bool {
        self.effects.has_new_tip
    }

    /// Has all that follows from the tips worked out again: deployments, schedules and watches.
    pub fn note_new_tip(&mut self) {
        self.effects.has_new_tip = true;
        self.needs_reconciling = true;
    }

    pub fn free_after_commit(&mut self, replaced_tip: Arc<Revision>) {
        self.effects.replaced_tips.push(replaced_tip);
    }

    /// Has the targets compared with Git again before the commit.
    pub fn request_reconcile(&mut self) {
        self.needs_reconciling = true;
    }

    pub fn take_reconcile_request(&mut self) -> bool {
        std::mem::take(&mut self.needs_reconciling)
    }

    /// Has the API's copy of the tokens and logins replaced after the commit.
    pub fn note_changed_keys(&mut self) {
        self.have_keys_changed = true;
    }

    /// Tells whether this transaction has changed the state of any of a service's targets.
    pub fn has_changed_targets_of(&self, service: &str) -> bool {
        self.changed_services.contains(service)
    }

    /// Writes what the engine has changed to the store, with its audit entries and notifications.
    pub fn save(&mut self, changes: &Changes, backlog: &mut Backlog) -> Result<(), StoreError> {
        self.effects.activity.record_changes(&self.daemon.state, changes, self.daemon.now);
        for run in runs_to_reconcile_after(&self.daemon.state, changes) {
            match backlog::delay_for(&self.daemon.state, run) {
                Some(delay) => backlog.put_off(self.daemon.now.plus(delay)),
                None => self.needs_reconciling = true,
            }
        }
        self.effects.has_failed_run |=
            changes.ended.values().any(|run| !matches!(run.status(), RunStatus::Succeeded | RunStatus::Superseded));
        self.changed_services.extend(changes.targets.iter().map(|target| target.service.clone()));

        self.effects.record.note(&self.daemon.state, changes);

        self.effects.activity.save_audit(&self.daemon.store)?;
        let has_email_step = changes.job_events.iter().any(|(_, event)| matches!(event, JobEvent::Mail(_)));
        if has_email_step || self.outbox.has_routes() {
            let daemon = &*self.daemon;
            let notifications = content::of_changes(&daemon.state, changes, &|key| is_planned(daemon, key), daemon.now);
            for notification in notifications {
                self.notify(notification)?;
            }
        }
        self.daemon.store.engine_state().save(&self.daemon.state, changes)
    }
}

/// Lists the runs in which a job has ended, or has begun a wait that newer work could cut short.
fn runs_to_reconcile_after(state: &State, changes: &Changes) -> BTreeSet<RunId> {
    let mut runs = BTreeSet::new();
    for (id, job) in changed_jobs(state, changes) {
        let has_begun_waiting = job.waiting.is_some() && changes.waits.contains(&id);
        // A commit that came meanwhile may have made the question, or the next try, needless.
        let may_be_needless = has_begun_waiting && job.holds_lock() && job.can_be_superseded();
        if may_be_needless || job.outcome().is_some() {
            runs.insert(id.run);
        }
    }
    runs
}

/// Tells whether a mark's pipeline still deploys the mark's target.
fn is_planned(daemon: &DaemonState, key: &MarkKey) -> bool {
    let Some(target) = &key.target else { return false };
    let Some(tip) = daemon.tips.get(&key.git_ref) else { return false };
    let Some(Ok(plan)) = tip.plans.get(&key.pipeline) else { return false };
    plan.job_for(target).is_some()
}
