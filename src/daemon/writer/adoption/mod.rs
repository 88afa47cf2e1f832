//! Finds out what runs on the targets of a state that is new, restored or rebuilt, before anything changes them.
//!
//! `first_commit` says which targets of a new state are in doubt. The ledger lists the targets that wait for a look,
//! and this file has `looker` look at each. `findings` and `summaries` turn what it saw into the engine's conclusions.

mod earlier_adoptions;
mod findings;
mod first_commit;
mod long_failures;
mod looker;
mod planned;
mod summaries;
mod waiting_jobs;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

pub(super) use self::findings::describe_difference;
pub(crate) use self::looker::Looked;
pub(super) use self::planned::{PlannedJobs, record_other_pipelines};

use self::findings::Findings;
use self::long_failures::LongFailures;
use self::looker::Look;
use super::repositories::Source;
use super::transaction::Transaction;
use super::{DUE_LOOKS, Handle, MAY_BE_BEHIND};
use crate::base::time::Time;
use crate::daemon::config::Config;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::engine::{
    Conclusion, Doubt, Event, FirstStart, awaits_check, candidate_for_chosen, is_of_trusted_ref, version_probe,
    with_current_secrets,
};
use crate::model::catalog::TargetId;
use crate::runner::Sighting;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A new state's looks are reported together if they end within this time, so that one run deploys its first commit.
const PATIENCE_OF_NEW_STATE: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_millis(100);

/// The writer's end of the looks at targets.
pub(super) struct Adoptions {
    handle: Handle,
    flags: FirstStart,
    once: bool,
    /// For each target that waits for a look, and has had one begun.
    attempts: HashMap<TargetId, Attempt>,
    long_failures: LongFailures,
    /// The targets that the record's unfinished runs had yet to deploy, if the state has just been rebuilt.
    awaited_in_record: HashSet<TargetId>,
    /// Whether what is done once after each start has been committed.
    has_started: bool,
    has_seen_tip: bool,
    /// Whether one of those tips came from the repository. A stored tip lacks the targets that were added since.
    has_seen_current_tip: bool,
    /// What [`Self::store_due_looks`] has last stored since the start.
    stored_looks: Option<Vec<TargetId>>,
}

#[derive(Clone, Copy)]
enum Attempt {
    /// `pause` is how long to wait if it fails.
    UnderWay {
        pause: Duration,
    },
    Failed {
        retry_at: Time,
        next_pause: Duration,
    },
    /// No pipeline can deploy the target at this commit, and no run has chosen it, so there is nothing to compare it with.
    AwaitsCommit,
}

impl Adoptions {
    pub fn new(config: &Config, handle: Handle) -> Self {
        Self {
            handle,
            flags: FirstStart { adopts: config.adopt, is_fresh: config.fresh },
            once: config.once,
            attempts: HashMap::new(),
            long_failures: LongFailures::default(),
            awaited_in_record: HashSet::new(),
            has_started: false,
            has_seen_tip: false,
            has_seen_current_tip: false,
            stored_looks: None,
        }
    }

    /// Call this once the runs of a state that was rebuilt from the record have been taken up.
    pub fn note_rebuild(&mut self, daemon: &DaemonState) {
        let unfinished = daemon.state.jobs().filter(|(_, job)| job.outcome().is_none());
        self.awaited_in_record = unfinished.filter_map(|(_, job)| job.work.target.clone()).collect();
    }

    /// Puts targets in doubt, and ends the doubts that need no look. Call this after each listing.
    pub fn prepare(&mut self, transaction: &mut Transaction, source: Source) -> Result<(), StoreError> {
        if !self.has_started {
            earlier_adoptions::judge_unobservable(transaction)?;
            self.has_started = true;
        }
        let has_become_current = !self.has_seen_current_tip && source.has_given_tips();
        let has_news = transaction.has_new_tip() || !self.has_seen_tip || has_become_current;
        if has_news && transaction.daemon.first_tip().is_some() {
            self.take_tips(transaction, source)?;
        }
        if self.handle.inspector().is_none() {
            let looks = self.due_looks(transaction.daemon);
            self.take_results(transaction, looks.into_iter().map(unobservable).collect(), source)?;
        }
        Ok(())
    }

    fn take_tips(&mut self, transaction: &mut Transaction, source: Source) -> Result<(), StoreError> {
        self.attempts.retain(|_, attempt| matches!(attempt, Attempt::UnderWay { .. }));
        let is_first_since_start = !std::mem::replace(&mut self.has_seen_tip, true);
        if is_first_since_start && self.flags.is_fresh {
            apply_fresh(transaction);
        }
        let is_catching_up = !self.has_seen_current_tip && may_be_behind(transaction.daemon)?;
        self.has_seen_current_tip |= source.has_given_tips();
        let in_doubt = if is_catching_up {
            first_commit::begin(transaction, FirstStart::default())?
        } else {
            first_commit::take_tip(transaction, self.flags)?
        };
        if self.flags.is_fresh {
            first_commit::free_chosen_targets(transaction)?;
        }
        let Some(first_commit::InDoubt { candidates, start }) = in_doubt else { return Ok(()) };

        let mut unobservable_results = Vec::new();
        for candidate in candidates {
            let target = candidate.release.target.clone();
            // The record shows that its first deployment is still to come, which is all that `--fresh` says.
            let start = FirstStart { is_fresh: start.is_fresh || self.awaited_in_record.contains(&target), ..start };
            transaction.decide(Event::Conclude(target, Conclusion::InDoubt(Doubt::Unseen(start))));
            if !candidate.release.spec.can_be_looked_at() {
                unobservable_results.push(Looked { candidate, result: Ok(Sighting::Unobservable) });
            }
        }
        self.take_results(transaction, unobservable_results, source)
    }

    /// Acts on what has been seen, and has the looks that failed tried again.
    pub fn take_results(
        &mut self,
        transaction: &mut Transaction,
        results: Vec<Looked>,
        source: Source,
    ) -> Result<(), StoreError> {
        let mut findings = Findings::new(transaction.daemon, source, self.flags);
        for looked in results {
            let target = looked.candidate.release.target.clone();
            let attempt = self.attempts.remove(&target);
            // A person may have deployed or adopted it meanwhile.
            if transaction.daemon.state.ledger.looks.contains(&target) {
                findings.take(transaction, looked)?;
                transaction.request_reconcile();
            }
            self.long_failures.note_look(transaction, &target)?;
            if transaction.daemon.state.ledger.looks.contains(&target) {
                let pause = if let Some(Attempt::UnderWay { pause }) = attempt { pause } else { FIRST_PAUSE };
                let retry_at = transaction.daemon.now.plus(pause);
                self.attempts.insert(target, Attempt::Failed { retry_at, next_pause: LONGEST_PAUSE.min(pause * 2) });
            }
        }
        Ok(())
    }

    /// Stores which of the state's releases have yet to be compared with their targets, so that a restart looks only at
    /// those. Call this at the end of each transaction.
    pub fn store_due_looks(&mut self, daemon: &DaemonState) -> Result<(), StoreError> {
        if !self.has_seen_current_tip {
            return Ok(());
        }
        let ledger = &daemon.state.ledger;
        // A doubt is stored with its target.
        let due = || ledger.looks.targets().filter(|target| ledger.doubt(target).is_none());
        if self.stored_looks.as_ref().is_some_and(|stored| stored.iter().eq(due())) {
            return Ok(());
        }
        let due: Vec<TargetId> = due().cloned().collect();
        let settings = daemon.store.settings();
        if settings.get::<Vec<TargetId>>(DUE_LOOKS)?.unwrap_or_default() != due {
            settings.set(DUE_LOOKS, &due)?;
        }
        if may_be_behind(daemon)? {
            settings.set(MAY_BE_BEHIND, &false)?;
        }
        self.stored_looks = Some(due);
        Ok(())
    }

    /// Starts the looks that are due. Their candidates' files must have been committed to the store.
    pub fn start_looks(&mut self, daemon: &DaemonState) {
        let Some(inspector) = self.handle.inspector() else { return };
        let looks = self.due_looks(daemon);
        if !looks.is_empty() {
            let patience = if daemon.state.next_run == 1 { PATIENCE_OF_NEW_STATE } else { PATIENCE };
            looker::start(inspector, looks, patience, self.handle.clone());
        }
    }

    /// Lists the looks to start now, and notes them as under way.
    fn due_looks(&mut self, daemon: &DaemonState) -> Vec<Look> {
        let ledger = &daemon.state.ledger;
        self.attempts.retain(|target, _| ledger.looks.contains(target));
        if ledger.looks.is_empty() {
            return Vec::new();
        }
        let planned = PlannedJobs::at_tips(daemon);
        let mut looks = Vec::new();
        for target in ledger.looks.targets() {
            let pause = match self.attempts.get(target) {
                None => FIRST_PAUSE,
                Some(Attempt::AwaitsCommit) if candidate_for_chosen(&daemon.state, target).is_some() => FIRST_PAUSE,
                Some(Attempt::Failed { retry_at, next_pause }) if !self.once && *retry_at <= daemon.now => *next_pause,
                Some(_) => continue,
            };
            let look = look_for(daemon, &planned, target);
            let attempt = if look.is_some() { Attempt::UnderWay { pause } } else { Attempt::AwaitsCommit };
            self.attempts.insert(target.clone(), attempt);
            looks.extend(look);
        }
        looks
    }

    /// Returns when the next look that has failed is to be tried again.
    pub fn next_due(&self) -> Option<Time> {
        let retry_time = |attempt: &Attempt| match attempt {
            Attempt::Failed { retry_at, .. } if !self.once => Some(*retry_at),
            _ => None,
        };
        self.attempts.values().filter_map(retry_time).min()
    }

    /// Lists the targets whose look is yet to begin, is under way, or is to be tried again.
    pub fn targets_to_be_seen(&self, daemon: &DaemonState) -> Vec<TargetId> {
        let is_to_be_seen = |target: &&TargetId| match self.attempts.get(*target) {
            None | Some(Attempt::UnderWay { .. }) => true,
            Some(Attempt::Failed { .. }) => !self.once,
            Some(Attempt::AwaitsCommit) => false,
        };
        daemon.state.ledger.looks.targets().filter(is_to_be_seen).cloned().collect()
    }

    pub fn is_looking(&self) -> bool {
        self.attempts.values().any(|attempt| matches!(attempt, Attempt::UnderWay { .. }))
    }

    /// A failed transaction may have lost results, so every look is begun again.
    pub fn forget_uncommitted(&mut self) {
        self.attempts.clear();
        self.has_started = false;
        self.has_seen_tip = false;
        self.has_seen_current_tip = false;
        self.stored_looks = None;
    }
}

/// A target is compared with its last release, or else with what Git has for it, or else with a run that has chosen it.
fn look_for(daemon: &DaemonState, planned: &PlannedJobs, target: &TargetId) -> Option<Look> {
    let ledger = &daemon.state.ledger;
    let state = ledger.targets.get(target)?;
    if let Some(release) = state.good.as_ref().or(state.unconfirmed_release.as_ref()) {
        let candidate = planned.candidate_from(&with_current_secrets(ledger, release));
        return Some(Look {
            candidate,
            probe: version_probe(ledger, release),
            reads_version_back: awaits_check(release),
            is_forbidden: false,
        });
    }
    let candidate = planned.candidate(target, daemon.now).or_else(|| candidate_for_chosen(&daemon.state, target));
    let candidate = candidate?.with_placeholders();
    let adopts = matches!(state.doubt, Some(Doubt::Unseen(FirstStart { adopts: true, .. })));
    let probe = version_probe(ledger, &candidate.release);
    let is_forbidden = candidate.release.spec.is_restorable() && !is_of_trusted_ref(ledger, &candidate.release);
    Some(Look { candidate, probe, reads_version_back: adopts, is_forbidden })
}

fn unobservable(look: Look) -> Looked {
    Looked { candidate: look.candidate, result: Ok(Sighting::Unobservable) }
}

fn may_be_behind(daemon: &DaemonState) -> Result<bool, StoreError> {
    Ok(daemon.store.settings().get(MAY_BE_BEHIND)? == Some(true))
}

/// `--fresh` also frees the targets that an earlier start without it has left waiting.
fn apply_fresh(transaction: &mut Transaction) {
    let mut freed = Vec::new();
    for (target, state) in &transaction.daemon.state.ledger.targets {
        if state.doubt.as_ref().is_some_and(Doubt::yields_to_fresh) {
            freed.push(target.clone());
        }
    }
    if freed.is_empty() && transaction.daemon.state.next_run > 1 {
        let advice = "`--fresh` has nothing left to do; leave it out, or a lost state may deploy inputs' defaults";
        transaction.log(advice.to_owned());
    }
    for target in freed {
        transaction.decide(Event::Conclude(target, Conclusion::Settled));
    }
}
