//! Says which targets to compare with what is running, heals those that have drifted, and notes late health.
//!
//! The comparing itself is done by the thread in [`crate::daemon::drift`].

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::transaction::Transaction;
use crate::base::text::count;
use crate::base::time::Time;
use crate::daemon::drift::{Finding, Watched, WatchedRelease, is_sound};
use crate::daemon::notifications::activity::changed_jobs;
use crate::daemon::notifications::content::{self, Alert, Notification};
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::engine::{Changes, Event, Ledger, Release, TargetState, version_probe, with_current_secrets};
use crate::model::catalog::TargetId;
use crate::model::entities::DriftPolicy;
use crate::model::plan::ObserveScript;

/// Something that keeps changing an object back gets this many heals at once, and then ever fewer.
const PROMPT_HEALS: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_secs(30);
const LONGEST_DELAY: Duration = Duration::from_secs(900);

/// The writer's end of the drift watcher.
#[derive(Default)]
pub(super) struct DriftController {
    /// `None` with `--once`, which compares nothing, and once the daemon is fenced.
    watcher: Option<Sender<Watched>>,
    /// A target gets a new number after any work on it, so a finding from before that work is ignored.
    watch_numbers: HashMap<TargetId, u64>,
    /// The script with which each target is watched. A target also gets a new number when that is edited.
    scripts: HashMap<TargetId, Arc<ObserveScript>>,
    /// The last watch number that was given out.
    last_number: u64,
    heals: HashMap<TargetId, HealStreak>,
    /// Whether a target has been worked on since the watcher last got its list.
    has_stale_watches: bool,
    /// Whether one of those targets is watched by a script, which must not go on running beside that work.
    has_stale_scripts: bool,
}

/// The heals that a target has had in a row.
#[derive(Clone, Copy, Default)]
struct HealStreak {
    count: u32,
    last: Time,
}

impl HealStreak {
    /// Returns how long the next heal has to wait after the last.
    fn delay(self) -> Duration {
        match self.count.checked_sub(PROMPT_HEALS) {
            Some(extra) => LONGEST_DELAY.min(FIRST_DELAY * (1 << extra.min(8))),
            None => Duration::ZERO,
        }
    }
}

impl DriftController {
    pub fn connect(&mut self, watcher: Sender<Watched>) {
        self.watcher = Some(watcher);
    }

    /// Ends the watcher and its scripts. What it has found is withdrawn, as it would soon be untrue.
    pub fn disconnect(&mut self, daemon: &mut DaemonState) {
        if self.watcher.take().is_none() {
            return;
        }
        for target in self.watch_numbers.keys() {
            daemon.drift.insert(target.clone(), Err("another daemon has taken over the record".to_owned()));
        }
    }

    pub fn has_stale_watches(&self) -> bool {
        self.has_stale_watches
    }

    pub fn has_stale_scripts(&self) -> bool {
        self.has_stale_scripts
    }

    /// Drops what is known of the targets that a job has been at work on.
    pub fn forget_changed_targets(&mut self, daemon: &mut DaemonState, changes: &Changes) {
        for (_, job) in changed_jobs(&daemon.state, changes) {
            if let Some(target) = &job.work.target
                && job.started.is_some()
            {
                self.forget(target);
                daemon.drift.remove(target);
            }
        }
        for release in changes.releases.values() {
            self.forget(&release.target);
            daemon.drift.remove(&release.target);
        }
    }

    fn forget(&mut self, target: &TargetId) {
        self.watch_numbers.remove(target);
        self.has_stale_watches = true;
        self.has_stale_scripts |= self.scripts.contains_key(target);
    }

    /// Tells the watcher which releases to compare from now on.
    pub fn update_watches(&mut self, daemon: &mut DaemonState) {
        let Some(watcher) = &self.watcher else { return };
        self.has_stale_watches = false;
        self.has_stale_scripts = false;

        let ledger = &daemon.state.ledger;
        let earlier_numbers = std::mem::take(&mut self.watch_numbers);
        let earlier_scripts = std::mem::take(&mut self.scripts);
        let mut watched = Watched::new();
        for release in releases_to_watch(ledger) {
            let Some(watch) = watch_of(release, ledger, daemon.now) else { continue };
            let target = &release.target;
            let script = watch.probe.as_ref().map(|probe| &probe.script);
            let number = match earlier_numbers.get(target) {
                Some(number) if earlier_scripts.get(target) == script => *number,
                _ => {
                    self.last_number += 1;
                    self.last_number
                }
            };
            self.watch_numbers.insert(target.clone(), number);
            if let Some(script) = script {
                self.scripts.insert(target.clone(), script.clone());
            }
            watched.insert(number, watch);
        }
        let has_kept_number = |target: &TargetId| {
            earlier_numbers.get(target).is_some_and(|number| self.watch_numbers.get(target) == Some(number))
        };
        daemon.drift.retain(|target, _| has_kept_number(target));
        let _ = watcher.send(watched);
    }

    /// Records how a target compares with its release, and acts on that.
    ///
    /// A finding whose `number` is no longer in use is from before the last work on its target, and is dropped.
    pub fn take_finding(
        &mut self,
        transaction: &mut Transaction,
        number: u64,
        finding: Finding,
    ) -> Result<(), StoreError> {
        let Some((target, _)) = self.watch_numbers.iter().find(|(_, known)| **known == number) else { return Ok(()) };
        let target = target.clone();
        let earlier = transaction.daemon.drift.insert(target.clone(), finding.clone());
        let Ok(found) = finding else { return Ok(()) };
        let state = transaction.daemon.state.ledger.targets.get(&target);
        if state.and_then(TargetState::recoverable_release).is_some() {
            return if is_sound(&found) { accept_late_health(transaction, target) } else { Ok(()) };
        }
        let Some(live) = transaction.daemon.state.ledger.good(&target) else { return Ok(()) };

        let has_changed = earlier.and_then(Result::ok).is_none_or(|earlier| earlier.drifted != found.drifted);
        let differences: Vec<String> = found.drifted.iter().map(ToString::to_string).collect();
        if has_changed {
            let notification = content::of_drift(live, &differences, transaction.daemon.now);
            transaction.notify(notification)?;
        }
        let summary = match differences.as_slice() {
            [] => return Ok(()),
            [only] => only.clone(),
            [first, rest @ ..] => format!("{first}, and {}", count(rest.len(), "more difference")),
        };
        if has_changed {
            transaction.activity().log_about(None, Some(&target), format!("{target} is out of sync: {summary}"));
        }
        self.heal_if_allowed(transaction, target, summary);
        Ok(())
    }

    /// Starts a heal if the target's environment asks for that, nothing stands in the way, and the last heal is long
    /// enough ago. Otherwise it does nothing, as the watcher reports the drift again in its next round.
    fn heal_if_allowed(&mut self, transaction: &mut Transaction, target: TargetId, summary: String) {
        let ledger = &transaction.daemon.state.ledger;
        let now = transaction.daemon.now;
        let wants_healing =
            ledger.good(&target).is_some_and(|live| ledger.gate_rules.drift(&live.spec) == DriftPolicy::Heal);
        let is_free = transaction.are_tips_current()
            && ledger.lock_holder(&target).is_none()
            && ledger.obstacle_to_healing(&target, now).is_none();
        let streak = match self.heals.get(&target) {
            Some(streak) if now.since(streak.last) < LONGEST_DELAY * 2 => *streak,
            _ => HealStreak::default(),
        };
        if wants_healing && is_free && now.since(streak.last) >= streak.delay() {
            self.heals.insert(target.clone(), HealStreak { count: streak.count + 1, last: now });
            transaction.decide(Event::Heal(target, summary));
        }
    }
}

/// Lists the live releases that may drift, and then the failed releases that may yet turn out to have worked.
fn releases_to_watch(ledger: &Ledger) -> Vec<&Arc<Release>> {
    // A target that was renamed has its successor's release, which is watched for the successor alone.
    let can_watch = |target: &TargetId, release: &Release| {
        release.target == *target && !release.spec.is_delegated() && ledger.lock_holder(target).is_none()
    };
    let mut releases = Vec::new();
    for (target, state) in &ledger.targets {
        if let Some(live) = &state.good
            && state.interrupted_release().is_none()
            && can_watch(target, live)
            && live.defect().is_none()
            && ledger.gate_rules.drift(&live.spec) != DriftPolicy::Ignore
        {
            releases.push(live);
        }
    }
    for (target, state) in &ledger.targets {
        if let Some(failed) = state.recoverable_release()
            && can_watch(target, failed)
        {
            releases.push(failed);
        }
    }
    releases
}

/// Returns `None` for a release that belay has no way to compare.
fn watch_of(release: &Arc<Release>, ledger: &Ledger, now: Time) -> Option<WatchedRelease> {
    let health_checks = ledger.health_checks.get(&release.origin.git_ref);
    if release.spec.is_restorable() {
        let release = release.clone();
        return Some(WatchedRelease { release, health_checks, probe: None, time_to_settle: Duration::ZERO });
    }
    let probe = version_probe(ledger, release)?;
    let time_to_settle = match release.ended {
        // An adopted release, which no run made, was running before.
        Some(ended) if release.succeeded && release.run > 0 => {
            probe.script.written.settle.0.saturating_sub(now.since(ended))
        }
        _ => Duration::ZERO,
    };
    let release = with_current_secrets(ledger, release);
    Some(WatchedRelease { release, health_checks, probe: Some(probe), time_to_settle })
}

/// Ends the drift alerts of the targets that new tips leave unwatched, as nothing would ever find those in sync again.
pub(super) fn end_ignored_alerts(transaction: &mut Transaction) -> Result<(), StoreError> {
    if !transaction.outbox.has_routes() {
        return Ok(());
    }
    let ledger = &transaction.daemon.state.ledger;
    let mut alerts = Vec::new();
    for live in ledger.targets.values().flat_map(|state| &state.good) {
        let is_comparable = live.spec.is_restorable() || version_probe(ledger, live).is_some();
        let is_ignored = is_comparable && ledger.gate_rules.drift(&live.spec) == DriftPolicy::Ignore;
        let has_lost_script = !is_comparable && transaction.daemon.drift.contains_key(&live.target);
        if is_ignored || has_lost_script {
            alerts.push(Alert::Drift(live.target.clone()));
        }
    }
    transaction.notify(Notification::recovery(transaction.daemon.now, alerts))
}

/// Makes a release live that had failed on health and has turned healthy, or that was cut off and is seen running.
fn accept_late_health(transaction: &mut Transaction, target: TargetId) -> Result<(), StoreError> {
    let state = transaction.daemon.state.ledger.targets.get(&target);
    let Some(release) = state.and_then(TargetState::recoverable_release).cloned() else { return Ok(()) };
    transaction.decide(Event::BecameHealthy(target.clone(), release.id));
    if transaction.daemon.state.ledger.good(&target).is_none_or(|live| live.id != release.id) {
        return Ok(());
    }
    // The targets that come after this one are no longer blocked.
    transaction.request_reconcile();
    let seen = if release.spec.is_restorable() { "has become healthy" } else { "runs the version that was cut off" };
    let text = format!("{target} {seen}, so {} is live", release.describe());
    transaction.activity().log_about(Some(release.run), Some(&target), text);

    let pipeline = &release.origin.pipeline;
    let mut marks = transaction.daemon.state.ledger.marks.iter();
    let is_still_failing = marks.any(|(key, mark)| key.pipeline == *pipeline && mark.hold.is_some());
    let mut alerts = vec![Alert::Target(target)];
    if !is_still_failing {
        alerts.push(Alert::Pipeline(pipeline.clone()));
    }
    transaction.notify(Notification::recovery(transaction.daemon.now, alerts))
}
