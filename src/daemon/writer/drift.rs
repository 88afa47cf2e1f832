//! Says which targets to compare with their clusters, heals those that have drifted, and notes late health.

use std::collections::HashMap;
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::core::Core;
use crate::base::text::count;
use crate::base::time::Time;
use crate::daemon::drift::{Finding, Watched, is_sound};
use crate::daemon::notifications::content::{Alert, News};
use crate::daemon::store::StoreError;
use crate::engine::{Event, TargetState};
use crate::model::catalog::TargetId;
use crate::model::entities::DriftPolicy;
use crate::model::plan::GateRules;

/// Something that keeps changing an object back gets this many heals at once, and then ever fewer.
const PROMPT_HEALS: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_secs(30);
const LONGEST_DELAY: Duration = Duration::from_secs(900);

#[derive(Default)]
pub(super) struct DriftWatch {
    pub watcher: Option<Sender<Watched>>,
    numbers: HashMap<TargetId, u64>,
    last_number: u64,
    /// How many heals each target has had in a row, and when the last was.
    heals: HashMap<TargetId, (u32, Time)>,
    is_stale: bool,
}

impl DriftWatch {
    /// Drops what is known of a target that a job is at work on.
    pub fn forget(&mut self, target: &TargetId) {
        self.numbers.remove(target);
        self.is_stale = true;
    }
}

impl Core {
    pub fn update_drift_watch(&mut self, rules_changed: bool) {
        let (watch, ledger) = (&mut self.drift, &self.world.state.ledger);
        let Some(watcher) = watch.watcher.as_ref().filter(|_| std::mem::take(&mut watch.is_stale) || rules_changed)
        else {
            return;
        };
        // A target that was renamed has its successor's release, which is watched for the successor alone.
        let own = ledger.targets.iter().filter_map(|(id, state)| state.good.as_ref().filter(|good| good.target == *id));
        let live = own.filter(|release| {
            release.spec.manages_cluster()
                && !release.spec.is_delegated()
                && ledger.lock_holder(&release.target).is_none()
                && ledger.gate_rules.drift(&release.spec) != DriftPolicy::Ignore
        });
        let unhealthy = ledger.targets.iter().filter_map(|(id, state)| {
            let release = state.unhealthy_first_release()?;
            (release.target == *id && !release.spec.is_delegated() && ledger.lock_holder(id).is_none())
                .then_some(release)
        });
        let (earlier, mut watched) = (std::mem::take(&mut watch.numbers), Watched::new());
        for release in live.chain(unhealthy) {
            watch.last_number += 1;
            let number = earlier.get(&release.target).copied().unwrap_or(watch.last_number);
            watch.numbers.insert(release.target.clone(), number);
            watched.insert(number, (release.clone(), ledger.health_checks.get(&release.origin.git_ref)));
        }
        self.world.drift.retain(|target, _| earlier.contains_key(target) && watch.numbers.contains_key(target));
        let _ = watcher.send(watched);
    }

    /// Nothing would ever find these in sync again.
    pub fn end_ignored_drift(&mut self, rules: &GateRules) -> Result<(), StoreError> {
        if self.outbox.routes.all.is_empty() {
            return Ok(());
        }
        let live = self.world.state.ledger.targets.values().flat_map(|state| &state.good);
        let ignored =
            live.filter(|release| release.spec.manages_cluster() && rules.drift(&release.spec) == DriftPolicy::Ignore);
        self.tell([News::recovery(self.world.now, ignored.map(|release| Alert::Drift(release.target.clone())))])
    }

    pub fn take_finding(&mut self, number: u64, finding: Finding) -> Result<(), StoreError> {
        let Some(target) =
            self.drift.numbers.iter().find(|(_, known)| **known == number).map(|(target, _)| target.clone())
        else {
            return Ok(());
        };
        let earlier = self.world.drift.insert(target.clone(), finding.clone());
        let Ok(found) = finding else { return Ok(()) };
        if self.world.state.ledger.good(&target).is_none() {
            return if is_sound(&found) { self.take_late_health(target) } else { Ok(()) };
        }
        let is_news = earlier.and_then(Result::ok).is_none_or(|earlier| earlier.drifted != found.drifted);
        let differences = Vec::from_iter(found.drifted.iter().map(ToString::to_string));
        let live = self.world.state.ledger.good(&target).filter(|_| is_news);
        self.tell(
            live.map(|live| crate::daemon::notifications::content::of_drift(live, &differences, self.world.now)),
        )?;
        let Some((first, rest)) = differences.split_first() else { return Ok(()) };
        let more =
            if rest.is_empty() { String::new() } else { format!(", and {}", count(rest.len(), "more difference")) };
        if is_news {
            self.batch.news.about(None, Some(&target), format!("{target} is out of sync: {first}{more}"));
        }

        let (state, now) = (&self.world.state, self.world.now);
        let heals = state
            .ledger
            .good(&target)
            .is_some_and(|good| state.ledger.gate_rules.drift(&good.spec) == DriftPolicy::Heal);
        let recent = self.drift.heals.get(&target).filter(|(_, last)| now.since(*last) < LONGEST_DELAY * 2);
        let (times, last) = recent.copied().unwrap_or_default();
        let delay = times
            .checked_sub(PROMPT_HEALS)
            .map_or(Duration::ZERO, |extra| LONGEST_DELAY.min(FIRST_DELAY * (1 << extra.min(8))));
        let is_free = self.listed
            && state.ledger.lock_holder(&target).is_none()
            && state.ledger.obstacle_to_healing(&target, now).is_none();
        if heals && is_free && now.since(last) >= delay {
            self.drift.heals.insert(target.clone(), (times + 1, now));
            self.decide(Event::Heal(target, format!("{first}{more}")));
        }
        Ok(())
    }

    fn take_late_health(&mut self, target: TargetId) -> Result<(), StoreError> {
        let state = self.world.state.ledger.targets.get(&target);
        let Some(release) = state.and_then(TargetState::unhealthy_first_release).cloned() else { return Ok(()) };
        self.decide(Event::BecameHealthy(target.clone(), release.id));
        if self.world.state.ledger.good(&target).is_none() {
            return Ok(());
        }
        // What comes after it is no longer blocked.
        self.batch.reconcile = true;
        let text = format!("{target} has become healthy, so {} is live", release.describe());
        self.batch.news.about(Some(release.run), Some(&target), text);
        let pipeline = &release.origin.pipeline;
        let mut marks = self.world.state.ledger.marks.iter();
        let is_still_failing = marks.any(|(key, mark)| key.pipeline == *pipeline && mark.hold.is_some());
        let mut alerts = vec![Alert::Target(target)];
        if !is_still_failing {
            alerts.push(Alert::Pipeline(pipeline.clone()));
        }
        self.tell([News::recovery(self.world.now, alerts)])
    }
}
