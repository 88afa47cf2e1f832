//! Fires the first branch's cron schedules.

use std::time::Duration;

use super::deliveries::{self, TriggerEvent};
use crate::base::time::Time;
use crate::daemon::store::recorded_settings::SCHEDULE_CURSORS;
use crate::daemon::store::{DeliveryOutcome, StoreError};
use crate::daemon::writer::adoption::Adoptions;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::Trigger;
use crate::engine::trigger::{self, Cursors};
use crate::model::catalog::TargetId;
use crate::model::plan::Plan;

/// How long firings wait for belay to look at their targets. One that it cannot see must not hold up the others for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Schedules {
    /// When a schedule next fires, as of the last call of [`Self::fire_due`].
    next_due: Option<Time>,
    /// When a firing first had to wait for a look.
    first_put_off: Option<Time>,
    is_waiting: bool,
}

impl Schedules {
    pub fn next_due(&self) -> Option<Time> {
        self.next_due
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.is_waiting || self.next_due.is_some_and(|next| next <= now)
    }

    /// Tells whether a firing is due, and waits for a look.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Fires each schedule whose time has come, or records it as missed.
    ///
    /// A firing skips a target that belay has yet to look at, and the next may be a day away. So it waits for the look.
    pub fn fire_due(&mut self, transaction: &mut Transaction, adoptions: &Adoptions) -> Result<(), StoreError> {
        let now = transaction.daemon.now;
        self.is_waiting = false;
        let Some(tip) = transaction.daemon.first_tip().map(|(_, tip)| tip.clone()) else { return Ok(()) };
        let stored: Cursors = transaction.daemon.store.settings().get(SCHEDULE_CURSORS)?.unwrap_or_default();
        let mut cursors = stored.clone();
        let unseen = adoptions.targets_to_be_seen(transaction.daemon);
        if unseen.is_empty() {
            self.first_put_off = None;
        }
        let may_wait = self.first_put_off.is_none_or(|since| now.since(since) < LONGEST_WAIT);
        let should_wait = |plan: &Plan| may_wait && unseen.iter().any(|target| depends_on(plan, target));
        let trigger::DueSchedules { firings, next_due, has_put_off } =
            trigger::due(&tip, &mut cursors, now, should_wait);
        for due in firings {
            // The key names the schedule and the instant, so no instant fires twice, even if the clock is set back.
            if transaction.daemon.store.deliveries().get(due.pipeline, &due.key)?.is_some() {
                continue;
            }
            let mut delivery = deliveries::new(now, "schedule", due.pipeline, Some(due.instant.to_string()));
            if due.too_late {
                delivery.verdict = DeliveryOutcome::Missed;
                delivery.detail = format!("it was more than {} ago", due.schedule.deadline);
            } else {
                let payload = serde_json::json!({ "type": "schedule", "scheduled_at": due.instant });
                let event =
                    TriggerEvent { trigger: Trigger::Schedule, rule: &due.schedule.rule, payload, caller: None };
                // The delivery has the reason for a refusal.
                let _ = deliveries::fire(transaction, event, &mut delivery);
            }
            deliveries::record(transaction, Some(&due.key), &delivery)?;
        }
        self.next_due = next_due;
        if has_put_off {
            self.is_waiting = true;
            self.next_due = Some(now.plus(RECHECK_INTERVAL));
            if self.first_put_off.is_none() {
                self.first_put_off = Some(now);
                transaction.log("a schedule that is due waits for belay to look at its targets".to_owned());
            }
        }
        if cursors != stored {
            transaction.daemon.store.settings().set(SCHEDULE_CURSORS, &cursors)?;
        }
        // A rebuilt daemon takes a schedule that the record lacks for new, and would miss a firing during the outage.
        if !schedules_in(&cursors).eq(schedules_in(&stored)) {
            transaction.unrecorded().make_due();
        }
        Ok(())
    }
}

/// Tells whether a pipeline deploys a target, or promotes from it.
fn depends_on(plan: &Plan, target: &TargetId) -> bool {
    plan.jobs.iter().any(|job| {
        let Some(own) = &job.target else { return false };
        let has_it_as_source = job.promotion.as_ref().is_some_and(|rule| rule.from == target.environment);
        own == target || own.service == target.service && has_it_as_source
    })
}

/// Lists the hash of each schedule that has a cursor, with its pipeline.
fn schedules_in(cursors: &Cursors) -> impl Iterator<Item = (&String, &String)> {
    cursors.iter().flat_map(|(pipeline, schedules)| schedules.keys().map(move |hash| (pipeline, hash)))
}
